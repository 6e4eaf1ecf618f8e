"""The likelihood of recall sequences under the model of `free-recall`, summed over its unobserved failures."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from snn_tb.protocols._readers import recall_lists
from snn_tb.protocols.free_recall import model, sequences

import snn_tb as tb

MIN_LOGIT = -200.0
"""The lower limit of a logit relative to the largest one, which keeps every sequence's probability above zero."""

BOUNDS = {
    "persistence": (0.1, 0.95),
    "word_strength": (0.3, 8.0),
    "start_strength": (0.0, 20.0),
    "facilitation": (0.0, 1.5),
    "end_cue": (0.0, 1.0),
    "reinstatement": (0.05, 1.5),
    "start_cue": (0.0, 4.0),
    "stopping": (0.0, 8.0),
    "failure": (-3.0, 4.0),
}


def prepare_likelihood(lists: pd.DataFrame) -> Callable[[Mapping[str, Any]], np.ndarray]:
    """Return the function from the settings to the log probability of each list's recall sequence."""
    groups = sequences.extract_events(lists)

    def compute_log_likelihood(parameters: Mapping[str, Any]) -> np.ndarray:
        settings, total = model.Settings(**parameters), np.zeros(len(lists))
        for events in groups:
            total += np.bincount(events.row, np.log(_compute_probabilities(events, settings)), len(lists))
        return total

    return compute_log_likelihood


def _compute_weights(length: int, settings: model.Settings) -> np.ndarray:
    """Exponentiate `model.compute_recall_logits`, with the largest weight of each row scaled to 1."""
    logits = model.compute_recall_logits(length, settings)
    return np.exp((logits - logits.max(axis=1, keepdims=True)).clip(MIN_LOGIT))


def _compute_probabilities(events: sequences.Events, settings: model.Settings) -> np.ndarray:
    """Compute the probability of each event, given the earlier events of its list.

    Either the cue retrieves the word, or the first failure index wins. In each stage, the episodes' weights are then
    the same, and a repeated failure changes nothing. So a stage is passed with probability S / (S + R), where S is the
    weight of the next control index and R that of the available episodes.
    """
    length, weights = events.length, _compute_weights(events.length, settings)
    words, failure, advance = weights[:, :length], weights[events.previous, length], weights[length, length + 1]
    cued_total = np.einsum("we,we->e", words.T.take(events.previous, axis=1), events.available)
    uncued_total = np.maximum(words[length] @ events.available, np.exp(MIN_LOGIT) ** 2)
    log_stop = -model.STAGE_COUNT * np.log1p(uncued_total / advance)
    word = events.choice.clip(max=length - 1)
    recall = words[events.previous, word] - failure * np.expm1(log_stop) * words[length, word] / uncued_total
    probabilities = np.where(events.choice == length, failure * np.exp(log_stop), recall) / (cued_total + failure)
    return np.maximum(probabilities, np.finfo(float).tiny)


def simulate_design(
    parameters: Mapping[str, Any], design: pd.DataFrame, generator: np.random.Generator
) -> pd.DataFrame:
    """Sample the Markov chain of winners for each list of `design`, with the cycle duration of the default circuit."""
    settings, cycle_s = model.Settings(**parameters), tb.Circuit().cycle_ms / 1000

    def simulate_lists(length: int, count: int) -> pd.DataFrame:
        weights = _compute_weights(length, settings).T
        stop = len(weights) - 1
        trials, winners, available = np.arange(count), np.full(count, stop), np.ones((len(weights), count))
        responses = []
        for cycle in range(1, model.count_max_cycles(length, settings) + 1):
            winners = sequences.draw_indices(weights[:, winners] * available[:, trials], generator)
            is_word = winners < length
            available[winners[is_word], trials[is_word]] = 0
            responses.append(np.stack([trials, winners + 1, np.full_like(trials, cycle)])[:, is_word])
            trials, winners = trials[winners != stop], winners[winners != stop]
            if not len(trials):
                break
        trial, position, cycles = np.hstack(responses)
        return recall_lists.tabulate_responses(length, count, trial, position, cycles * cycle_s)

    return sequences.simulate_design(design, simulate_lists)


LIKELIHOOD = tb.Likelihood(
    "Tensor Brain", prepare_likelihood, simulate_design, BOUNDS, predicted_measures=("inter_response_time",)
)
