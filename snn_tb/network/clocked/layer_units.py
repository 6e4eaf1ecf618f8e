"""Mizraji's layers: an ensemble of cells per unit, whose rate is the unit's activity.

A held unit fires at the activity that it was set to. Any other is an integrate-and-fire ensemble that its dendrite
drives in every time step, so only spikes pass from layer to layer.
"""

import brian2
import numpy as np

from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.network.clocked.cycle import END_OF_READ, PHASE, Stage, add_table, record_reads, run_at_cycle_start
from snn_tb.network.clocked.regular_cells import add_regular_cells
from snn_tb.theory.layers import HEADROOM
from snn_tb.theory.program import Action, Program

UNIT = f"""
{PHASE}
x : 1  # the activity that it holds
rate = max_rate*clip((x + int(following)*(drive - x))/scale, 0, {HEADROOM}) : Hz (constant over dt)
count : 1
early : 1  # the count as the read phase ended
taught : 1  # the activity that it showed while a teacher clamped it
following : boolean
follows : boolean (constant)
layer : integer (constant)
scale : 1 (constant)
slot : integer
drive : 1 (linked)
charge : 1 (linked)
given : 1 (linked)
setting : integer (linked)
latching : integer (linked)
teaching : integer (linked)
"""

# x(t + 1) = M (p ⊗ x(t)) for a held layer: its dendrites have summed their input over the cycle.
CONCLUDE = f"""
x += int(layer == latching)*(clip(charge, 0, {HEADROOM}*scale) - x)
taught = int(layer == teaching)*scale*(count - early)/(layer_cells*max_rate*(normalise + race + write))
"""

START = """
x += int(given >= 0)*(given - x)
following = follows and layer != teaching
count = 0
"""

POISSON_CELL = """
following : boolean (linked)
stream : integer (linked)
second_key : integer (linked)
cell : integer (constant)
"""

POISSON_THRESHOLD = "(following and x >= 1) or (not following and noise_uniform(stream, second_key, cell) < rate*dt)"
NOISE_ID_OFFSET = 2**30
"""The first noise ID of these cells, which separates their streams from those of the index cells."""

ANSWER = "u_post += w*count_pre*scale_pre*listening_post/(layer_cells*max_rate*read)"


def add_layers(
    spec: NetworkSpec, circuit: Circuit, program: Program, controller: brian2.NeuronGroup, signal: str, seed: int
) -> tuple[brian2.NeuronGroup, brian2.NeuronGroup]:
    """Add and return "layer_units" and the cells "layers".

    `signal` holds the equations by which a unit filters its cells' spikes for the coincidence detectors.
    """
    wiring = program.model.wiring
    units = spec.add_group("layer_units", len(wiring.units), UNIT + signal, events={"hold": END_OF_READ})
    spec.link_variables(units, controller, "setting", "latching", "teaching")
    for name, values in {"follows": wiring.follows, "layer": wiring.layer_of, "scale": wiring.scale}.items():
        spec.fill(units, name, values)
    add_table(spec, "layer_settings", program.layer_inputs.settings, units, "setting", "given")
    run_at_cycle_start(spec, units, Stage.CONCLUDE, CONCLUDE)
    run_at_cycle_start(spec, units, Stage.START, START)
    units.run_on_event("hold", "early = count")
    if program.has_action(Action.READ):
        record_reads(spec, units, "count", "layer_readout", Stage.CONCLUDE)

    shape = len(wiring.units), circuit.layer_cells
    if circuit.representation == "poisson":
        cells = add_regular_cells(spec, "layers", *shape, seed, POISSON_CELL, POISSON_THRESHOLD)
        cells.run_regularly("x *= int(following)", when="end", name="layers_idle")
        spec.link_variables(cells, units, "following")
        spec.link_variables(cells, controller, "stream", "second_key")
        spec.fill(cells, "cell", NOISE_ID_OFFSET + np.arange(spec.count_units(cells)))
    else:
        cells = add_regular_cells(spec, "layers", *shape, seed)
    spec.link_variables(cells, units, "rate")
    return units, cells


def add_answer_synapses(
    spec: NetworkSpec, program: Program, units: brian2.NeuronGroup, indices: brian2.NeuronGroup
) -> None:
    """Add "answers", by which the answer layer's spikes of the read phase set the logits of the race."""
    constants = {"w": program.model.answer_weights()}
    synapses = spec.add_projection(
        "answers", units, indices, "w : 1 (constant)", constants=constants, on_pre=ANSWER, on_event="hold"
    )
    synapses.pre.order = 0  # after this step's spikes have been counted
