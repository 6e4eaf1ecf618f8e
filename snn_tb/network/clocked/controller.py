"""The program counter: one unit per trial that reads the program table and holds the current row's gates."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import brian2
import numpy as np

from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.errors import InputError
from snn_tb.network.clocked import pausing
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.network.clocked.cycle import Stage, record_each_cycle, run_at_cycle_start
from snn_tb.network.clocked.normaliser import compute_min_temperature
from snn_tb.theory.program import NONE, Action, Program, Row, select_trials

COLUMNS = {
    "keep": "1",
    "stimulus": "integer",
    "domain": "integer",
    "forced": "integer",
    "querying": "boolean",
    "gain": "1",
    "alpha": "1",
    "quantum": "1",
    "opening": "integer",
    "capacity": "1",
    "attending": "boolean",
    "evolving": "boolean",
    "racing": "boolean",
    "storing": "boolean",
    "via": "integer",
    "facilitation": "1",
    "adaptation": "1",
    "facilitation_kept": "1",
    "adaptation_kept": "1",
    "context_gain": "1",
    "setting": "integer",
    "latching": "integer",
    "teaching": "integer",
    "restart": "boolean",
    "lead": "integer",
    "ignores_rivals": "boolean",
    "stop": "integer",
    "next_row": "integer",
    "exit_row": "integer",
}

PLASTICITY_COLUMNS = {
    "rule": "integer",
    "learning_rate": "1",
    "rewarded": "integer",
    "threshold": "1",
    "binding": "integer",
    "link_weight": "1",
    "priming": "integer",
}

UNLIMITED_CAPACITY = 1e6
UNLIMITED_LENGTH = 2**30
"""The length of the idle row in which a finished trial remains, if the pacemaker can pause."""

MAX_TIME_STEPS = 2**31 - 1

ROW_LOG = "unit : integer (constant)\nrow : integer (linked)"

EQUATIONS = """
row : integer
entry : integer  # the row's index in the table, which holds all folded trials
finished : boolean
ended : boolean  # the samples have ended the current Repeat
active : integer  # ensembles that fired during the last write
winner_tally : integer
rivals : integer
stopped : integer
first_key : integer (constant)
second_key : integer (constant)
stream = noise_stream(first_key, second_key, timestep(t, dt)) : integer (constant over dt)
"""

# Only the label that has just won can reach the lead. `rivals` includes that label, so it must equal 1.
MOVE_POINTER = """
has_lead = lead > 0 and winner_tally >= lead and (rivals == 1 or ignores_rivals)
ended = ended or (active == 1 and (stopped > 0 or has_lead))
row = next_row + int(ended)*(exit_row - next_row)
entry = i*n_entries + row
finished = row == n_rows
active = 0
winner_tally = 0
rivals = 0
stopped = 0
"""


def count_segments(circuit: Circuit, program: Program) -> int:
    """Return the longest possible trial in units of a cycle. With a `Wait`, it includes the step after the last row."""
    waits = [program.rows[index].duration_ms for index in program.find_rows(Action.WAIT)]
    wait_steps = sum(round(np.max(duration_ms) / circuit.dt_ms) + 1 for duration_ms in waits)
    if wait_steps >= UNLIMITED_LENGTH:
        raise InputError(f"The Wait steps take {wait_steps:,} time steps, above {UNLIMITED_LENGTH:,}. Split the run.")
    segment_count = len(program.rows) - len(waits) + (wait_steps // circuit.cycle_steps + 1 if waits else 0)
    if (step_count := segment_count * circuit.cycle_steps) > MAX_TIME_STEPS:
        raise InputError(f"A trial takes {step_count:,} time steps, above {MAX_TIME_STEPS:,}. Split the run.")
    return segment_count


def add_controller(spec: NetworkSpec, circuit: Circuit, program: Program, seed: int) -> brian2.NeuronGroup:
    """Add the groups "program" and "controller", and the monitor of the pointer."""
    can_pause = isinstance(spec, pausing.PausableSpec)
    columns = COLUMNS | (pausing.COLUMNS if can_pause else {})
    columns |= PLASTICITY_COLUMNS if program.plasticity.is_used else {}
    gates = "".join(
        f"{name} : {variable_type}\ntable_{name} : {variable_type} (linked)\n"
        for name, variable_type in columns.items()
    )
    controller = spec.add_group("controller", 1, EQUATIONS + gates + (pausing.PACEMAKER if can_pause else ""))
    table = _add_program_table(spec, circuit, program, columns)
    for name in columns:
        setattr(controller, f"table_{name}", brian2.linked_var(table, name, index="entry"))
    spec.fill_noise_keys(controller, seed)
    run_at_cycle_start(spec, controller, Stage.MOVE_POINTER, MOVE_POINTER)
    read_row = "".join(f"{name} = table_{name}\n" for name in columns) + "ended = ended and not restart"
    run_at_cycle_start(spec, controller, Stage.READ_ROW, read_row + (pausing.START_ROW if can_pause else ""))
    if can_pause:
        _add_pacemaker(spec, controller)
    else:
        record_each_cycle(spec, controller, "row", "pointer")
    spec.finished = ("controller", "finished")
    return controller


def _add_pacemaker(spec: NetworkSpec, controller: brian2.NeuronGroup) -> None:
    """Advance the phase in each time step, and log the start of each row as an event of that row's unit."""
    spec.fill(controller, "starting", [True])
    controller.run_regularly(pausing.ADVANCE, when="end", name="pacemaker")
    entry_count = spec.namespace["n_entries"]
    log = spec.add_group("row_log", entry_count, ROW_LOG, events={"row_start": "starting and row == unit"})
    spec.link_variables(log, controller, "row")
    spec.fill(log, "unit", np.arange(entry_count))
    spec.add(brian2.EventMonitor(log, "row_start", name="pointer"))


