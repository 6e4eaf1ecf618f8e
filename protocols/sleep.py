"""Consolidation by replay during sleep (section 7.3.4).

The network learns the digits 0 to 4 and then 5 to 9, which makes it forget the first five. It stores a few images of
each phase as episodes. During sleep it has no input: episodic indices fire at random, restore their states and teach
their labels to the embeddings.
"""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._shared import digit_learning
from snn_tb.protocols._shared.digit_learning import DOMAIN, Curriculum

import snn_tb as tb

TRIALS, MOST_TRIALS = 1, 100
PHASES = {"0-4": range(5), "5-9": range(5, 10)}
EPISODE_DOMAIN, RELATION = "episode", "label"
REPLAY_TEMPERATURE = 1e6
"""At this temperature all episodes are equally likely to fire."""
REPLAY_GAIN = 16
"""The learning rate during sleep, times the number of ensembles."""
FIRST_PHASE = "after 0-4"

LABELS = {
    "accuracy": "Proportion correct after sleep",
    "accuracy_without_sleep": "Proportion correct before sleep",
    "accuracy_by_stage": "Proportion correct by stage and digits",
}

OUTSIDE_NETWORK = "The fixed random encoder, the order of the images, and which of them are stored as episodes."


class Settings(digit_learning.DigitSettings):
    """Settings of `sleep`."""

    presentations: int = Field(2000, ge=1, le=25_000, description="Training images shown in each phase")
    episodes: int = Field(100, ge=1, le=1000, description="First images of each phase that are stored as episodes")
    replays: int = Field(2000, ge=1, le=25_000, description="Episodes that fire during sleep")


def run(experiment: tb.Experiment, settings: Settings) -> tb.Result:
    """Measure the accuracy on held-out images after each phase and during sleep."""
    curriculum, checkpoints = Curriculum(settings), digit_learning.list_checkpoints(settings.replays)
    generator = np.random.default_rng([experiment.seed, 1])
    for (name, phase_digits), checkpoint in zip(PHASES.items(), (FIRST_PHASE, 0), strict=True):
        candidates = np.flatnonzero(np.isin(curriculum.train.digits, phase_digits))
        add_waking_phase(curriculum, settings, name, generator.choice(candidates, settings.presentations))
        curriculum.add_test(checkpoint)
    replay = create_replay_steps(settings)
    for count in range(1, settings.replays + 1):
        curriculum.steps += replay
        if count in checkpoints[:-1]:
            curriculum.add_test(count)
    training_run, samples = curriculum.simulate_training(experiment)
    model = training_run.final_model()
    test_run, final_samples = curriculum.simulate_test(experiment, model, settings.replays)

    scores = score_tests(pd.concat([samples.dropna(subset="checkpoint"), final_samples], ignore_index=True))
    stages = scores.loc[[FIRST_PHASE, 0, settings.replays]].set_axis([FIRST_PHASE, "after 5-9", "after sleep"])
    summary = {
        "accuracy": stages.loc["after sleep", "all"],
        "accuracy_without_sleep": stages.loc["after 5-9", "all"],
        "accuracy_by_stage": stages,
        "meanings": LABELS,
    }
    counts = {name: int(np.isin(curriculum.test.digits, members).sum()) for name, members in PHASES.items()}
    caption = "Accuracy on held-out images after each waking phase and during sleep, with 95 % binomial intervals."
    figures = {"consolidation": (plot_consolidation(scores, counts | {"all": sum(counts.values())}), caption)}
    figures |= tb.plots.rasters(test_run, "A held-out image, after sleep.")
    return tb.Result(test_run, summary, figures, {"curves": scores.reset_index()}, files={"model.nc": model.save})


def add_waking_phase(curriculum: Curriculum, settings: Settings, name: str, image_indices: np.ndarray) -> None:
    """Teach the images at `image_indices`. Store the first ones as episodes, each with a link to its label."""
    teaching = digit_learning.create_teaching_steps(settings)
    for number, image_index in enumerate(image_indices):
        digit = curriculum.train.digits[image_index]
        storage = [tb.Store(f"{name} {number}", EPISODE_DOMAIN), tb.Bind(RELATION, digit)]
        curriculum.add_presentation(image_index, *(storage if number < settings.episodes else []), teaching[digit])


def create_replay_steps(settings: Settings) -> list[tb.Step]:
    """Return the steps in which a random episode restores its state, recalls its label and teaches it."""
    return [
        tb.Sample(EPISODE_DOMAIN, REPLAY_TEMPERATURE, alpha=0),
        tb.Sample(DOMAIN, beta=0, via=RELATION),
        tb.Teach(DOMAIN, None, REPLAY_GAIN / settings.ensembles),
    ]


def score_tests(tests: pd.DataFrame) -> pd.DataFrame:
    """Return the accuracy by checkpoint, for the digits of each phase and for all."""
    is_correct, digit = (tests["label"] == tests["digit"]).astype(float), tests["digit"].astype(int)
    columns = {name: is_correct.where(digit.isin(members)) for name, members in PHASES.items()} | {"all": is_correct}
    return pd.DataFrame(columns).groupby(tests["checkpoint"], sort=False).mean()


@tb.plots.styled
def plot_consolidation(scores: pd.DataFrame, counts: dict[str, int]) -> Any:
    """Plot the accuracy after each waking phase and against the number of replays, and return the figure."""
    figure, axes = tb.plots.panels("abb", 2.7, sharey=True)
    for (name, accuracy), marker in zip(scores.items(), "os^", strict=True):
        label = "all digits" if name == "all" else f"digits {name}"
        options: dict[str, Any] = {"count": counts[str(name)], "label": label, "marker": marker}
        digit_learning.plot_accuracy(axes["a"], [0, 1], accuracy.iloc[:2], **options)
        digit_learning.plot_accuracy(axes["b"], scores.index[2:].tolist(), accuracy.iloc[2:], **options)
    axes["a"].set(title="Awake", xlabel="After learning", xticks=[0, 1], xticklabels=list(PHASES), xlim=(-0.3, 1.3))
    axes["b"].set(title="Asleep", ylabel="")
    digit_learning.set_count_axis(axes["b"], "Replayed episodes")
    axes["b"].legend(loc="lower right")
    return figure
