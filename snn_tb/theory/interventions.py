"""Interventions on the network: a target, a time window, and the trials to which they apply."""

import numbers
import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from snn_tb._utils import validation
from snn_tb._utils.formatting import format_list
from snn_tb.errors import InputError, make_unknown_name_error

MAX_INTERVENTIONS = 64
MAX_TIME_MS = 1e7
LAST_STEP = 2**30
MAX_STRENGTH = 1000
"""The largest magnitude of an amplitude, a gain or a waveform's sample."""

_SLICE = re.compile(r"(\d{0,9}):(\d{0,9})(?::(0*[1-9]\d{0,8})?)?")
_PER_TRIAL_FIELDS = "start_ms", "stop_ms", "trials", "amplitude", "gain"


@dataclass(frozen=True, eq=False)
class Intervention:
    """The base class of `Stimulate`, `Silence` and `ScaleSynapses`. Invalid values raise `InputError`.

    Parameters
    ----------
    target
        The name of what it acts on.
    start_ms, stop_ms
        The window, from the trial's start: one time each, or one per trial. By default it is the whole trial. Times
        are rounded to the nearest time step.
    trials
        The trials to which it applies; by default all. Give a boolean mask, a slice or its text such as "1::2", or
        the probability with which each trial is selected. That selection depends only on the seed and the trial.
    required
        Whether an unknown target, or a window outside the trial, is an error. If false, a simulation ignores the
        unknown target and the part of the window that it does not have.
    """

    target: str
    _: KW_ONLY
    start_ms: Any = 0.0
    stop_ms: Any = None
    trials: Any = None
    required: bool = True

    def __post_init__(self) -> None:
        self._set_field("target", validation.validate_name(f"target of {type(self).__name__}", self.target))
        self._validate_range("start_ms", 0, MAX_TIME_MS)
        self._validate_range("stop_ms", 0, MAX_TIME_MS)
        self._set_field("trials", self._validate_trials())
        if not isinstance(self.required, bool):
            raise InputError(f"required of {self.title} must be true or false, not {self.required!r}.")
        count_trials([self])
        if self.stop_ms is not None and np.any(self.stop_ms <= self.start_ms):
            raise InputError(f"The window of {self.title} is {self._describe_window()}. stop_ms must exceed start_ms.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Intervention) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.title)

    @property
    def title(self) -> str:
        """The class and the target, as in "Silence('interneurons')"."""
        return f"{type(self).__name__}({self.target!r})"

    @property
    def strength(self) -> Any:
        """The amplitude, the gain minus 1, or 1 for `Silence`. At 0 the intervention has no effect."""
        return 1.0

    def to_dict(self) -> dict[str, Any]:
        """Convert the intervention to the form of a table in a TOML file.

        Returns
        -------
        dict[str, Any]
            The class's name under "type", and each argument that is not None, as JSON types.
        """
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arguments = {name: np.asarray(value).tolist() for name, value in values.items() if value is not None}
        return {"type": type(self).__name__} | arguments

    def format_description(self) -> str:
        """Describe the intervention in one line.

        Returns
        -------
        str
            The class, the target, the window and the other arguments. Values per trial are given as their range.
        """
        omitted = "type", "target", "start_ms", "stop_ms", "trials", "required"
        parts = [self._describe_window()]
        for name, value in self.to_dict().items():
            if name == "cells":
                parts.append(f"cells {format_list([*map(str, value)])}")
            elif name == "waveform":
                parts.append(f"a waveform of {len(value):,} samples")
            elif name not in omitted:
                parts.append(f"{name} = {_format_range(value)}")
        return f"{self.title}: {', '.join(parts)}"

    def compute_window_steps(self, dt_ms: float) -> tuple[Any, Any]:
        """Round the window to time steps.

        Parameters
        ----------
        dt_ms
            The time step.

        Returns
        -------
        start, stop : float or numpy.ndarray
            The first time step of the window, and the first after it. Without `stop_ms`, no trial reaches the latter.
        """
        stop = np.float64(LAST_STEP) if self.stop_ms is None else round_to_steps(self.stop_ms, dt_ms)
        return round_to_steps(self.start_ms, dt_ms), stop

    def _describe_window(self) -> str:
        end = "the end" if self.stop_ms is None else f"{_format_range(self.stop_ms)} ms"
        return f"from {_format_range(self.start_ms)} ms until {end}"

    def _set_field(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _validate_range(self, name: str, minimum: float, maximum: float) -> None:
        """Check the field `name`, and convert it to a float or an array. None passes if it is the field's default."""
        if getattr(self, name) is None and self.__dataclass_fields__[name].default is None:
            return
        dimensions, expected = (
            ([0, 1], "a number, or one per trial") if name in _PER_TRIAL_FIELDS else ([0], "a number")
        )
        if name == "waveform":
            dimensions, expected = [1], "a list of numbers"
        values = validation.validate_array(f"{name} of {self.title}", getattr(self, name), dimensions, expected)
        if (outside := values[(values < minimum) | (values > maximum)]).size:
            raise InputError(f"{name} of {self.title} must be from {minimum:g} to {maximum:g}, not {outside[0]:g}.")
        self._set_field(name, values if values.ndim else float(values))

    def _validate_trials(self) -> Any:
        """Return `trials` as None, a probability, the text of a slice, or a read-only mask."""
        trials = self.trials
        if isinstance(trials, slice):
            trials = ":".join("" if part is None else str(part) for part in (trials.start, trials.stop, trials.step))
        if trials is None or (isinstance(trials, str) and _SLICE.fullmatch(trials)):
            return trials
        if isinstance(trials, numbers.Real) and 0 <= float(trials) <= 1:
            return float(trials)
        if isinstance(trials, Iterable) and (items := list(trials)) and {*map(type, items)} <= {bool, np.bool}:
            mask = np.array(items)
            mask.flags.writeable = False
            return mask
        raise InputError(
            f"trials of {self.title} must be a boolean mask, a slice such as '1::2' without negative numbers, or a "
            f"probability from 0 to 1, not {self.trials!r:.60}."
        )

    def get_trial_slice(self) -> slice | None:
        """Return `trials` as a slice.

        Returns
        -------
        slice or None
            The slice, or None if `trials` has another form.
        """
        match = _SLICE.fullmatch(self.trials) if isinstance(self.trials, str) else None
        return match and slice(*(int(part) if part else None for part in match.groups()))


@dataclass(frozen=True, eq=False, kw_only=True)
class CellIntervention(Intervention):
    """An intervention on all cells of its target, on a `fraction` of them, or on those that `cells` lists."""

    fraction: float | None = None
    cells: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_range("fraction", 0, 1)
        if self.cells is not None:
            if self.fraction is not None:
                raise InputError(f"{self.title} has both fraction and cells. Give one of them.")
            self._set_field("cells", tuple(validation.validate_indices(f"cells of {self.title}", self.cells).tolist()))

    def select_cells(self, cell_count: int) -> np.ndarray:
        """Select among the cells of the target.

        Parameters
        ----------
        cell_count
            The number of cells that the target has.

        Returns
        -------
        numpy.ndarray
            A boolean mask. A fraction is rounded to whole cells, which are evenly spaced.

        Raises
        ------
        InputError
            If a number in `cells` is too large, or a positive `fraction` is rounded to no cell.
        """
        if self.cells is not None:
            selected = validation.validate_indices(f"cells of {self.title}", self.cells, cell_count)
        else:
            count = cell_count if self.fraction is None else int(self.fraction * cell_count + 0.5)
            if self.fraction and not count:
                raise InputError(
                    f"fraction = {self.fraction:g} of {self.title} selects none of its {cell_count} cells. Raise it."
                )
            selected = (2 * np.arange(count) + 1) * cell_count // max(2 * count, 1)
        return np.isin(np.arange(cell_count), selected)


@dataclass(frozen=True, eq=False)
class Stimulate(CellIntervention):
    """Add an input to cells: a constant, a pulse train or a waveform.

    Parameters
    ----------
    target
        An index label, or the name of a population.
    amplitude
        The input: one value, or one per trial. For an index it is in nats, and is added to logit / temperature. The
        manual gives the unit for each population.
    start_ms, stop_ms, trials, required
        As for `Intervention`.
    fraction, cells
        A fraction of the target's cells, or their numbers within the target. By default, all cells.
    frequency_hz
        The rate of pulses. The first starts with the window.
    pulse_ms
        The width of each pulse. With a `waveform`, it defaults to the whole period.
    waveform
        Factors on `amplitude`, which are held for equal parts of each pulse, or of the window if there are no pulses.
    """

    amplitude: ArrayLike
    _: KW_ONLY
    frequency_hz: float | None = None
    pulse_ms: float | None = None
    waveform: Any = None

    def __post_init__(self) -> None:
        self._validate_range("amplitude", -MAX_STRENGTH, MAX_STRENGTH)
        super().__post_init__()
        self._validate_range("waveform", -MAX_STRENGTH, MAX_STRENGTH)
        self._validate_range("frequency_hz", 1000 / MAX_TIME_MS, 1e5)
        self._validate_range("pulse_ms", 0, 1000 / (self.frequency_hz or 1000 / MAX_TIME_MS))
        if self.frequency_hz is None and self.pulse_ms is not None:
            raise InputError(f"{self.title} has pulse_ms, and needs frequency_hz too.")
        if self.frequency_hz is not None and self.pulse_ms is None and self.waveform is None:
            raise InputError(f"{self.title} has frequency_hz, and needs pulse_ms or a waveform too.")
        if self.waveform is not None and self.frequency_hz is None and self.stop_ms is None:
            raise InputError(f"The waveform of {self.title} has no duration. Give stop_ms or frequency_hz.")

    @property
    def strength(self) -> Any:
        """The amplitude."""
        return self.amplitude


@dataclass(frozen=True, eq=False)
class Silence(CellIntervention):
    """Suppress the spikes of cells.

    Parameters
    ----------
    target
        An index label, or the name of a population.
    start_ms, stop_ms, trials, required
        As for `Intervention`.
    fraction, cells
        A fraction of the target's cells, or their numbers within the target. By default, all cells.
    """


@dataclass(frozen=True, eq=False)
class ScaleSynapses(Intervention):
    """Multiply the strength of synapses.

    Parameters
    ----------
    target
        A projection such as "top_down" or "interneurons -> index", or a receptor class such as "GABA_A".
    gain
        The non-negative factor: one value, or one per trial. 0 blocks the synapses.
    start_ms, stop_ms, trials, required
        As for `Intervention`.
    """

    gain: ArrayLike

    def __post_init__(self) -> None:
        self._validate_range("gain", 0, MAX_STRENGTH)
        super().__post_init__()

    @property
    def strength(self) -> Any:
        """The gain minus 1."""
        return np.subtract(self.gain, 1)


INTERVENTION_TYPES = {cls.__name__: cls for cls in (Stimulate, Silence, ScaleSynapses)}


def create_intervention(table: Mapping[str, Any]) -> Intervention:
    """Return the intervention that `table` describes. This is the inverse of `Intervention.to_dict`."""
    arguments = dict(table)
    if (name := str(arguments.pop("type", ""))) not in INTERVENTION_TYPES:
        raise make_unknown_name_error("type of intervention", name, INTERVENTION_TYPES)
    defaults = {field.name: field.default for field in fields(INTERVENTION_TYPES[name])}
    if unknown_names := arguments.keys() - defaults.keys():
        raise make_unknown_name_error(f"argument of {name}", min(unknown_names), defaults)
    if missing_names := [key for key, default in defaults.items() if default is MISSING and key not in arguments]:
        raise InputError(f"{name} needs {' and '.join(missing_names)}.")
    return INTERVENTION_TYPES[name](**arguments)


def validate_interventions(interventions: Intervention | Iterable[Intervention] | None) -> tuple[Intervention, ...]:
    """Return `interventions` as a tuple. Raise `InputError` if an element has another type, or there are too many."""
    if interventions is None:
        return ()
    is_list = isinstance(interventions, Iterable) and not isinstance(interventions, str | Mapping)
    items: tuple[Any, ...] = tuple(interventions) if is_list else (interventions,)  # type: ignore[arg-type]
    for number, item in enumerate(items):
        if not isinstance(item, tuple(INTERVENTION_TYPES.values())):
            raise InputError(f"Intervention {number} is {item!r:.80}, not one of {', '.join(INTERVENTION_TYPES)}.")
    if len(items) > MAX_INTERVENTIONS:
        raise InputError(
            f"There are {len(items):,} interventions, and the limit is {MAX_INTERVENTIONS}. Join them with a pulse "
            "train, a waveform, or values per trial."
        )
    return items


def count_trials(interventions: Iterable[Intervention], trial_count: int | None = None) -> int | None:
    """Return `trial_count`, or else the length of the arguments with a value per trial. All lengths must agree."""
    for intervention in interventions:
        for name in _PER_TRIAL_FIELDS:
            if isinstance(values := getattr(intervention, name, None), np.ndarray):
                trial_count = len(values) if trial_count is None else trial_count
                if len(values) != trial_count:
                    raise InputError(
                        f"{name} of {intervention.title} has {len(values):,} values, but there are {trial_count:,} "
                        "trials. Give one per trial."
                    )
    return trial_count


def round_to_steps(time_ms: Any, dt_ms: float) -> Any:
    """Return the nearest whole number of time steps, as a float."""
    return np.floor(time_ms / dt_ms + 0.5)


def _format_range(values: Any) -> str:
    return " to ".join(dict.fromkeys(f"{value:g}" for value in (np.min(values), np.max(values))))
