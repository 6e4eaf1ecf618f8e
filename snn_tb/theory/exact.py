"""The exact interpreter: Algorithm 3 over a program, in float64.

Trials with the same arguments and the same labels so far share one *path*, whose state is computed once. Sampling,
scoring label sequences and enumerating all outcomes differ only in how a path branches.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from snn_tb.errors import InputError
from snn_tb.theory import equations, state
from snn_tb.theory.model import Model
from snn_tb.theory.program import Action, Program
from snn_tb.theory.steps import Step

SKIPPED = -2
"""The label value of a row that the pointer skipped."""

MAX_VALUES = 2**25
"""The maximum number of array elements in all paths together."""

type Children = tuple[np.ndarray, np.ndarray]
"""The parent and the label of each child path."""

type Branching = Callable[[int, np.ndarray, np.ndarray], Children]
"""Maps a row index, the paths at that row and their label probabilities to their children."""


@dataclass(frozen=True)
class Histories:
    """Complete executions of a program, one per row of each array."""

    trial: np.ndarray
    """The index of a trial that has the history's arguments."""
    labels: np.ndarray
    """The index that fired at each of the program's rows, or `NONE`, or `SKIPPED`."""
    probability: np.ndarray
    final_q: np.ndarray
    engrams: np.ndarray
    """The embeddings of the indices that `Store` has recruited."""
    learned: np.ndarray
    """The weight changes that `Associate` has made to the memories."""
    changes: np.ndarray
    """The `WeightChanges` of the plastic steps, flattened."""
    readouts: np.ndarray
    """γ and then the layers' activities, at each of the program's `Read` rows."""
    path: np.ndarray
    """An identifier that is equal for histories with the same arguments and labels."""


