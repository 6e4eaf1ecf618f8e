"""Markdown for the measured results, read from the scorecards and timings in benchmarks/."""

import json
import tomllib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from docs.tooling.hooks import DOCS
from snn_tb.experiments.experiment import list_protocols, load_protocol
from snn_tb.experiments.fitting.compare import load_paradigm

SCORES = json.loads((DOCS.parent / "benchmarks/scorecard.json").read_text(encoding="utf-8"))
CORTICAL_SCORES = json.loads((DOCS.parent / "benchmarks/cortical_scorecard.json").read_text(encoding="utf-8"))
RECOVERY = json.loads((DOCS.parent / "benchmarks/recovery.json").read_text(encoding="utf-8"))
# Decimal keeps trailing zeros, and with them the precision of each measurement.
TIMINGS = tomllib.loads((DOCS.parent / "benchmarks/timings.toml").read_text(encoding="utf-8"), parse_float=Decimal)

OUTCOMES = "pass", "no better than the null model", "undecided", "miss"
ERROR_COLUMNS = ["RMSE", "Split-half RMSE", "Null RMSE", "Ratio (90 % CI)", "Verdict"]
RIVAL_LABELS = {"ddm": "DDM", "cmr": "CMR"}

type Record = dict[str, Any]


def list_scored_measures() -> list[Record]:
    """Return the measures of the scorecard: the behavioural ones, and the neural ones on the cortical circuit.

    Each also has its "protocol", its "entry" of scorecard.json, its "section" and its "outcome".
    """
    measures = [
        measure
        | {"protocol": entry["protocol"], "entry": entry, "section": "fitted" if measure["fitted"] else "predicted"}
        for entry in SCORES.values()
        if entry["test"] != "neural"
        for measure in entry["measures"]
    ]
    measures += [
        measure | {"protocol": protocol, "section": "tuned" if measure["fitted"] else "neural"}
        for protocol, entries in CORTICAL_SCORES.items()
        for measure in entries
    ]
    return [measure | {"outcome": _get_outcome(measure)} for measure in measures]


def format_score_counts() -> Iterator[str]:
    """Yield the numbers of fitted and of predicted measures that pass, and the table of all outcomes."""
    measures, rows = list_scored_measures(), []
    passed, total = (
        Counter(measure["fitted"] for measure in measures if measure["outcome"] in outcomes)
        for outcomes in (OUTCOMES[:1], OUTCOMES)
    )
    yield (
        f"**{passed[True]} of {total[True]} fitted measures pass, and {passed[False]} of {total[False]} predicted "
        "measures pass.**"
    )
    titles = {
        "fitted": "[Behaviour, fitted](#fitted-behaviour)",
        "predicted": "[Behaviour, predicted](#predicted-behaviour)",
        "tuned": "[Neurons, tuned](#neural-measures-on-the-cortical-circuit)",
        "neural": "[Neurons, predicted](#neural-measures-on-the-cortical-circuit)",
    }
    for section, title in titles.items():
        selected = [measure for measure in measures if measure["section"] == section]
        counts = Counter(measure["outcome"] for measure in selected)
        rows.append([title, str(len(selected)), *(str(counts[outcome]) for outcome in OUTCOMES)])
    yield _format_table(["Measures", "Count", *map(str.capitalize, OUTCOMES)], rows)
    for label, names in ("The diffusion model or CMR", RIVAL_LABELS), ("A quadratic regression", ["regression"]):
        clauses = []
        for section in "fitted", "predicted":
            errors = [(m["rmse"], _get_rival_error(m, names)) for m in measures if m["section"] == section]
            wins = [rival < error for error, rival in errors if rival is not None]
            clauses.append(f"{sum(wins)} of {len(wins)} {section}")
        yield f"{label} has the lower error in {' and '.join(clauses)} behavioural measures for which it has a score."


