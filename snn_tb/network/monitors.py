"""What is recorded on request, and how much memory it will take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import brian2
import numpy as np

from snn_tb._utils import validation
from snn_tb.backends.monitors import MONITOR_TYPES, get_recorded_units, list_recorded_variables
from snn_tb.backends.network_spec import Address, NetworkSpec
from snn_tb.errors import InputError, make_unknown_name_error
from snn_tb.network.family import LFP, CircuitFamily, Probe

BYTES_PER_SPIKE = 12
ALL_VARIABLES, SPIKES_SUFFIX = "*", ".spikes"


@dataclass(frozen=True)
class RecordingRequest:
    """Layers and variables to record, for some trials (None: all), at an interval in time steps."""

    names: Sequence[str]
    trials: np.ndarray | None
    interval_steps: int
    cells: Mapping[str, np.ndarray]
    """The cells to record, by the name of a variable or of its layer, by `ALL_VARIABLES`, or by "LAYER.spikes"."""


class MonitorLabel(NamedTuple):
    """The name of something recorded, and its number of units."""

    name: str
    size: int
    cells: np.ndarray | None = None
    """The numbers of the recorded cells, for a requested variable or for the spikes of chosen cells."""


def add_probes(spec: NetworkSpec, family: CircuitFamily, request: RecordingRequest) -> dict[str, Probe]:
    """Add the objects that measure requested variables which the network does not compute, and return them by name."""
    return {name: probe for name in dict.fromkeys(request.names) if (probe := family.add_probe(spec, name))}


def add_monitors(
    spec: NetworkSpec, family: CircuitFamily, request: RecordingRequest, probes: Mapping[str, Probe]
) -> tuple[list[brian2.BrianObject], dict[str, MonitorLabel]]:
    """Add the requested monitors, and restrict them and the user's own to the requested trials.

    Returns
    -------
    monitors : list
        The requested monitors and the user's own.
    labels : dict
        The label of each requested state monitor and of each spike monitor of chosen cells, by the monitor's name.
    """
    groups = {member.name: member for member in spec.network.objects if hasattr(member, "events")}
    layers = [name for name, group in groups.items() if "spike" in group.events]
    spike_monitors = [member for member in spec.network.objects if isinstance(member, brian2.SpikeMonitor)]
    recorded = {m.source.name for m in spike_monitors if m.name not in family.decoding_monitors} | {"index"}
    variables, labels, cells = {}, {}, dict(request.cells)
    for name in dict.fromkeys(request.names):
        group, _, variable = family.variables.get(name, name).partition(".")
        if name in probes:
            variables[name] = probes[name]
        elif name in layers:
            if name not in recorded:
                suffix = "recording" if f"{name}_spikes" in family.decoding_monitors else "spikes"
                monitor = spec.add(brian2.SpikeMonitor(groups[name], name=f"{name}_{suffix}"))
                if (key := name + SPIKES_SUFFIX) in cells:
                    listed, size = cells.pop(key).tolist(), spec.count_units(groups[name])
                    selected = np.unique(validation.validate_indices(f"record_cells for {key!r}", listed, size))
                    labels[monitor.name] = MonitorLabel(name, len(selected), selected)
        elif name in family.missing_layer_remedies:
            raise InputError(family.missing_layer_remedies[name])
        elif group not in groups or not variable:
            valid_names = [*sorted(layers), *family.variables, LFP]
            raise make_unknown_name_error("layer or variable to record", name, valid_names)
        elif variable not in groups[group].variables:
            raise make_unknown_name_error(f"variable of {group}", variable, sorted(groups[group].equations.names))
        else:
            label = name if group in layers else _get_short_name(family, name)
            variables[label] = Probe(groups[group], variable, np.arange(spec.count_units(groups[group])))
    labels |= _add_state_monitors(spec, replace(request, cells=cells), variables)
    monitors = [
        member
        for member in spec.network.sorted_objects
        if isinstance(member, MONITOR_TYPES) and member.name not in family.decoding_monitors
    ]
    if request.trials is not None:
        spec.recorded_trials = {monitor.name: request.trials for monitor in monitors}
    return monitors, labels


def _add_state_monitors(
    spec: NetworkSpec, request: RecordingRequest, variables: Mapping[str, Probe]
) -> dict[str, MonitorLabel]:
    """Record each of `variables` in the requested cells. Return the labels by the monitors' names."""
    keys = {name: (name, name.partition(".")[0], ALL_VARIABLES) for name in variables if name != LFP}
    valid_keys = {key for options in keys.values() for key in options}
    if unused_keys := [key for key in request.cells if key not in valid_keys]:
        if not keys:
            raise InputError("record_cells needs a variable of cells in `record`, such as 'index.v'.")
        raise make_unknown_name_error("name in record_cells", unused_keys[0], sorted(valid_keys - {ALL_VARIABLES}))
    labels, interval = {}, request.interval_steps * spec.dt
    for name, (group, variable, units) in variables.items():
        cells = np.arange(len(units))
        if listed := [request.cells[key] for key in keys.get(name, ()) if key in request.cells]:
            cells = validation.validate_indices(f"record_cells for {name!r}", listed[0].tolist(), len(units))
        record = np.add.outer(np.arange(spec.layout.copies) * spec.count_units(group), units[cells]).ravel()
        monitor = brian2.StateMonitor(group, variable, record, interval, name=f"{name.replace('.', '_')}_trace")
        labels[spec.add(monitor).name] = MonitorLabel(name, len(cells), cells)
    return labels


