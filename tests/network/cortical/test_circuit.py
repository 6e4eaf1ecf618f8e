"""The structure, limits and activity of the cortical circuit."""

import brian2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import snn_tb as tb
from snn_tb.network.cortical import calibration
from snn_tb.network.cortical.circuit import POPULATIONS
from snn_tb.network.cortical.embedding_synapses import center_logits
from snn_tb.network.cortical.graph import compute_peak_psp
from snn_tb.network.simulation import create_family
from snn_tb.theory.equations import Weights
from snn_tb.theory.program import Program
from tests.support import create_logit_model, create_random_model

CIRCUIT = tb.CorticalCircuit(baseline_ms=100, timeout_ms=400)
MODEL, Q = create_random_model(2, 1.5, (2, 2), seed=0)
MODEL = tb.Model.from_weights(
    MODEL.labels,
    MODEL.domains,
    MODEL.weights._replace(evolution=((np.eye(2), np.zeros(2)), (-np.eye(2), np.zeros(2)))),
    contexts={"a0": np.eye(2)},
)
ALL_MECHANISMS = [
    tb.Wait(200, 200),
    tb.ShortTerm(0.5, 1),
    tb.Show(Q),
    tb.Attend("b", beta=0.5),
    tb.Sample("a", alpha=0.5),
    tb.Store("episode"),
    tb.Repeat([tb.Sample("b", beta=0.5)], 2, 4),
    tb.Activate("episode", alpha=0),
    tb.Context("a0", alpha=0.5),
    tb.Evolve(),
    tb.Read(),
]


def simulate_cortical(model, steps, trials=None, **options):
    return tb.simulate(model, steps, trials, **{"circuit": CIRCUIT} | options)


@pytest.mark.slow
def test_built_network_obeys_dales_law(numpy_target):
    network = tb.build_network(MODEL, ALL_MECHANISMS, CIRCUIT)
    currents = network["currents"]
    targets = pd.DataFrame({"trace": currents.i[:], "drive": currents.drive_[:]})
    sources = pd.concat(
        pd.DataFrame({"ensemble": member.i[:], "trace": member.j[:], "weight": member.weight[:]})
        for member in network.objects
        if isinstance(member, brian2.Synapses) and "weight" in member.variables
    )
    assert (sources["weight"] >= 0).all()
    signs = sources.merge(targets).groupby("ensemble")["drive"].agg(lambda drives: set(np.sign(drives)))
    populations = create_family(CIRCUIT, Program(MODEL, ALL_MECHANISMS)).network.graph.ensemble_populations
    assert {population.name for population in populations} == set(POPULATIONS)
    without_currents = {populations[ensemble].name for ensemble in set(range(len(populations))) - set(signs.index)}
    assert without_currents == {"modulator", "storage", "tonic_interneurons"}  # The last have plastic synapses.
    for ensemble, sign in signs.items():
        assert sign == ({1} if populations[ensemble].cell_type.is_excitatory else {-1}), populations[ensemble].name


@pytest.mark.slow
def test_engine_gives_brian2s_spikes_in_float64(numpy_target):
    circuit = CIRCUIT.replace(representation_cells=100, timeout_ms=0)
    layers = ["representation", "representation_interneurons", "detonators", "normalisers", "interneurons", "sequencer"]
    steps = [tb.Show(Q), tb.Store("episode"), tb.Repeat([tb.Sample("a", alpha=0.5)], 1, 2)]
    engine, reference = (
        simulate_cortical(MODEL, steps, 2, circuit=circuit, backend=backend, precision="float64", record=layers)
        for backend in ("cpu", "brian2")
    )
    for layer in ["index", *layers]:
        assert len(engine.spikes(layer))
        pd.testing.assert_frame_equal(engine.spikes(layer), reference.spikes(layer))
    pd.testing.assert_frame_equal(engine.cycles, reference.cycles)
    np.testing.assert_allclose(engine.final_q, reference.final_q, atol=1e-9)
    np.testing.assert_allclose(engine.learned["embeddings"], reference.learned["embeddings"], atol=1e-9)


@pytest.mark.slow
def test_trial_does_not_depend_on_its_batch_and_round_trips(tmp_path):
    few, many = (
        simulate_cortical(MODEL, ALL_MECHANISMS, count, workers=workers) for count, workers in [(2, 1), (20, 2)]
    )
    pd.testing.assert_frame_equal(few.cycles, many.cycles.query("trial < 2"))
    pd.testing.assert_frame_equal(few.spikes(), many.spikes().query("trial < 2"))
    np.testing.assert_array_equal(few.final_q, many.final_q[:2])
    np.testing.assert_array_equal(few.gamma, many.gamma[:2])
    few.save(tmp_path / "run.nc")
    loaded = tb.load(tmp_path / "run.nc")
    pd.testing.assert_frame_equal(loaded.cycles, few.cycles)
    assert tb.CorticalCircuit(**loaded.parameters["circuit"]) == CIRCUIT


@pytest.mark.slow
def test_resting_and_evoked_activity_is_in_the_cortical_range():
    circuit = CIRCUIT.replace(baseline_ms=5000, timeout_ms=3000)
    run = simulate_cortical(
        create_logit_model([0, 0]), [tb.Sample("index")], 16, circuit=circuit, record="representation"
    )
    rest = run.spikes("representation").query("0.3 <= time_s < 4.8").sort_values("time_s")
    assert 5 < len(rest) / (16 * 160 * 4.5) < 10
    trains = [train.to_numpy() for _, train in rest.groupby(["trial", "neuron"])["time_s"] if len(train) >= 15]
    counts = np.array([np.histogram(train, 30, (0.3, 4.8))[0] for train in trains])
    assert np.median([np.diff(train).std(ddof=1) / np.diff(train).mean() for train in trains]) > 0.75
    assert np.median(counts.var(axis=1, ddof=1) / counts.mean(axis=1)) > 0.65

    spikes = run.spikes().merge(run.samples.dropna(), on="trial", suffixes=("", "_onset"))
    trial_count = spikes["trial"].nunique()
    assert len(spikes.query("time_s < 4.8")) / (trial_count * 48 * 4.8) > 0.3
    evoked = spikes.query("ensemble == label and 0 <= time_s - time_s_onset < 0.125")
    assert 25 < len(evoked) / (trial_count * 24 * 0.125) < 40


