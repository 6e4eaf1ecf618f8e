"""The figures of `fit` and `recover`: estimates, predictive quantiles, held-out errors and parameter recovery."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from snn_tb._utils.formatting import format_column_label, format_number
from snn_tb.plots import legends, series, style
from snn_tb.plots.style import DATA_COLOR, SPIKING_COLOR, Options

RIVAL_COLORS = style.COLORS[2:]
FLAG_COLOR = style.COLORS[4]
MAX_PANELS = 20
BAND_ALPHA = 0.22


@style.styled
def mark_in_sample(figure: Figure) -> None:
    """State below `figure` that it shows the data to which the model was fitted."""
    figure.supxlabel("In-sample: the parameters were fitted to these data", size=7, color=style.NOTE_COLOR)


@style.styled
def create_parameter_figure(parameters: pd.DataFrame) -> Figure:
    """Draw a panel per parameter, with each group's estimate and interval between the parameter's bounds."""
    figure, panels = _create_parameter_panels(parameters, 1.55)
    for ax, rows in panels:
        x, is_flagged = np.arange(len(rows)), (rows["at_bound"] | ~rows["identified"]).to_numpy()
        _draw_estimates(ax, x, rows, is_flagged, ("Estimate, 90 % CI", "At a bound or not identified"))
        for bound in rows["lower_bound"].iloc[0], rows["upper_bound"].iloc[0]:
            legends.add_figure_entry(
                ax, "Bound", ax.axhline(bound, color=style.NOTE_COLOR, linewidth=0.6, linestyle=":")
            )
        ticks = x[:: -(-len(x) // 5)] if len(x) > 1 else x[:0]
        series.set_category_ticks(ax, ticks, rows["group"].iloc[ticks].tolist()) if len(ticks) else ax.set_xticks([])
        ax.set_xlim(-0.7, len(x) - 0.3)
    if parameters["group"].nunique() > 1:
        figure.supxlabel("Group", size=8)
    return figure


@style.styled
def create_recovery_figure(table: pd.DataFrame, summaries: Sequence[Mapping[str, Any]]) -> Figure:
    """Draw a panel per parameter, with its estimates and intervals against its true values."""
    figure, panels = _create_parameter_panels(table, 1.75)
    for (ax, rows), summary in zip(panels, summaries, strict=False):
        bounds = rows[["lower_bound", "upper_bound"]].iloc[0].to_numpy(float)
        ax.plot(bounds, bounds, color=style.NOTE_COLOR, linewidth=0.6)
        labels = "90 % CI contains the true value", "90 % CI excludes it"
        _draw_estimates(ax, rows["true"].to_numpy(), rows, ~rows["covered"].to_numpy(), labels)
        ax.set_xlabel(f"r = {format_number(summary['r'], 2)}, coverage {100 * summary['coverage']:.0f} %", size=7)
        ax.locator_params("x", nbins=4)
    figure.supxlabel("True value", size=8)
    figure.supylabel("Estimate", size=8)
    return figure


@style.styled
def create_quantile_figure(table: pd.DataFrame, labels: Mapping[str, str], log: bool) -> Figure:
    """Draw the RT quantiles of the data and the models by condition, with a panel per outcome.

    Parameters
    ----------
    table
        The columns `data`, `low`, `high` and those of `labels`, indexed by outcome, quantile and condition.
    labels
        The legend's label for each model's column. The first is the protocol's own model.
    log
        Whether a numeric x axis is logarithmic.
    """
    figure, axes = style.panels([[*table.index.unique(0)]], 3.3, sharey=True)
    conditions = table.index.unique(-1).sort_values()
    for outcome, ax in axes.items():
        for rows, curve, _, _ in series.iter_curves(series.group_rows(table.loc[outcome], 1), "data", conditions):
            x = curve.index.to_numpy()
            band: Options = {"color": SPIKING_COLOR, "alpha": BAND_ALPHA, "linewidth": 0 if len(x) > 1 else 10}
            handle = ax.fill_between(x, rows["low"], rows["high"], **band)
            legends.add_figure_entry(ax, "Likelihood, 90 % predictive interval", handle)
            for index, (column, label) in enumerate(labels.items()):
                line: Options = {"color": _get_color(index), "linestyle": "--" if index else "-", "linewidth": 0.9}
                legends.add_figure_entry(ax, label, *ax.plot(x, rows[column], marker="_" * (len(x) == 1), **line))
            legends.add_figure_entry(ax, "Data", *ax.plot(x, curve, "o", color=DATA_COLOR, markersize=3))
        series.set_condition_ticks(
            ax, table.loc[outcome].index.unique(-1) if series.is_numeric(conditions) else conditions, log
        )
        ax.set_xlabel(format_column_label(table.index.names[-1]))
        ax.set_title({"correct": "Correct responses", "error": "Errors"}[outcome], size=8)
    figure.axes[0].set_ylabel("RT quantiles (s)")
    mark_in_sample(figure)
    return figure


@style.styled
def create_held_out_figure(by_split: pd.DataFrame, labels: Mapping[str, str]) -> Figure:
    """Draw each model's test RMSE over the split-half RMSE, by measure. The first of `labels` is the own model."""
    figure, axes = style.panels("a", 2.8)
    ax, width = axes["a"], 0.8 / len(labels)
    codes, names = pd.factorize(by_split["name"])
    for index, (name, label) in enumerate(labels.items()):
        ratios = by_split[f"rmse_{name}" if index else "rmse"] / by_split["ceiling"].where(by_split["ceiling"] > 0)
        offset, medians = (index + 0.5) * width - 0.4, ratios.groupby(codes).median()
        bars = ax.bar(medians.index + offset, medians, 0.9 * width, color=_get_color(index), alpha=0.45)
        ax.plot(codes + offset, ratios, ".", color=_get_color(index), markersize=3)
        legends.add_figure_entry(ax, style.truncate_label(label, 48), bars)
    legends.add_figure_entry(
        ax, "The training half", ax.axhline(1, color=style.NOTE_COLOR, linewidth=0.6, linestyle="--")
    )
    series.set_category_ticks(ax, np.arange(len(names)), [*map(format_column_label, names)])
    ax.set_ylabel("Held-out RMSE / split-half RMSE")
    return figure


