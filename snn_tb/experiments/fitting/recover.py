"""Parameter recovery: simulates data sets with known parameters, and fits them again."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from snn_tb._utils import validation
from snn_tb._utils.overwriting import select_paths
from snn_tb._utils.storage import PathLike
from snn_tb.data.run import Run
from snn_tb.experiments.command_line import format_command
from snn_tb.experiments.experiment import attach_provenance, load_protocol, prepare_experiment, to_json_value
from snn_tb.experiments.fitting.compare import get_paradigm
from snn_tb.experiments.fitting.models import FitModel
from snn_tb.experiments.fitting.objectives import create_objective
from snn_tb.experiments.fitting.options import create_own_model, get_fit_command_options, parse_bounds
from snn_tb.experiments.fitting.search import search_maxima
from snn_tb.experiments.fitting.trials import Trials
from snn_tb.experiments.fitting.uncertainty import compute_uncertainty, describe_parameters
from snn_tb.experiments.fitting.workers import create_runner
from snn_tb.experiments.result import Result
from snn_tb.io.tables.dataframes import TableLike, get_display_path, provide_path
from snn_tb.plots.fitting import create_recovery_figure

MARGIN = 0.1
"""True values keep this fraction of a parameter's range from its bounds."""

ABOUT = (
    "Data sets were simulated with known parameters, and then fitted as `snn-tb fit` does. A parameter is recovered if "
    "its estimates correlate with the true values, and about 90 % of its intervals contain them."
)


def recover(
    protocol: PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    datasets: int = 30,
    trials: int = 1000,
    data: TableLike | None = None,
    bounds: Mapping[str, tuple[float, float] | str] | None = None,
    **options: Any,
) -> Result:
    """Simulate data sets with random parameters and fit them as `snn-tb recover` does, without saving the result.

    Parameters
    ----------
    protocol
        The name or file of a protocol that `fit` accepts.
    settings
        The settings of the protocol or the circuit that are held fixed.
    datasets
        The number of simulated data sets, from 3 to 10,000.
    trials
        The number of trials in each data set, over all conditions.
    data
        A table of trials whose conditions are simulated. By default, the protocol's conditions are.
    bounds
        As for `fit`. The true values are spread over the central 80 % of each parameter's range.
    **options
        As for `run_protocol`. `backend` simulates the data sets.

    Returns
    -------
    Result
        `summary["parameters"]` has each parameter's correlation "r" between true and estimated values, the "coverage"
        of its 90 % intervals, its "bias" and "rmse", and whether it is "identified" in most data sets. The table and
        the figure "recovery" have every estimate. The run is that of the first data set.

    Raises
    ------
    InputError
        If the protocol has no free parameter, an option is not valid, or `data` cannot be read.
    BackendError
        If the backend is not available.
    """
    definition, pairs = load_protocol(protocol), parse_bounds(bounds)
    datasets = validation.validate_integer("datasets", datasets, 3, 10_000)
    trials = validation.validate_integer("trials", trials, 20, definition.max_trials)
    experiment, protocol_settings = prepare_experiment(definition, settings, **options)
    model, design = create_own_model(protocol, experiment, protocol_settings, list(settings or {}), pairs), None
    if data is not None:
        with provide_path(data) as path:
            design = get_paradigm(definition).read_data(experiment.source(path))[0]
    points = model.space.sample_points(datasets, experiment.seed + 1, MARGIN)
    simulate = partial(_simulate_dataset, model, design, math.ceil(trials / model.count_conditions(design)))
    run, observations = simulate(points[0], 0)
    tasks = [partial(_recover_dataset, model, simulate, point, index) for index, point in enumerate(points)]
    table = pd.concat(
        create_runner(experiment).run_tasks(tasks, "Simulating and fitting data sets", True), ignore_index=True
    )

    parameters = [_summarize_parameter(str(name), rows) for name, rows in table.groupby("name", sort=False)]
    command_options = get_fit_command_options(experiment, protocol_settings, list(settings or {}))
    command_options |= {"trials": trials, "datasets": datasets, "bounds": pairs}
    command_options |= {} if data is None else {"data": get_display_path(data)}
    summary: dict[str, Any] = {"protocol": definition.name, "backend": experiment.backend, "method": model.method}
    summary |= {"dataset_count": datasets, "trials_per_dataset": len(observations), "parameters": parameters}
    summary |= {"command": format_command("recover", protocol, **command_options)}
    caption = "Estimates against true values, with 90 % confidence intervals. Each axis spans the parameter's bounds."
    figures = {"recovery": (create_recovery_figure(table, parameters), caption)}
    inputs = select_paths(data, options.get("circuit"))
    return Result(run, to_json_value(summary), figures, {"recovery": table}, ABOUT, inputs=inputs)


def _simulate_dataset(
    model: FitModel, design: pd.DataFrame | None, trials: int, point: np.ndarray, index: int
) -> tuple[Run, pd.DataFrame]:
    assert model.paradigm.behave
    experiment = replace(model.experiment, trials=trials, seed=model.experiment.seed + 1 + index)
    arguments = model.apply_values(experiment, model.space.to_labelled_values(point))
    run, observations = model.paradigm.behave(*arguments, design)
    return attach_provenance(run, model.protocol, *arguments, {}), observations


def _recover_dataset(model: FitModel, simulate: Any, point: np.ndarray, index: int) -> pd.DataFrame:
    objective = create_objective(model, Trials.from_observations(simulate(point, index)[1]))
    maxima = search_maxima(objective)
    table = pd.DataFrame(
        describe_parameters(model.space, maxima[0].point, compute_uncertainty(objective, maxima).limits)
    )
    table.insert(0, "dataset", index)
    table.insert(2, "true", table["name"].map(model.space.to_labelled_values(point)))
    return table.assign(covered=table["true"].between(table["low"], table["high"]))


def _summarize_parameter(name: str, rows: pd.DataFrame) -> dict[str, Any]:
    errors, is_constant = rows["estimate"] - rows["true"], rows[["estimate", "true"]].nunique().min() < 2
    return {
        "name": name,
        "r": np.nan if is_constant else rows["estimate"].corr(rows["true"]),
        "coverage": rows["covered"].mean(),
        "bias": errors.mean(),
        "rmse": np.sqrt((errors**2).mean()),
        "identified": rows["identified"].mean() > 0.5,
    }
