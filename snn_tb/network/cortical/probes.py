"""Measures the excitatory and inhibitory currents of cells, and the LFP proxy. No cell reads these probes."""

import brian2
import numpy as np

from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.network.cortical.assembly import add_currents
from snn_tb.network.cortical.graph import Graph
from snn_tb.network.family import CURRENTS, LFP, Probe

CURRENT_SYNAPSES = "probe_currents"
CURRENT_SUMS = """
excitatory_current_post = int(drive > 0*volt)*drive*s_pre : volt (summed)
inhibitory_current_post = int(drive < 0*volt)*drive*s_pre : volt (summed)
"""
LFP_SUM = "lfp_post = (abs(excitatory_current_pre) + abs(inhibitory_current_pre))/lfp_ensemble_count : volt (summed)"


def add_probe(spec: NetworkSpec, graph: Graph, name: str) -> Probe | None:
    """Return the probe of `name`, or None if it needs none."""
    if name == LFP:
        ensembles = np.unique(graph.list_cell_ensembles("representation"))
        spec.namespace["lfp_ensemble_count"] = float(len(ensembles))
        field = spec.add_group("lfp_probe", 1, "lfp : volt", order=1)  # It sums the currents of the same time step.
        pairs = ensembles, np.zeros_like(ensembles)
        spec.add_synapses("lfp_sum", _get_current_probe(spec, graph), field, LFP_SUM, pairs, {})
        return Probe(field, LFP, np.zeros(1, int))
    layer, _, variable = name.partition(".")
    if variable not in CURRENTS or not len(units := graph.list_cell_ensembles(layer)):
        return None
    return Probe(_get_current_probe(spec, graph), variable, units)


def _get_current_probe(spec: NetworkSpec, graph: Graph) -> brian2.NeuronGroup:
    """Return the group with each ensemble's currents, which the first call adds."""
    if "current_probe" not in spec.network:
        equations = "\n".join(f"{name} : volt" for name in CURRENTS)
        probe = spec.add_group("current_probe", len(graph.ensemble_populations), equations)
        add_currents(spec, graph, CURRENT_SYNAPSES, probe, CURRENT_SUMS)
    return spec.network["current_probe"]
