"""A lowered network, and the interface that the runner requires of a compilation target."""

from typing import Protocol

import numpy as np

from snn_tb.backends import noise
from snn_tb.backends.brian.session import open_brian_session
from snn_tb.backends.engine.lowering import lower_network
from snn_tb.backends.engine.plan import FIRST_KEY, SECOND_KEY, EventLog, StateLog
from snn_tb.backends.job import Job, pad_trials
from snn_tb.backends.monitors import get_recorded_units
from snn_tb.backends.network_spec import Layout

type EventColumns = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The trial, unit and step indices of events."""


class LoweredNetwork:
    """The plan of a job, its initial values, and the keys of its inputs and results."""

    def __init__(self, job: Job) -> None:
        self.job = job
        with open_brian_session(job.precision, job.seed):
            self.spec = spec = job.build_spec(Layout(expanded=job.has_user_code))
            if job.has_user_code:  # Brian2 validates each object's code and units when a run starts.
                spec.network.run(0 * spec.dt, namespace={})
            self.plan, self.initial_state = lower_network(spec, job.precision)
            addresses = *spec.inputs, *spec.final_values, *filter(None, [spec.finished])
            keys = {address: self.initial_state.add_array(spec.get_variable(address)) for address in addresses}
        self.input_keys = {address: keys[address] for address in spec.inputs}
        self.result_keys = {address: keys[address] for address in spec.final_values}
        self.finished_key = keys[spec.finished] if spec.finished else None
        self.output_keys = {*self.result_keys.values(), *filter(None, [self.finished_key])}
        self.written_keys = {key for operation in self.plan.operations for key in operation.writes}
        self.event_logs = [op for op in self.plan.operations if isinstance(op, EventLog)]
        self.state_logs = [op for op in self.plan.operations if isinstance(op, StateLog)]
        self.monitors = *self.event_logs, *self.state_logs
        self.recorded_units = {log.name: get_recorded_units(spec.network[log.name]) for log in self.state_logs}
        self.buffer_keys = {key for log in self.state_logs for _, key in log.variables}
        self.shapes = {key: values.shape for key, values in self.initial_state.arrays.items()}

    def count_bytes(self, keys: set[str]) -> int:
        """Return the total size of the arrays `keys` in one trial."""
        return sum(self.initial_state.arrays[key].nbytes for key in keys)

    @property
    def state_bytes(self) -> int:
        """The size of one trial's state without monitor buffers. It is at least 1, so that it can be a divisor."""
        return max(self.count_bytes(self.written_keys - self.buffer_keys | set(self.input_keys.values())), 1)

    def get_inputs(self, trials: np.ndarray, size: int) -> dict[str, np.ndarray]:
        """Return the per-trial arrays of `trials`, padded to shape (size, units)."""
        trials = pad_trials(trials, size)
        first_key, second_key = noise.compute_trial_keys(self.job.seed, trials)
        rows = self.spec.get_trial_inputs(trials)
        inputs = {key: self.initial_state.cast_values(rows[address]) for address, key in self.input_keys.items()}
        return inputs | {FIRST_KEY: first_key[:, None], SECOND_KEY: second_key[:, None]}

    def find_recorded_indices(self, monitor: str, trials: np.ndarray) -> np.ndarray:
        """Return the indices into `trials` of the trials that `monitor` records."""
        return np.flatnonzero(self.spec.get_recording_mask(monitor, trials))


class Chunk(Protocol):
    """A batch of trials that are simulated together."""

    def run_segment(self, first_step: int) -> None:
        """Run the segment that starts at time step `first_step`."""

    def read_array(self, key: str, indices: np.ndarray) -> np.ndarray:
        """Return a copy of the array `key`, with one row for each of the chunk's trials at `indices`."""

    def find_nan(self) -> tuple[str, int] | None:
        """Return the key and the trial's index in the chunk of a NaN in the state, or None."""

    def read_events(self, monitor: str) -> list[EventColumns]:
        """Return all events that `monitor` has recorded, in batches."""


class CompiledProgram(Protocol):
    """A compiled plan."""

    chunks: list[np.ndarray]
    worker_count: int

    def create_chunk(self, trials: np.ndarray) -> Chunk:
        """Create the initial state of `trials`, which is an element of `chunks`."""
