"""The NumPy functions that Brian2 equations use, implemented as LLVM code generation."""

import math
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from snn_tb.backends.engine.llvm.values import Emitter, Value

INTRINSICS = ("sqrt", "floor", "ceil", "rint")
LIBRARY_INTRINSICS = ("exp", "log", "sin", "cos", "pow")
"""LLVM intrinsics that call the C library."""

C_LIBRARY = ("log2", "exp2")
"""Functions that only scalars use."""

MANTISSA_BITS, EXPONENT_BIAS = 23, 127
ROUNDING_BIAS = 1.5 * 2**MANTISSA_BITS
"""Adding this to a small float32 leaves the nearest integer in the low mantissa bits."""

WIDE_MANTISSA_BITS, WIDE_EXPONENT_BIAS = 52, 1023
WIDE_ROUNDING_BIAS = 1.5 * 2**WIDE_MANTISSA_BITS
"""The same for float64."""

SMALLEST_NORMAL = float(np.finfo(np.float32).smallest_normal)

LN2_HIGH = round(math.log(2) * 2**12) / 2**12
"""The leading 12 bits of ln 2, whose products with an exponent are exact in float32."""

SINE_COEFFICIENTS = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
ARCTANGENT_COEFFICIENTS = [(-1) ** k / (2 * k + 1) for k in range(9)]


type UnaryMethod = Callable[["MathEmitter", Value], Value]


def _approximate_float32(c_name: str) -> Callable[[UnaryMethod], UnaryMethod]:
    """Restrict a method to float32 vectors. Other values call the C library's `c_name`, to match Brian2's results."""

    def decorate_method(method: UnaryMethod) -> UnaryMethod:
        @wraps(method)
        def select_implementation(self: "MathEmitter", x: Value) -> Value:
            if _can_approximate(x):
                return method(self, x)
            return self.call_intrinsic(c_name, x) if c_name in LIBRARY_INTRINSICS else self._call_c_library(c_name, x)

        return select_implementation

    return decorate_method


