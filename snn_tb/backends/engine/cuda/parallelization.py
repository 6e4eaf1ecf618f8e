"""Analysis of which grid points the threads of a trial can process in parallel with bitwise identical results."""

import math
from collections.abc import Mapping

from brian2.utils.stringtools import get_identifiers

from snn_tb.backends.engine.dependencies import find_varying_names, get_views
from snn_tb.backends.engine.llvm import loops
from snn_tb.backends.engine.plan import Code, Grid, Operation, Plan, Statement, Sum, View


def schedule_loops(plan: Plan, shapes: Mapping[str, Grid]) -> list[list[loops.Task]]:
    """Schedule the loops of a step. Operations with serial axes are not fused, as they would serialize the others."""
    return loops.schedule_loops(plan.operations, shapes, is_unfusable=find_serial_axes)


def find_serial_axes(operation: Operation) -> set[int]:
    """Return the axes along which different terms are reduced into one element, so that the order matters."""
    code: Code | None = getattr(operation, "code", None)
    if code is None:
        return set()
    reductions = ((statement, find_reduction_target(code, statement)) for statement in code.statements)
    targets = [view for statement, view in reductions if view and not is_uniform_update(code, statement)]
    targets += [operation.target] if isinstance(operation, Sum) and not operation.target.unique else []
    long_axes = [axis for axis, length in enumerate(code.grid) if length > 1]
    if code.ordered:
        return set(long_axes)
    return {axis for view in targets for axis in long_axes if view.index or view.shape[axis] == 1}


def find_reduction_target(code: Code, statement: Statement) -> View | None:
    """Return the view into which `statement` reduces the terms of several grid points, or None."""
    view = get_views(code).get(statement.target)
    return view if view and not (view.unique or statement.scalar or statement.operator == "=") else None


def is_uniform_update(code: Code, statement: Statement) -> bool:
    """Return whether all grid points apply the same update, as in spike counting, so that order is irrelevant."""
    views = get_views(code)
    aliases = {name for name, view in views.items() if view.key == views[statement.target].key}
    writers = [other for other in code.statements if other.target in aliases]
    return writers == [statement] and not get_identifiers(statement.expression) & find_varying_names(code)


def count_serial_iterations(loop_tasks: loops.Schedule) -> int:
    """Count the serial iterations in the loops that run at every time step."""
    first_tasks = [loop[0] for loop in loop_tasks if loop[0].operation.period == 1]
    return sum(math.prod(task.grid[axis] for axis in find_serial_axes(task.operation)) for task in first_tasks)
