"""The total variation distance between a run's labels and the exact model, and its sampling floor."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from snn_tb._utils import validation
from snn_tb.data.overview import describe_perturbations
from snn_tb.data.run import OUTCOMES, Run
from snn_tb.errors import InputError
from snn_tb.theory import exact, state
from snn_tb.theory.program import NONE, Action, Program
from snn_tb.theory.steps import Step


@dataclass(frozen=True)
class Fidelity:
    """The agreement of a run with the exact model, as `fidelity` returns it.

    `tv`, `floor` and `floor_sd` are None if there is no valid trial.

    Attributes
    ----------
    tv
        The total variation distance between the frequencies of label sequences and their exact probabilities.
    floor
        The sampling floor: the mean of that distance for a perfect sampler with the same number of trials.
    floor_sd
        The standard deviation of the perfect sampler's distance.
    valid_trials
        The number of trials in which every race had exactly one winner.
    no_winner
        The proportion of races without a winner, including the unsettled ones and those that timed out.
    several_winners
        The proportion of races with more than one winner.
    unsettled
        The proportion of races in which the normaliser had not settled.
    """

    tv: float | None
    floor: float | None
    floor_sd: float | None
    valid_trials: int
    no_winner: float
    several_winners: float
    unsettled: float

    @property
    def excess(self) -> float | None:
        """`tv` minus `floor`, or None if either is None."""
        return None if self.tv is None or self.floor is None else self.tv - self.floor

    def to_dict(self) -> dict[str, float | None]:
        """Convert the fields to a dictionary.

        Returns
        -------
        dict[str, float | None]
            The value of each field, by name.
        """
        return asdict(self)


def fidelity(
    run: Run,
    trials: Iterable[int] | None = None,
    against: Iterable[Step] | None = None,
    samples: Sequence[int] | None = None,
    *,
    with_floor: bool = True,
) -> Fidelity:
    """Measure the total variation distance between a run's label sequences and the exact model.

    Trials with the same arguments are pooled, and the distances of these groups are averaged with their sizes as
    weights. Trials with a race that had no single winner are excluded from the distance, and counted in the
    proportions. The exact model has no interventions or extensions, so for a run with them the distance includes
    their effect.

    Parameters
    ----------
    run
        The run.
    trials
        The indices of the trials to include. The default is all.
    against
        The steps that define the reference distribution, such as those of a task without an interruption. The default
        is the run's own steps.
    samples
        With `against`, the columns of `run.labels` that correspond to its samples. The default is the last columns.
    with_floor
        Whether to estimate the sampling floor, which takes most of the time. If false, `floor` and `floor_sd` are None.

    Returns
    -------
    Fidelity
        The distance, its sampling floor, and the proportions of races without a single winner.

    Raises
    ------
    InputError
        If a trial index is out of range. With `against`, also if the number of samples differs, or if either list of
        steps has a `Repeat` that can end early.
    """
    selected = _select_trials(run, trials)
    races = run.history[(run.history["outcome"] != NONE) & run.history["trial"].isin(selected)]
    counts = np.bincount(races["outcome"], minlength=len(OUTCOMES))
    rates = dict(zip(OUTCOMES, counts / max(len(races), 1), strict=True))
    valid, labels = _get_valid_labels(run, selected)
    failures = (
        float(rates["none"] + rates["unsettled"] + rates["timeout"]),
        float(rates["several"]),
        float(rates["unsettled"]),
    )
    if not len(valid):
        return Fidelity(None, None, None, 0, *failures)

    program = run.program if against is None else Program(run.model, against, len(run.trials))
    if against is not None:
        labels = _align_labels(program, run, valid, samples)
    interpreter = exact.Trials(program, valid)
    group_size = np.bincount(interpreter.condition_ids)[interpreter.condition_ids]
    (observed,) = _compute_distances(interpreter.score_labels(labels), group_size)
    if not with_floor:
        return Fidelity(float(observed), None, None, len(valid), *failures)
    floors = _simulate_floor_distances(program, valid, group_size)
    return Fidelity(float(observed), float(np.mean(floors)), float(np.std(floors, ddof=1)), len(valid), *failures)


def summarize_fidelity(run: Run) -> dict[str, Any]:
    """Return the fields of `Fidelity` for a summary, which never scores a trial that the exact model does not predict.

    The distance is that of the trials without an intervention, and is None for a run made with `extend`. The
    proportions of races are those of all trials. Such runs also get the entries of `describe_perturbations`.
    """
    if not (entries := describe_perturbations(run)):
        return fidelity(run).to_dict()
    controls = np.flatnonzero(~run.intervention_masks.any(axis=0))
    distances: dict[str, Any] = dict.fromkeys(("tv", "floor", "floor_sd"))
    if len(controls) and not run.parameters.get("extended"):
        control = fidelity(run, controls)
        distances = {name: getattr(control, name) for name in distances}
    return entries | fidelity(run, with_floor=False).to_dict() | distances


def _simulate_floor_distances(program: Program, trials: np.ndarray, group_size: np.ndarray) -> np.ndarray:
    """Simulate the distances of 10 to 100 perfect samplers, in whole batches. More than 30 must be cheap."""
    size = len(trials) * max(50, state.count_values_per_path(program))
    affordable_count = int(1e8 // ((size + program.model.weights.embeddings.size) * len(program.rows)))
    repeats = np.clip(affordable_count, 10, np.clip(affordable_count // 10, 30, 100))
    batch_size = int(np.clip(2e6 // size, 1, repeats))
    samplers, generator = exact.Trials(program, np.tile(trials, batch_size)), np.random.default_rng(0)
    starts = np.arange(0, repeats, batch_size)
    batches = (samplers.sample_histories(lambda row_index, subset: generator.random(len(subset))) for _ in starts)
    return np.concatenate([_compute_distances(histories, group_size) for histories in batches])


def _align_labels(program: Program, run: Run, trials: np.ndarray, samples: Sequence[int] | None) -> np.ndarray:
    """Arrange the run's samples at the sample rows of another `program`, as (trials, rows)."""
    rows, sampled = program.find_rows(Action.SAMPLE), run.labels.to_numpy(object)[trials]
    selected = sampled[:, -len(rows) :] if samples is None else sampled[:, [n for n in samples if n < sampled.shape[1]]]
    if selected.shape[1] != len(rows) or program.can_end_early or run.program.can_end_early:
        raise InputError(f"The steps in `against` need {len(rows)} of the run's samples, and neither may end early.")
    labels = np.full((len(trials), len(program.rows)), NONE, np.int32)
    labels[:, rows] = np.vectorize(program.model.index)(selected)
    return labels


