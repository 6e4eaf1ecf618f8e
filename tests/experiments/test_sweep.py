"""Sweeps. The output directory is tested with points computed in this process, and the rest on Dask clusters."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import snn_tb as tb
from snn_tb.cli.app import main
from snn_tb.experiments import experiment
from snn_tb.experiments.sweep import cluster
from snn_tb.experiments.sweep.grid import format_values, parse_values
from snn_tb.experiments.sweep.point import flatten_numbers
from snn_tb.plots import style
from snn_tb.plots.sweep import select_notable_columns, sweep_curves, sweep_figure
from tests.support.plotting import get_legend_labels

PROTOCOL = '''"""Scales the number in a file, and logs calls. Files hold-GAIN and fail-GAIN make it block or fail."""
import os, time
from pathlib import Path

import snn_tb as tb

DIRECTORY, TRIALS = Path(__file__).parent, 20

class Settings(tb.Settings):
    gain: int = 1
    offset: float = 0
    label: str = ""

def run(experiment, settings, data=None, model=None):
    print("debug output")
    os.write(1, b"native output")
    with (DIRECTORY / "calls").open("a") as log:
        print(settings.gain, os.getpid(), file=log)
    while (DIRECTORY / f"hold-{settings.gain}").exists():
        time.sleep(0.01)
    if (DIRECTORY / f"fail-{settings.gain}").exists():
        raise ZeroDivisionError("on request")
    (scratch := DIRECTORY / f"scratch-{os.getpid()}").write_text("no input")
    scratch.read_text(), scratch.unlink()
    value = sum(float(file.read_text()) for file in (data, data.with_name("sibling.txt"))) if data else 1
    model = model or tb.Model({"a": [0], "b": [0]}, {"side": ["a", "b"]})
    run = tb.simulate(model, [tb.Sample("side")], experiment.trials, experiment.seed, "exact")
    return tb.Result(run, {"scaled": value * settings.gain + settings.offset, "text": "omitted"})
'''


@pytest.fixture
def protocol_directory(tmp_path, monkeypatch):
    """Change to a directory with a user-defined protocol and its data."""
    for name, text in {"custom.py": PROTOCOL, "data.txt": "7", "sibling.txt": "3"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def mock_figures(monkeypatch):
    monkeypatch.setattr(
        style, "save_figure", lambda figure, stem: [Path(f"{stem}.{end}").touch() for end in ("png", "pdf")]
    )


@pytest.fixture
def in_process(protocol_directory, mock_figures, monkeypatch):
    """Replace the cluster: compute the points in this process, in reverse order."""

    def run_in_process(points, workers, on_result):
        for point in reversed(list(points)):
            on_result(point, point.compute_result(1, is_remote=False))

    monkeypatch.setattr(cluster, "run_locally", run_in_process)
    monkeypatch.setattr("snn_tb.experiments.sweep.point.gc", type("MockGc", (), {"collect": int, "freeze": int}))


def run_sweep(gains, out="out", settings=None, **options):
    return tb.sweep("custom.py", {"gain": gains}, out, settings, **{"data": "data.txt"} | options)


def read_calls():
    """Return the gain and the PID of each call of the protocol."""
    lines = Path("calls").read_text().splitlines() if Path("calls").exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def list_computed_gains():
    return sorted(gain for gain, _ in read_calls())


def list_point_records():
    return list(Path("out/sweep-points").glob("*.json"))


def wait_until(condition):
    deadline = time.monotonic() + 300  # The timeout only prevents a hang.
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1, 2.5 ,a b", ["1", "2.5", "a b"]),
        ("[2,1,0],[4],3,[]", ["2,1,0", "4", "3", ""]),
        ("-1..1,7,[1..2],../custom.toml", ["-1", "0", "1", "7", "1..2", "../custom.toml"]),
    ],
)
def test_values_are_split_at_commas_outside_brackets(text, values):
    assert parse_values("x", text) == values


@given(st.lists(st.text("ab1.,- ", max_size=6).map(str.strip), min_size=1, max_size=5))
def test_format_values_round_trips(values):
    assert parse_values("x", format_values(values)) == values


def test_nested_numbers_become_columns():
    summary = {"a": {"b": [1, np.float32(0.5)], "c": None}, "t": "text", "v": np.array([True, False]), "n": np.nan}
    assert dict(flatten_numbers(summary)) == {"a.b.0": 1, "a.b.1": 0.5, "a.c": None, "v.0": 1, "v.1": 0, "n": None}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--grid temperature", "NAME=VALUE"),
        ("--grid temperature=", "needs values"),
        ("--grid temperature=1,,2", "needs values"),
        ("--grid logits=[1,2", "needs values"),
        ("--grid seed=3..1", "is empty"),
        ("--grid seed=0..999999999999", "10,000 points"),
        ("--grid seed=0..100 --grid trials=1..100", "10,000 points"),
        ("--grid temprature=1,2", "Did you mean 'temperature'"),
        ("--grid temperature=1,2,-1", "At temperature=-1: Setting 'temperature'"),
        ("--grid dt_ms=0.5,1 --grid max_rate_hz=100,200", "At dt_ms=1 max_rate_hz=200"),
        ("--grid temperature=1,1.0", "occurs 2 times"),
        ("--grid seed=0 --grid seed=1", "twice"),
        ("--grid seed=0,1 --seed 0", "both on the grid"),
        ("--grid temperature=1,2 --set temperature=3", "both on the grid"),
        ("--grid seed=0,1.5", "whole number"),
        ("--grid circuit=regular,poison", "Did you mean 'poisson'"),
        ("--grid backend=exact,cpus", "Did you mean 'cpu'"),
        ("--grid seed=0,1 --data data.txt", "takes no --data"),
        ("--grid seed=0,1 --workers 0", "workers must be"),
    ],
)
def test_invalid_arguments_print_one_line_before_any_output(in_process, cli, arguments, message):
    assert message in cli(f"sweep sampling --out out {arguments}", status=2)
    assert not Path("out").exists()


def test_missing_extra_error_has_install_command(in_process, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(tb.InputError, match=r"install .*dask"):
        run_sweep([1])


def test_table_is_tidy_and_command_reproduces_it(in_process):
    grid = {"label": ["NA", "1,$x$"], "trials": np.array([5, 6]), "circuit": ["rate"], "gain": range(2, 4)}
    result = tb.sweep("custom.py", grid, "out", {"offset": 0.5}, data="data.txt")
    table = result.table
    assert list(table)[:6] == [*grid, "scaled", "tv"] and not table.filter(regex="timing|text|failure").shape[1]
    assert table["label"].tolist() == ["NA"] * 4 + ["1,$x$"] * 4
    assert table["scaled"].tolist() == [20.5, 30.5] * 4
    assert table["result.trials"].tolist() == table["trials"].tolist() == [5, 5, 6, 6] * 2
    csv_content = Path("out/sweep.csv").read_bytes()
    assert main([*shlex.split(result.summary["command"])[1:], "--out", "out"]) == 0
    assert Path("out/sweep.csv").read_bytes() == csv_content and len(read_calls()) == 8


def test_resume_computes_only_new_and_corrupt_points(in_process):
    run_sweep([1, 2])
    wider = tb.sweep("custom.py", {"seed": [0, 1], "gain": [3, 2, 1]}, "out", data="data.txt")
    assert (wider.summary["reused"], wider.summary["computed"], len(read_calls())) == (2, 4, 6)
    list_point_records()[0].write_text('{"values": {"se')
    resumed = tb.sweep("custom.py", {"seed": [0, 1], "gain": [3, 2, 1]}, "out", data="data.txt")
    assert resumed.table["scaled"].tolist() == [30, 20, 10] * 2 and len(read_calls()) == 7


def test_changed_inputs_are_rejected_without_force(in_process, monkeypatch):
    def create_model(weight):
        return tb.Model({"a": [weight], "b": [0]}, {"side": ["a", "b"]})

    def assert_refused(message, gains=(1, 2), **options):
        with pytest.raises(tb.InputError, match=re.escape(message) + ".*--force"):
            run_sweep(gains, **{"model": create_model(1), "circuit": "cells.toml"} | options)

    Path("cells.toml").write_text("inhibition = 1")
    run_sweep([1, 2], model=create_model(1), circuit="cells.toml")
    assert_refused("offset=0, not 1", settings={"offset": 1})
    assert_refused("seed=0, not 1", seed=1)
    assert_refused("trials=20, not 5", trials=5)
    assert_refused("backend=cpu, not exact", backend="exact")
    assert_refused("its point gain=2", gains=[1, 3])
    assert_refused("the model has changed", model=create_model(2))
    for name, text, message in [
        ("data.txt", "8", "the data has changed"),
        ("sibling.txt", "4", "sibling.txt has changed"),
        ("cells.toml", "inhibition = 2", "inhibition=1, not 2"),
        ("custom.py", PROTOCOL.replace("gain + ", "gain - "), "the protocol has changed"),
    ]:
        original_text = Path(name).read_text()
        Path(name).write_text(text)
        assert_refused(message)
        Path(name).write_text(original_text)
    with monkeypatch.context() as patch:
        patch.setattr("snn_tb._utils.hashing.hash_source_code", lambda: "another")
        assert_refused("version of snn-tb has changed")
    assert run_sweep([1, 2], model=create_model(1), circuit="cells.toml").summary["reused"] == 2

    Path("out/notes.txt").write_text("user data")
    assert run_sweep([1], settings={"offset": 1}, overwrite=True).table["scaled"].tolist() == [11]
    assert len(list_point_records()) == 1 and Path("out/notes.txt").exists()


def test_non_empty_directory_is_rejected(in_process):
    Path("out").mkdir()
    Path("out/sweep.csv").write_text("user data")
    with pytest.raises(tb.InputError, match="already exists"):
        run_sweep([1])
    assert os.listdir("out") == ["sweep.csv"]  # noqa: PTH208


def test_interrupted_merge_of_outputs_is_resumed(in_process, monkeypatch):
    def replace_until_table(source, target):
        if Path(target).name == "sweep.csv":
            raise SystemExit
        return replace_file(source, target)

    run_sweep([1])
    replace_file = os.replace
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "replace", replace_until_table)
        run_sweep([1, 2])
    assert not Path("out/sweep.json").exists()
    result = run_sweep([1, 2])
    assert (result.summary["reused"], result.table["scaled"].tolist()) == (2, [10, 20])
    assert {path.name for path in Path("out").iterdir()} == {*result.summary["files"], "sweep-points"}


def test_failed_point_is_reported_and_retried_with_force(in_process, capsys):
    command = ["sweep", "custom.py", "--grid", "gain=1..3", "--out", "out", "--force"]
    Path("fail-2").touch()
    assert main(command) == 1
    assert re.search(r"gain=2: ZeroDivisionError: on request \(custom.py, line \d+\)", capsys.readouterr().err)
    table = pd.read_csv("out/sweep.csv")
    assert table["scaled"].fillna(0).tolist() == [1, 0, 3] and table["failure"].notna().tolist() == [0, 1, 0]
    Path("fail-2").unlink()
    assert main(command) == 0
    assert list_computed_gains() == [1, 2, 2, 3] and "failure" not in pd.read_csv("out/sweep.csv")
    assert main(command) == 0
    assert len(read_calls()) == 7


def test_input_error_at_every_point_is_raised(in_process):
    Path("data.txt").write_text("no,table")
    with pytest.raises(tb.InputError, match=r"Every point failed. At lead=1: .*data.txt"):
        tb.sweep("decision", {"lead": [1, 2]}, "out", data="data.txt")


def test_unknown_plot_column_preserves_points(in_process):
    with pytest.raises(tb.InputError, match="Did you mean 'scaled'"):
        run_sweep([1, 2], plot="scale")
    assert run_sweep([1, 2], plot="scaled").summary["reused"] == 2


def test_point_simulates_on_its_assigned_cores(in_process, monkeypatch):
    worker_counts = []

    def record_workers(*arguments, **options):
        worker_counts.append(options["workers"])
        return tb.simulate(*arguments, **options)

    monkeypatch.setattr(experiment, "simulate", record_workers)
    tb.sweep("sampling", {"seed": [0]}, "out", backend="exact", trials=5)
    assert worker_counts == [1]


@pytest.fixture(scope="module")
def scheduler():
    """Start a scheduler and two workers on loopback. Yield its address and the PIDs of the workers."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=0, **options) as local_cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", local_cluster.scheduler_address, "--no-nanny"]
        command += ["--nthreads", "1", "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        workers = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            local_cluster.wait_for_workers(2, timeout=300)
            yield local_cluster.scheduler_address, {worker.pid for worker in workers}
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.slow
def test_killed_worker_is_retried_and_concurrent_sweep_is_rejected(protocol_directory, mock_figures, scheduler):
    address, workers = scheduler
    Path("hold-1").touch()
    with ThreadPoolExecutor(1) as pool:
        try:
            running = pool.submit(run_sweep, [1, 2, 3], scheduler=address)
            wait_until(lambda: running.done() or (len(list_point_records()) == 2 and len(read_calls()) == 3))
            assert {process for _, process in read_calls()} == workers
            with pytest.raises(tb.InputError, match="Another sweep"):
                run_sweep([4], scheduler=address, overwrite=True)
            os.kill(dict(read_calls())[1], signal.SIGKILL)
        finally:
            Path("hold-1").unlink()
        assert running.result().table["scaled"].tolist() == [10, 20, 30]
    assert list_computed_gains() == [1, 1, 2, 3]

    run_sweep([1, 2, 3], "serial", scheduler=address, workers=1)
    assert Path("serial/sweep.csv").read_bytes() == Path("out/sweep.csv").read_bytes()


def test_unreachable_scheduler_raises_input_error(protocol_directory, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.1)
    with socket.socket() as unconnected, pytest.raises(tb.InputError, match="Cannot connect to a Dask scheduler"):
        unconnected.bind(("127.0.0.1", 0))
        run_sweep([1], scheduler=f"tcp://127.0.0.1:{unconnected.getsockname()[1]}")


@pytest.mark.slow
def test_data_modified_during_point_fails_it(protocol_directory, mock_figures, scheduler):
    Path("hold-2").touch()
    with ThreadPoolExecutor(1) as pool:
        try:
            running = pool.submit(run_sweep, [1, 2], scheduler=scheduler[0], workers=1)
            wait_until(lambda: running.done() or len(read_calls()) == 2)
            Path("data.txt").write_text("70")
        finally:
            Path("hold-2").unlink()
        with pytest.raises(tb.SweepError, match=r"gain=2: .*data.txt has changed") as raised:
            running.result()
    assert raised.value.sweep.table["scaled"].fillna(0).tolist() == [10, 0]


@pytest.mark.slow
def test_local_sweep_binds_loopback_and_resumes_after_sigkill(protocol_directory, scheduler, capfd):
    arguments = ["sweep", "custom.py", "--grid", "gain=1..3", "--data", "data.txt", "--out", "out", "--json"]
    # A script without `if __name__ == "__main__"`, which the workers must not run again.
    Path("script.py").write_text(f"from snn_tb.cli import main\nmain({[*arguments, '--workers', '1']})")
    Path("hold-2").touch()
    with psutil.Popen([sys.executable, "script.py"], stdout=subprocess.PIPE) as command:
        try:
            wait_until(lambda: command.poll() is not None or len(read_calls()) == 2)
            children = command.children(recursive=True)
            sockets = [item for process in (command, *children) for item in process.net_connections()]
            assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
            with pytest.raises(tb.InputError, match="Another sweep"):
                run_sweep([1, 2, 3])
        finally:
            with suppress(psutil.NoSuchProcess):
                command.kill()
        assert command.stdout.read() == b""  # EOF also shows that no child process has the pipe open.
    wait_until(lambda: not any(map(is_alive, children)))
    assert len(list_point_records()) == 1 and not Path("out/sweep.csv").exists()

    Path("hold-2").unlink()
    assert main([*arguments, "--scheduler", scheduler[0]]) == 0
    summary = json.loads(capfd.readouterr().out)
    assert (summary["reused"], summary["computed"], list_computed_gains()) == (1, 2, [1, 2, 2, 3])
    assert pd.read_csv("out/sweep.csv")["scaled"].tolist() == [10, 20, 30]
    assert Path("out/sweep.png").read_bytes()[1:4] == b"PNG" and Path("out/sweep.pdf").read_bytes()[:4] == b"%PDF"


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_interneuron_lesion_increases_multiple_winners(protocol_directory, mock_figures, scheduler):
    grid = {"lesion_interneurons": [0, 0.8, 1]}
    table = tb.sweep("sampling", grid, "out", trials=300, scheduler=scheduler[0]).table
    intact, weakened, removed = table["several_winners"]
    assert intact < 0.01 < weakened < 0.5 < removed


def test_curves_show_mean_and_sd_over_seeds_with_exact_model():
    table = pd.DataFrame({"x": [2, 2, 1, 1], "seed": [0, 1] * 2, "y.sampled": [4, 8, 1, 1], "y.exact": [5, 5, 0, 2]})
    ax = style.get_or_create_axes(None)
    assert sweep_curves(table, "x", "y.sampled", ax=ax) is ax
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 1], [2, 6]], [[1, 1], [2, 5]]]
    np.testing.assert_allclose(ax.collections[1].get_segments()[1][:, 1], [6 - 8**0.5, 6 + 8**0.5])


