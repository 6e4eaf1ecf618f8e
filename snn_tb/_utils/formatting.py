"""The formatting of labels, numbers and tables for the terminal, the report and notebooks."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

KEY_LABELS = {
    "tv": "total variation distance",
    "floor": "sampling floor",
    "floor_sd": "SD of the sampling floor",
    "valid_trials": "trials with one winner per cycle",
    "no_winner": "cycles with no winner",
    "several_winners": "cycles with several winners",
    "unsettled": "cycles with an unsettled normaliser",
    "logit_noise": "counting noise on a logit (nats)",
    "timing": "wall time (s)",
}
"""The labels of the summary keys that all protocols share."""
COLUMN_LABELS = {
    "asynchrony_ms": "SOA (ms)",
    "preparation_ms": "CTI (ms)",
}
"""The field's terms for condition columns whose names, which saved files hold, do not state them."""
ACRONYMS = {"rt", "soa", "isi", "cti", "sd", "tv", "lfp", "psth", "rmse"}
ERROR_LABELS = {"rmse": "RMSE", "ceiling": "split-half RMSE", "flat": "null-model RMSE"}
VERDICTS = {"architecture": "met, by the architecture", "parameter": "met, by a parameter", "miss": "missed"}
VERDICTS["inconclusive"] = "met, but no better than the null model"
METADATA_KEYS = ("protocol", "files", "out", "settings", "meanings", "command")
MAX_ENTRIES = 16
MAX_INFORMATIVE_FLOOR = 0.5
"""Above this sampling floor, the total variation distance is dominated by sampling noise."""
MAX_ROWS, MAX_CELL_LENGTH = 200, 600
SAMPLED_EXACT_LABEL = "Exact model, sampled"


class Estimate(float):
    """A value that was estimated from a sample of trials. `margin_text` has the half-width of its 95 % interval."""

    margin_text: str


class TextTable(NamedTuple):
    """A table of text. The first cell of a row is its header, and `columns` has the optional column headers."""

    title: str
    rows: Sequence[Sequence[str]]
    columns: Sequence[str] = ()

    def __html__(self) -> str:
        """Return the table as escaped HTML of bounded size. Jinja inserts the result without escaping it again."""
        rows = [_render_cells("th", row[:1], "row") + _render_cells("td", row[1:]) for row in self.rows[:MAX_ROWS]]
        if len(self.rows) > MAX_ROWS:
            rows.append(_render_cells("td", [f"… and {len(self.rows) - MAX_ROWS:,} more rows"]))
        caption = _render_cells("caption", [self.title]) if self.title else ""
        head = f"<thead><tr>{_render_cells('th', self.columns, 'col')}</tr></thead>" if self.columns else ""
        return f"<table>{caption}{head}<tbody>{''.join(f'<tr>{row}</tr>' for row in rows)}</tbody></table>"


def _render_cells(tag: str, texts: Sequence[str], scope: str = "") -> str:
    start_tag = f'<{tag} scope="{scope}">' if scope else f"<{tag}>"
    return "".join(f"{start_tag}{escape(truncate_text(text, MAX_CELL_LENGTH))}</{tag}>" for text in texts)


def normalize_summary(value: Any) -> Any:
    """Convert a summary to nested lists and dictionaries with string keys, and merge its margins into their values.

    Each entry `exact_margin*` or `sampled_margin*` is removed, and the numbers in the matching entry `exact*` or
    `sampled*` become `Estimate` objects. The sample sizes `n` of sampled values become integers.
    """
    if not hasattr(value, "items"):
        value = value.tolist() if hasattr(value, "tolist") else value
        return [*map(normalize_summary, value)] if isinstance(value, list | tuple) else value
    entries = {str(key): normalize_summary(child) for key, child in value.items()}
    for key, role in itertools.product(list(entries), ("exact", "sampled")):
        margin_key = f"{role}_margin{key.removeprefix(role)}"
        if key.startswith(role) and key in entries and margin_key in entries:
            entries[key] = _attach_margin(entries[key], entries.pop(margin_key))
    if "sampled" in entries and "n" in entries:
        entries["n"] = _convert_counts(entries["n"])
    return entries


