"""Event-aligned spike counts, firing rates, peri-stimulus time histograms (PSTHs) and latencies.

*Counts* are a `DataArray` with the dimensions `unit`, `trial` and `time_s` (the start of a bin; `width_s` is its
length). They are NaN where a unit was not observed, and 0 where it was silent. Times are compared as integer
nanoseconds, so that rounding never moves a spike across a bin edge.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy
import xarray as xr
from numpy.typing import ArrayLike

from snn_tb._utils import resources
from snn_tb.data.recording import TICK_S, Recording
from snn_tb.errors import InputError
from snn_tb.measures._trial_bins import expand_ranges, get_event_times

type Window = tuple[float, float]


def aligned_counts(
    recording: Recording,
    window_s: Window,
    bin_s: float | None = None,
    event: str = "start_s",
    within_trials: bool = False,
) -> xr.DataArray:
    """Count spikes in half-open bins around an event of each trial.

    Parameters
    ----------
    recording
        The spikes and trials.
    window_s
        The start and stop of the window, in seconds from the event.
    bin_s
        The bin width in seconds. The last bin may be shorter. By default the window is one bin.
    event
        The column of `recording.trials` to align to.
    within_trials
        Whether bins that extend beyond their trial are NaN. Use it for a run, whose trials are concatenated in time.

    Returns
    -------
    xarray.DataArray
        Counts by `unit`, `trial` and `time_s`. A bin is NaN if the unit was not observed throughout it, or the trial
        lacks the event.

    Raises
    ------
    InputError
        If the event is unknown or has no times, the window or `bin_s` is not positive, or the counts do not fit in
        memory.
    """
    onsets, n_units = get_event_times(recording, event), len(recording.units)
    edges = _compute_bin_edges(window_s, bin_s, n_units * len(onsets))
    counts = np.empty((n_units, len(onsets), len(edges) - 1), np.float32)
    for position in range(n_units):
        trial, ticks = _align_train(recording.train(position), onsets, edges[0], edges[-1])
        flat_index = trial * counts.shape[2] + (ticks - edges[0]) // (edges[1] - edges[0])
        counts[position] = np.bincount(flat_index, minlength=counts[position].size).reshape(counts.shape[1:])
    counts[:, np.isnan(onsets)] = np.nan
    # Shrink each bin by half a tick, so that a bin that shares an edge with an interval counts as inside it.
    starts, stops = onsets[:, None] + (edges[:-1] + 0.5) * TICK_S, onsets[:, None] + (edges[1:] - 0.5) * TICK_S
    if within_trials:
        first, last = (recording.trials[[name]].to_numpy() for name in ("start_s", "stop_s"))
        counts[:, (starts < first) | (stops > last)] = np.nan
    for position, (first, last) in enumerate(observed_intervals(recording)):
        counts[position, stops > np.r_[-np.inf, last][np.searchsorted(first, starts, "right")]] = np.nan
    coordinates = {
        "unit": recording.units["unit"].to_numpy(),
        "trial": np.arange(len(onsets)),
        "time_s": edges[:-1] / round(1 / TICK_S),
        "width_s": ("time_s", np.diff(edges) / round(1 / TICK_S)),
    }
    return xr.DataArray(counts, coordinates, ("unit", "trial", "time_s"), "count")


def aligned_spikes(recording: Recording, window_s: Window, event: str = "start_s") -> pd.DataFrame:
    """List the spikes in a window around an event of each trial, as for a raster plot.

    Parameters
    ----------
    recording
        The spikes and trials.
    window_s
        The start and stop of the half-open window, in seconds from the event.
    event
        The column of `recording.trials` to align to.

    Returns
    -------
    pandas.DataFrame
        One row per spike and trial, with the columns `position` (the row in `recording.units`), `trial` and `time_s`
        (seconds from the event).

    Raises
    ------
    InputError
        If the event is unknown or has no times, or the window is empty.
    """
    onsets, (start, stop) = get_event_times(recording, event), _compute_bin_edges(window_s, None, 0)
    aligned = [_align_train(recording.train(position), onsets, start, stop) for position in range(len(recording.units))]
    trial, ticks = np.concatenate([np.empty((2, 0), int), *aligned], axis=1)
    position = np.repeat(np.arange(len(aligned)), [len(trials) for trials, _ in aligned])
    return pd.DataFrame({"position": position, "trial": trial, "time_s": ticks / round(1 / TICK_S)})


def observed_intervals(recording: Recording) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Iterate over the units' observation intervals. Yield nothing if `recording.observed` is None.

    Parameters
    ----------
    recording
        The recording.

    Yields
    ------
    tuple[numpy.ndarray, numpy.ndarray]
        One unit's start and stop times in seconds. Overlapping and adjacent intervals are merged.
    """
    for intervals in [] if recording.observed is None else recording.observation():
        yield intervals[:, 0], intervals[:, 1]


