"""The backends "cpu" and "brian2" give the same result, or both raise an error."""

from contextlib import suppress

import brian2
import numpy as np
import pytest
from brian2 import NeuronGroup, SpikeMonitor, Synapses, ms
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import snn_tb as tb
from tests.support import create_logit_model
from tests.support.backend_comparison import (
    LANE_COUNTS,
    assert_matches_brian2,
    create_monitor,
    run_network,
)

DERIVATIVES = ["(drive - v)/(7*ms)", "(drive - v + 0.3*sin(t/ms))/(5*ms)", "(drive - v*abs(v) + g)/(4*ms)", "drive"]
THRESHOLDS = ["v > 1", "v > 1 + 0.1*g", "v > 0.9 and k % 3 != 2", "v > 1 or t - stamp > 6*ms", "v > 1*mV"]
RESETS = [
    "v = 0",
    "v -= 1; g += 0.25",
    "v = 0.1*g; k += 1",
    "v = 0; stamp = t",
    "v = 0; total += 1",
    "v = 0; k = k*3 + 1",
]
REFRACTORY = [False, 2 * ms, 1.3 * ms, "(1 + i)*ms", "(t - lastspike) < 2*ms", "v > 0.5"]
PATHWAYS = [
    "v_post += w",
    "g_post += w*trace; trace += 0.5",
    "k_post += 2",
    "w = clip(w + 0.1*v_post, 0, 1); g_post += w",
    "g_post *= 0.5",
    "stamp_post = t",
    "v_post += w*(1 - v_post)",
    "g_post = clip(g_post + w, 0, 2)",
    "v_post += w*ms",
]
SUMS = ["", "summed_post = w*v_pre : 1 (summed)", "summed_post = w*mV : 1 (summed)"]


def sample_options(options, valid_count=None):
    """Sample the first `valid_count` options more often, so that most generated networks are valid."""
    return st.sampled_from(options[:valid_count] * 3 + options)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    derivative=sample_options(DERIVATIVES, 3),
    method=sample_options(["euler", "rk2", "exponential_euler"], 2),
    threshold=sample_options(THRESHOLDS, 4),
    reset=sample_options(RESETS, 4),
    refractory=sample_options(REFRACTORY),
    pathway=sample_options(PATHWAYS, 8),
    summed=sample_options(SUMS, 2),
    delays_ms=st.lists(st.sampled_from([0, 0.5, 0.7, 3]), min_size=1, max_size=3),
    dtypes=st.fixed_dictionaries(
        {"k": sample_options([np.int32, np.int64, np.int8], 2), "g": sample_options([np.float64, np.float32], 1)}
    ),
    time_name=sample_options(["stamp", "lastupdate"]),
    preset_ms=sample_options([None, -1.0, -0.3]),
    target=st.sampled_from(list(LANE_COUNTS)),
    pairs=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=8),
)
def test_generated_networks_agree(
    derivative,
    method,
    threshold,
    reset,
    refractory,
    pathway,
    summed,
    delays_ms,
    dtypes,
    time_name,
    preset_ms,
    target,
    pairs,
):
    def create_objects(spec):
        flag = "" if refractory is False else " (unless refractory)"
        equations = f"dv/dt = {derivative} : 1{flag}\ndrive : 1\ng : 1\nk : integer\nsummed : 1\ntotal : 1 (shared)\n"
        code = {"threshold": threshold.replace("stamp", time_name), "reset": reset.replace("stamp", time_name)}
        options = {"refractory": refractory, "method": method, "dtype": dtypes, "name": "cells"}
        cells = NeuronGroup(4, f"{equations}{time_name} : second", **code, **options)
        cells.drive, cells.k = [1.37, 1.91, 2.43, 3.11], np.iinfo(dtypes["k"]).max // 2**20 * 3
        setattr(cells, time_name, -0.2 * ms)
        if refractory is not False and preset_ms is not None:
            cells.lastspike, cells.v = preset_ms * ms, 1.5
        model = f"w : 1\ndtrace/dt = -trace/(9*ms) : 1 (event-driven)\n{summed}"
        synapses = Synapses(cells, cells, model, on_pre=pathway.replace("stamp", time_name), name="synapses")
        synapses.connect(i=[pair[0] for pair in pairs], j=[pair[1] for pair in pairs])
        synapses.w, synapses.delay = "0.11 + 0.07*i", np.resize(delays_ms, len(pairs)) * ms
        return (
            cells,
            synapses,
            SpikeMonitor(cells, name="spikes"),
            create_monitor(cells, "v", "g", "k", "summed", time_name),
        )

    expected = None
    with suppress(Exception):
        expected = run_network(create_objects, "brian2", trials=1, segments=1)
    try:
        events, traces = run_network(create_objects, target, trials=1, segments=1)
    except tb.BackendError as error:
        assert "whose dtype is" in str(error)
    except Exception:
        assert expected is None
    else:
        assert events == expected[0]
        for key, values in traces.items():
            np.testing.assert_allclose(values, expected[1][key], rtol=1e-9, atol=1e-12, err_msg=str(key))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("equations", "method", "threshold"),
    [
        ("dv/dt = (g - v)/(20*ms) : 1 (unless refractory)\ndg/dt = (3 + i - g)/(5*ms) : 1", "exact", "v > 1"),
        (
            "dv/dt = ((1 - v)/exprel(2 - i - g) - v*exp(-g/18))/(9*ms) : 1\ndg/dt = v/ms : 1",
            "exponential_euler",
            "v > 0.3",
        ),
    ],
)
def test_float32_rewrites_of_integrators_agree_with_brian2_float64(equations, method, threshold):
    def create_objects(spec):
        options = {"threshold": threshold, "reset": "v = 0", "refractory": 3 * ms, "method": method, "name": "cells"}
        cells = NeuronGroup(3, equations, **options)
        return cells, SpikeMonitor(cells, name="spikes"), create_monitor(cells, "v")

    events, traces = run_network(create_objects, "cpu", 1, "float32", segments=1)
    expected_events, expected_traces = run_network(create_objects, "brian2", 1, "float64", segments=1)
    assert events == expected_events
    assert len(events["spikes"]) > 3
    np.testing.assert_allclose(traces["cells_trace", "v"], expected_traces["cells_trace", "v"], atol=1e-5)


