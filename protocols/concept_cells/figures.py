"""Rasters, PSTHs and tuning curves of the sampled model units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from snn_tb.protocols.concept_cells.measures import ANALYSES, get_measure_name, select_cells

import snn_tb as tb
from snn_tb.measures import histograms, tuning

MAX_RASTER_ROWS = 20
SOURCE_COLORS = {"Model": "C0", "Data": "C1"}
CURVE_PANELS = {"response shape": ("PSTH", "Time from onset (ms)"), "tuning": ("Tuning", "Stimulus rank")}
"""The title and x label of each measure's panel."""


@tb.plots.styled
def plot_cells(
    paradigm: tb.Paradigm,
    sessions: Sequence[tb.Recording],
    simulated: Sequence[pd.DataFrame],
    recorded: pd.DataFrame | None,
) -> dict[str, tuple[Any, str]]:
    """Plot a row per experiment that has a selective unit, and return it as an entry of `Result.figures`."""
    rows = [
        (*pair, cells) for pair in zip(sessions, simulated, strict=True) if len(cells := select_cells(pair[1]).table)
    ]
    if not rows:
        return {}
    mosaic = [[f"{name} {row}" for name in ("raster", *CURVE_PANELS)] for row in range(len(rows))]
    figure, axes = tb.plots.panels(mosaic, 0.5 + 1.9 * len(rows))
    for row, (session, observations, cells) in enumerate(rows):
        experiment, unit = observations["experiment"].iloc[0], cells["peak_hz"].sort_values().index[len(cells) // 2]
        plot_raster(session, int(unit), experiment, axes[f"raster {row}"])
        axes[f"raster {row}"].set_title(f"{experiment.capitalize()}: {session.units['layer'][0]}")
        sources = {"Model": observations} | ({} if recorded is None else {"Data": recorded})
        estimates = {label: paradigm.estimate_curves(table) for label, table in sources.items()}
        for name, (title, xlabel) in CURVE_PANELS.items():
            ax = axes[f"{name} {row}"]
            for label, tables in estimates.items():
                _plot_mean(tables[get_measure_name(name, experiment)].loc[experiment], label, ax)
            ax.set_title(f"Model n = {len(cells):,}", loc="right", size=7, color="0.33")
            ax.axhline(0, color="#B0B0B0", linewidth=0.6, zorder=0)
            ax.set(xlabel=xlabel, ylabel="Normalised response", title=title)
            ax.locator_params("x", integer=True, nbins=5)
    caption = (
        "Left: the selective unit with the median peak rate, for its best (blue) and worst (grey) stimulus. "
        "Middle and right: the mean baseline-subtracted response of all selective units."
    )
    return {"cells": (figure, caption)}


def _plot_mean(table: pd.DataFrame, label: str, ax: Axes) -> None:
    mean, margin, color = table["sampled"], table["sampled_margin"], SOURCE_COLORS[label]
    band = ax.fill_between(table.index, mean - margin, mean + margin, color=color, alpha=0.22, linewidth=0)
    tb.plots.add_figure_entry(ax, f"{label}, 95 % CI", (band, *ax.plot(mean, color=color)))


def plot_raster(session: tb.Recording, position: int, experiment: str, ax: Axes) -> None:
    """Draw the spikes of the unit at `position`, for its best and its worst stimulus."""
    response_s, stimuli = ANALYSES[experiment].response_s, session.trials["stimulus"]
    responses = histograms.trial_rates(histograms.aligned_counts(session, response_s, event="onset_s"))
    means = tuning.tuning_curves(responses, stimuli).loc[position]
    window_s = -response_s[1] / 4, response_s[1]
    spikes = histograms.aligned_spikes(session, window_s, "onset_s").query("position == @position")
    best, worst = (np.flatnonzero(stimuli == name)[:MAX_RASTER_ROWS] for name in (means.idxmax(), means.idxmin()))
    trains = [1000 * spikes["time_s"][spikes["trial"] == trial].to_numpy() for trial in (*best, *worst)]
    ax.eventplot(trains, colors=["C0"] * len(best) + ["0.45"] * len(worst), linelengths=0.9, linewidths=0.6)
    ax.axvline(0, color="#B0B0B0", linewidth=0.6, zorder=0)
    ax.set(xlim=np.multiply(window_s, 1000), ylim=(len(trains) - 0.5, -0.5), xlabel="Time from onset (ms)")
    ax.set_yticks([len(best) / 2, len(trains) - len(worst) / 2], ["best", "worst"], rotation=90, va="center")
    ax.tick_params("y", length=0)
    ax.set(ylabel="Trials, by stimulus")
