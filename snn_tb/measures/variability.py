"""Variability of spike counts and interspike intervals, and phase locking."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy
import xarray as xr
from numpy.typing import ArrayLike

from snn_tb.data.recording import Recording
from snn_tb.errors import InputError
from snn_tb.measures import histograms
from snn_tb.measures._phase_statistics import summarize_phases

type Phase = Callable[[np.ndarray], np.ndarray]
"""Maps times in seconds to the phase of an oscillation in radians, or to NaN where it is undefined."""

MIN_PERIODS = 3
"""The minimum length of a field potential, in periods of the lower edge of the pass band."""


def fano_factor(counts: xr.DataArray, by: ArrayLike | None = None) -> xr.DataArray:
    """Compute the Fano factor: the variance of counts across trials (with n − 1), divided by their mean.

    Parameters
    ----------
    counts
        Spike counts with the dimension `trial`, from `histograms.aligned_counts` or `histograms.window_counts`.
    by
        One label per trial. If it is given, variances and means are pooled from within conditions, so that tuning does
        not count as noise.

    Returns
    -------
    xarray.DataArray
        The Fano factor along the other dimensions of `counts`. It is NaN where there are no spikes.

    Raises
    ------
    InputError
        If `by` does not have one entry per trial.
    """
    n_trials = counts.sizes["trial"]
    codes, names = histograms.conditions(np.zeros(n_trials) if by is None else by, n_trials)
    squares = expected = xr.DataArray(0.0)
    for code in range(len(names)):
        part = counts.isel(trial=codes == code).astype(float)
        n = part.count("trial").clip(min=1)
        mean = part.sum("trial") / n
        squares, expected = squares + ((part - mean) ** 2).sum("trial"), expected + (n - 1) * mean
    return (squares / expected.where(expected > 0)).rename("fano_factor")


def interval_statistics(recording: Recording, within_trials: bool = False) -> pd.DataFrame:
    """Compute statistics of each unit's interspike intervals.

    Intervals that span a gap in the observation are excluded.

    Parameters
    ----------
    recording
        The recording.
    within_trials
        Whether to exclude intervals that do not lie within one trial.

    Returns
    -------
    pandas.DataFrame
        One row per unit, with the number of `intervals`, their `mean_s` in seconds, the coefficient of variation `cv`,
        and the local measures `cv2` and `lv`. The last three are 1 for a Poisson train, and NaN with fewer than two
        intervals.
    """
    trials, observed = recording.trials.sort_values("start_s"), list(histograms.observed_intervals(recording))
    rows = []
    for position in range(len(recording.units)):
        train = recording.train(position)
        intervals = np.diff(train)
        spans = observed[position : position + 1]
        if within_trials:
            spans.append((trials["start_s"].to_numpy(), trials["stop_s"].to_numpy()))
        for starts, stops in spans:
            intervals[train[1:] > np.r_[-np.inf, stops][np.searchsorted(starts, train[:-1], "right")]] = np.nan
        with np.errstate(invalid="ignore"):
            change = pd.Series(np.diff(intervals) / (intervals[1:] + intervals[:-1]))
        valid = pd.Series(intervals).dropna()
        cv = valid.std(ddof=0) / valid.mean() if len(valid) > 1 and valid.any() else np.nan
        rows.append((len(valid), valid.mean(), cv, 2 * change.abs().mean(), 3 * (change**2).mean()))
    return pd.DataFrame(rows, recording.units["unit"], ["intervals", "mean_s", "cv", "cv2", "lv"])


def phase_locking(recording: Recording, phase: Phase) -> pd.DataFrame:
    """Measure the locking of each unit's spikes to an oscillation.

    Parameters
    ----------
    recording
        The recording.
    phase
        A function from times in seconds to phases in radians, such as the result of `cycle_phase` or `field_phase`.

    Returns
    -------
    pandas.DataFrame
        One row per unit, with the number of `spikes` whose phase is defined, their mean `phase` in radians, the vector
        `strength`, `ppc` and the Rayleigh test's `p`. `ppc`, the pairwise phase consistency, is an unbiased estimate of
        strength².
    """
    n, total = np.zeros(len(recording.units)), np.zeros(len(recording.units), complex)
    for position in range(len(recording.units)):
        angles = phase(recording.train(position))
        n[position], total[position] = np.isfinite(angles).sum(), np.exp(1j * angles[np.isfinite(angles)]).sum()
    return summarize_phases(n, total, recording.units["unit"])


def cycle_phase(period_s: float) -> Phase:
    """Create the phase function of a fixed oscillation whose phase is 0 at time 0.

    Parameters
    ----------
    period_s
        The period in seconds. For a clocked circuit's own cycle, it is `run.cycle_s`.

    Returns
    -------
    Phase
        A function from times in seconds to unwrapped phases in radians.

    Raises
    ------
    InputError
        If `period_s` is not positive.
    """
    if not period_s > 0:
        raise InputError(f"period_s must be above 0, not {period_s!r}.")
    return lambda time_s: 2 * np.pi * time_s / period_s


def field_phase(field: ArrayLike, rate_hz: float, band_hz: tuple[float, float], start_s: float = 0) -> Phase:
    """Create the phase function of a field potential, by zero-phase band-pass filtering and the Hilbert transform.

    Parameters
    ----------
    field
        The samples of one channel.
    rate_hz
        The sampling rate in Hz.
    band_hz
        The lower and upper edge of the pass band, in Hz.
    start_s
        The time of the first sample, in seconds.

    Returns
    -------
    Phase
        A function from times in seconds to unwrapped phases in radians. The phase is 0 modulo 2π at the peaks, and NaN
        outside the sampled time.

    Raises
    ------
    InputError
        If the band is not between 0 and half of `rate_hz`, or `field` is not a finite vector of at least three periods
        of the lower edge.
    """
    values = np.asarray(field, float)
    if not 0 < band_hz[0] < band_hz[1] < rate_hz / 2:
        raise InputError(f"band_hz must increase within 0 to half of rate_hz ({rate_hz / 2:g}), not {band_hz}.")
    if values.ndim != 1 or len(values) < MIN_PERIODS * rate_hz / band_hz[0] or not np.isfinite(values).all():
        raise InputError(f"field must be one channel of finite values, at least {MIN_PERIODS / band_hz[0]:g} s long.")
    sections = scipy.signal.butter(3, band_hz, "bandpass", fs=rate_hz, output="sos")
    filtered = scipy.signal.sosfiltfilt(sections, values, padlen=0)
    times, angles = start_s + np.arange(len(values)) / rate_hz, np.unwrap(np.angle(scipy.signal.hilbert(filtered)))
    return lambda time_s: np.interp(time_s, times, angles, np.nan, np.nan)
