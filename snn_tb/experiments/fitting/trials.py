"""The trials of a fit: reading them, and selecting and grouping them by the values of columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from snn_tb._utils.formatting import format_list
from snn_tb.errors import InputError, make_unknown_name_error
from snn_tb.experiments.fitting.paradigm import DataCounts, Paradigm
from snn_tb.io.tables.delimited import Rows
from snn_tb.io.tables.source import Source


class Trials(NamedTuple):
    """Observations, and for the same rows the text of each column that `by` or `vary` names."""

    observations: pd.DataFrame
    factors: pd.DataFrame

    @classmethod
    def from_observations(cls, observations: pd.DataFrame) -> "Trials":
        """Create trials without factors."""
        return cls(observations, observations[[]])

    def select_rows(self, rows: np.ndarray) -> "Trials":
        """Return the rows of a boolean mask or an array of indices."""
        return Trials(self.observations.iloc[rows], self.factors.iloc[rows])

    def iter_cells(self, columns: Sequence[str]) -> Iterator[tuple[dict[str, str], np.ndarray]]:
        """Yield each combination of levels of `columns` with its row mask, in the order of first occurrence."""
        if not columns:
            yield {}, np.ones(len(self.factors), bool)
            return
        cell_indices = self.factors.groupby(list(columns), sort=False).ngroup().to_numpy()
        for cell_index in range(cell_indices.max(initial=-1) + 1):
            mask = cell_indices == cell_index
            yield {column: self.factors[column].iloc[mask.argmax()] for column in columns}, mask


@dataclass(frozen=True, kw_only=True)
class _SourceView(Source):
    """A source that shares the parsed rows of `parent`, and has its own log.

    Its `table` omits `omitted_lines`, so that they are neither validated nor counted as excluded.
    """

    parent: Source
    omitted_lines: frozenset[int] = frozenset()

    @cached_property
    def _rows(self) -> Rows:
        return self.parent._rows

    def table(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        table = super().table(*arguments, **options)
        table = table[~table.index.isin(self.omitted_lines)]
        self.log.lines = table.index.tolist()
        return table


def read_trials(
    paradigm: Paradigm, source: Source, where: Mapping[str, Any], factor_names: Iterable[str]
) -> tuple[Trials, DataCounts]:
    """Read the trials that satisfy all conditions of `where`, with the columns `factor_names` as their factors.

    A column may be one of the file or one of the paradigm's observations. The columns of the paradigm's `vary` are
    factors too.
    """
    file_columns = {name: values for name in where if (values := _read_file_column(source, name)) is not None}
    if file_columns:
        is_selected = _match_conditions(pd.DataFrame(file_columns), where)
        omitted_lines = frozenset(is_selected.index[~is_selected])
        source = _SourceView(source.path, source.columns, source.time_unit, parent=source, omitted_lines=omitted_lines)
    observations, counts = paradigm.read_data(source)
    if other_columns := {name: _get_column(source, observations, name) for name in where if name not in file_columns}:
        observations = observations[_match_conditions(pd.DataFrame(other_columns), where).to_numpy()]
        counts = counts._replace(subject_count=observations["subject"].nunique() if "subject" in observations else 1)
    factors = observations[[]]
    for name in dict.fromkeys([*factor_names, *observations.columns.intersection([*paradigm.vary.values()])]):
        values = _get_column(source, observations, name)
        if missing_count := values.isna().sum():
            raise InputError(
                f"The column {name!r} is empty in {missing_count:,} trials, so it cannot group them. "
                "Fill it in, or select the other trials with --where."
            )
        factors[name] = _format_levels(values).to_numpy()
    return Trials(observations, factors), counts


def _read_file_column(source: Source, name: str) -> pd.Series | None:
    """Return a column as text by line number, or None if the file lacks it or is not a table."""
    file_name = source.columns.get(name) or name
    with suppress(InputError):
        return _SourceView(source.path, parent=source).table([], [file_name])[file_name]
    return None


def _get_column(source: Source, observations: pd.DataFrame, name: str) -> pd.Series:
    if name in observations:
        return observations[name]
    has_line_numbers = observations.index.name == "line"
    if has_line_numbers and (values := _read_file_column(source, name)) is not None:
        return values.reindex(observations.index)
    names = [*observations, *(filter(None, source.log.header) if has_line_numbers else [])]
    raise make_unknown_name_error("column", name, dict.fromkeys(names))


def _format_levels(values: pd.Series) -> pd.Series:
    return values.astype(object).map(lambda value: f"{value:.12g}" if isinstance(value, float) else str(value))


def _match_conditions(columns: pd.DataFrame, where: Mapping[str, Any]) -> pd.Series:
    """Return the rows in which each of `columns` equals one of its values in `where`, as text or as a number."""
    is_selected = pd.Series(True, columns.index)
    for name, values in columns.items():
        texts, value = _format_levels(values), where[str(name)]
        items = [*map(str, value)] if isinstance(value, list | tuple) else [str(value)]
        is_match = pd.Series(False, columns.index)
        for item in items[0].split(",") if len(items) == 1 and items[0] not in set(texts) else items:
            is_equal = texts.str.casefold() == item.strip().casefold()
            is_equal |= pd.to_numeric(texts, errors="coerce") == pd.to_numeric(item, errors="coerce")
            if not is_equal.any():
                raise InputError(
                    f"--where {name}={item} selects no trial. The column has {format_list([*texts.unique()])}."
                )
            is_match |= is_equal
        is_selected &= is_match
    if not is_selected.any():
        raise InputError(f"No trial satisfies the --where conditions on all of {', '.join(columns)}. Omit one.")
    return is_selected
