"""Embodiment and mental imagery (sections 6.6 and 10.1).

An index is activated without input, and a learned decoder reconstructs its image and sound. Vision and audition have
separate ensembles, and some embeddings are restricted to one modality.
"""

from typing import Any

import numpy as np
from pydantic import Field
from snn_tb.protocols._stimuli import digits

import snn_tb as tb

TRIALS, MOST_TRIALS = 5, 100_000
PIXEL_COUNT, BAND_COUNT = 64, 16
INPUT_SIZE = PIXEL_COUNT + BAND_COUNT
MODALITIES = {"visual": range(PIXEL_COUNT), "auditory": range(PIXEL_COUNT, INPUT_SIZE), "abstract": range(0)}
DOMAIN_MODALITIES = {"stroke": ["visual"], "volume": ["auditory"], "parity": ["abstract"]}

LABELS = {
    "drawings_recognised": "Proportion of decoded digits that are nearest to their class mean",
    "drawing_error": "RMSE of the reconstructions, compared with the exact model",
    "zero_weights": "Fraction of embedding weights that are zero",
}

OUTSIDE_NETWORK = "Weights are learned by gradient descent. A non-spiking decoder computes images from spike counts."


class Settings(tb.Settings):
    """Settings of `imagery`."""

    learning_seed: int = Field(0, ge=0, lt=2**32, description="Seed of the train/test split and of training")


def run(experiment: tb.Experiment, settings: Settings) -> tb.Result:
    """Activate each digit, stroke and volume index, and decode the resulting state."""
    model = experiment.learned(train_model, settings.learning_seed)
    symbols = [label for domain in ("digit", "stroke", "volume") for label in model.domains[domain]]
    names, loud_trial = np.tile(symbols, experiment.trials), symbols.index("loud")
    steps = [tb.Activate(names.tolist()), tb.Read()]
    run = experiment.simulate(model, steps, record=experiment.layers, record_trials=[3, loud_trial])
    run = run.with_trial_columns(symbol=names)
    decoded, exact = model.decode(run.gamma), model.decode(tb.simulate(model, steps, backend="exact").gamma)

    # The classifier is independent of the model: it selects the nearest class mean of the test images.
    test, is_digit = digits.split_dataset(settings.learning_seed)[1], np.isin(names, model.domains["digit"])
    class_means = np.array([test.images[test.digits == digit].mean(axis=0).ravel() for digit in range(10)])
    predictions = np.linalg.norm((decoded[is_digit, None, :PIXEL_COUNT] + 1) / 2 - class_means, axis=2).argmin(axis=1)
    summary = {
        "drawings_recognised": float(np.mean(predictions.astype(str) == names[is_digit])),
        "drawing_error": float(np.sqrt(np.mean((decoded - exact) ** 2))),
        "zero_weights": float(np.mean(model.weights.embeddings == 0)),
    }
    caption = "The decoded image and sound of each index. A stroke leaves the sound unchanged, and a volume the image."
    figures = {"imagery": (plot_reconstructions(symbols, decoded), caption)}
    caption = "The embeddings. Those of stroke, volume and parity are each restricted to one modality."
    figures["embeddings"] = tb.plots.embeddings(model).figure, caption
    figures |= tb.plots.rasters(run, "'loud' fires, and only the auditory ensembles (16 to 31) change.", loud_trial)
    return tb.Result(run, summary | {"meanings": LABELS}, figures)


def train_model(progress: tb.Progress, seed: int) -> tb.Model:
    """Train an embodied model of 48 ensembles on the training digits and their sounds."""
    inputs, labels = add_sounds(digits.split_dataset(seed)[0], np.random.default_rng(seed))
    options: dict[str, Any] = {"embodied": True, "modalities": MODALITIES, "reach": DOMAIN_MODALITIES, "seed": seed}
    return tb.learn_perception(inputs, labels, 48, **options, progress=progress("Learning", 3000))


def add_sounds(dataset: digits.Digits, generator: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
    """Append to each image a synthetic loud or soft tone whose pitch rises with the digit. Return inputs and labels."""
    is_loud = generator.random(len(dataset.digits)) < 0.5
    pitch = 1.5 + 1.35 * dataset.digits + generator.normal(0, 0.3, len(is_loud))
    spectrum = np.exp(-((np.arange(BAND_COUNT) - pitch[:, None]) ** 2) / 2)
    sound = np.where(is_loud[:, None], 2 * spectrum + 0.5, spectrum)
    ink = dataset.images.sum(axis=(1, 2))
    stroke, volume = np.where(ink > np.median(ink), "thick", "thin"), np.where(is_loud, "loud", "soft")
    labels = digits.create_labels(dataset.digits).drop(columns="size").assign(stroke=stroke, volume=volume)
    return np.hstack([digits.encode_images(dataset.images), sound]), labels.to_dict("list")


@tb.plots.styled
def plot_reconstructions(symbols: list[str], decoded: np.ndarray) -> Any:
    """Plot the decoded image above the decoded spectrum of each symbol, and return the figure."""
    figure, axes = tb.plots.panels([symbols, [f"sound of {name}" for name in symbols]], 1.5, letters=False)
    for name, values in zip(symbols, decoded, strict=False):
        axes[name].imshow(values[:PIXEL_COUNT].reshape(8, 8), cmap="gray_r", vmin=-1, vmax=1)
        axes[name].set(xticks=[], yticks=[], frame_on=False)
        axes[name].set_title(name, loc="center")
        axes[f"sound of {name}"].stairs(values[PIXEL_COUNT:], fill=True)
        axes[f"sound of {name}"].set(xticks=[], yticks=[], ylim=(0, 1.1 * decoded[:, PIXEL_COUNT:].max()))
    axes[symbols[0]].set_ylabel("Image")
    axes[f"sound of {symbols[0]}"].set(ylabel="Sound", xlabel="Pitch")
    return figure
