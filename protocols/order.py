"""Magnitude comparison with Mizraji's ziggurat.

The rule of his slides counts wins and losses. Ranks learned from adjacent pairs (our addition) order any number of
items. Without --data, the protocol also runs the slides' worked examples.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._stimuli import order_cases

import snn_tb as tb
from snn_tb.measures import intervals, tuning

TRIALS, MOST_TRIALS = 4000, 200_000
LEVELS = ("first", "base", "middle", "answer")
INPUT_COLUMNS = ["question", "first", "second"]
ANIMALS = "whale > elephant > horse > dog > mouse > ant > bacterium"

LABELS = {
    "without_magnitude": "Items without a magnitude",
    "untrained_accuracy": "Proportion correct on untrained pairs",
    "trained_accuracy": "Proportion correct on trained pairs",
    "untrained_pairs_asked": "Untrained pairs queried",
    "ties": "Proportion of ties",
    "is_larger": "Is the first item larger?",
    "by_distance": "Proportion correct and samples to decision, by rank distance",
    "slides_rule": "Proportion of trials under the slides' counting rule",
    "tuning_breadth": "Tuning breadth, by level (1: untuned)",
    "worked_cases": "Proportion correct in the slides' worked examples",
}

OUTSIDE_NETWORK = (
    "Ranks are learned by a delta rule, and the slides' rule by counting. The other matrices are set from the "
    "algebra, and the temperature from the gap between ranks."
)


class Settings(tb.Settings):
    """Settings of `order`."""

    order: str = Field(ANIMALS, description="Comma-separated chains of item names, without --data")
    name: str = Field("", description="Column of --data with the item names")
    magnitude: str = Field("", description="Column of --data with the magnitudes")
    ask: tb.Names = Field((), description="Two items to compare: is the first larger than the second?")
    sweeps: int | None = Field(
        None, ge=0, le=10**9, description="Training epochs over adjacent pairs; automatic if unset"
    )
    evidence: float = Field(1.2, gt=0, le=100, description="Logit difference per sample for adjacent items, in nats")
    lead: int = Field(4, ge=1, le=20, description="Decision threshold: the required lead, in samples")


def run(experiment: tb.Experiment, settings: Settings, data: Path | None = None) -> tb.Result:
    """Learn ranks from adjacent pairs, and measure comparisons of all pairs by rank distance."""
    magnitudes = tb.read_magnitudes(data, settings.name, settings.magnitude) if data else pd.Series()
    order = tb.Order.of_magnitudes(magnitudes.dropna()) if data else tb.Order.of_text(settings.order)
    if len(settings.ask) not in (0, 2):
        raise tb.InputError(f"`ask` takes two items, not {len(settings.ask)}. For example: --set ask=dog,elephant.")
    requested_pairs = [[*map(order.find, settings.ask)]] if settings.ask else []
    pairs, model = order.pairs(), order.ranked_model(settings.sweeps)
    unequal_pairs = pairs[pairs["distance"] > 0]
    queries = create_queries(unequal_pairs, experiment.trials, experiment.seed)

    def score_by_distance(run: tb.Run) -> pd.Series:
        verdicts = tb.verdicts(run)
        scores = pd.DataFrame({"right": verdicts["verdict"] == queries["truth"], "samples": verdicts["samples"]})
        return scores.astype(float).rename_axis("trial").set_index(queries["distance"], append=True).stack()

    temperature = 2 * tb.ANSWER_GAIN * order.gap / settings.evidence
    steps = [*tb.present(model, **queries[INPUT_COLUMNS]), tb.decide(settings.lead, 10 * settings.lead, temperature)]
    binary_model = model.replace(domains={"answer": ("yes", "no")})  # every item has a rank, so no pair is unknown
    run, table = experiment.measure(binary_model, steps, score_by_distance, record="layers", record_trials=[0])
    queries, table = queries.join(tb.verdicts(run)), table.swaplevel().sort_index().rename_axis(["score", "distance"])
    accuracy = (queries["verdict"] == queries["truth"]).groupby(queries["trained"]).mean()

    subset = queries[:400]
    read_steps = [*tb.present(model, **subset[INPUT_COLUMNS]), tb.Read()]
    breadth = experiment.measure(model, read_steps, compute_tuning_breadth, trials=len(subset))[1]
    counting_rule = order_cases.measure_verdict_rates(experiment, order.tally_model(), subset)
    tied_pairs = pairs.loc[pairs["distance"] == 0, ["larger", "smaller"]].to_numpy()[:50]
    summary = {
        "items": len(order.items),
        "without_magnitude": magnitudes.index[magnitudes.isna()].tolist(),
        "untrained_accuracy": accuracy.get(False),
        "trained_accuracy": accuracy.get(True),
        "untrained_pairs": int((~unequal_pairs["trained"]).sum()),
        "untrained_pairs_asked": len(queries[~queries["trained"]].drop_duplicates(["larger", "smaller"])),
        "ties": (queries["outcome"] == "tie").mean(),
        "is_larger": order_cases.compare_pairs(experiment, model, [*tied_pairs, *requested_pairs], 0.1 * temperature),
        "by_distance": table,
        "slides_rule": counting_rule,
        "tuning_breadth": breadth,
    }
    figure, axes = tb.plots.panels("ab;cd", 4.6, height_ratios=[3, 2])
    tb.plots.measured_curves(run, table.loc["right"], "Proportion correct", axes["a"], chance=0.5).set_ylim(0, 1.02)
    tb.plots.measured_curves(run, table.loc["samples"], "Samples to decision", axes["b"])
    tb.plots.measured_bars(run, counting_rule, "Counting rule: proportion of trials", axes["c"])
    tb.plots.measured_bars(run, breadth, "Tuning breadth", axes["d"])
    question, first, second = queries[INPUT_COLUMNS].iloc[0]
    figures = tb.plots.rasters(run, f"Is {first} {question[:-1]} than {second}?")
    figures["order"] = figure, "Learned ranks by distance, the counting rule on the same pairs, and tuning by level."
    tables = {"pairs": queries}
    if not data and settings.order == ANIMALS:
        tables["slides"], summary["events_in_order"] = order_cases.run_worked_cases(experiment)
        aggregates = {name: intervals.aggregate_rows(tables["slides"], name) for name in ("mean", "min")}
        summary["worked_cases"] = pd.DataFrame(aggregates).T
    return tb.Result(run, summary | {"meanings": LABELS}, figures, tables, files={"model.nc": model.save})


def create_queries(pairs: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """Cycle through the shuffled `pairs` for `count` trials, each with a random item order and question."""
    generator = np.random.default_rng(seed)
    queries = pairs.iloc[np.resize(generator.permutation(len(pairs)), count)].reset_index(drop=True)
    is_swapped, asks_smaller = generator.random((2, count)) < 0.5
    items = queries[["larger", "smaller"]].to_numpy().T
    queries["first"], queries["second"] = np.where(is_swapped, items[::-1], items)
    queries["question"] = np.where(asks_smaller, "smaller?", "larger?")
    return queries.assign(truth=np.where(is_swapped == asks_smaller, "yes", "no"))


def compute_tuning_breadth(run: tb.Run) -> dict[str, float]:
    """Compute Treves and Rolls' ⟨r⟩²/⟨r²⟩ over trials, averaged over each level's active units. 1 means untuned."""
    return {level: float(np.nanmean(tuning.activity_ratio(run.activity(level).T))) for level in LEVELS}
