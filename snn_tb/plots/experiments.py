"""Plots that compare the model with experimental data. The model is blue, and the data are vermilion."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from snn_tb._utils.formatting import format_column_label, format_number
from snn_tb.data.run import Run
from snn_tb.plots import legends, series, style
from snn_tb.plots.style import DATA_COLOR, SPIKING_COLOR, Options

MAX_ERROR_BARS = 20
"""A series with more conditions has its confidence interval drawn as a band."""
MODEL_SHADES = LinearSegmentedColormap.from_list("model", ["#002B47", SPIKING_COLOR, "#6DBFEF"])
DATA_SHADES = LinearSegmentedColormap.from_list("data", ["#6B2500", DATA_COLOR, "#F2A950"])
SERIES_MARKERS = "s^Dvp"
BAND_ALPHA = 0.22


@style.styled
def overlay(
    run: Run,
    table: pd.DataFrame,
    measure: Mapping[str, Any],
    label: str,
    ax: Axes | None = None,
    log: bool = False,
    chance: float | None = None,
) -> Axes:
    """Draw one measure: the data as vermilion markers and the model as a blue line, each with its confidence interval.

    Parameters
    ----------
    run
        The run that produced the values. Its backend determines their label.
    table
        A row per condition, with the columns `model` and `data`, and the bounds `low` and `high` of the data. The
        optional columns `model_margin` and `model_n` have the half-width of the model's 95 % confidence interval and
        its sample size. The last index level is the x axis, and each combination of the other levels is one series.
    measure
        The measure's entry in the summary of `compare`. The legend gives its `source`. The title gives its `rmse` and
        its split-half RMSE, `ceiling`, if it has them.
    label
        The label of the y axis, with its unit.
    ax
        The axes to draw on. By default, those of a new figure.
    log
        Whether a numeric x axis is logarithmic. If it includes 0, it is linear up to the next condition.
    chance
        The chance level, which is drawn as a dashed line.

    Returns
    -------
    Axes
        The axes that were drawn on.
    """
    ax, conditions = style.get_or_create_axes(ax), table.index.unique(-1)
    groups, is_numeric, handles = series.group_rows(table, table.index.nlevels - 1), series.is_numeric(conditions), []
    shades = np.linspace(0, 1, len(groups)) if len(groups) > 1 else [0.5]
    markers = itertools.cycle(SERIES_MARKERS if len(groups) > 1 else "o")
    for series_index, (rows, model, _, line_style) in enumerate(series.iter_curves(groups, "model", conditions)):
        line: Options = {"color": MODEL_SHADES(shades[series_index]), "linestyle": line_style}
        marker: Options = {"color": DATA_SHADES(shades[series_index]), "marker": next(markers)}
        # Within a category, the series are offset horizontally.
        x = model.index.to_numpy() + (0 if is_numeric else 0.8 * ((series_index + 0.5) / len(groups) - 0.5))
        _draw_model(ax, x, rows, line, is_numeric and len(rows) != 1)
        _draw_data(ax, x, rows, marker)
        handles.append((Line2D([], [], **line), _create_data_handle(**marker)))
    series.set_condition_ticks(ax, conditions, log)
    _add_source_entries(ax, run, measure["source"])
    legends.add_chance_line(ax, chance)
    if len(groups) > 1:
        series.add_legend(ax, handles, groups, table.index.names[0])
    ax.set_xlabel(format_column_label(table.index.names[-1]))
    style.set_ylabel(ax, label)
    notes = [f"Model {sizes}" if (sizes := style.format_sample_sizes(table.get("model_n", []))) else ""]
    if "rmse" in measure:
        notes.append(f"RMSE {format_number(measure['rmse'], 2)}, split-half {format_number(measure['ceiling'], 2)}")
    separator = "; " if style.get_size_pt(ax)[0] > 170 else "\n"
    ax.set_title(separator.join(filter(None, notes)), size=6.5, color=style.NOTE_COLOR)
    return ax


def _format_citation(source: str) -> str:
    """Shorten a citation to its authors and year. Three or more authors become the first and "et al."."""
    citation = "".join(source.partition(")")[:2])
    return style.truncate_label(re.sub(r",.+&.+(?= \()", " et al.", citation), 48)


def _draw_model(ax: Axes, x: np.ndarray, rows: pd.DataFrame, line: Options, is_connected: bool) -> None:
    values, margins = rows.reindex(columns=["model", "model_margin"]).to_numpy(float).T
    if is_connected:
        x, values, margins = _insert_gap_at_zero(x, values, margins)
        ax.plot(x, values, **line)
        ax.fill_between(x, values - margins, values + margins, color=line["color"], alpha=BAND_ALPHA, linewidth=0)
    else:
        ax.plot(x, values, "_", markersize=12, markeredgewidth=1.5, color=line["color"])
        ax.vlines(x, values - margins, values + margins, line["color"], alpha=BAND_ALPHA, linewidth=12)


def _draw_data(ax: Axes, x: np.ndarray, rows: pd.DataFrame, marker: Options) -> None:
    if is_dense := len(rows) > MAX_ERROR_BARS:
        ax.fill_between(x, rows["low"], rows["high"], color=marker["color"], alpha=BAND_ALPHA, linewidth=0)
    else:
        ax.vlines(x, rows["low"], rows["high"], marker["color"], linewidth=0.8, zorder=2.4)
    ax.plot(x, rows["data"], linestyle="none", markersize=1.5 if is_dense else 3.2, zorder=2.5, **marker)


def _create_data_handle(color: Any, marker: str) -> Line2D:
    return Line2D([], [], color=color, marker=marker, markersize=3.5, linestyle="none")


def _add_source_entries(ax: Axes, run: Run, source: str) -> None:
    model_label = "Exact model" if run.parameters["backend"] == "exact" else "Network"
    band, line = Patch(color=SPIKING_COLOR, alpha=BAND_ALPHA, linewidth=0), Line2D([], [], color=SPIKING_COLOR)
    legends.add_figure_entry(ax, f"{model_label}, 95 % CI", (band, line))
    error_bar = Line2D([], [], color=DATA_COLOR, marker="|", markersize=9, markeredgewidth=0.8, linestyle="none")
    data_label = f"Data, 95 % CI: {_format_citation(source)}"
    legends.add_figure_entry(ax, data_label, (error_bar, _create_data_handle(DATA_COLOR, "o")))


def _insert_gap_at_zero(x: np.ndarray, *columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """Insert NaN at x = 0 if `x` is a range of lags without 0, such as −2, −1, 1, 2, so that the line breaks there."""
    gap = np.flatnonzero((x[:-1] == -1) & (x[1:] == 1) & (len(x) > 2) & (np.ptp(x) == len(x))) + 1
    return np.insert(x, gap, 0), *(np.insert(column, gap, np.nan) for column in columns)
