"""Reader of free-recall data.

Observations have a row per list: `subject`, `list_length`, and the recalled serial positions `recall_1`, `recall_2` ...
Timed recall adds `irt_1_s`, `irt_2_s` ...: the seconds since the previous response, or since the start of recall.
"""

import re
from collections.abc import Iterable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from snn_tb.protocols._readers.trial_tables import validate_column

import snn_tb as tb
from snn_tb.measures.recall import INTRUSION

MAX_LIST_LENGTH, MAX_RECALLS = 100, 1000
RECALL_PATTERN, INTERVAL_PATTERN = r"^recall_\d+$", r"^irt_\d+_s$"
OUTCOME_PATTERN = f"{RECALL_PATTERN}|{INTERVAL_PATTERN}"
TIMED_TEXT_INTRUSION = 99
"""The code of an intrusion in the text layout of Murdock & Okada (1970)."""


def build_observations(
    subject: Any, list_length: Any, recalls: np.ndarray, intervals_s: np.ndarray | None = None
) -> pd.DataFrame:
    """Build observations from matrices with a row per list and a column per output position."""
    recall_names, interval_names = _get_column_names(recalls.shape[1])
    tables = [pd.DataFrame({"subject": subject, "list_length": list_length}, pd.RangeIndex(len(recalls)))]
    tables.append(pd.DataFrame(recalls, columns=recall_names))
    if intervals_s is not None:
        tables.append(pd.DataFrame(np.where(recalls != 0, intervals_s, np.nan), columns=interval_names))
    return pd.concat(tables, axis=1)


def tabulate_responses(
    list_length: int, list_count: int, rows: np.ndarray, positions: np.ndarray, times_s: np.ndarray
) -> pd.DataFrame:
    """Build a model's observations from the list, serial position and time of each response, in order of time."""
    outputs = pd.Series(rows).groupby(rows).cumcount().to_numpy()
    recalls = np.zeros((list_count, max(list_length, outputs.max(initial=0) + 1)), int)
    elapsed_s = np.zeros(recalls.shape)
    recalls[rows, outputs], elapsed_s[rows, outputs] = positions, times_s
    return build_observations("model", list_length, recalls, np.diff(elapsed_s, prepend=0).round(6))


def get_recalls(lists: pd.DataFrame) -> np.ndarray:
    """Return the recalled serial positions, of shape (lists, outputs)."""
    return lists.filter(regex=RECALL_PATTERN).to_numpy()


def get_intervals(lists: pd.DataFrame) -> np.ndarray:
    """Return the inter-response times in seconds, in the shape of `get_recalls`, with NaN where there is none."""
    output_count = lists.columns.str.match(RECALL_PATTERN).sum()
    return lists.reindex(columns=_get_column_names(output_count)[1]).to_numpy(float)


def _get_column_names(output_count: int) -> tuple[list[str], list[str]]:
    outputs = range(1, output_count + 1)
    return [f"recall_{output}" for output in outputs], [f"irt_{output}_s" for output in outputs]


