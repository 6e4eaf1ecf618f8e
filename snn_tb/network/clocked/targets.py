"""The populations, projections and receptor classes of the clocked circuit, as targets of interventions."""

import brian2
import numpy as np

from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.errors import InputError
from snn_tb.network import sites
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.network.sites import Site, Targets
from snn_tb.theory.interventions import CellIntervention, Stimulate
from snn_tb.theory.program import Action, Program

POPULATIONS = "index", "interneurons", "representation", "hidden", "layers", "followers", "attention"

# The input of an index precedes the normaliser, as its logit does.
STIMULATION_SITES = {
    "index": ("index_ensembles", sites.create_operand_insertion("z", "z - {}")),
    "representation": ("representation_ensembles", sites.create_operand_insertion("q", "q + {}")),
    "interneurons": ("interneurons", sites.create_statement_insertion("v += {}*(1 - exp(-dt/interneuron_tau))")),
}
"""For each population that can be stimulated, the group that holds its potentials, and how the input enters."""

RECURRENCE = "index_ensembles"
PROJECTIONS = {
    "top_down": ("top_down", "free_top_down", "plastic_top_down"),
    "bottom_up": ("bottom_up", "free_bottom_up", "plastic_bottom_up"),
    "index -> index": (RECURRENCE,),
    "index -> interneurons": ("index_to_interneurons",),
    "interneurons -> index": ("interneurons_to_index",),
    "index -> followers": ("index_to_followers",),
    "representation -> hidden": ("to_hidden",),
    "hidden -> representation": ("from_hidden",),
    "links": ("links",),
    "contexts": ("contexts",),
    "memories": ("memories",),
    "answers": ("answers",),
    "AMPA": (RECURRENCE, "index_to_interneurons"),
    "GABA_A": ("interneurons_to_index",),
}
"""The Brian2 objects of each projection and receptor class. The recurrent excitation is part of its ensembles."""

_scale_recurrence = sites.create_operand_insertion("excitation", "excitation*(1 + {})", event="volley")
_silence_rate_units = sites.create_operand_insertion("max_rate", "max_rate*(1 - {})")
_discard_regular_spikes = sites.create_statement_insertion("x -= int({} != 0 and x >= 1)")


class ClockedTargets(Targets):
    """The targets in the clocked network `spec`, which was built for `circuit` and `program`."""

    is_self_paced = False

    def __init__(self, spec: NetworkSpec, circuit: Circuit, program: Program) -> None:
        self.spec, self.labels = spec, program.model.labels
        self.max_step_count = sum(
            max(1, round(np.max(row.duration_ms) / circuit.dt_ms)) if row.action is Action.WAIT else circuit.cycle_steps
            for row in program.rows
        )
        self.groups = {member.name: member for member in spec.network.objects}
        self.groups.setdefault("representation", self.groups["representation_ensembles"])  # rate units

    def list_cell_targets(self) -> list[str]:
        """Return the names of the populations that the network has, and the index labels."""
        return [*(name for name in POPULATIONS if name in self.groups), *self.labels]

    def list_synapse_targets(self) -> list[str]:
        """Return the projections and receptor classes that the network has."""
        return [name for name, members in PROJECTIONS.items() if members[0] in self.groups]

    def find_cell_sites(self, intervention: CellIntervention) -> list[Site]:
        """Return the sites of `intervention`. Cells that share a potential receive the mean of their inputs."""
        population, mask = self._select_cells(intervention)
        if isinstance(intervention, Stimulate):
            if population not in STIMULATION_SITES:
                raise InputError(
                    f"{intervention.title} is not supported on a clocked circuit, where these cells have no potential. "
                    f"Stimulate an index label or one of {', '.join(map(repr, STIMULATION_SITES))}."
                )
            name, insert = STIMULATION_SITES[population]
            group = self.groups[name]
            return [Site(group, insert, mask.reshape(self.spec.count_units(group), -1).mean(axis=1))]
        cells = self.groups[population]
        if "spike" not in cells.events:
            return [Site(cells, _silence_rate_units, mask)]
        site_list = [Site(cells, _silence_regular_cells if "x" in cells.variables else sites.suppress_spikes, mask)]
        if population == "index" and (relays := self.groups.get("attention")) is not None:
            is_silent = mask.reshape(len(self.labels), -1).all(axis=1)
            relay_mask = is_silent.repeat(self.spec.count_units(relays) // len(self.labels))
            site_list.append(Site(relays, _silence_regular_cells, relay_mask))
        return site_list

    def find_synapse_sites(self, name: str) -> list[Site]:
        """Return the sites of the projection or receptor class `name`."""
        return [
            Site(self.groups[member], _scale_recurrence if member == RECURRENCE else sites.scale_transmission)
            for member in PROJECTIONS[name]
            if member in self.groups
        ]

    def _select_cells(self, intervention: CellIntervention) -> tuple[str, np.ndarray]:
        """Return the population of the target, and a mask of its selected cells."""
        name = intervention.target
        if name not in self.labels:
            return name, intervention.select_cells(self.spec.count_units(self.groups[name]))
        selected = intervention.select_cells(self.spec.count_units(self.groups["index"]) // len(self.labels))
        return "index", np.outer([label == name for label in self.labels], selected).ravel()


def _silence_regular_cells(cells: brian2.NeuronGroup, term: str) -> None:
    """Suppress spikes and still reset the cells, which have no leak and would otherwise fire them all afterwards."""
    _discard_regular_spikes(cells, term)
    sites.suppress_spikes(cells, term)
