"""Measures the constants that make the circuit hold q, read out sig(q) and write with β = 1.

They depend on the circuit's settings alone, never on a model or a seed, and are cached on disk.
"""

import json
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import brian2
import numpy as np

from snn_tb._utils import cache as disk_cache
from snn_tb._utils import resources
from snn_tb.backends.job import ChunkResult, Job
from snn_tb.backends.network_spec import Layout, NetworkSpec
from snn_tb.backends.registry import SPIKING_BACKENDS
from snn_tb.network.cortical.assembly import assemble_network
from snn_tb.network.cortical.circuit import MAX_Q, CorticalCircuit
from snn_tb.network.cortical.graph import CellType, Graph
from snn_tb.network.cortical.index_layer import VOLLEY_SIZE, IndexLayer
from snn_tb.network.cortical.representation import Decoders, add_representation
from snn_tb.network.cortical.signed_readout import CommonMode, fit_common_mode

LEVELS = np.linspace(0, MAX_Q, 37)
LEVEL_SD = 3
"""The levels of q count as in a normal distribution with this SD, with a floor."""
MIN_LEVEL_WEIGHT = 0.25
TRIAL_COUNT, WARM_UP_MS, MEASURED_MS = 32, 400, 1000
ITERATION_COUNT = 3
WRITE_LEVELS = np.linspace(0.5, 3, 24)
INITIAL_DECODERS = Decoders(np.array([10.2, 21.5, 30.3, 11.7]) / 1000, np.zeros(4))

CLAMP = """
on_s : 1 (linked)
off_s : 1 (linked)
level : 1 (constant)
correction : 1
total : 1
"""
CLAMP_STEPS = (
    "correction = (level - on_s + off_s)*dt/(40*ms)\ntotal += int(t >= warm_up)*(on_s - off_s)*dt/measured",
    "on_s += correction",
    "off_s -= correction",
)


class Calibration(NamedTuple):
    """The measured constants of one circuit."""

    decoders: Decoders
    shift_offset: float
    shift_slope: float
    """The line, over the interneurons' rate in Hz, that predicts the drive through unsigned read-out weights."""
    common_modes: list[CommonMode]
    """The shifts that make the weights of each of `decoders` excitatory, and the inhibition that cancels them."""
    ignition_release: float
    """The summed release of an ensemble's facilitating synapses in one ignition."""
    write_efficiency: float
    """The share of a sudden write that q retains. The rest is lost because the rates lag behind the currents."""


def calibrate_circuit(circuit: CorticalCircuit) -> Calibration:
    """Return the calibration of the intact circuit, from the cache unless a setting that matters has changed."""
    excluded = {"lesions", "recurrent_gain", "baseline_ms", "timeout_ms"}
    return _load_calibration(CorticalCircuit(**circuit.model_dump(exclude=excluded)))


@cache
def _load_calibration(circuit: CorticalCircuit) -> Calibration:
    def measure_constants() -> bytes:
        constants = *_calibrate_representation(circuit), _measure_ignition_release(circuit)
        efficiency = _measure_write_efficiency(circuit, constants[0])
        return json.dumps([*constants, efficiency], default=list).encode()

    decoders, offset, slope, modes, *others = json.loads(
        disk_cache.get_or_compute(circuit.model_dump_json(), measure_constants)
    )
    return Calibration(Decoders(*np.array(decoders)), offset, slope, [CommonMode(*mode) for mode in modes], *others)


def _calibrate_representation(circuit: CorticalCircuit) -> tuple[Decoders, float, float, list[CommonMode]]:
    """Fit the decoders to the rates at clamped levels of q. The rates depend on the decoders, so this is iterated."""
    decoders = INITIAL_DECODERS
    for iteration in range(ITERATION_COUNT):
        q, rates, interneuron_rates = measure_tuning(circuit, decoders, iteration)
        weights = np.maximum(np.exp(-0.5 * (q / LEVEL_SD) ** 2), MIN_LEVEL_WEIGHT)
        differences = rates[:, 0] - rates[:, 1]
        decoders = Decoders(
            _fit_ridge(differences, q, weights, decoders.q, 0.3),
            _fit_ridge(differences, np.tanh(q / 2) / 2, weights, np.zeros(len(decoders.q)), 0.7),
        )
    slope, offset = np.polyfit(interneuron_rates, rates.sum(axis=1) @ np.abs(decoders.gamma), 1, w=np.sqrt(weights))
    return decoders, offset, slope, [fit_common_mode(entry, rates, interneuron_rates, weights) for entry in decoders]


