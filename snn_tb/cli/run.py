"""The command `run`."""

from pathlib import Path
from typing import Any

from snn_tb.cli import common
from snn_tb.cli.common import parse_assignments, print_summary, show_progress


def run_and_save(
    protocol: common.ProtocolName,
    data: common.DataPath = None,
    model: common.ModelPath = None,
    circuit: common.CircuitName = "regular",
    interventions: common.InterventionsPath = None,
    backend: common.Backend = "cpu",
    trials: common.Trials = None,
    seed: common.Seed = 0,
    assignments: common.Assignments = None,
    columns: common.Columns = None,
    time_unit: common.TimeUnit = None,
    out: common.OutputDirectory = None,
    force: common.Force = False,
    as_json: common.Json = False,
) -> None:
    """Run a protocol, and write a run directory with its samples, figures and report."""
    settings, options = (
        parse_assignments("--set", assignments),
        dict[str, Any](columns=parse_assignments("--column", columns)),
    )
    options |= {"time_unit": time_unit, "circuit": circuit, "backend": backend, "trials": trials, "seed": seed}
    options["interventions"] = interventions
    out = common.choose_output_directory(out, Path(protocol).stem, force, data, model, interventions)
    from snn_tb.experiments.experiment import run_protocol

    with show_progress(has_thread=False) as progress:
        result = run_protocol(protocol, settings, model=model, data=data, progress=progress, **options)
        advance = progress("Writing", 1)
        summary = result.save(out, force)
        advance(1)
    print_summary(summary["protocol"], summary, out, as_json, f"Open {out / 'report.html'} for the figures.")
