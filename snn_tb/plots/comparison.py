"""Plots that compare a run's samples with the exact model."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike
from scipy.special import bdtrik

from snn_tb._utils.formatting import SAMPLED_EXACT_LABEL, format_column_label
from snn_tb.data.run import Run
from snn_tb.measures.fidelity import outcome_table
from snn_tb.measures.intervals import compute_proportion_interval
from snn_tb.plots import legends, series, style
from snn_tb.plots.style import EXACT_COLOR, SPIKING_COLOR, Options, get_or_create_axes, styled, truncate_label

MAX_OUTCOMES, MAX_BAR_PAIRS = 10, 16
MAX_LARGE_MARKERS = 40
MAX_VECTOR_POINTS = 5000
"""A scatter plot with more points is rasterised in a PDF."""
NULL_BAND_LABEL = "95 % range of exact samples"
EXACT_LINE_COLOR = "#777777"
ERROR_BAR_STYLE = {"elinewidth": 0.8, "capsize": 1.8, "capthick": 0.8}
"""Without caps, a short error bar before its value label would look like a minus sign."""


def get_sampler_label(run: Run) -> str:
    """Return the legend label of the values that `run` sampled."""
    return "Exact samples" if run.parameters["backend"] == "exact" else "Spikes"


def compute_binomial_interval(probability: ArrayLike, trial_count: int) -> np.ndarray:
    """Return the 2.5 % and 97.5 % quantiles of the relative frequency in `trial_count` trials, as two rows."""
    p = np.clip(np.asarray(probability, float), 0, 1)
    counts = np.ceil(bdtrik([[0.025], [0.975]], trial_count, p))  # avoids the slow import of scipy.stats
    return np.where((p == 0) | (p == 1), p, np.nan_to_num(counts) / trial_count)


@styled
def paired_bars(
    run: Run,
    names: Sequence[str],
    exact: ArrayLike,
    measured: ArrayLike,
    trials: int = 0,
    ax: Axes | None = None,
    exact_margin: ArrayLike | None = None,
    chance: float | None = None,
) -> Axes:
    """Draw a pair of vertical bars per category: the exact model's proportion and the measured one.

    Of more than 16 categories, those with the largest exact magnitudes are drawn.

    Parameters
    ----------
    run
        The run that produced the values. Its backend determines their label.
    names
        The label of each category.
    exact, measured
        The exact model's value and the run's value in each category.
    trials
        The number of trials. If positive, each measured bar shows its 95 % Clopper-Pearson interval.
    ax
        The axes to draw on. By default, those of a new figure.
    exact_margin
        The half-widths of the 95 % confidence intervals of `exact`, if it was sampled from the exact model.
    chance
        The chance level, which is drawn as a dashed line.

    Returns
    -------
    Axes
        The axes that were drawn on.
    """
    ax = get_or_create_axes(ax)
    selected = _select_largest(ax, exact)
    x, exact, measured = np.arange(len(selected)), np.asarray(exact)[selected], np.asarray(measured)[selected]
    margins = None if exact_margin is None else np.asarray(exact_margin, float)[selected]
    errors = abs(compute_proportion_interval(measured, trials) - measured) if trials else None
    containers = _draw_bar_pairs(ax, run, "y", (exact, margins), (measured, errors))
    if 0.36 * style.get_size_pt(ax)[0] > len(x) * len("0.000") * style.CHAR_WIDTH_EM * 7:
        for bars in containers:
            ax.bar_label(bars, fmt="%.3f" if len(x) <= 4 else "%.2f", padding=1.5, size=7)
        ax.set_ymargin(0.1)
    series.set_category_ticks(ax, x, [str(name) for name in np.array(names, object)[selected]])
    legends.add_chance_line(ax, chance)
    style.add_note(ax, style.format_sample_sizes(trials))
    return ax


@styled
def measured_bars(
    run: Run, table: pd.DataFrame, quantity: str, ax: Axes | None = None, chance: float | None = None
) -> Axes:
    """Draw a pair of horizontal bars per row of a table: the exact model's value and the sampled one.

    Of more than 16 rows, those with the largest exact magnitudes are drawn.

    Parameters
    ----------
    run
        The run that produced the values. Its backend determines their label.
    table
        A table from `Experiment.measure`, with the columns `sampled` and `exact`. The optional columns
        `sampled_margin` and `exact_margin` have the half-widths of their 95 % confidence intervals, and `n` the numbers
        of trials.
    quantity
        The label of the x axis, with its unit.
    ax
        The axes to draw on. By default, those of a new figure.
    chance
        The chance level, which is drawn as a dashed line.

    Returns
    -------
    Axes
        The axes that were drawn on.
    """
    ax = get_or_create_axes(ax, max(2.6, 0.8 + 0.28 * min(len(table), MAX_BAR_PAIRS)))
    table = table.iloc[_select_largest(ax, table["exact"])]
    y, row_height_pt = np.arange(len(table)), style.get_size_pt(ax)[1] / max(len(table), 1)
    pairs = [(table[column], table.get(f"{column}_margin")) for column in ("exact", "sampled")]
    for bars in _draw_bar_pairs(ax, run, "x", *pairs):
        if row_height_pt > 15:
            ax.bar_label(bars, fmt="{:z.2f}", padding=2, size=min(7, 0.38 * row_height_pt))
    fit_label, max_width = style.wrap_label if row_height_pt > 19 else truncate_label, style.get_max_label_width(ax) + 2
    labels = [fit_label(", ".join(map(str, key)) if isinstance(key, tuple) else key, max_width) for key in table.index]
    ax.set_yticks(y, labels, parse_math=False, size=8 if row_height_pt > 12 else 7)
    ax.set(xlabel=quantity, xmargin=0.17, ylim=(len(table) - 0.4, -0.6))
    if not (table[["sampled", "exact"]] < 0).any(axis=None):
        ax.set_xlim(left=0)
    legends.add_chance_line(ax, chance, is_vertical=True)
    # A label at the right end of the axis could extend past the figure.
    (left, right), ticks = ax.get_xlim(), ax.get_xticks()
    ax.set_xticks(ticks[(ticks >= left) & (ticks <= right - 0.06 * (right - left))])
    style.add_note(ax, style.format_sample_sizes(table.get("n", [])))
    return ax


@styled
def measured_curves(
    run: Run, table: pd.DataFrame, ylabel: str, ax: Axes | None = None, log: bool = False, chance: float | None = None
) -> Axes:
    """Draw a table's exact values as lines and its sampled values as markers.

    The last index level is the x axis, and each combination of the other levels is one series. A column `formula` is
    drawn as a dotted line.

    Parameters
    ----------
    run
        The run that produced the values. Its backend determines their label.
    table
        A table from `Experiment.measure`, with the columns `sampled` and `exact`. The optional columns
        `sampled_margin` and `exact_margin` have the half-widths of their 95 % confidence intervals, and `n` the numbers
        of trials.
    ylabel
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
    ax, levels, conditions = get_or_create_axes(ax), table.index.names, table.index.unique(-1)
    groups, handles = series.group_rows(table, len(levels) - 1), []
    _add_curve_entries(ax, run, table)
    for rows, curve, marker, line_style in series.iter_curves(groups, "exact", conditions):
        color = marker["color"] if len(groups) > 1 else EXACT_LINE_COLOR
        line = {"color": color, "linewidth": 0.9, "zorder": marker["zorder"] - 0.4}
        is_connected = len(curve) != 1 and series.is_numeric(conditions)
        if is_connected:
            ax.plot(curve.index, curve, linestyle=line_style, **line)
        else:
            ax.plot(curve.index, curve, "_", markersize=np.clip(200 / max(len(conditions), 1), 3, 14), **line)
        if (bounds := _get_bounds(rows, "exact")) and is_connected:
            ax.fill_between(curve.index, *bounds, color=color, alpha=0.18, linewidth=0)
        elif bounds:
            ax.vlines(curve.index, *bounds, color, linewidth=5, alpha=0.25)
        if bounds := _get_bounds(rows, "sampled"):
            ax.vlines(curve.index, *bounds, marker["color"], linewidth=0.8, zorder=marker["zorder"])
        marker["markersize"] /= 2 if len(curve) > MAX_LARGE_MARKERS else 1
        handles += ax.plot(curve.index, rows["sampled"], clip_on=False, in_layout=False, **marker)
        if "formula" in rows:
            ax.plot(curve.index, rows["formula"], linestyle=":", **line)
    ax.set_xlabel(format_column_label(levels[-1]))
    style.set_ylabel(ax, ylabel)
    series.set_condition_ticks(ax, conditions, log)
    legends.add_chance_line(ax, chance)
    style.add_note(ax, style.format_sample_sizes(table.get("n", [])))
    if len(groups) > 1:
        series.add_legend(ax, handles, groups, levels[0])
    return ax


