"""The command `sweep`."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from snn_tb.cli import common
from snn_tb.errors import InputError
from snn_tb.experiments.sweep.grid import format_values, parse_values, validate_axes

MAX_PRINTED_ITEMS = 12
GRID_HELP = "Vary a setting, seed, trials, circuit or backend. Write 0..9 for a range, and [2,1],[4,2] for lists."
WORKERS_HELP = "Compute this many points concurrently. The default is one per core, or per worker of the scheduler."


def run_sweep(
    protocol: common.ProtocolName,
    grid: Annotated[list[str], Option(metavar="NAME=A,B,C", help=GRID_HELP)],
    out: Annotated[Path, Option(help="Write to this directory, or resume the sweep in it.")],
    assignments: common.Assignments = None,
    data: common.DataPath = None,
    model: common.ModelPath = None,
    circuit: Annotated[str | None, Option(help="Use this circuit name or TOML file. The default is regular.")] = None,
    interventions: common.InterventionsPath = None,
    backend: Annotated[str | None, Option(help="Simulate on this backend, as for `run`. The default is cpu.")] = None,
    trials: common.Trials = None,
    seed: Annotated[int | None, Option(help="Use this random seed at every point. The default is 0.")] = None,
    columns: common.Columns = None,
    time_unit: common.TimeUnit = None,
    plot: Annotated[list[str] | None, Option(metavar="COLUMN", help="Plot this column. Repeat it for more.")] = None,
    workers: Annotated[int | None, Option(help=WORKERS_HELP)] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Submit to this Dask scheduler.")] = None,
    force: common.Force = False,
    as_json: common.Json = False,
) -> None:
    """Run a protocol at every point of a grid, and write sweep.csv and a figure. Repeat the command to resume."""
    axes, settings = _parse_axes(grid), common.parse_assignments("--set", assignments)
    options = dict[str, Any](
        columns=common.parse_assignments("--column", columns), time_unit=time_unit, data=data, model=model
    )
    options |= {"circuit": circuit, "backend": backend, "trials": trials, "seed": seed, "plot": plot or ()}
    options |= {"workers": workers, "scheduler": scheduler, "overwrite": force, "interventions": interventions}
    from snn_tb.experiments.sweep.runner import SweepError, sweep

    try:
        with common.show_progress() as progress:
            result = sweep(protocol, axes, out, settings, progress=progress, **options)
    except SweepError as error:
        result = error.sweep
    _print_summary(result.summary, out, as_json)
    raise Exit(1 if result.summary["failures"] else 0)


def _parse_axes(grid: list[str]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for axis in grid:
        ((name, text),) = common.parse_assignments("--grid", [axis]).items()
        if name in axes:
            raise InputError(f"--grid has {name} twice. Give all its values at once, as {name}=A,B,C.")
        axes[name] = parse_values(name, text)
    return validate_axes(axes)


def _print_summary(summary: dict[str, Any], out: Path, as_json: bool) -> None:
    failures = summary["failures"]
    if as_json:
        print(json.dumps(summary | {"out": str(out)}))
    else:
        counts = f"{summary['computed']:,} computed, {summary['reused']:,} reused, {len(failures):,} failed"
        rows = [(name, _format_truncated(values, format_values)) for name, values in summary["grid"].items()]
        rows += [("Points", counts), ("Columns", _format_truncated(summary["columns"], ", ".join))]
        common.print_table(summary["protocol"], rows)
        print(f"Wrote {out / 'sweep.csv'} and {out / 'sweep.png'}.")
    points_by_message: dict[str, list[str]] = {}
    for failure in failures:
        points_by_message.setdefault(failure["failure"], []).append(failure["point"])
    for message, points in list(points_by_message.items())[:MAX_PRINTED_ITEMS]:
        print(f"Failed at {_format_truncated(points, '; '.join)}: {message}", file=sys.stderr)
    if failures:
        print("sweep.csv lists every failure. Repeat the command to retry these points.", file=sys.stderr)


def _format_truncated(values: list[Any], join: Callable[[list[Any]], str]) -> str:
    omitted_count = len(values) - MAX_PRINTED_ITEMS
    return join(values[:MAX_PRINTED_ITEMS]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