def concatenate_observations(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate observations, and pad them with zeros to the longest recall sequence."""
    table = pd.concat(tables, ignore_index=True)
    names = table.filter(regex=RECALL_PATTERN).columns
    return table.fillna(dict.fromkeys(names, 0)).astype(dict.fromkeys(names, int))


def read_observations(source: tb.Source) -> pd.DataFrame:
    """Read a table of study and recall events, a table with a row per list, timed text or a MATLAB file."""
    if source.path.suffix.lower() == ".mat":
        table = _read_matlab_file(source)
    elif lines := _find_timed_lines(source):
        table = _read_timed_lines(source, lines)
    elif header := source.find_header(["list_length", "recall_1"]):
        table = _read_lists(source, header)
    else:
        table = _read_events(source)
    _validate_size(source, "words in a list", table["list_length"].max(), MAX_LIST_LENGTH)
    if not (get_recalls(table) > 0).any():
        raise tb.InputError(f"In {source.path}, no recalled word matches a studied word. Check the items' spelling.")
    return table


def _read_lists(source: tb.Source, header: list[str]) -> pd.DataFrame:
    """Read the layout of observations.csv."""
    output_count = sum(bool(re.match(RECALL_PATTERN, name, re.I)) for name in header)
    _validate_size(source, "recalls of a list", output_count, MAX_RECALLS)
    names, interval_names = _get_column_names(output_count)
    is_timed = any(re.match(INTERVAL_PATTERN, name, re.I) for name in header)
    table = source.table(["list_length", *names, *(interval_names if is_timed else ())], ["subject"])
    lengths, recalls = table["list_length"], table[names].fillna(0)
    validate_column(source, table["subject"], table["subject"].notna(), "a subject identifier")
    validate_column(source, lengths, (lengths % 1 == 0) & (lengths > 0), "a positive integer")
    for name, positions in recalls.items():
        validate_column(source, table[name], (positions % 1 == 0) & (positions <= lengths), "a position in its list")
    for name in table.columns.intersection(interval_names):
        validate_column(source, table[name], table[name].fillna(0).between(0, np.inf, "left"), "a time in seconds")
    intervals_s = table[interval_names].where(lambda times: times > 0).to_numpy() if is_timed else None
    outcomes = recalls.to_numpy(int).clip(INTRUSION), intervals_s
    return build_observations(table["subject"].array, lengths.to_numpy(int), *outcomes)


def _find_timed_lines(source: tb.Source) -> dict[int, list[str]]:
    """Return the fields of each non-empty line by its number, for a .txt file that starts with three integers."""
    if source.path.suffix.lower() != ".txt":
        return {}
    with source.opening("text"), source.path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = ((number, fields) for number, line in enumerate(file, 1) if (fields := line.split()))
        number, fields = next(lines, (0, []))
        return {number: fields, **dict(lines)} if len(fields) == 3 and all(map(str.isdigit, fields)) else {}


def _read_timed_lines(source: tb.Source, lines: dict[int, list[str]]) -> pd.DataFrame:
    """Read three lines per list: its number, subject and number within the subject; the positions; and the times."""
    _reject_column_mapping(source)
    numbers, rows = list(lines), list(lines.values())
    if len(rows) % 3:
        raise tb.InputError(f"{source.path} has {len(rows):,} non-empty lines. Give three lines for each list.")
    output_count = len(rows[1])
    _validate_size(source, "recalls of a list", output_count, MAX_RECALLS)
    layout = (3, r"\d+", "integers"), (output_count, r"\d{1,3}", "positions"), (output_count, r"\d*\.?\d+", "times")
    for number, fields, (count, pattern, noun) in zip(numbers, rows, cycle(layout)):
        if len(fields) != count or not all(re.fullmatch(pattern, field) for field in fields):
            raise tb.InputError(f"Line {number} of {source.path} must have {count} {noun}, separated by spaces.")
    recalls, intervals_s = np.array(rows[1::3], int), np.array(rows[2::3], float)
    recalls[recalls == TIMED_TEXT_INTRUSION] = INTRUSION
    # If a list has other times than responses, it is unknown which time belongs to which response.
    intervals_s[((recalls != 0) != (intervals_s > 0)).any(axis=1)] = np.nan
    return build_observations([fields[1] for fields in rows[::3]], recalls.max(), recalls, intervals_s)


def _read_events(source: tb.Source) -> pd.DataFrame:
    """Read Psifr's layout, which has a row per studied or recalled word."""
    events = source.table(["position"], ["subject", "session", "list", "trial_type", "item"], optional=["session"])
    keys = [name for name in ("subject", "session", "list") if name in events]

    for name in events:
        validate_column(source, events[name], events[name].notna(), "a value")
    kind = events["trial_type"].str.casefold()
    validate_column(source, events["trial_type"], kind.isin(["study", "recall"]), "study or recall")
    events = events.assign(word=events["item"].str.casefold(), kind=kind, row=events.groupby(keys, sort=False).ngroup())
    is_duplicate = events.duplicated(["row", "kind", "position"])
    validate_column(source, events["position"], ~is_duplicate, "each position only once per list and trial_type")
    events = events.sort_values(["row", "position"])
    events["offset"] = events.groupby(["row", "kind"]).cumcount()
    study, recall = (events[events["kind"] == name] for name in ("study", "recall"))
    validate_column(source, study["item"], ~study.duplicated(["row", "word"]), "words that are studied once per list")
    validate_column(source, study["position"], study["position"] == study["offset"] + 1, "1, 2, 3 ... at study")
    validate_column(source, recall["list"], recall["row"].isin(study["row"]), "a studied list")
    output_count = recall["offset"].to_numpy().max(initial=0) + 1
    _validate_size(source, "recalls of a list", output_count, MAX_RECALLS)
    studied = recall.join(study.set_index(["row", "word"])["position"].rename("studied"), ["row", "word"])["studied"]
    by_list = study.groupby("row")["subject"]
    recalls = np.zeros((by_list.ngroups, output_count), int)
    recalls[recall["row"], recall["offset"]] = studied.fillna(INTRUSION)
    return build_observations(by_list.first(), by_list.size(), recalls)


def _reject_column_mapping(source: tb.Source) -> None:
    if source.columns:
        raise tb.InputError(f"{source.path} has no columns to map. Omit --column.")


def _read_matlab_file(source: tb.Source) -> pd.DataFrame:
    _reject_column_mapping(source)
    data: Any = tb.recordings.read_mat(source.path, ["data"]).get("data")
    data = data.get("LL", data) if isinstance(data, dict) else data
    if isinstance(data, dict) and isinstance(data.get("recalls"), list):  # A struct array has a list per field.
        data = [dict(zip(data, fields, strict=True)) for fields in zip(*data.values(), strict=False)]
    structs = data if isinstance(data, list) and data else [data]
    return concatenate_observations(
        _parse_struct(source, struct, f"{index + 1}." if len(structs) > 1 else "")
        for index, struct in enumerate(structs)
    )


def _parse_struct(source: tb.Source, struct: Any, prefix: str) -> pd.DataFrame:
    """Convert a struct to observations. Subject numbers restart in each struct, so `prefix` is prepended to them."""
    try:
        recalls, subjects = np.nan_to_num(np.atleast_2d(struct["recalls"]).astype(float)), np.ravel(struct["subject"])
        length = int(struct["listLength"])
    except (KeyError, IndexError, TypeError, ValueError, OverflowError):
        raise tb.InputError(
            f"{source.path} needs a struct `data`, or cells `data.LL`, with recalls, subject and one listLength."
        ) from None
    if len(subjects) != len(recalls) or (recalls > length).any() or (recalls % 1).any():
        raise tb.InputError(f"In {source.path}, each row of recalls needs a subject, and positions up to {length}.")
    subjects = pd.Series(subjects).convert_dtypes()  # Version 7.3 stores as doubles what version 5 stores as integers.
    return build_observations([f"{prefix}{name}" for name in subjects], length, recalls.clip(INTRUSION).astype(int))


def _validate_size(source: tb.Source, noun: str, count: int, limit: int) -> None:
    if count > limit:
        raise tb.InputError(f"{source.path} has up to {count:,} {noun}; the limit is {limit:,}. Remove those lists.")
