"""Evaluation of Brian2's abstract expressions with an array namespace `xp`: `jax.numpy` or an LLVM emitter.

Scalars have 64 bits, as times do in Brian2, and are cast to the working precision when combined with an array.
"""

import ast
import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, NamedTuple

type Array = Any

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}

TYPE_PRESERVING_FUNCTIONS = ("abs", "sign", "clip")


class Steps(NamedTuple):
    """A time as an integer number of steps, so that differences are exact."""

    number: Array
    origin: Array = None
    """For a difference of two times, the subtrahend in steps."""


@cache
def parse_expression(expression: str) -> ast.expr:
    """Return the syntax tree of `expression`."""
    return ast.parse(expression.strip(), mode="eval").body


def split_factors(node: ast.expr) -> list[tuple[ast.expr, bool]]:
    """Split a product into (factor, is_divisor) pairs."""
    match node:
        case ast.BinOp(left, ast.Mult(), right):
            return split_factors(left) + split_factors(right)
        case ast.BinOp(left, ast.Div(), right):
            return [*split_factors(left), (right, True)]
    return [(node, False)]


class Evaluator:
    """An interpreter of syntax trees, which resolves identifiers with `lookup`."""

    def __init__(self, lookup: Callable[[str], Any], dt: Array, precision: str, xp: Any, integer_type: str) -> None:
        self.lookup, self.dt, self.precision, self.xp, self.integer_type = lookup, dt, precision, xp, integer_type

    def compute_value(self, node: ast.expr) -> Array:
        """Evaluate `node`, with times in seconds."""
        return self.to_seconds(self.evaluate_node(node))

    def to_seconds(self, value: Array | Steps) -> Array:
        """Convert `Steps` to seconds, and return other values unchanged."""
        if not isinstance(value, Steps):
            return value
        if value.origin is not None and self.precision == "float64":  # Round as Brian2 does, which subtracts seconds.
            times = (self.to_seconds(Steps(step)) for step in (value.number + value.origin, value.origin))
            return operator.sub(*(self.xp.where(time == 0, 0, time) for time in times))  # `where` prevents an FMA.
        return operator.mul(*self.promote_types(value.number, self.dt))

    def promote_types(self, *values: Array, real: bool = False) -> list[Array]:
        """Cast `values` to a common dtype, which is floating-point if any of them is, or if `real` is true."""
        real = real or any(value.dtype.kind == "f" for value in values)
        if any(value.ndim for value in values):
            dtype = self.precision if real else self.integer_type
        else:
            dtype = "float64" if real else "int64"
        return [value.astype(dtype) for value in values]

    def evaluate_factors(self, node: ast.expr) -> list[Array]:
        """Evaluate the factors of `node` separately, so that a sum over synapses can become a matrix product."""
        factors = ((self.compute_value(factor), is_divisor) for factor, is_divisor in split_factors(node))
        return [1 / self.promote_types(value, real=True)[0] if is_divisor else value for value, is_divisor in factors]

    def evaluate_node(self, node: ast.expr) -> Any:
        """Evaluate `node`. Times may be returned as `Steps`."""
        match node:
            case ast.Constant(value):
                return self.xp.asarray(value)
            case ast.Name(name):
                return self.lookup(name)
            case ast.UnaryOp(ast.Not(), operand):
                return self.xp.logical_not(self.compute_value(operand))
            case ast.UnaryOp(sign, operand):
                (number,) = self.promote_types(self.compute_value(operand))
                return -number if isinstance(sign, ast.USub) else number
            case ast.BoolOp(kind, operands):
                combine = self.xp.logical_and if isinstance(kind, ast.And) else self.xp.logical_or
                return reduce(combine, map(self.compute_value, operands))
            case ast.BinOp(ast.Call(ast.Name("exp") as function, [argument]), ast.Pow(), exponent) if (
                self.precision == "float32"
            ):
                # SymPy writes exp(x/18) as exp(x)**(1/18), which is slower, and overflows sooner.
                return self.evaluate_node(ast.Call(function, [ast.BinOp(argument, ast.Mult(), exponent)], []))
            case ast.BinOp(left, ast.Pow(), ast.Constant(int(exponent))):
                return self.promote_types(self.compute_value(left), real=True)[0] ** exponent
            case ast.Compare() if self.precision != "float64" and self._has_time_operand(node):
                # Brian2 keeps times in float64, and float32 would move a threshold on a time by a whole step.
                return Evaluator(self.lookup, self.dt, "float64", self.xp, self.integer_type).evaluate_node(node)
            case ast.BinOp(left, ast.Div(), right) if self.precision == "float32" and (
                flag_name := self._find_sole_boolean(right)
            ):
                reciprocal = self._select_by_boolean(flag_name, ast.BinOp(ast.Constant(1.0), ast.Div(), right))
                return self.apply_operator(ast.Mult, self.evaluate_node(left), reciprocal)
            case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
                return self.apply_operator(type(kind), self.evaluate_node(left), self.evaluate_node(right))
            case ast.Call(ast.Name("exp"), [argument]) if flag_name := self._find_sole_boolean(argument):
                return self._select_by_boolean(flag_name, node)
            case ast.Call(ast.Name(name), arguments):
                return self.lookup(name)(*map(self.evaluate_node, arguments))
        raise SyntaxError(f"Not an expression of Brian2's language: {ast.unparse(node)}")

    def apply_operator(self, kind: type, left: Array | Steps, right: Array | Steps) -> Array | Steps:
        """Apply an arithmetic operator or a comparison."""
        if kind is ast.Sub and isinstance(left, Steps) and isinstance(right, Steps):
            return Steps(left.number - right.number, right.number)
        left, right = self.to_seconds(left), self.to_seconds(right)
        if kind is ast.Div and left.dtype == "float32" and right.ndim == 0:
            kind, right = ast.Mult, 1 / right.astype("float64")  # As in Brian2's C++, multiplication is faster.
        return OPERATORS[kind](*self.promote_types(left, right, real=kind in (ast.Div, ast.Pow)))

    def call_builtin(self, name: str, *arguments: Any) -> Array:
        """Apply one of Brian2's deterministic default functions."""
        if name == "timestep":
            return self._compute_timestep(*arguments)
        values = [self.to_seconds(argument) for argument in arguments]
        if name == "int":
            return values[0].astype("int32")
        values = self.promote_types(*values, real=name not in TYPE_PRESERVING_FUNCTIONS)
        if name == "exprel":
            (x,), where = values, self.xp.where
            return where(x == 0, 1, self.xp.expm1(x) / where(x == 0, 1, x))
        return getattr(self.xp, name)(*values)

    def _has_time_operand(self, node: ast.expr) -> bool:
        return any(isinstance(name, ast.Name) and isinstance(self.lookup(name.id), Steps) for name in ast.walk(node))

    def _find_sole_boolean(self, node: ast.expr) -> str | None:
        """Return the name of the only varying operand if it is boolean, as in the decay of a refractory cell."""
        names = {child.id for child in ast.walk(node) if isinstance(child, ast.Name)} - {"int"}
        values = {name: self.lookup(name) for name in sorted(names)}
        varying = [name for name, value in values.items() if getattr(value, "ndim", 1)]
        return varying[0] if len(varying) == 1 and getattr(values[varying[0]], "dtype", 0) == "bool" else None

    def _select_by_boolean(self, flag_name: str, node: ast.expr) -> Array:
        """Evaluate `node` as two scalars, one for each value of its only varying operand, and select between them."""
        cases = (self._bind_boolean(flag_name, flag).compute_value(node) for flag in (True, False))
        return self.xp.where(self.lookup(flag_name), *(case.astype(self.precision) for case in cases))

    def _bind_boolean(self, flag_name: str, flag: bool) -> "Evaluator":
        def lookup_name(name: str) -> Any:
            return self.xp.asarray(flag) if name == flag_name else self.lookup(name)

        return Evaluator(lookup_name, self.dt, self.precision, self.xp, self.integer_type)

    def _compute_timestep(self, time: Array | Steps, dt: Array) -> Array:
        if isinstance(time, Steps) and dt is self.dt:
            return time.number
        seconds = time.number * self.dt if isinstance(time, Steps) else time.astype("float64")
        return ((seconds + 1e-3 * dt) / dt).astype("int32")
