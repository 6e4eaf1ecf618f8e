"""Mizraji's context-dependent associative memory, implemented with coincidence detectors.

One key retrieves different answers in different contexts, which two additive terms cannot do. Without --data, the
protocol also measures capacity, and reliability as product terms are pruned.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.linalg import hadamard

import snn_tb as tb
from snn_tb import mizraji

TRIALS, MOST_TRIALS = 320, 100_000
MAX_LEARNED_ROWS = 64
"""The weights for a larger table are computed directly, because each association takes two cycles."""

LABELS = {
    "rows": "Rows of the table",
    "rows_asked": "Rows queried",
    "learned_in_simulation": "Learned inside the network",
    "accuracy": "Proportion correct with product terms",
    "additive_accuracy": "Proportion correct with additive terms",
    "recall": "Proportion of trials, by type of terms and outcome",
    "mixed": "Activity of two answers, by the weight of the second context",
    "capacity": "Proportion correct, by type of terms and number of pairs",
    "reliability": "Recall score, by code and fraction of products retained",
}

OUTSIDE_NETWORK = (
    "Only a table of up to 64 rows is learned in the network. The weights for larger tables, the additive control, "
    "capacity and reliability are computed from the algebra."
)


class Settings(tb.Settings):
    """Settings of `contexts`."""

    columns: tb.Names = Field(("context", "key", "answer"), description="Context, key and answer columns of --data")
    pairs: tb.Counts = Field((16, 64, 256, 1024, 4096), min_length=1, description="Loads for the capacity curve")
    kept: tb.Numbers = Field((0.05, 0.1, 0.25, 0.5, 1), min_length=1, description="Fractions of products to retain")


def run(experiment: tb.Experiment, settings: Settings, data: Path | None = None) -> tb.Result:
    """Store a table of (context, key, answer) rows, and compare recall with product terms and additive terms."""
    if not all(0 < fraction <= 1 for fraction in settings.kept):
        raise tb.InputError(f"Each value of `kept` must be above 0 and at most 1, not {settings.kept}.")
    rows = [(f"context {c}", f"key {k}", f"answer {(k + 2 * c) % 8}") for c in range(4) for k in range(8)]
    table = tb.read_answers(data, settings.columns) if data else pd.DataFrame(rows, columns=Settings().columns)
    model, is_learned = tb.table_model(table), len(table) <= MAX_LEARNED_ROWS
    if is_learned:
        training_steps: list[tb.Step] = []
        for context, key, answer in table.to_numpy():
            training_steps += tb.present(model, context=context, key=key)
            training_steps.append(tb.Associate(model.pattern("answer", answer), "answer"))
        model = experiment.simulate(tb.table_model(table, "blank"), training_steps, 1).final_model()

    queries = table.sample(frac=1, random_state=experiment.seed % 2**32).iloc[np.arange(experiment.trials) % len(table)]
    steps = [*tb.present(model, context=queries["context"], key=queries["key"]), tb.decide()]

    def classify_outcomes(run: tb.Run) -> pd.Series:
        verdicts = tb.verdicts(run)
        correct = (verdicts["outcome"] == "answer") & (verdicts["verdict"] == queries["answer"].to_numpy())
        return tb.measures.intervals.stack_trials(
            {"right": correct} | {name: verdicts["outcome"] == name for name in ("tie", "unknown")}
        )

    run, recall = experiment.measure(model, steps, classify_outcomes, record="layers", record_trials=[0])
    control = experiment.measure(tb.table_model(table, "additive"), steps, classify_outcomes)[1]
    tables = {"recall": pd.concat({"product": recall, "additive": control})}
    tables["mixed"] = measure_context_mixtures(experiment, model, table)
    figure, axes = tb.plots.panels("ab" if data else "ab;cc;dd", 2.6 if data else 7)
    tb.plots.measured_bars(run, tables["recall"], "Proportion of trials", axes["a"])
    tb.plots.measured_curves(run, tables["mixed"], "Activity", axes["b"])
    if not data:
        tables["capacity"] = measure_capacity(experiment, settings)
        tables["reliability"] = measure_reliability(experiment, settings)
        tb.plots.measured_curves(run, tables["capacity"], "Proportion correct", axes["c"], log=True, chance=1 / 8)
        tb.plots.measured_curves(run, tables["reliability"], "Recall score", axes["d"], log=True)
    figures = tb.plots.rasters(run, "A context and a key, whose spikes coincide at the detectors of one answer.")
    figures["memory"] = figure, "Recall, a mixture of two contexts and, without --data, capacity and reliability."
    answers = queries.reset_index(drop=True).join(tb.verdicts(run))
    summary: dict[str, Any] = {"meanings": LABELS}
    summary |= {"rows": len(table), "rows_asked": min(len(table), len(queries)), "learned_in_simulation": is_learned}
    summary |= {"accuracy": recall.loc["right", "sampled"], "additive_accuracy": control.loc["right", "sampled"]}
    return tb.Result(run, summary | tables, figures, {"answers": answers}, files={"memory.nc": model.save})


def measure_context_mixtures(experiment: tb.Experiment, model: tb.Model, table: pd.DataFrame) -> pd.DataFrame:
    """Measure two answers' activity while interpolating between their contexts, with their key at strength 0.8."""
    rows = table[table["key"] == table.groupby("key", sort=False)["answer"].nunique().idxmax()]
    pair, weights = rows.drop_duplicates("answer").iloc[[0, -1]], np.linspace(0, 1, 6).round(1)
    context = np.column_stack([1 - weights, weights]) @ model.pattern("context", pair["context"])
    steps = [tb.Show(context, "context"), tb.Show(0.8 * model.pattern("key", pair["key"].iloc[0]), "key"), tb.Read()]

    def get_activity(run: tb.Run) -> pd.Series:
        return run.activity("answer")[pair["answer"].unique()].set_axis(weights).T.stack()

    activity = experiment.measure(model, steps, get_activity, trials=len(weights))[1]
    return activity.rename_axis(["unit", "second context"]).assign(n=1)  # each weight has one trial


