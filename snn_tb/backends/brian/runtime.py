"""The backend `brian2` (Brian2's NumPy runtime), and the functions that it shares with the standalone devices."""

import math

import brian2
import numpy as np

from snn_tb.backends import noise
from snn_tb.backends.brian.session import open_brian_session
from snn_tb.backends.job import ChunkResult, Events, EventValues, Job, Timing, Trace, make_nan_error, pad_trials
from snn_tb.backends.monitors import get_recorded_units, list_recorded_variables
from snn_tb.backends.network_spec import Layout, NetworkSpec

RECORDER_SUFFIX = "__recorder"


def run_runtime(job: Job) -> Timing:
    """Run the chunks of `job` sequentially in this process, on Brian2's NumPy target."""
    timing = Timing()
    copies = count_copies_per_chunk(job, process_count=1)
    with open_brian_session(job.precision, job.seed) as device:
        with timing.measure_stage("build"):
            spec = build_brian_spec(job, copies)
            spec.network.store()
        with timing.measure_stage("simulate"):
            for trials in job.split_trials(copies):
                spec.network.restore()
                spec.load_trials(pad_trials(trials, copies))
                device.seed(compute_chunk_seed(job, trials))
                spec.network.run(spec.duration, namespace={})
                job.on_chunk(read_results(spec, trials))
    return timing


def build_brian_spec(job: Job, copies: int) -> NetworkSpec:
    """Build the network of `job`. An event monitor with `record=False` gets a second one that records its events."""
    spec = job.build_spec(Layout(copies))
    for monitor in spec.network.sorted_objects:
        if isinstance(monitor, brian2.EventMonitor) and not monitor.record:
            options = {"when": monitor.when, "order": monitor.order, "name": monitor.name + RECORDER_SUFFIX}
            spec.add(brian2.EventMonitor(monitor.source, monitor.event, **options)).active = monitor.active
    return spec.assign_network_id()


def count_copies_per_chunk(job: Job, process_count: int) -> int:
    """Return the chunk size, at most `job.fold`, that divides the trials evenly among the processes."""
    if job.has_user_code:
        return 1
    round_count = math.ceil(job.trials / (job.fold * process_count))
    return math.ceil(job.trials / (round_count * process_count))


def compute_chunk_seed(job: Job, trials: np.ndarray) -> int:
    """Return the seed of Brian2's `rand()` for the chunk that contains `trials`."""
    return int(noise.compute_trial_keys(job.seed, trials[:1])[0].astype(np.uint32)[0])


def read_results(spec: NetworkSpec, trials: np.ndarray) -> ChunkResult:
    """Read the monitors and final values of a finished network by trial. Raise `SimulationError` on NaN."""
    result = ChunkResult(trials)
    for member in spec.network.sorted_objects:
        if isinstance(member, brian2.EventMonitor) and not member.name.endswith(RECORDER_SUFFIX):
            _add_events(result, spec, member)
        elif isinstance(member, brian2.StateMonitor | brian2.PopulationRateMonitor):
            for variable in list_recorded_variables(member):
                result.traces[member.name, variable] = _read_trace(spec, member, variable, trials)
        elif isinstance(member, brian2.NeuronGroup | brian2.Synapses):
            _check_no_nan(spec, member, trials)
    for address in spec.final_values:
        values = spec.get_variable(address).get_value().reshape(spec.layout.copies, -1)
        result.final_values[address] = values[: len(trials)].copy()
    return result


def _add_events(result: ChunkResult, spec: NetworkSpec, monitor: brian2.EventMonitor) -> None:
    trials, recorder = result.trials, monitor if monitor.record else spec.network[monitor.name + RECORDER_SUFFIX]
    copy, unit = np.divmod(recorder.variables["i"].get_value(), spec.count_units(monitor.source))
    step = np.rint(recorder.variables["t"].get_value() / float(spec.dt)).astype(np.int32)
    recorded = np.flatnonzero(spec.get_recording_mask(monitor.name, trials))
    mask = np.isin(copy, recorded)
    columns = trials[copy[mask]].astype(np.int32), unit[mask], step[mask]
    result.events[monitor.name] = Events(*columns, trials[recorded])
    for variable in list_recorded_variables(monitor):
        result.event_values[monitor.name, variable] = EventValues(
            *columns, monitor.variables[variable].get_value()[mask]
        )


def _read_trace(spec: NetworkSpec, monitor: brian2.Group, variable: str, trials: np.ndarray) -> Trace:
    copies, units = spec.layout.copies, get_recorded_units(monitor)
    units = units[: len(units) // copies]
    values = monitor.variables[variable].get_value()
    values = values.reshape(len(values), copies, len(units))
    recorded = np.flatnonzero(spec.get_recording_mask(monitor.name, trials))
    period = round(monitor.clock.dt_ / float(spec.dt))
    return Trace(trials[recorded], units, period, values.transpose(1, 0, 2)[recorded])


def _check_no_nan(spec: NetworkSpec, group: brian2.Group, trials: np.ndarray) -> None:
    for name in sorted(group.equations.diff_eq_names | group.equations.parameter_names):
        variable = group.variables[name]
        if variable.constant or "linked" in group.equations[name].flags:
            continue
        is_nan = np.isnan(variable.get_value())
        if is_nan.any():
            copy = is_nan.argmax() * spec.layout.copies // len(is_nan)
            raise make_nan_error(f"{group.name}.{name}", trials[min(copy, len(trials) - 1)])
