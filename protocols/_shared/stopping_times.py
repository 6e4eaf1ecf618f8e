"""The joint distribution of the choice and the number of samples of a `Repeat`, by dynamic programming.

Label sequences with equal counts share one state, so the cost is polynomial in the number of samples.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr, ndtri

NEGLIGIBLE_MASS = 1e-6
"""The recursion stops once the probability that the `Repeat` is still running is below this."""
MAX_DEVIATION = 3
"""The normal offset of a threshold is truncated at this many SDs."""


class Thresholds(NamedTuple):
    """A stopping rule whose threshold is `lead` × exp(−`decay` × earlier samples), plus a normal offset per trial.

    The counter uses the nearest integer, and at least 1. With an offset whose `sd` is positive, probabilities are
    nevertheless smooth in `lead` and `decay`.
    """

    lead: float
    decay: float
    sd: float
    max_samples: int
    rule: str = "lead"

    def compute_means(self) -> np.ndarray:
        """Return the threshold of each sample, before the offset and the rounding."""
        return self.lead * np.exp(-self.decay * np.arange(self.max_samples))

    def compute_integers(self, quantiles: np.ndarray) -> np.ndarray:
        """Return the thresholds at `quantiles` of the offset, with a row for each and a column per sample."""
        tail = ndtr(-MAX_DEVIATION)
        offsets = self.sd * ndtri(tail + (1 - 2 * tail) * quantiles)
        return np.maximum(self.compute_means() + offsets[:, None] + 0.5, 1).astype(np.int8)

    def list_schedules(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct rows of `compute_integers` in ascending order, and the probability of each."""
        edges = np.array([0.0, 1.0])
        if self.sd:
            offsets = np.arange(1.5, self.lead + MAX_DEVIATION * self.sd)[:, None] - self.compute_means()
            deviations, tail = offsets[np.abs(offsets) < MAX_DEVIATION * self.sd] / self.sd, ndtr(-MAX_DEVIATION)
            edges = np.union1d(edges, (ndtr(deviations) - tail) / (1 - 2 * tail))
        return self.compute_integers((edges[1:] + edges[:-1]) / 2), np.diff(edges)


class Endings(NamedTuple):
    """The ways in which a `Repeat` can end, one per row."""

    counts: np.ndarray
    """The number of samples of each label, including the last sample."""
    choice: np.ndarray
    """The label of the last sample."""
    probability: np.ndarray
    """A column per condition."""


class _Layer(NamedTuple):
    """The states before one sample. An *edge* is a state and the label that is sampled next."""

    counts: np.ndarray
    """A row per state."""
    margins: np.ndarray
    """For each edge, the value that is compared with the threshold."""
    parents: np.ndarray
    """For each label and state, the edge of the previous layer that leads to the state, or −1."""


def compute_endings(
    thresholds: Thresholds, label_count: int, compute_probabilities: Callable[[np.ndarray], np.ndarray]
) -> Endings:
    """Compute the probability of each final state. The remainder to 1 is the probability of a timeout.

    `compute_probabilities` maps counts of shape (states, labels) to the probabilities of the next label, of shape
    (states, labels, conditions).
    """
    counts, stopped, max_thresholds = [], [], b""
    flow: np.ndarray = np.ones((1, 1, 1))
    for columns, column_weights, values in _list_columns(thresholds):
        layer = _build_layer(label_count, thresholds.rule, max_thresholds)
        # Its shape is (states, conditions, columns), and it is conditional on each column's thresholds.
        mass = flow[layer.parents].sum(axis=0).take(columns, axis=-1)
        if (mass @ column_weights).sum() < NEGLIGIBLE_MASS:
            break
        probabilities, continues = compute_probabilities(layer.counts), layer.margins[..., None] < values
        max_thresholds += bytes([int(values[-1])])
        counts.append(layer.counts)
        stopped.append((~continues * column_weights) @ mass.swapaxes(1, 2) * probabilities)
        flow = np.zeros((len(mass) + 1, *probabilities.shape[1:], mass.shape[-1]))
        np.multiply(mass[:, None], probabilities[..., None], out=flow[:-1])
        flow[:-1] *= continues[:, :, None].astype(float)
        flow = flow.reshape(-1, *flow.shape[2:])
    probability = np.concatenate(stopped)
    state, choice = np.nonzero(probability.any(axis=-1))
    final_counts = np.concatenate(counts)[state] + np.eye(label_count, dtype=int)[choice]
    return Endings(final_counts, choice, probability[state, choice])


