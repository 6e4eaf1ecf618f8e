"""The likelihood of accuracy and response time under the steps of `task-switching`."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit
from snn_tb.protocols._shared import choice_timing, rt_densities, stopping_times
from snn_tb.protocols._shared.choice_timing import Parameters
from snn_tb.protocols.task_switching import task

import snn_tb as tb

CUE_CODES = np.eye(2 * len(task.TASKS)).reshape(-1, len(task.TASKS), 2)
"""The one-hot code of each cue, as a state with a row per task and a column per cue of that task."""


def compute_task_probabilities(q: np.ndarray, weight: float = task.TASK_WEIGHT) -> np.ndarray:
    """Return the softmax over tasks, for states of the cues' ensembles with the shape (..., tasks, 2)."""
    gamma = expit(q)
    odds = np.exp(weight * (gamma[..., 0] + gamma[..., 1]))
    return odds / odds.sum(axis=-1, keepdims=True)


def compute_prepared_states(parameters: Parameters, previous_cues: np.ndarray, ctis_ms: np.ndarray) -> np.ndarray:
    """Return q of the cues' ensembles at the target's onset, for each condition."""
    cue, write = parameters["cue"], parameters["write_back"] * task.TASK_WEIGHT
    previous = CUE_CODES[previous_cues]
    trace = cue * previous + write * parameters["lead"] * previous.sum(axis=-1, keepdims=True)
    q = parameters["carry_over"] * trace + task.RESTING_Q + cue * CUE_CODES[0]
    for cycle in range(int((cycle_counts := ctis_ms // parameters["cycle_ms"]).max())):
        q += write * (compute_task_probabilities(q) * (cycle < cycle_counts)[:, None])[..., None]
    return q


def prepare_likelihood(observations: pd.DataFrame) -> Callable[[Parameters], np.ndarray]:
    """Return the function that computes each trial's log-likelihood, after `rt_densities.align_subjects`."""
    conditions = np.column_stack([task.get_previous_cues(observations), observations["preparation_ms"]])
    times_s = rt_densities.align_subjects(observations, ["transition", "preparation_ms"], ["rt_s"])
    trials = rt_densities.BinaryTrials(conditions, observations["correct"], times_s["rt_s"])
    previous_cues, ctis_ms = trials.conditions.T

    @lru_cache(maxsize=8)
    def compute_task_stage(items: tuple[tuple[str, float], ...]) -> np.ndarray:
        """Return the probabilities that the response follows another task or the cued one, by number of samples."""
        parameters = dict(items)
        prepared = compute_prepared_states(parameters, previous_cues.astype(int), ctis_ms)

        def compute_states(counts: np.ndarray) -> np.ndarray:
            return prepared + parameters["write_back"] * task.TASK_WEIGHT * counts[:, None, :, None]

        endings = stopping_times.compute_endings(
            choice_timing.create_thresholds(parameters, parameters["lead"]),
            len(task.TASKS),
            lambda counts: compute_task_probabilities(compute_states(counts)).swapaxes(1, 2),
        )
        cued = compute_task_probabilities(compute_states(endings.counts), task.TASK_SET_WEIGHT)[..., 0]
        return stopping_times.tabulate_endings(endings, cued)

    def compute_log_likelihood(parameters: Parameters) -> np.ndarray:
        names = "cue", "carry_over", "write_back", "lead", "lead_sd", "collapse_hz", "cycle_ms"
        other, cued = compute_task_stage(tuple((name, parameters[name]) for name in names)).swapaxes(0, 1)
        evidence, weights = rt_densities.get_evidence_nodes(parameters["evidence"], parameters["evidence_sd"])
        accuracy = expit(choice_timing.clip_evidence(evidence[0])) @ weights
        # Another task's key is correct in half of the trials. The response takes one more cycle.
        probabilities = np.stack([other / 2 + cued * (1 - accuracy), other / 2 + cued * accuracy], axis=1)
        delays_ms = task.compute_encoding_delays_ms(parameters, ctis_ms) + parameters["cycle_ms"]
        return trials.score_cycles(probabilities, parameters, delays_ms)

    return compute_log_likelihood


LIKELIHOOD = tb.Likelihood(
    "Tensor Brain",
    prepare_likelihood,
    partial(choice_timing.simulate_exact_model, task.simulate_trials, task.Settings),
    {
        "cue": (1.2, 3.2),
        "carry_over": (0.0, 0.8),
        "write_back": (0.0, 0.02),
        "evidence": (1.0, 4.0),
        "encoding_ms": (100.0, 500.0),
        **choice_timing.BOUNDS,
    },
)
