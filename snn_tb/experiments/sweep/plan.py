"""Validates the arguments of a sweep, and enumerates its points."""

import itertools
import json
import math
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from snn_tb._utils import hashing
from snn_tb._utils.overwriting import select_paths
from snn_tb.errors import InputError, make_unknown_name_error
from snn_tb.experiments import intervention_files
from snn_tb.experiments.command_line import format_command
from snn_tb.experiments.experiment import list_protocols, load_inputs, load_protocol, prepare_experiment
from snn_tb.experiments.sweep import grid
from snn_tb.experiments.sweep.point import Point
from snn_tb.network.circuits import describe_circuit_options, load_circuit
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.network.cortical.circuit import CorticalCircuit
from snn_tb.network.simulation import BACKENDS, reject_interventions
from snn_tb.theory.model import Model


class SweepPlan:
    """The validated points of a grid, in the order of the table's rows: the last axis changes fastest.

    Parameters
    ----------
    protocol
        The name or file of the protocol.
    axes
        The values of each axis.
    settings
        The fixed settings of the protocol and the circuit.
    options
        The fixed options of `run_protocol`, without those that the user omitted.
    """

    def __init__(
        self, protocol: Any, axes: Mapping[str, Iterable[Any]], settings: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        self.axes = {name: [*map(_to_builtin, values)] for name, values in grid.validate_axes(axes).items()}
        self.settings = {name: _to_builtin(value) for name, value in settings.items()}
        self.options, self.protocol, self.source = dict(options), load_protocol(protocol), str(protocol)
        self.backends = self._get_option_values("backend", "cpu")
        self.interventions = intervention_files.load_interventions(self.options.get("interventions"), {})
        self._validate_names()
        self._hash_inputs()
        self.circuits = {name: load_circuit(name) for name in self._get_option_values("circuit", "regular")}
        self.keys = [point.key for point in self]
        self.levels = {name: self._validate_levels(name) for name in self.axes}

    def __len__(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def __iter__(self) -> Iterator[Point]:
        for values in itertools.product(*self.axes.values()):
            yield self._create_point(dict(zip(self.axes, values, strict=True)))

    def format_command(self, plot_columns: list[str]) -> str:
        """Return the command line that reproduces the table, and the figure of `plot_columns`."""
        axes = {name: grid.format_values(values) for name, values in self.axes.items()}
        options: dict[str, Any] = self.options | ({"model": "MODEL"} if self.model else {})
        if "interventions" in options and not select_paths(options["interventions"]):
            options["interventions"] = "INTERVENTIONS"
        settings, columns = self.settings, options.pop("columns", None)
        if isinstance(circuit := self.options.get("circuit"), Circuit | CorticalCircuit):
            options["circuit"], circuit_settings = describe_circuit_options(circuit)
            settings = circuit_settings | settings
        fixed = {name: grid.format_value(value) for name, value in settings.items() if name not in axes}
        return format_command("sweep", self.source, grid=axes, set=fixed, column=columns, **options, plot=plot_columns)

    def _is_option_axis(self, name: str) -> bool:
        return name in self.axes and name in grid.OPTIONS and name not in self.protocol.settings.model_fields

    def _get_option_values(self, name: str, default: str) -> list[Any]:
        return self.axes[name] if self._is_option_axis(name) else [self.options.get(name, default)]

    def _validate_names(self) -> None:
        valid_names = [
            *self.protocol.settings.model_fields,
            *Circuit.model_fields,
            *CorticalCircuit.model_fields,
            *grid.OPTIONS,
        ]
        for name in self.axes:
            if name not in valid_names and not name.startswith(intervention_files.SETTING_PREFIX):
                raise make_unknown_name_error("grid axis", name, valid_names)
            if name in (self.options if self._is_option_axis(name) else self.settings):
                raise InputError(f"{name} is both on the grid and held fixed. Give it once.")
        if self._is_option_axis("circuit") and not all(isinstance(name, str) for name in self.axes["circuit"]):
            raise InputError("A circuit on the grid must be a name or a TOML file. Its settings can be axes too.")
        if unknown_backends := [backend for backend in self.backends if backend not in BACKENDS]:
            raise make_unknown_name_error("backend", unknown_backends[0], BACKENDS)
        if "exact" in self.backends:
            reject_interventions(self.interventions)

    def _hash_inputs(self) -> None:
        """Set `files` (absolute paths, for the workers), `digests`, and `model` if it is an in-memory one."""
        inputs: dict[str, Any] = {name: self.options[name] for name in ("model", "data") if name in self.options}
        load_inputs(self.protocol, inputs)
        self.model = inputs.pop("model") if isinstance(inputs.get("model"), Model) else None
        if "model" in inputs and Path(inputs["model"]).is_dir():
            inputs["model"] = Path(inputs["model"], "run.nc")
        if self.source not in list_protocols():
            inputs["protocol"] = self.source
        self.files = {name: Path(path).absolute() for name, path in inputs.items()}
        self.digests = {name: hashing.hash_path(path) for name, path in self.files.items()}
        if missing_paths := [inputs[name] for name, digest in self.digests.items() if digest is None]:
            raise InputError(f"There is no file {missing_paths[0]}.")
        if self.model:
            with tempfile.TemporaryDirectory() as directory:
                self.model.save(model_path := Path(directory, "model.nc"))
                self.digests["model"] = hashing.hash_path(model_path)
        if self.interventions:
            tables = [intervention.to_dict() for intervention in self.interventions]
            self.digests["interventions"] = hashing.hash_values([json.dumps(tables)])
        self.digests = {"protocol": self.source} | self.digests | {"code": hashing.hash_source_code()}

    def _create_point(self, coordinates: dict[str, Any]) -> Point:
        options = self.options | {name: value for name, value in coordinates.items() if self._is_option_axis(name)}
        raw = self.settings | {name: value for name, value in coordinates.items() if not self._is_option_axis(name)}
        integers = {name: _parse_integer(options[name]) for name in ("seed", "trials") if name in options}
        circuit = self.circuits[options.get("circuit", "regular")]
        raw, overrides = intervention_files.split_settings(raw)
        try:  # The availability of the real backend is checked on the workers' machines.
            experiment, validated = prepare_experiment(self.protocol, raw, backend="exact", circuit=circuit, **integers)
            changed = intervention_files.load_interventions(self.interventions, overrides)
        except InputError as error:
            raise InputError(f"At {grid.format_point(coordinates)}: {error}") from None
        run_options = {"seed": experiment.seed, "trials": experiment.trials, "backend": options.get("backend", "cpu")}
        run_options |= {"columns": dict(options.get("columns", {})), "time_unit": options.get("time_unit")}
        settings, circuit_settings = validated.model_dump(mode="json"), experiment.circuit.model_dump(mode="json")
        typed_values = coordinates | circuit_settings | run_options | settings
        tables = [intervention.to_dict() for intervention in changed]
        for name in overrides:
            number, argument = intervention_files.parse_setting_name(name, len(tables))
            typed_values[name] = tables[number].get(argument)
        values = {name: typed_values[name] for name in coordinates}
        raw_settings = {name: value for name, value in raw.items() if name in settings}
        inputs: dict[str, Any] = {"interventions": tables} if tables else {}
        inputs |= {"settings": settings, "circuit": circuit_settings, "options": run_options, "contents": self.digests}
        return Point(values, self.source, self.files, self.model, raw_settings, inputs)

    def _validate_levels(self, name: str) -> list[Any]:
        """Return the parsed values of an axis. Reject duplicates such as 1 and 1.0, which would bias a mean."""
        origin = {axis: values[0] for axis, values in self.axes.items()}
        levels = [self._create_point(origin | {name: value}).values[name] for value in self.axes[name]]
        text, count = Counter(map(grid.format_value, levels)).most_common(1)[0]
        if count > 1:
            raise InputError(f"{name}={text} occurs {count} times on the grid. Give it once.")
        return levels


def _to_builtin(value: Any) -> Any:
    """Convert a NumPy value to Python types, and a path to a string."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _parse_integer(value: Any) -> Any:
    """Convert a string of digits to an int. `prepare_experiment` validates all other values."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value
