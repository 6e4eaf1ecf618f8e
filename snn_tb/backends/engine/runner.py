"""The main loop of the engine, over chunks of trials and segments of time steps."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from snn_tb.backends.engine.lowered import Chunk, CompiledProgram, LoweredNetwork
from snn_tb.backends.engine.plan import EVENT_FLAGS, StateLog
from snn_tb.backends.job import ChunkResult, Events, EventValues, Job, Timing, Trace, make_nan_error, run_in_parallel

type Samples = dict[str, np.ndarray]
"""One segment of a state log by variable, with time on axis 1. `EVENT_FLAGS` has the trial, unit and step of events."""


def run_engine(job: Job, compile_for_target: Callable[[LoweredNetwork], CompiledProgram]) -> Timing:
    """Build `job`, compile it with `compile_for_target` and run it."""
    timing = Timing()
    with timing.measure_stage("build"):
        network = LoweredNetwork(job)
    with timing.measure_stage("compile"):
        program = compile_for_target(network)
    with timing.measure_stage("simulate"):
        run_in_parallel(program.worker_count, partial(_run_chunk, network, program), program.chunks)
    return timing


def _run_chunk(network: LoweredNetwork, program: CompiledProgram, trials: np.ndarray) -> None:
    """Simulate `trials` until the last segment ends or all have finished, and pass the result to `job.on_chunk`."""
    chunk, all_indices = program.create_chunk(trials), np.arange(len(trials))
    segment_steps = network.plan.segment_steps
    recorded = {log.name: network.find_recorded_indices(log.name, trials) for log in network.monitors}
    segments: list[tuple[StateLog, list[Samples]]] = [
        (log, []) for log in network.state_logs if len(recorded[log.name])
    ]
    for first_step in range(0, network.spec.segments * segment_steps, segment_steps):
        chunk.run_segment(first_step)
        if nan_location := chunk.find_nan():
            raise make_nan_error(nan_location[0], trials[min(nan_location[1], len(trials) - 1)])
        for log, parts in segments:
            parts.append(_read_samples(chunk, log, recorded[log.name], first_step, segment_steps))
        if network.finished_key and chunk.read_array(network.finished_key, all_indices).all():
            break

    result = ChunkResult(trials)
    for name in (log.name for log in network.event_logs if len(recorded[log.name])):
        batches = chunk.read_events(name)
        columns = batches[0] if len(batches) == 1 else map(np.concatenate, zip(*batches, strict=True))
        result.events[name] = Events._make([*columns, trials[recorded[name]]])
    for log, parts in segments:
        _add_samples(result, log, parts, trials[recorded[log.name]], network.recorded_units[log.name])
    result.final_values = {address: chunk.read_array(key, all_indices) for address, key in network.result_keys.items()}
    network.job.on_chunk(result)


def _read_samples(chunk: Chunk, log: StateLog, indices: np.ndarray, first_step: int, step_count: int) -> Samples:
    """Read the last segment of `log`, for the chunk's trials at `indices`."""
    sample_count = math.ceil((first_step + step_count) / log.period) - math.ceil(first_step / log.period)
    samples = {variable: chunk.read_array(key, indices)[:, :sample_count] for variable, key in log.variables}
    if EVENT_FLAGS not in samples:
        return samples
    trial, row, unit = events = np.nonzero(samples.pop(EVENT_FLAGS))
    locations = np.stack([trial, unit, first_step + row], dtype=np.int32)
    return {variable: values[events][None] for variable, values in samples.items()} | {EVENT_FLAGS: locations}


def _add_samples(
    result: ChunkResult, log: StateLog, parts: list[Samples], trials: np.ndarray, units: np.ndarray
) -> None:
    """Join the segments in `parts`, which are emptied, and add them to `result`."""
    samples = {
        variable: np.concatenate([part.pop(variable) for part in parts], axis=1) for variable, _ in log.variables
    }
    locations = samples.pop(EVENT_FLAGS, None)
    for variable, values in samples.items():
        if locations is None:
            result.traces[log.name, variable] = Trace(trials, units, log.period, values)
        else:
            trial, unit, step = locations
            result.event_values[log.name, variable] = EventValues(trials[trial], unit, step, values[0])
