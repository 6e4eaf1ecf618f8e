"""Confidence intervals of parameters, from a bootstrap of quadratic approximations or from the profile likelihood."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from snn_tb.experiments.fitting.objectives import Objective
from snn_tb.experiments.fitting.parameters import ParameterSpace
from snn_tb.experiments.fitting.search import Maximum, refine_point, select_competitive, solve_bounded_steps

CONFIDENCE_LEVEL = 0.9
UPPER_QUANTILE = (1 + CONFIDENCE_LEVEL) / 2
DRAW_COUNT, MAX_MAXIMA = 400, 4
PROFILE_DROP = ndtri(UPPER_QUANTILE) ** 2 / 2
MIN_PROFILED_WIDTH, PROFILE_STEP_COUNT = 0.15, 3
"""An interval is profiled if it spans more than this fraction of the range, in at most this many steps per limit."""
PRIOR_PRECISION = 1.0
"""The weight of a uniformly random point in each draw. A direction without curvature then spans its whole range."""
MIN_CURVATURE_RATIO = 0.3
"""The Hessian is at least this fraction of its BHHH approximation, which keeps it definite at a bound."""
BOUND_TOLERANCE, MAX_IDENTIFIED_WIDTH = 0.002, 0.5
"""The fractions of a parameter's range within which it is at a bound, and that its interval may span."""


class Uncertainty(NamedTuple):
    """Points from an estimate's sampling distribution, and the lower and upper confidence limits of its coordinates."""

    draws: np.ndarray
    limits: np.ndarray


