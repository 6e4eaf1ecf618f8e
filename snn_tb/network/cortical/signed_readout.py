"""Signed read-outs of the representation under Dale's law, for targets that have no normaliser.

A decoder has opposite weights on ON and OFF cells. Each class's weights are raised by a shift until none is negative,
and the representation's interneurons cancel the drive that the shifts add.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

RATE_NOISE_HZ = 0.1
"""The noise on the rates that the ridge penalty assumes."""


class CommonMode(NamedTuple):
    """The constants for which Σ shifts × (ON rate + OFF rate) − inhibition × interneuron rate = offset at every q."""

    shifts: Sequence[float]
    """In seconds, one per class. Each is at least the magnitude of the class's decoder."""
    inhibition: float
    offset: float


def fit_common_mode(
    decoder: np.ndarray, rates: np.ndarray, interneuron_rates: np.ndarray, weights: np.ndarray
) -> CommonMode:
    """Fit the shifts of `decoder` to `rates`, of shape (levels of q, polarities, classes), with a weight per level."""
    design = np.column_stack([rates.sum(axis=1), -interneuron_rates, -np.ones(len(rates))])
    penalty = RATE_NOISE_HZ * np.eye(design.shape[1])[:-1]
    matrix = np.vstack([design * np.sqrt(weights / weights.sum())[:, None], penalty])
    bounds = np.r_[np.abs(decoder), 0, -np.inf], np.inf
    solution = scipy.optimize.lsq_linear(matrix, np.zeros(len(matrix)), bounds, method="bvls")
    *shifts, inhibition, offset = solution.x.tolist()
    return CommonMode(shifts, inhibition, offset)
