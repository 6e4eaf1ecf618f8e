"""`Wait`: timer cells that step the sequencer once a slow inhibitory current has decayed.

The row's pool excites its timer cells. One volley of inhibition, at the start of the interval, keeps them silent for a
time in proportion to that current's decay time, which the step sets. So the error grows with the duration.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from snn_tb.errors import InputError
from snn_tb.network.cortical.graph import concatenate_values, map_trials
from snn_tb.network.cortical.index_layer import VOLLEY_SIZE
from snn_tb.network.cortical.sequencer import TRIGGER, Sequencer
from snn_tb.network.cortical.state_control import MIN_ALPHA
from snn_tb.theory.program import NONE, Action, Program

TIMER = replace(TRIGGER, tau_ms=5, initial_mv=-33)
TIMER_INHIBITOR = replace(TIMER, is_excitatory=False)
EXCITATION_MV, INHIBITION_MV_PER_SPIKE = 120, 50
TIME_CONSTANTS, LATENCY_MS = 1.465, 18
"""A row lasts so many decay times, plus a latency, as measured."""
MIN_WAIT_MS, MAX_WAIT_MS, INPUT_DELAY_MS = 40, 10_000, 120
GATE_TAU_MS, GATE_RECOVERY_MS = 100, 80


def add_wait_timers(sequencer: Sequencer, program: Program) -> None:
    """Add timer cells, and the cells that inhibit them, for each `Wait`."""
    if not (rows := program.find_rows(Action.WAIT)):
        return
    graph, pools, waits = sequencer.graph, sequencer.pools, [program.rows[number] for number in rows]
    origins = [number if row.since == NONE else row.since for number, row in zip(rows, waits, strict=True)]
    inhibitors = graph.add_population("timer_interneurons", "sequencer", TIMER_INHIBITOR, len(rows), VOLLEY_SIZE)
    graph.connect_by_drive(pools[origins, None], inhibitors[:, None], 150, 5)
    timers = graph.add_population("timer", "sequencer", TIMER, len(rows), VOLLEY_SIZE)
    graph.connect_by_drive(pools[rows, None], timers[:, None], EXCITATION_MV, 20)

    def compute_tau_ms(duration_ms: Any) -> Any:
        return np.maximum((duration_ms - LATENCY_MS) / TIME_CONSTANTS, 2)

    tau_ms = concatenate_values([(map_trials(compute_tau_ms, row.duration_ms), 1) for row in waits])
    inhibition = graph.add_traces("timer_interneurons → timer", len(rows), tau_ms)
    graph.add_increments(inhibitors, inhibition, 1)
    graph.add_drives(inhibition, timers, -INHIBITION_MV_PER_SPIKE)
    sequencer.start_rows(timers, np.add(rows, 1))


def validate_waits(program: Program) -> None:
    """Raise `InputError` for a `Wait` that the timer cells cannot time, or that would end before its input arrives."""
    gate_ms: Any = 0.0
    for row in program.rows:
        if row.action is not Action.WAIT:
            gate_ms = _estimate_gate_ms(row.alpha) if row.action in (Action.SAMPLE, Action.ATTEND) else 0.0
            continue
        prefix, has_input = f"The Wait of step {row.step}", bool(row.stimulus) or np.any(row.retention < 1)
        if row.exit != NONE:
            raise InputError(f"{prefix} is the last step of its Repeat. The cortical circuit needs it to be earlier.")
        if row.since != NONE and (has_input or row.clear):
            raise InputError(f"{prefix} has `since`, so the cortical circuit needs Show and Clear to follow it.")
        clear_ms = _estimate_gate_ms(0.0 if row.clear else 1.0)
        minimum_ms = INPUT_DELAY_MS + gate_ms + clear_ms * has_input if has_input or row.clear else MIN_WAIT_MS
        duration_ms, minimum_ms = np.broadcast_arrays(row.duration_ms, minimum_ms if row.since == NONE else 0)
        if (is_outside := (duration_ms < minimum_ms) | (duration_ms > MAX_WAIT_MS)).any():
            raise InputError(
                f"{prefix} lasts {duration_ms[is_outside][0]:g} ms. At this position the cortical circuit needs "
                f"{minimum_ms[is_outside][0]:.0f} to {MAX_WAIT_MS:,} ms. Use a clocked circuit, such as 'regular'."
            )
        gate_ms = gate_ms + clear_ms + _estimate_gate_ms(row.retention) + INPUT_DELAY_MS * has_input
        gate_ms = np.maximum(gate_ms - (duration_ms if row.since == NONE else 0), 0)


def _estimate_gate_ms(alpha: Any) -> Any:
    return np.where(np.less(alpha, 1), GATE_RECOVERY_MS - GATE_TAU_MS * np.log(np.maximum(alpha, MIN_ALPHA)), 0)
