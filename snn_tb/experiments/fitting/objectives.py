"""The functions that a fit maximises: the log-likelihood of trials, or minus the squared error of the measures."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from snn_tb.errors import InputError
from snn_tb.experiments.fitting.models import FitModel
from snn_tb.experiments.fitting.paradigm import Curves, select_values
from snn_tb.experiments.fitting.reference import compute_rms, subtract_curves
from snn_tb.experiments.fitting.resampling import MIN_GROUP_COUNT, Resampler
from snn_tb.experiments.fitting.trials import Trials

LIKELIHOOD_STEP, SIMULATION_STEP = 1e-4, 0.04
"""The finite-difference steps as fractions of a parameter's range. The second is well above the sampling noise."""
MIN_LOG_LIKELIHOOD = -700.0
"""Replaces a term that is not finite."""
MISSING_VALUE_PENALTY = 100.0
"""The residual, in units of the split-half RMSE, of a condition for which the model gives no value."""
DEPENDENCE_TOLERANCE = 0.01
"""A row's term depends on other subjects if it changes by more than this many nats without them."""
SCALE_SPLIT_COUNT, BOOTSTRAP_SAMPLE_COUNT, HALF_SAMPLE_COUNT = 5, 60, 30


@dataclass
class Objective(ABC):
    """A function of a point, on the scale of a log-likelihood, that is computed from a vector of terms.

    Attributes
    ----------
    model
        The model whose `space` the points belong to.
    trials
        All trials of the group.
    mask
        The rows of `trials` whose outcomes enter the function.
    """

    model: FitModel
    trials: Trials
    mask: np.ndarray

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def resampler(self) -> Resampler:
        """The independent units of the selected rows. Subjects are not units if a parameter is specific to one."""
        selected = self.trials.select_rows(self.mask)
        return Resampler(selected.observations, has_enough_subjects(selected, self.model.space.columns))

    @cached_property
    def _last_terms(self) -> dict[bytes, np.ndarray]:
        return {}

    def get_terms(self, point: np.ndarray) -> np.ndarray:
        """Return `compute_terms(point)`. The last few results are cached."""
        if (key := point.tobytes()) not in self._last_terms:
            if len(self._last_terms) > len(point) + 4:
                del self._last_terms[next(iter(self._last_terms))]
            self._last_terms[key] = self.compute_terms(point)
        return self._last_terms[key]

    def compute_jacobian(self, point: np.ndarray, step_size: float) -> np.ndarray:
        """Return the derivative of each term with respect to each continuous coordinate."""
        terms, columns = self.get_terms(point), []
        for direction in np.eye(len(point))[self.model.space.is_continuous]:
            # The larger step detects the slope of a function that rounds its parameter, for example to a time step.
            for step in np.unique([step_size, SIMULATION_STEP]) * (-1 if direction @ point > 0.5 else 1):
                if (differences := self.get_terms(point + step * direction) - terms).any():
                    break
            columns.append(differences / step)
        return np.reshape(columns, (-1, len(terms))).T

    @abstractmethod
    def compute_terms(self, point: np.ndarray) -> np.ndarray:
        """Return the terms at `point`."""

    @abstractmethod
    def compute_value(self, point: np.ndarray) -> float:
        """Return the value to maximise."""

    @abstractmethod
    def compute_derivatives(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient, and a positive semidefinite approximation of minus the Hessian."""

    @abstractmethod
    def compute_deviations(self, point: np.ndarray) -> np.ndarray:
        """Return a matrix D for which DᵀD is the sampling covariance of the value and the gradient.

        Its rows correspond across points, so that the covariance between points follows too.
        """


class LikelihoodObjective(Objective):
    """The log-likelihood, with a term per selected row."""

    @cached_property
    def _cells(self) -> list[tuple[dict[str, str], Callable[..., np.ndarray], np.ndarray]]:
        """For each combination of levels: the function of its free parameters, and the mask of its terms."""
        cells = (
            (levels, is_in_cell & self.mask) for levels, is_in_cell in self.trials.iter_cells(self.model.space.columns)
        )
        return [(levels, self._prepare_rows(rows), rows[self.mask]) for levels, rows in cells if rows.any()]

    def _prepare_rows(self, is_scored: np.ndarray) -> Callable[..., np.ndarray]:
        """Return the rows' log-likelihood function. Its cache skips the steps in parameters of other levels."""
        likelihood, observations, is_passed = self.model.likelihood, self.trials.observations, is_scored
        assert likelihood
        if likelihood.is_sequential:
            subjects = observations.get("subject", pd.Series(0, observations.index))
            is_passed = subjects.isin(subjects[is_scored]).to_numpy()
        function, is_returned = likelihood.prepare(observations[is_passed]), is_scored[is_passed]
        initial_values = self.model.initial_values
        return lru_cache(len(self.model.space))(
            lambda **values: np.asarray(function(initial_values | values))[is_returned]
        )

    def compute_terms(self, point: np.ndarray) -> np.ndarray:
        """Return the log-likelihood of each selected row, in nats."""
        terms = np.empty(np.count_nonzero(self.mask))
        for levels, compute_log_likelihood, destination in self._cells:
            terms[destination] = compute_log_likelihood(**self.model.space.to_values(point, levels))
        return np.where(np.isfinite(terms), terms, MIN_LOG_LIKELIHOOD)

    def compute_value(self, point: np.ndarray) -> float:
        """Return the log-likelihood."""
        return float(self.get_terms(point).sum())

    def compute_derivatives(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the outer product of the rows' centred gradients (the BHHH approximation)."""
        scores = self.compute_jacobian(point, LIKELIHOOD_STEP)
        centred = scores - scores.mean(axis=0)
        return scores.sum(axis=0), centred.T @ centred

    def compute_deviations(self, point: np.ndarray) -> np.ndarray:
        """Return the centred sums over each subject or trial, which give the cluster-robust covariance.

        A likelihood may normalise the subjects against each other, so that their terms are not independent. The rows
        are then the deviations of random halves of the subjects, which have the covariance of the whole sample.
        """
        rows = self._compute_scores(point)
        if self.resampler.group_kind == "subjects" and not np.allclose(
            self._halves[0].get_terms(point), rows[self._halves[0].mask[self.mask], 0], atol=DEPENDENCE_TOLERANCE
        ):
            means = np.array([half._compute_scores(point).mean(axis=0) for half in self._halves])
            return (means - means.mean(axis=0)) * len(rows) / np.sqrt(len(means) - 1)
        return self.resampler.sum_groups(rows - rows.mean(axis=0))

    @cached_property
    def _halves(self) -> list["LikelihoodObjective"]:
        masks = np.zeros((HALF_SAMPLE_COUNT, len(self.mask)), bool)
        masks[:, self.mask] = self.resampler.draw_half_masks(HALF_SAMPLE_COUNT, self.model.experiment.seed)
        return [LikelihoodObjective(self.model, self.trials, mask) for mask in masks]

    def _compute_scores(self, point: np.ndarray) -> np.ndarray:
        """Return each row's term, followed by its gradient."""
        return np.column_stack([self.get_terms(point), self.compute_jacobian(point, LIKELIHOOD_STEP)])


class LeastSquaresObjective(Objective):
    """Minus half the sum of squared residuals of the fitted measures, simulated with common random numbers.

    A measure's residuals are divided by its split-half RMSE, and all measures have the same weight.
    """

    @cached_property
    def _targets(self) -> dict[str, tuple[pd.Series, float]]:
        """The curve of each fitted measure, and the factor that converts its errors to residuals."""
        paradigm, resampler = self.model.paradigm, self.resampler
        curves = paradigm.curves(resampler.observations)
        curves = {name: curve.dropna() for name, curve in curves.items() if paradigm.measures[name].fitted}
        pairs = resampler.iter_halves(SCALE_SPLIT_COUNT, self.model.experiment.seed)
        halves = [[*map(paradigm.curves, pair)] for pair in pairs]
        scales = {name: compute_rms(subtract_curves(halves, name, curve.index)) for name, curve in curves.items()}
        if not (names := [name for name, scale in scales.items() if scale > 0]):
            raise InputError(
                f"Cannot fit {', '.join(curves) or 'any measure'}: the split-half RMSE is zero or NaN with "
                f"{resampler.group_count} {resampler.group_kind}. Provide more subjects or trials."
            )
        mean_length = np.mean([len(curves[name]) for name in names])
        # The standard error of a value is half of its split-half RMSE.
        return {name: (curves[name], 2 / scales[name] * np.sqrt(mean_length / len(curves[name]))) for name in names}

    @cached_property
    def _bootstrap_residuals(self) -> np.ndarray:
        samples = self.resampler.iter_bootstrap_samples(BOOTSTRAP_SAMPLE_COUNT, self.model.experiment.seed)
        return np.array([self._compute_residuals(self.model.paradigm.curves(sample), 0) for sample in samples])

    def _compute_residuals(self, curves: Curves, missing_residual: float) -> np.ndarray:
        residuals = [
            weight * (select_values(curves, name, curve.index) - curve.to_numpy(float))
            for name, (curve, weight) in self._targets.items()
        ]
        return np.nan_to_num(np.concatenate(residuals), nan=missing_residual)

    def compute_terms(self, point: np.ndarray) -> np.ndarray:
        """Return the residual of each fitted measure in each condition."""
        observations = self.model.simulate_protocol(point, self.trials, self.model.search_experiment)[1]
        curves = self.model.paradigm.curves(observations)
        return self._compute_residuals(curves, 2 * MISSING_VALUE_PENALTY)

    def compute_value(self, point: np.ndarray) -> float:
        """Return minus half the sum of squares."""
        return float(-0.5 * (self.get_terms(point) ** 2).sum())

    def compute_derivatives(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the Gauss-Newton matrix."""
        residuals, jacobian = self.get_terms(point), self.compute_jacobian(point, SIMULATION_STEP)
        return -jacobian.T @ residuals, jacobian.T @ jacobian

    def compute_deviations(self, point: np.ndarray) -> np.ndarray:
        """Return the change of the value and the gradient in each bootstrap sample of the data."""
        changes = self._bootstrap_residuals - self._bootstrap_residuals.mean(axis=0)
        columns = np.column_stack([self.get_terms(point), self.compute_jacobian(point, SIMULATION_STEP)])
        return changes @ columns / np.sqrt(len(changes) - 1)


def create_objective(model: FitModel, trials: Trials, mask: np.ndarray | None = None) -> Objective:
    """Create the objective of `model` for the rows `mask` of `trials`, by default all."""
    objective_type = LikelihoodObjective if model.likelihood else LeastSquaresObjective
    return objective_type(model, trials, np.ones(len(trials.observations), bool) if mask is None else mask)


def has_enough_subjects(trials: Trials, columns: list[str]) -> bool:
    """Return whether each combination of levels of `columns` has enough subjects to resample them."""
    if "subject" not in trials.observations:
        return False
    subjects = trials.observations["subject"]
    return all(subjects[mask].nunique() >= MIN_GROUP_COUNT for _, mask in trials.iter_cells(columns))
