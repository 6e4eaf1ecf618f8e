"""The exact plasticity rules of `Teach`, `Reward`, `Categorize` and `Bind`, and the model that results from them."""

from typing import NamedTuple

import numpy as np

from snn_tb.theory import equations
from snn_tb.theory.model import Model
from snn_tb.theory.program import Program
from snn_tb.theory.recruitment import add_episodes
from snn_tb.theory.rows import NONE, Row, Rule, select_trials

BIAS_INPUT = 0.25
"""The presynaptic value with which a bias learns, in place of γ − ½."""

MIN_LINK_WEIGHT = 1e-4
"""A link that `Bind` has changed to less than this magnitude is removed from the final model."""


class WeightChanges(NamedTuple):
    """The changes since the start of a trial. The first axis is the path, and the second is `Plasticity.indices`."""

    upward_changes: np.ndarray
    embedding_changes: np.ndarray
    bias_changes: np.ndarray
    recruited: np.ndarray
    """False for a free category that has not been recruited."""
    link_changes: np.ndarray
    """Its second axis is the links of the program's model, if the program has a `Bind`."""

    def flatten_fields(self) -> np.ndarray:
        """Concatenate all fields, with one row per path."""
        return np.hstack([values.reshape(len(values), values[0].size) for values in self])

    def to_learned(self) -> dict[str, np.ndarray]:
        """Return the fields that are not empty as entries of `Run.learned`, which have three axes."""
        return {name: np.atleast_3d(values).astype(float) for name, values in self._asdict().items() if values.size}


def create_changes(program: Program, path_count: int) -> WeightChanges:
    """Return the state at the start of a trial."""
    plasticity = program.plasticity
    shape = path_count, len(plasticity.indices), program.model.n_ensembles
    link_changes = np.zeros((path_count, len(program.model.links) * plasticity.has_binding))
    recruited = np.tile(~plasticity.is_free, (path_count, 1))
    return WeightChanges(np.zeros(shape), np.zeros(shape), np.zeros(shape[:2]), recruited, link_changes)


def split_fields(program: Program, flattened: np.ndarray) -> WeightChanges:
    """Invert `WeightChanges.flatten_fields`."""
    shapes = [values.shape[1:] for values in create_changes(program, 1)]
    parts = np.hsplit(flattened, np.cumsum([np.prod(shape) for shape in shapes])[:-1].tolist())
    return WeightChanges(*(part.reshape(len(flattened), *shape) for part, shape in zip(parts, shapes, strict=True)))


def find_novelty_indices(program: Program, row: Row, recruited: np.ndarray) -> np.ndarray:
    """Return the mask of each domain's next free category, or an empty mask unless `row` is a `Categorize`."""
    predecessors = program.plasticity.predecessors
    return ~recruited & (recruited[:, predecessors] | (predecessors == NONE)) & (row.rule is Rule.CATEGORIZE)


def compute_logit_changes(
    program: Program, row: Row, changes: WeightChanges, trials: np.ndarray, gamma: np.ndarray
) -> np.ndarray:
    """Return what learning adds to the logits of the plastic indices.

    A novelty index has the logit of a prototype at the mean squared distance `row.threshold` from γ.
    """
    logits = changes.bias_changes + np.einsum("pki,pi->pk", changes.upward_changes, gamma)
    novelty = 2 * ((gamma - 0.5) ** 2 - select_trials(row.threshold, trials)[:, None]).sum(axis=1, keepdims=True)
    return logits + novelty * find_novelty_indices(program, row, changes.recruited)