def compute_uncertainty(objective: Objective, maxima: Sequence[Maximum]) -> Uncertainty:
    """Return bootstrap draws and their percentile intervals.

    A wide interval may follow a curved ridge, on which the quadratic approximation fails. If the trials are the
    independent units of a likelihood, such an interval is replaced by that of the profile likelihood.
    """
    draws, point = _draw_points(objective, maxima), maxima[0].point
    limits = np.quantile(draws, [1 - UPPER_QUANTILE, UPPER_QUANTILE], axis=0, method="closest_observation")
    points = [point]
    if objective.model.likelihood and objective.resampler.group_kind == "trials":
        points = [maximum.point for maximum in maxima if maxima[0].value - maximum.value < PROFILE_DROP]
        for index in np.flatnonzero(objective.model.space.is_continuous & (limits[1] - limits[0] > MIN_PROFILED_WIDTH)):
            order = np.argsort(draws[:, index])
            for side, tail in enumerate([order[: DRAW_COUNT // 10], order[-DRAW_COUNT // 10 :]]):
                start = np.where(objective.model.space.is_continuous, draws[tail].mean(axis=0), point)
                limits[side, index] = _find_profile_limit(objective, maxima[0], start, int(index))
    return Uncertainty(draws, np.array([np.min([limits[0], *points], axis=0), np.max([limits[1], *points], axis=0)]))


def _find_profile_limit(objective: Objective, maximum: Maximum, start: np.ndarray, index: int) -> float:
    """Return the coordinate `index`, on the side of `start`, at which the profile has fallen by `PROFILE_DROP`.

    The root of the profile's drop is nearly linear in the coordinate, so a few secant steps suffice.
    """
    origin = maximum.point
    for _ in range(PROFILE_STEP_COUNT):
        if abs(start[index] - origin[index]) <= BOUND_TOLERANCE:
            break
        point, value = refine_point(objective, start, fixed_index=index)
        factor = min(np.sqrt(PROFILE_DROP / max(maximum.value - value, 1e-9)), 2)
        previous, start = start, (origin + factor * (point - origin)).clip(0, 1)
        if abs(start[index] - previous[index]) <= 0.15 * abs(previous[index] - origin[index]):
            break
    return float(start[index])


def _draw_points(objective: Objective, maxima: Sequence[Maximum]) -> np.ndarray:
    """Return approximate estimates from `DRAW_COUNT` new samples of the subjects, or else of the trials.

    Each draw perturbs the value and the gradient at every competitive local maximum by their joint sampling noise. It
    then maximises each quadratic approximation within the bounds, and takes the highest. Away from the bounds and with
    one maximum, the draws have the sandwich covariance.
    """
    is_free, maxima = objective.model.space.is_continuous, select_competitive(maxima)[:MAX_MAXIMA]
    generator = np.random.default_rng([objective.model.experiment.seed, 2])
    derivatives, deviations = [], []
    for point, _ in maxima:
        derivatives.append(objective.compute_derivatives(point))
        deviations.append(objective.compute_deviations(point))
    factor = np.linalg.qr(np.hstack(deviations), mode="r") * compute_small_sample_factor(
        objective.resampler.group_count
    )
    normal_draws = generator.standard_normal((DRAW_COUNT // 2, len(factor)))
    noise = np.split(np.concatenate([normal_draws, -normal_draws]) @ factor, len(maxima), axis=1)
    anchors, points, values = generator.random((DRAW_COUNT, np.count_nonzero(is_free))), [], []
    for index, ((point, value), (gradient, curvature)) in enumerate(zip(maxima, derivatives, strict=True)):
        if index == 0 and objective.model.likelihood and is_free.any():
            curvature = _compute_curvature(objective, point, curvature)
        curvature = curvature + PRIOR_PRECISION * np.eye(len(gradient))
        gradients = gradient + noise[index][:, 1:] + PRIOR_PRECISION * (anchors - point[is_free])
        steps = solve_bounded_steps(curvature, gradients, point[is_free])
        gains = (
            (gradients - steps @ curvature / 2) * steps - PRIOR_PRECISION * (anchors - point[is_free]) ** 2 / 2
        ).sum(1)
        values.append(value + noise[index][:, 0] + gains)
        points.append(np.tile(point, (DRAW_COUNT, 1)))
        points[-1][:, is_free] += steps
    # A tie, as between the values of an integer that has no effect, is broken at random.
    winners = np.argmax(values + 1e-6 * generator.random((len(maxima), DRAW_COUNT)), axis=0)
    return np.array(points)[winners, np.arange(DRAW_COUNT)].clip(0, 1)


def compute_small_sample_factor(unit_count: int) -> float:
    """Return the factor that turns a normal interval from `unit_count` centred units into Student's t interval."""
    return float(
        stdtrit(unit_count - 1, UPPER_QUANTILE) / ndtri(UPPER_QUANTILE) * np.sqrt(unit_count / (unit_count - 1))
    )


def describe_parameters(space: ParameterSpace, point: np.ndarray, limits: np.ndarray) -> list[dict[str, Any]]:
    """Return the estimate, interval, bounds and flags of each parameter."""
    return [
        {
            "name": parameter.label,
            "estimate": parameter.to_rounded_value(coordinate),
            "low": parameter.to_rounded_value(low),
            "high": parameter.to_rounded_value(high),
            "at_bound": bool(min(coordinate, 1 - coordinate) <= BOUND_TOLERANCE),
            "identified": bool(high - low <= MAX_IDENTIFIED_WIDTH),
            "lower_bound": parameter.low,
            "upper_bound": parameter.high,
        }
        for parameter, coordinate, low, high in zip(space.parameters, point, *limits, strict=True)
    ]


def list_warnings(parameters: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return a sentence for each parameter that is at a bound or not identified in some group."""
    warnings = []
    for name, rows in pd.DataFrame(parameters).groupby("name", sort=False):
        bounds = f"{rows['lower_bound'].iloc[0]:g} to {rows['upper_bound'].iloc[0]:g}"
        for is_flagged, problem, explanation in (
            (rows["at_bound"], "is at a bound", f"its range is {bounds}, which --bounds can widen"),
            (~rows["identified"], "is not identified", f"its interval spans over half of its range, {bounds}"),
        ):
            if is_flagged.any():
                groups = f" in {is_flagged.sum()} of {len(rows)} groups" if len(rows) > 1 else ""
                warnings.append(f"{name} {problem}{groups}: {explanation}.")
    return warnings


def _compute_curvature(objective: Objective, point: np.ndarray, approximation: np.ndarray) -> np.ndarray:
    """Return minus the Hessian by central differences, with `MIN_CURVATURE_RATIO` relative to `approximation`."""
    is_free, approximation = objective.model.space.is_continuous, approximation + 1e-3 * np.eye(len(approximation))
    sizes = np.minimum(0.3 / np.sqrt(np.diag(approximation)), 0.02)
    steps, centre = np.eye(len(point))[is_free] * sizes[:, None], point.copy()
    centre[is_free] = point[is_free].clip(sizes, 1 - sizes)
    centre_value = objective.compute_value(centre)

    def compute_second_difference(step: np.ndarray) -> float:
        return 2 * centre_value - objective.compute_value(centre + step) - objective.compute_value(centre - step)

    matrix = np.diag([*map(compute_second_difference, steps)])
    for i, j in combinations(range(len(steps)), 2):
        matrix[i, j] = matrix[j, i] = (compute_second_difference(steps[i] + steps[j]) - matrix[i, i] - matrix[j, j]) / 2
    root = np.linalg.cholesky(approximation * np.outer(sizes, sizes) + 1e-12 * np.eye(len(sizes)))
    ratios, directions = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, matrix).T))
    basis = root @ directions / sizes[:, None]
    return (basis * ratios.clip(MIN_CURVATURE_RATIO)) @ basis.T
