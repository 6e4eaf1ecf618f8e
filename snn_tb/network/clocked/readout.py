"""Reads each cycle's label off the index spikes, after the run."""

from typing import NamedTuple

import numpy as np

from snn_tb.backends.job import ChunkResult
from snn_tb.data.run import Outcome
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.theory.program import NONE

NEVER = np.iinfo(np.int32).max


class Timeline:
    """The rows that the trials of a chunk went through, and their times. Arrays have the shape (trials, cycles)."""

    def __init__(self, chunk: ChunkResult, circuit: Circuit) -> None:
        self.first_trial, self.cycle_steps = int(chunk.trials[0]), circuit.cycle_steps
        self.is_regular = "pointer" not in chunk.events
        if self.is_regular:
            self.row = chunk.traces["pointer", "row"].values[:, :, 0]
            self.start_step = np.broadcast_to(np.arange(self.row.shape[1]) * self.cycle_steps, self.row.shape)
            self.stop_step = self.start_step + self.cycle_steps
            return
        log = chunk.events["pointer"]
        order = np.lexsort((log.step, log.trial))
        lane = log.trial[order] - self.first_trial
        cycle = np.arange(len(lane)) - np.searchsorted(lane, lane)
        self.row, self.start_step = np.full((2, len(chunk.trials), cycle.max() + 1), NEVER, np.int64)
        self.row[lane, cycle], self.start_step[lane, cycle] = log.unit[order], log.step[order]
        self.stop_step = np.roll(self.start_step, -1, axis=1)

    def locate_events(self, trial: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat index of each event's cycle, and its phase in that cycle."""
        lane, cycle_count = trial.astype(np.intp) - self.first_trial, self.row.shape[1]
        if self.is_regular:
            # A spike that would arrive after the last cycle has a phase that counts for nothing.
            cycle = step // self.cycle_steps
            return lane * cycle_count + np.minimum(cycle, cycle_count - 1), step - cycle * self.cycle_steps
        span = NEVER + 1
        starts = self.start_step + span * np.arange(len(self.row))[:, None]
        slot = np.searchsorted(starts.ravel(), lane * span + step, side="right") - 1
        return slot, step - self.start_step.take(slot)


class Readout(NamedTuple):
    """Arrays of (trials, cycles)."""

    row: np.ndarray
    label: np.ndarray
    outcome: np.ndarray
    first_spike_step: np.ndarray
    start_step: np.ndarray
    stop_step: np.ndarray


def decode_winners(chunk: ChunkResult, circuit: Circuit) -> Readout:
    """Return each cycle's winner: the only ensemble to fire in the write phase, if it completes its write."""
    timeline, spikes = Timeline(chunk, circuit), chunk.events["index_spikes"]
    rows, (slot, phase) = timeline.row, timeline.locate_events(spikes.trial, spikes.step + circuit.delay_steps)
    ensemble = spikes.unit // circuit.index_cells

    writing = np.flatnonzero(phase >= circuit.phases["write"].start)
    writing_slot, writer = slot.take(writing), ensemble.take(writing)
    one_writer, outcome = np.full(rows.size, NONE, np.int32), np.full(rows.size, Outcome.NONE, np.int8)
    one_writer[writing_slot] = writer
    outcome[np.bincount(writing_slot, minlength=rows.size) >= circuit.write_spikes] = Outcome.WINNER
    outcome[writing_slot[writer != one_writer.take(writing_slot)]] = Outcome.SEVERAL
    unsettled = chunk.events["unsettled"]
    outcome[timeline.locate_events(unsettled.trial, unsettled.step)[0]] = Outcome.UNSETTLED
    label = np.where(outcome == Outcome.WINNER, one_writer, NONE)

    first = np.full(rows.size, NEVER, np.int32)
    racing = (ensemble == label.take(slot)) & (phase >= circuit.phases["race"].start)
    np.minimum.at(first, slot, np.where(racing, spikes.step, NEVER))
    winners = (values.reshape(rows.shape) for values in (label, outcome, first))
    return Readout._make([rows, *winners, timeline.start_step, timeline.stop_step])
