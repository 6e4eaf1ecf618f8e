"""The logits with which cues retrieve episodes, evaluated without a program so that a likelihood can afford them."""

import numpy as np
from numpy.typing import ArrayLike

from snn_tb._utils import validation
from snn_tb.errors import InputError
from snn_tb.theory import equations
from snn_tb.theory.model import Model


def compute_cued_logits(episodes: ArrayLike, cues: ArrayLike, model: Model | None = None) -> np.ndarray:
    """Compute the logits of Eq. 4 for episodes that `Store` has recruited, and optionally for a model's own indices.

    The logits exclude the traces of `ShortTerm` and the drive of an answer layer.

    Parameters
    ----------
    episodes
        q at each `Store`, of shape (episodes, ensembles).
    cues
        The values of q at which the logits are evaluated, of shape (cues, ensembles).
    model
        The model before the episodes are stored.

    Returns
    -------
    numpy.ndarray
        A row per cue. The columns are the `labels` of `model`, if it is given, followed by the episodes.

    Raises
    ------
    InputError
        If `episodes` or `cues` is not a finite matrix, or the arguments differ in their number of ensembles.
    """
    stored, gamma = (
        equations.compute_gamma(validation.validate_array(name, q, [2], "a matrix with a row per state"))
        for name, q in (("episodes", episodes), ("cues", cues))
    )
    parts = [*([model.weights] if model else []), equations.Weights(*equations.compute_recognition_weights(stored))]
    for weights in parts:
        if (count := weights.embeddings.shape[1]) != gamma.shape[1]:
            raise InputError(f"cues has {gamma.shape[1]} columns. Give one for each of the {count} ensembles.")
    return np.hstack([equations.compute_logits(weights, gamma) for weights in parts])
