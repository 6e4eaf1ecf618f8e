"""The CPU kernel of a plan: an outer loop over blocks of trials, and an inner loop over the steps of a segment."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from snn_tb.backends.engine.cpu import threads
from snn_tb.backends.engine.cpu.partitioning import Partition
from snn_tb.backends.engine.cpu.unit_lanes import UnitMemory, UnitStepEmitter
from snn_tb.backends.engine.llvm.functions import MathEmitter
from snn_tb.backends.engine.llvm.memory import BlockMemory, Slot
from snn_tb.backends.engine.llvm.step import StepEmitter, get_log_keys
from snn_tb.backends.engine.llvm.values import INT8, INT32, INT64, Value
from snn_tb.backends.engine.plan import STEP, EventLog, Plan

POINTER = ir.PointerType()

ENTRY = "advance"
SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 4)
"""The type of `advance(shared, blocks, block_count, first_step, done_steps, worker)`.

`shared` and `blocks` are arrays of addresses. `done_steps` counts the completed steps over all blocks. The function
resumes there and returns the new count, which is less than the total if an event log is full. With a nonzero
`worker`, it instead runs slices of the first block's loops for the call whose `worker` is 0, until it is stopped.
"""

FLUSH_TO_ZERO = 0x8040
"""The FTZ and DAZ bits of x86's MXCSR. Without them, decaying traces become subnormal and many times slower."""


class CpuKernel(NamedTuple):
    """All inputs of code generation, and therefore the key of the compilation cache."""

    plan: Plan
    slots: tuple[Slot, ...]
    lanes: int
    """The number of trials per block. If it is 1, the vector lanes hold units."""
    partitions: tuple[tuple[int, Partition], ...] = ()
    """The loops that several threads can share, with their indices in the schedule."""

    def build_module(self) -> ir.Module:
        """Generate the LLVM module."""
        module = ir.Module()
        functions = None
        if self.partitions:
            functions = threads.ThreadFunctions(module, self.plan, self.slots, dict(self.partitions))
        self._emit_entry(module, self._emit_step_loop(module, functions), functions)
        return module

    def _emit_step_loop(self, module: ir.Module, functions: threads.ThreadFunctions | None) -> ir.Function:
        """Emit the function that runs one block and returns the step reached. Each array is a `noalias` argument."""
        function = threads.declare_function(module, "steps", 2, self.slots)
        xp, (start, stop, *pointers) = MathEmitter(function, self.lanes), function.args
        for pointer in pointers:
            pointer.add_attribute("noalias")
        memory_type, emitter_type = (BlockMemory, StepEmitter) if self.lanes > 1 else (UnitMemory, UnitStepEmitter)
        memory = memory_type(xp, self.slots, pointers)
        create_emitter = partial(threads.DistributingEmitter, functions) if functions else emitter_type
        scalars = memory.load_scalars()
        with xp.emit_loop(wrap_int64(xp, stop), wrap_int64(xp, start)) as step:
            for log in (op for op in self.plan.operations if isinstance(op, EventLog)):
                counter, column = get_log_keys(log)[:2]
                is_full = memory.load(counter, 0) > memory.slots[column].size - (log.stop - log.start) * self.lanes
                with xp.builder.if_then(is_full.ir, likely=False):
                    xp.builder.ret(step.ir)
            create_emitter(self.plan, memory, scalars | {STEP: step.astype(np.int32)}).emit_step()
        xp.builder.ret(stop)
        return function

    def _emit_entry(self, module: ir.Module, steps: ir.Function, functions: threads.ThreadFunctions | None) -> None:
        function = ir.Function(module, ir.FunctionType(INT64, [POINTER] * 2 + [INT64] * 4), ENTRY)
        xp, (shared, blocks, *integers) = MathEmitter(function, self.lanes), function.args
        length = self.plan.segment_steps
        builder = xp.builder
        block_count, first_step, done_steps, worker = (wrap_int64(xp, value) for value in integers)

        def load_pointer(addresses: ir.Value, index: ir.Value) -> ir.Value:
            return builder.load(builder.gep(addresses, [index], source_etype=POINTER), typ=POINTER)

        with xp.emit_loop(block_count, done_steps // length) as block_index:
            block = load_pointer(blocks, block_index.ir)
            pointers = [
                load_pointer(shared, INT64(index))
                if slot.offset is None
                else builder.gep(block, [INT64(slot.offset)], source_etype=INT8)
                for index, slot in enumerate(self.slots)
            ]
            if functions:
                with xp.if_any(worker):
                    with _flush_subnormals(xp):
                        served = builder.call(functions.serve, [worker.ir, *pointers])
                    builder.ret(served)
            start, stop = first_step + xp.maximum(done_steps - block_index * length, 0), first_step + length
            with _flush_subnormals(xp):
                reached = wrap_int64(xp, builder.call(steps, [start.ir, stop.ir, *pointers]))
            with builder.if_then((reached < stop).ir):
                builder.ret((block_index * length + reached - first_step).ir)
        builder.ret((block_count * length).ir)


def wrap_int64(xp: MathEmitter, value: ir.Value) -> Value:
    """Wrap an LLVM i64, such as a function argument, as a `Value`."""
    return Value(xp, value, np.dtype(np.int64))


@contextmanager
def _flush_subnormals(xp: MathEmitter) -> Iterator[None]:
    if not threads.is_x86():
        yield
        return
    saved_csr, flush_csr = xp.allocate_variable(INT32), xp.allocate_variable(INT32)
    xp.call_function("llvm.x86.sse.stmxcsr", ir.VoidType(), saved_csr)
    xp.builder.store(xp.builder.or_(xp.builder.load(saved_csr), INT32(FLUSH_TO_ZERO)), flush_csr)
    xp.call_function("llvm.x86.sse.ldmxcsr", ir.VoidType(), flush_csr)
    yield
    xp.call_function("llvm.x86.sse.ldmxcsr", ir.VoidType(), saved_csr)
