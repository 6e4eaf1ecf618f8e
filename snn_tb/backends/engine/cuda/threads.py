"""Code generation for CUDA threads: parallel loops, barriers and atomic updates."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from snn_tb.backends.engine.llvm.functions import LIBRARY_INTRINSICS, MathEmitter
from snn_tb.backends.engine.llvm.memory import BlockMemory
from snn_tb.backends.engine.llvm.values import INT32, Value


class ThreadEmitter(MathEmitter):
    """The array namespace `xp` of one of the `thread_count` threads that run a trial."""

    def __init__(self, function: ir.Function, thread_count: int) -> None:
        super().__init__(function, lanes=1)
        self.thread_count = thread_count
        self.thread_index, self.block_index = (self._read_register("tid"), self._read_register("ctaid"))

    def _read_register(self, name: str) -> Value:
        register = self.call_function(f"llvm.nvvm.read.ptx.sreg.{name}.x", INT32)
        return Value(self, register, np.dtype(np.uint32)).astype(np.int64)

    def emit_barrier(self) -> None:
        """Emit a barrier that synchronizes the block's threads and makes their writes visible."""
        self.call_function("llvm.nvvm.barrier0", ir.VoidType())

    @contextmanager
    def emit_parallel_loop(self, stop: int, start: int = 0) -> Iterator[Value]:
        """Emit a loop whose iterations are strided over the threads, followed by a barrier."""
        first = self.thread_index + start
        with self.if_any(first < stop), self.emit_loop(stop, first, self.thread_count) as counter:
            yield counter
        self.emit_barrier()

    def call_intrinsic(self, name: str, *values: Value) -> Value:
        """Call the LLVM intrinsic `name`, or its libdevice equivalent."""
        call = self._call_c_library if name in LIBRARY_INTRINSICS else super().call_intrinsic
        return call(name, *values)

    def fmod(self, left: Value, right: Value) -> Value:
        """Call libdevice's `fmod`."""
        return self._call_c_library("fmod", left, right)

    def _call_c_library(self, name: str, *values: Value) -> Value:
        return super()._call_c_library(f"__nv_{name}", *values)


class ThreadMemory(BlockMemory):
    """The arrays of one trial, which all its threads share."""

    xp: ThreadEmitter

    def store(self, key: str, index: Any, value: Any, mask: Value | None = None) -> None:
        """Store an element if `mask` is true. This branches, because a blend could overwrite a concurrent store."""
        with self.xp.if_any(True if mask is None else mask):
            super().store(key, index, value)

    def update_atomically(self, key: str, index: Value, compute_update: Callable[[Value], Value]) -> None:
        """Replace an element by `compute_update(element)`, in a compare-and-swap loop."""
        builder, slot = self.xp.builder, self.slots[key]
        address, bits = self._compute_address(slot, index.extract_lane(0)), f"i{slot.dtype.itemsize}"
        retry, done = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(retry)
        builder.position_at_end(retry)
        old = self.load(key, index)
        new = compute_update(old).astype(slot.dtype)
        expected, desired = (value.extract_lane(0).view(bits).ir for value in (old, new))
        builder.cbranch(builder.extract_value(builder.cmpxchg(address, expected, desired, "monotonic"), 1), done, retry)
        builder.position_at_end(done)

    def increment_atomically(self, key: str) -> Value:
        """Increment a counter that all trials share, and return its previous value."""
        increment = self.xp.asarray(1, self.slots[key].dtype)
        return increment.wrap_ir(self.xp.builder.atomic_rmw("add", self.pointers[key], increment.ir, "monotonic"))
