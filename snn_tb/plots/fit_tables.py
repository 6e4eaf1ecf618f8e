"""The tables of `compare`, `fit` and `recover`, which the terminal and the report share."""

from collections.abc import Mapping, Sequence
from typing import Any

from snn_tb._utils.formatting import ERROR_LABELS, VERDICTS, TextTable, format_column_label, format_number

NOISE_LIMITED_VERDICT = "undecided: the run is too small"

type Summary = Mapping[str, Any]


def create_error_tables(summary: Summary, labels: Mapping[str, str]) -> list[TextTable]:
    """Tabulate the errors and the verdict of each measure, with one table per data source. `labels` rename measures."""
    rows_by_source: dict[str, list[list[str]]] = {}
    error_labels = ERROR_LABELS | (
        {"rmse": "held-out RMSE", "in_sample_rmse": "in-sample RMSE"} if "splits" in summary else {}
    )
    for measure in summary["measures"]:
        label = labels.get(measure["name"]) or format_column_label(measure["name"])
        errors = [format_number(measure.get(key), 2) for key in error_labels]
        ratio = _format_interval(*(measure.get(key) for key in ("ratio", "ratio_low", "ratio_high")))
        verdict = NOISE_LIMITED_VERDICT if measure.get("noise_limited") else VERDICTS[measure["verdict"]]
        row = [label + (" (fitted)" if measure["fitted"] else ""), *errors, ratio, f"{measure['limit']:g}", verdict]
        rows_by_source.setdefault(measure.get("source", ""), []).append(row)
    columns = "Measure", *map(format_column_label, error_labels.values()), "Ratio (90 % CI)", "Limit", "Verdict"
    return [TextTable(source and f"Data: {source}", rows, columns) for source, rows in rows_by_source.items()]


def create_parameter_table(summary: Summary) -> TextTable:
    """Tabulate the estimates of a fit. With several groups, each parameter has its median and range over them."""
    rows_by_name: dict[str, list[Summary]] = {}
    for row in summary["parameters"]:
        rows_by_name.setdefault(row["name"], []).append(row)
    is_grouped, rows = len({row["group"] for row in summary["parameters"]}) > 1, []
    for name, entries in rows_by_name.items():
        estimates, first = [entry["estimate"] for entry in entries], entries[0]
        spread = (min(estimates), max(estimates)) if is_grouped else (first["low"], first["high"])
        ranges = [_format_range(*spread), _format_range(first["lower_bound"], first["upper_bound"])]
        ranges.append(_format_range(min(summary["fitted_by_split"][name]), max(summary["fitted_by_split"][name])))
        rows.append([name, f"{summary['fitted'][name]:g}", *ranges, _format_flags(entries)])
    columns = ("Median", "Range over groups") if is_grouped else ("Estimate", "90 % CI")
    return TextTable(
        f"Parameters, by {summary['method']}", rows, ("Parameter", *columns, "Bounds", "Over splits", "Flags")
    )


def create_group_table(summary: Summary) -> TextTable:
    """Tabulate every group's estimates. The table has no rows if there is only one group."""
    rows = [
        [
            row["group"],
            row["name"],
            f"{row['estimate']:g}",
            _format_range(row["low"], row["high"]),
            _format_flags([row]),
        ]
        for row in summary["parameters"]
    ]
    is_grouped = len({row[0] for row in rows}) > 1
    return TextTable("", rows if is_grouped else [], ("Group", "Parameter", "Estimate", "90 % CI", "Flags"))


def create_model_table(summary: Summary) -> TextTable:
    """Tabulate the scores of a fit, with a column for the protocol's model and for each baseline."""
    models, names = summary["models"], [model["name"] for model in summary["models"]]
    differences = [[model.get(f"difference{suffix}") for suffix in ("", "_low", "_high")] for model in models]
    rows = [
        [
            "Free parameters",
            *("n/a" if model["parameter_count"] is None else f"{model['parameter_count']:,}" for model in models),
        ],
        ["Held-out log-likelihood per trial", *(format_number(model.get("log_likelihood"), 4) for model in models)],
        ["Advantage of the model (90 % CI)", *(_format_interval(*values) for values in differences)],
        *([key.upper(), *(format_number(model.get(key), 4) for model in models)] for key in ("aic", "bic")),
        [
            "KS distance of RTs, in-sample",
            *(format_number(summary.get("ks_distance", {}).get(name), 2) for name in names),
        ],
    ]
    for measure in summary["measures"] if len(models) > 1 else ():
        errors = [measure["rmse"], *(measure["baselines"][name] for name in names[1:])]
        rows.append([f"Held-out RMSE: {measure['name']}", *(format_number(error, 2) for error in errors)])
    return TextTable("Models", [row for row in rows if set(row[1:]) != {"n/a"}], ("", *names))


def create_recovery_table(summary: Summary) -> TextTable:
    """Tabulate the correlation, coverage and errors of each parameter of `recover`."""
    rows = [
        [
            row["name"],
            format_number(row["r"], 2),
            f"{100 * row['coverage']:.0f} %",
            *(format_number(row[key], 2) for key in ("bias", "rmse")),
            "" if row["identified"] else "not identified",
        ]
        for row in summary["parameters"]
    ]
    title = f"Recovery in {summary['dataset_count']:,} data sets of {summary['trials_per_dataset']:,} trials"
    return TextTable(title, rows, ("Parameter", "r", "Coverage of 90 % CI", "Bias", "RMSE", "Flags"))


def _format_flags(entries: Sequence[Summary]) -> str:
    counts = {
        "at a bound": sum(entry["at_bound"] for entry in entries),
        "not identified": sum(not entry["identified"] for entry in entries),
    }
    return ", ".join(flag + (f" in {count}" if len(entries) > 1 else "") for flag, count in counts.items() if count)


def _format_range(low: float, high: float) -> str:
    return f"{float(f'{low:.4g}'):g} to {float(f'{high:.4g}'):g}".replace("-", "−")


def _format_interval(value: float | None, low: float | None, high: float | None) -> str:
    interval = "" if low is None else f" ({format_number(low, 2)} to {format_number(high, 2)})"
    return format_number(value, 2) + interval
