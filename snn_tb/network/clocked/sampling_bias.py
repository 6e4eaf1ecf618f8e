"""Prediction of the bias that spike-count noise causes in label probabilities. Used only to size the network."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from snn_tb.theory import equations, state
from snn_tb.theory.program import Action, Program, Row, select_trials
from snn_tb.theory.weight_changes import find_novelty_indices

MAX_PILOT_TRIALS, MAX_PILOT_VALUES, MAX_SCORED_ROWS, DRAW_PAIRS = 128, 2**22, 16, 16
MAX_PILOT_ROWS = 10_000
"""A longer program is judged by its first rows."""


class NoiseLevels(NamedTuple):
    """The parameters that limit a network's sampling precision."""

    gamma_sd: float
    """The standard deviation of each γ as it is read."""
    attention_spikes: float
    """The expected number of spikes in one attention write."""
    min_temperature: float


class SamplingBias(NamedTuple):
    """The predicted effect of `NoiseLevels`, at the `Sample` step where it is largest."""

    total_variation: float
    """The distance from the exact probabilities: the mean over trials or, if larger, one trial's excess over its
    condition's sampling floor."""
    logit_variance: float


def estimate_sampling_bias(program: Program, noise: NoiseLevels) -> SamplingBias:
    """Run pilot trials of the exact model, and compare each softmax with its average over Gaussian noise."""
    generator, model = np.random.default_rng(0), program.model
    trials, floors = _select_pilot_trials(program)
    paths, sample_rows = state.create_paths(program, trials), program.find_rows(Action.SAMPLE)
    sample_rows = [row_index for row_index in sample_rows if row_index < MAX_PILOT_ROWS]
    scored_rows = sample_rows[:: -max(1, -(-len(sample_rows) // MAX_SCORED_ROWS))]
    q_noise, max_bias = np.zeros((len(trials), 2 * DRAW_PAIRS, model.n_ensembles)), np.zeros(2)
    for row_index, row in enumerate(program.rows[: max(sample_rows, default=-1) + 1]):
        paths, q_noise = state.apply_inputs(program, row, paths), q_noise * (not row.clear)
        alpha, beta, temperature = (
            select_trials(value, trials)[:, None, None] for value in (row.alpha, row.beta, row.temperature)
        )
        if row_index in scored_rows:
            scores = state.compute_scores(program, row_index, paths)[:, None]
            gamma_noise = expit(paths.q[:, None] + q_noise) - expit(paths.q[:, None])
            gamma_noise += noise.gamma_sd * _draw_antithetic(generator, len(trials), model.n_ensembles)
            logit_noise = _project_noise(program, row, paths, gamma_noise) * (not row.is_symbolic)
            effective_temperature = np.maximum(temperature, noise.min_temperature)
            noisy = softmax((scores * temperature + logit_noise) / effective_temperature, axis=2).mean(axis=1)
            distances = np.abs(noisy - np.exp(scores[:, 0])).sum(axis=1) / 2
            variance = np.mean((logit_noise / effective_temperature) ** 2)
            max_bias = np.maximum(max_bias, [max(distances.mean(), (distances - floors).max()), variance])
        q_noise *= alpha
        if row.action is Action.ATTEND and np.isfinite(noise.attention_spikes):
            probabilities = np.exp(state.compute_scores(program, row_index, paths))[:, None]
            # A count below one spike is a Bernoulli draw. A larger one has the rounding error of two populations.
            count_sd = np.sqrt(np.minimum(probabilities * noise.attention_spikes, 1 / 3))
            errors = count_sd * _draw_antithetic(generator, len(trials), len(model.labels)) / noise.attention_spikes
            q_noise += beta * (errors @ model.weights.embeddings + errors[..., program.recruits] @ paths.engrams)
        paths = state.apply_action(program, row_index, paths, partial(_sample_labels, generator))[0]
    return SamplingBias(*max_bias.tolist())


def _select_pilot_trials(program: Program) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced trials, and the sampling error of a frequency in each one's condition."""
    values_per_trial = 2 * DRAW_PAIRS * sum(program.model.weights.embeddings.shape)
    values_per_trial += state.count_values_per_path(program) * len(program.rows) // 16
    count = int(np.clip(MAX_PILOT_VALUES // values_per_trial, 4, MAX_PILOT_TRIALS))
    trials, conditions = (
        np.arange(count) * program.trials // count,
        program.compute_condition_ids(np.arange(program.trials)),
    )
    condition_sizes = np.bincount(conditions)[conditions[trials]]
    return trials, 1 / np.sqrt(condition_sizes) if conditions.any() else np.ones(count)


def _draw_antithetic(generator: np.random.Generator, trial_count: int, width: int) -> np.ndarray:
    """Draw pairs of opposite normal vectors, in whose mean the first-order effect of the noise cancels."""
    draws = generator.standard_normal((trial_count, DRAW_PAIRS, width))
    return np.concatenate([draws, -draws], axis=1)


def _project_noise(program: Program, row: Row, paths: state.Paths, gamma_noise: np.ndarray) -> np.ndarray:
    """Return the noise on each logit that `gamma_noise` causes through the present weights."""
    recruited_weights = equations.compute_recognition_weights(equations.compute_gamma(paths.engrams))[0]
    novelty_weights = equations.compute_recognition_weights(equations.compute_gamma(paths.q))[0][:, None]
    is_novelty_index = find_novelty_indices(program, row, paths.recruited)[..., None]
    plastic_weights = paths.upward_changes + is_novelty_index * novelty_weights
    logit_noise = gamma_noise @ program.model.weights.bottom_up.T
    logit_noise[..., program.recruits] += gamma_noise @ recruited_weights.swapaxes(1, 2)
    logit_noise[..., program.plasticity.indices] += gamma_noise @ plastic_weights.swapaxes(1, 2)
    return logit_noise


def _sample_labels(generator: np.random.Generator, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    arrival_rates = probabilities / generator.exponential(size=probabilities.shape)
    return np.arange(len(probabilities)), arrival_rates.argmax(axis=1)
