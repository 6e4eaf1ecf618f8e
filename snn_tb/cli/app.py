"""The command line. Commands import their dependencies when they run, so that `--help` is fast."""

import atexit
import gc
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from snn_tb._utils import resources, signals
from snn_tb.cli import common, fitting, query, recordings, run, sweep, viewer
from snn_tb.cli.common import print_summary, print_table, show_progress
from snn_tb.errors import Error

app = typer.Typer(
    help="Simulate the Tensor Brain as a network of spiking neurons, and compare it with its exact equations.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
Version = Annotated[bool, Option("--version", help="Print the version and exit.")]


@app.callback(invoke_without_command=True)
def _print_version_or_help(context: typer.Context, version: Version = False) -> None:
    if version:
        import snn_tb

        print(f"snn-tb {snn_tb.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


app.command("run")(run.run_and_save)


@app.command("learn")
def learn_model(
    file: Annotated[Path, Argument(help="Train on these facts, feature table, scene graphs or photos.")],
    out: Annotated[Path, Option(help="Write the model to this file.")],
    valid: Annotated[Path | None, Option(help="Stop early on this validation set, or else on a tenth of FILE.")] = None,
    test: Annotated[Path | None, Option(help="Score the exact and the spiking model on this test set.")] = None,
    model: Annotated[Path | None, Option(help="Continue from this model of facts instead of a new one.")] = None,
    kind: Annotated[str | None, Option(help="Read FILE as facts, items or scenes, if its kind is ambiguous.")] = None,
    label: Annotated[list[str] | None, Option(help="Use this table column as a label. Repeat it for more.")] = None,
    backend: common.Backend = "cpu",
    circuit: Annotated[str, Option(help="Train for this circuit, and score the spiking model on it.")] = "regular",
    seed: Annotated[int, Option(help="Use this random seed for training and for the validation split.")] = 0,
    force: Annotated[bool, Option("--force", help="Replace an earlier model file.")] = False,
    as_json: common.Json = False,
) -> None:
    """Learn a model from a file, and compare its score with a counting baseline."""
    from snn_tb._utils import overwriting, storage
    from snn_tb.learning.learn import learn

    storage.require_file(out, force)
    overwriting.require_not_input(out, overwriting.select_paths(file, valid, test, model))
    overwriting.require_earlier_output(out, "model")
    options: dict[str, Any] = {
        "model": model,
        "kind": kind,
        "labels": label or (),
        "seed": seed,
        "backend": backend,
        "circuit": circuit,
    }
    with show_progress() as progress:
        trained, scores = learn(file, valid, test, progress=progress, **options)
        trained.save(out, force)
    print_summary(str(file), scores, out, as_json)


app.command("ask")(query.query_model)
app.command("tell")(query.tell_fact)
app.command("view")(viewer.write_view)
app.command("inspect")(recordings.describe_file)
app.command("compare")(fitting.compare_run)
app.command("fit")(fitting.fit_protocol)
app.command("recover")(fitting.recover_parameters)
app.command("sweep")(sweep.run_sweep)
app.command("export")(recordings.export_run)


@app.command("list")
def list_settings(as_json: common.Json = False) -> None:
    """List the protocols, the circuits and their settings."""
    from snn_tb.experiments.experiment import list_protocols, load_protocol
    from snn_tb.network.circuits import list_circuit_files, load_circuit
    from snn_tb.network.clocked.circuit import Circuit
    from snn_tb.network.cortical.circuit import CorticalCircuit

    protocols = {
        protocol.name: {"about": protocol.about, "trials": protocol.trials, "settings": protocol.settings.describe()}
        for protocol in map(load_protocol, list_protocols())
    }
    circuits = {name: load_circuit(name).model_dump(exclude_unset=True) for name in list_circuit_files()}
    if as_json:
        settings = {"circuit_settings": Circuit.describe(), "cortical_circuit_settings": CorticalCircuit.describe()}
        print(json.dumps({"protocols": protocols, "circuits": circuits} | settings))
        return
    for name, protocol in protocols.items():
        _print_settings(f"Protocol {name} (--trials {protocol['trials']})", protocol["settings"], protocol["about"])
    rows = [(name, *(f"{key}={value}" for key, value in settings.items())) for name, settings in circuits.items()]
    print_table("Circuits", rows)
    _print_settings("Circuit settings", Circuit.describe())
    _print_settings("Settings of the cortical circuit", CorticalCircuit.describe())


@app.command("doctor")
def check_installation(
    full: Annotated[bool, Option("--full", help="Also compile and run Brian2's standalone backends.")] = False,
    as_json: common.Json = False,
) -> None:
    """Print the versions of the dependencies, and run a minimal model on each backend."""
    from snn_tb.cli.doctor import diagnose_installation

    with show_progress():
        report = diagnose_installation([] if full else ["brian2-cpp"])
    if as_json:
        print(json.dumps(report))
    else:
        machine = [("cores", report["cores"]), ("available memory", f"{report['available_memory_gb']} GB")]
        print_table("Installation", [*report["versions"].items(), *machine])
        print_table("Backends", [(name, *result.values()) for name, result in report["backends"].items()])
    raise typer.Exit(0 if report["ok"] else 1)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. A user error prints one line on standard error and returns 2."""
    gc.set_threshold(20_000)  # With the default threshold, garbage collection takes a fifth of a short run.
    atexit.register(gc.freeze)  # The collections at exit would take another tenth.
    try:
        with signals.raise_on_signals() as received_signals, resources.translate_memory_errors():
            status = app(arguments, prog_name="snn-tb", standalone_mode=False) or 0
        if not (received_signals and status):
            return status
        print("Stopped. No output is partially written. Repeat the command to finish the work.", file=sys.stderr)
        return 128 + received_signals[0]
    except typer.TyperException as error:
        command = context.command_path if (context := getattr(error, "ctx", None)) else "snn-tb"
        message = f"{error.format_message()} See `{command} --help`."  # type: ignore[attr-defined]
    except (Error, OSError) as error:
        message = str(error)
    print("Error:", " ".join(message.splitlines()), file=sys.stderr)
    return 2


def _print_settings(title: str, settings: Any, description: Any = "") -> None:
    rows = [(f"{row['name']}={_format_default(row['default'])}", row["bounds"], row["meaning"]) for row in settings]
    print_table(title, rows, description)


def _format_default(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(item if isinstance(item, str) else f"{item:g}" for item in value)
    return str(value)
