"""Self-supervised learning (sections 8.2 and 8.6).

A model trained on some individuals receives blurred images of them and of novel individuals. It trains on the labels
that it samples itself, and recruits an index for each novel individual.
"""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.ndimage import gaussian_filter
from snn_tb.protocols._stimuli import digit_scenes, digits

import snn_tb as tb
from snn_tb.measures import intervals

TRIALS, MOST_TRIALS = 10, 10_000
DOMAINS = ["entity", "digit"]
NOVELTY_LABEL = "someone new"
"""An entity index trained on many unnamed individuals. It wins when no familiar individual matches."""
VIEW_COUNT = 8
"""The views of one individual per round. Their majority vote gives its pseudo-labels."""

LABELS = {
    "accuracy_before": "Proportion correct before learning",
    "accuracy_after": "Proportion correct after the last round",
    "gain": "Increase in proportion correct",
    "needless_indices": "Redundant recruited indices",
}

OUTSIDE_NETWORK = (
    "The vote over views, index recruitment and all learning (gradient descent). The encoder does not spike."
)


class Settings(tb.Settings):
    """Settings of `self-supervised`."""

    blur: float = Field(0.6, ge=0, le=3, description="Domain shift: SD of the Gaussian blur, in pixels")
    rounds: int = Field(3, ge=1, le=20, description="Rounds of learning; each presents every individual")
    learning_seed: int = Field(0, ge=0, lt=2**32, description="Seed of the individuals and of supervised pretraining")