def _convert_counts(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_counts(child) for key, child in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _attach_margin(value: Any, margin: Any) -> Any:
    if isinstance(value, dict) and isinstance(margin, dict):
        return {key: _attach_margin(child, margin.get(key)) for key, child in value.items()}
    if isinstance(value, list) and isinstance(margin, list) and len(value) == len(margin):
        return [*map(_attach_margin, value, margin)]
    if not isinstance(value, float) or not math.isfinite(value) or margin == 0:
        return value
    estimate = Estimate(value)
    estimate.margin_text = f" ± {format_number(margin if isinstance(margin, int | float) else None, 2)}"
    return estimate


def has_estimate(value: Any) -> bool:
    """Return whether `value` is an `Estimate`, or contains one at any depth."""
    if isinstance(value, dict | list):
        return any(map(has_estimate, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Estimate)


def is_measure_list(value: Any) -> bool:
    """Return whether `value` is a list of scored measures, as in the summaries of `compare` and `fit`."""
    return isinstance(value, list) and all(isinstance(measure, dict) and "verdict" in measure for measure in value)


def format_summary_rows(summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return a label and a text for each result in `summary`. A dictionary of scalars shares one row."""
    return list(_iter_rows(normalize_summary({key: summary[key] for key in summary if key not in METADATA_KEYS}), ""))


def _iter_rows(entries: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in entries.items():
        label = prefix + _mark_sampled(KEY_LABELS.get(key, key.replace("_", " ")), value)
        if key == "measures" and is_measure_list(value):
            for measure in value:
                errors = _format_value({name: measure[error_key] for error_key, name in ERROR_LABELS.items()})
                yield measure["name"].replace("_", " ").capitalize(), f"{errors}; {VERDICTS[measure['verdict']]}"
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            for row_index, record in enumerate(value[: 4 * MAX_ENTRIES]):
                yield "" if row_index else label.capitalize(), _format_value(record)
        elif isinstance(value, dict) and any(isinstance(child, dict) for child in value.values()):
            yield from _iter_rows(value, f"{label}: ")
        else:
            caveat = format_distance_caveat(entries) if key == "tv" else ""
            yield label[:1].upper() + label[1:], _format_value(value) + caveat


def _mark_sampled(label: str, value: Any) -> str:
    return f"{label} (sampled)" if label.startswith("exact") and has_estimate(value) else label


def format_distance_caveat(summary: Mapping[str, Any]) -> str:
    """Return a warning to append to the total variation distance if the sampling floor is high, or else ""."""
    is_high = isinstance(floor := summary.get("floor"), float) and floor > MAX_INFORMATIVE_FLOOR
    return " (uninformative: too few trials for the number of outcomes)" if is_high else ""


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        entries = [f"{_mark_sampled(key, child)} {_format_value(child)}" for key, child in value.items()]
        return _format_value(entries) or "none"
    if isinstance(value, list):
        return ", ".join(map(_format_value, value[:MAX_ENTRIES])) + (", …" if len(value) > MAX_ENTRIES else "")
    if isinstance(value, float):
        return (f"{value:.4f}" if abs(value) < 1 else f"{value:.2f}") + getattr(value, "margin_text", "")
    return "n/a" if value is None else str(value)


def format_number(value: float | None, digits: int = 3) -> str:
    """Format `value` with `digits` significant digits, or as "n/a" if it is missing or not finite.

    The integer part is kept in full, and a value just below 1 gets up to six decimals so that it does not round to 1.
    Magnitudes below 1e-4 or from 1e12 have two digits and an exponent.
    """
    if value is None or not math.isfinite(value):
        return "n/a"
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value + 0.0:.2g}".replace("-", "−")
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    while value < 1 <= round(value, decimals) and decimals < 6:
        decimals += 1
    return f"{value:,.{decimals}f}".replace("-", "−")


def truncate_text(text: str, max_length: int = 60) -> str:
    """Truncate `text` to `max_length` characters, including a final ellipsis."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def format_list(texts: Sequence[str], max_count: int = 8, separator: str = ", ") -> str:
    """Join the first `max_count` texts, each truncated, and append the number of omitted ones."""
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return separator.join(map(truncate_text, texts[:max_count])) + suffix


def format_column_label(name: Any) -> str:
    """Convert a column name to a label with its unit in parentheses: "soa_ms" becomes "SOA (ms)"."""
    quantity, _, unit = str(name or "").rpartition("_")
    text = f"{quantity} ({unit.replace('hz', 'Hz')})" if quantity and unit in ("s", "ms", "hz") else str(name or "")
    text = re.sub("[a-z]+", lambda match: match[0].upper() if match[0] in ACRONYMS else match[0], text)
    return COLUMN_LABELS.get(str(name)) or text[:1].upper() + text[1:].replace("_", " ")
