"""The steps of a trial. An argument with one value, row or name per trial makes the trials differ."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from snn_tb._utils import validation
from snn_tb.errors import InputError

type Names = str | Sequence[str] | np.ndarray

MAX_CYCLES = 250_000
MAX_LEARNING_RATE = 100
MIN_TEMPERATURE = 1e-6
MAX_WAIT_MS = 600_000


@dataclass(frozen=True, eq=False)
class Step:
    """The base class of all steps. A step is immutable, and its constructor raises `InputError` for invalid values."""

    def _set_fields(self, **values: Any) -> None:
        """Assign fields of the frozen dataclass."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _validate_range(self, name: str, minimum: float, maximum: float = np.inf) -> None:
        """Check the range of the field `name`, and convert it to a float or to an array with one per trial."""
        description = f"{name} of {type(self).__name__}"
        values = validation.validate_array(description, getattr(self, name), [0, 1], "a number, or one per trial")
        outside = values[(values < minimum) | (values > maximum)]
        if outside.size:
            bounds = f"at least {minimum:g}" if maximum == np.inf else f"from {minimum:g} to {maximum:g}"
            raise InputError(f"{description} must be {bounds}, not {outside[0]:g}.")
        self._set_fields(**{name: values if values.ndim else float(values)})

    def _validate_vector(self, name: str, description: str) -> None:
        """Check the field `name`, and convert it to a vector or to an array with one row per trial."""
        values = validation.validate_array(description, getattr(self, name), [1, 2], "a vector, or a row per trial")
        self._set_fields(**{name: values})

    def _validate_count(self, name: str, description: str) -> None:
        """Check the field `name`, and convert it to an integer or to an array with one per trial."""
        value = getattr(self, name)
        if isinstance(value, Iterable) and not isinstance(value, str):
            counts = [validation.validate_integer(description, item, 1, MAX_CYCLES) for item in value]
            self._set_fields(**{name: np.array(counts, int)})
        else:
            self._set_fields(**{name: validation.validate_integer(description, value, 1, MAX_CYCLES)})

    def _validate_gains(self) -> None:
        self._validate_range("alpha", 0, 1)
        self._validate_range("beta", 0)

    def _validate_names(self, name: str) -> None:
        """Check the field `name`, and convert it to a string or to a tuple with one per trial."""
        description, value = f"{name} of {type(self).__name__}", getattr(self, name)
        if isinstance(value, Iterable) and not isinstance(value, str):
            self._set_fields(**{name: tuple(validation.validate_name(description, item) for item in value)})
        else:
            self._set_fields(**{name: validation.validate_name(description, value)})

    def arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments.

        Returns
        -------
        dict[str, Any]
            The value of each field, by name.
        """
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class Show(Step):
    """Add the encoded input g(v) to q, once (Algorithm 2, line 2).

    It takes no cycle, and is applied at the start of the next one.

    Parameters
    ----------
    v
        The input: a vector, or one row per trial.
    layer
        The name of a held layer. If it is given, that layer's activity is set to `v` and stays so, and q is unchanged.
    """

    v: ArrayLike
    layer: str | None = None

    def __post_init__(self) -> None:
        self._validate_vector("v", "The input of Show")


@dataclass(frozen=True, eq=False)
class Clear(Step):
    """Set q and all held layers to zero. It takes no cycle, and is applied at the start of the next one."""


@dataclass(frozen=True, eq=False)
class Sample(Step):
    """Draw an index from a domain (Eq. 4), and write its embedding a back: q ← αq + βa (Eq. 5).

    It takes one cycle. Each argument is one value, or one per trial.

    Parameters
    ----------
    domain
        The name of the domain.
    temperature
        The softmax temperature, at least 1e-6.
    alpha
        α, the fraction of q that is retained, from 0 to 1.
    beta
        β, the non-negative gain of the embedding.
    via
        The name of a relation. If it is given, the draw ignores q and follows that relation's links from the index that
        fired last (Eq. 8).
    """

    domain: Names
    temperature: ArrayLike = 1.0
    alpha: ArrayLike = 1.0
    beta: ArrayLike = 1.0
    via: Names | None = None

    def __post_init__(self) -> None:
        self._validate_names("domain")
        if self.via is not None:
            self._validate_names("via")
        self._validate_range("temperature", MIN_TEMPERATURE)
        self._validate_gains()


@dataclass(frozen=True, eq=False)
class _IndexStep(Step):
    """The base class of steps that fire a named index."""

    name: Names
    alpha: ArrayLike = 1.0
    beta: ArrayLike = 1.0

    def __post_init__(self) -> None:
        self._validate_names("name")
        self._validate_gains()


@dataclass(frozen=True, eq=False)
class Activate(_IndexStep):
    """Fire an index without sampling, and write its embedding a back: q ← αq + βa (Eq. 5).

    It takes one cycle. Each argument is one value, or one per trial.

    Parameters
    ----------
    name
        The label of the index.
    alpha
        α, the fraction of q that is retained, from 0 to 1.
    beta
        β, the non-negative gain of the embedding.
    """


@dataclass(frozen=True, eq=False)
class Store(Step):
    """Recruit a free index, and store the current state in its synapses (section 7.3.1).

    It takes one cycle, and q is unchanged. Later steps can activate and sample the index like any other.

    Parameters
    ----------
    name
        The label of the new index: one name, or one per trial. It must not be in the model.
    domain
        The domain that the index joins. It is created if it does not exist.
    """

    name: Names
    domain: str = "episode"

    def __post_init__(self) -> None:
        self._validate_names("name")
        self._set_fields(domain=validation.validate_name("domain of Store", self.domain))


@dataclass(frozen=True, eq=False)
class _FeedbackStep(Step):
    """The base class of steps that change a domain's embeddings by feedback on a sample."""

    domain: Names
    label: Names | None
    learning_rate: ArrayLike
    temperature: ArrayLike = 1.0

    def __post_init__(self) -> None:
        self._validate_names("domain")
        if self.label is not None or isinstance(self, Reward):
            self._validate_names("label")
        self._validate_range("learning_rate", 0, MAX_LEARNING_RATE)
        self._validate_range("temperature", MIN_TEMPERATURE)


