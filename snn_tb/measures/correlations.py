"""Noise correlations: correlations between units' responses across trials of the same condition."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import ndtri

from snn_tb._utils import resources
from snn_tb.errors import InputError
from snn_tb.measures import histograms
from snn_tb.measures.intervals import RELATIVE_TOLERANCE, TAIL_PROBABILITY, compute_jackknife_margins

JACKKNIFE_BLOCKS = 20


def compute_noise_correlations(responses: xr.DataArray, by: ArrayLike | None = None) -> pd.DataFrame:
    """Compute Pearson's correlation for each pair of units, after z-scoring each unit within each condition.

    Parameters
    ----------
    responses
        Counts or rates by `unit` and `trial`, from `histograms.window_counts` or `histograms.trial_rates`. A pair uses
        the trials in which neither unit is NaN, and the conditions in which neither is constant.
    by
        One condition per trial. Trials without one are excluded. By default all trials have the same condition.

    Returns
    -------
    pandas.DataFrame
        One row per pair, with the units `first` and `second`, the `correlation`, its 95 % confidence limits `low` and
        `high` from Fisher's transformation, and the number of `trials`.

    Raises
    ------
    InputError
        If `responses` has other dimensions or fewer than two units, `by` does not have one entry per trial, or the
        pairs do not fit in memory.
    """
    values, codes = _validate_responses(responses, by)
    scores, has_condition = _standardize_responses(values, codes)
    correlations, trial_counts = _correlate_pairs(scores)
    first, second = np.triu_indices(len(values), 1)
    # The mean of each condition after the first costs one more degree of freedom.
    degrees = trial_counts - 2 - (has_condition @ has_condition.T)[first, second]
    margins = ndtri(1 - TAIL_PROBABILITY) / np.sqrt(np.where(degrees > 0, degrees, np.nan))
    with np.errstate(divide="ignore"):
        low, high = np.tanh(np.arctanh(correlations) + np.array([-margins, margins]))
    units = responses["unit"].values
    columns = {"first": units[first], "second": units[second], "correlation": correlations, "low": low, "high": high}
    return pd.DataFrame(columns | {"trials": trial_counts})


def compute_mean_noise_correlation(responses: xr.DataArray, by: ArrayLike | None = None) -> pd.Series:
    """Average `compute_noise_correlations` over all pairs of units.

    Pairs that share a unit are dependent, so the interval is from a jackknife over 20 interleaved blocks of trials. It
    applies to these units, and not to a population from which they were sampled.

    Parameters
    ----------
    responses, by
        As for `compute_noise_correlations`.

    Returns
    -------
    pandas.Series
        The mean `correlation`, its 95 % confidence limits `low` and `high`, and the numbers of `pairs` and `trials`.

    Raises
    ------
    InputError
        As for `compute_noise_correlations`.
    """
    values, codes = _validate_responses(responses, by)
    scores, _ = _standardize_responses(values, codes)
    correlations, trials = pd.Series(_correlate_pairs(scores)[0]), np.flatnonzero(np.isfinite(scores).any(axis=0))
    trials = trials[np.argsort(codes[trials], kind="stable")]  # Each block then has its share of every condition.
    blocks = np.arange(len(trials)) % JACKKNIFE_BLOCKS
    subsets = (trials[blocks != block] for block in np.unique(blocks))
    leave_one_out = [
        pd.Series(_correlate_pairs(_standardize_responses(values[:, subset], codes[subset])[0])[0]).mean()
        for subset in subsets
    ]
    mean, margin = correlations.mean(), compute_jackknife_margins(pd.DataFrame([leave_one_out], dtype=float))[0]
    low, high = np.clip([mean - margin, mean + margin], -1, 1)
    counts = {"pairs": int(correlations.count()), "trials": len(trials)}
    return pd.Series({"correlation": mean, "low": low, "high": high} | counts)


def _validate_responses(responses: xr.DataArray, by: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the responses by unit and trial, and each trial's condition code, which is -1 if it is missing."""
    sizes = dict(responses.sizes) if isinstance(responses, xr.DataArray) else {}
    if set(sizes) != {"unit", "trial"} or sizes["unit"] < 2:
        raise InputError(
            f"responses must be a DataArray by unit and trial with at least two units, not "
            f"{sizes or type(responses).__name__}. Use histograms.window_counts."
        )
    resources.require_memory({"the pairs of units": 32 * sizes["unit"] ** 2}, "Select fewer units.")
    codes, _ = histograms.conditions(np.zeros(sizes["trial"]) if by is None else by, sizes["trial"])
    return responses.transpose("unit", "trial").values.astype(float), codes


def _standardize_responses(values: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the z-scores within conditions, NaN where undefined, and 1 or 0 for whether a unit has each condition."""
    grouped = pd.DataFrame(values.T).groupby(np.where(codes < 0, np.nan, codes))
    means, deviations = grouped.mean(), grouped.std(ddof=0)
    deviations = deviations.where(deviations > RELATIVE_TOLERANCE * means.abs())
    scores = (values.T - means.reindex(codes).to_numpy()) / deviations.reindex(codes).to_numpy()
    return scores.T, deviations.notna().to_numpy(float).T


def _correlate_pairs(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Pearson's r and the number of columns without NaN for each pair of rows, in `triu_indices` order."""
    is_finite, scores = np.isfinite(scores).astype(float), np.nan_to_num(scores)
    counts, sums = is_finite @ is_finite.T, scores @ is_finite.T
    variances = counts * (scores**2 @ is_finite.T) - sums**2
    variances[variances <= RELATIVE_TOLERANCE * counts**2] = np.nan
    correlations = (counts * (scores @ scores.T) - sums * sums.T) / np.sqrt(variances * variances.T)
    pairs = np.triu_indices(len(scores), 1)
    return np.clip(correlations[pairs], -1, 1), counts[pairs].astype(int)
