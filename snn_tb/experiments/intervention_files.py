"""Reads a protocol's interventions from a file, and applies the settings that change their arguments."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from snn_tb.data.run import Run
from snn_tb.errors import InputError
from snn_tb.io.loading import load
from snn_tb.theory.interventions import Intervention, create_intervention, validate_interventions

type InterventionsLike = Iterable[Intervention] | str | PathLike[str] | None

SETTING_PREFIX = "interventions."
GIVEN_COUNT = "given_intervention_count"
"""The entry of `Run.parameters` that counts the interventions which were given to a protocol. Its own follow them."""
TEXT_ARGUMENTS = "type", "target"
LIST_ARGUMENTS = "cells", "waveform"

_SETTING = re.compile(rf"{re.escape(SETTING_PREFIX)}([0-9]{{1,9}})\.(\w+)")


def load_interventions(source: InterventionsLike, overrides: Mapping[str, Any]) -> tuple[Intervention, ...]:
    """Return the interventions that `source` lists, or those of a TOML file or saved run, with `overrides` applied."""
    interventions = _read_file(Path(source)) if isinstance(source, str | PathLike) else validate_interventions(source)
    return _apply_overrides(interventions, overrides)


def _read_file(path: Path) -> tuple[Intervention, ...]:
    if path.is_dir() or path.suffix == ".nc":
        run = load(path)
        interventions = run.interventions[: run.parameters.get(GIVEN_COUNT)] if isinstance(run, Run) else ()
    elif path.is_file():
        try:
            interventions = _parse_document(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError, InputError) as error:
            raise InputError(f"In {path}: {error}") from None
    else:
        raise InputError(f"There is no file of interventions {path}.")
    if not interventions:
        raise InputError(f"{path} has no intervention. Give a TOML file with an [[interventions]] table for each.")
    return interventions


def _parse_document(document: dict[str, Any]) -> tuple[Intervention, ...]:
    tables = document.pop("interventions", [])
    if document or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        name = next(iter(document), "interventions")
        raise InputError(f"{name!r} is not valid here. Start each intervention with the line [[interventions]].")
    return validate_interventions(map(create_intervention, tables))


def split_settings(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings of the protocol and the circuit, and those named as "interventions.0.amplitude" is."""
    overrides = {name: value for name, value in settings.items() if name.startswith(SETTING_PREFIX)}
    return {name: value for name, value in settings.items() if name not in overrides}, overrides


def parse_setting_name(name: str, intervention_count: int) -> tuple[int, str]:
    """Return the number of the intervention and the argument that the setting `name` stands for."""
    if not (match := _SETTING.fullmatch(name)):
        raise InputError(f"Setting {name!r} must name an intervention and an argument, as in interventions.0.stop_ms.")
    if int(match[1]) >= intervention_count:
        raise InputError(
            f"Setting {name!r} needs at least {int(match[1]) + 1} interventions, numbered from 0, but "
            f"{intervention_count} were given. Add them with --interventions."
        )
    return int(match[1]), match[2]


def _apply_overrides(interventions: tuple[Intervention, ...], overrides: Mapping[str, Any]) -> tuple[Intervention, ...]:
    """Return `interventions` with the arguments that `overrides` names replaced. Text is converted as for `--set`."""
    if not overrides:
        return interventions
    tables = [intervention.to_dict() for intervention in interventions]
    for name, value in overrides.items():
        number, argument = parse_setting_name(name, len(tables))
        tables[number][argument] = _parse_value(argument, value)
    return tuple(map(create_intervention, tables))


def _parse_value(argument: str, value: Any) -> Any:
    """Parse text as a TOML value if it is one. The intervention validates the result."""
    if isinstance(value, str) and argument not in TEXT_ARGUMENTS:
        with suppress(ValueError):
            is_list = argument in LIST_ARGUMENTS or "," in value
            return tomllib.loads(f"value = [{value.lower()}]")["value"] if is_list else _parse_scalar(value)
    return value


def _parse_scalar(text: str) -> bool | float:
    return text.lower() == "true" if text.lower() in ("true", "false") else float(text)
