"""The JAX program: the operations of one time step, and the loop over a segment of steps."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from math import ceil, prod

import jax
import jax.numpy as jnp
from jax import lax

from snn_tb.backends.engine import plan as ops
from snn_tb.backends.engine.expressions import parse_expression
from snn_tb.backends.engine.plan import FIRST_KEY, STEP, Operation, Plan, View
from snn_tb.backends.engine.xla import arrays
from snn_tb.backends.engine.xla.arrays import ArrayMemory
from snn_tb.backends.engine.xla.statements import GridScope

WORD_BITS = 8
"""An event log packs this many steps into a word."""

MIN_SKIPPED_SYNAPSES = 2**20
"""The minimum size of a pathway for which testing for events costs less than running it."""


class Stepper:
    """A JAX tracer of a plan. Large weighted pathways are skipped in steps without events."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        # Hoist leading operations that are due only at the start of a segment out of the loop.
        self.prologue = tuple(takewhile(lambda op: op.period % plan.segment_steps == 0, plan.operations))
        self.loop_body = plan.operations[len(self.prologue) :]
        self.grids = {
            view.key: view.shape
            for op in plan.operations
            if isinstance(op, ops.Update)
            for _, view in op.code.bindings
            if isinstance(view, View) and view.shape == op.code.grid and view.key in op.writes
        }
        self.logs = [op for op in plan.operations if isinstance(op, ops.EventLog)]

    def run_segment(
        self, state: ArrayMemory, constants: ArrayMemory, scratch: ArrayMemory, first_step: jax.Array
    ) -> tuple[ArrayMemory, ArrayMemory]:
        """Run one segment, and return the new state and each event log as (words, units, trials).

        `scratch` holds the arrays that every step overwrites before reading. They are omitted from the result, so that
        XLA can remove them from the loop carry.
        """
        step_count, trial_count = self.plan.segment_steps, constants[FIRST_KEY].shape[1]
        empty_words = {log.name: jnp.zeros((log.stop - log.start, trial_count), "uint8") for log in self.logs}

        def run_step(operations: Sequence[Operation], offset: jax.Array, carry: ArrayMemory) -> ArrayMemory:
            memory = constants | flatten_carry(carry) | {STEP: first_step + offset}
            for operation in operations:
                self._apply_if_due(operation, memory)
            return {key: memory[key].reshape(self._get_carry_shape(key, memory[key])) for key in carry}

        def flatten_carry(carry: ArrayMemory) -> ArrayMemory:
            return {key: values.reshape((state | scratch | empty_words)[key].shape) for key, values in carry.items()}

        def fill_word(carry: ArrayMemory, first: jax.Array) -> tuple[ArrayMemory, ArrayMemory]:
            last = jnp.minimum(first + WORD_BITS, step_count)
            carry = lax.fori_loop(first, last, partial(run_step, self.loop_body), carry | empty_words)
            return carry, {name: carry[name] for name in empty_words}

        initial = run_step(self.prologue, jnp.int32(0), state | scratch | empty_words)
        word_starts = jnp.arange(ceil(step_count / WORD_BITS), dtype="int32") * WORD_BITS
        final, words = lax.scan(fill_word, initial, word_starts)
        return flatten_carry({key: final[key] for key in state}), words

    def _get_carry_shape(self, key: str, values: jax.Array) -> tuple[int, ...]:
        """Return the shape in which an array is computed. XLA updates it in place only if the carry has that shape."""
        return (*self.grids[key], values.shape[-1]) if key in self.grids else values.shape

    def _apply_if_due(self, operation: Operation, memory: ArrayMemory) -> None:
        if operation.period == 1 or (operation.period == self.plan.segment_steps and operation in self.prologue):
            self._apply_operation(operation, memory)
        else:
            is_due = memory[STEP] % operation.period == 0
            _apply_if(is_due, partial(self._apply_operation, operation), operation, memory)

    def _apply_operation(self, operation: Operation, memory: ArrayMemory) -> None:
        match operation:
            case ops.Update(code=code, events=events):
                mask = arrays.read_view(memory, events) if events else None
                GridScope(code, memory, self.plan.precision, mask).run_statements()
            case ops.Threshold():
                self._apply_threshold(operation, memory)
            case ops.Playback():
                _apply_playback(operation, memory)
            case ops.Enqueue(events=events, queue=queue):
                slot = memory[STEP] % len(memory[queue]) if len(memory[queue]) > 1 else 0
                memory[queue] = lax.dynamic_update_index_in_dim(memory[queue], memory[events], slot, 0)
            case ops.Pathway():
                self._apply_pathway(operation, memory)
            case ops.Sum():
                self._apply_sum(operation, memory)
            case ops.EventLog(events=events, start=start, stop=stop, name=word):
                bit = jnp.uint8(1) << (memory[STEP] % self.plan.segment_steps % WORD_BITS).astype("uint8")
                memory[word] = jnp.where(memory[events][start:stop], memory[word] | bit, memory[word])
            case ops.StateLog():
                self._record_state(operation, memory)

    def _apply_threshold(self, operation: ops.Threshold, memory: ArrayMemory) -> None:
        scope = GridScope(operation.code, memory, self.plan.precision).run_statements()
        memory[operation.events] = fired = scope.broadcast_temporary("_cond")
        if operation.refractory:
            not_refractory, last_spike = operation.refractory
            memory[not_refractory] &= ~fired
            memory[last_spike] = jnp.where(fired, scope.get_time_as(memory[last_spike].dtype), memory[last_spike])

    def _apply_pathway(self, pathway: ops.Pathway, memory: ArrayMemory) -> None:
        arrived = _find_arrivals(pathway, memory)

        def run_code(memory: ArrayMemory) -> None:
            GridScope(pathway.code, memory, self.plan.precision, arrived).run_statements()

        if pathway.weighted and prod(pathway.code.grid) >= MIN_SKIPPED_SYNAPSES:
            _apply_if(arrived.any(), run_code, pathway, memory)
        else:
            run_code(memory)

    def _apply_sum(self, operation: ops.Sum, memory: ArrayMemory) -> None:
        code, key = operation.code, operation.target.key
        scope = GridScope(code, memory, self.plan.precision).run_statements(code.statements[:-1])
        factors = scope.evaluator.evaluate_factors(parse_expression(code.statements[-1].expression))
        summed = arrays.sum_products(memory, operation.target, code.grid, factors, [])
        part = slice(operation.start, operation.stop)
        memory[key] = summed if len(summed[part]) == len(summed) else memory[key].at[part].set(summed[part])

    def _record_state(self, log: ops.StateLog, memory: ArrayMemory) -> None:
        scope = GridScope(log.code, memory, self.plan.precision).run_statements()
        slot = memory[STEP] % self.plan.segment_steps // log.period
        for variable, buffer in log.variables:
            value = scope.broadcast_temporary(f"_to_record_{variable}").astype(memory[buffer].dtype)
            memory[buffer] = lax.dynamic_update_index_in_dim(memory[buffer], value, slot, 0)


