"""Single-unit measures of the three experiments, for recorded and simulated units alike.

Observations have a row per unit and block of trials. They hold only means over trials, so that blocks can be resampled
where there are too few units. A unit that is not selective has a single row, without rates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

import snn_tb as tb
from snn_tb.measures import histograms, tuning

SELECTIVE_P, OLD_NEW_P = 0.01, 0.05
BLOCK_COUNT, MAX_RANKS, PRE_ONSET_S = 5, 20, 0.1
QUARTILES = (25, 50, 75)


class Analysis(NamedTuple):
    """Analysis windows and PSTH resolution, in seconds. The windows are those in use for the public data sets."""

    baseline_s: tuple[float, float]
    response_s: tuple[float, float]
    bin_s: float
    smoothing_s: float

    @property
    def bins_s(self) -> np.ndarray:
        """The left edges of the PSTH bins, relative to stimulus onset."""
        return (np.arange(round((self.response_s[1] + PRE_ONSET_S) / self.bin_s)) * self.bin_s - PRE_ONSET_S).round(6)


ANALYSES = {
    "screening": Analysis((-0.5, 0), (0, 1), 0.02, 0.05),
    "old-new": Analysis((-1, 0), (0.2, 1.7), 0.02, 0.05),
    "objects": Analysis((-0.5, 0), (0.1, 0.5), 0.01, 0.015),
}

MEASURES = {
    "baseline": tb.Measure("Baseline rate (Hz)", "parameter", fitted=True),
    "peak rate": tb.Measure("Peak rate (Hz)", "parameter", fitted=True),
    "latency": tb.Measure("Latency (ms)", "parameter", fitted=True),
    "tuning": tb.Measure("Normalised tuning curve", "architecture"),
    "response shape": tb.Measure("Normalised PSTH", "architecture"),
    "old and new": tb.Measure("Proportion of units", "architecture"),
    "IT baseline": tb.Measure("IT baseline rate (Hz)", "parameter"),
    "IT peak rate": tb.Measure("IT peak rate (Hz)", "parameter"),
    "IT latency": tb.Measure("IT latency (ms)", "parameter", fitted=True),
    "IT tuning": tb.Measure("Normalised IT tuning curve", "architecture"),
    "IT response shape": tb.Measure("Normalised IT PSTH", "architecture"),
}
MEASURES |= {name: MEASURES[name]._replace(subset=f"p < {SELECTIVE_P}") for name in MEASURES.keys() - {"old and new"}}
CORTICAL_MEASURES = {
    name: MEASURES[name]._replace(origin="architecture", fitted=False) for name in ("baseline", "IT baseline")
} | {
    name: MEASURES[name]._replace(origin="parameter", fitted=True)
    for name in ("IT peak rate", "IT tuning", "IT response shape")
}


def measure_sessions(experiment: str, sessions: Sequence[tb.Recording]) -> pd.DataFrame:
    """Compute the observations of recordings whose trials have `onset_s`, `stimulus` and optionally `is_old`."""
    tables, unit_offset = [], 0
    for session in sessions:
        table = _measure_session(ANALYSES[experiment], session)
        tables.append(table.assign(subject=table["subject"] + unit_offset))
        unit_offset += len(session.units)
    return pd.concat(tables, ignore_index=True).copy().assign(experiment=experiment)


def _measure_session(analysis: Analysis, session: tb.Recording) -> pd.DataFrame:
    baseline, response = (
        histograms.trial_rates(histograms.aligned_counts(session, window, event="onset_s")).values
        for window in (analysis.baseline_s, analysis.response_s)
    )
    codes, names = histograms.conditions(session.trials["stimulus"], len(session.trials))
    units = pd.DataFrame({"subject": np.arange(len(session.units)), "p": tuning.selectivity(response, codes)["p"]})
    units = units.assign(stimuli=len(names), showings=len(codes) / len(names))
    if "is_old" in session.trials and session.trials["is_old"].nunique() == 2:
        old_new = tuning.selectivity(response, session.trials["is_old"])
        units = units.assign(old_new_p=old_new["p"], prefers_old=(old_new["preferred"] == 1).astype(float))

    selective = np.flatnonzero(units["p"] < SELECTIVE_P)
    ranking = np.argsort(-tuning.tuning_curves(response, codes).to_numpy()[selective], axis=1, kind="stable")
    counts = histograms.aligned_counts(session, (-PRE_ONSET_S, analysis.response_s[1]), analysis.bin_s, "onset_s")
    counts = counts[selective].where((codes == ranking[:, :1])[:, :, None])  # only each unit's best stimulus
    trial_blocks, tables = pd.Series(codes).groupby(codes).cumcount().to_numpy() % BLOCK_COUNT, []
    for block in np.unique(trial_blocks):
        in_block = trial_blocks == block
        means = tuning.tuning_curves(response[:, in_block], codes[in_block]).reindex(columns=range(len(names)))
        columns = [
            pd.DataFrame({"subject": selective, "trial": block}),
            pd.DataFrame(baseline[selective][:, in_block]).mean(axis=1).rename("baseline_hz"),
            pd.DataFrame(np.take_along_axis(means.values[selective], ranking[:, :MAX_RANKS], 1)).add_prefix("rank_"),
            pd.DataFrame(histograms.histogram(counts[:, in_block])["rate_hz"].values).add_prefix("bin_"),
        ]
        tables.append(pd.concat(columns, axis=1).round(4))
    return units.merge(pd.concat(tables), how="left").fillna({"trial": 0})


class SelectiveCells(NamedTuple):
    """The selective units of one experiment, with a row per unit in each table."""

    table: pd.DataFrame
    """The columns `baseline_hz`, `peak_hz` and `latency_ms`."""
    psths: pd.DataFrame
    """The smoothed PSTH for the best stimulus in Hz, by time in ms."""
    tuning_curves: pd.DataFrame
    """The mean response in Hz, by stimulus rank."""


def select_cells(observations: pd.DataFrame) -> SelectiveCells:
    """Select the selective units from the observations of one experiment, and average their blocks."""
    analysis = ANALYSES[observations["experiment"].iloc[0]]
    rows = observations[observations["p"] < SELECTIVE_P].drop(columns="experiment")
    means = pd.DataFrame(rows.to_numpy(float), columns=rows.columns).groupby("subject").mean()
    times, baseline = analysis.bins_s, means["baseline_hz"].to_numpy()
    coordinates = {"time_s": times, "width_s": ("time_s", np.full(len(times), analysis.bin_s))}
    raw_rates = xr.DataArray(means.filter(like="bin_").to_numpy()[:, : len(times)], coordinates, ("unit", "time_s"))
    rates = histograms.smoothed(raw_rates, analysis.smoothing_s)
    latency = histograms.latency(rates, (0, analysis.response_s[1]), xr.DataArray(baseline, dims="unit"))
    psths = pd.DataFrame(rates.values, means.index, pd.Index((1000 * times).round(), name="time_ms"))
    table = {"baseline_hz": baseline, "peak_hz": psths.loc[:, 0:].max(axis=1), "latency_ms": 1000 * latency.values}
    tuning_curves = means.filter(like="rank_")
    tuning_curves.columns = pd.RangeIndex(1, tuning_curves.shape[1] + 1, name="rank")
    return SelectiveCells(pd.DataFrame(table), psths, tuning_curves)


def compute_quartiles(cells: SelectiveCells) -> pd.DataFrame:
    """Compute the quartiles of each column of `cells.table`, indexed by percentile."""
    return cells.table.quantile(np.divide(QUARTILES, 100)).set_axis(pd.Index(QUARTILES, name="percentile"))


def get_measure_name(name: str, experiment: str) -> str:
    """Return the key in `MEASURES`, which has the prefix "IT" for the object series."""
    return f"IT {name}" if experiment == "objects" else name


def compute_curves(observations: pd.DataFrame) -> dict[str, pd.Series]:
    """Compute each measure, with the experiment as the outer index level."""
    curves: dict[str, dict[str, pd.Series]] = {}
    for experiment, rows in observations.groupby("experiment", sort=False):
        for name, curve in _compute_experiment_curves(rows).items():
            curves.setdefault(get_measure_name(name, experiment), {})[experiment] = curve.dropna()
    return {name: pd.concat(by_experiment, names=["experiment"]) for name, by_experiment in curves.items()}


def _compute_experiment_curves(rows: pd.DataFrame) -> dict[str, pd.Series]:
    curves = {}
    if (rows["p"] < SELECTIVE_P).any():
        cells = select_cells(rows)
        curves = dict(zip(("baseline", "peak rate", "latency"), dict(compute_quartiles(cells)).values(), strict=True))
        curves["tuning"] = _average_normalised(cells.tuning_curves, cells.table["baseline_hz"])
        curves["response shape"] = _average_normalised(cells.psths, cells.table["baseline_hz"])
    if "old_new_p" in rows and len(units := rows.drop_duplicates("subject").dropna(subset="old_new_p")):
        is_significant, prefers_old = units["old_new_p"] < OLD_NEW_P, units["prefers_old"] == 1
        proportions = {"new": (is_significant & ~prefers_old).mean(), "old": (is_significant & prefers_old).mean()}
        curves["old and new"] = pd.Series(proportions).rename_axis("fires_more_for")
    return curves


def _average_normalised(rates: pd.DataFrame, baseline: pd.Series) -> pd.Series:
    """Average (rate − baseline) / maximum rate over units, and scale the mean to a maximum magnitude of 1."""
    max_rates = rates.max(axis=1)
    mean = rates.sub(baseline, axis=0).div(max_rates.where(max_rates > 0), axis=0).mean()
    return mean / mean.abs().max()
