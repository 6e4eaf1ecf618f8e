"""The baselines that apply to every paradigm: a regression per curve, and a file of the user's own predictions."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from snn_tb._utils.storage import PathLike
from snn_tb.errors import InputError, make_unknown_name_error
from snn_tb.experiments.fitting.compare import format_conditions
from snn_tb.experiments.fitting.models import OWN_MODEL
from snn_tb.experiments.fitting.paradigm import Curves, Paradigm
from snn_tb.io.tables.source import Source
from snn_tb.plots.series import group_rows, is_numeric

REGRESSION, REGRESSION_LABEL = "regression", "Quadratic regression per curve"
REGRESSION_DEGREE = 2


def resolve_baselines(paradigm: Paradigm, baselines: Sequence[PathLike]) -> dict[str, Path | None]:
    """Return the path of each baseline that is a file, and None for the others, by name. A file's name is its stem."""
    paths: dict[str, Path | None] = {}
    built_in_names = [*paradigm.rivals, REGRESSION]
    for baseline in dict.fromkeys(baselines):
        if baseline in built_in_names:
            paths[str(baseline)] = None
        elif not (path := Path(baseline)).is_file():
            raise make_unknown_name_error(
                "baseline of this protocol, or file of predictions,", str(baseline), built_in_names
            )
        elif (name := path.name.partition(".")[0] or path.name) in (*paths, *built_in_names, OWN_MODEL):
            raise InputError(f"The baseline {path} would be named {name!r}, like another model. Rename the file.")
        else:
            paths[name] = path
    return paths


def predict_by_regression(train: Curves, conditions: Mapping[str, pd.Index] | None = None) -> Curves:
    """Fit a quadratic to each series of each curve, and evaluate it at `conditions`, by default those of `train`.

    The degree is lower if a series has fewer than three points. Conditions that are categories keep their own values.
    """
    predictions = {}
    for name, curve in train.items():
        index = (conditions or {}).get(name, curve.index)
        predictions[name] = curve.reindex(index).astype(float)
        if is_numeric(index.get_level_values(-1)):
            training_series = dict(group_rows(curve.dropna().to_frame("value"), index.nlevels - 1))
            for label, rows in group_rows(pd.DataFrame({"row": range(len(index))}, index), index.nlevels - 1):
                if len(points := training_series.get(label, pd.DataFrame())):
                    degree = min(REGRESSION_DEGREE, len(points) - 1)
                    coefficients = np.polyfit(_get_x(points), points["value"].to_numpy(float), degree)
                    predictions[name].iloc[rows["row"]] = np.polyval(coefficients, _get_x(rows))
    return predictions


def count_regression_parameters(curve: pd.Series) -> int:
    """Return the number of coefficients that `predict_by_regression` fits to one curve."""
    sizes = [len(rows) for _, rows in group_rows(curve.dropna().to_frame(), curve.index.nlevels - 1)]
    return sum(
        min(size, REGRESSION_DEGREE + 1) if is_numeric(curve.index.get_level_values(-1)) else size for size in sizes
    )


def read_predictions(paradigm: Paradigm, path: Path, data: Curves) -> Curves:
    """Read a user's predictions for the conditions of the curves `data`.

    The file is either a table with the columns `measure`, `condition` and `prediction`, or simulated trials in a
    layout that the paradigm reads.
    """
    source = Source(path)
    if path.suffix.lower() == ".mat" or not source.find_header(["measure", "condition"]):
        return paradigm.curves(paradigm.read_data(source)[0])
    table = source.table(["prediction"], ["measure", "condition"], synonyms={"prediction": "model|value"}).dropna()
    if table.empty:
        raise InputError(f"{path} has no row with a measure, a condition and a prediction. Add one.")
    labels = {name: [*map(_normalize_condition, format_conditions(curve.index))] for name, curve in data.items()}
    values: dict[str, dict[tuple[float | str, ...], float]] = {name: {} for name in data}
    for line, prediction, name, condition in table[["prediction", "measure", "condition"]].itertuples():
        if name not in paradigm.measures:
            raise make_unknown_name_error(f"measure in line {line} of {path}:", name, paradigm.measures)
        if (key := _normalize_condition(condition)) in values.setdefault(name, {}):
            raise InputError(f"Line {line} of {path} repeats {name!r} at {condition!r}. Keep one prediction.")
        values[name][key] = prediction
    curves = {}
    for name, curve in ((name, curve) for name, curve in data.items() if values[name]):
        curves[name] = pd.Series([values[name].get(key) for key in labels[name]], curve.index, float)
        if (is_missing := curves[name].isna() & curve.notna()).any():
            condition = format_conditions(curve.index[is_missing])[0]
            raise InputError(f"{path} has no prediction of {name!r} at the condition {condition!r}. Add that row.")
    return curves


def _get_x(rows: pd.DataFrame) -> np.ndarray:
    return rows.index.get_level_values(-1).to_numpy(float)


def _normalize_condition(text: str) -> tuple[float | str, ...]:
    """Split a condition into its levels, so that "first,50" equals "first, 50.0"."""
    levels = [level.strip() for level in text.split(",")]
    numbers = pd.to_numeric(pd.Series(levels), errors="coerce").round(9)
    return tuple(level if np.isnan(number) else number for level, number in zip(levels, numbers, strict=True))
