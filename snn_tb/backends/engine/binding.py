"""Resolution of the identifiers in a Brian2 code runner, and collection of their initial values."""

import math
import re
from typing import Any

import brian2
import numpy as np
from brian2.core.functions import DEFAULT_FUNCTIONS
from brian2.core.variables import ArrayVariable, Constant

from snn_tb.backends.engine.plan import DT, MIN_STEP, Binding, Builtin, ClockValue, Parameter, TimedTable, View
from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.backends.noise_functions import NOISE_FUNCTIONS
from snn_tb.errors import BackendError

FUNCTION_NAMES = {id(function): name for name, function in (DEFAULT_FUNCTIONS | NOISE_FUNCTIONS).items()}
del FUNCTION_NAMES[id(DEFAULT_FUNCTIONS["poisson"])]

SCALAR_TYPES = {"b": "bool", "i": "int64", "u": "int64"}
INITIAL_LASTSPIKE_S = -1e4
TIME_ASSIGNMENT = re.compile(r"\b((?:lastspike|lastupdate)\w*)\s*(?:[-+*/%]+=|=(?!=|\s*t\s*(?:$|[;#])))", re.MULTILINE)
"""Matches a statement that assigns any value other than `t` to `lastspike` or `lastupdate`."""
SIDES = {"_presynaptic_idx": "pre", "_postsynaptic_idx": "post"}
MIN_ROW_LENGTH = 8
"""The fewest units per ensemble for which an irregular link to the ensembles gets its own grid axis."""


def make_compile_error(feature: str) -> BackendError:
    """Create the error for a `feature` that only Brian2's own backends support."""
    return BackendError(f"The engine cannot compile {feature}. Use the backend 'brian2' or 'brian2-cpp'.")


def get_array_key(variable: Any) -> str:
    """Return the memory key of a Brian2 array variable."""
    return f"{variable.owner.name}.{variable.name}"


def _find_repeat_count(values: np.ndarray) -> int:
    """Return the largest n such that `values` consists of runs of n equal elements."""
    return int(np.gcd.reduce(np.flatnonzero(np.diff(values)) + 1, initial=len(values)))


