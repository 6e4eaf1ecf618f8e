"""Cross-correlograms of spike trains, with a shift predictor."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from snn_tb._utils import resources
from snn_tb.data.recording import Recording
from snn_tb.errors import InputError
from snn_tb.measures import histograms
from snn_tb.measures._trial_bins import TrialBins
from snn_tb.measures.intervals import TAIL_PROBABILITY

MAX_BLOCKS = 20
"""The confidence interval is computed from the sums of this many interleaved blocks of trials."""
PAIRS_PER_CHUNK = 2**17
"""Spike pairs are enumerated in chunks of about this size, which stay in the processor's cache."""


def compute_correlograms(
    recording: Recording,
    max_lag_s: float = 0.05,
    bin_s: float = 0.001,
    *,
    pairs: Sequence[tuple[Any, Any]] | None = None,
    by: ArrayLike | None = None,
    window_s: histograms.Window | None = None,
    event: str = "start_s",
    shift_predictor: bool = True,
) -> xr.Dataset:
    """Count the coincidences of pairs of binned spike trains at each lag, within trials.

    For the shift predictor, each trial has one partner: its neighbour among the trials of its condition, in order of
    length. The predictor correlates one unit in a trial with the other unit in the partner. Both trials are cropped to
    their common window, so that `corrected` has the expectation 0 for independent units even if lengths differ. A trial
    without a partner is excluded.

    Parameters
    ----------
    recording
        The spikes and trials. A pair excludes a trial, and its partner, unless both units were observed throughout.
    max_lag_s
        The largest lag in seconds. It is rounded to whole bins.
    bin_s
        The bin width in seconds.
    pairs
        Pairs of values of `recording.units["unit"]`. The default is all pairs of different units.
    by
        One condition per trial. Trials without one are excluded. By default all trials have the same condition.
    window_s
        The start and stop in seconds from `event`, clipped to each trial. The default is the whole trial.
    event
        The column of `recording.trials` to align to.
    shift_predictor
        Whether to compute the predictor. Without it, no trial is cropped or needs a partner.

    Returns
    -------
    xarray.Dataset
        By `pair` and `lag_s`, as means per trial: `coincidences`, `predictor`, their difference `corrected`, and its
        95 % confidence limits `low` and `high`. Without the predictor, the limits are those of `coincidences`. By
        `pair`: the units `first` and `second`, and the number of `trials`. At a positive lag, `second` spikes later.

    Raises
    ------
    InputError
        If a unit or `event` is unknown, `bin_s` or the window is not positive, `max_lag_s` is negative or exceeds the
        longest trial, no trial has a partner, or the result does not fit in memory.
    """
    bins = TrialBins.from_window(recording, bin_s, window_s, event)
    if not 0 <= max_lag_s < (longest_s := (bins.stop - bins.first).max() * bin_s):
        raise InputError(f"max_lag_s must be from 0 to below the longest trial ({longest_s:g} s), not {max_lag_s!r}.")
    max_lag, trial_count = round(max_lag_s / bin_s), len(recording.trials)
    positions, pair_indices = _find_pairs(recording, pairs, 2 * max_lag + 1)
    codes, _ = histograms.conditions(np.zeros(trial_count) if by is None else by, trial_count)
    bins, groups = _group_trials(bins, codes, 2 if shift_predictor else 1)
    # The sums over blocks of: coincidences; the estimate y; y²; y × n. Then of n, n² and n > 0, for n trials.
    raw, total, squares, products = np.zeros((4, pair_indices.shape[1], 2 * max_lag + 1))
    counts, count_squares, block_counts = np.zeros((3, pair_indices.shape[1], 1))
    for trains, is_observed in _iter_blocks(bins, groups, positions, max_lag):
        within, *between = _count_coincidences(trains, pair_indices, max_lag, groups.shape[1])
        estimate = within - between[0] if shift_predictor else within
        n = groups.shape[1] * (is_observed @ is_observed.T)[*pair_indices, None]
        for sums, term in (raw, within), (total, estimate), (squares, estimate**2), (products, estimate * n):
            sums += term
        counts, count_squares, block_counts = counts + n, count_squares + n**2, block_counts + (n > 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        raw, mean = raw / counts, total / counts
        residuals = np.maximum(squares - 2 * mean * products + mean**2 * count_squares, 0)
        errors = np.sqrt(residuals * block_counts / (block_counts - 1)) / counts
        margins = stdtrit(block_counts - 1, 1 - TAIL_PROBABILITY) * errors
    variables = {"coincidences": raw} | ({"predictor": raw - mean, "corrected": mean} if shift_predictor else {})
    variables |= {"low": np.maximum(mean - margins, -np.inf if shift_predictor else 0), "high": mean + margins}
    first, second = recording.units["unit"].to_numpy()[positions[pair_indices]]
    lags_s = np.arange(-max_lag, max_lag + 1) * bin_s
    coordinates = {"lag_s": lags_s.round(9), "first": ("pair", first), "second": ("pair", second)}
    result = xr.Dataset({name: (("pair", "lag_s"), values) for name, values in variables.items()}, coordinates)
    return result.assign(trials=("pair", counts[:, 0].astype(int)))


def _find_pairs(
    recording: Recording, pairs: Sequence[tuple[Any, Any]] | None, lag_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the units that occur in `pairs`, and indices into them of shape (2, pairs)."""
    units = pd.Index(recording.units["unit"])
    ids = None if pairs is None else np.array(list(pairs), object)
    if len(units) < 2 if ids is None else ids.shape[1:] != (2,):
        raise InputError(f"pairs must list at least one pair of units, such as [(0, 1)], not {pairs!r}.")
    pair_count = len(units) * (len(units) - 1) / 2 if ids is None else len(ids)
    resources.require_memory(
        {"the correlograms": 40 * (pair_count + len(units)) * lag_count}, "Select pairs, or use fewer lags."
    )
    if ids is None:
        return np.arange(len(units)), np.array(np.triu_indices(len(units), 1))
    if ((rows := units.get_indexer(ids.ravel())) < 0).any():
        raise InputError(f"pairs has the unknown unit {ids.ravel()[rows < 0][0]!r}. Use recording.units['unit'].")
    positions, indices = np.unique(rows, return_inverse=True)
    return positions, indices.reshape(-1, 2).T


def _group_trials(bins: TrialBins, codes: np.ndarray, size: int) -> tuple[TrialBins, np.ndarray]:
    """Group trials of one condition and similar length. Return the cropped bins, and trials of shape (groups, size)."""
    order = np.lexsort((bins.first, -bins.stop))
    order = order[(bins.first < bins.stop)[order]]
    conditions = [order[codes[order] == code] for code in range(codes.max() + 1)]
    groups = np.concatenate([trials[: len(trials) // size * size] for trials in conditions]).reshape(-1, size)
    groups = groups[bins.first[groups].max(axis=1) < bins.stop[groups].min(axis=1)]
    if not len(groups):
        raise InputError(f"No condition has {size} trials in the window. Add trials, or set shift_predictor=False.")
    first, stop = np.zeros((2, len(codes)), np.int64)
    first[groups], stop[groups] = bins.first[groups].max(1, keepdims=True), bins.stop[groups].min(1, keepdims=True)
    return replace(bins, first=first, stop=stop), groups


def _iter_blocks(
    bins: TrialBins, groups: np.ndarray, positions: np.ndarray, max_lag: int
) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
    """Yield each block's spikes by unit, and 1 or 0 for whether a unit was observed in each of its groups.

    The groups are concatenated in time, with `max_lag` empty bins after each, and the trials of a group are
    superimposed. A spike is encoded as a flat index into the shape (bins, trials per group, units).
    """
    blocks = [np.arange(block, len(groups), MAX_BLOCKS) for block in range(min(MAX_BLOCKS, len(groups)))]
    order, size = np.concatenate(blocks), groups.shape[1]
    edges = size * np.r_[0, np.cumsum((bins.stop - bins.first)[groups[order, 0]] + max_lag)]
    block_edges = len(positions) * edges[np.cumsum([*map(len, blocks[:-1])], dtype=int)]
    offsets, group_of_trial = np.zeros((2, len(bins.first)), np.int64)
    offsets[groups[order]] = edges[:-1, None] + np.arange(size)
    group_of_trial[groups] = np.arange(len(groups))[:, None]
    is_observed, trains = bins.is_observed[positions][:, groups].all(axis=2), []
    for unit, position in enumerate(positions):
        trial, index = bins.bin_spikes(position)
        keys = (offsets[trial] + (index - bins.first[trial]) * size) * len(positions) + unit
        keys = np.sort(keys[is_observed[unit, group_of_trial[trial]]])
        trains.append(np.split(keys, np.searchsorted(keys, block_edges)))
    for number, block in enumerate(blocks):
        yield [train[number] for train in trains], is_observed[:, block].astype(float)


def _count_coincidences(trains: list[np.ndarray], pair_indices: np.ndarray, max_lag: int, size: int) -> np.ndarray:
    """Count spike pairs in a block of `_iter_blocks`, of shape (`size`, pairs, lags): within, then between trials."""
    (first, second), keys, bin_stride = pair_indices, np.sort(np.concatenate(trains)), size * len(trains)
    result = np.zeros((size, len(first), 2 * max_lag + 1))
    for unit, train in enumerate(trains):
        counts = np.zeros((max_lag + 1, size, len(trains)))
        for member in range(size):
            origins = train[train // len(trains) % size == member] // bin_stride * bin_stride
            differences = _count_differences(keys, origins, counts.size).reshape(counts.shape)
            counts += differences[:, ::-1] if member else differences
        is_first, is_second = first == unit, second == unit
        result[:, is_first, max_lag:] = counts[:, :, second[is_first]].transpose(1, 2, 0)
        result[:, is_second, : max_lag + 1] = counts[::-1, :, first[is_second]].transpose(1, 2, 0)
    return result


def _count_differences(keys: np.ndarray, origins: np.ndarray, limit: int) -> np.ndarray:
    """Count each difference from 0 to below `limit` between one of the sorted `keys` and one of `origins`."""
    starts, stops = np.searchsorted(keys, [origins, origins + limit])
    lengths, counts = stops - starts, np.zeros(limit, np.int64)
    for chunk in np.array_split(np.arange(len(origins)), lengths.sum() // PAIRS_PER_CHUNK + 1):
        indices = np.repeat(stops[chunk] - np.cumsum(lengths[chunk]), lengths[chunk])
        indices += np.arange(len(indices))
        counts += np.bincount(keys[indices] - np.repeat(origins[chunk], lengths[chunk]), minlength=limit)
    return counts
