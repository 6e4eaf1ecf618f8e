"""The clocked circuit behind the interface of all families."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from snn_tb.backends.job import ChunkResult
from snn_tb.backends.network_spec import Address, Layout, NetworkSpec
from snn_tb.network.clocked import probes, readout
from snn_tb.network.clocked.builder import build
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.network.clocked.coincidence import MEMORY_WEIGHT_ADDRESS
from snn_tb.network.clocked.free_indices import PLASTIC_WEIGHT_ADDRESSES
from snn_tb.network.clocked.noise_budget import estimate_logit_noise, resolve_cell_counts
from snn_tb.network.clocked.plastic_embeddings import decode_changes
from snn_tb.network.clocked.symbolic_links import LINK_CHANGE_ADDRESS
from snn_tb.network.clocked.targets import ClockedTargets
from snn_tb.network.family import CircuitFamily, Cycles, Probe, States, concatenate_final_values
from snn_tb.theory.program import Action, Program


class ClockedFamily(CircuitFamily):
    """The clocked network of one program."""

    variables: ClassVar = {
        "q": "representation_ensembles.q",
        "rate": "representation_ensembles.rate",
        "u": "index_ensembles.u",
        "v": "index_ensembles.v",
        "z": "normaliser.z",
    }
    decoding_monitors = ("index_spikes", "pointer", "unsettled", "readout", "layer_readout")
    missing_layer_remedies: ClassVar = {
        "representation": "The representation of a rate circuit has no spikes. Record 'rate' instead.",
        "followers": "This circuit has no followers to record. Use 'concept-cell', or set follower_cells.",
    }
    circuit: Circuit

    def __init__(self, circuit: Circuit, program: Program) -> None:
        self.circuit, self.program = resolve_cell_counts(circuit, program), program

    def build(self, seed: int, layout: Layout) -> NetworkSpec:
        """Return the Brian2 network."""
        return build(self.program, self.circuit, seed, layout)

    def find_targets(self, spec: NetworkSpec) -> ClockedTargets:
        """Return what interventions can act on."""
        return ClockedTargets(spec, self.circuit, self.program)

    def add_probe(self, spec: NetworkSpec, name: str) -> Probe | None:
        """Add what measures the index cells' potentials or currents, or the LFP proxy."""
        return probes.add_probe(spec, name)

    def decode_cycles(self, chunk: ChunkResult) -> Cycles:
        """Return the cycles of the trials of `chunk`."""
        decoded = readout.decode_winners(chunk, self.circuit)
        is_running = decoded.row < len(self.program.rows)
        lane, cycle = np.nonzero(is_running)
        return Cycles(chunk.trials[lane], cycle, *(values[is_running] for values in decoded))

    def decode_states(self, chunks: Sequence[ChunkResult], cycles: Cycles) -> States:
        """Return q, the spike counts of each `Read`, and the plastic weights."""
        program, circuit, learned = self.program, self.circuit, {}
        count, wiring = program.model.n_ensembles, program.model.wiring
        gamma = self._select_readouts(chunks, cycles, "readout", ("representation_ensembles", "held"), count)
        spike_counts = self._select_readouts(
            chunks, cycles, "layer_readout", ("layer_units", "count"), len(wiring.units)
        )
        full_count = circuit.layer_cells * circuit.max_rate_hz * circuit.cycle_ms / 1000
        if program.has_action(Action.STORE):
            embeddings, upward = (
                concatenate_final_values(chunks, PLASTIC_WEIGHT_ADDRESSES[name]) for name in ("embeddings", "upward")
            )
            learned["embeddings"] = embeddings.reshape(program.trials, -1, count)
            learned["upward"] = upward.reshape(program.trials, count, -1).swapaxes(1, 2)
        if program.has_action(Action.ASSOCIATE):
            learned["memories"] = concatenate_final_values(chunks, MEMORY_WEIGHT_ADDRESS).reshape(
                -1, *wiring.weights.shape
            )
        changes = decode_changes(program, chunks)
        if program.plasticity.has_binding:
            link_changes = concatenate_final_values(chunks, LINK_CHANGE_ADDRESS)[:, : len(program.model.links)]
            changes = changes._replace(link_changes=link_changes)
        learned |= changes.to_learned()
        final_q = concatenate_final_values(chunks, ("representation_ensembles", "q"))
        return States(final_q, gamma, spike_counts * wiring.scale / full_count, learned)

    def get_ensemble_names(self, layer: str) -> Sequence[str]:
        """Return the labels, components or units that the cells of `layer` belong to."""
        model, circuit = self.program.model, self.circuit
        if {"index": 1, "followers": circuit.follower_cells, "attention": circuit.attention_cells}.get(layer):
            return model.labels
        if layer == "layers" and model.layers:
            return model.wiring.units
        count = {"representation": model.n_ensembles, "hidden": self._count_hidden_units()}.get(layer)
        return list(map(str, range(count))) if count else [layer]

    def count_units(self) -> int:
        """Return the number of cells and embedding synapses."""
        circuit, wiring, hidden_count = self.circuit, self.program.model.wiring, self._count_hidden_units()
        index_count, ensemble_count = self.program.model.weights.embeddings.shape
        cells = len(wiring.units) * circuit.layer_cells + wiring.weights.size
        cells += ensemble_count * (circuit.representation_cells or 1) + hidden_count * (circuit.hidden_cells or 1)
        cells += index_count * (circuit.index_cells + circuit.follower_cells + (circuit.attention_cells or 0))
        plastic_count = len(self.program.recruits) + len(self.program.plasticity.indices)
        return cells + (index_count + hidden_count + plastic_count) * ensemble_count

    def estimate_index_spikes(self) -> float:
        """Return the spikes of a full burst in every cycle."""
        program, circuit = self.program, self.circuit
        burst = circuit.index_cells * (circuit.race_ms + circuit.write_ms) / circuit.refractory_ms
        return program.min_cycle_count * burst * min(circuit.most_ignited, max(1, program.members.sum(axis=1).max()))

    def estimate_spike_rate_hz(self, layer: str, cell_count: int) -> float:
        """Return the top rate of the representation, or for followers their baseline plus an unending burst."""
        circuit = self.circuit
        if layer != "followers" or not circuit.follower_cells:
            return cell_count * circuit.max_rate_hz
        driven_count = min(cell_count, circuit.most_ignited * circuit.follower_cells)
        mean_baseline_hz = circuit.follower_baseline_hz * np.exp(circuit.follower_spread**2 / 2)
        return cell_count * mean_baseline_hz + driven_count * circuit.follower_gain * 1000 / circuit.refractory_ms

    def describe_cycle(self) -> str:
        """Return the lengths of the cycle and its phases."""
        phases = (f"{name} {len(steps) * self.circuit.dt_ms:g}" for name, steps in self.circuit.phases.items())
        return f"{self.circuit.cycle_ms:g} ms: {', '.join(phases)}"

    def describe_parameters(self) -> dict[str, Any]:
        """Return the circuit, and the counting noise that it puts on a logit difference."""
        return super().describe_parameters() | {"logit_noise": estimate_logit_noise(self.circuit, self.program)}

    def _count_hidden_units(self) -> int:
        return len(self.program.model.weights.evolution[0][1]) if self.program.has_action(Action.EVOLVE) else 0

    def _select_readouts(
        self, chunks: Sequence[ChunkResult], cycles: Cycles, monitor: str, address: Address, width: int
    ) -> np.ndarray:
        """Return a variable at the end of each `Read`: the monitor's next sample, or else the final value."""
        is_read = np.isin(cycles.row, self.program.find_rows(Action.READ))
        if not (width and is_read.any()):
            return np.zeros((is_read.sum(), width), np.float32)
        trial, sample = cycles.trial[is_read], -(-cycles.stop_step[is_read] // self.circuit.cycle_steps)
        end_step = cycles.find_end_steps()
        sample[sample * self.circuit.cycle_steps > end_step[trial]] = -1  # A finished trial takes no more samples.
        address, parts = (f"{monitor}_latch", address[1]) if self.program.has_action(Action.WAIT) else address, []
        for chunk in chunks:
            start, stop = np.searchsorted(trial, [chunk.trials[0], chunk.trials[-1] + 1])
            values = [chunk.traces[monitor, address[1]].values, chunk.final_values[address][:, None]]
            parts.append(np.concatenate(values, axis=1)[trial[start:stop] - chunk.trials[0], sample[start:stop]])
        return np.concatenate(parts)
