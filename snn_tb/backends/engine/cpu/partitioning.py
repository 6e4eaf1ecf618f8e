"""Analysis of which loops of one trial several CPU threads can share with bitwise identical results."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from snn_tb.backends.engine.cpu.unit_lanes import choose_width, is_vectorizable
from snn_tb.backends.engine.dependencies import get_views
from snn_tb.backends.engine.llvm import loops
from snn_tb.backends.engine.llvm.loops import Task
from snn_tb.backends.engine.plan import Enqueue, Operation, Pathway, Sum, Threshold, Update, View

MIN_SLICE_COST = 2**15
"""The fewest statement executions per thread that outweigh the exchange of cache lines between cores."""

EVENT_PROBABILITY = 0.02
"""The assumed fraction of a gated pathway's sources that have an event in a time step."""

MIN_STRIDE_COUNT = 16
"""The fewest iterations of an axis that give slices of similar sizes."""


class Partition(NamedTuple):
    """The division of one axis of a loop into a consecutive slice per thread."""

    depth: int
    """The nesting level of the axis."""
    length: int
    stride: int
    """The vector width if the axis is vectorized, or else 1. Each slice starts at a multiple of it."""
    deferred_count: int
    """The iterations at the end of each slice that run after all threads have finished.

    It is 1 if a row ends in a partly filled vector, whose store rewrites the first elements of the next row.
    """
    max_slice_count: int


def find_partitions(schedule: loops.Schedule, operations: Sequence[Operation]) -> dict[int, Partition]:
    """Return the partition of each loop that is large and can be divided, by the loop's index in `schedule`."""
    partitions = {index: _find_partition(tasks, operations) for index, tasks in enumerate(schedule)}
    return {index: partition for index, partition in partitions.items() if partition}


def _find_partition(tasks: Sequence[Task], operations: Sequence[Operation]) -> Partition | None:
    first, lengths = tasks[0], tasks[0].lengths
    if not lengths or not all(map(_has_independent_points, tasks)):
        return None
    # A gated pathway visits only the rows that have an event, and an idle flag belongs to a whole ensemble.
    first_depth = len({*first.axes} & {*(first.outer_axes or ())}) if isinstance(first.operation, Pathway) else 0
    stop_depth = 1 if loops.find_drive_keys(tasks, operations) else len(lengths)
    statement_count = sum(len(task.operation.code.statements) for task in tasks if hasattr(task.operation, "code"))
    row_count = math.ceil(math.prod(lengths[:first_depth]) * EVENT_PROBABILITY)
    slice_count = row_count * math.prod(lengths[first_depth:]) * statement_count // MIN_SLICE_COST
    width = choose_width(lengths[-1]) if all(map(is_vectorizable, tasks)) else 1
    for depth in range(first_depth, stop_depth):
        stride = width if depth == len(lengths) - 1 else 1
        is_large = slice_count > 1 and lengths[depth] // stride >= MIN_STRIDE_COUNT
        if is_large and all(_writes_distinct_elements(task, depth if task.lengths == lengths else 0) for task in tasks):
            return Partition(depth, lengths[depth], stride, int(lengths[-1] % width > 0), slice_count)
    return None


def _has_independent_points(task: Task) -> bool:
    """Return whether `task` loops over a grid in an arbitrary order, and stores nothing before that loop."""
    operation = task.operation
    if not isinstance(operation, Update | Threshold | Pathway | Sum):
        return isinstance(operation, Enqueue)
    stores_scalar = any(line.scalar and line.target in get_views(operation.code) for line in operation.code.statements)
    return not (operation.code.ordered or stores_scalar or getattr(operation, "table", None))


def _writes_distinct_elements(task: Task, depth: int) -> bool:
    """Return whether points with different indices at the nesting level `depth` never write the same element."""
    targets: list[View] = [task.operation.target] if isinstance(task.operation, Sum) else []
    if code := getattr(task.operation, "code", None):
        targets += [view for name, view in get_views(code).items() if any(s.target == name for s in code.statements)]
    return all(view.unique if view.index else view.shape[task.axes[depth]] > 1 for view in targets)
