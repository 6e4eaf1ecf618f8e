"""The circuit as data: populations of cells, and the synaptic traces between them. Nothing here uses Brian2.

All cells of an ensemble have the same synapses, and synapses are linear. A projection therefore needs one trace per
set of target cells, not one per synapse: spikes increment the trace, and the trace drives its targets. The weight of a
synapse is the product of the increment and the drive.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

type Values = ArrayLike | Callable[[np.ndarray], np.ndarray]
"""Numbers for all trials, or a function that returns a row of them for each given trial number."""

MAX_AMPA_TAU_MS, MAX_GABA_A_TAU_MS, MAX_NMDA_TAU_MS = 10, 30, 150
PRESYNAPTIC_TAU_MS = 15


class Release(StrEnum):
    """The presynaptic dynamics of a projection. Each kind becomes one Brian2 `Synapses` object."""

    STATIC = "static"
    TASK = "task"
    """Static, with weights that the steps set, and that may differ between trials."""
    FACILITATING = "facilitating"
    TOP_DOWN = "top_down"
    """Facilitating, and subject to presynaptic inhibition."""


@dataclass(frozen=True)
class CellType:
    """The parameters of a point neuron. A parameter with a value per cell is a tuple.

    A cell with `noise_mv` has a hard threshold, a noisy membrane and no refractory period. Any other has escape noise.
    """

    is_excitatory: bool
    tau_ms: float
    bias_mv: float | tuple[float, ...]
    refractory_ms: float | tuple[float, ...] = 0
    reset_mv: float = 0
    threshold_jump_mv: float = 0
    threshold_tau_ms: float = 10
    initial_mv: float = -10
    initial_threshold_mv: float = 0
    noise_mv: float = 0


class Population(NamedTuple):
    """Ensembles of one cell type. `layer` names the Brian2 group, and so the recording, that holds their cells."""

    name: str
    layer: str
    cell_type: CellType
    ensembles: np.ndarray
    cells_per_ensemble: int
    extra_bias_mv: Values


class Projection(NamedTuple):
    """Synaptic traces with a common decay time."""

    name: str
    traces: np.ndarray
    tau_ms: Values
    initial_value: float


class Links(NamedTuple):
    """Pairs of an ensemble and a trace, with a weight for each."""

    ensembles: np.ndarray
    traces: np.ndarray
    weights: Values


@dataclass
class Graph:
    """A circuit under construction. Ensembles and traces are identified by consecutive integers."""

    lesions: Collection[str] = ()
    """The populations whose spikes have no effect."""
    populations: list[Population] = field(default_factory=list)
    projections: list[Projection] = field(default_factory=list)
    increments: dict[Release, list[Links]] = field(default_factory=dict)
    drives: list[Links] = field(default_factory=list)
    ensemble_populations: list[Population] = field(default_factory=list)
    trace_count: int = 0
    served_indices: dict[int, int] = field(default_factory=dict)
    """The index of each ensemble that receives its logit or ignites it."""

    def __post_init__(self) -> None:
        self.presynaptic_inhibition = self.add_traces("presynaptic inhibition", 1, PRESYNAPTIC_TAU_MS)
        """A trace x that multiplies the weights of all top-down synapses by exp(−x)."""
        self.plasticity_signal = self.add_traces("plasticity signal", 1, PRESYNAPTIC_TAU_MS)

    def add_population(
        self, name: str, layer: str, cell_type: CellType, count: int, size: int, extra_bias_mv: Values = 0
    ) -> np.ndarray:
        """Add `count` ensembles of `size` cells, with an `extra_bias_mv` per ensemble, and return their numbers."""
        ensembles = len(self.ensemble_populations) + np.arange(count)
        population = Population(name, layer, cell_type, ensembles, size, extra_bias_mv)
        self.populations += [population] if count else []
        self.ensemble_populations += [population] * count
        return ensembles

    def list_cell_ensembles(self, layer: str) -> np.ndarray:
        """Return the ensemble of each cell of `layer`."""
        sizes = [entry.cells_per_ensemble * (entry.layer == layer) for entry in self.ensemble_populations]
        return np.arange(len(sizes)).repeat(sizes)

    def add_traces(self, name: str, count: int, tau_ms: Values, initial_value: float = 0) -> np.ndarray:
        """Add `count` synaptic traces, and return their numbers."""
        traces = self.trace_count + np.arange(count)
        self.projections.append(Projection(name, traces, tau_ms, initial_value))
        self.trace_count += count
        return traces

    def add_increments(
        self, sources: ArrayLike, traces: ArrayLike, increments: Values, release: Release = Release.STATIC
    ) -> None:
        """Let each spike of `sources` add to `traces`. The three arrays are broadcast against each other."""
        links = _create_links(sources, traces, increments)
        lesioned = [population.ensembles for population in self.populations if population.name in self.lesions]
        if lesioned:  # The links stay, so that a lesioned network needs no new compilation.
            links = _scale_links(links, ~np.isin(links.ensembles, np.concatenate(lesioned)))
        if len(links.traces):
            self.increments.setdefault(release, []).append(links)

    def add_drives(self, traces: ArrayLike, targets: ArrayLike, drives_mv: Values) -> None:
        """Let `traces` drive `targets` by `drives_mv` per unit. The three arrays are broadcast against each other."""
        self.drives.append(_create_links(targets, traces, drives_mv))

    def connect(
        self,
        sources: ArrayLike,
        targets: ArrayLike,
        psp_mv: float,
        tau_ms: Values,
        release: Release = Release.STATIC,
        scale: Values = 1,
    ) -> None:
        """Connect ensembles all to all or, if they are given in rows, each row of `sources` to that of `targets`.

        `psp_mv` is the peak of a unitary postsynaptic potential, and takes its sign from the source's cell type.
        `scale` multiplies it for each source. A `tau_ms` that differs between trials leaves the peak current fixed.
        """
        sources, targets = np.atleast_2d(sources), np.atleast_2d(targets)
        if not (sources.size and targets.size):
            return
        source, target = (self.ensemble_populations[ensembles.flat[0]] for ensembles in (sources, targets))
        traces = self.add_traces(f"{source.name} → {target.name}", len(sources), tau_ms)[:, None]
        peak = 1 if callable(tau_ms) else compute_peak_psp(np.asarray(tau_ms).item(), target.cell_type.tau_ms)
        self.add_increments(sources, traces, scale, release)
        self.add_drives(traces, targets, (1 if source.cell_type.is_excitatory else -1) * psp_mv / peak)

    def connect_pairs(self, sources: ArrayLike, targets: ArrayLike, *arguments: Any, **options: Any) -> None:
        """Connect each source ensemble to the target at the same position, as `connect` does."""
        self.connect(np.reshape(sources, (-1, 1)), np.reshape(targets, (-1, 1)), *arguments, **options)

    def connect_by_drive(self, sources: ArrayLike, targets: ArrayLike, drive_mv: float, tau_ms: float) -> None:
        """Connect as `connect` does, so that a source ensemble at its saturated rate gives a mean of `drive_mv`."""
        if np.size(sources) and np.size(targets):
            source, target = (self.ensemble_populations[np.ravel(ensembles)[0]] for ensembles in (sources, targets))
            mean_trace = estimate_saturated_rate_hz(source.cell_type) * tau_ms / 1000
            peak = compute_peak_psp(tau_ms, target.cell_type.tau_ms)
            self.connect(sources, targets, drive_mv / mean_trace * peak, tau_ms)


def compute_peak_psp(synapse_tau_ms: float, membrane_tau_ms: float) -> float:
    """Return the peak potential that follows a decaying current, as a fraction of the current's initial drive."""
    if synapse_tau_ms == membrane_tau_ms:
        return float(np.exp(-1))
    return (synapse_tau_ms / membrane_tau_ms) ** (membrane_tau_ms / (membrane_tau_ms - synapse_tau_ms))


