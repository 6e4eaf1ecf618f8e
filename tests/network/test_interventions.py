"""Interventions on both circuit families: their effects, and the trials and networks that they leave unchanged."""

from dataclasses import replace

import numpy as np
import pytest

import snn_tb as tb
from snn_tb.backends.engine.cpu import machine_code
from snn_tb.network.clocked.targets import POPULATIONS, PROJECTIONS
from tests.support import create_all_mechanisms_case, create_logit_model
from tests.support.backend_comparison import assert_same_spikes

MODEL = tb.Model({"a": [2, 0], "b": [0, 2], "c": [-1, 1]}, {"d": ["a", "b", "c"]})
SAMPLE = [tb.Sample("d")]
CIRCUITS = [pytest.param(name, marks=pytest.mark.slow) for name in ("regular", "cortical")]


def create_mixture(**options):
    """Return one intervention of each kind of site that both families have."""
    return [
        tb.Stimulate("a", 1.0, **options),
        tb.Stimulate("interneurons", 0.5, frequency_hz=30, waveform=[0, 1, 2], **options),
        tb.Stimulate("representation", 0.5, frequency_hz=40, pulse_ms=3, fraction=0.5, **options),
        tb.Silence("b", start_ms=20, **options),
        tb.Silence("representation", start_ms=20, stop_ms=50, fraction=0.5, **options),
        *(tb.ScaleSynapses(name, 0.9, **options) for name in ("top_down", "AMPA", "interneurons → index")),
    ]


def get_spike_tuples(run, trials, layer="index"):
    spikes = run.spikes(layer)
    return sorted(spikes.loc[spikes["trial"].isin(trials), ["trial", "neuron", "time_s"]].itertuples(index=False))


@pytest.mark.parametrize(
    ("circuit", "trial_count", "window", "tolerance"),
    [
        ("regular", 8000, {"start_ms": 65, "stop_ms": 125}, 0.015),
        pytest.param("cortical", 3000, {}, 0.04, marks=pytest.mark.slow),
    ],
)
def test_one_nat_raises_the_logit_by_one(circuit, trial_count, window, tolerance):
    model, steps = create_logit_model([1, 0, 0.5]), [tb.Sample("index")]
    stimulation = tb.Stimulate(model.labels[1], 1, **window)
    run = tb.simulate(model, steps, trial_count, circuit=circuit, interventions=[stimulation])
    assert tb.fidelity(replace(run, model=create_logit_model([1, 1, 0.5]))).excess < tolerance
    assert tb.fidelity(run).excess > 0.15


@pytest.mark.slow
@pytest.mark.parametrize("circuit", ["regular", "poisson", "rate", "cortical"])
def test_trials_without_interventions_are_unchanged(circuit):
    is_selected, options = np.arange(16) % 3 == 1, {"circuit": circuit, "record": "interneurons"}
    run = tb.simulate(MODEL, SAMPLE * 2, interventions=create_mixture(trials=is_selected), **options)
    control = tb.simulate(MODEL, SAMPLE * 2, 16, **options)
    for layer in ("index", "interneurons"):
        expected = get_spike_tuples(control, np.flatnonzero(~is_selected), layer)
        assert get_spike_tuples(run, np.flatnonzero(~is_selected), layer) == expected != []
    np.testing.assert_array_equal((run.final_q != control.final_q).any(axis=1), is_selected)
    np.testing.assert_array_equal(run.trials["intervention_7"], is_selected)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["brian2", "gpu"])
def test_backends_give_the_same_spikes(backend, request):
    if backend == "gpu":
        request.getfixturevalue("xla_program")
    options = {"trials": 3, "interventions": create_mixture(trials="1:"), "workers": 1}
    assert_same_spikes(MODEL, [*SAMPLE, tb.Wait([5, 20, 7]), *SAMPLE], backend, "regular", ["interneurons"], **options)


