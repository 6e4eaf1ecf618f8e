"""Plots of a sweep's results along its grid, as the mean and the standard deviation over seeds."""

import itertools
import math
import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from snn_tb._utils.formatting import KEY_LABELS, SAMPLED_EXACT_LABEL, format_column_label
from snn_tb.errors import make_unknown_name_error
from snn_tb.plots import legends, style
from snn_tb.plots.style import COLORS, EXACT_COLOR, panels, styled, truncate_label

SEED = "seed"
MAX_COLUMNS, MAX_FACETS, MAX_LARGE_MARKERS, MAX_TICKS = 6, 12, 25, 8
MIN_LOG_RATIO = 16
"""The ratio of the largest to the smallest x value from which the axis can be logarithmic."""
MIN_RELATIVE_STEP, MAX_ORDINAL_LEVELS = 1 / 25, 12
"""Up to `MAX_ORDINAL_LEVELS` x values are spaced evenly if two differ by under `MIN_RELATIVE_STEP` of their range."""
MAX_LEGEND_WIDTH, MAX_AXIS_LABEL_WIDTH = 80, 28
"""In characters."""

FIDELITY_COLUMNS = ("tv", "several_winners", "no_winner")
METADATA_COLUMNS = {"floor", "floor_sd", "valid_trials", "unsettled", "trials", "logit_noise", "representation_cells"}
"""Columns that are plotted only on request."""


def find_reference_column(name: str, columns: Collection[str]) -> str | None:
    """Return the column with the exact model's value or the sampling floor of column `name`, if there is one."""
    special_name = re.sub(r"\btv$", "floor", name).replace("frequencies.", "exact_probabilities.")
    candidates = _replace_role(name, "exact"), special_name, f"exact_{name}"
    return next((candidate for candidate in candidates if candidate != name and candidate in columns), None)


def get_margin_column(name: str | None, columns: Collection[str]) -> str | None:
    """Return the column with the 95 % margins of the exact model's column `name`, if there is one."""
    margin_name = re.sub(r"(?<![^.])exact(?![^._])", "exact_margin", name or "", count=1)
    return margin_name if margin_name != name and margin_name in columns else None


def select_notable_columns(varies: Mapping[str, bool]) -> list[str]:
    """Select up to `MAX_COLUMNS` columns to plot by default.

    Parameters
    ----------
    varies
        For each column, whether it varies across the grid. Constant columns are selected only if no result varies.

    Returns
    -------
    list of str
        The protocol's columns, taken round-robin from its tables, followed by the fidelity columns.
    """
    references = {find(name, varies) for name in varies for find in (find_reference_column, get_margin_column)}
    results = [name for name in varies if name.removeprefix("result.") not in METADATA_COLUMNS]
    sampled_names = [name for name in results if "sampled" in name.split(".")]
    references |= {_replace_role(name, role) for name in sampled_names for role in ("sampled_margin", "n")}
    results = [name for name in results if name not in references]
    results = [name for name in results if varies[name]] or results
    columns_by_table: dict[str, list[str]] = {}
    for name in (name for name in results if name not in FIDELITY_COLUMNS):
        columns_by_table.setdefault(name.partition(".sampled")[0], []).append(name)
    interleaved = [name for names in itertools.zip_longest(*columns_by_table.values()) for name in names if name]
    fidelity = [name for name in FIDELITY_COLUMNS if name in results]
    return interleaved[: MAX_COLUMNS - len(fidelity)] + fidelity


