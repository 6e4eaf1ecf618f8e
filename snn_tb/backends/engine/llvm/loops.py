"""Loop scheduling. Operations over the same units are fused into one loop if no data hazard prevents it.

A cell's integration, threshold, outgoing pathway and reset then load and store its state once.
"""

import ast
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from snn_tb.backends.engine import plan
from snn_tb.backends.engine.expressions import parse_expression, split_factors
from snn_tb.backends.engine.plan import Enqueue, EventLog, Grid, Operation, Pathway, Sum, Threshold, Update, View

type Schedule = Sequence[Sequence[Task]]
"""The tasks of each loop, in execution order."""


@dataclass(frozen=True)
class Task:
    """An operation, with the grid that it loops over."""

    operation: Operation
    grid: Grid
    outer_axes: tuple[int, ...] | None
    """The axes along which the gate varies, or None. Inner loops are skipped if the gate is zero in all lanes."""
    pointwise: frozenset[str]
    """The keys of the arrays in which each grid point accesses only the element with its index."""

    @property
    def axes(self) -> list[int]:
        """The axes that need a loop, outermost first."""
        long_axes = [axis for axis, length in enumerate(self.grid) if length > 1]
        return sorted(long_axes, key=lambda axis: axis not in (self.outer_axes or ()))

    @property
    def lengths(self) -> Grid:
        """The iteration counts of the loops over `axes`."""
        return tuple(self.grid[axis] for axis in self.axes)


def schedule_loops(
    operations: Sequence[Operation],
    shapes: Mapping[str, Grid],
    is_unfusable: Callable[[Operation], object] = lambda operation: False,
) -> list[list[Task]]:
    """Fuse `operations` into loops without changing the result, and return the tasks of each loop.

    An operation for which `is_unfusable` returns a true value gets a separate loop.
    """
    loops: list[list[Task]] = []
    for task in (_create_task(operation, shapes) for operation in operations):
        target_loop = None
        for loop in reversed(loops):
            if _can_fuse(loop, task) and not (is_unfusable(loop[0].operation) or is_unfusable(task.operation)):
                target_loop = loop
            if any(_find_data_hazards(member, task) for member in loop):
                break
        if target_loop is None:
            loops.append([task])
        else:
            target_loop.append(task)
    return loops


def find_loop_local_keys(loop_tasks: Schedule) -> set[str]:
    """Return the keys of the arrays that only one loop accesses, and only pointwise."""
    loop_counts: Counter[str] = Counter()
    nonlocal_keys: set[str] = set()
    for loop in loop_tasks:
        accessed = [{*task.operation.reads, *task.operation.writes} for task in loop]
        loop_counts.update(set().union(*accessed))
        nonlocal_keys.update(*(keys - task.pointwise for keys, task in zip(accessed, loop, strict=True)))
    return {key for key, count in loop_counts.items() if count == 1} - nonlocal_keys


def find_gate(operation: Operation) -> View | None:
    """Return a view such that `operation` has no effect where it is zero, or None."""
    if isinstance(operation, Pathway):
        return operation.events
    if not isinstance(operation, Sum):
        return None
    bindings, points = dict(operation.code.bindings), math.prod(operation.code.grid)
    for factor, is_divisor in split_factors(parse_expression(operation.code.statements[-1].expression)):
        view = bindings.get(factor.id) if isinstance(factor, ast.Name) and not is_divisor else None
        if isinstance(view, View) and view.index is None and 1 < math.prod(view.shape) < points:
            return view
    return None


