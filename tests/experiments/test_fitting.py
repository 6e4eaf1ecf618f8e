"""`compare` and `fit`, with the manual's example paradigm and synthetic data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import snn_tb as tb
from docs.tooling.hooks import read_code_blocks
from snn_tb.experiments.fitting.compare import list_comparable_protocols, load_paradigm
from snn_tb.experiments.fitting.reference import load_published_references
from snn_tb.experiments.fitting.resampling import Resampler

TRUE_GAIN = 2.5


@pytest.fixture
def coin(tmp_path):
    """Write the protocol and the trials of 40 subjects who follow its model at `TRUE_GAIN`."""
    (source,) = (block.text for block in read_code_blocks("experiments.md") if block.title == "coin.py")
    (tmp_path / "coin.py").write_text(source)
    trials = pd.DataFrame({"subject": np.arange(4000) // 100, "evidence": np.tile([-1, -0.25, 0, 0.5, 1], 800)})
    trials["chose"] = np.random.default_rng(0).random(4000) < expit(4 * TRUE_GAIN * (expit(trials["evidence"]) - 0.5))
    trials.to_csv(tmp_path / "trials.csv", index=False)
    return tmp_path / "coin.py", tmp_path / "trials.csv", trials


@pytest.mark.slow
def test_fit_recovers_true_gain_and_scores_it_with_spikes(coin, tmp_path, cli):
    protocol, data, _ = coin
    summary = cli("fit coin.py trials.csv --out fit --json --trials 2000")
    (measure,) = summary["measures"]
    assert summary["fitted"]["gain"] == pytest.approx(TRUE_GAIN, abs=0.25)
    assert measure["rmse"] < 1.5 * measure["ceiling"] < measure["flat"] / 3
    assert len(tb.load(tmp_path / "fit").spikes()) > 10_000
    without_spikes = tb.fit(protocol, data, {"ramp_start": -30, "ramp_end": -30}, splits=1, trials=2000).summary
    assert without_spikes["measures"][0]["verdict"] == "miss"


@pytest.mark.slow
def test_compare_gives_same_rmse_and_intervals_for_csv_and_xlsx(coin, tmp_path, cli):
    protocol, data, trials = coin
    result = tb.run_protocol(protocol, {"gain": 0}, backend="exact", trials=10_000)
    result.save(tmp_path / "run")
    (measure,) = tb.compare(result, data, protocol=protocol).summary["measures"]
    means = trials.groupby("evidence")["chose"].mean()[[-1, 0, 1]]
    assert (measure["conditions"], measure["conditions_not_simulated"]) == (3, 2)
    assert measure["rmse"] == pytest.approx(np.sqrt(((means - 0.5) ** 2).mean()), abs=0.01)
    assert measure["flat"] == pytest.approx(means.std(ddof=0))
    middle = measure["points"][2]
    assert middle["high"] - middle["low"] == pytest.approx(2 * 1.96 * 0.5 / np.sqrt(800), rel=0.3)

    with pd.ExcelWriter(tmp_path / "trials.xlsx") as workbook:
        pd.DataFrame([["My experiment"]]).to_excel(workbook, header=False, index=False)
        trials.rename(columns={"chose": "Yes"}).assign(note="x").to_excel(workbook, index=False, startrow=2)
    before = (tmp_path / "trials.xlsx").read_bytes()
    command = "compare run trials.xlsx --protocol coin.py --json"
    assert "no column 'chose'" in cli(f"{command} --out out", status=2)
    cli(f"{command} --column chose=yes --out run --force", status=2)
    assert cli(f"{command} --column chose=yes --out out")["measures"][0]["points"] == measure["points"]
    assert (tmp_path / "trials.xlsx").read_bytes() == before
    (tmp_path / "trials.xlsx").write_bytes(before[:2000])
    with pytest.raises(tb.InputError, match="truncated"):
        tb.compare(result, tmp_path / "trials.xlsx", protocol=protocol)
    with pytest.raises(tb.InputError, match="--protocol"):
        tb.compare(result, data)


def test_fit_reports_split_rmse_and_fixed_settings_in_its_command(coin, monkeypatch):
    protocol, data, trials = coin
    monkeypatch.setattr("snn_tb.experiments.fitting.search.SAMPLE_POINT_COUNT", 4)
    monkeypatch.setattr("snn_tb.experiments.fitting.reference.BOOTSTRAP_SAMPLE_COUNT", 2)
    result = tb.fit(protocol, data, {"dt_ms": 1}, splits=1, backend="exact", trials=500)
    assert result.summary["fitted"]["gain"] == pytest.approx(TRUE_GAIN, abs=0.5)
    assert result.summary["measures"][0]["rmse"] == result.tables["splits"]["rmse"].item()
    assert result.summary["command"].endswith("--trials 500 --seed 0 --backend exact --set dt_ms=1.0 --splits 1")
    with pytest.raises(tb.InputError, match="Cannot fit choice: the split-half RMSE is zero or NaN with 40 subjects"):
        tb.fit(protocol, trials.assign(chose=True), backend="exact", trials=5)


@given(st.lists(st.integers(1, 5), min_size=4, max_size=12), st.integers(0, 100))
def test_halves_are_disjoint_and_bootstrap_draws_complete_subjects(sizes, seed):
    rows = pd.DataFrame({"subject": np.repeat(np.arange(len(sizes)), sizes)}).assign(
        original_subject=lambda table: table["subject"]
    )
    resampler = Resampler(rows.sample(frac=1, random_state=seed))
    first, second = next(resampler.iter_halves(1, seed))
    assert len(first) + len(second) == len(rows)
    assert not set(first["subject"]) & set(second["subject"])
    draws = (
        next(resampler.iter_bootstrap_samples(1, seed))
        .groupby("subject")["original_subject"]
        .agg(["size", "min", "max"])
    )
    assert len(draws) == len(sizes)
    assert (draws["min"] == draws["max"]).all()
    assert (draws["size"] == np.take(sizes, draws["min"])).all()


def test_every_paradigm_ships_published_summaries_with_citations():
    assert len(list_comparable_protocols()) >= 9
    for protocol in list_comparable_protocols():
        paradigm, references = load_paradigm(protocol), load_published_references(protocol)
        assert {reference.source for reference in references} == {study.citation for study in paradigm.studies}
        assert {reference.name for reference in references} <= {*paradigm.measures, "RT quantiles"}
        assert any(reference.name == "RT quantiles" for reference in references) == bool(paradigm.rt_condition)


@pytest.mark.slow
def test_compare_defaults_to_published_summaries():
    measures = tb.compare(tb.run_protocol("decision", backend="exact", trials=500)).summary["measures"]
    means = [measure for measure in measures if measure["name"] in ("motion accuracy", "mean time")]
    assert len(means) == 2
    assert all("Roitman" in measure["source"] and measure["rmse"] < measure["flat"] / 3 for measure in means)
