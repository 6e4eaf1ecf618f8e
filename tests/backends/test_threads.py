"""Several threads that share the loops of one trial give the same bits as one thread."""

import numpy as np
import pytest
from brian2 import SpikeMonitor
from hypothesis import given
from hypothesis import strategies as st

import snn_tb as tb
from snn_tb.backends.engine.cpu.program import CpuProgram
from snn_tb.backends.engine.cpu.unit_lanes import choose_width
from tests.support import create_random_model, create_three_sample_steps
from tests.support.backend_comparison import assert_bitwise_equal, create_monitor, use_target


@pytest.fixture
def thread_counts(monkeypatch):
    """Return the list to which the thread count of each simulated chunk is appended."""
    counts, create_chunk = [], CpuProgram.create_chunk
    monkeypatch.setattr(
        CpuProgram, "create_chunk", lambda *args: counts.append(args[0].thread_count) or create_chunk(*args)
    )
    return counts


def make_large_network(ensemble_size):
    """Return a factory of ensembles that take long enough for the threads to run at the same time."""

    def create_objects(spec):
        ensembles = spec.add_group("ensembles", 600, "drive : 1\ncount : 1")
        spec.fill(ensembles, "drive", np.linspace(1, 4, 600))
        equations = "dv/dt = (drive - v)/(5*ms) + 0.3*xi/sqrt(5*ms) : 1\ndrive : 1 (linked)"
        cells = spec.add_group("cells", 600 * ensemble_size, equations, threshold="v > 1", reset="v = 0")
        units = np.arange(len(cells)) // ensemble_size
        spec.link_variables(cells, ensembles, "drive", units=units)
        spec.add_synapses("axons", cells, ensembles, "", (np.arange(len(cells)), units), {}, on_pre="count_post += 1")
        readout = spec.add_group("readout", 1001, "total : 1")
        weights = {"w": np.random.default_rng(0).normal(size=(600, 1001))}
        model = "w : 1 (constant)\ntotal_post = w*count_pre : 1 (summed)"
        spec.add_projection("dense", ensembles, readout, model, constants=weights)
        return SpikeMonitor(cells, name="spikes"), create_monitor(readout, "total")

    return create_objects


@pytest.mark.slow
@pytest.mark.parametrize("ensemble_size", [32, 37])
def test_concurrent_slices_equal_one_thread(ensemble_size, thread_counts):
    assert_bitwise_equal(make_large_network(ensemble_size), ("unit-lanes", "threads"), trials=1, has_user_code=False)
    assert thread_counts == [1, 3]


@pytest.mark.slow
@pytest.mark.parametrize("circuit", ["regular", "cortical"])
def test_circuit_spikes_do_not_depend_on_threads(circuit, thread_counts):
    model, q = create_random_model(8, 4, (4, 3, 2), seed=1)
    with use_target("threads"):
        serial, shared = (
            tb.simulate(
                model, create_three_sample_steps(q), 2, workers=workers, circuit=circuit, record="representation"
            )
            for workers in (1, 7)
        )
    assert thread_counts[-4:] == [1, 1, 3, 3]
    assert all(shared.spikes(layer).equals(serial.spikes(layer)) for layer in serial.layers)
    np.testing.assert_array_equal(shared.final_q, serial.final_q)


def test_small_network_starts_no_worker_thread(thread_counts):
    model, q = create_random_model(8, 4, (4, 3, 2), seed=1)
    tb.simulate(model, create_three_sample_steps(q), 1, workers=8)
    assert thread_counts == [1]


@given(st.integers(1, 5000))
def test_partly_filled_vector_reaches_at_most_the_next_row(row_length):
    """`Partition.deferred_count` relies on this."""
    assert -row_length % choose_width(row_length) <= row_length
