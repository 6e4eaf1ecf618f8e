"""Code generation for one time step of one block of trials."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial, reduce
from itertools import groupby
from typing import Any

import numpy as np

from snn_tb.backends.engine import plan as ops
from snn_tb.backends.engine.llvm import loops
from snn_tb.backends.engine.llvm.loops import Task
from snn_tb.backends.engine.llvm.memory import WORD_BITS, BlockMemory, Point, compute_flat_index, unravel_index
from snn_tb.backends.engine.llvm.statements import PointScope
from snn_tb.backends.engine.llvm.values import Value

TRIAL = "_trial"
"""The memory key of each lane's trial index."""

MIN_SKIPPED_STATEMENTS = 2
"""The fewest statements of a reset or pathway for which a test for events costs less than their masked execution."""


def get_mask_key(monitor: ops.Operation) -> str:
    """Return the memory key of the flag that says whether `monitor` records a trial."""
    return f"{monitor.name}._watched"


def get_idle_key(loop_index: int) -> str:
    """Return the memory key of the per-ensemble idle flags of a loop."""
    return f"_resting_{loop_index}"


def get_log_keys(log: ops.EventLog) -> tuple[str, str, str, str]:
    """Return the memory keys of the event count of `log`, and of its trial, unit and step columns."""
    return f"{log.name}.count", f"{log.name}.trial", f"{log.name}.unit", f"{log.name}.step"


