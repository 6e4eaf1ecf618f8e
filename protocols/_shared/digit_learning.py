"""The stimuli, training trial and tests of the protocols that learn digits inside the network."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from sklearn.model_selection import train_test_split
from snn_tb.protocols._stimuli import digits

import snn_tb as tb
from snn_tb.measures import intervals

DOMAIN = "digit"
LABELS = [*map(str, range(10))]
TEACHING_GAIN = 32
"""The learning rate of `Teach`, times the number of ensembles."""
TEST_TEMPERATURE = 0.05
CELL_COUNTS = {"regular": 16, "poisson": 256}
"""The default cells per ensemble. The automatic choice would follow the tests' low temperature."""


class DigitSettings(tb.Settings):
    """The settings of the stimuli and the encoder."""

    ensembles: int = Field(128, ge=8, le=1024, description="Size of the representation layer")
    learning_seed: int = Field(0, ge=0, lt=2**32, description="Seed of the data split and of the random encoder")
    validation: bool = Field(False, description="Score on a held-out quarter of the training images, for tuning")


class Curriculum:
    """The steps of one training trial, which starts from zero weights and has tests without learning in between.

    Attributes
    ----------
    model
        The digit indices with zero weights, behind a fixed random encoder of centred pixels.
    train, test
        The training images and the held-out images.
    steps
        The steps so far.
    """

    def __init__(self, settings: DigitSettings) -> None:
        """Split the images and create the model."""
        self.train, self.test = digits.split_dataset(settings.learning_seed)
        if settings.validation:
            options = {"test_size": 0.25, "stratify": self.train.digits, "random_state": settings.learning_seed}
            arrays = train_test_split(*self.train, **options)
            self.train, self.test = digits.Digits(*arrays[::2]), digits.Digits(*arrays[1::2])
        pixels, self._test_pixels = (part.images.reshape(len(part.images), -1) for part in (self.train, self.test))
        weights = np.random.default_rng(settings.learning_seed).normal(size=(pixels.shape[1], settings.ensembles))
        encoder = [(weights, -pixels.mean(axis=0) @ weights)]
        self.model = tb.Model(dict.fromkeys(LABELS, np.zeros(settings.ensembles)), {DOMAIN: LABELS}, encoder=encoder)
        self.steps: list[tb.Step] = []
        # Steps that are the same object share an entry of the network's stimulus table.
        self._train_shows, self._test_shows = ([*map(tb.Show, rows)] for rows in (pixels, self._test_pixels))
        self._presentations: list[tuple[int, Any, int]] = []

    def add_presentation(self, image_index: int, *steps: tb.Step) -> None:
        """Show a training image, and append `steps`."""
        self._append_presentation(self._train_shows[image_index], self.train.digits[image_index], None, steps)

    def add_test(self, checkpoint: Any, domain: str = DOMAIN) -> None:
        """Show each held-out image, and sample `domain`."""
        sample = tb.Sample(domain, TEST_TEMPERATURE, beta=0)
        for show, digit in zip(self._test_shows, self.test.digits, strict=True):
            self._append_presentation(show, digit, checkpoint, [sample])

    def simulate_training(self, experiment: tb.Experiment) -> tuple[tb.Run, pd.DataFrame]:
        """Run the trial. Return it, and its first sample of each image with the true `digit` and any `checkpoint`."""
        run = experiment.simulate(self.model, self.steps, 1, circuit=create_circuit(experiment))
        presentations = pd.DataFrame(self._presentations, columns=["step", "checkpoint", "digit"], dtype=object)
        samples = run.cycles.query("action == 'sample'").drop_duplicates("step")
        return run, samples.merge(presentations.astype({"step": int, "digit": str}), on="step")

    def simulate_test(
        self, experiment: tb.Experiment, model: tb.Model, checkpoint: Any, domain: str = DOMAIN
    ) -> tuple[tb.Run, pd.DataFrame]:
        """Show each held-out image to `model` in `experiment.trials` trials. Return as `simulate_training` does."""
        steps = [tb.Show(self._test_pixels.repeat(experiment.trials, axis=0)), tb.Sample(domain, TEST_TEMPERATURE)]
        run = experiment.simulate(
            model, steps, circuit=create_circuit(experiment), record=experiment.layers, record_trials=[0]
        )
        truth = self.test.digits.repeat(experiment.trials).astype(str)
        return run.with_trial_columns(true_digit=truth), run.cycles.assign(checkpoint=checkpoint, digit=truth)

    def _append_presentation(self, show: tb.Show, digit: int, checkpoint: Any, steps: Iterable[tb.Step]) -> None:
        self.steps += [tb.Clear(), show, *steps]
        self._presentations.append((len(self.steps) - 1, checkpoint, digit))


def create_circuit(experiment: tb.Experiment) -> tb.Circuit:
    """Return the experiment's circuit, with a number of representation cells unless it has one."""
    circuit = experiment.clocked_circuit
    return circuit.replace(representation_cells=circuit.representation_cells or CELL_COUNTS.get(circuit.representation))


def create_teaching_steps(settings: DigitSettings) -> list[tb.Step]:
    """Return a `Teach` for each digit."""
    return [tb.Teach(DOMAIN, label, TEACHING_GAIN / settings.ensembles) for label in LABELS]


def list_checkpoints(count: int) -> list[int]:
    """Return those of 10, 30, 100, 300 and so on that are below `count`, followed by `count`."""
    candidates = (factor * 10**power for power in range(1, 7) for factor in (1, 3))
    return [*(candidate for candidate in candidates if candidate < count), count]


def set_count_axis(ax: Any, label: str) -> None:
    """Give `ax` a logarithmic x axis whose ticks are plain numbers."""
    ax.set(xlabel=label, xscale="log")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter("")


def plot_accuracy(ax: Any, positions: Sequence[float], accuracy: Any, count: int, label: str, marker: str) -> None:
    """Draw `accuracy` at `positions`, with 95 % binomial intervals for `count` images."""
    values = np.asarray(accuracy, float)
    errors = abs(intervals.compute_proportion_interval(values, count) - values)
    options = {"ms": 4.5, "fillstyle": "none", "elinewidth": 0.8, "clip_on": False}
    ax.errorbar(positions, values, errors, marker=marker, label=label, **options)
    ax.set(ylabel="Proportion correct", ylim=(0, 1))
