"""How the sequencer acts on q: the sensory input of `Show`, the gate that sets α, and the modulation that sets β."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from snn_tb.network.cortical.circuit import CorticalCircuit
from snn_tb.network.cortical.graph import (
    PRESYNAPTIC_TAU_MS,
    Release,
    concatenate_values,
    estimate_saturated_rate_hz,
    map_trials,
)
from snn_tb.network.cortical.index_layer import VOLLEY_SIZE
from snn_tb.network.cortical.representation import Representation
from snn_tb.network.cortical.sequencer import INHIBITORY_RELAY, POOL_SIZE, RELAY, TRIGGER, Sequencer
from snn_tb.theory.program import Action, Program, Row

SENSORY = replace(TRIGGER, bias_mv=tuple(np.linspace(-14, -30, POOL_SIZE)), initial_mv=-20)
MIN_ALPHA = 0.015
"""What remains of q after the longest gate."""
MAX_SUPPRESSION = 8
"""The presynaptic inhibition that stands for β = 0, in e-folds."""
GATE_DRIVE_MV, GATE_TIME_CONSTANTS, GATE_TAIL_MS = 10, 1.47, 12
"""Each spike of a trigger gives this drive. The gate then acts for so many of its decay times, plus a tail."""
GATED_WRITE_SHARE = 0.85
"""The share of a gate that acts on the write of the ignition that opened it, as measured."""


def compute_write_gain(row: Row) -> Any:
    """Return the factor on the top-down weights in `row`. It makes up for a gate that opens during the write."""
    if row.action is Action.SAMPLE:
        return row.beta * np.maximum(row.alpha, MIN_ALPHA) ** -GATED_WRITE_SHARE
    return row.beta if row.action is Action.ACTIVATE else 0.0


def add_modulators(sequencer: Sequencer, program: Program) -> Any:
    """Lower the write gain of each cycle from the largest in its trial, and return that largest gain."""
    graph, gains = sequencer.graph, [compute_write_gain(row) for row in program.rows]
    max_gain = reduce(np.maximum, gains)
    mean_trace = estimate_saturated_rate_hz(INHIBITORY_RELAY) * PRESYNAPTIC_TAU_MS / 1000

    def compute_increment(gain: Any, largest: Any) -> Any:
        return np.log((largest + 1e-12) / (gain + 1e-12)).clip(0, MAX_SUPPRESSION) / mean_trace

    rows = [number for number, row in enumerate(program.rows) if row.action.has_winner]
    if rows := [number for number in rows if np.any(gains[number] < max_gain)]:
        modulators = graph.add_population("modulator", "sequencer", INHIBITORY_RELAY, len(rows), VOLLEY_SIZE)
        graph.connect_by_drive(sequencer.pools[rows, None], modulators[:, None], 70, 15)
        increments = concatenate_values([(map_trials(compute_increment, gains[row], max_gain), 1) for row in rows])
        graph.add_increments(modulators, graph.presynaptic_inhibition, increments, Release.TASK)
    return max_gain


def add_input_timed_cells(sequencer: Sequencer, name: str, rows: list[int]) -> np.ndarray:
    """Add an ensemble for each of `rows`, whose cells fire once, at the time at which a cycle takes its input."""
    graph = sequencer.graph
    cells = graph.add_population(name, "sequencer", SENSORY, len(rows), POOL_SIZE)
    graph.connect_by_drive(sequencer.pools[rows, None], cells[:, None], 45, 15)
    graph.connect(sequencer.resets, cells, 6, 15)
    return cells


def add_inputs(sequencer: Sequencer, layer: Representation, program: Program) -> np.ndarray:
    """Add an ensemble for each cycle that starts with a `Show`, and return them. Each cell fires once."""
    graph, rows = sequencer.graph, [number for number, row in enumerate(program.rows) if row.stimulus]
    sensory = add_input_timed_cells(sequencer, "sensory", rows)
    for ensemble, number in zip(sensory, rows, strict=True):
        increments = partial(_compute_input_increments, program, program.rows[number])
        graph.add_increments(ensemble, layer.slow_currents, increments, Release.TASK)
    if rows:
        hold = graph.add_population("hold", "sequencer", INHIBITORY_RELAY, 1, VOLLEY_SIZE)
        graph.connect(sensory, hold, 5, 10)
        graph.connect_by_drive(hold, sequencer.index_layer.detonators, 50, 15)
    return sensory


def _compute_input_increments(program: Program, row: Row, trials: np.ndarray) -> np.ndarray:
    """Return the ON and OFF weights. The gate of an `Activate` precedes the input, so α scales them."""
    stimulus = program.get_stimulus(row.stimulus, trials)
    if row.action is Action.ACTIVATE:
        stimulus = stimulus * (row.alpha[trials, None] if np.ndim(row.alpha) else row.alpha)
    return np.stack([stimulus, -stimulus], axis=-1).clip(0) / POOL_SIZE


def add_gate(
    sequencer: Sequencer, layer: Representation, circuit: CorticalCircuit, program: Program, sensory: np.ndarray
) -> np.ndarray:
    """Let q decay by α: as a cycle starts for `Clear` and `Activate`, and once the draw is made for `Sample`.

    A `Wait` opens the gate once its input has arrived, for as long as its total decay takes.
    Return the gate's ensemble, in an array that is empty if no step needs it.
    """
    graph, index_layer = sequencer.graph, sequencer.index_layer
    early = {number: _get_initial_alpha(number, row) for number, row in enumerate(program.rows)}
    late = {number: row.alpha for number, row in enumerate(program.rows) if row.action is Action.SAMPLE}
    late |= {number: program.rows[number].alpha for number in program.find_rows(Action.ATTEND)}
    decays = {number: row.retention for number, row in enumerate(program.rows)}
    early, late, decays = (
        {row: alpha for row, alpha in alphas.items() if np.any(alpha < 1)} for alphas in (early, late, decays)
    )
    if not (alphas := [*early.values(), *late.values(), *decays.values()]):
        return np.zeros(0, int)
    triggers = graph.add_population("gate_trigger", "sequencer", TRIGGER, len(alphas), VOLLEY_SIZE)
    graph.connect_pairs(triggers, triggers, 5, 5)
    early_triggers, late_triggers, decay_triggers = np.split(triggers, [len(early), len(early) + len(late)])
    graph.connect_by_drive(sequencer.pools[list(early), None], early_triggers[:, None], 90, 15)
    sequencer.prime(sequencer.pools[list(late), None], late_triggers[:, None])
    graph.connect(index_layer.onset, late_triggers, 2.7, 10)
    if decays:
        decay_timers = add_input_timed_cells(sequencer, "decay_timer", list(decays))
        graph.connect_pairs(decay_timers, decay_triggers, 3, 100)
        sensory = np.r_[sensory, decay_timers]

    def compute_tau_ms(alpha: Any) -> Any:
        duration_ms = -circuit.nmda_tau_ms * np.log(np.maximum(alpha, MIN_ALPHA))
        return np.maximum((duration_ms - GATE_TAIL_MS) / GATE_TIME_CONSTANTS, 2)

    gate = graph.add_population("gate", "sequencer", RELAY, 1, VOLLEY_SIZE)
    tau_ms = concatenate_values([(map_trials(compute_tau_ms, alpha), 1) for alpha in alphas])
    timers = graph.add_traces("gate_trigger → gate", len(alphas), tau_ms)
    is_open = concatenate_values([(map_trials(np.less, alpha, 1), 1) for alpha in alphas])
    graph.add_increments(triggers, timers, is_open, Release.TASK)
    graph.add_drives(timers, gate, GATE_DRIVE_MV)
    graph.connect_by_drive(gate, gate, 12, 5)  # This makes the gate close abruptly as its drive decays.
    graph.connect_by_drive(gate, layer.interneurons, 110, 2.5)

    hold = graph.add_population("hold", "sequencer", INHIBITORY_RELAY, 1, VOLLEY_SIZE)
    graph.connect_by_drive(gate, hold, 120, 15)
    graph.connect_by_drive(hold, np.r_[index_layer.detonators, sensory, early_triggers], 80, 20)
    return gate


def _get_initial_alpha(number: int, row: Row) -> Any:
    """Return the α that applies as `row` starts. The first cycle starts at q = 0, and needs no gate."""
    if not number:
        return 1.0
    if row.clear:
        return 0.0
    return row.alpha if row.action is Action.ACTIVATE else 1.0
