"""The options and output functions that the commands share."""

import json
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from snn_tb._utils.formatting import format_summary_rows
from snn_tb.errors import InputError

ProtocolName = Annotated[str, Argument(help="Use this protocol: a name from `snn-tb list`, or a Python file.")]
RunPath = Annotated[Path, Argument(help="Read the run from this run directory or run.nc file.")]
DataPath = Annotated[Path | None, Option(help="Read input data from this path, if the protocol accepts data.")]
ModelPath = Annotated[Path | None, Option(help="Use this saved model or run instead of the protocol's default model.")]
InterventionsPath = Annotated[Path | None, Option(help="Apply the interventions of this TOML file or saved run.")]
Backend = Annotated[str, Option(help="Simulate on this backend: cpu, gpu, brian2, brian2-cpp, brian2-cuda or exact.")]
CircuitName = Annotated[str, Option(help="Use this circuit: a name from `snn-tb list`, or a TOML file.")]
Trials = Annotated[int | None, Option(help="Simulate this many trials per condition. `snn-tb list` has the defaults.")]
Seed = Annotated[int, Option(help="Use this random seed for the simulation.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Set a parameter of the protocol or the circuit.")
]
Columns = Annotated[
    list[str] | None, Option("--column", metavar="EXPECTED=NAME", help="Read the file's column NAME as EXPECTED.")
]
TimeUnit = Annotated[str | None, Option(help="Read the file's times in this unit: s, ms or us.")]
OutputDirectory = Annotated[Path | None, Option(help="Write to this directory. The default is a new one under runs/.")]
Force = Annotated[bool, Option("--force", help="Replace the output of an earlier command.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on standard output.")]


def parse_assignments(option: str, assignments: Iterable[str] | None) -> dict[str, str]:
    """Parse the NAME=VALUE arguments of a repeated `option`."""
    values = {}
    for assignment in assignments or ():
        name, separator, value = assignment.partition("=")
        if not separator:
            raise InputError(f"{option} needs NAME=VALUE, but got {assignment!r}.")
        values[name.strip()] = value.strip()
    return values


def choose_output_directory(out: Path | None, stem: str, force: bool, *inputs: object) -> Path:
    """Return `out`, or a new name under runs/, after checking that saving there would replace none of `inputs`."""
    from snn_tb._utils.overwriting import select_paths
    from snn_tb.experiments.result import require_run_directory

    out = out or Path("runs", f"{stem}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")
    require_run_directory(out, force, select_paths(*inputs))
    return out


@contextmanager
def show_progress(has_thread: bool = True) -> Iterator[Callable[[str, int], Callable[[int], None]]]:
    """Yield a `Progress` callback that draws bars on standard error, and redirect standard output there too.

    With `has_thread` false, the bars are redrawn only when they advance, so that the process can fork safely.
    """
    bars = Progress(console=Console(stderr=True), redirect_stdout=False, auto_refresh=has_thread)

    def start_task(description: str, total: int) -> Callable[[int], None]:
        bars.start()
        task = bars.add_task(description, total=total)
        return lambda increment: bars.update(task, advance=increment, refresh=not has_thread)

    try:
        with redirect_stdout(sys.stderr):
            yield start_task
    except BaseException:  # Erase the bars, so that only the error message remains.
        bars.live.transient, bars.console.quiet = True, not bars.console.is_terminal
        raise
    finally:
        bars.stop()


def print_summary(title: str, summary: dict[str, Any], out: Path, as_json: bool, hint: str = "") -> None:
    """Print `summary` and the output path as JSON, or as a table that is followed by the path and `hint`."""
    if as_json:
        print(json.dumps(summary | {"out": str(out)}))
    else:
        print_table(title, format_summary_rows(summary))
        print(f"Wrote {out}. {hint}".rstrip())


def print_table(title: str, rows: Iterable[Sequence[Any]], description: str = "") -> None:
    """Print `rows` under a title and an optional description, without interpreting Rich markup."""
    console, table = Console(highlight=False), Table(box=None, show_header=False)
    table.add_column(no_wrap=True)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console.print(Text(title, "bold"), *([Text(description)] if description else []), table, "", sep="\n")
