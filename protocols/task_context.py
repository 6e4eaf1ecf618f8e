"""An index as a multiplicative context on the representation layer: our combination of the two source theories.

One digit gets different responses under two tasks, and episodes are compared by temporal order. With --data,
predicates are the contexts that map subjects to objects.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._stimuli import digits

import snn_tb as tb

TRIALS, MOST_TRIALS = 450, 100_000
TASKS = {"odd?": ("parity", "odd"), "large?": ("size", "large")}
ENSEMBLE_COUNT, UPDATE_COUNT = 32, 1000

LABELS = {
    "responses": "Proportion correct, by context and task",
    "order": "Proportion of correct order judgements, by condition and days apart",
}

OUTSIDE_NETWORK = (
    "Task and predicate matrices are learned by gradient descent. The time signal and the matrices for order are set "
    "by hand. The MRR is the exact model's."
)


class Settings(tb.Settings):
    """Settings of `task-context`."""

    episodes: int = Field(8, ge=2, le=100, description="Number of episodes for the order judgements")


def run(experiment: tb.Experiment, settings: Settings, data: Path | None = None) -> tb.Result:
    """Measure task-dependent responses and order judgements, or link prediction if `data` is provided."""
    if data:
        return run_link_prediction(experiment, data)
    run, responses = measure_task_responses(experiment)
    order_run, order = measure_order_judgements(experiment, settings.episodes)
    figure, axes = tb.plots.panels("ab", 2.6)
    tb.plots.measured_bars(run, responses, "Proportion correct", axes["a"])
    tb.plots.measured_curves(run, order, "Proportion correct (order)", axes["b"], chance=0.5).set_ylim(0, 1.02)
    figures = tb.plots.rasters(run, "One digit, presented twice. Each task's index maps it to a response.")
    figures |= tb.plots.rasters(order_run, "Episodes are stored; two are recalled and compared.", name="order-raster")
    figures["contexts"] = figure, "Held-out digits under each task, and the temporal order of two episodes."
    return tb.Result(run, {"responses": responses, "order": order, "meanings": LABELS}, figures)


def build_task_trials(images: np.ndarray, classes: np.ndarray, beta: Any = 1) -> tuple[list[tb.Step], pd.DataFrame]:
    """Return the steps that present each image under each of `TASKS`, and the correct responses."""
    show, steps = tb.Show(digits.encode_images(images)), list[tb.Step]()
    for task in TASKS:
        steps += [tb.Clear(), show, tb.Context(task, alpha=0, beta=beta), tb.Sample("response", beta=0)]
    labels = digits.create_labels(classes)
    responses = {task: np.where(labels[domain] == target, "yes", "no") for task, (domain, target) in TASKS.items()}
    return steps, pd.DataFrame(responses)


def measure_task_responses(experiment: tb.Experiment) -> tuple[tb.Run, pd.DataFrame]:
    """Train two contexts and two responses on a fixed digit model, and measure accuracy with and without context."""
    train, test = digits.split_dataset(0)
    model = experiment.learned(digits.train_model, 0, digits.OCCLUDED_LINES, ENSEMBLE_COUNT, UPDATE_COUNT)
    new = tb.blank_model({"task": TASKS, "response": ["yes", "no"]}, model.n_ensembles, contexts=TASKS)
    embeddings = {label: new.embedding(label) for label in new.labels}
    model = model.with_indices(embeddings, new.domains, contexts=dict(zip(TASKS, new.weights.contexts, strict=True)))
    model = tb.rehearse(model, [build_task_trials(*train)], new.labels, noise=0.1)
    trials = experiment.conditions(context=["context", "silent"])
    rows = np.arange(len(trials)) % experiment.trials % len(test.digits)
    steps, expected = build_task_trials(test.images[rows], test.digits[rows], trials["context"] == "context")

    def compute_accuracy(run: tb.Run) -> pd.Series:
        correct = expected == run.labels.to_numpy(object)
        correct["both, where they differ"] = correct.all(axis=1).where(expected.nunique(axis=1) == 2)
        return correct.astype(float).rename_axis("trial").set_index(trials["context"], append=True).stack()

    return experiment.measure(model, steps, compute_accuracy, trials=len(trials), **experiment.states)


def measure_order_judgements(experiment: tb.Experiment, count: int) -> tuple[tb.Run, pd.DataFrame]:
    """Measure judgements of the temporal order of two out of `count` episodes, with and without a time signal.

    One ensemble ramps with time and is stored with each episode. A context copies the first episode's time to a buffer
    ensemble, and the question's context computes its difference from the second episode's time.
    """
    clock, buffer, output, size = 0, 1, 2, 19
    contexts = {name: np.zeros((size, size)) for name in ("hold this", "before?", "after?")}
    contexts["hold this"][buffer, clock] = 4  # the sigmoid's slope at rest is 1/4
    for name, sign in {"before?": 1, "after?": -1}.items():
        contexts[name][output, [clock, buffer]] = sign * 20, -sign * 20
    answers = {"yes": 8 * np.eye(size)[output], "no": -8 * np.eye(size)[output]}
    embeddings = dict.fromkeys(contexts, np.zeros(size)) | answers
    model = tb.Model(embeddings, {"verdict": ["yes", "no"]}, {"yes": -4, "no": 4}, contexts=contexts)
    generator, names = np.random.default_rng(experiment.seed), np.array([f"day {day + 1}" for day in range(count)])
    states = np.c_[np.linspace(-0.5, 0.5, count), np.zeros((count, 2)), generator.normal(size=(count, size - 3))]

    trials = experiment.conditions(condition=["clock", "no clock"])
    first, second = generator.random((len(trials), count)).argsort(axis=1)[:, :2].T
    question = generator.choice(["before?", "after?"], len(trials))
    inputs = states[:, None] * np.where(trials[["condition"]] == "clock", 1, np.arange(size) != clock)
    steps = [*tb.experiencing(inputs, list(names)), tb.Activate(names[first]), tb.Context("hold this", alpha=0)]
    steps += [tb.Activate(names[second]), tb.Context(question, alpha=0)]
    steps.append(tb.Repeat([tb.Sample("verdict", 0.25, beta=0)], until=3, max_cycles=15))
    expected = np.where((first < second) == (question == "before?"), "yes", "no")
    index = pd.MultiIndex.from_frame(trials.assign(**{"days apart": abs(first - second), "trial": trials.index}))

    def compute_accuracy(run: tb.Run) -> pd.Series:
        return (tb.verdicts(run)["verdict"] == expected).set_axis(index).sort_index()

    return experiment.measure(model, steps, compute_accuracy, trials=len(trials), **experiment.states)


def run_link_prediction(experiment: tb.Experiment, data: Path) -> tb.Result:
    """Score the models of `compare_on_facts` on the test facts of `data`, and simulate one example query."""
    model, scores = tb.compare_on_facts(
        data, experiment.seed, experiment.backend, experiment.progress, experiment.circuit, experiment.workers
    )
    subject, predicate = model.domains["entity"][0], model.domains["predicate"][0]
    steps = [tb.Activate(subject), tb.Context(predicate, alpha=0), tb.Sample("entity")]
    run = experiment.simulate(model, steps, experiment.trials)
    hits = [(score["hits_at_1"], score.get("spiking_hits_at_1", np.nan)) for score in scores.values()]
    table = pd.DataFrame(hits, list(scores), ["exact", "sampled"])
    figures = tb.plots.rasters(run, f"The query ({subject}, {predicate}, ?).")
    figures["facts"] = tb.plots.measured_bars(run, table, "Filtered Hits@1").figure, "Both models on the test facts."
    return tb.Result(run, scores, figures, files={"model.nc": model.save})
