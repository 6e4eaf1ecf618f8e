"""The interface through which `simulate` reaches a circuit: building, decoding, and estimates of memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import brian2
import numpy as np
import pandas as pd

from snn_tb.backends.job import ChunkResult
from snn_tb.backends.network_spec import Layout, NetworkSpec
from snn_tb.network.circuit_settings import CircuitSettings
from snn_tb.network.sites import Targets
from snn_tb.theory.program import Program


class Cycles(NamedTuple):
    """The cycles of some trials, ordered by trial and time. Times are in time steps from the trial's start."""

    trial: np.ndarray
    cycle: np.ndarray
    row: np.ndarray
    label: np.ndarray
    outcome: np.ndarray
    first_spike_step: np.ndarray
    start_step: np.ndarray
    stop_step: np.ndarray

    def find_end_steps(self) -> np.ndarray:
        """Return the time step at which each trial ends."""
        return self.stop_step[np.roll(self.cycle == 0, -1)]


class States(NamedTuple):
    """The fields of `Run` that have these names."""

    final_q: np.ndarray
    gamma: np.ndarray
    activities: np.ndarray
    learned: dict[str, np.ndarray]


class Probe(NamedTuple):
    """A variable of a Brian2 group that a recording reads."""

    group: brian2.Group
    variable: str
    units: np.ndarray
    """For each recordable cell, the unit of `group` that holds its value, within one trial."""


LFP = "lfp"
CURRENTS = "excitatory_current", "inhibitory_current"
"""The synaptic currents that `record` takes as "layer.variable"."""


class CircuitFamily(ABC):
    """One family's network for one program. Creating it raises `InputError` if the family cannot run the program."""

    variables: ClassVar[dict[str, str]]
    """The "group.variable" that each short name of `record` stands for."""
    decoding_monitors: ClassVar[tuple[str, ...]]
    """The monitors that results are decoded from. They record every trial."""
    missing_layer_remedies: ClassVar[dict[str, str]] = {}
    """The error message for each layer that some of the family's circuits lack."""

    program: Program
    circuit: CircuitSettings

    @abstractmethod
    def build(self, seed: int, layout: Layout) -> NetworkSpec:
        """Return the Brian2 network. It has a spike monitor "index_spikes"."""

    @abstractmethod
    def find_targets(self, spec: NetworkSpec) -> Targets:
        """Return what interventions can act on in `spec`, which `build` has returned."""

    @abstractmethod
    def add_probe(self, spec: NetworkSpec, name: str) -> Probe | None:
        """Add what measures `name`, if it is "lfp" or a layer's variable that the layer's group does not have."""

    @abstractmethod
    def decode_cycles(self, chunk: ChunkResult) -> Cycles:
        """Return the cycles of the trials of `chunk`."""

    @abstractmethod
    def decode_states(self, chunks: Sequence[ChunkResult], cycles: Cycles) -> States:
        """Return the states and learned weights of all trials."""

    def decode_response_steps(self, chunk: ChunkResult, exit_row: int) -> np.ndarray:
        """Return when a response ended the `Repeat` before `exit_row`. NaN stands for the end of its last cycle."""
        return np.full(len(chunk.trials), np.nan)

    @abstractmethod
    def get_ensemble_names(self, layer: str) -> Sequence[str]:
        """Return the names of the equal parts that the cells of `layer` form."""

    @abstractmethod
    def count_units(self) -> int:
        """Return the approximate number of cells and synapses in one trial."""

    @abstractmethod
    def estimate_index_spikes(self) -> float:
        """Return about how many index spikes the shortest trial has."""

    @abstractmethod
    def estimate_spike_rate_hz(self, layer: str, cell_count: int) -> float:
        """Return a high estimate of the summed rate of the `cell_count` cells of `layer`."""

    def estimate_duration_s(self, spec: NetworkSpec) -> float:
        """Return a high estimate of a trial's duration."""
        return float(spec.duration)

    @abstractmethod
    def describe_cycle(self) -> str:
        """Return a short text on what sets the time of a cycle."""

    def create_anatomy_tables(self) -> dict[str, pd.DataFrame]:
        """Return the fields of `ModelTables` that cannot be read off the Brian2 objects."""
        return {}

    def describe_parameters(self) -> dict[str, Any]:
        """Return the entries that the family adds to `Run.parameters`."""
        return {"circuit": self.circuit.model_dump()}


def concatenate_final_values(chunks: Sequence[ChunkResult], address: tuple[str, str]) -> np.ndarray:
    """Return the final values of the variable at `address`, with a row for each trial of `chunks`."""
    return np.concatenate([chunk.final_values[address] for chunk in chunks])