@pytest.mark.slow
def test_brian2_gives_the_same_cortical_spikes():
    options = {"trials": 2, "interventions": create_mixture(trials="1:")}
    circuit = tb.CorticalCircuit(timeout_ms=0)
    runs = [
        tb.simulate(MODEL, SAMPLE, backend=name, circuit=circuit, precision="float64", record="lfp", **options)
        for name in ("cpu", "brian2")
    ]
    assert get_spike_tuples(runs[0], [0, 1]) == get_spike_tuples(runs[1], [0, 1]) != []
    np.testing.assert_allclose(runs[0].trace("lfp"), runs[1].trace("lfp"), atol=1e-10)


@pytest.mark.parametrize("circuit", CIRCUITS)
def test_new_values_compile_nothing(circuit):
    def simulate_variant(label, value, stop_ms, trials, sample_count):
        interventions = [
            tb.Stimulate(label, value, start_ms=stop_ms / 2, stop_ms=stop_ms, trials=trials),
            tb.Stimulate("interneurons", value, frequency_hz=stop_ms, pulse_ms=4, waveform=np.ones(sample_count)),
            tb.Silence("interneurons", stop_ms=stop_ms, fraction=np.mean(value)),
            tb.ScaleSynapses("top_down", value, stop_ms=stop_ms, trials=trials),
        ]
        return tb.simulate(MODEL, SAMPLE, 4, circuit=circuit, interventions=interventions).final_q

    first = simulate_variant("a", 1.0, 150, None, 3)
    compilation_count = machine_code.load_kernel.cache_info().misses
    variants = simulate_variant("b", 0.0, 140, 0.5, 700), simulate_variant("c", [0, 0.2, 0.4, 1], 31, "::2", 1)
    assert machine_code.load_kernel.cache_info().misses == compilation_count
    assert all((variant != first).any() for variant in variants)


def test_level_follows_window_pulses_and_waveform():
    interventions = [
        tb.Stimulate("a", [2, 3], start_ms=[1, 2.1], stop_ms=4),
        tb.Stimulate("a", 1, start_ms=10, stop_ms=111, frequency_hz=30, pulse_ms=1),
        tb.Stimulate("a", 2, start_ms=1, stop_ms=4, waveform=[1, -2, 3], trials=[False, True]),
    ]
    names = [f"intervention_{number}.level" for number in range(3)]
    run = tb.simulate(MODEL, SAMPLE, interventions=interventions, record=names)
    constant, pulses, waveform = (run.trace(name).values[:, :, 0] for name in names)
    np.testing.assert_array_equal(constant[:, :9], [[0, 0, 2, 2, 2, 2, 2, 2, 0], [0, 0, 0, 0, 3, 3, 3, 3, 0]])
    # A period is 66.67 steps, and each pulse starts in the nearest one.
    assert np.flatnonzero(pulses[0]).tolist() == [20, 21, 87, 88, 153, 154, 220, 221]
    np.testing.assert_array_equal(waveform[:, :9], [np.zeros(9), [0, 0, 2, 2, -4, -4, 6, 6, 0]])
    assert not constant[:, 9:].any() and not waveform[:, 9:].any()


@pytest.mark.parametrize("circuit", CIRCUITS)
def test_silenced_cells_have_no_spikes_in_the_window(circuit):
    silencing = tb.Silence("representation", start_ms=40, stop_ms=120, cells=range(1, 30, 2))
    run = tb.simulate(MODEL, SAMPLE, 16, circuit=circuit, interventions=[silencing], record="representation")
    spikes = run.spikes("representation")
    is_selected, is_inside = spikes["neuron"].isin(silencing.cells), spikes["time_s"].between(0.04, 0.1199)
    assert not (is_selected & is_inside).any()
    assert (is_selected & ~is_inside).any() and (~is_selected & is_inside & (spikes["neuron"] < 30)).any()
    if circuit == "regular":  # There is no rebound: a cell fires at most 3 times in the remaining 30 ms.
        assert spikes[is_selected & (spikes["time_s"] >= 0.12)].groupby(["trial", "neuron"]).size().max() <= 3


