"""What each kind of Brian2 monitor records."""

import brian2
import numpy as np

MONITOR_TYPES = brian2.EventMonitor, brian2.StateMonitor, brian2.PopulationRateMonitor


def list_recorded_variables(monitor: brian2.Group) -> list[str]:
    """Return the variables that `monitor` records, without the indices and times of events."""
    if isinstance(monitor, brian2.EventMonitor):
        return sorted(monitor.record_variables - {"i", "t"})
    return ["rate"] if isinstance(monitor, brian2.PopulationRateMonitor) else list(monitor.record_variables)


def get_recorded_units(monitor: brian2.Group) -> np.ndarray:
    """Return the indices of the units that `monitor` records. A population rate counts as one unit."""
    if isinstance(monitor, brian2.StateMonitor):
        return monitor.record
    return np.arange(1 if isinstance(monitor, brian2.PopulationRateMonitor) else len(monitor.source))