def format_scores(section: str) -> Iterator[str]:
    """Yield the table of the behavioural measures that are "fitted" or "predicted"."""
    rows = []
    for measure in (measure for measure in list_scored_measures() if measure["section"] == section):
        entry, ceiling = measure["entry"], measure["ceiling"]
        rivals = [_format_ratio(_get_rival_error(measure, names), ceiling) for names in (RIVAL_LABELS, ["regression"])]
        cells = [
            _format_entry(entry),
            _format_measure(measure["protocol"], measure),
            _count_parameters(entry, ["model"]),
        ]
        rows.append([*cells, _format_error(measure["rmse"]), _format_interval(measure), measure["outcome"], *rivals])
    columns = ["Free parameters", "RMSE", "Ratio (90 % CI)", "Verdict", "Ratio of DDM or CMR", "Ratio of regression"]
    yield _format_table(["Protocol and data", "Measure", *columns], rows)


def format_likelihood_scores() -> Iterator[str]:
    """Yield the table of held-out log-likelihoods and numbers of parameters, with a row per behavioural entry."""
    rows = []
    for entry in (entry for entry in SCORES.values() if entry["test"] != "neural"):
        own_model, *others = entry["models"]
        rival = next((model for model in others if model["name"] in RIVAL_LABELS), {})
        advantage = f"{own_model['log_likelihood'] - rival['log_likelihood']:.3f}" if rival else "n/a"
        if "difference_low" in rival:
            advantage += f" ({rival['difference_low']:.3f} to {rival['difference_high']:.3f})"
        counts = [_count_parameters(entry, names) for names in (["model"], RIVAL_LABELS, ["regression"])]
        values = [
            f"{model['log_likelihood']:.3f}" if "log_likelihood" in model else "n/a" for model in (own_model, rival)
        ]
        cells = [*values, advantage, " / ".join(counts)]
        rows.append(
            [
                _format_entry(entry),
                RIVAL_LABELS.get(rival.get("name", ""), "none"),
                *(c.replace("-", "−") for c in cells),
            ]
        )
    columns = ["Rival", "Model", "Rival's", "Advantage (90 % CI)", "Free parameters: model / rival / regression"]
    yield _format_table(["Protocol and data", *columns], rows)


def format_cortical_scores() -> Iterator[str]:
    """Yield the cortical circuit's scores, with the tuned measures apart, and the clocked circuit's ratio."""
    measures = [measure for measure in list_scored_measures() if "entry" not in measure]
    for is_fitted, title in (True, "Measures to which the circuit was tuned:"), (False, "Predicted measures:"):
        rows = []
        for measure in (measure for measure in measures if measure["fitted"] == is_fitted):
            protocol, key = measure["protocol"], (measure["name"], measure["source"])
            clocked = {(item["name"], item["source"]): item["ratio"] for item in SCORES[protocol]["measures"]}
            cells = [_format_link(protocol), _format_measure(protocol, measure), *_format_errors(measure)]
            rows.append([*cells, _format_error(measure["held_out"]), _format_ratio(clocked.get(key), 1)])
        yield title
        yield _format_table(["Protocol", "Measure", *ERROR_COLUMNS, "Held-out RMSE", "Ratio, clocked"], rows)


def format_protocol_scores(protocol: str) -> Iterator[str]:
    """Yield the data sources, scores and fitted settings of `protocol`."""
    scores = SCORES[protocol]
    citations = "; ".join(dict.fromkeys(measure["source"] for measure in scores["measures"]))
    yield f"The data are from {citations}. [The scorecard](../scorecard.md#method) defines the columns."
    rows = [
        [_format_measure(protocol, measure), "yes" if measure["fitted"] else "no", *_format_errors(measure)]
        for measure in scores["measures"]
    ]
    yield _format_table(["Measure", "Fitted", *ERROR_COLUMNS], rows)
    if scores["fitted"]:
        settings = ", ".join(f"`{name}={value:g}`" for name, value in scores["fitted"].items())
        yield f"The scores are on held-out halves of the data. The figure shows a fit to all of the data: {settings}."


