"""Learning inside the network (sections 8.3 and 8.6).

The network starts from zero weights, and sees handwritten digits one after another in a single trial. Local rules in
its synapses learn them from a teacher, from reward alone, or without labels by recruiting indices.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field, field_validator
from snn_tb.protocols._shared import digit_learning
from snn_tb.protocols._shared.digit_learning import DOMAIN, Curriculum

import snn_tb as tb

TRIALS, MOST_TRIALS = 1, 100
CATEGORY_DOMAIN = "category"
REWARD_GAIN = 16
"""The learning rate of `Reward`, times the number of ensembles."""
ACCURACY_KEYS = {"taught": "accuracy", "reward": "reward_accuracy", "unlabelled": "unlabelled_accuracy"}

LABELS = {
    "accuracy": "Proportion correct, taught",
    "reward_accuracy": "Proportion correct, from reward alone",
    "unlabelled_accuracy": "Proportion correct by majority label, without labels",
    "recruited_indices": "Indices recruited without labels",
    "learning_curves": "Proportion correct by the number of presentations",
}

OUTSIDE_NETWORK = (
    "The fixed random encoder, the order of the images, and the majority label by which a recruited index is scored."
)


class Settings(digit_learning.DigitSettings):
    """Settings of `online-learning`."""

    modes: tb.Names = Field(tuple(ACCURACY_KEYS), min_length=1, description="Any of taught, reward and unlabelled")
    presentations: int = Field(10_000, ge=1, le=100_000, description="Training images shown in each mode")
    threshold: float = Field(0.12, ge=0, le=1, description="Mean squared distance in γ beyond which an image is novel")
    capacity: int = Field(35, ge=1, le=1000, description="Free indices that can be recruited without labels")

    @field_validator("modes")
    @classmethod
    def _validate_modes(cls, modes: tuple[str, ...]) -> tuple[str, ...]:
        if not {*modes} <= ACCURACY_KEYS.keys():
            raise ValueError(f"each mode must be one of {', '.join(ACCURACY_KEYS)}")
        return tuple(dict.fromkeys(modes))


class Training(NamedTuple):
    """The result of one mode."""

    test_run: tb.Run
    """The learned model on the held-out images."""
    curve: pd.DataFrame
    """By checkpoint, the held-out `accuracy` and the number of `indices` that have won in training."""
    tuning: dict[int, pd.DataFrame]
    """By checkpoint, each index's response to each held-out digit."""


def run(experiment: tb.Experiment, settings: Settings) -> tb.Result:
    """Train a network in each mode, and measure its accuracy on held-out images as it learns."""
    trainings = {mode: train_network(experiment, settings, mode) for mode in settings.modes}
    curves = pd.concat({mode: training.curve for mode, training in trainings.items()}, names=["mode"])
    summary: dict[str, Any] = {ACCURACY_KEYS[mode]: curves.loc[mode, "accuracy"].iloc[-1] for mode in trainings}
    if "unlabelled" in trainings:
        summary["recruited_indices"] = len(trainings["unlabelled"].test_run.model.domains[CATEGORY_DOMAIN])
    summary |= {"learning_curves": curves["accuracy"], "meanings": LABELS}
    test_run = trainings[settings.modes[0]].test_run
    image_count = len(test_run.trials) // experiment.trials
    figures = {
        "learning": (
            plot_learning_curves(curves, image_count),
            f"Accuracy on {image_count} held-out images, with 95 % binomial intervals.",
        ),
        "tuning": (
            plot_tuning(trainings, "Rate (Hz)" if experiment.spiking else "Proportion won"),
            "The response of each index to the held-out digits, early in training and at its end.",
        ),
    }
    figures |= tb.plots.rasters(test_run, "A held-out image, after learning.")
    files = {f"model-{mode}.nc": training.test_run.model.save for mode, training in trainings.items()}
    return tb.Result(test_run, summary, figures, {"curves": curves.reset_index()}, files=files)


def train_network(experiment: tb.Experiment, settings: Settings, mode: str) -> Training:
    """Run the training trial of `mode`, and test its final model."""
    curriculum, domain = Curriculum(settings), CATEGORY_DOMAIN if mode == "unlabelled" else DOMAIN
    step_by_digit, checkpoints = (
        create_learning_steps(settings, mode),
        digit_learning.list_checkpoints(settings.presentations),
    )
    order = np.random.default_rng([experiment.seed, 1]).integers(len(curriculum.train.digits), size=checkpoints[-1])
    for count, image_index in enumerate(order, 1):
        curriculum.add_presentation(image_index, step_by_digit[curriculum.train.digits[image_index]])
        if count in checkpoints[:-1]:
            curriculum.add_test(count, domain)
    training_run, samples = curriculum.simulate_training(experiment)
    model = training_run.final_model()
    if domain not in model.domains:
        raise tb.InputError("The network recruited no index, so it cannot be tested. Remove the lesion, or the mode.")
    test_run, final_samples = curriculum.simulate_test(experiment, model, checkpoints[-1], domain)

    presented, scores, tuning = samples[samples["checkpoint"].isna()], [], {}
    for count in checkpoints:
        is_final = count == checkpoints[-1]
        source, tests = (test_run, final_samples) if is_final else (training_run, samples.query("checkpoint == @count"))
        votes = pd.crosstab(presented["label"][:count], presented["digit"][:count])
        answers = tests["label"].map(votes.idxmax(axis=1)) if mode == "unlabelled" else tests["label"]
        scores.append((count, (answers == tests["digit"]).mean(), len(votes)))
        tuning[count] = measure_tuning(source, tests).loc[list(model.domains[domain])]
    curve = pd.DataFrame(scores, columns=["presentations", "accuracy", "indices"]).set_index("presentations")
    return Training(test_run, curve, tuning)


