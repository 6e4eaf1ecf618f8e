"""`view`, and the runs that `ask --out` saves for it."""

from pathlib import Path

import pytest

import snn_tb as tb

ASK = "ask model.nc Dog mood --trials 20"


@pytest.fixture(autouse=True)
def model_file(cli):
    embeddings = {"Dog": [2, -2], "happy": [1, 0], "<b>sad": [0, 1]}
    tb.Model(embeddings, {"class": ["Dog"], "mood": ["happy", "<b>sad"]}).save("model.nc")


@pytest.mark.slow
@pytest.mark.parametrize(("out", "page"), [("answer", "answer/view.html"), ("answer.nc", "answer.html")])
def test_ask_saves_the_run_that_gave_its_answers(cli, out, page):
    summary = cli(f"{ASK} --out {out} --json")
    assert summary == cli(f"{ASK} --json") | {"out": out}
    frequencies = tb.load(out).samples["label"].value_counts(normalize=True).to_dict()
    assert frequencies == pytest.approx({answer["label"]: answer["frequency"] for answer in summary["answers"]})
    assert "already exists" in cli(f"{ASK} --out {out}", status=2)
    cli(f"{ASK} --out {out} --force --seed 1")
    assert "would replace the input" in cli(f"ask {out} Dog mood --out {out} --force", status=2)
    summary = cli(f"view {out} --json")
    assert (summary["out"], summary["spike_count"]) == (page, len(tb.load(out).spikes()))
    assert "already exists" in cli(f"view {out}", status=2)
    assert cli(f"view {out} --force --trial-range 3-7 --panel index --json")["trial_count"] == 5


@pytest.mark.slow
def test_view_reads_recording(cli):
    Path("spikes.csv").write_text("unit,time_s\n" + "".join(f"{n % 3},{n / 20}\n" for n in range(200)))
    assert cli("view spikes.csv --out page.html --json")["spike_count"] == 200


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("view model.nc", "is a model"),
        ("view missing", "missing"),
        ("view run.nc --trial-range 5-2", "--trial-range must be"),
        ("view run.nc --trial-range 0-99", "from 0 to 1, not 99"),
        ("view run.nc --panel q", "Unknown layer or trace"),
        ("view run.nc --out .", "is a directory"),
        ("view run.nc --out run.nc --force", "would replace the input"),
        ("view run.nc --out model.nc --force", "was not written by snn-tb"),
        ("ask run.nc Dog mood --out model.nc --force", "is not an earlier run"),
    ],
)
def test_invalid_command_changes_no_file(cli, command, message):
    tb.simulate(tb.load("model.nc"), [tb.Sample("mood")], 2, backend="exact").save("run.nc")
    files = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli(command, status=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == files
