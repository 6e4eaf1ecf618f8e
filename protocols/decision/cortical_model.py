"""A reduced model of `decision` on the cortical circuit, from the measured intervals between its ignitions.

Labels are sampled as in the exact model, and successive intervals are independent. Beyond its minimum, the sum of the
intervals and the non-decision time is taken as log-normal, with their summed means and variances.
The constants hold for the default `CorticalCircuit`. `python -m benchmarks.cortical_intervals` measures them.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from snn_tb.protocols._shared import choice_timing, rt_densities
from snn_tb.protocols._shared.choice_timing import Parameters
from snn_tb.protocols.decision import likelihood
from snn_tb.protocols.decision.task import get_strengths

import snn_tb as tb

LOGITS = 0.0, 1.0, 2.0, 3.5, 5.0, 7.0
INTERVAL_MEANS_MS = 319, 323, 301, 282, 272, 264
INTERVAL_SDS_MS = 85, 94, 77, 53, 44, 40
"""The mean and SD of an interval at each of the absolute logit differences `LOGITS`."""
MIN_INTERVAL_MS = 195
RESPONSE_OFFSET_MS = -41
"""The mean of an RT without non-decision time, minus the summed means of its intervals."""


def compute_rt_distribution(
    parameters: Parameters, evidence: np.ndarray, sample_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the minimum RT in seconds, and the mean and SD of the logarithm of the rest. The arguments broadcast."""
    logits, sample_counts = np.abs(likelihood.compute_logits(evidence)), np.maximum(sample_counts, 1)
    delay_ms, cv = choice_timing.get_non_decision_time(parameters)
    mean_ms = sample_counts * (np.interp(logits, LOGITS, INTERVAL_MEANS_MS) - MIN_INTERVAL_MS) + cv * delay_ms
    variance = sample_counts * np.interp(logits, LOGITS, INTERVAL_SDS_MS) ** 2 + (cv * delay_ms) ** 2
    log_variance = np.log1p(variance / mean_ms**2)
    minimum_ms = sample_counts * MIN_INTERVAL_MS + RESPONSE_OFFSET_MS + (1 - cv) * delay_ms
    return minimum_ms / 1000, np.log(mean_ms / 1000) - log_variance / 2, np.sqrt(log_variance)


def prepare_likelihood(observations: pd.DataFrame) -> Callable[[Parameters], np.ndarray]:
    """Return the function that computes each trial's log-likelihood."""
    trials = likelihood.index_trials(observations)

    def compute_log_likelihood(parameters: Parameters) -> np.ndarray:
        evidence, weights, probabilities = _compute_probabilities(parameters, trials.conditions)
        sample_counts = np.arange(probabilities.shape[-1])[:, None]
        minimum_s, log_mean, log_sd = compute_rt_distribution(parameters, evidence[..., None, None], sample_counts)
        log_times = np.log(np.maximum(trials.times_s - minimum_s, 1e-30))
        exponents = np.maximum(-(((log_times - log_mean) / log_sd) ** 2) / 2 - log_times, rt_densities.MIN_EXPONENT)
        density = probabilities @ (np.exp(exponents) / (np.sqrt(2 * np.pi) * log_sd))
        density, probabilities = (np.einsum("cz...,z->c...", values, weights) for values in (density, probabilities))
        return trials.score_densities(density, probabilities, parameters["lapse"])

    return compute_log_likelihood


def simulate_trials(parameters: Parameters, design: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    """Draw a choice and an RT for each row of `design` from the reduced model."""
    strengths, condition_indices = np.unique(get_strengths(design), return_inverse=True)
    evidence, weights, probabilities = _compute_probabilities(parameters, strengths)
    table = probabilities * weights[:, None, None]
    (node, correct, sample_counts), is_timeout = rt_densities.draw_cells(table, condition_indices, generator)
    minimum_s, log_mean, log_sd = compute_rt_distribution(parameters, evidence[condition_indices, node], sample_counts)
    rt_s = np.where(is_timeout, np.nan, minimum_s + generator.lognormal(log_mean, log_sd))
    return rt_densities.draw_lapses(design, correct, rt_s, parameters["lapse"], generator)


def _compute_probabilities(parameters: Parameters, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the evidence nodes, their weights, and the result of `compute_sample_probabilities`."""
    evidence, weights = rt_densities.get_evidence_nodes(parameters["gain"] * strengths, parameters["evidence_sd"])
    parameters = {**parameters, "cycle_ms": tb.CorticalCircuit().cycle_ms}
    return evidence, weights, likelihood.compute_sample_probabilities(parameters, evidence)


LIKELIHOOD = tb.Likelihood(
    "Tensor Brain, cortical circuit",
    prepare_likelihood,
    simulate_trials,
    {"gain": (-10.0, 30.0), "lead": (1.0, 5.0), "non_decision_ms": (0.0, 800.0)},
)