class Trials:
    """A subset of a program's trials, to sample or to score."""

    def __init__(self, program: Program, trials: np.ndarray) -> None:
        self.program, self.trials, self.condition_ids = program, trials, program.compute_condition_ids(trials)

    def sample_histories(self, draw: Callable[[int, np.ndarray], np.ndarray]) -> Histories:
        """Sample the labels of each trial. `draw(row_index, trials)` returns a uniform variate per trial."""

        def draw_labels(row_index: int, subset: np.ndarray, path: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
            # Shifting each path's cumulative sum by its index lets one search serve all paths.
            cumulative = np.cumsum(probabilities, axis=1)
            cumulative = cumulative / cumulative[:, -1:] + np.arange(len(cumulative))[:, None]
            target = np.minimum(path + draw(row_index, self.trials[subset]), np.nextafter(path + 1, 0))
            return np.searchsorted(cumulative.ravel(), target, side="right") - path * cumulative.shape[1]

        return self._run_batches(draw_labels)

    def score_labels(self, labels: np.ndarray) -> Histories:
        """Compute the probability and the final state of `labels`, of shape (trials, rows)."""
        return self._run_batches(lambda row_index, subset, path, probabilities: labels[subset, row_index])

    def _run_batches(self, choose_labels: Callable[..., np.ndarray]) -> Histories:
        """Execute the program in batches of conditions, to bound memory. `choose_labels` gives each trial's label."""
        order = np.argsort(self.condition_ids, kind="stable")
        starts = np.flatnonzero(np.diff(self.condition_ids[order], prepend=-1))
        batch = starts // max(1, MAX_VALUES // 8 // state.count_values_per_path(self.program))
        parts, path_count = [], 0
        for subset in np.split(order, starts[np.flatnonzero(np.diff(batch)) + 1]):
            _, first, path_ids = np.unique(self.condition_ids[subset], return_index=True, return_inverse=True)
            assignment = _PathAssignment(subset, path_ids, choose_labels)
            histories = _execute_program(self.program, self.trials[subset[first]], assignment.branch_paths, assignment)
            histories = replace(histories, path=histories.path + path_count)
            parts.append([values[assignment.path_ids] for values in vars(histories).values()])
            path_count += len(histories.path)
        inverse_order = np.argsort(order)
        return Histories(*(np.concatenate(values)[inverse_order] for values in zip(*parts, strict=True)))


def exact_probabilities(model: Model, steps: Iterable[Step]) -> pd.DataFrame:
    """Compute the joint distribution of all sampled labels by enumeration.

    Parameters
    ----------
    model
        The model.
    steps
        The steps to execute.

    Returns
    -------
    pandas.DataFrame
        One row per label sequence. Each sample has a column named after its domain ("colour", then "colour 2" for the
        second sample from that domain), and the last column is `probability`. A label is missing where a `Repeat` ended
        early. With arguments per trial, the first column is `trial`, and each trial has its own rows.

    Raises
    ------
    InputError
        If the steps are invalid for the model, or there are too many sequences to enumerate.
    """
    program = Program(model, steps)
    table = create_history_table(program, enumerate_histories(program, np.arange(program.trials)))
    return table.sort_values("trial", kind="stable", ignore_index=True).iloc[:, int(program.trials == 1) :]


def enumerate_histories(program: Program, trials: np.ndarray, cutoff: float = 0) -> Histories:
    """Enumerate the label sequences of `trials` in which each label's conditional probability exceeds `cutoff`."""

    def expand_paths(row_index: int, paths: np.ndarray, probabilities: np.ndarray) -> Children:
        if np.count_nonzero(probabilities > cutoff) * state.count_values_per_path(program) > MAX_VALUES:
            raise InputError(
                f"There are too many outcomes to enumerate at step {program.rows[row_index].step}. "
                "Use fewer steps, or sample them with backend='exact'."
            )
        return np.nonzero(probabilities > cutoff)  # type: ignore[return-value]

    return _execute_program(program, trials, expand_paths)


def create_history_table(program: Program, histories: Histories) -> pd.DataFrame:
    """Tabulate the trial, the sampled labels and the probability of each history."""
    names = np.array([*program.model.labels, None, None], object)
    columns = {"trial": histories.trial, "probability": histories.probability}
    for row_index, row in enumerate(program.rows):
        if row.action is Action.SAMPLE:
            domain = "label" if np.ndim(row.domain) else str(program.domains[row.domain])
            candidates = (f"{domain} {n}" if n > 1 else domain for n in range(1, len(columns) + 2))
            columns[next(n for n in candidates if n not in columns)] = names[histories.labels[:, row_index]]
    return pd.DataFrame(columns)[["trial", *list(columns)[2:], "probability"]]


class _PathAssignment:
    """The assignment of trials to paths, updated as the paths branch."""

    def __init__(self, subset: np.ndarray, path_ids: np.ndarray, choose_labels: Callable[..., np.ndarray]) -> None:
        self.subset, self.path_ids, self.choose_labels = subset, path_ids, choose_labels
        self.child_ids: np.ndarray | None = None

    def branch_paths(self, row_index: int, paths: np.ndarray, probabilities: np.ndarray) -> Children:
        """Choose a label for each trial on `paths`. Return the parent and the label of each distinct child."""
        is_active = np.isin(self.path_ids, paths)
        parent = np.searchsorted(paths, self.path_ids[is_active])
        label = self.choose_labels(row_index, self.subset[is_active], parent, probabilities)
        children, self.child_ids = np.unique(parent * probabilities.shape[1] + label, return_inverse=True)
        return children // probabilities.shape[1], children % probabilities.shape[1]

    def renumber_paths(self, waiting: np.ndarray, paths: np.ndarray) -> None:
        """Renumber the paths: first `waiting`, which skipped the row, and then the children of `paths`."""
        is_active = np.isin(self.path_ids, paths)
        child = np.searchsorted(paths, self.path_ids[is_active]) if self.child_ids is None else self.child_ids
        self.path_ids = np.searchsorted(waiting, self.path_ids)
        self.path_ids[is_active], self.child_ids = len(waiting) + child, None


def _execute_program(
    program: Program, trials: np.ndarray, branch_paths: Branching, assignment: _PathAssignment | None = None
) -> Histories:
    """Execute every row of the program, and then trace each final path back to collect its labels and readouts."""
    paths, model = state.create_paths(program, trials), program.model
    ancestry, states = {}, {}
    for row_index, row in enumerate(program.rows):
        active, waiting = np.flatnonzero(paths.pointer == row_index), np.flatnonzero(paths.pointer != row_index)
        if len(active):
            current = state.apply_inputs(program, row, paths.select_rows(active) if len(waiting) else paths)
            branch = partial(branch_paths, row_index, active)
            children, parent, label = state.apply_action(program, row_index, current, branch)
            parts = zip(paths.select_rows(waiting), children, strict=True)
            paths = state.Paths(*map(np.concatenate, parts)) if len(waiting) else children
            ancestry[row_index] = np.r_[waiting, active[parent]], np.r_[np.full(len(waiting), SKIPPED), label]
            if row.action is Action.READ:
                gamma = equations.compute_gamma(paths.q)
                states[row_index] = np.hstack([gamma, state.compute_activity(program, paths)])
            if assignment is not None:
                assignment.renumber_paths(waiting, active)
    read_rows = {row_index: position for position, row_index in enumerate(program.find_rows(Action.READ))}
    labels, ancestor = np.full((len(paths.q), len(program.rows)), SKIPPED, np.int32), np.arange(len(paths.q))
    readouts = np.zeros((len(labels), len(read_rows), model.n_ensembles + len(model.wiring.units)))
    for row_index, (parent, label) in reversed(ancestry.items()):
        if row_index in states:
            readouts[:, read_rows[row_index]] = states[row_index][ancestor]
        labels[:, row_index], ancestor = label[ancestor], parent[ancestor]
    probability = np.exp(paths.log_probability)
    final = paths.q, paths.engrams, paths.learned, paths.changes.flatten_fields()
    return Histories(paths.trial, labels, probability, *final, readouts, np.arange(len(labels)))