def create_learning_steps(settings: Settings, mode: str) -> list[tb.Step]:
    """Return the step that follows an image of each digit."""
    if mode == "taught":
        return digit_learning.create_teaching_steps(settings)
    if mode == "reward":
        return [tb.Reward(DOMAIN, label, REWARD_GAIN / settings.ensembles) for label in digit_learning.LABELS]
    return [tb.Categorize(CATEGORY_DOMAIN, settings.threshold, capacity=settings.capacity)] * len(digit_learning.LABELS)


def measure_tuning(run: tb.Run, tests: pd.DataFrame) -> pd.DataFrame:
    """Return each index's mean rate per cell in the cycles `tests`, by digit, or without spikes its share of wins."""
    labels = list(run.program.model.labels)
    if not run.layers:
        return pd.crosstab(tests["label"], tests["digit"], normalize="columns").reindex(labels, fill_value=0)
    spikes, cycle_count = run.layer("index"), run.trials["cycles"].max()
    cycle = spikes.trial * cycle_count + spikes.step // round(run.cycle_s / spikes.dt_s)
    row = pd.Index(tests["trial"] * cycle_count + tests["cycle"]).get_indexer(cycle)
    counts = np.zeros((len(tests), len(labels)))
    np.add.at(counts, (row[row >= 0], spikes.ensemble[row >= 0]), 1)
    rates = pd.DataFrame(counts / (spikes.cells_per_ensemble * run.cycle_s), columns=labels)
    return rates.groupby(tests["digit"].to_numpy()).mean().T


@tb.plots.styled
def plot_learning_curves(curves: pd.DataFrame, image_count: int) -> Any:
    """Plot the accuracy of each mode and any recruited indices against the presentations, and return the figure."""
    modes = curves.index.unique("mode")
    figure, axes = tb.plots.panels("aab" if "unlabelled" in modes else "a", 2.7)
    for mode, marker in zip(modes, "os^", strict=False):
        accuracy = curves.loc[mode, "accuracy"]
        digit_learning.plot_accuracy(axes["a"], accuracy.index, accuracy, image_count, mode, marker)
    axes["a"].axhline(1 / len(digit_learning.LABELS), color="grey", linestyle=":", label="chance")
    axes["a"].legend(loc="lower right", bbox_to_anchor=(1, 0.12))
    if "unlabelled" in modes:
        axes["b"].plot(curves.loc["unlabelled", "indices"], "^-", color=f"C{modes.get_loc('unlabelled')}", ms=4.5)
        axes["b"].set(ylabel="Recruited indices", ylim=(0, None))
    for ax in axes.values():
        digit_learning.set_count_axis(ax, "Presentations")
    return figure


@tb.plots.styled
def plot_tuning(trainings: dict[str, Training], quantity: str) -> Any:
    """Plot a heat map of indices by digits for each mode at up to three checkpoints, and return the figure."""
    checkpoints = list(next(iter(trainings.values())).tuning)
    checkpoints = sorted({*checkpoints[:3:2], checkpoints[-1]})
    mosaic = [[f"{mode} {count}" for count in checkpoints] for mode in trainings]
    figure, axes = tb.plots.panels(mosaic, 1.9 * len(trainings) + 0.3, letters=False, sharey=False)
    maximum = max(table.max(axis=None) for training in trainings.values() for table in training.tuning.values())
    for mode, training in trainings.items():
        final = training.tuning[checkpoints[-1]]
        order = final.idxmax(axis=1).sort_values(kind="stable").index if mode == "unlabelled" else final.index
        for count in checkpoints:
            ax = axes[f"{mode} {count}"]
            image = ax.imshow(training.tuning[count].loc[order], "Greys", aspect="auto", vmin=0, vmax=maximum or 1)
            ax.set(title=f"{mode}, after {count:,}", xticks=range(final.shape[1]), xlabel="Digit shown")
            ax.locator_params("y", integer=True)
        axes[f"{mode} {checkpoints[0]}"].set_ylabel("Index, by preferred digit" if mode == "unlabelled" else "Index")
    figure.colorbar(image, ax=list(axes.values()), label=quantity, shrink=0.5)
    return figure