class MathEmitter(Emitter):
    """The array namespace `xp` of the LLVM targets. Functions of float32 vectors are vectorized approximations."""

    def __getattr__(self, name: str) -> Callable[[Value], Value]:
        if name in INTRINSICS:
            return partial(self.call_intrinsic, name)
        if name in C_LIBRARY:
            return partial(self._call_c_library, name)
        raise AttributeError(name)

    def logical_and(self, left: Value, right: Value) -> Value:
        """Emit the logical conjunction."""
        return left.astype(bool) & right.astype(bool)

    def logical_or(self, left: Value, right: Value) -> Value:
        """Emit the logical disjunction."""
        return left.astype(bool) | right.astype(bool)

    def logical_not(self, value: Value) -> Value:
        """Emit the logical negation."""
        return ~value.astype(bool)

    def minimum(self, value: Value, bound: Any) -> Value:
        """Emit the minimum. A NaN in `value` propagates."""
        return self.where(value > bound, bound, value)

    def maximum(self, value: Value, bound: Any) -> Value:
        """Emit the maximum. A NaN in `value` propagates."""
        return self.where(value < bound, bound, value)

    def clip(self, value: Value, low: Any, high: Any) -> Value:
        """Limit `value` to the interval from `low` to `high`."""
        return self.minimum(self.maximum(value, low), high)

    def abs(self, value: Value) -> Value:
        """Emit the absolute value."""
        return self.where(value < 0, -value, value)

    def sign(self, value: Value) -> Value:
        """Emit -1 or 1 by the sign of `value`. Zero and NaN are unchanged."""
        return self.where(value > 0, 1, self.where(value < 0, -1, value))

    @_approximate_float32("exp")
    def exp(self, x: Value) -> Value:
        """Emit exp(x) as 2**n times the series of exp(x - n ln 2). The extreme exponents give 0 and infinity."""
        scale, residual = self._reduce_exponent(x)
        return self._evaluate_polynomial(residual, [1 / math.factorial(power) for power in range(7)]) * scale

    @_approximate_float32("expm1")
    def expm1(self, x: Value) -> Value:
        """Emit exp(x) - 1, without cancellation near 0."""
        scale, residual = self._reduce_exponent(x)
        series = residual * self._evaluate_polynomial(residual, [1 / math.factorial(power) for power in range(1, 8)])
        return self.where(scale == math.inf, scale, self._multiply_add(scale, series, scale - 1))

    def _reduce_exponent(self, x: Value) -> tuple[Value, Value]:
        """Return 2**n and x - n ln 2, for the integer n that is nearest to x/ln 2."""
        x = self.clip(x, -88, 89)
        rounded = self._multiply_add(x, 1 / math.log(2), ROUNDING_BIAS + EXPONENT_BIAS)
        n = rounded - (ROUNDING_BIAS + EXPONENT_BIAS)
        residual = self._multiply_add(n, LN2_HIGH - math.log(2), self._multiply_add(n, -LN2_HIGH, x))
        return (rounded.view(np.int32) << MANTISSA_BITS).view(np.float32), residual

    def bound_exp(self, x: Value) -> Value:
        """Emit a power of two that exceeds exp(x). It is less than three times as large, unless x < -80."""
        rounded = self._multiply_add(
            self.clip(x.astype(np.float32), -80, 88), 1 / math.log(2), ROUNDING_BIAS + EXPONENT_BIAS + 1
        )
        return (rounded.view(np.int32) << MANTISSA_BITS).view(np.float32).astype(x.dtype)

    @_approximate_float32("log")
    def log(self, x: Value) -> Value:
        """Emit the natural logarithm."""
        return self._handle_log_limits(x, self._approximate_log(x, np.float32, 5))

    @_approximate_float32("log10")
    def log10(self, x: Value) -> Value:
        """Emit the decimal logarithm. It is computed in float64, so that powers of ten give integers."""
        return self._handle_log_limits(x, (self._approximate_log(x, np.float64, 7) / math.log(10)).astype(np.float32))

    @_approximate_float32("log1p")
    def log1p(self, x: Value) -> Value:
        """Emit ln(1 + x), with a factor that corrects the rounding of the sum."""
        total = 1 + x
        return self.where(total == 1, x, self.log(total) * self.where(total - 1 == x, 1, x / (total - 1)))

    def _approximate_log(self, x: Value, dtype: Any, term_count: int) -> Value:
        """Emit ln(x) as n ln 2 plus the series of 2 artanh((m - 1)/(m + 1)), with m within a factor √2 of 1."""
        n = (x.view(np.int32) - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> MANTISSA_BITS
        m = (x.view(np.int32) - (n << MANTISSA_BITS)).view(np.float32).astype(dtype)
        ratio = (m - 1) / (m + 1)
        series = ratio * self._evaluate_polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(term_count)])
        return self._multiply_add(n.astype(dtype), math.log(2), series)

    def _handle_log_limits(self, x: Value, finite: Value) -> Value:
        return self.where((x > 0) & (x < math.inf), finite, self.where(x == 0, -math.inf, self.sqrt(x)))

    def power(self, base: Value, exponent: Value) -> Value:
        """Emit exp(exponent ln base) in float64. Operands that are not finite, and bases up to 0, call `pow`."""
        call_pow = partial(super().power, base, exponent)
        if not _can_approximate(base):
            return call_pow()
        x = self.clip(exponent.astype(np.float64) * self._approximate_log(base, np.float64, 7), -200, 200)
        rounded = self._multiply_add(x, 1 / math.log(2), WIDE_ROUNDING_BIAS + WIDE_EXPONENT_BIAS)
        residual = self._multiply_add(rounded - (WIDE_ROUNDING_BIAS + WIDE_EXPONENT_BIAS), -math.log(2), x)
        series = self._evaluate_polynomial(residual, [1 / math.factorial(power) for power in range(10)])
        result = series * (rounded.view(np.int64) << WIDE_MANTISSA_BITS).view(np.float64)
        is_special = ~((base >= SMALLEST_NORMAL) & (base < math.inf) & (self.abs(exponent) < math.inf))
        return self.where(is_special, self.compute_if_any(is_special, call_pow, 0), result.astype(np.float32))

    @_approximate_float32("sinh")
    def sinh(self, x: Value) -> Value:
        """Emit the hyperbolic sine."""
        growth = self.expm1(self.abs(x))
        return self._copy_sign((growth + self._saturate_ratio(growth, 1)) * 0.5, x)

    @_approximate_float32("cosh")
    def cosh(self, x: Value) -> Value:
        """Emit the hyperbolic cosine."""
        growth = self.exp(self.abs(x))
        return (growth + 1 / growth) * 0.5

    @_approximate_float32("tanh")
    def tanh(self, x: Value) -> Value:
        """Emit the hyperbolic tangent."""
        return self._copy_sign(self._saturate_ratio(self.expm1(2 * self.abs(x)), 2), x)

    def _saturate_ratio(self, x: Value, offset: int) -> Value:
        """Emit x/(x + offset), which is 1 for an infinite `x`."""
        x = self.minimum(x, 1e30)
        return x / (x + offset)

    @_approximate_float32("sin")
    def sin(self, x: Value) -> Value:
        """Emit the sine."""
        return self._approximate_sine(x, 0)

    @_approximate_float32("cos")
    def cos(self, x: Value) -> Value:
        """Emit the cosine."""
        return self._approximate_sine(x, 0.5)

    @_approximate_float32("tan")
    def tan(self, x: Value) -> Value:
        """Emit the tangent."""
        return self.sin(x) / self.cos(x)

    @_approximate_float32("atan")
    def arctan(self, x: Value) -> Value:
        """Emit the arctangent as the series around the nearest multiple of π/4."""
        size = self.abs(x)
        is_large, is_small = size > math.tan(3 * math.pi / 8), size < math.tan(math.pi / 8)
        numerator = self.where(is_large, -1, self.where(is_small, size, size - 1))
        residual = numerator / self.where(is_large, size, self.where(is_small, 1, size + 1))
        series = residual * self._evaluate_polynomial(residual * residual, ARCTANGENT_COEFFICIENTS)
        angle = self.where(is_large, series + math.pi / 2, self.where(is_small, series, series + math.pi / 4))
        return self._copy_sign(angle, x)

    @_approximate_float32("asin")
    def arcsin(self, x: Value) -> Value:
        """Emit the arcsine."""
        return self.arctan(x / self.sqrt((1 - x) * (1 + x)))

    @_approximate_float32("acos")
    def arccos(self, x: Value) -> Value:
        """Emit the arccosine."""
        return 2 * self.arctan(self.sqrt((1 - x) / (1 + x)))

    def _copy_sign(self, magnitude: Value, sign: Value) -> Value:
        return self.call_intrinsic("copysign", magnitude, sign)

    def _approximate_sine(self, x: Value, phase: float) -> Value:
        """Emit sin(x + π phase) as the series around the nearest multiple of π."""
        multiple = x.astype(np.float64) * (1 / math.pi) + phase
        n = self.rint(multiple)
        residual = ((multiple - n) * math.pi).astype(np.float32)
        series = residual * self._evaluate_polynomial(residual * residual, SINE_COEFFICIENTS)
        return self.where(self.floor(n * 0.5) * 2 == n, series, -series)

    def _multiply_add(self, value: Value, factor: Any, term: Any) -> Value:
        return self.call_intrinsic("fmuladd", *self.promote_types(value, factor, term))

    def _evaluate_polynomial(self, x: Value, coefficients: Sequence[float]) -> Any:
        if len(coefficients) == 1:
            return coefficients[0]
        return self._multiply_add(x, self._evaluate_polynomial(x, coefficients[1:]), coefficients[0])

    def _call_c_library(self, name: str, *values: Value) -> Value:
        def call_on_scalars(*scalars: Value) -> Value:
            return scalars[0].wrap_ir(self.call_function(name, scalars[0].ir.type, *(x.ir for x in scalars)))

        return self.map_lanes(call_on_scalars, *(x.astype(np.float64) for x in values)).astype(values[0].dtype)


def _can_approximate(x: Value) -> bool:
    return bool(x.ndim) and x.dtype == np.float32