@pytest.mark.parametrize("circuit", CIRCUITS)
def test_silenced_index_never_wins_and_top_down_gain_scales_the_write(circuit):
    gains = np.repeat([0, 0.5, 1], 32)
    interventions = [tb.Silence("b"), tb.Silence("c"), tb.ScaleSynapses("top_down", gains)]
    run = tb.simulate(MODEL, [tb.Show([2, -2]), *SAMPLE], circuit=circuit, interventions=interventions)
    assert set(run.spikes()["ensemble"]) == {"a"} and run.labels[0].notna().mean() > 0.8
    means = [run.final_q[(gains == gain) & run.labels[0].notna(), 0].mean() for gain in (0, 0.5, 1)]
    np.testing.assert_allclose(means, [2, 3, 4], atol=0.3 if circuit == "cortical" else 1e-4)


@pytest.mark.slow
def test_every_clocked_target_changes_only_its_own_trial():
    model, steps, circuit = create_all_mechanisms_case()
    steps[0], circuit = tb.Show(steps[0].v[0]), circuit.replace(attention_cells=2)
    steps.insert(-3, tb.Activate("x", beta=0.1))
    kinds = [(tb.Silence, name, {}) for name in POPULATIONS]
    kinds += [(tb.Stimulate, name, {"amplitude": 5, "cells": range(10)}) for name in POPULATIONS[:3]]
    kinds += [(tb.ScaleSynapses, name, {"gain": 0}) for name in PROJECTIONS]
    interventions = [kind(name, trials=slice(n, n + 1), **options) for n, (kind, name, options) in enumerate(kinds)]
    options = {"trials": len(kinds) + 2, "circuit": circuit, "record": ["followers", "u"], "record_every_ms": 50}
    run, control = (tb.simulate(model, steps, interventions=entries, **options) for entries in (interventions, []))

    def get_state(run, trial):
        logits = run.trace("u")[trial].dropna("time_s").values.tolist()
        return get_spike_tuples(run, [trial]), get_spike_tuples(run, [trial], "followers"), logits

    is_changed = [get_state(run, trial) != get_state(control, trial) for trial in range(len(kinds) + 2)]
    assert [entry.title for entry, changed in zip(interventions, is_changed, strict=False) if not changed] == []
    assert is_changed[-2:] == [False, False]


@pytest.mark.slow
def test_cortical_targets_include_plastic_synapses_and_attention_cells():
    steps = [tb.Show([2, -2]), tb.Store("x"), tb.Clear(), tb.Activate("x")]
    gains = np.repeat([0, 1], 8)
    block = [tb.ScaleSynapses("top_down", gains), tb.ScaleSynapses("bottom_up", gains)]
    recalled = tb.simulate(MODEL, steps, circuit="cortical", interventions=block).final_q[:, 0]
    assert abs(recalled[:8].mean()) < 0.5 < 1.5 < recalled[8:].mean()
    stimulation = [tb.Stimulate("c", 5, trials=gains > 0)]
    written = tb.simulate(MODEL, [tb.Attend("d")], circuit="cortical", interventions=stimulation).final_q[:, 0]
    assert written[8:].mean() < -0.5 < 0.5 < written[:8].mean()


@pytest.mark.slow
def test_cortical_projection_and_receptor_block_remove_their_currents():
    interventions = [
        tb.ScaleSynapses("interneurons -> index", 0, trials="0:1"),
        tb.ScaleSynapses("GABA_A", 0, stop_ms=100, trials="1:2"),
    ]
    names = ["index.inhibitory_current", "sequencer.inhibitory_current", "representation.inhibitory_current"]
    run = tb.simulate(MODEL, SAMPLE, 3, circuit="cortical", interventions=interventions, record=names, record_cells=[0])
    index, pause, representation = (run.trace(name).fillna(0).values[:, :, 0] for name in names)
    assert not index[0].any() and index[2].any()
    assert pause[0].any()  # It shares the synaptic traces of the index cells.
    assert representation[:, :200].any(axis=1).tolist() == [True, False, True]
    with pytest.raises(tb.InputError, match="cannot be scaled alone"):
        tb.simulate(MODEL, SAMPLE, circuit="cortical", interventions=tb.ScaleSynapses("index -> representation", 0))


