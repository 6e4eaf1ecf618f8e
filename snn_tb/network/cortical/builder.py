"""Wires the cortical circuit for a program, and adds the probes that its results are read from."""

from typing import Any

import brian2
import numpy as np

from snn_tb.backends.network_spec import Layout, NetworkSpec
from snn_tb.network.cortical import state_control
from snn_tb.network.cortical.assembly import assemble_network
from snn_tb.network.cortical.attention import add_attention
from snn_tb.network.cortical.calibration import calibrate_circuit
from snn_tb.network.cortical.circuit import CorticalCircuit
from snn_tb.network.cortical.counter import add_repeat_exits
from snn_tb.network.cortical.embedding_synapses import POLARITIES, add_bottom_up, add_top_down, compute_max_drive_mv
from snn_tb.network.cortical.graph import Graph, Release
from snn_tb.network.cortical.index_layer import IndexLayer
from snn_tb.network.cortical.plasticity import add_plastic_synapses, add_plasticity_signal
from snn_tb.network.cortical.recognition import Recognition
from snn_tb.network.cortical.representation import add_representation
from snn_tb.network.cortical.sequencer import POOL_SIZE, Sequencer
from snn_tb.network.cortical.short_term import ShortTermTraces
from snn_tb.network.cortical.state_transforms import TRANSFORM_ACTIONS, add_state_transforms
from snn_tb.network.cortical.wait_timers import add_wait_timers
from snn_tb.theory.program import Action, Program

CYCLE_TIMEOUT_MS, WAIT_TIMEOUT_FACTOR = 600, 1.2
GAMMA_TAU_MS, GAMMA_INTERVAL_MS = 15, 10
UNFORCED = {Action.SAMPLE, Action.ATTEND, Action.WAIT}
"""The actions in which the step's pool starts no ignition."""

# The probes measure, as an experimenter would. No cell or synapse reads them.
END_PROBE = "spikes : 1 (linked)\ngate_spikes : 1 (linked)\nsince_gate : second\nspike_total : 1\nfinished : boolean"
END_DETECTION = f"""
spike_total += spikes
since_gate = int(gate_spikes == 0)*(since_gate + dt)
finished = finished or (spike_total >= {POOL_SIZE} and since_gate > 12.3*ms)
"""
STATE_PROBE = """
q = on_s - off_s : 1
gamma = 0.5 + plus_s - minus_s : 1
final_q : 1
finished : boolean (linked)
on_s : 1 (linked)
off_s : 1 (linked)
plus_s : 1 (linked)
minus_s : 1 (linked)
"""


