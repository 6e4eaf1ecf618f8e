"""Reads the trials of `decision`, whose conditions are coherences or categories."""

import pandas as pd
from snn_tb.protocols._readers import trial_tables

import snn_tb as tb

MIN_RT_S = 0.1
SYNONYMS = {"coh": "(motion|dot)?coherence", "condition": "cond|stim|category|difficulty"}
MIN_HDDM_ACCURACY = 0.6
"""HDDM's `response` codes either the accuracy or the choice. A choice has a mean near 0.5."""


def read_observations(source: tb.Source) -> pd.DataFrame:
    """Read a table of trials. Exclude timeouts, omissions, anticipations and trials without an accuracy."""
    if column := _find_category_column(source):
        trials, table = _read_categories(source, column)
    else:
        synonyms = SYNONYMS | ({"correct": "response"} if _has_hddm_response(source) else {})
        table = trial_tables.read_trials(source, "monkey", ["coh", "rt"], ["correct"], [], ["monkey"], synonyms)
        if source.get_column_name(table["correct"]) == "response" and "response" not in source.columns.values():
            _validate_accuracy_coding(source, table)
        trials = table[["subject"]].assign(coherence=_convert_coherence(source, table), correct=table["correct"])
    trials["rt_s"] = source.response_times(table["rt"], "s", table["subject"], table["correct"])
    trials = source.exclude(trials, trials["rt_s"].isna() & (table["rt"] > 0), "timeout")
    trials = source.exclude(trials, trials["rt_s"].isna(), trial_tables.NO_RESPONSE)
    trials = source.exclude(trials, trials["rt_s"] < MIN_RT_S, f"RT under {1000 * MIN_RT_S:g} ms")
    return source.exclude(trials, trials["correct"].isna(), "no accuracy")


def _find_category_column(source: tb.Source) -> str:
    """Return the expected name of the column with the conditions if they are categories, and otherwise ""."""
    if source.columns.get("condition"):
        return "condition"
    if "coh" in (table := _read_optional_columns(source, "coh")):
        values = table["coh"][~trial_tables.is_missing(table["coh"])]
        return "coh" if len(values) and values.str.match(r"[^\W\d]").all() else ""
    return "condition" if "condition" in _read_optional_columns(source, "condition") else ""


def _read_optional_columns(source: tb.Source, condition: str) -> pd.DataFrame:
    names = [condition, "rt", "monkey", "correct"]
    return source.table([], names, names, SYNONYMS)


def _read_categories(source: tb.Source, column: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the trials and the file's table. Evidence has a sign per category, so HDDM's codings are both valid."""
    synonyms = SYNONYMS | ({"correct": "response"} if _has_hddm_response(source, column) else {})
    table = trial_tables.read_trials(source, "monkey", ["rt"], ["correct"], [column], ["monkey"], synonyms)
    trial_tables.validate_column(source, table[column], ~trial_tables.is_missing(table[column]), "a condition")
    return table[["subject"]].assign(condition=table[column], correct=table["correct"]), table


def _has_hddm_response(source: tb.Source, condition: str = "coh") -> bool:
    """Return whether the file has HDDM's columns, and no other column for the accuracy."""
    has_columns = bool(source.find_header(["subj_idx", "response"]))
    return has_columns and "correct" not in _read_optional_columns(source, condition)


def _validate_accuracy_coding(source: tb.Source, table: pd.DataFrame) -> None:
    if table["correct"].mean() < MIN_HDDM_ACCURACY or (table["coh"] < 0).any() or source.find_header(["stim"]):
        raise tb.InputError(
            f"The column 'response' of {source.path} may code the choice and not its accuracy. If 1 means correct, "
            "pass --column correct=response. Otherwise add a column 'correct'."
        )


def _convert_coherence(source: tb.Source, table: pd.DataFrame) -> pd.Series:
    """Return unsigned proportions. Percentages must be used for all subjects or for none."""
    strength = table["coh"].abs()
    trial_tables.validate_column(source, table["coh"], strength <= 100, "proportions or percentages")
    maxima = strength.groupby(table["subject"], observed=True).max()
    if maxima.max() > 1 and len(outliers := maxima[(maxima > 0) & (maxima <= 1)]):
        raise tb.InputError(
            f"In {source.path}, coherence reaches {maxima.max():g} for subject {maxima.idxmax()!r} and only "
            f"{outliers.iloc[0]:g} for subject {outliers.index[0]!r}. Write proportions from 0 to 1 for all subjects."
        )
    return (strength / (100 if maxima.max() > 1 else 1)).round(9)
