"""Loads and runs protocols. Built-in and user-defined protocols have the same interface."""

import importlib
import importlib.util
import inspect
import io
import math
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from snn_tb._utils import cache, storage, validation
from snn_tb._utils.overwriting import select_paths
from snn_tb._utils.progress import Progress, ignore_progress
from snn_tb._utils.settings import Settings
from snn_tb.data.run import Run
from snn_tb.errors import InputError, make_unknown_name_error
from snn_tb.experiments import intervention_files
from snn_tb.experiments.caching import compute_call_key
from snn_tb.experiments.command_line import format_command
from snn_tb.experiments.result import RUN_FILE, Result
from snn_tb.io.loading import load_model
from snn_tb.io.tables.dataframes import TableLike, get_display_path, provide_path
from snn_tb.io.tables.source import Source
from snn_tb.measures import intervals
from snn_tb.measures.fidelity import summarize_fidelity
from snn_tb.network.circuits import AnyCircuit, CircuitLike, describe_circuit_options, load_circuit
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.network.simulation import create_program, reject_interventions, require_backend, simulate
from snn_tb.theory.interventions import Intervention, validate_interventions
from snn_tb.theory.model import Model
from snn_tb.theory.program import Action
from snn_tb.theory.steps import Step, validate_steps

MAX_STATE_TRIALS = 64
CORTICAL_STATE_INTERVAL_MS = 10
REPLICATE_COUNT = 4


