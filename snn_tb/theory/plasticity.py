"""The embeddings and links that a program's plastic steps can change."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from snn_tb.errors import InputError
from snn_tb.theory.model import Model
from snn_tb.theory.rows import NONE, Action, Row, Rule

MAX_PLASTIC_LINKS = 2**21


class Plasticity:
    """The plastic synapses of a program.

    Parameters
    ----------
    model
        The program's model, with its free categories and recruits.
    rows, members, free_categories
        As in `Program`.

    Attributes
    ----------
    indices
        The sorted indices whose embeddings are plastic: the domains of `Teach`, `Reward` and `Categorize`.
    is_free
        Whether each of `indices` is a free category at the start of a trial.
    predecessors
        For each of `indices`, the position in `indices` of the free category that is recruited before it, or `NONE`.

    Raises
    ------
    InputError
        If a step names a free category or a label outside its domain, or needs an index that has not fired.
    """

    def __init__(self, model: Model, rows: Sequence[Row], members: np.ndarray, free_categories: np.ndarray) -> None:
        self._labels, self._members = model.labels, members
        self._is_free_category = np.isin(np.arange(len(model.labels)), free_categories)
        self._link_ends: dict[int, np.ndarray] = {}
        """For each relation of a `Bind`, the masks of its possible sources and targets."""
        is_plastic, source = np.zeros(len(model.labels), bool), None
        for row in rows:
            if len(free_categories):
                self._reject_free_categories(row)
            if row.rule is Rule.BIND:
                ends = self._link_ends.setdefault(row.binding, np.zeros((2, len(model.labels)), bool))
                ends |= self._find_winners(self._require_source(row, source)), self._find_winners(row)
            elif row.rule is not Rule.NONE:
                # A Categorize that does not learn needs the plastic synapses of its novelty index only.
                is_learning = row.rule is not Rule.CATEGORIZE or np.any(row.learning_rate)
                is_plastic |= self._find_winners(row) & (is_learning | self._is_free_category)
                self._validate_label(row, source)
            source = row if row.is_overt else source
        self.indices = np.flatnonzero(is_plastic)
        self.is_free = self._is_free_category[self.indices]
        self.predecessors = np.full(len(self.indices), NONE)
        for domain in {row.domain for row in rows if row.rule is Rule.CATEGORIZE}:
            positions = np.flatnonzero(self.is_free & members[domain, self.indices])
            self.predecessors[positions[1:]] = positions[:-1]
        self.has_binding = bool(self._link_ends)
        self.has_priming = any(row.priming != NONE for row in rows)

    @property
    def has_plastic_links(self) -> bool:
        """Whether the program has a `Bind` or a `Prime`."""
        return self.has_binding or self.has_priming

    @property
    def is_used(self) -> bool:
        """Whether the program has any plastic step, or a `Prime`."""
        return bool(len(self.indices)) or self.has_plastic_links

    def add_links(self, model: Model, relations: Sequence[str]) -> Model:
        """Return `model` with a link of weight 0 from each possible source of a `Bind` to each possible target."""
        if not self.has_binding:
            return model
        if (link_count := sum(ends.sum(axis=1).prod() for ends in self._link_ends.values())) > MAX_PLASTIC_LINKS:
            raise InputError(
                f"The Bind steps need {link_count:,} synapses, one for each possible source and target, and the limit "
                f"is {MAX_PLASTIC_LINKS:,}. Split the run, and continue from `run.final_model()`."
            )
        existing_keys, links = {link[:3] for link in model.links}, list(model.links)
        for relation, ends in sorted(self._link_ends.items()):
            sources, targets = ([self._labels[index] for index in np.flatnonzero(mask)] for mask in ends)
            keys = product(sources, [relations[relation]], targets)
            links += [(*key, 0.0) for key in keys if key not in existing_keys]
        return model.replace(links=links)

    def _find_winners(self, row: Row) -> np.ndarray:
        """Return the mask of the indices that can win the race of `row` in any trial."""
        if row.action is Action.SAMPLE:
            return self._members[np.unique(row.domain)].any(axis=0)
        return np.bincount(np.ravel(row.forced), minlength=len(self._labels)) > 0

    def _require_source(self, row: Row, source: Row | None) -> Row:
        if source is None:
            raise InputError(
                f"Step {row.step} learns from the index that fired last, but none has fired. Put an Activate or a "
                "Sample before it."
            )
        return source

    def _reject_free_categories(self, row: Row) -> None:
        for named in (row.forced, row.rewarded):
            if (is_free := self._is_free_category[named] & (named != NONE)).any():
                label = self._labels[np.extract(is_free, named)[0]]
                raise InputError(
                    f"Step {row.step} names {label!r}, which Categorize may not have recruited by then. Use it in a "
                    "second run on `run.final_model()`."
                )

    def _validate_label(self, row: Row, source: Row | None) -> None:
        """Require that the label that is taught or rewarded is in the row's domain."""
        if row.rule is Rule.CATEGORIZE:
            return
        teacher = self._require_source(row, source)
        if row.rule is Rule.TEACH and teacher.action is Action.SAMPLE:
            outside = np.atleast_2d(self._members[teacher.domain] & ~self._members[row.domain]).nonzero()[1]
        else:
            domain, label = np.broadcast_arrays(row.domain, teacher.forced if row.rule is Rule.TEACH else row.rewarded)
            outside = np.extract(~self._members[domain, label], label)
        if len(outside):
            raise InputError(
                f"Step {row.step} would learn the label {self._labels[outside[0]]!r}, which is not in its domain. "
                "Give a label of that domain."
            )
