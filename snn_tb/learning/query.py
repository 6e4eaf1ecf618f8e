"""Queries to a trained model, answered by simulation."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from snn_tb.data.run import Run
from snn_tb.errors import InputError, make_unknown_name_error
from snn_tb.learning.narrative import Narrative
from snn_tb.learning.told_facts import create_recall_steps
from snn_tb.learning.training import facts
from snn_tb.measures.fidelity import Fidelity, fidelity
from snn_tb.network.simulation import simulate
from snn_tb.theory.exact import enumerate_histories
from snn_tb.theory.model import Model
from snn_tb.theory.steps import Activate, Evolve, Sample, Step

MIN_PROBABILITY = 1e-15
"""Less probable labels are not enumerated, which keeps a query to a model with many told facts small."""


def create_query_steps(names: Iterable[Any], domain: Any, temperature: float) -> list[Step]:
    """Create `Activate` and `Evolve` for each of `names`, then a `Sample` of `domain` (section 7.4.2)."""
    return [*(step for name in names for step in (Activate(name), Evolve())), Sample(domain, temperature, beta=0)]


def ask(
    model: Model,
    subject: str,
    predicate: str,
    inverse: bool = False,
    time: str | None = None,
    temperature: float = 1.0,
    trials: int = 200,
    **options: Any,
) -> tuple[pd.DataFrame, Fidelity]:
    """Query a trained model, and count the answers that it samples.

    A fact from `tell` takes precedence over what the model learned in training, except with `inverse` or `time`.

    Parameters
    ----------
    model
        A model from `learn`, or any model with several domains.
    subject
        An entity in a model of facts, and otherwise any label.
    predicate
        A predicate in a model of facts, and otherwise the domain to sample after `subject` is activated.
    inverse
        Whether to ask for the entities that have `subject` as their object. Requires a model of facts.
    time
        A time in the training facts, whose episodic index replaces the time-independent index. Requires a model
        of facts.
    temperature
        The temperature of the answer's softmax.
    trials
        The number of samples.
    **options
        Passed to `simulate`.

    Returns
    -------
    answers
        A row per sampled `label`, most frequent first, with its relative `frequency` and exact `probability`.
    fidelity
        The comparison of the sampled with the exact distribution.

    Raises
    ------
    InputError
        If `subject`, `predicate` or `time` is unknown, the model does not support `inverse` or `time`, or no
        trial has a single winner.
    """
    steps = compile_query(model, subject, predicate, inverse, time, temperature)
    return count_answers(simulate(model, steps, trials, **options))


def compile_query(
    model: Model, subject: str, predicate: str, inverse: bool, time: str | None, temperature: float
) -> list[Step]:
    """Return the steps of one trial of `ask`, which describes the parameters."""
    if facts.is_fact_model(model):
        relation = model.label_in("predicate", predicate)
        names = [
            model.label_in("time", facts.TIME_INDEPENDENT_LABEL if time is None else facts.format_episode_label(time)),
            model.label_in("entity", subject),
            model.label_in("inverse predicate", facts.format_inverse_label(predicate)) if inverse else relation,
        ]
        recall = [] if inverse or time is not None else create_recall_steps(model, *names[1:])
        return [*recall, *create_query_steps(names, "entity", temperature)]
    if inverse or time is not None:
        raise InputError("--inverse and --time require a model that was trained on facts. Omit them.")
    if predicate not in model.domains:
        error = make_unknown_name_error("label column", predicate, model.domains)
        raise InputError(f"{error} Features cannot be asked for.")
    return [*Narrative(model).background(), Activate(subject), Sample(predicate, temperature, beta=0)]


def count_answers(run: Run) -> tuple[pd.DataFrame, Fidelity]:
    """Return the result of `ask` for a run of the steps from `compile_query`."""
    races = run.cycles.dropna(subset="outcome")
    is_valid = races["label"].notna().groupby(races["trial"]).transform("all")
    if not is_valid.any():
        outcomes = ", ".join(sorted(set(run.cycles["outcome"].dropna()) - {"winner"}))
        raise InputError(f"No trial gave an answer (outcomes: {outcomes}). Check the circuit, or use more trials.")
    labels, histories = run.program.model.labels, enumerate_histories(run.program, np.arange(1), MIN_PROBABILITY)
    frequencies = races[is_valid].groupby("trial")["label"].last().value_counts(normalize=True)
    table = pd.DataFrame({"label": labels, "frequency": frequencies.reindex(labels).to_numpy()})
    table["probability"] = np.bincount(histories.labels[:, -1], histories.probability, len(labels))
    return table.dropna().sort_values(["frequency", "probability"], ascending=False, ignore_index=True), fidelity(run)
