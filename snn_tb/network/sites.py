"""The sites at which interventions act, and the ways in which a term enters the code of a built network.

Every insertion adds 0 or multiplies by 1 while its term is 0, so that it changes no rounding in other trials.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import ClassVar, NamedTuple

import brian2
import numpy as np
from brian2.synapses.synapses import SynapticPathway
from brian2.utils.stringtools import get_identifiers, word_substitute

from snn_tb.theory.interventions import CellIntervention, Intervention

type Insertion = Callable[[brian2.Group, str], None]
"""A function that makes the code of a group depend on a term, which is a Brian2 expression."""

_TRANSMISSION = re.compile(r"^(\s*(?:\w+_post \+=|_synaptic_var =)) ([^#\n]*)", re.MULTILINE)


class Site(NamedTuple):
    """A group of cells or synapses. Its term is the intervention's present strength times `weights`."""

    group: brian2.Group
    insert: Insertion
    weights: np.ndarray | None = None
    """A factor for each unit of one trial. None stands for 1."""


class Targets(ABC):
    """What interventions can act on in one built network."""

    is_self_paced: ClassVar[bool]
    """Whether the length of a trial is unknown before the run, so that a window may end after its timeout."""
    max_step_count: int
    """The length of the longest possible trial, in time steps."""

    @abstractmethod
    def list_cell_targets(self) -> Collection[str]:
        """Return the index labels and the names of the populations."""

    @abstractmethod
    def list_synapse_targets(self) -> Collection[str]:
        """Return the names of the projections and receptor classes."""

    @abstractmethod
    def find_cell_sites(self, intervention: CellIntervention) -> list[Site]:
        """Return the sites of a `Stimulate` or `Silence`, whose target is in `list_cell_targets`."""

    @abstractmethod
    def find_synapse_sites(self, name: str) -> list[Site]:
        """Return the sites of an entry of `list_synapse_targets`."""


def normalize_target(intervention: Intervention) -> str:
    """Return the target, with the arrow of a projection's name written as " -> "."""
    name = intervention.target
    return name if isinstance(intervention, CellIntervention) else re.sub(r"\s*(->|→)\s*", " -> ", name)


def suppress_spikes(cells: brian2.NeuronGroup, term: str) -> None:
    """Let `cells` spike only while `term` is 0."""
    cells.events["spike"] = f"({cells.events['spike']}) and {term} == 0"


def scale_transmission(synapses: brian2.Synapses, term: str) -> None:
    """Multiply all that `synapses` add to their targets by 1 + `term`."""
    total_count = 0
    for runner in synapses.contained_objects:
        attribute = "code" if isinstance(runner, SynapticPathway) else "abstract_code"
        code, count = _TRANSMISSION.subn(rf"\1 (\2)*(1 + {term})", getattr(runner, attribute))
        setattr(runner, attribute, code)
        total_count += count
    assert total_count, f"The synapses {synapses.name} add nothing to their targets."


def create_statement_insertion(statement: str) -> Insertion:
    """Return the insertion that runs `statement`, with the term for "{}", between integration and thresholds."""

    def insert_statement(cells: brian2.NeuronGroup, term: str) -> None:
        name = f"{cells.name}_{min(get_identifiers(term))}"
        cells.run_regularly(statement.format(term), when="before_thresholds", name=name)

    return insert_statement


def create_operand_insertion(operand: str, replacement: str, event: str | None = None) -> Insertion:
    """Return the insertion that replaces the identifier `operand` with `replacement`, which has "{}" for the term.

    It edits the statements of `event`, or else the subexpressions that are constant over a time step.
    """

    def replace_operand(cells: brian2.NeuronGroup, term: str) -> None:
        code = cells.event_codes[event] if event else cells.subexpression_updater.abstract_code
        assert operand in get_identifiers(code), f"The code of {cells.name} has no operand {operand!r}."
        code = word_substitute(code, {operand: f"({replacement.format(term)})"})
        if event:
            cells.event_codes[event] = code
        else:
            cells.subexpression_updater.abstract_code = code

    return replace_operand
