"""Cued task switching.

The previous trial's cue and task persist in q. During the cue-target interval (CTI), attention writes the cued task
into q. Tasks are then sampled until one leads, and a response is sampled under the resulting task set.
"""

from pathlib import Path

import pandas as pd
from snn_tb.protocols._readers import trial_tables
from snn_tb.protocols._shared import choice_tasks, choice_timing
from snn_tb.protocols.task_switching.likelihood import LIKELIHOOD
from snn_tb.protocols.task_switching.task import MAX_CTI_MS, PREVIOUS_CUES, Settings, simulate_task

import snn_tb as tb
from snn_tb.measures import choices

TRIALS, MOST_TRIALS = 4000, 100_000
TRANSITION_ALIASES = {
    "same cue": ["cue_stay", "stay", "repeat"],
    "same task": ["cue_switch"],
    "other task": ["task_switch_new", "task_switch_old", "task_switch", "switch"],
}
SYNONYMS = {"CTI": "csi|preparation", "switch_type": "transition"}
OUTSIDE_NETWORK = choice_timing.OUTSIDE_NETWORK


def run(experiment: tb.Experiment, settings: Settings, data: Path | None = None) -> tb.Result:
    """Simulate the task at the CTIs and transitions of `data`, or else at the CTIs of `settings`."""
    caption = "The previous trial's task, attention during the CTI, task samples up to the threshold, and the response."
    return PARADIGM.result(experiment, settings, data, caption)


def read_observations(source: tb.Source) -> pd.DataFrame:
    """Read a table of trials, and exclude those without a transition or an accuracy."""
    table = trial_tables.read_trials(
        source, "worker_id", ["CTI", "rt"], ["correct"], ["switch_type"], ["worker_id"], SYNONYMS
    )
    table["rt_s"] = source.response_times(table["rt"], "ms", table["subject"], table["correct"])
    # The first trial of a block has no transition.
    table = source.exclude(table, trial_tables.is_missing(table["switch_type"]), "no transition")
    table = source.exclude(table, table["correct"].isna(), "no accuracy")
    names = {alias: name for name, aliases in TRANSITION_ALIASES.items() for alias in (*aliases, name)}
    transition = table["switch_type"].str.casefold().map(names)
    trial_tables.validate_column(source, table["switch_type"], transition.notna(), f"one of {', '.join(names)}")
    return table[["subject", "rt_s", "correct"]].assign(
        transition=transition.astype(pd.CategoricalDtype(list(PREVIOUS_CUES))),
        preparation_ms=trial_tables.read_intervals_ms(source, table["CTI"], MAX_CTI_MS),
    )


def compute_curves(trials: pd.DataFrame) -> dict[str, pd.Series]:
    """Compute each of `MEASURES` by CTI. Both costs are relative to cue repetitions, and empty curves are omitted."""
    by = ["transition", "preparation_ms"]
    mean_rts = 1000 * choices.chronometric(trials, by)
    by_transition = mean_rts.unstack("transition").reindex(columns=list(PREVIOUS_CUES))
    curves = {
        "switch cost": (by_transition["other task"] - by_transition["same cue"]).dropna(),
        "mean time": mean_rts,
        "accuracy": choices.psychometric(trials, by),
        "cue cost": (by_transition["same task"] - by_transition["same cue"]).dropna(),
        "time spread": 1000 * choices.time_spread(trials, by),
    }
    return {name: curve for name, curve in curves.items() if len(curve)}


MEASURES = {
    "switch cost": tb.Measure(
        "Switch cost (ms)", "parameter", fitted=True, subset="correct == 1 and transition != 'same task'"
    ),
    "mean time": tb.Measure("Mean correct RT (ms)", "parameter", fitted=True, subset="correct == 1"),
    "accuracy": tb.Measure("Proportion correct", "architecture", fitted=True),
    "cue cost": tb.Measure(
        "Cue-switch cost (ms)", "parameter", fitted=True, subset="correct == 1 and transition != 'other task'"
    ),
    "time spread": tb.Measure("SD of correct RT (ms)", "parameter", fitted=True, subset="correct == 1"),
}
STUDY = tb.Study(choice_tasks.EISENBERG, "behaviour/eisenberg2019_task_switching/threebytwo.csv.gz")
PARADIGM = tb.Paradigm(
    read_observations,
    compute_curves,
    MEASURES,
    (STUDY,),
    simulate_task,
    rt_condition="preparation_ms",
    likelihood=LIKELIHOOD,
)
