"""Recruitment of free indices for stored episodes and new categories (section 8.6)."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count, islice

import numpy as np

from snn_tb.errors import InputError
from snn_tb.theory.equations import compute_recognition_bias
from snn_tb.theory.model import Model
from snn_tb.theory.steps import Categorize, Step, Store, flatten_steps


def add_free_categories(model: Model, steps: Sequence[Step]) -> Model:
    """Return `model` with indices of zero weights for the domain of each `Categorize`, in the order of recruitment.

    A domain that never learns gets one, as its novelty index.

    Raises
    ------
    InputError
        If there are too few free indices, or `Store` adds to a domain that learns.
    """
    capacities: dict[str, int] = {}
    for step in flatten_steps(steps):
        if isinstance(step, Categorize):
            capacity = step.capacity if np.any(step.learning_rate) else 0
            capacities[step.domain] = max(capacity, capacities.get(step.domain, 0))
    if not capacities:
        return model
    stores = [step for step in steps if isinstance(step, Store)]
    if domain := next((step.domain for step in stores if capacities.get(step.domain)), None):
        raise InputError(f"Store and Categorize both recruit for the domain {domain!r}. Give each its own domain.")
    if (total := sum(capacities.values())) > model.free_indices:
        raise InputError(
            f"Categorize has a capacity of {total:,} indices, but the model has {model.free_indices:,} free indices. "
            "Lower capacity, or raise the limit with model.replace(free_indices=...)."
        )
    used_labels, domains = {*model.labels, *(name for step in stores for name in np.ravel(step.name))}, {}
    for domain, capacity in capacities.items():
        labels = (f"{domain} {number}" for number in count())
        domains[domain] = [*islice((label for label in labels if label not in used_labels), max(capacity, 1))]
    zero_weights = dict.fromkeys(chain(*domains.values()), np.zeros(model.n_ensembles))
    return model.with_indices(zero_weights, domains, free_indices=model.free_indices - total)


def add_recruits(model: Model, steps: Sequence[Step]) -> Model:
    """Return `model` with an index of zero weights for each name that a `Store` in `steps` uses.

    Raises
    ------
    InputError
        If a name is in the model already or is stored twice in one trial, or there are too few free indices.
    """
    stores = [step for step in steps if isinstance(step, Store)]
    if not stores:
        return model
    names = [step.name if isinstance(step.name, tuple) else (step.name,) for step in stores]
    if not all(names):
        raise InputError("A Store has an empty list of names. Give one for all trials, or one per trial.")
    n_trials = min((len(per_trial) for per_trial in names if len(per_trial) > 1), default=1)
    for trial in range(n_trials):
        name, store_count = Counter(per_trial[trial % len(per_trial)] for per_trial in names).most_common(1)[0]
        if store_count > 1:
            raise InputError(f"{name!r} is stored {store_count} times. Give each episode a unique name.")
    zero_weights = dict.fromkeys(chain(*names), np.zeros(model.n_ensembles))
    domains: dict[str, dict[str, None]] = {}
    for step, per_trial in zip(stores, names, strict=True):
        domains.setdefault(step.domain, {}).update(dict.fromkeys(per_trial))
    return add_episodes(model, zero_weights, zero_weights, domains)


def add_episodes(
    model: Model,
    embeddings: Mapping[str, np.ndarray],
    upward: Mapping[str, np.ndarray],
    domains: Mapping[str, Iterable[str]],
) -> Model:
    """Return `model` with the episodes as ordinary indices, and `free_indices` reduced by their number."""
    if len(embeddings) > model.free_indices:
        raise InputError(
            f"{len(embeddings):,} episodes are to be stored, but the model has {model.free_indices:,} free indices. "
            "Store fewer, or raise the limit with model.replace(free_indices=...)."
        )
    biases = {name: compute_recognition_bias(weights) for name, weights in upward.items()}
    return model.with_indices(embeddings, domains, biases, upward, free_indices=model.free_indices - len(embeddings))