def estimate_saturated_rate_hz(cell_type: CellType) -> float:
    """Return the summed rate of an ensemble with a refractory period per cell, which limits it under strong drive."""
    rise_ms = 0.15 * cell_type.tau_ms
    return float(np.sum(1000 / (np.asarray(cell_type.refractory_ms) + rise_ms)))


def get_receptor(is_excitatory: bool, tau_ms: float) -> str:
    """Return the receptor class of a postsynaptic current."""
    if not is_excitatory:
        return "GABA_A" if tau_ms <= MAX_GABA_A_TAU_MS else "GABA_B"
    if tau_ms > MAX_NMDA_TAU_MS:
        return "mGluR"
    return "AMPA" if tau_ms <= MAX_AMPA_TAU_MS else "NMDA"


def evaluate_values(values: Values, trials: np.ndarray, count: int) -> np.ndarray:
    """Return `count` values for each of `trials`."""
    rows = np.reshape(values(trials), (len(trials), -1)) if callable(values) else np.ravel(values)
    return np.broadcast_to(rows, (len(trials), count))


def concatenate_values(parts: Sequence[tuple[Values, int]]) -> Values:
    """Join pairs of values and their count. The result depends on the trial only if a part does."""

    def evaluate_parts(trials: np.ndarray) -> np.ndarray:
        return np.hstack([evaluate_values(values, trials, count) for values, count in parts])

    return evaluate_parts if any(callable(values) for values, _ in parts) else evaluate_parts(np.zeros(1, int))[0]


def map_trials(function: Callable[..., Any], *arguments: Any) -> Values:
    """Apply `function` to step arguments, each a scalar or one value per trial. Those get a trailing axis."""
    if not any(map(np.ndim, arguments)):
        return function(*arguments)
    return lambda trials: function(*(value[trials, None] if np.ndim(value) else value for value in arguments))


def _create_links(ensembles: ArrayLike, traces: ArrayLike, weights: Values) -> Links:
    if callable(weights):
        return Links(*map(np.ravel, np.broadcast_arrays(ensembles, traces)), weights)  # type: ignore[call-arg]
    columns = [np.ravel(column) for column in np.broadcast_arrays(ensembles, traces, weights)]
    return Links(*(column[columns[-1] != 0] for column in columns))


def _scale_links(links: Links, factors: np.ndarray) -> Links:
    def scale_weights(trials: np.ndarray) -> np.ndarray:
        return evaluate_values(links.weights, trials, len(factors)) * factors

    return links._replace(weights=scale_weights if callable(links.weights) else factors * links.weights)
