"""The index layer: ensembles that race to the first spike, which ignites its ensemble.

Before that spike the cells are Poisson with hazards in proportion to exp(logit/T), so the spike's ensemble is a
draw from the softmax of Eq. 4. The cells of an ensemble get the same input and have no reset, so they share one
membrane potential, and differ only in their noise and refractoriness.
"""

import brian2
import numpy as np

from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.network.clocked import attention, index_traces
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.network.clocked.cycle import END_OF_READ, PHASE, Stage, run_at_cycle_start
from snn_tb.theory.program import Action, Program

ENSEMBLE = f"""
{PHASE}
dv/dt = (drive - v + g_exc*(excitation_reversal - v) + (g_inh + g_pace)*(inhibition_reversal - v))/index_tau : 1
dg_exc/dt = -g_exc/excitation_tau : 1
ramp = ramp_start + (ramp_end - ramp_start)*clip((phase - race_start)*dt/race, 0, 1) : 1 (shared)
y = clip(gain*u - z, -50, 50) : 1 (constant over dt)  # the normalised logit; the dendrite saturates
drive = y + ramp*int(not graded) : 1 (constant over dt)
g_pace = pacemaker*int(phase < race_start or vetoed or not eligible) : 1 (constant over dt)
hazard : Hz
u : 1  # the logit of Eq. 4, from the end of the read phase
bias : 1 (constant)
unit : integer (constant)
listening : 1  # 1 if the representation contributes to u, and 0 in a step that follows links
eligible : boolean
arrived : 1  # the ensemble's spikes that reach their targets in this step
written : 1  # the spikes that have arrived in this write phase
release : 1  # what one spike writes, as a fraction of the embedding
limit : 1
graded : boolean
tally : integer
slot : integer
member : boolean (linked)
z : 1 (linked)
vetoed : boolean (linked)
g_inh : 1 (linked)
gain : 1 (linked)
quantum : 1 (linked)
capacity : 1 (linked)
opening : integer (linked)
attending : boolean (linked)
domain : integer (linked)
forced : integer (linked)
via : integer (linked)
restart : boolean (linked)
"""

EVENTS = {"volley": "arrived > 0", "release": "arrived > 0 and phase >= opening and written < limit"}

HAZARD = "hazard = index_rate*exp(clip(v, -40, 20))"

START = """
listening = int(via < 0)
u = bias*listening
eligible = member or unit == forced
written = 0
release = quantum
limit = capacity
graded = attending
tally *= int(not restart)
"""

AFTER_VOLLEY = """
g_exc += excitation*arrived*int(not graded)
written += arrived*int(phase >= opening)
arrived = 0
"""

RECRUITABLE = """
evidence : 1 (linked)
plastic : boolean (constant)
unused : boolean
"""

RECRUIT = """
unused = unused and unit != forced
eligible = eligible and not unused
"""

FREE_CATEGORY = """
available : boolean (linked)  # recruited, or the novelty index
free_category : boolean (constant)
"""

GATE_FREE_CATEGORY = """
eligible = eligible and (available or not free_category)
"""

CELL = """
hazard : Hz (linked)
stream : integer (linked)
second_key : integer (linked)
cell : integer (constant)
"""


def add_index_layer(
    spec: NetworkSpec, circuit: Circuit, program: Program, controller: brian2.NeuronGroup, seed: int
) -> brian2.NeuronGroup:
    """Add "domains", "index_ensembles" and the cells "index", and return the ensembles.

    `add_normaliser` and `add_interneurons` must link the variables `z`, `vetoed` and `g_inh` afterwards.
    """
    index_count = len(program.model.labels)
    graded, plastic = program.has_action(Action.ATTEND), program.has_action(Action.STORE)
    traced, relayed = index_traces.is_required(program), graded and bool(circuit.attention_cells)
    equations, start, hazard = ENSEMBLE, START, HAZARD
    if graded:
        equations += attention.ENSEMBLE
    if plastic:
        equations, start = equations + RECRUITABLE, start + RECRUIT
    if len(program.free_categories):
        equations, start = equations + FREE_CATEGORY, start + GATE_FREE_CATEGORY
    if traced:
        trace_equations, trace_start = index_traces.get_code(program)
        equations, start = equations + trace_equations, start + trace_start
    if relayed:
        equations, hazard = equations + attention.RELAY_ENSEMBLE, hazard + attention.UPDATE_RELAY_RATE
    events = EVENTS | ({"hold": END_OF_READ} if plastic else {})
    ensembles = spec.add_group("index_ensembles", index_count, equations, events=events, method="exponential_euler")
    gates = "gain", "quantum", "capacity", "opening", "attending", "domain", "forced", "via", "restart"
    spec.link_variables(ensembles, controller, *gates)
    spec.fill(ensembles, "bias", program.model.weights.biases)
    spec.fill(ensembles, "unit", np.arange(index_count))
    spec.fill(ensembles, "v", np.full(index_count, circuit.inhibition_reversal))
    domains = spec.add_group("domains", spec.namespace["n_domains"] * index_count, "member : boolean (constant)")
    spec.fill(domains, "member", np.resize(program.members, spec.count_units(domains)))
    ensembles.member = brian2.linked_var(domains, "member", index="slot")
    run_at_cycle_start(
        spec, ensembles, Stage.ADDRESS_TABLES, "slot = (i//n_indices*n_domains + domain)*n_indices + unit"
    )
    run_at_cycle_start(spec, ensembles, Stage.START, start)
    if traced:
        index_traces.add_traces(spec, program, ensembles, controller)
    if graded:
        hazard += attention.INTEGRATE_RATE
    ensembles.run_regularly(hazard, when="before_thresholds", name="index_hazard")
    for event in EVENTS:
        ensembles.set_event_schedule(event, when="after_synapses")
    ensembles.run_on_event("volley", AFTER_VOLLEY)
    cells = _add_cells(spec, circuit, ensembles, controller, graded)
    if graded:
        attention.add_graded_mode(spec, circuit, ensembles, cells, seed)
    if relayed:
        attention.add_attention_cells(spec, circuit, ensembles, seed)
    return ensembles


def schedule_after_synapses(*pathways: brian2.BrianObject) -> None:
    """Schedule pathways from the index ensembles so that they act in the time step in which the spikes arrive."""
    for pathway in pathways:
        pathway.when, pathway.order = "after_synapses", 1


def _add_cells(
    spec: NetworkSpec, circuit: Circuit, ensembles: brian2.NeuronGroup, controller: brian2.NeuronGroup, graded: bool
) -> brian2.NeuronGroup:
    index_count = spec.count_units(ensembles)
    equations, threshold = CELL, "noise_uniform(stream, second_key, cell) < hazard*dt"
    if graded:
        equations, threshold = equations + attention.CELL, threshold + attention.THRESHOLD
    cells = spec.add_group(
        "index", index_count * circuit.index_cells, equations, threshold=threshold, refractory="refractory"
    )
    spec.link_variables(cells, ensembles, "hazard")
    spec.link_variables(cells, controller, "stream", "second_key")
    spec.fill(cells, "cell", np.arange(spec.count_units(cells)))
    delay = circuit.delay_steps * spec.dt
    spec.add_projection("index_axons", cells, ensembles, blocks=index_count, on_pre="arrived_post += 1", delay=delay)
    spec.add(brian2.SpikeMonitor(cells, name="index_spikes"))
    return cells