@dataclass(frozen=True)
class Experiment:
    """The options that all protocols share. It is the first argument of a protocol's `run`.

    Attributes
    ----------
    trials
        The number of trials per condition.
    seed
        The random seed.
    backend
        The name of the backend, as for `simulate`.
    circuit
        The parameters of the spiking network.
    progress
        The callback that creates progress bars.
    columns
        For each expected column of the data file, its name in that file.
    time_unit
        The unit of the times in the data file: "s", "ms" or "us". By default it is inferred.
    workers
        The number of CPU cores that a simulation may use; by default all.
    outside_network
        The protocol's `OUTSIDE_NETWORK`, which is saved with the run for its reports.
    interventions
        The interventions that `simulate` and `measure` apply to every spiking simulation.
    """

    trials: int
    seed: int
    backend: str
    circuit: AnyCircuit
    progress: Progress = ignore_progress
    columns: Mapping[str, str] = field(default_factory=dict)
    time_unit: str | None = None
    workers: int | None = None
    outside_network: str = ""
    interventions: tuple[Intervention, ...] = ()

    def source(self, data: Path) -> Source:
        """Create the table reader for a data file.

        Parameters
        ----------
        data
            The path of the file.

        Returns
        -------
        Source
            A reader with this experiment's `columns` and `time_unit`.

        Raises
        ------
        InputError
            If `time_unit` is unknown.
        """
        return Source(data, self.columns, self.time_unit)

    @property
    def quiet(self) -> "Experiment":
        """A copy without progress bars."""
        return replace(self, progress=ignore_progress)

    @property
    def replicates(self) -> list["Experiment"]:
        """Copies on the backend "exact" with other seeds, whose spread gives the margins of a sampled value."""
        return [replace(self.quiet, backend="exact", seed=self.seed + 2 + index) for index in range(REPLICATE_COUNT)]

    @property
    def is_cortical(self) -> bool:
        """Whether the circuit belongs to the self-paced cortical family."""
        return not isinstance(self.circuit, Circuit)

    @property
    def clocked_circuit(self) -> Circuit:
        """The circuit, for a protocol that needs the settings of the clocked family. Raises `InputError` otherwise."""
        if not isinstance(self.circuit, Circuit):
            raise InputError("This protocol needs a clocked circuit, such as 'regular', and not 'cortical'.")
        return self.circuit

    def with_cycle(self, cycle_ms: float) -> "Experiment":
        """Return a copy with another cycle duration, obtained by changing the duration of the race phase.

        Parameters
        ----------
        cycle_ms
            The duration of a cycle in ms. It is rounded to the nearest time step.

        Returns
        -------
        Experiment
            A copy whose circuit has the new `race_ms`.

        Raises
        ------
        InputError
            If the resulting `race_ms` is out of bounds, or the circuit is cortical.
        """
        if self.is_cortical:
            raise InputError(f"The cortical circuit is self-paced, so its cycle cannot be set to {cycle_ms:g} ms.")
        circuit = self.clocked_circuit
        steps = round(cycle_ms / circuit.dt_ms) - circuit.cycle_steps + len(circuit.phases["race"])
        return replace(self, circuit=circuit.replace(race_ms=steps * circuit.dt_ms))

    @property
    def cycle_s(self) -> float:
        """The nominal duration of a cycle in seconds, which also sets the time scale of the exact model."""
        return self.circuit.cycle_ms / 1000

    @property
    def spiking(self) -> bool:
        """Whether the backend simulates spikes, as all but "exact" do."""
        return self.backend != "exact"

    @property
    def layers(self) -> list[str]:
        """The `record` argument of `simulate` for rasters and heat maps of every layer."""
        has_rate_units = isinstance(self.circuit, Circuit) and self.circuit.representation == "rate"
        return ["rate" if has_rate_units else "representation", "interneurons"] if self.spiking else []

    def learned(self, learn: Callable[..., Model], *numbers: float) -> Model:
        """Return `learn(progress, *numbers)`, from the disk cache if its inputs are unchanged.

        The cache key holds `numbers`, the source of snn-tb and its protocols, and the source and global data of the
        function's module. A closure, method or `partial` has additional state, so its result is never cached.

        Parameters
        ----------
        learn
            The function that trains the model. It must not read files.
        *numbers
            Its arguments after `progress`.

        Returns
        -------
        Model
            The trained model.

        Raises
        ------
        InputError
            If one of `numbers` is not an int or a float.
        """
        if (key := compute_call_key("learned", learn, numbers)) is None:
            return learn(self.progress, *numbers)

        def learn_and_serialize() -> bytes:
            return bytes(learn(self.progress, *numbers).to_dataset().to_netcdf(engine="h5netcdf"))

        content = cache.get_or_compute(key, learn_and_serialize)
        return Model.from_dataset(xr.load_dataset(io.BytesIO(content), engine="h5netcdf"))

    def simulate(self, model: Model, steps: Iterable[Step], trials: int | None = None, **options: Any) -> Run:
        """Call `snn_tb.simulate` with this experiment's seed, backend, circuit, workers and progress bar.

        Parameters
        ----------
        model, steps, trials
            As for `snn_tb.simulate`. `trials` does not default to this experiment's `trials`.
        **options
            Other arguments of `snn_tb.simulate`. They take precedence over this experiment's values, except that
            `interventions` are appended to this experiment's.

        Returns
        -------
        Run
            The result of the simulation.

        Raises
        ------
        InputError, BackendError, SimulationError
            As for `snn_tb.simulate`.
        """
        options = {name: getattr(self, name) for name in ("seed", "backend", "circuit", "workers")} | options
        # A protocol's simulations of the exact model are references, and stay unperturbed.
        shared = () if options["backend"] == "exact" else self.interventions
        options["interventions"] = shared + validate_interventions(options.get("interventions"))
        program = create_program(model, steps, trials, options["interventions"])
        progress = self.progress("Simulating", program.trials)
        return simulate(model, program.steps, program.trials, **options, progress=progress)

    @property
    def states(self) -> dict[str, Any]:
        """The options of `simulate` that record q at the start of each cycle, in at most the first 64 trials."""
        trials = range(min(self.trials, MAX_STATE_TRIALS))
        interval_ms = CORTICAL_STATE_INTERVAL_MS if self.is_cortical else self.circuit.cycle_ms
        return {"record": "q", "record_every_ms": interval_ms, "record_trials": trials} if self.spiking else {}

    def conditions(self, **levels: Iterable[Any]) -> pd.DataFrame:
        """Build the trial table of a full factorial design.

        Parameters
        ----------
        **levels
            The levels of each factor. The last factor changes fastest.

        Returns
        -------
        pandas.DataFrame
            A column per factor, and `trials` consecutive rows for each combination of levels.
        """
        combinations = pd.MultiIndex.from_product([list(values) for values in levels.values()], names=list(levels))
        return combinations.repeat(self.trials).to_frame(index=False)

    def measure(
        self,
        model: Model,
        steps: Iterable[Step],
        measure: Callable[[Run], Any],
        conditions: pd.DataFrame | None = None,
        **options: Any,
    ) -> tuple[Run, pd.DataFrame]:
        """Apply a measure to a simulation, and to the same number of trials of the exact model.

        Parameters
        ----------
        model, steps
            As for `snn_tb.simulate`.
        measure
            A function of a run. With `conditions` it returns a value per trial, and these are averaged within each
            condition. Without `conditions` it returns numbers by name, or values per trial from
            `intervals.stack_trials`, which are averaged by name.
        conditions
            A row per trial. Its columns are added to the run's trials.
        **options
            Other arguments of `snn_tb.simulate`. `trials` defaults to the length of `conditions`, or else to this
            experiment's `trials`. The backend "exact" rejects `interventions`, and ignores the others.

        Returns
        -------
        run : Run
            The simulation on this experiment's backend.
        table : pandas.DataFrame
            The columns "sampled" (from `run`) and "exact", the half-widths "sampled_margin" and "exact_margin" of
            their 95 % confidence intervals, and the number of trials "n" of "sampled". With values per trial, each
            margin is computed from its own run. Otherwise both are from `replicates` of the exact model.
            "exact_margin" is 0 only if no step is a `Sample`. A margin is NaN if there are too few values.

        Raises
        ------
        InputError, BackendError, SimulationError
            As for `snn_tb.simulate`.
        """
        steps = validate_steps(steps)
        trials = options.pop("trials", self.trials if conditions is None else len(conditions))
        options = options if self.spiking else {"interventions": options.get("interventions")}
        run = self.simulate(model, steps, trials, **options)
        sampled, is_random = pd.Series(measure(run), dtype=float), run.program.has_action(Action.SAMPLE)

        def measure_exact_model(seed: int) -> pd.Series:
            return pd.Series(measure(simulate(model, steps, trials, seed, "exact")), dtype=float)

        exact = measure_exact_model(self.seed + 1)
        if conditions is None:
            replicates = [measure_exact_model(replicate.seed) for replicate in self.replicates if is_random]
            table = intervals.build_table(sampled, exact, replicates, len(run.trials))
        else:
            groups, run = [conditions[column] for column in conditions], run.with_trial_columns(**conditions)
            table = intervals.build_condition_table(sampled, exact, groups)
        return run, table if is_random else table.assign(exact_margin=0.0)


