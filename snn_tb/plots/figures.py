"""Complete figures that several protocols share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from numpy.typing import ArrayLike

from snn_tb._utils import validation
from snn_tb.data.run import Run
from snn_tb.measures.fidelity import outcome_table
from snn_tb.plots import activity, comparison, cycles, legends
from snn_tb.plots.scenes import scene_graph, scene_layout
from snn_tb.plots.style import SPIKING_COLOR, add_panel_letters, panels, styled, truncate_label

TITLES = {
    "representation": "Representation layer",
    "q": "Pre-activation q",
    "index": "Index layer",
    "followers": "Follower cells",
    "interneurons": "Interneurons",
    "hidden": "Hidden layer of the evolution network",
}
HEIGHTS = {"representation": 1.8, "q": 1.2, "index": 2.3, "followers": 1.5, "interneurons": 0.75, "hidden": 0.9}
"""The height of each layer's panel, in inches."""
MIN_INDEX_HEIGHT, MAX_INDEX_HEIGHT = 1.5, 5.8
MAX_MODEL_LAYERS = 8
MAX_RASTER_MS, DETAIL_MS, OVERVIEW_BIN_MS = 1400, 900, 25
"""A longer trial is drawn as rates in wide bins, with a raster of its middle, since its spikes would merge."""
DETAIL, PICTURES = 0, 1
"""The keys of the panels of that raster and of the stimulus. The keys of layers are strings."""


@styled
def raster_figure(run: Run, trial: int = 0, image: ArrayLike | None = None, visible: ArrayLike | None = None) -> Figure:
    """Create a figure of one trial, with a spike raster or heat map for each recorded layer.

    If the model has more than eight layers of its own, the first three and the last five are drawn. A trial longer
    than 1.4 s is drawn as firing rates, above a raster of the index layer in a window at its middle.

    Parameters
    ----------
    run
        A run on a spiking backend.
    trial
        The trial number, from 0.
    image
        A greyscale stimulus to draw to the left of the first panel.
    visible
        A boolean mask with the shape of `image`, false at occluded pixels. With it, the image is drawn both intact and
        occluded.

    Returns
    -------
    Figure
        The new figure.

    Raises
    ------
    InputError
        If `run` has no spikes, or if `trial` is out of range or was not recorded.
    """
    run.layer("index")  # raises InputError for a run without spikes
    heights = _compute_heights(run, trial)
    ratios = list(heights.values())
    if image is None:
        figure, axes = panels([[key] for key in heights], sum(ratios) + 1, height_ratios=ratios)
    else:
        mosaic = [[PICTURES, key] for key in heights]
        figure, axes = panels(mosaic, sum(ratios) + 1, letters=False, height_ratios=ratios, width_ratios=[1, 5.5])
        add_panel_letters([_draw_pictures(axes.pop(PICTURES), image, visible), *axes.values()])
    _draw_layers(run, trial, axes)
    return figure


def rasters(run: Run, caption: str, trial: int = 0, name: str = "raster") -> dict[str, tuple[Any, str]]:
    """Create the `raster_figure` of a run as an entry of `Result.figures`.

    Parameters
    ----------
    run
        A run on any backend.
    caption
        The figure's caption in the report.
    trial
        The trial number, from 0.
    name
        The entry's key, which is the stem of the figure's files.

    Returns
    -------
    dict
        `{name: (figure, caption)}`, or an empty dictionary if `run` has no spikes.

    Raises
    ------
    InputError
        If `run` has spikes, and `trial` is out of range or was not recorded.
    """
    return {name: (raster_figure(run, trial), caption)} if run.layers else {}


