"""The options, summaries and reports of `fit` and `recover`, on a small protocol with a likelihood."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

import snn_tb as tb
from snn_tb.experiments.fitting.trials import read_trials
from tests.support import likelihood_protocol
from tests.support.likelihood_protocol import create_data

PROTOCOL = likelihood_protocol.__file__


@pytest.fixture(autouse=True)
def shorten_resampling(monkeypatch):
    monkeypatch.setattr("snn_tb.experiments.fitting.reference.BOOTSTRAP_SAMPLE_COUNT", 5)
    monkeypatch.setattr("snn_tb.experiments.fitting.reference.SPLIT_COUNT", 4)
    monkeypatch.setattr("snn_tb.experiments.fitting.resampling.STANDARD_ERROR_SAMPLE_COUNT", 10)


@pytest.fixture
def data():
    """Two subjects of different speed, whose gain is 0.4 in one block and 2 in the other."""
    blocks = [
        create_data(2, 600, seed, gain=gain, median_s=[0.4, 0.7]).assign(block=name)
        for seed, (name, gain) in enumerate({"hard": 0.4, "easy": 2}.items())
    ]
    return pd.concat(blocks, ignore_index=True)


def fit_exact(data, settings=None, **options):
    return tb.fit(PROTOCOL, data, settings, **{"splits": 2, "backend": "exact", "workers": 1} | options)


def test_groups_and_levels_get_their_own_estimates_and_rivals_the_same_splits(data):
    result = fit_exact(data, by="subject", vary={"gain": "block"}, baseline=["flat", "regression"])
    summary, table = result.summary, result.tables["parameters"].set_index(["group", "name"])
    assert (summary["subject_count"], summary["held_out"]) == (2, "trials")
    expected = {"gain[block=easy]": [2, 2], "gain[block=hard]": [0.4, 0.4], "median_s": [0.4, 0.7]}
    for name, values in expected.items():
        rows = table.xs(name, level="name")
        assert (abs(rows["estimate"] - values) < rows["high"] - rows["low"]).all()
    model, flat, regression = summary["models"]
    assert [entry["parameter_count"] for entry in summary["models"]] == [8, 6, 6]
    assert summary["log_likelihood"] == {
        "model": model["log_likelihood"],
        "flat": flat["log_likelihood"],
        "regression": None,
    }
    assert 0 < flat["difference_low"] < model["log_likelihood"] - flat["log_likelihood"] < flat["difference_high"]
    assert model["aic"] == pytest.approx(16 - 2 * len(data) * model["in_sample_log_likelihood"])
    assert model["bic"] - model["aic"] == pytest.approx(8 * (np.log(1200) - 2))
    assert "aic" not in regression
    accuracy = summary["measures"][0]
    assert accuracy["baselines"]["flat"] > 2 * accuracy["rmse"]
    assert accuracy["baselines"]["regression"] == pytest.approx(accuracy["ceiling"])
    assert "--by subject --vary gain=block --baseline flat --baseline regression" in summary["command"]
    assert result.figures["overlay"][1].startswith("In-sample")
    assert result.figures["held-out"][1].startswith("Held out")


@pytest.mark.slow
def test_held_out_log_likelihood_penalises_superfluous_parameters():
    data = create_data(1, 240).assign(block=np.arange(240) // 12)
    (simple,), (flexible,) = (
        fit_exact(data, vary=vary, splits=4).summary["models"] for vary in ({}, {"median_s": "block"})
    )
    assert flexible["in_sample_log_likelihood"] > simple["in_sample_log_likelihood"]
    assert flexible["log_likelihood"] < simple["log_likelihood"] - 0.03


@pytest.mark.slow
def test_verdict_depends_on_the_spikes_of_the_reported_estimate(data):
    options = {"backend": "cpu", "trials": 1500, "where": {"block": "easy"}}
    intact, silent = (fit_exact(data, settings, **options) for settings in ({}, {"ramp_start": -30, "ramp_end": -30}))
    assert intact.summary["fitted"] == silent.summary["fitted"]
    assert len(intact.run.spikes()) > 10_000
    assert intact.summary["measures"][0]["in_sample_rmse"] < 0.03
    assert silent.summary["measures"][0]["verdict"] == "miss"
    assert silent.summary["measures"][0]["rmse"] > 0.5


@pytest.mark.slow
def test_command_prints_and_reports_flags_and_repeats_itself(data, tmp_path, cli):
    data.assign(subject=data["subject"].replace("s0", "<b>s0")).to_csv("trials.csv", index=False)
    options = "--by subject --where block=easy --bounds gain=0,1 --bounds unused=0,1 --set spread=0.3 --splits 1"
    output = cli(f"fit {PROTOCOL} trials.csv {options} --backend exact --workers 1 --out first")
    page = (tmp_path / "first" / "report.html").read_text()
    for text in output, page:
        assert "gain is at a bound in 2 of 2 groups: its range is 0 to 1" in text
        assert "unused is not identified in 2 of 2 groups" in text
    assert "<b>s0" not in page
    summary = json.loads((tmp_path / "first" / "summary.json").read_text())
    command = shlex.join(shlex.split(summary["command"])[1:])
    assert cli(f"{command} --workers 1 --out second --json")["parameters"] == summary["parameters"]
    assert "same name twice" in cli(f"fit {PROTOCOL} trials.csv --where block=easy --where block=hard", status=2)


@pytest.mark.slow
def test_predictions_are_read_as_curves_or_as_trials(data, tmp_path):
    (tmp_path / "chance.csv").write_text(
        "measure,condition,prediction\naccuracy,0.5,.5\naccuracy,1,.5\naccuracy,2,.5\n"
    )
    data.to_csv(tmp_path / "copy.csv", index=False)
    result = fit_exact(data, baseline=[tmp_path / "chance.csv", tmp_path / "copy.csv"])
    accuracy, time = result.summary["measures"]
    expected = np.sqrt(((data.groupby("evidence")["correct"].mean() - 0.5) ** 2).mean())
    assert accuracy["baselines"]["chance"] == pytest.approx(expected, abs=0.02)
    assert time["baselines"] == {"chance": None, "copy": pytest.approx(time["ceiling"] / 2, rel=0.1)}
    assert tmp_path / "copy.csv" in result.inputs


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("accuracy,0.5,1\n", "no prediction of 'accuracy' at the condition '1.0'"),
        ("acuracy,0.5,1\n", "Did you mean 'accuracy'"),
        ("time,1,1\ntime,1.0,2\n", "Line 3 .* repeats 'time'"),
    ],
)
def test_invalid_predictions_are_rejected(tmp_path, rows, message):
    (tmp_path / "mine.csv").write_text(f"measure,condition,prediction\n{rows}")
    with pytest.raises(tb.InputError, match=message):
        fit_exact(create_data(1, 30), baseline=tmp_path / "mine.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "subjet"}, "Unknown column 'subjet'. Did you mean 'subject'"),
        ({"by": "rt_s"}, "Only 1 trials have rt_s="),
        ({"by": "note"}, "'note' is empty in 59 trials"),
        ({"where": {"subject": "s9"}}, "--where subject=s9 selects no trial. The column has s0, s1"),
        ({"where": {"subject": "s1", "note": "x"}}, "No trial satisfies"),
        ({"vary": {"gian": "subject"}}, "Did you mean 'gain'"),
        ({"vary": {"gain": "rt_s"}}, "has 60 levels, and the limit is 32"),
        ({"vary": {"flat.gain": "subject"}}, "rival 'flat', which no --baseline selects"),
        ({"bounds": {"gain": "1"}}, "needs two numbers LOW,HIGH"),
        ({"bounds": {"gain": (2, 1)}}, "LOW < HIGH"),
        ({"bounds": {"gain": "0,nan"}}, "finite"),
        ({"bounds": {"gain": (-1, 1)}}, "Setting 'gain' is -1"),
        ({"bounds": {"power": (0, 1.5)}}, "must be integers"),
        ({"bounds": {"note": (0, 1)}}, "not a number"),
        ({"bounds": {"ramp_end": (0, 1)}}, "no effect on --backend exact"),
        ({"bounds": {"flat.x": (0, 1)}, "baseline": "flat"}, "Unknown parameter of flat"),
        ({"bounds": {"gain": (0, 1)}, "settings": {"gain": 1}}, "both --set and --bounds"),
        ({"settings": {"gain": 1, "median_s": 1, "spread": 1}}, "are held fixed"),
        ({"baseline": "ddm"}, "Choose from 'flat', 'regression'"),
        ({"workers": 0}, "workers"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(tb.InputError, match=message):
        fit_exact(create_data(2, 30).assign(note=["x"] + [None] * 59), **options)


def test_where_matches_numbers_and_lists_and_does_not_count_other_trials_as_excluded(tmp_path):
    create_data(3, 6).to_csv(tmp_path / "trials.csv", index=False)
    where = {"subject": "s0, S2", "evidence": 1}
    trials, counts = read_trials(likelihood_protocol.PARADIGM, tb.Source(tmp_path / "trials.csv"), where, ["evidence"])
    assert trials.observations["subject"].tolist() == ["s0", "s0", "s2", "s2"]
    assert trials.factors["evidence"].tolist() == ["1"] * 4
    assert (counts.subject_count, counts.excluded_trials_by_reason) == (2, {})


@pytest.mark.slow
def test_circuit_parameter_is_fitted_by_simulation(monkeypatch):
    monkeypatch.setattr("snn_tb.experiments.fitting.search.SAMPLE_POINT_COUNT", 12)
    monkeypatch.setattr("snn_tb.experiments.fitting.search.MAX_ITERATIONS", 2)
    # A lower ramp ends more races without a winner, which count as errors. No gain gives an accuracy below chance.
    data = create_data(1, 900, gain=-0.7)
    options = {"bounds": {"ramp_end": (-6, 6)}, "backend": "cpu", "trials": 200, "splits": 1}
    result = fit_exact(data, {"gain": 0}, **options)
    assert result.summary["method"] == "least squares"
    assert result.run.parameters["circuit"]["ramp_end"] == pytest.approx(result.summary["fitted"]["ramp_end"], abs=1e-3)
    assert np.mean([point["model"] for point in result.summary["measures"][0]["points"]]) == pytest.approx(
        0.32, abs=0.07
    )


@pytest.mark.slow
def test_recover_reports_correlation_coverage_and_unidentified_parameters(tmp_path, cli):
    summary = cli(f"recover {PROTOCOL} --datasets 20 --bounds unused=0,1 --backend exact --workers 1 --out out --json")
    table = pd.DataFrame(summary["parameters"]).set_index("name")
    assert summary["trials_per_dataset"] == 1002
    assert table["identified"].tolist() == [True, True, True, False]
    assert (table["r"].iloc[:3] > 0.95).all()
    assert table["coverage"].iloc[:3].mean() == pytest.approx(0.9, abs=3 * np.sqrt(0.09 / 60))
    assert len(pd.read_csv(tmp_path / "out" / "recovery.csv")) == 80
    assert "Recovery in 20 data sets of 1,002 trials" in (tmp_path / "out" / "report.html").read_text()