@styled
def measured_scatter(run: Run, table: pd.DataFrame, quantity: str, ax: Axes | None = None) -> Axes:
    """Draw a table's sampled values against its exact values, with one series per value of the first index level.

    Parameters
    ----------
    run
        The run that produced the values. Its backend determines their label.
    table
        A table from `Experiment.measure`, with the columns `sampled` and `exact`. The optional columns
        `sampled_margin` and `exact_margin` have the half-widths of their 95 % confidence intervals, and `n` the numbers
        of trials.
    quantity
        The name of the quantity, for both axis labels.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.
    """
    ax, groups, handles = get_or_create_axes(ax), series.group_rows(table, 1), []
    ax.axline((0, 0), slope=1, color="black", linewidth=0.6)
    for (_, rows), marker in zip(groups, series.iter_marker_options(len(groups)), strict=True):
        marker |= {"markersize": 0.75 * marker["markersize"], "rasterized": len(rows) > MAX_VECTOR_POINTS}
        handles += ax.plot(rows["exact"], rows["sampled"], **marker)
        for column, other_column, draw_lines in ("exact", "sampled", ax.hlines), ("sampled", "exact", ax.vlines):
            if bounds := _get_bounds(rows, column):
                draw_lines(rows[other_column], *bounds, marker["color"], lw=0.6, rasterized=marker["rasterized"])
                legends.add_interval_entry(ax)
    exact_label = _get_exact_label(table.get("exact_margin")).lower()
    style.add_note(ax, style.format_sample_sizes(table.get("n", [])))
    ax.set(xlabel=f"{quantity}: {exact_label}", ylabel=f"{quantity}: {get_sampler_label(run).lower()}")
    series.add_legend(ax, handles, groups, table.index.names[0])
    return ax


