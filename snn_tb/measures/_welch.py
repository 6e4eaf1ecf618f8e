"""The segments of Welch's method, for traces and binned spikes in trials of unequal length."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, sparse

from snn_tb._utils import resources
from snn_tb.errors import InputError
from snn_tb.measures._trial_bins import TrialBins, expand_ranges

MIN_SEGMENT_LENGTH = 4


@dataclass(frozen=True, eq=False)
class Segments:
    """Segments of `length` samples that overlap by half, in an array that concatenates the samples of all trials.

    Segment n belongs to `trial[n]`, and starts at the index `starts[n]`. Trial k starts at `offsets[k]`.
    """

    interval_s: float
    length: int
    offsets: np.ndarray
    trial: np.ndarray
    starts: np.ndarray

    @classmethod
    def from_sample_counts(cls, sample_counts: np.ndarray, interval_s: float, segment_s: float) -> Self:
        """Divide trials of `sample_counts` samples into segments of `segment_s`, rounded to whole samples."""
        length = round(segment_s / interval_s) if np.isfinite(segment_s) else 0
        if not MIN_SEGMENT_LENGTH <= length <= sample_counts.max():
            raise InputError(
                f"segment_s must be from {MIN_SEGMENT_LENGTH} samples ({MIN_SEGMENT_LENGTH * interval_s:g} s) to the "
                f"longest trial ({sample_counts.max() * interval_s:g} s), not {segment_s!r}."
            )
        resources.require_memory({"the segments": 24 * sample_counts.sum()}, "Use wider bins or fewer trials.")
        stride, offsets = length - length // 2, np.r_[0, np.cumsum(sample_counts)]
        counts = np.maximum((sample_counts - length) // stride + 1, 0)
        trial, index = expand_ranges(np.zeros_like(counts), counts)
        return cls(interval_s, length, offsets, trial, offsets[trial] + index * stride)

    @property
    def frequencies_hz(self) -> np.ndarray:
        """The frequencies of the columns of `transform_samples`."""
        return fft.rfftfreq(self.length, self.interval_s)

    def transform_samples(self, samples: np.ndarray) -> np.ndarray:
        """Return each segment's Fourier transform, after subtracting its mean and applying a Hann window.

        The squared magnitude is the one-sided power spectral density. A segment that contains NaN gives NaN.
        """
        window = scipy.signal.get_window("hann", self.length)
        segments = sliding_window_view(np.asarray(samples, float), self.length)[self.starts]
        segments -= segments.mean(axis=1, keepdims=True)
        segments *= window * np.sqrt(2 * self.interval_s / (window**2).sum())
        spectra = fft.rfft(segments)
        spectra[:, [0] if self.length % 2 else [0, -1]] /= np.sqrt(2)  # These have no negative frequency.
        return spectra

    def transform_spikes(self, bins: TrialBins, position: int) -> np.ndarray:
        """Apply `transform_samples` to a unit's rate in Hz. Each trial's samples start at its first bin."""
        trial, index = bins.bin_spikes(position)
        counts = np.bincount((self.offsets[:-1] - bins.first)[trial] + index, minlength=self.offsets[-1])
        return self.transform_samples(counts / self.interval_s)

    def sum_by_trial(self, values: np.ndarray, is_included: np.ndarray) -> np.ndarray:
        """Sum the included rows of `values`, which has one per segment. The result has one row per trial."""
        (rows,) = np.nonzero(is_included)
        shape = len(self.offsets) - 1, len(self.trial)
        return sparse.csr_array((np.ones(len(rows)), (self.trial[rows], rows)), shape) @ values


def validate_trace(trace: xr.DataArray) -> tuple[xr.DataArray, float]:
    """Return `trace` with the dimensions `unit`, `trial` and `time_s`, and its sampling interval in seconds."""
    dimensions = set(trace.dims) - {"unit"} if isinstance(trace, xr.DataArray) else set()
    if "time_s" not in dimensions or dimensions - {"trial", "time_s"} or "time_s" not in trace.coords or not trace.size:
        actual = dict(trace.sizes) if isinstance(trace, xr.DataArray) else type(trace).__name__
        raise InputError(
            f"trace must be a non-empty DataArray by trial, time_s and unit, with the coordinate time_s, not {actual}. "
            "Use run.trace(name) or fields.split_field."
        )
    intervals = np.diff(trace["time_s"].values)
    if not (len(intervals) and intervals.min() > 0 and np.ptp(intervals) <= 1e-3 * intervals.min()):
        raise InputError("The time_s of trace must increase in equal intervals. Resample it with trace.interp.")
    trace = trace.expand_dims([name for name in ("unit", "trial") if name not in trace.dims])
    return trace.transpose("unit", "trial", "time_s"), float(intervals.mean())


def compute_power(spectra: np.ndarray) -> np.ndarray:
    """Return the squared magnitude of `spectra`."""
    return spectra.real**2 + spectra.imag**2
