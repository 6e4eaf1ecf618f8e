"""Bayesian classification of a unit's spike counts with two simultaneous stimuli (after Caruso et al. 2018).

A *triplet* is one unit's counts in the trials with stimulus A, with B and with both (AB). Counts are modelled as
Poisson. There are four hypotheses for the rate in AB trials: it is A's in some trials and B's in the others
("mixture"), it lies between them ("average"), it lies beyond both ("outside"), or it equals one of them ("single").
"""

from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from snn_tb.errors import InputError, make_unknown_name_error

HYPOTHESES = ("mixture", "average", "outside", "single")
FIELDS = (*HYPOTHESES, "best", "probability", "separation", "weight")
CONDITIONS = ("A", "B", "AB")
MIN_TRIALS, MIN_SEPARATION, MIN_POISSON_P = 5, 3.0, 0.1
"""The inclusion criteria of `usable`: trials per condition, log Bayes factor, and p-value of the Poisson fit."""
NODE_COUNT, SIMULATION_COUNT = 24, 1000
HERMITE_NODES = np.polynomial.hermite_e.hermegauss(NODE_COUNT)
PRIOR_SHAPE, PRIOR_RATE = 0.5, 1e-5
"""The shape and rate of the gamma prior on every rate."""


def classify(a: ArrayLike, b: ArrayLike, both: ArrayLike) -> pd.Series:
    """Compute the posterior probability of each hypothesis for one triplet.

    Parameters
    ----------
    a
        The spike count in each trial with stimulus A. NaN values are excluded, here and in `b` and `both`.
    b
        The spike count in each trial with stimulus B.
    both
        The spike count in each trial with both stimuli.

    Returns
    -------
    pandas.Series
        The probabilities `mixture`, `average`, `outside` and `single`, the `best` hypothesis and its `probability`.
        `separation` is the log Bayes factor for different rates with A and with B. `weight` is the mean AB count on a
        scale from B's mean (0) to A's (1). All are NaN if a condition has fewer than two trials.

    Raises
    ------
    InputError
        If a count is not a non-negative integer.
    """
    a, b, both = (_validate_counts(counts) for counts in (a, b, both))
    if min(len(a), len(b), len(both)) < 2:
        return pd.Series(np.nan, FIELDS, object)
    values, repeats = np.unique(both, return_counts=True)
    # The prior is nearly improper, so use the intrinsic Bayes factor, with each AB trial as the training set.
    evidence = _compute_evidence(a, b, np.vstack([repeats, np.eye(len(values))]), values)
    intrinsic = evidence[:, 0] - evidence[:, 1:] @ repeats / len(both)
    posterior, difference = special.softmax(np.r_[intrinsic[:3], intrinsic[3:].max()]), a.mean() - b.mean()
    weight = (both.mean() - b.mean()) / difference if difference else np.nan
    best = HYPOTHESES[posterior.argmax()]
    return pd.Series([*posterior, best, posterior.max(), _compute_separation(a, b), weight], FIELDS)


def usable(a: ArrayLike, b: ArrayLike, both: ArrayLike) -> bool:
    """Test whether a triplet meets the inclusion criteria.

    Parameters
    ----------
    a
        The spike count in each trial with stimulus A. NaN values are excluded, here and in `b` and `both`.
    b
        The spike count in each trial with stimulus B.
    both
        The spike count in each trial with both stimuli.

    Returns
    -------
    bool
        Whether each condition has at least 5 trials, the `separation` of `classify` is at least 3, and both `a` and `b`
        pass a test of Poisson fit with p > 0.1.

    Raises
    ------
    InputError
        If a count is not a non-negative integer.
    """
    a, b, both = (_validate_counts(counts) for counts in (a, b, both))
    if min(len(a), len(b), len(both)) < MIN_TRIALS or _compute_separation(a, b) < MIN_SEPARATION:
        return False
    return _compute_poisson_p(a) > MIN_POISSON_P and _compute_poisson_p(b) > MIN_POISSON_P


