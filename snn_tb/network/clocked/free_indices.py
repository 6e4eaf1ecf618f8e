"""The indices that `Store` recruits. Their synapses start at zero, and differ by trial.

While `storing` is set, each spike of the recruited ensemble moves its downward weights towards q, and its upward
weights towards 4(γ − ½), with γ estimated from the presynaptic spike counts. Both rules are local to the synapse.
"""

import brian2
import numpy as np

from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.network.clocked.cycle import PHASE, Stage, run_at_cycle_start
from snn_tb.network.clocked.index_layer import schedule_after_synapses
from snn_tb.theory.program import Program

RELEASE_VARIABLES = """
released : 1  # the fraction of the embedding that this step's spikes write
arrived : 1 (linked)
written : 1 (linked)
release : 1 (linked)
limit : 1 (linked)
opening : integer (linked)
"""
RELEASE = "released = int(phase >= opening)*release*clip(limit - written, 0, arrived)"

UNIT = f"""
{PHASE}
{RELEASE_VARIABLES}
evidence : 1  # its logit
learning : 1  # the fraction of the distance to their targets by which this step's spikes move the weights
storing : boolean (linked)
"""

VOLLEY = f"""
{RELEASE}
learning = int(storing and phase >= opening)*(1 - (1 - storage_rate*(1 - lesion_storage))**arrived)
"""

EVENTS = {"release": "released > 0", "imprint": "learning > 0"}

# As in `equations.compute_recognition_weights`, with each synapse contributing its term of the bias.
RECOGNISE = "evidence_post += a*(gamma_pre - 0.5 - a/8)"
LEARN_UPWARD = "a += learning_post*(4*(held_pre - 0.5) - a)"

RECALL = "q_post += a*released_pre"
LEARN_DOWNWARD = "a += learning_pre*(q_post - a)"

PLASTIC_WEIGHT_ADDRESSES = {"embeddings": ("free_top_down", "a"), "upward": ("free_bottom_up", "a")}


def add_free_indices(
    spec: NetworkSpec,
    program: Program,
    controller: brian2.NeuronGroup,
    representation: brian2.NeuronGroup,
    indices: brian2.NeuronGroup,
) -> None:
    """Add "free_indices", with a unit per recruited index ensemble, and its plastic synapses."""
    free_units = spec.add_group("free_indices", len(program.recruits), UNIT, events=EVENTS)
    spec.link_variables(free_units, indices, "arrived", "written", "release", "limit", units=program.recruits)
    spec.link_variables(free_units, controller, "opening", "storing")
    free_units.run_regularly(VOLLEY, when="after_synapses", order=-1, name="free_indices_volley")
    for event in EVENTS:
        free_units.set_event_schedule(event, when="after_synapses")
    run_at_cycle_start(spec, free_units, Stage.START, "evidence = 0")

    free_index = np.arange(spec.count_units(indices)) - program.recruits[0]
    spec.link_variables(indices, free_units, "evidence", units=np.maximum(free_index, 0))
    spec.fill(indices, "plastic", free_index >= 0)
    spec.fill(indices, "unused", free_index >= 0)
    indices.run_on_event("hold", "u += evidence*listening*int(plastic)")

    events = {"pre": "hold", "post": "imprint"}
    upward = spec.add_projection(
        "free_bottom_up", representation, free_units, "a : 1", on_pre=RECOGNISE, on_post=LEARN_UPWARD, on_event=events
    )
    upward.pre.order = 0  # after this step's spikes have been counted
    pathways, events = {"pre": RECALL, "learn": LEARN_DOWNWARD}, {"pre": "release", "learn": "imprint"}
    downward = spec.add_projection(
        "free_top_down", free_units, representation, "a : 1", on_pre=pathways, on_event=events
    )
    schedule_after_synapses(upward.post, downward.pre, downward.learn)
    spec.final_values += PLASTIC_WEIGHT_ADDRESSES.values()
