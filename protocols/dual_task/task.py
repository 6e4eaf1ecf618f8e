"""The settings, model and steps of `dual-task`."""

import math

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import logit
from snn_tb.protocols._shared import choice_tasks, choice_timing

import snn_tb as tb

MAX_SOA_MS = 5000
COLOURS, DIGITS = ["blue", "yellow"], ["3", "4"]
ENSEMBLES = [*COLOURS, *DIGITS]
WEIGHT = 8.0
GATE_OFFSET = 8.0
"""A feature's ensemble rests at −GATE_OFFSET, where input has no effect. Its task's episode cancels the offset."""
CORTICAL_GATE_OFFSET, CORTICAL_DEADLINE_CYCLES = 5.0, 5
FIXATION_MS = 500
WITHHOLDING_MS = 125
"""A withheld first response waits until this long after the digit has arrived."""
SWITCH_CV = 0.7
"""The SD of the delay between the tasks, over its mean."""


class Settings(choice_timing.TimingSettings):
    """Settings of `dual-task`."""

    asynchronies_ms: tb.Numbers = Field((50, 150, 300, 800), min_length=1, description="SOAs, from colour to digit")
    retrieval: float = Field(0.29, ge=0.05, le=0.99, description="Probability per cycle of retrieving the first task")
    first_evidence: float = Field(0.91, ge=0, le=7, description="Logit difference in favour of the correct colour")
    second_evidence: float = Field(1.62, ge=0, le=7, description="Logit difference in favour of the correct digit")
    first_lead: choice_timing.Threshold = Field(7.6, description="Initial threshold for the colour, in samples")
    second_lead: choice_timing.Threshold = Field(1.5, description="Initial threshold for the digit, in samples")
    switch_ms: float = Field(
        140, ge=0, le=5000, description="Mean of the gamma-distributed delay between the two tasks"
    )
    withholding: float = Field(0.06, ge=0, le=1, description="Probability that the first response waits for the digit")
    non_decision_ms: choice_timing.NonDecisionMean = 262
    non_decision_cv: choice_timing.NonDecisionVariation = 0.34


def simulate_task(
    experiment: tb.Experiment, settings: Settings, design: pd.DataFrame | None
) -> tuple[tb.Run, pd.DataFrame]:
    """Simulate `experiment.trials` trials per SOA, and return the run and its observations."""
    soas_ms = choice_tasks.get_levels(design, "asynchrony_ms", settings.asynchronies_ms, MAX_SOA_MS)
    return simulate_trials(experiment, settings, experiment.conditions(asynchrony_ms=soas_ms).assign(subject=0))