def mean_rates(recording: Recording) -> pd.Series:
    """Compute each unit's mean firing rate over its observation intervals.

    Parameters
    ----------
    recording
        The recording. If it has no observation intervals, the span of all spikes and trials is used.

    Returns
    -------
    pandas.Series
        The rate in Hz, by unit. It is NaN for a unit that was never observed.
    """
    spikes, seconds = np.zeros((2, len(recording.units)))
    for position, intervals in enumerate(recording.observation()):
        train, (starts, stops) = recording.train(position), intervals.T
        spikes[position] = (np.searchsorted(train, stops, "right") - np.searchsorted(train, starts)).sum()
        seconds[position] = (stops - starts).sum()
    return pd.Series(spikes / np.where(seconds > 0, seconds, np.nan), recording.units["unit"], name="rate_hz")


def window_counts(counts: xr.DataArray, window_s: Window | None = None) -> xr.DataArray:
    """Sum counts over the bins that start in a window.

    Parameters
    ----------
    counts
        The output of `aligned_counts`.
    window_s
        The start and stop of the window, in seconds from the event. The default is all bins.

    Returns
    -------
    xarray.DataArray
        Counts by `unit` and `trial`, NaN where any bin is. The coordinate `width_s` is the total width of the bins.

    Raises
    ------
    InputError
        If no bin starts in the window.
    """
    selected = _select_window(counts, window_s)
    return selected.sum("time_s", skipna=False).astype(float).assign_coords(width_s=selected["width_s"].sum())


def trial_rates(counts: xr.DataArray, window_s: Window | None = None) -> xr.DataArray:
    """Compute the firing rate in each trial, over the bins that start in a window.

    Parameters
    ----------
    counts
        The output of `aligned_counts`.
    window_s
        The start and stop of the window, in seconds from the event. The default is all bins.

    Returns
    -------
    xarray.DataArray
        Rates in Hz, by `unit` and `trial`.

    Raises
    ------
    InputError
        If no bin starts in the window.
    """
    summed = window_counts(counts, window_s)
    return (summed / summed["width_s"]).rename("rate_hz")


def histogram(counts: xr.DataArray, by: ArrayLike | None = None, level: float = 0.95) -> xr.Dataset:
    """Compute the PSTH, with Student's t confidence interval across trials.

    Parameters
    ----------
    counts
        The output of `aligned_counts`.
    by
        One label per trial. If it is given, the result has a dimension `condition`, and trials without a label are
        excluded.
    level
        The confidence level.

    Returns
    -------
    xarray.Dataset
        By `unit` and `time_s`: the mean `rate_hz`, the confidence limits `low` (at least 0) and `high` in Hz, and the
        number of observed `trials`.

    Raises
    ------
    InputError
        If `by` does not have one entry per trial, or all are missing.
    """
    if by is not None:
        codes, names = conditions(by, counts.sizes["trial"])
        parts = [histogram(counts.isel(trial=codes == code), None, level) for code in range(len(names))]
        return xr.concat(parts, pd.Index(names, name="condition"), coords="minimal", compat="override")
    counts = counts.transpose(..., "trial", "time_s")
    n, total, squares = np.zeros((3, *counts.shape[:-2], counts.shape[-1]))
    for unit in np.ndindex(counts.shape[:-2]):  # Per unit, since a copy of all counts may not fit in memory.
        is_observed = ~np.isnan(values := counts.values[unit])
        values = np.where(is_observed, values, 0.0).astype(float)
        n[unit], total[unit] = is_observed.sum(axis=0), values.sum(axis=0)
        squares[unit] = np.einsum("tb,tb->b", values, values)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean, sizes = total / n, np.unique(n)
        quantile = scipy.special.stdtrit(sizes - 1, (1 + level) / 2)[np.searchsorted(sizes, n)]
        margin = quantile * np.sqrt(np.maximum(squares / n - mean**2, 0) / (n - 1))
    rates = {"rate_hz": mean, "low": np.maximum(mean - margin, 0), "high": mean + margin}
    result = {name: values / counts["width_s"].values for name, values in rates.items()} | {"trials": n.astype(int)}
    dimensions = [name for name in counts.dims if name != "trial"]
    coordinates = {name: values for name, values in counts.coords.items() if "trial" not in values.dims}
    return xr.Dataset({name: (dimensions, values) for name, values in result.items()}, coordinates)


