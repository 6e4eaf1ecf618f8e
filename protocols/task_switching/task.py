"""The settings, model and steps of `task-switching`."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._shared import choice_tasks, choice_timing

import snn_tb as tb

MAX_CTI_MS = 5000
MAX_RESPONSE_CYCLES = 4
"""The response takes more than one cycle only if a race has no single winner."""
TASKS = ["colour", "magnitude", "parity"]
"""By symmetry, every trial cues the first task with the first of its two cues."""
KEY_SIGNS = {"left": 1, "right": -1}
PREVIOUS_CUES = {"same cue": 0, "same task": 1, "other task": 2}
CUES, FEATURES = np.split(np.eye(3 * len(TASKS)), [2 * len(TASKS)])
"""One-hot codes of two cues and one feature per task. A feature is high for the left key, and low for the right."""
TASK_WEIGHT, TASK_SET_WEIGHT, FEATURE_WEIGHT = 12.0, 18.0, 8.0
"""From cues to their task, from cues to that task's two responses, and from a feature to these responses."""
RESTING_Q = -4.0
"""q of an absent cue. The sigmoid is convex here, so a cue has a larger effect on top of its own residual trace."""


class Settings(choice_timing.TimingSettings):
    """Settings of `task-switching`."""

    preparations_ms: tb.Numbers = Field((100, 900), min_length=1, description="Cue-target intervals (CTIs)")
    cue: float = Field(2.46, ge=0, le=20, description="Input of a cue to its ensemble")
    carry_over: float = Field(0.43, ge=0, le=1, description="α: the fraction of q retained from the previous trial")
    write_back: float = Field(0.0021, ge=0, le=1, description="β of attending to and sampling the tasks")
    evidence: float = Field(1.96, ge=0, le=7, description="Logit difference between a task's two responses")
    encoding_ms: float = Field(258, ge=0, le=5000, description="Shortest time from the cue to the first task sample")
    lead: choice_timing.Threshold = Field(6, description="Initial threshold for the task, in samples")
    non_decision_ms: choice_timing.NonDecisionMean = 378
    non_decision_cv: choice_timing.NonDecisionVariation = 0.46


def simulate_task(
    experiment: tb.Experiment, settings: Settings, design: pd.DataFrame | None
) -> tuple[tb.Run, pd.DataFrame]:
    """Simulate `experiment.trials` trials per transition and CTI, and return the run and its observations."""
    ctis_ms = choice_tasks.get_levels(design, "preparation_ms", settings.preparations_ms, MAX_CTI_MS)
    transitions = [name for name in PREVIOUS_CUES if design is None or name in design["transition"].unique()]
    trials = experiment.conditions(transition=transitions, preparation_ms=ctis_ms)
    return simulate_trials(experiment, settings, trials.assign(subject=0))


def simulate_trials(experiment: tb.Experiment, settings: Settings, design: pd.DataFrame) -> tuple[tb.Run, pd.DataFrame]:
    """Simulate one trial per row of `design`."""
    experiment = limit_attention_window(choice_timing.configure_cycle(experiment, settings))
    inputs = choice_timing.TrialInputs(settings, choice_timing.create_generator(experiment), len(design))
    cti_cycles, remainders_ms = np.divmod(design["preparation_ms"].to_numpy(), experiment.circuit.cycle_ms)
    # Congruent and incongruent stimuli are equally likely.
    features = np.array([[1, 1, 1], [1, -1, -1]])[inputs.generator.integers(2, size=len(design))]
    sizes = 2 * np.arctanh(choice_timing.clip_evidence(inputs.draw_evidence(settings.evidence)) / FEATURE_WEIGHT)
    cue_steps = [*build_cue_steps(settings, get_previous_cues(design), cti_cycles.astype(int)), tb.Wait(remainders_ms)]
    thresholds = choice_timing.create_thresholds(dict(settings), settings.lead)
    steps = [
        *cue_steps,
        tb.Wait(compute_encoding_delays_ms(dict(settings), design["preparation_ms"].to_numpy()) * ~inputs.is_lapse),
        tb.Show(features @ FEATURES * sizes[:, None]),
        inputs.draw_repeat(tb.Sample("task", beta=settings.write_back), thresholds),
        tb.Repeat([tb.Sample("response", beta=0)], 1, MAX_RESPONSE_CYCLES),
        tb.Wait(inputs.draw_delays_ms(settings.non_decision_ms, settings.non_decision_cv, lapse_cycles=2)),
    ]
    run = experiment.simulate(build_model(), steps)

    correct_labels = [[f"{task}: left" for task in TASKS]]
    correct, time_s = choice_tasks.decode_response(run, len(steps) - 2, correct_labels, len(steps) - 1)
    rt_s = time_s - choice_tasks.get_step_end(run, len(cue_steps) - 1)
    trials = design[["transition", "preparation_ms"]].assign(correct=correct, rt_s=rt_s)
    return run.with_trial_columns(**trials.reset_index(drop=True)), trials.assign(subject=design["subject"])


def compute_encoding_delays_ms(parameters: choice_timing.Parameters, ctis_ms: np.ndarray) -> np.ndarray:
    """Return the part of the cue's encoding that is left at the target's onset."""
    return np.maximum(parameters["encoding_ms"] - ctis_ms, 0)


def get_previous_cues(design: pd.DataFrame) -> np.ndarray:
    """Return the index of the previous trial's cue. That of its task is half of it, rounded down."""
    return design["transition"].map(PREVIOUS_CUES).to_numpy(int)


def build_model() -> tb.Model:
    """Build a model in which a task's embedding is its two cues, and each pair of task and key has a response index."""
    task_sets = CUES[0::2] + CUES[1::2]
    responses, biases = {}, {}
    for task, cues, feature in zip(TASKS, task_sets, FEATURES, strict=True):
        for key, sign in KEY_SIGNS.items():
            responses[f"{task}: {key}"] = TASK_SET_WEIGHT * cues + FEATURE_WEIGHT * sign * feature
            biases[f"{task}: {key}"] = -FEATURE_WEIGHT * sign / 2
    tasks = dict(zip(TASKS, TASK_WEIGHT * task_sets, strict=True))
    return tb.Model(tasks | responses, {"task": TASKS, "response": list(responses)}, biases)


def build_cue_steps(settings: Settings, previous_cue: np.ndarray, cti_cycles: np.ndarray) -> list[tb.Step]:
    """Build the end of the previous trial and the complete cycles of the CTI, of which a trial has `cti_cycles`."""
    alpha, cue = settings.carry_over, settings.cue
    previous_task = tb.Activate(np.take(TASKS, previous_cue // 2), alpha, alpha * settings.write_back * settings.lead)
    steps: list[tb.Step] = [tb.Show(cue * CUES[previous_cue]), previous_task, tb.Show(RESTING_Q * CUES.sum(axis=0))]
    for remaining in range(cti_cycles.max(), -1, -1):
        if remaining in cti_cycles:
            steps.append(tb.Show(np.outer(cti_cycles == remaining, cue * CUES[0])))
        if remaining:
            steps.append(tb.Attend("task", beta=settings.write_back * (cti_cycles >= remaining)))
    return steps


def limit_attention_window(experiment: tb.Experiment) -> tb.Experiment:
    """Shorten `attention_ms` if it does not fit into the race and write phases of a short cycle."""
    circuit = experiment.clocked_circuit
    max_ms = (circuit.race_ms + circuit.write_ms - 6 * circuit.index_tau_ms) // circuit.dt_ms * circuit.dt_ms
    return replace(experiment, circuit=circuit.replace(attention_ms=min(circuit.attention_ms, max_ms)))
