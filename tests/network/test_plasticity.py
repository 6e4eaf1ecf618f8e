"""Plastic synapses in spikes, against the exact rules, Brian2 and lesions, and trials that hold a training run."""

import tracemalloc

import numpy as np
import pytest

import snn_tb as tb
from snn_tb.theory import exact
from snn_tb.theory.weight_changes import split_fields
from tests.support import compute_excess_tv, compute_single_winner_rate
from tests.support.plastic_cases import create_plastic_model, create_plastic_steps

BLANK = tb.Model(dict.fromkeys("ab", np.zeros(4)), {"class": ["a", "b"]})
STATES = {"a": [3, -3, 3, -3], "b": [-3, 3, 3, -3]}


def create_training_steps(step_type, count):
    presentations = [[tb.Clear(), tb.Show(state), step_type("class", label, 1)] for label, state in STATES.items()]
    return [step for _ in range(count) for steps in presentations for step in steps]


@pytest.mark.slow
@pytest.mark.parametrize("pause", [[], [tb.Wait(20)]])
def test_spiking_weights_equal_the_exact_rules_for_the_same_labels(pause):
    steps = create_plastic_steps(6)
    run = tb.simulate(
        create_plastic_model(), steps[:3] + pause + steps[3:], 3, circuit=tb.Circuit(representation_cells=256)
    )
    assert compute_single_winner_rate(run) == 1
    histories = exact.Trials(run.program, np.arange(3)).score_labels(run.history["index"].to_numpy().reshape(3, -1))
    for name, expected in split_fields(run.program, histories.changes).to_learned().items():
        assert np.abs(expected).max() >= 1, name
        np.testing.assert_allclose(run.learned[name], expected, atol=0.02, err_msg=name)
    np.testing.assert_allclose(run.final_q, histories.final_q, atol=0.02)


@pytest.mark.slow
def test_samples_after_learning_follow_the_exact_model_unless_plasticity_is_lesioned():
    steps = [tb.Show(STATES["a"]), tb.Teach("class", "a", 1), tb.Reward("class", "b", 1)]
    steps += [tb.Categorize("kind", 0.05, 0.5, 1, capacity=2)] * 2
    steps += [tb.Bind("r", "a", 1), tb.Prime("r"), tb.Sample("class")]
    assert compute_excess_tv(tb.simulate(BLANK, steps, 3000)) < 0
    lesioned = tb.simulate(BLANK, steps, 500, circuit=tb.Circuit(lesion_plasticity=1))
    assert compute_excess_tv(lesioned) > 0.2
    assert lesioned.final_model().to_dataset().identical(BLANK.to_dataset())


@pytest.mark.slow
def test_reward_learning_needs_the_reward_signal():
    def measure_accuracy(**lesion):
        model = tb.simulate(BLANK, create_training_steps(tb.Reward, 60), circuit=tb.Circuit(**lesion)).final_model()
        table = tb.exact_probabilities(model, [tb.Show([*STATES.values()]), tb.Sample("class")])
        return table["probability"][[0, 3]].mean()

    assert measure_accuracy() > 0.95
    assert measure_accuracy(lesion_reward=1) < 0.7


@pytest.mark.slow
def test_engine_and_brian2_give_the_same_spikes_and_weights():
    options = {"circuit": tb.Circuit(representation_cells=8, read_ms=10, race_ms=40), "precision": "float64"}
    engine, reference = (
        tb.simulate(create_plastic_model(), create_plastic_steps(1), 2, backend=backend, **options)
        for backend in ("cpu", "brian2")
    )
    assert engine.spikes().equals(reference.spikes())
    for name, values in engine.learned.items():
        np.testing.assert_allclose(values, reference.learned[name], atol=1e-9, err_msg=name)


@pytest.mark.slow
def test_blocking_bottom_up_synapses_also_blocks_their_plastic_part():
    steps = [*create_training_steps(tb.Teach, 10), tb.Sample("class", 0.2, beta=0)]
    block = tb.ScaleSynapses("bottom_up", 0, start_ms=6000, stop_ms=6150, trials=np.arange(200) < 100)
    is_correct = tb.simulate(BLANK, steps, interventions=[block]).labels.iloc[:, -1] == "b"
    assert is_correct[100:].mean() > 0.97
    assert is_correct[:100].mean() == pytest.approx(0.5, abs=4 * 0.05)


@pytest.mark.slow
def test_trial_of_50_000_cycles_still_samples_and_learns_at_its_end():
    steps = create_training_steps(tb.Teach, 12_500)
    steps += [tb.Teach("class", "a", 1)] * 20 + [tb.Sample("class", 0.2)]
    run = tb.simulate(BLANK, steps, circuit=tb.Circuit(representation_cells=8))
    assert len(run.cycles) == 50_041
    assert compute_single_winner_rate(run) > 0.999
    samples = run.samples["label"]
    assert (samples[24_000:25_000] == ["a", "b"] * 500).mean() > 0.99
    assert samples.iloc[-1] == "a"


@pytest.mark.slow
def test_memory_does_not_grow_with_unrecorded_spikes():
    def measure_peak_bytes(cell_count):
        circuit = tb.Circuit(representation_cells=cell_count)
        tracemalloc.start()
        tb.simulate(BLANK, create_training_steps(tb.Teach, 100), circuit=circuit)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    # The larger layer fires about 12 million more spikes.
    assert measure_peak_bytes(1024) - measure_peak_bytes(16) < 12e6


@pytest.mark.parametrize(
    "step",
    [
        tb.Teach("class", "a", 1),
        tb.Reward("class", "a", 1),
        tb.Categorize("kind", 0.1),
        tb.Bind("r", "a"),
        tb.Prime("r"),
    ],
)
def test_cortical_circuit_rejects_plastic_steps_by_name(step):
    model = BLANK.replace(links=[("a", "r", "b", 1.0)])
    with pytest.raises(tb.InputError, match=f"cortical circuit does not support {type(step).__name__}, which step 1"):
        tb.simulate(model, [tb.Activate("a"), tb.Repeat([step, tb.Read()])], circuit="cortical")


def test_plastic_steps_cannot_be_rehearsed():
    with pytest.raises(tb.InputError, match="Teach"):
        tb.rehearse(BLANK, [([tb.Teach("class", "a", 1)], ["a"])])
