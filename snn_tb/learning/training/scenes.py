"""Scene perception (section 7.2) and its training by the three losses of section 8.3.

The scene, the subject's region, the object's region and the region that encloses both are shown in turn, with
`Evolve` between them. `ScenePlan` defines this order for both the loss and the steps of a simulation.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from snn_tb._utils.lazy_jax import jax, jnp
from snn_tb.data.datasets import Scenes
from snn_tb.data.scene_geometry import compute_box_features
from snn_tb.learning.training.descent import Advance, Schedule, minimize_loss
from snn_tb.learning.training.differentiable_state import DifferentiableState, add_uniform_noise
from snn_tb.learning.training.facts import TIME_INDEPENDENT_LABEL, format_episode_label
from snn_tb.learning.training.parameters import Standardiser, Vocabulary, fold_centring, initialize_parameters
from snn_tb.theory.equations import Weights
from snn_tb.theory.model import Model
from snn_tb.theory.program import NONE
from snn_tb.theory.steps import Activate, Attend, Evolve, Sample, Show, Step

ENSEMBLE_COUNT, HIDDEN_UNIT_COUNT = 96, 256
SCHEDULE = Schedule(updates=5000, batch_size=256, rate=0.01, decay=0.1)

GAMMA_NOISE, INPUT_NOISE = 0.07, 0.3

MAX_EPISODES = 32
"""The number of scenes, from the start of the data set, that get an episodic index."""

ROLES = ("scene", "subject", "object", "relation")
EPISODE, PREDICATE, TIME = "episode", "predicate", "time"


class PlanStep(NamedTuple):
    """One step of a plan, for the region of a `role`. Its `kind` is "show", "evolve", "attend" or "label"."""

    kind: str
    role: str
    domain: str = ""


@dataclass(frozen=True)
class ScenePlan:
    """The order of scene perception, for regions that are labelled in `domains`."""

    domains: Sequence[str]
    has_appearance: bool
    """Whether regions have appearance features. If not, their labels are activated rather than sampled."""

    @classmethod
    def from_scenes(cls, scenes: Scenes) -> "ScenePlan":
        """Create the plan for `scenes`."""
        return cls(scenes.domains, scenes.appearance is not None)

    def __iter__(self) -> Iterator[PlanStep]:
        fixed_domains = {"scene": [EPISODE] if self.has_appearance else [], "relation": [PREDICATE]}
        for role in ROLES:
            domains = fixed_domains.get(role, self.domains)
            if role != "scene":
                yield PlanStep("evolve", role)
            yield PlanStep("show", role)
            if self.has_appearance and role != "relation":
                yield PlanStep("attend", role, domains[0])  # over past episodes, or over the region's first domain
            yield from (PlanStep("label", role, domain) for domain in domains)

    def is_sampled(self, step: PlanStep) -> bool:
        """Return whether the network samples a label at `step`."""
        return step.kind == "label" and (self.has_appearance or step.role == "relation")


def compute_scene_inputs(scenes: Scenes) -> np.ndarray:
    """Return the appearance features, if any, and the box features, with shape (relations, roles, features)."""
    appearance = [] if scenes.appearance is None else [scenes.appearance]
    return np.concatenate([*appearance, compute_box_features(scenes)], axis=2, dtype="float32")


def get_true_labels(scenes: Scenes, step: PlanStep) -> list[Any]:
    """Return each relation's true label at `step`."""
    if step.role == "relation":
        return scenes.relations["predicate"].tolist()
    regions = scenes.regions.iloc[scenes.relations["subject" if step.role == "scene" else step.role]]
    return list(map(format_episode_label, regions["scene"])) if step.role == "scene" else regions[step.domain].tolist()


