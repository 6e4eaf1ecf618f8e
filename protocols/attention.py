"""No feedback, attention and sampling, compared on a half-occluded digit (section 6.5).

Attention writes back the probability-weighted mean of the digit embeddings. Sampling commits to one digit, and the
later labels are consistent with it.
"""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._stimuli import digits

import snn_tb as tb
from snn_tb.measures import intervals

TRIALS, MOST_TRIALS = 1000, 500_000
MODES = {"no feedback": (0, 0), "attention": (1, 0), "sampling": (0, 1)}
"""For each mode, β of the `Attend` step and β of the digit's `Sample` step."""

LABELS = {
    "consistency": "Proportion of trials whose parity and size match the digit",
    "attention_write_error": "Relative RMSE of attention's update of q",
}

OUTSIDE_NETWORK = "Weights are learned by gradient descent. The encoder does not spike."


class Settings(tb.Settings):
    """Settings of `attention`."""

    learning_seed: int = Field(0, ge=0, lt=2**32, description="Seed of the train/test split and of training")


def run(experiment: tb.Experiment, settings: Settings, model: tb.Model | None = None) -> tb.Result:
    """Present the most ambiguous occluded test digit in each mode, and measure the consistency of the labels."""
    digits.require_digit_model(model)
    test = digits.split_dataset(settings.learning_seed)[1]
    model = model or experiment.learned(digits.train_model, settings.learning_seed)
    masks = digits.create_masks(len(test.images), digits.OCCLUDED_LINES, np.random.default_rng(experiment.seed))
    inputs = digits.encode_images(test.images, masks)
    example = digits.find_ambiguous_input(model, inputs)
    mode, first_trials = np.repeat(list(MODES), experiment.trials), experiment.trials * np.arange(len(MODES))
    betas = np.array(list(MODES.values()))
    steps = build_steps(inputs[example], betas.repeat(experiment.trials, axis=0))
    run = experiment.simulate(model, steps, record=experiment.layers, record_trials=first_trials)
    run = run.with_trial_columns(mode=mode)

    joint = tb.exact_probabilities(model, build_steps(inputs[example], betas))
    exact = (joint["probability"] * digits.is_consistent(joint)).groupby(joint["trial"]).sum().to_numpy()
    labels = run.samples.pivot(index="trial", columns="domain", values="label")
    sampled = digits.is_consistent(labels).reshape(len(MODES), -1).mean(axis=1)
    initial_q = model.encode(inputs[example])
    updates = run.final_q - initial_q
    expected = tb.simulate(model, [steps[0], tb.Attend("digit")], backend="exact").final_q[0] - initial_q
    error = np.sqrt(((updates[mode == "attention"] - expected) ** 2).sum(axis=1).mean()) / np.linalg.norm(expected)
    consistency = intervals.build_proportion_table(pd.Series(sampled, list(MODES)), exact, experiment.trials)

    figure, axes = tb.plots.panels("ab", 2.9, width_ratios=[2, 3])
    plot_updates(run, updates, joint[joint["trial"] == 0], axes["a"])
    tb.plots.paired_bars(run, list(MODES), exact, sampled, experiment.trials, axes["b"], chance=0.25)
    axes["b"].set(ylabel="Proportion of consistent triples", ylim=(0, 1.1))
    caption = "A: each trial's update of q, in the embeddings of the two most probable digits. B: consistency."
    figures = {"modes": (figure, caption)}
    if experiment.spiking:
        raster = tb.plots.raster_figure(run, experiment.trials, test.images[example], masks[example])
        figures["raster"] = raster, "A trial with attention. In the first cycle, rates follow the digit probabilities."
    summary = {"consistency": consistency.to_dict("index"), "attention_write_error": float(error)}
    return tb.Result(run, summary | {"meanings": LABELS}, figures)


def build_steps(stimulus: np.ndarray, betas: np.ndarray) -> list[tb.Step]:
    """Build the steps of one trial per row of `betas`, which holds values of `MODES`."""
    feedback = [tb.Attend("digit", beta=betas[:, 0]), tb.Sample("digit", beta=betas[:, 1])]
    return [tb.Show(stimulus), *feedback, tb.Sample("parity", beta=0), tb.Sample("size", beta=0)]


@tb.plots.styled
def plot_updates(run: tb.Run, updates: np.ndarray, joint: pd.DataFrame, ax: Any) -> None:
    """Plot the least-squares coefficients of each update of q on the embeddings of the two most probable digits."""
    top_digits = joint.groupby("digit")["probability"].sum().nlargest(2).index
    coefficients = np.linalg.lstsq(np.array([run.model.embedding(digit) for digit in top_digits]).T, updates.T)[0]
    for name, marker in zip(MODES, "s.o", strict=True):
        points, counts = np.unique(coefficients[:, run.trials["mode"] == name].round(2), axis=1, return_counts=True)
        ax.scatter(*points, 6 + 120 * counts / counts.sum(), marker=marker, label=name, alpha=0.8, linewidths=0)
    ax.set(xlabel=f"Coefficient of digit {top_digits[0]}", ylabel=f"Coefficient of digit {top_digits[1]}")
    for handle in ax.legend(loc="upper right", frameon=True).legend_handles:
        handle.set_sizes([30])
