"""The free parameters of a fit, and their coordinates in the unit cube."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

SIGNIFICANT_DIGITS = 5
"""The precision of a reported estimate."""


class Parameter(NamedTuple):
    """A free parameter. If it varies by condition, it applies only to the trials where `column` has `level`."""

    name: str
    low: float
    high: float
    is_integer: bool = False
    column: str = ""
    level: str = ""

    @property
    def label(self) -> str:
        """The name in summaries, such as "gain" or "gain[conflict=high]"."""
        return f"{self.name}[{self.column}={self.level}]" if self.column else self.name

    def applies_to(self, factors: pd.DataFrame) -> bool:
        """Return whether some row of `factors` has this parameter's level."""
        return not self.column or bool((factors[self.column] == self.level).any())

    def to_value(self, coordinate: float) -> float:
        """Convert a coordinate from 0 to 1 to a value within the bounds."""
        value = min(max(self.low + float(coordinate) * (self.high - self.low), self.low), self.high)
        return round(value) if self.is_integer else float(value)

    def to_rounded_value(self, coordinate: float) -> float:
        """Return `to_value` with `SIGNIFICANT_DIGITS`."""
        value = self.to_value(coordinate)
        return (
            value if self.is_integer else float(np.clip(float(f"{value:.{SIGNIFICANT_DIGITS}g}"), self.low, self.high))
        )


@dataclass(frozen=True)
class ParameterSpace:
    """The free parameters of a model. A *point* has a coordinate from 0 to 1 for each of them."""

    parameters: tuple[Parameter, ...]

    def __len__(self) -> int:
        return len(self.parameters)

    @cached_property
    def is_continuous(self) -> np.ndarray:
        """The mask of the coordinates that have a gradient."""
        return np.array([not parameter.is_integer for parameter in self.parameters], bool)

    @cached_property
    def widths(self) -> np.ndarray:
        """The distance between the bounds of each parameter."""
        return np.array([parameter.high - parameter.low for parameter in self.parameters], float)

    @property
    def columns(self) -> list[str]:
        """The columns by whose levels some parameter varies."""
        return [*dict.fromkeys(parameter.column for parameter in self.parameters if parameter.column)]

    def to_values(self, point: np.ndarray, levels: Mapping[str, str]) -> dict[str, float]:
        """Return the parameters by name for the trials that have these `levels` in `columns`."""
        return {
            parameter.name: parameter.to_value(coordinate)
            for parameter, coordinate in zip(self.parameters, point, strict=True)
            if not parameter.column or levels[parameter.column] == parameter.level
        }

    def to_labelled_values(self, point: np.ndarray) -> dict[str, float]:
        """Return the rounded value of each parameter by its label."""
        return {item.label: item.to_rounded_value(value) for item, value in zip(self.parameters, point, strict=True)}

    def to_point(self, values: Mapping[str, Any]) -> np.ndarray:
        """Return the point nearest to `values`, which are keyed by label or name. A missing value is mid-range."""
        numbers = np.array([values.get(item.label, values.get(item.name)) for item in self.parameters], float)
        coordinates = (numbers - [parameter.low for parameter in self.parameters]) / self.widths
        return self.round_integers(np.nan_to_num(coordinates, nan=0.5).clip(0, 1))

    def round_integers(self, points: np.ndarray) -> np.ndarray:
        """Move the coordinates of integer parameters to the nearest integer value."""
        return np.where(self.is_continuous, points, np.round(points * self.widths) / self.widths)

    def sample_points(self, count: int, seed: int, margin: float = 0) -> np.ndarray:
        """Return a Latin hypercube sample whose continuous coordinates lie from `margin` to 1 − `margin`."""
        generator = np.random.default_rng(seed)  # Importing scipy.stats.qmc takes longer than a small fit.
        points = (generator.random((count, len(self))).argsort(axis=0) + generator.random((count, len(self)))) / count
        integers = np.floor(points * (self.widths + 1)) / self.widths
        return np.where(self.is_continuous, margin + (1 - 2 * margin) * points, integers)

    def list_neighbours(self, point: np.ndarray) -> list[np.ndarray]:
        """Return the points within the bounds that differ from `point` by 1 in one integer parameter."""
        steps = np.diag(1 / self.widths)[~self.is_continuous]
        points = self.round_integers(point + np.concatenate([steps, -steps]))
        return [row for row in points if row.min() >= 0 and row.max() <= 1]

    def get_integers(self, point: np.ndarray) -> tuple[int, ...]:
        """Return a hashable key of the integer coordinates."""
        return tuple(np.round(point * self.widths)[~self.is_continuous].astype(int).tolist())