def classify_triplets(counts: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Apply `classify` to each `usable` triplet of a table.

    Parameters
    ----------
    counts
        One row per trial, with the columns `condition` ("A", "B" or "AB"), `count` and those in `by`.
    by
        The columns that identify a triplet.

    Returns
    -------
    pandas.DataFrame
        One row per usable triplet, with the columns `by` and the entries of `classify`.

    Raises
    ------
    InputError
        If a condition is unknown, or a count is not a non-negative integer.
    """
    if len(unknown_names := counts["condition"][~counts["condition"].isin(CONDITIONS)]):
        raise make_unknown_name_error("condition", unknown_names.iloc[0], CONDITIONS)
    rows = []
    for key, trials in counts.groupby(by, sort=False, dropna=False):
        triplet = [trials["count"].to_numpy()[trials["condition"].to_numpy() == name] for name in CONDITIONS]
        if usable(*triplet):
            rows.append([*key, *classify(*triplet)])
    return pd.DataFrame(rows, columns=[*by, *FIELDS])


def _validate_counts(values: ArrayLike) -> np.ndarray:
    counts = np.asarray(values, float)
    counts = counts[~np.isnan(counts)]
    if len(invalid := counts[~np.isfinite(counts) | (counts < 0) | (counts != np.round(counts))]):
        raise InputError(f"Spike counts must be non-negative integers, not {invalid[0]:g}. Give counts, not rates.")
    return counts


def _compute_evidence(a: np.ndarray, b: np.ndarray, samples: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Compute log marginal likelihoods, of shape (5, samples). The last two rows are "single" for A and for B.

    Each row of `samples` has the number of occurrences of each of `values`.
    """
    total, n = samples @ values, samples.sum(axis=1)
    (rate_a, weight_a), (rate_b, weight_b) = _compute_posterior_nodes(a), _compute_posterior_nodes(b)
    # No two nodes may coincide, or the interval between them would have no mass.
    rates, weight = (rate_a[:, None, None], rate_b[:, None] * (1 + 1e-6)), np.outer(weight_a, weight_b)[..., None]
    prior_masses = _compute_gamma_masses(PRIOR_SHAPE, PRIOR_RATE, *rates)
    regions = _compute_gamma_masses(PRIOR_SHAPE + total, PRIOR_RATE + n, *rates) - prior_masses
    below, between, above = _log_marginal(total, n) + _log_mean(regions, (1, 2), weight)
    # Midpoints in the angle integrate over the proportion of A-like trials under its arcsine prior.
    p_a = np.sin((np.arange(NODE_COUNT) + 0.5) * np.pi / (2 * NODE_COUNT))[:, None, None, None] ** 2
    log_a, log_b = (special.xlogy(values, rate) - rate for rate in rates)
    log_max = np.maximum(log_a, log_b)
    mixed = (log_max + np.log(p_a * np.exp(log_a - log_max) + (1 - p_a) * np.exp(log_b - log_max))) @ samples.T
    only_a, only_b = (_log_marginal(total + x.sum(), n + len(x)) - _log_marginal(x.sum(), len(x)) for x in (a, b))
    outside = np.logaddexp(below, above) - np.log(2)
    return np.array([_log_mean(mixed, (0, 1, 2), weight / NODE_COUNT), between, outside, only_a, only_b])


def _log_mean(logs: np.ndarray, axes: tuple[int, ...], weight: np.ndarray) -> np.ndarray:
    """Compute a weighted `special.logsumexp`. SciPy's own would take most of the time of `classify`."""
    maximum = logs.max(axes, keepdims=True)
    return maximum.squeeze(axes) + np.log((weight * np.exp(logs - maximum)).sum(axes))


def _compute_posterior_nodes(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return quadrature nodes and weights for the rate's posterior. Gauss-Hermite nodes cover its far tails."""
    z, weights = HERMITE_NODES
    shape, tail = PRIOR_SHAPE + counts.sum(), special.ndtr(-np.abs(z))
    rates = np.where(z < 0, special.gammaincinv(shape, tail), special.gammainccinv(shape, tail))
    return rates / (PRIOR_RATE + len(counts)), weights / weights.sum()


def _compute_gamma_masses(shape: ArrayLike, rate: ArrayLike, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute the gamma log probabilities below both x and y, between them and above both.

    Each tail comes from its own incomplete gamma function, to avoid cancellation.
    """
    lower, upper = ([tail(shape, rate * end) for end in (x, y)] for tail in (special.gammainc, special.gammaincc))
    below, above = np.minimum(*lower), np.minimum(*upper)
    between = np.abs(np.where(below > 0.5, np.subtract(*upper), np.subtract(*lower)))
    return np.log(np.maximum([below, between, above], np.finfo(float).tiny))


def _log_marginal(total: ArrayLike, n: ArrayLike) -> np.ndarray:
    """Compute the log marginal likelihood of n counts with one rate, without the factorials, which cancel."""
    shape = np.add(PRIOR_SHAPE, total)
    prior = PRIOR_SHAPE * np.log(PRIOR_RATE) - special.gammaln(PRIOR_SHAPE)
    return prior + special.gammaln(shape) - shape * np.log(np.add(PRIOR_RATE, n))


def _compute_separation(a: np.ndarray, b: np.ndarray) -> float:
    """Compute the intrinsic log Bayes factor for different rates in `a` and `b`."""

    def compute_log_factor(x: np.ndarray, y: np.ndarray, m: int, n: int) -> np.ndarray:
        return _log_marginal(x, m) + _log_marginal(y, n) - _log_marginal(x + y, m + n)

    return float(compute_log_factor(a.sum(), b.sum(), len(a), len(b)) - compute_log_factor(a[:, None], b, 1, 1).mean())


def _compute_poisson_p(counts: np.ndarray) -> float:
    """Compute the Monte Carlo p-value of Pearson's test of Poisson fit, in bins of about five trials."""
    if not counts.any():
        return 1.0
    edges, null_values = _simulate_null_distribution(float(counts.mean()), len(counts))
    return (1 + int((null_values >= _compute_chi_square(counts[None], edges)).sum())) / (1 + SIMULATION_COUNT)


@lru_cache(maxsize=2**12)
def _simulate_null_distribution(mean: float, trial_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the bin edges for Poisson counts of `mean`, and the chi-square values of simulated sets of such counts."""
    bin_count = max(3, trial_count // 5)
    quantiles = np.arange(1, bin_count) / bin_count
    edges = np.ceil(special.pdtrik(quantiles, mean))
    edges = np.unique(edges - ((edges > 0) & (special.pdtr(np.maximum(edges - 1, 0), mean) >= quantiles)))
    return edges, _compute_chi_square(np.random.default_rng(0).poisson(mean, (SIMULATION_COUNT, trial_count)), edges)


def _compute_chi_square(samples: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Compute Pearson's statistic for each row of `samples`, against the Poisson distribution of that row's mean."""
    trial_count, (means, inverse) = samples.shape[1], np.unique(samples.mean(axis=1), return_inverse=True)
    observed = np.diff([(samples <= edge).sum(axis=1) for edge in edges], axis=0, prepend=0, append=trial_count)
    expected = trial_count * np.diff(special.pdtr(edges[:, None], means), axis=0, prepend=0, append=1)[:, inverse]
    return ((observed - expected) ** 2 / np.maximum(expected, 1e-12)).sum(axis=0)
