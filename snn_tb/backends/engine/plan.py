"""The engine's intermediate representation. Plans are hashable, and equal plans share one compiled program.

A plan holds no values. It refers by key to a *memory* of arrays and scalar parameters. Trials are the innermost axis
of every per-trial array, so that they map to SIMD lanes.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

STEP, DT, FIRST_KEY, SECOND_KEY = "_step", "_dt", "_first_key", "_second_key"
"""Memory keys of the time step's index and duration, and of each trial's two noise keys."""

EVENT_FLAGS = "_event_flags"
"""The variable of a `StateLog` that marks the units with an event."""

type Grid = tuple[int, ...]
"""The shape of the iteration space of a block of code."""

MIN_STEP = -(2**30)
"""The lower bound of times in steps. Its difference from the current step fits in an int32."""


@dataclass(frozen=True)
class View:
    """The mapping from the points of a grid of units or synapses to the elements of an array."""

    key: str
    shape: tuple[int, ...] = ()
    """For regular access: the array is reshaped to this shape and broadcast over the grid."""
    index: "View | None" = None
    """Irregular access: the array is gathered at these indices."""
    unique: bool = True
    """Whether all grid points access different elements."""
    in_steps: bool = False
    """Whether the array holds times as integer steps, since float32 seconds lose precision in long trials."""
    guard: "View | None" = None
    """The write mask, as for variables flagged `unless refractory`."""
    in_bounds: bool = False
    """Whether the values of `index` are constant and valid, so that they need no clipping."""
    first_index: int | None = None
    """The first value of `index` if its values are constant and consecutive, as in a subgroup. It needs no gather."""


class Parameter(NamedTuple):
    """A scalar in the memory."""

    key: str


class ClockValue(NamedTuple):
    """The time, time step or step count of a clock that ticks every `period` steps."""

    quantity: str
    period: int


class TimedTable(NamedTuple):
    """A `TimedArray`: the keys of its values and of its time step, and the clock period of the code that reads it."""

    key: str
    dt_key: str
    period: int


class Builtin(NamedTuple):
    """A function that the engine implements."""

    name: str


type Binding = View | Parameter | ClockValue | TimedTable | Builtin


RANDOM_BUILTINS = Builtin("rand"), Builtin("randn")


class Statement(NamedTuple):
    """One of Brian2's abstract statements."""

    target: str
    operator: str
    expression: str
    scalar: bool


@dataclass(frozen=True)
class Code:
    """Statements to execute at every point of a grid, with the bindings of their identifiers."""

    grid: Grid
    statements: tuple[Statement, ...]
    bindings: tuple[tuple[str, Binding], ...]
    salt: int = 0
    """Makes this code's `rand()` and `randn()` independent of all other random numbers."""
    min_types: tuple[str, str] = ("float32", "int32")
    """The narrowest floating-point and integer dtypes that can hold its variables and constants."""
    ordered: bool = False
    """Whether the result depends on the order of the grid points, as with `v_post += w*(E - v_post)`."""


@dataclass(frozen=True, kw_only=True)
class Operation:
    """One object of Brian2's schedule."""

    name: str = field(compare=False, repr=False)  # Automatic names depend on which other objects exist.
    period: int
    reads: tuple[str, ...] = ()
    """Memory keys whose previous values affect the result."""
    writes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Update(Operation):
    """Code to run for all units or, in a reset, for the units selected by `events`."""

    code: Code
    events: View | None = None


@dataclass(frozen=True, kw_only=True)
class Threshold(Operation):
    """The detection of the units that emit an event in this step."""

    code: Code
    events: str
    refractory: tuple[str, str] | None = None
    """The keys of `not_refractory` and `lastspike`."""


@dataclass(frozen=True, kw_only=True)
class Playback(Operation):
    """The events of a `SpikeGeneratorGroup`, in compressed sparse rows with a row per step."""

    offsets: str
    units: str
    events: str


@dataclass(frozen=True, kw_only=True)
class Enqueue(Operation):
    """The insertion of this step's events into a ring buffer, which overwrites the oldest row."""

    events: str
    queue: str


class SynapseTable(NamedTuple):
    """The keys of the synapses in compressed sparse rows, with a row for each pair of delay and source.

    The order is that in which Brian2 delivers events: by descending delay, then by source, then by synapse index.
    """

    offsets: str
    synapses: str | None
    """The synapse index of each entry, or None if the synapses are already in that order."""


@dataclass(frozen=True, kw_only=True)
class Pathway(Operation):
    """Code to run for the synapses that receive an event in this step."""

    code: Code
    events: View
    queue: str | None = None
    """The key of the ring buffer of delayed events, which is read instead of `events.key`."""
    delays: View | None = None
    """Heterogeneous delays in steps. If None, the delay is the length of the queue."""
    table: SynapseTable | None = None
    """The synapses of each source, if `events` is irregular."""
    weighted: bool = False
    """Whether the code accesses synaptic variables, so that its cost grows with the number of synapses."""


@dataclass(frozen=True, kw_only=True)
class Sum(Operation):
    """A summed variable, for the target's units `start` to `stop`."""

    code: Code
    target: View
    start: int
    stop: int


@dataclass(frozen=True, kw_only=True)
class EventLog(Operation):
    """An event monitor on units `start` to `stop`."""

    events: str
    start: int
    stop: int


@dataclass(frozen=True, kw_only=True)
class StateLog(Operation):
    """A state monitor, with a buffer for each variable. One with `EVENT_FLAGS` keeps only the samples at events."""

    code: Code
    variables: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Plan:
    """The operations of one time step, in order."""

    operations: tuple[Operation, ...]
    segment_steps: int
    precision: Literal["float32", "float64"]

    def find_scratch_keys(self) -> set[str]:
        """Return the keys of the arrays that every step overwrites before it reads them."""
        live_keys: set[str] = set()
        scratch_keys: set[str] = set()
        for operation in self.operations:
            live_keys |= set(operation.reads) - scratch_keys
            scratch_keys |= set(operation.writes) - live_keys
        return scratch_keys
