"""Saving and loading of models, runs and run directories."""

import json
import pickle
from dataclasses import replace

import h5netcdf
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import snn_tb as tb
from snn_tb._utils.storage import FORMAT_VERSION
from tests.saved.make import SAVED_DIRECTORY as SAVED
from tests.saved.make import describe_contents
from tests.support import create_three_sample_steps

NAMES = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1, max_size=8)


@pytest.mark.slow
@given(st.lists(NAMES, min_size=1, max_size=4, unique=True), NAMES)
def test_model_round_trips(tmp_path_factory, labels, domain):
    generator, path = np.random.default_rng(0), tmp_path_factory.mktemp("model") / "model.nc"
    encoder = [
        (generator.normal(size=(5, 4)), generator.normal(size=4)),
        (generator.normal(size=(4, 3)), np.zeros(3)),
    ]
    model = tb.Model(
        {label: generator.normal(size=3) for label in labels},
        {domain: labels[::-1]},
        {labels[0]: 0.3},
        encoder,
    )
    model.save(path)
    loaded = tb.load(path)
    assert (loaded.labels, loaded.domains) == (model.labels, model.domains)
    np.testing.assert_equal(loaded.weights, model.weights)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "exact"])
def test_run_round_trips_and_is_reproducible(loop, tmp_path, backend):
    model, q = loop
    steps = [
        tb.Show([q, -q]),
        tb.Clear(),
        tb.Activate(["a0", "a1"]),
        tb.Repeat([tb.Sample("b", [1, 2])], "b0", 3),
    ]
    record = ["interneurons", "q"] if backend == "cpu" else []
    run = tb.simulate(model, steps, seed=2**70, backend=backend, record=record).with_trial_columns(
        condition=["é", "<b>"]
    )
    run.save(tmp_path / "run.nc")
    loaded = tb.load(tmp_path / "run.nc")
    assert loaded.cycles.equals(run.cycles)
    assert loaded.trials.equals(run.trials)
    assert (loaded.parameters, loaded.timing, loaded.versions) == (run.parameters, run.timing, run.versions)
    np.testing.assert_array_equal(loaded.final_q, run.final_q)
    if backend == "cpu":
        assert loaded.spikes("interneurons").equals(run.spikes("interneurons"))
        xr.testing.assert_identical(loaded.trace("q"), run.trace("q"))
    circuit = tb.Circuit(**loaded.parameters.get("circuit", {}))
    assert tb.simulate(loaded.model, loaded.steps, None, loaded.parameters["seed"], backend, circuit).cycles.equals(
        run.cycles
    )


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", ["model", "run"])
def test_each_format_version_loads_and_round_trips(tmp_path, kind, version):
    expected = json.loads((SAVED / f"{kind}-{version}.json").read_text())
    loaded = tb.load(SAVED / f"{kind}-{version}.nc")
    loaded.save(tmp_path / "copy.nc")
    for step in expected.get("steps", []):
        if step["step"] == "Repeat" and version < 3:
            step["rule"] = "lead"
        if step["step"] == "Repeat" and version < 5:
            step["collapse"] = None
    if kind == "run" and version < 4:
        expected["interventions"] = []
    for actual in describe_contents(loaded), describe_contents(tb.load(tmp_path / "copy.nc")):
        if kind == "run" and version < 3:  # These columns are derived on loading, which the next test checks.
            del actual["cycles"]["start_s"], actual["cycles"]["stop_s"]
        np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize(("version", "cycle_count"), [(1, 6), (2, 12)])
def test_cycle_times_are_derived_for_versions_before_3(version, cycle_count):
    """Both files contain two trials with cycles of 150 ms."""
    run, edges_s = tb.load(SAVED / f"run-{version}.nc"), 0.15 * np.arange(cycle_count + 1)
    np.testing.assert_allclose(run.cycles["start_s"], np.tile(edges_s[:-1], 2))
    np.testing.assert_allclose(run.cycles["stop_s"], np.tile(edges_s[1:], 2))
    np.testing.assert_allclose(run.durations_s, [edges_s[-1]] * 2)
    winners = run.cycles.dropna(subset="time_s")
    assert len(winners) and winners["time_s"].between(winners["start_s"], winners["stop_s"]).all()


