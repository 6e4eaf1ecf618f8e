"""The accuracy with which a run restores stored states."""

import numpy as np

from snn_tb.data.run import Run
from snn_tb.errors import InputError

MAX_TIME_ERROR_S = 0.011
"""How far from the start of a self-paced cycle its sample of q may lie."""


def restoration_error(run: Run) -> float | None:
    """Compute the mean relative error of recalled states, |restored q − stored q| / |stored q|.

    The mean is over the cycles that activate a stored episode with α = 0. The stored q is read at the start of the
    `Store` cycle, and the restored q at the end of the `Activate` cycle.

    Parameters
    ----------
    run
        A run that has recorded "q" at the start of every cycle, or more often.

    Returns
    -------
    float | None
        The error over the recorded trials, or None for the backend "exact", which has no traces.

    Raises
    ------
    InputError
        If "q" was not recorded at the start of every cycle, or no stored episode was activated with α = 0.
    """
    if run.parameters["backend"] == "exact":
        return None
    trace = run.trace("q")
    cycles = run.cycles.assign(row=run.history["row"])[run.cycles["trial"].isin(trace["trial"].values)]
    cycles = cycles.assign(position=np.arange(len(cycles)))
    alpha = run.program.get_column("alpha", np.arange(len(run.trials)))
    replaces_q = alpha[cycles["trial"], cycles["row"]] == 0
    stores, recalls = cycles[cycles["action"] == "store"], cycles[(cycles["action"] == "activate") & replaces_q]
    pairs = stores.dropna(subset="label").merge(recalls, on=["trial", "label"])
    if pairs.empty:
        raise InputError("No episode was stored and then activated with alpha=0, so none was restored.")
    points = cycles[["trial", "start_s"]].to_xarray()
    start_q = trace.sel(trial=points["trial"], time_s=points["start_s"], method="nearest")
    if not np.allclose(start_q["time_s"], cycles["start_s"], atol=MAX_TIME_ERROR_S if run.is_cortical else 1e-8):
        raise InputError("q was not recorded at every cycle's start. Use a record_every_ms that divides these times.")
    # A cycle ends where the next one starts, and the last cycle of a trial ends at the final state.
    is_last = np.diff(cycles["trial"], append=-1) != 0
    stop_q = np.where(is_last[:, None], run.final_q[cycles["trial"]], np.roll(start_q.values, -1, axis=0))
    # In a self-paced cycle the input arrives after the start, so the stored state is taken at the end.
    stored, restored = (stop_q if run.is_cortical else start_q.values)[pairs["position_x"]], stop_q[pairs["position_y"]]
    return float(np.mean(np.linalg.norm(restored - stored, axis=1) / np.linalg.norm(stored, axis=1).clip(1e-12)))
