"""The entry point for training: reads a data set and dispatches on its kind."""

from collections.abc import Callable, Sequence
from typing import Any

from snn_tb._utils import resources, validation
from snn_tb._utils.progress import Progress, ignore_progress
from snn_tb._utils.storage import PathLike
from snn_tb.data.datasets import Facts, Items, Scenes, TrainingData
from snn_tb.errors import InputError, make_unknown_name_error
from snn_tb.io.datasets.reader import read_world
from snn_tb.io.loading import load_model
from snn_tb.learning.evaluation.common import TrainingContext, TrainingResult
from snn_tb.learning.evaluation.facts import learn_facts
from snn_tb.learning.evaluation.items import learn_items
from snn_tb.learning.evaluation.scenes import learn_scenes
from snn_tb.network.circuits import CircuitLike, load_circuit
from snn_tb.network.simulation import require_backend
from snn_tb.theory.model import Model

LEARNERS: dict[str, tuple[type, Callable[..., TrainingResult]]] = {
    "facts": (Facts, learn_facts),
    "items": (Items, learn_items),
    "scenes": (Scenes, learn_scenes),
}


def learn(
    data: TrainingData | PathLike,
    valid: TrainingData | PathLike | None = None,
    test: TrainingData | PathLike | None = None,
    *,
    model: Model | PathLike | None = None,
    kind: Any = None,
    labels: Sequence[str] = (),
    seed: int = 0,
    backend: str = "cpu",
    circuit: CircuitLike = "regular",
    progress: Progress = ignore_progress,
) -> TrainingResult:
    """Train a model on facts, items or scenes, and evaluate it.

    This is `snn-tb learn` without saving the model.

    Parameters
    ----------
    data
        The training data: `Facts`, `Items`, `Scenes`, or a path that `read_world` can read.
    valid
        The validation data for early stopping. By default a random part of `data` is held out for this purpose,
        and is included in a final training pass.
    test
        The test data, which are only evaluated: by the exact equations and, unless `backend` is "exact", in spikes.
    model
        A model of facts, or its path, from which training continues. The new facts replace its answers to their
        subjects and predicates, and its answers to other queries are replayed. By default training starts from random
        weights.
    kind
        "facts", "items" or "scenes". By default it is inferred from `data`.
    labels
        The label columns of a table that is read from a file. By default they are inferred.
    seed
        The seed of the initial weights, the minibatches, the held-out part and the spiking evaluation.
    backend
        The backend of the spiking evaluation.
    circuit
        The circuit of the spiking evaluation. For "cortical", which takes items only, the model is trained to stay in
        that circuit's valid range.
    progress
        Called as `progress(description, total)` for each task. It returns the function that advances that task.

    Returns
    -------
    model
        The trained model.
    scores
        The metrics by name. "scored_on" says whether they refer to the test or the validation data.

    Raises
    ------
    InputError
        If `kind`, `seed` or `backend` is invalid, a file cannot be read, or the data sets differ in kind or columns.
        Also if `model` is given, and it or the data are not of facts.
    SimulationError
        If the weights become NaN.
    """
    resources.require_jax_address_space()
    require_backend(backend)
    if kind not in (None, *LEARNERS):
        raise make_unknown_name_error("kind", kind, LEARNERS)
    context = TrainingContext(validation.validate_integer("seed", seed, 0), backend, progress, load_circuit(circuit))
    earlier_model = model if model is None or isinstance(model, Model) else load_model(model)
    datasets: list[Any] = []
    for parameter, source in ("data", data), ("valid", valid), ("test", test):
        dataset = source
        if source is not None and not isinstance(source, Facts | Items | Scenes):
            dataset = read_world(source, kind, labels, progress=progress)
        kind = kind or next(name for name, (container, _) in LEARNERS.items() if isinstance(dataset, container))
        if dataset is not None and not isinstance(dataset, LEARNERS[kind][0]):
            raise InputError(f"data, valid and test must all be {kind}, but {parameter} is {type(dataset).__name__}.")
        datasets.append(dataset)
    if context.is_cortical and kind != "items":
        raise InputError(f"Only a model of items can be trained for the cortical circuit, not one of {kind}.")
    if earlier_model is None:
        return LEARNERS[kind][1](*datasets, context)
    if kind != "facts":
        raise InputError(f"Training can continue from a model only on facts, not on {kind}. Omit --model.")
    return LEARNERS[kind][1](*datasets, context, earlier_model)
