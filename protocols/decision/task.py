"""The settings, model and steps of `decision`."""

from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._shared import choice_tasks, choice_timing

import snn_tb as tb

DIRECTIONS = ["left", "right"]
WEIGHT = 8.0
"""From a direction's ensemble to its index. Input of ±x then gives a logit difference of 8 tanh(x/2), about 4x."""
CATEGORY_STRENGTH = 0.1
"""The coherence that every category stands for. Categories differ in their `gain`."""
MIN_CORTICAL_WAIT_MS = 40
"""The shortest `Wait` of the cortical circuit. It is added to the non-decision time, and does not count as RT."""


class Settings(choice_timing.TimingSettings):
    """Settings of `decision`."""

    coherences: tb.Numbers = Field(
        (0, 0.032, 0.064, 0.128, 0.256, 0.512), min_length=1, description="Motion coherences, as proportions"
    )
    gain: float = Field(7.3, ge=-1000, le=1000, description="Logit difference per unit of coherence, at low coherence")
    lead: choice_timing.Threshold = Field(10.3, description="Initial threshold: the required lead, in samples")
    rule: Literal["lead", "count"] = Field("lead", description="With count, `lead` samples of one direction suffice")
    leak: float = Field(0.44, ge=0, le=8, description="Logit difference against a direction, per sample of its lead")
    feedback: float = Field(0, ge=0, le=1, description="β of each sample; it favours repeating the same direction")


def get_condition_column(trials: pd.DataFrame | None) -> str:
    """Return "condition" if the conditions of `trials` are categories, and otherwise "coherence"."""
    return "condition" if trials is not None and "condition" in trials else "coherence"


def get_strengths(trials: pd.DataFrame) -> np.ndarray:
    """Return each trial's coherence, or `CATEGORY_STRENGTH`."""
    return np.full(len(trials), CATEGORY_STRENGTH) if "condition" in trials else trials["coherence"].to_numpy(float)


def simulate_task(
    experiment: tb.Experiment, settings: Settings, design: pd.DataFrame | None
) -> tuple[tb.Run, pd.DataFrame]:
    """Simulate `experiment.trials` trials per condition, and return the run and its observations."""
    if design is not None and "condition" in design:
        trials = experiment.conditions(condition=choice_tasks.get_categories(design, "condition"))
    else:
        trials = experiment.conditions(coherence=choice_tasks.get_levels(design, "coherence", settings.coherences, 1))
    return simulate_trials(experiment, settings, trials.assign(subject=0))


def simulate_trials(experiment: tb.Experiment, settings: Settings, design: pd.DataFrame) -> tuple[tb.Run, pd.DataFrame]:
    """Simulate one trial per row of `design`."""
    experiment = choice_timing.configure_cycle(experiment, settings)
    settings = settings.model_copy(update={"cycle_ms": experiment.circuit.cycle_ms})
    inputs = choice_timing.TrialInputs(settings, choice_timing.create_generator(experiment), len(design))
    rightward = np.arange(len(design)) % 2
    motion = inputs.draw_evidence(settings.gain * get_strengths(design)) * (2 * rightward - 1) * 2 / WEIGHT
    model, beta = build_model(settings.leak, settings.feedback)
    thresholds = choice_timing.create_thresholds(dict(settings), settings.lead, settings.rule)
    delays_ms = inputs.draw_delays_ms(settings.non_decision_ms, settings.non_decision_cv, lapse_cycles=1)
    padding_ms = MIN_CORTICAL_WAIT_MS * experiment.is_cortical
    steps = [
        tb.Show(np.outer(motion, [-1, 1])),
        inputs.draw_repeat(tb.Sample("direction", beta=beta), thresholds),
        tb.Wait(delays_ms + padding_ms),
    ]
    run = experiment.simulate(model, steps)

    correct, decision_end_s = choice_tasks.decode_response(run, 1, np.take(model.labels, rightward))
    # On the cortical circuit, the response cells fire before the last cycle ends.
    decision_s = run.trials["response_time_s"].to_numpy() - run.get_cycle_starts(0)
    rt_s = decision_s + run.durations_s - decision_end_s - padding_ms / 1000
    trials = design[[get_condition_column(design)]].assign(correct=correct, rt_s=rt_s)
    return run.with_trial_columns(**trials.reset_index(drop=True)), trials.assign(subject=design["subject"])


def build_model(leak: float, feedback: float) -> tuple[tb.Model, float]:
    """Return the model, and the β of its samples.

    With a `leak`, the top-down weights differ from the bottom-up ones: a sample takes input from its own direction's
    ensemble, and gives it to the other.
    """
    domains, weights = {"direction": DIRECTIONS}, WEIGHT * np.eye(2)
    if not leak:
        return tb.Model(dict(zip(DIRECTIONS, weights, strict=True)), domains), feedback
    top_down = feedback * weights + 2 * leak / WEIGHT * (1 - 2 * np.eye(2))
    embeddings, upward = (dict(zip(DIRECTIONS, rows, strict=True)) for rows in (top_down, weights))
    return tb.Model(embeddings, domains, upward=upward), 1
