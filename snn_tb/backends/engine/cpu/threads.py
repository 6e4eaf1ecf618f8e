"""Code generation for several CPU threads that share the large loops of one trial.

The trial's own thread runs the time steps. At a large loop it posts a slice to the mailbox of each worker thread, and
runs the first slice. It then runs every slice that no worker has claimed, so it never waits for a worker that the
operating system has not scheduled.
"""

import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
from llvmlite import ir

from snn_tb.backends.engine.cpu.partitioning import Partition
from snn_tb.backends.engine.cpu.unit_lanes import UnitMemory, UnitStepEmitter
from snn_tb.backends.engine.llvm import loops
from snn_tb.backends.engine.llvm.functions import MathEmitter
from snn_tb.backends.engine.llvm.memory import Slot
from snn_tb.backends.engine.llvm.statements import PointScope
from snn_tb.backends.engine.llvm.values import INT64, Value
from snn_tb.backends.engine.plan import STEP, Plan

MAX_THREADS, MAILBOX_WORDS = 64, 16
MAILBOXES = Slot("_mailboxes", np.dtype(np.int64), (MAX_THREADS, MAILBOX_WORDS))
"""A row of two cache lines per worker: its `State`, and then the arguments of its slice. Row 0 has the thread count."""


class State(IntEnum):
    """The state of a worker's mailbox."""

    IDLE = 0
    POSTED = 1
    CLAIMED = 2
    STOPPED = 3


def is_x86() -> bool:
    """Return whether the host has x86's intrinsics."""
    return platform.machine().lower() in ("x86_64", "amd64")


