"""Sessions of the three experiments on the cortical circuit, with the baseline and the sensory delay simulated.

A picture is a random vector that shares a component with the others of its category. Digits of one class are too alike
for their indices to be told apart at the temperatures that this circuit supports.
"""

import numpy as np
import pandas as pd
from snn_tb.protocols.concept_cells.measures import ANALYSES
from snn_tb.protocols.concept_cells.sessions import CATEGORY_COUNT, TIMINGS_S, Design

import snn_tb as tb

ENSEMBLE_COUNT, EMBEDDING_NORM, TEMPERATURE = 24, 4, 0.25
CATEGORY_SHARE = 0.12
"""The share of a picture's variance that it has in common with its category."""
VIEW_SHARE = 0.1
"""The share of an object's variance that changes between presentations."""
ONSET_CYCLE, INTERVAL_MS = 1, 400
INPUT_GAIN, BETA = 1.1, 0.15
"""The input is this multiple of a picture's embedding. A sample writes this fraction of its embedding back."""


def simulate_session(experiment: tb.Experiment, design: Design, layer: str, delay_ms: float) -> tb.Run:
    """Present the design's pictures, and record `layer`. A picture appears at the start of cycle `ONSET_CYCLE`."""
    generator = np.random.default_rng([experiment.seed, 1])
    model, inputs, trials = create_stimuli(design, generator)
    order = generator.permutation(len(trials))
    samples = [tb.Sample(domain, TEMPERATURE, beta=BETA) for domain in ("picture", "category")]
    samples *= max(1, round(TIMINGS_S[design.experiment][0] / experiment.cycle_s / 2))
    steps: list[tb.Step] = [tb.Wait(-1000 * ANALYSES[design.experiment].baseline_s[0]), tb.Wait(delay_ms)]
    steps += [tb.Show(INPUT_GAIN * inputs[order]), *samples, tb.Clear(), tb.Wait(INTERVAL_MS)]
    return experiment.simulate(model, steps, record=layer).with_trial_columns(**trials.iloc[order].to_dict("list"))


def create_stimuli(design: Design, generator: np.random.Generator) -> tuple[tb.Model, np.ndarray, pd.DataFrame]:
    """Return a model with an index per studied picture and category, the inputs, and their conditions."""

    def draw_similar(vectors: np.ndarray, share: float) -> np.ndarray:
        mixed = np.sqrt(share) * vectors + np.sqrt(1 - share) * generator.normal(size=vectors.shape)
        return mixed / np.sqrt(np.mean(mixed**2, axis=1, keepdims=True))

    categories = draw_similar(np.zeros((CATEGORY_COUNT, ENSEMBLE_COUNT)), 0)
    repeat, stimulus = np.divmod(np.arange(design.stimulus_count * design.repeat_count), design.stimulus_count)
    trials = pd.DataFrame({"stimulus": stimulus})
    if design.experiment == "old-new":
        studied, new = (draw_similar(categories[stimulus], CATEGORY_SHARE) for _ in range(2))
        trials["is_old"] = (repeat % 2 == 0).astype(int)
        presented = np.where(trials[["is_old"]], studied, new)
    else:
        studied = draw_similar(categories[np.arange(design.stimulus_count) % CATEGORY_COUNT], CATEGORY_SHARE)
        presented = draw_similar(studied[stimulus], 1 - VIEW_SHARE * (design.experiment == "objects"))
    vectors = {"picture": studied, "category": categories}
    domains = {name: [f"{name} {index}" for index in range(len(rows))] for name, rows in vectors.items()}
    scale = EMBEDDING_NORM / np.sqrt(ENSEMBLE_COUNT)
    embeddings = {
        label: scale * row for name in domains for label, row in zip(domains[name], vectors[name], strict=True)
    }
    model = tb.Model(embeddings, domains, {label: -row.sum() / 2 for label, row in embeddings.items()})
    return model, scale * presented, trials
