"""Symbolic values whose operators emit LLVM instructions, so that NumPy-style code is compiled by tracing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partialmethod
from typing import Any

import numpy as np
from llvmlite import ir

BIT, INT8, INT32, INT64 = map(ir.IntType, (1, 8, 32, 64))


def get_element_type(dtype: np.dtype) -> ir.Type:
    """Return the LLVM type of a scalar of `dtype` in a register."""
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return BIT if dtype.kind == "b" else ir.IntType(8 * dtype.itemsize)


def get_ir_type(dtype: np.dtype, width: int) -> ir.Type:
    """Return the LLVM type of a vector of `width` elements of `dtype`, or of a scalar if `width` is 0."""
    return ir.VectorType(get_element_type(dtype), width) if width else get_element_type(dtype)


class Emitter:
    """A builder of the body of an LLVM function that simulates `lanes` trials at once."""

    def __init__(self, function: ir.Function, lanes: int) -> None:
        self.builder, self.lanes = ir.IRBuilder(function.append_basic_block()), lanes

    def asarray(self, number: Any, dtype: Any = None) -> "Value":
        """Convert a Python or NumPy scalar to a constant, or cast a `Value` to `dtype`."""
        if isinstance(number, Value):
            return number if dtype is None else number.astype(dtype)
        number = np.asarray(number, dtype)
        return Value(self, ir.Constant(get_element_type(number.dtype), number.item()), number.dtype)

    def promote_types(self, *numbers: Any) -> list["Value"]:
        """Convert operands to a common dtype and shape. Python scalars are weakly typed, as in NumPy."""
        dtype = np.result_type(*(number.dtype if isinstance(number, Value) else number for number in numbers))
        values = [self.asarray(number, dtype) for number in numbers]
        return broadcast_values(*values)

    def where(self, condition: "Value", if_true: Any, if_false: Any) -> "Value":
        """Select between two operands by `condition`, like `numpy.where`."""
        first, second = self.promote_types(if_true, if_false)
        if condition.ndim:
            condition, first, second = broadcast_values(condition, first, second)
        return first.wrap_ir(self.builder.select(condition.astype(bool).ir, first.ir, second.ir))

    def call_function(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Call a function of LLVM or of the C library."""
        module = self.builder.module
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result, [argument.type for argument in arguments]), name)
        return self.builder.call(module.globals[name], arguments)

    def call_intrinsic(self, name: str, *values: "Value") -> "Value":
        """Call the LLVM intrinsic `name`, whose result has the type of its first operand."""
        first, operands = values[0], [value.ir for value in values]
        return first.wrap_ir(self.call_function(f"llvm.{name}.{first.suffix}", first.ir.type, *operands))

    def fmod(self, left: "Value", right: "Value") -> "Value":
        """Emit the remainder with the sign of `left`, like C's `fmod`."""
        return left.wrap_ir(self.builder.frem(left.ir, right.ir))

    def power(self, base: "Value", exponent: "Value") -> "Value":
        """Emit `base` to the power of `exponent`, like C's `pow`."""
        return self.call_intrinsic("pow", base, exponent)

    def allocate_variable(self, ir_type: ir.Type) -> ir.Value:
        """Allocate a mutable local variable in the entry block, which LLVM promotes to a register."""
        with self.builder.goto_entry_block():
            self.builder.position_at_start(self.builder.block)
            return self.builder.alloca(ir_type)

    @contextmanager
    def emit_loop(self, stop: Any, start: Any = 0, stride: int = 1) -> Iterator["Value"]:
        """Emit a do-while loop over `range(start, stop, stride)`, and yield its counter. It runs at least once."""
        builder = self.builder
        preheader, body = builder.block, builder.append_basic_block()
        first, last = (self.asarray(number, np.int64) for number in (start, stop))
        builder.branch(body)
        builder.position_at_end(body)
        counter = builder.phi(INT64)
        yield first.wrap_ir(counter)
        next_counter = builder.add(counter, INT64(stride), flags=["nsw"])
        counter.add_incoming(first.ir, preheader)
        counter.add_incoming(next_counter, builder.block)
        exit_block = builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", next_counter, last.ir), body, exit_block)
        builder.position_at_end(exit_block)

    @contextmanager
    def if_any(self, condition: "Value | bool") -> Iterator[None]:
        """Skip the enclosed code if the condition is zero in all lanes. The constant True emits no branch."""
        with nullcontext() if condition is True else self.builder.if_then(self.asarray(condition).any().ir):
            yield

    @contextmanager
    def emit_range(self, start: "Value", stop: "Value") -> Iterator["Value"]:
        """Emit a loop over `range(start, stop)`, which may be empty, and yield its counter."""
        with self.if_any(start < stop), self.emit_loop(stop, start) as counter:
            yield counter

    @contextmanager
    def emit_bit_loop(self, word: "Value", field_bits: int = 1) -> Iterator["Value"]:
        """Emit a loop over the nonzero fields of `field_bits` bits in the int64 `word`, and yield their indices."""
        builder = self.builder
        with self.if_any(word):
            preheader, body = builder.block, builder.append_basic_block()
            builder.branch(body)
            builder.position_at_end(body)
            remaining = word.wrap_ir(builder.phi(INT64))
            field = word.wrap_ir(builder.cttz(remaining.ir, BIT(1))) >> (field_bits.bit_length() - 1)
            yield field
            rest = remaining & (
                remaining - 1 if field_bits == 1 else self.asarray(-1 << field_bits) << field * field_bits
            )
            remaining.ir.add_incoming(word.ir, preheader)
            remaining.ir.add_incoming(rest.ir, builder.block)
            exit_block = builder.append_basic_block()
            builder.cbranch(rest.any().ir, body, exit_block)
            builder.position_at_end(exit_block)

    def compute_if_any(self, condition: "Value", compute: Callable[[], "Value"], default: Any) -> "Value":
        """Emit `compute()` in a branch that is taken if `condition` is nonzero in any lane; else use `default`."""
        builder, is_taken = self.builder, condition.any()
        skipping_block = builder.block
        with self.if_any(is_taken):
            computed = compute()
            computing_block = builder.block
        constant, result = self.asarray(default, computed.dtype).ir, builder.phi(computed.ir.type)
        result.add_incoming(computed.ir, computing_block)
        result.add_incoming(result.type([constant] * computed.width) if computed.ndim else constant, skipping_block)
        return computed.wrap_ir(result)

    def map_lanes(self, function: Callable[..., "Value"], *values: "Value") -> "Value":
        """Apply a function of scalars to each lane."""
        if not (width := max(value.width for value in values)):
            return function(*values)
        with self.emit_loop(width) as lane:
            scalar = function(*(value.extract_lane(lane) for value in values))
            result = self.allocate_variable(ir.VectorType(scalar.ir.type, width))
            self.builder.store(self.builder.insert_element(self.builder.load(result), scalar.ir, lane.ir), result)
        return scalar.wrap_ir(self.builder.load(result))

    def get_lane_indices(self, width: int) -> "Value":
        """Return the constant vector of 0 to `width` - 1."""
        return Value(self, ir.Constant(ir.VectorType(INT64, width), list(range(width))), np.dtype(np.int64))


