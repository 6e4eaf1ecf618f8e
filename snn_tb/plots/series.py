"""Styles, legends and ticks for several data series on the same axes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from snn_tb._utils.formatting import format_column_label
from snn_tb.plots import legends, style
from snn_tb.plots.style import COLORS, LINE_STYLES, Options

MARKER_SIZES = {"o": 3.5, "s": 5.5, "^": 5.0, "D": 4.5, "v": 5.0, "x": 4.5, "+": 6.0, "p": 5.5}
MARKER_SIZES |= {"*": 6.5, "<": 5.0, ">": 5.0, "P": 5.5}
"""The marker of each series and its size in points. All but the first are unfilled, so that overlaps stay visible."""

MAX_SERIES = len(MARKER_SIZES)
MAX_TICKS = 10
OVERFLOW_STYLE = {"color": "#CCCCCC", "marker": ".", "markersize": 2, "zorder": 1.5}
"""The style of every series after the first `MAX_SERIES`."""

type Groups = list[tuple[str, pd.DataFrame]]


def group_rows(table: pd.DataFrame, level_count: int) -> Groups:
    """Group the rows by the first `level_count` index levels, and return each group's label and rows."""
    if not level_count:
        return [("", table)]
    keys = [table.index.get_level_values(level) for level in range(level_count)]
    return [(", ".join(map(str, key)), rows) for key, rows in table.groupby(keys, sort=False, dropna=False)]


def iter_curves(groups: Groups, column: str, conditions: pd.Index) -> Iterator[tuple[Any, pd.Series, Options, str]]:
    """Yield each group's rows, its `column` indexed by x position, its marker options and its line style.

    A row's condition is its last index level. Its x position is the condition itself if that is numeric, and otherwise
    its position in `conditions`.
    """
    curves = []
    for _, rows in groups:
        values = rows.index.get_level_values(-1)
        x = values.to_numpy(float) if is_numeric(conditions) else conditions.get_indexer(values).astype(float)
        curves.append(rows[column].set_axis(x))
    markers, line_styles = iter_marker_options(len(groups)), select_line_styles(curves)
    return zip((rows for _, rows in groups), curves, markers, line_styles, strict=True)


def iter_marker_options(series_count: int) -> Iterator[Options]:
    """Yield the options of `Axes.plot` that draw the markers of each series."""
    for series_index in range(series_count):
        options = OVERFLOW_STYLE
        if series_index < MAX_SERIES:
            marker, size = list(MARKER_SIZES.items())[series_index]
            options = {"color": COLORS[series_index % len(COLORS)], "marker": marker, "markersize": size, "zorder": 2.5}
        yield options | {"linestyle": "none", "fillstyle": "none" if series_index else "full", "markeredgewidth": 0.9}


