"""Code generation for one time step of one trial's threads. The results equal those of the CPU target."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from snn_tb.backends.engine.cuda import parallelization
from snn_tb.backends.engine.cuda.parallelization import find_reduction_target, is_uniform_update
from snn_tb.backends.engine.cuda.threads import ThreadEmitter, ThreadMemory
from snn_tb.backends.engine.llvm.loops import Task
from snn_tb.backends.engine.llvm.memory import unravel_index
from snn_tb.backends.engine.llvm.statements import PointScope
from snn_tb.backends.engine.llvm.step import TRIAL, StepEmitter, get_log_keys
from snn_tb.backends.engine.llvm.values import Value
from snn_tb.backends.engine.plan import EventLog, Grid, Pathway, Statement, View

CAPACITY = "_capacity"
"""The key of the capacity of each event log, in entries."""


class ThreadScope(PointScope):
    """One thread's execution of a `Code`. All threads evaluate the scalar statements, and divide the grid points."""

    xp: ThreadEmitter
    memory: ThreadMemory

    def write_view(self, target: View, statement: Statement) -> None:
        """Emit `statement`. Only one thread stores a scalar, and uniform reductions are atomic."""
        if statement.scalar:
            value = self.to_stored_form(target, self.evaluate_statement(statement))
            self.xp.emit_barrier()  # Otherwise a slower thread could read the new value.
            with self.xp.emit_parallel_loop(1):
                self.memory.store(target.key, self.memory.compute_index(target, self.point), value)
        elif find_reduction_target(self.code, statement) and is_uniform_update(self.code, statement):
            self._emit_atomic_update(target, statement)
        else:
            super().write_view(target, statement)

    def _emit_atomic_update(self, target: View, statement: Statement) -> None:
        def compute_update(old: Value) -> Value:
            self.temporaries[statement.target] = old
            return self.to_stored_form(target, self.evaluate_statement(statement))

        mask = self._compute_mask(target, statement)
        with self.xp.if_any(True if mask is None else mask):
            self.memory.update_atomically(target.key, self.memory.compute_index(target, self.point), compute_update)
        del self.temporaries[statement.target]


class ThreadStepEmitter(StepEmitter):
    """A `StepEmitter` that distributes the parallel axes of each loop over threads, followed by a barrier."""

    scope_type = ThreadScope
    xp: ThreadEmitter
    memory: ThreadMemory

    def _schedule_loops(self, shapes: Mapping[str, Grid]) -> list[list[Task]]:
        return parallelization.schedule_loops(self.plan, shapes)

    def _emit_grid(self, loop_index: int, tasks: Sequence[Task], scopes: Sequence[PointScope | None]) -> None:
        first, operation = tasks[0], tasks[0].operation
        serial_axes = parallelization.find_serial_axes(operation)
        if isinstance(operation, EventLog):
            self._emit_event_log(operation)
        elif isinstance(operation, Pathway) and operation.table and serial_axes:
            with self.xp.emit_parallel_loop(1):
                self._emit_delivery(operation, *scopes)
        else:
            parallel_axes = sorted({*first.axes} - serial_axes)
            lengths = [first.grid[axis] for axis in parallel_axes]
            with self.xp.emit_parallel_loop(math.prod(lengths)) as point:  # Consecutive threads get consecutive points.
                counters = unravel_index(self.xp, point.astype(np.uint32), lengths)
                self.indices = dict(zip(parallel_axes, counters, strict=True))
                self._emit_loop_nest(tasks, scopes, [])

    def _open_axis_loop(self, tasks: Sequence[Task], depth: int) -> AbstractContextManager[Value]:
        axis = tasks[0].axes[depth]
        return nullcontext(self.indices[axis]) if axis in self.indices else super()._open_axis_loop(tasks, depth)

    def _emit_clear(self, key: str, start: int, stop: int) -> None:
        with self.xp.emit_parallel_loop(stop, start) as unit:
            self.memory.store(key, unit, 0)

    def _emit_event_log(self, log: EventLog) -> None:
        """Append events to `log`. The counter is incremented even on overflow, so that the host reruns the segment."""
        memory, xp, (counter, *columns) = self.memory, self.xp, get_log_keys(log)
        with xp.emit_parallel_loop(log.stop - log.start) as unit, xp.if_any(memory.load(log.events, unit + log.start)):
            entry, trial = memory.increment_atomically(counter), memory.load(TRIAL, 0).extract_lane(0)
            for column, value in zip(columns, (trial, unit, self.step), strict=True):
                memory.store(column, entry, value, entry < self.scalars[CAPACITY])
