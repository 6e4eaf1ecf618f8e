"""The three effects of `perturbation` on both circuit families, and the controls in which they disappear."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import snn_tb as tb
from snn_tb.experiments.experiment import load_protocol

SETTINGS = {"evidence": "-2,0,2", "amplitudes": "0,1.5"}
CLOCKED = SETTINGS | {"silence_onsets_ms": "30,110", "block_onsets_ms": "120,145"}
CORTICAL = SETTINGS | {"silence_onsets_ms": "0,350", "block_onsets_ms": "200,900"}


def get_values(result, table, column="proportion"):
    return np.array(list(result.summary[table][column].values()))


@pytest.mark.slow
@pytest.mark.parametrize(("circuit", "settings"), [("regular", CLOCKED), ("cortical", CORTICAL)])
def test_each_intervention_acts_only_in_its_window(circuit, settings):
    result = tb.run_protocol("perturbation", settings, circuit=circuit, trials=320)
    assert (abs(get_values(result, "shift", "shift") - [0, 1.5]) < 2 * get_values(result, "shift", "margin")).all()
    controls, (early, during) = result.summary["controls"]["proportion"], get_values(result, "silencing")
    assert max(controls["silencing"], early) < 0.03 < during - 0.01
    before, after = get_values(result, "block")
    assert abs(before - 0.5) < 4 * 0.5 / np.sqrt(320) and min(after, controls["block"]) > 0.92


@pytest.mark.slow
def test_effects_disappear_with_neutral_strengths():
    result = tb.run_protocol("perturbation", CLOCKED | {"silenced_fraction": 0, "block_gain": 1}, trials=320)
    assert get_values(result, "silencing").max() < 0.02 and get_values(result, "block").min() > 0.92


@pytest.mark.slow
def test_one_trial_per_condition_gives_a_report(tmp_path):
    summary = tb.run_protocol("perturbation", CLOCKED, trials=1).save(tmp_path / "run")
    assert summary["shift"]["n"] == {"0.0": 3, "1.5": 3} and "psychometric.csv" in summary["files"]


def test_logistic_fit_recovers_shift_and_slope():
    evidence = pd.Index(np.arange(-3.0, 4), name="evidence")
    fit_shift = load_protocol("perturbation").module.fit_shift
    fit, larger = (
        fit_shift(pd.DataFrame({"proportion": expit(2 * (evidence + 0.7)), "n": n}, evidence)) for n in (100, 400)
    )
    assert fit[["shift", "slope"]].tolist() == pytest.approx([0.7, 2], abs=0.005)
    assert fit["margin"] == pytest.approx(2 * larger["margin"])


@pytest.mark.parametrize(
    ("settings", "backend", "message"),
    [({"evidence": "1,1"}, "cpu", "two different values"), ({}, "exact", "cannot apply Stimulate")],
)
def test_invalid_design_or_backend_is_rejected(settings, backend, message):
    with pytest.raises(tb.InputError, match=message):
        tb.run_protocol("perturbation", settings, backend=backend)