class CorticalNetwork:
    """The graph of the circuit that carries out `program`."""

    def __init__(self, program: Program, circuit: CorticalCircuit) -> None:
        self.program, self.circuit, self.calibration = program, circuit, calibrate_circuit(circuit)
        self.graph = graph = Graph(circuit.lesions)
        model = program.model
        self.index_layer = IndexLayer(graph, len(model.labels))
        self.representation = layer = add_representation(graph, circuit, model.n_ensembles, self.calibration.decoders)
        self.sequencer = sequencer = Sequencer(self.index_layer, circuit, len(program.rows))
        self.short_term = ShortTermTraces(sequencer, program)
        if len(program.recruits):
            self.recognition = Recognition(self.index_layer, layer, circuit, self.calibration, program.recruits)
        self._add_banks()
        add_attention(sequencer, layer, self.short_term, circuit, self.calibration, program)
        sequencer.force_indices({n: row.forced for n, row in enumerate(program.rows) if row.action not in UNFORCED})
        sequencer.delay_races()
        add_wait_timers(sequencer, program)
        sensory = state_control.add_inputs(sequencer, layer, program)
        timers = add_state_transforms(sequencer, layer, circuit, self.calibration, program)
        self.gate = state_control.add_gate(sequencer, layer, circuit, program, np.r_[sensory, timers])
        self.write_gain = state_control.add_modulators(sequencer, program) / self.calibration.ignition_release
        # The synapses facilitate, so that baseline spikes write almost nothing.
        sources, embeddings = self.index_layer.ensembles, model.weights.embeddings
        add_top_down(graph, sources, layer, embeddings, self.write_gain, Release.TOP_DOWN)
        add_plasticity_signal(sequencer, program.find_rows(Action.STORE))
        self.responses = add_repeat_exits(sequencer, program)

        signed = POLARITIES[:, None] * self.calibration.decoders.gamma * 1000 / (layer.class_size * GAMMA_TAU_MS)
        self.gamma_traces = graph.add_traces("γ probe", 2 * model.n_ensembles, GAMMA_TAU_MS).reshape(2, -1)
        for sign, traces in zip(POLARITIES, self.gamma_traces, strict=True):
            graph.add_increments(layer.classes, traces[:, None, None], (sign * signed).clip(0))

    @property
    def max_duration_ms(self) -> float:
        """The time at which a trial that has not finished is stopped."""
        gate_count = sum(row.clear or np.any(row.alpha < 1) for row in self.program.rows)
        timer_count = sum(row.action in TRANSFORM_ACTIONS for row in self.program.rows)
        cycles_ms = CYCLE_TIMEOUT_MS * (len(self.program.rows) + gate_count + timer_count)
        waits_ms = WAIT_TIMEOUT_FACTOR * sum(float(np.max(row.duration_ms)) for row in self.program.rows)
        return self.circuit.baseline_ms + cycles_ms + waits_ms + self.circuit.timeout_ms

    def build(self, seed: int, layout: Layout) -> NetworkSpec:
        """Return the Brian2 network, with the monitors that cycles and states are decoded from."""
        spec = assemble_network(self.graph, self.circuit, seed, layout, self.max_duration_ms)
        if len(self.program.recruits):
            recruits = self.index_layer.ensembles[self.program.recruits]
            add_plastic_synapses(spec, recruits, self.representation, self.write_gain, self.circuit.lesions)
            self.recognition.add_synapses(spec)
        for layer in ("index", "reset", *(["response"] if self.responses else [])):
            spec.add(brian2.SpikeMonitor(spec.network[layer], name=f"{layer}_spikes"))
        self._add_probes(spec)
        return spec

    def _add_banks(self) -> None:
        """Add one bank for each pair of a domain and a temperature that some `Sample` has."""
        program, weights = self.program, self.program.model.weights
        rows_by_bank: dict[Any, list[int]] = {}
        for number in program.find_rows(Action.SAMPLE):
            row = program.rows[number]
            for domain in np.unique(row.domain):
                rows_by_bank.setdefault((domain, np.asarray(row.temperature).tobytes()), []).append(number)
        for (domain, _), rows in rows_by_bank.items():
            indices, temperature = np.flatnonzero(program.members[domain]), program.rows[rows[0]].temperature
            if np.isin(indices, program.recruits).any():
                bank, max_drive_mv = self.recognition.add_bank(weights, indices, temperature)
            else:
                layers = self.index_layer, self.representation
                bank = add_bottom_up(*layers, self.circuit, self.calibration, weights, indices, temperature)
                max_drive_mv = compute_max_drive_mv(weights, indices, temperature)
            self.short_term.connect_bank(bank, indices, temperature)
            masks = [program.rows[number].domain == domain for number in rows]
            self.sequencer.gate_bank(bank, rows, masks, max_drive_mv)

    def _add_probes(self, spec: NetworkSpec) -> None:
        end = spec.add_group("end_probe", 1, END_PROBE)
        spec.link_variables(end, spec.network["ensembles"], "spikes", units=self.sequencer.pools[-1:])
        gate = self.gate if len(self.gate) else self.sequencer.resets[:1]
        spec.link_variables(end, spec.network["ensembles"], "spikes", units=gate, prefix="gate_")
        end.run_regularly(END_DETECTION, name="end_probe_count")
        spec.finished = ("end_probe", "finished")
        spec.final_values.append(spec.finished)

        state = spec.add_group("state_probe", self.program.model.n_ensembles, STATE_PROBE)
        spec.link_variables(state, end, "finished")
        all_traces = *self.representation.slow_currents.T, *self.gamma_traces
        for prefix, traces in zip(("on_", "off_", "plus_", "minus_"), all_traces, strict=True):
            spec.link_variables(state, spec.network["traces"], "s", units=traces, prefix=prefix)
        state.run_regularly("final_q += int(not finished)*(q - final_q)", when="end", name="state_probe_latch")
        spec.final_values.append(("state_probe", "final_q"))
        if self.program.has_action(Action.READ):
            spec.add(
                brian2.StateMonitor(
                    state, "gamma", np.arange(len(state)), dt=GAMMA_INTERVAL_MS * brian2.ms, name="readout"
                )
            )