@pytest.mark.slow
def test_stalled_trial_is_counted_as_timeout():
    steps = [tb.Repeat([tb.Sample("a")], 1, 2)]
    run = simulate_cortical(MODEL, steps, 2, circuit=CIRCUIT.replace(lesions=["detonator"]))
    assert run.cycles["outcome"].tolist() == ["timeout"] * 2
    assert run.durations_s.tolist() == pytest.approx([0.1 + 2 * 0.6 + 0.4] * 2)
    assert run.trials["response_time_s"].isna().all()
    assert tb.fidelity(run).no_winner == 1


@pytest.mark.slow
def test_calibration_is_repeated_only_for_settings_that_matter():
    default, larger = map(calibration.calibrate_circuit, (CIRCUIT, CIRCUIT.replace(representation_cells=100)))
    assert calibration.calibrate_circuit(CIRCUIT.replace(lesions=["gate"], baseline_ms=500)) is default
    assert not np.array_equal(default.decoders, larger.decoders)
    q, rates, _ = calibration.measure_tuning(CIRCUIT, default.decoders, seed=99)
    differences = rates[:, 0] - rates[:, 1]
    np.testing.assert_allclose(differences @ default.decoders.q, q, atol=0.04)
    np.testing.assert_allclose(differences @ default.decoders.gamma, np.tanh(q / 2) / 2, atol=0.01)


@pytest.mark.slow
def test_model_tables_list_cell_types_and_receptors():
    tables = tb.model_tables(MODEL, ALL_MECHANISMS, "cortical")
    assert set(tables.cell_types["name"]) == set(POPULATIONS)
    assert tables.cell_types["cells"].sum() == tables.populations.query("spikes == 'yes'")["size"].sum()
    projection = tables.projections.query("source == 'fast_interneurons' and target == 'detonator'").iloc[0]
    assert (projection["receptor"], projection["peak PSP (mV)"]) == ("GABA_A", "-1.3")
    assert "## Projections" in tables.to_markdown()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([tb.Show([11, 0]), tb.Sample("a")], r"\|q\| before step 1 is 11, .* limit of 9"),
        ([tb.Activate("a0", beta=20)], r"\|q\| after step 0 is .* limit of 9"),
        ([tb.Sample("a", 0.001)], "norm / temperature is .* limit of 25"),
        ([tb.Sample("a", alpha=0.9)], "alpha of step 0.* is 0.9, .* limit of 0.7"),
        ([tb.Sample("a", alpha=0.1)], "alpha = 0.1 and beta > 0.* at least 0.25"),
        ([tb.Repeat([tb.Read()], max_cycles=401)], "cycles is 401, .* limit of 400"),
    ],
)
def test_value_outside_valid_range_is_named_with_its_limit(steps, message):
    with pytest.raises(tb.InputError, match=message):
        simulate_cortical(MODEL, steps)


@pytest.mark.parametrize(
    ("shape", "message"), [((2, 1025), "ensembles is 1025"), ((600, 500), "bottom-up weights is 6e\\+05")]
)
def test_oversized_network_is_rejected_before_it_is_built(shape, message):
    embeddings = dict(zip(map(str, range(shape[0])), np.zeros(shape), strict=True))
    with pytest.raises(tb.InputError, match=message):
        simulate_cortical(tb.Model(embeddings, {"all": list(embeddings)}), [tb.Sample("all"), tb.Sample("all", 2)])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("family = 'thalamic'", "circuit family"),
        ("family = 'cortical'\nlesions = ['cortex']", "population to lesion"),
        ("family = 'cortical'\nread_ms = 40", "read_ms"),
        ("family = 'cortical'\nlatency_ms = 0.5", "twice dt_ms"),
    ],
)
def test_invalid_circuit_file_is_rejected(tmp_path, settings, message):
    (tmp_path / "circuit.toml").write_text(settings)
    with pytest.raises(tb.InputError, match=message):
        tb.load_circuit(tmp_path / "circuit.toml")


@given(st.integers(0, 2**32 - 1), st.floats(0, 100))
def test_centred_logits_keep_their_differences_and_have_a_nonnegative_maximum(seed, spread):
    generator = np.random.default_rng(seed)
    weights, gamma = Weights(generator.normal(size=(5, 3)), generator.normal(10, spread, 5)), generator.random(3)
    upward, biases = center_logits(weights, np.arange(5))
    logits = biases + upward @ (gamma - 0.5)
    assert np.ptp(logits - weights.biases - weights.embeddings @ gamma) < 1e-9
    assert logits.max() > -1e-9


@given(st.sampled_from([2, 5.5, 10, 60]), st.sampled_from([5, 10, 20]))
def test_peak_psp_matches_numerical_convolution(synapse_tau_ms, membrane_tau_ms):
    times = np.arange(0, 100, 0.02)
    psp = np.convolve(np.exp(-times / synapse_tau_ms), np.exp(-times / membrane_tau_ms)) * 0.02 / membrane_tau_ms
    assert compute_peak_psp(synapse_tau_ms, membrane_tau_ms) == pytest.approx(psp.max(), rel=0.02)
