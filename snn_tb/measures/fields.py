"""Locking of spikes to a field potential that is given per trial, such as a trace of a run.

A trace's coordinate `trial` refers to the column `trial` of `recording.trials`, or to its row numbers if that column is
missing or has duplicates. Its `time_s` is measured from the trial's `start_s`.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from snn_tb._utils import resources
from snn_tb.data.recording import Recording
from snn_tb.errors import InputError
from snn_tb.measures import variability
from snn_tb.measures._phase_statistics import summarize_phases
from snn_tb.measures._trial_bins import TrialBins, expand_ranges, get_event_times
from snn_tb.measures._welch import Segments, compute_power, validate_trace
from snn_tb.measures.intervals import compute_jackknife_margins


def split_field(recording: Recording, field: ArrayLike, rate_hz: float, start_s: float = 0) -> xr.DataArray:
    """Split a continuous field potential into the trials of a recording.

    Parameters
    ----------
    recording
        The recording whose clock `field` shares.
    field
        The samples of one channel, or an array of shape (samples, channels).
    rate_hz
        The sampling rate in Hz.
    start_s
        The time of the first sample, in seconds.

    Returns
    -------
    xarray.DataArray
        A trace by `trial`, `time_s` and `unit`. Each trial starts at the sample nearest to its `start_s`. Values are
        NaN after the end of a trial and outside `field`.

    Raises
    ------
    InputError
        If `field` has more than two dimensions, `rate_hz` is not positive, no trial overlaps `field`, or the trace does
        not fit in memory.
    """
    values = np.asarray(field)
    if values.ndim not in (1, 2) or not values.size or values.dtype.kind not in "fiu":
        raise InputError(f"field must be numbers of shape (samples,) or (samples, channels), not {values.shape}.")
    if not (0 < rate_hz < np.inf and np.isfinite(start_s)):
        raise InputError(f"rate_hz must be above 0 and start_s must be finite, not {rate_hz!r} and {start_s!r}.")
    values, bins = values.reshape(len(values), -1), TrialBins.from_window(recording, 1 / rate_hz, None, "start_s")
    shape, dtype = (len(bins.stop), int(bins.stop.max()), values.shape[1]), np.result_type(values.dtype, np.float32)
    resources.require_memory({"the trace": np.prod(shape, dtype=float) * dtype.itemsize}, "Downsample the field.")
    offsets = np.rint((bins.origins_s - start_s) * rate_hz).astype(np.int64)
    first, stop = np.clip([offsets, offsets + bins.stop], 0, len(values))
    trial, sample = expand_ranges(first, stop - first)
    if not len(trial):
        raise InputError(f"No trial overlaps field, which starts at {start_s:g} s. Check start_s and rate_hz.")
    trace = np.full(shape, np.nan, dtype)
    trace[trial, sample - offsets[trial]] = values[sample]
    times = np.arange(shape[1]) / rate_hz
    return xr.DataArray(trace, {"trial": _get_trial_ids(recording).values, "time_s": times, "unit": range(shape[2])})


def compute_field_locking(
    recording: Recording, trace: xr.DataArray, band_hz: tuple[float, float], edge_s: float | None = None
) -> pd.DataFrame:
    """Measure the locking of each unit's spikes to the phase of a trace in a frequency band.

    Each trial is filtered separately, by `variability.field_phase`. The phase is 0 at the peaks of the trace.

    Parameters
    ----------
    recording
        The spikes and trials.
    trace
        One channel by `trial` and `time_s`, from `Run.trace` or `split_field`. Only its trials are used. A stretch of
        finite values is excluded if it is shorter than three periods of the band's lower edge.
    band_hz
        The lower and upper edge of the pass band, in Hz.
    edge_s
        Spikes within this many seconds of either end of a stretch are excluded, since the filter has not settled. The
        default is one period of the band's lower edge.

    Returns
    -------
    pandas.DataFrame
        One row per unit, with the columns of `variability.phase_locking`: `phase` is the preferred phase, and
        `strength` the phase-locking value (PLV). `trial_ppc` is the pairwise phase consistency of spikes from different
        trials, which bursts do not inflate. `low` and `high` are its 95 % jackknife limits, and `trials` is the number
        of trials with spikes.

    Raises
    ------
    InputError
        If `trace` has several channels or shares no trial with `recording`, the band is not between 0 and half of the
        sampling rate, `edge_s` is negative, or no trial is long enough.
    """
    recording, values, start_s, interval_s = _match_trials(recording, trace)
    if not 0 < band_hz[0] < band_hz[1] < 0.5 / interval_s:
        raise InputError(f"band_hz must increase within 0 to {0.5 / interval_s:g} Hz, not {band_hz}.")
    if not (edge_s := 1 / band_hz[0] if edge_s is None else edge_s) >= 0:
        raise InputError(f"edge_s must be at least 0, not {edge_s!r}.")
    unit_count, rate_hz, origins_s = (
        len(recording.units),
        1 / interval_s,
        get_event_times(recording, "start_s") + start_s,
    )
    stretches = [
        (trial, stretch)
        for trial in np.flatnonzero(np.isfinite(origins_s))
        for stretch in np.ma.clump_unmasked(np.ma.masked_invalid(values[trial]))
        if stretch.stop - stretch.start >= variability.MIN_PERIODS * rate_hz / band_hz[0]
    ]
    if not stretches:
        minimum_s = variability.MIN_PERIODS / band_hz[0]
        raise InputError(f"No trial of trace has {minimum_s:g} s of finite values. Raise the lower edge of band_hz.")
    order = np.argsort(recording.time_s)
    times_s, positions = recording.time_s[order], np.repeat(np.arange(unit_count), np.diff(recording.bounds))[order]
    counts, sums = np.zeros((unit_count, len(values))), np.zeros((unit_count, len(values)), complex)
    for trial, stretch in stretches:
        first_s, last_s = origins_s[trial] + np.array([stretch.start, stretch.stop - 1]) * interval_s
        spikes = slice(*np.searchsorted(times_s, [first_s + edge_s, last_s - edge_s]))
        angles = variability.field_phase(values[trial, stretch], rate_hz, band_hz, first_s)(times_s[spikes])
        np.add.at(counts[:, trial], positions[spikes], np.isfinite(angles))
        np.add.at(sums[:, trial], positions[spikes], np.nan_to_num(np.exp(1j * angles)))
    table = summarize_phases(counts.sum(axis=1), sums.sum(axis=1), recording.units["unit"])
    return table.assign(**_compute_trial_ppc(counts, sums))


def compute_field_coherence(recording: Recording, trace: xr.DataArray, segment_s: float) -> xr.Dataset:
    """Compute the magnitude-squared coherence between each unit's spikes and a trace, by Welch's method.

    Spikes are binned at the trace's sampling interval, and the segments of all trials are pooled.

    Parameters
    ----------
    recording
        The spikes and trials. A trial is excluded for a unit that was not observed throughout it.
    trace
        One channel by `trial` and `time_s`, from `Run.trace` or `split_field`. Only its trials are used. A segment that
        contains NaN is excluded.
    segment_s
        The length of a segment in seconds, whose inverse is the frequency resolution. Shorter trials are excluded.

    Returns
    -------
    xarray.Dataset
        By `unit` and `frequency_hz`: `coherence`, which is NaN for a silent unit, and its 95 % jackknife limits `low`
        and `high` across trials. By `unit`: the numbers of `trials` and `segments`. Independent signals have a
        coherence of about 1 / `segments`.

    Raises
    ------
    InputError
        If `trace` has several channels or shares no trial with `recording`, or no trial has a complete segment.
    """
    recording, values, start_s, interval_s = _match_trials(recording, trace)
    bins = TrialBins.from_window(recording, interval_s, (start_s, start_s + values.shape[1] * interval_s), "start_s")
    segments = Segments.from_sample_counts(bins.stop - bins.first, interval_s, segment_s)
    field = segments.transform_samples(values[expand_ranges(bins.first, bins.stop - bins.first)]).conj()
    field_power, is_finite = compute_power(field), np.isfinite(field[:, 0])
    if not is_finite.any():
        raise InputError(f"Every segment of trace contains NaN with segment_s = {segment_s!r}. Use shorter segments.")
    coherence, margins = np.full((2, len(recording.units), field.shape[1]), np.nan)
    trial_counts, segment_counts = np.zeros((2, len(recording.units)), int)
    for position, is_observed in enumerate(bins.is_observed):
        spikes, is_included = segments.transform_spikes(bins, position), is_finite & is_observed[segments.trial]
        trials = np.unique(segments.trial[is_included])
        trial_counts[position], segment_counts[position] = len(trials), is_included.sum()
        products = spikes * field, compute_power(spikes), field_power
        sums = [segments.sum_by_trial(product, is_included)[trials] for product in products]
        coherence[position] = _compute_coherence(*(part.sum(axis=0) for part in sums))
        leave_one_out = _compute_coherence(*(part.sum(axis=0) - part for part in sums))
        margins[position] = compute_jackknife_margins(pd.DataFrame(leave_one_out.T))
    low, high = np.clip([coherence - margins, coherence + margins], 0, 1)
    coordinates = {"unit": recording.units["unit"].to_numpy(), "frequency_hz": segments.frequencies_hz}
    variables = {"coherence": coherence, "low": low, "high": high}
    result = xr.Dataset({name: (tuple(coordinates), variable) for name, variable in variables.items()}, coordinates)
    return result.assign(trials=("unit", trial_counts), segments=("unit", segment_counts))


def _get_trial_ids(recording: Recording) -> pd.Index:
    has_ids = "trial" in recording.trials and recording.trials["trial"].is_unique
    return pd.Index(recording.trials["trial"] if has_ids else range(len(recording.trials)))


def _match_trials(recording: Recording, trace: xr.DataArray) -> tuple[Recording, np.ndarray, float, float]:
    """Return `recording` and the values of `trace` for their common trials, its first time and its interval."""
    trace, interval_s = validate_trace(trace)
    if trace.sizes["unit"] != 1:
        raise InputError(f"trace must have one channel, not {trace.sizes['unit']}. Select one with trace.isel(unit=0).")
    rows = _get_trial_ids(recording).get_indexer(trace["trial"].values)
    if (rows < 0).all():
        raise InputError("trace and recording have no trial in common. Take both from one run, or use split_field.")
    recording = replace(recording, trials=recording.trials.iloc[rows[rows >= 0]])
    return recording, trace.values[0, rows >= 0], float(trace["time_s"][0]), interval_s


def _compute_coherence(cross: np.ndarray, first_power: np.ndarray, second_power: np.ndarray) -> np.ndarray:
    product = first_power * second_power
    return compute_power(cross) / np.where(product > 0, product, np.nan)


def _compute_trial_ppc(counts: np.ndarray, sums: np.ndarray) -> dict[str, np.ndarray]:
    """Average cos(φ₁ − φ₂) over spike pairs from different trials, given counts and Σexp(iφ) by unit and trial."""
    # Each trial's share of the ordered pairs: its spikes with those of all other trials.
    cosines = (sums.conj() * (sums.sum(axis=1, keepdims=True) - sums)).real
    pairs = counts * (counts.sum(axis=1, keepdims=True) - counts)
    total_cosines, total_pairs = cosines.sum(axis=1), pairs.sum(axis=1)
    ppc, remaining = total_cosines / np.where(total_pairs > 0, total_pairs, np.nan), total_pairs[:, None] - 2 * pairs
    leave_one_out = (total_cosines[:, None] - 2 * cosines) / np.where((remaining > 0) & (counts > 0), remaining, np.nan)
    margins = compute_jackknife_margins(pd.DataFrame(leave_one_out)).to_numpy()
    low, high = np.clip([ppc - margins, ppc + margins], -1, 1)
    return {"trials": (counts > 0).sum(axis=1), "trial_ppc": ppc, "low": low, "high": high}
