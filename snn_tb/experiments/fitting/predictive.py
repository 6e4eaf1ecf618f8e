"""Compares the distributions of response times (RTs) that fitted models predict with those of the data."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from snn_tb.experiments.fitting.evaluation import GROUP_SEED_STRIDE, FittedModel
from snn_tb.experiments.fitting.models import FitModel
from snn_tb.experiments.fitting.paradigm import combine_accuracies
from snn_tb.experiments.fitting.trials import Trials
from snn_tb.experiments.fitting.uncertainty import UPPER_QUANTILE
from snn_tb.experiments.fitting.workers import TaskRunner
from snn_tb.measures.response_times import QUANTILES, compute_group_quantiles

REPLICATE_COUNT, MIN_GROUP_DRAW_COUNT = 16, 3
"""The simulations of a single group, and the fewest of each of several groups."""
MIN_RESPONSE_COUNT = 10
"""The data's quantiles are omitted for a condition and outcome with fewer responses."""
OUTCOMES = "correct", "error"


def tabulate_quantiles(
    fitted: FittedModel, data: pd.DataFrame, simulations: Mapping[str, pd.DataFrame], runner: TaskRunner
) -> pd.DataFrame:
    """Return the RT quantiles of the pooled trials by outcome, quantile and condition.

    The columns are `data`, one for each of `simulations`, and the predictive interval from `low` to `high`. That
    is computed from replicates of the data set, each simulated from the likelihood at another draw of the parameters.
    """
    by = fitted.model.paradigm.get_rt_condition(data)
    conditions = pd.Index(np.asarray(data[by].dropna().unique()), name=by).sort_values()
    columns = {"data": _compute_quantiles(_encode_responses(data, conditions), len(conditions), MIN_RESPONSE_COUNT)}
    columns["low"], columns["high"] = _compute_predictive_interval(fitted, conditions, runner)
    for name, observations in simulations.items():
        columns[f"{name}_rt_s"] = _compute_quantiles(_encode_responses(observations, conditions), len(conditions))
    index = pd.MultiIndex.from_product([OUTCOMES, conditions, QUANTILES], names=["outcome", by, "quantile"])
    return pd.DataFrame(columns, index).dropna(subset="data").swaplevel().sort_index()


def compute_ks_distance(data: pd.DataFrame, simulated: pd.DataFrame, by: str) -> float:
    """Return the Kolmogorov-Smirnov distance between the distributions of correct RTs, averaged over conditions."""
    conditions, distances = pd.Index(np.asarray(data[by].dropna().unique()), name=by), []
    responses = [_encode_responses(observations, conditions) for observations in (data, simulated)]
    for key in range(len(conditions)):
        samples = [np.sort(times_s[keys == key]) for keys, times_s in responses]
        if all(map(len, samples)):
            first, second = (np.searchsorted(sample, np.hstack(samples), "right") / len(sample) for sample in samples)
            distances.append(np.abs(first - second).max())
    return float(np.mean(distances)) if distances else np.nan


def _compute_predictive_interval(fitted: FittedModel, conditions: pd.Index, runner: TaskRunner) -> np.ndarray:
    """Return the lower and upper limits of `_compute_quantiles`, from the mean and SD over replicates of the data.

    Groups are independent, so a few simulations of each combine to many replicates.
    """
    model, group_count = fitted.model, len(fitted.groups)
    draw_count = max(MIN_GROUP_DRAW_COUNT, REPLICATE_COUNT // group_count)
    tasks = [
        partial(_simulate_responses, model, point, group.trials, conditions, GROUP_SEED_STRIDE * group_index + index)
        for group_index, (group, estimate) in enumerate(zip(fitted.groups, fitted.estimates, strict=True))
        for index, point in enumerate(estimate.draws[:draw_count])
    ]
    responses = runner.run_tasks(tasks, "Simulating replicates of the data")
    indices = np.arange(len(tasks)).reshape(group_count, draw_count).repeat(REPLICATE_COUNT, axis=1)
    combinations = np.random.default_rng(model.experiment.seed).permuted(indices, axis=1).T[: 4 * REPLICATE_COUNT]
    replicates = pd.DataFrame(
        _compute_quantiles(np.hstack([responses[index] for index in row]), len(conditions))
        for row in (combinations if group_count > 1 else np.arange(draw_count)[:, None])
    )
    # The first factor removes the bias of the variance, and the second adds the uncertainty of the mean.
    variances = replicates.var(ddof=0) * draw_count / (draw_count - 1) * (1 + 1 / draw_count)
    margins = stdtrit(REPLICATE_COUNT - 1, UPPER_QUANTILE) * np.sqrt(variances)
    return np.array([replicates.mean() - margins, replicates.mean() + margins])


def _simulate_responses(
    model: FitModel, point: np.ndarray, design: Trials, conditions: pd.Index, seed_offset: int
) -> np.ndarray:
    return _encode_responses(model.simulate_likelihood(point, design, model.experiment.seed + seed_offset), conditions)


def _encode_responses(observations: pd.DataFrame, conditions: pd.Index) -> np.ndarray:
    """Return two rows: the index of each response in the product of `OUTCOMES` and `conditions`, and its RT."""
    indices = conditions.get_indexer(np.asarray(observations[conditions.name]))
    is_error = 1 - combine_accuracies(observations)["correct"].to_numpy(float)
    responses = np.array([is_error * len(conditions) + indices, observations["rt_s"].to_numpy(float)])
    return responses[:, (indices >= 0) & np.isfinite(responses).all(axis=0)]


def _compute_quantiles(responses: np.ndarray, condition_count: int, min_count: int = 1) -> np.ndarray:
    keys, quantiles, counts = compute_group_quantiles(responses[0].astype(int), responses[1])
    values = np.full((len(OUTCOMES) * condition_count, len(QUANTILES)), np.nan)
    values[keys[counts >= min_count]] = quantiles[counts >= min_count]
    return values.ravel()