def create_probe(equations, **options):
    group = NeuronGroup(1, equations, name="probe", **options)
    return group, create_monitor(group, "y")


def test_shared_write_in_reset_raises_brian2_error():
    with pytest.raises(brian2.BrianObjectException):
        run_network(lambda spec: create_probe("y : 1 (shared)", threshold="True", reset="y += 1"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("equations", "dtype", "initial_value", "code"),
    [
        ("lastupdate : second\ny = lastupdate/ms : 1", {}, {}, "lastupdate += 0.125*second"),
        ("y : integer", {"y": np.int64}, {"y": 5_000_000_000}, "y += 3000000000"),
        ("y : 1", {"y": np.float64}, {"y": 1}, "y += 1e-8"),
    ],
)
def test_declared_variables_keep_their_values_in_float32(equations, dtype, initial_value, code):
    def create_objects(spec):
        group, monitor = create_probe(equations.replace("/ms", "/second"), dtype=dtype)
        group.set_states(initial_value)
        group.run_regularly(code)
        return group, monitor

    assert_matches_brian2(create_objects, precision="float32")


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(("preset_ms", "reset"), [(-1e7, ""), (-0.3, ""), (-1e7, "lastspike = t - 0.3*ms")])
def test_refractory_condition_on_lastspike_matches_brian2(precision, preset_ms, reset):
    def create_objects(spec):
        cells = NeuronGroup(1, "", threshold="True", reset=reset, refractory="(t - lastspike) < 4.5*ms", name="cells")
        cells.lastspike, cells.not_refractory = preset_ms * ms, False
        return cells, SpikeMonitor(cells, name="spikes")

    assert_matches_brian2(create_objects, precision=precision)


@pytest.mark.parametrize(("count", "rate_hz"), [(100, 10), (1000, 50), (4, 1500)])
def test_poisson_input_draws_binomial_counts(count, rate_hz):
    def create_objects(spec):
        group = NeuronGroup(50, "y : 1", name="probe")
        return group, create_monitor(group, "y"), brian2.PoissonInput(group, "y", count, rate_hz * brian2.Hz, 1)

    draws = np.diff(run_network(create_objects)[1]["probe_trace", "y"], axis=1).ravel()
    mean, variance, kurtosis = stats.binom(count, rate_hz * 0.0005).stats("mvk")
    assert draws.mean() == pytest.approx(mean, abs=4 * np.sqrt(variance / draws.size))
    assert draws.var() == pytest.approx(variance, rel=4 * np.sqrt((2 + kurtosis) / draws.size))


@pytest.mark.slow
def test_subgroups_with_linked_variables_support_updates_synapses_and_monitors():
    def add_slice_objects(network):
        network["index_ensembles"][1:2].run_regularly("u += 0.1*gain")
        cells = network["index"][12:15]
        sink = NeuronGroup(1, "y : 1", name="sink")
        synapses = Synapses(cells, sink, on_pre="y += cell_pre", name="to_sink")
        synapses.connect()
        network.add(sink, synapses, create_monitor(sink, "y"), SpikeMonitor(cells, name="slice_spikes"))
        network.add(brian2.StateMonitor(cells, "hazard", True), create_monitor(network["index_ensembles"], "hazard"))

    options = {"extend": add_slice_objects, "precision": "float64"}
    run, reference = (
        tb.simulate(create_logit_model([5, 0]), [tb.Sample("index")], backend=name, **options)
        for name in ("cpu", "brian2")
    )
    assert run.samples["label"].tolist() == ["1"]
    assert run.spikes().equals(reference.spikes())
    assert run.trace("sink.y").equals(reference.trace("sink.y"))
    for result in run, reference:
        slice_trace = next(trace for name, trace in result.traces.items() if "subgroup" in name)
        np.testing.assert_array_equal(slice_trace[..., 2], result.trace("index_ensembles.hazard")[..., 1])
    assert run.trace("sink.y").max() == run.spikes().query("12 <= neuron < 15")["neuron"].sum()
