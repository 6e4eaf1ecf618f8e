"""Mizraji's vector logic in a spiking network.

The protocol evaluates five gates on crisp and fuzzy truth values, set operations, necessity and possibility, and the
setting `formula` as a circuit of gates.
"""

import itertools

import numpy as np
import pandas as pd
from pydantic import Field

import snn_tb as tb
from snn_tb import mizraji
from snn_tb.measures import intervals

TRIALS, MOST_TRIALS = 50, 20_000
MAX_ROWS, FUZZY_CASE_COUNT = 256, 64
GATES = {"NOT": "not a", "AND": "a and b", "OR": "a or b", "XOR": "a xor b", "IMPL": "a implies b"}
MODAL_FORMULAS = {"necessary in all situations": "x and y and z", "possible in some": "x or y or z"}
SETS = {"a": {1, 2, 3}, "b": {3, 4}}

LABELS = {
    "accuracy": "Proportion correct",
    "worst_row": "Minimum proportion correct over all truth-table rows",
    "largest_fuzzy_error": "Maximum absolute error of a fuzzy truth value",
    "sets": "Result of each gate as a set operation",
    "modal_values": "Graded necessity and possibility",
    "truth_table": "Truth table of the formula, with the proportion correct",
    "value": "Fuzzy truth value of the formula",
}

OUTSIDE_NETWORK = "The matrices of the gates are set from the algebra."


class Settings(tb.Settings):
    """Settings of `logic`."""

    formula: str = Field("(a and b) implies not c", description="May use not, and, xor, or, implies and parentheses")
    values: tb.Numbers = Field((), description="A fuzzy truth value for each variable, in order of first use")


def run(experiment: tb.Experiment, settings: Settings) -> tb.Result:
    """Measure the truth tables and fuzzy values of the gates and of `settings.formula`."""
    formula, values = tb.Formula(settings.formula), settings.values
    if values and (len(values) != len(formula.variables) or not 0 <= min(values) <= max(values) <= 1):
        raise tb.InputError(f"`values` needs a number from 0 to 1 for each of {', '.join(formula.variables)}.")
    run, truth_table = measure_truth_table(experiment, formula, record="layers", record_trials=[0])
    gates = {name: tb.Formula(text) for name, text in GATES.items()}
    tables = {name: measure_truth_table(experiment, gate)[1] for name, gate in gates.items()} | {"formula": truth_table}
    generator = np.random.default_rng(experiment.seed)
    fuzzy = {
        name: measure_fuzzy_values(experiment, gate, generator.random((FUZZY_CASE_COUNT, len(gate.variables))))
        for name, gate in (gates | {"formula": formula}).items()
    }
    accuracy = pd.DataFrame({name: intervals.aggregate_rows(table, "mean") for name, table in tables.items()}).T
    accuracy.loc["modalities"] = intervals.aggregate_rows(measure_modal_duality(experiment), "mean")

    figure, axes = tb.plots.panels("ab", 3)
    tb.plots.measured_bars(run, accuracy, "Proportion correct", axes["a"])
    tb.plots.measured_scatter(run, pd.concat(fuzzy), "Fuzzy truth value", axes["b"])
    figures = tb.plots.rasters(run, f"The circuit of {settings.formula}, with every variable true.")
    figures["logic"] = figure, "Accuracy on the truth tables, and fuzzy values decoded from the answer layer's spikes."
    summary = {
        "accuracy": accuracy,
        "worst_row": min(table["sampled"].min() for table in tables.values()),
        "largest_fuzzy_error": {name: abs(table["sampled"] - table["exact"]).max() for name, table in fuzzy.items()},
        "sets": {name: apply_set_operation(tables[name]) for name in ("NOT", "AND", "OR", "XOR")},
        "modal_values": {
            name: measure_fuzzy_values(experiment, tb.Formula(text), np.array([[0.9, 0.8, 0.5]])).iloc[0]
            for name, text in MODAL_FORMULAS.items()
        },
        "truth_table": truth_table.reset_index().to_dict("records"),
    }
    if values:
        summary["value"] = measure_fuzzy_values(experiment, formula, np.array([values])).iloc[0]
    return tb.Result(run, summary | {"meanings": LABELS}, figures, {"truth-table": truth_table.reset_index()})