def add_tally(spec: NetworkSpec, controller: brian2.NeuronGroup, ensembles: brian2.NeuronGroup) -> None:
    """Add the synapses by which the index ensembles' win counts end a `Repeat`, without an argmax."""
    synapses = spec.add_projection("tally_to_controller", ensembles, controller)
    count_winners = """
    active_post += int(written_pre > 0)
    winner_tally_post += int(written_pre >= write_spikes)*(tally_pre + 1)
    stopped_post += int(written_pre >= write_spikes and unit_pre == stop_post)
    """
    count_rivals = "rivals_post += int(tally_pre + int(written_pre >= write_spikes) > winner_tally_post - lead_post)"
    run_at_cycle_start(spec, synapses, Stage.COUNT_WINNERS, count_winners)
    run_at_cycle_start(spec, synapses, Stage.COUNT_RIVALS, count_rivals)
    tally = "tally_pre += int(written_pre >= write_spikes and active_post == 1 and lead_post > 0)"
    run_at_cycle_start(spec, synapses, Stage.TALLY, tally)


def _add_program_table(
    spec: NetworkSpec, circuit: Circuit, program: Program, columns: dict[str, str]
) -> brian2.NeuronGroup:
    """Add the group "program": the program's rows, padded with idle rows for finished trials."""
    equations = "\n".join(f"{name} : {variable_type} (constant)" for name, variable_type in columns.items())
    table = spec.add_group("program", spec.namespace["n_entries"], equations)
    min_temperature = compute_min_temperature(circuit, program)
    get_columns, row_count = itemgetter(*columns), len(program.rows)
    rows = [get_columns(_compute_table_row(circuit, program, index, min_temperature)) for index in range(row_count + 1)]
    rows += rows[-1:] * (spec.count_units(table) - len(rows))
    for name, values in zip(columns, zip(*rows, strict=True), strict=True):
        if any(isinstance(value, np.ndarray) and value.ndim for value in values):
            spec.fill_per_trial(table, name, partial(_stack_column, values))
        else:
            spec.fill(table, name, values)
    return table


def _stack_column(values: Sequence[np.ndarray], trials: np.ndarray) -> np.ndarray:
    return np.stack([select_trials(value, trials) for value in values], axis=1)


def _compute_table_row(circuit: Circuit, program: Program, row_index: int, min_temperature: float) -> dict[str, Any]:
    row_count = len(program.rows)
    row = program.rows[row_index] if row_index < row_count else Row(step=NONE)
    next_row = min(row_index + 1, row_count)
    # The top-down synapses open at time step `opening`. A full write takes `spikes`, and at most `capacity` transmit.
    opening, spikes, capacity = circuit.phases["write"].start, float(circuit.write_spikes), float(circuit.write_spikes)
    if row.action is Action.ATTEND:
        opening, capacity = circuit.attention_steps.start, UNLIMITED_CAPACITY
        spikes = circuit.count_attention_spikes(circuit.attention_cells or 0)
    uses_logits = row.action in (Action.SAMPLE, Action.ATTEND)
    is_wait = row.action is Action.WAIT
    length = np.maximum(np.rint(row.duration_ms / circuit.dt_ms), 1) if is_wait else circuit.cycle_steps
    return vars(row) | {
        "length": length if row_index < row_count else UNLIMITED_LENGTH,
        "waiting": is_wait or row_index >= row_count,
        "reading": row.action is Action.READ,
        "resets_stopwatch": row_index in program.timed_rows,
        "uses_stopwatch": row.since != NONE,
        "retention": row.retention ** (1 / length),
        "quantum": row.beta * (1 - circuit.lesion_top_down) * (row.action is not Action.CONTEXT) / spikes,
        "context_gain": row.beta * (row.action is Action.CONTEXT),
        "latching": row.layer if row.action is Action.LATCH else NONE,
        "teaching": row.layer if row.action is Action.ASSOCIATE else NONE,
        "opening": opening,
        "capacity": capacity,
        "attending": row.action is Action.ATTEND,
        "evolving": row.action is Action.EVOLVE,
        "racing": row.is_overt,
        "storing": row.action is Action.STORE,
        "keep": not row.clear,
        "domain": row.domain % len(program.members),
        "querying": row.action.has_winner or row.action is Action.ATTEND,
        "gain": 1 / np.maximum(row.temperature, min_temperature) if uses_logits else 0.0,
        "next_row": np.where(row.is_at_limit, row.exit, next_row),
        "exit_row": next_row if row.exit == NONE else row.exit,
    }
