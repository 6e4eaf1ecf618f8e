"""Time a repeated `snn-tb run` against another installation: `python -m benchmarks.time_to_result SNN_TB [NAME ...]`.

`SNN_TB` is the other installation's command. Times are elapsed seconds, so the machine must be idle.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

from snn_tb.experiments.experiment import list_protocols


def measure_run(command, protocol):
    with tempfile.TemporaryDirectory() as output_directory:
        start = time.perf_counter()
        subprocess.run([*command, "run", protocol, "--out", output_directory], check=True, capture_output=True)
        return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", metavar="SNN_TB")
    parser.add_argument("protocols", nargs="*", default=list_protocols())
    parser.add_argument("--repeats", type=int, default=2, help="the runs per installation, of which the fastest counts")
    args = parser.parse_args()
    ratios, commands = [], ([args.baseline], [sys.executable, "-m", "snn_tb"])
    for name in args.protocols:
        times = [[measure_run(command, name) for command in commands] for _ in range(args.repeats)]
        baseline_s, current_s = map(min, zip(*times, strict=True))
        ratios.append(baseline_s / current_s)
        print(f"{name:21} baseline {baseline_s:5.1f} s, current {current_s:5.1f} s, ratio {ratios[-1]:.2f}", flush=True)
    print(f"median ratio {statistics.median(ratios):.2f}")
