"""The parts that the likelihoods of choices and response times (RTs) share. Times are in seconds."""

import math

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermegauss
from snn_tb.protocols._shared.choice_timing import LAPSE_RANGE_MS, Parameters

MIN_DENSITY = 1e-4
"""Added to the likelihood of every trial, so that an RT outside the model's range has a finite cost."""
MIN_DELAY_MS = 8
"""The smallest mean and SD of a delay in a likelihood. A constant delay would have no density."""
MIN_EXPONENT = -100
"""Keeps densities above the range in which arithmetic is slow because of underflow."""
MIN_CELL_SIZE = 10
"""With fewer RTs in a condition, `align_subjects` uses the subject's offset over all conditions."""
NODES, NODE_WEIGHTS = hermegauss(15)


def get_evidence_nodes(means: np.ndarray | float, sd: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gauss–Hermite nodes of normal evidence, of shape (conditions, nodes), and their weights."""
    nodes, weights = (NODES, NODE_WEIGHTS / NODE_WEIGHTS.sum()) if sd else (np.zeros(1), np.ones(1))
    return np.atleast_1d(means)[:, None] + sd * nodes, weights


def compute_delay_density(times_s: np.ndarray, mean_ms: float, cv: float) -> np.ndarray:
    """Evaluate the gamma density with this mean and coefficient of variation. It is 0 at times below 0."""
    mean_ms = max(mean_ms, MIN_DELAY_MS)
    shape, positive_s = max(cv, MIN_DELAY_MS / mean_ms) ** -2, np.maximum(times_s, 1e-9)
    rate_hz = 1000 * shape / mean_ms
    exponents = (
        (shape - 1) * np.log(positive_s) - rate_hz * positive_s + (shape * math.log(rate_hz) - math.lgamma(shape))
    )
    return np.exp(np.maximum(exponents, MIN_EXPONENT)) * (times_s > 0)


def compute_rt_density(
    probabilities: np.ndarray, times_s: np.ndarray, cycle_ms: float, mean_ms: float, cv: float
) -> np.ndarray:
    """Add a gamma-distributed delay to whole cycles. The last axis changes from the number of cycles to `times_s`."""
    delays_s = times_s - np.arange(probabilities.shape[-1])[:, None] * cycle_ms / 1000
    return probabilities @ compute_delay_density(delays_s, mean_ms, cv)


def add_lapses(density: np.ndarray, times_s: np.ndarray, lapse: float) -> np.ndarray:
    """Mix the joint density of one of two responses and its RT with that of a guess at a uniform time."""
    range_s = LAPSE_RANGE_MS / 1000
    return (1 - lapse) * density + lapse / 2 * (times_s < range_s) / range_s


def add_lapses_to_accuracy(probabilities: np.ndarray, lapse: float) -> np.ndarray:
    """Convert probabilities of shape (..., 2, cycles) to those of an error and of a correct response.

    A timeout counts as an error.
    """
    accuracy = (1 - lapse) * probabilities[..., 1, :].sum(axis=-1) + lapse / 2
    return np.stack([1 - accuracy, accuracy], axis=-1)


class BinaryTrials:
    """Trials with one response, indexed by their distinct conditions and RTs.

    Attributes
    ----------
    conditions
        The distinct values or rows of the conditions, sorted.
    times_s
        The distinct RTs, rounded to 1 ms.
    """

    def __init__(self, conditions: np.ndarray, correct: pd.Series, rt_s: pd.Series) -> None:
        self.conditions, self.condition_indices = np.unique(conditions, return_inverse=True, axis=0)
        self.correct, self.has_rt = correct.to_numpy(int), rt_s.notna().to_numpy()
        self.times_s, self.time_indices = np.unique(rt_s.fillna(0).to_numpy(float).round(3), return_inverse=True)

    def score_densities(self, density: np.ndarray, probabilities: np.ndarray, lapse: float) -> np.ndarray:
        """Return each trial's log-likelihood, with lapses. A trial without an RT contributes only its accuracy.

        `density` has the shape (conditions, 2, `times_s`), and `probabilities` is as for `add_lapses_to_accuracy`.
        """
        cells = self.condition_indices, self.correct
        timed = add_lapses(density[*cells, self.time_indices], self.times_s[self.time_indices], lapse)
        return np.log(np.where(self.has_rt, timed, add_lapses_to_accuracy(probabilities, lapse)[cells]) + MIN_DENSITY)

    def score_cycles(
        self, probabilities: np.ndarray, parameters: Parameters, offsets_ms: np.ndarray | float = 0
    ) -> np.ndarray:
        """Call `score_densities` for RTs that consist of cycles, the non-decision time and an offset per condition."""
        timing = [parameters[name] for name in ("cycle_ms", "non_decision_ms", "non_decision_cv")]
        density = np.empty((len(probabilities), 2, len(self.times_s)))
        for offset_ms in np.unique(offsets_ms := np.broadcast_to(offsets_ms, len(probabilities))):
            rows = offsets_ms == offset_ms
            density[rows] = compute_rt_density(probabilities[rows], self.times_s - offset_ms / 1000, *timing)
        return self.score_densities(density, probabilities, parameters["lapse"])


def align_subjects(trials: pd.DataFrame, conditions: list[str], columns: list[str]) -> pd.DataFrame:
    """Return the RTs in `columns`, with each subject's means and overall SD moved to the average over subjects.

    One set of parameters would otherwise attribute the differences between subjects to variability between trials.
    The RTs of a single subject are unchanged.
    """
    cells, subjects = [trials[name].to_numpy() for name in conditions], trials["subject"].to_numpy()
    means = trials[columns].groupby(cells).transform("mean")
    by_cell, by_subject = ((trials[columns] - means).groupby(keys) for keys in ([*cells, subjects], subjects))
    offsets = by_cell.transform("mean").where(by_cell.transform("count") >= MIN_CELL_SIZE, by_subject.transform("mean"))
    residuals = trials[columns] - means - offsets
    sds = (residuals**2).mean(axis=1).groupby(subjects).transform("mean") ** 0.5
    return means + residuals.mul((sds.mean() / sds.where(sds > 0)).fillna(1), axis=0)


def draw_cells(
    probabilities: np.ndarray, condition_indices: np.ndarray, generator: np.random.Generator
) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Draw, for each trial, a cell of its condition's table in `probabilities`.

    Return the cells' indices along each axis of a table, and which trials fell into the mass that the table lacks.
    """
    cells, draws = np.zeros(len(condition_indices), int), generator.random(len(condition_indices))
    for index, table in enumerate(probabilities):
        cells[condition_indices == index] = np.searchsorted(table.cumsum(), draws[condition_indices == index])
    cell_count = probabilities[0].size
    return np.unravel_index(cells % cell_count, probabilities.shape[1:]), cells == cell_count


def draw_lapses(
    design: pd.DataFrame, correct: np.ndarray, rt_s: np.ndarray, lapse: float, generator: np.random.Generator
) -> pd.DataFrame:
    """Return `design` with these outcomes, each of which is replaced by a guess with the probability `lapse`."""
    is_lapse = generator.random(len(design)) < lapse
    return design.assign(
        correct=np.where(is_lapse, generator.integers(2, size=len(design)), correct).astype(float),
        rt_s=np.where(is_lapse, generator.uniform(0, LAPSE_RANGE_MS / 1000, len(design)), rt_s),
    )
