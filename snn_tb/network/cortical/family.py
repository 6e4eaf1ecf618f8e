"""The cortical circuit behind the interface of all families."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pandas as pd

from snn_tb.backends.job import ChunkResult
from snn_tb.backends.network_spec import Layout, NetworkSpec
from snn_tb.network.cortical import decoding, plasticity, probes, recognition, tables
from snn_tb.network.cortical.builder import CorticalNetwork
from snn_tb.network.cortical.circuit import CorticalCircuit
from snn_tb.network.cortical.index_layer import ENSEMBLE_SIZE
from snn_tb.network.cortical.targets import CorticalTargets
from snn_tb.network.cortical.valid_range import validate_program
from snn_tb.network.family import CircuitFamily, Cycles, Probe, States, concatenate_final_values
from snn_tb.theory.program import Action, Program

SPIKES_PER_IGNITION = 110
READ_SAMPLE_COUNT = 5
"""A `Read` averages the last samples of the γ probe in its cycle."""


class CorticalFamily(CircuitFamily):
    """The cortical network of one program."""

    variables: ClassVar = {"q": "state_probe.q", "gamma": "state_probe.gamma", "v": "index.v"}
    decoding_monitors = ("index_spikes", "reset_spikes", "response_spikes", "readout")
    circuit: CorticalCircuit

    def __init__(self, circuit: CorticalCircuit, program: Program) -> None:
        validate_program(program)
        self.circuit, self.program, self.network = circuit, program, CorticalNetwork(program, circuit)

    def build(self, seed: int, layout: Layout) -> NetworkSpec:
        """Return the Brian2 network."""
        return self.network.build(seed, layout)

    def find_targets(self, spec: NetworkSpec) -> CorticalTargets:
        """Return what interventions can act on."""
        return CorticalTargets(spec, self.network)

    def add_probe(self, spec: NetworkSpec, name: str) -> Probe | None:
        """Add what measures a layer's synaptic currents, or the LFP proxy."""
        return probes.add_probe(spec, self.network.graph, name)

    def decode_cycles(self, chunk: ChunkResult) -> Cycles:
        """Return the cycles of the trials of `chunk`."""
        return decoding.decode_cycles(self.network, chunk)

    def decode_response_steps(self, chunk: ChunkResult, exit_row: int) -> np.ndarray:
        """Return the time step of the response population's first spike in each trial."""
        if exit_row not in self.network.responses:
            return super().decode_response_steps(chunk, exit_row)
        return decoding.decode_response_steps(self.network, chunk, exit_row)

    def decode_states(self, chunks: Sequence[ChunkResult], cycles: Cycles) -> States:
        """Return q from the slow synaptic currents, and γ from the representation's spikes."""
        count, learned = self.program.model.n_ensembles, {}
        is_read = np.isin(cycles.row, self.program.find_rows(Action.READ))
        gamma = [np.zeros((0, count), np.float32)]
        for chunk in chunks if is_read.any() else ():
            trace, in_chunk = chunk.traces["readout", "gamma"], is_read & np.isin(cycles.trial, chunk.trials)
            last = np.minimum(cycles.stop_step[in_chunk] // trace.period_steps, trace.values.shape[1] - 1)
            samples = (last[:, None] - np.arange(READ_SAMPLE_COUNT)).clip(0)
            gamma.append(trace.values[cycles.trial[in_chunk, None] - chunk.trials[0], samples].mean(axis=1))
        if len(self.program.recruits):
            weights = concatenate_final_values(chunks, plasticity.WEIGHTS).reshape(self.program.trials, -1, count, 2)
            learned["embeddings"] = weights[..., 0] - weights[..., 1]
            learned["upward"] = recognition.decode_upward(concatenate_final_values(chunks, recognition.WEIGHTS), count)
        final_q = concatenate_final_values(chunks, ("state_probe", "final_q"))
        return States(final_q, np.concatenate(gamma), np.zeros((is_read.sum(), 0), np.float32), learned)

    def get_ensemble_names(self, layer: str) -> Sequence[str]:
        """Return the labels for "index", and the numbers of the components for the representation's layers."""
        if layer == "index":
            return self.program.model.labels
        if layer.startswith("representation"):
            return list(map(str, range(self.program.model.n_ensembles)))
        return [layer]

    def count_units(self) -> int:
        """Return the number of cells and of links between ensembles and traces."""
        graph = self.network.graph
        links = [*graph.drives, *(part for parts in graph.increments.values() for part in parts)]
        return sum(entry.cells_per_ensemble for entry in graph.ensemble_populations) + sum(
            len(entry.traces) for entry in links
        )

    def estimate_index_spikes(self) -> float:
        """Return the spikes of the ignitions and of the baseline."""
        baseline = self.estimate_spike_rate_hz("index", len(self.program.model.labels) * ENSEMBLE_SIZE)
        return self.program.min_cycle_count * (SPIKES_PER_IGNITION + baseline * self.circuit.cycle_ms / 1000)

    def estimate_spike_rate_hz(self, layer: str, cell_count: int) -> float:
        """Return the summed rate of `layer`."""
        return cell_count * (0.5 if layer == "index" else 40)

    def estimate_duration_s(self, spec: NetworkSpec) -> float:
        """Return the duration of a trial that has all its cycles, and does not stall."""
        return float(spec.duration) - self.circuit.timeout_ms / 1000

    def describe_cycle(self) -> str:
        """Return what ends a cycle."""
        return "self-paced: it ends with an ignition"

    def create_anatomy_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables of cell types and projections."""
        graph = self.network.graph
        return {
            "cell_types": tables.create_cell_type_table(graph),
            "projections": tables.create_projection_table(graph),
        }
