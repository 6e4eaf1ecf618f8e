"""Semantic memory (section 7.4).

Facts about a subject are recalled from its embedding, starting at the time-independent index, and over symbolic links.
Perceiving the subject also retrieves its facts (enrichment, Figure 3). Recent episodes shift what is recalled, as
data shift a prior (fusion, section 9.1).
"""

from dataclasses import replace
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
from pydantic import Field
from snn_tb.protocols._shared.sample_estimates import measure_fusion
from snn_tb.protocols._stimuli import sparky

import snn_tb as tb
from snn_tb.measures import intervals

TRIALS, MOST_TRIALS = 4000, 100_000

LABELS = {
    "frequencies": "Proportion of trials that recall each fact",
    "enrichment": "Proportion of triples that are facts of the subject, after perception alone",
    "symbolic": "Probability of recall over symbolic links",
    "fusion": "Probability of recalling an unusual label, by the number of episodes that contain it",
}

OUTSIDE_NETWORK = "Embeddings are learned by gradient descent, and symbolic links by counting."


class Settings(tb.Settings):
    """Settings of `semantic-recall`."""

    subject: str = Field("", description="Entity to recall; by default the model's first")
    predicate: str = Field("", description="Predicate to query in a model of facts; by default its first")


def run(experiment: tb.Experiment, settings: Settings, model: tb.Model | None = None) -> tb.Result:
    """Measure embedded recall, enrichment and symbolic recall for one subject."""
    is_default_model = model is None
    model = (model or experiment.learned(sparky.train_semantic_model)).replace(encoder=())
    narrative = tb.Narrative(model)
    domain = narrative.domains[0]
    if len(narrative.moves) == 1:
        raise tb.InputError(
            f"The model's only domain is {domain!r}, so it has no facts to recall. Add a second domain."
        )
    subject = model.label_in(domain, settings.subject or narrative.subjects[0])
    predicate = settings.predicate or (model.domains["predicate"][0] if narrative.of_facts else None)

    def compute_fact_rates(triples: pd.DataFrame, trial_count: int) -> pd.Series:
        facts = triples[triples["subject"] == subject].drop_duplicates(["trial", "predicate", "object"])
        return (facts["predicate"] + " " + facts["object"]).value_counts() / trial_count

    def measure_facts(run: tb.Run) -> pd.Series:
        return compute_fact_rates(narrative.triples(run), len(run.trials))

    recall_steps = narrative.steps(subject, predicate)
    run, table = experiment.measure(model, [*narrative.background(), *recall_steps], measure_facts, **experiment.states)
    triples, table = narrative.triples(run), table.fillna(0).nlargest(6, "exact")
    # A fact that is never sampled has a proportion of 0, not a missing value.
    for column in "exact", "sampled":
        table[f"{column}_margin"] = intervals.compute_binomial_margin(table[column], len(run.trials))
    if is_default_model:
        samples = sparky.create_training_table().query("entity == @subject")
        link_triples = narrative.triples_in(samples)
        table["observed"] = compute_fact_rates(link_triples, len(samples)).reindex(table.index, fill_value=0)
    else:  # Train the links on the exact model's recall, so that a lesion affects only their retrieval.
        link_triples = narrative.triples(tb.simulate(model, run.steps, experiment.trials, experiment.seed + 1, "exact"))

    # The subject is presented as input. Its sampled index replaces the percept, and the stored background is added.
    background, scores = model.free_name("background"), {}
    measure = partial(compute_enrichment, narrative, table)
    for name, beta in {"seen": 1, "seen, no top-down": 0}.items():
        perception = [tb.Clear(), tb.Show(model.embedding(subject)), tb.Sample(domain, 0.25, 0, beta)]
        steps = [*narrative.background(), tb.Store(background), *perception, tb.Activate(background), *recall_steps[1:]]
        scores[name] = experiment.measure(model, steps, measure, trials=min(500, experiment.trials))[1].loc["same"]
    enrichment = pd.DataFrame(scores).T
    symbolic = measure_symbolic_recall(experiment, model, link_triples.query("subject == @subject"))

    figure, axes = tb.plots.panels("ag;bc", 4.9, height_ratios=[2, 1])
    bars = tb.plots.measured_bars(run, table, "Probability of recall", axes["a"])
    if is_default_model:
        markers = bars.plot(table["observed"], np.arange(len(table)), "^", color="C1", markersize=3.5, zorder=3)
        tb.plots.add_figure_entry(bars, "Training data", *markers)
    graph = tb.knowledge_graph(triples)
    tb.plots.graph(graph, subject, axes["g"])
    tb.plots.measured_bars(run, enrichment, "Enrichment: proportion of facts", axes["b"])
    tb.plots.measured_bars(run, symbolic, "Probability of symbolic recall", axes["c"])
    figures = tb.plots.rasters(run, f"One recall of {subject}.")
    figures["recall"] = figure, "A: embedded recall. B: its graph. C: enrichment. D: recall over symbolic links."
    fusion_experiment = replace(experiment, trials=min(500, experiment.trials))
    label, fusion = measure_fusion(fusion_experiment, model, [*narrative.background(), *recall_steps])
    ax = tb.plots.measured_curves(run, fusion, f"Probability of recalling {label}")
    figures["fusion"] = (
        ax.figure,
        "Fusion of semantic and episodic samples. The formula is the Dirichlet posterior mean.",
    )
    summary = {"subject": subject, "frequencies": table, "enrichment": enrichment, "symbolic": symbolic}
    summary |= {"fusion_label": label, "fusion": fusion}
    files = {"graph.graphml": partial(nx.write_graphml, graph)}
    return tb.Result(run, summary | {"meanings": LABELS}, figures, {"triples": triples}, files=files)


