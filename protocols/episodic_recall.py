"""Episodic memory (sections 7.3, 8.3 and 10.4).

Scenes are stored in one shot during perception. They are recalled by index or by cue, consolidated offline, and made
similar by a shared label.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._readers import bausch
from snn_tb.protocols._shared import time_courses
from snn_tb.protocols._stimuli import digit_scenes, digits

import snn_tb as tb
from snn_tb.measures import intervals

TRIALS, MOST_TRIALS = 200, 20_000
CIRCUIT_FAMILIES = "clocked", "cortical"
CORTICAL_DEFAULTS = {"trials": 64, "episodes": (4, 16)}
RECALL_TEMPERATURE, RECENCY_TEMPERATURE, CONSOLIDATED_COUNT = 0.05, 0.25, 20
CORTICAL_TEMPERATURE, CORTICAL_ENSEMBLE_COUNT = 0.4, 16

LABELS = {
    "restoration_error": "Relative error of the restored state",
    "by_index": "Proportion of recalled labels that match perception",
    "by_cue": "Proportion of correct retrievals, by cue and number of episodes",
    "recent_and_remote": "Proportion of trials that recall the first or the last episode",
    "consolidation": "Proportion of a scene's labels recalled from one index",
    "reminding": "Proportion of episodes that retrieve their paired episode",
    "tv_above_floor_of_perception": "Total variation distance from unstored perception, above the sampling floor",
}

OUTSIDE_NETWORK = (
    "The scene model and consolidation are learned by gradient descent. The states for cued recall come from the exact "
    "model, and a linear decoder reconstructs the images. PSTHs are smoothed, peak-normalised and shifted by latency."
)


class Settings(tb.Settings):
    """Settings of `episodic-recall`."""

    episodes: tb.Counts = Field((10, 30, 100, 300, 1000), min_length=1, description="Memory sizes for cued recall")


def run(experiment: tb.Experiment, settings: Settings, model: tb.Model | None = None) -> tb.Result:
    """Store scenes, and measure recall by index, by cue and after consolidation."""
    count = max(*settings.episodes, experiment.trials, CONSOLIDATED_COUNT)
    if experiment.is_cortical and model is None:
        (model, build_perception_steps, states), crops = create_digit_episodes(experiment, count), None
    else:
        model, build_perception_steps, states, crops = digit_scenes.create_episodes(experiment, model, count)
    perception_steps = build_perception_steps(experiment.trials)
    storage_steps, recall_steps = tb.remembering(perception_steps, model.free_name("region"), "memory")
    label_count = sum(isinstance(step, tb.Sample) for step in recall_steps)

    def compute_agreement(run: tb.Run) -> pd.Series:
        perceived, recalled = np.hsplit(run.labels.to_numpy(object, na_value=np.nan), 2)
        return intervals.stack_trials({"same": (perceived == recalled).mean(axis=1)})

    steps = [*storage_steps, tb.Clear()]
    run, by_index = experiment.measure(model, [*steps, *recall_steps], compute_agreement, **experiment.states)
    control_steps = [tb.Activate(step.name, 0, 0) if isinstance(step, tb.Activate) else step for step in recall_steps]
    by_index = pd.concat([by_index, experiment.measure(model, [*steps, *control_steps], compute_agreement)[1]])
    without_encoder = model.replace(encoder=())
    files, offline_tables = {}, dict[str, pd.DataFrame]()
    if not experiment.is_cortical:  # Rehearsal takes the embeddings out of that circuit's valid range.
        memory, offline_tables = measure_consolidation(experiment, model, build_perception_steps(CONSOLIDATED_COUNT))
        files["memory.nc"] = memory.save
    tables = {
        "by_index": by_index.set_axis(["episode", "no feedback"]),
        "by_cue": measure_cued_recall(experiment, without_encoder, states, sorted(set(settings.episodes))),
        "recent_and_remote": measure_recent_and_remote_recall(experiment, without_encoder, states[:4]),
    } | offline_tables

    figures = tb.plots.rasters(run, "A scene is perceived and stored, region by region. Then each state is restored.")
    figures["recall"] = plot_recall(run, tables), "Recall by index and by cue, and the effects of offline learning."
    if crops is not None:
        images = model.decode(run.gamma[: 3 * min(4, experiment.trials)]).reshape(-1, 3, 8, 8)[:, :2].reshape(-1, 8, 8)
        pictures = tb.plots.picture_figure({"Presented": crops[: len(images)], "Recalled": images.clip(0, 1)})
        figures["pictures"] = pictures, "Subject and object of the first scenes, and the images decoded at recall."
    summary: dict[str, Any] = {"restoration_error": tb.restoration_error(run)} | tables
    summary |= {"tv_above_floor_of_perception": tb.fidelity(run, against=perception_steps).excess, "meanings": LABELS}
    triples = tb.Narrative(model).triples_in(run.labels.iloc[:, label_count:])
    observations = compute_time_courses(run)
    return tb.Result(run, summary, figures, {"triples": triples}, files=files, observations=observations)


def create_digit_episodes(
    experiment: tb.Experiment, count: int
) -> tuple[tb.Model, Callable[[int], list[tb.Step]], np.ndarray]:
    """Return what `digit_scenes.create_episodes` does, for single digits and a model in the cortical range."""
    model = experiment.learned(digits.train_model, 0, digits.OCCLUDED_LINES, CORTICAL_ENSEMBLE_COUNT, 3000, True)
    images = np.random.default_rng(experiment.seed).permutation(digits.split_dataset(0)[1].images)
    inputs = digits.encode_images(images[np.arange(count) % len(images)])
    samples = [tb.Sample(domain, CORTICAL_TEMPERATURE, beta=0.5) for domain in digits.DOMAINS]
    return model, lambda n: [tb.Wait(200), tb.Show(inputs[:n]), *samples], model.encode(inputs)


def compute_time_courses(run: tb.Run) -> pd.DataFrame:
    """Compute PSTHs of the first label's index, aligned to its stimulus and to the activation of its episode."""
    step_types = [type(step) for step in run.steps]
    show_step = max(index for index in range(step_types.index(tb.Store)) if step_types[index] is tb.Show)
    clear_step = max(index for index, step_type in enumerate(step_types) if step_type is tb.Clear)
    onset, cue = (run.cycles["cycle"][run.cycles["step"] > step].min() for step in (show_step, clear_step))
    perceived, previous = run.labels[0], run.labels[0].shift(1)
    return time_courses.compute_psths(run, perceived, previous.where(previous != perceived), onset, cue)


