"""The weights and steps of change detection.

The squares are stored as episodes. The probe's location retrieves an episode that is still facilitated, and the probe's
colour is subtracted from the retrieved one. The whole design is our addition.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit

import snn_tb as tb

SATURATION = 20.0
"""An input that saturates an ensemble even if it is halved."""
RECALLED_LOGIT = 12.0
"""The logit of the correct response once the square has been retrieved."""
COMPETITOR_COUNT = 100
"""The index "nothing" represents this many indices that compete with the probed square."""
MISMATCH_PENALTY = 2.0
"""The decrease in a stored square's logit, −2|γ − stored|², if another location is probed."""


class Stimuli(NamedTuple):
    """The inputs of `Show`, with a row per square for `squares` and a row per trial for the others."""

    squares: np.ndarray
    cue: np.ndarray
    comparison: np.ndarray


def compute_temperature(settings: Any) -> float:
    """Return a temperature for sampling squares at which facilitation cannot outweigh a location mismatch."""
    return MISMATCH_PENALTY / max(settings.facilitation, SATURATION)


def count_delay_cycles(settings: Any, cycle_ms: float) -> int:
    """Return the number of samples in the retention interval."""
    return round(settings.retention_ms / cycle_ms)


def build_model(location_count: int, settings: Any) -> tb.Model:
    """Build a model with ensembles for the locations, the colours (one more), probe onset and the prior of a change."""
    sizes = {"place": location_count, "colour": location_count + 1, "onset": 1, "expectation": 1}
    kinds = np.repeat(list(sizes), list(sizes.values()))
    location, colour, onset, prior = (1.0 * (kinds == kind) for kind in sizes)
    domains = {"focus": ["attentive", "distracted"], "square": ["nothing"], "answer": ["same", "change"]}
    zeros = {label: 0 * location for labels in domains.values() for label in labels}
    slope = 4 * settings.guess_gain  # the slope of logit(p) at ½ is 4
    upward = {"nothing": SATURATION * onset, "change": RECALLED_LOGIT * (2 * colour - location) + slope * prior}
    biases = {
        "distracted": logit(settings.lapse).clip(-SATURATION, SATURATION),
        "nothing": compute_temperature(settings) * np.log(COMPETITOR_COUNT) - SATURATION,
        "change": settings.guess_bias - slope / 2,
    }
    modalities = {kind: np.flatnonzero(kinds == kind) for kind in sizes}
    embeddings = zeros | {"distracted": -2 * SATURATION * location}
    return tb.Model(embeddings, domains, biases, modalities=modalities, upward=zeros | upward)


def build_stimuli(model: tb.Model, trials: pd.DataFrame) -> Stimuli:
    """Build the inputs for the columns `probed`, `changed` and `change_probability`. Square i has colour i."""
    location, colour, onset, prior = (np.eye(model.n_ensembles)[[*rows]] for rows in model.modalities.values())
    probed = trials["probed"].to_numpy()
    probe_colour = colour[np.where(trials["changed"], len(location), probed)]
    prior_input = logit(trials["change_probability"].to_numpy()[:, None]).clip(-SATURATION, SATURATION) * prior
    return Stimuli(
        SATURATION * (location + colour[:-1]),
        SATURATION * (2 * location[probed] - location.sum(axis=0) + onset),
        # Only the retrieved ensembles stay above the offset, and the colour only if the probe's colour differs.
        prior_input - SATURATION * (probe_colour + (location.sum(axis=0) + colour.sum(axis=0)) / 2),
    )


def build_steps(model: tb.Model, trials: pd.DataFrame, settings: Any, delay_cycles: int) -> list[tb.Step]:
    """Build the steps of study, delay and probe. At set size N, only the last N squares receive short-term traces."""
    stimuli, temperature = build_stimuli(model, trials), compute_temperature(settings)
    decays = settings.square_facilitation_cycles, settings.square_adaptation_cycles
    steps: list[tb.Step] = []
    for square, stimulus in enumerate(stimuli.squares):
        trace = temperature * (square >= len(stimuli.squares) - trials["set_size"].to_numpy())
        steps.append(tb.ShortTerm(settings.facilitation * trace, settings.adaptation * trace, *decays))
        steps += [tb.Show(stimulus), tb.Store(f"square {square + 1}", "square"), tb.Clear()]
    if delay_cycles:
        steps.append(tb.Repeat([tb.Sample("square", temperature, alpha=0, beta=0)], max_cycles=delay_cycles))
    return [
        *steps,
        tb.ShortTerm(0, 0, *decays),
        tb.Show(stimuli.cue),
        tb.Sample("focus"),  # "distracted" cancels the location cue
        tb.Sample("square", temperature, alpha=0),
        tb.Show(stimuli.comparison),
        tb.Sample("answer", beta=0),
    ]
