"""The likelihood of the choices and response times (RTs) of `transitive-inference`."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit
from snn_tb.protocols._shared import choice_timing, rt_densities
from snn_tb.protocols._shared.choice_timing import Parameters
from snn_tb.protocols.transitive_inference.learning import simulate_learning

import snn_tb as tb

LEAD, DEADLINE_CYCLES = 2, 20
"""A lead of 2 is reached by a pair of equal samples. Every other pair returns the counter to 0."""
TRIAL_CYCLES = 1 + np.arange(LEAD, DEADLINE_CYCLES + 1, LEAD)
"""The cycles of a trial that ends after each pair of samples. The first cycle lets the layers settle."""

BOUNDS = {
    "learning_rate": (0.02, 0.5),
    "evidence": (1.0, 12.0),
    "pair_evidence": (0.0, 1.0),
    "cycle_ms": (125.0, 200.0),
    **choice_timing.BOUNDS,
}


def prepare_design(design: pd.DataFrame) -> Callable[[Parameters], tuple[np.ndarray, np.ndarray]]:
    """Return the function from the settings to each trial's probabilities of a correct response and of `TRIAL_CYCLES`.

    Both are conditional on a response before the deadline, and they are independent of each other.
    """
    get_learning_state = lru_cache(maxsize=4)(partial(simulate_learning, design))
    direction = np.sign(design["first"] - design["second"]).to_numpy()

    def compute_probabilities(parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        ranks, is_trained = get_learning_state(parameters["learning_rate"])
        logits = parameters["evidence"] * direction * (ranks @ [1, -1]) + parameters["pair_evidence"] * is_trained
        durations = np.vander(2 * expit(logits) * expit(-logits), len(TRIAL_CYCLES), increasing=True)
        return expit(LEAD * logits), durations / durations.sum(axis=1, keepdims=True)

    return compute_probabilities


def prepare_likelihood(trials: pd.DataFrame) -> Callable[[Parameters], np.ndarray]:
    """Return the function from the settings to each trial's log-likelihood, which is 0 without a response."""
    compute_probabilities, correct = prepare_design(trials), trials["correct"].to_numpy(float)
    rt_s = rt_densities.align_subjects(trials, ["distance"], ["rt_s"])["rt_s"].to_numpy(float)

    def compute_log_likelihood(parameters: Parameters) -> np.ndarray:
        accuracy, durations = compute_probabilities(parameters)
        delays_s = rt_s[:, None] - TRIAL_CYCLES * parameters["cycle_ms"] / 1000
        densities = rt_densities.compute_delay_density(delays_s, *choice_timing.get_non_decision_time(parameters))
        timing = np.where(np.isnan(rt_s), 1, np.einsum("tc,tc->t", durations, densities))
        terms = np.log(np.where(correct == 1, accuracy, 1 - accuracy) * timing + rt_densities.MIN_DENSITY)
        return np.where(np.isnan(correct), 0, terms)

    return compute_log_likelihood


def simulate_design(parameters: Parameters, design: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Draw a choice and an RT for each trial of `design`."""
    accuracy, durations = prepare_design(design)(parameters)
    cycles = generator.multinomial(1, durations) @ TRIAL_CYCLES
    delays_ms = choice_timing.draw_delays(generator, *choice_timing.get_non_decision_time(parameters), len(design))
    correct = 1.0 * (generator.random(len(design)) < accuracy)
    return design.assign(correct=correct, rt_s=(cycles * parameters["cycle_ms"] + delays_ms) / 1000)


def count_responses(trials: pd.DataFrame) -> int:
    """Return the number of trials with a response."""
    return int(trials["correct"].count())


LIKELIHOOD = tb.Likelihood(
    "Tensor Brain", prepare_likelihood, simulate_design, BOUNDS, count_trials=count_responses, is_sequential=True
)
