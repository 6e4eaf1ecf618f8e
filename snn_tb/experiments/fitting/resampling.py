"""Bootstrap samples and split halves of observations."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd

from snn_tb.errors import InputError
from snn_tb.measures.intervals import compute_bootstrap_margins

MIN_GROUP_COUNT = 4
"""The number of groups that resampling requires."""
STANDARD_ERROR_SAMPLE_COUNT = 30
"""The number of bootstrap samples of `estimate_curves`."""


class Resampler:
    """Resamples observations in groups: by subject if there are enough subjects, else by trial, else by row.

    With `by_subject` false, subjects are never the groups.
    """

    def __init__(self, observations: pd.DataFrame, by_subject: bool = True) -> None:
        by_subject = by_subject and "subject" in observations and observations["subject"].nunique() >= MIN_GROUP_COUNT
        keys = ["subject"] if by_subject else [name for name in ("subject", "trial") if name in observations]
        self.group_kind = "subjects" if by_subject else "trials"
        self.observations, self.column = observations, keys[-1] if by_subject or "trial" in keys else None
        grouped = observations.groupby(keys if self.column else np.arange(len(observations)), sort=False, dropna=False)
        self.group_indices = grouped.ngroup().to_numpy()
        self.group_count = int(self.group_indices.max(initial=-1)) + 1
        if self.group_count < MIN_GROUP_COUNT:
            raise InputError(f"The data have {self.group_count} usable trials. At least {MIN_GROUP_COUNT} are needed.")

    def draw_half_masks(self, count: int, seed: int) -> np.ndarray:
        """Return `count` boolean masks of the rows, each of which selects a random half of the groups."""
        generator = np.random.default_rng([seed, 0])
        masks = [generator.permutation(self.group_count) < self.group_count // 2 for _ in range(count)]
        return np.reshape(masks, (count, self.group_count))[:, self.group_indices]

    def iter_halves(self, count: int, seed: int) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Yield `count` random splits into two halves that share no group."""
        for is_first_half in self.draw_half_masks(count, seed):
            yield self.observations[is_first_half], self.observations[~is_first_half]

    def sum_groups(self, values: np.ndarray) -> np.ndarray:
        """Sum the rows of the matrix `values` within each group."""
        return np.column_stack([np.bincount(self.group_indices, column) for column in values.T])

    def iter_bootstrap_samples(self, count: int, seed: int) -> Iterator[pd.DataFrame]:
        """Yield `count` samples of groups drawn with replacement. Each draw is relabelled as a distinct group."""
        generator, order = np.random.default_rng([seed, 1]), np.argsort(self.group_indices, kind="stable")
        sizes = np.bincount(self.group_indices)
        starts = np.cumsum(sizes) - sizes
        for _ in range(count):
            groups = generator.integers(self.group_count, size=self.group_count)
            draw_indices = np.repeat(np.arange(self.group_count), sizes[groups])
            offsets = np.arange(len(draw_indices)) - (np.cumsum(sizes[groups]) - sizes[groups])[draw_indices]
            rows = self.observations.iloc[order[starts[groups][draw_indices] + offsets]].reset_index(drop=True)
            yield rows.assign(**{self.column: draw_indices}) if self.column else rows


def estimate_curves(
    compute_curves: Callable[[pd.DataFrame], Mapping[str, pd.Series]],
    observations: pd.DataFrame,
    subsets: Mapping[str, str] | None = None,
    seed: int = 0,
    by_subject: bool = True,
) -> dict[str, pd.DataFrame]:
    """Compute curves with their sample sizes and bootstrap margins.

    Parameters
    ----------
    compute_curves
        The function that computes a Series by condition for each curve's name.
    observations
        The argument of `compute_curves`, whose groups `Resampler` draws.
    subsets
        For a curve's name, the `DataFrame.query` expression of the rows that count towards its sample size.
    seed
        The random seed of the bootstrap.
    by_subject
        Whether subjects are resampled, if there are enough of them.

    Returns
    -------
    dict
        A table for each curve, with a row per condition. The column `sampled` is the value, `sampled_margin` the
        half-width of its 95 % confidence interval, and `n` the number of groups, such as trials or cells. With too few
        groups to resample, the last two are NaN.
    """
    tables = {name: curve.to_frame("sampled") for name, curve in compute_curves(observations).items()}
    try:
        resampler = Resampler(observations, by_subject)
    except InputError:
        return {name: table.assign(sampled_margin=np.nan, n=np.nan) for name, table in tables.items()}
    samples = [*map(compute_curves, resampler.iter_bootstrap_samples(STANDARD_ERROR_SAMPLE_COUNT, seed))]
    rows = observations.copy().assign(_group=resampler.group_indices)
    for name, table in tables.items():
        subset = (subsets or {}).get(name)
        counts = _count_groups(rows.query(subset) if subset else rows, table.index)
        resamples = [sample.get(name) for sample in samples]
        table["sampled_margin"], table["n"] = compute_bootstrap_margins(table["sampled"], resamples, counts), counts
    return tables


def _count_groups(rows: pd.DataFrame, conditions: pd.Index) -> pd.Series:
    """Count the distinct values of `_group` in each condition. Only levels that are columns distinguish conditions."""
    if not (keys := [name for name in conditions.names if name in rows]):
        return pd.Series(rows["_group"].nunique(), conditions)
    counts = rows.groupby(keys, observed=True)["_group"].nunique()
    return counts.reindex(conditions.to_frame(index=False).set_index(keys).index, fill_value=0).set_axis(conditions)
