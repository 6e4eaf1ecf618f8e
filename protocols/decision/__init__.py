"""Two-alternative decisions, such as random-dot motion discrimination (Roitman & Shadlen).

One direction is sampled per cycle, until one of the two leads by a threshold that falls with time. Each sample weakens
its own evidence, and the response follows after a variable non-decision time. The counter, its threshold, that leak and
the delay are our additions to Algorithm 3.
"""

from pathlib import Path

import pandas as pd
from snn_tb.protocols._shared import choice_timing
from snn_tb.protocols.decision import cortical_model, diffusion, likelihood
from snn_tb.protocols.decision.reader import read_observations
from snn_tb.protocols.decision.task import Settings, get_condition_column, simulate_task

import snn_tb as tb
from snn_tb.measures import choices

TRIALS, MOST_TRIALS = 3000, 100_000
CIRCUIT_FAMILIES = "clocked", "cortical"
CORTICAL_DEFAULTS = {"trials": 400, "rule": "count", "gain": 11, "lead": 2, "leak": 0, "non_decision_ms": 0}
CORTICAL_DEFAULTS |= choice_timing.CORTICAL_DEFAULTS | {"lead_sd": 0.25}
OUTSIDE_NETWORK = choice_timing.OUTSIDE_NETWORK


def run(experiment: tb.Experiment, settings: Settings, data: Path | None = None) -> tb.Result:
    """Simulate the task at the conditions of `data`, or else at the coherences of `settings`."""
    caption = "A trial of the first condition. A direction is sampled per cycle, until one reaches the threshold."
    return PARADIGM.result(experiment, settings, data, caption)


def compute_curves(trials: pd.DataFrame) -> dict[str, pd.Series]:
    """Compute each of `MEASURES` by coherence or category."""
    by = get_condition_column(trials)
    accuracy = choices.psychometric(trials, by)
    # Errors are undefined at zero coherence, and too rare for a stable mean RT above 98 % correct.
    error_levels = accuracy.index[(accuracy.index != 0) & (accuracy <= 0.98)]
    return {
        "motion accuracy": accuracy,
        "mean time": 1000 * choices.chronometric(trials, by),
        "time spread": 1000 * choices.time_spread(trials, by),
        "error delay": 1000 * choices.error_delay(trials[trials[by].isin(error_levels)], by),
    }


MEASURES = {
    "motion accuracy": tb.Measure("Proportion correct", "architecture", fitted=True, chance=0.5, log=True),
    "mean time": tb.Measure("Mean correct RT (ms)", "architecture", fitted=True, log=True, subset="correct == 1"),
    "time spread": tb.Measure("SD of correct RT (ms)", "parameter", fitted=True, log=True, subset="correct == 1"),
    "error delay": tb.Measure("Error RT − correct RT (ms)", "architecture", fitted=True, log=True),
}
STUDY = tb.Study("Roitman & Shadlen (2002), J. Neurosci. 22, 9475-9489", "behaviour/roitman2002_motion/roitman_rts.csv")
CONFLICT_STUDY = tb.Study("Cavanagh et al. (2011)", "behaviour/cavanagh2011_conflict/cavanagh_theta_nn.csv")
PARADIGM = tb.Paradigm(
    read_observations,
    compute_curves,
    MEASURES,
    (STUDY, CONFLICT_STUDY),
    simulate_task,
    rt_condition=("coherence", "condition"),
    vary={"gain": "condition"},
    likelihood=likelihood.LIKELIHOOD,
    cortical_likelihood=cortical_model.LIKELIHOOD,
    rivals={"ddm": diffusion.LIKELIHOOD},
)
