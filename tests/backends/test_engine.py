"""Comparison of the engine with Brian2 on generic networks, and statistical tests of the noise."""

import brian2
import numpy as np
import pytest
from brian2 import (
    NeuronGroup,
    SpikeGeneratorGroup,
    SpikeMonitor,
    StateMonitor,
    Synapses,
    TimedArray,
    ms,
    mV,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import snn_tb as tb
from snn_tb.backends import noise
from tests.support.backend_comparison import (
    TARGETS,
    assert_matches_brian2,
    create_driven_cells,
    create_monitor,
    run_network,
)


@pytest.fixture(autouse=True, scope="module")
def small_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("snn_tb.backends.engine.xla.program.CHUNK_RANGE", (2, 2))
        yield


@pytest.mark.slow
@pytest.mark.parametrize("refractory", [False, 3 * ms, "(1 + i)*ms", "g < 0.5 and t - lastspike < 4.2*ms"])
def test_thresholds_resets_and_refractoriness(refractory):
    def create_objects(spec):
        flag = " (unless refractory)" if refractory is not False else ""
        equations = f"dv/dt = (2.1 + 0.3*i - v)/(7*ms) : 1{flag}\ng : 1"
        cells = NeuronGroup(
            4,
            equations,
            threshold="v > 1",
            reset="v = 0.1*g; g += 0.2",
            refractory=refractory,
            method="rk4",
            name="cells",
        )
        return cells, SpikeMonitor(cells, name="spikes"), create_monitor(cells, "v")

    assert_matches_brian2(create_objects)


def test_plastic_weights_are_per_trial():
    def create_objects(spec):
        pre, post = create_driven_cells(spec, 5, "source"), create_driven_cells(spec, 4, "target")
        model = "w : 1\ndup/dt = -up/(9*ms) : 1 (event-driven)\nddown/dt = -down/(12*ms) : 1 (event-driven)"
        on_pre, on_post = (
            "v_post += w; up += 0.02; w = clip(w + down, 0, 1)",
            "down -= 0.01; w = clip(w + up, 0, 1)",
        )
        synapses = Synapses(pre, post, model, on_pre=on_pre, on_post=on_post, name="plastic")
        synapses.connect("(i + j) % 3 != 0")
        synapses.w, synapses.pre.delay, synapses.post.delay = 0.05, "0.5*j*ms", 1 * ms
        return synapses, SpikeMonitor(post, name="spikes"), create_monitor(synapses, "w", "v_pre")

    _, traces = assert_matches_brian2(create_objects)
    assert not np.allclose(*traces["plastic_trace", "w"][:, -1])


@pytest.mark.slow
@settings(max_examples=8)
@given(st.sampled_from([(1, 6, 4), (3, 6, 3), (2, 2, 8), (4, 4, 4), (2, 40, 4)]), st.sampled_from([0, 0.5, 2]))
def test_patterns_equal_their_expansion_in_folded_networks(sizes, delay):
    blocks, n_pre, n_post = sizes

    def create_objects(spec):
        pre, post = create_driven_cells(spec, n_pre, "source"), create_driven_cells(spec, n_post, "target")
        constants = {"a": np.random.default_rng(0).normal(0, 0.03, (n_pre, n_post // blocks))}
        model = "a : 1 (constant)\nw : 1\nextra_post = a*v_pre + w : 1 (summed)\nextra_pre = a*v_post/2 : 1 (summed)"
        pathways = {
            "on_pre": "g_post += a*drive_pre; v_post += 0.013; w += 0.001*g_pre",
            "on_post": "g_pre += a; w *= 0.9",
        }
        spec.add_projection(
            "wiring", pre, post, model, blocks=blocks, constants=constants, delay={"pre": delay * ms}, **pathways
        )
        return SpikeMonitor(post, name="spikes"), create_monitor(post, "g", "extra"), create_monitor(pre, "g", "extra")

    assert_matches_brian2(create_objects, has_user_code=False, trials=3)


@pytest.mark.slow
def test_linked_summed_shared_and_subgroups():
    def create_objects(spec):
        cells = create_driven_cells(spec)
        equations = (
            "dx/dt = (linked_v + total + common - x)/(5*ms) : 1\nlinked_v : 1 (linked)\ntotal : 1\ncommon : 1 (shared)"
        )
        readers = NeuronGroup(4, equations, method="euler", name="readers")
        readers.linked_v = brian2.linked_var(cells, "v", index=np.array([5, 0, 0, 2]))
        readers.run_regularly("common += 0.1", dt=3.5 * ms, when="end")
        sinks = NeuronGroup(5, "total : 1\nflag : boolean\nfactor : 1", name="sinks")
        sinks.factor, sinks.total = 1, 7
        part, tail = cells[2:5], sinks[1:4]
        tail.run_regularly("flag = False; factor += 0.01*i")
        synapses = Synapses(
            part,
            tail,
            "total_post = v_pre*(j + 1) : 1 (summed)",
            on_pre="flag_post = True; factor_post *= 0.9",
        )
        synapses.connect("i >= j")
        subset_monitor = StateMonitor(readers, ["x", "linked_v"], [3, 1], dt=2 * ms, name="subset")
        return (
            readers,
            sinks,
            synapses,
            SpikeMonitor(part, name="spikes"),
            StateMonitor(sinks, ["total", "flag", "factor"], True, when="end", name="sinks_trace"),
            subset_monitor,
        )

    assert_matches_brian2(create_objects)


@pytest.mark.slow
def test_timed_inputs_and_functions():
    def create_objects(spec):
        inputs = {
            "ramp": TimedArray([1, 5, 2, 9] * mV, dt=10 * ms),
            "table": TimedArray(np.arange(30.0).reshape(10, 3) * mV, dt=1.5 * ms),
        }
        equations = """
        dv/dt = (ramp(t) + table(t, i) - v)/(4*ms) : volt
        wave = sin(100*Hz*t)**2 + exprel(-i*0.5) + abs(i - 2)//2 + (i + 1)/2 % 0.4 + int(-1.5*i) + sign(v/mV - 3) : 1
        """
        cells = NeuronGroup(3, equations, method="euler", namespace=inputs, name="cells")
        once = SpikeGeneratorGroup(3, [0, 2, 1, 1], [1, 1, 30, 500] * ms)
        periodic = SpikeGeneratorGroup(3, [0, 2], [1, 4] * ms, period=11 * ms)
        pathways = [Synapses(source, cells, on_pre="v += 2*mV") for source in (once, periodic)]
        for synapses in pathways:
            synapses.connect(j="i")
        return (
            cells,
            once,
            periodic,
            pathways,
            SpikeMonitor(periodic, name="spikes"),
            create_monitor(cells, "v", "wave"),
        )

    assert_matches_brian2(create_objects)


@pytest.mark.slow
def test_recurrent_sum_and_pattern_between_subgroups():
    def create_objects(spec):
        units = spec.add_group("units", 3, "total : 1\nrate = tanh(total) + 0.1*i : 1")
        spec.add_projection("recurrent", units, units, "total_post = 0.3*rate_pre : 1 (summed)")
        cells = create_driven_cells(spec)
        spec.add_projection("parts", cells[2:4], cells[4:], on_pre="g_post += 1")
        return create_monitor(units, "total"), create_monitor(cells, "g")

    assert_matches_brian2(create_objects, trials=1, segments=1)


@pytest.mark.slow
def test_slow_clocks_int64_constants_and_floor_division():
    def create_objects(spec):
        namespace = {"table": TimedArray(np.arange(99.0), 1.3 * ms), "large": 10**10}
        slow = NeuronGroup(1, "watched = t/ms + t_in_timesteps : 1\nentry : 1", dt=3.5 * ms, namespace=namespace)
        slow.run_regularly("entry = table(t)")
        equations = "wide = (large + 100000*100000)*t/ms : 1\nwhole = (t/ms)//0.1 : 1"
        cells = NeuronGroup(1, equations, threshold="True", refractory=9 * ms, namespace=namespace, name="cells")
        cells.run_regularly("lastspike = -1e9*second", dt=13 * ms)
        between_ticks = StateMonitor(slow, ["watched", "entry"], True, dt=0.5 * ms, name="between_ticks")
        return slow, cells, between_ticks, create_monitor(cells, "wide", "whole"), SpikeMonitor(cells, name="spikes")

    assert_matches_brian2(create_objects, trials=1, segments=2)


def test_stateless_network_runs():
    def create_objects(spec):
        return StateMonitor(spec.add_group("idle", 2, "x : 1"), "x", False, name="nothing")

    assert run_network(create_objects)[1]["nothing", "x"].shape == (2, 150, 0)


def test_float32_spike_times_are_exact_after_100_seconds():
    def create_objects(spec):
        cells = NeuronGroup(1, "", threshold="timestep(t, dt) % 300 < 100", refractory=5 * ms)
        return cells, SpikeMonitor(cells, name="spikes")

    events, _ = run_network(create_objects, trials=1, precision="float32", segments=7, segment_steps=30_000)
    steps = np.array([step for _, _, step in events["spikes"]]).reshape(700, 10)
    np.testing.assert_array_equal(steps, 300 * np.arange(700)[:, None] + 10 * np.arange(10))


@pytest.mark.parametrize("target", TARGETS)
def test_stochastic_equations_have_their_stationary_variance(target):
    def create_objects(spec):
        cells = NeuronGroup(
            500,
            "dx/dt = -x/(5*ms) + xi_1/sqrt(5*ms) : 1\ndy/dt = -y/(5*ms) + xi_2/sqrt(5*ms) : 1",
            method="euler",
            name="cells",
        )
        return cells, create_monitor(cells, "x", "y")

    _, traces = run_network(create_objects, target, trials=8, precision="float32")
    x, y = (traces["cells_trace", name][:, -1].ravel() for name in "xy")
    assert x.var() == pytest.approx(0.1 / (1 - 0.9**2), rel=4 * np.sqrt(2 / 4000))
    assert abs(np.corrcoef(x, y)[0, 1]) < 4 / np.sqrt(4000)


def make_recurrent_factory(on_pre, **wiring):
    def create_synapses(cells):
        synapses = Synapses(cells, cells, on_pre=on_pre, name="recurrent")
        synapses.connect(**wiring)
        return synapses

    return create_synapses


def create_monitor_reader(cells):
    monitor, reader = SpikeMonitor(cells), NeuronGroup(len(cells), "tally : integer (linked)\nx : 1")
    reader.tally = brian2.linked_var(monitor, "count")
    reader.run_regularly("x = tally")
    return monitor, reader


@pytest.mark.parametrize(
    ("factory", "name"),
    [
        (make_recurrent_factory("g_post += 0.1*(g_pre - g_post)"), "recurrent"),
        (make_recurrent_factory("g_post += 1; g_pre *= 0.5"), "recurrent"),
        (make_recurrent_factory("g_post += 1; g_pre *= 0.5", j="(i + 1) % 6"), "recurrent"),
        (make_recurrent_factory("g_post = 1; g_pre = 2"), "recurrent"),
        (create_monitor_reader, "tally"),
        (lambda cells: brian2.NetworkOperation(lambda: None, name="python_code"), "python_code"),
        (lambda cells: StateMonitor(cells, "v", True, dt=0.7 * ms, name="off_grid"), "off_grid"),
    ],
)
def test_unsupported_object_is_rejected_by_name(factory, name):
    with pytest.raises(tb.BackendError, match=name):
        run_network(lambda spec: factory(create_driven_cells(spec)))


def test_unit_mismatch_raises_brian2_error():
    with pytest.raises(brian2.BrianObjectException) as error:
        run_network(lambda spec: create_driven_cells(spec, reset="v = 1*mV"))
    assert isinstance(error.value.__cause__, brian2.DimensionMismatchError)


def draw_noise(seed):
    first, second = (key[:, None, None] for key in noise.compute_trial_keys(seed, np.arange(100)))
    return noise.draw_uniform(noise.compute_stream(first, second, np.arange(100)[:, None]), second, np.arange(-50, 50))


def test_noise_is_uniform_down_to_rare_events():
    values = draw_noise(0).ravel()
    assert stats.kstest(values, "uniform").pvalue > 1e-3
    assert stats.binomtest(int((values < 1e-4).sum()), len(values), 1e-4).pvalue > 1e-3


@pytest.mark.parametrize("axis_name", ["trials", "steps", "cells", "seeds"])
def test_neighbouring_draws_are_independent(axis_name):
    values = np.stack([draw_noise(0), draw_noise(1)], axis=-1)
    values = np.moveaxis(values, ["trials", "steps", "cells", "seeds"].index(axis_name), 0)
    pairs = np.histogram2d(values[::2].ravel(), values[1::2].ravel(), 32, [[0, 1], [0, 1]])[0]
    assert stats.chisquare(pairs.ravel()).pvalue > 1e-3


def test_summed_variable_persists_until_next_update():
    def create_objects(spec):
        source = create_driven_cells(spec, 4, "source")
        target = spec.add_group("target", 4, "total : 1\nunfed : 1\nbefore : 1")
        spec.fill(target, "unfed", np.ones(4))
        target.run_regularly("before = total", when="before_groups")
        spec.add_projection("one_to_one", source, target, "total_post = v_pre : 1 (summed)", blocks=4)
        empty = Synapses(source, target, "unfed_post = v_pre : 1 (summed)", name="empty")
        empty.connect(False)
        return empty, create_monitor(target, "before", "unfed")

    assert_matches_brian2(create_objects, has_user_code=False, trials=1)
