"""Settings, condition levels and response decoding that the response-time protocols share."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import Field

import snn_tb as tb

EISENBERG = "Eisenberg et al. (2019), Nature Communications 10, 2319; Enkavi et al. (2019), PNAS 116, 5472-5477"
MAX_LEVELS = 32
CYCLE_BOUNDS_MS = 125.0, 200.0
DEADLINE_CYCLES = 40

CycleDuration = Annotated[float, Field(ge=110, le=1000, description="Cycle duration; the race phase is adjusted to it")]
NonDecisionTime = Annotated[float, Field(ge=0, le=10_000, description="Non-decision time that is added to each RT")]


def get_levels(design: pd.DataFrame | None, column: str, default: Sequence[float], limit: float) -> np.ndarray:
    """Return the sorted distinct values of `design[column]`, or of `default` if there is no design.

    Raises
    ------
    InputError
        If there are no values, more than `MAX_LEVELS`, or any outside [0, `limit`].
    """
    levels = np.unique(default if design is None else design[column]).astype(float)
    if not len(levels):
        raise tb.InputError("No trial of the data is left after the exclusions. Check the unit of its times.")
    if len(levels) > MAX_LEVELS:
        raise tb.InputError(f"There are {len(levels)} values of {column}. Round them to at most {MAX_LEVELS}.")
    if levels[0] < 0 or levels[-1] > limit:
        raise tb.InputError(f"The values of {column} must be from 0 to {limit:g}, not {levels[0]:g} to {levels[-1]:g}.")
    return levels


def get_categories(design: pd.DataFrame, column: str) -> list[str]:
    """Return the sorted distinct values of a text column. Raise `InputError` if there are more than `MAX_LEVELS`."""
    if len(categories := sorted(design[column].unique())) > MAX_LEVELS:
        raise tb.InputError(
            f"There are {len(categories)} values of {column}. Merge them to at most {MAX_LEVELS}, or select another "
            f"column with --column {column}=NAME."
        )
    return categories


def decode_response(
    run: tb.Run, step: int, correct_labels: ArrayLike, last_step: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Decode the choice of the `Repeat` at index `step`.

    Parameters
    ----------
    run
        The simulated trials.
    step
        The index of the `Repeat` in `run.steps`.
    correct_labels
        A label or a row of labels, per trial or for all trials.
    last_step
        The index of a later step, such as a `Wait`, at whose end the response is made.

    Returns
    -------
    correct : numpy.ndarray
        1 or 0 per trial. It is 0 if no label reached the required lead by the deadline.
    time_s : numpy.ndarray
        Seconds from the trial's start to the response, or NaN if no label reached the lead.
    """
    verdicts = tb.verdicts(run, step)
    correct = (verdicts["verdict"].to_numpy(str) == np.atleast_2d(np.transpose(correct_labels))).any(axis=0)
    end_s = get_step_end(run, step if last_step is None else last_step)
    return correct.astype(float), np.where(verdicts["outcome"] == "tie", np.nan, end_s)


def get_step_end(run: tb.Run, step: int) -> np.ndarray:
    """Return the time in seconds at which the step at index `step` has ended, for each trial."""
    cycle_steps = np.array([row.step for row in run.program.rows])[run.history["row"]]
    return run.get_cycle_starts(np.bincount(run.history["trial"], cycle_steps <= step).astype(int))
