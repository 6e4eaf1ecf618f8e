"""The index layer: ensembles that ignite one at a time, and the detonators that race to ignite them.

A detonator's hazard is proportional to exp(logit/T), so the first to fire is a draw from the softmax (Eq. 4). Its burst
ignites its ensemble, fast inhibition ends the race, and slow inhibition ends the ignition after about 100 spikes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from snn_tb.network.cortical.graph import CellType, Graph, Release, Values

ENSEMBLE_SIZE, NORMALISER_SIZE, VOLLEY_SIZE = 24, 4, 8

PYRAMIDAL = CellType(True, 15, -0.9, refractory_ms=3, threshold_jump_mv=3, threshold_tau_ms=25)
DETONATOR = CellType(True, 10, 18.4, 4, reset_mv=22, threshold_jump_mv=3.2, threshold_tau_ms=35, initial_mv=-200)
FORCING_DETONATOR = replace(DETONATOR, bias_mv=-30)
NORMALISER = CellType(False, 10, 20, refractory_ms=2, reset_mv=2, initial_mv=-200)
FAST_INTERNEURON = CellType(False, 10, -1, refractory_ms=2, threshold_jump_mv=2.2)
SLOW_INTERNEURON = CellType(False, 20, -4.7, refractory_ms=4, threshold_jump_mv=8, threshold_tau_ms=120)
ONSET = CellType(True, 10, -6.5, refractory_ms=2, threshold_jump_mv=150, threshold_tau_ms=45)
OFFSET = replace(ONSET, bias_mv=-12)


class IndexLayer:
    """Adds the ensembles of `index_count` indices and of the pause, and the cells that all of them share."""

    def __init__(self, graph: Graph, index_count: int) -> None:
        self.graph = graph
        self.detonators: list[int] = []
        indices = graph.add_population("index", "index", PYRAMIDAL, index_count, ENSEMBLE_SIZE)
        self.ensembles = np.r_[indices, graph.add_population("pause", "sequencer", PYRAMIDAL, 1, ENSEMBLE_SIZE)]
        """The pause comes last, so that the position `NONE` selects it."""
        self.fast = graph.add_population("fast_interneurons", "interneurons", FAST_INTERNEURON, 1, 16)
        self.slow = graph.add_population("slow_interneurons", "interneurons", SLOW_INTERNEURON, 1, 16)
        graph.connect_pairs(self.ensembles, self.ensembles, 0.33, 20)
        graph.connect(self.ensembles, self.fast, 1.9, 5.5, Release.FACILITATING)
        graph.connect(self.ensembles, self.slow, 0.32, 100, Release.FACILITATING)
        graph.connect(self.fast, self.ensembles, 0.14, 5)
        graph.connect(self.slow, self.ensembles, 0.7, 16)

        self.onset = self.add_onset_cells("onset", self.ensembles[None])
        self.offset = graph.add_population("offset", "sequencer", OFFSET, 1, VOLLEY_SIZE)
        graph.connect(self.ensembles, self.offset, 2, 60, Release.FACILITATING)
        graph.connect(self.fast, self.offset, 1, 10)
        graph.connect(self.offset, self.offset, 5, 5)

    def add_onset_cells(self, name: str, sources: np.ndarray) -> np.ndarray:
        """Add an ensemble for each row of `sources`, which fires one volley when any of them ignites."""
        cells = self.graph.add_population(name, "sequencer", ONSET, len(sources), VOLLEY_SIZE)
        self.graph.connect(sources, cells[:, None], 1.8, 10, Release.FACILITATING)
        self.graph.connect(self.slow, cells, 0.5, 16)
        self.graph.connect_pairs(cells, cells, 5, 5)
        return cells

    def add_detonators(self, name: str, cell_type: CellType, indices: np.ndarray, bias_mv: Values = 0) -> np.ndarray:
        """Add a detonator for each of `indices`."""
        detonators = self.graph.add_population(name, "detonators", cell_type, len(indices), 1, bias_mv)
        self.graph.connect_pairs(detonators, self.ensembles[indices], 1, 24)
        self.graph.connect(detonators, self.fast, 1.4, 7)
        self.graph.connect(self.fast, detonators, 1.3, 16)
        self.graph.connect(self.slow, detonators, 1, 20)
        self.detonators += detonators.tolist()
        self.graph.served_indices.update(zip(detonators, indices, strict=True))
        return detonators

    def add_bank(self, indices: np.ndarray, bias_mv: Values) -> "Bank":
        """Add the detonators and normalisers of one domain at one temperature."""
        detonators = self.add_detonators("detonator", DETONATOR, indices, bias_mv)
        count = len(indices)
        normalisers = self.graph.add_population(
            "normaliser", "normalisers", NORMALISER, count, NORMALISER_SIZE, bias_mv
        )
        self.graph.connect(normalisers, np.r_[normalisers, detonators], 1.5, 30)
        self.graph.served_indices.update(zip(normalisers, indices, strict=True))
        return Bank(detonators, normalisers)


class Bank(NamedTuple):
    """The ensembles that receive a domain's logits."""

    detonators: np.ndarray
    normalisers: np.ndarray
