"""Power spectra of traces and spike trains, by Welch's method within each trial."""

from collections.abc import Iterable

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from snn_tb.data.recording import Recording
from snn_tb.errors import InputError
from snn_tb.measures._trial_bins import TrialBins
from snn_tb.measures._welch import Segments, compute_power, validate_trace
from snn_tb.measures.histograms import Window
from snn_tb.measures.intervals import TAIL_PROBABILITY


def compute_trace_spectrum(trace: xr.DataArray, segment_s: float) -> xr.Dataset:
    """Compute the one-sided power spectral density of a trace, averaged over trials.

    Parameters
    ----------
    trace
        Values by `trial`, `time_s` and `unit`, from `Run.trace` or `fields.split_field`. Select trials or a time
        window with `trace.sel`. A segment that contains NaN is excluded.
    segment_s
        The length of a segment in seconds, whose inverse is the frequency resolution. Shorter trials are excluded.

    Returns
    -------
    xarray.Dataset
        By `unit` and `frequency_hz`: the mean `power` in the trace's unit squared per Hz, and Student's t 95 %
        confidence limits `low` and `high` across trials. By `unit`: the number of `trials`, which have equal weight.

    Raises
    ------
    InputError
        If `trace` has other dimensions or unequal sampling intervals, or no trial has a complete segment.
    """
    trace, interval_s = validate_trace(trace)
    segments = Segments.from_sample_counts(np.full(trace.shape[1], trace.shape[2]), interval_s, segment_s)
    powers = (compute_power(segments.transform_samples(values.ravel())) for values in trace.values)
    result = _average_trials(segments, ((power, np.isfinite(power[:, 0])) for power in powers), trace["unit"].values)
    if not result["trials"].any():
        raise InputError(f"Every segment of trace contains NaN with segment_s = {segment_s!r}. Use shorter segments.")
    return result


def compute_spike_spectrum(
    recording: Recording,
    segment_s: float,
    bin_s: float = 0.001,
    window_s: Window | None = None,
    event: str = "start_s",
) -> xr.Dataset:
    """Compute the one-sided power spectral density of each unit's binned firing rate, averaged over trials.

    A Poisson train has a flat spectrum at twice its rate.

    Parameters
    ----------
    recording
        The spikes and trials. A trial is excluded for a unit that was not observed throughout its window.
    segment_s
        The length of a segment in seconds, whose inverse is the frequency resolution. Shorter trials are excluded.
    bin_s
        The bin width in seconds. The highest frequency is 1 / (2 `bin_s`).
    window_s
        The start and stop in seconds from `event`, clipped to each trial. The default is the whole trial.
    event
        The column of `recording.trials` to align to.

    Returns
    -------
    xarray.Dataset
        The variables of `compute_trace_spectrum`, with `power` in Hz² per Hz.

    Raises
    ------
    InputError
        If `event` is unknown, `bin_s` or the window is not positive, no trial has a complete segment, or the bins do
        not fit in memory.
    """
    bins = TrialBins.from_window(recording, bin_s, window_s, event)
    segments = Segments.from_sample_counts(bins.stop - bins.first, bin_s, segment_s)
    powers = (
        (compute_power(segments.transform_spikes(bins, position)), is_observed[segments.trial])
        for position, is_observed in enumerate(bins.is_observed)
    )
    return _average_trials(segments, powers, recording.units["unit"].to_numpy())


def _average_trials(
    segments: Segments, powers: Iterable[tuple[np.ndarray, np.ndarray]], units: np.ndarray
) -> xr.Dataset:
    """Average within and then across trials. `powers` yields each unit's periodograms and which of them to include."""
    means, margins = np.full((2, len(units), len(segments.frequencies_hz)), np.nan)
    trial_counts = np.zeros(len(units), int)
    for position, (power, is_included) in enumerate(powers):
        counts = segments.sum_by_trial(np.ones(len(power)), is_included)
        trial_means = segments.sum_by_trial(power, is_included)[counts > 0] / counts[counts > 0, None]
        trial_counts[position] = count = len(trial_means)
        if count > 0:
            means[position] = trial_means.mean(axis=0)
        if count > 1:
            margins[position] = stdtrit(count - 1, 1 - TAIL_PROBABILITY) * trial_means.std(axis=0, ddof=1) / count**0.5
    variables = {"power": means, "low": np.maximum(means - margins, 0), "high": means + margins}
    coordinates = {"unit": units, "frequency_hz": segments.frequencies_hz}
    result = xr.Dataset({name: (tuple(coordinates), values) for name, values in variables.items()}, coordinates)
    return result.assign(trials=("unit", trial_counts))
