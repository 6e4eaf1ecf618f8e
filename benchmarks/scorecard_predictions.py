"""Scores a fit on data that it has not seen: other conditions of the same study, or another laboratory's study."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from snn_tb.experiments.experiment import load_protocol, prepare_experiment, to_json_value
from snn_tb.experiments.fitting import baselines
from snn_tb.experiments.fitting.compare import build_comparison
from snn_tb.experiments.fitting.objectives import create_objective
from snn_tb.experiments.fitting.options import create_own_model, create_rival_model
from snn_tb.experiments.fitting.paradigm import DataCounts, select_values
from snn_tb.experiments.fitting.reference import compute_references
from snn_tb.experiments.fitting.search import search_maxima
from snn_tb.experiments.fitting.trials import Trials
from snn_tb.experiments.fitting.workers import create_runner

RIVAL_ROW_COUNT = 10_000


def score_prediction(
    protocol: str, train: pd.DataFrame, test: pd.DataFrame, held_out: str, trials: int | None
) -> dict[str, Any]:
    """Fit the protocol and its rivals to pooled trials, and score the network and the rivals on other trials.

    Parameters
    ----------
    protocol
        The name of the protocol.
    train, test
        The observations of the study that is fitted, and of the one that is predicted.
    held_out
        A `DataFrame.query` expression. The rows that it selects are scored and never fitted. If it is empty, all of
        `train` is fitted and all of `test` is scored.
    trials
        The simulated trials per condition, or None for the protocol's default.
    """

    def select_test_rows(observations: pd.DataFrame) -> pd.DataFrame:
        return observations.query(held_out) if held_out else observations

    experiment, settings = prepare_experiment(load_protocol(protocol), None, trials)
    own_model = create_own_model(protocol, experiment, settings, [], {})
    paradigm, design, runner = own_model.paradigm, Trials.from_observations(test), create_runner(experiment)
    train_mask = ~train.eval(held_out).to_numpy(bool) if held_out else np.ones(len(train), bool)
    test_mask = test.eval(held_out).to_numpy(bool) if held_out else np.ones(len(test), bool)
    references = compute_references(paradigm, test[test_mask], DataCounts(0, {}, 0), "")
    data = {reference.name: reference.points["data"] for reference in references}

    models, predictions = [], {}
    for model in own_model, *(create_rival_model(own_model, name, {}) for name in paradigm.rivals):
        point = search_maxima(create_objective(model, Trials.from_observations(train), train_mask), [], runner)[0].point
        models.append({"name": model.name, "parameter_count": len(model.space)})
        if model.likelihood:
            total = create_objective(model, design, test_mask).compute_value(point)
            models[-1]["log_likelihood"] = total / model.likelihood.count_trials(test[test_mask])
        if model is own_model:
            run, observations = model.simulate_protocol(point, design, experiment)
        else:
            simulated = model.simulate_likelihood(point, design, experiment.seed, RIVAL_ROW_COUNT)
            predictions[model.name] = paradigm.curves(select_test_rows(simulated))
    curves = paradigm.curves(train[train_mask])
    conditions = {name: curve.index for name, curve in data.items()}
    predictions[baselines.REGRESSION] = baselines.predict_by_regression(curves, conditions)
    parameter_count = sum(map(baselines.count_regression_parameters, curves.values()))
    models.append({"name": baselines.REGRESSION, "parameter_count": parameter_count})

    run = replace(run, observations=select_test_rows(observations))
    measures = build_comparison(paradigm, run, references, is_fit=True).summary["measures"]
    for measure in measures:
        curve = data[measure["name"]]
        errors = {key: select_values(item, measure["name"], curve.index) - curve for key, item in predictions.items()}
        rmses = {key: np.sqrt(np.mean(values.to_numpy() ** 2)) for key, values in errors.items()}
        measure |= {"fitted": False, "baselines": rmses}
    return to_json_value({"measures": measures, "models": models})
