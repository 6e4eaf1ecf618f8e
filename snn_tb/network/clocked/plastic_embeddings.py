"""The plastic part of the embeddings, which `Teach`, `Reward` and `Categorize` change.

These synapses start at zero and lie beside the fixed ones. As a cycle ends, each changes by a product of the
representation's spike count and a factor of its index. That factor depends on the index's burst, on the eligibility
trace of its previous burst, and on the global reward. Both directions see the same values, so they stay symmetric.
"""

from collections.abc import Sequence

import brian2
import numpy as np

from snn_tb.backends.job import ChunkResult
from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.network.clocked.cycle import END_OF_READ, PHASE, Stage, run_at_cycle_start
from snn_tb.network.clocked.free_indices import RECALL, RELEASE, RELEASE_VARIABLES
from snn_tb.network.clocked.index_layer import schedule_after_synapses
from snn_tb.network.family import concatenate_final_values
from snn_tb.theory.program import Program
from snn_tb.theory.rows import NONE, Rule
from snn_tb.theory.weight_changes import BIAS_INPUT, WeightChanges, create_changes

UNIT = f"""
{PHASE}
{RELEASE_VARIABLES}
evidence : 1  # the plastic part of its logit
error : 1  # the factor of the Hebbian update
fraction : 1  # the fraction of the distance to the state by which its prototype moves
recruited : boolean
novel : boolean  # it is its domain's novelty index
available : boolean
radius : 1
first_free : boolean (constant)
previous_recruited : boolean (linked)
fired : boolean (linked)  # the eligibility trace
reward : 1 (linked)
rule : integer (linked)
learning_rate : 1 (linked)
threshold : 1 (linked)
"""

EVENTS = {"release": "released > 0", "hold": END_OF_READ}

START = f"""
evidence = 0
radius = threshold
novel = rule == {Rule.CATEGORIZE:d} and not recruited and (first_free or previous_recruited)
available = recruited or novel
"""

CONCLUDE = f"""
burst = int(written >= write_spikes)
taught = int(rule == {Rule.TEACH:d})*(int(fired) - burst)
reinforced = int(rule == {Rule.REWARD:d})*int(fired)*(reward - burst)
error = (1 - lesion_plasticity)*learning_rate*(taught + reinforced)
pull = int(recruited)*learning_rate + int(novel and learning_rate > 0)
fraction = (1 - lesion_plasticity)*int(rule == {Rule.CATEGORIZE:d})*burst*pull
recruited = recruited or fraction > 0
"""

REWARD = "reward : 1\nanswer : integer\nrewarded : integer (linked)"
DELIVER_REWARD = "reward_post += (1 - lesion_reward)*int(fired_pre and unit_pre == answer_post)"

DOWNWARD = "a : 1\ninitial : 1 (constant)  # the weight of the fixed synapse"
UPWARD = DOWNWARD + "\noffset : 1  # this synapse's term of the change of the bias"

# A novelty index transmits as if it had stored the present state, less the threshold.
TRANSMIT = "evidence_post += a*gamma_pre + offset + 2*int(novel_post)*((gamma_pre - 0.5)**2 - radius_post)"

# As in `equations.compute_recognition_bias`, a prototype's synapse of weight w adds −w/2 − w²/8 to the bias.
LEARN_UPWARD = f"""
hebbian = error_post*(held_pre - 0.5)
shift = fraction_post*(4*(held_pre - 0.5) - initial - a)
offset += {BIAS_INPUT}*error_post/n_ensembles - hebbian/2 - shift*(0.5 + (initial + a)/4 + shift/8)
a += hebbian + shift
"""
LEARN_DOWNWARD = """
hebbian = error_pre*(held_post - 0.5)
shift = fraction_pre*(q_post - initial - a)
a += hebbian + shift
"""

ADD_EVIDENCE = "u_post += evidence_pre*listening_post"

ADDRESSES = (
    ("plastic_bottom_up", "a"),
    ("plastic_top_down", "a"),
    ("plastic_bottom_up", "offset"),
    ("plastic_indices", "recruited"),
)


