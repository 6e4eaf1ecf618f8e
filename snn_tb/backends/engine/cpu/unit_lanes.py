"""Code generation for a block of one trial, whose units are in the vector lanes.

The innermost axis of each loop is vectorized. Lanes that update the same element do so in order, so the result is
bitwise equal to that of the kernel with a trial per lane.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir

from snn_tb.backends.engine.dependencies import get_views
from snn_tb.backends.engine.llvm.functions import MathEmitter
from snn_tb.backends.engine.llvm.loops import Task
from snn_tb.backends.engine.llvm.memory import BlockMemory, Combine, Point, Slot
from snn_tb.backends.engine.llvm.statements import PointScope
from snn_tb.backends.engine.llvm.step import StepEmitter
from snn_tb.backends.engine.llvm.values import INT64, Value
from snn_tb.backends.engine.plan import Code, Statement, View

MAX_WIDTH = 32
"""The most units per vector. Several registers per value hide the latency of the arithmetic."""

MAX_EXACT_COUNT = 2**23
"""The magnitude below which the sum of two integers is exact in float32."""


class LaneRange(Value):
    """The vector of the indices `start` to `start + width - 1`, which address consecutive elements."""

    def __init__(self, start: Value, width: int) -> None:
        super().__init__(start.emitter, (start + start.emitter.get_lane_indices(width)).ir, start.dtype)
        self.start = start

    def __add__(self, other: Any) -> Value:  # type: ignore[override]
        other = self.emitter.asarray(other)
        if other.width > 1 or other.dtype.kind != "i":
            return super().__add__(other)
        return LaneRange(self.start + other.extract_lane(0), self.width)

    __radd__ = __add__  # type: ignore[assignment]


class UnitMemory(BlockMemory):
    """The arrays of one trial, which are accessed with a vector of indices."""

    def __init__(self, xp: MathEmitter, slots: Sequence[Slot], pointers: Sequence[ir.Value]) -> None:
        super().__init__(xp, slots, pointers)
        self.width = 1
        """The number of grid points that the current loop processes at once."""
        self.active: Value | None = None
        """The mask of the lanes within the grid, if the last vector of the current loop is only partly filled."""
        self._pending_counts: list[Callable[[], None]] = []

    def update(self, key: str, index: Value, combine: Combine, operand: Value, mask: Value | None) -> None:
        """Replace elements by `combine(element, operand)`, lane by lane unless they are consecutive."""
        if isinstance(index, LaneRange):
            return super().update(key, index, combine, operand, mask)
        with self._emit_lane_loop(mask, index, operand) as (index, operand):
            return super().update(key, index.extract_lane(0), combine, operand, None)

    def count_events(self, view: View, point: Point, mask: Value | None) -> None:
        """Count the lanes where `mask` is true in a register, which `flush_counts` adds to the element of `view`."""
        builder, counter = self.xp.builder, self.xp.allocate_variable(INT64)
        with builder.goto_entry_block():
            builder.store(INT64(0), counter)
        increment = self.xp.call_intrinsic("ctpop", self._compute_lane_bits(mask))
        builder.store(builder.add(builder.load(counter), increment.ir), counter)

        def flush_count() -> None:
            self._add_count(view.key, self.compute_index(view, point), increment.wrap_ir(builder.load(counter)))
            builder.store(INT64(0), counter)

        self._pending_counts.append(flush_count)

    def flush_counts(self) -> None:
        """Add the counts of the loop that has just ended to their arrays."""
        while self._pending_counts:
            self._pending_counts.pop()()

    def _add_count(self, key: str, index: Value, count: Value) -> None:
        """Add 1 to an element `count` times. This takes one addition wherever that is exact."""
        xp, total = self.xp, self.load(key, index)
        is_exact = xp.asarray(True)
        if total.dtype.kind == "f":
            magnitude = xp.call_intrinsic("fabs", total)
            is_exact = (xp.rint(xp.minimum(magnitude, MAX_EXACT_COUNT)) == magnitude) & (count < MAX_EXACT_COUNT)
        with xp.builder.if_else(is_exact.any().ir, likely=True) as (then, otherwise):
            with then:  # Adding 0 would change -0.0.
                self.store(key, index, total - (-count).astype(total.dtype), count > 0 if self._changed else None)
            with otherwise, xp.emit_range(xp.asarray(0), count):
                self.store(key, index, self.load(key, index) + 1)

    @contextmanager
    def use_width(self, width: int, active: Value | None = None) -> Iterator[None]:
        """Generate the enclosed code for `width` grid points at once, of which those in `active` exist."""
        previous = self.width, self.active
        self.width, self.active = width, active
        yield
        self.width, self.active = previous

    def _restrict_mask(self, mask: Value | None) -> Value | None:
        masks = [part for part in (mask, self.active) if part is not None]
        return reduce(self.xp.logical_and, masks) if masks else None

    def _compute_lane_bits(self, mask: Value | None) -> Value:
        mask = self._restrict_mask(mask)
        return (self.xp.asarray(True) if mask is None else mask).broadcast(self.width).to_bitmask()

    @contextmanager
    def _emit_lane_loop(self, mask: Value | None, *values: Value) -> Iterator[list[Value]]:
        """Loop over the lanes where `mask` is true, and yield the current lane of each of `values`."""
        xp, bits = self.xp, self._compute_lane_bits(mask)
        with xp.if_any(bits):
            readers = [self._spill_lanes(value) for value in values]
            with xp.emit_bit_loop(bits) as lane, self.use_width(1):
                yield [read_lane(lane) for read_lane in readers]

    def _spill_lanes(self, value: Value) -> Callable[[Value], Value]:
        """Return a function that reads a lane of `value`. LLVM itself would store the whole vector for each lane."""
        if value.width <= 1:
            return lambda lane: value
        builder, stored = self.xp.builder, value.astype(np.uint8) if value.dtype == bool else value
        array, element_type = self.xp.allocate_variable(stored.ir.type), stored.ir.type.element
        builder.store(stored.ir, array)

        def read_lane(lane: Value) -> Value:
            address = builder.gep(array, [lane.ir], source_etype=element_type)
            return stored.wrap_ir(builder.load(address, typ=element_type)).astype(value.dtype).broadcast(1)

        return read_lane

    def _load_elements(self, slot: Slot, index: Value) -> Value:
        if not isinstance(index, LaneRange):
            if index.width > 1 and self.active is not None:
                index = self.xp.where(self.active, index, 0)
            return super()._load_elements(slot, index)
        if self.active is None or slot.offset is not None:
            return self._load_vector(slot, index.start, index.width)
        address = self._compute_address(slot, index.start)  # Shared arrays have no padding.
        return self._load_masked("load", "p0", slot, address, self.active)

    def _store_elements(self, slot: Slot, index: Value, value: Value, mask: Value | None) -> None:
        if isinstance(index, LaneRange):
            if (mask := self._restrict_mask(mask)) is not None:
                value = self.xp.where(mask, value, self._load_elements(slot, index))
            self._store_vector(slot, index.start, value.broadcast(index.width))
        elif self.width == 1:
            super()._store_elements(slot, index, value, mask)
        else:
            with self._emit_lane_loop(mask, index, value) as (index, value):
                super()._store_elements(slot, index.extract_lane(0), value, None)


class UnitScope(PointScope):
    """One execution of a `Code` at a vector of grid points."""

    memory: UnitMemory

    def write_view(self, target: View, statement: Statement) -> None:
        """Emit `statement`. The increments of a spike count that all lanes share are added once per loop."""
        memory = self.memory
        is_count = (statement.operator, statement.expression) == ("+=", "1") and memory.width > 1
        if is_count and not memory.compute_index(target, self.point).ndim:
            memory.count_events(target, self.point, self._compute_mask(target, statement))
        else:
            super().write_view(target, statement)


class UnitStepEmitter(StepEmitter):
    """A `StepEmitter` that vectorizes the innermost axis of each loop."""

    scope_type = UnitScope
    memory: UnitMemory
    bounds: Mapping[int, tuple[Value, Value]] = {}
    """The start and stop of the loops that run only a slice of their axis, by nesting level."""

    @contextmanager
    def _open_axis_loop(self, tasks: Sequence[Task], depth: int) -> Iterator[Value]:
        xp, length = self.xp, tasks[0].lengths[depth]
        first, stop = self.bounds.get(depth, (0, length))
        if depth < len(tasks[0].axes) - 1 or not all(map(is_vectorizable, tasks)):
            with xp.emit_loop(stop, first) as counter:
                yield counter
            return
        width = choose_width(length)
        with xp.emit_loop(stop, first, width) as start:
            remaining = xp.minimum(length - start, width).astype(np.int32)
            active = xp.get_lane_indices(width).astype(np.int32) < remaining if length % width else None
            with self.memory.use_width(width, active):
                yield LaneRange(start, width)
        self.memory.flush_counts()


def choose_width(length: int) -> int:
    """Return the number of units per vector for an axis of `length` units."""
    if length % MAX_WIDTH and length % 16 == 0:
        return 16
    return min(1 << (length - 1).bit_length(), MAX_WIDTH)


def is_vectorizable(task: Task) -> bool:
    """Return whether each statement of `task` can run for a vector of points before the next statement starts."""
    code: Code | None = getattr(task.operation, "code", None)
    if code is None:
        return True
    views = get_views(code)
    targets = [views[statement.target] for statement in code.statements if statement.target in views]
    keys = [view.key for view in targets]
    return not code.ordered and all(
        (view.unique and view.index is None) or keys.count(view.key) == 1 for view in targets
    )