def _apply_playback(playback: ops.Playback, memory: ArrayMemory) -> None:
    offsets, units, events = memory[playback.offsets], memory[playback.units], memory[playback.events]
    row = memory[STEP] % (len(offsets) - 1)
    entries = offsets[row] + jnp.arange(len(events))  # A unit has at most one event per step.
    indices = jnp.where(entries < offsets[row + 1], units.take(entries, mode="clip"), len(events))
    memory[playback.events] = jnp.zeros_like(events).at[indices].set(True, mode="drop")


def _find_arrivals(pathway: ops.Pathway, memory: ArrayMemory) -> jax.Array:
    """Return the mask of the synapses that receive an event in this step."""
    if pathway.queue is None:
        return arrays.read_view(memory, pathway.events)
    queue, step = memory[pathway.queue], memory[STEP]
    if pathway.delays is None:
        oldest = queue[0] if len(queue) == 1 else queue[step % len(queue)]
        return arrays.read_view(memory, pathway.events, oldest)
    assert pathway.events.index is not None
    delays, sources = (arrays.read_view(memory, view)[..., 0] for view in (pathway.delays, pathway.events.index))
    return queue[(step - delays) % len(queue), sources]


def _apply_if(
    condition: jax.Array, update: Callable[[ArrayMemory], None], operation: Operation, memory: ArrayMemory
) -> None:
    def apply_update(written: ArrayMemory) -> ArrayMemory:
        copy = memory | written
        update(copy)
        return {key: copy[key] for key in written}

    written = {key: memory[key] for key in operation.writes}
    memory.update(lax.cond(condition, apply_update, lambda unchanged: unchanged, written))
