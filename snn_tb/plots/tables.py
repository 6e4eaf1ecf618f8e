"""The conversion of a summary's nested values into labelled tables of text."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from snn_tb._utils import formatting
from snn_tb._utils.formatting import TextTable, format_column_label, format_number, has_estimate

RUN_KEYS = ("trials", "seed", "backend", "representation", "representation_cells")
NON_RESULT_KEYS = {*formatting.METADATA_KEYS, *formatting.KEY_LABELS, *RUN_KEYS}
"""Keys that the report shows outside its section "Results", or not at all."""
COMPARISON_KEYS = {
    *("measures", "fitted", "fitted_by_split", "splits", "held_out", "method", "parameters"),
    *("warnings", "log_likelihood", "models", "ks_distance", "dataset_count", "trials_per_dataset"),
}
"""The keys of `compare`, `fit` and `recover` that have their own tables."""
POINT_COLUMNS = ["condition", "model", "model_margin", "data", "low", "high", "model_n"]
MAX_COLUMNS = 6

type KeyPath = tuple[str, ...]


class SummaryTables:
    """The tables of a report.

    Parameters
    ----------
    summary
        A result's summary. Its entry "meanings" gives the label of a key, and of a nested key as "outer.inner".
    sampler_label
        The header of the columns with the run's sampled values.

    Attributes
    ----------
    measures
        The scored measures if `summary` is that of `compare` or `fit`, and otherwise an empty list.
    is_recovery
        Whether `summary` is that of `recover`.
    """

    def __init__(self, summary: Mapping[str, Any], sampler_label: str) -> None:
        self.summary, self.labels = formatting.normalize_summary(summary), summary.get("meanings", {})
        self.role_labels = {"sampled": sampler_label, "exact": "Exact", "formula": "Formula", "observed": "Data"}
        measures = self.summary.get("measures")
        self.measures: list[dict[str, Any]] = measures if formatting.is_measure_list(measures) else []
        self.is_recovery = summary.keys() >= {"dataset_count", "trials_per_dataset", "parameters"}

    def create_result_tables(self) -> list[TextTable]:
        """Tabulate the protocol's results: scalars paired with the exact model, other scalars, and nested values."""
        excluded_keys = NON_RESULT_KEYS | COMPARISON_KEYS if self.measures or self.is_recovery else NON_RESULT_KEYS
        results = _pair_with_exact({key: value for key, value in self.summary.items() if key not in excluded_keys})
        pairs_by_headers, scalar_rows, tables = dict[tuple[str, ...], list[list[str]]](), [], list[TextTable]()
        for key, value in results.items():
            if _is_pair(value) and not isinstance(value["sampled"], dict):
                roles = [role for role in ("sampled", "exact", "n") if role in value]
                headers = "", *(self._get_header(key, role, value[role]) for role in roles)
                row = [self.get_label(key), *format_row([value[role] for role in roles])]
                pairs_by_headers.setdefault(headers, []).append(row)
            elif isinstance(value, dict) or _is_record_list(value):
                tables += self._iter_tables(key, value)
            elif value != []:
                scalar_rows.append([self.get_label(key), _format_scalar(value)])
        pair_tables = [TextTable("", rows, headers) for headers, rows in pairs_by_headers.items()]
        return [table for table in (*pair_tables, TextTable("", scalar_rows), *tables) if table.rows]

    def iter_condition_tables(self) -> Iterator[TextTable]:
        """Yield a table per measure, with the model and the data in each condition."""
        columns = "Condition", f"{self.role_labels['sampled']} (95 % CI)", "n", "Data", "95 % CI"
        for measure in (measure for measure in self.measures if "points" in measure):
            points = pd.DataFrame(measure["points"], columns=POINT_COLUMNS, dtype=object)
            texts = _format_rows(points.drop(columns="model_n").to_numpy())
            rows = [
                [condition, f"{model} ± {margin}", _format_scalar(count), data, f"{low} to {high}"]
                for (condition, model, margin, data, low, high), count in zip(texts, points["model_n"], strict=True)
            ]
            yield TextTable(f"{self.get_label(measure['name'])}. {measure['source']}", rows, columns)

    def get_label(self, key: str) -> str:
        """Return the summary's label for `key`, or else a label derived from `key`."""
        return self.labels.get(key) or format_column_label(key)

    def _iter_tables(self, key: str, value: Any, outer_key: str = "") -> Iterator[TextTable]:
        prefix = f"{self.get_label(outer_key)}: " if outer_key and key not in self.labels else ""
        title = prefix + self.get_label(key)
        if _is_record_list(value):
            records = pd.DataFrame(value, dtype=object)
            headers = [self._get_header(key, name, column.tolist()) for name, column in records.items()]
            yield TextTable(title, _format_rows(records.to_numpy()), headers)
        elif not _is_pair(value) and all(map(_is_pair, value.values())):
            if all(isinstance(pair["sampled"], dict) for pair in value.values()):
                for inner_key, pair in value.items():
                    yield from self._iter_tables(inner_key, pair, key)
            else:
                roles = dict.fromkeys(role for pair in value.values() for role in pair)
                transposed = {role: {name: pair.get(role) for name, pair in value.items()} for role in roles}
                yield self._create_column_table(title, key, transposed)
        elif len(value) <= MAX_COLUMNS and all(isinstance(column, dict) for column in value.values()):
            yield self._create_column_table(title, key, value)
        else:
            rows = [[self._format_path(key, path), _format_scalar(leaf)] for path, leaf in _iter_leaves(value)]
            yield TextTable(title, rows)

    def _create_column_table(self, title: str, key: str, value: Mapping[str, Any]) -> TextTable:
        """Create a table with a column per entry of `value`, and a row per key path within the entries."""
        columns = [dict(_iter_leaves(column)) for column in value.values()]
        paths = dict.fromkeys(path for column in columns for path in column)
        rows = [[self._format_path(key, path), *(column.get(path) for column in columns)] for path in paths]
        headers = [self._get_header(key, name, column, _is_pair(value)) for name, column in value.items()]
        texts = _format_rows(rows) if _is_pair(value) else [[*map(_format_scalar, row)] for row in rows]
        return TextTable(title, texts, ["", *headers])

    def _get_header(self, key: str, name: str, column: Any, is_role: bool = True) -> str:
        if name == "exact" and has_estimate(column):
            return f"{formatting.SAMPLED_EXACT_LABEL} (95 % CI)"
        if name == "sampled" and has_estimate(column):
            return f"{self.role_labels[name]} (95 % CI)"
        return self.labels.get(f"{key}.{name}") or (self.role_labels.get(name, name) if is_role else name)

    def _format_path(self, key: str, path: KeyPath) -> str:
        """Join nested keys. They are often users' labels, so they stay verbatim unless "meanings" has an entry."""
        return ", ".join(self.labels.get(f"{key}.{name}") or name for name in path)


