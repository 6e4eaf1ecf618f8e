"""Fits a protocol and its rivals to data, scores them on held-out halves, and simulates the estimate."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from snn_tb._utils import validation
from snn_tb._utils.overwriting import select_paths
from snn_tb._utils.storage import PathLike
from snn_tb.data.run import Run
from snn_tb.experiments.command_line import format_command
from snn_tb.experiments.experiment import load_protocol, prepare_experiment, to_json_value
from snn_tb.experiments.fitting import baselines, reporting
from snn_tb.experiments.fitting.compare import build_comparison, get_paradigm
from snn_tb.experiments.fitting.estimation import estimate_groups
from snn_tb.experiments.fitting.evaluation import FittedModel, score_splits
from snn_tb.experiments.fitting.groups import create_groups
from snn_tb.experiments.fitting.models import OWN_MODEL, FitModel
from snn_tb.experiments.fitting.options import (
    create_own_model,
    create_rival_model,
    expand_parameters,
    get_fit_command_options,
    parse_bounds,
    select_options,
)
from snn_tb.experiments.fitting.paradigm import Curves, Paradigm
from snn_tb.experiments.fitting.reference import Reference, compute_references
from snn_tb.experiments.fitting.trials import Trials, read_trials
from snn_tb.experiments.fitting.workers import TaskRunner, create_runner
from snn_tb.experiments.result import Result
from snn_tb.io.tables.dataframes import TableLike, get_display_path, provide_path

SIMULATION_FACTOR, MIN_SIMULATED_TRIALS = 5, 200
"""By default the estimate is simulated with this multiple of the data's trials, and at least these per condition."""

ABOUT = (
    "The parameters are fitted to all of the data by {method}, and the estimate is then simulated on the backend "
    "{backend}. The figures of that simulation are in-sample. For the held-out scores, the parameters are fitted again "
    "to random halves of the data, and scored on the other halves."
)


def fit(
    protocol: PathLike,
    data: TableLike,
    settings: Mapping[str, Any] | None = None,
    *,
    splits: int = 5,
    by: str | None = None,
    where: Mapping[str, Any] | None = None,
    vary: Mapping[str, str] | None = None,
    bounds: Mapping[str, tuple[float, float] | str] | None = None,
    baseline: PathLike | Sequence[PathLike] = (),
    **options: Any,
) -> Result:
    """Fit a protocol's parameters with split-half cross-validation as `snn-tb fit` does, without saving the result.

    The estimator is maximum likelihood if the paradigm has a likelihood, and otherwise least squares on its measures.

    Parameters
    ----------
    protocol
        The name or file of a protocol whose `PARADIGM` has `behave`, and a likelihood or `bounds`.
    data
        The table of trials, as a path or a DataFrame.
    settings
        The settings of the protocol or the circuit that are held fixed.
    splits
        The number of random splits into a training half and a test half, from 1 to 1,000.
    by
        A column, such as "subject", each of whose values is fitted separately.
    where
        For a column, the value or list of values of the trials to use.
    vary
        For a parameter, the column for each of whose values it has its own estimate.
    bounds
        For a parameter, its lower and upper bound. Any numeric setting of the protocol or the circuit becomes free by
        being named. Here and in `vary`, a rival's parameter has a prefix, as in "ddm.drift".
    baseline
        One or more rivals: a name from the paradigm's `rivals`, "regression", or the path of a file of predictions.
    **options
        As for `run_protocol`. `backend` simulates the estimate, by default with five times the data's trials, up
        to the protocol's default `trials`.

    Returns
    -------
    Result
        A comparison as from `compare`, whose RMSEs are medians over the test halves. The summary also has
        "parameters" with 90 % confidence intervals, "warnings", the held-out "log_likelihood" per trial, and "models"
        with AIC and BIC.

    Raises
    ------
    InputError
        If the protocol has no free parameter, an option is not valid, or `data` cannot be read or has too few trials.
    BackendError
        If the backend is not available.
    """
    definition, fixed_names = load_protocol(protocol), list(settings or {})
    paradigm, splits = get_paradigm(definition), validation.validate_integer("splits", splits, 1, 1000)
    where = {name: tuple(value) if isinstance(value, list) else value for name, value in (where or {}).items()}
    vary, pairs = dict(vary or {}), parse_bounds(bounds)
    baseline = [baseline] if isinstance(baseline, str | os.PathLike) else list(baseline)
    paths = baselines.resolve_baselines(paradigm, baseline)
    rival_names = [name for name in paths if name in paradigm.rivals]
    experiment, protocol_settings = prepare_experiment(definition, settings, **options)
    own_bounds = select_options(pairs, OWN_MODEL, rival_names)
    models = [create_own_model(protocol, experiment, protocol_settings, fixed_names, own_bounds)]
    models += [create_rival_model(models[0], name, select_options(pairs, name, rival_names)) for name in rival_names]

    with provide_path(data) as path:
        trials, counts = read_trials(paradigm, experiment.source(path), where, [*filter(None, [by]), *vary.values()])
    models = [expand_parameters(model, select_options(vary, model.name, rival_names), trials) for model in models]
    vary_columns = [*dict.fromkeys(column for model in models for column in model.space.columns)]
    groups, by_subject = create_groups(trials, by, vary_columns, splits, experiment.seed)
    predictions = {
        name: baselines.read_predictions(paradigm, file, paradigm.curves(trials.observations)) if file else None
        for name, file in paths.items()
        if name not in rival_names
    }
    references = compute_references(paradigm, trials.observations, counts, path.name, experiment.seed, by_subject)

    runner, fits = create_runner(experiment), dict[str, FittedModel]()
    for model in reversed(models):  # The rivals come first, so that a missing library is reported at once.
        fits = {model.name: FittedModel(model, groups, estimate_groups(model, trials, groups, runner))} | fits
    run_trials = options.get("trials") or _choose_trial_count(models[0], trials.observations)
    run = fits[OWN_MODEL].simulate_estimate(replace(experiment, trials=run_trials), get_display_path(data), runner)
    result = _evaluate_fits(fits, run, references, predictions, trials, runner)

    command_options = get_fit_command_options(experiment, protocol_settings, fixed_names)
    command_options |= {"trials": options.get("trials"), "splits": splits, "by": by, "where": where, "vary": vary}
    command = format_command(
        "fit", protocol, get_display_path(data), **command_options, bounds=pairs, baseline=baseline
    )
    summary = {**result.summary, "splits": splits, "held_out": "subjects" if by_subject else "trials"}
    summary |= {"settings": run.parameters["settings"], "command": command}
    about = ABOUT.format(method=models[0].method, backend=experiment.backend)
    inputs = select_paths(data, options.get("circuit"), *paths.values())
    return replace(result, summary=to_json_value(summary), about=about, inputs=inputs)