@dataclass(frozen=True, eq=False)
class Teach(_FeedbackStep):
    """Fire the correct index, sample the domain, and update both embeddings by a contrastive Hebbian rule.

    With x = γ − ½, the correct index gains ηx and the sampled index loses ηx. The mean update is the gradient of the
    log-likelihood of section 8.3, times the temperature. `Run.final_model` returns the result.

    It takes two cycles, or one without a `label`, and q is unchanged. Each argument is one value, or one per trial.

    Parameters
    ----------
    domain
        The name of the domain.
    label
        The correct label. With None it is the index that fired last, so the network learns from its own sample
        (section 8.2).
    learning_rate
        η, from 0 to 100. About 32 divided by the number of ensembles suits inputs that saturate γ.
    temperature
        The softmax temperature of the sample, at least 1e-6.
    """


@dataclass(frozen=True, eq=False)
class Reward(_FeedbackStep):
    """Sample a choice from a domain, reward it if it is `label`, and update the chosen index's embedding.

    The chosen index gains η(r − z)(γ − ½). The global signal r is 1 if the choice is rewarded, and otherwise 0. The
    baseline z is 1 if a second sample repeats the choice, and otherwise 0. The network is not told the correct label.

    The step extends the paper. It takes two cycles, with a sample in each, and q is unchanged. Each argument is one
    value, or one per trial.

    Parameters
    ----------
    domain
        The name of the domain.
    label
        The label whose choice is rewarded.
    learning_rate
        η, from 0 to 100. About 16 divided by the number of ensembles suits inputs that saturate γ.
    temperature
        The softmax temperature of both samples, at least 1e-6.
    """


