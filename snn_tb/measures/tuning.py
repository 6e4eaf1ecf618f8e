"""Tuning curves, sparseness and selectivity of single units.

*Responses* are counts or rates of shape (units, trials), NaN where a unit was not observed. NaN values are excluded.
"""

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from snn_tb.measures.histograms import conditions

EFFECTS = ("content", "context", "conjunctive")


def tuning_curves(responses: ArrayLike, labels: ArrayLike) -> pd.DataFrame:
    """Compute each unit's mean response to each label.

    Parameters
    ----------
    responses
        Counts or rates, of shape (units, trials).
    labels
        One label per trial. Trials without a label are excluded.

    Returns
    -------
    pandas.DataFrame
        One row per unit, and one column per label in sorted order.

    Raises
    ------
    InputError
        If `labels` does not have one entry per trial.
    """
    values = np.asarray(responses, float)
    codes, names = conditions(labels, values.shape[1])
    return pd.DataFrame(values.T).groupby(codes).mean().loc[0:].T.set_axis(names, axis=1)


def activity_ratio(tuning: ArrayLike) -> np.ndarray:
    """Compute Treves and Rolls's activity ratio, mean(r)² / mean(r²).

    Parameters
    ----------
    tuning
        Non-negative mean responses r. The ratio is computed along the last axis.

    Returns
    -------
    numpy.ndarray
        Values from 1/n for one of n responses above zero to 1 for equal responses, and NaN if all are zero.
    """
    n, total, squares, _ = _summarize_responses(tuning)
    return _divide_or_nan(total**2, n * squares)


def sparseness(tuning: ArrayLike) -> np.ndarray:
    """Compute the sparseness (1 − a) / (1 − 1/n), where a is the `activity_ratio` of n responses.

    Parameters
    ----------
    tuning
        Non-negative mean responses, reduced along the last axis. Tuning curves give each unit's lifetime sparseness,
        and their transpose gives each stimulus's population sparseness.

    Returns
    -------
    numpy.ndarray
        Values from 0 for equal responses to 1 for a single response above zero, and NaN if all are zero.
    """
    n = _summarize_responses(tuning)[0]
    return _divide_or_nan(n * (1 - activity_ratio(tuning)), n - 1)


def depth_of_selectivity(tuning: ArrayLike) -> np.ndarray:
    """Compute the depth of selectivity, (n − Σr / max r) / (n − 1).

    Parameters
    ----------
    tuning
        Non-negative mean responses r to n stimuli, along the last axis.

    Returns
    -------
    numpy.ndarray
        Values from 0 for equal responses to 1 for a single response above zero, and NaN if all are zero.
    """
    n, total, _, peak = _summarize_responses(tuning)
    return _divide_or_nan(n - _divide_or_nan(total, peak), n - 1)


def selectivity(responses: ArrayLike, labels: ArrayLike) -> pd.DataFrame:
    """Test each unit's selectivity with a one-way ANOVA.

    Parameters
    ----------
    responses
        Counts or rates, of shape (units, trials).
    labels
        One label per trial. Trials without a label are excluded.

    Returns
    -------
    pandas.DataFrame
        One row per unit, with the ANOVA's `p` and `omega_squared`, the `preferred` label, `depth` (of selectivity) and
        `sparseness`. A unit with constant responses has p = 1 and no preferred label.

    Raises
    ------
    InputError
        If `labels` does not have one entry per trial.
    """
    values, tuning = np.asarray(responses, float), tuning_curves(responses, labels)
    codes, names = conditions(labels, values.shape[1])
    values, codes = values[:, codes >= 0], codes[codes >= 0]
    null, full = (_fit_residuals(values, design) for design in (np.ones((len(codes), 1)), np.eye(len(names))[codes]))
    error = _divide_or_nan(*full)
    columns = {
        "p": _compute_f_test_p(null, full, full),
        "omega_squared": _divide_or_nan(null[0] - null[1] * error, null[0] + error),
        "preferred": tuning.fillna(-np.inf).idxmax(axis=1).where(null[0] > 0),
    }
    return pd.DataFrame(columns).assign(depth=depth_of_selectivity(tuning), sparseness=sparseness(tuning))


