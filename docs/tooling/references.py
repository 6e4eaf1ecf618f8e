"""Markdown for the references of commands, settings, model tables and the API, read from the code."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import pandas as pd
import typer

import snn_tb as tb
from docs.tooling.hooks import read_code_blocks
from snn_tb._utils.markdown import format_markdown_table
from snn_tb.cli.app import app
from snn_tb.experiments.experiment import list_protocols, load_protocol
from snn_tb.network.circuits import list_circuit_files

API_SECTIONS = {
    "Simulation": ("network", "data.run", "data.spikes", "io.loading"),
    "Models": ("theory.model", "theory.exact", "theory.brain_state", "theory.cued_recall"),
    "Steps": ("theory.steps", "theory.episodes"),
    "Contexts": ("theory",),
    "Learning and queries": ("learning",),
    "Data": ("io", "data"),
    "Analysis": ("measures",),
    "Protocols and comparisons": ("experiments", "_utils"),
    "Errors": ("errors",),
}
"""A function or class is listed under the first heading that has a prefix of its module's name."""

CONSTANTS_SECTION = "Constants and type aliases"
LITERAL_TYPES = bool, int, float, str, tuple, type(None)


def format_model_tables() -> Iterator[str]:
    """Yield the model tables of the network that model-tables.md defines."""
    namespace: dict[str, Any] = {}
    warnings.filterwarnings("ignore", ".*parseAll")  # Brian2 uses a deprecated pyparsing argument.
    exec(read_code_blocks("model-tables.md")[0].text, namespace)
    yield namespace["tables"].to_markdown()


def format_commands() -> Iterator[str]:
    """Yield the usage line, arguments and options of each command."""
    for name, command in typer.main.get_command(app).commands.items():
        rows, required = [], []
        for parameter in command.params:
            default = "" if parameter.default is False else _format_value(parameter.default)
            rows.append((_format_parameter(parameter), default, parameter.help or ""))
            if parameter.required or parameter.param_type_name == "argument":
                required.append(_format_parameter(parameter))
        usage = " ".join(["snn-tb", name, *required, "[OPTIONS]"])
        yield f"## {name}\n\n{inspect.cleandoc(command.help)}\n\n```text\n{usage}\n```"
        yield _format_table(rows, ["argument or option", "default", "meaning"])


def format_settings() -> Iterator[str]:
    """Yield the named circuits, and the settings of the circuit and of each protocol."""
    rows = []
    for name in sorted(list_circuit_files()):
        overrides = tb.load_circuit(name).model_dump(exclude_unset=True)
        rows.append((name, ", ".join(f"{key}={value}" for key, value in overrides.items())))
    yield from ["## Circuits", _format_table(rows, ["circuit", "sets"]), _format_settings_table(tb.Circuit)]
    yield from ["## The cortical circuit", _format_settings_table(tb.CorticalCircuit), "## Protocols"]
    for protocol in map(load_protocol, list_protocols()):
        inputs = "".join(
            f" It accepts `--{option}`." for option in ("model", "data") if protocol.accepts_option(option)
        )
        yield (
            f"### {protocol.name}\n\nFor [this protocol](protocols/{protocol.name}.md), `--trials` is "
            f"{protocol.trials:,} by default and at most {protocol.max_trials:,}.{inputs}"
        )
        if defaults := getattr(protocol.module, "CORTICAL_DEFAULTS", {}):
            assignments = ", ".join(f"`{name}={_format_value(value)}`" for name, value in defaults.items())
            yield f"On the cortical circuit the defaults are {assignments}."
        if protocol.settings.model_fields:
            yield _format_settings_table(protocol.settings)


