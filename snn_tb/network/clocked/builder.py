"""Assembles the Tensor Brain as one Brian2 network. Its number of objects is the same for every model."""

import brian2

from snn_tb.backends.network_spec import Layout, NetworkSpec
from snn_tb.network.clocked import cycle
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.network.clocked.coincidence import VARIANTS, add_memories, validate_settling_time
from snn_tb.network.clocked.controller import add_controller, add_tally, count_segments
from snn_tb.network.clocked.embedding_synapses import add_embedding_synapses
from snn_tb.network.clocked.evolution import add_evolution
from snn_tb.network.clocked.followers import add_followers
from snn_tb.network.clocked.free_indices import add_free_indices
from snn_tb.network.clocked.index_contexts import add_index_contexts
from snn_tb.network.clocked.index_layer import add_index_layer
from snn_tb.network.clocked.interneurons import add_interneurons
from snn_tb.network.clocked.layer_units import add_answer_synapses, add_layers
from snn_tb.network.clocked.normaliser import add_normaliser
from snn_tb.network.clocked.pausing import PausableSpec
from snn_tb.network.clocked.plastic_embeddings import add_plastic_embeddings
from snn_tb.network.clocked.representation import add_representation
from snn_tb.network.clocked.symbolic_links import add_links
from snn_tb.theory.program import Action, Program


def build(program: Program, circuit: Circuit, seed: int, layout: Layout) -> NetworkSpec:
    """Return the network that carries out `program`. The cell counts of `circuit` must be set."""
    if program.model.layers:
        validate_settling_time(circuit, program)
    sizes = {
        "n_rows": len(program.rows),
        "n_entries": cycle.compute_padded_length(len(program.rows) + 1),
        "n_domains": cycle.compute_padded_length(len(program.members)),
        "n_indices": len(program.model.labels),
    }
    names = cycle.create_namespace(circuit) | sizes
    spec_type = PausableSpec if program.has_action(Action.WAIT) else NetworkSpec
    spec = spec_type(layout, circuit.dt_ms * brian2.ms, names, circuit.cycle_steps, count_segments(circuit, program))
    controller = add_controller(spec, circuit, program, seed)
    representation = add_representation(spec, circuit, program, controller, seed)
    indices = add_index_layer(spec, circuit, program, controller, seed)
    add_normaliser(spec, controller, indices)
    add_interneurons(spec, circuit, indices)
    add_embedding_synapses(spec, program.model, representation, indices)
    if circuit.follower_cells:
        add_followers(spec, circuit, controller, indices)
    if program.has_action(Action.STORE):
        add_free_indices(spec, program, controller, representation, indices)
    if len(program.plasticity.indices):
        add_plastic_embeddings(spec, program, controller, representation, indices)
    if program.follows_links or program.plasticity.has_plastic_links:
        add_links(spec, program, indices)
    if program.has_action(Action.EVOLVE):
        add_evolution(spec, circuit, program.model, controller, representation, seed)
    if program.has_action(Action.CONTEXT):
        add_index_contexts(spec, program.model, controller, representation, indices)
    if program.model.layers:
        units, cells = add_layers(spec, circuit, program, controller, VARIANTS[circuit.coincidence].signal, seed)
        add_memories(spec, circuit, program, units, cells)
        if program.model.answer is not None:
            add_answer_synapses(spec, program, units, indices)
    if program.can_end_early:
        add_tally(spec, controller, indices)
    return spec
