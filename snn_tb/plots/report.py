"""A run's results as self-contained HTML: a complete page, or a fragment for a notebook."""

import base64
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from snn_tb._utils import formatting
from snn_tb._utils.formatting import TextTable
from snn_tb.data.overview import create_overview_table, describe_perturbations
from snn_tb.data.run import Run
from snn_tb.network.clocked.circuit import Circuit
from snn_tb.plots import fit_tables
from snn_tb.plots.comparison import get_sampler_label
from snn_tb.plots.style import render_png
from snn_tb.plots.tables import SummaryTables, format_row

MAX_NOTEBOOK_FIGURES, NOTEBOOK_DPI = 6, 110
MAX_EXCESS_SD = 3
"""A total variation distance within this many standard deviations of the floor is consistent with sampling noise."""
MAX_SENSITIVE_FLOOR = 0.1
"""Above this sampling floor, the report warns that a small deviation would go undetected."""


def write_report(
    directory: Path, run: Run, summary: Mapping[str, Any], captions: Mapping[str, str], about: str
) -> None:
    """Write report.html to `directory`, which must already hold the file `name`.png for each key of `captions`."""
    figures = [(name, (directory / f"{name}.png").read_bytes(), caption) for name, caption in captions.items()]
    files = {file.name for file in directory.iterdir() if file.suffix not in (".png", ".pdf")}
    files |= {"run.nc", "summary.json"}  # these are written after the report
    page = _render_template("report.html.jinja", run, summary, figures=figures, about=about, files=sorted(files))
    (directory / "report.html").write_text(page, encoding="utf-8")


def render_notebook_html(
    run: Run, summary: Mapping[str, Any], figures: Mapping[str, tuple[Figure, str]], about: str
) -> str:
    """Return the body of the report as an HTML fragment, with the first `MAX_NOTEBOOK_FIGURES` figures."""
    included, omitted = islice(figures.items(), MAX_NOTEBOOK_FIGURES), list(figures)[MAX_NOTEBOOK_FIGURES:]
    images = [(name, render_png(figure, NOTEBOOK_DPI), caption) for name, (figure, caption) in included]
    return _render_template("results.html.jinja", run, summary, figures=images, about=about, omitted_figures=omitted)


def _render_template(name: str, run: Run, summary: Mapping[str, Any], **context: Any) -> str:
    loader = jinja2.PackageLoader("snn_tb.plots", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"base64": lambda data: base64.b64encode(data).decode(), "number": formatting.format_number}
    environment.globals |= {"formatting": formatting, "format_row": format_row, "fit_tables": fit_tables}
    environment.globals |= {"MAX_EXCESS_SD": MAX_EXCESS_SD, "MAX_SENSITIVE_FLOOR": MAX_SENSITIVE_FLOOR}
    overview, (circuit_table, changes) = create_overview_table(run), _describe_circuit(run)
    if changes:
        overview = overview._replace(rows=[*overview.rows, ("Circuit changes", formatting.format_list(changes, 20))])
    settings = _create_settings_table(run.parameters.get("settings", {}))
    appendices = {"Settings": settings, "Circuit": circuit_table, "Versions": _create_settings_table(run.versions)}
    perturbations = describe_perturbations(run)
    results = {key: value for key, value in summary.items() if key not in perturbations}
    tables, title = SummaryTables(results, get_sampler_label(run)), str(run.parameters.get("protocol", "A run"))
    if perturbations:
        tables.role_labels["exact"] = "Exact, unperturbed"
    context |= {"perturbations": perturbations, "control_count": int((~run.intervention_masks.any(axis=0)).sum())}
    if tables.measures:
        title += " fitted to an experiment" if "splits" in summary else " compared with an experiment"
    elif tables.is_recovery:
        title += ": parameter recovery"
    context |= {"title": title, "parameters": run.parameters, "summary": summary, "overview": overview}
    context |= {"tables": tables, "result_tables": tables.create_result_tables(), "appendices": appendices}
    return environment.get_template(name).render(context)


def _describe_circuit(run: Run) -> tuple[TextTable, list[str]]:
    """Return the table of the circuit's parameters, and "name = value" for each that differs from its default.

    Descriptions and defaults are available for the clocked family only.
    """
    values = run.parameters.get("circuit", {})
    fields = Circuit.model_fields if values.get("family", "clocked") == "clocked" else {}
    rows, changes = [], []
    for name, value in values.items():
        field = fields.get(name)
        rows.append((name, _format_setting(value), field.description or "" if field else ""))
        if field and field.default not in (None, value):
            changes.append(f"{name} = {_format_setting(value)}")
    return TextTable("", rows), changes


def _create_settings_table(values: Mapping[str, Any]) -> TextTable:
    return TextTable("", [(name, _format_setting(value)) for name, value in values.items()])


def _format_setting(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_setting, value)) or "not set"
    return f"{value:.10g}" if isinstance(value, float) else "not set" if value in (None, "") else str(value)
