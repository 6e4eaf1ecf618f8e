"""Validates the options `bounds`, `vary` and `baseline`, and creates the models that they describe."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from snn_tb._utils.settings import Settings
from snn_tb._utils.storage import PathLike
from snn_tb.errors import InputError, make_unknown_name_error
from snn_tb.experiments.experiment import Experiment, get_command_options
from snn_tb.experiments.fitting.compare import get_paradigm
from snn_tb.experiments.fitting.models import OWN_MODEL, FitModel
from snn_tb.experiments.fitting.parameters import Parameter, ParameterSpace
from snn_tb.experiments.fitting.trials import Trials

MAX_LEVEL_COUNT = 32

type Bounds = Mapping[str, tuple[float, float]]


def parse_bounds(bounds: Mapping[str, Any] | None) -> dict[str, tuple[float, float]]:
    """Convert each value, which is a pair or the text "LOW,HIGH", to two increasing finite numbers."""
    pairs = {}
    for name, value in (bounds or {}).items():
        try:
            low, high = map(float, value.split(",") if isinstance(value, str) else value)
        except (TypeError, ValueError):
            raise InputError(f"--bounds {name} needs two numbers LOW,HIGH, but got {value!r}.") from None
        if not -math.inf < low < high < math.inf:
            raise InputError(
                f"--bounds {name}={low:g},{high:g} needs finite numbers with LOW < HIGH. To fix a value, use --set."
            )
        pairs[name] = low, high
    return pairs


def select_options[T](options: Mapping[str, T], model_name: str, rival_names: Sequence[str]) -> dict[str, T]:
    """Return the entries for one model. The key "ddm.drift" belongs to the rival "ddm", and "gain" to the own model."""
    selected = {}
    for key, value in options.items():
        prefix, separator, name = key.rpartition(".")
        if separator and prefix not in rival_names:
            raise InputError(f"{key!r} names a parameter of the rival {prefix!r}, which no --baseline selects.")
        if (prefix or OWN_MODEL) == model_name:
            selected[name] = value
    return selected


def create_own_model(
    protocol: PathLike, experiment: Experiment, settings: Settings, fixed_names: Sequence[str], bounds: Bounds
) -> FitModel:
    """Create the protocol's own model, whose free parameters are the declared ones and those in `bounds`.

    A circuit parameter in `bounds` selects least squares on the spiking network.
    """
    values = settings.model_dump(exclude_unset=True)
    model = FitModel(protocol, OWN_MODEL, experiment.quiet, values, ParameterSpace(()))
    paradigm, name = get_paradigm(model.definition), model.definition.name
    setting_fields = type(settings).model_fields
    fields = {**type(experiment.circuit).model_fields, **setting_fields}
    for key in bounds:
        if key not in fields:
            raise make_unknown_name_error("parameter for --bounds", key, fields)
        if key in fixed_names:
            raise InputError(f"{key!r} has both --set and --bounds. Give --set to fix it, or --bounds to fit it.")
    circuit_names = [key for key in bounds if key not in setting_fields]
    likelihood = None if circuit_names else paradigm.get_likelihood(experiment.is_cortical)
    declared = likelihood.bounds if likelihood else paradigm.bounds
    if paradigm.behave is None or not (declared or bounds):
        raise InputError(f"Protocol {name!r} has no settings to fit. Use `snn-tb compare` on a run of it.")
    if circuit_names and not experiment.spiking:
        raise InputError(f"The circuit parameter {circuit_names[0]!r} has no effect on --backend exact. Use cpu.")
    if experiment.is_cortical and not likelihood:
        if not bounds:
            raise InputError(
                f"Protocol {name!r} has no likelihood for the cortical circuit, and the exact model does not predict "
                "the cortical circuit's response times. Name the parameters to fit by simulation with --bounds."
            )
        declared = {}  # They are declared for the clocked circuit.
    if not likelihood:
        needs_spikes = bool(circuit_names) or experiment.is_cortical
        model = replace(model, search_backend=experiment.backend if needs_spikes else "exact")
    free_bounds = {key: pair for key, pair in {**declared, **bounds}.items() if key not in fixed_names}
    if not free_bounds:
        raise InputError(f"All of {', '.join(declared)} are held fixed. To fit one, omit it from --set.")
    parameters = []
    for key, pair in free_bounds.items():
        if fields[key].annotation not in (int, float, float | None, int | None):
            raise InputError(f"Setting {key!r} is not a number, so it cannot be fitted. Choose its value with --set.")
        parameters.append(_create_parameter(key, pair, fields[key].annotation in (int, int | None)))
    for parameter in (parameter for parameter in parameters if parameter.name in bounds):
        for value in parameter.low, parameter.high:
            model.apply_values(experiment, {parameter.name: value})
    return replace(model, space=ParameterSpace(tuple(parameters)))


def create_rival_model(own_model: FitModel, name: str, bounds: Bounds) -> FitModel:
    """Create the rival `name` of the paradigm of `own_model`."""
    declared = own_model.paradigm.rivals[name].bounds
    if unknown_names := [key for key in bounds if key not in declared]:
        raise make_unknown_name_error(f"parameter of {name}", unknown_names[0], declared)
    parameters = [
        _create_parameter(key, bounds.get(key, pair), all(isinstance(bound, int) for bound in pair))
        for key, pair in declared.items()
    ]
    return replace(own_model, name=name, space=ParameterSpace(tuple(parameters)), search_backend=None)


def expand_parameters(model: FitModel, vary: Mapping[str, str], trials: Trials) -> FitModel:
    """Replace each parameter in `vary` or the paradigm's `vary` by one for each level of its column in `trials`."""
    names, parameters = [parameter.name for parameter in model.space.parameters], []
    if unknown_names := [name for name in vary if name not in names]:
        raise make_unknown_name_error("free parameter for --vary", unknown_names[0], names)
    vary = {name: column for name, column in model.paradigm.vary.items() if column in trials.observations} | dict(vary)
    for parameter in model.space.parameters:
        if (column := vary.get(parameter.name)) is None:
            parameters.append(parameter)
            continue
        levels = sort_levels(trials.factors[column].unique())
        if len(levels) > MAX_LEVEL_COUNT:
            raise InputError(
                f"--vary {parameter.name}={column} has {len(levels):,} levels, and the limit is {MAX_LEVEL_COUNT}. "
                "Bin the column, or fit each level separately with --by."
            )
        parameters += [parameter._replace(column=column, level=level) for level in levels]
    return replace(model, space=ParameterSpace(tuple(parameters)))


def get_fit_command_options(experiment: Experiment, settings: Settings, fixed_names: Sequence[str]) -> dict[str, Any]:
    """Return the options that repeat a fit. "set" has every fixed setting, even at its default, and no free one."""
    options = get_command_options(experiment, settings, {})
    circuit_values = {name: value for name, value in options["set"].items() if name not in type(settings).model_fields}
    return options | {"set": settings.model_dump(include={*fixed_names}) | circuit_values}


def sort_levels(levels: Any) -> list[str]:
    """Sort texts by their numeric value if all are numbers, and otherwise alphabetically."""
    try:
        return sorted(levels, key=float)
    except ValueError:
        return sorted(levels)


def _create_parameter(name: str, bounds: tuple[float, float], is_integer: bool) -> Parameter:
    low, high = bounds
    if is_integer and (low % 1 or high % 1):
        raise InputError(f"{name!r} is an integer, so its bounds must be integers and not {low:g},{high:g}.")
    return Parameter(name, int(low), int(high), True) if is_integer else Parameter(name, float(low), float(high))