def format_row(values: Sequence[Any]) -> list[str]:
    """Format `values` with a common number of decimals."""
    return _format_rows([values])[0]


def _is_pair(value: Any) -> bool:
    return isinstance(value, Mapping) and "sampled" in value and "exact" in value


def _is_record_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(record, dict) for record in value)


def _pair_with_exact(results: dict[str, Any]) -> dict[str, Any]:
    """Merge each entry `name` with its entry `exact_name` into one with the keys "sampled" and "exact", in place."""
    for key in list(results):
        exact_key = "exact_probabilities" if key == "frequencies" else f"exact_{key}"
        if key in results and exact_key in results:
            results[key] = {
                role: {str(n): item for n, item in enumerate(value)} if isinstance(value, list) else value
                for role, value in (("sampled", results[key]), ("exact", results.pop(exact_key)))
            }
    return results


def _iter_leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _iter_leaves(child, (*path, key))
    else:
        yield path, value


def _format_rows(rows: Any) -> list[list[str]]:
    """Format all cells with the number of decimals that gives the largest float three significant digits."""
    magnitudes = [abs(cell) for row in rows for cell in row if isinstance(cell, float) and math.isfinite(cell)]
    largest = max(magnitudes, default=0) or 1
    # A maximum near 1 suggests proportions, which need three decimals.
    decimals = max(0, 2 - math.floor(math.log10(0.5 if 1 <= largest < 1.5 else largest)))
    return [[_format_cell(cell, decimals) + getattr(cell, "margin_text", "") for cell in row] for row in rows]


def _format_scalar(value: Any) -> str:
    is_count = isinstance(value, float) and value.is_integer() and 1 < value < 1e12 and not has_estimate(value)
    return format_row([int(value) if is_count else value])[0]


def _format_cell(value: Any, decimals: int) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return formatting.format_list([*map(_format_scalar, value)], 16) or "none"
    if isinstance(value, float) and math.isfinite(value) and decimals <= 6 and abs(value) < 1e12:
        return f"{value:z,.{decimals}f}".replace("-", "−")
    if value is None or isinstance(value, float):
        return format_number(value)
    return f"{value:,}".replace("-", "−") if isinstance(value, int) else str(value)
