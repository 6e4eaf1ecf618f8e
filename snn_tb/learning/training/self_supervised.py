"""Continued training on the network's own labels, and new indices (sections 8.2 and 8.6)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from snn_tb._utils import validation
from snn_tb._utils.lazy_jax import jax
from snn_tb.errors import InputError
from snn_tb.learning.training.descent import Schedule, minimize_loss
from snn_tb.learning.training.modalities import apply_mask
from snn_tb.learning.training.parameters import fold_centring, to_float64
from snn_tb.learning.training.perception import Batch, Labels, compute_perceptual_loss, validate_examples
from snn_tb.theory.equations import Weights
from snn_tb.theory.model import Model
from snn_tb.theory.program import NONE


def adapt(
    model: Model,
    inputs: ArrayLike,
    labels: Labels,
    updates: int = 300,
    rate: float = 0.002,
    seed: int = 0,
    progress: Callable[[int], None] = lambda updates: None,
) -> Model:
    """Fine-tune a model by the perceptual loss, for example on the labels that it sampled (section 8.2).

    Weights that are exactly zero stay zero, which preserves separate modalities and sparse embeddings.

    Parameters
    ----------
    model
        The initial model.
    inputs
        A row per example.
    labels
        For each domain, in the order of sampling, each example's label, or None where it is missing.
    updates
        The number of gradient updates.
    rate
        The peak learning rate.
    seed
        The seed of the minibatches and the training noise.
    progress
        Called with the number of updates done since its previous call.

    Returns
    -------
    Model
        The fine-tuned copy of `model`.

    Raises
    ------
    InputError
        If `inputs` does not match the model's encoder, or `labels` has a wrong length or an unknown name.
    SimulationError
        If the weights become NaN.
    """
    inputs, labels = validate_examples(inputs, labels)
    model.encode(inputs[:1])  # Validates the number of features.
    domains = [np.flatnonzero(model.members(domain)) for domain in labels]
    columns = [
        [NONE if name is None else model.index(model.label_in(domain, name)) for name in names]
        for domain, names in labels.items()
    ]
    mask = jax.tree.map(lambda values: (values != 0) | (values.ndim == 1), model.weights)

    def compute_loss(parameters: Weights, batch: Batch, constants: Any, key: jax.Array) -> jax.Array:
        mask, domains = constants
        return compute_perceptual_loss(fold_centring(apply_mask(parameters, mask)), batch, domains, key)

    schedule = Schedule(validation.validate_integer("updates", updates, 1), batch_size=128, rate=rate, decay=0)
    data = inputs.astype("float32"), np.array(columns).T
    start = fold_centring(model.weights, -0.5)
    parameters = minimize_loss(compute_loss, start, data, (mask, domains), schedule, seed, progress)
    return model.with_weights(fold_centring(apply_mask(to_float64(parameters), mask)))


def recruit(model: Model, name: str, domain: str, gamma: ArrayLike) -> Model:
    """Add an index for a state that no existing index matches (section 8.6).

    The new embedding is parallel to γ − ½, and has the mean norm of the domain's upward weights. Its bias makes its
    logit at `gamma` equal to the domain's largest.

    Parameters
    ----------
    model
        The model to extend.
    name
        The new label.
    domain
        The domain that gets the label.
    gamma
        The state γ, with a value per ensemble.

    Returns
    -------
    Model
        A copy of `model` with the new index.

    Raises
    ------
    InputError
        If `name` is already a label, `domain` is unknown, or `gamma` has the wrong length.
    """
    gamma = validation.validate_array("gamma", gamma, [1], "a vector")
    if name in model.labels:
        raise InputError(f"name = {name!r} is already a label of the model. Use a new label.")
    if len(gamma) != model.n_ensembles:
        raise InputError(f"gamma has length {len(gamma)}, but the model has {model.n_ensembles} ensembles.")
    embeddings, biases = (values[model.members(domain)] for values in (model.weights.bottom_up, model.weights.biases))
    direction = (gamma - 0.5) / max(float(np.linalg.norm(gamma - 0.5)), 1e-9)
    embedding = direction * np.linalg.norm(embeddings, axis=1).mean()
    bias = (biases + embeddings @ gamma).max() - embedding @ gamma
    return model.with_indices({name: embedding}, {domain: [name]}, {name: bias})
