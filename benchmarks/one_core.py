"""Compare the engine with `brian2-cpp` on one core: `python -m benchmarks.one_core [CASE ...]`.

Both run in float32. Times are CPU seconds of the simulation, including the reading of spikes and labels.
"""

import argparse
import resource
import time
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pandas as pd

import snn_tb as tb
from benchmarks.brian_examples import add_cobahh, add_cuba
from benchmarks.cases import resize_steps
from snn_tb.backends import job
from snn_tb.backends.brian import standalone
from tests.support import create_logit_model

REPEAT_COUNT = 3

CPU_CLOCK_PATCH = {
    "std::chrono::high_resolution_clock::now()": (
        "std::chrono::high_resolution_clock::time_point(std::chrono::microseconds(std::clock()*1000000/CLOCKS_PER_SEC))"
    )
}
"""Makes Brian2's executable report the CPU time of its simulation loop."""


def get_cpu_seconds():
    """Return the CPU time of this process and of its finished child processes."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@contextmanager
def use_cpu_clock():
    """Make `Run.timing` hold CPU seconds, which other processes on the machine affect less than elapsed time."""
    clock = SimpleNamespace(perf_counter=get_cpu_seconds)
    with (
        mock.patch.object(job, "time", clock),
        mock.patch.object(standalone, "time", clock),
        mock.patch.dict(standalone.CLOCK_PATCH, CPU_CLOCK_PATCH),
    ):
        yield


def create_perception_case(circuit_name, trials, repeat_count):
    """Return the steps of the protocol `perception`, `repeat_count` times in each trial."""
    run = tb.run_protocol("perception", circuit=circuit_name, trials=1).run
    steps = resize_steps(run.steps, trials) * repeat_count
    return {"model": run.model, "steps": steps, "trials": trials, "circuit": circuit_name}


def create_extension_case(extend, cycle_count):
    """Return a minimal Tensor Brain with a time step of 0.1 ms, to which `extend` adds a network."""
    steps, circuit = [tb.Sample("index")] * cycle_count, tb.Circuit(dt_ms=0.1)
    return {"model": create_logit_model([0, 0]), "steps": steps, "circuit": circuit, "extend": extend}


CASES = {
    "long-trial": partial(create_perception_case, "regular", 1, 50),
    "cuba": partial(create_extension_case, add_cuba, 20),
    "cobahh": partial(create_extension_case, add_cobahh, 4),
    "batch": partial(create_perception_case, "regular", 512, 1),
    "cortical-batch": partial(create_perception_case, "cortical", 96, 1),
}


def compare_backends(name):
    arguments = CASES[name]() | {"workers": 1}
    with use_cpu_clock():
        reference = tb.simulate(**arguments, backend="brian2-cpp")
        runs = [tb.simulate(**arguments) for _ in range(REPEAT_COUNT)]
    engine_s, reference_s = min(run.timing["simulate"] for run in runs), reference.timing["simulate"]
    layer = "cells" if "extend" in arguments else "index"
    return {
        "case": name,
        "trials": len(reference.trials),
        "simulated s": reference.durations_s.mean(),
        "engine s": engine_s,
        "brian2-cpp s": reference_s,
        "ratio": reference_s / engine_s,
        "engine spikes": len(runs[0].spikes(layer)),
        "brian2-cpp spikes": len(reference.spikes(layer)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES), help="by default all")
    for case_name in parser.parse_args().cases or CASES:
        print(
            pd.DataFrame([compare_backends(case_name)]).to_string(index=False, float_format="{:.4g}".format), flush=True
        )
