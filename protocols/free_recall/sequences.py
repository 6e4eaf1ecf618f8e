"""Conversion between observations and the recall sequences that a likelihood scores or simulates.

Every model scores the same sequences: intrusions and repetitions are removed, and each list ends with a stop.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from snn_tb.protocols._readers import recall_lists


class Events(NamedTuple):
    """The recalls and stops of lists of one length, ordered by output index and then by list."""

    length: int
    row: np.ndarray
    """The row of the event's list in the observations."""
    output: np.ndarray
    """The number of words recalled before the event."""
    previous: np.ndarray
    """The study index of the word recalled last, or -1 at the start of recall."""
    choice: np.ndarray
    """The study index of the recalled word, or `length` for the stop."""
    available: np.ndarray
    """1 for each word that has not been recalled and 0 for the others, of shape (words, events)."""


def extract_events(lists: pd.DataFrame) -> list[Events]:
    """Extract the events of each list length."""
    recalls, groups = recall_lists.get_recalls(lists), []
    for length, rows in _group_rows(lists).items():
        sequences = np.full((length + 1, len(rows)), -1)
        for list_index, positions in enumerate(recalls[rows].tolist()):
            words = [*dict.fromkeys(position - 1 for position in positions if position > 0), length]
            sequences[: len(words), list_index] = words
        output, column = np.nonzero(sequences >= 0)
        choice = sequences[output, column]
        recalled_at = np.full((length + 1, len(rows)), length)
        recalled_at[choice, column] = output
        available = np.ascontiguousarray(recalled_at[:length, column] >= output, float)
        previous = np.where(output > 0, sequences[output - 1, column], -1)
        groups.append(Events(length, rows[column], output, previous, choice, available))
    return groups


def simulate_design(design: pd.DataFrame, simulate_lists: Callable[[int, int], pd.DataFrame]) -> pd.DataFrame:
    """Replace the outcomes of `design` by the observations that `simulate_lists(length, list_count)` returns."""
    groups = _group_rows(design)
    simulated = recall_lists.concatenate_observations(simulate_lists(n, len(rows)) for n, rows in groups.items())
    outcomes = simulated.filter(regex=recall_lists.OUTCOME_PATTERN).iloc[np.concatenate([*groups.values()]).argsort()]
    conditions = design.drop(columns=design.filter(regex=recall_lists.OUTCOME_PATTERN).columns)
    return pd.concat([conditions, outcomes.set_axis(design.index)], axis=1)


def draw_indices(weights: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Draw a row index for each column of `weights`, with probabilities proportional to that column."""
    cumulative = weights.cumsum(axis=0)
    return (cumulative <= generator.random(weights.shape[1]) * cumulative[-1]).sum(axis=0)


def _group_rows(lists: pd.DataFrame) -> dict[int, np.ndarray]:
    return {int(length): rows for length, rows in lists.groupby("list_length").indices.items()}
