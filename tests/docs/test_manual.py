"""The manual's examples run, the names and paths that it cites exist, and its generated sections are current."""

import ast
import html
import json
import re
import shlex
import shutil
from dataclasses import replace
from functools import reduce
from pathlib import Path

import pandas as pd
import pytest
import typer

import snn_tb as tb
from benchmarks.stages import STAGE_PATHS
from docs.tooling import generate, results
from docs.tooling.hooks import DOCS, read_code_blocks
from snn_tb.cli.app import app, main
from snn_tb.cli.common import parse_assignments
from snn_tb.experiments.experiment import list_protocols, load_protocol, prepare_experiment

ROOT = DOCS.parent
PAGES = {page.relative_to(DOCS).as_posix(): page.read_text(encoding="utf-8") for page in sorted(DOCS.rglob("*.md"))}
PAGES |= {page: (DOCS / page).read_text(encoding="utf-8") for page in ("../README.md", "../CONTRIBUTING.md")}
SLOW_EXAMPLE_PAGES = ["tutorial", "python", "memory", "contexts", "extending", "brian2", "model-tables", "recordings"]
SLOW_EXAMPLE_PAGES += ["cortical", "interventions", "priming", "viewer", "plasticity"]


def parse_commands(page):
    """Return the arguments of each snn-tb command in the shell blocks of `page`."""
    script = "".join(block.text for block in read_code_blocks(page) if block.language == "sh").replace("\\\n", " ")
    calls = re.findall(r"""(?m)(?:^|&& |uv run )snn-tb ((?:"[^"]*"|[^&|>\n])+)""", script)
    return [shlex.split(call, comments=True) for call in calls]


def write_example_files(page):
    for block in read_code_blocks(page):
        if block.title:
            Path(block.title).write_text(block.text, encoding="utf-8")


def run_python_blocks(page):
    """Execute the untitled Python blocks of `page` in one namespace. Each block must contain an assertion."""
    namespace, scripts = (
        {},
        [block.text for block in read_code_blocks(page) if block.language == "python" and not block.title],
    )
    assert scripts
    for script in scripts:
        assert "\nassert " in script
        exec(compile(script, page, "exec"), namespace)


def validate_command(name, *arguments):
    """Parse a command without running it, and validate its protocol and settings."""
    parameters = typer.main.get_command(app).commands[name].make_context(name, list(arguments)).params
    if parameters.get("protocol"):
        prepare_experiment(
            load_protocol(parameters["protocol"]), parse_assignments("--set", parameters.get("assignments"))
        )


@pytest.mark.parametrize(
    "name", ["measures", *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_EXAMPLE_PAGES)]
)
def test_python_examples_pass_their_assertions(name, tmp_path, monkeypatch, numpy_target):
    monkeypatch.chdir(tmp_path)
    write_example_files(f"{name}.md")
    run_python_blocks(f"{name}.md")


@pytest.mark.slow
def test_tutorial_commands_give_documented_results(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_example_files("tutorial.md")
    summaries = []
    for arguments in parse_commands("tutorial.md"):
        assert main([*arguments, "--json"]) == 0
        summaries.append(json.loads(capsys.readouterr().out))
    sampling, _, query, _, comparison = summaries
    assert sampling["frequencies"] == pytest.approx([0.67, 0.24, 0.09], abs=4 * 0.5 / 2000**0.5)
    assert sampling["tv"] < sampling["floor"] + 4 * sampling["floor_sd"]
    assert query["answers"][0]["label"] == "happy"
    assert query["answers"][0]["frequency"] == pytest.approx(0.75, abs=4 * (0.75 * 0.25 / 200) ** 0.5)
    verdicts = {measure["name"]: measure["verdict"] for measure in comparison["measures"]}
    assert (verdicts["motion accuracy"], verdicts["time spread"]) == ("architecture", "parameter")
    output_paths = re.findall(r"`([\w-]+/\w+\.\w+)`", PAGES["tutorial.md"])
    assert output_paths
    assert [path for path in output_paths if not Path(path).is_file()] == []
    run_python_blocks("learning.md")  # Its example queries the tutorial's model.


@pytest.mark.parametrize("page", [page for page in PAGES if parse_commands(page)])
def test_commands_have_valid_options_protocols_and_settings(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_example_files(page)
    for arguments in parse_commands(page):
        validate_command(*arguments)


@pytest.mark.parametrize("command", ["run samplng", "fit decison trials.csv", "run sampling --set temperatur=1"])
def test_command_validation_rejects_misspelt_names(command):
    with pytest.raises(tb.InputError):
        validate_command(*command.split())


def test_cited_public_names_exist():
    for name in set(re.findall(r"(?<![\w-])tb\.([\w.]*\w)", "".join(PAGES.values()))):
        reduce(getattr, name.split("."), tb)


def test_cited_paths_and_link_targets_exist():
    text = "".join(PAGES.values())
    paths = re.findall(r"[` ]((?:snn_tb|protocols|circuits|tests|benchmarks|figures|docs)/[a-z0-9_./]*)[`\s]", text)
    paths += [f"{module.replace('.', '/')}.py" for module in re.findall(r"python -m ([\w.]+)", text)]
    paths += [path[1:] for paths in STAGE_PATHS.values() for path in paths if path.startswith("/snn_tb/")]
    for page, page_text in PAGES.items():
        paths += [(DOCS / page).parent / link for link in re.findall(r"\]\(([\w./-]+)[#)]", page_text)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_protocol_has_one_page_with_standard_sections():
    pages = {Path(page).stem: text for page, text in PAGES.items() if page.startswith("protocols/")}
    assert sorted(pages) == sorted(list_protocols())
    for name, text in pages.items():
        assert re.findall(r"(?m)^## (.*)", text)[:3] == ["Design", "Results", "Limits"], name
        assert f"](../../figures/{name}-" in text
        assert f"](protocols/{name}.md)" in PAGES["protocols.md"]
        assert (f"<!-- generated: protocol-scores {name} -->" in text) == (name in results.SCORES), name


def test_every_figure_appears_once_in_the_manual():
    text = "".join(text for page, text in PAGES.items() if page != "../README.md")
    expected = sorted(path.name for path in (ROOT / "figures").glob("*.png"))
    assert sorted(re.findall(r"figures/([\w-]+\.png)\)", text)) == expected


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] if page == "model-tables.md" else [])
        for page, text in PAGES.items()
        if generate.SECTION.search(text) and not page.startswith("../")
    ],
)
def test_generated_sections_are_current(page):
    assert PAGES[page] == generate.render_page(DOCS / page), "Run `uv run python -m docs.tooling.generate`."


