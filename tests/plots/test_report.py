"""The content of report.html and of notebook displays, and the escaping of users' text in them."""

import json
import os
import shlex
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import snn_tb as tb
from snn_tb._utils.formatting import format_column_label, format_number, format_summary_rows
from snn_tb.plots.tables import SummaryTables
from tests.support.plotting import ParsedPage, save_and_parse_report

MARKUP_TEXT = '<script>document.title="x"</script>"_{{7*7}} & 犬'


@pytest.fixture(scope="module")
def markup_result():
    """Return a result with HTML and Jinja syntax in every text that a user controls."""
    model = tb.Model({MARKUP_TEXT: [1.0], "other": [0.0]}, {MARKUP_TEXT: [MARKUP_TEXT, "other"]})
    run = tb.simulate(model, [tb.Sample(MARKUP_TEXT)], 20, backend="exact")
    provenance = {"protocol": MARKUP_TEXT, "command": MARKUP_TEXT, "settings": {MARKUP_TEXT: MARKUP_TEXT}}
    table = pd.DataFrame({"sampled": [0.25, 1], "exact": [0.5, 1]}, [MARKUP_TEXT, "a_" * 150])
    summary = {"proportions": table.to_dict(), MARKUP_TEXT: [MARKUP_TEXT], "meanings": {"proportions": MARKUP_TEXT}}
    summary |= tb.fidelity(run).to_dict()
    figures = {"plot": (tb.plots.panels("a", 1)[0], MARKUP_TEXT)}
    return tb.Result(replace(run, parameters=run.parameters | provenance), summary, figures, about=MARKUP_TEXT)


def test_report_is_self_contained_and_escapes_markup(markup_result, tmp_path):
    page = save_and_parse_report(markup_result, tmp_path)
    assert not {"script", "link", "iframe", "object", "embed", "a"} & set(page.tags)
    urls = [value for name, value in page.attributes if name in ("src", "href", "srcset", "style")]
    assert [url[:22] for url in urls] == ["data:image/png;base64,"]
    assert "url(" not in page.text and "@import" not in page.text
    assert ("alt", MARKUP_TEXT) in page.attributes
    assert [MARKUP_TEXT, "0.250", "0.500"] in page.rows
    assert [MARKUP_TEXT, MARKUP_TEXT] in page.rows


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on PATH")
def test_report_has_no_horizontal_overflow_at_360_pixels(markup_result, tmp_path):
    markup_result.save(tmp_path)
    probe = """<iframe src="report.html" width="360" onload="
        const page = this.contentDocument, root = page.documentElement;
        document.body.textContent = JSON.stringify({
            title: page.title, overflow: root.scrollWidth - root.clientWidth,
            widths: [...page.images].map(image => image.naturalWidth), command: page.querySelector('pre').innerText,
        })"></iframe>"""
    (tmp_path / "probe.html").write_text(probe)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([*command, (tmp_path / "probe.html").as_uri()], capture_output=True, check=True, timeout=300)
    actual = json.loads(ParsedPage(dom.stdout.decode()).text)
    assert actual == {"title": f"{MARKUP_TEXT} · snn-tb", "overflow": 0, "widths": [2160], "command": MARKUP_TEXT}


def test_report_describes_run_and_compares_it_with_exact_model(tmp_path):
    result = replace(tb.run_protocol("sampling", {"logits": "1,0"}, trials=1000, seed=4, backend="exact"), figures={})
    page = save_and_parse_report(result, tmp_path / "unchanged")
    assert ["0", f"{result.summary['frequencies'][0]:.3f}", "0.731"] in page.rows
    assert ["Steps", "Sample index"] in page.rows
    assert ["Trials with one winner per cycle", "1,000"] in page.rows and ["Cycles with no winner", "0 %"] in page.rows
    assert "snn-tb run sampling --trials 1000 --seed 4 --backend exact --set logits=1.0,0.0" in page.text
    assert "no more than 3 standard deviations" in page.text and "has no spikes" in page.text
    assert "would go undetected" not in page.text
    assert "run.nc, samples.csv, summary.json" in page.text
    for name, (changes, expected_text) in {
        "large_distance": ({"tv": 0.3}, "more than sampling noise explains"),
        "high_floor": ({"floor": 0.2}, "would go undetected"),
        "logit_noise": ({"logit_noise": 0.2}, "Counting noise on a logit (nats)0.20"),
        "no_valid_trial": ({"tv": None, "floor": None, "floor_sd": None}, "No trial had"),
    }.items():
        modified = replace(result, summary=result.summary | changes)
        assert expected_text in save_and_parse_report(modified, tmp_path / name).text


