"""Responses to two simultaneous stimuli, compared with the switching and averaging cells of Caruso et al.

Sampling writes back one of the two stimuli, so a cell switches between trials. Attention writes back both, so a cell
averages. No parameter is fitted.
"""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._shared import noisy_cells

import snn_tb as tb
from snn_tb.measures import intervals, mixtures

TRIALS, MOST_TRIALS = 10, 200
CIRCUIT_FAMILIES = "clocked", "cortical"
CORTICAL_DEFAULTS = {"cells": 64}
MODES = ("sampling", "attention")
EMBEDDING_RMS, TEMPERATURE, WINDOW_CYCLES, CONFIDENCE_THRESHOLD = 0.5, 0.5, 4, 0.95
CORTICAL_EMBEDDING_RMS, CORTICAL_WINDOW_CYCLES = 1, 2
"""These keep the embedding norm and the duration of the window as on a clocked circuit."""
RESULT_COLUMNS = {"subject": "CellId", "best": "WinModels", "probability": "WinPr"}
"""The columns of the authors' result table, which has a row per triplet."""
TRIPLET_COLUMNS = ["alt_freq_hz", "alt_pos_deg", "triplet"]
"""Optional columns of a spike-count table that distinguish the triplets of one cell."""

LABELS = {"triplets": "Usable triplets", "separation": "Median log Bayes factor for different rates to A and B"}

OUTSIDE_NETWORK = (
    "Embeddings are random, and the input of a pair is the mean of its two stimuli. On a clocked circuit, counts "
    "are from Poisson cells that are added for the measurement."
)


class Settings(tb.Settings):
    """Settings of `two-stimuli`."""

    sounds: int = Field(6, ge=2, le=10, description="Number of stimuli; each is presented alone and in every pair")
    cells: int = Field(24, ge=1, le=noisy_cells.ENSEMBLE_COUNT, description="Representation cells to classify")
    alpha: float = Field(1, ge=0, le=1, description="Fraction of the input retained in q when the indices write back")


def run(experiment: tb.Experiment, settings: Settings) -> tb.Result:
    """Classify each triplet of spike-count distributions (A, B, AB), under sampling and under attention."""
    if experiment.trials < mixtures.MIN_TRIALS:
        raise tb.InputError(f"A triplet needs {mixtures.MIN_TRIALS} trials per condition. Raise --trials.")
    run, counts = simulate_task(experiment, settings)
    exact_counts = simulate_task(replace(experiment, backend="exact"), settings)[1] if experiment.spiking else counts
    triplets, exact = (mixtures.classify_triplets(rows, ["mode", "subject", "pair"]) for rows in (counts, exact_counts))
    if triplets.empty:
        raise tb.InputError("No cell discriminates two stimuli with Poisson-like counts. Raise --trials or `cells`.")
    curves = {
        "sampled": compute_curves(triplets),
        "exact": compute_curves(exact),
        "exact_margin": compute_margins(exact),
        "sampled_margin": compute_margins(triplets),
        "n": count_triplets(triplets),
    }
    tables = {name: pd.DataFrame({key: curves[key][name] for key in curves}, dtype=float) for name in MEASURES}
    summary = {"shares": tables, "triplets": triplets.groupby("mode").size()}
    summary["separation"] = triplets["separation"].median()
    summary["meanings"] = LABELS | {name: measure.label for name, measure in MEASURES.items()}
    pair_trial = int(np.argmax(run.trials["first"] != run.trials["second"]))
    figures = tb.plots.rasters(run, "Two simultaneous stimuli. One is sampled, and rates shift towards it.", pair_trial)
    caption = "A, B: spike counts of the best-separated triplet. C, D: the winning model of each usable triplet."
    figures["accounts"] = plot_classification(run, counts, triplets, tables), caption
    return tb.Result(run, summary, figures, {"counts": counts}, observations=triplets)


