"""Label vocabularies, parameter initialisation, and the conversion of trained parameters to a model."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from snn_tb._utils.lazy_jax import jax
from snn_tb.theory.equations import Layers, Weights
from snn_tb.theory.model import Model, format_qualified_label
from snn_tb.theory.program import NONE


class Vocabulary:
    """An index for each name in each domain. A name that an earlier domain uses is qualified with its domain."""

    def __init__(self, names: Mapping[str, Sequence[str | None]]) -> None:
        self.indices: dict[str, dict[str, int]] = {domain: {} for domain in names}
        label_indices: dict[str, int] = {}
        for domain, members in names.items():
            for name in sorted({name for name in members if name is not None}):
                label = name
                while label in label_indices:
                    label = format_qualified_label(label, domain)
                label_indices[label] = self.indices[domain][name] = len(label_indices)
        self.labels = list(label_indices)

    def get_indices(self, domain: str) -> np.ndarray:
        """Return the label indices of `domain`."""
        return np.array(list(self.indices[domain].values()), np.int32)

    def encode_names(self, domain: str, names: Iterable[Any]) -> np.ndarray:
        """Return the label index of each of `names` in `domain`, or `NONE` for a missing or unknown name."""
        return np.array([self.indices[domain].get(name, NONE) for name in names], np.int32)

    def build_model(self, parameters: Weights, modalities: Mapping[str, Sequence[int]] | None = None) -> Model:
        """Build a model from these labels and the centred `parameters` of training."""
        labels = np.array(self.labels, object)
        domains = {name: labels[self.get_indices(name)].tolist() for name in self.indices if self.indices[name]}
        return Model.from_weights(self.labels, domains, fold_centring(to_float64(parameters)), modalities)


def to_float64(parameters: Weights) -> Weights:
    """Return `parameters` as NumPy arrays of double precision."""
    return jax.tree.map(lambda values: np.asarray(values, float), parameters)


def fold_centring(parameters: Weights, shift: float = 0.5) -> Weights:
    """Convert weights that read γ − `shift` to equivalent weights that read γ, by adjusting the biases.

    Training reads γ − ½, so that the resting state drives nothing, whereas the paper's equations read γ. A negative
    `shift` converts in the other direction.
    """

    def shift_biases(layers: Layers) -> Layers:
        return tuple((w, b - shift * w.sum(axis=0) * (depth == 0)) for depth, (w, b) in enumerate(layers))

    biases = parameters.biases - shift * parameters.bottom_up.sum(axis=1)
    evolution, decoder = shift_biases(parameters.evolution), shift_biases(parameters.decoder)
    return parameters._replace(biases=biases, evolution=evolution, decoder=decoder)


def initialize_parameters(
    seed: int, index_count: int, ensemble_count: int, networks: Mapping[str, Sequence[int]], embedding_sd: float = 0.3
) -> Weights:
    """Draw random parameters. `networks` maps "encoder", "evolution" or "decoder" to its layer sizes."""
    generator = np.random.default_rng(seed)
    embeddings = embedding_sd * generator.standard_normal((index_count, ensemble_count))

    def draw_layer(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        return generator.standard_normal(shape) / np.sqrt(shape[0]), np.zeros(shape[1])

    layers = {name: tuple(map(draw_layer, pairwise(sizes))) for name, sizes in networks.items()}
    return Weights(embeddings, np.zeros(index_count), **layers)


class Standardiser:
    """A transformation of each feature to mean 0 and variance 1. A constant feature is mapped to 0."""

    def __init__(self, inputs: np.ndarray) -> None:
        rows = inputs.reshape(-1, inputs.shape[-1])
        self.mean, sd = rows.mean(axis=0, dtype=float), rows.std(axis=0, dtype=float)
        # A feature that varies only by rounding is constant.
        self.scale = np.where(sd > 1e-6 * np.abs(self.mean) + 1e-11 * sd.max(), sd, np.inf)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return the standardised `inputs` as float32."""
        return ((inputs - self.mean) / self.scale).astype("float32")

    def fold_into_encoder(self, model: Model) -> Model:
        """Return a model that takes raw inputs, given a `model` that takes standardised ones."""
        (weights, biases), *later_layers = model.weights.encoder or [(np.eye(model.n_ensembles), 0)]
        encoder = (weights / self.scale[:, None], biases - (self.mean / self.scale) @ weights), *later_layers
        return model.replace(encoder=encoder)