def factorial_effects(responses: ArrayLike, content: ArrayLike, context: ArrayLike) -> pd.DataFrame:
    """Test each unit for effects of content, context and their interaction with a two-way ANOVA.

    The sums of squares are of type II, so the design need not be balanced. Trials that lack a label are excluded.

    Parameters
    ----------
    responses
        Counts or rates, of shape (units, trials).
    content
        The level of the first factor in each trial.
    context
        The level of the second factor in each trial.

    Returns
    -------
    pandas.DataFrame
        One row per unit, with the columns `p_EFFECT` and `eta_EFFECT` (partial η²) for the effects `content`, `context`
        and `conjunctive` (the interaction).

    Raises
    ------
    InputError
        If `content` or `context` does not have one entry per trial.
    """
    values = np.asarray(responses, float)
    (rows, contents), (columns, contexts) = (conditions(labels, values.shape[1]) for labels in (content, context))
    labelled = (rows >= 0) & (columns >= 0)
    a, b = np.eye(len(contents))[rows[labelled]], np.eye(len(contexts))[columns[labelled]]
    designs = a, b, np.hstack([a, b]), (a[:, :, None] * b[:, None]).reshape(len(a), a.shape[1] * b.shape[1])
    only_a, only_b, additive, full = (_fit_residuals(values[:, labelled], design) for design in designs)
    result: dict[str, np.ndarray] = {}
    comparisons = (only_b, additive), (only_a, additive), (additive, full)
    for name, (reduced, extended) in zip(EFFECTS, comparisons, strict=True):
        explained = np.maximum(reduced[0] - extended[0], 0)
        result[f"p_{name}"] = _compute_f_test_p(reduced, extended, full)
        result[f"eta_{name}"] = _divide_or_nan(explained, explained + full[0])
    return pd.DataFrame(result)


def effect_shares(effects: pd.DataFrame, threshold: float = 0.001) -> pd.Series:
    """Compute the proportion of units with each significant effect.

    Parameters
    ----------
    effects
        The output of `factorial_effects`.
    threshold
        The significance level.

    Returns
    -------
    pandas.Series
        For each `effect`, the proportion of all units, including silent ones, with p < `threshold`.
    """
    return pd.Series({name: (effects[f"p_{name}"] < threshold).mean() for name in EFFECTS}).rename_axis("effect")


def _fit_residuals(values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Compute each unit's residual sum of squares and degrees of freedom, of shape (2, units).

    Units that were observed in the same trials share one least-squares call.
    """
    result = np.zeros((2, len(values)))
    mask_ids, _ = pd.factorize(pd.Series([row.tobytes() for row in np.isnan(values)]))
    for mask_id in np.unique(mask_ids):
        is_observed = ~np.isnan(values[np.argmax(mask_ids == mask_id)])
        observed = values[mask_ids == mask_id][:, is_observed].T
        weights, _, rank, _ = np.linalg.lstsq(design[is_observed], observed)
        squares = ((observed - design[is_observed] @ weights) ** 2).sum(axis=0)
        # Set the rounding error of a perfect fit to zero, so that it is not tested as noise.
        result[0, mask_ids == mask_id] = np.where(squares > 1e-20 * (observed**2).sum(axis=0), squares, 0)
        result[1, mask_ids == mask_id] = is_observed.sum() - rank
    return result


def _compute_f_test_p(reduced: np.ndarray, extended: np.ndarray, full: np.ndarray) -> np.ndarray:
    """Compute the p-value of `extended` against `reduced`, with the error term of `full`."""
    explained, dof = reduced - extended
    with np.errstate(invalid="ignore", divide="ignore"):
        p = scipy.stats.f.sf(explained / dof / (full[0] / full[1]), dof, full[1])
    return np.where((dof > 0) & (full[1] > 0), np.where(explained > 1e-12 * reduced[0], p, 1), np.nan)


def _summarize_responses(tuning: ArrayLike) -> tuple[np.ndarray, ...]:
    """Return the count, sum, sum of squares and maximum along the last axis, without NaN values."""
    is_observed, values = ~np.isnan(np.asarray(tuning, float)), np.nan_to_num(np.asarray(tuning, float))
    return is_observed.sum(axis=-1), values.sum(axis=-1), (values**2).sum(axis=-1), values.max(axis=-1)


def _divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)
