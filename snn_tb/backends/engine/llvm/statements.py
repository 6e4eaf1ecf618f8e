"""Code generation for a block of Brian2 statements at one grid point."""

import ast
import math
from functools import partial, reduce
from typing import Any

from snn_tb.backends.engine.expressions import Evaluator, parse_expression, split_factors
from snn_tb.backends.engine.llvm.memory import BlockMemory, Point, compute_flat_index
from snn_tb.backends.engine.llvm.values import Value
from snn_tb.backends.engine.plan import Code, Statement, View
from snn_tb.backends.engine.scope import IN_PLACE_OPERATORS, Scope
from snn_tb.backends.noise import SMALLEST_DRAW


class _LazyNoiseEvaluator(Evaluator):
    """An evaluator of `noise_uniform(...) < probability` that skips the terms which cannot change the result."""

    _bounded_call: ast.expr | None = None
    """The call of `exp` that is currently evaluated as its upper bound."""

    def evaluate_node(self, node: ast.expr) -> Any:
        """Evaluate `node`."""
        match node:
            case ast.Compare(ast.Call(ast.Name("noise_uniform")) as draw, [ast.Lt()], [probability]):
                return self._compare_draw(draw, probability)
            case ast.Call(_, [argument]) if node is self._bounded_call:
                return self.xp.bound_exp(*self.promote_types(self.compute_value(argument), real=True))
        return super().evaluate_node(node)

    def _compare_draw(self, draw: ast.expr, probability: ast.expr) -> Value:
        """Skip the draw if the probability is below all draws, and its exponential if the draw is above a bound."""
        xp, factors = self.xp, (factor for factor, is_divisor in split_factors(probability) if not is_divisor)
        exponential = next(filter(_is_exponential, factors), None)
        # A random argument would be drawn again for the exact value.
        self._bounded_call = exponential = None if "rand" in ast.unparse(probability) else exponential
        bound = self.compute_value(probability).astype(self.precision)
        self._bounded_call = None

        def compare_values() -> Value:
            value = self.compute_value(draw)
            if exponential is None:
                return value < bound
            return xp.compute_if_any(
                value < bound, lambda: value < self.compute_value(probability).astype(self.precision), False
            )

        return xp.compute_if_any(bound > SMALLEST_DRAW, compare_values, False)


def _is_exponential(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "exp"


class PointScope(Scope):
    """One execution of a `Code` at the grid point `point`, in the lanes where `mask` is true."""

    def __init__(self, code: Code, precision: str, memory: BlockMemory, scalars: dict[str, Value]) -> None:
        self.memory, self.scalars = memory, scalars
        self.point: Point = []
        self.mask: Value | None = None
        super().__init__(code, precision, memory.xp, _LazyNoiseEvaluator)

    def run_at_point(self, point: Point, mask: Value | None) -> None:
        """Emit the statements that are not scalar, at `point`, in the lanes where `mask` is true."""
        self.point, self.mask = point, mask
        self.run_statements(statement for statement in self.code.statements if not statement.scalar)

    def read_view(self, view: View) -> Value:
        """Load the element of `view` at `point`, as a vector."""
        return self.memory.load(view.key, self.memory.compute_index(view, self.point)).to_vector()

    def write_view(self, target: View, statement: Statement) -> None:
        """Emit `statement`, masked by `mask` and by the guard of `target`."""
        mask, index = self._compute_mask(target, statement), self.memory.compute_index(target, self.point)
        if operator := IN_PLACE_OPERATORS.get(statement.operator):
            operand = self.evaluator.compute_value(parse_expression(statement.expression))
            self.memory.update(target.key, index, partial(self.evaluator.apply_operator, operator), operand, mask)
        else:
            self.memory.store(target.key, index, self.to_stored_form(target, self.evaluate_statement(statement)), mask)

    def _compute_mask(self, target: View, statement: Statement) -> Value | None:
        guard = self.read_view(target.guard) if target.guard and not statement.scalar else None
        masks = [mask for mask in (self.mask, guard) if mask is not None]
        return reduce(self.xp.logical_and, masks) if masks else None

    def get_scalar(self, key: str) -> Value:
        """Return a scalar parameter or the index of the time step."""
        return self.scalars[key]

    def get_point_index(self) -> Value:
        """Return the index of `point` in the flattened grid."""
        return compute_flat_index(self.xp, self.point, self.code.grid)

    def read_table(self, key: str, row: Value, column: Value | None) -> Value:
        """Load an entry of a `TimedArray`, with both indices clipped to the valid range."""
        rows, *columns = self.memory.slots[key].shape
        index = self.memory.clip_index(row, rows) * math.prod(columns)
        return self.memory.load(key, index if column is None else index + self.memory.clip_index(column, *columns))