class StepEmitter:
    """A code generator for the operations of a plan. `scalars` holds the parameters and the step index."""

    scope_type = PointScope

    def __init__(self, plan: ops.Plan, memory: BlockMemory, scalars: dict[str, Value]) -> None:
        self.plan, self.memory, self.scalars, self.xp = plan, memory, scalars, memory.xp
        self.step = scalars[ops.STEP]

    def emit_step(self) -> None:
        """Emit all loops of one time step."""
        loop_tasks = self._schedule_loops({key: slot.shape for key, slot in self.memory.slots.items()})
        for period, period_loops in groupby(enumerate(loop_tasks), lambda loop: loop[1][0].operation.period):
            with self.xp.if_any(self.step % period == 0):
                for loop_index, tasks in period_loops:
                    self.emit_loop(loop_index, tasks)

    def _schedule_loops(self, shapes: Mapping[str, ops.Grid]) -> list[list[Task]]:
        return loops.schedule_loops(self.plan.operations, shapes)

    def emit_loop(self, loop_index: int, tasks: Sequence[Task]) -> None:
        """Emit the loop of the fused `tasks`, which has `loop_index` in the schedule, and the code that precedes it."""
        first, xp = tasks[0], self.xp
        is_monitor = isinstance(first.operation, ops.EventLog | ops.StateLog)
        with xp.if_any(self.memory.load(get_mask_key(first.operation), 0) if is_monitor else True):
            scopes = [self._emit_prologue(task.operation) for task in tasks]
            if 0 not in first.grid:
                self._emit_grid(loop_index, tasks, scopes)

    def _emit_grid(self, loop_index: int, tasks: Sequence[Task], scopes: Sequence[PointScope | None]) -> None:
        first, operation = tasks[0], tasks[0].operation
        if isinstance(operation, ops.EventLog):
            self._emit_event_log(operation)
        elif isinstance(operation, ops.Pathway) and operation.table:
            self._emit_delivery(operation, *scopes)
        elif isinstance(operation, ops.Pathway) and first.outer_axes is not None:
            with self._emit_source_loop(*self._find_event_row(operation, 0)) as source:
                lengths = [first.grid[axis] for axis in first.outer_axes]
                self._emit_loop_nest(tasks, scopes, unravel_index(self.xp, source, lengths))
        elif drive_keys := loops.find_drive_keys(tasks, self.plan.operations):
            with self._open_axis_loop(tasks, 0) as ensemble:
                emit_cells = partial(self._emit_loop_nest, tasks, scopes, [ensemble])
                self._emit_unless_idle(loop_index, drive_keys, ensemble, emit_cells)
        else:
            self._emit_loop_nest(tasks, scopes, [])

    @contextmanager
    def _emit_word_loop(self, key: str, start: Any, unit_count: int) -> Iterator[tuple[Value, Value]]:
        """Loop over the event flags of `unit_count` units from `start`, and yield each word and its first unit."""
        with self.xp.emit_loop(unit_count, stride=WORD_BITS // self.xp.lanes) as first_unit:
            yield self.memory.load_event_word(key, start + first_unit, unit_count - first_unit), first_unit

    @contextmanager
    def _emit_source_loop(self, key: str, start: Any) -> Iterator[Value]:
        """Loop over the units that have an event in any trial, in the row of `key` that begins at `start`."""
        with (
            self._emit_word_loop(key, start, self.memory.slots[key].shape[-1]) as (word, first_unit),
            self.xp.emit_bit_loop(word, self.xp.lanes) as offset,
        ):
            yield first_unit + offset

    def _emit_delivery(self, pathway: ops.Pathway, scope: Any) -> None:
        """Run the code of an irregular pathway for the synapses of each source that has an event, in Brian2's order."""
        xp, memory = self.xp, self.memory
        assert pathway.table
        offsets, synapses = pathway.table
        source_count = memory.slots[pathway.events.key].size
        delay_count = (memory.slots[offsets].size - 1) // source_count

        def load_entry_range(row: Value, row_count: int) -> tuple[Value, Value]:
            return memory.load(offsets, row), memory.load(offsets, row + row_count)

        with xp.emit_loop(delay_count) as delay_index:
            first_row = delay_index * source_count
            key, start = self._find_event_row(pathway, delay_count - 1 - delay_index)
            has_synapses = operator.lt(*load_entry_range(first_row, source_count))
            with xp.if_any(has_synapses), self._emit_source_loop(key, start) as source:
                mask = memory.load(key, start + source) if xp.lanes > 1 else None
                with xp.emit_range(*load_entry_range(first_row + source, 1)) as entry:
                    synapse = memory.load(synapses, entry) if synapses else entry
                    scope.run_at_point(unravel_index(xp, synapse, pathway.code.grid), mask)

    def _open_axis_loop(self, tasks: Sequence[Task], depth: int) -> AbstractContextManager[Value]:
        """Return the loop of the fused `tasks` at nesting level `depth`."""
        return self.xp.emit_loop(tasks[0].lengths[depth])

    def _emit_loop_nest(self, tasks: Sequence[Task], scopes: Sequence[PointScope | None], counters: Point) -> None:
        """Emit the remaining loops inside those that `counters` belong to, and then the body."""
        first, depth = tasks[0], len(counters)
        is_gated = first.outer_axes is not None and depth == len({*first.axes} & {*first.outer_axes})
        gate = self._load_gate(first.operation, self._compute_point(first, first, counters)) if is_gated else True
        with self.xp.if_any(gate):
            if depth < len(first.axes):
                with self._open_axis_loop(tasks, depth) as counter:
                    return self._emit_loop_nest(tasks, scopes, [*counters, counter])
            for task, scope in zip(tasks, scopes, strict=True):
                point = self._compute_point(task, first, counters)
                if scope:
                    self._emit_body(task.operation, scope, point)
                else:
                    self._emit_event_transfer(task.operation, point[0])
        return None

    def _emit_unless_idle(
        self, loop_index: int, drive_keys: set[str], ensemble: Value, emit_cells: Callable[[], None]
    ) -> None:
        """Skip an ensemble without drive once such a step has left its cells unchanged, which is a fixed point."""
        xp, memory, idle_key = self.xp, self.memory, get_idle_key(loop_index)
        driven = reduce(xp.logical_or, (memory.load(key, ensemble) for key in sorted(drive_keys)))
        with xp.builder.if_else(driven.any().ir) as (then, otherwise):
            with then:
                emit_cells()
                memory.store(idle_key, ensemble, False)
            with otherwise, xp.if_any(~memory.load(idle_key, ensemble)):
                memory.store(idle_key, ensemble, ~memory.detect_changes(emit_cells))

    def _compute_point(self, task: Task, first: Task, counters: Point) -> Point:
        """Convert the `counters` of the enclosing loops, which are those of `first`, to a grid point of `task`."""
        if task.lengths != first.lengths:
            counters = [compute_flat_index(self.xp, counters, first.lengths)]
        axis_counters = dict(zip(task.axes, counters, strict=False))
        return [axis_counters.get(axis, self.xp.asarray(0)) for axis in range(len(task.grid))]

    def _emit_prologue(self, operation: ops.Operation) -> PointScope | None:
        """Emit the code that precedes the loop of `operation`, and return its scope if it has statements."""
        if isinstance(operation, ops.Sum):
            self._emit_clear(operation.target.key, operation.start, operation.stop)
        elif isinstance(operation, ops.Playback):
            self._emit_clear(operation.events, 0, self.memory.slots[operation.events].size)
        if not isinstance(operation, ops.Update | ops.Threshold | ops.Pathway | ops.Sum | ops.StateLog):
            return None
        scope = self.scope_type(operation.code, self.plan.precision, self.memory, self.scalars)
        return scope.run_statements(statement for statement in operation.code.statements if statement.scalar)

    def _emit_clear(self, key: str, start: int, stop: int) -> None:
        with self.xp.emit_loop(stop, start) as unit:
            self.memory.store(key, unit, 0)

    def _load_gate(self, operation: ops.Operation, point: Point) -> Value:
        memory, view = self.memory, loops.find_gate(operation)
        assert view is not None
        index = memory.compute_index(view, point)
        if not (isinstance(operation, ops.Pathway) and operation.queue):
            return memory.load(view.key, index)
        delays = operation.delays
        key, start = self._find_event_row(
            operation, memory.load(delays.key, memory.compute_index(delays, point)) if delays else 0
        )
        return memory.load(key, start + index)

    def _find_event_row(self, pathway: ops.Pathway, delay: Any) -> tuple[str, Any]:
        """Return the key and the first index of the events that arrive. `delay` is 0 if all synapses share one."""
        if not pathway.queue:
            return pathway.events.key, 0
        return pathway.queue, self._compute_row_offset(pathway.queue, self.step - delay)

    def _compute_row_offset(self, key: str, step: Value) -> Value:
        """Return the flat index of the row for `step` in the ring buffer `key`."""
        rows, width = self.memory.slots[key].shape
        return (step % rows).astype(np.int64) * width

    def _emit_body(self, operation: ops.Operation, scope: PointScope, point: Point) -> None:
        memory, mask, scope.point = self.memory, None, point
        if isinstance(operation, ops.Pathway):
            mask = self._load_gate(operation, point)
        elif isinstance(operation, ops.Update) and operation.events:
            mask = scope.read_view(operation.events)
        with self.xp.if_any(True if mask is None or len(scope.code.statements) < MIN_SKIPPED_STATEMENTS else mask):
            scope.run_at_point(point, mask)
        unit = scope.get_point_index()
        match operation:
            case ops.Threshold(events=events, refractory=refractory):
                fired = scope.get_temporary("_cond").astype(bool)
                memory.store(events, unit, fired)
                if refractory:
                    not_refractory, last_spike = refractory
                    with self.xp.if_any(fired):
                        memory.store(not_refractory, unit, False, fired)
                        memory.store(last_spike, unit, scope.get_time_as(memory.slots[last_spike].dtype), fired)
            case ops.Sum(target=target, code=code):
                term = scope.get_temporary(code.statements[-1].target).astype(memory.slots[target.key].dtype)
                memory.update(target.key, memory.compute_index(target, point), operator.add, term, None)
            case ops.StateLog(variables=variables, period=period):
                for variable, buffer in variables:
                    row = self._compute_row_offset(buffer, self.step % self.plan.segment_steps // period)
                    memory.store(buffer, row + unit, scope.get_temporary(f"_to_record_{variable}"))

    def _emit_event_transfer(self, operation: ops.Operation, unit: Value) -> None:
        memory = self.memory
        match operation:
            case ops.Playback(offsets=offsets, units=units, events=events):
                row = self.step.astype(np.int64) % (memory.slots[offsets].size - 1)
                with self.xp.emit_range(memory.load(offsets, row), memory.load(offsets, row + 1)) as entry:
                    memory.store(events, memory.load(units, entry), True)
            case ops.Enqueue(events=events, queue=queue):
                memory.store(queue, self._compute_row_offset(queue, self.step) + unit, memory.load(events, unit))

    def _emit_event_log(self, log: ops.EventLog) -> None:
        """Append the events of this step to `log`, by iterating over the set bits of their flags."""
        memory, xp, (counter, *columns) = self.memory, self.xp, get_log_keys(log)
        unit_pattern = np.uint64(sum(1 << shift for shift in range(0, WORD_BITS, xp.lanes))).view(np.int64)
        recorded = memory.load(get_mask_key(log), 0).to_bitmask() * int(unit_pattern)  # Repeat the mask for each unit.
        with (
            self._emit_word_loop(log.events, log.start, log.stop - log.start) as (word, first_unit),
            xp.emit_bit_loop(word & recorded) as bit,
        ):
            entry, (offset, lane) = memory.load(counter, 0), unravel_index(xp, bit, (WORD_BITS // xp.lanes, xp.lanes))
            memory.store(counter, 0, entry + 1)
            for column, value in zip(
                columns, (memory.load(TRIAL, 0).extract_lane(lane), first_unit + offset, self.step), strict=True
            ):
                memory.store(column, entry, value)
