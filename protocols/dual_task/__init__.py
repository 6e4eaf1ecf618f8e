"""The psychological refractory period: two choices separated by a stimulus onset asynchrony (SOA).

Both tasks are stored as episodes. The index layer serves one at a time, so the second task is retrieved only after the
first response and after the onset of its own stimulus.
"""

from pathlib import Path

import pandas as pd
from snn_tb.protocols._readers import trial_tables
from snn_tb.protocols._shared import choice_tasks, choice_timing
from snn_tb.protocols.dual_task.likelihood import LIKELIHOOD
from snn_tb.protocols.dual_task.task import MAX_SOA_MS, Settings, simulate_task

import snn_tb as tb
from snn_tb.measures import choices

TRIALS, MOST_TRIALS = 4000, 100_000
CIRCUIT_FAMILIES = "clocked", "cortical"
CORTICAL_DEFAULTS = {"trials": 160, "retrieval": 0.9, "non_decision_ms": 0, "switch_ms": 0, "withholding": 0}
CORTICAL_DEFAULTS |= {"first_evidence": 2.67, "second_evidence": 2.06, "first_lead": 1, "second_lead": 1}
CORTICAL_DEFAULTS |= choice_timing.CORTICAL_DEFAULTS
SYNONYMS = {
    "ISI": "soa|asynchrony",
    "choice1_rt": "rt1|(first|task1)rt",
    "choice2_rt": "rt2|(second|task2)rt|rt_s",
    "choice1_correct": "(acc|accuracy|correct)1|(first|task1)(acc|accuracy|correct)",
    "choice2_correct": "(acc|accuracy|correct)2|(second|task2)(acc|accuracy|correct)",
}

OUTSIDE_NETWORK = choice_timing.OUTSIDE_NETWORK


def run(experiment: tb.Experiment, settings: Settings, data: Path | None = None) -> tb.Result:
    """Simulate the task at the SOAs of `data`, or else of `settings`."""
    caption = "Both tasks are stored. The first is retrieved and answered before the second."
    return PARADIGM.result(experiment, settings, data, caption)


def read_observations(source: tb.Source) -> pd.DataFrame:
    """Read a table of trials, and exclude those in which neither response has an accuracy."""
    numbers, accuracies = ["ISI", "choice1_rt", "choice2_rt"], ["choice1_correct", "choice2_correct"]
    table = trial_tables.read_trials(source, "worker_id", numbers, accuracies, [], ["worker_id"], SYNONYMS)
    # A negative second RT is a response before the second stimulus, or a code from which the SOA was subtracted.
    second_rt = table["choice2_rt"].where(table["choice2_rt"] > 0)
    trials = table[["subject"]].assign(
        first_rt_s=source.response_times(table["choice1_rt"], "ms", table["subject"], table["choice1_correct"]),
        rt_s=source.response_times(second_rt, "ms", table["subject"], table["choice2_correct"]),
        first_correct=table["choice1_correct"],
        second_correct=table["choice2_correct"],
        asynchrony_ms=trial_tables.read_intervals_ms(source, table["ISI"], MAX_SOA_MS),
    )
    return source.exclude(trials, table[accuracies].isna().all(axis=1), "no accuracy")


def compute_curves(trials: pd.DataFrame) -> dict[str, pd.Series]:
    """Compute each of `MEASURES` by SOA. RT measures use the trials with two correct responses."""
    by, has_both_rts = "asynchrony_ms", trials["first_rt_s"].notna() & trials["rt_s"].notna()
    joint = trials.assign(correct=trials["first_correct"] * trials["second_correct"] * has_both_rts)
    accuracy = {n: choices.psychometric(trials.assign(correct=trials[f"{n}_correct"]), by) for n in ("first", "second")}
    return {
        "second response": 1000 * choices.chronometric(joint, by),
        "accuracy": pd.concat(accuracy, names=["response"]),
        "first response": 1000 * choices.chronometric(joint.assign(rt_s=joint["first_rt_s"]), by),
        "time correlation": choices.time_correlation(joint, by, "first_rt_s"),
        "time spread": 1000 * choices.time_spread(joint, by),
    }


MEASURES = {
    "second response": tb.Measure("Mean RT2 (ms)", "architecture", fitted=True, subset="correct == 1"),
    "accuracy": tb.Measure("Proportion correct", "parameter", fitted=True),
    "first response": tb.Measure("Mean RT1 (ms)", "parameter", fitted=True, subset="correct == 1"),
    "time correlation": tb.Measure("Correlation of RT1 and RT2", "architecture", fitted=True, subset="correct == 1"),
    "time spread": tb.Measure("SD of RT2 (ms)", "architecture", fitted=True, subset="correct == 1"),
}
DATA_PATH = "behaviour/eisenberg2019_prp/psychological_refractory_period_two_choices.csv.gz"
STUDY = tb.Study(choice_tasks.EISENBERG, DATA_PATH)
PARADIGM = tb.Paradigm(
    read_observations,
    compute_curves,
    MEASURES,
    (STUDY,),
    simulate_task,
    rt_condition="asynchrony_ms",
    likelihood=LIKELIHOOD,
)