def compute_enrichment(narrative: tb.Narrative, facts: pd.DataFrame, run: tb.Run) -> dict[str, float]:
    """Compute the proportion of triples about the perceived entity that are in the index of `facts`."""
    label_steps = run.cycles.query("trial == 0 and action in ('sample', 'activate')")["step"].tolist()
    perception_step = run.samples["step"].min()
    triples = narrative.triples(run, [perception_step, *(step for step in label_steps if step > perception_step + 1)])
    triples = triples[triples["subject"] == run.labels[0].to_numpy()[triples["trial"]]]
    triples = triples.query("kind == 'binary'") if (triples["kind"] == "binary").any() else triples
    return {"same": (triples["predicate"] + " " + triples["object"]).isin(facts.index).mean()}


def measure_symbolic_recall(experiment: tb.Experiment, model: tb.Model, triples: pd.DataFrame) -> pd.DataFrame:
    """Measure recall over links of the fact whose frequency is nearest 0.6, and of a region's scene and successor."""
    frequencies = triples.groupby(["subject", "predicate", "object"]).size() / triples["trial"].nunique()
    subject, predicate, answer = abs(frequencies - 0.6).idxmin()
    episodes = [model.free_name(name) for name in ("region", "monday", "tuesday")]
    order = pd.DataFrame({"subject": episodes[:2], "predicate": ["partOf", "successor"], "object": episodes[1:]})
    model = model.with_indices(dict.fromkeys(episodes, np.zeros(model.n_ensembles)), {"diary": episodes})
    model = tb.learn_links(model, pd.concat([triples, order]))
    steps = [tb.Activate(subject), tb.Sample(model.domain_of(answer), via=predicate), tb.Activate(episodes[0])]
    steps += [tb.Sample("diary", via="partOf"), tb.Sample("diary", via="successor")]
    names, expected = [f"{predicate} {answer}", "partOf", "successor"], [answer, *episodes[1:]]
    return experiment.measure(
        model, steps, lambda run: intervals.stack_trials((run.labels == expected).set_axis(names, axis=1))
    )[1]
