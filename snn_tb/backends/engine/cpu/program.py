"""Execution on the CPU. Trials are grouped into blocks, and blocks into chunks.

A block has a trial in each vector lane or, if there are few trials, one trial with its units in the lanes. Both give
the same bits, and lanes are independent, so a trial's result depends on neither its block nor its chunk. If there
are fewer trials than workers, the other workers share the large loops of each trial, again with the same bits.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from snn_tb.backends.engine.cpu import machine_code, threads
from snn_tb.backends.engine.cpu.kernel import CpuKernel
from snn_tb.backends.engine.cpu.partitioning import find_partitions
from snn_tb.backends.engine.cpu.unit_lanes import MAX_WIDTH
from snn_tb.backends.engine.llvm import loops
from snn_tb.backends.engine.llvm.blocks import BlockLayout
from snn_tb.backends.engine.llvm.memory import ALIGNMENT, Slot
from snn_tb.backends.engine.llvm.step import get_idle_key, get_log_keys
from snn_tb.backends.engine.lowered import EventColumns, LoweredNetwork
from snn_tb.backends.engine.plan import EventLog

TRIAL_LANES = 16
MAX_SERIAL_TRIALS = 4
"""The most trials per worker that run faster one after another than in one block of `TRIAL_LANES` trials."""

MAX_BLOCK_BYTES = 2**29
"""The size of a block of `TRIAL_LANES` trials above which each trial gets its own block."""

CHUNK_BYTES, MAX_CHUNK_BLOCKS = 2**23, 64
CHUNKS_PER_WORKER = 2
LOG_CAPACITY = 2**19


def choose_lane_count(network: LoweredNetwork) -> int:
    """Return the number of trials per block."""
    job, trial_bytes = network.job, network.state_bytes + network.count_bytes(network.buffer_keys)
    is_serial = job.trials <= MAX_SERIAL_TRIALS * job.workers or trial_bytes * TRIAL_LANES > MAX_BLOCK_BYTES
    return 1 if is_serial else TRIAL_LANES


class CpuProgram:
    """A plan compiled to machine code, with the arrays that all chunks share."""

    def __init__(self, network: LoweredNetwork) -> None:
        self.network, plan = network, network.plan
        self.lanes = choose_lane_count(network)
        loop_tasks = loops.schedule_loops(plan.operations, network.shapes)
        idle_flags = {
            get_idle_key(index): np.zeros(loop[0].lengths[0], bool)
            for index, loop in enumerate(loop_tasks)
            if loops.find_drive_keys(loop, plan.operations)
        }
        self.layout = BlockLayout(network, self.lanes, loop_tasks, idle_flags, MAX_WIDTH if self.lanes == 1 else 0)
        slots = self.layout.shared_slots + [slot for log in network.event_logs for slot in self.create_log_slots(log)]
        partitions = find_partitions(loop_tasks, plan.operations) if self.lanes == 1 else {}
        max_slice_count = max((partition.max_slice_count for partition in partitions.values()), default=1)
        self.thread_count = max(min(network.job.workers // network.job.trials, max_slice_count, threads.MAX_THREADS), 1)
        """The number of threads per chunk."""
        slots += [threads.MAILBOXES] if partitions else []
        self.shared_keys = [slot.key for slot in slots]
        self.entry_point = machine_code.load_kernel(
            CpuKernel(plan, (*slots, *self.layout.trial_slots.values()), self.lanes, tuple(partitions.items()))
        )
        self.chunks, self.worker_count = self._split_trials(), network.job.workers

    def create_chunk(self, trials: np.ndarray) -> "_Chunk":
        """Create the initial state of `trials`, which is an element of `chunks`."""
        return _Chunk(self, trials)

    def create_log_slots(self, log: EventLog) -> list[Slot]:
        """Create the counter and column slots of `log`, with capacity for at least one event of every unit."""
        counter, *columns = get_log_keys(log)
        shape = (LOG_CAPACITY + (log.stop - log.start) * self.lanes,)
        return [Slot(counter, np.dtype(np.int64), (1,)), *(Slot(key, np.dtype(np.int32), shape) for key in columns)]

    def _split_trials(self) -> list[np.ndarray]:
        """Split the trials into similar chunks, equally many per worker, that amortize the Python overhead."""
        job = self.network.job
        blocks = math.ceil(job.trials / self.lanes)
        max_blocks = min(max(CHUNK_BYTES // self.layout.size, 1), MAX_CHUNK_BLOCKS)
        count = min(blocks, job.workers * max(math.ceil(blocks / (max_blocks * job.workers)), CHUNKS_PER_WORKER))
        return np.split(np.arange(job.trials), -(-np.arange(1, count) * blocks // count) * self.lanes)


class _Chunk:
    def __init__(self, program: CpuProgram, trials: np.ndarray) -> None:
        self.program, self.layout, network = program, program.layout, program.network
        count = math.ceil(len(trials) / program.lanes)
        self.blocks = _allocate_aligned(count * self.layout.size).reshape(count, -1)
        self.layout.initialize_blocks(self.blocks, trials)
        self.addresses = self.blocks.ctypes.data + self.layout.size * np.arange(count, dtype=np.uintp)
        self.arrays = {
            key: self.layout.get_array(self.blocks, key) for key in network.output_keys | network.buffer_keys
        }
        self.mailboxes = np.zeros(threads.MAILBOXES.shape, threads.MAILBOXES.dtype)
        self.mailboxes[0, 0] = program.thread_count
        self.shared = self.layout.shared | {threads.MAILBOXES.key: self.mailboxes}
        self.event_batches: dict[str, list[EventColumns]] = {log.name: [] for log in network.event_logs}
        self.trial_count, self.positions = len(trials), np.arange(count * program.lanes)
        """The lane of each trial, counted over all blocks, followed by the lanes that are padding."""
        self._allocate_logs()

    def run_segment(self, first_step: int) -> None:
        program = self.program
        # A skipped block's state monitors repeat their last segment.
        active = self.addresses[self._pack_running_trials()] if program.network.finished_key else self.addresses
        done, end = 0, len(active) * program.network.plan.segment_steps
        while done < end:
            done = self._call_kernel(self.pointers.ctypes.data, active.ctypes.data, len(active), first_step, done)
            if done < end:
                self.event_batches = {name: self.read_events(name) for name in self.event_batches}
                self._allocate_logs()

    def read_array(self, key: str, indices: np.ndarray) -> np.ndarray:
        block, lane = np.divmod(self.positions[indices], self.program.lanes)
        return self.arrays[key][block, ..., lane]

    def find_nan(self) -> tuple[str, int] | None:
        location = self.layout.find_nan(self.blocks)
        return location and (location[0], int(np.argsort(self.positions)[location[1]]))

    def read_events(self, monitor: str) -> list[EventColumns]:
        (log,) = (log for log in self.program.network.event_logs if log.name == monitor)
        count, trial, unit, step = (self.shared[key] for key in get_log_keys(log))
        return [*self.event_batches[monitor], (trial[: count[0]], unit[: count[0]], step[: count[0]])]

    def _call_kernel(self, *arguments: int) -> int:
        """Call the kernel in this thread, while each of the chunk's other threads serves it."""
        entry_point, workers = self.program.entry_point, range(1, self.program.thread_count)
        if not workers:
            return entry_point(*arguments, 0)
        self.mailboxes[workers, 0] = threads.State.IDLE
        with ThreadPoolExecutor(len(workers)) as pool:
            try:
                for worker in workers:
                    pool.submit(entry_point, *arguments, worker)
                return entry_point(*arguments, 0)
            finally:
                self.mailboxes[workers, 0] = threads.State.STOPPED

    def _pack_running_trials(self) -> np.ndarray:
        """Move the unfinished trials into as few blocks as possible, and return the indices of those blocks."""
        lanes, finished_key = self.program.lanes, self.program.network.finished_key
        assert finished_key
        is_running = ~self.arrays[finished_key].all(axis=1).ravel()
        is_running[self.positions[self.trial_count :]] = False
        if lanes == 1:
            return np.flatnonzero(is_running)
        by_occupancy = np.argsort(-is_running.reshape(-1, lanes).sum(axis=1), kind="stable")
        kept_blocks = np.sort(by_occupancy[: math.ceil(is_running.sum() / lanes)])
        is_kept = np.isin(np.arange(len(is_running)) // lanes, kept_blocks)
        if len(sources := np.flatnonzero(is_running & ~is_kept)):
            targets = np.flatnonzero(~is_running & is_kept)[: len(sources)]
            self.layout.swap_lanes(self.blocks, sources, targets)
            moved = np.arange(len(is_running))
            moved[sources], moved[targets] = targets, sources
            self.positions = moved[self.positions]
        return kept_blocks

    def _allocate_logs(self) -> None:
        for log in self.program.network.event_logs:
            counter, *columns = self.program.create_log_slots(log)
            self.shared[counter.key] = np.zeros(counter.shape, counter.dtype)
            self.shared |= {column.key: np.empty(column.shape, column.dtype) for column in columns}
        self.pointers = np.array([self.shared[key].ctypes.data for key in self.program.shared_keys], np.uintp)


def _allocate_aligned(size: int) -> np.ndarray:
    buffer = np.empty(size + ALIGNMENT, np.uint8)
    return buffer[-buffer.ctypes.data % ALIGNMENT :][:size]
