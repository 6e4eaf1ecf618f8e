"""The search, the confidence intervals and the scores of `fit`, without spikes."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import snn_tb as tb
from snn_tb.experiments.experiment import load_protocol, prepare_experiment
from snn_tb.experiments.fitting import baselines, workers
from snn_tb.experiments.fitting.groups import create_groups
from snn_tb.experiments.fitting.objectives import create_objective
from snn_tb.experiments.fitting.options import create_own_model
from snn_tb.experiments.fitting.parameters import Parameter, ParameterSpace
from snn_tb.experiments.fitting.predictive import compute_ks_distance
from snn_tb.experiments.fitting.scores import compute_errors, score_measure
from snn_tb.experiments.fitting.search import search_maxima, solve_bounded_steps
from snn_tb.experiments.fitting.trials import Trials
from snn_tb.experiments.fitting.uncertainty import compute_uncertainty, describe_parameters
from snn_tb.measures.response_times import QUANTILES, compute_quantiles
from tests.support import likelihood_protocol
from tests.support.likelihood_protocol import create_data


def create_model(bounds=None, settings=None):
    path = likelihood_protocol.__file__
    experiment, values = prepare_experiment(load_protocol(path), settings, backend="exact")
    return create_own_model(path, experiment, values, list(settings or {}), bounds or {})


def estimate_parameters(model, data):
    objective = create_objective(model, Trials.from_observations(data))
    maxima = search_maxima(objective)
    rows = describe_parameters(model.space, maxima[0].point, compute_uncertainty(objective, maxima).limits)
    return pd.DataFrame(rows).set_index("name")


def test_estimate_and_interval_match_the_closed_form():
    data = create_data(1, 900, median_s=0.6, spread=0.2)
    table, log_times = estimate_parameters(create_model(), data), np.log(data["rt_s"])
    median, error = table.loc["median_s"], 0.6 * log_times.std() / 30
    assert median["estimate"] == pytest.approx(np.exp(log_times.mean()), abs=0.25 * error)
    assert table.loc["spread", "estimate"] == pytest.approx(log_times.std(ddof=0), abs=0.001)
    assert median["high"] - median["low"] == pytest.approx(2 * 1.645 * error, rel=0.15)
    assert table["identified"].all()
    assert not table["at_bound"].any()


def test_interval_of_pooled_subjects_reflects_their_differences():
    medians = np.exp(np.linspace(-0.3, 0.3, 10)) / 2
    data = create_data(10, 300, median_s=medians)
    pooled, single = (
        estimate_parameters(create_model(), rows).loc["median_s"] for rows in (data, data.assign(subject=0))
    )
    assert pooled["high"] - pooled["low"] == pytest.approx(
        2 * 1.833 * 0.5 * np.log(medians).std(ddof=1) / 10**0.5, rel=0.2
    )
    assert pooled["high"] - pooled["low"] > 4 * (single["high"] - single["low"])


def test_interval_reflects_differences_between_subjects_that_the_likelihood_removes():
    def prepare_aligned(trials):
        log_times = np.log(trials["rt_s"])
        aligned = log_times - log_times.groupby(trials["subject"]).transform("mean") + log_times.mean()
        return likelihood_protocol.prepare_likelihood(trials.assign(rt_s=np.exp(aligned)))

    model, medians = create_model(), np.exp(np.linspace(-0.3, 0.3, 10)) / 2
    object.__setattr__(model.paradigm.likelihood, "prepare", prepare_aligned)
    row = estimate_parameters(model, create_data(10, 300, median_s=medians)).loc["median_s"]
    # The standard deviation of 30 halves has a relative standard error of 13 %.
    assert row["high"] - row["low"] == pytest.approx(2 * 1.833 * 0.5 * np.log(medians).std(ddof=1) / 10**0.5, rel=0.4)


def test_search_finds_integer_and_flags_bounded_and_unused_parameters():
    model = create_model({"power": (0, 6), "unused": (0, 1), "spread": (0.35, 0.6)})
    table = estimate_parameters(model, create_data(1, 3000, power=3, gain=0.4))
    assert table.loc["power", "estimate"] == 3
    assert table.index[table["at_bound"]].tolist() == ["spread"]
    assert table.loc["spread", ["low", "estimate"]].tolist() == [0.35, 0.35]
    assert table.index[~table["identified"]].tolist() == ["unused"]


@pytest.mark.slow
@pytest.mark.parametrize(("subject_count", "bounds"), [(1, {}), (1, {"gain": (0.97, 3)}), (8, {})])
def test_intervals_cover_the_true_value_in_nine_of_ten_data_sets(subject_count, bounds):
    model, generator, covered = create_model(bounds, {"spread": 0.3}), np.random.default_rng(1), []
    for seed in range(150):
        medians = 0.5 * np.exp(0.15 * generator.standard_normal(subject_count) * (subject_count > 1))
        table = estimate_parameters(model, create_data(subject_count, 600 // subject_count, seed, median_s=medians))
        covered.append((table["low"] <= [1, 0.5]) & (table["high"] >= [1, 0.5]))
    assert np.mean(covered, axis=0) == pytest.approx([0.9, 0.9], abs=3 * np.sqrt(0.09 / 150))


def test_sequential_likelihood_receives_unscored_rows_of_scored_subjects():
    def prepare_likelihood(trials):
        return lambda parameters: trials.groupby("subject").cumcount().to_numpy(float)

    model, trials = create_model(), Trials.from_observations(create_data(2, 4))
    mask = np.array([0, 0, 0, 0, 0, 1, 0, 1], bool)
    for is_sequential, expected in (True, [1, 3]), (False, [0, 1]):
        likelihood = tb.Likelihood("", prepare_likelihood, None, {}, is_sequential=is_sequential)
        object.__setattr__(model.paradigm, "likelihood", likelihood)
        assert create_objective(model, trials, mask).compute_terms(np.zeros(3)).tolist() == expected


@given(st.integers(1, 5), st.integers(0, 1000))
def test_bounded_step_satisfies_the_optimality_conditions(size, seed):
    generator = np.random.default_rng(seed)
    factor, origin = generator.standard_normal((size + 1, size)), generator.random(size).round(1)
    curvature, gradient = factor.T @ factor + 0.1 * np.eye(size), 2 * generator.standard_normal(size)
    point = origin + solve_bounded_steps(curvature, gradient[None], origin)[0]
    assert (point + gradient - curvature @ (point - origin)).clip(0, 1) == pytest.approx(point, abs=1e-6)


@given(st.integers(-5, 5), st.integers(1, 9), st.integers(0, 100))
def test_sampled_points_cover_each_integer_equally_and_convert_back(low, width, seed):
    space = ParameterSpace((Parameter("count", low, low + width, True), Parameter("rate", low, low + 0.3)))
    points = space.sample_points(3 * (width + 1), seed)
    values = [space.to_values(point, {}) for point in points]
    assert sorted(row["count"] for row in values) == sorted([*range(low, low + width + 1)] * 3)
    assert np.array([*map(space.to_point, values)]) == pytest.approx(points)


def test_splits_divide_trials_if_a_level_belongs_to_one_subject():
    data = create_data(6, 12)
    trials = Trials(data, data[["subject", "evidence"]].astype(str))
    for by, columns, expected in (None, ["evidence"], True), (None, ["subject"], False), ("subject", [], False):
        groups, by_subject = create_groups(trials, by, columns, 3, 0)
        assert by_subject == expected
        for group in groups:
            subjects = group.trials.observations["subject"]
            assert all(bool({*subjects[mask]} & {*subjects[~mask]}) != expected for mask in group.train_masks)


def score_run(model, margin):
    table = pd.DataFrame({"model": model, "data": np.linspace(0, 1, len(model)), "model_margin": margin})
    halves = pd.DataFrame(np.tile([0.01, -0.01], (len(model), 1)))
    return score_measure("curve", tb.Measure("", "architecture"), compute_errors(table, halves))


def test_sampling_noise_of_a_correct_model_is_rarely_a_miss_and_never_hides_a_large_error():
    generator, truth = np.random.default_rng(0), np.linspace(0, 1, 6)
    scores = pd.DataFrame([score_run(truth + 0.05 * generator.standard_normal(6), 0.098) for _ in range(100)])
    assert scores["ratio"].median() > 3
    assert (scores["verdict"] == "miss").mean() < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 100)
    assert (scores["noise_limited"] == (scores["verdict"] == "inconclusive")).all()
    assert score_run(truth + 0.05, 0)["verdict"] == score_run(truth + 0.2, 0.098)["verdict"] == "miss"
    close = score_run(truth + 0.012, 0)
    assert close["verdict"] == "architecture"
    assert [close["ratio_low"], close["ratio_high"]] == pytest.approx([1.2 - 0.822, 1.2 + 0.822], abs=0.01)


def test_regression_extrapolates_each_series_and_keeps_categories():
    index = pd.MultiIndex.from_product([["a", "b"], [0, 1, 2, 3, 4]], names=["series", "x"])
    curve = pd.Series([0, 1, 4, 9, 16, 5, 4, 3, 2, 1], index, float)
    categories = pd.Series([1.0, 7.0, 2.0, 5.0], [*"wxyz"])
    train = {"curve": curve.drop(4, level="x"), "categories": categories}
    predictions = baselines.predict_by_regression(train, {"curve": index})
    assert predictions["curve"].tolist() == pytest.approx(curve.tolist())
    assert predictions["categories"].equals(categories)
    assert [*map(baselines.count_regression_parameters, train.values())] == [6, 4]


def test_quantiles_and_ks_distance_match_pandas_and_scipy():
    from scipy.stats import ks_2samp

    first, second = create_data(3, 50).round(2), create_data(1, 90, 1, median_s=0.6).round(2)
    correct, other = (data.query("correct == 1") for data in (first, second))
    expected = correct.groupby(["evidence", "subject"])["rt_s"].quantile(list(QUANTILES)).groupby(level=[2, 0]).mean()
    assert compute_quantiles(first, "evidence").to_dict() == pytest.approx(expected.to_dict())
    assert compute_quantiles(first.iloc[:0], "evidence").empty
    samples = zip(correct.groupby("evidence")["rt_s"], other.groupby("evidence")["rt_s"], strict=True)
    distances = [ks_2samp(left, right).statistic for (_, left), (_, right) in samples]
    assert compute_ks_distance(first, second, "evidence") == pytest.approx(np.mean(distances))


def verify_workers(is_forked):
    workers.MIN_SPAWNED_S = -1
    assert workers.can_fork()
    if not is_forked:
        workers.can_fork = lambda: False
    objective = create_objective(create_model(), Trials.from_observations(create_data(1, 90)))
    runner = workers.TaskRunner(2)
    assert (search_maxima(objective, [], runner)[0].point == search_maxima(objective)[0].point).all()
    assert os.getpid() not in runner.run_tasks([os.getpid] * 2, "", True)
    with pytest.raises(tb.InputError, match="absent"):
        runner.run_tasks([partial(load_protocol, "absent")] * 2, "", True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks only on Linux")
@pytest.mark.parametrize("is_forked", [True, False])
def test_worker_processes_give_the_same_estimate_and_raise_the_same_errors(is_forked):
    """It runs in a new interpreter, because the test process has other threads."""
    code = f"from {__name__} import verify_workers; verify_workers({is_forked})"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True, timeout=300)
