"""The groups of trials that are fitted separately, and their splits into training and test halves."""

from typing import NamedTuple

import numpy as np

from snn_tb.errors import InputError
from snn_tb.experiments.fitting.objectives import has_enough_subjects
from snn_tb.experiments.fitting.options import sort_levels
from snn_tb.experiments.fitting.resampling import MIN_GROUP_COUNT, Resampler
from snn_tb.experiments.fitting.trials import Trials

POOLED_GROUP = "all"
"""The name of the only group of a fit without `by`."""
MAX_GROUP_COUNT = 1000
MIN_TRIAL_COUNT = 2 * MIN_GROUP_COUNT
"""Each half of a group must be large enough to resample."""


class Group(NamedTuple):
    """Trials that share an estimate.

    Attributes
    ----------
    name
        The level of the column `by`, or `POOLED_GROUP`.
    trials
        The group's trials.
    rows
        Their indices among all trials.
    train_masks
        For each split, the mask of the training half within `trials`.
    """

    name: str
    trials: Trials
    rows: np.ndarray
    train_masks: np.ndarray


def create_groups(
    trials: Trials, by: str | None, vary_columns: list[str], split_count: int, seed: int
) -> tuple[list[Group], bool]:
    """Divide `trials` by the column `by`, and split each group. Also return whether the splits are by subject.

    They are if every group has enough subjects at each level of `vary_columns`.
    """
    masks = {levels.get(by or "", POOLED_GROUP): mask for levels, mask in trials.iter_cells([by] if by else [])}
    if len(masks) > MAX_GROUP_COUNT:
        raise InputError(
            f"--by {by} gives {len(masks):,} groups, and the limit is {MAX_GROUP_COUNT:,}. Select some with --where."
        )
    by_subject, groups = has_enough_subjects(trials, [*dict.fromkeys([*filter(None, [by]), *vary_columns])]), []
    for name in sort_levels(masks):
        group_trials = trials.select_rows(masks[name])
        for levels, mask in group_trials.iter_cells(vary_columns):
            if (by or levels) and mask.sum() < MIN_TRIAL_COUNT:
                conditions = ", ".join(f"{key}={level}" for key, level in (({by: name} if by else {}) | levels).items())
                raise InputError(
                    f"Only {mask.sum()} trials have {conditions}, and at least {MIN_TRIAL_COUNT} are needed. "
                    "Omit them with --where, or use a column with fewer levels."
                )
        train_masks = _draw_train_masks(group_trials, vary_columns, by_subject, split_count, seed)
        groups.append(Group(name, group_trials, np.flatnonzero(masks[name]), train_masks))
    return groups, by_subject


def _draw_train_masks(trials: Trials, columns: list[str], by_subject: bool, count: int, seed: int) -> np.ndarray:
    """Draw halves, and keep the first `count` in which both halves have every level. Most draws qualify."""
    resampler, cells = Resampler(trials.observations, by_subject), [mask for _, mask in trials.iter_cells(columns)]
    masks = resampler.draw_half_masks(count if len(cells) == 1 else 10 * count + 100, seed)
    is_complete = np.all([masks[:, cell].any(axis=1) & ~masks[:, cell].all(axis=1) for cell in cells], axis=0)
    if is_complete.sum() < count:
        raise InputError(
            f"Too few {resampler.group_kind} have each level of {', '.join(columns)} to split them into halves. "
            "Use a column with fewer levels in --vary."
        )
    return masks[is_complete][:count]
