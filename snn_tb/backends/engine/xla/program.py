"""Compilation of a plan with XLA, and round-robin assignment of chunks to devices."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from snn_tb._utils.jax_cache import use_jax_cache
from snn_tb.backends.engine.cuda.device import make_no_gpu_error
from snn_tb.backends.engine.lowered import EventColumns, LoweredNetwork
from snn_tb.backends.engine.plan import Pathway, Plan
from snn_tb.backends.engine.xla.arrays import ArrayMemory
from snn_tb.backends.engine.xla.stepping import WORD_BITS, Stepper
from snn_tb.errors import BackendError

CHUNK_BYTES = 2**26
CHUNK_RANGE = (1, 2048)

type Shapes = tuple[tuple[str, tuple[int, ...], str], ...]


def list_gpus() -> list[Any]:
    """Return the GPUs that JAX can use, or raise `BackendError`. There is no fallback to the CPU."""
    try:
        return jax.devices("gpu")
    except RuntimeError:
        raise make_no_gpu_error("JAX has no GPU backend") from None


def _reject_ordered_pathways(plan: Plan) -> None:
    """Raise `BackendError` for a pathway whose synapses must run in sequence, which array operations cannot do."""
    for pathway in (op for op in plan.operations if isinstance(op, Pathway) and op.code.ordered):
        raise BackendError(
            f"The backend 'gpu' cannot compile {pathway.name!r} in a network of this size, because its result depends "
            "on the order of the synapses. Use the backend 'cpu'."
        )


class XlaProgram:
    """A plan compiled for a fixed chunk size.

    The size depends only on the network, because it affects the rounding of float32 matrix products.
    """

    def __init__(self, network: LoweredNetwork) -> None:
        _reject_ordered_pathways(network.plan)
        self.network, self.devices = network, list_gpus()
        self.size = 1 << (int(np.clip(CHUNK_BYTES // network.state_bytes, *CHUNK_RANGE)).bit_length() - 1)
        self.chunks = network.job.split_trials(self.size)
        self.worker_count = 2 * len(self.devices)  # One runs a segment while the other unpacks events.
        self.variants: dict[tuple[Plan, Any], _Variant] = {}
        self.shared_arrays: dict[Any, ArrayMemory] = {}
        for trials in self.chunks:
            self._get_variant(trials)

    def create_chunk(self, trials: np.ndarray) -> "_Chunk":
        """Create the initial state of `trials`, which is an element of `chunks`."""
        return _Chunk(self.network, self._get_variant(trials), trials, self._get_inputs(trials))

    def _get_inputs(self, trials: np.ndarray) -> dict[str, np.ndarray]:
        inputs = self.network.get_inputs(trials, self.size)
        return {key: np.ascontiguousarray(values.T) for key, values in inputs.items()}

    def _get_variant(self, trials: np.ndarray) -> "_Variant":
        """Return the program for the device of a chunk, without the monitors that record none of its `trials`."""
        network, device = self.network, self.devices[trials[0] // self.size % len(self.devices)]
        active = (op for op in network.plan.operations if len(network.find_recorded_indices(op.name, trials)))
        plan = replace(network.plan, operations=tuple(active))
        if (plan, device) not in self.variants:
            inputs = self._get_inputs(trials)
            if device not in self.shared_arrays:
                state = network.initial_state
                shared_keys = state.arrays.keys() - network.written_keys - network.output_keys - inputs.keys()
                shared_arrays = {key: state.arrays[key][..., None] for key in shared_keys} | state.parameters
                self.shared_arrays[device] = _copy_to_device(shared_arrays, device)
            self.variants[plan, device] = _Variant(self, plan, inputs, device)
        return self.variants[plan, device]


class _Variant:
    """A compiled plan on one device, with the arrays that all its chunks share."""

    def __init__(self, program: XlaProgram, plan: Plan, inputs: dict[str, np.ndarray], device: Any) -> None:
        network, size, arrays = program.network, program.size, program.network.initial_state.arrays
        self.device, self.shared_arrays = device, program.shared_arrays[device]
        written = {key for operation in plan.operations for key in operation.writes} | network.output_keys
        scratch = plan.find_scratch_keys() - network.output_keys

        def broadcast_lanes(keys: set[str]) -> dict[str, np.ndarray]:
            return {key: np.broadcast_to(arrays[key][..., None], (*arrays[key].shape, size)) for key in keys}

        state = broadcast_lanes(written - scratch)
        self.float_keys = sorted(key for key, values in state.items() if values.dtype.kind == "f")
        self.state_inputs, self.constant_inputs = inputs.keys() & state.keys(), inputs.keys() - written
        constants = {**self.shared_arrays, **{key: inputs[key] for key in self.constant_inputs}}
        shapes = _get_shapes(state), _get_shapes(constants), _get_shapes(broadcast_lanes(scratch))
        self.executable = _compile_segment(plan, *shapes, device)
        self.initial = _copy_to_device({key: state[key] for key in state.keys() - inputs.keys()}, device)


class _Chunk:
    def __init__(
        self, network: LoweredNetwork, variant: _Variant, trials: np.ndarray, inputs: dict[str, np.ndarray]
    ) -> None:
        self.network, self.variant, self.trials = network, variant, trials.astype(np.int32)
        device_inputs = _copy_to_device(inputs, variant.device)
        self.state = variant.initial | {key: device_inputs[key] for key in variant.state_inputs}
        self.constants = variant.shared_arrays | {key: device_inputs[key] for key in variant.constant_inputs}
        self.event_batches: dict[str, list[EventColumns]] = {log.name: [] for log in network.event_logs}

    def run_segment(self, first_step: int) -> None:
        with jax.enable_x64():
            self.state, words, self.is_nan = self.variant.executable(self.state, self.constants, np.int32(first_step))
        for name, packed in words.items():
            recorded = self.network.find_recorded_indices(name, self.trials)
            lane, unit, step = _unpack_events(_copy_lanes_to_host(packed, recorded))
            self.event_batches[name].append((self.trials[recorded].take(lane), unit, step + first_step))

    def read_array(self, key: str, indices: np.ndarray) -> np.ndarray:
        return np.moveaxis(_copy_lanes_to_host(self.state[key], indices), -1, 0).copy()

    def find_nan(self) -> tuple[str, int] | None:
        locations = np.argwhere(np.asarray(self.is_nan)).tolist()
        return (self.variant.float_keys[locations[0][0]], locations[0][1]) if locations else None

    def read_events(self, monitor: str) -> list[EventColumns]:
        return self.event_batches[monitor]


def _copy_to_device(arrays: Mapping[str, np.ndarray], device: Any) -> ArrayMemory:
    with jax.enable_x64():
        return jax.device_put(arrays, device)


def _copy_lanes_to_host(values: jax.Array, lanes: np.ndarray) -> np.ndarray:
    """Select `lanes` on the device, and copy only those to the host."""
    with jax.enable_x64():
        return np.asarray(values if len(lanes) == values.shape[-1] else values[..., lanes])


def _get_shapes(arrays: Mapping[str, Any]) -> Shapes:
    return tuple((key, values.shape, values.dtype.name) for key, values in sorted(arrays.items()))


@lru_cache(maxsize=64)
def _compile_segment(plan: Plan, state: Shapes, constants: Shapes, scratch: Shapes, device: Any) -> Any:
    stepper = Stepper(plan)

    def run_segment(
        state: ArrayMemory, constants: ArrayMemory, first_step: jax.Array
    ) -> tuple[ArrayMemory, ArrayMemory, jax.Array]:
        zeros = {key: jnp.zeros(shape, dtype) for key, shape, dtype in scratch}
        state, words = stepper.run_segment(state, constants, zeros, first_step)
        floats = [values for _, values in sorted(state.items()) if values.dtype.kind == "f"]
        return state, words, jnp.asarray([jnp.isnan(values).reshape(-1, values.shape[-1]).any(0) for values in floats])

    def create_structs(shapes: Shapes) -> dict[str, jax.ShapeDtypeStruct]:
        return {key: jax.ShapeDtypeStruct(shape, dtype) for key, shape, dtype in shapes}

    with jax.enable_x64(), jax.default_device(device), use_jax_cache():
        return jax.jit(run_segment).lower(create_structs(state), create_structs(constants), np.int32(0)).compile()


def _unpack_events(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the lane, unit and step of every set bit in `packed`, which has shape (words, units, lanes)."""
    index = np.flatnonzero(packed != 0)
    remaining, index = packed.take(index), index.astype(np.int32)
    indices, bits = [index[:0]], [np.zeros(0, np.uint8)]
    while len(remaining):
        lower_bits = remaining - np.uint8(1)
        indices.append(index)
        bits.append(np.bitwise_count(lower_bits & ~remaining))
        remaining = remaining & lower_bits
        nonzero = np.flatnonzero(remaining != 0)
        remaining, index = remaining[nonzero], index[nonzero]
    _, unit_count, lane_count = packed.shape
    index = np.concatenate(indices)
    row = index // max(lane_count, 1)
    word = row // unit_count
    return index - row * lane_count, row - word * unit_count, word * WORD_BITS + np.concatenate(bits)