def scene_steps(model: Model, scenes: Scenes, temperature: Any = 1.0, shown: bool = True) -> list[Step]:
    """Create the steps that perceive the relations of `scenes`, with one relation per trial (section 7.2).

    The scene, the subject's region, the object's region and their enclosing region are shown in that order, with
    `Evolve` between them. If the regions have no appearance features, their labels are activated and only the
    predicate is sampled.

    Parameters
    ----------
    model
        A model that was trained on scenes with the same domains and features.
    scenes
        The scenes to perceive.
    temperature
        The temperature of each `Sample`, as a number or a number per trial.
    shown
        If false, the time-independent index replaces the inputs and attention, as in semantic recall.

    Returns
    -------
    list of Step
        Steps for one trial per relation.

    Raises
    ------
    InputError
        If a label that must be activated is not in the model.
    """
    plan, inputs, steps = ScenePlan.from_scenes(scenes), compute_scene_inputs(scenes), list[Step]()
    for step in plan:
        if step.kind == "evolve":
            steps.append(Evolve())
        elif not shown and (step.kind != "label" or step.role == "scene"):
            steps += [] if steps else [Activate(TIME_INDEPENDENT_LABEL)]
        elif step.kind == "show":
            steps.append(Show(inputs[:, ROLES.index(step.role)]))
        elif step.kind == "attend":
            steps.append(Attend(step.domain))
        elif plan.is_sampled(step):
            steps.append(Sample(step.domain, temperature, beta=float(step.role != "scene")))
        else:
            steps.append(Activate([model.label_in(step.domain, name) for name in get_true_labels(scenes, step)]))
    return steps


