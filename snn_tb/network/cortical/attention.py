"""`Attend` (Eq. 7): count a fixed number of spikes that are distributed as the softmax, and then write them to q.

The write has to wait for the count, because it would change the logits, and for the gate, which would attenuate it.

1. Attention cells have the normalisers' inputs, so each index's share of their spikes is its probability.
2. The spikes charge a slow current in the index's writer cells, which are inhibited, and in a counter.
3. After about `SPIKE_COUNT` spikes the counter fires. It silences the attention cells, opens the gate that sets α, and
   then ignites the pause, which disinhibits the writers and ends the cycle.
4. A writer fires until its threshold has risen by as much as its slow current, so it emits one spike for each that it
   received. Current and threshold then decay at the same rate, and leave nothing for the next `Attend`.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from snn_tb.network.cortical.calibration import Calibration
from snn_tb.network.cortical.circuit import CorticalCircuit
from snn_tb.network.cortical.embedding_synapses import add_bottom_up, add_top_down, compute_max_drive_mv
from snn_tb.network.cortical.graph import CellType, Release, Values
from snn_tb.network.cortical.index_layer import (
    FAST_INTERNEURON,
    FORCING_DETONATOR,
    NORMALISER,
    NORMALISER_SIZE,
    VOLLEY_SIZE,
    Bank,
)
from snn_tb.network.cortical.representation import Representation
from snn_tb.network.cortical.sequencer import INHIBITORY_RELAY, POOL_SIZE, STEP, Sequencer
from snn_tb.network.cortical.short_term import ShortTermTraces
from snn_tb.network.cortical.state_control import MIN_ALPHA
from snn_tb.theory.program import NONE, Action, Program

ATTENTION_SIZE, SPIKE_COUNT = 32, 64
SLOW_TAU_MS = 2000
"""The decay time of the slow currents that hold the counts, and of the thresholds that cancel them."""
WRITER_MV_PER_SPIKE, COUNTER_MV_PER_SPIKE = 6, 2
WRITE_DELAY_MS = 135
"""The time from the counter's volley to the write if α = 1, as measured."""

ATTENTION = CellType(True, 10, 21.3, reset_mv=3, initial_mv=-200)
COUNTER = CellType(
    True,
    3,
    -COUNTER_MV_PER_SPIKE * (SPIKE_COUNT - 6),
    refractory_ms=20,
    threshold_jump_mv=COUNTER_MV_PER_SPIKE * SPIKE_COUNT,
    threshold_tau_ms=SLOW_TAU_MS,
    initial_mv=-100,
)
WRITER = CellType(
    True,
    3,
    tuple(-0.9 - WRITER_MV_PER_SPIKE * np.arange(VOLLEY_SIZE)),
    refractory_ms=3,
    threshold_jump_mv=WRITER_MV_PER_SPIKE * VOLLEY_SIZE,
    threshold_tau_ms=SLOW_TAU_MS,
    initial_mv=-100,
)
WRITE_INHIBITOR = replace(INHIBITORY_RELAY, bias_mv=30, initial_mv=30)


def add_attention(
    sequencer: Sequencer,
    layer: Representation,
    short_term: ShortTermTraces,
    circuit: CorticalCircuit,
    calibration: Calibration,
    program: Program,
) -> None:
    """Add a bank and its writers for each combination of domain, temperature, α and β that some `Attend` has."""
    rows_by_bank: dict[Any, list[int]] = {}
    for number in program.find_rows(Action.ATTEND):
        row = program.rows[number]
        arguments = [np.asarray(value).tobytes() for value in (row.temperature, row.alpha, row.beta)]
        for domain in np.unique(row.domain):
            rows_by_bank.setdefault((domain, *arguments), []).append(number)
    if not rows_by_bank:
        return
    attention, weights = AttentionLayer(sequencer, program.find_rows(Action.ATTEND)), program.model.weights
    for (domain, *_), rows in rows_by_bank.items():
        row, indices = program.rows[rows[0]], np.flatnonzero(program.members[domain])
        masks = [program.rows[number].domain == domain for number in rows]
        bank = add_bottom_up(attention, layer, circuit, calibration, weights, indices, row.temperature)
        short_term.connect_bank(bank, indices, row.temperature)
        sequencer.gate_bank(bank, rows, masks, compute_max_drive_mv(weights, indices, row.temperature))
        writers = attention.add_writers(bank.detonators, rows, masks)
        gain = _compute_gain_per_spike(circuit, row.alpha, row.beta)
        add_top_down(attention.graph, writers, layer, weights.embeddings[indices], gain, Release.TASK)


