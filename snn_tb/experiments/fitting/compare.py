"""Compares a run with experimental data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from snn_tb import plots
from snn_tb._utils.overwriting import select_paths
from snn_tb._utils.storage import PathLike
from snn_tb.data.run import Run
from snn_tb.errors import InputError
from snn_tb.experiments.command_line import format_command
from snn_tb.experiments.experiment import Protocol, list_protocols, load_protocol, to_json_value
from snn_tb.experiments.fitting.paradigm import Paradigm, summarize_counts
from snn_tb.experiments.fitting.reference import Reference, compute_references, load_published_references
from snn_tb.experiments.fitting.scores import compute_errors, score_measure
from snn_tb.experiments.result import RUN_FILE, Result
from snn_tb.io.loading import load
from snn_tb.io.tables.dataframes import TableLike, get_display_path, provide_path
from snn_tb.io.tables.source import Source
from snn_tb.plots.fitting import mark_in_sample

type _Panel = tuple[dict[str, Any], pd.DataFrame]
"""A measure's summary entry, and its table for `plots.overlay`."""

MODEL_COLUMNS = {"sampled": "model", "sampled_margin": "model_margin", "n": "model_n"}

ABOUT = (
    "The model compared with an experiment, with the same code measuring both. The split-half RMSE is the RMSE between "
    "two halves of the data. The null model predicts the mean of the data in every condition."
)


def compare(
    run: Result | Run | PathLike,
    data: TableLike | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    time_unit: str | None = None,
    protocol: PathLike | None = None,
    seed: int = 0,
) -> Result:
    """Compare a run with experimental data as `snn-tb compare` does, without saving the result.

    Parameters
    ----------
    run
        The result or run of a protocol that defines a `PARADIGM`, or the path of such a run.
    data
        A path or a DataFrame. By default, the published summaries that ship with the package are used.
    columns
        For each expected column of `data`, its name in the file.
    time_unit
        The unit of the times in `data`: "s", "ms" or "us". By default it is inferred.
    protocol
        The file of a user-defined protocol. It must be given explicitly, because a saved run never selects code to
        execute.
    seed
        The random seed of the bootstrap and of the split halves.

    Returns
    -------
    Result
        The RMSEs and the verdict of each measure in `summary["measures"]`, the table "comparison" and the figure
        "overlay". Further data sources have the figures "overlay-2" and so on. A paradigm with RTs adds the figure
        and the table "rt-quantiles".

    Raises
    ------
    InputError
        If the run has no observations, `protocol` is needed but missing, `data` cannot be read, or the run and the
        data have no condition in common.
    """
    run_or_path = replace(run.run, observations=run.observations) if isinstance(run, Result) else run
    loaded = run_or_path if isinstance(run_or_path, Run) else load(run_or_path)
    if not isinstance(loaded, Run) or loaded.observations is None:
        raise InputError(f"`run` has no observations. Protocols that do: {', '.join(list_comparable_protocols())}.")
    name = loaded.parameters["protocol"]
    if protocol is None and name not in list_protocols():
        raise InputError(f"The run is from the user-defined protocol {name!r}. Give its file with --protocol.")
    paradigm = load_paradigm(protocol or name)
    if loaded.is_cortical:
        paradigm = replace(paradigm, measures={**paradigm.measures, **paradigm.cortical_measures})
    if data is None:
        references = load_published_references(name)
    else:
        with provide_path(data) as path:
            observations, counts = paradigm.read_data(Source(path, columns or {}, time_unit))
            references = compute_references(paradigm, observations, counts, path.name, seed)
    result = build_comparison(paradigm, loaded, references, seed)
    paths = RUN_FILE if isinstance(run_or_path, Run) else run_or_path, None if data is None else get_display_path(data)
    options = {"column": columns, "time_unit": time_unit, "protocol": protocol, "seed": seed or None}
    summary = {**result.summary, "command": format_command("compare", *paths, **options)}
    return replace(result, summary=summary, inputs=select_paths(run, data))


def list_comparable_protocols() -> list[str]:
    """Return the names of the built-in protocols that define a `PARADIGM`."""
    return [name for name in list_protocols() if hasattr(load_protocol(name).module, "PARADIGM")]


def load_paradigm(protocol: PathLike) -> Paradigm:
    """Return the `PARADIGM` of a protocol, given its name or path. Raise `InputError` if it has none."""
    return get_paradigm(load_protocol(protocol))