@styled
def scene_figure(
    run: Run, triples: pd.DataFrame, regions: pd.DataFrame, picture: ArrayLike | None = None, trial: int = 0
) -> Figure:
    """Create a figure with a scene's regions and scene graph, above the rasters of one trial.

    Parameters
    ----------
    run
        The run that produced `triples`. The rasters are omitted if it has no spikes.
    triples
        The triples of one trial, as for `scene_graph`.
    regions
        The bounding boxes, as for `scene_layout`.
    picture
        A greyscale image of the scene, with values from 0 to 1.
    trial
        The number of the trial whose rasters are drawn.

    Returns
    -------
    Figure
        The new figure.

    Raises
    ------
    InputError
        If `run` has spikes, and `trial` is out of range or was not recorded.
    """
    heights = _compute_heights(run, trial) if run.layers else {}
    heights |= {layer: 0.75 * heights[layer] for layer in heights.keys() & {"representation"}}
    mosaic, ratios = [["scene", "graph"], *([key] * 2 for key in heights)], [1.7, *heights.values()]
    figure, axes = panels(mosaic, sum(ratios) + 1, height_ratios=ratios, width_ratios=[1, 3])
    scene_layout(regions, picture, axes["scene"]).set(title="Scene", anchor="NW")
    scene_graph(triples, axes["graph"]).set_title("Scene graph")
    if heights:
        _draw_layers(run, trial, {key: axes[key] for key in heights})
    return figure


@styled
def picture_figure(rows: Mapping[str, Sequence[ArrayLike] | np.ndarray]) -> Figure:
    """Create a figure with labelled rows of greyscale images.

    Parameters
    ----------
    rows
        The images of each row, by the row's label. Pixel values run from 0 (white) to 1 (black).

    Returns
    -------
    Figure
        The new figure.
    """
    column_count = max(map(len, rows.values()))
    mosaic = [
        [f"{row} {column}" if column < len(images) else "." for column in range(column_count)]
        for row, images in enumerate(rows.values())
    ]
    figure, axes = panels(mosaic, 0.95 * len(rows), 0.9 * column_count + 0.3, letters=False)
    for row, (label, images) in enumerate(rows.items()):
        for column, image in enumerate(images):
            activity.stimulus(image, ax=axes[f"{row} {column}"]).images[0].set_clim(0, 1)
        axes[f"{row} 0"].set_ylabel(truncate_label(label, 13))
    return figure


@styled
def rate_figure(run: Run, trial: int = 0) -> Figure:
    """Create a figure with the `rate_map` of the index layer, and of the representation if it was recorded.

    Parameters
    ----------
    run
        A run on a spiking backend.
    trial
        The trial number, from 0.

    Returns
    -------
    Figure
        The new figure.

    Raises
    ------
    InputError
        If `run` has no spikes, or if `trial` is out of range or was not recorded.
    """
    layers = ["representation", "index"] if "representation" in _list_recorded_layers(run) else ["index"]
    figure, axes = panels([[layer] for layer in layers], 2.2 * len(layers) + 0.3, sharex=True)
    for layer, ax in axes.items():
        activity.rate_map(run, layer, trial, ax=ax).set_title(TITLES[layer])
        ax.label_outer()
    figure.align_ylabels()
    return figure


@styled
def histogram_figure(run: Run, domains: Sequence[str], trials: Iterable[int] | None = None) -> Figure:
    """Create a figure of the index layer's PSTHs, with one `histogram` per domain.

    Parameters
    ----------
    run
        A run on a spiking backend.
    domains
        The names of the domains.
    trials
        The numbers of the trials to average. By default, all recorded trials.

    Returns
    -------
    Figure
        The new figure.

    Raises
    ------
    InputError
        If `run` has no spikes, or if a trial number is out of range.
    """
    figure, axes = panels([[row] for row in range(len(domains))], 1.3 * len(domains) + 1, sharex=True)
    for domain, ax in zip(domains, axes.values(), strict=True):
        activity.histogram(run, "index", trials, run.program.model.domains[domain], ax=ax)
        ax.set_title(truncate_label(domain, 60))
        ax.label_outer()
    cycles.add_shading_legend(ax)
    legends.add_figure_entry(ax, "95 % CI", Patch(color=SPIKING_COLOR, alpha=0.2, linewidth=0))
    return figure


@styled
def probability_figure(run: Run, trials: Iterable[int] | None = None) -> Figure:
    """Create a figure with `probability_bars` and `probability_scatter` side by side.

    Parameters
    ----------
    run
        A run on any backend.
    trials
        The numbers of the trials to count. By default, all trials.

    Returns
    -------
    Figure
        The new figure.

    Raises
    ------
    InputError
        If the trials differ in their step arguments, or if a trial number is out of range.
    """
    figure, axes = panels("ab", 3, width_ratios=[3, 2])
    table = outcome_table(run, trials)
    comparison.draw_outcome_bars(run, table, axes["a"])
    comparison.draw_outcome_scatter(run, table, axes["b"])
    return figure