def test_report_lists_circuit_parameters_that_differ_from_defaults(spiking_run, tmp_path):
    circuit = spiking_run.parameters["circuit"] | {"lesion_top_down": 0.5}
    run = replace(spiking_run, parameters=spiking_run.parameters | {"circuit": circuit})
    rows = save_and_parse_report(tb.Result(run), tmp_path).rows
    assert ["Circuit changes", "lesion_top_down = 0.5"] in rows
    assert ["dt_ms", "0.5", tb.Circuit.model_fields["dt_ms"].description] in rows
    assert ["Cycle length", "150 ms"] in rows


def test_comparison_report_has_errors_verdicts_and_all_conditions(tmp_path):
    comparison = tb.compare(tb.run_protocol("decision", {"non_decision_cv": 1}, backend="exact", trials=300))
    page = save_and_parse_report(replace(comparison, figures={}), tmp_path)
    spread = next(measure for measure in comparison.summary["measures"] if measure["name"] == "time spread")
    assert [f"{spread['rmse']:.0f}", f"{spread['ceiling']:.0f}"] in [row[1:3] for row in page.rows if "missed" in row]
    assert sum(" to " in row[-1] for row in page.rows if len(row) == 5) == len(comparison.tables["comparison"])
    assert "Roitman & Shadlen" in page.text


def test_result_tables_pair_sampled_and_exact_values_at_any_nesting():
    summary = {
        "accuracy": 0.98765,
        "exact_accuracy": 1.0,
        "latency_ms": 1234.56,
        "by_row": {"has_part": {"sampled": 12.34, "exact": 1.0}},
        "curves": {"time": {"sampled": {"a": {"1": 812.4}}, "exact": {"a": {"1": None}}}},
        "records": [{"name": "a", "count": 1000}, {"name": "b", "rate": 0.5}],
        "meanings": {"time": "Time (ms)"},
    }
    assert [(table.title, table.rows) for table in SummaryTables(summary, "Spikes").create_result_tables()] == [
        ("", [["Accuracy", "0.988", "1.000"]]),
        ("", [["Latency (ms)", "1,235"]]),
        ("By row", [["has_part", "12.3", "1.0"]]),
        ("Time (ms)", [["a, 1", "812", "n/a"]]),
        ("Records", [["a", "1,000", "n/a"], ["b", "n/a", "0.500"]]),
    ]


KEYS = st.sampled_from(["sampled", "exact", "exact_margin", "exact_a", "a", "measures", "frequencies", "", "<b>"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | KEYS,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(KEYS, children, max_size=4),
    max_leaves=12,
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.dictionaries(KEYS, VALUES, max_size=4))
@example({"a": {"sampled": {"<b>": 0.5}, "exact": {"<b>": 0.25}}})
def test_any_summary_yields_rectangular_escaped_tables(summary):
    # The sentinel must be in the output, so an empty list of tables fails.
    tables = SummaryTables(summary | {"sentinel": "<b>"}, "Spikes").create_result_tables()
    page = ParsedPage("".join(table.__html__() for table in tables))
    assert ["Sentinel", "<b>"] in page.rows
    assert "b" not in page.tags
    assert {len({*map(len, table.rows), len(table.columns or table.rows[0])}) for table in tables} == {1}


@given(st.floats(-1e300, 1e300))
@settings(derandomize=True)
def test_format_number_keeps_at_least_two_significant_digits(value):
    assert float(format_number(value).replace("−", "-").replace(",", "")) == pytest.approx(value, rel=0.05)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("peak_rate_hz", "Peak rate (Hz)"),
        ("asynchrony_ms", "SOA (ms)"),
        ("first_rt_s", "First RT (s)"),
        ("start", "Start"),
        (None, ""),
    ],
)
def test_format_column_label(name, expected):
    assert format_column_label(name) == expected