def _get_short_name(family: CircuitFamily, name: str) -> str:
    return {full: short for short, full in family.variables.items()}.get(name, name)


def estimate_trial_bytes(
    spec: NetworkSpec, family: CircuitFamily, monitor: brian2.BrianObject, label: MonitorLabel | None
) -> float:
    """Return a high estimate of what `monitor` holds for one trial."""
    duration_s = family.estimate_duration_s(spec)
    value_bytes = [np.dtype(monitor.variables[name].dtype).itemsize for name in list_recorded_variables(monitor)]
    if isinstance(monitor, brian2.EventMonitor):
        cell_count = label.size if label else spec.count_units(monitor.source)
        rate_hz = family.estimate_spike_rate_hz(monitor.source.name, cell_count)
        return rate_hz * duration_s * (BYTES_PER_SPIKE * (1 + len(value_bytes)) + sum(value_bytes))
    return duration_s / monitor.clock.dt_ * len(get_recorded_units(monitor)) / spec.layout.copies * sum(value_bytes)


def label_monitors(
    spec: NetworkSpec,
    family: CircuitFamily,
    monitors: Sequence[brian2.BrianObject],
    requested: Mapping[str, MonitorLabel],
) -> dict[str | Address, MonitorLabel]:
    """Return the name in the run of the index spikes, each event monitor, and each variable of a monitor."""
    labels: dict[str | Address, MonitorLabel] = {
        name
        if isinstance(spec.network[name], brian2.EventMonitor)
        else (name, spec.network[name].record_variables[0]): label
        for name, label in requested.items()
    }

    def add_label(key: str | Address, name: str, fallback: str, size: int) -> None:
        is_taken = any(label.name == name for label in labels.values())
        labels[key] = MonitorLabel(fallback if is_taken else name, size)

    for monitor in [spec.network["index_spikes"], *monitors]:
        group, size = monitor.source.name, spec.count_units(monitor.source)
        if monitor.name in requested:
            continue
        if isinstance(monitor, brian2.EventMonitor):
            add_label(monitor.name, group if monitor.event == "spike" else monitor.name, monitor.name, size)
        owner = group if isinstance(monitor, brian2.StateMonitor) else monitor.name
        for variable in list_recorded_variables(monitor):
            name = _get_short_name(family, f"{owner}.{variable}")
            add_label((monitor.name, variable), name, f"{monitor.name}.{variable}", size)
    return labels