@styled
def probability_bars(run: Run, trials: Iterable[int] | None = None, ax: Axes | None = None) -> Axes:
    """Draw the exact probability and the sampled frequency of the ten most probable label sequences as bars.

    Parameters
    ----------
    run
        A run on any backend.
    trials
        The numbers of the trials to count. By default, all trials.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    InputError
        If the trials differ in their step arguments, or if a trial number is out of range.
    """
    return draw_outcome_bars(run, outcome_table(run, trials), get_or_create_axes(ax))


@styled
def probability_scatter(run: Run, trials: Iterable[int] | None = None, ax: Axes | None = None) -> Axes:
    """Draw the sampled frequency against the exact probability of every label sequence, on square-root axes.

    Parameters
    ----------
    run
        A run on any backend.
    trials
        The numbers of the trials to count. By default, all trials.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    InputError
        If the trials differ in their step arguments, or if a trial number is out of range.
    """
    return draw_outcome_scatter(run, outcome_table(run, trials), get_or_create_axes(ax))


def draw_outcome_bars(run: Run, table: pd.DataFrame, ax: Axes) -> Axes:
    """Draw `probability_bars` from an `outcome_table`."""
    # Columns are selected by position, since a domain can be named "probability", "count" or "frequency".
    sequences, (probability, count, frequency) = table.iloc[:, :-3], table.iloc[:, -3:].to_numpy(float).T
    top_rows = np.argsort(-probability, kind="stable")[:MAX_OUTCOMES]
    max_width = max(7, 23 // max(sequences.shape[1], 1))
    names = [", ".join(truncate_label(label, max_width) for label in sequences.iloc[row].dropna()) for row in top_rows]
    paired_bars(run, names, probability[top_rows], frequency[top_rows], int(count.sum()), ax)
    suffix = f" (the {MAX_OUTCOMES} most probable of {len(table):,})" if len(table) > MAX_OUTCOMES else ""
    ax.set(ylabel="Probability", xlabel=("Label" if sequences.shape[1] == 1 else "Label sequence") + suffix)
    if not count.any():
        ax.set_ylim(0, 1.3 * probability.max())
        ax.text(0.5, 0.97, "No trial had a winner in every cycle", ha="center", va="top", transform=ax.transAxes)
    return ax


def draw_outcome_scatter(run: Run, table: pd.DataFrame, ax: Axes) -> Axes:
    """Draw `probability_scatter` from an `outcome_table`."""
    probability, count, frequency = table.iloc[:, -3:].to_numpy(float).T
    limit = min(1, 1.25 * max(probability.max(), frequency.max()))
    diagonal = np.linspace(0, np.sqrt(limit), 200) ** 2
    ax.plot(diagonal, diagonal, color="black", linewidth=0.6)
    if count.any():
        low, high = compute_binomial_interval(diagonal, int(count.sum()))
        band = ax.fill_between(diagonal, low, high, color=EXACT_COLOR, alpha=0.5, lw=0)
        marker: Options = {"markersize": 3 if len(table) < 200 else 1.5, "color": SPIKING_COLOR, "clip_on": False}
        marker |= {"rasterized": len(table) > MAX_VECTOR_POINTS, "in_layout": False}
        legends.add_figure_entry(ax, get_sampler_label(run), *ax.plot(probability, frequency, "o", **marker))
        legends.add_figure_entry(ax, NULL_BAND_LABEL, band)
    else:
        ax.text(0.05, 0.97, "No samples", va="top", transform=ax.transAxes)
    ticks = [tick for fraction in (0, 0.06, 0.3, 0.8) if (tick := float(f"{limit * fraction:.1g}")) <= limit]
    for set_scale, axis in (ax.set_xscale, ax.xaxis), (ax.set_yscale, ax.yaxis):
        set_scale("function", functions=(lambda x: np.sqrt(np.maximum(x, 0)), np.square))
        axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set(xlim=(0, limit), ylim=(0, limit), xlabel="Exact probability", ylabel="Sampled frequency")
    style.add_note(ax, style.format_sample_sizes(count.sum()))
    style.add_note(ax, "square-root axes")
    return ax


def _is_sampled(margins: ArrayLike | None) -> bool:
    """Return whether values with these margins are sampled. NaN is the margin of a sampled value too."""
    return margins is not None and bool(np.any(np.asarray(margins, float) != 0))


def _get_exact_label(margins: ArrayLike | None) -> str:
    return SAMPLED_EXACT_LABEL if _is_sampled(margins) else "Exact"


def _has_error_bars(margins: ArrayLike | None) -> bool:
    return margins is not None and bool(np.any(np.asarray(margins, float) > 0))


def _get_bounds(table: pd.DataFrame, column: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the lower and upper confidence bounds of `column`, or None if it has no positive margin."""
    if not _has_error_bars(margins := table.get(f"{column}_margin")):
        return None
    return (table[column] - margins).to_numpy(float), (table[column] + margins).to_numpy(float)


def _get_bar_errors(values: np.ndarray, errors: ArrayLike) -> np.ndarray:
    """Return the lengths of the lower and upper error bars. That of a proportion of 1 does not extend above 1."""
    lower, upper = np.broadcast_to(np.nan_to_num(np.asarray(errors, float)), (2, len(values)))
    return np.stack([lower, np.where((values == 1) & ~np.any((values < 0) | (values > 1)), 0, upper)])


def _draw_bar_pairs(ax: Axes, run: Run, axis: str, exact: tuple[Any, Any], sampled: tuple[Any, Any]) -> list[Any]:
    """Draw bars along the axis "x" or "y", and return their containers. Each tuple has the values and their errors."""
    containers, labels = [], (_get_exact_label(exact[1]), get_sampler_label(run))
    for (values, errors), offset, color, label in zip(
        (exact, sampled), (-0.2, 0.2), (EXACT_COLOR, SPIKING_COLOR), labels, strict=True
    ):
        options: Options = {"color": color, "error_kw": dict(ERROR_BAR_STYLE)}
        options[f"{axis}err"] = _get_bar_errors(np.asarray(values, float), errors) if _has_error_bars(errors) else None
        containers.append((ax.bar if axis == "y" else ax.barh)(np.arange(len(values)) + offset, values, 0.4, **options))
        legends.add_figure_entry(ax, label, Patch(color=color, linewidth=0))
    if _has_error_bars(exact[1]) or _has_error_bars(sampled[1]):
        legends.add_interval_entry(ax)
    return containers


def _add_curve_entries(ax: Axes, run: Run, table: pd.DataFrame) -> None:
    """Add the lines, markers and intervals of `measured_curves` to the legend of the figure."""
    line = Line2D([], [], color=EXACT_LINE_COLOR, linewidth=0.9)
    band = Patch(color=EXACT_LINE_COLOR, alpha=0.18, linewidth=0)
    exact_handle = (band, line) if _get_bounds(table, "exact") else line
    legends.add_figure_entry(ax, _get_exact_label(table.get("exact_margin")), exact_handle)
    legends.add_figure_entry(ax, get_sampler_label(run), Line2D([], [], **next(series.iter_marker_options(1))))
    if _get_bounds(table, "exact") or _get_bounds(table, "sampled"):
        legends.add_interval_entry(ax)
    if "formula" in table:
        legends.add_figure_entry(ax, "Formula", Line2D([], [], color=EXACT_LINE_COLOR, linewidth=0.9, linestyle=":"))


def _select_largest(ax: Axes, values: ArrayLike) -> np.ndarray:
    """Return the sorted positions of the `MAX_BAR_PAIRS` largest magnitudes, and note on `ax` if any are omitted."""
    magnitudes = np.abs(np.asarray(values, float))
    if len(magnitudes) > MAX_BAR_PAIRS:
        style.add_note(ax, f"The {MAX_BAR_PAIRS} largest of {len(magnitudes):,}")
    return np.sort(np.argsort(-magnitudes, kind="stable")[:MAX_BAR_PAIRS])