def simulate_trials(experiment: tb.Experiment, settings: Settings, design: pd.DataFrame) -> tuple[tb.Run, pd.DataFrame]:
    """Simulate one trial per row of `design`."""
    experiment, generator = (
        choice_timing.configure_cycle(experiment, settings),
        choice_timing.create_generator(experiment),
    )
    trial_count, soas_ms = len(design), design["asynchrony_ms"].to_numpy()
    colour, digit = np.take(COLOURS, np.arange(trial_count) % 2), np.take(DIGITS, np.arange(trial_count) // 2 % 2)
    first, second = (choice_timing.TrialInputs(settings, generator, trial_count) for _ in range(2))
    delays_ms = first.draw_delays_ms(settings.non_decision_ms, settings.non_decision_cv, lapse_cycles=2)
    is_withheld = generator.random(trial_count) < settings.withholding

    gate_offset, deadline = GATE_OFFSET, choice_timing.count_timeout_cycles(settings.cycle_ms)
    leads = settings.first_lead, settings.second_lead
    thresholds = [choice_timing.create_thresholds(dict(settings), lead) for lead in leads]
    if experiment.is_cortical:
        gate_offset, deadline = CORTICAL_GATE_OFFSET, CORTICAL_DEADLINE_CYCLES + 2 * math.ceil(max(leads)) - 2
        thresholds = [item._replace(max_samples=deadline) for item in thresholds]
    instruction = [
        *(tb.Show(gate_offset * encode_ensembles(*COLOURS)), tb.Store("colour task", "first task"), tb.Clear()),
        *(tb.Show(gate_offset * encode_ensembles(*DIGITS)), tb.Store("digit task", "second task"), tb.Clear()),
        tb.Wait(FIXATION_MS),
    ]
    perception = [*instruction, *_build_wait(delays_ms)]
    first_task = [
        *perception,
        tb.Show(encode_stimulus(colour, COLOURS, first.draw_evidence(settings.first_evidence)) - gate_offset),
        tb.Repeat([tb.Sample("first task")], "colour task", np.where(first.is_lapse, 1, deadline)),
        first.draw_repeat(tb.Sample("colour", beta=0), thresholds[0]),
    ]
    first_response = [*first_task, *_build_wait(is_withheld * (soas_ms + WITHHOLDING_MS), len(perception))]
    steps = [
        *first_response,
        tb.Wait(soas_ms, since=len(perception)),
        *_build_wait(second.draw_delays_ms(*get_switch_delay(dict(settings)), lapse_cycles=2)),
        tb.Show(encode_stimulus(digit, DIGITS, second.draw_evidence(settings.second_evidence))),
        tb.Activate("digit task"),
        second.draw_repeat(tb.Sample("digit", beta=0), thresholds[1]),
    ]
    run = experiment.simulate(build_model(settings.retrieval, gate_offset), steps)

    trials, onset_s = design[["asynchrony_ms"]].copy(), choice_tasks.get_step_end(run, len(instruction) - 1)
    correct, time_s = choice_tasks.decode_response(run, len(first_task) - 1, colour, len(first_response) - 1)
    trials = trials.assign(first_correct=correct, first_rt_s=time_s - onset_s)
    correct, time_s = choice_tasks.decode_response(run, len(steps) - 1, digit)
    trials = trials.assign(second_correct=correct, rt_s=time_s - onset_s - soas_ms / 1000)
    return run.with_trial_columns(**trials.reset_index(drop=True)), trials.assign(subject=design["subject"])


def get_switch_delay(parameters: choice_timing.Parameters) -> tuple[float, float]:
    """Return the mean in ms and the coefficient of variation of the delay between the tasks."""
    return parameters["switch_ms"], SWITCH_CV


def _build_wait(durations_ms: np.ndarray, since: int | None = None) -> list[tb.Step]:
    return [tb.Wait(durations_ms, since=since)] if durations_ms.any() else []


def build_model(retrieval: float, gate_offset: float) -> tb.Model:
    """Build a model with an index per feature, and the index "idle", which has a zero embedding.

    The first task's episode wins against "idle" with probability `retrieval`.
    """
    # Each of the episode's two features has the recognition weight w, and rests at γ = ½ − w/4.
    weight = 2 * np.tanh(gate_offset / 2)
    episode_logit = -2 * weight * (weight / 4 + weight / 8)
    return tb.Model(
        {name: WEIGHT * encode_ensembles(name) for name in ENSEMBLES} | {"idle": encode_ensembles()},
        {"colour": COLOURS, "digit": DIGITS, "first task": ["idle"]},
        {"idle": episode_logit - logit(retrieval)},
    )


def encode_ensembles(*names: str) -> np.ndarray:
    """Return the indicator vector of `names` over `ENSEMBLES`."""
    return np.isin(ENSEMBLES, names).astype(float)


def encode_stimulus(features: np.ndarray, pair: list[str], evidence: np.ndarray) -> np.ndarray:
    """Return inputs that, once the task is retrieved, favour each trial's feature in `pair` by `evidence` nats."""
    size = 2 * np.arctanh(choice_timing.clip_evidence(evidence) / WEIGHT)
    return np.outer(np.where(features == pair[0], size, -size), encode_ensembles(pair[0]) - encode_ensembles(pair[1]))
