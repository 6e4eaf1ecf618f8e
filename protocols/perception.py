"""Perception of held-out handwritten digits, intact and partly occluded.

The network samples the digit, then its parity, then its size. Each label feeds back before the next is sampled.
"""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._stimuli import digits
from snn_tb.protocols._stimuli.digits import DOMAINS

import snn_tb as tb
from snn_tb.measures import intervals

TRIALS, MOST_TRIALS = 450, 100_000
CIRCUIT_FAMILIES = "clocked", "cortical"
CORTICAL_DEFAULTS = {"ensembles": 16}
TICK_LABELS = {"clean": "Intact", "hidden": "Occluded", "feedback": "With feedback", "no_feedback": "Without (β = 0)"}
CHANCE_LEVELS = {"accuracy": 0.1, "consistency": 0.25}

LABELS = {
    "accuracy": "Proportion correct on intact digits",
    "hidden_accuracy": "Proportion correct on occluded digits",
    "consistency": "Proportion of trials whose parity and size match the digit",
    "consistency.feedback": "with feedback",
    "consistency.no_feedback": "without feedback",
    "ambiguous_image": "Ambiguous digit",
    "ambiguous_image.tv": "Total variation distance",
    "ambiguous_image.floor": "Sampling floor",
}

OUTSIDE_NETWORK = "Weights are learned by gradient descent. The encoder does not spike."


class Settings(tb.Settings):
    """Settings of `perception`."""

    temperature: float = Field(1, gt=0, description="Temperature of the feedback trials and the ambiguous image")
    alpha: float = Field(1, ge=0, le=1, description="Fraction of q retained at each sample (Eq. 5)")
    beta: float = Field(1, ge=0, description="Strength of top-down feedback (Eq. 5)")
    hidden_lines: int = Field(digits.OCCLUDED_LINES, ge=0, le=8, description="Occluded rows or columns, out of 8")
    ensembles: int = Field(32, ge=2, le=4096, description="Size of the representation layer")
    updates: int = Field(3000, ge=1, le=1_000_000, description="Gradient steps")
    learning_seed: int = Field(0, ge=0, lt=2**32, description="Seed of the train/test split and of training")


def run(experiment: tb.Experiment, settings: Settings, model: tb.Model | None = None) -> tb.Result:
    """Measure accuracy, label consistency with and without feedback, and the distribution for an ambiguous digit."""
    digits.require_digit_model(model)
    test = digits.split_dataset(settings.learning_seed)[1]
    arguments = settings.learning_seed, settings.hidden_lines, settings.ensembles, settings.updates
    model = model or experiment.learned(digits.train_model, *arguments, experiment.is_cortical)
    low_temperature, example_repeats = (0.25, 1) if experiment.is_cortical else (0.05, 4)
    all_rows = np.arange(experiment.trials)
    stimuli = pd.DataFrame({"image": all_rows % len(test.images)})
    images, stimuli["true_digit"] = test.images[stimuli["image"]], test.digits[stimuli["image"]].astype(str)
    masks = digits.create_masks(len(images), settings.hidden_lines, np.random.default_rng(experiment.seed))
    intact, occluded = digits.encode_images(images), digits.encode_images(images, masks)
    example = digits.find_ambiguous_input(model, occluded[:TRIALS])

    conditions = {  # rows of `stimuli`, inputs, temperature and beta
        "clean": (all_rows, intact, low_temperature, settings.beta),
        "hidden": (all_rows, occluded, low_temperature, settings.beta),
        "feedback": (all_rows, occluded, settings.temperature, settings.beta),
        "no_feedback": (all_rows, occluded, settings.temperature, 0.0),
        "ambiguous": (np.full(example_repeats * len(images), example), occluded, settings.temperature, settings.beta),
    }
    tables = [
        pd.DataFrame({"condition": name, **stimuli.iloc[rows], "temperature": temperature, "beta": beta})
        for name, (rows, _, temperature, beta) in conditions.items()
    ]
    trials = pd.concat(tables, ignore_index=True)
    inputs = np.vstack([vectors[rows] for rows, vectors, *_ in conditions.values()])
    samples = [tb.Sample(domain, trials["temperature"], settings.alpha, trials["beta"]) for domain in DOMAINS]
    ambiguous = trials.index[trials["condition"] == "ambiguous"]
    typical = digits.find_typical_image(test, masks)
    raster_trial = trials.index[trials["condition"] == "feedback"][typical]
    run = experiment.simulate(
        model, [tb.Show(inputs), *samples], record=experiment.layers, record_trials=[raster_trial, *ambiguous[:8]]
    )
    run = run.with_trial_columns(**trials)

    scores, fidelity = score_conditions(run, inputs, settings.alpha), tb.fidelity(run, ambiguous)
    summary = {
        "accuracy": scores["accuracy"]["clean"]["sampled"],
        "exact_accuracy": scores["accuracy"]["clean"]["exact"],
        "hidden_accuracy": scores["accuracy"]["hidden"]["sampled"],
        "exact_hidden_accuracy": scores["accuracy"]["hidden"]["exact"],
        "consistency": scores["consistency"],
        "ambiguous_image": {"tv": fidelity.tv, "floor": fidelity.floor},
        "meanings": LABELS,
    }
    figures = plot_spikes(run, raster_trial, images[typical], masks[typical], ambiguous) if experiment.spiking else {}
    caption = "The joint distribution of the three labels for the ambiguous digit."
    figures["probabilities"] = tb.plots.probability_figure(run, ambiguous), caption
    caption = (
        "A: proportion correct on held-out digits; the exact value is that of the most probable digit. "
        "B: proportion of trials on occluded digits whose parity and size match the sampled digit."
    )
    return tb.Result(run, summary, figures | {"feedback": (plot_scores(run, scores), caption)})