def compute_walk_endings(thresholds: Thresholds, compute_logits: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return `tabulate_endings` for two labels under the rule "lead", if the logits depend on nothing but the lead.

    It is several times faster than `compute_endings`. `compute_logits` maps a column of leads of label 1 to the logit
    differences in its favour, of shape (leads, conditions).
    """
    max_lead = int(thresholds.lead + MAX_DEVIATION * thresholds.sd) + 1
    leads = np.arange(-max_lead, max_lead + 1.0)[:, None]
    probabilities = expit(compute_logits(leads))[..., None]
    table = np.zeros((thresholds.max_samples + 1, 2, probabilities.shape[1]))
    mass, top = np.ones((1, probabilities.shape[1], 1)), 0  # The states are every second lead from −top to top.
    for count, (columns, weights, values) in enumerate(_list_columns(thresholds), 1):
        states, mass = slice(max_lead - top, max_lead + top + 1, 2), mass.take(columns, axis=-1)
        continues = (leads[states] + 1 < values).astype(float)[:, None]
        up = mass * probabilities[states]
        down, stop_weights = (mass - up)[::-1], ((1 - continues) * weights).swapaxes(1, 2)
        table[count] = (down @ stop_weights).sum(axis=0).T[0], (up @ stop_weights).sum(axis=0).T[0]
        mass = np.zeros((top + 2, *mass.shape[1:]))
        np.multiply(up, continues, out=mass[1:])
        mass[-2::-1] += down * continues
        mass, top = (mass, top + 1) if top + 1 < values[-1] else (mass[1:-1], top - 1)
        if top < 0 or (count % 8 == 0 and (mass @ weights).sum() < NEGLIGIBLE_MASS):
            break
    return table[: count + 1].T


def tabulate_endings(endings: Endings, choice_probabilities: np.ndarray | None = None) -> np.ndarray:
    """Sum `endings` to the probabilities of a binary response, of shape (conditions, 2, number of samples).

    `choice_probabilities` is the probability of response 1 for each ending and condition. By default the response is
    the last label.
    """
    sample_counts = endings.counts.sum(axis=1)
    ones = endings.probability * (endings.choice[:, None] if choice_probabilities is None else choice_probabilities)
    table = np.zeros((sample_counts.max(initial=0) + 1, 2, ones.shape[1]))
    np.add.at(table, sample_counts, np.stack([endings.probability - ones, ones], axis=1))
    return table.T


@lru_cache(maxsize=8)
def _list_columns(thresholds: Thresholds) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Group the schedules that agree up to each sample, so that each group needs one column of a recursion.

    For each sample, return each group's column at the previous sample, its probability and its current threshold.
    """
    schedules, weights = thresholds.list_schedules()
    is_first = np.logical_or.accumulate(np.diff(schedules, axis=0, prepend=np.int8(0)) != 0, axis=1)
    groups, firsts = [], np.zeros(1, int)
    for is_split, values in zip(is_first.T, schedules.T.astype(float), strict=True):
        previous, firsts = firsts, is_split.nonzero()[0]
        groups.append((previous.searchsorted(firsts, "right") - 1, np.add.reduceat(weights, firsts), values[firsts]))
    return groups


@lru_cache(maxsize=4096)
def _build_layer(label_count: int, rule: str, max_thresholds: bytes) -> _Layer:
    """Return the states that can be reached without meeting `max_thresholds`, which has one per earlier sample."""
    identity = np.eye(label_count, dtype=int)
    counts, parents = np.zeros((1, label_count), int), np.zeros((1, 1), int)
    if max_thresholds:
        previous, shape = _build_layer(label_count, rule, max_thresholds[:-1]), (len(max_thresholds) + 1,) * label_count
        state, label = np.nonzero(previous.margins < max_thresholds[-1])
        keys = np.ravel_multi_index(tuple((previous.counts[state] + identity[label]).T), shape)
        keys, children = np.unique(keys, return_inverse=True)
        counts, parents = np.column_stack(np.unravel_index(keys, shape)), np.full((label_count, len(keys)), -1)
        parents[label, children] = state * label_count + label
    rival_counts = (counts[:, None] * (1 - identity)).max(axis=-1) if rule == "lead" else 0
    return _Layer(counts, counts + 1 - rival_counts, parents)
