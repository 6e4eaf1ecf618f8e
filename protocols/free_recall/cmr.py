"""The rival model CMR: Context Maintenance and Retrieval (Polyn, Norman & Kahana, 2009).

This is the likelihood form of Morton & Polyn (2016), without semantic associations. Context has a unit per word and one
for the start of the list. Arrays of contexts have a column per list.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from snn_tb.protocols._readers import recall_lists
from snn_tb.protocols.free_recall import sequences

import snn_tb as tb

MIN_ACTIVATION, MAX_STOP_PROBABILITY = 1e-7, 1 - 1e-6

PARAMETERS = {
    "encoding_drift": (0.85, 0.05, 0.999),  # β_enc
    "start_drift": (0.25, 0.0, 0.999),  # β_start
    "recall_drift": (0.8, 0.05, 0.999),  # β_rec
    "learning_rate": (0.7, 0.0, 1.0),  # γ
    "log_shared_support": (-1.0, -6.0, 4.0),  # ln α
    "item_support": (0.1, 0.0, 20.0),  # δ
    "primacy_scale": (1.5, 0.0, 30.0),  # φ_s
    "primacy_decay": (1.0, 0.0, 5.0),  # φ_d
    "log_sensitivity": (1.5, -1.0, 3.5),  # ln τ
    "log_stop_scale": (-4.5, -12.0, 0.0),  # ln θ_s
    "stop_growth": (0.3, 0.0, 1.5),  # θ_r
}
"""The initial value, the lower bound and the upper bound of each parameter."""


class StudiedList:
    """The associations of CMR after it has studied a list of `length` words."""

    def __init__(self, length: int, parameters: Mapping[str, Any]) -> None:
        self.parameters, units = parameters, np.eye(length + 1)
        context, contexts = units[:, -1:], np.empty((length + 1, length))
        for word in range(length):
            context = contexts[:, word, None] = _drift_contexts(
                context, units[:, word, None], parameters["encoding_drift"]
            )
        self.initial_context = _drift_contexts(context, units[:, -1:], parameters["start_drift"])
        reinstated = (1 - parameters["learning_rate"]) * units[:, :-1] + parameters["learning_rate"] * contexts
        self.reinstated_contexts = reinstated / np.linalg.norm(reinstated, axis=0)
        primacy = 1 + parameters["primacy_scale"] * np.exp(-parameters["primacy_decay"] * np.arange(length))
        self.context_to_word = (primacy * contexts).T
        support = parameters["item_support"], np.exp(parameters["log_shared_support"])
        self.context_to_word[:, :-1] += np.where(np.eye(length), *support)
        log_stop = parameters["log_stop_scale"] + parameters["stop_growth"] * np.arange(length)
        self.stop_probabilities = np.append(np.exp(log_stop.clip(max=np.log(MAX_STOP_PROBABILITY))), 1)
        """The probability of stopping, by the number of words recalled."""

    def compute_weights(self, contexts: np.ndarray, available: np.ndarray) -> np.ndarray:
        """Compute the unnormalised probability of each word, of shape (words, lists)."""
        activations = np.maximum(self.context_to_word @ contexts, MIN_ACTIVATION)
        return np.exp(np.exp(self.parameters["log_sensitivity"]) * np.log(activations)) * available

    def reinstate_contexts(self, contexts: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Return the contexts after each list has recalled its entry of `words`."""
        inputs = self.reinstated_contexts.take(words, axis=1)
        return _drift_contexts(contexts, inputs, self.parameters["recall_drift"])


def _drift_contexts(contexts: np.ndarray, inputs: np.ndarray, rate: float) -> np.ndarray:
    """Add `rate` times the inputs to the contexts, which are scaled so that each sum has unit length."""
    overlap = np.einsum("ul,ul->l", contexts, inputs)
    return (np.sqrt(1 + rate**2 * (overlap**2 - 1)) - rate * overlap) * contexts + rate * inputs


def prepare_likelihood(lists: pd.DataFrame) -> Callable[[Mapping[str, Any]], np.ndarray]:
    """Return the function from the parameters to the log probability of each list's recall sequence."""
    scorers = [_prepare_events(events, len(lists)) for events in sequences.extract_events(lists)]
    return lambda parameters: sum((score(parameters) for score in scorers), np.zeros(len(lists)))


def _prepare_events(events: sequences.Events, row_count: int) -> Callable[[Mapping[str, Any]], np.ndarray]:
    is_stop = events.choice == events.length
    rows, words, available = events.row[~is_stop], events.choice[~is_stop], events.available[:, ~is_stop]
    outputs, previous_rows = [], None
    for start, stop in pairwise([0, *np.bincount(events.output[~is_stop]).cumsum()]):
        # The columns, among those of the previous output, of the lists that recall another word.
        columns = np.zeros(stop, int) if previous_rows is None else np.searchsorted(previous_rows, rows[start:stop])
        outputs.append((columns, words[start:stop], np.ascontiguousarray(available[:, start:stop])))
        previous_rows = rows[start:stop]

    def score_lists(parameters: Mapping[str, Any]) -> np.ndarray:
        studied = StudiedList(events.length, parameters)
        stop_probabilities = studied.stop_probabilities[events.output]
        probabilities = np.where(is_stop, stop_probabilities, 1 - stop_probabilities)
        contexts, shares = studied.initial_context, [np.empty(0)]
        for columns, recalled, candidates in outputs:
            contexts = contexts.take(columns, axis=1)
            weights = studied.compute_weights(contexts, candidates)
            shares.append(weights[recalled, np.arange(len(recalled))] / weights.sum(axis=0))
            contexts = studied.reinstate_contexts(contexts, recalled)
        probabilities[~is_stop] *= np.concatenate(shares)
        return np.bincount(events.row, np.log(np.maximum(probabilities, np.finfo(float).tiny)), row_count)

    return score_lists


def simulate_design(
    parameters: Mapping[str, Any], design: pd.DataFrame, generator: np.random.Generator
) -> pd.DataFrame:
    """Sample a recall sequence for each list of `design`. CMR has no response times."""

    def simulate_lists(length: int, count: int) -> pd.DataFrame:
        studied, available = StudiedList(length, parameters), np.ones((length, count))
        contexts, recalls = studied.initial_context.repeat(count, axis=1), np.zeros((count, length), int)
        for output in range(length):
            words = recalls[:, output] = sequences.draw_indices(studied.compute_weights(contexts, available), generator)
            contexts, available[words, np.arange(count)] = studied.reinstate_contexts(contexts, words), 0
        has_stopped = (generator.random(recalls.shape) < studied.stop_probabilities[:-1]).cumsum(axis=1) > 0
        return recall_lists.build_observations("model", length, np.where(has_stopped, 0, recalls + 1))

    return sequences.simulate_design(design, simulate_lists)


LIKELIHOOD = tb.Likelihood(
    "CMR",
    prepare_likelihood,
    simulate_design,
    bounds={name: (low, high) for name, (_, low, high) in PARAMETERS.items()},
    initial={name: initial for name, (initial, *_) in PARAMETERS.items()},
)