def select_line_styles(curves: Sequence[pd.Series]) -> list[str]:
    """Return a line style per curve: solid, unless the curve overlaps an earlier one or repeats its colour."""
    has_values = any(curve.notna().any() for curve in curves)
    tolerance = 0.01 * np.ptp(pd.concat(curves).dropna().to_numpy(float)) if has_values else 0
    line_styles = ["-"] * len(curves)
    for curve_index, curve in enumerate(curves[:MAX_SERIES]):
        overlap_count = sum(_is_overlapping(curve, earlier, tolerance) for earlier in curves[:curve_index])
        line_styles[curve_index] = LINE_STYLES[min(overlap_count + curve_index // len(COLORS), len(LINE_STYLES) - 1)]
    return line_styles


def add_legend(ax: Axes, handles: Sequence[Any], groups: Groups, level_name: Any) -> None:
    """Add a legend with the labels of the first `MAX_SERIES` groups and the number of the others."""
    labels = [label for label, _ in groups]
    if len(labels) > MAX_SERIES:
        labels[MAX_SERIES:] = [f"{len(labels) - MAX_SERIES:,} others"]
    legends.add_series_legend(ax, handles[: MAX_SERIES + 1], labels, format_column_label(level_name))


def is_numeric(conditions: pd.Index) -> bool:
    """Return whether `conditions` lie on a numeric scale. Booleans count as categories."""
    return pd.api.types.is_numeric_dtype(conditions) and not pd.api.types.is_bool_dtype(conditions)


def set_condition_ticks(ax: Axes, conditions: pd.Index, log: bool = False) -> None:
    """Set an x tick at each condition if they do not overlap. Integer conditions get integer ticks on a linear axis."""
    if conditions.empty:
        ax.text(0.5, 0.5, "No values", ha="center", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return
    if not is_numeric(conditions):
        positions = np.arange(0, len(conditions), math.ceil(len(conditions) / MAX_TICKS))
        set_category_ticks(ax, positions, [str(condition) for condition in conditions[positions]])
        ax.set_xlim(-0.5, len(conditions) - 0.5)
        return
    ticks = np.sort(conditions.to_numpy(float))
    if log := log and bool(ticks.any()):
        _set_log_scale(ax, ticks)
    labels = [f"{tick:g}".replace("-", "−") for tick in ticks]
    positions = ax.xaxis.get_transform().transform(ticks)
    label_fraction = (style.measure_widest(labels) + 1) * style.CHAR_WIDTH_EM * 8 / style.get_size_pt(ax)[0]
    min_spacing = np.ptp(positions) * max(1 / MAX_TICKS, label_fraction)
    if len(ticks) < 2 or (np.diff(positions) >= min_spacing).all():
        ax.set_xticks(ticks, labels)
    elif log and ticks[0] <= 0:  # The locator of a symmetric logarithmic axis ignores the width of its labels.
        indices = [0]
        for index, position in enumerate(positions):
            if position - positions[indices[-1]] >= min_spacing:
                indices.append(index)
        ax.set_xticks(ticks[indices], [labels[index] for index in indices])
    elif log:
        ax.xaxis.set_major_formatter("{x:g}")  # the default formatter needs mathtext, which the style disables
        ax.xaxis.get_major_locator().set_params(numticks=5)  # type: ignore[call-arg]
    else:
        ax.locator_params("x", integer=bool((ticks % 1 == 0).all()), nbins=6 if label_fraction < 0.13 else 4)
    ax.minorticks_off()


def set_category_ticks(ax: Axes, positions: ArrayLike, labels: Sequence[str]) -> None:
    """Set the x tick labels, truncated and rotated if they would overlap."""
    label_width_pt = style.measure_widest("\n".join(labels).split("\n")) * style.CHAR_WIDTH_EM * 8
    pitch_pt = style.get_size_pt(ax)[0] / max(len(labels), 1)
    options: Options = {}
    if label_width_pt > pitch_pt:
        labels = [style.truncate_label(label, style.get_max_label_width(ax)) for label in labels]
        diagonal = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        options = {"size": 7, "rotation": 90} | (diagonal if pitch_pt >= 19 else {})
    ax.set_xticks(positions, labels, parse_math=False, **options)


def _set_log_scale(ax: Axes, ticks: np.ndarray) -> None:
    """Make the x axis logarithmic. If `ticks` include 0, it is linear up to the smallest other magnitude."""
    if ticks.min() > 0:
        ax.set_xscale("log")
        return
    threshold = np.abs(ticks[ticks != 0]).min()
    ax.set_xscale("symlog", base=2, linthresh=threshold, linscale=0.6)
    ax.autoscale(axis="x")
    if ticks.min() == 0:
        slash: Options = {"marker": [(-1, -2), (1, 2)], "markersize": 6, "mew": 0.6, "color": "black", "ls": "none"}
        position: Options = {"transform": ax.get_xaxis_transform(), "clip_on": False, "in_layout": False}
        ax.add_artist(Line2D([0.45 * threshold, 0.55 * threshold], [0, 0], gid="axis-break", **slash, **position))


def _is_overlapping(curve: pd.Series, other: pd.Series, tolerance: float) -> bool:
    """Return whether more than 40 % of the segments of `curve` are within `tolerance` of `other`."""
    is_close = ((curve - other[~other.index.duplicated()].reindex(curve.index)).abs() <= tolerance).to_numpy()
    return len(is_close) > 1 and bool((is_close[1:] & is_close[:-1]).mean() > 0.4)
