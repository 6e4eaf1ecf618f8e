"""Training on triples by the semantic loss of section 8.3 and, if they are dated, also by its episodic loss.

A query activates a time index, a subject and a predicate, each followed by `Evolve`, and then samples the object
(7.4.2). Inverse predicates ask for subjects, and a subject with an object asks for the predicate.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from snn_tb._utils.lazy_jax import jax, jnp
from snn_tb.learning.training.descent import Advance, Schedule, minimize_loss
from snn_tb.learning.training.differentiable_state import DifferentiableState
from snn_tb.learning.training.parameters import Vocabulary, fold_centring, initialize_parameters
from snn_tb.theory.equations import Weights
from snn_tb.theory.model import Model
from snn_tb.theory.program import NONE

TIME_INDEPENDENT_LABEL = "(always)"
"""The time-independent index t̄ of semantic memory."""

ENSEMBLE_COUNT, HIDDEN_UNIT_COUNT = 128, 512
SCHEDULE = Schedule(updates=4000, batch_size=256, rate=0.01, decay=0.1)
GAMMA_NOISE, INITIAL_EMBEDDING_SD = 0.1, 0.3
CONSOLIDATION = Schedule(updates=1000, batch_size=256, rate=0.008, decay=0.01)
CONSOLIDATION_NOISE = 0.03
"""Weak regularisation, under which the model memorises facts that follow no pattern."""
SELF_LOOP_WEIGHT, SELF_LOOP_MARGIN = 1.0, 1.0
"""The skip connection leaves the subject's embedding in q, which favours the subject as the answer. For predicates
without reflexive facts, a margin loss ranks the true answers above the subject."""

ANSWERS_PER_QUERY = 16
"""The true answers that are sampled for each query of a minibatch. They share one forward pass."""


def format_inverse_label(predicate: str) -> str:
    """Return the label of the inverse of `predicate`, which maps objects to subjects."""
    return f"{predicate}⁻¹"


def format_episode_label(time: str) -> str:
    """Return the label of the episodic index of `time`."""
    return f"t={time}"


def is_fact_model(model: Model) -> bool:
    """Return whether `model` has the domains that `create_vocabulary` defines."""
    return "inverse predicate" in model.domains


def create_vocabulary(facts: pd.DataFrame) -> Vocabulary:
    """Create the indices for the entities, predicates, inverse predicates and times of `facts`."""
    predicates = facts["predicate"].unique().tolist()
    names = {
        "entity": [*facts["subject"].unique(), *facts["object"].unique()],
        "predicate": predicates,
        "inverse predicate": list(map(format_inverse_label, predicates)),
        "time": [TIME_INDEPENDENT_LABEL, *map(format_episode_label, facts["time"].unique() if "time" in facts else [])],
    }
    return Vocabulary(names)


def encode_queries(vocabulary: Vocabulary, facts: pd.DataFrame, dated: bool) -> np.ndarray:
    """Return the object queries of `facts`, then the subject queries, as label indices.

    The columns are time, entity, predicate and answer. An unknown name is `NONE`. The time is the time-independent
    index if `dated` is false or the time has no episodic index.
    """
    subjects, objects = (vocabulary.encode_names("entity", facts[role].tolist()) for role in ("subject", "object"))
    predicates = vocabulary.encode_names("predicate", facts["predicate"].tolist())
    inverses = vocabulary.encode_names("inverse predicate", map(format_inverse_label, facts["predicate"].tolist()))
    time_labels = map(format_episode_label, facts["time"]) if dated else [None] * len(facts)
    times = vocabulary.encode_names("time", time_labels)
    times[times == NONE] = vocabulary.indices["time"][TIME_INDEPENDENT_LABEL]
    forward, backward = (times, subjects, predicates, objects), (times, objects, inverses, subjects)
    return np.vstack([np.column_stack(forward), np.column_stack(backward)])


def apply_query(
    weights: Weights, queries: Sequence[jax.Array], key: jax.Array | None = None, noise: float = 0
) -> DifferentiableState:
    """Return the state after activating and evolving each column of label indices in `queries`."""
    state = DifferentiableState(weights, key, noise)
    for index in queries:
        state.activate_index(index)
        state.apply_evolution()
    return state


def compute_update_count(fact_count: int) -> int:
    """Return the maximum number of updates. It is capped, so a large graph's cost grows only with its entities."""
    return min(SCHEDULE.updates, 300 + 2 * fact_count)