class SceneLearner:
    """Trainable parameters for `scenes`, with an index for each label and for the first `MAX_EPISODES` scenes."""

    def __init__(self, scenes: Scenes, seed: int) -> None:
        self.plan, self.seed, inputs = ScenePlan.from_scenes(scenes), seed, compute_scene_inputs(scenes)
        self.label_steps = [PlanStep("label", "scene", EPISODE)]
        self.label_steps += [step for step in self.plan if step.kind == "label" and step.role != "scene"]
        names = {domain: scenes.regions[domain].dropna().tolist() for domain in self.plan.domains}
        names[PREDICATE] = scenes.relations["predicate"].tolist()
        names[EPISODE] = list(dict.fromkeys(get_true_labels(scenes, self.label_steps[0])))[:MAX_EPISODES]
        self.vocabulary, self.standardiser = Vocabulary(names | {TIME: [TIME_INDEPENDENT_LABEL]}), Standardiser(inputs)
        self.inputs = self.standardiser(inputs)
        self.schedule = replace(SCHEDULE, updates=int(np.clip(len(inputs) // 4, 500, SCHEDULE.updates)))
        true_labels = ((step.domain, get_true_labels(scenes, step)) for step in self.label_steps)
        self.targets = np.column_stack([self.vocabulary.encode_names(*pair) for pair in true_labels])
        layer_sizes = HIDDEN_UNIT_COUNT, ENSEMBLE_COUNT
        networks = {"encoder": (inputs.shape[2], *layer_sizes), "evolution": (ENSEMBLE_COUNT, *layer_sizes)}
        self.parameters = initialize_parameters(seed, len(self.vocabulary.labels), ENSEMBLE_COUNT, networks)

    def train_model(
        self, rows: np.ndarray, schedule: Schedule, progress: Advance, score: Callable[[Model], float] | None = None
    ) -> Model:
        """Continue training on the relations in the mask `rows`, and return the model."""
        targets = self.targets[rows]
        episodes = targets[targets[:, 0] != NONE]
        episodes = episodes if len(episodes) else targets[:1]
        scorer = (lambda parameters: score(self._build_model(parameters))) if score else None
        loss, data = self._compute_loss, (self.inputs[rows], targets)
        self.parameters = minimize_loss(loss, self.parameters, data, episodes, schedule, self.seed, progress, scorer)
        return self._build_model(self.parameters)

    def _build_model(self, parameters: Weights) -> Model:
        return self.standardiser.fold_into_encoder(self.vocabulary.build_model(parameters))

    def _compute_loss(self, parameters: Weights, batch: Any, episodes: jax.Array, key: jax.Array) -> jax.Array:
        (inputs, targets), (episode_key, input_key, *keys) = batch, jax.random.split(key, 4)
        perception, recall = (DifferentiableState(fold_centring(parameters), subkey, GAMMA_NOISE) for subkey in keys)
        # Recall starts from an episode's index in some examples, and from the time-independent index in the others.
        episodic = episodes[jax.random.randint(episode_key, (MAX_EPISODES,), 0, len(episodes))]
        semantic = targets[: len(targets) // 2].at[:, 0].set(self.vocabulary.indices[TIME][TIME_INDEPENDENT_LABEL])
        recall_targets = jnp.vstack([episodic, semantic])
        recall.activate_index(recall_targets[:, 0])
        perceptual = self._compute_cross_entropy(perception, add_uniform_noise(inputs, INPUT_NOISE, input_key), targets)
        return perceptual + self._compute_cross_entropy(recall, None, recall_targets) / 2

    def _compute_cross_entropy(self, state: DifferentiableState, inputs: Any, targets: jax.Array) -> jax.Array:
        """Return the cross-entropy of `targets`. Without `inputs` this is recall, which has no attention (7.3.2)."""
        for step in self.plan:
            if step.kind == "evolve":
                state.apply_evolution()
            elif step.kind == "label" and (inputs is not None or step.role != "scene"):
                index = targets[:, self.label_steps.index(step)]
                if self.plan.is_sampled(step) or inputs is None:
                    state.force_sample(self.vocabulary.get_indices(step.domain), index, float(step.role != "scene"))
                else:
                    state.activate_index(index)
            elif inputs is not None and step.kind == "show":
                state.apply_input(inputs[:, ROLES.index(step.role)])
            elif inputs is not None:
                state.apply_attention(self.vocabulary.get_indices(step.domain))
        return state.loss


def spoken_triples(samples: pd.DataFrame, scenes: Scenes) -> pd.DataFrame:
    """Convert the labels of a run of `scene_steps` to triples (section 7.2.6).

    A region is identified by its label in the first domain. *Unary* triples state its other labels, a *binary*
    triple relates the two regions, and *generalised* triples relate their other labels. A triple with a missing label
    is omitted.

    Parameters
    ----------
    samples
        `run.samples` of a run of `scene_steps(model, scenes)`.
    scenes
        The scenes that were perceived.

    Returns
    -------
    pandas.DataFrame
        A row per triple, with the columns trial, kind, subject, predicate and object.
    """
    plan = ScenePlan.from_scenes(scenes)
    sampled = samples.pivot(index="trial", columns="step", values="label")
    labels = {
        (step.role, step.domain): sampled[step_index]
        if plan.is_sampled(step)
        else pd.Series(get_true_labels(scenes, step))
        for step_index, step in enumerate(plan)
        if step.kind == "label"
    }
    return build_triples(labels, plan.domains)


def build_triples(labels: Mapping[tuple[str, str], pd.Series], domains: Sequence[str]) -> pd.DataFrame:
    """Build the table of `spoken_triples` from `labels`, which maps a role and a domain to each trial's label."""
    id_domain, *others = domains
    roles = [role for role in ("subject", "object") if (role, id_domain) in labels]
    parts = [("unary", labels[role, id_domain], "type", labels[role, domain]) for role in roles for domain in others]
    if ("relation", PREDICATE) in labels:
        predicate = labels["relation", PREDICATE]
        parts.append(("binary", labels["subject", id_domain], predicate, labels["object", id_domain]))
        parts += [("generalised", labels["subject", name], predicate, labels["object", name]) for name in others]
    parts = parts or [("unary", labels["subject", id_domain], "type", id_domain)]
    tables = [pd.DataFrame(dict(zip(("kind", "subject", "predicate", "object"), part, strict=True))) for part in parts]
    return pd.concat(tables).dropna().sort_index(kind="stable").rename_axis("trial").reset_index()
