"""The command `view`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from snn_tb.cli.common import Force, Json, print_summary, show_progress
from snn_tb.errors import InputError, translate_read_errors

OUT_HELP = "Write this HTML file. The default is view.html in a directory, and a file's name with the suffix .html."
RANGE_HELP = "Include only these trials, counted from 0, as in 0-99 or 7. The default is all."
PANEL_HELP = "Include only this layer or trace. Repeat it for more."


def write_view(
    run: Annotated[Path, Argument(help="Read this run directory, saved run or recording.")],
    out: Annotated[Path | None, Option(help=OUT_HELP)] = None,
    trial_range: Annotated[str | None, Option(metavar="FIRST-LAST", help=RANGE_HELP)] = None,
    panels: Annotated[list[str] | None, Option("--panel", metavar="NAME", help=PANEL_HELP)] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write an interactive offline page with a run's rasters, traces and labels."""
    trials = None if trial_range is None else _parse_trial_range(trial_range)
    from snn_tb._utils.overwriting import require_not_input
    from snn_tb.data.run import Run
    from snn_tb.io.loading import load
    from snn_tb.io.recordings.reader import detect_format, read
    from snn_tb.plots.viewer.page import require_page_file, view

    is_saved_run = detect_format(run) == "snn-tb"
    out = out or (run / "view.html" if run.is_dir() else run.with_suffix(".html"))
    require_not_input(out, [run / "run.nc" if run.is_dir() else run])
    require_page_file(out, force)
    with show_progress():
        if is_saved_run:
            if not isinstance(saved := load(run), Run):
                raise InputError(
                    f"{run} is a model, and has no trials. Give a run, such as one from `snn-tb ask --out`."
                )
            with translate_read_errors(run, "a saved run"):  # A corrupt run can fail as late as when it is decoded.
                page = view(saved, trials, panels or None)
        else:
            page = view(read(run), trials, panels or None)
        page.save(out, force)
    print_summary(str(run), page.summary, out, as_json, "Open it in a browser.")


def _parse_trial_range(text: str) -> range:
    match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", text)
    if not (match and (trials := range(int(match[1]), int(match[2] or match[1]) + 1))):
        raise InputError(f"--trial-range must be FIRST-LAST in increasing order or one number, not {text!r}.")
    return trials