@dataclass(frozen=True)
class Protocol:
    """A module with a function `run(experiment, settings)`, and optionally `Settings`, `TRIALS` and `MOST_TRIALS`.

    If `run` also has a parameter `model` or `data`, the protocol accepts `--model` or `--data`.
    """

    name: str
    module: ModuleType

    @property
    def about(self) -> str:
        """The module's docstring, on one line."""
        return " ".join((self.module.__doc__ or "").split())

    @property
    def settings(self) -> type[Settings]:
        """The class that declares the protocol's settings for `--set`."""
        return getattr(self.module, "Settings", Settings)

    @property
    def trials(self) -> int:
        """The default of `--trials`."""
        return getattr(self.module, "TRIALS", 1000)

    @property
    def max_trials(self) -> int:
        """The maximum of `--trials`. A protocol allocates its inputs before `simulate` can check the memory."""
        return getattr(self.module, "MOST_TRIALS", 10_000_000)

    @property
    def circuit_families(self) -> tuple[str, ...]:
        """The optional `CIRCUIT_FAMILIES`. Without it, a built-in protocol is clocked, and a user's runs on both."""
        is_builtin = self.module.__name__.startswith("snn_tb.protocols.")
        return getattr(self.module, "CIRCUIT_FAMILIES", ("clocked",) if is_builtin else ("clocked", "cortical"))

    @property
    def outside_network(self) -> str:
        """The optional text `OUTSIDE_NETWORK`: the values that the protocol sets or computes outside the network."""
        return getattr(self.module, "OUTSIDE_NETWORK", "")

    def accepts_option(self, option: str) -> bool:
        """Return whether the protocol's `run` has the parameter `option`, which is "model" or "data"."""
        return option in inspect.signature(self.module.run).parameters


def list_protocols() -> list[str]:
    """Return the names of the built-in protocols."""
    modules = pkgutil.iter_modules(importlib.import_module("snn_tb.protocols").__path__)
    return [module.name.replace("_", "-") for module in modules if not module.name.startswith("_")]


