"""The likelihood of change-detection responses, summed over the unobserved refreshes, focus and retrieval."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax
from snn_tb.protocols._shared import detection_model

import snn_tb as tb

DESIGN_COLUMNS = ["set_size", "change_probability", "changed"]
MIN_STATE_PROBABILITY, MAX_STATE_COUNT = 1e-6, 128
"""After each refresh, improbable states are dropped and the others are renormalised."""
MIN_PROBABILITY = 1e-12

BOUNDS = {
    "square_facilitation_cycles": (2.0, 6.0),
    "square_adaptation_cycles": (0.5, 1.5),
    "lapse": (0.0, 0.5),
    "guess_bias": (-2.5, 2.5),
    "guess_gain": (0.0, 3.0),
}


class Traces(NamedTuple):
    """The arguments of `ShortTerm` for a square, with amplitudes in units of the temperature."""

    facilitation: float
    adaptation: float
    facilitation_cycles: float
    adaptation_cycles: float

    def compute_logits(self, ages: np.ndarray) -> np.ndarray:
        """Compute facilitation minus adaptation, `ages` cycles after a win. An infinite age gives 0."""
        facilitation = self.facilitation * np.exp(-ages / self.facilitation_cycles)
        return facilitation - self.adaptation * np.exp(-ages / self.adaptation_cycles)


@lru_cache(maxsize=256)
def compute_trace_distribution(
    traces: Traces, set_size: int, location_count: int, delay_cycles: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the squares' trace logits at the retrieval, with a row per state, and the probability of each state.

    A state is the number of cycles since each square won. In the delay q is 0, which cues all squares equally and
    excludes the index "nothing", so the traces alone determine each refresh.
    """
    ages = np.arange(location_count, 0, -1.0)[None]
    ages, probabilities = np.where(ages <= set_size, ages, np.inf), np.ones(1)
    for _ in range(delay_cycles):
        joint = probabilities[:, None] * softmax(traces.compute_logits(ages), axis=1)
        parent, winner = np.nonzero(joint > MIN_STATE_PROBABILITY)
        ages = np.where(winner[:, None] == np.arange(location_count), 1, ages[parent] + 1)
        _, first, state = np.unique(ages.view(f"V{ages[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
        probabilities = np.bincount(state, joint[parent, winner])
        retained = np.argsort(-probabilities, kind="stable")[:MAX_STATE_COUNT]
        ages, probabilities = ages[first[retained]], probabilities[retained] / probabilities[retained].sum()
    return traces.compute_logits(ages + 1), probabilities  # The sample of the focus takes one more cycle.


def prepare_design(design: pd.DataFrame) -> Callable[[Mapping[str, Any]], np.ndarray]:
    """Return the function from the settings to each trial's probability of the response "change".

    Every square is equally likely to be probed. The retention interval is counted in cycles of the default circuit.
    """
    grouped, location_count = design.groupby(DESIGN_COLUMNS), int(design["set_size"].max())
    condition_indices, conditions = grouped.ngroup().to_numpy(), grouped.size().index.to_frame(index=False)
    probes = conditions.loc[conditions.index.repeat(conditions["set_size"])]
    probes = probes.assign(probed=location_count - 1 - probes.groupby(level=0).cumcount())
    rows_by_size, cycle_ms = probes.groupby("set_size").indices, tb.Circuit().cycle_ms
    probe_weights, probe_conditions = 1 / probes["set_size"].to_numpy(), probes.index.to_numpy()

    def compute_change_probabilities(parameters: Mapping[str, Any]) -> np.ndarray:
        settings = SimpleNamespace(**parameters)
        model = detection_model.build_model(location_count, settings)
        stimuli = detection_model.build_stimuli(model, probes)
        decays = settings.square_facilitation_cycles, settings.square_adaptation_cycles
        traces = Traces(settings.facilitation, settings.adaptation, *decays)
        delay_cycles = detection_model.count_delay_cycles(settings, cycle_ms)

        def compute_logits(domain: str, q: np.ndarray) -> np.ndarray:
            logits = tb.compute_cued_logits(stimuli.squares, q.reshape(-1, model.n_ensembles), model)
            members = np.r_[model.members(domain), np.full(location_count, domain == "square")]
            return logits[:, members].reshape(*q.shape[:-1], -1)

        focus = softmax(compute_logits("focus", stimuli.cue), axis=1)
        cues = stimuli.cue[:, None] + model.weights.embeddings[model.members("focus")]
        cued_logits = compute_logits("square", cues) / detection_model.compute_temperature(settings)
        retrieved = np.vstack([model.embedding("nothing"), stimuli.squares])
        says_change = softmax(compute_logits("answer", stimuli.comparison[:, None] + retrieved), axis=2)[..., 1]
        by_probe = np.empty(len(probes))
        for set_size, rows in rows_by_size.items():
            trace_logits, weights = compute_trace_distribution(traces, set_size, location_count, delay_cycles)
            trace_logits = np.pad(trace_logits, ((0, 0), (1, 0)))
            # The cue depends only on the probed square, and the rows repeat the squares for each condition.
            retrieval = weights @ softmax(cued_logits[rows[:set_size], :, None] + trace_logits, axis=3)
            retrieval = retrieval[np.arange(len(rows)) % set_size]
            by_probe[rows] = np.einsum("pf,pfs,ps->p", focus[rows], retrieval, says_change[rows])
        return np.bincount(probe_conditions, probe_weights * by_probe)[condition_indices]

    return compute_change_probabilities


def prepare_likelihood(trials: pd.DataFrame) -> Callable[[Mapping[str, Any]], np.ndarray]:
    """Return the function from the settings to the log probability of each trial's response."""
    compute_change_probabilities, said_change = prepare_design(trials), trials["said_change"].to_numpy(bool)

    def compute_log_likelihood(parameters: Mapping[str, Any]) -> np.ndarray:
        probabilities = compute_change_probabilities(parameters)
        return np.log(np.where(said_change, probabilities, 1 - probabilities).clip(MIN_PROBABILITY))

    return compute_log_likelihood


def simulate_design(
    parameters: Mapping[str, Any], design: pd.DataFrame, generator: np.random.Generator
) -> pd.DataFrame:
    """Draw a response for each trial of `design`."""
    return design.assign(said_change=1.0 * (generator.random(len(design)) < prepare_design(design)(parameters)))


LIKELIHOOD = tb.Likelihood("Tensor Brain", prepare_likelihood, simulate_design, BOUNDS)