def test_crowded_values_are_evenly_spaced_and_labelled():
    ax = sweep_curves(pd.DataFrame({"x": [0, 0.9, 0.99, 1], "y": [1, 2, 3, 4]}), "x", "y")
    assert ax.lines[0].get_xdata().tolist() == ax.get_xticks().tolist() == [0, 1, 2, 3]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "0.9", "0.99", "1"]
    assert "not to scale" in ax.get_xlabel()


def test_additional_axes_get_panels_and_are_not_averaged():
    levels = {"seed": [0, 1], "x": [1, 2], "hue": ["$a$", "b"], "facet": [10, 20]}
    table = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    table["y"] = table["x"] * table["facet"] + (table["hue"] == "b")
    figure = sweep_figure(table, list(levels), ["y"])
    y_by_panel = {ax.get_title("left"): [line.get_ydata().tolist() for line in ax.lines] for ax in figure.axes}
    assert y_by_panel == {"facet = 10": [[10, 20], [11, 21]], "facet = 20": [[20, 40], [21, 41]]}
    assert all(ax.get_ylim()[0] < 10 and ax.get_ylim()[1] > 41 for ax in figure.axes)


def test_mean_with_missing_seeds_has_open_marker():
    table = pd.DataFrame({"x": [1, 1, 2, 2, 3, 3], "y": [1, 2, 5, None, None, None]})
    open_markers = [line for line in sweep_curves(table, "x", "y").lines if line.get_markerfacecolor() == "white"]
    assert [line.get_xydata().tolist() for line in open_markers] == [[[2, 5]]]
    seeded = table.assign(seed=[0, 1] * 3)
    assert "Some seeds have no value" in get_legend_labels(sweep_figure(seeded, ["x", "seed"], ["y"]))
    assert "Some seeds have no value" not in get_legend_labels(
        sweep_figure(seeded.query("x != 2"), ["x", "seed"], ["y"])
    )


def test_default_columns_vary_and_cover_every_table():
    varies = {f"{table}.{kind}.{n}": True for table in "ab" for kind in ("sampled", "exact") for n in range(9)}
    varies |= {"constant": False, "tv": True, "floor": True, "no_winner": False, "valid_trials": True}
    assert select_notable_columns(varies) == [
        "a.sampled.0",
        "b.sampled.0",
        "a.sampled.1",
        "b.sampled.1",
        "a.sampled.2",
        "tv",
    ]
