"""Rasters of recorded units beside those of simulated units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from snn_tb.protocols.concept_cells.figures import plot_raster
from snn_tb.protocols.concept_cells.measures import QUARTILES, select_cells

import snn_tb as tb

type Units = tuple[Sequence[tb.Recording], pd.DataFrame]
"""Sessions, and the observations of their units, which are numbered consecutively across sessions."""


@tb.plots.styled
def plot_unit_pairs(recorded: Units, simulated: Units) -> dict[str, tuple[Any, str]]:
    """Plot the selective units at the quartiles of peak rate, and return the figure as an entry of `Result.figures`."""
    sources = {"Recorded": recorded, "Simulated": simulated}
    peaks_hz = {name: select_cells(rows).table["peak_hz"].dropna().sort_values() for name, (_, rows) in sources.items()}
    if not (unit_count := min(map(len, peaks_hz.values()))):
        return {}
    percentiles = {1: [50], 2: [25, 75]}.get(unit_count, list(QUARTILES))
    mosaic = [[f"{name} {percentile}" for name in sources] for percentile in percentiles]
    figure, axes = tb.plots.panels(mosaic, 0.3 + 1.8 * len(percentiles))
    for name, (sessions, observations) in sources.items():
        offsets = np.cumsum([0, *(len(session.units) for session in sessions)])
        for percentile in percentiles:
            unit = peaks_hz[name].index[len(peaks_hz[name]) * percentile // 100]
            number, ax = np.searchsorted(offsets, unit, side="right") - 1, axes[f"{name} {percentile}"]
            plot_raster(sessions[number], int(unit - offsets[number]), observations["experiment"].iloc[0], ax)
            ax.set(title=f"{name}, peak {peaks_hz[name][unit]:.0f} Hz")
    caption = "The selective units at the quartiles of peak rate, each for its best and its worst stimulus."
    return {"units": (figure, caption)}
