"""Turns the estimates and scores of a fit into its summary, tables and figures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any

import numpy as np
import pandas as pd

from snn_tb.experiments.fitting import baselines, predictive
from snn_tb.experiments.fitting.evaluation import FittedModel, summarize_likelihood
from snn_tb.experiments.fitting.models import OWN_MODEL
from snn_tb.experiments.fitting.paradigm import Curves, Paradigm
from snn_tb.experiments.fitting.resampling import Resampler
from snn_tb.experiments.fitting.scores import score_measure
from snn_tb.experiments.fitting.uncertainty import describe_parameters, list_warnings
from snn_tb.experiments.fitting.workers import TaskRunner
from snn_tb.experiments.result import Result
from snn_tb.plots import fitting as plots


def add_estimates(result: Result, fits: Mapping[str, FittedModel]) -> Result:
    """Add the own model's parameters with their intervals and flags, and the table of the rivals' parameters."""
    summary = {**result.summary, **_summarize_estimates(fits[OWN_MODEL])}
    tables = {**result.tables, "parameters": pd.DataFrame(summary["parameters"])}
    if rivals := [fitted for name, fitted in fits.items() if name != OWN_MODEL]:
        tables["baseline-parameters"] = _tabulate_rival_parameters(rivals)
    caption = "Each estimate with its 90 % confidence interval. The vertical axis spans the parameter's bounds."
    figures = {**result.figures, "parameters": (plots.create_parameter_figure(tables["parameters"]), caption)}
    return replace(result, summary=summary, tables=tables, figures=figures)


def add_models(
    result: Result, fits: Mapping[str, FittedModel], predictions: Mapping[str, Curves | None], data: pd.DataFrame
) -> Result:
    """Add each model's number of parameters, held-out log-likelihood and information criteria."""
    own_fit, resampler = fits[OWN_MODEL], Resampler(data)
    models = [summarize_likelihood(fitted, own_fit, resampler) for fitted in fits.values()]
    for name in predictions:
        if name == baselines.REGRESSION:
            count = sum(map(baselines.count_regression_parameters, own_fit.model.paradigm.curves(data).values()))
            models.append({"name": name, "label": baselines.REGRESSION_LABEL, "parameter_count": count})
        else:
            models.append({"name": name, "label": f"Predictions of {name}", "parameter_count": None})
    summary = {"log_likelihood": {model["name"]: model.get("log_likelihood") for model in models}, "models": models}
    tables = {**result.tables, "models": pd.DataFrame(models)}
    return replace(result, summary={**result.summary, **summary}, tables=tables)


def add_held_out_errors(result: Result, paradigm: Paradigm, by_split: pd.DataFrame) -> Result:
    """Replace the in-sample errors by the medians over the test halves. The verdict takes both into account."""
    entries, measures = {entry["name"]: entry for entry in result.summary["measures"]}, []
    labels, figures = {model["name"]: model["label"] for model in result.summary["models"]}, dict(result.figures)
    for name, medians in by_split.drop(columns="split").groupby("name", sort=False).median().iterrows():
        if entry := entries.get(name):
            errors = {key: entry[key] or 0.0 for key in ("noise_rmse", "rmse_margin")}
            errors |= {"in_sample_rmse": entry["rmse"], **medians[["rmse", "ceiling", "flat"]]}
            rivals = {"baselines": {key: medians[f"rmse_{key}"] for key in labels if key != OWN_MODEL}}
            measures.append(
                {**entry, **score_measure(entry["name"], paradigm.measures[entry["name"]], errors), **rivals}
            )
    if len(labels) > 1:
        caption = "Held out: each model's RMSE over the split-half RMSE. Points are splits, and bars their medians."
        figures["held-out"] = plots.create_held_out_figure(by_split, labels), caption
    summary, tables = {**result.summary, "measures": measures}, {**result.tables, "splits": by_split}
    return replace(result, summary=summary, tables=tables, figures=figures)


def add_response_times(
    result: Result,
    own_fit: FittedModel,
    simulations: Mapping[str, pd.DataFrame],
    data: pd.DataFrame,
    runner: TaskRunner,
) -> Result:
    """Add each model's Kolmogorov-Smirnov distance and the predictive quantiles, if the paradigm has RTs."""
    if not (by := own_fit.model.paradigm.get_rt_condition(data)):
        return result
    distances = {name: predictive.compute_ks_distance(data, rows, by) for name, rows in simulations.items()}
    result = replace(result, summary={**result.summary, "ks_distance": distances})
    if (
        not own_fit.model.likelihood
        or (table := predictive.tabulate_quantiles(own_fit, data, simulations, runner)).empty
    ):
        return result
    labels = {
        f"{model['name']}_rt_s": model["label"] for model in result.summary["models"] if model["name"] in simulations
    }
    labels[f"{OWN_MODEL}_rt_s"] = "Network" if own_fit.model.experiment.spiking else "Exact model"
    is_log = next(iter(own_fit.model.paradigm.measures.values())).log
    caption = (
        "In-sample: the 0.1, 0.3, 0.5, 0.7 and 0.9 quantiles of the pooled RTs. A band is the 90 % range of the data "
        "sets that the likelihood generates, with the uncertainty of its parameters."
    )
    figures = {**result.figures, "predictive-quantiles": (plots.create_quantile_figure(table, labels, is_log), caption)}
    return replace(result, figures=figures, tables={**result.tables, "predictive-quantiles": table.reset_index()})


def _summarize_estimates(fitted: FittedModel) -> dict[str, Any]:
    space, parameters = fitted.model.space, []
    for group, estimate in zip(fitted.groups, fitted.estimates, strict=True):
        rows = zip(space.parameters, describe_parameters(space, estimate.point, estimate.limits), strict=True)
        parameters += [{"group": group.name, **row} for item, row in rows if item.applies_to(group.trials.factors)]
    estimates = pd.DataFrame(parameters, dtype=object).groupby("name", sort=False)["estimate"]
    split_points = np.median([estimate.split_points for estimate in fitted.estimates], axis=0)
    return {
        "method": fitted.model.method,
        "fitted": {name: median_low(values) for name, values in estimates},
        "fitted_by_split": pd.DataFrame([*map(space.to_labelled_values, split_points)]).to_dict("list"),
        "parameters": parameters,
        "warnings": list_warnings(parameters),
    }


def _tabulate_rival_parameters(rivals: Sequence[FittedModel]) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": rival.model.name, "group": group.name}
        | {key: value for key, value in row.items() if key not in ("low", "high", "identified")}
        for rival in rivals
        for group, estimate in zip(rival.groups, rival.estimates, strict=True)
        for row in describe_parameters(rival.model.space, estimate.point, estimate.limits)
    )
