"""Measure the cortical circuit against the exact model: `python -m benchmarks.cortical [PART ...]`."""

import argparse

import numpy as np
import pandas as pd

import snn_tb as tb
from tests.support import (
    compute_normal_quantiles,
    compute_single_winner_rate,
    create_logit_model,
    create_random_model,
    create_three_sample_steps,
)

CIRCUIT = tb.CorticalCircuit(baseline_ms=100)
MIN_BURST_SPIKES, IGNITION_S = 15, 0.08


def summarize_run(case, run, **options):
    distance, cycles = tb.fidelity(run, **options), run.cycles
    periods_ms = 1000 * (cycles["stop_s"] - cycles["start_s"])[cycles["action"] == "sample"]
    row = {"case": case, "trials": len(run.trials), "TV": distance.tv, "floor": distance.floor}
    row |= {"one winner": compute_single_winner_rate(run), "period (ms)": periods_ms.mean(), "SD": periods_ms.std()}
    row |= {f"{name} (%)": 100 * (cycles["outcome"] == name).mean() for name in ("none", "several", "timeout")}
    skipped_count = len(run.trials) * len(run.program.rows) - len(cycles)
    return row | {"doubled (%)": 100 * count_doubled_steps(run) / len(cycles), "skipped": skipped_count}


def count_doubled_steps(run):
    """Count the cycles with two successive ignitions. In a tie, by contrast, the ensembles fire at the same time."""
    spikes = run.spikes().merge(run.cycles.query("outcome == 'several'")[["trial", "start_s", "stop_s"]], on="trial")
    spikes = spikes.query("start_s <= time_s < stop_s").groupby(["trial", "start_s", "ensemble"], observed=True)
    bursts = spikes["time_s"].agg(["size", "median"]).query("size >= @MIN_BURST_SPIKES").groupby(["trial", "start_s"])
    return int(((bursts["median"].agg(np.ptp) > IGNITION_S) | (bursts.size() == 1)).sum())


def measure_single_samples():
    """Wiring removes a common offset from the biases, so it is injected as a current into the cells that get logits."""
    for count, trials, offset in (2, 4000, -10), (10, 4000, 10), (10, 2000, -10), (100, 2000, 10):
        model = create_logit_model(compute_normal_quantiles(count) if count > 2 else [1, -1])
        currents = [tb.Stimulate(name, offset) for name in ("detonator", "normaliser")]
        run = tb.simulate(model, [tb.Sample("index")], trials, 1, circuit=CIRCUIT, interventions=currents)
        yield summarize_run(f"{count} indices, offset {offset}", run, trials=np.arange(trials))


def measure_three_labels():
    for temperature, seed, trials in (1, 2, 2000), (1, 3, 2000), (0.25, 2, 1000), (0.25, 3, 1000):
        model, q = create_random_model(16, 4, (3, 2, 2), seed)
        run = tb.simulate(model, create_three_sample_steps(q, temperature=temperature), trials, seed, circuit=CIRCUIT)
        labels = run.labels.dropna()
        written = np.array([sum(map(model.embedding, row)) for row in labels.to_numpy()])
        beta = ((run.final_q[labels.index] - q) * written).sum() / (written**2).sum()
        yield summarize_run(f"three labels, T = {temperature}, model {seed}", run) | {"beta": beta}


def measure_recall():
    model, q = create_random_model(16, 4, (3, 2, 2), seed=2)
    task = [tb.Show(q), tb.Sample("a")]
    interruption = [tb.Store("task"), tb.Clear(), tb.Show(-q), tb.Activate("c0"), tb.Activate("task", alpha=0)]
    run = tb.simulate(model, [*task, *interruption, tb.Sample("b")], 800, 1, circuit=CIRCUIT)
    yield summarize_run("after interruption and recall", run, against=[*task, tb.Sample("b")])


def measure_activity():
    circuit, start_s, stop_s = CIRCUIT.replace(baseline_ms=10_000), 0.5, 9.5
    model = create_logit_model(compute_normal_quantiles(10))
    run = tb.simulate(model, [tb.Sample("index")], 32, 1, circuit=circuit, record="representation")
    rest = run.spikes("representation").query("@start_s <= time_s < @stop_s").sort_values("time_s")
    trains = [train.to_numpy() for _, train in rest.groupby(["trial", "neuron"])["time_s"] if len(train) >= 15]
    counts = np.array([np.histogram(train, 60, (start_s, stop_s))[0] for train in trains])
    spikes = run.spikes().merge(run.samples.dropna(), on="trial", suffixes=("", "_onset"))
    cell_count = 24 * spikes["trial"].nunique()
    evoked = spikes.query("ensemble == label and 0 <= time_s - time_s_onset < 0.125")
    yield {
        "representation (Hz)": len(rest) / (32 * 160 * (stop_s - start_s)),
        "cells with 15 spikes": len(trains) / (32 * 160),
        "median CV": np.median([np.diff(train).std(ddof=1) / np.diff(train).mean() for train in trains]),
        "median Fano factor": np.median(counts.var(axis=1, ddof=1) / counts.mean(axis=1)),
        "index baseline (Hz)": (spikes["time_s"] < stop_s).sum() / (10 * cell_count * stop_s),
        "winner, first 125 ms (Hz)": len(evoked) / (cell_count * 0.125),
    }


PARTS = {
    "activity": measure_activity,
    "single": measure_single_samples,
    "three": measure_three_labels,
    "recall": measure_recall,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS), help="by default all")
    for part in parser.parse_args().parts or PARTS:
        print(pd.DataFrame(PARTS[part]()).to_string(index=False, float_format="{:.4g}".format), flush=True)
