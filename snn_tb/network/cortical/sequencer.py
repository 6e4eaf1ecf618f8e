"""The sequencer: a chain of persistently active pools, one per cycle, that steps at the end of each ignition.

The active pool primes its successor and its own reset cells. The volley of the offset cells fires only primed cells.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from snn_tb.network.cortical.circuit import CorticalCircuit
from snn_tb.network.cortical.graph import CellType, Release, Values, concatenate_values, map_trials
from snn_tb.network.cortical.index_layer import FORCING_DETONATOR, ONSET, VOLLEY_SIZE, Bank, IndexLayer

POOL_SIZE = 16
ONCE_MS = 1e6
"""A refractory period that outlasts every trial."""

STEP = CellType(True, 10, -33, refractory_ms=tuple(16 + 0.5 * np.arange(POOL_SIZE)))
RESET = replace(ONSET, is_excitatory=False, bias_mv=-33)
TRIGGER = CellType(True, 10, -33, refractory_ms=ONCE_MS)
RELAY = CellType(True, 5, -20, refractory_ms=tuple(4 + 0.5 * np.arange(VOLLEY_SIZE)), initial_mv=-20)
INHIBITORY_RELAY = replace(RELAY, is_excitatory=False)
DISINHIBITORY = CellType(False, 5, -10, refractory_ms=2, threshold_jump_mv=30, threshold_tau_ms=5)
TONIC = replace(DISINHIBITORY, bias_mv=12, reset_mv=12, initial_mv=12)


class Sequencer:
    """Adds a pool for each of `row_count` cycles, and a last one that marks the end of the trial."""

    def __init__(self, index_layer: IndexLayer, circuit: CorticalCircuit, row_count: int) -> None:
        self.index_layer = index_layer
        self.graph = graph = index_layer.graph
        self.pools = graph.add_population("step", "sequencer", STEP, row_count + 1, POOL_SIZE)
        self.resets = graph.add_population("reset", "reset", RESET, row_count + 1, VOLLEY_SIZE)
        """Ensemble 0 fires as the first cycle starts, and ensemble j + 1 as the cycle of row j ends."""
        self.make_persistent(self.pools[:, None], self.resets[1:, None])
        self.prime(self.pools[:-1, None], np.column_stack([self.pools[1:], self.resets[1:]]))
        graph.connect(index_layer.offset, np.r_[self.pools[1:], self.resets[1:]], 2.7, 10)

        # These cells fire when their threshold has decayed to about 5 mV below their bias.
        timer = replace(
            TRIGGER, bias_mv=50, initial_threshold_mv=47 * np.e**2, threshold_tau_ms=circuit.baseline_ms / 2
        )
        start = graph.add_population("start", "sequencer", timer, 1, VOLLEY_SIZE)
        self.start_rows(start, np.zeros(1, int))

    def start_rows(self, timers: np.ndarray, rows: np.ndarray) -> None:
        """Let each ensemble of `timers` fire as one volley, and start its entry of `rows` without an ignition."""
        self.graph.connect_pairs(timers, timers, 5, 5)
        self.graph.connect_pairs(timers, self.pools[rows], 7, 30)
        self.graph.connect_pairs(timers, self.resets[rows], 7, 10)

    def make_persistent(self, pools: np.ndarray, resets: np.ndarray) -> None:
        """Let `pools` stay active once ignited. Each row of `resets` silences the same row of `pools`."""
        self.graph.connect_pairs(pools, pools, 2.4, 30)
        self.graph.connect(resets, np.atleast_2d(pools)[: len(resets)], 9, 30)

    def inhibit_except(self, rows: Sequence[int], targets: np.ndarray) -> None:
        """Silence `targets` in all cycles but those of `rows`."""
        cells = self.graph.add_population("masking_interneurons", "sequencer", INHIBITORY_RELAY, 1, VOLLEY_SIZE)
        self.graph.connect_by_drive(np.delete(self.pools, rows), cells, 80, 15)
        self.graph.connect_by_drive(cells, targets, 120, 10)

    def prime(self, pools: np.ndarray, targets: np.ndarray) -> None:
        """Let active `pools` bring `targets` close enough to threshold for one volley to fire them."""
        self.graph.connect(pools, targets, 0.34, 60)

    def select(self, rows: Sequence[int], masks: Sequence[Any], target: int, psp_mv: float) -> None:
        """Let the pools of `rows` excite `target`, each in the trials where its mask is true."""
        scale: Values = concatenate_values([(map_trials(np.asarray, mask), 1) for mask in masks])
        self.graph.connect(self.pools[list(rows)], target, psp_mv, 15, Release.TASK, scale)

    def gate_bank(self, bank: Bank, rows: Sequence[int], masks: Sequence[Any], max_drive_mv: Any) -> None:
        """Keep `bank` silent against a drive of up to `max_drive_mv`, except in the cycles that query it."""
        disinhibitory = self.graph.add_population("disinhibitory", "sequencer", DISINHIBITORY, 1, 4)
        tonic = self.graph.add_population("tonic_interneurons", "sequencer", TONIC, 1, VOLLEY_SIZE)
        self.select(rows, masks, disinhibitory[0], 1.2)
        self.graph.connect(disinhibitory, tonic, 2, 10)
        scale = map_trials(lambda drive_mv: 1 + drive_mv / 80, max_drive_mv)
        self.graph.connect(tonic, np.concatenate(bank), 2, 10, Release.TASK, scale)

    def force_indices(self, forced: dict[int, Any]) -> None:
        """Let each row of `forced` ignite its index, which may differ between trials. `NONE` ignites the pause."""
        rows_by_index: dict[int, list[int]] = {}
        for row, indices in forced.items():
            for index in np.unique(indices):
                rows_by_index.setdefault(index, []).append(row)
        indices = np.array(list(rows_by_index), int)
        detonators = self.index_layer.add_detonators("forcing_detonator", FORCING_DETONATOR, indices)
        # An ignition that follows the last too closely meets the remaining slow inhibition, and writes too little.
        self.graph.connect(self.resets, detonators, 4, 80)
        for detonator, (index, rows) in zip(detonators, rows_by_index.items(), strict=True):
            self.select(rows, [forced[row] == index for row in rows], detonator, 1.5)

    def delay_races(self) -> None:
        """Let each reset inhibit all detonators, so that a write has been read out before the next draw."""
        self.graph.connect(self.resets, self.index_layer.detonators, 3, 25)