def format_recovery() -> Iterator[str]:
    """Yield the table of each parameter's correlation and coverage in the recovery benchmark."""
    rows = []
    for protocol, summary in RECOVERY.items():
        simulator = "the exact model" if summary["backend"] == "exact" else "spikes"
        title = f"{_format_link(protocol)}: {summary['dataset_count']} data sets from {simulator}"
        for index, row in enumerate(summary["parameters"]):
            cells = [_format_ratio(row["r"], 1), f"{100 * row['coverage']:.0f}", "yes" if row["identified"] else "no"]
            rows.append(["" if index else title, f"`{row['name']}`", *cells])
    yield _format_table(["Protocol", "Parameter", "r", "Coverage (%)", "Identified"], rows)


def format_outside_network() -> Iterator[str]:
    """Yield the table of each protocol's `OUTSIDE_NETWORK`, with one row for identical texts."""
    links_by_text = defaultdict(list)
    for name in list_protocols():
        links_by_text[load_protocol(name).outside_network].append(_format_link(name))
    rows = [(", ".join(links), text) for text, links in links_by_text.items()]
    yield _format_table(["Protocol", "Set or computed outside the network"], rows)


def format_timing_conditions() -> Iterator[str]:
    """Yield the hardware and software on which the timings were measured."""
    yield _format_table(["Condition", "Value"], TIMINGS["conditions"].items())


def format_timings(name: str) -> Iterator[str]:
    """Yield the command, if it is the same for all rows, and the table of the benchmark `name`."""
    table = TIMINGS["tables"][name]
    if "command" in table:
        yield f"```text\n{table['command']}\n```"
    rows = [[cell if isinstance(cell, str) else f"{cell:,}" for cell in row] for row in table["rows"]]
    yield _format_table(table["columns"], rows)


def _get_outcome(measure: Record) -> str:
    if measure["verdict"] == "inconclusive":
        return "undecided" if measure["noise_limited"] else "no better than the null model"
    return "miss" if measure["verdict"] == "miss" else "pass"


def _get_rival_error(measure: Record, names: Iterable[str]) -> float | None:
    return next((measure["baselines"][name] for name in names if name in measure["baselines"]), None)


def _count_parameters(entry: Record, names: Collection[str]) -> str:
    return next((str(model["parameter_count"]) for model in entry["models"] if model["name"] in names), "n/a")


def _format_entry(entry: Record) -> str:
    """Return the protocol, the authors and year of its data, and what is held out."""
    source = entry["measures"][0]["source"]
    notes = [source.partition(":")[0] if ":" in source.partition("(")[0] else source.partition(")")[0] + ")"]
    notes += [f"at `{entry['held_out']}`"] if entry["held_out"] else [f"by {entry['by']}"] if entry["by"] else []
    return f"{_format_link(entry['protocol'])}: {', '.join(notes)}"


def _format_measure(protocol: str, measure: Record) -> str:
    paradigm = load_paradigm(protocol)
    label = f"`{measure['name']}`: {paradigm.measures[measure['name']].label}"
    has_several_sources = len(paradigm.studies) > 1 and SCORES[protocol]["test"] == "neural"
    return f"{label}, {measure['source'].split()[0].rstrip(',')}" if has_several_sources else label


def _format_errors(measure: Record) -> list[str]:
    """Return the cells of one measure under `ERROR_COLUMNS`."""
    errors = [_format_error(measure[key]) for key in ("rmse", "ceiling", "flat")]
    return [*errors, _format_interval(measure), _get_outcome(measure)]


def _format_interval(measure: Record) -> str:
    if measure["ratio_low"] is None:
        return _format_ratio(measure["ratio"], 1)
    return f"{measure['ratio']:.2f} ({measure['ratio_low']:.1f} to {measure['ratio_high']:.1f})"


def _format_ratio(error: float | None, ceiling: float | None) -> str:
    return "n/a" if error is None or not ceiling else f"{error / ceiling:.2f}"


def _format_error(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3g}"


def _format_link(protocol: str) -> str:
    return f"[{protocol}](protocols/{protocol}.md)"


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a pipe table of cells that are already Markdown."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])