def measure_tuning(circuit: CorticalCircuit, decoders: Decoders, seed: int) -> tuple[np.ndarray, ...]:
    """Return the mean q at each of `LEVELS`, and there the rates of the classes and the interneurons, in Hz."""
    graph = Graph()
    layer = add_representation(graph, circuit, len(LEVELS), decoders)

    def add_clamp(spec: NetworkSpec) -> None:
        clamp = spec.add_group("clamp", len(LEVELS), CLAMP)
        for name, traces in zip(("on_", "off_"), layer.slow_currents.T, strict=True):
            spec.link_variables(clamp, spec.network["traces"], "s", units=traces, prefix=name)
        spec.fill(clamp, "level", LEVELS)
        for order, code in enumerate(CLAMP_STEPS):
            clamp.run_regularly(code, when="end", order=order, name=f"clamp_step_{order}")
        spec.final_values.append(("clamp", "total"))

    values = _simulate_graph(graph, circuit, seed, MEASURED_MS, add_clamp)
    rates = values["totals", "spike_total"] * 1000 / (MEASURED_MS * layer.class_size)
    return values["clamp", "total"], rates[layer.classes], rates[layer.interneurons] / 2


def _fit_ridge(
    rates: np.ndarray, targets: np.ndarray, weights: np.ndarray, prior: np.ndarray, noise_hz: float
) -> np.ndarray:
    """Return weighted least-squares coefficients, shrunk towards `prior` as by noise of `noise_hz` on the rates."""
    weighted = rates.T * weights / weights.sum()
    gram = weighted @ rates + noise_hz**2 * np.eye(len(prior))
    return prior + np.linalg.solve(gram, weighted @ (targets - rates @ prior))


def _measure_ignition_release(circuit: CorticalCircuit) -> float:
    """Let four indices ignite freely, and divide their release by the number of the offset cells' volleys."""
    graph = Graph()
    layer = IndexLayer(graph, 4)
    layer.add_bank(np.arange(4), np.array([1.5, 0.5, -0.5, -1.5]))
    values = _simulate_graph(graph, circuit, 0, 20_000, lambda spec: None)
    ignition_count = values["totals", "spike_total"][layer.offset].sum() / VOLLEY_SIZE
    return float(values["totals", "release_total"][layer.ensembles].sum() / ignition_count)


def _measure_write_efficiency(circuit: CorticalCircuit, decoders: Decoders) -> float:
    """Let one spike write `WRITE_LEVELS` to resting components, and regress the final q on them."""
    graph = Graph()
    layer = add_representation(graph, circuit, len(WRITE_LEVELS), decoders)
    # The cell fires once, after about half of the warm-up.
    cell_type = CellType(True, 10, 50, 10 * WARM_UP_MS, initial_threshold_mv=47 * np.exp(2), threshold_tau_ms=100)
    source = graph.add_population("source", "source", cell_type, 1, 1)
    graph.add_increments(source, layer.slow_currents[:, 0], WRITE_LEVELS)
    values = _simulate_graph(graph, circuit, 0, 50, lambda spec: spec.final_values.append(("traces", "s")))
    on, off = values["traces", "s"][layer.slow_currents.T]
    return float((on - off) @ WRITE_LEVELS / (WRITE_LEVELS @ WRITE_LEVELS))


def _simulate_graph(
    graph: Graph, circuit: CorticalCircuit, seed: int, measured_ms: float, extend: Callable[[NetworkSpec], None]
) -> dict[tuple[str, str], np.ndarray]:
    """Return each ensemble's spikes and release after the warm-up, and other final values, as means over trials."""

    def build_spec(layout: Layout) -> NetworkSpec:
        spec = assemble_network(graph, circuit, seed, layout, WARM_UP_MS + measured_ms)
        spec.namespace |= {"warm_up": WARM_UP_MS * brian2.ms, "measured": measured_ms * brian2.ms}
        equations = "spikes : 1 (linked)\nrelease : 1 (linked)\nspike_total : 1\nrelease_total : 1"
        totals = spec.add_group("totals", len(graph.ensemble_populations), equations)
        spec.link_variables(totals, spec.network["ensembles"], "spikes", "release")
        code = "spike_total += int(t >= warm_up)*spikes\nrelease_total += int(t >= warm_up)*release"
        totals.run_regularly(code, name="totals_step")
        spec.final_values += [("totals", "spike_total"), ("totals", "release_total")]
        extend(spec)
        return spec

    chunks: list[ChunkResult] = []
    SPIKING_BACKENDS["cpu"].run(
        Job(build_spec, TRIAL_COUNT, seed, resources.count_usable_cores(), on_chunk=chunks.append)
    )
    chunks.sort(key=lambda chunk: chunk.trials[0])
    return {
        key: np.concatenate([chunk.final_values[key] for chunk in chunks]).mean(axis=0, dtype=float)
        for key in chunks[0].final_values
    }
