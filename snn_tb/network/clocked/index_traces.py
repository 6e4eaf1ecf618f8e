"""The traces of an index ensemble's burst: facilitation, adaptation, and the trace that links and plasticity read."""

import brian2

from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.network.clocked.cycle import Stage, run_at_cycle_start
from snn_tb.theory.program import Program

ENSEMBLE = """
facilitated : 1
adapted : 1
fired : boolean  # it completed its write in the latest race
route : integer  # the relation whose links conduct
racing : boolean (linked)
facilitation : 1 (linked)
adaptation : 1 (linked)
facilitation_kept : 1 (linked)
adaptation_kept : 1 (linked)
"""

UPDATE_TRACES = """
burst = int(racing and written >= write_spikes)
fired = burst > 0 or (fired and not racing)
facilitated = (facilitated + burst*(facilitation - facilitated))*facilitation_kept
adapted = (adapted + burst*(adaptation - adapted))*adaptation_kept
"""

START = """
u += facilitated - adapted
route = via
"""

PLASTIC_LINKS = """
primed : 1  # what links have added to the logit since the last Clear
primer : integer  # the relation whose links prime
binder : integer  # the relation whose links learn
bound_weight : 1
keep : 1 (linked)
priming : integer (linked)
binding : integer (linked)
link_weight : 1 (linked)
"""

START_PLASTIC_LINKS = """
primed *= keep
u += primed
primer = priming
binder = binding
bound_weight = link_weight
"""


def is_required(program: Program) -> bool:
    """Return whether any step of `program` depends on the traces."""
    return program.has_short_term or program.follows_links or program.plasticity.is_used


def get_code(program: Program) -> tuple[str, str]:
    """Return what the traces add to the ensembles' equations, and to their code at the start of a cycle."""
    if program.plasticity.has_plastic_links:
        return ENSEMBLE + PLASTIC_LINKS, START + START_PLASTIC_LINKS
    return ENSEMBLE, START


def add_traces(
    spec: NetworkSpec, program: Program, ensembles: brian2.NeuronGroup, controller: brian2.NeuronGroup
) -> None:
    """Link and schedule the trace variables that `add_index_layer` included in its equations."""
    gates = "racing", "facilitation", "adaptation", "facilitation_kept", "adaptation_kept"
    spec.link_variables(ensembles, controller, *gates)
    if program.plasticity.has_plastic_links:
        spec.link_variables(ensembles, controller, "keep", "priming", "binding", "link_weight")
    run_at_cycle_start(spec, ensembles, Stage.CONCLUDE, UPDATE_TRACES)
