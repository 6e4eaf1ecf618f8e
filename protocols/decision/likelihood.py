"""The likelihood of choices and response times under the steps of `decision`."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit
from snn_tb.protocols._shared import choice_timing, rt_densities, stopping_times
from snn_tb.protocols._shared.choice_timing import Parameters
from snn_tb.protocols.decision.task import WEIGHT, get_strengths

import snn_tb as tb


def index_trials(observations: pd.DataFrame) -> rt_densities.BinaryTrials:
    """Index `observations` by stimulus strength and RT."""
    return rt_densities.BinaryTrials(get_strengths(observations), observations["correct"], observations["rt_s"])


def compute_logits(evidence: np.ndarray, written: tuple[np.ndarray | float, np.ndarray | float] = (0, 0)) -> np.ndarray:
    """Return the logit difference in favour of the correct direction.

    `written` is what feedback has added to the ensembles of the wrong and of the correct direction.
    """
    motion = 2 * evidence / WEIGHT
    return WEIGHT * (expit(written[1] + motion) - expit(written[0] - motion))


def compute_sample_probabilities(parameters: Parameters, evidence: np.ndarray, max_rt_s: float = np.inf) -> np.ndarray:
    """Return the probabilities of an error and of a correct response by number of samples, for each `evidence`.

    Responses whose samples alone take longer than `max_rt_s` are omitted.
    """
    thresholds = choice_timing.create_thresholds(parameters, parameters["lead"], parameters["rule"])
    # Rounding up to whole seconds lets the conditions of a data set share the cached thresholds.
    max_samples = min(thresholds.max_samples, np.ceil(max_rt_s) * 1000 / parameters["cycle_ms"] + 1)
    thresholds = thresholds._replace(max_samples=int(max_samples))
    table = _tabulate_samples(thresholds, tuple(evidence.ravel().tolist()), parameters["leak"], parameters["feedback"])
    return table.reshape(*evidence.shape, 2, -1)


@lru_cache(maxsize=64)
def _tabulate_samples(
    thresholds: stopping_times.Thresholds, evidence: tuple[float, ...], leak: float, feedback: float
) -> np.ndarray:
    if thresholds.rule == "lead" and not feedback:
        return stopping_times.compute_walk_endings(thresholds, lambda leads: compute_logits(evidence - leak * leads))

    def compute_label_probabilities(counts: np.ndarray) -> np.ndarray:
        wrong, correct = counts.T[..., None]
        written = feedback * WEIGHT * wrong, feedback * WEIGHT * correct
        logits = compute_logits(evidence - leak * (correct - wrong), written)
        return expit(np.stack([-logits, logits], axis=1))

    return stopping_times.tabulate_endings(stopping_times.compute_endings(thresholds, 2, compute_label_probabilities))


def compute_cycle_probabilities(parameters: Parameters, strengths: np.ndarray, max_rt_s: float = np.inf) -> np.ndarray:
    """Return `compute_sample_probabilities` for each of `strengths`, averaged over the trials' evidence."""
    evidence, weights = rt_densities.get_evidence_nodes(parameters["gain"] * strengths, parameters["evidence_sd"])
    return np.einsum("cz...,z->c...", compute_sample_probabilities(parameters, evidence, max_rt_s), weights)


def prepare_likelihood(observations: pd.DataFrame) -> Callable[[Parameters], np.ndarray]:
    """Return the function that computes each trial's log-likelihood."""
    trials = index_trials(observations)
    max_rt_s = trials.times_s[-1] if trials.has_rt.all() else np.inf

    def compute_log_likelihood(parameters: Parameters) -> np.ndarray:
        return trials.score_cycles(compute_cycle_probabilities(parameters, trials.conditions, max_rt_s), parameters)

    return compute_log_likelihood


def draw_trials(
    compute_probabilities: Callable[[np.ndarray], np.ndarray],
    step_ms: float,
    parameters: Parameters,
    design: pd.DataFrame,
    generator: np.random.Generator,
) -> pd.DataFrame:
    """Draw a choice and an RT for each row of `design`.

    `compute_probabilities` maps stimulus strengths to the probabilities of each accuracy after each step of `step_ms`.
    """
    strengths, indices = np.unique(get_strengths(design), return_inverse=True)
    (correct, step_counts), is_timeout = rt_densities.draw_cells(compute_probabilities(strengths), indices, generator)
    delays_ms = choice_timing.draw_delays(generator, *choice_timing.get_non_decision_time(parameters), len(design))
    rt_s = np.where(is_timeout, np.nan, (step_counts * step_ms + delays_ms) / 1000)
    return rt_densities.draw_lapses(design, correct, rt_s, parameters["lapse"], generator)


def simulate_trials(parameters: Parameters, design: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Draw a choice and an RT for each row of `design` from the likelihood."""
    compute_probabilities = partial(compute_cycle_probabilities, parameters)
    return draw_trials(compute_probabilities, parameters["cycle_ms"], parameters, design, generator)


LIKELIHOOD = tb.Likelihood(
    "Tensor Brain",
    prepare_likelihood,
    simulate_trials,
    {
        "gain": (-3.0, 20.0),
        "lead": (1.0, 16.0),
        "collapse_hz": (0.0, 5.0),
        **choice_timing.BOUNDS,
        **choice_timing.LAPSE_BOUNDS,
    },
)
