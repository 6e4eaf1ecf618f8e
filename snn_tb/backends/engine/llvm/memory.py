"""Array descriptors, and code generation for loads and stores."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from snn_tb.backends.engine.llvm.functions import MathEmitter
from snn_tb.backends.engine.llvm.values import INT32, Value, get_ir_type
from snn_tb.backends.engine.plan import View

ALIGNMENT = 64
"""The cache line size in bytes. A vector store that crosses two lines takes twice as long."""


WORD_BITS = 64
"""The number of event flags that one branch tests. Boolean arrays are padded by this many bytes."""


type Combine = Callable[[Value, Value], Any]
"""A function that returns the new value of an element from its old value and an operand."""

type Point = list[Value]
"""A counter for each axis of a grid."""


class Slot(NamedTuple):
    """An array's type and shape for one trial."""

    key: str
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int | None = None
    """The byte offset in a block of trials, or None if all trials share the array."""
    transient: bool = False
    """Whether each element is used only at the grid point that computes it, and can stay in a register."""

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def storage_dtype(self) -> np.dtype:
        """The dtype in memory, where a boolean occupies one byte."""
        return np.dtype(np.uint8) if self.dtype == bool else self.dtype


def compute_flat_index(xp: MathEmitter, point: Sequence[Value], shape: Sequence[int]) -> Value:
    """Return the flat index of `point` in an array of `shape` that is broadcast along its axes of length 1."""
    index = xp.asarray(0)
    for counter, length in zip(point, shape, strict=False):
        if length > 1:
            index = index * length + counter
    return index


def unravel_index(xp: MathEmitter, index: Value, shape: Sequence[int]) -> Point:
    """Return the point whose flat index in `shape` is the nonnegative scalar `index`."""
    point: Point = []
    for length in reversed(shape[1:]):
        quotient = index.wrap_ir(xp.builder.udiv(index.ir, xp.asarray(length, index.dtype).ir))
        point, index = [index - quotient * length, *point], quotient
    return [counter.astype(np.int64) for counter in (index, *point)][: len(shape)]


