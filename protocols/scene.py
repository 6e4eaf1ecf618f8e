"""Scene perception (section 7.2).

The network receives a scene, a subject, an object and the region that encloses both, and evolves its state between
them. The sampled labels are reported as triples.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._stimuli import digit_scenes

import snn_tb as tb
from snn_tb.measures import intervals

TRIALS, MOST_TRIALS = 200, 100_000

LABELS = {"label_accuracy": "Proportion of correct labels, by domain", "first_scene": "Triples of the first scene"}

OUTSIDE_NETWORK = (
    "Weights are learned by gradient descent. The encoder does not spike. Regions and their geometry are inputs, and "
    "triples are assembled from the sampled labels."
)


class Settings(tb.Settings):
    """Settings of `scene`."""

    temperature: float = Field(1, gt=0, description="Temperature of all samples")
    individuals: int = Field(digit_scenes.INDIVIDUALS_PER_DIGIT, ge=1, le=26, description="Individuals per digit")
    scenes: int = Field(digit_scenes.SCENE_COUNT, ge=10, le=200_000, description="Number of training scenes")
    learning_seed: int = Field(0, ge=0, lt=2**32, description="Seed of the training scenes and of training")


def run(
    experiment: tb.Experiment, settings: Settings, model: tb.Model | None = None, data: Path | None = None
) -> tb.Result:
    """Measure label accuracy on held-out scenes of `data`, or else on new digit scenes."""
    if data:
        (train, test), image = read_and_split_scenes(data, settings, experiment), None
        model = model or tb.learn(train, seed=settings.learning_seed, progress=experiment.progress).model
    else:
        arguments = settings.individuals, settings.learning_seed
        test, (image, *_) = digit_scenes.create_test_scenes(min(experiment.trials, 10_000), experiment.seed, *arguments)
        model = model or experiment.learned(digit_scenes.train_model, settings.scenes, *arguments)
    test = test.of_relations(np.arange(experiment.trials) % len(test.relations))
    steps = tb.scene_steps(model, test, settings.temperature)
    layers = [*experiment.layers, "hidden"] if experiment.spiking else []
    run = experiment.simulate(model, steps, record=layers, record_trials=[0])
    subjects, objects = (test.regions.iloc[test.relations[role]] for role in ("subject", "object"))
    run = run.with_trial_columns(scene=subjects["scene"].to_numpy())

    accuracy = tb.scene_accuracy(run, test)
    exact_accuracy, *replicates = (
        tb.scene_accuracy(tb.simulate(model, steps, experiment.trials, seed, backend="exact"), test)
        for seed in (experiment.seed, *(replicate.seed for replicate in experiment.replicates))
    )
    table = intervals.build_table(accuracy, exact_accuracy, replicates, experiment.trials)
    triples, margins = tb.spoken_triples(run.samples, test), table["exact_margin"]
    bars, axes = tb.plots.panels("a", 2.6)
    tb.plots.paired_bars(run, list(accuracy), table["exact"], table["sampled"], experiment.trials, axes["a"], margins)
    axes["a"].set(ylabel="Proportion correct", ylim=(0, 1.15))
    first_triples = triples[triples["trial"] == 0]
    raster = tb.plots.scene_figure(run, first_triples, pd.concat([subjects[:1], objects[:1]]), image)
    figures = {
        "raster": (raster, "The first test scene, with the subject in blue and the object in orange, and its graph."),
        "accuracy": (bars, "Label accuracy on the test scenes, in the simulated and the exact model."),
    }
    first_scene = [f"({row.subject}, {row.predicate}, {row.object})" for row in first_triples.itertuples()]
    summary = {"label_accuracy": accuracy, "exact_label_accuracy": exact_accuracy, "first_scene": first_scene}
    summary |= {"exact_margin_label_accuracy": margins, "meanings": LABELS}
    return tb.Result(run, summary, figures, {"triples": triples})


def read_and_split_scenes(data: Path, settings: Settings, experiment: tb.Experiment) -> tuple[tb.Scenes, tb.Scenes]:
    """Read scenes or labelled items from `data`, and split them into a training set (80 %) and a test set."""
    dataset = tb.read_world(data, progress=experiment.progress)
    if isinstance(dataset, tb.Facts):
        raise tb.InputError(f"{data} holds facts, not scenes. Use `snn-tb learn` and `snn-tb ask` on it.")
    scenes = tb.Scenes.of_items(dataset) if isinstance(dataset, tb.Items) else dataset
    train, test = tb.split_scenes(scenes, 0.2, settings.learning_seed)
    if not len(test.relations):
        raise tb.InputError(f"{data} has fewer than five scenes, so none can be held out. Provide more.")
    return train, test
