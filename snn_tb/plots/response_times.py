"""Histograms of response times (RTs)."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tb._utils.formatting import format_column_label
from snn_tb.errors import make_unknown_name_error
from snn_tb.plots import legends, style

MAX_PANELS = 6
UPPER_QUANTILE = 0.995
"""The time axis ends at this quantile of the RTs, so that a few slow trials do not compress the others."""
NOTE_STYLE: style.Options = {"ha": "right", "va": "top", "size": 7, "color": style.NOTE_COLOR}


@style.styled
def create_response_time_figure(trials: pd.DataFrame, by: str) -> Figure:
    """Create a figure with the RT histograms of correct trials and of errors, with one panel per condition.

    Of more than six conditions, six are drawn, evenly spaced in rank from the first to the last.

    Parameters
    ----------
    trials
        One row per trial, with the columns `correct` (1 or 0), `rt_s` (seconds) and `by`. Rows with a missing value
        are excluded.
    by
        The column that defines the conditions.

    Returns
    -------
    Figure
        The new figure.

    Raises
    ------
    InputError
        If `trials` lacks one of the columns.
    """
    if missing_names := [name for name in (by, "correct", "rt_s") if name not in trials]:
        raise make_unknown_name_error("column", missing_names[0], trials.columns)
    trials = trials.dropna(subset=[by, "correct", "rt_s"])
    groups = list(trials.groupby(by))
    figure, axes = style.grid([*map(str, range(np.clip(len(groups), 1, MAX_PANELS)))])
    if not groups:
        axes["0"].text(0.5, 0.5, "No responses", ha="center", transform=axes["0"].transAxes)
        return figure
    bin_count = int(np.clip(np.sqrt(len(trials) / len(groups)), 5, 40))
    edges_s = np.histogram_bin_edges(trials["rt_s"].quantile([0, UPPER_QUANTILE]), bin_count)
    for ax, position in zip(axes.values(), np.linspace(0, len(groups) - 1, len(axes)), strict=True):
        level, rows = groups[round(position)]
        _draw_histograms(ax, rows, edges_s)
        value = style.truncate_label(f"{level:g}" if isinstance(level, float) else level)
        ax.set_title(f"{style.truncate_label(format_column_label(by), 22)}: {value}", size=8)
        ax.text(1, 1, style.format_sample_sizes(len(rows)), transform=ax.transAxes, **NOTE_STYLE)
    return figure


def _draw_histograms(ax: Axes, trials: pd.DataFrame, edges_s: np.ndarray) -> None:
    for correct, label, color in (1, "Correct", style.SPIKING_COLOR), (0, "Error", "black"):
        counts = np.histogram(trials["rt_s"][trials["correct"] == correct], edges_s)[0]
        patch = ax.stairs(counts / len(trials), edges_s, fill=bool(correct), color=color, linewidth=0.8 - 0.8 * correct)
        legends.add_figure_entry(ax, label, patch)
    ax.set(xlabel="RT (s)", ylabel="Proportion of trials", ymargin=0.15)
    ax.locator_params(nbins=5)
