"""The pacemaker of a program with `Wait`: it pauses, so each trial has its own phase, and cycles start on an event.

Without a `Wait`, all trials share a phase that is a function of time, and cycles start on a slower clock.
"""

from typing import Any

import brian2
import numpy as np
from brian2.groups.neurongroup import Thresholder
from brian2.synapses.synapses import SynapticPathway

from snn_tb.backends.network_spec import NetworkSpec

PHASE = "phase = timestep(t, dt) % cycle_steps : integer (shared)"
"""The time step within the cycle. Counting steps keeps the gates exact however long a trial is."""

PACEMAKER = """
phase : integer  # 0 throughout a Wait
elapsed : integer
stopwatch : integer  # the time steps since the last row that a Wait refers to
starting : boolean
"""

COLUMNS = {
    "length": "integer",
    "waiting": "boolean",
    "reading": "boolean",
    "resets_stopwatch": "boolean",
    "uses_stopwatch": "boolean",
    "retention": "1",
}

START_ROW = """
stopwatch *= int(not resets_stopwatch)
length -= int(uses_stopwatch)*stopwatch
"""

ADVANCE = """
stopwatch += 1
starting = elapsed + 1 >= length
elapsed = int(not starting)*(elapsed + 1)
phase = int(not waiting)*elapsed
"""


class PausableSpec(NetworkSpec):
    """A network whose groups read their phase from the group "controller", which must be added first."""

    def add_group(self, name: str, size: int, equations: str, **options: Any) -> brian2.NeuronGroup:
        """Add a group in which `PHASE`, and all that depends on it, differs between trials."""
        has_phase = PHASE in equations
        equations = equations.replace(PHASE, "phase : integer (linked)").replace("(shared)", "").replace("shared, ", "")
        if name != "controller":
            equations += "\nstarting : boolean (linked)"
        group = super().add_group(name, size, equations, **options)
        if name != "controller":
            self.link_variables(group, self.network["controller"], "starting", *(["phase"] if has_phase else []))
        return group

    def run_at_cycle_start(self, group: brian2.Group, name: str, order: int, code: str) -> None:
        """Schedule `code` before the first time step of each cycle, at `order`, for each unit or synapse of `group`."""
        source = group.source if isinstance(group, brian2.Synapses) else group
        self.add_start_event(source, name)
        if source is group:
            group.run_on_event(name, code, when="before_start", order=order)
        else:
            pathway = SynapticPathway(group, code, "pre", name, delay=0 * self.dt, event=name)
            pathway.when, pathway.order = "before_start", order
            group._pathways.append(pathway)
            group.contained_objects.append(pathway)

    def add_start_event(self, group: brian2.NeuronGroup, event: str) -> None:
        """Add an event at the start of each cycle. Brian2 has no public call that adds one to an existing group."""
        group.events = group.events | {event: "starting"}
        group.variables.add_array(f"_{event}space", size=len(group) + 1, dtype=np.int32)
        group.thresholder[event] = Thresholder(group, "before_start", event)
        group.thresholder[event].order = -100
        group.contained_objects.append(group.thresholder[event])
