"""Training and evaluation on facts. Ranks are filtered, and computed for both the subject and the object."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse

from snn_tb.data.datasets import Facts
from snn_tb.learning.continuation import Continuation
from snn_tb.learning.evaluation import common
from snn_tb.learning.evaluation.common import TrainingContext, TrainingResult, draw_holdout_mask
from snn_tb.learning.query import create_query_steps
from snn_tb.learning.training import facts as fact_training
from snn_tb.learning.training.parameters import Vocabulary, fold_centring
from snn_tb.measures.ranking import compute_rank_metrics, compute_ranks
from snn_tb.theory.equations import Weights
from snn_tb.theory.model import Model
from snn_tb.theory.program import NONE

type Scorer = Callable[[np.ndarray], np.ndarray]
"""Maps queries, as rows of label indices, to a score for each entity."""

FINAL_UPDATES = 600
"""The updates of the final pass, which includes the facts that were held out for validation."""

MIN_EARLY_STOPPING_FACTS = 30
BATCH_SIZE = 2048
RECALL_FACTS_PER_CHECKPOINT, RECALL_FACTS_REPORTED = 500, 10_000
MIN_RECALL, TARGET_RECALL, MAX_CONSOLIDATION_ROUNDS, MIN_RELATIVE_GAIN = 0.92, 0.95, 6, 0.05
"""Below `MIN_RECALL`, training continues in consolidation rounds. Validation facts count as recalled in that check,
since memorising reduces generalisation. A round is accepted if the sum of recall and validation MRR increases by at
least `MIN_RELATIVE_GAIN * (1 - recall)`."""

MAX_SPIKING_QUERIES, MAX_SPIKING_CANDIDATES = 4000, 1_000_000
"""Limits on the queries, and on queries × entities, above which the spiking evaluation subsamples the test set."""


def learn_facts(
    train: Facts, valid: Facts | None, test: Facts | None, context: TrainingContext, earlier_model: Model | None = None
) -> TrainingResult:
    """Train a new model or `earlier_model` on facts, and evaluate it on `test`, or else on the validation facts."""
    facts = train.table.drop_duplicates(ignore_index=True)
    continuation = earlier_model and Continuation(earlier_model, facts, context.seed)
    vocabulary = continuation.vocabulary if continuation else fact_training.create_vocabulary(facts)
    training, start = train.table, continuation and continuation.start
    if valid is None:
        validation = facts[draw_holdout_mask(len(facts), context.seed)]
        training = training[~pd.MultiIndex.from_frame(training).isin(pd.MultiIndex.from_frame(validation))]
    else:
        validation = valid.table

    def fit_facts(table: pd.DataFrame, *arguments: Any, **options: Any) -> Weights:
        examples = continuation.add_replay(table) if continuation else table
        return fact_training.fit_facts(vocabulary, examples, *arguments, **options)

    create_scorer = partial(_create_scorer, vocabulary)
    evaluator = LinkPredictionEvaluator(vocabulary, validation, [facts, validation]) if len(validation) else None
    stopping_evaluator = evaluator if len(validation) >= MIN_EARLY_STOPPING_FACTS else None
    checkpoint_recall = TrainingRecall(vocabulary, training, RECALL_FACTS_PER_CHECKPOINT)

    def compute_validation_mrr(weights: Weights) -> float:
        return stopping_evaluator.compute_mrr(create_scorer(weights)) if stopping_evaluator else 0.0

    def score_checkpoint(weights: Weights) -> float:
        return compute_validation_mrr(weights) + checkpoint_recall.compute_mean(create_scorer(weights))

    updates = fact_training.compute_update_count(len(facts))
    advance = context.progress("Learning", updates + (FINAL_UPDATES if valid is None else 0))
    score = score_checkpoint if stopping_evaluator else None
    parameters = fit_facts(training, updates, context.seed, advance, score, start)
    holdout_scorer = create_scorer(parameters)
    if valid is None:
        parameters = fit_facts(train.table, FINAL_UPDATES, context.seed + 1, advance, start=parameters)
        stopping_evaluator = None  # The held-out facts are now training facts.

    create_recall = partial(TrainingRecall, vocabulary, facts, RECALL_FACTS_REPORTED)
    scorer, training_recall = create_scorer(parameters), create_recall()
    recall = training_recall.compute_mean(scorer)
    # Counting validation facts as correct can only raise the recall, so the second estimate is rarely needed.
    if recall < MIN_RECALL and create_recall(validation).compute_mean(scorer) < MIN_RECALL:
        parameters = _consolidate_facts(vocabulary, train.table, parameters, fit_facts, compute_validation_mrr, context)
        scorer = create_scorer(parameters)
        recall = training_recall.compute_mean(scorer)

    scores = {"kind": "facts", "facts": len(facts), "training_recall": recall, "scored_on": "nothing: too few facts"}
    model = vocabulary.build_model(parameters)
    if test is not None:
        evaluator = LinkPredictionEvaluator(vocabulary, test.table, [facts, validation])
        scores |= {"scored_on": "test"} | evaluator.compute_metrics(scorer, train.table)
        if context.backend != "exact":
            scores |= evaluator.evaluate_spiking(model, scorer, context)
    elif evaluator:
        scores |= {"scored_on": "validation"} | evaluator.compute_metrics(scorer if valid else holdout_scorer, training)
    return TrainingResult(continuation.restore_told_facts(model) if continuation else model, scores)


def _consolidate_facts(
    vocabulary: Vocabulary,
    facts: pd.DataFrame,
    parameters: Weights,
    fit_facts: Callable[..., Weights],
    compute_validation_mrr: Callable[[Weights], float],
    context: TrainingContext,
) -> Weights:
    """Train in rounds with weak regularisation, until `TARGET_RECALL` is reached or a round gains too little."""
    training_recall = TrainingRecall(vocabulary, facts, RECALL_FACTS_REPORTED)
    fit, updates = partial(fit_facts, facts), fact_training.CONSOLIDATION.updates
    recall = training_recall.compute_mean(_create_scorer(vocabulary, parameters))
    for seed in range(context.seed + 2, context.seed + 2 + MAX_CONSOLIDATION_ROUNDS):
        candidate = fit(updates, seed, context.progress("Consolidating", updates), start=parameters, consolidating=True)
        candidate_recall = training_recall.compute_mean(_create_scorer(vocabulary, candidate))
        gain = candidate_recall - recall + compute_validation_mrr(candidate) - compute_validation_mrr(parameters)
        if gain < MIN_RELATIVE_GAIN * (1 - recall):
            break
        parameters, recall = candidate, candidate_recall
        if recall >= TARGET_RECALL:
            break
    return parameters


def _create_scorer(vocabulary: Vocabulary, parameters: Weights) -> Scorer:
    weights, entities = fold_centring(parameters), vocabulary.get_indices("entity")
    return lambda queries: np.asarray(_compute_entity_scores(weights, queries[:, :3], entities))


@jax.jit
def _compute_entity_scores(weights: Weights, queries: jax.Array, entities: np.ndarray) -> jax.Array:
    return fact_training.apply_query(weights, list(queries.T)).compute_scores(entities)


class TrainingRecall:
    """The mean probability that `ask` answers a training fact's subject and predicate with a stored object.

    It is estimated on a fixed random sample of at most `max_fact_count` facts. Objects in `true_facts` count as stored.
    """

    def __init__(
        self, vocabulary: Vocabulary, facts: pd.DataFrame, max_fact_count: int, *true_facts: pd.DataFrame
    ) -> None:
        sample = facts.sample(min(len(facts), max_fact_count), random_state=0)
        evaluator = LinkPredictionEvaluator(vocabulary, sample, [facts, *true_facts])
        self.queries, self.is_stored = evaluator.queries[: len(sample)], evaluator.true_answers[: len(sample)] > 0

    def compute_mean(self, compute_log_probabilities: Scorer) -> float:
        """Return the recall of the model whose scorer is `compute_log_probabilities`."""
        batches = (slice(start, start + BATCH_SIZE) for start in range(0, len(self.queries), BATCH_SIZE))
        masses = ((self.is_stored[rows] * np.exp(compute_log_probabilities(self.queries[rows]))) for rows in batches)
        return min(1.0, float(sum(mass.sum() for mass in masses) / len(self.queries)))


class LinkPredictionEvaluator:
    """Filtered link prediction for the subject and the object of each of `facts`.

    A query's other answers in `facts` or `true_facts`, at the same time if the facts are dated, are not ranked.
    """

    def __init__(self, vocabulary: Vocabulary, facts: pd.DataFrame, true_facts: list[pd.DataFrame]) -> None:
        self.vocabulary, self.entities = vocabulary, vocabulary.get_indices("entity")
        self.queries = fact_training.encode_queries(vocabulary, facts, "time" in facts)
        self.is_answerable = (self.queries != NONE).all(axis=1)
        all_facts = pd.concat([facts, *true_facts], ignore_index=True)
        all_queries = fact_training.encode_queries(vocabulary, all_facts, dated=False)
        times = np.tile(pd.factorize(all_facts["time"])[0], 2) if "time" in facts else np.zeros(len(all_queries), int)
        group = np.unique(np.column_stack([times, all_queries[:, 1:3]]), axis=0, return_inverse=True)[1]
        query_rows = np.r_[: len(facts), len(all_facts) : len(all_facts) + len(facts)]
        self.true_answers = self._count_answers(group, all_queries[:, 3], int(group.max()) + 1)[group[query_rows]]

    def _count_answers(self, rows: np.ndarray, answers: np.ndarray, row_count: int) -> sparse.csr_array:
        mask = answers != NONE
        return sparse.csr_array((np.ones(mask.sum()), (rows[mask], answers[mask])), (row_count, len(self.entities)))

    def _compute_ranks(self, scorer: Scorer) -> np.ndarray:
        answers, ranks = np.where(self.is_answerable, self.queries[:, 3], NONE), []
        for start in range(0, len(self.queries), BATCH_SIZE):
            rows = slice(start, start + BATCH_SIZE)
            is_filtered = self.true_answers[rows].toarray() > 0
            ranks.append(compute_ranks(scorer(self.queries[rows]), answers[rows], is_filtered))
        return np.concatenate(ranks)

    def compute_mrr(self, scorer: Scorer) -> float:
        """Return the mean reciprocal rank."""
        return compute_rank_metrics(self._compute_ranks(scorer))["mrr"]

    def compute_metrics(self, scorer: Scorer, training_facts: pd.DataFrame) -> dict[str, Any]:
        """Return the ranking metrics of `scorer` and of a counting baseline, and the query counts.

        The baseline ranks answers by their count with the query's entity and predicate in `training_facts`, and
        breaks ties by their count with the predicate alone.
        """
        training = fact_training.encode_queries(self.vocabulary, training_facts, dated=False)
        label_count = len(self.vocabulary.labels)

        def encode_pairs(queries: np.ndarray) -> np.ndarray:
            return queries[:, 1].astype(np.int64) * label_count + queries[:, 2]

        def score_by_counts(queries: np.ndarray) -> np.ndarray:
            pair_counts = by_pair[pairs.get_indexer(encode_pairs(queries))]
            return (pair_counts * len(training) + by_predicate[queries[:, 2]]).toarray()

        pairs = pd.Index(np.unique(encode_pairs(training)))
        # The extra last row is empty, and serves the index -1 of a pair that does not occur in training.
        by_pair = self._count_answers(pairs.get_indexer(encode_pairs(training)), training[:, 3], len(pairs) + 1)
        by_predicate = self._count_answers(training[:, 2], training[:, 3], label_count)
        baseline = compute_rank_metrics(self._compute_ranks(score_by_counts))
        sizes = {"queries": len(self.queries), "queries_with_unknown_names": int((~self.is_answerable).sum())}
        return compute_rank_metrics(self._compute_ranks(scorer)) | {"counting_baseline": baseline} | sizes

    def evaluate_spiking(
        self, model: Model, scorer: Scorer, context: TrainingContext, create_steps: Callable = create_query_steps
    ) -> dict[str, Any]:
        """Return the filtered Hits@1 on a random sample of the queries, in spikes and for `scorer`.

        Each query is one trial, whose domain excludes its other true answers. `create_steps` has the signature of
        `create_query_steps`. A query with an unknown name counts as a miss.
        """
        max_count = max(100, min(MAX_SPIKING_QUERIES, MAX_SPIKING_CANDIDATES // len(self.entities)))
        sample = np.random.default_rng(context.seed).permutation(len(self.queries))[:max_count]
        rows, labels = sample[self.is_answerable[sample]], np.array(model.labels, object)
        hits = 0
        if len(rows):
            candidates = self.true_answers[rows].toarray() == 0
            candidates[np.arange(len(rows)), self.queries[rows, 3]] = True
            domains = {str(trial): labels[self.entities[mask]] for trial, mask in enumerate(candidates)}
            steps = create_steps(labels[self.queries[rows, :3].T], list(domains), common.EVALUATION_TEMPERATURE)
            run = context.simulate_spikes(model.replace(domains=domains), steps, len(rows))
            hits = (run.samples["label"] == labels[self.queries[rows, 3]]).sum()
        return {
            "spiking_hits_at_1": float(hits / len(sample)),
            "spiking_queries": len(sample),
            "exact_hits_at_1_on_these": compute_rank_metrics(self._compute_ranks(scorer)[sample])["hits_at_1"],
        }