def declare_function(module: ir.Module, name: str, integer_count: int, slots: Sequence[Slot]) -> ir.Function:
    """Declare an internal function that takes `integer_count` integers and a pointer per slot, and returns an i64."""
    signature = ir.FunctionType(INT64, [INT64] * integer_count + [ir.PointerType()] * len(slots))
    function = ir.Function(module, signature, name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    return function


class _Frame:
    """The emitter, the integer arguments and the arrays of a function from `declare_function`."""

    def __init__(self, function: ir.Function, slots: Sequence[Slot]) -> None:
        self.xp = MathEmitter(function, 1)
        self.integers = [Value(self.xp, value, np.dtype(np.int64)) for value in function.args[: -len(slots)]]
        self.memory = UnitMemory(self.xp, slots, function.args[-len(slots) :])

    def get_state_address(self, worker: Value) -> ir.Value:
        offset = (worker * MAILBOX_WORDS).ir
        return self.xp.builder.gep(self.memory.pointers[MAILBOXES.key], [offset], source_etype=INT64)

    def load_word(self, worker: Any, index: int) -> Value:
        return self.memory.load(MAILBOXES.key, worker * MAILBOX_WORDS + index)

    def load_state(self, worker: Value) -> Value:
        return worker.wrap_ir(self.xp.builder.load_atomic(self.get_state_address(worker), "acquire", 8, typ=INT64))

    def store_state(self, worker: Value, state: State) -> None:
        self.xp.builder.atomic_rmw("xchg", self.get_state_address(worker), INT64(state.value), "release")

    def claim_slice(self, worker: Value, state: State) -> Value:
        """Change a mailbox from `POSTED` to `state`, and return whether it was still `POSTED`."""
        builder, address = self.xp.builder, self.get_state_address(worker)
        exchange = builder.cmpxchg(address, INT64(State.POSTED.value), INT64(state.value), "acquire")
        return worker.wrap_ir(builder.extract_value(exchange, 1), bool)

    @contextmanager
    def emit_polling_loop(self, worker: Value, final_state: State) -> Iterator[Value]:
        """Repeat the enclosed code until the mailbox of `worker` has `final_state`, and yield its current state."""
        builder = self.xp.builder
        head, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        state = self.load_state(worker)
        builder.cbranch((state == final_state.value).ir, end, body)
        builder.position_at_end(body)
        yield state
        if is_x86():
            self.xp.call_function("llvm.x86.sse2.pause", ir.VoidType())
        builder.branch(head)
        builder.position_at_end(end)


def call_function(memory: UnitMemory, function: ir.Function, *integers: Any) -> None:
    """Call a function from `declare_function` with the arrays of `memory`."""
    arguments = [memory.xp.asarray(value, np.int64).ir for value in integers]
    memory.xp.builder.call(function, [*arguments, *memory.pointers.values()])


class ThreadFunctions:
    """The functions of a module that run partitioned loops: `distribute` on the trial's thread, `serve` on a worker."""

    def __init__(
        self, module: ir.Module, plan: Plan, slots: Sequence[Slot], partitions: Mapping[int, Partition]
    ) -> None:
        self.plan, self.slots, self.partitions = plan, slots, partitions
        self.run_slice = declare_function(module, "run_slice", 4, slots)
        self.distribute = declare_function(module, "distribute", 6, slots)
        self.serve = declare_function(module, "serve", 1, slots)
        for pointer in self.run_slice.args[-len(slots) :]:
            pointer.add_attribute("noalias")
        emitters: dict[ir.Function, Callable[[_Frame], None]] = {
            self.run_slice: self._emit_slice,
            self.distribute: self._emit_distribution,
            self.serve: self._emit_worker,
        }
        for function, emit_body in emitters.items():
            emit_body(frame := _Frame(function, slots))
            frame.xp.builder.ret(INT64(0))

    def _emit_slice(self, frame: _Frame) -> None:
        """Emit `run_slice(loop_index, step, start, stop)`."""
        loop_index, step, start, stop = frame.integers
        scalars = frame.memory.load_scalars() | {STEP: step.astype(np.int32)}
        schedule = loops.schedule_loops(self.plan.operations, {slot.key: slot.shape for slot in self.slots})
        for index, partition in self.partitions.items():
            with frame.xp.if_any((loop_index == index) & (start < stop)):
                emitter = _SliceEmitter(self.plan, frame.memory, scalars)
                emitter.bounds = {partition.depth: (start, stop)}
                emitter.emit_loop(index, schedule[index])

    def _emit_distribution(self, frame: _Frame) -> None:
        """Emit `distribute(loop_index, step, *partition[1:])`, which returns when the whole loop has run."""
        xp, (loop_index, step, length, stride, deferred_count, max_slice_count) = frame.xp, frame.integers
        count, first_worker = xp.minimum(frame.load_word(0, 0), max_slice_count), xp.asarray(1)

        def compute_bound(worker: Value, shift: Any = 0) -> Value:
            return xp.clip(((length + stride - 1) // stride * worker // count - shift) * stride, 0, length)

        def get_arguments(worker: Value) -> list[Value]:
            return [loop_index, step, compute_bound(worker), compute_bound(worker + 1, deferred_count)]

        with xp.emit_range(first_worker, count) as worker:
            for index, value in enumerate(get_arguments(worker), 1):
                frame.memory.store(MAILBOXES.key, worker * MAILBOX_WORDS + index, value)
            frame.store_state(worker, State.POSTED)
        call_function(frame.memory, self.run_slice, *get_arguments(xp.asarray(0)))
        with xp.emit_range(first_worker, count) as worker, xp.if_any(frame.claim_slice(worker, State.IDLE)):
            call_function(frame.memory, self.run_slice, *get_arguments(worker))
        with xp.emit_range(first_worker, count) as worker, frame.emit_polling_loop(worker, State.IDLE):
            pass
        with xp.emit_range(xp.asarray(0), count * deferred_count) as worker:
            start, stop = get_arguments(worker)[2:]
            call_function(
                frame.memory, self.run_slice, loop_index, step, xp.maximum(start, stop), compute_bound(worker + 1)
            )

    def _emit_worker(self, frame: _Frame) -> None:
        """Emit `serve(worker)`, which runs posted slices until its mailbox is `STOPPED`."""
        xp, (worker,) = frame.xp, frame.integers
        with (
            frame.emit_polling_loop(worker, State.STOPPED) as state,
            xp.if_any(state == State.POSTED.value),
            xp.if_any(frame.claim_slice(worker, State.CLAIMED)),
        ):
            call_function(frame.memory, self.run_slice, *(frame.load_word(worker, index) for index in range(1, 5)))
            frame.store_state(worker, State.IDLE)


class DistributingEmitter(UnitStepEmitter):
    """A `UnitStepEmitter` that passes each partitioned loop to `functions.distribute`."""

    def __init__(self, functions: ThreadFunctions, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.functions = functions

    def _emit_grid(self, loop_index: int, tasks: Sequence[loops.Task], scopes: Sequence[PointScope | None]) -> None:
        if partition := self.functions.partitions.get(loop_index):
            call_function(self.memory, self.functions.distribute, loop_index, self.step, *partition[1:])
        else:
            super()._emit_grid(loop_index, tasks, scopes)


class _SliceEmitter(UnitStepEmitter):
    """A `UnitStepEmitter` for one slice of a loop."""

    def _emit_clear(self, key: str, start: int, stop: int) -> None:
        """Do nothing, as the trial's own thread has cleared the target before the loop."""