def smoothed(rates: xr.DataArray, sigma_s: float) -> xr.DataArray:
    """Smooth rates over time with a Gaussian kernel.

    The kernel is renormalised over the observed bins, so NaN bins and the edges do not bias the result.

    Parameters
    ----------
    rates
        Rates with the dimension `time_s` and the coordinate `width_s`, such as `rate_hz` of `histogram`.
    sigma_s
        The standard deviation of the kernel, in seconds.

    Returns
    -------
    xarray.DataArray
        The smoothed rates, NaN where `rates` is.
    """
    sigma, axis = sigma_s / float(rates["width_s"][0]), rates.get_axis_num("time_s")
    total, weight = (
        scipy.ndimage.gaussian_filter1d(values.values.astype(float), sigma, axis, mode="constant")
        for values in (rates.fillna(0), rates.notnull())
    )
    return rates.copy(data=total / np.where(rates.notnull(), weight, np.nan))


def latency(rates: xr.DataArray, window_s: Window | None = None, baseline: xr.DataArray | float = 0) -> xr.DataArray:
    """Compute the response latency as the time to half of the peak above baseline.

    Parameters
    ----------
    rates
        Rates in Hz with the dimension `time_s`. Smooth a noisy PSTH first.
    window_s
        The start and stop of the search window, in seconds from the event. The default is all bins.
    baseline
        The baseline rate in Hz: one value, or an array that broadcasts against `rates`.

    Returns
    -------
    xarray.DataArray
        The start in seconds of the first bin that reaches half of the peak. It is NaN if the rate never exceeds the
        baseline.

    Raises
    ------
    InputError
        If no bin starts in the window.
    """
    rise = _select_window(rates, window_s) - baseline
    peak = rise.max("time_s")
    return rise["time_s"].where((rise >= peak / 2) & (peak > 0)).min("time_s").rename("latency_s")


def conditions(labels: ArrayLike, n_trials: int) -> tuple[np.ndarray, pd.Index]:
    """Encode the trials' labels as integer codes.

    Parameters
    ----------
    labels
        One label per trial. Labels may be missing.
    n_trials
        The number of trials.

    Returns
    -------
    codes : numpy.ndarray
        Each trial's index in `names`, or -1 if its label is missing.
    names : pandas.Index
        The distinct labels, sorted.

    Raises
    ------
    InputError
        If `labels` does not have `n_trials` entries, or all are missing.
    """
    codes, names = pd.factorize(pd.Series(labels), sort=True)
    if len(codes) != n_trials or not len(names):
        raise InputError(f"There are {n_trials} trials and {(codes >= 0).sum()} labels. Give one label per trial.")
    return codes, names


def _compute_bin_edges(window_s: Window, bin_s: float | None, n_rows: int) -> np.ndarray:
    """Return the bin edges in ticks, after checking that `n_rows` rows of counts fit in memory."""
    start, stop = window_s
    width = stop - start if bin_s is None else bin_s
    if not (np.isfinite([start, stop, width]).all() and min(stop - start, width) >= TICK_S):
        raise InputError(f"window_s must end after its start, and bin_s must be above 0, not {window_s} and {bin_s}.")
    size = 4 * (n_rows + 2) * (stop - start) / width
    resources.require_memory({"counts": size}, "Use wider bins, a shorter window or fewer units.")
    first, last, step = (round(value / TICK_S) for value in (start, stop, width))
    # A width such as 1/30 s is not an integer number of ticks. Its rounding error must not create an extra bin.
    n_bins = int(np.ceil(round((stop - start) / width, 6)))
    return np.r_[first + max(step, -((first - last) // n_bins)) * np.arange(n_bins), last]


def _align_train(train: np.ndarray, onsets: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the trial of each spike in the window, and its time in ticks from the event. Windows may overlap."""
    first, last = (np.searchsorted(train, onsets + ticks * TICK_S) for ticks in (start - 1, stop + 1))
    trial, spike = expand_ranges(first, last - first)
    ticks = np.rint((train[spike] - onsets[trial]) / TICK_S).astype(np.int64)
    inside = (ticks >= start) & (ticks < stop)
    return trial[inside], ticks[inside]


def _select_window(values: xr.DataArray, window_s: Window | None) -> xr.DataArray:
    if window_s is None:
        return values
    starts = values["time_s"].values + TICK_S
    inside = np.flatnonzero((starts >= window_s[0]) & (starts < window_s[1]))
    if not len(inside):
        raise InputError(f"No bin starts in window_s = {window_s}. Use {starts[0]:.3f} to {starts[-1]:.3f} s.")
    return values.isel(time_s=slice(inside[0], inside[-1] + 1))
