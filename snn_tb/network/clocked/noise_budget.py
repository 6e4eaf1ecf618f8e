"""Selection of the cell counts per ensemble, so that spike-count noise on the logits stays small."""

import math

import numpy as np

from snn_tb.errors import InputError
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.network.clocked.evolution import compute_max_hidden_inputs
from snn_tb.network.clocked.normaliser import compute_min_temperature
from snn_tb.network.clocked.regular_cells import COUNT_VARIANCE
from snn_tb.network.clocked.sampling_bias import NoiseLevels, estimate_sampling_bias
from snn_tb.theory.layers import ANSWER_GAIN
from snn_tb.theory.program import Program
from snn_tb.theory.rows import Action, Rule

CELL_RANGE = {"regular": (16, 256), "poisson": (32, 1024)}
HIDDEN_CELL_RANGE = (4, 64)
"""The minimum and maximum cell counts that `Circuit.logit_noise` selects, before the check against `MAX_BIAS`."""

MAX_CELLS = {"representation_cells": 16384, "hidden_cells": 4096, "attention_cells": 4096}
MIN_ATTENTION_CELLS = 16
MAX_BIAS = 0.01
"""Cells are added while the predicted total variation distance from the exact distribution exceeds this."""

ATTENTION_WEIGHT = 4
"""Noise on the logits mostly averages out of sampled frequencies, but enters each attention write in full."""

TYPICAL_UPWARD_WEIGHT = 1.0
"""The assumed magnitude of the upward weights that a trial learns. Those of `Store` lie within ±2."""

LARGE_ENGRAM_VALUE = 3.0
"""The assumed upper magnitude of each component of the q that `Store` writes to an embedding."""

SIGMOID_SLOPE = 0.2
"""A typical slope of the sigmoid, by which noise on q becomes noise on γ."""


def resolve_cell_counts(circuit: Circuit, program: Program) -> Circuit:
    """Return `circuit` with its unset cell counts selected for `program`.

    The counts are powers of two, so that similar programs share compiled code. They first aim for
    `circuit.logit_noise`, and are then doubled while the noise is predicted to bias the samples.

    Raises
    ------
    InputError
        If the logits cannot be resolved at the lowest temperature, or a count would exceed `MAX_CELLS`.
    """
    gain, counts = _compute_logit_gain(program, ATTENTION_WEIGHT), {}
    if circuit.representation == "rate":
        counts["representation_cells"] = 1
    elif circuit.representation_cells is None:
        min_count, max_count = CELL_RANGE[circuit.representation]
        noise_ratio = gain * _estimate_read_noise(circuit, program, min_count) / circuit.logit_noise
        factor = noise_ratio if circuit.representation == "regular" else noise_ratio**2
        counts["representation_cells"] = _scale_cell_count(min_count, max_count, factor)
    if circuit.hidden_cells is None and program.has_action(Action.EVOLVE):
        noise_ratio = gain * _estimate_hidden_noise(circuit, program, HIDDEN_CELL_RANGE[0]) / circuit.logit_noise
        counts["hidden_cells"] = _scale_cell_count(*HIDDEN_CELL_RANGE, noise_ratio)
    if circuit.attention_cells is None and program.has_action(Action.ATTEND):
        counts["attention_cells"] = 0
    adjustable = [name for name in counts if not (name == "representation_cells" and circuit.representation == "rate")]
    return _add_cells_until_unbiased(circuit.replace(**counts), program, adjustable)