@dataclass(frozen=True, eq=False)
class Categorize(Step):
    """Sample the nearest prototype of a domain, or recruit an index if the state is novel (section 8.6).

    The domain's next free index joins the race as its novelty index. If it wins, it stores the state as `Store` does,
    and the following free index takes its role. Any other winner moves towards the state. The free indices are labelled
    "DOMAIN 0", "DOMAIN 1" and so on, without the labels that the model has already.

    It takes one cycle, and q is unchanged. `threshold`, `learning_rate` and `temperature` may be given per trial.

    Parameters
    ----------
    domain
        The name of the domain. It is created if it does not exist. Its indices must have the weights that `Categorize`
        or `Store` gives them.
    threshold
        The mean squared difference in γ between the state and a prototype at which the novelty index has the same
        logit as that prototype, from 0 to 1.
    learning_rate
        The fraction of the distance to the state by which a winner moves, from 0 to 1. With 0 nothing is learned, and
        the novelty index can win but is not recruited.
    temperature
        The softmax temperature, at least 1e-6.
    capacity
        The number of free indices that the domain can recruit in the trial. When all are recruited, it has no novelty
        index. If several steps name the domain, the largest value applies.
    """

    domain: str
    threshold: ArrayLike
    learning_rate: ArrayLike = 0.05
    temperature: ArrayLike = 0.05
    capacity: int = 32

    def __post_init__(self) -> None:
        self._set_fields(domain=validation.validate_name("domain of Categorize", self.domain))
        self._validate_range("threshold", 0, 1)
        self._validate_range("learning_rate", 0, 1)
        self._validate_range("temperature", MIN_TEMPERATURE)
        self._set_fields(capacity=validation.validate_integer("capacity of Categorize", self.capacity, 1))


@dataclass(frozen=True, eq=False)
class Bind(Step):
    """Fire an index, and link the index that fired last to it, in one presentation (the links of Eq. 8).

    The source's other links of that relation are removed. It remains the index that fired last, so several `Bind` steps
    can follow each other. The step extends the paper. It takes one cycle, and q is unchanged.

    Parameters
    ----------
    relation
        The name of the relation. It is created if it does not exist.
    label
        The label of the link's target: one, or one per trial.
    weight
        The link's non-negative weight in nats: one value, or one per trial.
    """

    relation: str
    label: Names
    weight: ArrayLike = 30.0

    def __post_init__(self) -> None:
        self._set_fields(relation=validation.validate_name("relation of Bind", self.relation))
        self._validate_names("label")
        self._validate_range("weight", 0)


@dataclass(frozen=True, eq=False)
class Prime(Step):
    """Add the links from the index that fired last to the logits of their targets, until the next `Clear`.

    Later samples then combine these links (Eq. 8) with q (Eq. 4). The step extends the paper. It takes no cycle, and is
    applied at the start of the next one.

    Parameters
    ----------
    relation
        The name of the links' relation.
    """

    relation: str

    def __post_init__(self) -> None:
        self._set_fields(relation=validation.validate_name("relation of Prime", self.relation))


@dataclass(frozen=True, eq=False)
class ShortTerm(Step):
    """Set the short-term facilitation and adaptation of every index that wins after this step.

    A win sets the winner's two traces, which then decay exponentially. Facilitation is added to the index's logit, and
    adaptation is subtracted. `ShortTerm()` disables both for later wins.

    The step extends the paper, and takes no cycle. Each argument is one value, or one per trial.

    Parameters
    ----------
    facilitation
        The value to which a win sets the facilitation, in nats.
    adaptation
        The value to which a win sets the adaptation, in nats.
    facilitation_cycles
        The time constant of facilitation, in cycles.
    adaptation_cycles
        The time constant of adaptation, in cycles.
    """

    facilitation: ArrayLike = 0.0
    adaptation: ArrayLike = 0.0
    facilitation_cycles: ArrayLike = 10.0
    adaptation_cycles: ArrayLike = 3.0

    def __post_init__(self) -> None:
        for name in ("facilitation", "adaptation"):
            self._validate_range(name, 0)
            self._validate_range(f"{name}_cycles", 0.01)


@dataclass(frozen=True, eq=False)
class Attend(Step):
    """Write back the embeddings of all indices of a domain, weighted by their probabilities (Eq. 7).

    It takes one cycle, and draws no label. Each argument is one value, or one per trial.

    Parameters
    ----------
    domain
        The name of the domain, or None for all indices of the model.
    temperature
        The softmax temperature, at least 1e-6.
    alpha
        α, the fraction of q that is retained, from 0 to 1.
    beta
        β, the non-negative gain of the weighted mean embedding.
    """

    domain: Names | None = None
    temperature: ArrayLike = 1.0
    alpha: ArrayLike = 1.0
    beta: ArrayLike = 1.0

    def __post_init__(self) -> None:
        if self.domain is not None:
            self._validate_names("domain")
        self._validate_range("temperature", MIN_TEMPERATURE)
        self._validate_gains()