def load_protocol(name: storage.PathLike) -> Protocol:
    """Import a built-in protocol by name, or execute a user's protocol file by path."""
    if name in list_protocols():
        return Protocol(str(name), importlib.import_module(f"snn_tb.protocols.{str(name).replace('-', '_')}"))
    path = Path(name)
    spec = importlib.util.spec_from_file_location(f"snn_tb_protocol_{path.stem}", path)
    if spec is None or not path.is_file():
        raise make_unknown_name_error("protocol or Python file", str(name), list_protocols())
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # The loader is bypassed: its cached bytecode would hide an edit of the same size within the same second.
    exec(compile(path.read_bytes(), path.absolute(), "exec"), vars(module))
    if not callable(getattr(module, "run", None)):
        raise InputError(f"{path} is not a protocol: it needs a function run(experiment, settings).")
    return Protocol(path.stem, module)


def run_protocol(
    protocol: storage.PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    model: Model | storage.PathLike | None = None,
    data: TableLike | None = None,
    interventions: intervention_files.InterventionsLike = None,
    **options: Any,
) -> Result:
    """Run a protocol as `snn-tb run` does, without saving the result.

    Parameters
    ----------
    protocol
        The name of a built-in protocol, or the path of a Python file.
    settings
        Settings of the protocol and of the circuit, by name. A name such as "interventions.0.amplitude" sets an
        argument of one of `interventions`.
    model
        A model, or the path of a saved model or run, for a protocol that accepts one.
    data
        A path or a DataFrame, for a protocol that accepts data.
    interventions
        Interventions for every spiking simulation of the protocol, or the path of a TOML file or saved run with them.
    **options
        `trials` (by default the protocol's), `seed` (0), `backend` ("cpu"), `circuit` ("regular"), `progress`,
        `workers`, `columns` and `time_unit`. See `Experiment`. `circuit` may also be a name or a TOML file.

    Returns
    -------
    Result
        The protocol's result, with the fidelity, main parameters and timing of the run added to its summary.

    Raises
    ------
    InputError
        If the protocol, a setting, an option or an input file is not valid.
    BackendError
        If the backend is not available.
    """
    definition = load_protocol(protocol)
    settings, overrides = intervention_files.split_settings(settings or {})
    loaded_interventions = intervention_files.load_interventions(interventions, overrides)
    experiment, protocol_settings = prepare_experiment(definition, settings, **options)
    experiment = replace(experiment, interventions=loaded_interventions)
    if not experiment.spiking:
        reject_interventions(loaded_interventions)
    with nullcontext() if data is None else provide_path(data) as path:
        files: dict[str, Any] = {
            name: value for name, value in {"model": model, "data": path}.items() if value is not None
        }
        result = definition.module.run(experiment, protocol_settings, **load_inputs(definition, files))
    files |= {} if data is None else {"data": get_display_path(data)}
    if not isinstance(result, Result):
        raise InputError(f"Protocol {definition.name!r} must return a snn_tb.Result, not a {type(result).__name__}.")
    if result.run.interventions[: len(loaded_interventions)] != loaded_interventions:
        raise InputError(
            f"Protocol {definition.name!r} did not apply the interventions. Call experiment.simulate in it."
        )
    if loaded_interventions:
        files["interventions"] = interventions if select_paths(interventions) else RUN_FILE
    run = attach_provenance(result.run, protocol, experiment, protocol_settings, files, overrides)
    summary = {name: run.parameters[name] for name in ("protocol", "settings")} | to_json_value(result.summary)
    summary |= summarize_fidelity(run) | _summarize_parameters(run)
    inputs = (*result.inputs, *select_paths(model, data, interventions, options.get("circuit")))
    return replace(result, run=run, summary=summary, about=result.about or definition.about, inputs=inputs)