def simulate_task(experiment: tb.Experiment, settings: Settings) -> tuple[tb.Run, pd.DataFrame]:
    """Return the run, and spike counts by cell, pair and trial. We assume that a pair's input is the mean of both."""
    names = [f"sound {index + 1}" for index in range(settings.sounds)]
    is_cortical = experiment.is_cortical
    rms, window_cycles = (
        (CORTICAL_EMBEDDING_RMS, CORTICAL_WINDOW_CYCLES) if is_cortical else (EMBEDDING_RMS, WINDOW_CYCLES)
    )
    model = noisy_cells.create_random_model({"sound": names}, rms, experiment.seed, is_cortical=is_cortical)
    stimuli = np.array(list(itertools.combinations_with_replacement(range(settings.sounds), 2)))
    trials = experiment.conditions(mode=MODES, stimulus=range(len(stimuli)))
    first, second = stimuli[trials["stimulus"]].T
    is_sampling = (trials["mode"] == "sampling").to_numpy()
    steps = [
        tb.Show((model.weights.embeddings[first] + model.weights.embeddings[second]) / 2),
        tb.Attend("sound", TEMPERATURE, np.where(is_sampling, 1, settings.alpha), ~is_sampling),
        tb.Sample("sound", TEMPERATURE, np.where(is_sampling, settings.alpha, 1), is_sampling),
        *[tb.Read()] * window_cycles,
    ]
    run = noisy_cells.simulate_with_noise(experiment, model, steps)
    counts = noisy_cells.count_read_spikes(experiment, run, range(3, len(steps)))[: settings.cells]
    records = [
        (f"{a + 1} and {b + 1}", condition, *sounds)
        for a, b in itertools.combinations(range(settings.sounds), 2)
        for condition, sounds in zip(mixtures.CONDITIONS, [(a, a), (b, b), (a, b)], strict=True)
    ]
    conditions = pd.DataFrame(records, columns=["pair", "condition", "first", "second"])
    run = run.with_trial_columns(mode=trials["mode"], first=first + 1, second=second + 1)
    rows = trials.assign(first=first, second=second, trial=trials.index).merge(conditions)
    rows = pd.DataFrame({"subject": range(len(counts))}).merge(rows[["mode", "pair", "condition", "trial"]], "cross")
    return run, rows.assign(count=counts[rows["subject"], rows["trial"]])


def read_observations(source: tb.Source) -> pd.DataFrame:
    """Read a table of classified triplets, or read a table of spike counts and classify its triplets."""
    names = [*RESULT_COLUMNS.values(), "cell", "condition", "count", *TRIPLET_COLUMNS]
    if source.find_header(["mode", *RESULT_COLUMNS]):
        table = source.table(["probability"], ["subject", "best", "mode"])
    elif {"WinModels", "WinPr"} & {*source.table([], names, names)}:
        table = source.table(["WinPr"], ["CellId", "WinModels"])
        table = table[[*RESULT_COLUMNS.values()]].set_axis([*RESULT_COLUMNS], axis=1)
    else:
        return _classify_count_table(source)
    table["best"] = table["best"].str.lower()
    if not (is_valid := table["best"].isin(mixtures.HYPOTHESES) & table["probability"].between(0, 1)).all():
        line, models = is_valid.idxmin(), ", ".join(mixtures.HYPOTHESES)
        raise tb.InputError(f"Line {line} of {source.path} needs WinPr in [0, 1], and WinModels among {models}.")
    return table


def _classify_count_table(source: tb.Source) -> pd.DataFrame:
    table = source.table(["count"], ["cell", "condition", *TRIPLET_COLUMNS], TRIPLET_COLUMNS)
    table = table.rename(columns={"cell": "subject"}).assign(condition=table["condition"].str.upper())
    table = source.exclude(table, table["count"].isna(), "no count")
    keys = ["subject", *table.columns.intersection(TRIPLET_COLUMNS)]
    triplets = mixtures.classify_triplets(table, keys)
    if triplets.empty:
        raise tb.InputError(
            f"No triplet of {source.path} is usable. Each needs {mixtures.MIN_TRIALS} trials of A, B and AB, and "
            "Poisson-like counts that differ between A and B."
        )
    is_unusable = table[keys].merge(triplets, "left", keys)["best"].isna().set_axis(table.index)
    source.exclude(table, is_unusable, "unusable triplet")
    return triplets