def _add_cells_until_unbiased(circuit: Circuit, program: Program, adjustable: list[str]) -> Circuit:
    """Double the cell counts named in `adjustable` while their noise exceeds `logit_noise` and biases the labels."""
    min_temperature, gain = compute_min_temperature(circuit, program), _compute_logit_gain(program)

    def compute_noise(counts: dict[str, int]) -> NoiseLevels:
        read_sd = _estimate_read_noise(circuit, program, counts.get("representation_cells", math.inf))
        hidden_sd = _estimate_hidden_noise(circuit, program, counts.get("hidden_cells", math.inf))
        attention_spikes = circuit.count_attention_spikes(counts.get("attention_cells", math.inf))
        return NoiseLevels(math.hypot(read_sd, hidden_sd), attention_spikes, min_temperature)

    def is_over_budget(noise: NoiseLevels) -> bool:
        gamma_sd = math.hypot(noise.gamma_sd, _compute_attention_noise_bound(program, noise.attention_spikes))
        return gain * gamma_sd > circuit.logit_noise

    counts = {name: getattr(circuit, name) for name in adjustable}
    temperature = min((np.min(row.temperature) for row in program.rows if row.action is Action.SAMPLE), default=np.inf)
    if temperature < min_temperature and estimate_sampling_bias(program, compute_noise({}))[0] > MAX_BIAS / 2:
        raise InputError(
            f"The spiking network cannot resolve this model's logits at temperature {temperature:g}. Use a "
            f"temperature of at least {min_temperature:.2g}, smaller biases and embeddings, or the backend 'exact'."
        )
    while is_over_budget(noise := compute_noise(counts)) and estimate_sampling_bias(program, noise)[0] > MAX_BIAS:
        doubled = [counts | {name: max(2 * count, MIN_ATTENTION_CELLS)} for name, count in counts.items()]
        if len(doubled) > 1:
            doubled.sort(key=lambda option: estimate_sampling_bias(program, compute_noise(option)).logit_variance)
        counts = doubled[0]
    for name, count in counts.items():
        if count > MAX_CELLS[name]:
            raise InputError(
                f"At temperature {temperature:g}, spike-count noise would change the label probabilities. This model "
                f"needs about {count:,} {name}, and the limit is {MAX_CELLS[name]:,}. Raise the temperature, use a "
                f"less noisy circuit ('regular' or 'rate'), or set {name} to accept the noise."
            )
    return circuit.replace(**counts)


def _compute_attention_noise_bound(program: Program, attention_spikes: float) -> float:
    """Return a bound on the standard deviation of γ that all attention writes cause, for any distribution."""
    rows = [program.rows[row_index] for row_index in program.find_rows(Action.ATTEND)]
    if not rows or math.isinf(attention_spikes):
        return 0.0
    embeddings = program.model.weights.embeddings
    max_norm = np.linalg.norm(embeddings, axis=1).max()
    if program.has_action(Action.STORE):
        max_norm += LARGE_ENGRAM_VALUE * program.model.n_ensembles**0.5
    count_variance = min(attention_spikes, len(embeddings) / 3) * sum(np.max(row.beta) ** 2 for row in rows)
    return float(SIGMOID_SLOPE * max_norm * math.sqrt(count_variance) / attention_spikes)


def estimate_logit_noise(circuit: Circuit, program: Program) -> float:
    """Estimate the standard deviation that spike counting adds to a logit difference over T, in the worst cycle."""
    read_sd = _estimate_read_noise(circuit, program, circuit.representation_cells or 1)
    hidden_sd = _estimate_hidden_noise(circuit, program, circuit.hidden_cells or 1)
    return math.hypot(
        _compute_logit_gain(program) * math.hypot(read_sd, hidden_sd), _estimate_answer_noise(circuit, program)
    )


def _estimate_answer_noise(circuit: Circuit, program: Program) -> float:
    """Estimate the answer layer's part of the logit noise, assuming two of its units at half scale."""
    temperatures = [np.min(program.rows[row_index].temperature) for row_index in program.find_rows(Action.SAMPLE)]
    full_count = circuit.layer_cells * circuit.max_rate_hz * circuit.read_ms / 1000
    variance = full_count / 2 if circuit.representation == "poisson" else COUNT_VARIANCE
    gain = ANSWER_GAIN * (program.model.answer is not None) / min(temperatures, default=np.inf)
    return float(gain * math.sqrt(2 * variance) / full_count)


