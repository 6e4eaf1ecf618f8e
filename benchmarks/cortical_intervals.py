"""Measure the constants of `decision`'s reduced cortical model: `python -m benchmarks.cortical_intervals`."""

import numpy as np
import pandas as pd
from snn_tb.protocols import decision
from snn_tb.protocols.decision import cortical_model, task

import snn_tb as tb

TRIALS_PER_LOGIT, GAIN = 400, 20

if __name__ == "__main__":
    coherences = task.WEIGHT * np.arctanh(np.divide(cortical_model.LOGITS, task.WEIGHT)) / GAIN
    values = {name: value for name, value in decision.CORTICAL_DEFAULTS.items() if name != "trials"}
    settings = decision.Settings(**values | {"gain": GAIN, "coherences": coherences, "lead_sd": 0})
    run, trials = decision.simulate_task(
        tb.Experiment(TRIALS_PER_LOGIT, 1, "cpu", tb.CorticalCircuit()), settings, None
    )
    cycles = run.cycles[(run.cycles["action"] == "sample") & (run.cycles["outcome"] != "timeout")]
    intervals_ms = 1000 * (cycles["stop_s"] - cycles["start_s"])[cycles["cycle"] > 0]
    logits = pd.Series(np.take(cortical_model.LOGITS, cycles["trial"] // TRIALS_PER_LOGIT), cycles.index, name="logit")
    table = intervals_ms.groupby(logits).agg(["mean", "std"])
    print(table.round().T)
    print(f"MIN_INTERVAL_MS, as the 0.1st percentile: {intervals_ms.quantile(0.001):.0f}")
    summed_ms = logits.map(table["mean"]).groupby(cycles["trial"]).sum()
    print(f"RESPONSE_OFFSET_MS: {(1000 * trials['rt_s'] - summed_ms).mean():.0f}")
