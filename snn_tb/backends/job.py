"""The job that a backend runs, and the results that it returns."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from snn_tb.backends.network_spec import Address, Layout, NetworkSpec
from snn_tb.errors import SimulationError

type Precision = Literal["float32", "float64"]


@dataclass(frozen=True)
class Job:
    """A request to simulate trials 0 to `trials` - 1 of the network that `builder` creates."""

    builder: Callable[[Layout], NetworkSpec]
    trials: int
    seed: int
    workers: int
    precision: Precision = "float32"
    fold: int = 1
    """The maximum number of trials that Brian2's backends may run as copies within one network."""
    has_user_code: bool = False
    """Whether user code accesses the network. It is then built for one trial, with explicit synapse lists."""
    on_chunk: Callable[["ChunkResult"], None] = lambda result: None
    """Called in the worker thread with the result of each finished chunk."""

    def build_spec(self, layout: Layout) -> NetworkSpec:
        """Build the network with the given `layout`."""
        return self.builder(layout).assign_network_id()

    def split_trials(self, size: int) -> list[np.ndarray]:
        """Split the trial indices into consecutive chunks of at most `size` trials."""
        return [np.arange(start, min(start + size, self.trials)) for start in range(0, self.trials, size)]


def run_in_parallel(workers: int, function: Callable[..., None], *arguments: Iterable[Any]) -> None:
    """Map `function` over `arguments` in `workers` threads. An exception or Ctrl-C cancels the pending calls."""
    pool = ThreadPoolExecutor(workers)
    try:
        list(pool.map(function, *arguments))
    finally:
        pool.shutdown(cancel_futures=True)


def pad_trials(trials: np.ndarray, size: int) -> np.ndarray:
    """Pad `trials` to length `size` by repeating its last element."""
    return np.pad(trials, (0, size - len(trials)), mode="edge")


class Events(NamedTuple):
    """The events that a monitor recorded, as three unsorted columns."""

    trial: np.ndarray
    unit: np.ndarray
    step: np.ndarray
    recorded_trials: np.ndarray
    """The indices of the recorded trials, including those without events."""


class EventValues(NamedTuple):
    """The values of one variable at the events that a monitor recorded, as four unsorted columns."""

    trial: np.ndarray
    unit: np.ndarray
    step: np.ndarray
    values: np.ndarray


class Trace(NamedTuple):
    """One variable of a state or rate monitor, as `values[trial, sample, unit]` in SI units."""

    trials: np.ndarray
    units: np.ndarray
    period_steps: int
    values: np.ndarray


@dataclass
class ChunkResult:
    """The results of one chunk of trials, by monitor."""

    trials: np.ndarray
    events: dict[str, Events] = field(default_factory=dict)
    traces: dict[Address, Trace] = field(default_factory=dict)
    final_values: dict[Address, np.ndarray] = field(default_factory=dict)
    event_values: dict[Address, EventValues] = field(default_factory=dict)


@dataclass
class Timing:
    """The wall-clock time of each stage of a job, in seconds."""

    seconds: dict[str, float] = field(default_factory=lambda: {"build": 0.0, "compile": 0.0, "simulate": 0.0})

    @contextmanager
    def measure_stage(self, name: str) -> Iterator[None]:
        """Add the duration of the `with` block to the stage `name`."""
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start


def make_nan_error(variable: str, trial: int) -> SimulationError:
    """Create the error for a state variable that became NaN."""
    return SimulationError(
        f"{variable} became NaN in trial {trial}. Check its equation, the size of its inputs and the time step."
    )
