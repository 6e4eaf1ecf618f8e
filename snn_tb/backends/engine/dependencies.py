"""Analysis of the arrays that a `Code` reads and writes, and of its dependence on the order of the grid points."""

from typing import Any

from brian2.utils.stringtools import get_identifiers

from snn_tb.backends.engine.binding import make_compile_error
from snn_tb.backends.engine.plan import RANDOM_BUILTINS, Code, Statement, View

_REDUCTIONS = {"+=": "sum", "-=": "sum", "*=": "product", "/=": "product", "=": "assignment"}


def get_views(code: Code) -> dict[str, View]:
    """Return the array bindings of `code` by identifier."""
    return {name: binding for name, binding in code.bindings if isinstance(binding, View)}


def _list_keys(view: View | None) -> list[str]:
    return [] if view is None else [view.key, *_list_keys(view.index), *_list_keys(view.guard)]


def find_accesses(code: Code, masked: bool, reads: Any = (), writes: Any = ()) -> dict[str, Any]:
    """Return the keys that `code` reads and writes. A partial write counts as both."""
    views, read, written = get_views(code), set(reads), set(writes)
    overwritten: set[str] = set()
    for target, operator, expression, _ in code.statements:
        read |= {key for name in get_identifiers(expression) for key in _list_keys(views.get(name))} - overwritten
        if view := views.get(target):
            written.add(view.key)
            if masked or operator != "=" or view.guard or view.index or not view.unique:
                read |= set(_list_keys(view)) - overwritten
            else:
                overwritten.add(view.key)
    return {"reads": tuple(sorted(read)), "writes": tuple(sorted(written))}


def check_order(code: Code, name: str, can_be_ordered: bool) -> bool:
    """Return whether the result depends on the order in which `code` runs at the grid points.

    Raises
    ------
    BackendError
        If it does and `can_be_ordered` is false, or if it accesses a written array through different indices, for which
        Brian2's own targets disagree.
    """
    views = get_views(code)
    statements = [s for s in code.statements if s.target in views and not s.scalar and _depends_on_order(code, s)]
    for target, operator, expression, _ in statements:
        if not can_be_ordered or len({view for view in views.values() if view.key == views[target].key}) > 1:
            raise make_compile_error(
                f"'{target} {operator} {expression}' in {name!r}: it depends on the order of the synapses"
            )
    return bool(statements)


def _depends_on_order(code: Code, statement: Statement) -> bool:
    views, (target, operator, expression, _) = get_views(code), statement
    view, used = views[target], {name for other in code.statements for name in get_identifiers(other.expression)}
    aliases = {other for other in views if views[other].key == view.key}
    readers = [views[other] for other in used & aliases]
    writes = [other for other in code.statements if other.target in aliases]
    same_view = all(views[write.target] == view for write in writes)
    if view.unique and same_view:
        return any(reader != view for reader in readers)
    sources = [views.get(other) for other in get_identifiers(expression) & find_varying_names(code)]
    same_value = all(other and (other.shape, other.index) == (view.shape, view.index) for other in sources)
    same_value &= same_view or all(write.expression == expression for write in writes)
    kinds = {_REDUCTIONS.get(write.operator) for write in writes}
    return bool(readers) or len(kinds) > 1 or operator not in _REDUCTIONS or (operator == "=" and not same_value)


def find_varying_names(code: Code) -> set[str]:
    """Return the identifiers whose values may differ between grid points."""
    arrays = {name for name, view in get_views(code).items() if view.index or max(view.shape) > 1}
    draws = {name for name, binding in code.bindings if binding in RANDOM_BUILTINS}
    return arrays | draws | {s.target for s in code.statements if s.operator == ":=" and not s.scalar}
