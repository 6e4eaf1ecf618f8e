"""Training on arbitrary steps with target labels, which may be the network's own samples (section 8.3)."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from snn_tb._utils import validation
from snn_tb._utils.lazy_jax import jax
from snn_tb.errors import InputError
from snn_tb.learning.training.descent import Schedule, minimize_loss
from snn_tb.learning.training.differentiable_state import DifferentiableState
from snn_tb.learning.training.parameters import fold_centring, initialize_parameters, to_float64
from snn_tb.theory import equations
from snn_tb.theory.equations import Weights
from snn_tb.theory.model import Model
from snn_tb.theory.program import NONE, Action, Program
from snn_tb.theory.steps import Step

type TrainingSequence = tuple[Iterable[Step], pd.DataFrame | Sequence[Any]]
"""Steps, and for each of their samples a target label, a label per example, or None. `run.labels` has that form."""

ROW_ARGUMENTS = ("forced", "domain", "temperature", "alpha", "beta")
BATCH_SIZE = 256


def blank_model(
    domains: Mapping[str, Iterable[str]],
    ensembles: int = 32,
    hidden: int = 0,
    seed: int = 0,
    contexts: Iterable[str] = (),
) -> Model:
    """Create an untrained model with small random weights.

    Parameters
    ----------
    domains
        The labels of each domain.
    ensembles
        The size of the representation layer, from 1 to 16,384.
    hidden
        The number of hidden units of the evolution network, at most 16,384. With 0 the model has no such network.
    seed
        The seed of the weights.
    contexts
        The labels that get a context matrix, so that `Context` accepts them.

    Returns
    -------
    Model
        A model to train with `rehearse`.

    Raises
    ------
    InputError
        If a size is out of range, a domain is invalid, or a context is not a label.
    """
    domain_labels = {name: members if isinstance(members, str) else list(members) for name, members in domains.items()}
    labels = list(dict.fromkeys(label for members in domain_labels.values() for label in members))
    size = validation.validate_integer("ensembles", ensembles, 1, 2**14)
    hidden = validation.validate_integer("hidden", hidden, 0, 2**14)
    networks = {"evolution": (size, hidden, size)} if hidden else {}
    generator = np.random.default_rng([seed, 1])
    matrices = {label: generator.normal(0, size**-0.5, (size, size)) for label in contexts}
    weights = fold_centring(initialize_parameters(seed, len(labels), size, networks))
    return Model.from_weights(labels, domain_labels, weights, contexts=matrices)


def rehearse(
    model: Model,
    exercises: Sequence[TrainingSequence],
    indices: Iterable[str] | None = None,
    evolution: bool | None = None,
    *,
    updates: int = 500,
    rate: float = 0.02,
    noise: float = 0.02,
    decay: float = 0.01,
    seed: int = 0,
    progress: Callable[[int], None] = lambda updates: None,
) -> Model:
    """Train a model by gradient descent on the cross-entropy of target labels.

    Parameters
    ----------
    model
        The initial model, which must not have layers.
    exercises
        Pairs of steps and targets. The targets have an entry per `Sample`: a label, a label per example, or None
        for a missing target. A table with a column per `Sample`, such as `run.labels`, is also accepted.
    indices
        The labels whose weights are trained. By default all. A stored episode's upward weights are updated with its
        embedding, so that it still recognises that embedding.
    evolution
        Whether the evolution network is trained. By default only if `indices` is None. The encoder is never trained.
    updates
        The number of gradient updates.
    rate
        The peak learning rate.
    noise
        The standard deviation of the training noise on γ. More noise gives smaller embedding norms, and less exact
        frequencies.
    decay
        The weight decay, which acts towards the initial weights.
    seed
        The seed of the minibatches and the training noise.
    progress
        Called with the number of updates done since its previous call.

    Returns
    -------
    Model
        The trained copy of `model`.

    Raises
    ------
    InputError
        If the model has layers, the steps use `Store`, `ShortTerm`, `via` or `until`, or the targets do not match the
        samples in number or domain.
    SimulationError
        If the weights become NaN.
    """
    programs, data = zip(*(_compile_sequence(model, *sequence) for sequence in exercises), strict=True)
    plastic_labels = model.labels if indices is None else [indices] if isinstance(indices, str) else indices
    plastic = np.isin(np.arange(len(model.labels)), [*map(model.index, plastic_labels)])
    context_indices = np.array([*map(model.index, model.context_labels)], int)
    trains_evolution = indices is None if evolution is None else evolution

    has_upward = bool((model.weights.bottom_up != model.weights.embeddings).any())
    slots = np.zeros(len(model.labels), int)
    slots[context_indices] = range(len(context_indices))
    constants = model.weights, plastic, context_indices, slots, [program.members for program in programs]

    def compute_loss(delta: Weights, batches: Sequence[dict[str, jax.Array]], constants: Any, key: jax.Array) -> Any:
        initial_weights, plastic, context_indices, slots, members = constants
        weights = _apply_delta(initial_weights, delta, plastic, context_indices, has_upward)
        states = (DifferentiableState(weights, subkey, noise) for subkey in jax.random.split(key, len(programs)))
        return sum(map(partial(_compute_cross_entropy, slots), states, programs, members, batches))

    layers = model.weights.evolution if trains_evolution else ()
    start = Weights(model.weights.embeddings, model.weights.biases, evolution=layers, contexts=model.weights.contexts)
    schedule = Schedule(validation.validate_integer("updates", updates, 1), BATCH_SIZE, rate, decay)
    delta = minimize_loss(compute_loss, jax.tree.map(np.zeros_like, start), data, constants, schedule, seed, progress)
    return model.with_weights(_apply_delta(model.weights, to_float64(delta), plastic, context_indices, has_upward))


def _apply_delta(
    weights: Weights, delta: Weights, plastic: np.ndarray, context_ids: np.ndarray, has_upward: bool
) -> Weights:
    """Add `delta` to the weights of the indices in the mask `plastic`, and to the evolution network."""
    is_episodic = (weights.bottom_up != weights.embeddings).any(axis=1)
    delta = fold_centring(delta._replace(embeddings=delta.embeddings * plastic[:, None], biases=delta.biases * plastic))
    embeddings, upward, shift = delta.embeddings + weights.embeddings, None, delta.biases
    if has_upward:
        xp = embeddings.__array_namespace__()
        old = equations.compute_recognition_weights(equations.compute_gamma(weights.embeddings))
        new = equations.compute_recognition_weights(equations.compute_gamma(embeddings))
        upward = xp.where(is_episodic[:, None], new[0] - old[0] + weights.upward, embeddings)
        shift = xp.where(is_episodic, new[1] - old[1], shift)
    if delta.evolution:
        weights = weights._replace(evolution=jax.tree.map(lambda a, b: a + b, delta.evolution, weights.evolution))
    if weights.contexts is not None:
        weights = weights._replace(contexts=delta.contexts * plastic[context_ids, None, None] + weights.contexts)
    return weights._replace(embeddings=embeddings, biases=shift + weights.biases, upward=upward)


def _compile_sequence(model: Model, steps: Iterable[Step], labels: Any) -> tuple[Program, dict[str, np.ndarray]]:
    """Return the program of `steps`, and its arguments, targets and stimuli with a row per example."""
    columns = [column for _, column in labels.items()] if isinstance(labels, pd.DataFrame) else list(labels)
    program = Program(model, steps, max((len(column) for column in columns if np.ndim(column)), default=None))
    samples, trials = program.find_rows(Action.SAMPLE), np.arange(program.trials)
    if len(program.recruits) or program.has_short_term or program.follows_links or program.can_end_early:
        raise InputError("Steps with Store, ShortTerm, `via` or `until` cannot be rehearsed. Remove them.")
    if program.plasticity.is_used:
        raise InputError("Steps with Teach, Reward, Categorize, Bind or Prime cannot be rehearsed. Remove them.")
    if model.layers:
        raise InputError("A model with layers cannot be rehearsed. Train its memories with Associate.")
    if len(columns) != len(samples) or not samples:
        raise InputError(f"The steps have {len(samples)} samples, but there are target labels for {len(columns)}.")
    data = {name: program.get_column(name, trials) for name in ROW_ARGUMENTS}
    for row_index, column in zip(samples, columns, strict=True):
        if np.ndim(column) and len(column) != program.trials:
            raise InputError(f"Target label lists must have equal lengths, not {len(column)} and {program.trials}.")
        names = np.broadcast_to(np.asarray(column, object), program.trials)
        index = np.array([NONE if pd.isna(name) else model.index(name) for name in names])
        data["forced"][:, row_index] = index
        is_outside = (index != NONE) & ~program.members[data["domain"][:, row_index], index]
        if is_outside.any():
            label, step_index = names[is_outside][0], program.rows[row_index].step
            raise InputError(f"The target label {label!r} is not in the domain that step {step_index} samples.")
    stimuli = [program.get_stimulus(position, trials) for position in range(len(program.stimuli))]
    return program, data | {"stimuli": np.stack(stimuli, axis=1)}


def _compute_cross_entropy(
    slots: jax.Array, state: DifferentiableState, program: Program, members: jax.Array, batch: dict[str, jax.Array]
) -> jax.Array:
    """Run `program` with teacher forcing and return the loss. A missing target adds no loss and no embedding."""
    xp = batch["forced"].__array_namespace__()
    for row_index, row in enumerate(program.rows):
        index, domain, temperature, alpha, beta = (batch[name][:, row_index, None] for name in ROW_ARGUMENTS)
        state.q = state.q * (not row.clear) + batch["stimuli"][:, row.stimulus]
        if row.action in (Action.SAMPLE, Action.ATTEND):
            gamma = state.read_gamma()
            scores = equations.compute_log_probabilities(state.weights, gamma, members[domain[:, 0]], temperature)
        if row.action is Action.SAMPLE:
            state.loss -= xp.where(index == xp.arange(scores.shape[1]), scores, 0).sum(axis=1).mean()
        if row.action is Action.CONTEXT:
            matrices = state.weights.contexts[slots[index[:, 0]]]
            state.q = equations.apply_context(matrices, state.q, state.read_gamma(), alpha, beta)
        elif row.action.has_winner:
            state.q = equations.apply_top_down(state.weights, state.q, index[:, 0], alpha, beta * (index != NONE))
        elif row.action is Action.ATTEND:
            state.q = equations.apply_attention(state.weights, state.q, scores, alpha, beta)
        elif row.action is Action.EVOLVE:
            state.apply_evolution()
    return state.loss
