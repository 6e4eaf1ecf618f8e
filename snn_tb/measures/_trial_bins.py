"""Time bins for trials of unequal length. Memory is proportional to their total duration, not to the longest one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from snn_tb.data.recording import TICK_S, Recording
from snn_tb.errors import InputError, make_unknown_name_error


@dataclass(frozen=True, eq=False)
class TrialBins:
    """Half-open bins of `bin_s` seconds. Bin 0 of trial k starts at `origins_s[k]`, on the clock of `recording`.

    Trial k has the bins from `first[k]` to `stop[k]`, exclusive. Both are 0 if it has none.
    """

    recording: Recording
    bin_s: float
    origins_s: np.ndarray
    first: np.ndarray
    stop: np.ndarray

    @classmethod
    def from_window(cls, recording: Recording, bin_s: float, window_s: tuple[float, float] | None, event: str) -> Self:
        """Create the bins that lie within both their trial and `window_s`, which is in seconds from `event`."""
        if not TICK_S <= bin_s < np.inf:
            raise InputError(f"bin_s must be a finite number of seconds above 0, not {bin_s!r}.")
        onsets = get_event_times(recording, event)
        starts, stops = (recording.trials[name].to_numpy(float, na_value=np.nan) for name in ("start_s", "stop_s"))
        if window_s is not None:
            if not (np.isfinite(window_s).all() and window_s[0] < window_s[1]):
                raise InputError(f"window_s must be finite and end after its start, not {window_s}.")
            starts, stops = np.maximum(starts, onsets + window_s[0]), np.minimum(stops, onsets + window_s[1])
            onsets = onsets + window_s[0]
        first = np.ceil((starts - onsets - TICK_S / 2) / bin_s)
        stop = np.floor((stops - onsets + TICK_S / 2) / bin_s)
        if not (has_bins := first < stop).any():
            raise InputError(
                f"No trial has a whole bin of {bin_s:g} s in window_s = {window_s}. Use narrower bins, or a window "
                "that overlaps the trials."
            )
        origins_s, first, stop = (np.where(has_bins, values, 0) for values in (onsets, first, stop))
        return cls(recording, bin_s, origins_s, first.astype(np.int64), stop.astype(np.int64))

    @cached_property
    def spans_s(self) -> np.ndarray:
        """The start and stop of each trial's bins, of shape (2, trials)."""
        return self.origins_s + np.array([self.first, self.stop]) * self.bin_s

    @cached_property
    def is_observed(self) -> np.ndarray:
        """Whether a trial has bins and a unit was observed throughout them, of shape (units, trials)."""
        is_observed = np.tile(self.first < self.stop, (len(self.recording.units), 1))
        starts, stops = self.spans_s + np.array([[TICK_S], [-TICK_S]])
        for position, intervals in enumerate([] if self.recording.observed is None else self.recording.observation()):
            observed_until = np.r_[-np.inf, intervals[:, 1]][np.searchsorted(intervals[:, 0], starts, "right")]
            is_observed[position] &= stops <= observed_until
        return is_observed

    def bin_spikes(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the trial and the bin of each spike of a unit, in the trials in which it was observed."""
        train = self.recording.train(position)
        first, stop = np.searchsorted(train, self.spans_s - TICK_S / 2)
        counts = (stop - first) * self.is_observed[position]
        trial, spike = expand_ranges(first, counts)
        bins = np.floor((train[spike] - self.origins_s[trial] + TICK_S / 2) / self.bin_s).astype(np.int64)
        return trial, np.clip(bins, self.first[trial], self.stop[trial] - 1)


def expand_ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate `range(start, start + count)` of all rows. Return each element's row and value."""
    rows = np.repeat(np.arange(len(starts)), counts)
    return rows, np.arange(len(rows)) + (starts + counts - np.cumsum(counts))[rows]


def get_event_times(recording: Recording, event: str) -> np.ndarray:
    """Return the column `event` of the trials, with NaN for missing times."""
    times = [name for name in recording.trials if str(name).endswith("_s")]
    if event not in times:
        raise make_unknown_name_error("event", event, times)
    if recording.trials[event].isna().all():
        raise InputError(f"No trial of the recording has a time in {event!r}. Give a trial table with this event.")
    return recording.trials[event].to_numpy(float, na_value=np.nan)
