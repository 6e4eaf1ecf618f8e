"""Distributions of response times (RTs)."""

import numpy as np
import pandas as pd

QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)


def compute_quantiles(trials: pd.DataFrame, by: str) -> pd.Series:
    """Compute the 0.1, 0.3, 0.5, 0.7 and 0.9 quantiles of correct RTs per subject, and average them (Vincentising).

    Parameters
    ----------
    trials
        One row per trial, with the columns `subject`, `correct` (1 or 0), `rt_s` (seconds) and `by`.
    by
        The column that defines the conditions.

    Returns
    -------
    pandas.Series
        The mean over subjects in seconds, by quantile and condition. Conditions without a correct RT are omitted.
    """
    (conditions, levels), (subjects, names) = pd.factorize(trials[by], sort=True), pd.factorize(trials["subject"])
    times_s = trials["rt_s"].to_numpy(float)
    is_timed = (trials["correct"].to_numpy(float) == 1) & ~np.isnan(times_s) & (conditions >= 0) & (subjects >= 0)
    keys, quantiles, _ = compute_group_quantiles((conditions * len(names) + subjects)[is_timed], times_s[is_timed])
    observed, indices = np.unique(keys // max(1, len(names)), return_inverse=True)
    means = [np.bincount(indices, column) / np.bincount(indices) for column in quantiles.T]
    codes = np.repeat(range(len(QUANTILES)), len(observed)), np.tile(observed, len(QUANTILES))
    index = pd.MultiIndex([QUANTILES, np.asarray(levels)], codes, names=["quantile", by], verify_integrity=False)
    return pd.Series(np.ravel(means), index, float, "rt_s")


def compute_group_quantiles(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the `QUANTILES` of each group of values. It avoids `groupby`, because a bootstrap calls it often.

    Parameters
    ----------
    keys
        The integer that identifies each value's group.
    values
        Finite numbers.

    Returns
    -------
    keys : numpy.ndarray
        The distinct keys, in ascending order.
    quantiles : numpy.ndarray
        A row per key, interpolated linearly between the order statistics.
    counts : numpy.ndarray
        The number of values of each key.
    """
    order = np.argsort(values)
    order = order[np.argsort(keys[order], kind="stable")]
    distinct_keys, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    ranks = starts[:, None] + np.outer(counts - 1, QUANTILES)
    return distinct_keys, np.interp(ranks, np.arange(len(order)), values[order]) if len(order) else ranks, counts