@styled
def sweep_curves(table: pd.DataFrame, x: str, y: str, hue: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw one column of a sweep's table against another, as the mean and the standard deviation of replicates.

    Rows with equal `x` and `hue` are replicates. A marker is unfilled if some replicates have no value. The exact
    model's value or the sampling floor is dashed, with its 95 % confidence interval if it is sampled.

    Parameters
    ----------
    table
        The `table` of a sweep's result, with a row per grid point.
    x, y
        The names of the columns on the two axes.
    hue
        The name of a column whose values are drawn as separate series.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    InputError
        If `x`, `y` or `hue` is not a column of `table`.
    """
    if unknown_names := [name for name in (x, y, hue) if name is not None and name not in table]:
        raise make_unknown_name_error("column", unknown_names[0], table.columns)
    ax, levels, reference = style.get_or_create_axes(ax), _get_levels(table[x]), find_reference_column(y, table.columns)
    is_categorical, is_ordinal = not _is_numeric(table[x]), _is_ordinal(table[x])
    is_connected = not is_categorical and x != SEED and len(levels) > 1
    centers = np.arange(len(levels)) if is_categorical or is_ordinal else np.array(levels)
    colors = _assign_colors(table[hue]) if hue else {None: COLORS[0]}
    size = 3.5 if len(levels) <= MAX_LARGE_MARKERS and len(colors) <= len(COLORS) else 1.5
    for series_index, (level, color) in enumerate(colors.items()):
        groups = (table[table[hue].isin([level])] if hue else table).groupby(x, dropna=False)
        mean, sd = groups[y].mean().reindex(levels), groups[y].std().reindex(levels)
        positions = centers + 0.6 * ((series_index + 0.5) / len(colors) - 0.5) if is_categorical else centers
        if is_connected:
            ax.fill_between(positions, mean - sd, mean + sd, color=color, alpha=0.2, linewidth=0)
        if len(levels) <= MAX_LARGE_MARKERS:
            ax.vlines(positions, mean - sd, mean + sd, color, linewidth=0.8)
        marker: style.Options = {"color": color, "markersize": size}
        ax.plot(positions, mean, "o-" if is_connected else "o", label=_format_level(level), zorder=3, **marker)
        if (is_partial := groups[y].count().between(1, groups.size() - 1).reindex(levels, fill_value=False)).any():
            ax.plot(positions[is_partial], mean[is_partial], "o", mfc="white", zorder=4, gid="partial", **marker)
        if reference:
            exact, exact_color = groups[reference].mean().reindex(levels), color if hue else EXACT_COLOR
            ax.plot(positions, exact, "--" if is_connected else "_", color=exact_color, linewidth=0.9, markersize=9)
            if margin_column := _find_nonzero_margins(table, reference):
                # Only rows with different seeds are independent.
                seed_counts = groups[SEED].nunique() if SEED in table else 1
                mean_squares = groups[margin_column].agg(lambda values: (values**2).mean())
                margin = ((mean_squares / seed_counts) ** 0.5).reindex(levels)
                ax.vlines(positions, exact - margin, exact + margin, exact_color, lw=4, alpha=0.4, gid="margin")
    (_set_category_axis if is_categorical or is_ordinal else _set_numeric_axis)(ax, levels)
    if table[y].isna().all():
        ax.text(0.5, 0.5, "No values", ha="center", transform=ax.transAxes)
    ax.set_xlabel(_format_axis_label(x) + ("\n(not to scale)" if is_ordinal else ""))
    ax.set_ylabel(_format_axis_label(y) + ("\n(sampled)" if _find_nonzero_margins(table, y) else ""))
    if hue:
        handles = _create_hue_handles(table[hue])
        legends.add_side_legend(ax, handles, [handle.get_label() for handle in handles], format_column_label(hue))
    return ax


@styled
def sweep_figure(table: pd.DataFrame, grid: Sequence[str], columns: Sequence[str]) -> Figure:
    """Create a figure with the `sweep_curves` of several columns.

    Parameters
    ----------
    table
        The `table` of a sweep's result, with a row per grid point.
    grid
        The names of the grid's axes. Of those that vary, "seed" aside, the first is the x axis and the second is the
        colour. Each combination of the others is a facet, up to 12.
    columns
        The names of the columns to plot. Each has one panel per facet, up to 24 panels in total.

    Returns
    -------
    Figure
        The new figure.

    Raises
    ------
    InputError
        If a name in `columns` is not a column of `table`.
    """
    varied_axes = [name for name in grid if table[name].nunique(dropna=False) > 1]
    x, *other_axes = [name for name in varied_axes if name != SEED] or varied_axes or grid[:1]
    hue, facet_axes = next(iter(other_axes), None), other_axes[1:]
    all_facets = list(table.groupby(facet_axes, sort=False, dropna=False)) if facet_axes else [((), table)]
    facets = all_facets[:MAX_FACETS]
    columns = columns[: 2 * MAX_FACETS // len(facets)]
    if not (panel_count := len(columns) * len(facets)):
        figure, axes = panels("a", 1)
        axes["a"].set_axis_off()
        figure.suptitle("No grid point has finished.")
        return figure
    column_count = _count_columns(len(facets) if facet_axes else panel_count)
    mosaic = style.create_mosaic(range(panel_count), column_count)
    figure, axes = panels(mosaic, (2.1 if column_count > 1 and _is_numeric(table[x]) else 2.6) * len(mosaic) + 0.6)
    for panel_index, (y, (levels, rows)) in enumerate(itertools.product(columns, facets)):
        ax = sweep_curves(rows, x, y, hue, axes[panel_index])
        if hue:
            ax.get_legend().remove()  # type: ignore[union-attr]
        if facet_axes:
            titles = map("{} = {}".format, map(truncate_label, facet_axes), map(_format_level, levels))
            ax.set_title("\n".join(titles), size=7)
            if facet_index := panel_index % len(facets):
                ax.sharey(axes[panel_index - facet_index])
                ax.set_ylabel(ax.get_ylabel() if any(row[0] == panel_index for row in mosaic) else "")
            ax.autoscale(axis="y")
    if hue:
        handles, title = _create_hue_handles(table[hue]), _format_axis_label(hue)
        row_count = math.ceil(sum(8 + len(str(handle.get_label())) for handle in handles) / MAX_LEGEND_WIDTH)
        figure.legend(handles=handles, title=title, loc="outside lower center", ncols=-(-len(handles) // row_count))
    _add_figure_entries(axes[0], table, columns, table[SEED].nunique() if SEED in varied_axes and x != SEED else 0)
    if len(facets) < len(all_facets):
        legends.add_figure_entry(
            axes[0], f"The first {len(facets)} of {len(all_facets):,} facets", Line2D([], [], lw=0)
        )
    return figure


def _replace_role(name: str, role: str) -> str:
    """Replace the component "sampled" of a dotted column name by `role`."""
    return ".".join(role if part == "sampled" else part for part in name.split("."))


def _add_figure_entries(ax: Axes, table: pd.DataFrame, columns: Sequence[str], seed_count: int) -> None:
    """Add the markers and the reference lines of `sweep_figure` to the legend of the figure."""
    marker: style.Options = {"color": "black" if ax.figure.legends else COLORS[0], "marker": "o", "markersize": 3.5}
    if seed_count:
        legends.add_figure_entry(ax, f"Mean ± SD of {seed_count} seeds", Line2D([], [], **marker))
    if any(line.get_gid() == "partial" for other_ax in ax.figure.axes for line in other_ax.lines):
        legends.add_figure_entry(ax, "Some seeds have no value", Line2D([], [], mfc="white", ls="none", **marker))
    line = Line2D([], [], color=EXACT_COLOR, linestyle="--", linewidth=0.9)
    for reference in filter(None, (find_reference_column(y, table.columns) for y in columns)):
        if _find_nonzero_margins(table, reference):
            margin = Line2D([], [], color=EXACT_COLOR, alpha=0.4, marker="|", markersize=8, mew=4, linestyle="none")
            legends.add_figure_entry(ax, f"{SAMPLED_EXACT_LABEL}, 95 % CI", (margin, line))
        else:
            legends.add_figure_entry(ax, "Sampling floor" if reference.endswith("floor") else "Exact", line)


def _find_nonzero_margins(table: pd.DataFrame, name: str | None) -> str | None:
    """Return the margin column of column `name` if its values are sampled from the exact model."""
    column = get_margin_column(name, table.columns)
    return column if column and table[column][table[name].notna()].ne(0).any() else None


def _count_columns(panel_count: int) -> int:
    """Return the number of panels per row: up to three, and if possible a divisor of `panel_count`."""
    return next((count for count in (3, 2) if panel_count % count == 0), min(panel_count, 3))


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and bool(column.notna().all())


def _get_levels(column: pd.Series) -> list[Any]:
    return sorted(column.unique()) if _is_numeric(column) else list(column.unique())


def _is_logarithmic(levels: list[Any]) -> bool:
    steps = np.diff(levels)
    return bool(len(levels) > 2 and 0 < levels[0] <= levels[-1] / MIN_LOG_RATIO and steps[-1] > 3 * steps[0])


def _is_ordinal(column: pd.Series) -> bool:
    """Return whether numeric levels must be spaced evenly, since they would overlap on a linear axis."""
    levels = _get_levels(column)
    if not _is_numeric(column) or not 2 < len(levels) <= MAX_ORDINAL_LEVELS or _is_logarithmic(levels):
        return False
    return bool(np.diff(levels).min() < MIN_RELATIVE_STEP * (levels[-1] - levels[0]))


def _assign_colors(column: pd.Series) -> dict[Any, Any]:
    """Map each level to a colour of the palette, or of a sequential colour map if the palette is too short."""
    levels = _get_levels(column)
    colors = COLORS if len(levels) <= len(COLORS) else mpl.colormaps["viridis"](np.linspace(0, 0.9, len(levels)))
    return dict(zip(levels, colors, strict=False))


def _create_hue_handles(column: pd.Series) -> list[Line2D]:
    """Create legend handles for up to ten evenly spaced levels."""
    handles = [Line2D([], [], color=color, label=_format_level(key)) for key, color in _assign_colors(column).items()]
    return [handles[round(position)] for position in np.linspace(0, len(handles) - 1, min(len(handles), 10))]


def _set_category_axis(ax: Axes, levels: list[Any]) -> None:
    labels = [*map(_format_level, levels)]
    style.set_tick_labels(ax.xaxis, labels, 2 * MAX_TICKS)
    ax.set_xlim(-0.5, len(levels) - 0.5)
    if sum(len(label) + 2 for label in labels) > 30:
        for text in ax.get_xticklabels():
            text.set(rotation=35, ha="right", rotation_mode="anchor")


def _set_numeric_axis(ax: Axes, levels: list[Any]) -> None:
    ax.update_datalim([(levels[0], 0), (levels[-1], 0)], updatey=False)  # includes levels whose y is missing
    if _is_logarithmic(levels):
        ax.set_xscale("log")
        ticks = levels[:: math.ceil(len(levels) / MAX_TICKS)]
        ax.set_xticks(ticks, [f"{tick:.3g}" if tick < 1000 else f"{tick:g}" for tick in ticks])
        ax.xaxis.set_minor_locator(NullLocator())
    elif all(float(level).is_integer() for level in levels):
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.autoscale(axis="x")


def _format_level(level: Any) -> str:
    return truncate_label(f"{level:g}" if isinstance(level, float) else level)


def _format_axis_label(name: str) -> str:
    """Format a dotted column name. A dot between two digits is a decimal point."""
    key, *inner_keys = [part for part in re.split(r"(?<!\d)\.|\.(?!\d)", name) if part != "sampled"] or [name]
    suffix = ": " + ", ".join(inner_keys).replace("_", " ") if inner_keys else ""
    label = format_column_label(KEY_LABELS.get(name, key)) + suffix
    return textwrap.fill(label, MAX_AXIS_LABEL_WIDTH, max_lines=3, placeholder="…")
