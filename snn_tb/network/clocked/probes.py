"""Measures the potentials and synaptic currents of index cells, and the LFP proxy. No cell reads these probes.

The index cells are the only ones with synaptic conductances. The pacemaker and the logit are not counted as currents.
"""

import brian2
import numpy as np

from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.errors import InputError
from snn_tb.network.family import CURRENTS, LFP, Probe

CURRENT_PROBE = """
excitatory_current = g_exc*(excitation_reversal - v) : 1 (constant over dt)
inhibitory_current = g_inh*(inhibition_reversal - v) : 1 (constant over dt)
v : 1 (linked)
g_exc : 1 (linked)
g_inh : 1 (linked)
"""
LFP_SUM = "lfp_post = (abs(excitatory_current_pre) + abs(inhibitory_current_pre))/n_indices : 1 (summed)"


def add_probe(spec: NetworkSpec, name: str) -> Probe | None:
    """Return the probe of `name`, or None if it needs none."""
    layer, _, variable = name.partition(".")
    if name == LFP:
        field = spec.add_group("lfp_probe", 1, "lfp : 1")
        synapses = spec.add_projection("lfp_sum", _get_current_probe(spec), field, LFP_SUM)
        synapses.summed_updaters["lfp_post"].when = "before_start"
        synapses.summed_updaters["lfp_post"].order = 1
        return Probe(field, LFP, np.zeros(1, int))
    if variable in CURRENTS and layer != "index":
        raise InputError(f"On a clocked circuit only the layer 'index' has synaptic currents, so {name!r} is unknown.")
    if layer != "index" or variable not in ("v", *CURRENTS):
        return None
    group = spec.network["index_ensembles"] if variable == "v" else _get_current_probe(spec)
    cell_count = spec.count_units(spec.network["index"])
    return Probe(group, variable, np.arange(cell_count) * spec.count_units(group) // cell_count)


def _get_current_probe(spec: NetworkSpec) -> brian2.NeuronGroup:
    """Return the group with each ensemble's currents, which the first call adds."""
    if "current_probe" not in spec.network:
        probe = spec.add_group("current_probe", spec.namespace["n_indices"], CURRENT_PROBE)
        spec.link_variables(probe, spec.network["index_ensembles"], "v", "g_exc")
        spec.link_variables(probe, spec.network["inhibitory_conductance"], "g_inh")
    return spec.network["current_probe"]