def format_api() -> Iterator[str]:
    """Yield the signature and summary of every public name, grouped by topic."""
    sections: dict[str, list[str]] = {title: [] for title in (*API_SECTIONS, CONSTANTS_SECTION)}
    for name in sorted(tb.__all__):
        if not inspect.ismodule(value := getattr(tb, name)):
            sections[_get_section_title(value)] += _format_entry(f"tb.{name}", value)
    modules = {f"tb.measures.{name}": getattr(tb.measures, name) for name in tb.measures.__all__}
    modules |= {"tb.plots": tb.plots, "tb.recordings": tb.recordings, "tb.mizraji": tb.mizraji}
    for title, module in modules.items():
        members = {name: getattr(module, name) for name in getattr(module, "__all__", ())} or {
            name: value for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        }
        sections[title] = [line for item in _select_public(members) for line in _format_entry(*item)]
    sections["tb.mizraji"].append("- Constants: " + ", ".join(f"`{key}`" for key in vars(tb.mizraji) if key.isupper()))
    for title, lines in sections.items():
        yield from [f"## {title}", "\n".join(lines)]


def _get_section_title(value: Any) -> str:
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return CONSTANTS_SECTION
    module = value.__module__.removeprefix("snn_tb.")
    return next(title for title, prefixes in API_SECTIONS.items() if module.startswith(prefixes))


def _select_public(members: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(name, value) for name, value in members.items() if not name.startswith("_")]


def _format_entry(name: str, value: Any) -> list[str]:
    """Return a list item for `value` and, if it is a class, a nested item for each method and property."""
    if isinstance(value, property | cached_property):
        return [f"- `{name}`: {_get_summary(value)}"]
    if not (inspect.isclass(value) or inspect.isroutine(value)):
        return [f"- `{name}`"]
    signature = f"`{name}{_format_signature(value)}`"
    lines = [f"- {signature if name.startswith('.') else f'**{signature}**'}: {_get_summary(value)}"]
    if inspect.isclass(value):
        for member_name, member in _select_public(vars(value)):
            if isinstance(member, property | cached_property | classmethod) or inspect.isfunction(member):
                lines += ["    " + line for line in _format_entry(f".{member_name}", getattr(value, member_name))]
    return lines


def _get_summary(value: Any) -> str:
    return " ".join((inspect.getdoc(value) or "").partition("\n\n")[0].split())


def _format_signature(value: Any) -> str:
    """Return the parameter list without annotations and `self`. A default that is not a literal becomes `...`."""
    if inspect.isclass(value) and issubclass(value, tb.Settings | Exception):
        return ""
    parameters = []
    for parameter in inspect.signature(value).parameters.values():
        is_literal = parameter.default is parameter.empty or type(parameter.default) in LITERAL_TYPES
        if parameter.name != "self":
            parameters.append(
                parameter.replace(annotation=parameter.empty, default=parameter.default if is_literal else ...)
            )
    return str(inspect.Signature(parameters)).replace("=Ellipsis", "=...")


def _format_parameter(parameter: Any) -> str:
    """Return the syntax of a command-line argument or option, such as `--set NAME=VALUE ...`."""
    if parameter.param_type_name == "argument":
        return parameter.name.upper() if parameter.required else f"[{parameter.name.upper()}]"
    option = parameter.opts[0]
    if parameter.is_flag:
        return option
    syntax = f"{option} {parameter.metavar or option.lstrip('-').replace('-', '_').upper()}"
    return f"{syntax} ..." if parameter.multiple else syntax


def _format_value(value: Any) -> str:
    """Return `value` as it is typed on the command line."""
    return ",".join(map(str, value)) if isinstance(value, tuple) else "" if value is None else str(value)


def _format_settings_table(settings: type[tb.Settings]) -> str:
    rows = [(row["name"], _format_value(row["default"]), row["bounds"], row["meaning"]) for row in settings.describe()]
    return _format_table(rows, ["setting", "default", "bounds", "meaning"])


def _format_table(rows: Iterable[Any], columns: list[str]) -> str:
    """Return a table whose first two columns are code. Help texts are trusted, so their code spans are not escaped."""
    table = format_markdown_table(pd.DataFrame(rows, columns=columns), code=columns[:2])
    return table.replace("&#96;", "`").replace("&gt;", ">").replace("&lt;=", "<=")
