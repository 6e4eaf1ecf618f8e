"""The assignment of trials and units to vector lanes never changes a bit of a trial's result."""

import numpy as np
import pytest
from brian2 import SpikeMonitor, Synapses, TimedArray, ms
from hypothesis import example, given, settings
from hypothesis import strategies as st

import snn_tb as tb
from snn_tb.backends.engine.llvm.blocks import BlockLayout
from tests.support import create_logit_model
from tests.support.backend_comparison import (
    LANE_COUNTS,
    assert_bitwise_equal,
    create_monitor,
    run_network,
    use_target,
)

CELL_EQUATIONS = """
dv/dt = (drive + table(t, i % 3) + tanh(feedback) - v)/(5*ms) + 0.3*xi/sqrt(5*ms) : 1
drive : 1 (linked)
feedback : 1
"""


def make_ensemble_network(ensemble_count, ensemble_size, first_ensemble):
    """Return a factory of noisy ensembles with every kind of access: consecutive, broadcast, strided and indexed."""

    def create_objects(spec):
        generator, cell_count = np.random.default_rng(0), ensemble_count * ensemble_size
        spec.namespace["table"] = TimedArray(generator.random((4, 3)), 7 * ms)
        ensembles = spec.add_group("ensembles", first_ensemble + ensemble_count, "drive : 1\ncount : 1\ntotal : 1")
        spec.fill_per_trial(
            ensembles, "drive", lambda trials: 1 + 0.3 * np.add.outer(trials, np.arange(len(ensembles)))
        )
        spec.fill(ensembles, "count", np.resize([0, 0.1, 2**24 - 3], len(ensembles)))
        cells = spec.add_group("cells", cell_count, CELL_EQUATIONS, threshold="v > 1", reset="v = 0.1*rand()")
        units = first_ensemble + np.arange(cell_count) // ensemble_size
        spec.link_variables(cells, ensembles, "drive", units=units)
        spec.add_synapses("axons", cells, ensembles, "", (np.arange(cell_count), units), {}, on_pre="count_post += 1")
        weights = {"w": generator.normal(size=(cell_count, len(ensembles)))}
        model = "w : 1 (constant)\nfeedback_pre = w*drive_post : 1 (summed)\ntotal_post = w*v_pre : 1 (summed)"
        spec.add_projection("dense", cells, ensembles, model, constants=weights)
        return SpikeMonitor(cells[1:], name="spikes"), create_monitor(ensembles, "count", "total")

    return create_objects


@pytest.mark.slow
@settings(max_examples=4)
@given(st.integers(2, 5), st.sampled_from([1, 3, 8, 16, 20, 32, 70]), st.integers(0, 1))
@example(3, 20, 1)
def test_unit_lanes_and_threads_equal_trial_lanes(ensemble_count, ensemble_size, first_ensemble):
    create_objects = make_ensemble_network(ensemble_count, ensemble_size, first_ensemble)
    assert_bitwise_equal(create_objects, (*LANE_COUNTS, "threads"), segments=1, has_user_code=False)


def create_repeated_reduction(spec):
    cells, sink = spec.add_group("cells", 40, "x : 1"), spec.add_group("sink", 1, "total : 1")
    cells.x = np.random.default_rng(0).normal(size=40)
    synapses = Synapses(cells, sink)
    synapses.connect()
    synapses.run_regularly("total_post += x_pre\ntotal_post += 1000*x_pre*x_pre")
    return synapses, create_monitor(sink, "total")


def test_two_reductions_into_one_element_keep_their_order():
    assert_bitwise_equal(create_repeated_reduction, tuple(LANE_COUNTS), segments=1, has_user_code=False)


@pytest.mark.slow
def test_packing_running_trials_preserves_results(monkeypatch):
    swapped, swap_lanes = [], BlockLayout.swap_lanes
    monkeypatch.setattr(BlockLayout, "swap_lanes", lambda *args: swapped.extend(args[2]) or swap_lanes(*args))
    model, steps = create_logit_model([0.2, 0]), [tb.Repeat([tb.Sample("index")], 3, 12)]

    def simulate_trials(target):
        with use_target(target):
            return tb.simulate(
                model, steps, 150, workers=1, record=["q", "interneurons"], record_trials=range(1, 150, 3)
            )

    packed, serial = map(simulate_trials, LANE_COUNTS)
    assert len(swapped) > 20
    assert packed.cycles.equals(serial.cycles)
    assert all(packed.spikes(layer).equals(serial.spikes(layer)) for layer in serial.layers)
    assert packed.trace("q").equals(serial.trace("q"))
    np.testing.assert_array_equal(packed.final_q, serial.final_q)


def test_nan_error_names_trial_after_packing():
    def create_objects(spec):
        timer = spec.add_group("timer", 1, "finished : boolean\nlimit : second (constant)\nx : 1")
        spec.fill_per_trial(timer, "limit", lambda trials: np.where(np.isin(trials, [2, 3, 21]), 1 + trials, 0))
        timer.run_regularly("finished = t >= limit; x = sqrt(1 - 2*int(t > 30*ms and limit > 20*second))")
        spec.finished = "timer", "finished"
        return timer

    with pytest.raises(tb.SimulationError, match=r"timer\.x became NaN in trial 21\b"):
        run_network(create_objects, trials=64, has_user_code=False)
