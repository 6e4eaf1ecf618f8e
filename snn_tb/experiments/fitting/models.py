"""The models of a fit, which are the protocol's own and its rivals, and their simulators."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from snn_tb._utils.settings import Settings
from snn_tb._utils.storage import PathLike
from snn_tb.data.run import Run
from snn_tb.experiments.experiment import Experiment, Protocol, attach_provenance, load_protocol
from snn_tb.experiments.fitting.likelihood import Likelihood
from snn_tb.experiments.fitting.paradigm import Paradigm
from snn_tb.experiments.fitting.parameters import ParameterSpace
from snn_tb.experiments.fitting.trials import Trials

OWN_MODEL = "model"
"""The name of the protocol's own model in summaries."""
MIN_CELL_TRIALS = 20
"""The fewest trials per condition when the experiment's trials are divided among groups or levels."""
PROBE_TRIAL_COUNT = 24
"""The trials per condition of the simulation that counts the conditions."""


@dataclass(frozen=True)
class FitModel:
    """A model with its free parameters. It can be pickled, because a worker process loads the protocol again.

    Attributes
    ----------
    protocol
        The name or file of the protocol.
    name
        `OWN_MODEL`, or the key of one of the paradigm's `rivals`.
    experiment
        The options of the simulations, without a progress bar.
    settings
        The protocol's settings that are set explicitly. Free parameters take precedence over them.
    space
        The free parameters. Those of the own model may be settings of the protocol or of the circuit.
    search_backend
        The backend of a search by least squares, or None if the likelihood is maximised.
    """

    protocol: PathLike
    name: str
    experiment: Experiment
    settings: Mapping[str, Any]
    space: ParameterSpace
    search_backend: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def definition(self) -> Protocol:
        """The loaded protocol."""
        return load_protocol(self.protocol)

    @property
    def paradigm(self) -> Paradigm:
        """The protocol's paradigm."""
        return self.definition.module.PARADIGM

    @property
    def likelihood(self) -> Likelihood | None:
        """The likelihood, or None if the model is fitted by least squares."""
        if self.name != OWN_MODEL:
            return self.paradigm.rivals[self.name]
        return None if self.search_backend else self.paradigm.get_likelihood(self.experiment.is_cortical)

    @property
    def method(self) -> str:
        """The name of the estimator."""
        return "maximum likelihood" if self.likelihood else "least squares"

    @property
    def search_experiment(self) -> Experiment:
        """The options of the simulations in a search by least squares."""
        assert self.search_backend
        trials = self.paradigm.search_trials if self.search_backend == "exact" else None
        return replace(self.experiment, backend=self.search_backend, trials=trials or self.experiment.trials)

    @cached_property
    def initial_values(self) -> dict[str, Any]:
        """The values of the fixed parameters, and the start values of the free ones."""
        if self.name != OWN_MODEL:
            return dict(self.paradigm.rivals[self.name].initial)
        settings = self.definition.settings(**self.settings).model_dump()
        return (self.experiment.circuit.model_dump() if self.search_backend else {}) | settings

    def apply_values(self, experiment: Experiment, values: Mapping[str, Any]) -> tuple[Experiment, Settings]:
        """Return the arguments of `behave` for `values` of the protocol's and the circuit's settings."""
        settings_type = self.definition.settings
        settings = {name: value for name, value in values.items() if name in settings_type.model_fields}
        if circuit_values := {name: value for name, value in values.items() if name not in settings}:
            experiment = replace(experiment, circuit=experiment.circuit.replace(**circuit_values))
        return experiment, settings_type(**{**self.settings, **settings})

    def count_conditions(self, design: pd.DataFrame | None) -> float:
        """Return the number of observations that the protocol simulates for each of the experiment's `trials`."""
        assert self.paradigm.behave
        experiment = replace(self.experiment, backend="exact", trials=PROBE_TRIAL_COUNT)
        return len(self.paradigm.behave(*self.apply_values(experiment, {}), design)[1]) / PROBE_TRIAL_COUNT

    def simulate_protocol(
        self, point: np.ndarray, design: Trials, experiment: Experiment, data: PathLike | None = None
    ) -> tuple[Run, pd.DataFrame]:
        """Run the protocol's steps for the conditions of `design`, once per combination of varying parameters.

        Return the first run, and the observations of all runs, whose sizes are proportional to those in `design`.
        `data` is the file that the run's command names.
        """
        assert self.paradigm.behave
        cells, runs, tables = list(design.iter_cells(self.space.columns)), list[Run](), []
        for cell_index, (levels, mask) in enumerate(cells):
            trials = scale_trials(experiment.trials, mask.mean() * len(cells), self.definition.max_trials)
            cell_experiment = replace(experiment, trials=trials, seed=experiment.seed + 100_003 * cell_index)
            arguments = self.apply_values(cell_experiment, self.space.to_values(point, levels))
            run, observations = self.paradigm.behave(*arguments, design.observations[mask])
            runs = runs or [attach_provenance(run, self.protocol, *arguments, {"data": data})]
            tables.append(observations)
        return runs[0], concatenate_observations(tables)

    def simulate_likelihood(self, point: np.ndarray, design: Trials, seed: int, min_rows: int = 0) -> pd.DataFrame:
        """Draw outcomes from the likelihood for the trials of `design`, repeated until there are `min_rows` rows."""
        likelihood, generator, tables = self.likelihood, np.random.default_rng(seed), []
        assert likelihood
        repeat_count = max(1, math.ceil(min_rows / len(design.observations)))
        for levels, mask in design.iter_cells(self.space.columns):
            parameters, copies = (
                self.initial_values | self.space.to_values(point, levels),
                [design.observations[mask]] * repeat_count,
            )
            for rows in copies if likelihood.is_sequential else [pd.concat(copies, ignore_index=True)]:
                tables.append(likelihood.simulate(parameters, rows, generator))
        return concatenate_observations(tables)


def scale_trials(trial_count: int, factor: float, max_count: int) -> int:
    """Multiply a number of trials by `factor`, without reducing it below `MIN_CELL_TRIALS` or exceeding `max_count`."""
    return min(max(round(trial_count * factor), min(trial_count, MIN_CELL_TRIALS)), max_count)


def concatenate_observations(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate observations. An integer column that a table lacks, such as a late recall position, is 0 there."""
    if len(tables) == 1:
        return tables[0]
    integer_columns = dict.fromkeys(name for table in tables for name in table.select_dtypes("integer"))
    padded = [table.assign(**{name: 0 for name in integer_columns if name not in table}) for table in tables]
    return pd.concat(padded, ignore_index=True)
