"""Transitive inference.

Feedback on adjacent items updates their ranks (our addition), and the ziggurat of `order` decides which of any two
items is higher. A product memory adds evidence for the trained pairs.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._readers import inference_trials
from snn_tb.protocols._shared import choice_timing
from snn_tb.protocols.transitive_inference.learning import SLOTS, simulate_learning
from snn_tb.protocols.transitive_inference.likelihood import DEADLINE_CYCLES, LEAD, LIKELIHOOD

import snn_tb as tb
from snn_tb.measures import choices

TRIALS, MOST_TRIALS = 1000, 50_000
MAX_PRODUCTS = 30_000_000
"""The limit on product terms summed over all trials, since each trial has a separate pair memory."""

OUTSIDE_NETWORK = (
    "Ranks are learned by a delta rule and trained pairs by counting, which gives the learning curve. Each trial's "
    "non-decision time is drawn before the run, and is an input to it."
)


class Settings(tb.Settings):
    """Settings of `transitive-inference`."""

    learning_rate: float = Field(0.132, ge=0, le=0.5, description="Learning rate of the delta rule for ranks")
    evidence: float = Field(6.96, ge=0.01, le=1000, description="Logit difference per sample for the range of ranks")
    pair_evidence: float = Field(0.277, ge=0, le=10, description="Logit difference that a trained pair adds")
    cycle_ms: float = Field(125, ge=110, le=1000, description="Cycle duration; the race phase is adjusted to it")
    non_decision_ms: choice_timing.NonDecisionMean = 521
    non_decision_cv: choice_timing.NonDecisionVariation = 0.44


def run(experiment: tb.Experiment, settings: Settings, data: Path | None = None) -> tb.Result:
    """Simulate the task on the trial sequences of `data`, or else of Graham and Spitzer's design."""
    return PARADIGM.result(experiment, settings, data, "One comparison. Sampling continues until an answer leads by 2.")


def build_model(item_count: int, pair_weight: float) -> tb.Model:
    """Build the ziggurat on two ranks, each coded as (1 − r, r), with a memory from each item pair to its answer."""
    ziggurat, items = tb.ziggurat(("low", "high"), tb.mizraji.ranked_base([0, 1])), np.arange(1, item_count + 1)
    answers = np.stack([items[:, None] > items, items[:, None] < items])
    return ziggurat.replace(
        layers={f"{slot} item": [*map(str, items)] for slot in SLOTS} | dict(ziggurat.layers),
        memories=[*ziggurat.memories, tb.Memory("answer", "second item", pair_weight * answers, "first item")],
        domains={"answer": ("yes", "no")},
    )


def repeat_sequences(design: pd.DataFrame, trial_count: int, generator: np.random.Generator) -> pd.DataFrame:
    """Concatenate the subjects' trial sequences in random order, repeatedly, up to `trial_count` trials."""
    sequences = [*design.groupby("subject", sort=False).indices.values()]
    order = np.tile(generator.permutation(len(sequences)), -(-trial_count // len(design)))
    rows = [sequences[index] for index in order]
    trials = design.iloc[np.concatenate(rows)].assign(sequence=np.repeat(range(len(rows)), [*map(len, rows)]))
    return trials.iloc[:trial_count].reset_index(drop=True)


def simulate_task(
    experiment: tb.Experiment, settings: Settings, design: pd.DataFrame | None
) -> tuple[tb.Run, pd.DataFrame]:
    """Simulate the design's trial sequences, with `experiment.trials` trials per distance on average."""
    experiment, generator = experiment.with_cycle(settings.cycle_ms), np.random.default_rng(experiment.seed)
    design = inference_trials.create_design(generator) if design is None else design[inference_trials.CONDITIONS]
    distance_count, item_count = design["distance"].nunique(), design[list(SLOTS)].max(axis=None)
    if experiment.trials > (max_trials := MAX_PRODUCTS // (distance_count * item_count**2)):
        raise tb.InputError(f"With {item_count} items, --trials must be at most {max_trials:,}. Lower it.")
    trials = repeat_sequences(design, experiment.trials * distance_count, generator)
    ranks, is_trained = simulate_learning(trials, settings.learning_rate, item_count)
    delays_ms = choice_timing.draw_delays(generator, settings.non_decision_ms, settings.non_decision_cv, len(trials))

    # The ziggurat's "yes" minus its "no" is twice the difference of the ranks.
    model = build_model(item_count, 2 * settings.pair_evidence / settings.evidence)
    steps = [
        tb.Prune(np.repeat(is_trained[:, None], item_count**2, axis=1), "answer"),
        *tb.present(model, question="larger?"),
        *(tb.Show(np.eye(item_count)[trials[slot] - 1], f"{slot} item") for slot in SLOTS),
        *(tb.Show(np.c_[1 - rank, rank], slot) for slot, rank in zip(SLOTS, ranks.T, strict=True)),
        tb.decide(LEAD, DEADLINE_CYCLES, 2 * tb.ANSWER_GAIN / settings.evidence),
        tb.Wait(delays_ms),
    ]
    run = experiment.simulate(model, steps, record=["layers"] if experiment.spiking else [], record_trials=[0])
    verdicts = tb.verdicts(run)
    has_answer = verdicts["outcome"] == "answer"
    correct = ((verdicts["verdict"] == "yes") == (trials["first"] > trials["second"])).astype(float)
    rt_s = np.where(has_answer, run.durations_s, np.nan)
    observations = trials.assign(subject="model", correct=correct.where(has_answer), rt_s=rt_s)
    return run.with_trial_columns(**trials[[*SLOTS, "block"]]), observations


def compute_curves(trials: pd.DataFrame) -> dict[str, pd.Series]:
    """Compute the learning curve by block, and the other `MEASURES` by distance. Empty curves are omitted."""
    inference_accuracy = choices.psychometric(trials[~trials["feedback"]], ["block", "distance"])
    curves = {
        "accuracy": choices.psychometric(trials, "distance"),
        "response_time": choices.chronometric(trials, "distance"),
        "accuracy_without_ends": choices.psychometric(trials[trials["inner"]], "distance"),
        "learning_curve": inference_accuracy.groupby(level="block").mean(),
        "error_delay": choices.error_delay(trials, "distance"),
        "time_spread": choices.time_spread(trials, "distance"),
    }
    return {name: curve for name, curve in curves.items() if len(curve)}


MEASURES = {
    "accuracy": tb.Measure("Proportion correct", "architecture", fitted=True, chance=0.5),
    "response_time": tb.Measure("Mean correct RT (s)", "architecture", fitted=True, subset="correct == 1"),
    "accuracy_without_ends": tb.Measure("Proportion correct, inner items", "architecture", chance=0.5, subset="inner"),
    "learning_curve": tb.Measure("Proportion correct, inferred pairs", "parameter", chance=0.5, subset="not feedback"),
    "error_delay": tb.Measure("Error RT − correct RT (s)", "architecture"),
    "time_spread": tb.Measure("SD of correct RT (s)", "architecture", subset="correct == 1"),
}
STUDY = tb.Study(
    "Graham & Spitzer (2025), Communications Psychology, doi:10.1038/s44271-025-00352-0",
    "behaviour/graham2025_transitive_inference/trials.csv.gz",
)
PARADIGM = tb.Paradigm(
    inference_trials.read_observations,
    compute_curves,
    MEASURES,
    (STUDY,),
    simulate_task,
    rt_condition="distance",
    likelihood=LIKELIHOOD,
)
