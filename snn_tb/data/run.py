"""The result of a simulation, with the model, steps and parameters that reproduce it."""

import io
import json
import platform
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache, cached_property
from importlib.metadata import version
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from snn_tb._utils import storage, validation
from snn_tb.data.overview import create_overview_table, create_winner_table
from snn_tb.data.spikes import Spikes
from snn_tb.errors import InputError
from snn_tb.theory.interventions import Intervention, create_intervention
from snn_tb.theory.model import Model
from snn_tb.theory.program import Action, Program
from snn_tb.theory.recruitment import add_episodes
from snn_tb.theory.steps import Step, deserialize_steps, serialize_steps
from snn_tb.theory.weight_changes import apply_changes


class Outcome(IntEnum):
    """The result of a race: one winner, none, several, a normaliser that had not settled, or the trial's timeout."""

    WINNER = 0
    NONE = 1
    SEVERAL = 2
    UNSETTLED = 3
    TIMEOUT = 4


OUTCOMES = [outcome.name.lower() for outcome in Outcome]

SAMPLE_COLUMNS = ["trial", "step", "cycle", "domain", "label", "time_s"]
INTERVENTION_COLUMN = "intervention_{}"


_get_package_version = cache(version)


def get_current_versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that a result depends on."""
    packages = {name: _get_package_version(name) for name in ("snn-tb", "brian2", "jax", "numpy")}
    return {"python": platform.python_version()} | packages


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The result of `simulate`.

    Attributes
    ----------
    model
        The model at the start of each trial.
    steps
        The steps of each trial.
    parameters
        The backend, seed, precision and circuit, and a protocol's name and settings. "extended" is present and true if
        the network was changed through `extend`.
    trials
        One row per trial, with its index `trial`, its number of `cycles`, and any columns that a protocol has added.
        The boolean columns `intervention_0`, `intervention_1` and so on mark the trials of each intervention.
    history
        The numeric form of `cycles`, with the columns `trial`, `cycle`, `row` (of the program), `index`, `outcome`,
        `time_s`, `start_s` and `stop_s`.
    final_q
        q at the end of each trial, of shape (trials, ensembles).
    gamma
        γ in each `Read` cycle, of shape (reads, ensembles), in the order of `cycles`.
    activities
        The activities of the units of all layers in each `Read` cycle, of shape (reads, units). See `activity`.
    timing
        The wall-clock time of each stage of the simulation, in seconds.
    layers
        The recorded spikes, by layer. See `layer` and `spikes`.
    traces
        The recorded variables, by name. See `trace`.
    learned
        The plastic weights, or their changes, at the end of each trial. `final_model` puts them into the model.
    observations
        For a saved run of a protocol, the table that `compare` compares with experimental data.
    versions
        The versions of Python and of the packages that produced the run.
    interventions
        The interventions that were given to `simulate`.
    """

    model: Model
    steps: tuple[Step, ...]
    parameters: dict[str, Any]
    trials: pd.DataFrame
    history: pd.DataFrame
    final_q: np.ndarray
    gamma: np.ndarray
    activities: np.ndarray
    timing: dict[str, float]
    layers: dict[str, Spikes] = field(default_factory=dict)
    traces: dict[str, xr.DataArray] = field(default_factory=dict)
    learned: dict[str, np.ndarray] = field(default_factory=dict)
    observations: pd.DataFrame | None = None
    versions: dict[str, str] = field(default_factory=get_current_versions)
    interventions: tuple[Intervention, ...] = ()

    @property
    def is_cortical(self) -> bool:
        """Whether the run was simulated on the self-paced cortical circuit."""
        return self.parameters.get("circuit", {}).get("family") == "cortical"

    @cached_property
    def program(self) -> Program:
        """The steps, compiled to a table with one row per cycle."""
        return Program(self.model, self.steps, len(self.trials))

    @property
    def intervention_masks(self) -> np.ndarray:
        """Whether each intervention applies to each trial, of shape (interventions, trials)."""
        columns = [INTERVENTION_COLUMN.format(number) for number in range(len(self.interventions))]
        return self.trials[columns].to_numpy(bool).T

    @property
    def cycle_s(self) -> float:
        """The nominal length of a cycle in seconds, or NaN for the backend "exact", which has no circuit."""
        return _get_cycle_length(self.parameters)

    @cached_property
    def cycles(self) -> pd.DataFrame:
        """One row per cycle, with the columns of `samples`, `action`, `outcome`, `start_s` and `stop_s`.

        Times are in seconds from the start of the trial.
        """
        program, history = self.program, {name: column.to_numpy() for name, column in self.history.items()}
        domain = program.get_column("domain", np.arange(len(self.trials)))[history["trial"], history["row"]]
        columns = {
            "trial": history["trial"],
            "step": np.array([row.step for row in program.rows])[history["row"]],
            "cycle": history["cycle"],
            "domain": _lookup_names(program.domains, domain),
            "label": _lookup_names(program.model.labels, history["index"]),
            "time_s": history["time_s"],
            "action": _lookup_names([row.action.value for row in program.rows], history["row"]),
            "outcome": _lookup_names(OUTCOMES, history["outcome"]),
            "start_s": history["start_s"],
            "stop_s": history["stop_s"],
        }
        return pd.DataFrame(columns)

    @cached_property
    def durations_s(self) -> np.ndarray:
        """The duration of each trial, in seconds."""
        return self.history["stop_s"].to_numpy()[np.cumsum(self.trials["cycles"].to_numpy()) - 1]

    def get_cycle_starts(self, cycle: ArrayLike) -> np.ndarray:
        """Return the time at which a cycle starts in each trial.

        Parameters
        ----------
        cycle
            The cycle's number within its trial: one for all trials, or one per trial.

        Returns
        -------
        numpy.ndarray
            Seconds from the trial's start. It is the trial's duration where the trial has no such cycle.
        """
        counts, cycle = self.trials["cycles"].to_numpy(), np.asarray(cycle)
        starts_s = self.history["start_s"].to_numpy()[np.cumsum(counts) - counts + np.minimum(cycle, counts - 1)]
        return np.where(cycle < counts, starts_s, self.durations_s)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """One row per sample, with the columns `trial`, `step`, `cycle`, `domain`, `label` and `time_s`.

        `time_s` is the time of the winner's first spike, and NaN for the backend "exact". Without a single winner,
        `label` and `time_s` are missing.
        """
        return self.cycles.loc[self.cycles["action"] == Action.SAMPLE, SAMPLE_COLUMNS].reset_index(drop=True)

    @cached_property
    def labels(self) -> pd.DataFrame:
        """The sampled labels, with one row per trial and the columns 0, 1 and so on for its successive samples."""
        samples = self.samples.assign(sample=self.samples.groupby("trial").cumcount())
        labels = samples.pivot(index="trial", columns="sample", values="label").reindex(self.trials["trial"])
        # If every trial timed out, the samples that none of them reached still get a column.
        for column in range(labels.shape[1], sum(row.action is Action.SAMPLE for row in self.program.shortest_path)):
            labels[column] = samples["label"].iloc[:0]
        return labels

    @property
    def readouts(self) -> pd.DataFrame:
        """`gamma` in long format, with the columns `trial`, `step`, `cycle`, `ensemble` and `value`."""
        reads = self.cycles.loc[self.cycles["action"] == Action.READ, ["trial", "step", "cycle"]]
        n = self.model.n_ensembles
        table = reads.loc[reads.index.repeat(n)].reset_index(drop=True)
        return table.assign(ensemble=np.tile(np.arange(n), len(reads)), value=self.gamma.ravel())

    def activity(self, layer: str) -> pd.DataFrame:
        """Return the activities of one of the model's layers in each `Read` cycle.

        Parameters
        ----------
        layer
            A name in `model.layers`.

        Returns
        -------
        pandas.DataFrame
            One row per read, indexed by trial, and one column per unit.

        Raises
        ------
        InputError
            If the layer is unknown.
        """
        trials = self.cycles.loc[self.cycles["action"] == Action.READ, "trial"]
        values = self.activities[:, self.model.wiring.get_unit_indices(layer)]
        return pd.DataFrame(values, pd.Index(trials), list(self.model.layers[layer].units))

    def layer(self, name: str = "index") -> Spikes:
        """Return the spikes of a layer as arrays.

        Parameters
        ----------
        name
            The name of a recorded layer. If "layers" was recorded, it may also be a name in `model.layers`.

        Returns
        -------
        Spikes
            The spikes in the recorded trials.

        Raises
        ------
        InputError
            If the layer was not recorded, or the backend is "exact".
        """
        if name in self.model.layers and name not in self.layers and "layers" in self.layers:
            indices = self.model.wiring.get_unit_indices(name)
            return self.layers["layers"].of_ensembles(indices, self.model.layers[name].units)
        return self._get_recorded(self.layers, name)

    def spikes(self, layer: str = "index") -> pd.DataFrame:
        """Return the spikes of a layer as a table.

        Parameters
        ----------
        layer
            The name of a recorded layer, as for `Run.layer`.

        Returns
        -------
        pandas.DataFrame
            One row per spike, with the columns `trial`, `neuron`, `ensemble` and `time_s` (seconds from the start of
            the trial).

        Raises
        ------
        InputError
            If the layer was not recorded, or the backend is "exact".
        """
        return self.layer(layer).to_frame()

    def trace(self, name: str) -> xr.DataArray:
        """Return a recorded variable.

        Parameters
        ----------
        name
            The variable's name, as it was given to `record`.

        Returns
        -------
        xarray.DataArray
            Values in SI units, by `trial`, `time_s` and `unit`. They are NaN after the end of a trial. The variable
            of an event monitor has the one dimension `event`, with those three as its coordinates.

        Raises
        ------
        InputError
            If the variable was not recorded, or the backend is "exact".
        """
        return self._get_recorded(self.traces, name)

    def final_model(self, trial: int = 0) -> Model:
        """Return the model with all that one trial has learned.

        The steps that learn are `Store`, `Teach`, `Reward`, `Categorize`, `Bind` and `Associate`.

        Parameters
        ----------
        trial
            The index of the trial.

        Returns
        -------
        Model
            The model at the end of that trial, to save or to use in another run.

        Raises
        ------
        InputError
            If `trial` is out of range.
        """
        model = self._add_episodes([validation.validate_integer("trial", trial, 0, len(self.trials) - 1)], "{name}")
        model = apply_changes(self.program, model, {name: values[trial] for name, values in self.learned.items()})
        if "memories" not in self.learned:
            return model
        return model.replace(memories=model.wiring.split_weights(self.learned["memories"][trial]))

    def joined_model(self) -> Model:
        """Return the model with the stored episodes of all trials.

        Returns
        -------
        Model
            The initial model with one more index per episode. The episode "visit" of trial 7 has the label "visit 7".

        Raises
        ------
        InputError
            If there are more episodes than `model.free_indices`.
        """
        return self._add_episodes(range(len(self.trials)), "{name} {trial}")

    def with_trial_columns(self, **columns: ArrayLike) -> "Run":
        """Return a copy with additional columns in `trials`.

        Parameters
        ----------
        **columns
            For each column's name, one value per trial, such as its condition.

        Returns
        -------
        Run
            A shallow copy of the run.
        """
        return replace(self, trials=self.trials.assign(**columns))

    def save(self, path: storage.PathLike, overwrite: bool = False) -> None:
        """Write the run to a netCDF file that `snn_tb.load` reads.

        Parameters
        ----------
        path
            The output file.
        overwrite
            Whether to replace an existing file.

        Raises
        ------
        InputError
            If the file exists and `overwrite` is false.
        """
        storage.save_netcdf(self.to_groups(), "run", path, overwrite)

    def to_groups(self) -> dict[str, xr.Dataset]:
        """Serialise the run.

        Returns
        -------
        dict[str, xarray.Dataset]
            The dataset of each netCDF group, by its path in the file.
        """
        attributes = {name: json.dumps(getattr(self, name)) for name in ("parameters", "timing", "versions")}
        state = {"final_q": (("trial", "ensemble"), self.final_q), "gamma": (("read", "ensemble"), self.gamma)}
        groups = {
            "/": xr.Dataset(attrs=attributes),
            "/model": self.model.to_dataset(),
            "/steps": serialize_steps(self.steps),
            "/trials": _table_to_dataset(self.trials),
            "/history": _table_to_dataset(self.history),
            "/state": xr.Dataset(state),
        }
        if self.observations is not None:
            text = self.observations.to_json(orient="table", index=False, double_precision=15)
            groups["/"].attrs["observations"] = text
        if self.interventions:
            groups["/"].attrs["interventions"] = json.dumps([entry.to_dict() for entry in self.interventions])
        if self.activities.size:
            groups["/state"]["activities"] = ("read", "unit"), self.activities
        for name, values in self.learned.items():
            groups[f"/learned/{name}"] = xr.Dataset({"values": (("trial", "row", "column"), values)})
        groups |= {f"/spikes/{name}": spikes.to_dataset() for name, spikes in self.layers.items()}
        groups |= {f"/traces/{name}": trace.to_dataset(name="values") for name, trace in self.traces.items()}
        return groups

    @classmethod
    def from_tree(cls, saved: xr.DataTree) -> Self:
        """Deserialise a run.

        Parameters
        ----------
        saved
            The contents of a file that `save` wrote.

        Returns
        -------
        Run
            The restored run.
        """
        data = {node.path: node.to_dataset() for node in saved.subtree}

        def get_groups(prefix: str) -> dict[str, xr.Dataset]:
            return {path.removeprefix(prefix): dataset for path, dataset in data.items() if path.startswith(prefix)}

        model, state = Model.from_dataset(data["/model"]), data["/state"]
        observed = saved.attrs.get("observations")
        no_activities = np.zeros((state.sizes["read"], len(model.wiring.units)))
        history = data["/history"].to_dataframe().reset_index(drop=True)
        if saved.attrs["format_version"] < 3:
            cycle_s = _get_cycle_length(json.loads(saved.attrs["parameters"]))
            history = history.assign(start_s=history["cycle"] * cycle_s, stop_s=(history["cycle"] + 1) * cycle_s)
        return cls(
            model=model,
            observations=pd.read_json(io.StringIO(observed), orient="table") if observed else None,
            activities=state["activities"].values if "activities" in state else no_activities,
            steps=deserialize_steps(data["/steps"]),
            trials=data["/trials"].to_dataframe().reset_index(drop=True),
            interventions=tuple(map(create_intervention, json.loads(saved.attrs.get("interventions", "[]")))),
            history=history,
            final_q=state["final_q"].values,
            gamma=state["gamma"].values,
            layers={name: Spikes.from_dataset(dataset) for name, dataset in get_groups("/spikes/").items()},
            traces={name: dataset["values"].rename(name) for name, dataset in get_groups("/traces/").items()},
            learned={name: dataset["values"].values for name, dataset in get_groups("/learned/").items()},
            **{name: json.loads(saved.attrs[name]) for name in ("parameters", "timing", "versions")},
        )

    def __repr__(self) -> str:
        protocol = f" of {self.parameters['protocol']}" if "protocol" in self.parameters else ""
        sizes = f"{len(self.trials)} trials, {len(self.history)} cycles"
        return f"<Run{protocol}: {sizes}, backend {self.parameters['backend']!r}, seed {self.parameters.get('seed')}>"

    def _repr_html_(self) -> str:
        tables = create_overview_table(self, "Run"), create_winner_table(self)
        return "".join(table.__html__() for table in tables if table.rows)

    def _add_episodes(self, trials: Iterable[int], template: str) -> Model:
        program, selected = self.program, np.array(list(trials))
        if not len(program.recruits):
            return self.model
        rows, slot = np.nonzero(program.find_storage_rows(selected) < len(program.rows))
        stored = [program.model.labels[index] for index in program.recruits[slot]]
        names = [template.format(name=name, trial=trial) for name, trial in zip(stored, selected[rows], strict=True)]
        embeddings, upward = (
            dict(zip(names, self.learned[kind][selected[rows], slot].astype(float), strict=True))
            for kind in ("embeddings", "upward")
        )
        masks = {domain: program.model.members(domain)[program.recruits[slot]] for domain in program.model.domains}
        domains = {domain: list(compress(names, mask)) for domain, mask in masks.items() if mask.any()}
        return add_episodes(self.model, embeddings, upward, domains)

    def _get_recorded[T](self, recorded: dict[str, T], name: str) -> T:
        if name in recorded:
            return recorded[name]
        if self.parameters["backend"] == "exact":
            raise InputError("The backend 'exact' has no spikes or traces. Use a spiking backend, such as 'cpu'.")
        names = ", ".join(map(repr, recorded)) or "none of this kind"
        raise InputError(f"{name!r} was not recorded; the run has {names}. Simulate with record=[{name!r}].")


def _get_cycle_length(parameters: dict[str, Any]) -> float:
    circuit = parameters.get("circuit", {})
    return sum(circuit.get(f"{phase}_ms", np.nan) for phase in ("read", "normalise", "race", "write")) / 1000


def _lookup_names(names: Any, indices: np.ndarray) -> pd.api.extensions.ExtensionArray:
    """Look up `names` at `indices`. The index -1 gives a missing value."""
    return pd.array(list(names), dtype="str").take(indices, allow_fill=True)


def _table_to_dataset(table: pd.DataFrame) -> xr.Dataset:
    return xr.Dataset({name: ("entry", column.to_numpy()) for name, column in table.items()})
