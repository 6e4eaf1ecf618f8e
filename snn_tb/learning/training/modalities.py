"""Weight masks that assign ensembles to modalities, and make embeddings sparse over them (section 10.1)."""

import operator
from collections.abc import Iterable, Mapping

import numpy as np

from snn_tb._utils import validation
from snn_tb._utils.lazy_jax import jax
from snn_tb.errors import InputError, make_unknown_name_error
from snn_tb.learning.training.parameters import Vocabulary
from snn_tb.theory.equations import Weights


def apply_mask(parameters: Weights, mask: Weights) -> Weights:
    """Return `parameters` with zeros wherever `mask` is zero."""
    return jax.tree.map(operator.mul, parameters, mask)


class WeightMask:
    """The mask of the weights that exist, for the arguments `modalities` and `reach` of `learn_perception`.

    Attributes
    ----------
    mask
        Arrays shaped like those of `shapes`, with 1 where a weight exists. Without modalities, all weights exist.
    ensembles
        The ensemble indices of each modality.
    """

    def __init__(
        self,
        shapes: Weights,
        vocabulary: Vocabulary,
        modalities: Mapping[str, Iterable[int]] | None,
        reach: Mapping[str, Iterable[str]] | None,
    ) -> None:
        self.mask = jax.tree.map(lambda values: np.ones(values.shape, "float32"), shapes)
        self.ensembles: dict[str, list[int]] = {}
        if modalities:
            self._assign_modalities(modalities)
        for domain, names in (reach or {}).items():
            if domain not in vocabulary.indices:
                raise make_unknown_name_error("domain", domain, vocabulary.indices)
            if unknown_names := set(names) - self.ensembles.keys():
                raise make_unknown_name_error("modality", unknown_names.pop(), self.ensembles)
            for name in self.ensembles.keys() - set(names):
                self.mask.embeddings[np.ix_(vocabulary.get_indices(domain), self.ensembles[name])] = 0

    def _assign_modalities(self, modalities: Mapping[str, Iterable[int]]) -> None:
        (input_mask, _), (output_mask, _) = self.mask.encoder
        hidden_count, ensemble_count = output_mask.shape
        # `inputs`, `hidden` and `ensembles` hold the modality index of each unit of their layer.
        inputs = np.full(len(input_mask), -1)
        for index, (name, columns) in enumerate(modalities.items()):
            for column in columns:
                inputs[validation.validate_integer(f"A column of {name!r}", column, 0, len(inputs) - 1)] = index
        if (inputs < 0).any():
            raise InputError(f"modalities must cover every column of inputs, but omits column {inputs.argmin()}.")
        if ensemble_count < len(modalities):
            raise InputError(f"n_ensembles = {ensemble_count} is less than the {len(modalities)} modalities. Raise it.")
        input_modalities = np.unique(inputs)
        hidden = input_modalities[np.arange(hidden_count) * len(input_modalities) // hidden_count]
        ensembles = np.arange(ensemble_count) * len(modalities) // ensemble_count
        self.ensembles = {name: np.flatnonzero(ensembles == index).tolist() for index, name in enumerate(modalities)}
        input_mask[:], output_mask[:] = inputs[:, None] == hidden, hidden[:, None] == ensembles
        for (decoder_mask, _), encoder_mask in zip(self.mask.decoder, (output_mask, input_mask), strict=False):
            decoder_mask[:] = encoder_mask.T