def measure_cued_recall(
    experiment: tb.Experiment, model: tb.Model, states: np.ndarray, sizes: list[int]
) -> pd.DataFrame:
    """Store each state in a separate trial, and measure retrieval among the first n episodes for each n in `sizes`."""
    name = model.free_name("cued")
    memory = experiment.simulate(model, [tb.Show(states[: sizes[-1]]), tb.Store(name, name)]).joined_model()
    names = np.array(memory.domains[name])
    trials = experiment.conditions(cue=["full", "half", "none"], episodes=sizes)
    targets = np.arange(len(trials)) % trials["episodes"]
    cues = tb.partial_cues(states[targets], trials["cue"].map({"full": 1, "half": 0.5, "none": 0}), experiment.seed)
    memory = memory.replace(domains={str(size): names[:size] for size in sizes})
    sample = tb.Sample(trials["episodes"], RECALL_TEMPERATURE)
    if experiment.is_cortical:
        sample = tb.Sample(trials["episodes"], CORTICAL_TEMPERATURE, beta=0)
    steps = [tb.Show(cues), sample]
    return experiment.measure(memory, steps, lambda run: run.labels[0] == names[targets], trials)[1]


def measure_recent_and_remote_recall(experiment: tb.Experiment, model: tb.Model, states: np.ndarray) -> pd.DataFrame:
    """Measure recall cued by the residual current state (recent) and by half of the first episode (remote)."""
    names = [f"{model.free_name('day')} {day}" for day in range(1, len(states) + 1)]
    cue = tb.partial_cues(np.tile(states[0], (experiment.trials, 1)), 0.5, experiment.seed)
    steps = tb.experiencing(states, names, names[0], linger=0.5)
    temperature, beta = (CORTICAL_TEMPERATURE, 0) if experiment.is_cortical else (RECENCY_TEMPERATURE, 1)
    steps += [tb.Sample(names[0], temperature, 0, 0), tb.Show(cue), tb.Sample(names[0], temperature, beta=beta)]

    def compute_recall_rates(run: tb.Run) -> pd.Series:
        samples = {"lingering cue": run.labels[0], "old cue": run.labels[1]}
        targets = {"last": names[-1], "first": names[0]}
        return intervals.stack_trials(
            {f"{kind}: {end}": samples[kind] == targets[end] for kind in samples for end in targets}
        )

    return experiment.measure(model, steps, compute_recall_rates)[1]