def get_paradigm(definition: Protocol) -> Paradigm:
    """Return the `PARADIGM` of a loaded protocol. Raise `InputError` if it has none."""
    if not isinstance(paradigm := getattr(definition.module, "PARADIGM", None), Paradigm):
        names = ", ".join(list_comparable_protocols())
        raise InputError(f"Protocol {definition.name!r} defines no `PARADIGM`. Protocols that do: {names}.")
    return paradigm


def build_comparison(
    paradigm: Paradigm, run: Run, references: Sequence[Reference], seed: int = 0, is_fit: bool = False
) -> Result:
    """Score `run` against each reference, and return the scores, a table of all points and a panel per measure.

    With `is_fit`, the run was fitted to these data. Its subjects are then fixed, and the figures say "in-sample".
    """
    assert run.observations is not None
    estimates = paradigm.estimate_curves(run.observations, seed, not is_fit)
    panels, quantile_panels = list[_Panel](), list[_Panel]()
    for reference in (reference for reference in references if reference.name in estimates):
        model = estimates[reference.name].reindex(reference.points.index).rename(columns=MODEL_COLUMNS)
        table = reference.points.assign(**{name: column.to_numpy(float) for name, column in model.items()})
        if table["model"].isna().all():
            continue
        if reference.name in paradigm.measures:
            panels.append((_score_reference(paradigm, reference, table), table))
        else:
            quantile_panels.append(({"name": reference.name, "source": reference.source}, table))
    if not panels:
        raise InputError("The run and the data have no condition in common. Run the protocol with --data DATA first.")

    measures = [measure | {"points": _list_points(table)} for measure, table in panels]
    sources = dict.fromkeys(measure["source"] for measure, _ in panels)
    summary = {"protocol": run.parameters["protocol"], "backend": run.parameters["backend"], "measures": measures}
    counts_by_source = {reference.source: reference.counts for reference in references}
    summary |= summarize_counts([counts_by_source[source] for source in sources])
    summary["meanings"] = {name: paradigm.meaning(name, points.index) for name, _, points, *_ in references}
    figures, tables = dict[str, tuple[Figure, str]](), dict[str, pd.DataFrame]()
    for stem, table_name, group in ("overlay", "comparison", panels), ("rt-quantiles", "rt-quantiles", quantile_panels):
        if group:
            figures |= _plot_panels(paradigm, run, group, stem, is_fit)
            tables[table_name] = _tabulate_panels(group)
    return Result(run, to_json_value(summary), figures, tables, ABOUT, observations=run.observations)


def _score_reference(paradigm: Paradigm, reference: Reference, table: pd.DataFrame) -> dict[str, Any]:
    is_simulated = table["model"].notna().to_numpy()
    scores = score_measure(reference.name, paradigm.measures[reference.name], compute_errors(table, reference.halves))
    counts = {"conditions": int(is_simulated.sum()), "conditions_not_simulated": int((~is_simulated).sum())}
    return scores | {"source": reference.source} | counts


def format_conditions(conditions: pd.Index) -> list[str]:
    """Return the text of each condition, with commas between its levels."""
    return [", ".join(map(str, np.atleast_1d(np.array(key, object)))) for key in conditions]


def _list_points(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.set_axis(format_conditions(table.index)).rename_axis("condition").reset_index().to_dict("records")


def _tabulate_panels(panels: Sequence[_Panel]) -> pd.DataFrame:
    return pd.DataFrame(
        {"measure": measure["name"], "source": measure["source"]} | point
        for measure, table in panels
        for point in _list_points(table)
    )


def _plot_panels(
    paradigm: Paradigm, run: Run, panels: Sequence[_Panel], stem: str, is_fit: bool
) -> dict[str, tuple[Figure, str]]:
    """Return a figure and its caption for each data source, under the keys `stem`, `stem`-2 and so on."""
    figures = {}
    for number, source in enumerate(dict.fromkeys(entry["source"] for entry, _ in panels), 1):
        selected = [(entry, table) for entry, table in panels if entry["source"] == source]
        figure, axes = plots.grid([*map(str, range(len(selected)))])
        for (entry, table), ax in zip(selected, axes.values(), strict=True):
            measure = paradigm.get_measure(entry["name"])
            plots.overlay(run, table, entry, measure.label, ax, measure.log, measure.chance)
        caption = f"The model and the data, each with its 95 % bootstrap interval. Data: {source}"
        if is_fit:
            mark_in_sample(figure)
            caption = f"In-sample: the reported estimate was fitted to these data. {caption}"
        figures[stem if number == 1 else f"{stem}-{number}"] = figure, caption
    return figures