def add_plastic_embeddings(
    spec: NetworkSpec,
    program: Program,
    controller: brian2.NeuronGroup,
    representation: brian2.NeuronGroup,
    indices: brian2.NeuronGroup,
) -> None:
    """Add "plastic_indices", with a unit per plastic index ensemble, its synapses, and the group "reward"."""
    plastic, weights = program.plasticity.indices, program.model.weights
    spec.namespace["n_ensembles"] = program.model.n_ensembles
    units = _add_units(spec, program, controller, indices)
    constants = {"initial": weights.bottom_up[plastic].T}
    upward = spec.add_projection(
        "plastic_bottom_up", representation, units, UPWARD, constants=constants, on_pre=TRANSMIT, on_event="hold"
    )
    upward.pre.order = 0  # after this step's spikes have been counted
    constants = {"initial": weights.embeddings[plastic]}
    downward = spec.add_projection(
        "plastic_top_down", units, representation, DOWNWARD, constants=constants, on_pre=RECALL, on_event="release"
    )
    pairs = np.arange(len(plastic)), plastic
    dendrites = spec.add_synapses(
        "plastic_to_index", units, indices, "", pairs, {}, on_pre=ADD_EVIDENCE, on_event="hold"
    )
    schedule_after_synapses(downward.pre, dendrites.pre)
    run_at_cycle_start(spec, upward, Stage.LEARN, LEARN_UPWARD)
    run_at_cycle_start(spec, downward, Stage.LEARN, LEARN_DOWNWARD)
    if len(program.free_categories):
        all_indices = np.arange(spec.count_units(indices))
        spec.link_variables(indices, units, "available", units=np.searchsorted(plastic[:-1], all_indices))
        spec.fill(indices, "free_category", np.isin(all_indices, program.free_categories))
    spec.final_values += ADDRESSES


def decode_changes(program: Program, chunks: Sequence[ChunkResult]) -> WeightChanges:
    """Return the final state of the plastic embeddings in all trials. The links' changes are zero."""
    changes = create_changes(program, program.trials)
    if not len(program.plasticity.indices):
        return changes
    upward, downward, offsets, recruited = (concatenate_final_values(chunks, address) for address in ADDRESSES)
    upward, offsets = (values.reshape(program.trials, program.model.n_ensembles, -1) for values in (upward, offsets))
    return changes._replace(
        upward_changes=upward.swapaxes(1, 2),
        embedding_changes=downward.reshape(changes.embedding_changes.shape),
        bias_changes=offsets.sum(axis=1, dtype=float),
        recruited=recruited,
    )


def _add_units(
    spec: NetworkSpec, program: Program, controller: brian2.NeuronGroup, indices: brian2.NeuronGroup
) -> brian2.NeuronGroup:
    plasticity = program.plasticity
    reward = spec.add_group("reward", 1, REWARD)
    spec.link_variables(reward, controller, "rewarded")
    run_at_cycle_start(spec, reward, Stage.START, "reward = 0\nanswer = rewarded")
    run_at_cycle_start(spec, spec.add_projection("choice_to_reward", indices, reward), Stage.CONCLUDE, DELIVER_REWARD)

    units = spec.add_group("plastic_indices", len(plasticity.indices), UNIT, events=EVENTS)
    spec.link_variables(units, indices, "arrived", "written", "release", "limit", "fired", units=plasticity.indices)
    spec.link_variables(units, controller, "opening", "rule", "learning_rate", "threshold")
    spec.link_variables(units, reward, "reward")
    spec.link_variables(units, units, "recruited", units=np.maximum(plasticity.predecessors, 0), prefix="previous_")
    spec.fill(units, "recruited", ~plasticity.is_free)
    spec.fill(units, "first_free", plasticity.predecessors == NONE)
    units.run_regularly(RELEASE, when="after_synapses", order=-1, name="plastic_indices_volley")
    units.set_event_schedule("release", when="after_synapses")
    run_at_cycle_start(spec, units, Stage.RELAY, CONCLUDE)
    run_at_cycle_start(spec, units, Stage.ADDRESS_TABLES, START)  # before the index ensembles read `available`
    return units