class AttentionLayer:
    """Adds the cells that all banks share, which end the count in each of `rows`."""

    def __init__(self, sequencer: Sequencer, rows: list[int]) -> None:
        self.sequencer, index_layer = sequencer, sequencer.index_layer
        self.graph = graph = sequencer.graph
        counter = graph.add_population("attention_counter", "attention_control", COUNTER, 1, VOLLEY_SIZE)
        self.total = graph.add_traces("attention → attention_counter", 1, SLOW_TAU_MS)
        graph.add_drives(self.total, counter, COUNTER_MV_PER_SPIKE)
        graph.connect(counter, counter, 5, 3)
        graph.connect(counter, index_layer.onset, 5, 5)

        latch = graph.add_population("attention_latch", "attention_control", STEP, 1, POOL_SIZE)
        sequencer.make_persistent(latch, sequencer.resets[np.array(rows) + 1])
        graph.connect(counter, latch, 7, 15)
        detonator = index_layer.add_detonators("forcing_detonator", FORCING_DETONATOR, np.array([NONE]))
        graph.connect_by_drive(latch, detonator, 45, 30)

        name = "attention_interneurons"
        self.interneurons = graph.add_population(name, "attention_control", INHIBITORY_RELAY, 1, VOLLEY_SIZE)
        graph.connect(counter, self.interneurons, 8, 5)
        graph.connect_by_drive(latch, self.interneurons, 60, 15)
        self.feedback = graph.add_population("attention_feedback", "attention_control", FAST_INTERNEURON, 1, 16)

    def add_bank(self, indices: np.ndarray, bias_mv: Values) -> Bank:
        """Add the cells that receive the logits of `indices`. Attention cells stand in for the detonators."""
        graph, index_layer, count = self.graph, self.sequencer.index_layer, len(indices)
        cells = graph.add_population("attention", "attention", ATTENTION, count, ATTENTION_SIZE, bias_mv)
        normalisers = graph.add_population("normaliser", "normalisers", NORMALISER, count, NORMALISER_SIZE, bias_mv)
        graph.connect(normalisers, np.r_[normalisers, cells], 1.5, 30)
        graph.connect(index_layer.slow, cells, 1.3, 20)
        graph.connect_by_drive(self.interneurons, cells, 80, 15)
        graph.add_increments(cells, self.total, 1)
        graph.connect(cells, self.feedback, 2, 5)
        graph.connect(self.feedback, cells, 0.25, 10)
        index_layer.detonators += cells.tolist()  # Like a race, the count has to wait until q has settled.
        graph.served_indices.update(zip(np.r_[cells, normalisers], np.tile(indices, 2), strict=True))
        return Bank(cells, normalisers)

    def add_writers(self, cells: np.ndarray, rows: list[int], masks: list[Any]) -> np.ndarray:
        """Add writers that repeat the spikes of `cells` during the pause of `rows`, where their masks are true."""
        graph = self.graph
        writers = graph.add_population("writer", "writers", WRITER, len(cells), VOLLEY_SIZE)
        counts = graph.add_traces("attention → writer", len(cells), SLOW_TAU_MS)
        graph.add_increments(cells, counts, 1)
        graph.add_drives(counts, writers, WRITER_MV_PER_SPIKE)

        inhibitors = graph.add_population("write_inhibitor", "attention_control", WRITE_INHIBITOR, 1, VOLLEY_SIZE)
        graph.connect_by_drive(inhibitors, writers, 1.6 * WRITER_MV_PER_SPIKE * SPIKE_COUNT, 5)
        name = "write_disinhibitory"
        disinhibitory = graph.add_population(name, "attention_control", INHIBITORY_RELAY, 1, VOLLEY_SIZE, -45)
        self.sequencer.select(rows, masks, disinhibitory[0], 2.2)
        graph.connect(self.sequencer.index_layer.ensembles[NONE], disinhibitory, 1.15, 30)
        graph.connect_by_drive(disinhibitory, inhibitors, 80, 15)
        return writers


def _compute_gain_per_spike(circuit: CorticalCircuit, alpha: Any, beta: Any) -> Any:
    """Return β per writer spike. It makes up for the decay of the counts until the gate has closed."""
    delay_ms = WRITE_DELAY_MS - circuit.nmda_tau_ms * np.log(np.maximum(alpha, MIN_ALPHA))
    return beta * np.exp(delay_ms / SLOW_TAU_MS) / SPIKE_COUNT