def measure_recall(
    experiment: tb.Experiment, model: tb.Model, cues: np.ndarray, answers: np.ndarray, score: str, *setup: tb.Step
) -> pd.Series:
    """Measure the mean recall score.

    Parameters
    ----------
    experiment
        The trial count, seed, backend and circuit.
    model
        The associative memory.
    cues
        The context codes and the key codes, with shape (2, trials, code length).
    answers
        The index of each trial's correct answer.
    score
        "right" for the correctness of one sample, or "cosine" for the cosine of the output with the correct answer.
    *setup
        Steps that precede the cues.
    """
    inputs = [tb.Show(mizraji.signed(codes), layer) for codes, layer in zip(cues, ("context", "key"), strict=True)]

    def score_trials(run: tb.Run) -> np.ndarray:
        if score == "right":
            return (run.labels[0] == answers.astype(str)).to_numpy()
        output = run.activity("answer").to_numpy() - run.activity("negative").to_numpy()
        return output[np.arange(len(answers)), answers] / np.linalg.norm(output, axis=1).clip(1e-9)

    steps = [*setup, *inputs, tb.Read(), tb.Sample("answer", 0.05)]
    return experiment.measure(model, steps, score_trials, experiment.conditions(score=[score]))[1].loc[score]


def measure_capacity(experiment: tb.Experiment, settings: Settings) -> pd.DataFrame:
    """Measure the proportion correct by load, for 8 answers and random bipolar context and key codes of length 16."""
    generator, scores = np.random.default_rng(experiment.seed), {}
    for terms in ("product", "additive"):
        for load in sorted(settings.pairs):
            codes = generator.choice([-0.25, 0.25], (2, load, 16))
            answers, queries = np.arange(load) % 8, np.arange(experiment.trials) % load
            model = tb.coded_model(codes[0], codes[1], answers, terms == "additive")
            scores[terms, load] = measure_recall(experiment, model, codes[:, queries], answers[queries], "right")
    return pd.DataFrame(scores).T.rename_axis(["terms", "pairs"])


def measure_reliability(experiment: tb.Experiment, settings: Settings) -> pd.DataFrame:
    """Measure recall of 4 contexts × 8 keys in three codes, with random pruning per trial, and its analytic value."""
    generator, pairs, scores = np.random.default_rng(experiment.seed), np.array(np.divmod(np.arange(32), 8)), {}
    queries = np.arange(experiment.trials) % 32
    for name, code, score, formula in [
        ("one-hot: right", np.eye(8), "right", lambda p: p),
        ("2 × 2 blocks: right", np.kron(np.eye(8), [1, 1]) / np.sqrt(2), "right", lambda p: 1 - (1 - p) ** 4),
        ("dense ±: cosine", hadamard(16) / 4, "cosine", lambda p: mizraji.cosine_with_products_kept(p, 32, 256)),
    ]:
        # The formula for the cosine assumes a distinct answer for each pair.
        model = tb.coded_model(code[pairs[0]], code[pairs[1]], np.arange(32))
        for fraction in sorted(settings.kept):
            mask = np.tile(generator.random((len(queries), *[code.shape[1]] * 2)) < fraction, (1, 2, 2))
            prune = tb.Prune(mask.reshape(len(queries), -1), "answer")
            recall = measure_recall(experiment, model, code[pairs[:, queries]], queries, score, prune)
            scores[name, fraction] = pd.concat([recall, pd.Series({"formula": formula(fraction)})])
    return pd.DataFrame(scores).T.rename_axis(["code", "fraction of products retained"])
