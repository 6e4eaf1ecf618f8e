"""The content of the page for a recording."""

from dataclasses import replace

import numpy as np
import pandas as pd

from snn_tb._utils.formatting import TextTable
from snn_tb.data.recording import TICK_S, Recording
from snn_tb.errors import InputError
from snn_tb.plots.viewer import content
from snn_tb.plots.viewer.content import Content, Raster, Strip

MIN_TICK_S = 1e-6
"""Spike times are rounded to this, or to the next power of ten at which the longest trial fits in 32 bits."""


def ensure_trials(recording: Recording) -> Recording:
    """Return `recording`. If it has no trials, add one that spans its observation intervals."""
    if not len(recording.units):
        raise InputError("The recording has no units. Give a recording with spikes.")
    if len(recording.trials):
        return recording
    times = np.concatenate(recording.observation())
    return replace(recording, trials=pd.DataFrame({"start_s": [times.min()], "stop_s": [times.max() + MIN_TICK_S]}))


def extract_recording_content(recording: Recording, trials: np.ndarray) -> Content:
    """Extract the rows `trials` of `recording.trials`, each with its spikes and events."""
    table = recording.trials.iloc[trials]
    starts, stops = (table[name].to_numpy(float, na_value=np.nan) for name in ("start_s", "stop_s"))
    if not (is_valid := stops > starts).any():
        raise InputError("No selected trial has a start_s and a later stop_s. Select other trials.")
    trials, table, starts, stops = trials[is_valid], table[is_valid], starts[is_valid], stops[is_valid]
    order = np.argsort(recording.time_s)
    first, stop = np.searchsorted(recording.time_s[order], [starts - TICK_S, stops - TICK_S])
    content.require_size_limit(len(trials), {"the spikes": (stop - first).sum() * content.SPIKE_BYTES})
    spikes = np.concatenate([order[start:end] for start, end in zip(first, stop, strict=True)])
    slots = np.repeat(np.arange(len(trials)), stop - first)
    tick_s = max(MIN_TICK_S, 10 ** np.ceil(np.log10((stops - starts).max() / (2**32 - 1))))
    ticks = np.rint((recording.time_s[spikes] - starts[slots]) / tick_s).astype(np.int64)
    cells = np.searchsorted(recording.bounds, spikes, "right") - 1
    offsets, ticks, cells = content.sort_spikes(slots, ticks, cells, len(trials))
    names = [f"unit {unit}" for unit in recording.units["unit"]]
    colors, is_recorded = [content.SPIKE_COLOR] * len(names), np.ones(len(trials), bool)
    counts = {"Units": len(names), "Spikes": len(recording.time_s), "Trials": len(recording.trials)}
    rows = [*((name, f"{count:,}") for name, count in counts.items()), *(("Note", note) for note in recording.notes)]
    return Content(
        "Recording",
        TextTable("", rows),
        content.describe_trials(trials, stops - starts, table),
        _extract_events(table, starts, stops),
        [Raster("Spikes", offsets, ticks, cells, 1000 * tick_s, is_recorded, names, colors)],
    )


def _extract_events(table: pd.DataFrame, starts: np.ndarray, stops: np.ndarray) -> list[Strip]:
    """Return a strip with one row for each column of times that fall within their trials, or none without any."""
    columns = table.select_dtypes("number").filter(regex="_s$").drop(columns=["start_s", "stop_s"])
    times = columns.to_numpy(float, na_value=np.nan)
    is_inside = (times >= starts[:, None]) & (times <= stops[:, None])
    if not (is_event := is_inside.any(axis=0)).any():
        return []
    names, (slots, kinds) = list(columns.columns[is_event]), np.nonzero(is_inside[:, is_event])
    times_ms = 1000 * (times[:, is_event][slots, kinds] - starts[slots])
    spans = pd.DataFrame({"slot": slots, "kind": kinds} | dict.fromkeys(["start_ms", "stop_ms", "marker_ms"], times_ms))
    styles = {"color": content.get_colors(len(names)), "row": range(len(names))}
    return [Strip("Events", spans, pd.DataFrame({"label": names, "description": names} | styles))]