def _evaluate_fits(
    fits: Mapping[str, FittedModel],
    run: Run,
    references: Sequence[Reference],
    predictions: Mapping[str, Curves | None],
    trials: Trials,
    runner: TaskRunner,
) -> Result:
    """Compare `run` with the data, and add the estimates and the held-out scores of all models."""
    assert run.observations is not None
    own_fit, paradigm = fits[OWN_MODEL], _mark_fitted_measures(fits[OWN_MODEL].model)
    simulations = {name: fitted.simulate_splits(runner) for name, fitted in fits.items()}
    by_split = score_splits(own_fit, run.observations, simulations, predictions, trials)
    result = build_comparison(paradigm, run, references, own_fit.model.experiment.seed, is_fit=True)
    result = reporting.add_models(reporting.add_estimates(result, fits), fits, predictions, trials.observations)
    result = reporting.add_held_out_errors(result, paradigm, by_split)
    observations = {name: tables[0] for name, tables in simulations.items()} | {OWN_MODEL: run.observations}
    return reporting.add_response_times(result, own_fit, observations, trials.observations, runner)


def _choose_trial_count(model: FitModel, observations: pd.DataFrame) -> int:
    """Return the trials per condition that give `SIMULATION_FACTOR` times the data, up to the protocol's default."""
    trial_count = math.ceil(SIMULATION_FACTOR * len(observations) / model.count_conditions(observations))
    return min(max(trial_count, MIN_SIMULATED_TRIALS), model.experiment.trials)


def _mark_fitted_measures(model: FitModel) -> Paradigm:
    """Return the paradigm for the model's circuit. A likelihood fits the trials, and with them every measure."""
    paradigm = model.paradigm
    measures = {**paradigm.measures, **(paradigm.cortical_measures if model.experiment.is_cortical else {})}
    if likelihood := model.likelihood:
        measures = {
            name: item._replace(fitted=name not in likelihood.predicted_measures) for name, item in measures.items()
        }
    return replace(paradigm, measures=measures)
