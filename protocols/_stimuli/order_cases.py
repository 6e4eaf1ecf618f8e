"""The worked examples of Mizraji's slides on order, and cases that show the limits of their counting rule."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

import snn_tb as tb
from snn_tb import mizraji
from snn_tb.measures import intervals

MAX_REPEATS = 100
EVENTS = {"Bastille": "before", "Declaration": "between", "Execution": "after"}

SMALL_MEDIUM = [("bacteria", "dog"), ("flea", "cat"), ("ant", "cat"), ("bee", "cat"), ("one", "two"), ("three", "four")]
MEDIUM_LARGE = [("dog", "elephant"), ("cat", "horse"), ("two", "three")]
SIZE_CASES = [
    ("larger?", "dog", "elephant", "no"),
    ("smaller?", "dog", "elephant", "yes"),
    ("larger?", "dog", "bacteria", "yes"),
    ("larger?", "elephant", "bacteria", "yes"),  # never observed together
    ("larger?", "dog", "dog", "tie"),
    ("larger?", "unseen", "unseen", "unknown"),
    # The rule's limits: only one item observed, an item that is often the larger, and the inner items of a chain.
    ("larger?", "unseen", "elephant", "no"),
    ("larger?", "cat", "horse", "yes"),
    ("larger?", "three", "two", "tie"),
]


def run_worked_cases(experiment: tb.Experiment) -> tuple[pd.DataFrame, list[str]]:
    """Return each case's rate of agreement with the algebra, and `EVENTS` in the order that the network infers."""
    items = [*dict.fromkeys(itertools.chain(*SMALL_MEDIUM, *MEDIUM_LARGE)), "unseen"]
    pairs = ([[*map(items.index, pair)] for pair in kind] for kind in (SMALL_MEDIUM, MEDIUM_LARGE))
    size_model = tb.ziggurat(items, mizraji.observed_base(len(items), *pairs), scale=4)
    size_cases = pd.DataFrame(SIZE_CASES, columns=["question", "first", "second", "truth"])
    size_scores = _score_cases(experiment, size_model, size_cases)[1].rename_axis(index={"question": "operator"})

    codes = dict(zip(mizraji.POSITIONS, np.eye(3), strict=True))
    rows = [(name, x, "between", matrix @ codes[x]) for name, matrix in mizraji.MONADIC.items() for x in codes]
    for name, matrix in mizraji.DYADIC.items():
        rows += [(name, x, y, matrix @ np.kron(codes[x], codes[y])) for x, y in itertools.product(codes, repeat=2)]
    for x, y in itertools.permutations(sorted(EVENTS, reverse=True), 2):
        rows.append(("from", x, y, mizraji.DYADIC["from"] @ np.kron(codes[EVENTS[x]], codes[EVENTS[y]])))
    cases = pd.DataFrame(rows, columns=["operator", "first", "second", "truth"])
    cases["truth"] = [mizraji.TRUTH[np.argmax(output)] if np.any(output) else "unknown" for output in cases["truth"]]
    run, position_scores = _score_cases(experiment, tb.preposition_model(EVENTS), cases)
    earlier_counts = (tb.verdicts(run)["verdict"] == "yes").groupby(run.trials["first"]).sum()[sorted(EVENTS)]
    table = pd.concat([size_scores, position_scores]).reset_index()
    return table, earlier_counts.sort_values(ascending=False).index.tolist()


def _score_cases(experiment: tb.Experiment, model: tb.Model, cases: pd.DataFrame) -> tuple[tb.Run, pd.DataFrame]:
    trials = cases.loc[cases.index.repeat(min(MAX_REPEATS, experiment.trials))].reset_index(drop=True)
    steps = [*tb.present(model, **trials.drop(columns="truth")), tb.decide()]
    return experiment.measure(model, steps, lambda run: tb.verdicts(run)["verdict"] == trials["truth"], trials)


def measure_verdict_rates(experiment: tb.Experiment, model: tb.Model, queries: pd.DataFrame) -> pd.DataFrame:
    """Measure the proportion correct and the proportion of ties, with one trial per row of `queries`."""

    def classify_verdicts(run: tb.Run) -> pd.Series:
        verdicts = tb.verdicts(run)["verdict"]
        return intervals.stack_trials({"right": verdicts == queries["truth"], "tie": verdicts == "tie"})

    steps = [*tb.present(model, **queries[["question", "first", "second"]]), tb.decide()]
    return experiment.measure(model, steps, classify_verdicts, trials=len(queries))[1]


def compare_pairs(
    experiment: tb.Experiment, model: tb.Model, pairs: Sequence[Any], temperature: float
) -> dict[str, str]:
    """Return the modal verdict of five trials on whether the first item of each pair is larger."""
    if not pairs:
        return {}
    first, second = np.repeat(np.array(pairs, object), 5, axis=0).T
    steps = [*tb.present(model, question="larger?", first=first, second=second), tb.decide(temperature=temperature)]
    verdicts = tb.verdicts(experiment.simulate(model, steps))["verdict"]
    return verdicts.groupby(first + " > " + second, sort=False).agg(lambda group: group.mode()[0]).to_dict()
