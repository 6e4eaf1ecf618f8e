"""The pacemaker's cycle: phase variables for equations, lookup tables, and the schedule at a cycle's start."""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Any

import brian2
import numpy as np

from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.network.clocked.pausing import PHASE as PHASE
from snn_tb.network.clocked.pausing import PausableSpec
from snn_tb.theory.program import select_trials

END_OF_READ = "phase == normalise_start - 1"

UNITS = {"_ms": brian2.ms, "_hz": brian2.Hz}


class Stage(IntEnum):
    """The execution order of the code that runs between two cycles, before the rest of the time step."""

    CONCLUDE = -20
    RELAY = auto()
    LEARN = auto()
    COUNT_WINNERS = auto()
    COUNT_RIVALS = auto()
    TALLY = auto()
    MOVE_POINTER = auto()
    READ_ROW = auto()
    ADDRESS_TABLES = auto()
    START = auto()
    PRIME = auto()
    RECORD = auto()


def run_at_cycle_start(spec: NetworkSpec, group: brian2.Group, stage: Stage, code: str) -> None:
    """Schedule `code` once per cycle, at `stage`, for each unit or synapse of `group`."""
    name = f"{group.name}_{stage.name.lower()}"
    if isinstance(spec, PausableSpec):
        spec.run_at_cycle_start(group, name, stage, code)
    else:
        group.run_regularly(code, clock=spec.segment_clock, when="before_start", order=stage, name=name)


def compute_padded_length(entry_count: int) -> int:
    """Round a table length up to a power of two, at least 4, so that similar programs share compiled code."""
    return max(4, 1 << (entry_count - 1).bit_length())


def add_table(
    spec: NetworkSpec, name: str, entries: Sequence[np.ndarray], readers: brian2.Group, pointer: str, variable: str
) -> None:
    """Add a lookup table that sets a variable of `readers` in each cycle.

    Parameters
    ----------
    spec
        The network to extend.
    name
        The name of the table's group.
    entries
        For each entry, a value per unit of `readers`, or a row of such values per trial.
    readers
        The group that reads the table. It must declare the integer variable `slot`.
    pointer
        The variable of `readers` that holds the index of the current entry.
    variable
        The linked variable of `readers` that receives the entry's value.
    """
    length, width = compute_padded_length(len(entries)), spec.count_units(readers)
    padded = [entries[entry_index % len(entries)] for entry_index in range(length)]
    table = spec.add_group(name, length * width, "value : 1 (constant)")
    spec.fill_per_trial(table, "value", lambda trials: np.hstack([select_trials(entry, trials, 1) for entry in padded]))
    setattr(readers, variable, brian2.linked_var(table, "value", index="slot"))
    spec.namespace |= {f"{name}_length": length, f"{name}_width": width}
    address = f"slot = (i//{name}_width*{name}_length + {pointer})*{name}_width + i % {name}_width"
    run_at_cycle_start(spec, readers, Stage.ADDRESS_TABLES, address)


def create_namespace(circuit: Circuit) -> dict[str, Any]:
    """Return the circuit's parameters as Brian2 constants: `index_tau_ms = 4` becomes `index_tau = 4*ms`."""
    constants: dict[str, Any] = {}
    parameters = circuit.model_dump(exclude={"dt_ms", "representation", "coincidence"}, exclude_none=True)
    for name, value in parameters.items():
        if name[-3:] in UNITS:
            constants[name[:-3]] = value * UNITS[name[-3:]]
        else:
            constants[name] = float(value)
    constants |= {f"{phase}_start": steps.start for phase, steps in circuit.phases.items()}
    return constants | {"cycle_steps": circuit.cycle_steps, "write_spikes": float(circuit.write_spikes)}


def record_each_cycle(
    spec: NetworkSpec, group: brian2.Group, variable: str, name: str, stage: Stage = Stage.RECORD
) -> None:
    """Add a monitor that samples a variable as each cycle starts."""
    timing = {"clock": spec.segment_clock, "when": "before_start", "order": stage}
    spec.add(brian2.StateMonitor(group, variable, np.arange(len(group)), name=name, **timing))


def record_reads(spec: NetworkSpec, group: brian2.Group, variable: str, name: str, stage: Stage = Stage.RECORD) -> None:
    """Record a variable at the end of each `Read`: by the next sample of the monitor `name`, or else as a final value.

    If the pacemaker pauses, cycles end between samples, so the group `name` + "_latch" holds the value meanwhile.
    """
    if isinstance(spec, PausableSpec):
        equations = f"{variable} : 1\nsource_{variable} : 1 (linked)\nreading : boolean (linked)"
        latch = spec.add_group(f"{name}_latch", spec.count_units(group), equations)
        spec.link_variables(latch, group, variable, prefix="source_")
        spec.link_variables(latch, spec.network["controller"], "reading")
        code = f"{variable} = int(reading)*source_{variable} + int(not reading)*{variable}"
        run_at_cycle_start(spec, latch, Stage.CONCLUDE, code)
        group, stage = latch, Stage.RECORD
    record_each_cycle(spec, group, variable, name, stage)
    spec.final_values.append((group.name, variable))
