"""The state of the exact interpreter, and its update in one cycle (Algorithms 1 to 3), in float64."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from snn_tb.theory import equations, weight_changes
from snn_tb.theory.layer_inputs import UNCHANGED
from snn_tb.theory.program import Program
from snn_tb.theory.rows import NONE, Action, Row, Rule, select_trials


class Paths(NamedTuple):
    """Interpreter states, one per row. A field that the program does not use has no columns."""

    trial: np.ndarray
    """The index of a trial that has the path's arguments."""
    pointer: np.ndarray
    log_probability: np.ndarray
    q: np.ndarray
    tally: np.ndarray
    """The count of each label in the current `Repeat`."""
    ended: np.ndarray
    """Whether the stopping condition of the current `Repeat` holds."""
    fired: np.ndarray
    """The index that fired last."""
    facilitation: np.ndarray
    adaptation: np.ndarray
    engrams: np.ndarray
    """The embeddings of the recruited indices."""
    held: np.ndarray
    """The activities that steps have assigned to the layers."""
    learned: np.ndarray
    """The weight changes that `Associate` has made to the memories."""
    primed: np.ndarray
    """What `Prime` has added to each logit."""
    upward_changes: np.ndarray
    embedding_changes: np.ndarray
    bias_changes: np.ndarray
    recruited: np.ndarray
    link_changes: np.ndarray
    """The fields of `WeightChanges`."""

    @property
    def changes(self) -> weight_changes.WeightChanges:
        """The changes that the plastic steps have made to the embeddings and links."""
        return weight_changes.WeightChanges(*self[-len(weight_changes.WeightChanges._fields) :])

    def select_rows(self, indices: np.ndarray) -> "Paths":
        """Return the paths at `indices`."""
        return Paths(*(values[indices] for values in self))


def create_paths(program: Program, trials: np.ndarray) -> Paths:
    """Create one path per trial, in the initial state."""
    n, (n_indices, n_ensembles) = len(trials), program.model.weights.embeddings.shape
    wiring = program.model.wiring
    return Paths(
        trials,
        pointer=np.zeros(n, int),
        log_probability=np.zeros(n),
        q=np.zeros((n, n_ensembles)),
        tally=np.zeros((n, n_indices * any(np.any(row.lead) for row in program.rows)), np.int32),
        ended=np.zeros(n, bool),
        fired=np.full(n, NONE),
        facilitation=np.zeros((n, n_indices * program.has_short_term)),
        adaptation=np.zeros((n, n_indices * program.has_short_term)),
        engrams=np.zeros((n, len(program.recruits), n_ensembles)),
        held=np.zeros((n, len(wiring.units))),
        learned=np.zeros((n, len(wiring.key), len(wiring.driven) * program.has_action(Action.ASSOCIATE))),
        primed=np.zeros((n, n_indices * program.plasticity.has_priming)),
        **weight_changes.create_changes(program, n)._asdict(),
    )


def count_values_per_path(program: Program) -> int:
    """Estimate the number of array elements that are needed to store and advance one path."""
    state = sum(values.size for values in create_paths(program, np.zeros(1, int)))
    return state + len(program.model.labels) + len(program.rows) + len(program.model.wiring.key)


def apply_inputs(program: Program, row: Row, paths: Paths) -> Paths:
    """Apply the `Clear`, `Show` and `Prime` steps that take effect at the start of the row's cycle."""
    q = paths.q * (not row.clear) + program.get_stimulus(row.stimulus, paths.trial)
    setting = select_trials(program.layer_inputs.settings[row.setting], paths.trial, dimensions=1)
    primed = paths.primed * (not row.clear)
    if row.priming != NONE:
        primed = primed + _compute_link_logits(program, paths, row.priming)
    return paths._replace(q=q, held=np.where(setting == UNCHANGED, paths.held, setting), primed=primed)


