"""Context-dependent sequences.

The protocol runs Ashby's machine, micro-episodes that share their elements, and macro-episodes that input and output
contexts route through several modules.
"""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

import snn_tb as tb
from snn_tb import mizraji

TRIALS, MOST_TRIALS = 200, 50_000
ASHBY_TRANSITIONS = {"α": "bcdea", "β": "aabcd", "γ": "ccccc"}
"""For each parameter, the successors of the states a to e. The slides' table is illegible, so this one is ours."""
START, END = "start", "end"
RECORD_OPTIONS: dict[str, Any] = {"record": "layers", "record_trials": [0]}

LABELS = {"states": "States of the machine in the first trial", "right": "Proportion of entirely correct trials"}

OUTSIDE_NETWORK = "All transition and routing matrices are set from the algebra."


class Settings(tb.Settings):
    """Settings of `sequences`."""

    inputs: str = Field("αααβγααα", pattern="^[αβγABC]{1,500}$", description="Inputs to Ashby's machine: αβγ or ABC")
    words: tb.Names = Field(("kat", "tak", "akt"), min_length=1, max_length=64, description="Micro-episodes, as words")


def run(experiment: tb.Experiment, settings: Settings) -> tb.Result:
    """Measure the proportion of correct sequences of each circuit and of its control."""
    micro_run, micro = measure_micro_episodes(experiment, settings.words)
    run, machine = measure_ashby_machine(experiment, settings.inputs.translate(str.maketrans("ABC", "αβγ")))
    macro_run, macro = measure_macro_episodes(experiment)
    table = pd.concat({"machine": machine, "micro": micro, "macro": macro})
    figures = tb.plots.rasters(run, "Ashby's machine: each input selects the transition to the next state.")
    figures |= tb.plots.rasters(micro_run, "One micro-episode, replayed under its context.", name="micro-raster")
    figures |= tb.plots.rasters(macro_run, "Only the module that matches the context responds.", name="macro-raster")
    ax = tb.plots.measured_bars(run, table, LABELS["right"])
    figures["sequences"] = ax.figure, "Each circuit, and its control with uniform contexts or one lesioned module."
    return tb.Result(run, {"states": run.labels.iloc[0].dropna().tolist(), "right": table, "meanings": LABELS}, figures)


def build_context_step(model: tb.Model, names: pd.Series | str, trials: pd.DataFrame) -> tb.Step:
    """Build the step that presents the named context, or a uniform mixture of all contexts in control trials."""
    pattern = model.pattern("context", names)
    return tb.Show(np.where(trials[["context"]] == "given", pattern, 1 / pattern.shape[-1]), "context")


def measure_ashby_machine(experiment: tb.Experiment, inputs: str) -> tuple[tb.Run, pd.DataFrame]:
    """Measure how often the network follows the whole state sequence for `inputs`, starting from state a."""
    rows = [(name, *pair) for name, states in ASHBY_TRANSITIONS.items() for pair in zip("abcde", states, strict=True)]
    model = tb.table_model(pd.DataFrame(rows, columns=["context", "key", "answer"]), recurrent=True)
    trials, steps = experiment.conditions(context=["given", "blurred"]), tb.present(model, state="a")
    states = ["a"]
    for parameter in inputs:
        steps += [build_context_step(model, parameter, trials), tb.Evolve("state"), tb.Sample("answer")]
        states.append(ASHBY_TRANSITIONS[parameter]["abcde".index(states[-1])])
    return experiment.measure(
        model, steps, lambda run: (run.labels == states[1:]).all(axis=1), trials, **RECORD_OPTIONS
    )


def measure_micro_episodes(experiment: tb.Experiment, words: tuple[str, ...]) -> tuple[tb.Run, pd.DataFrame]:
    """Measure how often a word, as the context, replays its letters and then samples `END`."""
    rows = [(word, *pair) for word in words for pair in itertools.pairwise([START, *word, END])]
    model = tb.table_model(pd.DataFrame(rows, columns=["context", "key", "answer"]), recurrent=True)
    trials = experiment.conditions(context=["given", "blurred"])
    word = pd.Series(np.resize(words, len(trials)))
    replay = tb.Repeat([tb.Evolve("state"), tb.Sample("answer")], END, 2 * max(map(len, words)) + 4)
    steps = [build_context_step(model, word, trials), *tb.present(model, state=START), replay]
    return experiment.measure(
        model, steps, lambda run: run.labels.fillna("").sum(axis=1) == word + END, trials, **RECORD_OPTIONS
    )


def measure_macro_episodes(experiment: tb.Experiment) -> tuple[tb.Run, pd.DataFrame]:
    """Measure routing, intact and with module 2 lesioned.

    Module 1 shifts the key and emits a context. Its output is broadcast, and the context selects module 2 or 3.
    """
    p, shift = np.eye(4), [np.roll(np.eye(8), offset, axis=0) for offset in range(6)]
    products = [f"p{context} f{key}" for context in range(4) for key in range(8)]
    layers = {"context": ["p0", "p1", "p2", "p3"], "key": [f"f{key}" for key in range(8)]}
    layers |= dict.fromkeys(("module 1", "module 2", "module 3", "answer"), products)
    memories = [
        tb.Memory("module 1", "key", mizraji.module([(p[2], p[0], shift[1]), (p[3], p[1], shift[2])]), "context"),
        tb.Memory("module 2", "module 1", mizraji.module([(p[0], p[2], shift[3])])),
        tb.Memory("module 3", "module 1", mizraji.module([(p[1], p[3], shift[5])])),
        *(tb.Memory("answer", module, np.eye(32)) for module in ("module 2", "module 3")),
    ]
    lesioned = tb.context_model(layers, [memories[0], tb.Memory("module 2", "module 1"), *memories[2:]])
    context, key = np.arange(experiment.trials) % 2, np.arange(experiment.trials) // 2 % 8
    steps = [tb.Show(p[context], "context"), tb.Show(np.eye(8)[key], "key"), tb.decide()]
    expected = np.take(products, 8 * context + (key + 4 + 3 * context) % 8)

    def compute_accuracy(run: tb.Run) -> pd.Series:
        is_correct = (tb.verdicts(run)["verdict"] == expected).astype(float)
        return tb.measures.intervals.stack_trials(
            {"via 2": is_correct.where(context == 0), "via 3": is_correct.where(context == 1)}
        )

    run, table = experiment.measure(tb.context_model(layers, memories), steps, compute_accuracy, **RECORD_OPTIONS)
    return run, pd.concat([table, experiment.measure(lesioned, steps, compute_accuracy)[1].rename("{}, 2 cut".format)])
