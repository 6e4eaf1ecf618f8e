"""Measure the CPU time per stage and the peak memory of protocols: `python -m benchmarks.protocols [NAME ...]`.

Each runs through the command line and the API, at its default size and with ten times the trials (or its limit), in
a new process. The first of the four starts with an empty cache. The API's runs write no output directory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from itertools import product

from snn_tb._utils.cache import DIRECTORY_VARIABLE
from snn_tb.experiments.experiment import list_protocols, load_protocol

STAGES = "import", "learning", "build", "compile", "simulation", "analysis", "figures", "saving"


def measure_run(interface, protocol, trials, cache_directory):
    command = [sys.executable, "-m", "benchmarks.stages", interface, protocol, str(trials)]
    environment = os.environ | {DIRECTORY_VARIABLE: cache_directory}
    with tempfile.TemporaryFile("w+") as stderr:
        child = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=stderr)
        stdout, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
        if status:
            stderr.seek(0)
            return f"failed: {stderr.read().splitlines()[-1:]}"
    seconds = usage.ru_utime + usage.ru_stime, *map(json.loads(stdout).get, STAGES)
    return "".join(f"{stage_seconds:11.1f}" for stage_seconds in seconds) + f"{usage.ru_maxrss / 1e6:9.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocols", nargs="*", default=list_protocols())
    parser.add_argument("--factors", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--interfaces", nargs="+", choices=["cli", "api"], default=["cli", "api"])
    parser.add_argument("--cache", help="the cache directory; by default a new one for each protocol")
    args = parser.parse_args()
    print(f"{'protocol':21}via  trials" + "".join(f"{name:>11}" for name in ("total s", *STAGES)) + "  peak GB")
    for name in args.protocols:
        with tempfile.TemporaryDirectory() as cache_directory:
            for factor, interface in product(args.factors, args.interfaces):
                trials = min(factor * load_protocol(name).trials, load_protocol(name).max_trials)
                row = measure_run(interface, name, trials, args.cache or cache_directory)
                print(f"{name:21}{interface}{trials:8}{row}", flush=True)
