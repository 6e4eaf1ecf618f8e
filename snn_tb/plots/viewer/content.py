"""What a page shows, as arrays. Times are in milliseconds from a trial's start.

A *slot* is the position of a trial among those on the page. The elements of slot n in a panel's flat arrays are those
from `offsets[n]` to `offsets[n + 1]`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from snn_tb._utils.formatting import TextTable, truncate_text
from snn_tb.errors import InputError
from snn_tb.plots.style import COLORS

MAX_DATA_BYTES = 200 * 10**6
"""Browsers limit a string to about 500 MB, and the page holds its data in one, in base64."""
SPIKE_BYTES, SAMPLE_BYTES, SPAN_BYTES, TRIAL_BYTES = 8, 4, 32, 200
"""Upper estimates of the uncompressed size of each kind of element."""

PALETTE = COLORS[:6]
NEUTRAL_COLOR, FAILURE_COLOR, SPIKE_COLOR = "#BBBBBB", "#000000", "#222222"


@dataclass(frozen=True, eq=False)
class Strip:
    """Labelled intervals, such as cycles.

    `spans` is sorted by `slot`, and also has `start_ms`, `stop_ms`, `marker_ms` (NaN for no marker) and `kind`.
    `kind` is a row of `kinds`, which has the columns `label`, `description`, `color` and `row`. If
    `is_shaded`, the intervals are also shaded in the rasters and traces.
    """

    title: str
    spans: pd.DataFrame
    kinds: pd.DataFrame
    is_shaded: bool = False


@dataclass(frozen=True, eq=False)
class Raster:
    """Spikes, sorted by slot and time. Consecutive cells form groups of `group_size`, each with a name and a colour."""

    title: str
    offsets: np.ndarray
    ticks: np.ndarray
    cells: np.ndarray
    tick_ms: float
    is_recorded: np.ndarray
    names: Sequence[str]
    colors: Sequence[str]
    group_size: int = 1


@dataclass(frozen=True, eq=False)
class Trace:
    """Samples by recorded trial, time and unit. `rows` has each slot's index in `values`, or -1 if it has none."""

    title: str
    values: np.ndarray
    rows: np.ndarray
    start_ms: float
    interval_ms: float
    names: Sequence[str]


@dataclass(frozen=True, eq=False)
class Content:
    """The panels of a page. `trials` has a row per slot, with its `number`, `duration_ms` and `description`."""

    title: str
    overview: TextTable
    trials: pd.DataFrame
    strips: Sequence[Strip]
    rasters: Sequence[Raster]
    traces: Sequence[Trace] = field(default_factory=list)


def require_size_limit(trial_count: int, sizes: Mapping[str, float]) -> None:
    """Raise `InputError` if the trials and `sizes`, in bytes by panel, exceed `MAX_DATA_BYTES`."""
    sizes = {"the trial table": trial_count * TRIAL_BYTES, **sizes}
    if (total := sum(sizes.values())) > MAX_DATA_BYTES:
        fitting_count = int(trial_count * MAX_DATA_BYTES / total)
        remedy = f"about {fitting_count:,} trials (--trial-range, trials=) or " if fitting_count else ""
        raise InputError(
            f"The page would hold {total / 1e6:,.0f} MB of data, mostly for {max(sizes, key=sizes.__getitem__)}, and "
            f"the limit is {MAX_DATA_BYTES / 1e6:g} MB. Select {remedy}fewer layers and traces (--panel, panels=)."
        )


def describe_trials(numbers: np.ndarray, durations_s: np.ndarray, table: pd.DataFrame) -> pd.DataFrame:
    """Build `Content.trials`. Each description lists the trial's duration and its values in `table`."""
    columns = [[f"{1000 * duration:.7g} ms" for duration in durations_s]]
    for name, column in table.items():
        texts = (f"{value:.6g}" if isinstance(value, float) else truncate_text(str(value)) for value in column.tolist())
        columns.append([f"{name} = {text}" for text in texts])
    descriptions = ["; ".join(parts) for parts in zip(*columns, strict=True)]
    return pd.DataFrame({"number": numbers, "duration_ms": 1000 * durations_s, "description": descriptions})


def sort_spikes(slots: np.ndarray, ticks: np.ndarray, cells: np.ndarray, slot_count: int) -> list[np.ndarray]:
    """Return the `offsets`, `ticks` and `cells` of a `Raster`, in the smallest unsigned types."""
    order = np.argsort(slots.astype(np.int64) << 32 | ticks, kind="stable")
    offsets = np.r_[0, np.cumsum(np.bincount(slots, minlength=slot_count))]
    return [
        values.astype(np.min_scalar_type(values.max(initial=0))) for values in (offsets, ticks[order], cells[order])
    ]


def get_colors(count: int, reverse: bool = False) -> list[str]:
    """Return `count` colours, which repeat the palette, from its end if `reverse`."""
    return [PALETTE[(~index if reverse else index) % len(PALETTE)] for index in range(count)]