class Learner:
    """A model that continues to train on its own samples, without access to the true labels."""

    def __init__(self, model: tb.Model, experiment: tb.Experiment) -> None:
        """Start from the pretrained `model`."""
        self.model, self.experiment, self.recruit_count = model, experiment, 0
        self.inputs: list[np.ndarray] = []
        self.votes: list[pd.DataFrame] = []

    def classify_inputs(self, inputs: np.ndarray, temperature: float, **options: Any) -> tuple[tb.Run, pd.DataFrame]:
        """Sample an entity and a digit for each input, and return the run and the labels."""
        steps = [tb.Show(inputs), tb.Read(), *(tb.Sample(domain, temperature) for domain in DOMAINS)]
        run = self.experiment.simulate(self.model, steps, **options)
        return run, run.samples.pivot(index="trial", columns="domain", values="label")[DOMAINS]

    def train_round(self, views: np.ndarray) -> dict[int, str]:
        """Pseudo-label `VIEW_COUNT` views per individual and train. Return the recruited labels, by individual."""
        seed, recruited = self.experiment.seed + len(self.inputs), {}
        run, labels = self.classify_inputs(views, 1, seed=seed + 1)
        votes = labels.groupby(labels.index // VIEW_COUNT).agg(lambda group: group.mode().get(0))
        for individual in np.flatnonzero(votes["entity"] == NOVELTY_LABEL).tolist():
            self.recruit_count += 1
            recruited[individual] = votes.loc[individual, "entity"] = f"new {self.recruit_count}"
            gamma = run.gamma[individual * VIEW_COUNT : (individual + 1) * VIEW_COUNT].mean(axis=0)
            self.model = tb.recruit(self.model, recruited[individual], "entity", gamma)
        self.inputs.append(views)
        self.votes.append(votes.loc[votes.index.repeat(VIEW_COUNT)])
        if targets := pd.concat(self.votes).dropna(axis=1, how="all").to_dict("list"):  # a lesion may leave none
            self.model = tb.adapt(self.model, np.vstack(self.inputs), targets, seed=seed)
        return recruited


def run(experiment: tb.Experiment, settings: Settings) -> tb.Result:
    """Measure accuracy on blurred test views before learning and after each round."""
    train, test = digits.split_dataset(settings.learning_seed)
    familiar_images, familiar_labels = digit_scenes.select_individuals(train, digit_scenes.INDIVIDUALS_PER_DIGIT)
    novel_images, novel_labels = digit_scenes.select_individuals(test, 1)
    learner = Learner(experiment.learned(pretrain_model, settings.learning_seed), experiment)
    images, generator = np.vstack([familiar_images, novel_images]), np.random.default_rng([experiment.seed, 2])
    truth = pd.concat([familiar_labels, novel_labels.assign(entity=NOVELTY_LABEL)], ignore_index=True)

    def create_views(count: int) -> np.ndarray:
        views = digits.distort_images(np.repeat(images, count, axis=0), generator)
        return digits.encode_images(gaussian_filter(views, (0, settings.blur, settings.blur), mode="constant"))

    views, individuals = create_views(experiment.trials), np.arange(len(images)).repeat(experiment.trials)
    run, labels = learner.classify_inputs(views, 0.05)
    is_novel = individuals >= len(familiar_images)
    curve = [score_views(labels, truth.iloc[individuals], is_novel)]
    for _ in range(settings.rounds):
        for individual, name in learner.train_round(create_views(VIEW_COUNT)).items():
            if truth["entity"][individual] == NOVELTY_LABEL:  # for scoring only: the new index becomes the true label
                truth.loc[individual, "entity"] = name
        run, labels = learner.classify_inputs(views, 0.05, record=experiment.layers, record_trials=[len(views) - 1])
        curve.append(score_views(labels, truth.iloc[individuals], is_novel))

    named_count = len(novel_images) - int((truth["entity"] == NOVELTY_LABEL).sum())
    scores, counts = pd.DataFrame(view_scores.mean() for view_scores in curve), curve[0].count()
    summary = {
        "accuracy_before": scores.iloc[0].to_dict(),
        "accuracy_after": scores.iloc[-1].to_dict(),
        "gain": (scores.iloc[-1] - scores.iloc[0]).to_dict(),
        "strangers": len(novel_images),
        "strangers_recruited": named_count,
        "needless_indices": learner.recruit_count - named_count,
        "meanings": LABELS,
    }
    caption = (
        "Accuracy on blurred test views, with 95 % binomial intervals. A stranger (novel individual) is correct only "
        "with its recruited index."
    )
    figures = {"learning": (plot_learning_curves(scores, counts), caption)}
    if experiment.spiking:
        raster = tb.plots.raster_figure(run, len(views) - 1, views[-1].reshape(8, 8))
        figures["raster"] = raster, "A novel individual, after the last round."
    return tb.Result(run.with_trial_columns(true_entity=truth["entity"].to_numpy()[individuals]), summary, figures)


def score_views(labels: pd.DataFrame, truth: pd.DataFrame, is_novel: np.ndarray) -> pd.DataFrame:
    """Score each view's entity and digit as 1 or 0, or NaN in the other group. `NOVELTY_LABEL` counts as an error."""
    entity, digit = (labels.to_numpy() == truth[DOMAINS].to_numpy()).T
    entity = entity & (labels["entity"] != NOVELTY_LABEL).to_numpy()
    scores = {"known individuals": np.where(is_novel, np.nan, entity), "strangers": np.where(is_novel, entity, np.nan)}
    return pd.DataFrame(scores | {"digits": digit}, dtype=float)


def pretrain_model(progress: tb.Progress, seed: int) -> tb.Model:
    """Train with supervision on unblurred images. Those of no familiar individual are labelled `NOVELTY_LABEL`."""
    train = digits.split_dataset(seed)[0]
    familiar_images, familiar_labels = digit_scenes.select_individuals(train, digit_scenes.INDIVIDUALS_PER_DIGIT)
    is_unnamed = ~(train.images[:, None] == familiar_images).all(axis=(2, 3)).any(axis=1)
    images = np.vstack([np.tile(familiar_images, (300, 1, 1)), np.tile(train.images[is_unnamed], (6, 1, 1))])
    unnamed_labels = digits.create_labels(train.digits[is_unnamed]).assign(entity=NOVELTY_LABEL)
    labels = pd.concat([*[familiar_labels] * 300, *[unnamed_labels] * 6])[DOMAINS].to_dict("list")
    inputs = digits.encode_images(digits.distort_images(images, np.random.default_rng(seed)))
    return tb.learn_perception(inputs, labels, seed=seed, progress=progress("Learning", 3000))


@tb.plots.styled
def plot_learning_curves(scores: pd.DataFrame, counts: pd.Series) -> Any:
    """Plot each column of `scores` by round, with binomial intervals for `counts` views, and return the figure."""
    figure, axes = tb.plots.panels("a", 2.6)
    for (name, values), marker in zip(scores.items(), "os^", strict=True):
        errors = abs(intervals.compute_proportion_interval(values, counts[name]) - values.to_numpy())
        options: dict[str, Any] = {
            "marker": marker,
            "ms": 4.5,
            "fillstyle": "none",
            "elinewidth": 0.8,
            "clip_on": False,
        }
        axes["a"].errorbar(values.index, values, errors, label=f"{name} (n = {counts[name]:,})", **options)
    axes["a"].set(xlabel="Rounds of self-training", ylabel="Proportion correct", ylim=(0, 1.03), xticks=scores.index)
    axes["a"].legend(loc="lower right")
    return figure
