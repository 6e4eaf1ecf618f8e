"""The representation layer: q, the cells that fire at sig(q), and the count of their spikes."""

import math

import brian2
import numpy as np

from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.network.clocked.cycle import END_OF_READ, PHASE, Stage, add_table, record_reads, run_at_cycle_start
from snn_tb.network.clocked.regular_cells import add_regular_cells
from snn_tb.theory.program import Action, Program

ENSEMBLE = f"""
{PHASE}
q : 1
rate = max_rate/(1 + exp(-clip(q, -40, 40))) : Hz (constant over dt)  # Eq. 1
gamma = count/(representation_cells*max_rate*read) : 1  # estimates sig(q) as the read phase ends
slot : integer
shown : 1 (linked)
stimulus : integer (linked)
keep : 1 (linked)
alpha : 1 (linked)
opening : integer (linked)
"""

EVENTS = {"hold": END_OF_READ, "fade": "phase == opening - 1"}

POISSON_CELL = """
rate : Hz (linked)
stream : integer (linked)
second_key : integer (linked)
cell : integer (constant)
"""


def add_representation(
    spec: NetworkSpec, circuit: Circuit, program: Program, controller: brian2.NeuronGroup, seed: int
) -> brian2.NeuronGroup:
    """Add "stimuli", "representation_ensembles" and, unless they are rate units, the cells "representation"."""
    count_equation = "dcount/dt = rate : 1" if circuit.representation == "rate" else "count : 1"
    holds_gamma = any(map(program.has_action, (Action.READ, Action.STORE, Action.CONTEXT)))
    holds_gamma |= len(program.plasticity.indices) > 0
    equations = ENSEMBLE + count_equation + ("\nheld : 1" if holds_gamma else "")
    equations += "\nretention : 1 (linked)" if program.has_action(Action.WAIT) else ""
    ensembles = spec.add_group("representation_ensembles", program.model.n_ensembles, equations, events=EVENTS)
    spec.link_variables(ensembles, controller, "stimulus", "keep", "alpha", "opening")
    add_table(spec, "stimuli", program.stimuli, ensembles, "stimulus", "shown")
    run_at_cycle_start(spec, ensembles, Stage.START, "q = keep*q + shown\ncount = 0")
    ensembles.run_on_event("fade", "q *= alpha")  # Eq. 5
    spec.final_values.append((ensembles.name, "q"))
    if holds_gamma:
        ensembles.run_on_event("hold", "held = gamma")
    if program.has_action(Action.READ):
        record_reads(spec, ensembles, "held", "readout")
    if program.has_action(Action.WAIT):
        spec.link_variables(ensembles, controller, "retention")
        ensembles.run_regularly("q *= retention", when="end", name="representation_decay")
    if circuit.representation != "rate":
        cells = _add_cells(spec, circuit, program, controller, seed)
        spec.link_variables(cells, ensembles, "rate")
        spec.add_projection("spike_count", cells, ensembles, blocks=program.model.n_ensembles, on_pre="count_post += 1")
    return ensembles


def _add_cells(
    spec: NetworkSpec, circuit: Circuit, program: Program, controller: brian2.NeuronGroup, seed: int
) -> brian2.NeuronGroup:
    assert circuit.representation_cells is not None
    shape = program.model.n_ensembles, circuit.representation_cells
    if circuit.representation == "regular":
        return add_regular_cells(spec, "representation", *shape, seed)
    threshold = "noise_uniform(stream, second_key, cell) < rate*dt"
    cells = spec.add_group("representation", math.prod(shape), POISSON_CELL, threshold=threshold, reset="")
    spec.link_variables(cells, controller, "stream", "second_key")
    # The index cells' noise IDs are non-negative, so no two cells share a noise stream.
    spec.fill(cells, "cell", -1 - np.arange(math.prod(shape)))
    return cells