def build_input_steps(formula: tb.Formula, values: np.ndarray) -> list[tb.Step]:
    """Build the steps that assign `values`, which has a row per trial and a column per variable."""
    return [tb.Show(mizraji.fuzzy(column), name) for name, column in zip(formula.variables, values.T, strict=True)]


def measure_truth_table(
    experiment: tb.Experiment, formula: tb.Formula, **options: object
) -> tuple[tb.Run, pd.DataFrame]:
    """Measure each row's modal verdict and proportion correct. Above `MAX_ROWS` rows, use a random subset."""
    count = len(formula.variables)
    if 2**count <= MAX_ROWS:
        rows = np.array(list(itertools.product((1, 0), repeat=count)))
    else:
        rows = np.unique(np.random.default_rng(experiment.seed).integers(2, size=(MAX_ROWS, count)), axis=0)[::-1]
    repeats = max(1, experiment.trials * 8 // max(len(rows), 8))
    cases = pd.DataFrame(rows.repeat(repeats, axis=0), columns=[f"{name} =" for name in formula.variables])
    steps = build_input_steps(formula, cases.to_numpy())
    expected = tb.simulate(formula.model, [*steps, tb.Read()], backend="exact").activity("answer").idxmax(axis=1)
    run, table = experiment.measure(
        formula.model, [*steps, tb.decide()], lambda run: tb.verdicts(run)["verdict"] == expected, cases, **options
    )
    verdicts = tb.verdicts(run)["verdict"].groupby(np.arange(len(cases)) // repeats).agg(lambda group: group.mode()[0])
    return run, table.assign(verdict=verdicts.to_numpy())


def measure_fuzzy_values(experiment: tb.Experiment, formula: tb.Formula, values: np.ndarray) -> pd.DataFrame:
    """Measure the activity of the answer "yes" for each row of `values`."""
    steps = [*build_input_steps(formula, values), tb.Read()]
    cases = pd.DataFrame({"case": range(len(values))})
    return experiment.measure(formula.model, steps, lambda run: run.activity("answer")["yes"], cases)[1]


def apply_set_operation(table: pd.DataFrame) -> list[int]:
    """Apply a gate's measured truth table to the characteristic functions of `SETS`, over the elements 1 to 5."""
    names = list(SETS)[: table.index.nlevels]
    verdicts = {tuple(np.atleast_1d(row)): verdict for row, verdict in table["verdict"].items()}
    return [element for element in range(1, 6) if verdicts[tuple(element in SETS[name] for name in names)] == "yes"]


def measure_modal_duality(experiment: tb.Experiment) -> pd.DataFrame:
    """Measure how often three gates for "not possibly not" agree with "necessarily", on three truth values."""
    chain = {"not": mizraji.NOT_3, "possibly not": mizraji.POSSIBLY, "answer": mizraji.NOT_3}
    memories = [tb.Memory(name, key, gate) for key, (name, gate) in zip(["x", *chain], chain.items(), strict=False)]
    model = tb.context_model(dict.fromkeys(["x", *chain], mizraji.THREE_VALUES), memories)
    cases = experiment.conditions(x=mizraji.THREE_VALUES)
    expected = np.take(mizraji.THREE_VALUES, (model.pattern("x", cases["x"]) @ mizraji.NECESSARILY.T).argmax(axis=1))
    steps = [*tb.present(model, x=cases["x"]), tb.decide()]
    return experiment.measure(model, steps, lambda run: tb.verdicts(run)["verdict"] == expected, cases)[1]