def compute_curves(triplets: pd.DataFrame) -> dict[str, pd.Series]:
    """Compute the proportion of triplets that each model wins. Recorded cells are compared with both modes."""
    index = pd.MultiIndex.from_product([["all", "confident"], mixtures.HYPOTHESES], names=["triplets", "account"])
    curves = {}
    for mode in MODES:
        rows = triplets[triplets["mode"] == mode] if "mode" in triplets else triplets
        proportions = [
            winners.value_counts().reindex(mixtures.HYPOTHESES, fill_value=0) / len(winners)
            for winners in (rows["best"], rows["best"][rows["probability"] > CONFIDENCE_THRESHOLD])
        ]
        curves[f"accounts_by_{mode}"] = pd.Series(np.concatenate(proportions), index)
    return curves


def count_triplets(triplets: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the number of triplets behind each value of `compute_curves`."""
    counts = {}
    for mode in MODES:
        is_confident = triplets["probability"][triplets["mode"] == mode] > CONFIDENCE_THRESHOLD
        counts[f"accounts_by_{mode}"] = np.repeat([len(is_confident), is_confident.sum()], len(mixtures.HYPOTHESES))
    return counts


def compute_margins(triplets: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the 95 % margins of `compute_curves` by a two-way jackknife, since replicate runs are slow to classify.

    The triplets of a pair share their trials, and those of a cell share their counts. No margin is below the binomial.
    """
    resamples = [
        [compute_curves(triplets[triplets[key] != value]) for value in triplets[key].unique()]
        for key in ("pair", "subject")
    ]
    margins = {}
    for (name, curve), counts in zip(compute_curves(triplets).items(), count_triplets(triplets).values(), strict=True):
        jackknives = (pd.DataFrame(dict(enumerate(fold[name] for fold in folds)), curve.index) for folds in resamples)
        clustered = np.hypot(*map(intervals.compute_jackknife_margins, jackknives))
        margins[name] = clustered.clip(lower=intervals.compute_binomial_margin(curve, counts))
    return margins


@tb.plots.styled
def plot_classification(run: tb.Run, counts: pd.DataFrame, triplets: pd.DataFrame, tables: dict[str, Any]) -> Any:
    """Plot an example triplet's spike counts and the proportions of winning models, and return the figure."""
    figure, axes = tb.plots.panels([list(MODES), list(tables)], 5.2, height_ratios=[2, 3])
    example = counts.merge(triplets.nlargest(1, "separation")[["subject", "pair"]])
    for mode, (name, table) in zip(MODES, tables.items(), strict=True):
        for row, condition in enumerate(("A", "AB", "B")):
            values = example["count"][(example["mode"] == mode) & (example["condition"] == condition)]
            axes[mode].plot(values, row + np.linspace(-0.25, 0.25, len(values)), "o", markersize=3)
        axes[mode].set_yticks(range(3), ["A", "AB", "B"])
        axes[mode].set(title=mode.capitalize(), xlabel="Spike count", xlim=(0, example["count"].max() + 2))
        tb.plots.measured_bars(run, table, "Proportion of triplets", axes[name])
    return figure


MEASURES = {
    f"accounts_by_{mode}": tb.Measure(f"Proportion of triplets, under {mode}", "architecture") for mode in MODES
}
STUDY = tb.Study(
    "Caruso et al. (2018), Nature Communications 9: 2715", "neural/caruso2018_multiplexing/363triplets.csv"
)
PARADIGM = tb.Paradigm(read_observations, compute_curves, MEASURES, (STUDY,))
