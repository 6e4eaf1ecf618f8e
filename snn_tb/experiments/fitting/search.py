"""Finds the maxima of an objective within bounds, by Newton steps from several starts and a walk over integers."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from snn_tb.experiments.fitting.objectives import Objective
from snn_tb.experiments.fitting.workers import TaskRunner

SAMPLE_POINT_COUNT, START_COUNT = 64, 3
"""The numbers of space-filling points, and of local searches that start from the best of them."""
MAX_ITERATIONS = 60
TOLERANCE, SIMULATION_TOLERANCE = 0.02, 0.005
"""A local search stops at a smaller gain: in nats, or for a simulated objective as a fraction of its value."""
PROFILE_TOLERANCE, PROFILE_ITERATIONS = 0.1, 3
"""The coarser limits of the searches along a profile, which start close to their maxima."""
DAMPING = 4.0
"""Added to the curvature in the unit cube, which limits the steps in directions that the data do not determine."""
COMPETITIVE_MARGIN = 8.0
"""A local maximum within this many nats of the best one may be the best in another sample."""
MIN_DISTANCE = 0.1
"""Local maxima with equal integers are distinct if a coordinate differs by more than this."""


class Maximum(NamedTuple):
    """A local maximum of an objective."""

    point: np.ndarray
    value: float


def search_maxima(
    objective: Objective, starts: Sequence[np.ndarray] = (), runner: TaskRunner | None = None, description: str = ""
) -> list[Maximum]:
    """Search the whole space, and return the distinct local maxima in descending order.

    The searches start from the model's initial values and the best points of a space-filling sample. With `starts`,
    such as the estimate of pooled data, those replace the initial values and all but one of the sampled starts.
    """
    model, space, runner = objective.model, objective.model.space, runner or TaskRunner()
    is_costly = model.search_backend not in (None, "exact")
    point_count = max(1, SAMPLE_POINT_COUNT // (4 if starts or is_costly else 1))
    points = space.sample_points(point_count, model.experiment.seed)
    chunks, sampled_count = np.array_split(points, min(point_count, 8)), 1 if starts or is_costly else START_COUNT
    advance = runner.progress(description, len(chunks) + max(1, len(starts)) + min(sampled_count, point_count) + 1)
    values = runner.run_tasks([partial(_evaluate_points, objective, chunk) for chunk in chunks], advance)
    sampled = points[np.argsort(-np.concatenate(values), kind="stable")[:sampled_count]]
    first, *others = list(starts or [space.to_point(model.initial_values)]) + list(sampled)
    maxima = runner.run_tasks([partial(refine_point, objective, first)], advance)
    maxima += runner.run_tasks(
        [partial(refine_point, objective, point, maxima[0].value) for point in others], advance, True
    )
    visited = {space.get_integers(max(maxima, key=_get_value).point)}
    while True:
        best = max(maxima, key=_get_value)
        neighbours = [point for point in space.list_neighbours(best.point) if space.get_integers(point) not in visited]
        if not neighbours:
            advance(1)
            return _select_distinct(objective, maxima)
        visited.update(map(space.get_integers, neighbours))
        tasks = [partial(refine_point, objective, point, best.value) for point in neighbours]
        maxima += runner.run_tasks(tasks, lambda increment: None, True)


def refit_maxima(objective: Objective, maxima: Sequence[Maximum]) -> Maximum:
    """Maximise `objective`, starting from those maxima of a related objective that are competitive in it."""
    starts = sorted(
        (Maximum(point, objective.compute_value(point)) for point, _ in maxima), key=_get_value, reverse=True
    )
    best = refine_point(objective, starts[0].point)
    for start in select_competitive(starts)[1:]:
        best = max(best, refine_point(objective, start.point, best.value), key=_get_value)
    return best


def select_competitive(maxima: Sequence[Maximum]) -> list[Maximum]:
    """Return those of the sorted `maxima` that are within `COMPETITIVE_MARGIN` of the first."""
    return [maximum for maximum in maxima if maximum.value >= maxima[0].value - COMPETITIVE_MARGIN]


def refine_point(
    objective: Objective, point: np.ndarray, best_value: float = -np.inf, fixed_index: int | None = None
) -> Maximum:
    """Maximise over the continuous coordinates. Stop early if the search cannot become competitive with `best_value`.

    Far from the maximum, the steps use the objective's approximate curvature. Near it they use BFGS updates, because
    that approximation is biased if the model does not fit. With `fixed_index`, that coordinate keeps its value, and the
    tolerance is that of a profile.
    """
    is_free, is_smooth = objective.model.space.is_continuous, objective.model.likelihood is not None
    current, gain = Maximum(point, objective.compute_value(point)), np.inf
    step = gradient = curvature = np.zeros(0)
    is_moving = (np.arange(len(point)) != fixed_index)[is_free]
    min_gain, max_iterations = (
        (TOLERANCE, MAX_ITERATIONS) if fixed_index is None else (PROFILE_TOLERANCE, PROFILE_ITERATIONS)
    )
    for iteration in range(max_iterations if is_free.any() else 0):
        previous_gradient, (gradient, approximation) = gradient, objective.compute_derivatives(current.point)
        gradient, approximation = gradient * is_moving, approximation * np.outer(is_moving, is_moving)
        is_near = is_smooth and gain < max(2, 1e-3 * np.count_nonzero(objective.mask))
        if is_near and step @ (change := previous_gradient - gradient) > 0:
            product = curvature @ step
            curvature = (
                curvature + np.outer(change, change) / (step @ change) - np.outer(product, product) / (step @ product)
            )
        else:
            curvature = approximation + DAMPING * np.eye(len(gradient))
        step = solve_bounded_steps(curvature, gradient[None], current.point[is_free])[0]
        predicted_gain = gradient @ step - step @ curvature @ step / 2
        tolerance = min_gain if is_smooth else min_gain - SIMULATION_TOLERANCE * current.value
        is_hopeless = iteration > 1 and current.value + 4 * (gain + predicted_gain) < best_value - COMPETITIVE_MARGIN
        if predicted_gain < tolerance or is_hopeless:
            break
        candidate = _search_line(objective, current, step, predicted_gain)
        step, gain = (candidate.point - current.point)[is_free], candidate.value - current.value
        if gain <= 0:
            break
        current = candidate
        if gain < tolerance / 4:
            break
    return current


def solve_bounded_steps(curvature: np.ndarray, gradients: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """For each row g of `gradients`, return the s that maximises gᵀs − sᵀCs/2 with `origin` + s in the unit cube."""
    from scipy.optimize import lsq_linear

    eigenvalues, eigenvectors = np.linalg.eigh(curvature)
    roots = np.sqrt(eigenvalues.clip(1e-14 * eigenvalues.max(initial=1)))
    targets = gradients @ eigenvectors / roots
    steps, factor = (targets / roots) @ eigenvectors.T, (eigenvectors * roots).T
    for index in np.flatnonzero((np.abs(origin + steps - 0.5) > 0.5).any(axis=1)):
        steps[index] = lsq_linear(factor, targets[index], (-origin, 1 - origin), "bvls").x
    return steps


def _search_line(objective: Objective, start: Maximum, step: np.ndarray, predicted_gain: float) -> Maximum:
    """Shorten `step` until the value rises, or lengthen it while the value rises by more than predicted."""

    def evaluate_step(length: float) -> Maximum:
        point = start.point.copy()
        point[objective.model.space.is_continuous] += length * step
        return Maximum(point := point.clip(0, 1), objective.compute_value(point))

    best = evaluate_step(1)
    if best.value - start.value > 1.3 * predicted_gain:
        for length in 2.0, 4.0, 8.0:
            if (candidate := evaluate_step(length)).value <= best.value:
                break
            best = candidate
        return best
    for length in (0.4, 0.12, 0.03, 0.005, 0.0005)[: 5 if objective.model.likelihood else 2]:
        if best.value - start.value > 0.25 * length * predicted_gain:
            break
        best = max(best, evaluate_step(length), key=_get_value)
    return best


def _evaluate_points(objective: Objective, points: np.ndarray) -> list[float]:
    return [*map(objective.compute_value, points)]


def _get_value(maximum: Maximum) -> float:
    return maximum.value


def _select_distinct(objective: Objective, maxima: list[Maximum]) -> list[Maximum]:
    get_integers, distinct = objective.model.space.get_integers, list[Maximum]()
    for point, value in sorted(maxima, key=_get_value, reverse=True):
        others = [other.point for other in distinct if get_integers(other.point) == get_integers(point)]
        if all(np.abs(point - other).max() > MIN_DISTANCE for other in others):
            distinct.append(Maximum(point, value))
    return distinct