def prepare_experiment(
    protocol: Protocol,
    settings: Mapping[str, Any] | None,
    trials: int | None = None,
    seed: int = 0,
    backend: str = "cpu",
    circuit: CircuitLike = "regular",
    progress: Progress = ignore_progress,
    columns: Mapping[str, str] | None = None,
    time_unit: str | None = None,
    workers: int | None = None,
) -> tuple[Experiment, Settings]:
    """Validate the settings and options of `run_protocol`, and return the two arguments of the protocol's `run`."""
    circuit, fields = load_circuit(circuit), protocol.settings.model_fields
    defaults = {} if isinstance(circuit, Circuit) else dict(getattr(protocol.module, "CORTICAL_DEFAULTS", {}))
    default_trials, settings = defaults.pop("trials", protocol.trials), defaults | dict(settings or {})
    circuit_settings = {name: value for name, value in settings.items() if name not in fields}
    if (family := getattr(circuit, "family", "clocked")) not in protocol.circuit_families:
        names = [name for name in list_protocols() if family in load_protocol(name).circuit_families]
        raise InputError(
            f"Protocol {protocol.name!r} does not run on a {family} circuit. These do: {', '.join(names)}."
        )
    if unknown_names := [name for name in circuit_settings if name not in type(circuit).model_fields]:
        raise make_unknown_name_error("setting", unknown_names[0], [*fields, *type(circuit).model_fields])
    protocol_settings = protocol.settings(**{name: value for name, value in settings.items() if name in fields})
    require_backend(backend)
    trials = default_trials if trials is None else trials
    trials = validation.validate_integer("trials", trials, 1, protocol.max_trials)
    seed = validation.validate_integer("seed", seed, 0)
    circuit = circuit.replace(**circuit_settings)
    experiment = Experiment(trials, seed, backend, circuit, progress, columns or {}, time_unit, workers)
    return replace(experiment, outside_network=protocol.outside_network), protocol_settings


def attach_provenance(
    run: Run,
    protocol: storage.PathLike,
    experiment: Experiment,
    settings: Settings,
    files: dict[str, Any],
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Return a copy of `run` whose parameters include the protocol, its settings and the command that repeats it.

    `overrides` are the settings that changed the experiment's interventions.
    """
    options = get_command_options(experiment, settings, files)
    options["set"] |= {name: tuple(value) if np.ndim(value) else value for name, value in (overrides or {}).items()}
    command = format_command("run", protocol, **options)
    provenance: dict[str, Any] = {"protocol": Path(protocol).stem, "settings": settings.model_dump(mode="json")}
    provenance |= {"outside_network": experiment.outside_network, "command": command}
    provenance |= {intervention_files.GIVEN_COUNT: len(experiment.interventions)} if run.interventions else {}
    return replace(run, parameters=run.parameters | provenance)


def to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types. A table is nested by column and then by index level. NaN and inf become None."""
    if isinstance(value, pd.Series) and value.index.nlevels > 1:
        value = {key: part.droplevel(0) for key, part in value.groupby(level=0, sort=False)}
    if isinstance(value, Mapping | pd.DataFrame | pd.Series):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(to_json_value, value)]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def load_inputs(protocol: Protocol, files: dict[str, Any]) -> dict[str, Any]:
    """Convert the "model" and "data" in `files` to keyword arguments of the protocol's `run`."""
    if unsupported_options := [option for option in files if not protocol.accepts_option(option)]:
        raise InputError(f"Protocol {protocol.name!r} takes no --{unsupported_options[0]}. Omit the option.")
    loaders = {"model": lambda model: model if isinstance(model, Model) else load_model(model), "data": Path}
    return {option: loaders[option](value) for option, value in files.items()}  # type: ignore[operator]


def _summarize_parameters(run: Run) -> dict[str, Any]:
    summary = {"trials": len(run.trials), "seed": run.parameters["seed"], "backend": run.parameters["backend"]}
    if circuit := run.parameters.get("circuit"):
        summary |= {"representation": circuit.get("representation", "cortical")}
        summary |= {"representation_cells": circuit["representation_cells"]}
        summary |= {name: value for name, value in run.parameters.items() if name == "logit_noise"}
    return summary | {"timing": run.timing}


def get_command_options(experiment: Experiment, settings: Settings, files: dict[str, Any]) -> dict[str, Any]:
    """Return the options for `format_command` that repeat a run. "set" holds every non-default setting."""
    options = {name: getattr(experiment, name) for name in ("trials", "seed", "backend")}
    options |= {name: RUN_FILE if isinstance(value, Model) else value for name, value in files.items()}
    circuit_name, circuit_settings = describe_circuit_options(experiment.circuit)
    # On the cortical circuit, a value that equals its declared default may override one of `CORTICAL_DEFAULTS`.
    changed = settings.model_dump(exclude_unset=True, exclude_defaults=not experiment.is_cortical)
    options["circuit"], assignments = circuit_name, changed | circuit_settings
    return options | {"column": experiment.columns, "time_unit": experiment.time_unit or None, "set": assignments}
