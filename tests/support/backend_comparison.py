"""Helpers that run small networks on several backends and compare the results."""

from contextlib import contextmanager

import numpy as np
import pytest
from brian2 import StateMonitor, ms

import snn_tb as tb
from snn_tb.backends.brian.session import use_time_step
from snn_tb.backends.engine.cpu import partitioning
from snn_tb.backends.engine.cpu import program as cpu_program
from snn_tb.backends.job import Job
from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.backends.registry import SPIKING_BACKENDS
from tests.support.gpu_programs import PROGRAMS, use_gpu_program

LANE_COUNTS = {"trial-lanes": cpu_program.TRIAL_LANES, "unit-lanes": 1}
LLVM_TARGETS = *LANE_COUNTS, "threads", "cuda"
TARGETS = *LLVM_TARGETS, "xla"
"""The engine's code generators."""


@contextmanager
def use_target(name):
    """Force the engine to use the element `name` of `TARGETS`, and yield its backend. Other names are yielded as is."""
    if name in PROGRAMS:
        with use_gpu_program(name):
            yield "gpu"
    elif name in LANE_COUNTS:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cpu_program, "choose_lane_count", lambda network: LANE_COUNTS[name])
            yield "cpu"
    elif name == "threads":  # Every loop that can be divided is, however small.
        with use_target("unit-lanes"), pytest.MonkeyPatch.context() as patch:
            patch.setattr(partitioning, "MIN_SLICE_COST", 1)
            patch.setattr(partitioning, "MIN_STRIDE_COUNT", 1)
            yield "cpu"
    else:
        yield name


def run_network(
    create_objects, backend="cpu", trials=2, precision="float64", segments=3, segment_steps=50, has_user_code=True
):
    """Run the objects that `create_objects(spec)` returns, and return the sorted events and the traces by monitor.

    The trace of an event monitor's variable has a row of trial, unit, step and value per event.
    """

    def build_spec(layout):
        spec = NetworkSpec(layout, 0.5 * ms, {}, segment_steps, segments)
        use_time_step(spec.dt)
        spec.network.add(create_objects(spec))
        return spec

    chunks = []
    with use_target(backend) as backend_name:
        workers = 3 * trials if backend == "threads" else 1
        job = Job(build_spec, trials, 0, workers, precision, trials, has_user_code, chunks.append)
        SPIKING_BACKENDS[backend_name].run(job)
    chunks.sort(key=lambda chunk: chunk.trials[0])
    events = {
        name: sorted(row for chunk in chunks for row in zip(*chunk.events[name][:3], strict=True))
        for name in chunks[0].events
    }
    traces = {key: np.concatenate([chunk.traces[key].values for chunk in chunks]) for key in chunks[0].traces}
    for key in chunks[0].event_values:
        traces[key] = np.array(sorted(row for chunk in chunks for row in zip(*chunk.event_values[key], strict=True)))
    return events, traces


def assert_matches_brian2(create_objects, targets=TARGETS, **options):
    expected_events, expected_traces = run_network(create_objects, "brian2", **options)
    for target in targets:
        events, traces = run_network(create_objects, target, **options)
        assert events == expected_events, target
        assert traces.keys() == expected_traces.keys()
        for key, values in traces.items():
            np.testing.assert_allclose(values, expected_traces[key], rtol=1e-9, atol=1e-12, err_msg=f"{target} {key}")
            assert np.ptp(values.astype(float)) > 0
    assert all(events.values())
    return events, traces


def assert_bitwise_equal(create_objects, targets, **options):
    """Assert that all `targets` give the same events and traces in float32."""
    (expected_events, expected_traces), *results = (
        run_network(create_objects, target, precision="float32", **options) for target in targets
    )
    for target, (events, traces) in zip(targets[1:], results, strict=True):
        assert events == expected_events, target
        for key, values in expected_traces.items():
            assert traces[key].tobytes() == values.tobytes(), (target, key)
    assert all(np.ptp(values.astype(float)) > 0 for values in expected_traces.values())


def create_driven_cells(spec, size=6, name="cells", **options):
    """Add integrate-and-fire cells whose drive differs between cells and trials."""
    equations = "dv/dt = (drive + extra - v)/(7*ms) : 1 (unless refractory)\ndrive : 1 (constant)\nextra : 1\ng : 1"
    options = {"threshold": "v > 1", "reset": "v = 0", "refractory": 2 * ms, "method": "exact"} | options
    cells = spec.add_group(name, size, equations, **options)
    spec.fill_per_trial(cells, "drive", lambda trials: 1.37 + 0.41 * trials[:, None] + 0.29 * np.arange(size))
    return cells


def create_monitor(group, *variables):
    return StateMonitor(group, variables, True, name=f"{group.name}_trace")


def evaluate_expressions(expressions, precision, backend="cpu", **inputs):
    """Evaluate each expression on `backend`, for `inputs` with one value per trial."""
    inputs = {name: np.asarray(values) for name, values in inputs.items()}
    names = [f"result{number}" for number in range(len(expressions))]

    def create_objects(spec):
        lines = [f"{name} : {'integer' if values.dtype.kind == 'i' else 1}" for name, values in inputs.items()]
        lines += [f"{name} = {expression} : 1" for name, expression in zip(names, expressions, strict=True)]
        group = spec.add_group("group", 1, "\n".join(lines))
        for name, values in inputs.items():
            spec.fill_per_trial(group, name, values.__getitem__)
        return StateMonitor(group, names, True, name="trace")

    trials = len(next(iter(inputs.values())))
    _, traces = run_network(create_objects, backend, trials, precision, segments=1, segment_steps=1)
    return [traces["trace", name].ravel() for name in names]


def assert_same_spikes(model, steps, backend, circuit, layers, **options):
    engine, reference = (
        tb.simulate(
            model, steps, seed=5, backend=name, circuit=circuit, precision="float64", record=[*layers, "q"], **options
        )
        for name in ("cpu", backend)
    )
    for layer in ["index", *layers]:
        assert len(engine.spikes(layer)) > 20
        assert engine.spikes(layer).equals(reference.spikes(layer))
    assert engine.cycles.equals(reference.cycles)
    np.testing.assert_allclose(engine.trace("q"), reference.trace("q"), atol=1e-10)
    np.testing.assert_allclose(engine.final_q, reference.final_q, atol=1e-10)