def test_probability_selects_the_same_trials_at_any_trial_count():
    model, steps = create_logit_model([1, 0, 0.5]), [tb.Sample("index")]
    stimulation = [tb.Stimulate(model.labels[1], 20, trials=0.3)]
    large, small = (tb.simulate(model, steps, count, interventions=stimulation) for count in (1000, 20))
    mask = large.trials["intervention_0"]
    assert abs(mask.mean() - 0.3) < 4 * np.sqrt(0.3 * 0.7 / 1000)
    assert mask[:20].equals(small.trials["intervention_0"])
    assert set(large.labels[0][mask].dropna()) == {model.labels[1]} and large.labels[0][~mask].nunique() == 3


@pytest.mark.parametrize(
    ("intervention", "options", "message"),
    [
        (tb.Silence("interneuron"), {}, "Did you mean 'interneurons'"),
        (tb.Silence("hidden"), {}, "Unknown target of Silence"),
        (tb.ScaleSynapses("a", 0), {}, "Unknown target of ScaleSynapses"),
        (tb.Silence("a", start_ms=150), {}, "start_ms = 150 .* outside the trial, which lasts at most 150 ms"),
        (tb.Silence("a", stop_ms=151), {}, "stop_ms = 151 .* outside the trial"),
        (tb.Silence("a", stop_ms=0.2), {}, "shorter than the time step"),
        (tb.Silence("a", cells=[10]), {}, "from 0 to 9"),
        (tb.Silence("a", fraction=0.01), {}, "selects none of its 10 cells"),
        (tb.Silence("a", trials=[True, False]), {"trials": 3}, "has 2 values, but there are 3 trials"),
        (tb.Stimulate("followers", 1), {"circuit": "concept-cell"}, "not supported on a clocked circuit"),
        (tb.Silence("a"), {"backend": "exact"}, r"'exact' cannot apply Silence\('a'\)"),
        (tb.Clear(), {}, "not one of Stimulate, Silence, ScaleSynapses"),
    ],
)
def test_invalid_intervention_is_rejected_before_the_run(intervention, options, message):
    finished = []
    with pytest.raises(tb.InputError, match=message):
        tb.simulate(MODEL, SAMPLE, interventions=[intervention], progress=finished.append, **options)
    assert finished == []


def test_network_gains_objects_only_for_interventions(numpy_target):
    def list_names(steps=SAMPLE, **options):
        return {member.name for member in tb.build_network(MODEL, steps, **options).sorted_objects}

    plain = list_names()
    assert not any("intervention" in name or "probe" in name for name in plain)
    assert {"intervention_0"} <= list_names(interventions=[tb.Silence("a")]) - plain
    with pytest.raises(tb.InputError, match="at most 170 ms"):
        list_names([*SAMPLE, tb.Wait(20)], interventions=[tb.Silence("a", start_ms=170)])


@pytest.mark.slow
def test_optional_intervention_is_skipped_where_it_does_not_apply():
    optional = [
        tb.Silence(name, start_ms=start_ms, stop_ms=900, required=False)
        for name, start_ms in (("x", 0), ("a", 500), ("b", 0))
    ]
    run = tb.simulate(MODEL, SAMPLE, 64, interventions=optional)
    assert (
        run.intervention_masks.all(axis=1).tolist()
        == run.intervention_masks.any(axis=1).tolist()
        == [False, False, True]
    )
    assert set(run.labels[0].dropna()) == {"a", "c"}
