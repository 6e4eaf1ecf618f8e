"""Spike rasters, heat maps and peri-stimulus time histograms (PSTHs) of a run.

Times come from the run's cycles and trial durations, so cycles may differ in length and be separated by gaps.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from snn_tb._utils import validation
from snn_tb.data.run import Run
from snn_tb.data.spikes import Spikes
from snn_tb.errors import InputError
from snn_tb.measures.intervals import TAIL_PROBABILITY
from snn_tb.measures.rates import ensemble_rates
from snn_tb.plots import cycles, legends, style
from snn_tb.plots.style import COLORS, get_or_create_axes, styled

LAYER_COLORS = {"representation": "#333333", "index": COLORS[0], "interneurons": COLORS[1]}
OCCLUSION_COLOR = "#F5C99B"

MIN_ROW_COUNT, MAX_HEAT_MAP_ROWS = 5, 128
SPIKES_PER_PATH, MAX_VECTOR_SPIKES = 500, 100_000
TICK_LABEL_HEIGHT_PT = 8
SPIKE_WIDTH_PT, MIN_SPIKE_HEIGHT_PT = 0.6, 1.4
MAX_INK_COVERAGE = 0.3
"""Rasters subsample each ensemble's cells until spikes cover at most this fraction of a row during a burst."""


