"""Compare the engine with `brian2-cpp` on the same networks and cores: `python -m benchmarks.speed [CASE ...]`.

Brian2 runs in float32 with pooled synapses and a process per core, and is timed at its fastest fold size.
Only the simulation is timed, including the reading of spikes and labels. `--one-core` measures CPU seconds.
"""

import argparse
import math
from contextlib import nullcontext
from functools import partial

import snn_tb as tb
from benchmarks.cases import CASES, resize_steps
from benchmarks.one_core import use_cpu_clock
from snn_tb._utils import resources
from snn_tb.backends.job import Job
from snn_tb.backends.registry import SPIKING_BACKENDS
from snn_tb.network import simulation
from snn_tb.network.circuits import load_circuit
from snn_tb.network.clocked.builder import build
from snn_tb.network.clocked.noise_budget import resolve_cell_counts
from snn_tb.theory.program import Program

REPEAT_COUNT = 5


def measure_recording_overhead(model, steps, trials, circuit, workers):
    """Return the ratio of the engine's times with and without the monitor of the index spikes."""
    program = Program(model, steps, trials)
    circuit = resolve_cell_counts(load_circuit(circuit), program)

    def build_spec(recording, layout):
        spec = build(program, circuit, 0, layout)
        spec.network["index_spikes"].active = recording
        return spec

    jobs = [Job(partial(build_spec, recording), trials, 0, workers) for recording in (True, False)]
    times = [[SPIKING_BACKENDS["cpu"].run(job).seconds["simulate"] for job in jobs] for _ in range(REPEAT_COUNT)]
    recorded, unrecorded = map(min, zip(*times, strict=True))
    return recorded / unrecorded


def limit_trials(case, max_seconds, workers):
    """Return `case` with as many trials as the engine runs in `max_seconds`. Brian2 takes up to 100 times as long."""
    model, steps, trials, circuit = case
    fraction = max_seconds / tb.simulate(model, steps, trials, circuit=circuit, workers=workers).timing["simulate"]
    max_trials = 32 * math.ceil(trials * fraction / 32)
    return case if max_trials >= trials else (model, resize_steps(steps, max_trials), max_trials, circuit)


def compare_backends(name, folds, max_seconds, workers):
    model, steps, trials, circuit = case = limit_trials(CASES[name](), max_seconds, workers)

    def measure_timing(backend, **options):
        return tb.simulate(model, steps, trials, backend=backend, circuit=circuit, **options).timing

    timings_by_fold = {}
    for power in folds:
        simulation.FOLDED_UNITS = 2**power
        timings_by_fold[power] = measure_timing("brian2-cpp", workers=workers)
    fold = min(timings_by_fold, key=lambda power: timings_by_fold[power]["simulate"])
    times = [[measure_timing("cpu", workers=count)["simulate"] for count in (workers, 1)] for _ in range(REPEAT_COUNT)]
    all_cores_s, one_core_s = map(min, zip(*times, strict=True))
    return {
        "case": name,
        "trials": trials,
        "engine trials/s": f"{trials / all_cores_s:.4g}",
        "brian2-cpp trials/s": f"{trials / timings_by_fold[fold]['simulate']:.4g}",
        "ratio": round(timings_by_fold[fold]["simulate"] / all_cores_s, 1),
        "all cores / one": round(one_core_s / all_cores_s, 2),
        "recording": f"{measure_recording_overhead(*case, workers) - 1:+.0%}",
        "best fold": f"2^{fold}",
        "brian2-cpp compile s": round(timings_by_fold[fold]["compile"], 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--folds", nargs="+", type=int, default=[13, 15, 17], help="units per network, as powers of 2")
    parser.add_argument("--seconds", type=float, default=1, help="the engine's maximum time per case")
    parser.add_argument("--one-core", action="store_true", help="use one core, on a machine that need not be idle")
    args = parser.parse_args()
    workers = 1 if args.one_core else resources.count_usable_cores()
    for case_index, case_name in enumerate(args.cases):
        with use_cpu_clock() if args.one_core else nullcontext():
            row = compare_backends(case_name, args.folds, args.seconds, workers)
        if case_index == 0:
            print(*row, sep=" | ")
        print(*row.values(), sep=" | ", flush=True)
