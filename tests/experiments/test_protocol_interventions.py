"""Interventions in protocols: the TOML file, the summary, the report, the repeat command, sweeps and NWB files."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import snn_tb as tb
from snn_tb.experiments.intervention_files import load_interventions

LASER = """
[[interventions]]
type = "Stimulate"
target = "2"
amplitude = 3
start_ms = 40
trials = "1::2"
"""
EXTENDED_PROTOCOL = """
import snn_tb as tb

def run(experiment, settings):
    model = tb.Model({"2": [0.0], "b": [0.0]}, {"d": ["2", "b"]})
    return tb.Result(tb.simulate(model, [tb.Sample("d")], 16, extend=lambda network: None))
"""


@pytest.fixture
def laser_path(tmp_path):
    (tmp_path / "laser.toml").write_text(LASER)
    return tmp_path / "laser.toml"


def render_report(result):
    return " ".join(replace(result, figures={})._repr_html_().split())


@pytest.mark.slow
def test_command_applies_the_file_and_can_be_repeated(cli, laser_path):
    summary = cli(
        "run sampling --interventions laser.toml --set interventions.0.amplitude=2 --trials 4000 --out a --json"
    )
    run = tb.load("a")
    assert run.interventions == (tb.Stimulate("2", 2, start_ms=40, trials="1::2"),)
    assert summary["interventions"] == [
        "Stimulate('2'): from 40 ms until the end, amplitude = 2, in 2,000 of 4,000 trials"
    ]
    assert summary["tv"] == tb.fidelity(run, range(0, 4000, 2)).tv < summary["floor"] + 4 * summary["floor_sd"]
    assert tb.fidelity(run).excess > 0.1
    report = " ".join(Path("a/report.html").read_text().split())
    assert "amplitude = 2, in 2,000 of 4,000 trials" in report and "not a prediction" in report
    assert "Only the 2,000 trials without an intervention" in report
    for number, command in enumerate(
        [shlex.split(run.parameters["command"])[1:], shlex.split("run sampling --trials 4000 --interventions a")]
    ):
        cli(shlex.join([*command, "--out", f"copy-{number}"]))
        assert tb.load(f"copy-{number}").cycles.equals(run.cycles)


@pytest.mark.slow
def test_run_without_a_predicted_trial_has_no_distance(tmp_path, laser_path):
    (tmp_path / "extended.py").write_text(EXTENDED_PROTOCOL)
    extended = tb.run_protocol(tmp_path / "extended.py")
    intervened = tb.run_protocol("sampling", trials=16, interventions=[tb.Silence("2")])
    for result in extended, intervened:
        assert (result.summary["tv"], result.summary["floor"]) == (None, None) and result.summary["valid_trials"] > 0
        assert "predicts no trial" in render_report(result) and "Comparison with the exact" not in render_report(result)
    extended.run.save(tmp_path / "run.nc")
    assert tb.load(tmp_path / "run.nc").parameters["extended"] and "changed through extend" in render_report(extended)
    assert "extended" not in intervened.run.parameters
    assert "--interventions run.nc" in intervened.run.parameters["command"]
    with pytest.raises(tb.InputError, match="did not apply the interventions"):
        tb.run_protocol(tmp_path / "extended.py", interventions=laser_path)


@pytest.mark.slow
def test_exact_references_of_a_protocol_stay_unperturbed():
    interventions = [tb.Stimulate("left", 6)]
    result = tb.run_protocol("decision", {"coherences": "0.256"}, trials=200, interventions=interventions)
    accuracy = result.summary["curves"]["motion accuracy"]
    assert accuracy["exact"]["0.256"] > 0.9 and accuracy["sampled"]["0.256"] == pytest.approx(0.5, abs=0.03)


@pytest.mark.slow
def test_sweep_varies_an_argument_and_detects_a_changed_file(cli, laser_path):
    command = "sweep sampling --interventions laser.toml --grid interventions.0.amplitude=0,5"
    command += " --trials 400 --workers 1 --out s"
    assert "--interventions laser.toml" in cli(f"{command} --json")["command"]
    table = np.genfromtxt("s/sweep.csv", delimiter=",", names=True, deletechars="")
    assert table["interventions.0.amplitude"].tolist() == [0, 5]
    np.testing.assert_allclose(table["frequencies.2"], [0.09, (0.09 + 0.94) / 2], atol=0.06)
    laser_path.write_text(LASER.replace("40", "50"))
    assert "the list of interventions has changed" in cli(command, status=2)


@pytest.mark.slow
def test_nwb_file_has_each_window_on_the_session_clock(tmp_path):
    pynwb = pytest.importorskip("pynwb")
    model = tb.Model({"a": [1.0], "b": [0.0]}, {"d": ["a", "b"]})
    interventions = [
        tb.Stimulate("a", [1, 2, 3], start_ms=40, trials="1:"),
        tb.ScaleSynapses("top_down", 0.5, stop_ms=10, trials=":1"),
    ]
    tb.recordings.write_nwb(tb.simulate(model, [tb.Sample("d")], interventions=interventions), tmp_path / "run.nwb")
    with pynwb.NWBHDF5IO(tmp_path / "run.nwb") as io:
        file = io.read()
        windows = file.intervals["interventions"].to_dataframe()
        assert file.trials.to_dataframe()["intervention_0"].tolist() == [False, True, True]
        assert json.loads(file.notes)["interventions"][1]["gain"] == 0.5
    expected = [[0, 0.01, np.nan, 0.5], [0.19, 0.3, 2, np.nan], [0.34, 0.45, 3, np.nan]]
    np.testing.assert_allclose(windows[["start_time", "stop_time", "amplitude", "gain"]], expected)
    assert windows["target"].tolist() == ["top_down", "a", "a"]


def test_settings_are_converted_to_the_types_of_their_arguments(laser_path):
    texts = {"target": "7", "amplitude": "-.5", "trials": "0.25", "cells": "3", "required": "False", "stop_ms": 90}
    changed = load_interventions(laser_path, {f"interventions.0.{key}": texts[key] for key in texts})
    assert changed == (tb.Stimulate("7", -0.5, start_ms=40, stop_ms=90, trials=0.25, cells=[3], required=False),)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", "", "has no intervention"),
        ("[[interventions]", "", "In laser.toml"),
        (LASER.replace("[[interventions]]", "[[laser]]"), "", "'laser' is not valid here"),
        (LASER.replace("amplitude = 3", ""), "", "In laser.toml: Stimulate needs amplitude"),
        (LASER.replace('"2"', '"Dog"'), "", "Unknown target of Stimulate"),
        (LASER, "--backend exact", "'exact' cannot apply Stimulate('2')"),
        (LASER, "--set interventions.1.amplitude=1", "needs at least 2 interventions"),
        (LASER, "--set interventions.amplitude=1", "as in interventions.0.stop_ms"),
        (LASER, "--set interventions.0.amplitude=high", "must be a number"),
        (LASER, "--interventions absent.toml", "no file of interventions absent.toml"),
    ],
)
def test_invalid_file_or_setting_gives_one_line(cli, laser_path, text, options, message):
    laser_path.write_text(text)
    assert message in cli(f"run sampling --interventions laser.toml {options}", status=2)