class BlockMemory:
    """The arrays of one block of trials, addressed by `pointers`."""

    def __init__(self, xp: MathEmitter, slots: Sequence[Slot], pointers: Sequence[ir.Value]) -> None:
        self.xp = xp
        self.slots = {slot.key: slot for slot in slots}
        self.pointers = dict(zip(self.slots, pointers, strict=True))
        self._registers: dict[str, Value] = {}
        self._changed: ir.Value | None = None

    def load_scalars(self) -> dict[str, Value]:
        """Load the scalar parameters, by key."""
        return {key: self.load(key, 0) for key, slot in self.slots.items() if not slot.shape}

    def detect_changes(self, emit_code: Callable[[], None]) -> Value:
        """Call `emit_code`, and return the mask of the lanes in which it changes an element or does a masked store."""
        unchanged = self.xp.asarray(False).to_vector()
        self._changed = changed = self.xp.allocate_variable(unchanged.ir.type)
        self.xp.builder.store(unchanged.ir, changed)
        emit_code()
        self._changed = None
        return unchanged.wrap_ir(self.xp.builder.load(changed))

    def compute_index(self, view: View, point: Sequence[Value]) -> Value:
        """Return the flat index of the element that `view` accesses at `point`."""
        if view.index is None:
            return compute_flat_index(self.xp, point, view.shape)
        if view.first_index is not None:
            return self.compute_index(view.index, point) + view.first_index
        index = self.load(view.index.key, self.compute_index(view.index, point))
        return index.astype(np.int64) if view.in_bounds else self.clip_index(index, self.slots[view.key].size)

    def clip_index(self, index: Value, length: int) -> Value:
        """Clip a computed `index` to an array of `length` elements, to prevent out-of-bounds access."""
        return self.xp.clip(index.astype(np.promote_types(index.dtype, np.int32)), 0, length - 1).astype(np.int64)

    def load(self, key: str, index: Any) -> Value:
        """Load an element. The result is a scalar if all trials share the array and `index`."""
        slot, index = self.slots[key], self.xp.asarray(index)
        if slot.transient:
            return self._registers[key].wrap_ir(self.xp.builder.load(self._registers[key].ir))
        return self._load_elements(slot, index)

    def store(self, key: str, index: Any, value: Any, mask: Value | None = None) -> None:
        """Store an element, in the lanes where `mask` is true."""
        slot, index = self.slots[key], self.xp.asarray(index)
        value = self.xp.asarray(value, slot.dtype)
        if slot.transient:
            return self._store_register(slot, index, value, mask)
        if self._changed:
            self._record_change(value != self.load(key, index) if mask is None else mask)
        return self._store_elements(slot, index, value, mask)

    def update(self, key: str, index: Value, combine: Combine, operand: Value, mask: Value | None) -> None:
        """Replace an element by `combine(element, operand)`, in the lanes where `mask` is true."""
        self.store(key, index, combine(self.load(key, index), operand), mask)

    def load_event_word(self, key: str, index: Value, unit_count: Value) -> Value:
        """Return `WORD_BITS` flags from element `index` as bits, with those beyond `unit_count` elements cleared."""
        xp, slot = self.xp, self.slots[key]
        word = self._load_vector(slot, index * xp.lanes, WORD_BITS).to_bitmask()
        bit_count = unit_count * xp.lanes
        return xp.where(bit_count < WORD_BITS, word & (xp.asarray(1) << bit_count) - 1, word)

    def _record_change(self, is_changed: Value) -> None:
        """Add the trials in `is_changed` to the result of `detect_changes`."""
        change = (is_changed.any() if is_changed.width > self.xp.lanes else is_changed).to_vector()
        self.xp.builder.store((change | change.wrap_ir(self.xp.builder.load(self._changed))).ir, self._changed)

    def _store_register(self, slot: Slot, index: Value, value: Value, mask: Value | None) -> None:
        value = value.broadcast(index.width).to_vector()
        if mask is not None:
            value = self.xp.where(mask, value, self.load(slot.key, index))
        else:
            self._registers[slot.key] = value.wrap_ir(self.xp.allocate_variable(value.ir.type))
        self.xp.builder.store(value.ir, self._registers[slot.key].ir)

    def _load_elements(self, slot: Slot, index: Value) -> Value:
        if index.ndim:
            return self._gather_elements(slot, self._add_lane_offset(slot, index))
        if slot.offset is None:
            return self._load_vector(slot, index, 0)
        return self._load_vector(slot, index * self.xp.lanes, self.xp.lanes)

    def _store_elements(self, slot: Slot, index: Value, value: Value, mask: Value | None) -> None:
        if mask is not None:
            value = self.xp.where(mask, value, self._load_elements(slot, index))
        if index.ndim:
            elements = self._add_lane_offset(slot, index)
            with self.xp.emit_loop(elements.width) as lane:
                self._store_vector(slot, elements.extract_lane(lane), value.extract_lane(lane))
        elif slot.offset is None:
            self._store_vector(slot, index, value)
        else:
            self._store_vector(slot, index * self.xp.lanes, value.to_vector())

    def _add_lane_offset(self, slot: Slot, index: Value) -> Value:
        lanes = self.xp.lanes
        return index if slot.offset is None or lanes == 1 else index * lanes + self.xp.get_lane_indices(lanes)

    def _compute_address(self, slot: Slot, position: Value) -> ir.Value:
        """Return the address of the scalar at `position`, which counts the elements of all trials."""
        ir_type = get_ir_type(slot.storage_dtype, 0)
        return self.xp.builder.gep(self.pointers[slot.key], [position.ir], inbounds=True, source_etype=ir_type)

    def _load_vector(self, slot: Slot, position: Value, width: int) -> Value:
        """Load `width` consecutive scalars from `position`, or one scalar if `width` is 0."""
        address, ir_type = self._compute_address(slot, position), get_ir_type(slot.storage_dtype, width)
        loaded = self.xp.builder.load(address, align=slot.dtype.itemsize, typ=ir_type)
        return Value(self.xp, loaded, slot.storage_dtype).astype(slot.dtype)

    def _store_vector(self, slot: Slot, position: Value, value: Value) -> None:
        """Store consecutive scalars. The fence prevents a masked store, which is slow with AMD's AVX2."""
        stored = value.astype(slot.storage_dtype)
        if stored.width > 1 and slot.dtype != bool:
            stored = self.xp.call_intrinsic("arithmetic.fence", stored.view(f"f{slot.dtype.itemsize}"))
        self.xp.builder.store(stored.ir, self._compute_address(slot, position), align=slot.dtype.itemsize)

    def _gather_elements(self, slot: Slot, positions: Value) -> Value:
        """Load the scalar at each of `positions`."""
        xp, width = self.xp, positions.width
        if width == 1 or slot.dtype == bool:  # No instruction set gathers bytes.
            return xp.map_lanes(lambda position: self._load_vector(slot, position, 0), positions)
        addresses = self._compute_address(slot, positions)
        addresses.type = ir.VectorType(ir.PointerType(), width)  # llvmlite does not infer a vector of pointers.
        return self._load_masked("gather", f"v{width}p0", slot, addresses, xp.asarray(True).broadcast(width))

    def _load_masked(self, intrinsic: str, address_suffix: str, slot: Slot, address: ir.Value, mask: Value) -> Value:
        """Call `llvm.masked.load` or `llvm.masked.gather`. The lanes where `mask` is false are 0."""
        zeros = self.xp.asarray(0, slot.storage_dtype).broadcast(mask.width)
        name = f"llvm.masked.{intrinsic}.{zeros.suffix}.{address_suffix}"
        loaded = self.xp.call_function(name, zeros.ir.type, address, INT32(slot.dtype.itemsize), mask.ir, zeros.ir)
        return zeros.wrap_ir(loaded).astype(slot.dtype)
