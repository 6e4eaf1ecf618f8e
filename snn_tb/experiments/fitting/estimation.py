"""Estimates one model's parameters in each group: on all of its trials, and on each training half."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from snn_tb.experiments.fitting.groups import Group
from snn_tb.experiments.fitting.models import OWN_MODEL, FitModel
from snn_tb.experiments.fitting.objectives import create_objective
from snn_tb.experiments.fitting.search import Maximum, refit_maxima, search_maxima
from snn_tb.experiments.fitting.trials import Trials
from snn_tb.experiments.fitting.uncertainty import Uncertainty, compute_uncertainty
from snn_tb.experiments.fitting.workers import TaskRunner

POOLED_ROW_COUNT = 4000
"""With several groups, their common starting point is fitted to about this many rows of the pooled data."""


class Estimate(NamedTuple):
    """The result of fitting one model to one group.

    Attributes
    ----------
    point, value
        The maximum of the objective on all of the group's trials.
    draws, limits
        Its `Uncertainty`. A rival has no draws, and limits that equal `point`.
    split_points
        The maximum on each training half.
    test_terms
        For each split and row, the log-likelihood under that split's estimate, or NaN if the row is in the training
        half or the model has no likelihood.
    """

    point: np.ndarray
    value: float
    draws: np.ndarray
    limits: np.ndarray
    split_points: list[np.ndarray]
    test_terms: np.ndarray


def estimate_groups(model: FitModel, trials: Trials, groups: Sequence[Group], runner: TaskRunner) -> list[Estimate]:
    """Fit `model` to each group. The tasks of `runner` are the groups, or with one group its starts and splits."""
    description = "Fitting" if model.name == OWN_MODEL else f"Fitting {model.name}"
    if len(groups) == 1:
        return [_estimate_group(model, groups[0], [], runner, description)]
    row_count = len(trials.observations)
    mask = np.random.default_rng(model.experiment.seed).random(row_count) < POOLED_ROW_COUNT / row_count
    pooled = search_maxima(create_objective(model, trials, mask), [], runner, f"{description} pooled data")
    tasks = [partial(_estimate_group, model, group, [pooled[0].point], TaskRunner(), "") for group in groups]
    return runner.run_tasks(tasks, f"{description} each group")


def _estimate_group(
    model: FitModel, group: Group, starts: list[np.ndarray], runner: TaskRunner, description: str
) -> Estimate:
    objective = create_objective(model, group.trials)
    maxima = search_maxima(objective, starts, runner, description)
    tasks: list[Any] = [partial(compute_uncertainty, objective, maxima)] if model.name == OWN_MODEL else []
    tasks += [partial(_estimate_split, model, group.trials, mask, maxima) for mask in group.train_masks]
    results = runner.run_tasks(tasks, f"{description} the splits", True)
    uncertainty = (
        results.pop(0) if model.name == OWN_MODEL else Uncertainty(np.zeros(0), np.tile(maxima[0].point, (2, 1)))
    )
    split_points, test_terms = zip(*results, strict=True)
    return Estimate(
        maxima[0].point,
        maxima[0].value,
        uncertainty.draws,
        uncertainty.limits,
        list(split_points),
        np.array(test_terms),
    )


def _estimate_split(
    model: FitModel, trials: Trials, train_mask: np.ndarray, maxima: Sequence[Maximum]
) -> tuple[np.ndarray, np.ndarray]:
    point = refit_maxima(create_objective(model, trials, train_mask), maxima).point
    terms = np.full(len(train_mask), np.nan)
    if model.likelihood:
        terms[~train_mask] = create_objective(model, trials, ~train_mask).compute_terms(point)
    return point, terms
