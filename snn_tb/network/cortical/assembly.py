"""Turns a `Graph` into Brian2 objects. It has the equations of all cells, and of the synapses that do not learn."""

from typing import Any

import brian2
import numpy as np
from brian2 import ms, mV

from snn_tb.backends.network_spec import Layout, NetworkSpec
from snn_tb.network.cortical.circuit import INHIBITORY_REVERSAL_MV, MV_PER_NAT, THRESHOLD_MV, CorticalCircuit
from snn_tb.network.cortical.graph import (
    Graph,
    Links,
    Release,
    Values,
    concatenate_values,
)

SEGMENT_MS = 50
"""The interval at which a backend checks whether a trial has finished. It has no effect on the network."""

TRIAL = """
first_key : integer (constant)
second_key : integer (constant)
stream = noise_stream(first_key, second_key, timestep(t, dt)) : integer (constant over dt)
presynaptic_s : 1 (linked)
top_down_gain = exp(-presynaptic_s) : 1 (constant over dt)
"""

COMMON_CELL = """
bias : volt (constant)
synaptic_input : volt (linked)
stream : integer (linked)
second_key : integer (linked)
cell : integer (constant)
"""

# The noise increments are uniform, with the variance of a Wiener process: the weak Euler scheme.
INTEGRATE_AND_FIRE_CELL = """
dv/dt = (clip(bias + synaptic_input, v_reversal, 1*volt) + membrane_noise - v)*leak_rate : volt
membrane_noise = noise_range*(noise_uniform(stream, second_key, cell) - 0.5) : volt
"""

ESCAPE_NOISE_CELL = """
dv/dt = (bias + synaptic_input - v)*leak_rate : volt (unless refractory)
dtheta/dt = -theta*threshold_rate : volt
dfacilitation/dt = -facilitation*facilitation_rate : 1
leak_rate : Hz (constant)
threshold_rate : Hz (constant)
threshold_jump : volt (constant)
v_reset : volt (constant)
refractory_steps : integer (constant)
"""
ESCAPE = "noise_uniform(stream, second_key, cell) < dt*Hz*exp(clip((v - theta)*nats_per_volt, -60, 60))"
REFRACTORY = "timestep(t - lastspike, dt) < refractory_steps"
ESCAPE_RESET = "v = v_reset\ntheta += threshold_jump\nfacilitation += facilitation_step*(1 - facilitation)"
FACILITATION_TAU_MS, FACILITATION_STEP = 40, 0.5

ENSEMBLE = """
synaptic_input : volt
top_down_release : 1
plasticity : 1
top_down_gain : 1 (linked)
plasticity_s : 1 (linked)
"""
MODULATION = "top_down_release = release*top_down_gain\nplasticity = release*clip(2*plasticity_s - 0.5, 0, 1)"

TRACE = "ds/dt = -s*decay_rate : 1\ndecay_rate : Hz (constant)"

TRANSMISSION = {
    Release.STATIC: "s_post += weight*spikes_pre",
    Release.TASK: "s_post += weight*spikes_pre",
    Release.FACILITATING: "s_post += weight*release_pre",
    Release.TOP_DOWN: "s_post += weight*top_down_release_pre",
}


def assemble_network(
    graph: Graph, circuit: CorticalCircuit, seed: int, layout: Layout, duration_ms: float
) -> NetworkSpec:
    """Return the network of `graph`, with one group per layer, for trials of at most `duration_ms`."""
    namespace = {
        "nats_per_volt": 1 / (MV_PER_NAT * mV),
        "facilitation_rate": 1 / (FACILITATION_TAU_MS * ms),
        "facilitation_step": FACILITATION_STEP,
        "v_threshold": THRESHOLD_MV * mV,
        "v_reversal": INHIBITORY_REVERSAL_MV * mV,
    }
    segment_count = int(np.ceil(duration_ms / SEGMENT_MS))
    spec = NetworkSpec(layout, circuit.dt_ms * ms, namespace, circuit.steps(SEGMENT_MS), segment_count)
    trial = spec.add_group("trial", 1, TRIAL)
    spec.fill_noise_keys(trial, seed)
    ensembles = _add_ensembles(spec, graph, circuit)
    traces = _add_traces(spec, graph)
    spec.link_variables(trial, traces, "s", units=graph.presynaptic_inhibition, prefix="presynaptic_")
    spec.link_variables(ensembles, trial, "top_down_gain")
    spec.link_variables(
        ensembles, traces, "s", units=graph.plasticity_signal.repeat(spec.count_units(ensembles)), prefix="plasticity_"
    )
    first_cell = 0
    for layer in dict.fromkeys(population.layer for population in graph.populations):
        cells = _add_layer(spec, graph, layer, ensembles)
        spec.link_variables(cells, trial, "stream", "second_key")
        spec.fill(cells, "cell", first_cell + np.arange(spec.count_units(cells)))
        first_cell += spec.count_units(cells)
    _add_synapses(spec, graph, ensembles, traces)
    return spec


def _add_ensembles(spec: NetworkSpec, graph: Graph, circuit: CorticalCircuit) -> brian2.NeuronGroup:
    """Add each ensemble's axons, as a delay line of its spike count and release, and its cells' synaptic input."""
    delay_steps = circuit.steps(circuit.latency_ms) - 1
    lines = [[name, *(f"{name}_{step}" for step in reversed(range(delay_steps)))] for name in ("spikes", "release")]
    variables = "".join(f"{name} : 1\n" for line in lines for name in line)
    equations = variables + ENSEMBLE
    ensembles = spec.add_group("ensembles", len(graph.ensemble_populations), equations, events={"volley": "spikes > 0"})
    shift = "".join(f"{name} = {value}\n" for line in lines for name, value in zip(line, [*line[1:], "0"], strict=True))
    ensembles.run_regularly(shift + MODULATION, when="end", name="ensembles_conduction")
    return ensembles