def measure_consolidation(
    experiment: tb.Experiment, model: tb.Model, perception_steps: list[tb.Step]
) -> tuple[tb.Model, dict[str, pd.DataFrame]]:
    """Store one index per scene, train it to recall all of the scene's labels, then give pairs a shared location.

    Returns
    -------
    model : Model
        The model after both stages of training.
    tables : dict
        "consolidation" and "reminding", by stage.
    """
    narrative, name = tb.Narrative(model), model.free_name("scene")
    storage_steps = [perception_steps[0], tb.Store(name, name), *perception_steps[1:]]
    storage_run = experiment.simulate(model, storage_steps, CONSOLIDATED_COUNT)
    stored = storage_run.joined_model()
    names, recall_steps = np.array(stored.domains[name]), [*narrative.background()[1:], *narrative.steps()]
    locations = np.repeat([model.free_name(f"place {n}") for n in range(CONSOLIDATED_COUNT // 2)], 2)
    untrained = tb.blank_model({"place": np.unique(locations)}, model.n_ensembles, seed=experiment.seed)
    embeddings = {label: untrained.embedding(label) for label in untrained.labels}
    stored = stored.with_indices(embeddings, {name + " place": untrained.labels})
    label_task = [tb.Activate(names), *recall_steps], storage_run.labels
    location_task = [tb.Activate(names), tb.Sample(name + " place")], [locations]
    consolidated = tb.rehearse(stored, [label_task], names, updates=200, rate=0.1)
    paired = tb.rehearse(consolidated, [label_task, location_task], names, updates=400, rate=0.1)

    episodes = np.arange(experiment.trials) % CONSOLIDATED_COUNT
    # Adaptation suppresses the activated episode, so the first sample retrieves a different one.
    steps = [tb.ShortTerm(adaptation=1000), tb.Activate(names[episodes]), tb.ShortTerm(), tb.Sample(name, beta=0)]

    def score_recall(run: tb.Run) -> pd.Series:
        labels = run.labels.to_numpy(object, na_value="")
        matches = labels[:, 1:] == storage_run.labels.to_numpy(object, na_value=None)[episodes]
        return intervals.stack_trials(
            {"consolidation": matches.mean(axis=1), "reminding": labels[:, 0] == names[episodes ^ 1]}
        )

    stages = {"stored": stored, "consolidated": consolidated, "shared label": paired}
    table = pd.concat({key: experiment.measure(stages[key], steps + recall_steps, score_recall)[1] for key in stages})
    return paired, {key: table.xs(key, level=1) for key in ("consolidation", "reminding")}


def plot_recall(run: tb.Run, tables: Mapping[str, pd.DataFrame]) -> Any:
    """Plot a panel for each table, and return the figure."""
    mosaic = [["by_cue"] * 2, ["by_index", "recent_and_remote"], ["consolidation", "reminding"]]
    mosaic = [row for row in mosaic if row[0] in tables]
    figure, axes = tb.plots.panels(mosaic, 2 * len(mosaic), height_ratios=[3, 2, 2][: len(mosaic)])
    tb.plots.measured_curves(run, tables["by_cue"], "Proportion correct", axes["by_cue"], log=True).set(ylim=(0, 1))
    for key, label in {
        "by_index": "Proportion of labels recalled",
        "recent_and_remote": "Probability of recall",
        "consolidation": "Proportion of labels from one index",
        "reminding": "Probability of the paired episode",
    }.items():
        if key in tables:
            tb.plots.measured_bars(run, tables[key], label, axes[key])
    return figure


PARADIGM = tb.Paradigm(
    bausch.read_time_courses, time_courses.compute_curves, time_courses.MEASURES, (time_courses.STUDY,)
)