@dataclass(frozen=True, eq=False)
class Evolve(Step):
    """Apply the evolution network: q ← q + f(γ) (Algorithm 1).

    It takes one cycle.

    Parameters
    ----------
    layer
        The name of a held layer. If it is given, that layer is set to the output of its memories, as in x ← M(p ⊗ x),
        and q is unchanged.
    """

    layer: str | None = None


@dataclass(frozen=True, eq=False)
class Context(_IndexStep):
    """Fire an index as a multiplicative context: q ← αq + βM(γ − ½), where M is that index's matrix.

    It takes one cycle. Each argument is one value, or one per trial.

    Parameters
    ----------
    name
        A label that has a matrix in the model's `contexts`.
    alpha
        α, the fraction of q that is retained, from 0 to 1.
    beta
        β, the non-negative gain of the context's output.
    """


@dataclass(frozen=True, eq=False)
class Associate(Step):
    """Clamp a layer, and update the memories onto it by Hebb's rule: M ← M + v(p ⊗ f)ᵀ.

    It takes one cycle.

    Parameters
    ----------
    v
        The clamped activity: a vector, or one row per trial.
    layer
        The name of the layer, which must be the target of a memory.
    """

    v: ArrayLike
    layer: str

    def __post_init__(self) -> None:
        self._validate_vector("v", "The input of Associate")


@dataclass(frozen=True, eq=False)
class Prune(Step):
    """Remove coincidence detectors from the memories onto a layer, for the whole trial.

    It takes no cycle, and must precede all steps that do.

    Parameters
    ----------
    kept
        Whether each product is retained, in the order of p ⊗ f: a vector, or one row per trial.
    layer
        The name of the layer, which must be the target of a memory with a context.
    """

    kept: ArrayLike
    layer: str

    def __post_init__(self) -> None:
        self._validate_vector("kept", "kept of Prune")


@dataclass(frozen=True, eq=False)
class Read(Step):
    """Record γ in `run.readouts`, and the layers' activities in `run.activity`.

    It takes one cycle, and q is unchanged. A spiking network estimates the values from spike counts.
    """


@dataclass(frozen=True, eq=False)
class Wait(Step):
    """Let time pass without a sample, while q is held or decays. The step extends the paper.

    It has its own row in `run.cycles`, which lasts `duration_ms`, rounded to time steps, and at least one time step.
    An earlier `Show` or `Clear` is applied at its start. The traces of `ShortTerm` do not decay during it.

    Parameters
    ----------
    duration_ms
        The duration in ms: one value, or one per trial.
    decay_ms
        The time constant in ms with which q decays: one value, or one per trial. By default q is held.
    since
        The position of an earlier step. If it is given, `duration_ms` counts from the start of that step, as a stimulus
        onset asynchrony does, however long the steps in between have taken. It excludes `decay_ms`.
    """

    duration_ms: ArrayLike
    decay_ms: ArrayLike | None = None
    since: int | None = None

    def __post_init__(self) -> None:
        self._validate_range("duration_ms", 0, MAX_WAIT_MS)
        if self.decay_ms is not None:
            self._validate_range("decay_ms", 1e-3)
        if self.since is not None:
            self._set_fields(since=validation.validate_integer("since of Wait", self.since, 0))
        if self.since is not None and self.decay_ms is not None:
            raise InputError("A Wait cannot have both `since` and decay_ms, as the exact model has no cycle length.")


