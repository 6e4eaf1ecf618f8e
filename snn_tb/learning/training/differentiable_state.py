"""The steps of Algorithms 1 to 3 with teacher forcing, as a loss that JAX can differentiate (section 8.3)."""

import numpy as np

from snn_tb._utils.lazy_jax import jax, jnp
from snn_tb.theory import equations
from snn_tb.theory.equations import Array, Weights
from snn_tb.theory.program import NONE

GAMMA_NOISE = 0.1
"""The standard deviation of the training noise on γ. It limits embedding norms, so few cells per ensemble suffice."""

SATURATION_PENALTY = 0.1
"""The weight of a penalty on large q. An evolution network that saturates the sigmoid stops learning."""


class DifferentiableState:
    """A batch of states q and the loss that their steps accumulate. Without a `key`, γ has no noise."""

    def __init__(self, weights: Weights, key: jax.Array | None = None, noise: float = GAMMA_NOISE) -> None:
        self.weights, self.key, self.noise = weights, key, noise
        self.q: Array = jnp.zeros((1, weights.embeddings.shape[1]))
        self.loss: Array = 0.0

    def read_gamma(self) -> Array:
        """Return γ, with new noise on each call if the state has a key."""
        gamma = equations.compute_gamma(self.q)
        if self.key is None:
            return gamma
        self.key, key = jax.random.split(self.key)
        return add_uniform_noise(gamma, self.noise, key)

    def apply_input(self, inputs: Array) -> None:
        """Add the encoded `inputs` to q, as `Show` does."""
        self.q = self.q + equations.apply_layers(self.weights.encoder, inputs)

    def apply_evolution(self) -> None:
        """Apply the evolution network, as `Evolve` does, and add the saturation penalty to the loss."""
        self.q = equations.apply_evolution(self.weights, self.q, self.read_gamma())
        self.loss = self.loss + SATURATION_PENALTY * (jax.nn.relu(abs(self.q) - 3) ** 2).mean()

    def activate_index(self, index: Array, beta: Array = 1.0) -> None:
        """Add `beta` times the embedding of `index` to q, as `Activate` does. An index of `NONE` adds nothing."""
        self.q = equations.apply_top_down(self.weights, self.q, index, beta=beta * (index != NONE)[:, None])

    def compute_scores(self, domain: np.ndarray, members: Array = True) -> Array:
        """Return the log probabilities (Eq. 4) of the label indices in `domain`, among those in the mask `members`."""
        return equations.compute_log_probabilities(self._select_weights(domain), self.read_gamma(), members)

    def apply_attention(self, domain: np.ndarray, alpha: float = 1.0) -> None:
        """Apply attention over the label indices in `domain`, as `Attend` does."""
        self.q = equations.apply_attention(self._select_weights(domain), self.q, self.compute_scores(domain), alpha)

    def force_sample(self, domain: np.ndarray, index: Array, beta: Array = 1.0) -> None:
        """Add the cross-entropy of the target `index` to the loss, and activate it. `NONE` marks a missing target."""
        self.loss = self.loss - jnp.where(index[:, None] == domain, self.compute_scores(domain), 0).sum(axis=1).mean()
        self.activate_index(index, beta)

    def _select_weights(self, domain: np.ndarray) -> Weights:
        weights = self.weights
        upward = None if weights.upward is None else weights.upward[domain]
        return Weights(weights.embeddings[domain], weights.biases[domain], upward=upward)


def add_uniform_noise(values: Array, noise_sd: float, key: jax.Array) -> Array:
    """Return `values` plus uniform noise with standard deviation `noise_sd`.

    The noise is made from random bytes, which cost far less than normal draws.
    """
    draws = jax.random.bits(key, (*values.shape[:-1], -(-values.shape[-1] // 4))).view("uint8")[..., : values.shape[-1]]
    return values + (draws.astype(values.dtype) - 127.5) * (noise_sd / np.arange(256).std().item())
