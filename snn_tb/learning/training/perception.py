"""Training of an encoder and embeddings on labelled inputs, by the perceptual loss of section 8.3."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from snn_tb._utils import validation
from snn_tb._utils.lazy_jax import jax, jnp
from snn_tb.errors import InputError
from snn_tb.learning.training.descent import Schedule, minimize_loss
from snn_tb.learning.training.differentiable_state import DifferentiableState
from snn_tb.learning.training.modalities import WeightMask, apply_mask
from snn_tb.learning.training.parameters import Vocabulary, fold_centring, initialize_parameters
from snn_tb.theory import equations
from snn_tb.theory.equations import Weights
from snn_tb.theory.model import Model
from snn_tb.theory.program import NONE

SCHEDULE = Schedule(updates=3000, batch_size=128, rate=0.01, decay=0.05)

RECONSTRUCTION_WEIGHT = 10
"""The weight of the decoder's mean squared error relative to the labels' cross-entropy."""

MAX_NORM, PENALTY_FREE_Q, RANGE_PENALTY_WEIGHT = 4, 4, 0.1

type Batch = tuple[jax.Array, jax.Array]
"""The inputs of a minibatch, and their target label indices with a column per domain."""

type Labels = Mapping[str, Sequence[Any]]


def learn_perception(
    inputs: ArrayLike,
    labels: Labels,
    n_ensembles: int = 32,
    hidden: int = 128,
    updates: int = SCHEDULE.updates,
    seed: int = 0,
    *,
    semantic: bool = False,
    embodied: bool = False,
    bounded: bool = False,
    modalities: Mapping[str, Iterable[int]] | None = None,
    reach: Mapping[str, Iterable[str]] | None = None,
    score: Callable[[Model], float] | None = None,
    progress: Callable[[int], None] = lambda updates: None,
) -> Model:
    """Train a model that samples the labels of an input, one domain after another.

    Each label is trained both with top-down feedback from the earlier labels (β = 1) and without (β = 0), so that
    the two conditions can be compared on one model.

    Parameters
    ----------
    inputs
        A row per example, with values of order one.
    labels
        For each domain, in the order of sampling, each example's label, or None where it is missing.
    n_ensembles
        The size of the representation layer.
    hidden
        The number of hidden units of the encoder, and of the decoder.
    updates
        The maximum number of gradient updates.
    seed
        The seed of the initial weights, the minibatches and the training noise.
    semantic
        Whether to also train sampling the other labels after one is activated without input (the semantic loss).
    embodied
        Whether to also train a decoder that reconstructs the input from the state, and from a label alone
        (sections 6.6, 8.4).
    bounded
        Whether to keep the model in the valid range of the cortical circuit: embedding norms are at most 4, and a
        penalty keeps |q| below about 6.
    modalities
        For each modality, its column indices in `inputs`, which may be empty. Each modality gets an equal part of
        the ensembles, and is encoded into and decoded from these alone (section 10.1).
    reach
        For a domain, the modalities in which its embeddings can be non-zero. By default all.
    score
        A validation score for early stopping. The model with the highest score is returned.
    progress
        Called with the number of updates done since its previous call.

    Returns
    -------
    Model
        The trained model, with a domain for each key of `labels`.

    Raises
    ------
    InputError
        If `labels` does not match `inputs`, a size is not a positive integer, `modalities` omits a column, or
        `reach` has an unknown name.
    SimulationError
        If the weights become NaN.
    """
    inputs, labels = validate_examples(inputs, labels)
    vocabulary = Vocabulary(labels)
    targets = np.column_stack([vocabulary.encode_names(domain, names) for domain, names in labels.items()])
    domains = [vocabulary.get_indices(domain) for domain in labels]
    hidden = validation.validate_integer("hidden", hidden, 1)
    sizes = [inputs.shape[1], hidden, validation.validate_integer("n_ensembles", n_ensembles, 1)]
    networks = {"encoder": sizes, "decoder": sizes[::-1] if embodied else []}
    seed = validation.validate_integer("seed", seed, 0)
    start = initialize_parameters(seed, len(vocabulary.labels), n_ensembles, networks)
    weight_mask = WeightMask(start, vocabulary, modalities, reach)

    def constrain_parameters(parameters: Weights, mask: Weights) -> Weights:
        parameters = apply_mask(parameters, mask)
        if not bounded:
            return parameters
        squared_norms = (parameters.embeddings**2).sum(axis=1, keepdims=True)
        return parameters._replace(embeddings=parameters.embeddings * MAX_NORM / squared_norms.clip(MAX_NORM**2) ** 0.5)

    def compute_loss(parameters: Weights, batch: Batch, mask: Weights, key: jax.Array) -> jax.Array:
        weights = fold_centring(constrain_parameters(parameters, mask))
        total = compute_perceptual_loss(weights, batch, domains, key)
        total += _compute_range_penalty(weights, batch) if bounded else 0
        total += _compute_semantic_loss(weights, batch, domains, key) if semantic else 0
        if embodied:
            total += RECONSTRUCTION_WEIGHT * _compute_reconstruction_loss(weights, batch, domains[0], key)
        return total

    def build_model(parameters: Weights) -> Model:
        return vocabulary.build_model(constrain_parameters(parameters, weight_mask.mask), weight_mask.ensembles)

    schedule = replace(SCHEDULE, updates=validation.validate_integer("updates", updates, 1))
    scorer = (lambda parameters: score(build_model(parameters))) if score else None
    data = inputs.astype("float32"), targets
    return build_model(minimize_loss(compute_loss, start, data, weight_mask.mask, schedule, seed, progress, scorer))


def validate_examples(inputs: ArrayLike, labels: Labels) -> tuple[np.ndarray, Labels]:
    """Return `inputs` as a finite matrix and `labels` as strings or None, with one label per input in each domain."""
    inputs = validation.validate_array("inputs", inputs, [2], "a matrix with a row per example")
    labels = {
        domain: [None if pd.isna(name) else validation.validate_name("A label", name) for name in names]
        for domain, names in labels.items()
    }
    if not labels or any(len(names) != len(inputs) or not any(names) for names in labels.values()):
        raise InputError(f"labels must map each domain to {len(inputs)} labels, one per input, not all missing.")
    return inputs, labels


def compute_perceptual_loss(weights: Weights, batch: Batch, domains: Sequence[np.ndarray], key: jax.Array) -> jax.Array:
    """Return the cross-entropy of the targets under Algorithm 3, summed over β = 0 and β = 1."""
    inputs, targets = batch
    states = {beta: DifferentiableState(weights, key) for beta in (0.0, 1.0)}
    for beta, state in states.items():
        state.apply_input(inputs)
        for column, domain in enumerate(domains):
            state.force_sample(domain, targets[:, column], beta)
    return states[0].loss + states[1].loss


def _compute_range_penalty(weights: Weights, batch: Batch) -> jax.Array:
    """Penalise |q| above `PENALTY_FREE_Q`, after the input and after each target's write."""
    inputs, targets = batch
    state, total = DifferentiableState(weights), jnp.zeros(())
    state.apply_input(inputs)
    for index in (jnp.full(len(inputs), NONE), *targets.T):
        state.activate_index(index)
        total += (jax.nn.relu(abs(state.q) - PENALTY_FREE_Q) ** 2).sum(axis=1).mean()
    return RANGE_PENALTY_WEIGHT * total


