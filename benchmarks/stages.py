"""Run one protocol in this process, and print the CPU seconds of each stage: `python -m benchmarks.stages cli|api ...`.

A timer signal samples the main thread's stack every 10 ms, so the package needs no instrumentation.
"""

import json
import resource
import signal
import sys
import tempfile
import time
import traceback
from contextlib import redirect_stdout

STAGE_PATHS = {
    "import": ("<frozen importlib",),
    "figures": ("/matplotlib/", "/snn_tb/plots/"),
    "saving": ("/snn_tb/experiments/result.py",),
    "compile": ("/snn_tb/backends/engine/cpu/machine_code.py",),
    "build": ("/snn_tb/backends/engine/lowered.py",),
    "simulation": ("/snn_tb/backends/engine/runner.py",),
    "learning": ("/snn_tb/learning/",),
    "analysis": ("",),
}
"""A sample counts for the first stage with a path on the stack. "analysis" is the rest, such as the exact model."""


def start_sampling():
    """Return a dictionary to which the CPU time of all threads is added, under the main thread's current stage."""
    seconds = dict.fromkeys(STAGE_PATHS, 0.0)

    def sample_stack(signal_number, frame):
        files = "".join({caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)})
        stage = next(stage for stage, paths in STAGE_PATHS.items() if any(path in files for path in paths))
        seconds[stage] += time.process_time() - sum(seconds.values())

    signal.signal(signal.SIGALRM, sample_stack)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    return seconds


def run_protocol(interface, protocol, trials):
    if interface == "api":
        import snn_tb as tb

        tb.run_protocol(protocol, trials=trials)
        return
    from snn_tb.cli.app import main

    with tempfile.TemporaryDirectory() as output_directory, redirect_stdout(sys.stderr):
        if status := main(["run", protocol, "--trials", str(trials), "--out", output_directory]):
            sys.exit(status)


if __name__ == "__main__":
    stage_seconds = start_sampling()
    run_protocol(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    signal.setitimer(signal.ITIMER_REAL, 0)
    stage_seconds["figures"] += sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])  # the forked figure writers
    print(json.dumps(stage_seconds))
