"""Sample sizes and margins of simulated values. A margin is the half-width of a 95 % confidence interval."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri, stdtrit

TAIL_PROBABILITY = 0.025
RELATIVE_TOLERANCE = 1e-9
"""A spread below this fraction of the value is rounding error."""
TRIAL_LEVEL = "trial"


def compute_proportion_interval(proportion: ArrayLike, trial_count: ArrayLike) -> np.ndarray:
    """Return the 95 % Clopper-Pearson interval of an observed proportion.

    Parameters
    ----------
    proportion
        The observed proportion, from 0 to 1.
    trial_count
        The number of independent trials.

    Returns
    -------
    numpy.ndarray
        The lower and the upper bounds, stacked along a new first axis.
    """
    proportion, trial_count = np.asarray(proportion, float), np.asarray(trial_count, float)
    lower, upper = (
        np.where(p >= 1, 1, betaincinv(p * trial_count + 1, (1 - p) * trial_count, 1 - TAIL_PROBABILITY))
        for p in (1 - proportion, proportion)
    )
    return np.stack([1 - lower, upper])


def compute_binomial_margin(proportion: ArrayLike, trial_count: ArrayLike) -> np.ndarray:
    """Return the longer side of the Clopper-Pearson interval. It is positive at proportions of 0 and 1 too.

    Parameters
    ----------
    proportion
        The observed proportion, from 0 to 1.
    trial_count
        The number of independent trials.

    Returns
    -------
    numpy.ndarray
        The margin, in the broadcast shape of the arguments.
    """
    lower, upper = compute_proportion_interval(proportion, trial_count)
    return np.maximum(upper - np.asarray(proportion, float), np.asarray(proportion, float) - lower)


def compute_mean_margins(values: pd.Series, groups: Any) -> pd.Series:
    """Return the margin of each group's mean.

    The interval is binomial if all values are 0 or 1, and Student's t otherwise.

    Parameters
    ----------
    values
        Independent observations. Missing values are excluded.
    groups
        The keys for `Series.groupby`.

    Returns
    -------
    pandas.Series
        The margin by group, in order of first occurrence.
    """
    grouped = values.groupby(groups, sort=False)
    means, counts = grouped.mean(), grouped.count()
    if values.dropna().isin([0, 1]).all():
        return pd.Series(compute_binomial_margin(means, counts), means.index)
    return _compute_t_margins(means, grouped.sem(), counts, counts)


def compute_replicate_margins(values: pd.Series, replicates: Sequence[Any], trial_count: int) -> pd.Series:
    """Return the margins of one run's values, from the standard deviation of further runs and Student's t.

    Parameters
    ----------
    values
        The measures of one run.
    replicates
        The same measures for each further run, with other seeds.
    trial_count
        The number of trials in one run.

    Returns
    -------
    pandas.Series
        The margins, with the index of `values`. They are NaN with fewer than two replicates.
    """
    samples = pd.DataFrame(dict(enumerate(replicates)), values.index, dtype=float)
    counts = samples.count(axis=1)
    # A value may be computed from a subset of the trials, so each is assigned an equal part of them.
    pooled_counts = (counts + 1) * max(1, trial_count / max(len(values), 1))
    deviations = samples.std(axis=1)
    deviations = deviations.mask(deviations <= RELATIVE_TOLERANCE * values.abs(), (samples.mean(axis=1) - values).abs())
    return _compute_t_margins(values, deviations, counts, pooled_counts)


def compute_bootstrap_margins(values: pd.Series, resamples: Sequence[Any], sample_sizes: pd.Series) -> pd.Series:
    """Return margins from the bootstrap standard error and Student's t.

    Parameters
    ----------
    values
        The measures of the observations.
    resamples
        The same measures for each bootstrap sample.
    sample_sizes
        The number of independent observations of each value.

    Returns
    -------
    pandas.Series
        The margins, with the index of `values`. They are 0 if all resamples agree, and NaN with fewer than two
        resamples or observations.
    """
    samples = pd.DataFrame(dict(enumerate(resamples)), values.index, dtype=float)
    counts = np.minimum(samples.count(axis=1), sample_sizes)
    errors = samples.std(axis=1) * np.sqrt(sample_sizes / (sample_sizes - 1))  # the bootstrap's variance has divisor n
    return (stdtrit(counts - 1, 1 - TAIL_PROBABILITY) * errors).where(values.notna())


def compute_jackknife_margins(leave_one_out_values: pd.DataFrame) -> pd.Series:
    """Return jackknife margins, with Student's t.

    Parameters
    ----------
    leave_one_out_values
        One row per measure, and one column for each omitted cluster.

    Returns
    -------
    pandas.Series
        The margin of each row.
    """
    counts = leave_one_out_values.count(axis=1)
    return stdtrit(counts - 1, 1 - TAIL_PROBABILITY) * np.sqrt((counts - 1) * leave_one_out_values.var(axis=1, ddof=0))


def build_table(sampled: Any, exact: Any, replicates: Sequence[Any], trial_count: int) -> pd.DataFrame:
    """Build the table that `Experiment.measure` returns.

    Parameters
    ----------
    sampled
        The measures of the run under test. If they are a Series with several index levels, one of which is named
        "trial", they are values per trial. These are averaged over that level, and give both margins.
    exact
        The same measures of a run of the exact model.
    replicates
        The same measures of further runs of the exact model, with other seeds.
    trial_count
        The number of trials in one run.

    Returns
    -------
    pandas.DataFrame
        One row per measure, with the values `sampled` and `exact`, their margins `sampled_margin` and `exact_margin`,
        and the number of trials `n` of `sampled`. Without values per trial, `n` is `trial_count`, and both margins
        are from the spread of `replicates`.
    """
    if isinstance(sampled, pd.Series) and sampled.index.nlevels > 1 and TRIAL_LEVEL in sampled.index.names:
        levels = [level for level, name in enumerate(sampled.index.names) if name != TRIAL_LEVEL]
        groups = [[values.index.get_level_values(level) for level in levels] for values in (sampled, exact)]
        return _tabulate_means(sampled, exact, *groups)
    table = pd.DataFrame({"sampled": sampled, "exact": exact}, dtype=float)
    margins = compute_replicate_margins(table["exact"], replicates, trial_count)
    return table.assign(exact_margin=margins, sampled_margin=margins.where(table["sampled"].notna()), n=trial_count)


def stack_trials(values: Any) -> pd.Series:
    """Convert a table of values per trial to the form that `Experiment.measure` averages over trials.

    Parameters
    ----------
    values
        A DataFrame or a dictionary, with a row per trial and a column per measure. A missing value excludes the trial
        from that measure.

    Returns
    -------
    pandas.Series
        The values, indexed by the columns' levels and then by "trial".
    """
    table = pd.DataFrame(values).astype(float).reset_index(drop=True).rename_axis(TRIAL_LEVEL)
    return pd.concat(dict(table.items()), names=table.columns.names)


def build_proportion_table(sampled: Any, exact: Any, trial_count: int) -> pd.DataFrame:
    """Build the table of `build_table` for proportions of trials and the probabilities that the equations give.

    Parameters
    ----------
    sampled
        The proportions in the run under test, by name.
    exact
        The exact probabilities, by name.
    trial_count
        The number of independent trials of each proportion.

    Returns
    -------
    pandas.DataFrame
        One row per name. `sampled_margin` is binomial, and `exact_margin` is 0.
    """
    table = pd.DataFrame({"sampled": sampled, "exact": exact, "exact_margin": 0}, dtype=float)
    return table.assign(sampled_margin=compute_binomial_margin(table["sampled"], trial_count), n=trial_count)


def build_condition_table(sampled: pd.Series, exact: pd.Series, groups: Any) -> pd.DataFrame:
    """Build the table that `Experiment.measure` returns for conditions.

    Parameters
    ----------
    sampled, exact
        A value per trial, of the run under test and of a run of the exact model.
    groups
        The keys for `Series.groupby`.

    Returns
    -------
    pandas.DataFrame
        One row per condition, with the columns of `build_table`.
    """
    return _tabulate_means(sampled, exact, groups, groups)


def aggregate_rows(table: pd.DataFrame, statistic: Literal["mean", "min", "max"]) -> pd.Series:
    """Reduce a table of `Experiment.measure` to one row.

    The margins of a mean add in quadrature. An extremum has the largest margin, with Bonferroni's correction.

    Parameters
    ----------
    table
        The columns of `build_table`. For "mean", the rows must be from separate trials.
    statistic
        The reduction over rows.

    Returns
    -------
    pandas.Series
        An entry for each of these columns that `table` has. `n` is the sum for a mean, and that of the selected row
        for an extremum.
    """
    row = table[["sampled", "exact"]].agg(statistic).to_dict()
    for column in (column for column in ("exact", "sampled") if f"{column}_margin" in table):
        margins = table[f"{column}_margin"][table[column].notna()]
        if statistic == "mean":
            row[f"{column}_margin"] = np.sqrt((margins**2).mean(skipna=False) / max(len(margins), 1))
        else:
            correction = ndtri(TAIL_PROBABILITY / max(len(margins), 1)) / ndtri(TAIL_PROBABILITY)
            row[f"{column}_margin"] = margins.max(skipna=False) * correction
    if "n" in table:
        row["n"] = table["n"].sum() if statistic == "mean" else table["n"][table["sampled"] == row["sampled"]].min()
    return pd.Series(row, dtype=float)


def _tabulate_means(sampled: pd.Series, exact: pd.Series, sampled_groups: Any, exact_groups: Any) -> pd.DataFrame:
    grouped = sampled.groupby(sampled_groups, sort=False)
    table = pd.DataFrame({"sampled": grouped.mean(), "exact": exact.groupby(exact_groups, sort=False).mean()})
    return table.assign(
        exact_margin=compute_mean_margins(exact, exact_groups),
        sampled_margin=compute_mean_margins(sampled, sampled_groups),
        n=grouped.count().reindex(table.index, fill_value=0),
    )


def _compute_t_margins(values: pd.Series, errors: pd.Series, counts: pd.Series, trial_counts: pd.Series) -> pd.Series:
    """Return Student's t margins from standard `errors` of `counts` samples. Fewer than two samples give NaN.

    Equal samples do not exclude a rare event. Their margin is that of an event which none of `trial_counts` trials
    had, and which changes a trial's value by 1 or by its magnitude, whichever is larger.
    """
    margins = stdtrit(counts - 1, 1 - TAIL_PROBABILITY) * errors
    rare_event_margins = np.maximum(values.abs(), 1) * compute_binomial_margin(0, trial_counts)
    return margins.mask(margins <= RELATIVE_TOLERANCE * values.abs(), rare_event_margins).where(values.notna())
