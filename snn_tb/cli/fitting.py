"""The commands `compare`, `fit` and `recover`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from snn_tb._utils.formatting import TextTable, format_summary_rows
from snn_tb.cli import common
from snn_tb.errors import InputError

FittedProtocol = Annotated[str, Argument(help="Fit this behavioural protocol from `snn-tb list`, or this Python file.")]
Bounds = Annotated[
    list[str] | None,
    Option(metavar="NAME=LOW,HIGH", help="Fit this parameter of the protocol or the circuit within these bounds."),
]
Workers = Annotated[int | None, Option(help="Use at most this many CPU cores. The default is all.")]
REDIRECTED_WIDTH = 200
COUNT_KEYS = "backend", "subject_count", "excluded_trial_count", "excluded_trials_by_reason", "missing_rt_count"


def compare_run(
    run: common.RunPath,
    data: Annotated[Path | None, Argument(help="Compare with these data, or else with published summaries.")] = None,
    columns: common.Columns = None,
    time_unit: common.TimeUnit = None,
    protocol: Annotated[Path | None, Option(help="Load the run's protocol from this file, if not built in.")] = None,
    seed: Annotated[int, Option(help="Use this random seed for the bootstrap and the split halves.")] = 0,
    out: common.OutputDirectory = None,
    force: common.Force = False,
    as_json: common.Json = False,
) -> None:
    """Compare a run with experimental data, and report the RMSE of each measure."""
    column_names = common.parse_assignments("--column", columns)
    out = common.choose_output_directory(out, "compare", force, run, data)
    from snn_tb.experiments.fitting.compare import compare

    with common.show_progress():
        result = compare(run, data, columns=column_names, time_unit=time_unit, protocol=protocol, seed=seed)
        summary = result.save(out, force)
    _print_comparison(summary, out, as_json)


def fit_protocol(
    protocol: FittedProtocol,
    data: Annotated[Path, Argument(help="Fit to this table of trials.")],
    by: Annotated[str | None, Option(metavar="COLUMN", help="Fit each value of this column separately.")] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Use only the trials with this value, or with one of several: A,B."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        Option(metavar="PARAMETER=COLUMN", help="Give this parameter its own estimate for each value of the column."),
    ] = None,
    bounds: Bounds = None,
    baseline: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also score this rival: ddm, cmr, regression, or a file of your own predictions."),
    ] = None,
    splits: Annotated[int, Option(help="Use this many random splits into a training half and a test half.")] = 5,
    assignments: common.Assignments = None,
    columns: common.Columns = None,
    time_unit: common.TimeUnit = None,
    circuit: common.CircuitName = "regular",
    backend: common.Backend = "cpu",
    trials: common.Trials = None,
    seed: Annotated[int, Option(help="Use this random seed for the splits, the search and the simulations.")] = 0,
    workers: Workers = None,
    out: common.OutputDirectory = None,
    force: common.Force = False,
    as_json: common.Json = False,
) -> None:
    """Estimate a protocol's parameters from data, score them on held-out halves, and simulate them in spikes."""
    settings = common.parse_assignments("--set", assignments)
    options = dict[str, Any](columns=common.parse_assignments("--column", columns), by=by, baseline=baseline or [])
    for name, values in ("where", where), ("vary", vary), ("bounds", bounds):
        options[name] = _parse_distinct_assignments(f"--{name}", values)
    options |= {"time_unit": time_unit, "circuit": circuit, "backend": backend, "trials": trials, "seed": seed}
    out = common.choose_output_directory(out, f"fit-{Path(protocol).stem}", force, data, *options["baseline"])
    from snn_tb.experiments.fitting.fit import fit

    with common.show_progress(has_thread=False) as progress:
        result = fit(protocol, data, settings, splits=splits, progress=progress, workers=workers, **options)
        summary = result.save(out, force, workers)
    _print_comparison(summary, out, as_json)


def recover_parameters(
    protocol: FittedProtocol,
    datasets: Annotated[int, Option(help="Simulate and fit this many data sets.")] = 30,
    trials: Annotated[int, Option(help="Simulate this many trials in each data set, over all conditions.")] = 1000,
    data: Annotated[Path | None, Option(help="Simulate the conditions of this table of trials.")] = None,
    bounds: Bounds = None,
    assignments: common.Assignments = None,
    columns: common.Columns = None,
    time_unit: common.TimeUnit = None,
    circuit: common.CircuitName = "regular",
    backend: common.Backend = "cpu",
    seed: Annotated[int, Option(help="Use this random seed for the true parameters and the simulations.")] = 0,
    workers: Workers = None,
    out: common.OutputDirectory = None,
    force: common.Force = False,
    as_json: common.Json = False,
) -> None:
    """Simulate data sets with known parameters, fit them, and report how well each parameter is recovered."""
    settings = common.parse_assignments("--set", assignments)
    options = dict[str, Any](columns=common.parse_assignments("--column", columns), datasets=datasets, data=data)
    options |= {"bounds": _parse_distinct_assignments("--bounds", bounds), "time_unit": time_unit, "workers": workers}
    options |= {"circuit": circuit, "backend": backend, "trials": trials, "seed": seed}
    out = common.choose_output_directory(out, f"recover-{Path(protocol).stem}", force, data)
    from snn_tb.experiments.fitting.recover import recover
    from snn_tb.plots.fit_tables import create_recovery_table

    with common.show_progress(has_thread=False) as progress:
        summary = recover(protocol, settings, progress=progress, **options).save(out, force, workers)
    if as_json:
        common.print_summary(summary["protocol"], summary, out, as_json)
    else:
        _print_tables([create_recovery_table(summary)])
        print(f"Wrote {out}. Open {out / 'report.html'} for the figure, and recovery.csv for every estimate.")


def _parse_distinct_assignments(option: str, assignments: list[str] | None) -> dict[str, str]:
    values = common.parse_assignments(option, assignments)
    if len(values) < len(assignments or ()):
        raise InputError(f"{option} has the same name twice. Give each name once; --where takes a list, as in A=1,2.")
    return values


def _print_comparison(summary: dict[str, Any], out: Path, as_json: bool) -> None:
    if as_json:
        common.print_summary(summary["protocol"], summary, out, as_json)
        return
    from snn_tb.plots import fit_tables

    common.print_table(summary["protocol"], format_summary_rows({key: summary[key] for key in COUNT_KEYS}))
    if "parameters" in summary:
        _print_tables([fit_tables.create_parameter_table(summary), fit_tables.create_model_table(summary)])
    _print_tables(fit_tables.create_error_tables(summary, {}))
    for warning in summary.get("warnings", ()):
        print(f"Warning: {warning}")
    print(f"Wrote {out}. Open {out / 'report.html'} for the figures, and comparison.csv for every point.")


def _print_tables(tables: list[TextTable]) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else REDIRECTED_WIDTH)
    for title, rows, columns in tables:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
        for column in columns:
            table.add_column(Text(column), overflow="fold")
        for row in rows:
            table.add_row(*map(Text, row))
        console.print(Text(title, "bold"), table, "", sep="\n")