def apply_action(
    program: Program, row_index: int, paths: Paths, branch: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> tuple[Paths, np.ndarray, np.ndarray]:
    """Execute one row for the paths whose pointer is at it.

    Parameters
    ----------
    program
        The program.
    row_index
        The row to execute.
    paths
        The states after `apply_inputs`.
    branch
        For a sample, maps probabilities of shape (paths, indices) to the parent and the label of each child path.

    Returns
    -------
    children : Paths
        The states after the cycle.
    parent : numpy.ndarray
        Each child's row in `paths`.
    label : numpy.ndarray
        The index that fired in each child, or `NONE`.
    """
    row, weights, wiring = program.rows[row_index], program.model.weights, program.model.wiring
    parent, label = np.arange(len(paths.q)), select_trials(row.forced, paths.trial)
    match row.action:
        case Action.SAMPLE:
            scores = compute_scores(program, row_index, paths)
            parent, label = branch(np.exp(scores))
            paths = paths.select_rows(parent)
            paths = paths._replace(log_probability=paths.log_probability + scores[parent, label])
            paths = _write_back(program, row, paths, label)
        case Action.ACTIVATE:
            paths = _write_back(program, row, paths, label)
        case Action.STORE:
            recruited = label[:, None] == program.recruits
            paths = paths._replace(engrams=np.where(recruited[..., None], paths.q[:, None], paths.engrams))
        case Action.ATTEND:
            scores, (alpha, beta) = compute_scores(program, row_index, paths), _to_columns(paths, row.alpha, row.beta)
            recalled = _recall_learned_weights(program, paths, np.exp(scores))
            paths = paths._replace(q=equations.apply_attention(weights, paths.q, scores, alpha, beta) + beta * recalled)
        case Action.WAIT:
            paths = paths._replace(q=paths.q * _to_columns(paths, row.retention)[0])
        case Action.EVOLVE:
            paths = paths._replace(q=equations.apply_evolution(weights, paths.q, equations.compute_gamma(paths.q)))
        case Action.CONTEXT:
            context_indices = [*map(program.model.index, program.model.context_labels)]
            q, gamma = paths.q.copy(), equations.compute_gamma(paths.q)
            alpha, beta = _to_columns(paths, row.alpha, row.beta)
            for index in np.unique(label):
                mask, matrix = label == index, weights.contexts[context_indices.index(index)]
                q[mask] = equations.apply_context(matrix, q[mask], gamma[mask], alpha[mask], beta[mask])
            paths = paths._replace(q=q)
        case Action.LATCH:
            products = _compute_products(program, paths, compute_activity(program, paths))
            drive = wiring.compute_drive(products, paths.learned)
            paths = paths._replace(held=np.where(wiring.layer_of == row.layer, drive, paths.held))
        case Action.ASSOCIATE:
            clamped = compute_activity(program, paths, row.layer)
            target = (clamped * (wiring.layer_of == row.layer))[:, None, wiring.driven]
            change = _compute_products(program, paths, clamped)[..., None] * target * wiring.exists
            paths = paths._replace(learned=paths.learned + change)
    if row.rule is not Rule.NONE:
        updated = weight_changes.apply_rule(program, row, paths.changes, paths.trial, paths.q, paths.fired, label)
        paths = paths._replace(**updated._asdict())
    return _advance_pointer(_update_traces(paths, row, label), row, row_index, label), parent, label


def compute_activity(program: Program, paths: Paths, clamped: int = NONE) -> np.ndarray:
    """Compute the settled activity of every unit. The layer with the index `clamped` keeps its held activity."""
    wiring, settled = program.model.wiring, paths.held
    for _ in range(wiring.depth):
        drive = wiring.compute_drive(_compute_products(program, paths, settled), paths.learned)
        settled = np.where(wiring.follows & (wiring.layer_of != clamped), drive, paths.held)
    return settled


def _compute_products(program: Program, paths: Paths, activities: np.ndarray) -> np.ndarray:
    mask = select_trials(program.layer_inputs.product_mask, paths.trial, dimensions=1)
    return program.model.wiring.compute_products(activities) * mask


def _to_columns(paths: Paths, *values: object) -> list[np.ndarray]:
    """Return each scalar or per-trial value as a column with one row per path."""
    return [select_trials(value, paths.trial)[:, None] for value in values]


def compute_scores(program: Program, row_index: int, paths: Paths) -> np.ndarray:
    """Compute the log probabilities of Eq. 4, or of Eq. 8 for a sample via links, of shape (paths, indices)."""
    row, model, plastic = program.rows[row_index], program.model, program.plasticity.indices
    if row.is_symbolic:
        logits = _compute_link_logits(program, paths, row.via)
    else:
        gamma = equations.compute_gamma(paths.q)
        logits = equations.compute_logits(model.weights, gamma)
        upward, biases = equations.compute_recognition_weights(equations.compute_gamma(paths.engrams))
        logits[:, program.recruits] += biases + np.einsum("pki,pi->pk", upward, gamma)
        if len(plastic):
            logits[:, plastic] += weight_changes.compute_logit_changes(program, row, paths.changes, paths.trial, gamma)
        if model.answer is not None:
            logits += compute_activity(program, paths) @ model.answer_weights()
    if program.has_short_term:
        logits = logits + paths.facilitation - paths.adaptation
    if program.plasticity.has_priming:
        logits = logits + paths.primed
    candidates = program.get_candidate_mask(row_index, paths.trial)
    if len(plastic):
        candidates[:, plastic] &= paths.recruited | weight_changes.find_novelty_indices(program, row, paths.recruited)
    return equations.log_softmax(logits, candidates, *_to_columns(paths, row.temperature))


def _compute_link_logits(program: Program, paths: Paths, relation: object) -> np.ndarray:
    """Compute b₀ + bₛ of Eq. 8 for the index that fired last, with the changes that `Bind` has made."""
    links, relations = program.model.links, select_trials(relation, paths.trial)
    logits = links.compute_logits(relations, paths.fired)
    if program.plasticity.has_binding:
        path, link = np.nonzero(links.find_active(relations, paths.fired))
        logits[path, links.target[link]] += paths.link_changes[path, link]
    return logits


def _recall_learned_weights(program: Program, paths: Paths, shares: np.ndarray) -> np.ndarray:
    """Return what the trial has added to the embeddings, summed with `shares` of shape (paths, indices)."""
    recalled = np.einsum("pk,pki->pi", shares[:, program.recruits], paths.engrams)
    return recalled + np.einsum("pk,pki->pi", shares[:, program.plasticity.indices], paths.embedding_changes)


def _write_back(program: Program, row: Row, paths: Paths, label: np.ndarray) -> Paths:
    alpha, beta = _to_columns(paths, row.alpha, row.beta)
    has_learned_weights = np.any(beta) and (paths.engrams.size or paths.embedding_changes.size)
    index_range = np.arange(len(program.model.labels))
    recalled = _recall_learned_weights(program, paths, label[:, None] == index_range) if has_learned_weights else 0.0
    q = equations.apply_top_down(program.model.weights, paths.q, label, alpha, beta)
    return paths._replace(q=q + beta * recalled)


def _update_traces(paths: Paths, row: Row, label: np.ndarray) -> Paths:
    """Record the winner, set its facilitation and adaptation, and decay the traces of all indices."""
    is_winner = (label[:, None] == np.arange(paths.adaptation.shape[1])) & row.is_overt

    def update_trace(trace: np.ndarray, amplitude: object, retention: object) -> np.ndarray:
        peak, decay_factor = _to_columns(paths, amplitude, retention)
        return np.where(is_winner, peak, trace) * decay_factor

    return paths._replace(
        fired=label if row.is_overt else paths.fired,
        facilitation=update_trace(paths.facilitation, row.facilitation, row.facilitation_kept),
        adaptation=update_trace(paths.adaptation, row.adaptation, row.adaptation_kept),
    )


def _advance_pointer(paths: Paths, row: Row, row_index: int, label: np.ndarray) -> Paths:
    """Update the stopping condition of the current `Repeat` with `label`, and advance the pointer."""
    tally, ended = paths.tally * (not row.restart), paths.ended & (not row.restart)
    if np.any(row.lead):
        tally[np.arange(len(label)), label] += 1
        is_sampled = np.arange(tally.shape[1]) == label[:, None]
        rival_count = 0 if row.ignores_rivals else np.where(is_sampled, 0, tally).max(axis=1)
        ended = ended | (tally[is_sampled] - rival_count >= select_trials(row.lead, paths.trial))
    if np.any(row.stop != NONE):
        ended = ended | (label == select_trials(row.stop, paths.trial))
    ended = ended | select_trials(row.is_at_limit, paths.trial)
    pointer = np.where(ended & (row.exit != NONE), row.exit, row_index + 1)
    return paths._replace(pointer=pointer, tally=tally, ended=ended)
