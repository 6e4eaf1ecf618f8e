"""The rows of a program, each of which holds the parameters of one cycle."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Any

import numpy as np

NONE = -1
"""The null value of an index."""


class Action(StrEnum):
    """The operation of a cycle."""

    REST = "rest"
    SAMPLE = "sample"
    ACTIVATE = "activate"
    STORE = "store"
    ATTEND = "attend"
    EVOLVE = "evolve"
    READ = "read"
    CONTEXT = "context"
    LATCH = "latch"
    ASSOCIATE = "associate"
    WAIT = "wait"

    @property
    def has_winner(self) -> bool:
        """Whether exactly one index is expected to fire."""
        return self in (Action.SAMPLE, Action.ACTIVATE, Action.STORE, Action.CONTEXT)


class Rule(IntEnum):
    """The plasticity rule that acts as a cycle ends."""

    NONE = 0
    TEACH = 1
    REWARD = 2
    CATEGORIZE = 3
    BIND = 4


@dataclass(frozen=True)
class Row:
    """The parameters of one cycle. A field of type `Any` is a scalar, or an array with one value per trial."""

    step: int
    action: Action = Action.REST
    clear: bool = False
    stimulus: int = 0
    """The index of the entry of `Program.stimuli` that is added to q at the start of the cycle."""
    setting: int = 0
    """The index of the entry of `Program.layer_inputs.settings` that sets the layers at the start of the cycle."""
    layer: int = NONE
    """The index of the layer that `LATCH` or `ASSOCIATE` acts on."""
    domain: Any = NONE
    """An index into `Program.domains`."""
    forced: Any = NONE
    """The index that fires without sampling."""
    via: Any = NONE
    """An index into `Model.links.relations`."""
    temperature: Any = 1.0
    alpha: Any = 1.0
    beta: Any = 1.0
    facilitation: Any = 0.0
    adaptation: Any = 0.0
    """The values to which the traces of this cycle's winner are set, in nats."""
    facilitation_kept: Any = 1.0
    adaptation_kept: Any = 1.0
    """The factors by which all traces decay from this cycle to the next."""
    restart: bool = False
    """Whether a `Repeat` begins here, which resets the label counts."""
    lead: Any = 0
    """The lead in label counts that ends the `Repeat`, or 0 if this cycle's label is not counted."""
    ignores_rivals: bool = False
    """Whether `lead` is a count to reach, whatever the counts of the other labels."""
    stop: Any = NONE
    """The index that ends the `Repeat` if this cycle samples it."""
    exit: int = NONE
    """The row to jump to if the `Repeat` has ended."""
    is_at_limit: Any = False
    """Whether the `Repeat` ends here, because the trial's `max_cycles` is below that of other trials."""
    duration_ms: Any = 0.0
    retention: Any = 1.0
    """The length of a `WAIT`, and the fraction of q that remains after it."""
    since: int = NONE
    """The row from whose start `duration_ms` counts, if it is not this one."""
    rule: Rule = Rule.NONE
    learning_rate: Any = 0.0
    rewarded: Any = NONE
    """The index whose choice `Rule.REWARD` rewards."""
    threshold: Any = 0.0
    """The mean squared distance in γ beyond which the novelty index of `Rule.CATEGORIZE` has the largest logit."""
    binding: int = NONE
    link_weight: Any = 0.0
    """The relation whose links `Rule.BIND` changes, and the weight that the link to the winner takes."""
    priming: int = NONE
    """The relation whose links are added to the logits from the start of this cycle."""

    def replace(self, **changes: Any) -> "Row":
        """Return a copy with other field values. `dataclasses.replace` would dominate the time of a long program."""
        row = object.__new__(Row)
        vars(row).update(vars(self), **changes)
        return row

    @property
    def is_overt(self) -> bool:
        """Whether the cycle's winner becomes the index that fired last, and sets its short-term traces."""
        return self.action.has_winner and self.rule in (Rule.NONE, Rule.CATEGORIZE)

    @property
    def ends_late(self) -> bool:
        """Whether the row takes effect only at the start of the next cycle."""
        return self.action in (Action.CONTEXT, Action.ASSOCIATE) or self.rule is not Rule.NONE

    @property
    def is_symbolic(self) -> bool:
        """Whether the sample's logits come from links (Eq. 8) instead of embeddings."""
        return bool(np.all(self.via != NONE))


def select_trials(value: Any, trials: np.ndarray, dimensions: int = 0) -> np.ndarray:
    """Return one row of `value` for each of `trials`.

    `value` is indexed if it has more than `dimensions` dimensions, and broadcast otherwise.
    """
    value = np.asarray(value)
    return value[trials] if value.ndim > dimensions else np.broadcast_to(value, (len(trials), *value.shape))