def test_generator_replaces_only_marked_sections(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Before\n\n<!-- generated: timings published-size -->\nstale\n<!-- end generated -->\n\nAfter\n")
    text = generate.render_page(page)
    assert text.startswith("Before\n\n<!-- generated:") and text.endswith("<!-- end generated -->\n\nAfter\n")
    assert "benchmarks.published_size" in text and "stale" not in text


def test_api_reference_lists_every_public_name():
    assert [name for name in tb.__all__ if not re.search(rf"tb\.{name}\b", PAGES["api.md"])] == []


def test_protocol_templates_import_only_public_names(tmp_path):
    templates = re.findall(r"`(protocols/\w+\.py)`", PAGES["extending.md"])
    assert templates
    for template in templates:
        imported_names = []
        for node in ast.walk(ast.parse((ROOT / template).read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported_names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                imported_names += [f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names]
        internal_names = {name for name in imported_names if name.startswith(("snn_tb", "protocols", "."))}
        assert internal_names <= {"snn_tb", *(f"snn_tb.{name}" for name in tb.__all__)}, template
        assert load_protocol(shutil.copy(ROOT / template, tmp_path)).name == Path(template).stem


def test_scorecard_and_readme_state_stored_score_counts():
    measures = pd.DataFrame(results.list_scored_measures())
    is_pass = measures["verdict"].isin(["architecture", "parameter"])
    fitted, predicted = (f"{is_pass[mask].sum()} of {mask.sum()}" for mask in (measures["fitted"], ~measures["fitted"]))
    for page in "scorecard.md", "../README.md":
        assert f"{fitted} fitted measures pass, and {predicted} predicted measures pass" in " ".join(
            PAGES[page].split()
        )


@pytest.mark.slow
def test_reports_include_outside_network_text(tmp_path):
    assert [name for name in list_protocols() if not load_protocol(name).outside_network] == []
    result = replace(tb.run_protocol("decision", backend="exact", trials=50), figures={})
    result.save(tmp_path / "run")
    for report in result, replace(tb.compare(tmp_path / "run"), figures={}):
        assert load_protocol("decision").outside_network in html.unescape(report._repr_html_())


def test_sources_table_covers_equations_and_cites_existing_files():
    lines = [line for line in PAGES["sources.md"].splitlines() if line.startswith("| ") and "| Code |" not in line]
    sources, cited_protocols, paths = set(), set(), []
    for source, code_cell, protocol_cell, test_cell in (line.strip("|").split("|") for line in lines):
        modules, tests = (re.findall(r"`([^`]+)`", cell) for cell in (code_cell, test_cell))
        assert (modules and tests) or re.search("Not implemented|Nothing to implement", source), source
        sources.add(source.strip().partition(":")[0])
        cited_protocols.update(re.findall(r"\[([\w-]+)\]", protocol_cell))
        paths += [module if module.startswith("protocols/") else f"snn_tb/{module}" for module in modules]
        paths += tests
    assert [path for path in paths if not (ROOT / path).is_file()] == []
    assert cited_protocols == set(list_protocols())
    assert sources >= {f"Eq. {n}" for n in range(1, 9)} | {f"Algorithm {n}" for n in range(1, 4)}