def broadcast_values(*values: "Value") -> list["Value"]:
    """Broadcast `values` to the largest of their widths."""
    width = max(value.width for value in values)
    return [value.broadcast(width) for value in values]


class Value:
    """A scalar, which is a parameter or an index, or a vector with a lane per trial or per unit.

    A vector of width 1 broadcasts like a scalar, but has the type promotion and the arithmetic of all other vectors.
    """

    __array_ufunc__ = None

    def __init__(self, emitter: Emitter, value: ir.Value, dtype: np.dtype) -> None:
        self.emitter, self.builder, self.ir, self.dtype = emitter, emitter.builder, value, dtype
        self.width: int = value.type.count if isinstance(value.type, ir.VectorType) else 0
        self.ndim = min(self.width, 1)

    @property
    def suffix(self) -> str:
        """The type suffix in the names of overloaded intrinsics, such as `v16f32`."""
        kind = "f" if self.dtype.kind == "f" else "i"
        return (f"v{self.width}" if self.ndim else "") + f"{kind}{8 * self.dtype.itemsize}"

    def wrap_ir(self, value: ir.Value, dtype: Any = None) -> "Value":
        """Wrap the LLVM `value`, by default with this value's dtype."""
        return Value(self.emitter, value, self.dtype if dtype is None else np.dtype(dtype))

    def broadcast(self, width: int) -> "Value":
        """Copy a scalar, or a vector of width 1, to `width` lanes. A wider vector is returned unchanged."""
        if self.width >= width:
            return self
        scalar = self.extract_lane(0).ir
        undefined = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
        first = self.builder.insert_element(undefined, scalar, INT32(0))
        return self.wrap_ir(self.builder.shuffle_vector(first, undefined, ir.VectorType(INT32, width)(None)))

    def to_vector(self) -> "Value":
        """Broadcast a scalar to all trials. A vector is returned unchanged."""
        return self.broadcast(self.emitter.lanes)

    def extract_lane(self, index: "Value | int") -> "Value":
        """Return the lane `index` as a scalar."""
        if not self.ndim:
            return self
        ir_index = self.emitter.asarray(index if self.width > 1 else 0).ir
        return self.wrap_ir(self.builder.extract_element(self.ir, ir_index))

    def to_bitmask(self) -> "Value":
        """Pack a boolean vector into an int64, with one bit per lane."""
        packed = self.builder.bitcast(self.ir, ir.IntType(self.width))
        return self.wrap_ir(self.builder.zext(packed, INT64), np.int64)

    def any(self) -> "Value":
        """Return whether any lane is nonzero."""
        return self.astype(bool).to_bitmask() != 0 if self.width > 1 else self.extract_lane(0).astype(bool)

    def _get_ir_type(self, dtype: np.dtype) -> ir.Type:
        return get_ir_type(dtype, self.width)

    def view(self, dtype: Any) -> "Value":
        """Reinterpret the bits as `dtype`."""
        return self.wrap_ir(self.builder.bitcast(self.ir, self._get_ir_type(np.dtype(dtype))), dtype)

    def astype(self, dtype: Any) -> "Value":
        """Convert to `dtype`. Conversion from floating point to integer saturates."""
        old, new = self.dtype, np.dtype(dtype)
        ir_type, builder = self._get_ir_type(new), self.builder
        if old == new:
            return self
        if new.kind == "b":
            return self != 0
        if old.kind == "f" and new.kind != "f":
            name = f"llvm.fptosi.sat.{self.wrap_ir(ir_type(None), new).suffix}.{self.suffix}"
            return self.wrap_ir(self.emitter.call_function(name, ir_type, self.ir), new)
        if new.kind == "f" and old.kind == "f":
            convert = builder.fpext if new.itemsize > old.itemsize else builder.fptrunc
        elif new.kind == "f":
            convert = builder.sitofp if old.kind == "i" else builder.uitofp
        elif old.kind != "b" and new.itemsize < old.itemsize:
            convert = builder.trunc
        else:
            convert = builder.sext if old.kind == "i" else builder.zext
        return self.wrap_ir(convert(self.ir, ir_type), new)

    def _emit_binary(self, integer_op: str, float_op: str, other: Any, reflected: bool = False) -> "Value":
        left, right = self.emitter.promote_types(*((other, self) if reflected else (self, other)))
        instruction = getattr(self.builder, float_op if left.dtype.kind == "f" else integer_op)
        return left.wrap_ir(instruction(left.ir, right.ir))

    def _emit_comparison(self, predicate: str, other: Any) -> "Value":
        left, right = self.emitter.promote_types(self, other)
        builder = self.builder
        if left.dtype.kind == "f":
            compare = builder.fcmp_unordered if predicate == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if left.dtype.kind == "i" else builder.icmp_unsigned
        return self.wrap_ir(compare(predicate, left.ir, right.ir), bool)

    __add__ = __radd__ = partialmethod(_emit_binary, "add", "fadd")
    __mul__ = __rmul__ = partialmethod(_emit_binary, "mul", "fmul")
    __sub__ = partialmethod(_emit_binary, "sub", "fsub")
    __rsub__ = partialmethod(_emit_binary, "sub", "fsub", reflected=True)
    __truediv__ = partialmethod(_emit_binary, "", "fdiv")
    __rtruediv__ = partialmethod(_emit_binary, "", "fdiv", reflected=True)
    __and__, __or__ = partialmethod(_emit_binary, "and_", ""), partialmethod(_emit_binary, "or_", "")
    __xor__, __lshift__ = partialmethod(_emit_binary, "xor", ""), partialmethod(_emit_binary, "shl", "")
    __lt__, __le__ = partialmethod(_emit_comparison, "<"), partialmethod(_emit_comparison, "<=")
    __gt__, __ge__ = partialmethod(_emit_comparison, ">"), partialmethod(_emit_comparison, ">=")
    __eq__: Any = partialmethod(_emit_comparison, "==")
    __ne__: Any = partialmethod(_emit_comparison, "!=")

    def __bool__(self) -> bool:
        raise TypeError("A symbolic Value has no truth value during code generation. Use `if_any` or `where`.")

    def __neg__(self) -> "Value":
        return self.wrap_ir(self.builder.fneg(self.ir)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Value":
        return self ^ True

    def __rshift__(self, bits: int) -> "Value":
        return self._emit_binary("ashr" if self.dtype.kind == "i" else "lshr", "", bits)

    def __floordiv__(self, other: Any) -> "Value":
        left, right = self.emitter.promote_types(self, other)
        if left.dtype.kind == "f":
            # As in NumPy, the result agrees with the remainder: 1 // 0.1 is 9, although 1/0.1 rounds to 10.
            rounded = self.emitter.call_intrinsic("rint", (left - left % right) / right)
            return self.emitter.where(right == 0, left / right, rounded)
        # The CPU traps on division by 0, and on division of the minimum integer by -1.
        where, is_safe = self.emitter.where, (right > 0) | (right < -1)
        quotient = where(is_safe, left._emit_binary("sdiv", "", where(is_safe, right, 1)), left * right)
        return quotient - (is_safe & (quotient * right != left) & ((left ^ right) < 0)).astype(left.dtype)

    def __mod__(self, other: Any) -> "Value":
        left, right = self.emitter.promote_types(self, other)
        if left.dtype.kind != "f":
            return left - left // right * right
        remainder = self.emitter.fmod(left, right)
        return self.emitter.where((remainder != 0) & ((remainder < 0) != (right < 0)), remainder + right, remainder)

    def __pow__(self, exponent: Any) -> "Value":
        if isinstance(exponent, int) and 0 < exponent <= 8:
            return self if exponent == 1 else self * self ** (exponent - 1)
        xp, (base, power) = self.emitter, self.emitter.promote_types(self, exponent)
        return xp.compute_if_any(power, lambda: xp.power(base, power), 1)  # The exponent is often a spike count of 0.