def test_model_and_run_displays_are_bounded_and_escaped():
    labels = [f"{MARKUP_TEXT} {n} " + "x" * 200 for n in range(1000)]
    biases = {labels[7]: 50}
    model = tb.Model(dict(zip(labels, np.zeros((1000, 2)), strict=True)), dict.fromkeys(labels[:30], labels), biases)
    run = tb.simulate(model, [tb.Sample(name) for name in labels[:30]], 10, backend="exact")
    for value in (model, run):
        assert len(repr(value)) < 600
        assert len(value._repr_html_()) < 20_000
        assert "script" not in ParsedPage(value._repr_html_()).tags
    assert ["Indices", "1,000"] in ParsedPage(model._repr_html_()).rows
    winner, *numbers = ParsedPage(run._repr_html_()).rows[-1]
    assert winner.startswith(f"{MARKUP_TEXT} 7 ")
    assert numbers == ["300", "1.00"]


def test_result_display_has_tables_and_first_six_figures(markup_result):
    result = replace(markup_result, figures={f"plot {n}": markup_result.figures["plot"] for n in range(20)})
    page = ParsedPage(result._repr_html_())
    assert page.tags.count("img") == 6
    assert "script" not in page.tags
    assert [MARKUP_TEXT, "0.250", "0.500"] in page.rows
    assert "plot 7 and 12 more" in repr(result)


@pytest.mark.slow
def test_compare_and_fit_report_measure_labels_and_commands(tmp_path, monkeypatch):
    for name in (
        "reference.BOOTSTRAP_SAMPLE_COUNT",
        "reference.SPLIT_COUNT",
        "search.SAMPLE_POINT_COUNT",
        "search.MAX_ITERATIONS",
    ):
        monkeypatch.setattr(f"snn_tb.experiments.fitting.{name}", 2)
    result = tb.run_protocol("decision", backend="exact", trials=100)
    data_path = tmp_path / "my trials.csv"
    result.observations.set_axis(["coh", "correct", "time", "monkey"], axis=1).to_csv(data_path, index=False)
    comparison = tb.compare(result, data_path, columns={"rt": "time"}, seed=3)
    expected_arguments = ["compare", "run.nc", str(data_path), "--column", "rt=time", "--seed", "3"]
    assert shlex.split(comparison.summary["command"])[1:] == expected_arguments
    label = comparison.summary["meanings"]["mean time"]
    assert label.endswith("(ms), by coherence")
    assert label in save_and_parse_report(comparison, tmp_path / "comparison").text
    fixed = {"lead": 2, "cycle_ms": 150, "gain": 8.6}
    fit = tb.fit("decision", data_path, fixed, splits=1, columns={"rt": "time"}, backend="exact", trials=100)
    arguments = shlex.split(fit.summary["command"])
    assert arguments[:4] == ["snn-tb", "fit", "decision", str(data_path)]
    assert {"lead=2.0", "cycle_ms=150.0", "gain=8.6", "rt=time"} <= set(arguments)
    assert f"--seed {fit.run.parameters['seed']} " in fit.run.parameters["command"]
    page = save_and_parse_report(replace(fit, figures={}), tmp_path / "fit")
    assert "decision fitted to an experiment" in page.text
    assert ["non_decision_ms", f"{fit.summary['fitted']['non_decision_ms']:g}"] in [row[:2] for row in page.rows]


@pytest.mark.parametrize(("floor", "has_caveat"), [(0.98, True), (0.02, False), (None, False)])
def test_distance_has_caveat_if_sampling_floor_is_high(floor, has_caveat):
    assert ("uninformative" in format_summary_rows({"tv": 0.99, "floor": floor})[0][1]) == has_caveat