@styled
def stimulus(image: ArrayLike, visible: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """Draw a greyscale image, whose occluded pixels are filled with orange.

    Parameters
    ----------
    image
        A two-dimensional array. Larger values are darker.
    visible
        A boolean mask with the shape of `image`, false at occluded pixels. By default, all pixels are visible.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.
    """
    ax = get_or_create_axes(ax)
    ax.imshow(np.asarray(image), cmap="gray_r")
    if visible is not None:
        ax.imshow(np.where(np.asarray(visible, bool)[..., None], 0, to_rgba(OCCLUSION_COLOR)))
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(True)
    return ax


@styled
def raster(
    run: Run, layer: str = "index", trial: int = 0, ax: Axes | None = None, window_ms: tuple[float, float] | None = None
) -> Axes:
    """Draw the spike raster of one layer in one trial.

    The background shows the phases of a clocked circuit, or otherwise the cycles. Above the index layer, each cycle is
    annotated with its winner, outcome or action. If there are too many named ensembles to label, only the most active
    are drawn. If the spikes of all cells would merge, a subsample of each ensemble's cells is drawn. A note says so.

    Parameters
    ----------
    run
        A run on a spiking backend.
    layer
        The name of a recorded layer.
    trial
        The trial number, from 0.
    ax
        The axes to draw on. By default, those of a new figure.
    window_ms
        The start and the stop of the time axis, from the start of the trial. By default, the whole trial.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    InputError
        If `trial` is out of range, `layer` was not recorded in it, or `window_ms` is not an increasing pair of times.
    """
    spikes = _select_spikes(run, layer, trial)
    if window_ms is not None and not (np.shape(window_ms) == (2,) and -np.inf < window_ms[0] < window_ms[1] < np.inf):
        raise InputError(f"window_ms must be (start, stop) with start < stop, such as (0, 500), not {window_ms!r}.")
    ax, (start_ms, stop_ms) = get_or_create_axes(ax), window_ms or (0, 1000 * run.durations_s[trial])
    time_ms, ensemble_size = spikes.step * spikes.dt_s * 1000, spikes.cells_per_ensemble
    is_inside = (start_ms <= time_ms) & (time_ms <= stop_ms)
    time_ms, (ensemble, cell) = time_ms[is_inside], np.divmod(spikes.neuron[is_inside], ensemble_size)
    ax.set_xlim(start_ms, stop_ms)
    spike_counts = np.bincount(ensemble, minlength=len(spikes.ensembles))
    ensembles = _set_row_axis(ax, run, trial, layer, spikes.ensembles, spike_counts)
    row = np.searchsorted(ensembles, ensemble)
    width_pt, row_height_pt = style.get_size_pt(ax) / (1, np.ptp(ax.get_ylim()))
    x_pt = (time_ms - start_ms) * width_pt / (stop_ms - start_ms)
    stride = _compute_cell_stride(x_pt, ensemble, row_height_pt, ensemble_size)
    if layer == "representation" or layer in run.model.layers:
        # Closely spaced cells that fire regularly would form moiré patterns.
        stride = max(stride, math.ceil(ensemble_size / np.clip(row_height_pt // (1.5 * MIN_SPIKE_HEIGHT_PT), 1, 8)))
    is_drawn, cell_count = np.isin(ensemble, ensembles) & (cell % stride == 0), math.ceil(ensemble_size / stride)
    y = row + 0.5 + 0.85 * ((cell // stride + 0.5) / cell_count - 0.5)
    half_height = max(0.35 / cell_count, min(0.5, MIN_SPIKE_HEIGHT_PT / row_height_pt / 2))
    _draw_spikes(ax, time_ms[is_drawn], y[is_drawn], half_height, _get_layer_color(layer))
    if stride > 1:
        style.add_note(ax, f"{cell_count:,} of {ensemble_size:,} cells" + " per row" * (len(spikes.ensembles) > 1))
    if not len(time_ms):
        style.add_note(ax, "No spikes")
    cycles.draw_time_axis(ax, run, np.array([trial]), window_ms)
    return ax


@styled
def rate_map(run: Run, layer: str = "index", trial: int = 0, bin_ms: float = 10, ax: Axes | None = None) -> Axes:
    """Draw each ensemble's firing rate per cell in one trial as a heat map, in Hz.

    The rows and the annotations of the index layer are those of `raster`.

    Parameters
    ----------
    run
        A run on a spiking backend.
    layer
        The name of a recorded layer. For a representation of rate units, the recorded trace "rate" is drawn.
    trial
        The trial number, from 0.
    bin_ms
        The bin width in milliseconds. It is rounded to a whole number of time steps.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    InputError
        If `trial` is out of range, or if `layer` was not recorded in it.
    """
    ax = get_or_create_axes(ax)
    if layer == "representation" and run.parameters.get("circuit", {}).get("representation") == "rate":
        rates = _select_trace(run, "rate", trial)
    else:
        rates = _compute_psth(run, _select_spikes(run, layer, trial), bin_ms)
    labels = list(map(str, rates[rates.dims[0]].values))
    ax.set_xlim(0, 1000 * run.durations_s[trial])
    rates = rates[_set_row_axis(ax, run, trial, layer, labels, rates.values.sum(axis=1))]
    colormap = LinearSegmentedColormap.from_list(layer, ["white", _get_layer_color(layer)])
    _draw_heat_map(ax, rates, run.durations_s[trial], "Rate (Hz)", cmap=colormap, vmin=0, vmax=float(rates.max()) or 1)
    if not rates.any():
        style.add_note(ax, "No spikes")
    return ax


@styled
def state_map(run: Run, trial: int = 0, ax: Axes | None = None) -> Axes:
    """Draw the pre-activation q in one trial as a heat map, red for positive and blue for negative values.

    Parameters
    ----------
    run
        A run that recorded "q".
    trial
        The trial number, from 0.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    InputError
        If "q" was not recorded in `trial`.
    """
    ax, q = get_or_create_axes(ax), _select_trace(run, "q", trial)
    limit = float(abs(q).quantile(0.99)) or float(abs(q).max()) or 1
    _draw_heat_map(ax, q, run.durations_s[trial], "Value of q", cmap="RdBu_r", vmin=-limit, vmax=limit)
    _set_row_axis(ax, run, trial, "representation", [*map(str, range(len(q)))], np.zeros(len(q)))
    return ax


@styled
def histogram(
    run: Run,
    layer: str = "index",
    trials: Iterable[int] | None = None,
    ensembles: Sequence[str] | None = None,
    bin_ms: float = 5,
    ax: Axes | None = None,
) -> Axes:
    """Draw the peri-stimulus time histograms (PSTHs) of the five most active ensembles, in Hz per cell.

    Bands are the 95 % confidence intervals of the mean over trials, from Student's t.

    Trials are aligned at their start. The time axis spans the longest one, and a trial that has ended counts as
    silent. The background is shaded as in `raster`, unless the cycles of the trials may start at different times.

    Parameters
    ----------
    run
        A run on a spiking backend.
    layer
        The name of a recorded layer.
    trials
        The numbers of the trials to average. By default, all recorded trials.
    ensembles
        The names of the ensembles to select from. By default, all of the layer.
    bin_ms
        The bin width in milliseconds. It is rounded to a whole number of time steps.
    ax
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    InputError
        If a trial number is out of range, or if `layer` was recorded in none of `trials`.
    """
    ax, spikes = get_or_create_axes(ax), run.layer(layer)
    if trials is not None:
        spikes = spikes.of_trials(validation.validate_trial_indices("trials", trials, len(run.trials)))
    rates = _compute_psth(run, spikes, bin_ms)
    rates = rates if ensembles is None else rates.sel(ensemble=list(ensembles))
    top_rates = rates[np.argsort(-rates.sum("time_s").values, kind="stable")[:5]]
    edges_ms = np.append(rates["time_s"], run.durations_s[spikes.observed_trials].max()) * 1000
    lines = [
        ax.stairs(row, edges_ms, color=COLORS[rank], linestyle=style.LINE_STYLES[rank // 3], linewidth=1.2)
        for rank, row in enumerate(top_rates)
    ]
    margins = _compute_psth_margins(spikes, top_rates)
    for line, row, margin in zip(lines, top_rates.values, margins, strict=True):
        options: style.Options = {"color": line.get_edgecolor(), "alpha": 0.2, "linewidth": 0}
        ax.stairs(row + margin, edges_ms, baseline=np.maximum(row - margin, 0), fill=True, **options)
    title = f"{len(top_rates)} of {len(rates):,}" if len(rates) > len(top_rates) else ""
    legends.add_side_legend(ax, lines, top_rates["ensemble"].values, title)
    if not top_rates.any():
        style.add_note(ax, "No spikes")
    ax.set(ylabel="Rate (Hz)", ylim=(0, max(1, float((top_rates + margins).max()) * 1.05)))
    style.add_note(ax, style.format_sample_sizes(len(spikes.observed_trials)))
    cycles.draw_time_axis(ax, run, spikes.observed_trials)
    return ax


def _select_spikes(run: Run, layer: str, trial: int) -> Spikes:
    spikes = run.layer(layer).of_trials(np.array([validation.validate_integer("trial", trial, 0, len(run.trials) - 1)]))
    if not len(spikes.observed_trials):
        raise _make_unrecorded_trial_error(layer, trial)
    return spikes


def _select_trace(run: Run, name: str, trial: int) -> xr.DataArray:
    if trial not in run.trace(name)["trial"]:
        raise _make_unrecorded_trial_error(name, trial)
    return run.trace(name).sel(trial=trial).dropna("time_s").T


def _make_unrecorded_trial_error(name: str, trial: int) -> InputError:
    return InputError(f"{name!r} was not recorded in trial {trial}. Plot a recorded trial, or change record_trials.")


def _compute_psth(run: Run, spikes: Spikes, bin_ms: float) -> xr.DataArray:
    """Return the ensemble rates up to the end of the longest observed trial, in bins of whole time steps."""
    bin_s = max(1, round(bin_ms / (1000 * spikes.dt_s))) * spikes.dt_s
    return ensemble_rates(spikes, run.durations_s[spikes.observed_trials].max(initial=0), bin_s)


def _compute_psth_margins(spikes: Spikes, rates: xr.DataArray) -> np.ndarray:
    """Return the half-widths of the 95 % confidence intervals of `rates`, or zeros for a single trial."""
    trial_count, bin_count = len(spikes.observed_trials), rates.sizes["time_s"]
    if trial_count < 2:
        return np.zeros(rates.shape)
    first_steps, squared_counts = np.round(rates["time_s"].values / spikes.dt_s), np.zeros(rates.shape)
    for row, name in enumerate(rates["ensemble"].values):
        is_selected = spikes.ensemble == spikes.ensembles.index(name)
        bins = np.searchsorted(first_steps, spikes.step[is_selected], "right") - 1
        keys, counts = np.unique(spikes.trial[is_selected].astype(np.int64) * bin_count + bins, return_counts=True)
        squared_counts[row] = np.bincount(keys % bin_count, counts**2, bin_count)
    mean_squares = squared_counts / trial_count / (rates["width_s"].values * spikes.cells_per_ensemble) ** 2
    errors = np.sqrt(np.maximum(mean_squares - rates.values**2, 0) / (trial_count - 1))
    return stdtrit(trial_count - 1, 1 - TAIL_PROBABILITY) * errors


def _get_layer_color(layer: str) -> str:
    return LAYER_COLORS.get(layer, COLORS[2])


def _compute_cell_stride(x_pt: np.ndarray, ensemble: np.ndarray, row_height_pt: float, ensemble_size: int) -> int:
    """Return the stride over an ensemble's cells at which the spikes at `x_pt` cover at most `MAX_INK_COVERAGE`."""
    if not len(x_pt):
        return 1
    bin_width_pt = 12
    keys = ensemble.astype(np.int64) << 32 | (x_pt // bin_width_pt).astype(np.int64)
    counts = np.unique(keys, return_counts=True)[1]
    coverage = counts.max() * SPIKE_WIDTH_PT * min(MIN_SPIKE_HEIGHT_PT / row_height_pt, 1) / bin_width_pt
    return int(np.clip(math.ceil(coverage / MAX_INK_COVERAGE), 1, ensemble_size))


def _draw_spikes(ax: Axes, time_ms: np.ndarray, y: np.ndarray, half_height: float, color: str) -> None:
    """Draw a vertical stroke per spike. Strokes share paths, separated by NaN, since PDF output is slow per path."""
    strokes = np.stack([np.c_[time_ms, y + offset] for offset in (-half_height, half_height, np.nan)], axis=1)
    paths = [strokes[n : n + SPIKES_PER_PATH].reshape(-1, 2) for n in range(0, len(strokes), SPIKES_PER_PATH)]
    # Snapping to pixels would turn regular spike trains into moiré patterns.
    options: style.Options = {"color": color, "linewidth": SPIKE_WIDTH_PT, "snap": False}
    ax.add_collection(LineCollection(paths, rasterized=len(strokes) > MAX_VECTOR_SPIKES, **options), autolim=False)


def _set_row_axis(
    ax: Axes, run: Run, trial: int, layer: str, labels: Sequence[str], activity: np.ndarray
) -> np.ndarray:
    """Give each drawn ensemble one unit of the y axis, and return their sorted indices.

    Numbered ensembles are all drawn. Named ones are drawn only with their label, so the least active may be
    omitted. The index layer has the labels of the cycles above its rows, which requires the limits of the x axis.
    """
    header_pt = cycles.annotate_cycles(ax, run, trial) if layer == "index" else 0
    height_pt, ensembles = max(style.get_size_pt(ax)[1] - header_pt, header_pt), np.arange(len(labels))
    capacity = max(2, int(height_pt / TICK_LABEL_HEIGHT_PT))
    ax.tick_params("y", labelsize=7)
    if layer in run.model.layers or layer in ("index", "followers"):
        if len(labels) > capacity:
            row_count = min(capacity, max(int(np.count_nonzero(activity)), MIN_ROW_COUNT))
            ensembles = np.sort(np.argsort(-activity, kind="stable")[:row_count])
            shown_count = np.count_nonzero(activity[ensembles])
            kind = "most active" if np.count_nonzero(activity) > shown_count else "active"
            style.add_note(ax, f"{shown_count} {kind} of {len(labels):,}" if shown_count else "")
        style.set_tick_labels(ax.yaxis, [labels[ensemble] for ensemble in ensembles.tolist()], capacity, 0.5)
        borders = np.arange(len(ensembles)).repeat(3), np.tile([0, 1, np.nan], len(ensembles))
        ax.add_artist(Line2D(*borders[::-1], color="#D5D5D5", lw=0.3, zorder=1.5, transform=ax.get_yaxis_transform()))
        ax.set_ylabel("" if layer in run.model.layers else "Index")
    elif len(labels) == 1 and layer != "representation":
        ax.set(yticks=[], ylabel="Cells")
    else:
        style.set_tick_labels(ax.yaxis, labels, min(capacity * 2 // 3, 8 if layer == "representation" else 4), 0.5)
        ax.set_ylabel("Ensemble")
    ax.set_ylim(len(ensembles), -len(ensembles) * header_pt / height_pt)
    ax.spines["left"].set_bounds(0, len(ensembles))
    return ensembles


def _draw_heat_map(ax: Axes, values: xr.DataArray, duration_s: float, label: str, **options: Any) -> None:
    # A row under one pixel high can be invisible, so adjacent rows are pooled by their largest magnitude.
    first_rows = np.arange(0, len(values), math.ceil(len(values) / MAX_HEAT_MAP_ROWS))
    high, low = np.maximum.reduceat(values.values, first_rows), np.minimum.reduceat(values.values, first_rows)
    edges_ms, row_edges = np.append(values["time_s"], duration_s) * 1000, np.append(first_rows, len(values))
    mesh = ax.pcolormesh(edges_ms, row_edges, np.where(high >= -low, high, low), rasterized=True, **options)
    colorbar_ax = style.add_colorbar(ax, mesh, label)
    colorbar_ax.locator_params(nbins=3 if style.get_size_pt(ax)[1] > 45 else 1)
    colorbar_ax.tick_params(labelsize=7)
    colorbar_ax.yaxis.label.set_fontsize(7)
    ax.set(xlim=(0, edges_ms[-1]), xlabel="Time (ms)")
