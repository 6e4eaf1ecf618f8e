"""Simulates the estimates of a fit, and scores them and the baselines on the test halves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from snn_tb._utils.storage import PathLike
from snn_tb.data.run import Run
from snn_tb.experiments.experiment import Experiment
from snn_tb.experiments.fitting.baselines import predict_by_regression
from snn_tb.experiments.fitting.estimation import Estimate
from snn_tb.experiments.fitting.groups import Group
from snn_tb.experiments.fitting.models import OWN_MODEL, FitModel, concatenate_observations, scale_trials
from snn_tb.experiments.fitting.paradigm import Curves
from snn_tb.experiments.fitting.reference import subtract_curves
from snn_tb.experiments.fitting.resampling import Resampler
from snn_tb.experiments.fitting.scores import score_split
from snn_tb.experiments.fitting.trials import Trials
from snn_tb.experiments.fitting.uncertainty import UPPER_QUANTILE, compute_small_sample_factor
from snn_tb.experiments.fitting.workers import TaskRunner

SIMULATION_FACTOR, SIMULATED_ROW_RANGE = 10, (2000, 20_000)
"""A likelihood's measures are computed from this multiple of the data's rows, within this range over all groups."""
GROUP_SEED_STRIDE = 1009
"""The distance between the seeds of groups, which leaves room for the seeds that each group derives from its own."""


@dataclass(frozen=True)
class FittedModel:
    """A model with its estimate for each group."""

    model: FitModel
    groups: Sequence[Group]
    estimates: Sequence[Estimate]

    def simulate_estimate(self, experiment: Experiment, data: PathLike, runner: TaskRunner) -> Run:
        """Run the protocol at each group's estimate, and return the first run with the observations of all groups."""
        points = [estimate.point for estimate in self.estimates]
        tasks = self._create_tasks(points, experiment.quiet)[1:]
        first_experiment = self._divide_experiment(experiment, 0)
        run, observations = self.model.simulate_protocol(points[0], self.groups[0].trials, first_experiment, data)
        tables = [observations, *(runner.run_tasks(tasks, "Simulating each group", True) if tasks else [])]
        return replace(run, observations=self._combine_groups(tables))

    def simulate_splits(self, runner: TaskRunner) -> list[pd.DataFrame]:
        """Return observations for the estimate of all data, followed by those for each training half.

        They come from the simulator of the search, with common random numbers.
        """
        point_lists = zip(*([estimate.point, *estimate.split_points] for estimate in self.estimates), strict=True)
        experiment = None if self.model.likelihood else self.model.search_experiment
        tasks = [task for points in point_lists for task in self._create_tasks(points, experiment)]
        name = "" if self.model.name == OWN_MODEL else f" of {self.model.name}"
        tables, size = runner.run_tasks(tasks, f"Simulating the splits{name}"), len(self.groups)
        return [self._combine_groups(tables[start : start + size]) for start in range(0, len(tables), size)]

    def collect_test_terms(self) -> np.ndarray:
        """Return the held-out log-likelihood of all rows by split, with NaN in the training halves."""
        rows = np.concatenate([group.rows for group in self.groups])
        return np.hstack([estimate.test_terms for estimate in self.estimates])[:, np.argsort(rows)]

    def _divide_experiment(self, experiment: Experiment, group_index: int) -> Experiment:
        trials = scale_trials(experiment.trials, 1 / len(self.groups), experiment.trials)
        return replace(experiment, trials=trials, seed=experiment.seed + 1 + GROUP_SEED_STRIDE * group_index)

    def _create_tasks(self, points: Sequence[np.ndarray], experiment: Experiment | None) -> list[Any]:
        """Return a simulation for each group: of the protocol, or without `experiment` of the likelihood."""
        row_count = np.clip(SIMULATION_FACTOR * sum(len(group.rows) for group in self.groups), *SIMULATED_ROW_RANGE)
        tasks, row_count = [], row_count // len(self.groups)
        for group_index, (group, point) in enumerate(zip(self.groups, points, strict=True)):
            divided = self._divide_experiment(experiment or self.model.experiment, group_index)
            if experiment:
                tasks.append(partial(_simulate_observations, self.model, point, group.trials, divided))
            else:
                tasks.append(partial(self.model.simulate_likelihood, point, group.trials, divided.seed, row_count))
        return tasks

    def _combine_groups(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """Concatenate the groups' observations. Each group is one subject, so the measures weight them equally."""
        pairs = zip(self.groups, tables, strict=True)
        return concatenate_observations([table.assign(subject=group.name) for group, table in pairs])


def score_splits(
    own_fit: FittedModel,
    network: pd.DataFrame,
    simulations: Mapping[str, Sequence[pd.DataFrame]],
    predictions: Mapping[str, Curves | None],
    trials: Trials,
) -> pd.DataFrame:
    """Return the test RMSEs, with a row per split and measure.

    The own model's prediction for a split is the measure of the `network` at the reported estimate, plus the change
    that the search's simulator gives between that estimate and the split's. Any difference between the network and
    that simulator therefore enters the score.

    Parameters
    ----------
    own_fit
        The protocol's own model.
    network
        The observations of `FittedModel.simulate_estimate`.
    simulations
        The result of `FittedModel.simulate_splits` for each model.
    predictions
        The curves of the other baselines, or None for the regression.
    trials
        All trials.
    """
    compute_curves, order = own_fit.model.paradigm.curves, np.concatenate([group.rows for group in own_fit.groups])
    network_curves, origin, rows = compute_curves(network), compute_curves(simulations[OWN_MODEL][0]), []
    for index, mask in enumerate(np.hstack([group.train_masks for group in own_fit.groups])[:, np.argsort(order)]):
        train, test = compute_curves(trials.observations[mask]), compute_curves(trials.observations[~mask])
        baselines = {name: compute_curves(tables[1 + index]) for name, tables in simulations.items()}
        pair = [baselines.pop(OWN_MODEL), origin]
        model = {
            name: curve + np.nan_to_num(subtract_curves([pair], name, curve.index)[0])
            for name, curve in network_curves.items()
        }
        for name, curves in predictions.items():
            baselines[name] = predict_by_regression(train) if curves is None else curves
        rows += [{"split": index, **row} for row in score_split(model, baselines, train, test)]
    return pd.DataFrame(rows)


def summarize_likelihood(fitted: FittedModel, own_fit: FittedModel, resampler: Resampler) -> dict[str, Any]:
    """Return a model's number of parameters, and its information criteria and held-out log-likelihood if it has them.

    The criteria are summed over groups. "difference" is the own model's held-out log-likelihood per trial minus this
    model's, with a confidence interval over the units of `resampler`.
    """
    likelihood, summary = fitted.model.likelihood, dict[str, Any](name=fitted.model.name)
    parameter_counts = np.array([_count_parameters(fitted.model, group.trials) for group in fitted.groups])
    summary |= {"label": likelihood.label if likelihood else "Tensor Brain", "parameter_count": parameter_counts.sum()}
    if likelihood is None:
        return summary
    trial_counts = np.array([likelihood.count_trials(group.trials.observations) for group in fitted.groups])
    total, terms = sum(estimate.value for estimate in fitted.estimates), fitted.collect_test_terms()
    rows_per_trial = terms.shape[1] / trial_counts.sum()
    summary |= {
        "log_likelihood": np.nanmean(terms) * rows_per_trial,
        "in_sample_log_likelihood": total / trial_counts.sum(),
        "aic": 2 * parameter_counts.sum() - 2 * total,
        "bic": parameter_counts @ np.log(trial_counts) - 2 * total,
    }
    if fitted is not own_fit and own_fit.model.likelihood:
        differences = (own_fit.collect_test_terms() - terms) * rows_per_trial
        # A row that several splits hold out counts once towards the standard error, with its mean difference.
        is_tested = ~np.isnan(differences).all(axis=0)
        deviations = np.zeros(len(is_tested))
        deviations[is_tested] = np.nanmean(differences[:, is_tested], axis=0)
        deviations[is_tested] -= deviations[is_tested].mean()
        error = np.linalg.norm(resampler.sum_groups(deviations[:, None])) / is_tested.sum()
        margin = ndtri(UPPER_QUANTILE) * compute_small_sample_factor(resampler.group_count) * error
        mean = np.nanmean(differences)
        summary |= {"difference": mean, "difference_low": mean - margin, "difference_high": mean + margin}
    return summary


def _simulate_observations(model: FitModel, point: np.ndarray, design: Trials, experiment: Experiment) -> pd.DataFrame:
    """Return only the observations of `FitModel.simulate_protocol`, which a worker process can send cheaply."""
    return model.simulate_protocol(point, design, experiment)[1]


def _count_parameters(model: FitModel, trials: Trials) -> int:
    return sum(parameter.applies_to(trials.factors) for parameter in model.space.parameters)