class InitialState:
    """The initial content of the memory, as NumPy arrays without the trial axis."""

    def __init__(self, spec: NetworkSpec, precision: str) -> None:
        self.spec, self.precision = spec, precision
        self.dt = float(spec.dt)
        self.arrays: dict[str, np.ndarray] = {}
        self.parameters: dict[str, np.ndarray] = {DT: np.asarray(self.dt)}
        self.per_trial_keys = {get_array_key(spec.get_variable(address)) for address in spec.inputs}
        self.assigned_time_keys = {
            get_array_key(member.group.variables[name])
            for member in spec.network.sorted_objects
            for name in TIME_ASSIGNMENT.findall(getattr(member, "abstract_code", None) or "")
            if name in member.group.variables
        }

    def cast_values(self, values: Any) -> np.ndarray:
        """Cast `values` to bool, int32 or the working precision."""
        values = np.asarray(values)
        return values.astype({"f": self.precision, "b": "bool"}.get(values.dtype.kind, "int32"), copy=False)

    def add_array(self, variable: Any) -> str:
        """Add a Brian2 array variable, and return its key."""
        key = get_array_key(variable)
        if key not in self.arrays:
            values = self._get_values(variable)
            if self.is_in_steps(variable):
                self.arrays[key] = np.maximum(np.rint(values / self.dt), MIN_STEP).astype("int32")
            else:
                self.arrays[key] = np.asarray(values).astype(self.get_dtype(variable), copy=False)
        return key

    def get_dtype(self, variable: Any) -> np.dtype:
        """Return a variable's declared type, or raise `BackendError` if the engine does not support it."""
        dtype = np.dtype(variable.dtype)
        if dtype.name not in ("bool", "int32", "int64", self.precision, "float64"):
            raise make_compile_error(
                f"{get_array_key(variable)!r}, whose dtype is {dtype.name}, at precision {self.precision}"
            )
        return dtype

    def is_in_steps(self, variable: Any) -> bool:
        """Return whether a variable is Brian2's own `lastspike` or `lastupdate`, and is always a multiple of dt."""
        owner = variable.owner
        is_automatic = (variable.name == "lastspike" and getattr(owner, "_refractory", False) is not False) or (
            variable.name == "lastupdate" and getattr(owner, "event_driven", None) is not None
        )
        if not is_automatic or get_array_key(variable) in self.assigned_time_keys:
            return False
        values = self._get_values(variable)
        steps = values[values != INITIAL_LASTSPIKE_S] / self.dt
        return np.allclose(steps, np.rint(steps).clip(MIN_STEP, -MIN_STEP), rtol=0, atol=1e-6)

    def add_event_mask(self, group: brian2.Group, event: str) -> str:
        """Add the boolean array that marks the units of `group` with `event`, and return its key."""
        space = group.variables[f"_{event}space"]
        self.arrays.setdefault(get_array_key(space), np.zeros(space.size - 1, bool))
        return get_array_key(space)

    def add_parameter(self, name: str, value: Any) -> str:
        """Add a scalar or a table, and return its key. Equal names share a key only if their values are equal."""
        value = np.asarray(value)
        value = self.cast_values(value) if value.ndim else value.astype(SCALAR_TYPES.get(value.dtype.kind, "float64"))
        while not np.array_equal(self.parameters.setdefault(name, value), value, equal_nan=True):
            name += "'"
        return name

    def get_period(self, clock: Any) -> int:
        """Return the period of `clock` in time steps, or raise `BackendError` if it is not an integer."""
        ratio = float(clock.dt) / self.dt if isinstance(clock, brian2.Clock) else 0
        if ratio < 0.5 or not math.isclose(ratio, round(ratio)):
            raise make_compile_error(f"the clock {clock.name!r}, whose dt is not a multiple of {self.spec.dt}")
        return round(ratio)

    def get_pattern_grid(self, group: brian2.Group) -> tuple[int, int, int] | None:
        """Return (blocks, sources per block, targets per block), or None if `group` does not follow a pattern."""
        pattern = self.spec.patterns.get(group.name)
        if pattern is None:
            return None
        grid = pattern.blocks, len(group.source) // pattern.blocks, len(group.target) // pattern.blocks
        if self.spec.layout.expanded:
            delays_differ = any(np.ptp(path.variables["delay"].get_value()) for path in group._pathways)
            if len(group) != math.prod(grid) or delays_differ:
                return None
        return grid

    def _get_values(self, variable: Any) -> np.ndarray:
        pattern = self.spec.patterns.get(variable.owner.name)
        if pattern is None or self.spec.layout.expanded or variable.scalar:
            return variable.get_value()
        grid = self.get_pattern_grid(variable.owner)
        assert grid is not None
        if variable.name in pattern.constants:
            return pattern.constants[variable.name].ravel()
        if variable.name not in variable.owner.equations:
            raise make_compile_error(
                f"the use of {variable.name!r} in the unexpanded projection {variable.owner.name!r}"
            )
        return np.zeros(math.prod(grid), variable.dtype)