def apply_rule(
    program: Program,
    row: Row,
    changes: WeightChanges,
    trials: np.ndarray,
    q: np.ndarray,
    fired: np.ndarray,
    winner: np.ndarray,
) -> WeightChanges:
    """Apply the rule of `row`, whose race `winner` has won. `fired` is the index that fired last before it."""
    if row.rule is Rule.BIND:
        links = program.model.links
        weights = select_trials(row.link_weight, trials)[:, None] * (links.target == winner[:, None])
        is_active = links.find_active(select_trials(row.binding, trials), fired)
        return changes._replace(link_changes=np.where(is_active, weights - links.weight, changes.link_changes))
    is_winner, has_fired = (1.0 * (index[:, None] == program.plasticity.indices) for index in (winner, fired))
    rate = select_trials(row.learning_rate, trials)[:, None]
    if row.rule is Rule.CATEGORIZE:
        return _move_prototypes(program, changes, q, is_winner * np.where(changes.recruited, rate, rate > 0))
    reward = (fired == select_trials(row.rewarded, trials))[:, None]
    error = rate * (has_fired - is_winner if row.rule is Rule.TEACH else has_fired * (reward - is_winner))
    update = error[..., None] * (equations.compute_gamma(q)[:, None] - 0.5)
    # The weights read γ, so the bias also cancels their response to γ = ½.
    return _add_updates(changes, update, update, BIAS_INPUT * error - update.sum(axis=2) / 2)


def _move_prototypes(program: Program, changes: WeightChanges, q: np.ndarray, fraction: np.ndarray) -> WeightChanges:
    """Move each index by `fraction` of the distance to the weights that `Store` would give it."""
    weights, indices = program.model.weights, program.plasticity.indices
    upward = weights.bottom_up[indices] + changes.upward_changes
    embeddings = weights.embeddings[indices] + changes.embedding_changes
    target = equations.compute_recognition_weights(equations.compute_gamma(q))[0]
    update = fraction[..., None] * (target[:, None] - upward)
    bias_update = equations.compute_recognition_bias(upward + update) - equations.compute_recognition_bias(upward)
    changes = changes._replace(recruited=changes.recruited | (fraction > 0))
    return _add_updates(changes, update, fraction[..., None] * (q[:, None] - embeddings), bias_update)


def _add_updates(changes: WeightChanges, upward: np.ndarray, downward: np.ndarray, bias: np.ndarray) -> WeightChanges:
    return changes._replace(
        upward_changes=changes.upward_changes + upward,
        embedding_changes=changes.embedding_changes + downward,
        bias_changes=changes.bias_changes + bias,
    )


def apply_changes(program: Program, model: Model, learned: dict[str, np.ndarray]) -> Model:
    """Return `model` with one trial's entries of `Run.learned`. It must have that trial's stored episodes already."""
    if "recruited" in learned:
        model = _apply_embedding_changes(program, model, learned)
    if "link_changes" not in learned:
        return model
    links, labels = [], {None, *model.labels}
    for position, (link, change) in enumerate(zip(program.model.links, learned["link_changes"][:, 0], strict=True)):
        is_unchanged = position < len(program.initial_model.links) and not change
        if (is_unchanged or abs(link.weight + change) >= MIN_LINK_WEIGHT) and {link.source, link.target} <= labels:
            links.append(link._replace(weight=float(link.weight + change)))
    return model.replace(links=links)


def _apply_embedding_changes(program: Program, model: Model, learned: dict[str, np.ndarray]) -> Model:
    plasticity = program.plasticity
    labels = np.array(program.model.labels, object)[plasticity.indices]
    recruits = dict.fromkeys(labels[plasticity.is_free & (learned["recruited"][:, 0] > 0)], np.zeros(model.n_ensembles))
    domains = {name: [*filter(recruits.__contains__, members)] for name, members in program.model.domains.items()}
    model = add_episodes(model, recruits, recruits, {name: members for name, members in domains.items() if members})
    is_present = np.array([*map({*model.labels}.__contains__, labels)])
    positions = [*map(model.index, labels[is_present])]
    weights = model.weights
    embeddings, upward, biases = (values.copy() for values in (weights.embeddings, weights.bottom_up, weights.biases))
    embeddings[positions] += learned["embedding_changes"][is_present]
    upward[positions] += learned["upward_changes"][is_present]
    biases[positions] += learned["bias_changes"][is_present, 0]
    return model.with_weights(weights._replace(embeddings=embeddings, upward=upward, biases=biases))
