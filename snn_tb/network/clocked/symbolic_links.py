"""Synapses from index to index (Eq. 8), which transmit the trace of the presynaptic ensemble's last burst."""

import brian2
import numpy as np

from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.network.clocked.cycle import Stage, compute_padded_length, run_at_cycle_start
from snn_tb.theory.program import Program

SYNAPSE = """
b : 1 (constant)
relation : integer (constant)
tonic : boolean (constant)  # an offset, which needs no presynaptic trace
"""

PRIME = "u_post += (1 - lesion_links)*b*int(relation == route_post and (tonic or fired_pre))"

TRANSMIT_PLASTIC = """
transmitted = (1 - lesion_links)*(b + change)*int(tonic or fired_pre)
u_post += transmitted*(int(relation == route_post) + int(relation == primer_post))
primed_post += transmitted*int(relation == primer_post)
"""

# The presynaptic trace enables the change. A postsynaptic burst potentiates the synapse, and its absence depresses it.
BIND = """
target = bound_weight_post*int(written_post >= write_spikes)
change += (1 - lesion_plasticity)*int(relation == binder_post and fired_pre and not tonic)*(target - b - change)
"""

LINK_CHANGE_ADDRESS = "links", "change"


def add_links(spec: NetworkSpec, program: Program, indices: brian2.NeuronGroup) -> None:
    """Add the synapses "links", one per link of the model. Only those of the current step's relation conduct."""
    links, is_plastic = program.model.links, program.plasticity.has_plastic_links
    tonic = links.source == spec.count_units(indices)
    constants = {"b": links.weight, "relation": links.relation, "tonic": tonic}
    pairs = np.where(tonic, links.target, links.source), links.target
    if is_plastic:  # Synapses without a relation pad the list, so that a model that gains a link needs no new code.
        padding = 0, compute_padded_length(len(links)) - len(links)
        pairs = np.pad(pairs[0], padding), np.pad(pairs[1], padding)
        constants = {name: np.pad(values, padding) for name, values in constants.items()}
        constants["relation"][len(links) :] = len(links.relations)
    synapses = spec.add_synapses("links", indices, indices, SYNAPSE + "change : 1" * is_plastic, pairs, constants)
    run_at_cycle_start(spec, synapses, Stage.PRIME, TRANSMIT_PLASTIC if is_plastic else PRIME)
    if program.plasticity.has_binding:
        run_at_cycle_start(spec, synapses, Stage.LEARN, BIND)
        spec.final_values.append(LINK_CHANGE_ADDRESS)
