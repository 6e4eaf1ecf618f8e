"""The start of training that continues from a model of facts: its names, its weights, and replay of its answers."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from snn_tb.errors import InputError
from snn_tb.learning import told_facts
from snn_tb.learning.training import facts as fact_training
from snn_tb.learning.training.parameters import Vocabulary, fold_centring
from snn_tb.theory import equations
from snn_tb.theory.equations import Weights
from snn_tb.theory.model import Model, format_qualified_label
from snn_tb.theory.program import NONE

DOMAINS = "entity", "predicate", "inverse predicate", "time"
KEY_COLUMNS = ["subject", "predicate"]
MAX_REPLAYED_QUERIES, SAMPLES_PER_QUERY, BATCH_SIZE = 20_000, 8, 1024
MIN_INVERSE_RATIO = 0.2
"""A sampled fact is replayed if the inverse query gives its subject this fraction of the largest probability."""
MIN_NEW_SHARE = 0.25
"""The new facts are repeated until they are at least this share of the training examples."""


class Continuation:
    """An earlier model of facts, prepared for training on `facts`.

    The model does not keep its training facts. In their place, its own samples are replayed (section 8.5).

    Attributes
    ----------
    vocabulary
        The names of the model and of `facts`.
    start
        The model's centred weights, with random embeddings for the new names.
    """

    def __init__(self, model: Model, facts: pd.DataFrame, seed: int) -> None:
        if not (fact_training.is_fact_model(model) and model.weights.evolution and {*DOMAINS} <= {*model.domains}):
            raise InputError("--model must be a model that `snn-tb learn` trained on facts. Give one, or omit it.")
        self._model, self._generator = model, np.random.default_rng(seed)
        new_names = fact_training.create_vocabulary(facts).indices
        names = {domain: self._list_names(domain, model.domains[domain]) for domain in DOMAINS}
        self.vocabulary = Vocabulary({domain: [*names[domain], *new_names[domain]] for domain in DOMAINS})
        self.start = self._create_start(names)
        told = told_facts.list_told_facts(model)
        told = pd.DataFrame(
            {role: self._list_names(name, told[role]) for role, name in told_facts.ROLE_DOMAINS.items()}
        )
        self._told = _drop_queries(told, facts)
        replayed = _drop_queries(self._sample_facts(), pd.concat([facts, told]))
        self._replayed = pd.concat([replayed, *[self._told] * SAMPLES_PER_QUERY])

    def add_replay(self, facts: pd.DataFrame) -> pd.DataFrame:
        """Return the training examples for `facts`: these, and the model's answers to all other queries."""
        repeat_count = np.ceil(MIN_NEW_SHARE / (1 - MIN_NEW_SHARE) * len(self._replayed) / len(facts))
        return pd.concat([*[facts] * max(1, int(repeat_count)), self._replayed], ignore_index=True)

    def restore_told_facts(self, model: Model) -> Model:
        """Tell `model` the told facts that the new ones do not replace, because their keys have changed in training."""
        return told_facts.tell(model, **self._told.to_dict("list"), backend="exact") if len(self._told) else model

    def _list_names(self, domain: str, labels: Iterable[str]) -> list[str]:
        """Return the names of `labels` in `domain`, without the qualifier of a name that another domain has too."""
        suffix, other_labels = (
            format_qualified_label("", domain),
            {*self._model.labels} - {*self._model.domains[domain]},
        )
        return [name if (name := label.removesuffix(suffix)) in other_labels else label for label in labels]

    def _create_start(self, names: dict[str, list[str]]) -> Weights:
        model, count = self._model, len(self.vocabulary.labels)
        centred, source = fold_centring(model.weights, -0.5), np.full(count, NONE)
        for domain in DOMAINS:
            source[self.vocabulary.encode_names(domain, names[domain])] = [*map(model.index, model.domains[domain])]
        random_embeddings = self._generator.normal(0, fact_training.INITIAL_EMBEDDING_SD, (count, model.n_ensembles))
        embeddings = np.where(source[:, None] == NONE, random_embeddings, centred.embeddings[source])
        # An index that `tell` has added has no bottom-up weights, and a bias that suppresses it.
        is_trained = (source != NONE) & centred.bottom_up[source].any(axis=1)
        return Weights(embeddings, np.where(is_trained, centred.biases[source], 0), evolution=centred.evolution)

    def _sample_facts(self) -> pd.DataFrame:
        """Sample objects for the model's subjects and predicates, and keep those that the inverse query confirms."""
        model = self._model
        entities, predicates = (np.array(self._list_names(name, model.domains[name])) for name in DOMAINS[:2])
        entity_indices, predicate_indices = ([*map(model.index, model.domains[name])] for name in DOMAINS[:2])
        inverse_names = map(fact_training.format_inverse_label, predicates)
        inverse_indices = [model.index(model.label_in("inverse predicate", name)) for name in inverse_names]

        def compute_scores(entity: np.ndarray, relation_indices: np.ndarray) -> np.ndarray:
            q = np.zeros((1, model.n_ensembles))
            time_index = model.index(model.label_in("time", fact_training.TIME_INDEPENDENT_LABEL))
            for index in time_index, np.take(entity_indices, entity), relation_indices:
                q = equations.apply_top_down(model.weights, q, index)
                q = equations.apply_evolution(model.weights, q, equations.compute_gamma(q))
            return equations.compute_logits(model.weights, equations.compute_gamma(q))[:, entity_indices]

        query_count, tables = len(entities) * len(predicates), []
        queries = self._generator.choice(query_count, min(query_count, MAX_REPLAYED_QUERIES), replace=False)
        for batch in np.array_split(queries, -(-len(queries) * SAMPLES_PER_QUERY // BATCH_SIZE)):
            subject, predicate = np.divmod(batch.repeat(SAMPLES_PER_QUERY), len(predicates))
            logits = compute_scores(subject, np.take(predicate_indices, predicate))
            target = (logits + self._generator.gumbel(size=logits.shape)).argmax(axis=1)
            inverse = compute_scores(target, np.take(inverse_indices, predicate))
            is_confirmed = inverse[np.arange(len(subject)), subject] > inverse.max(axis=1) + np.log(MIN_INVERSE_RATIO)
            columns = {"subject": entities[subject], "predicate": predicates[predicate], "object": entities[target]}
            tables.append(pd.DataFrame(columns)[is_confirmed])
        return pd.concat(tables, ignore_index=True)


def _drop_queries(facts: pd.DataFrame, newer_facts: pd.DataFrame) -> pd.DataFrame:
    """Return the `facts` whose subject and predicate do not occur together in `newer_facts`."""
    return facts[~facts.set_index(KEY_COLUMNS).index.isin(newer_facts.set_index(KEY_COLUMNS).index)]