def _scale_cell_count(min_count: int, max_count: int, factor: float) -> int:
    """Return `min_count * factor`, clipped to the range and rounded up to a power of two."""
    return 2 ** math.ceil(math.log2(min(min_count * max(1, factor), max_count)))


def _compute_logit_gain(program: Program, attention_weight: float = 1) -> float:
    """Return the noise on a logit difference over T, per unit of independent noise on each γ."""
    embeddings, min_temperatures, gain = program.model.weights.bottom_up, np.full(len(program.domains), np.inf), 0.0
    is_learned = np.isin(np.arange(len(embeddings)), [*program.recruits, *program.plasticity.indices])
    for row in (row for row in program.rows if row.action in (Action.SAMPLE, Action.ATTEND) and not row.is_symbolic):
        if row.rule is Rule.CATEGORIZE:
            # A prototype competes only within the threshold, which bounds its weights' distance from 4(γ − ½).
            gain = max(gain, float(np.max(4 * np.sqrt(embeddings.shape[1] * row.threshold) / row.temperature)))
            continue
        temperature = row.temperature / (attention_weight if row.action is Action.ATTEND else 1)
        np.minimum.at(min_temperatures, *map(np.ravel, np.broadcast_arrays(row.domain, temperature)))
    for members, temperature in zip(program.members, min_temperatures, strict=False):
        # Two embeddings are no further apart than the two largest distances from their mean.
        distances = np.linalg.norm(embeddings[members] - embeddings[members].mean(axis=0), axis=1)
        distances[is_learned[members]] += TYPICAL_UPWARD_WEIGHT * math.sqrt(embeddings.shape[1])
        gain = max(gain, float(np.sort(distances)[-2:].sum() / temperature))
    return gain


def _estimate_read_noise(circuit: Circuit, program: Program, cell_count: float) -> float:
    """Estimate the standard deviation of γ from counting representation spikes, also via `Evolve` and `Context`."""
    full_count = cell_count * circuit.max_rate_hz * circuit.read_ms / 1000
    variances = {"regular": COUNT_VARIANCE / full_count**2, "poisson": 0.5 / full_count, "rate": 0}
    propagated_variance = 0.0
    if program.has_action(Action.EVOLVE):
        (input_weights, _), (output_weights, _) = program.model.weights.evolution
        propagated_variance = _propagate_hidden_variance(program, (input_weights**2).sum(axis=0), output_weights)
    if program.has_action(Action.CONTEXT):
        max_squared_norm = (program.model.weights.contexts**2).sum(axis=2).mean(axis=1).max()
        propagated_variance += SIGMOID_SLOPE**2 * len(program.find_rows(Action.CONTEXT)) * max_squared_norm
    return math.sqrt(variances[circuit.representation] * (1 + propagated_variance))


def _estimate_hidden_noise(circuit: Circuit, program: Program, cell_count: float) -> float:
    """Estimate the standard deviation of γ from counting hidden spikes."""
    if not program.has_action(Action.EVOLVE):
        return 0.0
    full_count = (
        cell_count * circuit.hidden_rate_hz * (circuit.normalise_ms + circuit.race_ms + circuit.write_ms) / 1000
    )
    variances = COUNT_VARIANCE * (compute_max_hidden_inputs(program.model) / full_count) ** 2
    return math.sqrt(_propagate_hidden_variance(program, variances, program.model.weights.evolution[1][0]))


def _propagate_hidden_variance(program: Program, variances: np.ndarray, output_weights: np.ndarray) -> float:
    """Return the variance of γ that the hidden units' `variances` cause over all `Evolve` steps, if half are active."""
    evolve_count = len(program.find_rows(Action.EVOLVE))
    return float(SIGMOID_SLOPE**2 * evolve_count * (variances @ output_weights**2).mean() / 2)