def _add_layer(spec: NetworkSpec, graph: Graph, name: str, ensembles: brian2.NeuronGroup) -> brian2.NeuronGroup:
    def collect_parameter(parameter: str) -> np.ndarray:
        sizes = [len(entry.ensembles) * entry.cells_per_ensemble for entry in populations]
        values = [getattr(entry.cell_type, parameter) for entry in populations]
        return np.concatenate(list(map(np.resize, values, sizes))) / 1000

    populations = [entry for entry in graph.populations if entry.layer == name]
    units = graph.list_cell_ensembles(name)
    cell_type, on_spike = populations[0].cell_type, "spikes_0_post += 1"
    if cell_type.noise_mv:
        noise_range = cell_type.noise_mv * mV * np.sqrt(24 * cell_type.tau_ms * ms / spec.dt)
        cells = spec.add_group(
            name,
            len(units),
            INTEGRATE_AND_FIRE_CELL + COMMON_CELL,
            threshold="v > v_threshold",
            reset="v = 0*mV",
            namespace=spec.namespace | {"leak_rate": 1 / (cell_type.tau_ms * ms), "noise_range": noise_range},
        )
    else:
        options = {"threshold": ESCAPE, "reset": ESCAPE_RESET, "refractory": REFRACTORY}
        cells = spec.add_group(name, len(units), ESCAPE_NOISE_CELL + COMMON_CELL, **options)
        spec.fill(cells, "leak_rate", 1 / collect_parameter("tau_ms"))
        spec.fill(cells, "threshold_rate", 1 / collect_parameter("threshold_tau_ms"))
        spec.fill(cells, "threshold_jump", collect_parameter("threshold_jump_mv"))
        spec.fill(cells, "theta", collect_parameter("initial_threshold_mv"))
        spec.fill(cells, "v_reset", collect_parameter("reset_mv"))
        spec.fill(cells, "refractory_steps", np.rint(collect_parameter("refractory_ms") / float(spec.dt)))
        on_spike += "\nrelease_0_post += facilitation_pre"
    spec.fill(cells, "v", collect_parameter("initial_mv"))
    extra_mv = concatenate_values([(entry.extra_bias_mv, len(entry.ensembles)) for entry in populations])
    positions, bias = np.unique(units, return_inverse=True)[1], collect_parameter("bias_mv")
    _fill_values(spec, cells, "bias", extra_mv, lambda values: bias + values[..., positions] / 1000)
    spec.link_variables(cells, ensembles, "synaptic_input", units=units)
    spec.add_synapses(f"{name}_axons", cells, ensembles, "", (np.arange(len(units)), units), {}, on_pre=on_spike)
    return cells


def _add_traces(spec: NetworkSpec, graph: Graph) -> brian2.NeuronGroup:
    # Traces decay after the cells have read them. The reverse order weakens fast feedback, and the integrator diverges.
    traces = spec.add_group("traces", graph.trace_count, TRACE, order=1)
    tau_ms = concatenate_values([(entry.tau_ms, len(entry.traces)) for entry in graph.projections])
    _fill_values(spec, traces, "decay_rate", tau_ms, lambda values: 1000 / values)
    spec.fill(
        traces, "s", np.concatenate([np.full(len(entry.traces), entry.initial_value) for entry in graph.projections])
    )
    return traces


def _add_synapses(spec: NetworkSpec, graph: Graph, ensembles: brian2.NeuronGroup, traces: brian2.NeuronGroup) -> None:
    for release, parts in graph.increments.items():
        links = _concatenate_links(parts)
        options = {"on_pre": TRANSMISSION[release], "on_event": "volley"}
        synapses = spec.add_synapses(
            f"{release}_synapses", ensembles, traces, "weight : 1 (constant)", links[:2], {}, **options
        )
        _fill_values(spec, synapses, "weight", links.weights, np.asarray)
    add_currents(spec, graph, "currents", ensembles, "synaptic_input_post = drive*s_pre : volt (summed)")


def add_currents(spec: NetworkSpec, graph: Graph, name: str, target: brian2.NeuronGroup, sums: str) -> None:
    """Add the drives of `graph` as synapses onto `target`, which has a unit per ensemble, with the equations `sums`."""
    links, model = _concatenate_links(graph.drives), f"drive : volt (constant)\n{sums}"
    currents = spec.add_synapses(name, spec.network["traces"], target, model, (links.traces, links.ensembles), {})
    _fill_values(spec, currents, "drive", links.weights, lambda values: values / 1000)


def _concatenate_links(parts: list[Links]) -> Links:
    weights = concatenate_values([(part.weights, len(part.traces)) for part in parts])
    return Links(np.concatenate([part.ensembles for part in parts]), np.concatenate([p.traces for p in parts]), weights)


def _fill_values(spec: NetworkSpec, group: brian2.Group, variable: str, values: Values, convert: Any) -> None:
    if callable(values):
        spec.fill_per_trial(group, variable, lambda trials: convert(values(trials)))
    else:
        spec.fill(group, variable, convert(values))