def fit_facts(
    vocabulary: Vocabulary,
    facts: pd.DataFrame,
    updates: int,
    seed: int,
    progress: Advance,
    score: Callable[[Weights], float] | None = None,
    start: Weights | None = None,
    consolidating: bool = False,
) -> Weights:
    """Train parameters on `facts`, from `start` or from random values.

    `consolidating` selects weaker regularisation. `progress` and `score` are passed to `minimize_loss`.
    """
    dated = "time" in facts
    defaults, noise = (CONSOLIDATION, CONSOLIDATION_NOISE) if consolidating else (SCHEDULE, GAMMA_NOISE)
    queries = np.vstack([encode_queries(vocabulary, facts, use_time) for use_time in {False, dated}])
    forward = queries[np.isin(queries[:, 2], vocabulary.get_indices("predicate"))]
    queries = np.vstack([queries, forward[:, [0, 1, 3, 2]]])
    queries = queries[np.lexsort(queries.T[::-1])]
    _, starts, group, counts = np.unique(
        queries[:, :3], axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    reflexive = queries[queries[:, 1] == queries[:, 3], 2]
    irreflexive = ~np.isin(np.arange(len(vocabulary.labels)), reflexive)
    candidates = np.r_[vocabulary.get_indices("entity"), vocabulary.get_indices("predicate")]
    entity_count = len(vocabulary.indices["entity"])

    def compute_loss(parameters: Weights, batch: Any, constants: Any, key: jax.Array) -> jax.Array:
        (query, starts, counts), (answers, irreflexive) = batch, constants
        noise_key, answer_key = jax.random.split(key)
        strata = jax.random.uniform(answer_key, (len(query), 1)) + jnp.arange(ANSWERS_PER_QUERY)
        offsets = strata / ANSWERS_PER_QUERY * counts[:, None]
        targets = answers[starts[:, None] + jnp.minimum(offsets.astype("int32"), counts[:, None] - 1)]
        # Undated queries share their time index, so its step is computed once.
        columns = [query[: None if dated else 1, 0], query[:, 1], query[:, 2]]
        state = apply_query(fold_centring(parameters), columns, noise_key, noise)
        scores = state.compute_scores(candidates, (candidates < entity_count) == (targets[:, :1] < entity_count))
        target_scores = jnp.take_along_axis(scores, targets, axis=1)
        subject_scores = jnp.take_along_axis(scores, query[:, 1:2], axis=1)
        margin_loss = jax.nn.softplus(subject_scores - target_scores + SELF_LOOP_MARGIN)
        margin_loss = jnp.where(irreflexive[query[:, 2], None], margin_loss, 0)
        return (SELF_LOOP_WEIGHT * margin_loss - target_scores).mean() + state.loss

    # With many entities each embedding is rarely updated, so it gets a smaller initial norm and a higher rate.
    size_factor = float(np.clip(np.sqrt(entity_count / 300), 1, 3))
    batch_size = int(np.clip(len(facts) // 200, SCHEDULE.batch_size, 2 * SCHEDULE.batch_size))
    rate = defaults.rate if consolidating else defaults.rate * size_factor / (3 if start else 1)
    schedule = Schedule(updates, batch_size, rate, defaults.decay)
    networks = {"evolution": (ENSEMBLE_COUNT, HIDDEN_UNIT_COUNT, ENSEMBLE_COUNT)}
    embedding_sd = INITIAL_EMBEDDING_SD / size_factor**2
    start = start or initialize_parameters(seed, len(vocabulary.labels), ENSEMBLE_COUNT, networks, embedding_sd)
    data, constants = (queries[:, :3], starts[group], counts[group]), (queries[:, 3], irreflexive)
    return minimize_loss(compute_loss, start, data, constants, schedule, seed, progress, score)
