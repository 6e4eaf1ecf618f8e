"""PSTHs of an index when its concept is presented and when a later cue reactivates it, as in Bausch et al.

Observations have a row per `subject` (a cell), `event` and `time_s` from that event, with the cell's `response` above
its baseline. Model and data are both normalised for gain and sensory delay, so no parameter is fitted.
"""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

import snn_tb as tb
from snn_tb.measures import histograms

EVENTS = ("shown", "other shown", "cued")
COLUMNS = ["subject", "event", "time_s", "response"]
BIN_S, SMOOTHING_S, WINDOW_S = 0.02, 0.05, (-0.3, 1.6)
BASELINE_STOP_S = -0.1
RESPONSE_WINDOW_MS, REACTIVATION_WINDOW_MS = (-200, 780), (0, 1280)
"""Relative to response onset. The first ends with the picture, and the second with the authors' recording."""
SECOND_PICTURE_S = 1.45
"""Onset of the second picture, which is the cue in the experiment."""

STUDY = tb.Study(
    "Bausch et al. (2021), Nature Communications, doi:10.1038/s41467-021-26327-3",
    "neural/bausch2021_reactivation/fig5a.mat",
)
MEASURES = {
    "response": tb.Measure("Picture PSTH / peak response", "architecture", subset="event == 'shown'"),
    "reactivation": tb.Measure("Cue PSTH / peak response", "architecture", subset="event == 'cued'"),
}


def compute_psths(run: tb.Run, concepts: ArrayLike, controls: ArrayLike, onset: int, cue: int) -> pd.DataFrame:
    """Compute the smoothed PSTH of each index for each of `EVENTS`, as observations.

    Parameters
    ----------
    run
        The simulated trials.
    concepts
        The label that each trial presents.
    controls
        For each trial, a label that it does not present, or a missing value.
    onset, cue
        The cycles at which the concept and the cue are presented.
    """
    tables, cue_delay_s = [], (run.get_cycle_starts(cue) - run.get_cycle_starts(onset)).min()
    for event, cycle, labels in zip(EVENTS, (onset, onset, cue), (concepts, controls, concepts), strict=True):
        if pd.isna(labels := np.asarray(labels, object)).all():
            continue
        stop_s = WINDOW_S[1] if event == "cued" else min(WINDOW_S[1], cue_delay_s)
        recording = _extract_index_spikes(run, labels, cycle)
        counts = histograms.aligned_counts(recording, (WINDOW_S[0], stop_s), BIN_S, "event_s", within_trials=True)
        rates = histograms.smoothed(histograms.histogram(counts[0], labels)["rate_hz"], SMOOTHING_S)
        if event == "shown":
            baseline_hz = float(rates.sel(time_s=slice(None, BASELINE_STOP_S)).mean()) if run.is_cortical else 0.0
        rates = rates - baseline_hz
        table = rates.to_series().rename_axis(["subject", "time_s"]).reset_index(name="response")
        tables.append(table.assign(event=event, time_s=(table["time_s"] + BIN_S / 2).round(6)).dropna())
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)


def _extract_index_spikes(run: tb.Run, labels: np.ndarray, event_cycle: int) -> tb.Recording:
    """Return one unit with the spikes of index `labels[trial]` in each trial. The exact model has one spike per win."""
    if run.layers:
        spikes = run.layer("index")
        trial, index, time_s = spikes.trial, spikes.ensemble, (spikes.step + 0.5) * spikes.dt_s
    else:
        trial, index = run.history["trial"].to_numpy(), run.history["index"].to_numpy()
        time_s = run.history[["start_s", "stop_s"]].to_numpy().mean(axis=1)
    is_target = (index == pd.Index(run.program.model.labels).get_indexer(labels)[trial]) & (index >= 0)
    # Clocked indices are silent at rest, so the time before a trial counts as observed. The time after it does not.
    offsets_s = np.arange(len(labels)) * (run.durations_s.max() - WINDOW_S[0])
    trial_times = {"start_s": WINDOW_S[0], "stop_s": run.durations_s, "event_s": run.get_cycle_starts(event_cycle)}
    trials = pd.DataFrame(trial_times).add(offsets_s, axis=0)
    times_s = offsets_s[trial[is_target]] + time_s[is_target]
    return tb.Recording.of_spikes(np.zeros(len(times_s), int), times_s, pd.DataFrame({"unit": ["target"]}), trials)


def compute_curves(observations: pd.DataFrame) -> dict[str, pd.Series]:
    """Compute mean PSTHs, divided by the peak of the response to a presented concept and shifted by its latency."""
    if "event" not in observations or not (observations["event"] == "shown").any():
        return {}
    means = observations.groupby(["event", "time_s"])["response"].mean()
    response = means["shown"][lambda curve: (curve.index >= 0) & (curve.index < 1)]
    if not response.max() > 0:
        return {}
    latency_s = float(histograms.latency(xr.DataArray(response)))

    def resample_psth(event: str, window_ms: tuple[int, int], axis_name: str) -> pd.Series:
        times_ms = pd.RangeIndex(window_ms[0], window_ms[1] + 1, round(1000 * BIN_S), name=axis_name)
        values = np.interp(latency_s + times_ms / 1000, means[event].index, means[event], np.nan, np.nan)
        return pd.Series(values / response.max(), times_ms)

    events = [event for event in EVENTS[:2] if event in means]
    psths = {event: resample_psth(event, RESPONSE_WINDOW_MS, "time_from_response_onset_ms") for event in events}
    curves = {"response": pd.concat(psths, names=["concept"])}
    if "cued" in means:
        curves["reactivation"] = resample_psth("cued", REACTIVATION_WINDOW_MS, "time_from_cue_less_latency_ms")
    return curves


def summarize_curves(curves: dict[str, pd.Series]) -> dict[str, float]:
    """Return the response's full width at half maximum, and the amplitude and time of the reactivation's peak."""
    if "reactivation" not in curves or curves["reactivation"].isna().all():
        return {}
    return {
        "response_width_ms": 1000 * BIN_S * (curves["response"]["shown"] >= 0.5).sum(),
        "reactivation_peak": curves["reactivation"].max(),
        "reactivation_ms": curves["reactivation"].idxmax() if curves["reactivation"].max() > 0 else np.nan,
    }
