"""The memory layout of a block: the state of several trials, interleaved with one trial per lane."""

import math
from collections.abc import Mapping
from itertools import groupby, pairwise

import numpy as np

from snn_tb.backends.engine.llvm import loops
from snn_tb.backends.engine.llvm.memory import ALIGNMENT, WORD_BITS, Slot
from snn_tb.backends.engine.llvm.step import TRIAL, get_mask_key
from snn_tb.backends.engine.lowered import LoweredNetwork
from snn_tb.backends.engine.plan import FIRST_KEY, SECOND_KEY

MAX_ITEM_BYTES = 8


class BlockLayout:
    """The byte offsets of the per-trial arrays in a block.

    Floating-point state comes first, so that one pass finds any NaN. Monitor buffers come last, uninitialized.
    Each array is followed by `padding_count` unused elements, which a partly filled vector may access.
    """

    def __init__(
        self,
        network: LoweredNetwork,
        lanes: int,
        loop_tasks: loops.Schedule,
        extra_arrays: Mapping[str, np.ndarray],
        padding_count: int = 0,
    ) -> None:
        self.network, self.lanes, arrays = network, lanes, network.initial_state.arrays
        state_keys = network.written_keys - network.buffer_keys
        self.float_keys = sorted(key for key in state_keys if arrays[key].dtype.kind == "f")
        other_keys = (state_keys | network.output_keys | set(network.input_keys.values())) - set(self.float_keys)
        extra = {key: np.zeros(1, np.int32) for key in (FIRST_KEY, SECOND_KEY, TRIAL)}
        extra |= {get_mask_key(log): np.zeros(1, bool) for log in network.monitors} | dict(extra_arrays)
        # Only boolean arrays become transient. Floats stay in memory for the NaN check.
        transient_keys = network.plan.find_scratch_keys() & loops.find_loop_local_keys(loop_tasks) - network.output_keys
        self.trial_slots: dict[str, Slot] = {}
        self.offsets, self.size, alignment = (
            dict[str, int](),
            0,
            min(ALIGNMENT, MAX_ITEM_BYTES * max(lanes, padding_count)),
        )
        for key in (
            *self.float_keys,
            *extra,
            *sorted(other_keys, key=lambda key: (arrays[key].itemsize, key)),
            *sorted(network.buffer_keys),
        ):
            values, self.offsets[key] = extra[key] if key in extra else arrays[key], self.size
            is_transient = key in transient_keys and values.dtype == bool
            self.trial_slots[key] = Slot(key, values.dtype, values.shape, self.size, is_transient)
            padding_bytes = WORD_BITS if values.dtype == bool else padding_count * values.itemsize
            self.size += math.ceil((values.nbytes * lanes + padding_bytes) / alignment) * alignment
        self.float_bytes = self.offsets[FIRST_KEY]
        self.state_bytes = min((self.offsets[key] for key in network.buffer_keys), default=self.size)

        shared = {key: arrays[key] for key in sorted(arrays.keys() - self.trial_slots.keys())}
        shared |= network.initial_state.parameters
        self.shared = {key: np.asarray(values, order="C") for key, values in shared.items()}
        self.shared_slots = [Slot(key, values.dtype, values.shape) for key, values in self.shared.items()]
        self.initial_bytes = np.zeros((1, self.state_bytes), np.uint8)
        for key in self.trial_slots.keys() & arrays.keys() - network.buffer_keys:
            self.get_array(self.initial_bytes, key)[...] = arrays[key][..., None]

    def get_array(self, blocks: np.ndarray, key: str) -> np.ndarray:
        """Return a view of the array `key` in `blocks`, with shape (blocks, ..., lanes)."""
        slot, start = self.trial_slots[key], self.offsets[key]
        values = blocks[:, start : start + slot.size * self.lanes * slot.dtype.itemsize].view(slot.dtype)
        return values.reshape(len(blocks), *slot.shape, self.lanes)

    def initialize_blocks(self, blocks: np.ndarray, trials: np.ndarray) -> None:
        """Write the initial state of `trials` into `blocks`."""
        network, size = self.network, len(blocks) * self.lanes
        blocks[:, : self.state_bytes] = self.initial_bytes
        inputs = network.get_inputs(trials, size) | {TRIAL: trials[0] + np.arange(size)}
        for log in network.monitors:
            inputs[get_mask_key(log)] = np.zeros(size, bool)
            inputs[get_mask_key(log)][network.find_recorded_indices(log.name, trials)] = True
        for key, values in inputs.items():
            self.get_array(blocks, key)[...] = values.reshape(len(blocks), self.lanes, -1).swapaxes(1, 2)

    def swap_lanes(self, blocks: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
        """Exchange the states and buffers at the positions `first` and `second`, which count the lanes of `blocks`."""
        block, lane = np.divmod(np.r_[first, second], self.lanes)
        runs = groupby(self.trial_slots.values(), lambda slot: slot.dtype.itemsize)
        starts = [(self.offsets[next(slots).key], item_size) for item_size, slots in runs]
        for (start, item_size), (stop, _) in pairwise([*starts, (self.size, 0)]):
            elements = blocks[:, start:stop].view(f"u{item_size}").reshape(len(blocks), -1, self.lanes)
            elements[block, :, lane] = elements[np.roll(block, len(first)), :, np.roll(lane, len(first))]

    def find_nan(self, blocks: np.ndarray) -> tuple[str, int] | None:
        """Return the key and the trial's index in `blocks` of a NaN, or None."""
        floats = blocks[:, : self.float_bytes].view(self.network.plan.precision)
        for key in self.float_keys if np.isnan(floats.max(initial=0)) else ():
            if len(locations := np.argwhere(np.isnan(self.get_array(blocks, key)))):
                block, _, lane = locations[0]
                return key, block * self.lanes + lane
        return None