class Binder:
    """The grid of a code runner, and the mapping from its identifiers to the memory."""

    def __init__(self, state: InitialState, runner: Any) -> None:
        self.state, self.runner, self.group = state, runner, runner.group
        self.variables = dict(self.group.variables)
        self.indices = self.group.variables.indices.copy()
        if hasattr(runner, "variables"):
            self.variables.update(runner.variables)
            self.indices.update(runner.variables.indices)
        self.pattern = state.get_pattern_grid(self.group)
        self.grid: tuple[int, ...] = self.pattern or self._compute_unit_grid()

    def bind_name(self, name: str, variable: Any) -> Binding:
        """Return the binding of the identifier `name`, or raise `BackendError` if `variable` is unsupported."""
        if isinstance(variable, brian2.TimedArray):
            keys = self.state.add_parameter(name, variable.values), self.state.add_parameter(f"{name}.dt", variable.dt)
            return TimedTable(*keys, self.state.get_period(self.group.clock))
        if id(variable) in FUNCTION_NAMES:
            return Builtin(FUNCTION_NAMES[id(variable)])
        if isinstance(variable, Constant):
            return Parameter(self.state.add_parameter(name, variable.value))
        if not isinstance(variable, ArrayVariable) or isinstance(variable.owner, brian2.EventMonitor):
            raise make_compile_error(f"{name!r}, which {self.runner.name!r} uses")
        if variable.name in ("t", "dt", "timestep") and hasattr(variable.owner, "set_interval"):
            return ClockValue(variable.name, self.state.get_period(variable.owner))
        guard = getattr(variable, "conditional_write", None)
        is_guarded = guard is not None and guard.name not in (self.runner.override_conditional_write or ())
        guard_view = self.create_view(self.state.add_array(guard), self.indices[name]) if is_guarded else None
        key, index = self.state.add_array(variable), "0" if variable.scalar else self.indices[name]
        return self.create_view(key, index, in_steps=self.state.is_in_steps(variable), guard=guard_view)

    def create_view(self, key: str, index: str, **options: Any) -> View:
        """Create the view of the array `key` through the Brian2 index variable `index`."""
        size = len(self.state.arrays[key])
        if isinstance(self.group, brian2.StateMonitor) and index == "_idx":
            index = "_indices"
        shape = self._find_regular_shape(index, size)
        if shape is not None:
            return View(key, shape, unique=size == math.prod(self.grid), **options)
        variable = self.variables[index]
        values = self._get_constant_index(index)
        unique = values is not None and len(np.unique(values)) == math.prod(self.grid)
        index_view = self._create_index_view(index, values)
        indices = self.state.arrays[index_view.key]
        in_bounds = self._is_constant(variable) and bool(((indices >= 0) & (indices < size)).all())
        if in_bounds and index_view.index is None and len(indices) and (np.diff(indices) == 1).all():
            options["first_index"] = int(indices[0])
        return View(key, index=index_view, unique=unique, in_bounds=in_bounds, **options)

    def _create_index_view(self, index: str, values: np.ndarray | None) -> View:
        """Create the view of an index variable. If its `values` are constant within each row, it is a broadcast."""
        key = self.state.add_array(self.variables[index])
        if index == "_indices":
            return View(key, self.grid)
        if values is not None and len(self.grid) == 2 and _find_repeat_count(values) % self.grid[1] == 0:
            row_key = f"{key}[::{self.grid[1]}]"
            self.state.arrays[row_key] = self.state.arrays[key][:: self.grid[1]]
            return View(row_key, (self.grid[0], 1), unique=False)
        return self.create_view(key, "_idx" if index in SIDES else self.indices[index])

    def _is_constant(self, variable: Any) -> bool:
        return variable.constant and get_array_key(variable) not in self.state.per_trial_keys

    def _find_regular_shape(self, index: str, size: int) -> tuple[int, ...] | None:
        if index == "_idx":
            return self.grid
        if index == "0":
            return (1,) * len(self.grid)
        if self.pattern and index in SIDES:
            blocks, sources, targets = self.pattern
            shape = (blocks, sources, 1) if SIDES[index] == "pre" else (blocks, 1, targets)
            return shape if math.prod(shape) == size else None  # A subgroup covers only part of the array.
        if self._find_run_length(index) * size != math.prod(self.grid):
            return None
        candidates = [(*self.grid[:n], *(1,) * (len(self.grid) - n)) for n in range(len(self.grid) + 1)]
        return next((shape for shape in candidates if math.prod(shape) == size), None)

    def _get_constant_index(self, index: str) -> np.ndarray | None:
        """Return the values of an index variable if they are constant over steps and trials, and otherwise None."""
        variable = self.variables[index]
        if not self._is_constant(variable):
            return None
        is_direct = index in SIDES or index == "_indices" or self.indices[index] == "_idx"
        is_monitored = isinstance(self.group, brian2.StateMonitor) and index != "_indices"
        return variable.get_value() if is_direct and not is_monitored else None

    def _find_run_length(self, index: str) -> int:
        """Return n if the index variable is 0 repeated n times, then 1 repeated n times, and so on; otherwise 0."""
        values = self._get_constant_index(index)
        if values is None or not len(values) or len(values) % (values[-1] + 1):
            return 0
        length = len(values) // (values[-1] + 1)
        return int(length) if np.array_equal(values, np.arange(len(values)) // length) else 0

    def _compute_unit_grid(self) -> tuple[int, ...]:
        """Return (ensembles, cells) if units are linked to ensembles, making the link a broadcast; else (units,)."""
        if isinstance(self.group, brian2.StateMonitor):
            return (len(self.group.record),)
        size = len(self.group)
        links = {index for index in self.indices.values() if index in self.variables and index not in SIDES}
        lengths = [length for length in map(self._find_run_length, sorted(links)) if 1 < length < size]
        if isinstance(self.group, brian2.Synapses) and self._find_run_length("_presynaptic_idx") == 1:
            links.add("_postsynaptic_idx")  # Each source has one synapse, as in the pooling of an ensemble's spikes.
        constant_links = (values for values in map(self._get_constant_index, sorted(links)) if values is not None)
        lengths += [length for length in map(_find_repeat_count, constant_links) if MIN_ROW_LENGTH <= length < size]
        return (size // lengths[0], lengths[0]) if lengths else (size,)
