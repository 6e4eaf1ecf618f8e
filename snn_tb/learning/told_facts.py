"""Facts that are learned in one presentation, as key-value episodes (sections 7.3.1 and 8.6).

An episode's key is the state that its subject and predicate evoke, in its bottom-up weights. Its value is a link to
the object. Further links to the subject and the predicate let `list_told_facts` read the fact.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from snn_tb._utils import validation
from snn_tb.errors import InputError, SimulationError
from snn_tb.learning.training.facts import format_inverse_label, is_fact_model
from snn_tb.network.simulation import simulate
from snn_tb.theory.model import Model, format_qualified_label
from snn_tb.theory.steps import Activate, Bind, Categorize, Clear, Names, Prime, Step

DOMAIN = "told"
ROLE_DOMAINS = {"subject": "entity", "predicate": "predicate", "object": "entity"}
RELATIONS = {role: f"told {role}" for role in ROLE_DOMAINS}

KEY_RMS = 3.0
"""The root mean square to which each embedding is scaled in a key, so that similar entities give distinct states."""
THRESHOLD = 0.003
"""The mean squared difference in γ within which a key is recognised. Counting noise alone gives about 0.0001."""
LINK_WEIGHT, NEW_INDEX_BIAS = 200.0, -50.0
"""In nats. A new name is sampled only through its link, which outweighs the logits of trained embeddings."""

BATCH_SIZE, MAX_ATTEMPTS = 32, 3


def tell(model: Model, subject: Names, predicate: Names, object: Names, *, seed: int = 0, **options: Any) -> Model:
    """Teach a fact in one presentation, without changing the model's other answers.

    The network recruits an episodic index for the subject and predicate, and links it to the object. If it recognises
    them from an earlier `tell`, it replaces that episode's link. `ask` then gives this object for the subject and
    predicate, in place of any that the model learned in training. Queries with `inverse` or `time` are not affected.

    Parameters
    ----------
    model
        A model that was trained on facts.
    subject, predicate, object
        The fact's names, or lists of equal length for several facts. A name that the model lacks gets a new index.
    seed
        The seed of the simulation, and of the embeddings of new names.
    **options
        Passed to `simulate`, such as `backend` and `circuit`.

    Returns
    -------
    Model
        A copy of `model` that has learned the facts.

    Raises
    ------
    InputError
        If the model was not trained on facts or has too few free indices, a name is invalid, or the lists differ in
        length.
    SimulationError
        If the network does not store the facts, for example under a lesion.
    """
    if not (isinstance(model, Model) and is_fact_model(model)):
        raise InputError("Facts can be told only to a model that was trained on facts. Create one with `snn-tb learn`.")
    facts = _create_fact_table({"subject": subject, "predicate": predicate, "object": object})
    seed = validation.validate_integer("seed", seed, 0)
    model = _add_new_names(model, facts, seed)
    labels = pd.DataFrame({role: model.labels_in(domain, facts[role]) for role, domain in ROLE_DOMAINS.items()})
    for start in range(0, len(labels), BATCH_SIZE):
        model = _store_facts(model, labels[start : start + BATCH_SIZE], seed, options)
    return model


def list_told_facts(model: Model) -> pd.DataFrame:
    """Return the labels `subject`, `predicate` and `object` of each episode of `tell`, which is the table's index."""
    targets = {(link.source, link.relation): link.target for link in model.links}
    episodes = list(model.domains.get(DOMAIN, ()))
    rows = [[targets.get((episode, relation)) for relation in RELATIONS.values()] for episode in episodes]
    return pd.DataFrame(rows, episodes, list(RELATIONS), dtype=object)


def create_recall_steps(model: Model, subject: str, predicate: str) -> list[Step]:
    """Return the steps that prime the object of a told fact, if one is recognised, and leave q at zero."""
    if RELATIONS["object"] not in model.links.relations:
        return []
    recognition = Categorize(DOMAIN, THRESHOLD, learning_rate=0)
    return [*_create_key_steps(model, subject, predicate), recognition, Clear(), Prime(RELATIONS["object"])]


def _create_key_steps(model: Model, *labels: str) -> list[Step]:
    return [Activate(label, beta=KEY_RMS / (_compute_rms(model.embedding(label)) or 1)) for label in labels]


def _compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _create_fact_table(arguments: dict[str, Names]) -> pd.DataFrame:
    columns = {}
    for role, value in arguments.items():
        names = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        columns[role] = [validation.validate_name(f"The {role} of tell", name) for name in names]
    if len({*(lengths := [*map(len, columns.values())])}) > 1 or not lengths[0]:
        raise InputError(f"tell got {lengths} names for subject, predicate and object. Give one of each per fact.")
    return pd.DataFrame(columns)


def _add_new_names(model: Model, facts: pd.DataFrame, seed: int) -> Model:
    """Add an index with a random embedding for each name that the model lacks."""
    names = {"entity": [*facts["subject"], *facts["object"]], "predicate": [*facts["predicate"]]}
    names["inverse predicate"] = [*map(format_inverse_label, names["predicate"])]
    generator = np.random.default_rng([seed, len(model.labels)])
    for domain, members in names.items():
        if new_names := [name for name in dict.fromkeys(members) if model.labels_in(domain, [name]) == [None]]:
            labels = [format_qualified_label(name, domain) if name in model.labels else name for name in new_names]
            scale = _compute_rms(model.weights.embeddings[model.members(domain)])
            embeddings = {label: generator.normal(0, scale, model.n_ensembles) for label in labels}
            upward = dict.fromkeys(labels, np.zeros(model.n_ensembles))
            model = model.with_indices(embeddings, {domain: labels}, dict.fromkeys(labels, NEW_INDEX_BIAS), upward)
    return model


def _store_facts(model: Model, labels: pd.DataFrame, seed: int, options: dict[str, Any]) -> Model:
    """Present the facts in one trial. Repeat it with another seed if the network has not stored exactly these."""
    earlier_facts = list_told_facts(model)
    expected = pd.concat([earlier_facts, labels]).drop_duplicates(["subject", "predicate"], keep="last")
    # With a round number of episodic indices, successive calls share their compiled code.
    round_capacity = BATCH_SIZE * -(-(len(earlier_facts) + len(labels)) // BATCH_SIZE) - len(earlier_facts)
    capacity = max(min(round_capacity, model.free_indices), len(expected) - len(earlier_facts), 1)
    steps: list[Step] = []
    for subject, predicate, target in labels.itertuples(index=False):
        steps += [
            Clear(),
            *_create_key_steps(model, subject, predicate),
            Categorize(DOMAIN, THRESHOLD, capacity=capacity),
        ]
        steps += [Bind(RELATIONS["subject"], subject), Bind(RELATIONS["predicate"], predicate)]
        steps += [Bind(RELATIONS["object"], target, LINK_WEIGHT)]
    for attempt in range(MAX_ATTEMPTS):
        result = simulate(model, steps, 1, seed + attempt, **options).final_model()
        stored = [*list_told_facts(result).itertuples(index=False)]
        missing = sorted({*expected.itertuples(index=False)}.difference(stored), key=str)
        if not missing and len(stored) == len(expected):
            return result
    problem = f"would lack the fact {tuple(missing[0])}" if missing else "would have a redundant episode"
    raise SimulationError(
        f"After {MAX_ATTEMPTS} presentations the model {problem}. Remove any lesion from the circuit. If two subjects "
        "have almost the same embedding, add the fact with `snn-tb learn --model` instead."
    )
