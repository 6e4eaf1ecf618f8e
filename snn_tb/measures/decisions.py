"""The decisions of `Repeat` steps, computed from their samples."""

import numpy as np
import pandas as pd

from snn_tb.data.run import Run
from snn_tb.errors import InputError
from snn_tb.theory.context_models import UNKNOWN


def verdicts(run: Run, step: int | None = None) -> pd.DataFrame:
    """Compute the decision of a `Repeat` that stops at a lead.

    Parameters
    ----------
    run
        The run.
    step
        The position of the `Repeat` in `run.steps`. The default is the last one whose `until` is an integer.

    Returns
    -------
    pandas.DataFrame
        One row per trial. `verdict` is the label that reached the lead, "unknown" if that label is "(unknown)", or
        "tie" if none reached it within `max_cycles`. `outcome` is "answer", "unknown" or "tie", which distinguishes
        these cases from labels with the same names. `samples` is the number of samples.

    Raises
    ------
    InputError
        If the run has no such `Repeat`, or `step` is not the position of one.
    """
    lead_rows = [index for index, row in enumerate(run.program.rows) if np.any(row.lead)]
    steps = [run.program.rows[index].step for index in lead_rows]
    if not steps:
        raise InputError("The run has no Repeat with an integer `until`. Add one, such as decide(), to its steps.")
    if step not in (None, *steps):
        raise InputError(f"step must be the position of a Repeat with an integer `until`, not {step!r}.")
    rows = np.compress(np.equal(steps, steps[-1] if step is None else step), lead_rows)
    samples, trials = run.history[run.history["row"].isin(rows)], run.trials["trial"]
    counts = samples[samples["index"] >= 0].groupby(["trial", "index"]).size()
    ranked = counts.sort_values(ascending=False, kind="stable").groupby("trial")
    first, second = (ranked.nth(rank).reset_index("index", name="count").reindex(trials) for rank in (0, 1))
    row = run.program.rows[rows[0]]
    last = samples.groupby("trial")[["row", "index"]].last().reindex(trials)
    lead = np.select([last["row"] == index for index in rows], [run.program.rows[index].lead for index in rows])
    margin = first["count"] - (0 if row.ignores_rivals else second["count"].fillna(0))
    last_count = counts.reindex(pd.MultiIndex.from_arrays([trials, last["index"]])).to_numpy()
    decided = (margin >= lead) & (last_count == first["count"])
    label = pd.Series(np.take(run.program.model.labels, last["index"].fillna(0).astype(int)), trials)
    outcome = pd.Series(np.select([~decided, label == UNKNOWN], ["tie", "unknown"], "answer"), trials)
    verdict = label.where(outcome == "answer", outcome)
    return pd.DataFrame({"verdict": verdict, "outcome": outcome, "samples": samples.groupby("trial").size()})