def find_drive_keys(loop: Sequence[Task], schedule: Sequence[Operation]) -> set[str]:
    """Return the keys of the per-ensemble arrays that are the only inputs of the cells in `loop`.

    The set is empty if the loop has any other input. Its pathways may accumulate into arrays that it does not read.
    """
    operations = [task.operation for task in loop]
    if len(loop[0].lengths) != 2 or not all(
        _is_branchless(task) and _is_time_invariant(task.operation) for task in loop
    ):
        return set()
    external_keys = {key for op in schedule if not any(op is member for member in operations) for key in op.writes}
    written, drive_keys = {key for operation in operations for key in operation.writes}, set()
    for task in loop:
        for view in _iter_views(task.operation):
            if view.key not in external_keys or _is_accumulator(view, task.operation):
                continue
            per_ensemble = tuple(length if axis == task.axes[0] else 1 for axis, length in enumerate(task.grid))
            if view.key in written or view.shape != per_ensemble or task.lengths != loop[0].lengths:
                return set()
            drive_keys.add(view.key)
    return drive_keys


def _is_time_invariant(operation: Operation) -> bool:
    """Return whether `operation` is a deterministic function of the state alone."""
    if not isinstance(operation, Update | Threshold | Pathway) or operation.period > 1:
        return False
    bindings = [binding for _, binding in operation.code.bindings]
    return not (
        getattr(operation, "refractory", None)
        or getattr(operation, "queue", None)
        or any(statement.scalar for statement in operation.code.statements)
        or any(isinstance(binding, plan.ClockValue) and binding.quantity != "dt" for binding in bindings)
        or any(binding in plan.RANDOM_BUILTINS for binding in bindings)
    )


def _is_accumulator(view: View, operation: Operation) -> bool:
    """Return whether a pathway reduces into `view`. Without events, it does not depend on that array."""
    return isinstance(operation, Pathway) and view.key in operation.writes and not view.unique


def _create_task(operation: Operation, shapes: Mapping[str, Grid]) -> Task:
    if isinstance(operation, EventLog):
        return Task(operation, (operation.stop - operation.start,), None, frozenset())
    if isinstance(operation, plan.Playback):
        return Task(operation, (1,), None, frozenset())
    if isinstance(operation, Enqueue):
        return Task(operation, shapes[operation.events], None, frozenset(operation.reads + operation.writes))
    grid: Grid = operation.code.grid  # type: ignore[attr-defined]
    views = list(_iter_views(operation))
    nonlocal_keys = {view.key for view in views if view.index or view.shape != grid}
    if isinstance(operation, Pathway) and operation.queue and operation.events.key in nonlocal_keys:
        nonlocal_keys.add(operation.queue)
    if isinstance(operation, Sum):
        nonlocal_keys.add(operation.target.key)  # The target is zeroed before the loop.
    outer_axes, gate = None, find_gate(operation)
    if gate and gate.shape != grid:
        outer_axes = tuple(axis for axis in range(len(grid)) if gate.index or gate.shape[axis] > 1)
    return Task(operation, grid, outer_axes, frozenset(operation.reads + operation.writes) - nonlocal_keys)


def _iter_views(operation: Operation) -> Iterator[View]:
    stack = [*vars(operation).values(), *(binding for _, binding in operation.code.bindings)]  # type: ignore[attr-defined]
    while stack:
        if isinstance(view := stack.pop(), View):
            stack += [view.index, view.guard]
            yield view


def _find_data_hazards(first: Task, second: Task) -> set[str]:
    """Return the keys of the arrays that one task writes and the other accesses."""
    earlier, later = first.operation, second.operation
    return {*earlier.writes} & {*later.reads, *later.writes} | {*later.writes} & {*earlier.reads}


def _can_fuse(loop: list[Task], task: Task) -> bool:
    first = loop[0]
    # Scalar statements are hoisted before the loop, so fusing single-unit tasks would reorder them.
    same_points = bool(task.lengths) and task.lengths in (first.lengths, (math.prod(first.lengths),))
    return (
        same_points
        and task.operation.period == first.operation.period
        and _is_branchless(first)
        and _is_branchless(task)
        and all(_find_data_hazards(member, task) <= member.pointwise & task.pointwise for member in loop)
    )


def _is_branchless(task: Task) -> bool:
    """Return whether `task` executes the same instructions at every grid point."""
    return task.outer_axes is None and isinstance(task.operation, Update | Threshold | Pathway | Sum | Enqueue)
