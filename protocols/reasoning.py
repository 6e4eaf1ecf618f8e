"""Embedded and symbolic reasoning (sections 10.2 to 10.6).

The protocol runs Figure 4's chain from Sparky through Dog to Mammal, its materialisation, the same chain over symbolic
links, and an XOR that needs the evolution network. It also shows the fallacies of probabilities that are estimated from
few samples (7.3.6). With --data, it predicts held-out facts instead.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._shared.sample_estimates import measure_fallacies
from snn_tb.protocols._stimuli import sparky

import snn_tb as tb
from snn_tb.measures import intervals

TRIALS, MOST_TRIALS = 500, 100_000

LABELS = {
    "concluded": "Proportion of trials that reach the conclusion",
    "xor": "Proportion correct on XOR, with and without the evolution network",
    "fallacies": "Errors of probability estimates, by the number of samples",
}

OUTSIDE_NETWORK = (
    "The embeddings of Figure 4 and of the fallacies are set by hand, and the estimates are counts of the samples. "
    "The shortcut, XOR and models of --data are learned by gradient descent, and links by counting. "
    "With --data, also the choice of the chain and the vote over repeated answers."
)


class Settings(tb.Settings):
    """Settings of `reasoning`."""

    chain: tb.Names = Field((), description="Three domains to chain; by default the model's first three")
    subject: str = Field("", description="Initial label; by default Sparky's input, or the first label of --model")


def run(
    experiment: tb.Experiment, settings: Settings, model: tb.Model | None = None, data: Path | None = None
) -> tb.Result:
    """Measure how often each kind of chain, and its control, reaches the exact model's most probable conclusion."""
    if data and model:
        raise tb.InputError("`reasoning` trains its own model on --data. Omit --model.")
    if data:
        return run_quiz(experiment, tb.Quiz(data, experiment.seed, experiment.progress))
    default_model, default_input = sparky.create_figure_4_model()
    model, stimulus = model or default_model, None if model or settings.subject else default_input
    domains = tb.Narrative(model).domains
    chain = settings.chain or (domains + domains[-1:] * 2)[:3]
    if len(chain) != 3 or not set(chain) <= set(model.domains):
        raise tb.InputError(f"`chain` must be three of the domains {', '.join(model.domains)}, not {', '.join(chain)}.")
    (first, middle, last), subject = chain, settings.subject or model.domains[chain[0]][0]

    def build_chain(beta: float) -> list[tb.Step]:
        samples = [tb.Sample(middle, beta=beta), tb.Sample(last)]
        if stimulus is None:
            return [tb.Activate(subject, beta=beta), *samples]
        return [tb.Show(stimulus), tb.Sample(first, beta=beta), *samples]

    joint, direct = tb.exact_probabilities(model, build_chain(1)), [tb.Activate(subject), tb.Sample(last)]
    conclusion = joint.groupby(joint.iloc[:, -2])["probability"].sum().idxmax()

    def score_conclusions(run: tb.Run) -> pd.Series:
        return intervals.stack_trials({"right": run.labels.iloc[:, -1] == conclusion})

    measure = partial(experiment.measure, measure=score_conclusions)
    run, embedded = measure(model, build_chain(1), record=experiment.layers, record_trials=[0])

    # The links and the shortcut are both trained on the labels that the embedded chain sampled.
    labels = pd.concat([pd.Series(subject, run.labels.index), run.labels.iloc[:, -2:]], axis=1).to_numpy(object)
    pairs = pd.DataFrame(np.vstack([labels[:, :2], labels[:, 1:]]), columns=["subject", "object"])
    linked = tb.learn_links(model, pairs.assign(predicate="implies"))
    symbolic = [tb.Activate(subject, beta=0), *(tb.Sample(name, beta=0, via="implies") for name in (middle, last))]
    variants = {
        "no top-down": (model, build_chain(0)),
        "shortcut": (model, direct),
        "materialised shortcut": (tb.rehearse(model, [(direct, [labels[:, 2]])], [subject], updates=200), direct),
        "symbolic chain": (linked, symbolic),
        "links cut": (linked.replace(links=[link._replace(weight=0) for link in linked.links]), symbolic),
    }
    table = pd.concat({"embedded chain": embedded} | {name: measure(*pair)[1] for name, pair in variants.items()})
    table, xor = table.droplevel(1), measure_xor(experiment)

    chance = 1 / len(model.domains[last])
    figure, axes = tb.plots.panels("ab", 2.9, width_ratios=[3, 2])
    tb.plots.measured_bars(run, table, f"Proportion that concludes {conclusion}", axes["a"], chance)
    tb.plots.measured_bars(run, xor, "XOR: proportion correct", axes["b"], chance=0.5)
    figures = tb.plots.rasters(run, f"The embedded chain through {', '.join(chain)}.")
    figures["reasoning"] = figure, "The shortcut samples the conclusion without the intermediate label."
    fallacies = measure_fallacies(experiment)
    ax = tb.plots.measured_curves(run, fallacies, "Size of the error", log=True)
    figures["fallacies"] = ax.figure, "Three errors of probability estimates, which shrink with the number of samples."
    summary = {"conclusion": conclusion, "concluded": table, "xor": xor, "fallacies": fallacies}
    return tb.Result(run, summary | {"meanings": LABELS}, figures)


def measure_xor(experiment: tb.Experiment) -> pd.DataFrame:
    """Measure accuracy on an XOR of class and colour, with and without an `Evolve` step.

    Class and colour have separate ensembles, so without the evolution network their effects on the logits are additive.
    """
    features = {"Dog": [3, 0], "Cat": [-3, 0], "Black": [0, 3], "White": [0, -3]}
    untrained = tb.blank_model({"verdict": ["Cute", "Plain"]}, ensembles=8, hidden=16)
    untrained = untrained.with_indices({name: np.pad(vector, (0, 6)) for name, vector in features.items()}, {})
    cases = experiment.conditions(kind=["Dog", "Cat"], colour=["Black", "White"])
    expected = np.where((cases["kind"] == "Dog") == (cases["colour"] == "Black"), "Cute", "Plain")
    tables = {}
    for name, evolve in {"evolution": [tb.Evolve()], "none": []}.items():
        steps = [tb.Activate(cases["kind"]), tb.Activate(cases["colour"]), *evolve, tb.Sample("verdict")]
        model = tb.rehearse(untrained, [(steps, [expected])], ["Cute", "Plain"], evolution=True, updates=300)
        by_case = experiment.measure(model, steps, lambda run: run.labels[0] == expected, cases)[1]
        tables[name] = intervals.aggregate_rows(by_case, "mean")
    return pd.DataFrame(tables).T


def run_quiz(experiment: tb.Experiment, quiz: tb.Quiz) -> tb.Result:
    """Score embedded and symbolic answers to the test queries, which share the trials equally."""
    repeats, tables = -(-experiment.trials // len(quiz.test)), {}
    for name, is_symbolic in {"embedded": False, "symbolic": True}.items():
        steps = quiz.steps(is_symbolic, repeats)
        run, tables[name] = experiment.measure(quiz.model, steps, quiz.score, trials=repeats * len(quiz.test))
    figures = tb.plots.rasters(run, f"The first query, answered over the links {', '.join(quiz.chain)}.")
    figures["reasoning"] = tb.plots.measured_bars(run, pd.concat(tables), "Score").figure, "Scores on the test queries."
    return tb.Result(run, {"chain": quiz.chain, "chance": 1 / len(quiz.candidates)} | tables, figures)
