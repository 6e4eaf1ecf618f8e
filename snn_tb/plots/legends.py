"""Legends. An entry that several panels use appears once, in a legend of the figure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.legend import Legend
from matplotlib.legend_handler import HandlerTuple
from matplotlib.lines import Line2D

from snn_tb.plots import style
from snn_tb.plots.style import Options, truncate_label

CHANCE_STYLE: Options = {"color": style.NOTE_COLOR, "linewidth": 0.7, "linestyle": (0, (4, 3))}
ENTRY_PADDING = 9
"""The width of a legend entry without its label, in characters."""
FONT_SIZE_PT = 7


@dataclass
class _LegendState:
    """The contents of a figure's two legends, which are rebuilt whenever a panel adds to them."""

    handles_by_label: dict[str, dict[type, Any]] = field(default_factory=dict)
    legend: Legend | None = None
    axes_by_series: dict[tuple[str, ...], Axes] = field(default_factory=dict)
    shared_series: tuple[str, ...] | None = None


@style.styled
def add_figure_entry(ax: Axes, label: str, handle: Any) -> None:
    """Add an entry to the legend above the figure of `ax`. A label shows one handle of each type, side by side.

    Parameters
    ----------
    ax
        Any axes of the figure.
    label
        The text of the entry.
    handle
        A Matplotlib artist, or a tuple of artists to superimpose.
    """
    figure, state = ax.figure, _get_state(ax.figure)
    handles_by_type = state.handles_by_label.setdefault(label, {})
    if type(handle) in handles_by_type:
        return
    handles_by_type[type(handle)] = handle
    if state.legend in figure.legends:
        state.legend.remove()
    labels = list(state.handles_by_label)
    handles: list[Any] = [_HandleRow(row.values()) for row in state.handles_by_label.values()]
    options: Options = {"handler_map": {_HandleRow: HandlerTuple(ndivide=None)}, "loc": "outside upper center"}
    state.legend = figure.legend(handles, labels, ncols=_count_columns(figure, labels), borderpad=0, **options)


def add_interval_entry(ax: Axes) -> None:
    """Add the entry for error bars to the legend of the figure."""
    add_figure_entry(ax, "95 % CI", Line2D([], [], color="black", marker="|", markersize=8, mew=0.8, linestyle="none"))


def add_chance_line(ax: Axes, chance: float | None, is_vertical: bool = False) -> None:
    """Draw a dashed line at the chance level, unless it is None, and add it to the legend of the figure."""
    if chance is not None:
        line = (ax.axvline if is_vertical else ax.axhline)(chance, zorder=1.8, gid="chance", **CHANCE_STYLE)
        add_figure_entry(ax, "Chance", line)


def add_side_legend(ax: Axes, handles: Sequence[Any], labels: Iterable[Any], title: str = "") -> None:
    """Add a legend to the right of `ax`. Unlike `Axes.legend`, this also shows labels that start with "_"."""
    spacing: Options = {"handlelength": 1.6, "handletextpad": 0.5, "labelspacing": 0.35, "borderpad": 0}
    position: Options = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
    legend = ax.legend(handles, [" "] * len(handles), title=truncate_label(title), **position, **spacing)
    _set_labels(legend, [truncate_label(label, style.get_max_label_width(ax) + 2) for label in labels])


def add_series_legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], title: str) -> None:
    """Add the legend of the series in `ax`.

    It is beside `ax`, unless another panel has the same series or `ax` is a third of a figure wide or less. The first
    such legend moves below the figure, and serves all panels with these series.
    """
    figure, state, key = ax.figure, _get_state(ax.figure), (title, *labels)
    first_ax = state.axes_by_series.setdefault(key, ax)
    is_narrow = ax.get_position().width < 0.3
    if state.shared_series is None and (first_ax is not ax or is_narrow):
        state.shared_series = key
        if legend := first_ax.get_legend():
            legend.remove()
        texts = [truncate_label(label) for label in labels]
        options: Options = {"loc": "outside lower center", "ncols": _count_columns(figure, texts), "borderpad": 0}
        _set_labels(figure.legend(handles, [" "] * len(texts), title=truncate_label(title, 60), **options), texts)
    elif key != state.shared_series:
        add_side_legend(ax, handles, labels, title)


class _HandleRow(tuple[Any, ...]):
    """Handles that are drawn side by side. Those of a plain tuple are superimposed."""


def _get_state(figure: Figure | SubFigure) -> _LegendState:
    return vars(figure).setdefault("_snn_tb_legend_state", _LegendState())


def _count_columns(figure: Figure | SubFigure, labels: Sequence[str]) -> int:
    """Return the largest number of legend columns that fit the width of `figure` for any order of `labels`."""
    capacity = figure.bbox.width * 72 / figure.dpi / (style.CHAR_WIDTH_EM * FONT_SIZE_PT)
    widths = sorted((style.measure_text(label) + ENTRY_PADDING for label in labels), reverse=True)
    return max(1, sum(sum(widths[: count + 1]) <= capacity for count in range(len(widths))))


def _set_labels(legend: Legend, labels: Sequence[str]) -> None:
    for text, label in zip(legend.texts, labels, strict=True):
        text.set_text(label)
