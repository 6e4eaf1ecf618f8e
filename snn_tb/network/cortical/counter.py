"""The spiking counter that ends a `Repeat`.

Each counted index has a chain of persistently active pools, and each of its ignitions activates one more. An index
leads by m when it has reached a count s, and no second index has reached s − m + 1.
"""

from typing import Any, NamedTuple

import numpy as np

from snn_tb.errors import InputError
from snn_tb.network.cortical.graph import map_trials
from snn_tb.network.cortical.index_layer import VOLLEY_SIZE
from snn_tb.network.cortical.sequencer import INHIBITORY_RELAY, POOL_SIZE, RELAY, STEP, Sequencer
from snn_tb.theory.program import NONE, Program

PRIMING_MV = 23
"""The mean drive that `Sequencer.prime` gives."""


SILENCING_MV = -1000
"""The bias of the response cells of another trial's `until`."""


class StoppingRule(NamedTuple):
    """One value of `until` in a `Repeat`."""

    deciding_rows: list[int]
    exit_row: int
    indices: np.ndarray
    """The indices that are counted."""
    lead: int
    counts: range
    """The counts at which the winner can meet the rule."""
    applies: Any
    """Whether a trial has this value."""


def find_stopping_rules(program: Program) -> list[StoppingRule]:
    """Return a stopping rule for each `Repeat` and each value of its `until`."""
    rules = []
    for exit_row, step in {row.exit: row.step for row in program.rows if row.exit != NONE}.items():
        rows = {n: row for n, row in enumerate(program.rows) if row.step == step}
        deciding = [n for n, row in rows.items() if np.any(row.lead) or np.any(row.stop != NONE)]
        if any(np.any(rows[number].lead != rows[deciding[0]].lead) for number in deciding):
            raise InputError(f"The cortical circuit cannot run the `collapse` of step {step}. Use a clocked circuit.")
        for row in (rows[number] for number in deciding[:1]):
            for stop in np.setdiff1d(row.stop, NONE):
                rules.append(StoppingRule(deciding, exit_row, np.array([stop]), 0, range(1, 2), row.stop == stop))
            indices = np.flatnonzero(program.members[np.unique(row.domain)].any(axis=0))
            for until in np.setdiff1d(row.lead, 0).tolist():
                lead = 0 if row.ignores_rivals or until == 1 else until
                counts = range(until, max(until, (len(deciding) + lead) // 2 if lead else 0) + 1)
                rules.append(StoppingRule(deciding, exit_row, indices, lead, counts, row.lead == until))
    return rules


def add_repeat_exits(sequencer: Sequencer, program: Program) -> dict[int, np.ndarray]:
    """Add the cells that end each `Repeat` early. Return the response ensembles, by the row after their `Repeat`."""
    responses, rules = {}, find_stopping_rules(program)
    for exit_row in sorted({row.exit for row in program.rows} - {NONE}):
        ensembles = [_add_counter(sequencer, rule) for rule in rules if rule.exit_row == exit_row]
        if ensembles:
            responses[exit_row] = np.concatenate(ensembles)
        _add_exit(sequencer, program, exit_row, responses.get(exit_row, np.zeros(0, int)))
    return responses


def _add_counter(sequencer: Sequencer, rule: StoppingRule) -> np.ndarray:
    """Add the cells that count towards `rule`, and return the response ensembles."""
    graph, index_layer = sequencer.graph, sequencer.index_layer
    index_count, depth = len(rule.indices), rule.counts[-1]
    onsets = index_layer.add_onset_cells("label_onset", index_layer.ensembles[rule.indices, None])
    sequencer.inhibit_except(rule.deciding_rows, onsets)

    first_level_mv = np.tile(PRIMING_MV * (np.arange(depth) == 0), index_count)
    counters = graph.add_population("counter", "sequencer", STEP, index_count * depth, POOL_SIZE, first_level_mv)
    counters = counters.reshape(index_count, depth)
    sequencer.make_persistent(counters.ravel(), sequencer.resets[rule.exit_row + 1 :][:1])
    sequencer.prime(counters[:, :-1].reshape(-1, 1), counters[:, 1:].reshape(-1, 1))
    graph.connect(onsets[:, None], counters, 2.7, 10)

    levels = np.array(rule.counts) - 1
    bias_mv = map_trials(lambda applies: np.where(applies, 0, SILENCING_MV), rule.applies)
    responses = graph.add_population("response", "response", RELAY, len(levels), VOLLEY_SIZE, bias_mv)
    graph.connect_by_drive(counters[:, levels].T, responses[:, None], 60, 15)
    if rule.lead:
        rivals = graph.add_population("rival", "sequencer", INHIBITORY_RELAY, len(levels), VOLLEY_SIZE, -40)
        graph.connect_by_drive(counters[:, levels - rule.lead + 1].T, rivals[:, None], 45, 40)
        max_tied = min(index_count, len(rule.deciding_rows) // rule.lead + 1)
        graph.connect_by_drive(rivals[:, None], responses[:, None], 80 * max_tied, 15)
    return responses


def _add_exit(sequencer: Sequencer, program: Program, exit_row: int, responses: np.ndarray) -> None:
    """Let `responses`, or a trial's `max_cycles`, prime `exit_row` in place of the next pass."""
    graph, pools = sequencer.graph, sequencer.pools
    last_rows = [number for number, row in enumerate(program.rows) if row.exit == exit_row][:-1]
    exit_cells = graph.add_population("exit", "sequencer", RELAY, 1, VOLLEY_SIZE)
    graph.connect_by_drive(responses, exit_cells, 60, 5)
    if limit_rows := [number for number in last_rows if np.any(program.rows[number].is_at_limit)]:
        sequencer.select(limit_rows, [program.rows[number].is_at_limit for number in limit_rows], exit_cells[0], 2.5)
    sequencer.inhibit_except(last_rows, exit_cells)
    graph.connect_by_drive(exit_cells, pools[exit_row], PRIMING_MV, 10)
    veto = graph.add_population("exit_interneurons", "sequencer", INHIBITORY_RELAY, 1, VOLLEY_SIZE)
    graph.connect_by_drive(exit_cells, veto, 60, 5)
    graph.connect_by_drive(veto, pools[np.array(last_rows, int) + 1], PRIMING_MV, 10)
