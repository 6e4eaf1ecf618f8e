"""Measures of free recall, pooled over all lists.

The input is a matrix with one row per list. A row has the study positions, from 1, in the order of recall. `INTRUSION`
(-1) codes a word that was not in the list, and 0 pads a row.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from snn_tb.errors import InputError

INTRUSION = -1


def serial_position(recalls: ArrayLike, list_length: int) -> pd.Series:
    """Compute the serial position curve.

    Parameters
    ----------
    recalls
        The recalled study positions, of shape (lists, outputs).
    list_length
        The number of words in each list.

    Returns
    -------
    pandas.Series
        For each study `position`, the proportion of lists in which its word is recalled.

    Raises
    ------
    InputError
        If `recalls` is not a non-empty matrix of integers from -1 to `list_length`.
    """
    positions = _validate_recalls(recalls, list_length)
    return _to_position_series((_find_first_outputs(positions, list_length) < positions.shape[1]).mean(axis=0))


def first_recall(recalls: ArrayLike, list_length: int) -> pd.Series:
    """Compute the probability of first recall.

    Parameters
    ----------
    recalls
        The recalled study positions, of shape (lists, outputs).
    list_length
        The number of words in each list.

    Returns
    -------
    pandas.Series
        For each study `position`, the proportion of lists whose first correct recall is that word. Lists without a
        correct recall are excluded.

    Raises
    ------
    InputError
        If `recalls` is not a non-empty matrix of integers from -1 to `list_length`.
    """
    positions = _validate_recalls(recalls, list_length)
    first = positions[np.arange(len(positions)), (positions > 0).argmax(axis=1)]
    counts = np.bincount(first[first > 0] - 1, minlength=list_length)
    return _to_position_series(counts) / counts.sum()


def lag_crp(recalls: ArrayLike, list_length: int) -> pd.Series:
    """Compute the conditional response probability as a function of lag (lag-CRP).

    Transitions to or from an intrusion or a repetition are excluded.

    Parameters
    ----------
    recalls
        The recalled study positions, of shape (lists, outputs).
    list_length
        The number of words in each list.

    Returns
    -------
    pandas.Series
        For each `lag`, the number of transitions divided by the number of times that it led to a word not yet recalled.
        Lags that were never possible are omitted.

    Raises
    ------
    InputError
        If `recalls` is not a non-empty matrix of integers from -1 to `list_length`.
    """
    positions = _validate_recalls(recalls, list_length)
    first, outputs = _find_first_outputs(positions, list_length), np.arange(positions.shape[1])
    is_new = (positions > 0) & (np.take_along_axis(first, (positions - 1).clip(0), axis=1) == outputs)
    row, output = np.nonzero(is_new[:, :-1] & is_new[:, 1:])
    source, target = positions[row, output], positions[row, output + 1]
    lags = pd.RangeIndex(1 - list_length, list_length, name="lag")
    actual = np.bincount(target - source - lags[0], minlength=len(lags))
    available_lags = (np.arange(1, list_length + 1) - source[:, None])[first[row] > output[:, None]]
    possible = np.bincount(available_lags - lags[0], minlength=len(lags))
    return pd.Series(actual[possible > 0] / possible[possible > 0], lags[possible > 0])


def compute_inter_response_times(recalls: ArrayLike, intervals_s: ArrayLike) -> pd.Series:
    """Compute the mean time between two responses, aligned to the end of recall.

    Intrusions and repetitions count as responses. The latency of a list's first response is excluded.

    Parameters
    ----------
    recalls
        The recalled study positions, of shape (lists, outputs).
    intervals_s
        The seconds before each response, in the same shape. NaN codes a missing time.

    Returns
    -------
    pandas.Series
        For each number of `remaining_responses`, which is 0 at a list's last response, the mean time in seconds.

    Raises
    ------
    InputError
        If the two arguments are not matrices of the same shape.
    """
    is_response, times_s = np.asarray(recalls) != 0, np.asarray(intervals_s, float)
    if is_response.ndim != 2 or is_response.shape != times_s.shape:
        raise InputError(
            f"recalls and intervals_s must be matrices of one shape, not {is_response.shape} and {times_s.shape}."
        )
    counts = is_response.cumsum(axis=1)
    is_used = is_response & (counts > 1) & np.isfinite(times_s)
    remaining = pd.Index((counts[:, -1:] - counts)[is_used], name="remaining_responses")
    return pd.Series(times_s[is_used]).groupby(remaining).mean()


def _validate_recalls(recalls: ArrayLike, list_length: int) -> np.ndarray:
    positions = np.asarray(recalls)
    if positions.ndim != 2 or not positions.size:
        raise InputError(f"Recalls must be a matrix with a row per list, not of shape {positions.shape}.")
    if len(invalid := positions[~np.isin(positions, np.arange(INTRUSION, list_length + 1))]):
        raise InputError(
            f"{invalid[0]} is no position in a list of {list_length}. Count from 1, with {INTRUSION} for an intrusion "
            "and 0 for padding."
        )
    return positions.astype(np.int32)


def _find_first_outputs(positions: np.ndarray, list_length: int) -> np.ndarray:
    """Return the output index of each word's first recall, or the number of outputs, as (lists, words)."""
    n_lists, n_outputs = positions.shape
    first = np.full((n_lists, list_length + 1), n_outputs, np.int32)
    for output in reversed(range(n_outputs)):
        first[np.arange(n_lists), positions[:, output].clip(0)] = output
    return first[:, 1:]


def _to_position_series(values: np.ndarray) -> pd.Series:
    return pd.Series(values, pd.RangeIndex(1, len(values) + 1, name="position"))