@dataclass(frozen=True, eq=False)
class Repeat(Step):
    """Repeat a sequence of steps until the labels of its last `Sample` meet a stopping condition.

    Parameters
    ----------
    steps
        The loop body. It cannot contain `Repeat`, `Store`, `ShortTerm`, `Prune`, or a `Wait` with `since`.
    until
        An integer m stops the loop once one label has been sampled m times more often than any other. A label stops it
        once that label has been sampled. With None, only `max_cycles` stops it. Give one, or one per trial.
    max_cycles
        The maximum number of cycles, or one per trial. Only complete iterations are executed. A `Wait` counts as one.
    rule
        With "count" in place of "lead", an integer `until` stops the loop once any label has been sampled that often.
    collapse
        The numbers of iterations after each of which an integer `until` falls by one, to no less than 1: a vector, or
        one row per trial. The loop stops when the label just sampled meets the current value. This extends the paper.
    """

    steps: Sequence[Step]
    until: ArrayLike | Names | None = None
    max_cycles: ArrayLike = 20
    rule: str = "lead"
    collapse: ArrayLike | None = None

    def __post_init__(self) -> None:
        self._set_fields(steps=validate_steps(self.steps))
        self._validate_count("max_cycles", "max_cycles")
        if any(isinstance(step, Repeat) for step in self.steps):
            raise InputError("A Repeat cannot hold another Repeat. Put them in sequence.")
        if any(isinstance(step, Store | ShortTerm | Prune) for step in self.steps):
            raise InputError("A Repeat cannot hold a Store, ShortTerm or Prune. Move it out, or unroll the Repeat.")
        if any(isinstance(step, Wait) and step.since is not None for step in self.steps):
            raise InputError("A Repeat cannot hold a Wait with `since`. Move it out, or unroll the Repeat.")
        if self.rule not in ("lead", "count"):
            raise InputError(f"rule of Repeat must be 'lead' or 'count', not {self.rule!r}.")
        if isinstance(self.until, Iterable) and all(isinstance(item, str) for item in self.until):
            self._validate_names("until")
        elif self.until is not None:
            self._validate_count("until", "until, if not a label,")
        if self.until is not None and not any(isinstance(step, Sample) for step in self.steps):
            raise InputError("A Repeat with `until` needs a Sample among its steps.")
        if self.collapse is not None:
            self._validate_vector("collapse", "collapse of Repeat")
            if self.until is None or isinstance(self.until, str | tuple):
                raise InputError(f"A Repeat with `collapse` needs an integer `until`, not {self.until!r}.")


STEP_TYPES = {
    step_type.__name__: step_type
    for base in (Step, _IndexStep, _FeedbackStep)
    for step_type in base.__subclasses__()
    if not step_type.__name__.startswith("_")
}
PLASTIC_STEP_TYPES = Teach, Reward, Categorize, Bind, Prime
"""The steps of plastic embeddings and links."""


def validate_steps(steps: Step | Iterable[Step]) -> tuple[Step, ...]:
    """Return `steps` as a tuple. Raise `InputError` if it is empty or an element is not a `Step`."""
    step_tuple = tuple(steps) if isinstance(steps, Iterable) else (steps,)
    if not step_tuple:
        raise InputError("The list of steps is empty. Give at least one, such as Sample(domain).")
    for index, step in enumerate(step_tuple):
        if not isinstance(step, Step):
            raise InputError(f"Step {index} is {step!r}, not one of {', '.join(STEP_TYPES)}.")
    return step_tuple


def flatten_steps(steps: Iterable[Step]) -> list[Step]:
    """Return `steps` with each `Repeat` replaced by one copy of its body."""
    return [item for step in steps for item in (step.steps if isinstance(step, Repeat) else [step])]


def serialize_steps(steps: Sequence[Step]) -> xr.Dataset:
    """Convert steps to a dataset of their arrays, with a JSON attribute that refers to these by name and position.

    Arrays of equal shape and type are stacked, because netCDF is slow with thousands of variables.
    """
    stacks: dict[tuple[tuple[int, ...], np.dtype], tuple[str, list[np.ndarray]]] = {}

    def encode_value(value: Step | np.ndarray) -> dict[str, Any]:
        if isinstance(value, Step):
            return {"step": type(value).__name__} | value.arguments()
        name, stack = stacks.setdefault((value.shape, value.dtype), (f"array_{len(stacks)}", []))
        stack.append(value)
        return {"array": name, "position": len(stack) - 1}

    text = json.dumps(steps, default=encode_value)
    arrays = {
        name: ([f"{name}_axis_{axis}" for axis in range(stack[0].ndim + 1)], np.stack(stack))
        for name, stack in stacks.values()
    }
    return xr.Dataset(arrays, attrs={"steps": text})


def deserialize_steps(saved: xr.Dataset) -> tuple[Step, ...]:
    """Restore the steps from the output of `serialize_steps`. Before format version 5, no array is stacked."""
    arrays = {name: array.values for name, array in saved.items()}

    def decode_object(spec: dict[str, Any]) -> Step | np.ndarray:
        if "array" in spec:
            return arrays[spec["array"]][spec.get("position", ...)]
        return STEP_TYPES[spec.pop("step")](**spec)

    return tuple(json.loads(saved.attrs["steps"], object_hook=decode_object))
