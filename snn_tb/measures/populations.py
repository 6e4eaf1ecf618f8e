"""Population analyses: decoding and representational similarity."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy
import xarray as xr
from numpy.typing import ArrayLike

from snn_tb._utils import validation
from snn_tb.errors import InputError
from snn_tb.measures.histograms import conditions


def decoding(
    counts: xr.DataArray, labels: ArrayLike, folds: int = 5, seed: int = 0, groups: ArrayLike | None = None
) -> xr.Dataset:
    """Compute the cross-validated accuracy of a nearest-centroid decoder in each time bin.

    Units are z-scored on the training trials only. NaN counts favour no label, and tied labels share the score.

    Parameters
    ----------
    counts
        The output of `histograms.aligned_counts`.
    labels
        One label per trial. Trials without a label are excluded.
    folds
        The number of stratified cross-validation folds.
    seed
        The seed of the assignment of trials to folds.
    groups
        One group per trial, such as its exemplar. A group's trials are in one fold, which tests generalisation to new
        groups.

    Returns
    -------
    xarray.Dataset
        The balanced `accuracy` by `time_s`, and the `chance` level.

    Raises
    ------
    InputError
        If there are fewer than two labels, or fewer groups or trials of a label than `folds`.
    """
    codes, names = conditions(labels, counts.sizes["trial"])
    values, labelled = counts.transpose("time_s", "trial", "unit").values, np.flatnonzero(codes >= 0)
    sizes, folds = np.bincount(codes[labelled]), validation.validate_integer("folds", folds, 2)
    group_ids = None if groups is None else conditions(groups, len(codes))[0][labelled]
    if len(names) < 2 or sizes.min() < folds or (group_ids is not None and len(set(group_ids)) < folds):
        raise InputError(
            f"Decoding needs at least two labels, {folds} trials per label, and {folds} groups if given. "
            f"The rarest of {len(names)} labels has {sizes.min()} trials. Use fewer folds, or exclude that label."
        )
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    splitter = (StratifiedKFold if groups is None else StratifiedGroupKFold)(folds, shuffle=True, random_state=seed)
    scores, one_hot = np.zeros(len(values)), np.eye(len(names))
    for train, test in ((labelled[a], labelled[b]) for a, b in splitter.split(labelled, codes[labelled], group_ids)):
        for index, features in enumerate(values):
            best = _find_nearest_centroids(features[train].astype(float), one_hot[codes[train]], features[test])
            scores[index] += (best[np.arange(len(test)), codes[test]] / best.sum(axis=1) / sizes[codes[test]]).sum()
    return xr.Dataset({"accuracy": ("time_s", scores / len(names)), "chance": 1 / len(names)}, counts["time_s"].coords)


def pseudo_population(
    counts: Sequence[xr.DataArray], labels: Sequence[ArrayLike], repeats: int, seed: int = 0
) -> tuple[xr.DataArray, np.ndarray]:
    """Combine sessions into one population, by matching trials with the same label.

    Parameters
    ----------
    counts
        For each session, the output of `histograms.aligned_counts`, with the same bins.
    labels
        For each session, one label per trial.
    repeats
        The number of trials per label, drawn from each session without replacement.
    seed
        The seed of the random number generator.

    Returns
    -------
    counts : xarray.DataArray
        The counts of the units of all sessions.
    labels : numpy.ndarray
        The label of each trial.

    Raises
    ------
    InputError
        If a session has fewer than `repeats` trials of a label that occurs in any session.
    """
    generator, parts = np.random.default_rng(seed), []
    coded = [conditions(names, array.sizes["trial"]) for array, names in zip(counts, labels, strict=True)]
    all_names = sorted({name for _, names in coded for name in names})
    for session, (session_counts, (codes, names)) in enumerate(zip(counts, coded, strict=True)):
        trials = {name: np.flatnonzero(codes == code) for code, name in enumerate(names)}
        if rare_names := [name for name in all_names if len(trials.get(name, ())) < repeats]:
            raise InputError(f"Session {session} has fewer than {repeats} trials of {rare_names[0]!r}. Lower repeats.")
        drawn = np.concatenate([generator.choice(trials[name], repeats, replace=False) for name in all_names])
        parts.append(session_counts.isel(trial=drawn).assign_coords(trial=np.arange(len(drawn))))
    return xr.concat(parts, "unit", coords="minimal", compat="override", join="exact"), np.repeat(all_names, repeats)


def dissimilarity(tuning: pd.DataFrame) -> pd.DataFrame:
    """Compute the representational dissimilarity matrix: one minus the correlation of two stimuli's patterns.

    Each unit is first z-scored across stimuli, which removes its baseline and gain. Constant units are excluded.

    Parameters
    ----------
    tuning
        The output of `tuning.tuning_curves`: one row per unit, and one column per stimulus.

    Returns
    -------
    pandas.DataFrame
        A symmetric matrix with values from 0 to 2, and one row and column per stimulus.
    """
    sd = tuning.std(axis=1)
    return 1 - tuning.sub(tuning.mean(axis=1), axis=0).div(sd.where(sd > 0), axis=0).corr()


def representational_similarity(
    first: pd.DataFrame, second: pd.DataFrame, permutations: int = 1000, seed: int = 0
) -> pd.Series:
    """Correlate two dissimilarity matrices over their common stimuli, with a permutation test.

    Parameters
    ----------
    first, second
        Outputs of `dissimilarity`.
    permutations
        The number of random permutations of the stimuli.
    seed
        The seed of the random number generator.

    Returns
    -------
    pandas.Series
        Spearman's `rho` between the upper triangles, and its one-sided `p`.

    Raises
    ------
    InputError
        If the matrices have fewer than three stimuli in common.
    """
    common = first.index.intersection(second.index)
    if len(common) < 3:
        raise InputError(f"first and second have {len(common)} stimuli in common. Give at least 3 with the same names.")
    a, b = (table.loc[common, common].to_numpy() for table in (first, second))
    upper, generator = np.triu_indices(len(common), 1), np.random.default_rng(seed)

    def compute_rho(order: np.ndarray) -> float:
        return scipy.stats.spearmanr(a[upper], b[order[upper[0]], order[upper[1]]], nan_policy="omit").statistic

    observed = compute_rho(np.arange(len(common)))
    exceedances = sum(compute_rho(generator.permutation(len(common))) >= observed - 1e-12 for _ in range(permutations))
    p_value = (exceedances + 1) / (permutations + 1) if np.isfinite(observed) else np.nan
    return pd.Series({"rho": observed, "p": p_value})


def _find_nearest_centroids(train: np.ndarray, members: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return the mask of the nearest centroids, as (test trials, labels). `members` has one-hot training labels."""
    is_observed = ~np.isnan(train)
    n = np.maximum(is_observed.sum(axis=0), 1)
    mean = np.nansum(train, axis=0) / n
    sd = np.sqrt(np.nansum((train - mean) ** 2, axis=0) / n)
    sd[sd < 1e-12] = np.inf
    centres = members.T @ np.nan_to_num((train - mean) / sd) / np.maximum(members.T @ is_observed, 1)
    scores = np.nan_to_num((test - mean) / sd) @ centres.T - ~np.isnan(test) @ centres.T**2 / 2
    scores[:, ~members.any(axis=0)] = -np.inf
    return scores >= scores.max(axis=1, keepdims=True) - 1e-9