def score_conditions(run: tb.Run, inputs: np.ndarray, alpha: float) -> dict[str, Any]:
    """Compute the sampled and exact accuracy or consistency of each condition. A missing label counts as an error."""
    all_labels = run.samples.pivot(index="trial", columns="domain", values="label")
    scores: dict[str, Any] = {"accuracy": {}, "consistency": {}}
    for condition, trials in run.trials[run.trials["condition"] != "ambiguous"].groupby("condition"):
        labels, vectors = all_labels.loc[trials["trial"]], inputs[trials["trial"]]
        if condition in ("clean", "hidden"):
            argmax_run = tb.simulate(run.model, [tb.Show(vectors), tb.Sample("digit", 1e-6)], backend="exact")
            predictions = labels["digit"].to_numpy(), argmax_run.samples["label"].to_numpy()
            sampled, exact = (np.mean(values == trials["true_digit"].to_numpy()) for values in predictions)
        else:
            temperature, beta = trials[["temperature", "beta"]].iloc[0]
            steps = [tb.Sample(domain, temperature, alpha, beta) for domain in DOMAINS]
            batches = np.array_split(vectors, 1 + len(trials) // 100)
            joint = pd.concat([tb.exact_probabilities(run.model, [tb.Show(batch), *steps]) for batch in batches])
            exact = joint["probability"].to_numpy() @ digits.is_consistent(joint) / len(trials)
            sampled = digits.is_consistent(labels).mean()
        row = intervals.build_proportion_table([sampled], [exact], len(trials)).to_dict("records")[0]
        scores["accuracy" if condition in ("clean", "hidden") else "consistency"][condition] = row
    return scores


@tb.plots.styled
def plot_scores(run: tb.Run, scores: dict[str, Any]) -> Any:
    """Plot sampled and exact accuracy and consistency, and return the figure."""
    figure, axes = tb.plots.panels([["accuracy", "consistency"]], 2.6, sharey=True)
    for measure, ax in axes.items():
        table = pd.DataFrame(scores[measure]).T
        names, chance = table.index.map(TICK_LABELS), CHANCE_LEVELS[measure]
        tb.plots.paired_bars(run, names, table["exact"], table["sampled"], int(table["n"].min()), ax, chance=chance)
    axes["accuracy"].set(ylabel="Proportion correct", ylim=(0, 1.1))
    axes["consistency"].set(ylabel="Proportion of consistent triples")
    return figure


@tb.plots.styled
def plot_spikes(run: tb.Run, trial: int, image: np.ndarray, mask: np.ndarray, trials: Any) -> dict[str, Any]:
    """Plot the raster and rates of `trial`, and the PSTHs of `trials`, as entries of `Result.figures`."""
    raster_caption = (
        "One trial on a typical digit, partly occluded. In each cycle the representation is read, "
        "the indices of one domain race, and the winner writes its embedding back."
    )
    psth_caption = f"PSTHs over {len(trials):,} trials on the ambiguous digit. They follow the probabilities."
    return {
        "raster": (tb.plots.raster_figure(run, trial, image, mask), raster_caption),
        "rates": (tb.plots.rate_figure(run, trial), "Ensemble rates in that trial. Each write changes the state."),
        "histograms": (tb.plots.histogram_figure(run, DOMAINS, trials), psth_caption),
    }