def _compute_semantic_loss(weights: Weights, batch: Batch, domains: Sequence[np.ndarray], key: jax.Array) -> jax.Array:
    """Return the cross-entropy of each example's labels after a random one of them is activated as a cue."""
    (_, targets), (cue_key, noise_key) = batch, jax.random.split(key)
    state = DifferentiableState(weights, noise_key)
    cue = jnp.take_along_axis(targets, jax.random.randint(cue_key, (len(targets), 1), 0, len(domains)), axis=1)
    state.activate_index(cue[:, 0])
    for column, domain in enumerate(domains):
        state.force_sample(domain, targets[:, column], beta=0.0)
    return state.loss


def _compute_reconstruction_loss(weights: Weights, batch: Batch, domain: np.ndarray, key: jax.Array) -> jax.Array:
    """Sum the decoder's mean squared errors after the input, after attention with α = 0, and after each label."""
    inputs, targets = batch
    states = [DifferentiableState(weights, subkey) for subkey in jax.random.split(key, 2 + targets.shape[1])]
    perceived, attended, *cued_states = states
    perceived.apply_input(inputs)
    attended.apply_input(inputs)
    attended.apply_attention(domain, alpha=0)
    for state, index in zip(cued_states, targets.T, strict=True):
        state.activate_index(index)
    errors = [(equations.apply_layers(weights.decoder, state.read_gamma()) - inputs) ** 2 for state in states]
    return jnp.stack(errors).mean(axis=(1, 2)).sum()


def average_embeddings(inputs: ArrayLike, labels: Labels) -> Model:
    """Set each embedding to the mean input of its label, with the identity as the encoder (section 8.1).

    The biases make each logit the log-likelihood of γ under the embedding's Bernoulli distribution.

    Parameters
    ----------
    inputs
        A row per example, and a column per ensemble.
    labels
        For each domain, each example's label, or None where it is missing.

    Returns
    -------
    Model
        A model with a domain for each key of `labels`.

    Raises
    ------
    InputError
        If `inputs` is not a finite matrix, or `labels` does not match it.
    """
    inputs, labels = validate_examples(inputs, labels)
    vocabulary = Vocabulary(labels)
    means = pd.concat([pd.DataFrame(inputs).groupby(vocabulary.encode_names(*item)).mean() for item in labels.items()])
    embeddings = means[means.index >= 0].to_numpy()
    return vocabulary.build_model(fold_centring(Weights(embeddings, -np.logaddexp(0, embeddings).sum(axis=1)), -0.5))