def _compute_distances(histories: exact.Histories, group_size: np.ndarray) -> np.ndarray:
    """Compute the total variation distance of each replicate: the sum of frequency − probability where positive."""
    paths, probability = (values.reshape(-1, len(group_size)) for values in (histories.path, histories.probability))
    count = np.array([np.bincount(path)[path] for path in paths])
    return np.mean(np.maximum(0, 1 - group_size * probability / count), axis=1)


def outcome_table(run: Run, trials: Iterable[int] | None = None) -> pd.DataFrame:
    """Tabulate the exact probability and the observed frequency of every label sequence.

    Trials with a race that had no single winner are excluded.

    Parameters
    ----------
    run
        The run.
    trials
        The indices of the trials to include, which must have the same arguments. The default is all.

    Returns
    -------
    pandas.DataFrame
        One row per sequence, with the columns of `exact_probabilities`, `count` and `frequency`.

    Raises
    ------
    InputError
        If the trials have different arguments, an index is out of range, or there are too many sequences to enumerate.
    """
    selected = _select_trials(run, trials)
    if run.program.compute_condition_ids(selected).any():
        raise InputError("The trials have different arguments. Select trials with equal arguments through `trials`.")
    support = exact.enumerate_histories(run.program, selected[:1])
    valid, labels = _get_valid_labels(run, selected)
    _, sequence = np.unique(np.vstack([support.labels, labels]), axis=0, return_inverse=True)
    count = np.bincount(sequence[len(support.labels) :], minlength=sequence.max() + 1)[sequence[: len(support.labels)]]
    table = exact.create_history_table(run.program, support).drop(columns="trial")
    frequencies = pd.DataFrame({"count": count, "frequency": count / len(valid) if len(valid) else np.nan})
    return pd.concat([table, frequencies], axis=1)


def _select_trials(run: Run, trials: Iterable[int] | None) -> np.ndarray:
    if trials is None:
        return np.arange(len(run.trials))
    return validation.validate_trial_indices("trials", trials, len(run.trials))


def _get_valid_labels(run: Run, selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the selected trials in which every race had one winner, and their labels as (trials, rows)."""
    history = run.history
    valid = np.setdiff1d(selected, history["trial"][(history["outcome"] != NONE) & (history["index"] == NONE)])
    labels = np.full((len(run.trials), len(run.program.rows)), exact.SKIPPED, np.int32)
    labels[history["trial"], history["row"]] = history["index"]
    return valid, labels[valid]