def test_cycle_times_are_stored_and_not_derived_again(loop, tmp_path):
    run = tb.simulate(loop[0], [tb.Sample("a"), tb.Sample("b")], 2, backend="exact")
    irregular_times = {"start_s": [0, 0.125, 0, 0.5], "stop_s": [0.125, 0.375, 0.5, 0.5625]}
    nominal_times = {"start_s": [0, 0.15] * 2, "stop_s": [0.15, 0.3] * 2}
    irregular_run = replace(run, history=run.history.assign(**irregular_times))
    for original, expected in (run, nominal_times), (irregular_run, irregular_times):
        original.save(tmp_path / "run.nc", overwrite=True)
        cycles = tb.load(tmp_path / "run.nc").cycles
        assert cycles.equals(original.cycles)
        np.testing.assert_allclose(cycles[list(expected)], np.transpose(list(expected.values())))


def test_run_round_trips_through_pickle():
    run = tb.load(SAVED / f"run-{FORMAT_VERSION}.nc")
    np.testing.assert_equal(describe_contents(pickle.loads(pickle.dumps(run))), describe_contents(run))


def test_version_2_run_can_be_repeated_and_continued():
    run = tb.load(SAVED / "run-2.nc")
    circuit = tb.Circuit(**run.parameters["circuit"])
    assert circuit.layer_cells == 2
    repeated = tb.simulate(run.model, run.steps, backend="exact")
    assert repeated.cycles["action"].tolist()[:8] == run.cycles["action"].tolist()[:8]
    recalled = tb.simulate(run.final_model(1), [tb.Activate("visit"), tb.Read()], backend="exact")
    np.testing.assert_allclose(recalled.final_q[0], run.learned["embeddings"][1, 0], atol=1e-6)


def test_save_requires_overwrite_for_existing_file(loop, tmp_path):
    path = tmp_path / "existing"
    path.write_text("data")
    with pytest.raises(tb.InputError, match="already exists"):
        loop[0].save(path)
    assert path.read_text() == "data"
    loop[0].save(path, overwrite=True)
    assert tb.load(path).labels == loop[0].labels


def test_invalid_saved_file_raises_input_error(loop, tmp_path):
    loop[0].save(tmp_path / "newer.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "newer.nc").read_bytes()[:900])
    with h5netcdf.File(tmp_path / "newer.nc", "a") as file:
        file.attrs["format_version"] = 99
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "other.nc")
    for name, message in {
        "newer": "version 99",
        "cut": "damaged",
        "other": "not a model or run",
        "absent": "no file",
    }.items():
        with pytest.raises(tb.InputError, match=message):
            tb.load(tmp_path / f"{name}.nc")


@pytest.fixture
def result(loop):
    model, q = loop
    run = tb.simulate(model, create_three_sample_steps(q), 3, backend="exact")
    figure, _ = tb.plots.panels("a", 1)
    return tb.Result(run, {"<script>": np.float32(0.5)}, {"plot": (figure, "<script>")})


@pytest.mark.slow
def test_failed_save_leaves_no_files_and_preserves_previous_run(result, tmp_path, monkeypatch):
    result.save(tmp_path / "earlier")
    before = {file: file.read_bytes() for file in (tmp_path / "earlier").iterdir()}

    def raise_disk_full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr("snn_tb.experiments.result.write_report", raise_disk_full)
    for name in "new", "earlier":
        with pytest.raises(OSError, match="No space"):
            result.save(tmp_path / name, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["earlier"]
    assert {file: file.read_bytes() for file in (tmp_path / "earlier").iterdir()} == before


@pytest.mark.slow
def test_overwriting_run_directory_preserves_unrelated_files(result, tmp_path):
    result.save(tmp_path)
    assert "<script>" not in (tmp_path / "report.html").read_text()
    (tmp_path / "notes.txt").write_text("notes")
    tb.Result(result.run, {"second": 1}).save(tmp_path, overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} == {
        "notes.txt",
        "run.nc",
        "samples.csv",
        "summary.json",
        "report.html",
    }
    assert json.loads((tmp_path / "summary.json").read_text())["second"] == 1