def _get_color(model_index: int) -> str:
    return RIVAL_COLORS[(model_index - 1) % len(RIVAL_COLORS)] if model_index else SPIKING_COLOR


def _create_parameter_panels(table: pd.DataFrame, row_height: float) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """Create a titled panel for each of the first `MAX_PANELS` values of the column `name`."""
    groups = list(table.groupby("name", sort=False))[:MAX_PANELS]
    row_count = -(-len(groups) // 4)
    column_count = -(-len(groups) // row_count)
    cells = [str(index) if index < len(groups) else "." for index in range(row_count * column_count)]
    figure, axes = style.panels(
        np.reshape(cells, (row_count, -1)).tolist(), row_height * row_count + 0.7, letters=False
    )
    for ax, (name, rows) in zip(axes.values(), groups, strict=True):
        ax.set_title(style.truncate_label(name, 28), size=7)
        ax.locator_params("y", nbins=4, integer=bool((rows[["estimate", "low", "high"]] % 1 == 0).all(axis=None)))
    return figure, [(ax, rows) for ax, (_, rows) in zip(axes.values(), groups, strict=True)]


def _draw_estimates(ax: Axes, x: np.ndarray, rows: pd.DataFrame, is_flagged: np.ndarray, labels: Sequence[str]) -> None:
    for mask, color, marker, label in zip(
        (~is_flagged, is_flagged), (SPIKING_COLOR, FLAG_COLOR), "oD", labels, strict=True
    ):
        if mask.any():
            ax.vlines(x[mask], rows["low"][mask], rows["high"][mask], color, linewidth=0.7)
            markers = ax.plot(
                x[mask], rows["estimate"][mask], marker, color=color, markersize=3 if len(x) < 30 else 1.8
            )
            legends.add_figure_entry(ax, label, *markers)