def _list_recorded_layers(run: Run) -> list[str]:
    """Return the keys of `TITLES` that `run` recorded. The trace "rate" counts as the representation."""
    names = {*run.layers, *("representation" if name == "rate" else name for name in run.traces)}
    return [layer for layer in TITLES if layer in names]


def _compute_heights(run: Run, trial: int) -> dict[Any, float]:
    """Return the height in inches of each layer's panel, and of the panel `DETAIL` if `trial` is long."""
    trial = validation.validate_integer("trial", trial, 0, len(run.trials) - 1)
    model_layers = list(run.model.layers) if "layers" in run.layers else []
    heights: dict[Any, float] = {
        layer: float(np.clip(0.25 + 0.125 * len(run.model.layers[layer].units), 0.55, 1.15))
        for layer in model_layers[:3] + model_layers[3 - MAX_MODEL_LAYERS :]
    }
    heights |= {layer: HEIGHTS[layer] for layer in _list_recorded_layers(run)}
    if model_layers:
        heights["index"] = MIN_INDEX_HEIGHT
    heights["index"] = min(heights["index"], 1.1 + 0.15 * len(run.program.model.labels))
    if 1000 * run.durations_s[trial] > MAX_RASTER_MS:
        winner_count = cycles.select_cycles(run, trial)["label"].nunique()
        heights[DETAIL] = min(1.6, heights["index"])
        heights["index"] = float(np.clip(1.1 + 0.165 * winner_count, 1.15 * heights["index"], MAX_INDEX_HEIGHT))
    return heights


def _draw_pictures(ax: Axes, image: ArrayLike, visible: ArrayLike | None) -> Axes:
    """Draw `image` at the top of `ax`, and below it the occluded image if there is a mask. Return the upper axes."""
    activity.stimulus(image, ax=ax).set(title="Stimulus" if visible is None else "Image", anchor="N")
    if visible is not None:
        activity.stimulus(image, visible, ax.inset_axes((0, -1.3, 1, 1))).set_title("Input")
        legends.add_figure_entry(ax, "Occluded", Patch(color=activity.OCCLUSION_COLOR))
    return ax


def _draw_layers(run: Run, trial: int, axes: dict[Any, Axes]) -> None:
    layer_axes = {layer: ax for layer, ax in axes.items() if layer != DETAIL}
    *_, bottom_ax = layer_axes.values()
    for layer, ax in layer_axes.items():
        is_state = layer == "q" and "q" in run.traces  # a layer of the model can be named "q" too
        if is_state:
            activity.state_map(run, trial, ax)
        elif DETAIL in axes:
            activity.rate_map(run, layer, trial, OVERVIEW_BIN_MS, ax)
        elif layer == "representation" and layer not in run.layers:
            activity.rate_map(run, layer, trial, ax=ax)
        else:
            activity.raster(run, layer, trial, ax)
        is_model_layer = layer in run.model.layers and not is_state
        ax.set_title(f"Layer {truncate_label(layer, 30)}" if is_model_layer else TITLES[layer])
        if ax is not bottom_ax:
            ax.set_xlabel("")
            ax.tick_params(labelbottom=False)
    if DETAIL in axes:
        _draw_detail(run, trial, axes["index"], axes[DETAIL])
    cycles.add_shading_legend(axes.get(DETAIL, bottom_ax))
    bottom_ax.figure.align_ylabels([ax for ax in axes.values() if ax.get_ylabel()])


def _draw_detail(run: Run, trial: int, overview_ax: Axes, ax: Axes) -> None:
    """Draw the index layer's raster in a window near the middle of the trial, and outline it in `overview_ax`."""
    middle_ms, starts_ms = 500 * run.durations_s[trial], cycles.select_cycles(run, trial)["start_ms"].to_numpy()
    start_ms = starts_ms[starts_ms <= middle_ms - DETAIL_MS / 4].max(initial=0)
    activity.raster(run, "index", trial, ax, (start_ms, start_ms + DETAIL_MS)).set_title(
        "Index spikes in the outlined window"
    )
    outline = Rectangle((start_ms, 0), DETAIL_MS, overview_ax.get_ylim()[0], fill=False, linewidth=0.7, linestyle="--")
    overview_ax.add_artist(outline).set_zorder(2)
