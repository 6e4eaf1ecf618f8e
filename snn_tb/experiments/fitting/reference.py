"""The measures of experimental data, with their bootstrap confidence intervals and split-half differences."""

import json
from collections.abc import Iterable
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from snn_tb.errors import InputError
from snn_tb.experiments.fitting.paradigm import Curves, DataCounts, Paradigm, select_values
from snn_tb.experiments.fitting.resampling import Resampler

BOOTSTRAP_SAMPLE_COUNT, SPLIT_COUNT = 200, 20
"""The numbers of bootstrap samples and of random splits into halves."""


class Reference(NamedTuple):
    """One measure of one data set.

    Attributes
    ----------
    name
        The name of the measure.
    source
        The citation or file name of the data set.
    points
        A row per condition, with the value `data` and its 95 % confidence interval from `low` to `high`.
    halves
        A row per condition and a column per split, with the difference between the two halves of the data.
    counts
        The numbers of subjects and excluded trials.
    """

    name: str
    source: str
    points: pd.DataFrame
    halves: pd.DataFrame
    counts: DataCounts

    def to_dict(self) -> dict[str, Any]:
        """Serialise to the JSON format of `load_published_references`, with four significant digits."""
        return {
            "name": self.name,
            "source": self.source,
            "counts": self.counts._asdict(),
            "levels": list(self.points.index.names),
            "conditions": self.points.index.to_frame().to_numpy(object).tolist(),
            **{name: _round_values(getattr(self, name)) for name in ("points", "halves")},
        }


def compute_references(
    paradigm: Paradigm,
    observations: pd.DataFrame,
    counts: DataCounts,
    source: str,
    seed: int = 0,
    by_subject: bool = True,
) -> list[Reference]:
    """Compute a `Reference` for each curve of `Paradigm.compute_curves` that has a value for `observations`."""
    resampler, references = Resampler(observations, by_subject), []
    samples = [*map(paradigm.compute_curves, resampler.iter_bootstrap_samples(BOOTSTRAP_SAMPLE_COUNT, seed))]
    curve_pairs = [[*map(paradigm.compute_curves, pair)] for pair in resampler.iter_halves(SPLIT_COUNT, seed)]
    for name, curve in paradigm.compute_curves(observations).items():
        if len(conditions := (curve := curve.dropna()).index):
            draws = pd.DataFrame(np.column_stack([select_values(row, name, conditions) for row in samples]), conditions)
            points = pd.DataFrame({"data": curve, "low": draws.quantile(0.025, 1), "high": draws.quantile(0.975, 1)})
            halves = pd.DataFrame(np.column_stack(subtract_curves(curve_pairs, name, conditions)), conditions)
            references.append(Reference(name, source, points, halves, counts))
    return references


def load_published_references(protocol: str) -> list[Reference]:
    """Load the summaries of public data that ship with a built-in protocol. Raise `InputError` if there are none."""
    file = resources.files("snn_tb.protocols") / "published" / f"{protocol}.json"
    if not file.is_file():
        raise InputError(f"No published summaries ship with protocol {protocol!r}. Give a DATA file to compare with.")
    references = []
    for entry in json.loads(file.read_text(encoding="utf-8")):
        conditions = pd.DataFrame(entry["conditions"], columns=range(len(entry["levels"])))
        index = conditions.set_index([*conditions]).index.set_names(entry["levels"])
        points = pd.DataFrame(entry["points"], index, ["data", "low", "high"], float)
        halves = pd.DataFrame(entry["halves"], index, dtype=float)
        references.append(Reference(entry["name"], entry["source"], points, halves, DataCounts(**entry["counts"])))
    return references


def subtract_curves(pairs: Iterable[list[Curves]], name: str, conditions: pd.Index) -> list[np.ndarray]:
    """Return the difference of the measure `name` within each of `pairs`, at `conditions`."""
    return [select_values(first, name, conditions) - select_values(second, name, conditions) for first, second in pairs]


def compute_rms(differences: Any) -> float:
    """Return the root mean square of the finite `differences`, or NaN if there are none."""
    values = np.asarray(differences, float)
    values = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(values**2))) if len(values) else np.nan


def _round_values(table: pd.DataFrame) -> list[list[float | None]]:
    return [[float(f"{value:.4g}") if np.isfinite(value) else None for value in row] for row in table.to_numpy(float)]
