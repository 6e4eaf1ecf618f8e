"""Brian2's standalone devices. The network is compiled once, and the executable runs once per chunk."""

import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from brian2 import BrianObjectException
from brian2.devices.cpp_standalone.device import CPPStandaloneDevice

from snn_tb._utils import resources
from snn_tb.backends.brian.runtime import build_brian_spec, compute_chunk_seed, count_copies_per_chunk, read_results
from snn_tb.backends.brian.session import open_brian_session
from snn_tb.backends.job import ChunkResult, Job, Timing, pad_trials, run_in_parallel
from snn_tb.backends.network_spec import NetworkSpec
from snn_tb.errors import BackendError

SEED_VARIABLE = "SNN_TB_BRIAN_SEED"

# With Brian2's tolerance, rounding desynchronizes the segment and step clocks after about 60 s of simulated time.
CLOCK_PATCH = {"#define Clock_epsilon 1e-14": "#define Clock_epsilon 1e-9"}

# Without a precompiled header, parsing these files for each code object takes most of the compilation.
# Optimizing objects.cpp, which only allocates, reads and writes the arrays, would take a third of the rest.
COMMON_HEADERS = "objects.h", "cmath", "ctime", "iostream", "fstream", "climits", "algorithm"
PRECOMPILATION_RULES = """
HEADER_FLAGS := $(CXXFLAGS)
$(OBJS): CXXFLAGS += -include common.h
$(OBJS): common.h.gch
objects.o: CXXFLAGS += -O0
common.h.gch: common.h
\t$(CXX) $(HEADER_FLAGS) -x c++-header $< -o $@
"""


@dataclass(frozen=True)
class Target:
    """The configuration of a standalone device."""

    device: Any
    seed_function: str
    """The C++ function that seeds `rand()`."""
    preferences: Mapping[str, Any] = field(default_factory=dict)
    source_patches: Mapping[str, str] = field(default_factory=dict)
    """Text replacements to apply to the generated source."""


def run_cpp(job: Job) -> Timing:
    """Run `job` on Brian2's C++ standalone device, with one process per worker."""
    return run_standalone(job, Target(CPPStandaloneDevice(), "brian::_random_generators[0].seed"))


def require_compiler(backend: str = "brian2-cpp") -> None:
    """Raise `BackendError`, naming `backend`, if g++ or make is missing."""
    if not (shutil.which("make") and shutil.which("g++")):
        raise BackendError(f"The backend '{backend}' needs g++ and make. Install them, or use the backend 'cpu'.")


def run_standalone(job: Job, target: Target) -> Timing:
    """Generate, compile and run the code for `job`. Each process's initialization is counted as build time."""
    timing = Timing()
    copies = count_copies_per_chunk(job, job.workers)
    with (
        tempfile.TemporaryDirectory(prefix="snn-tb-") as name,
        open_brian_session(job.precision, job.seed, target.device, target.preferences),
    ):
        with timing.measure_stage("build"):
            spec = build_brian_spec(job, copies)
        with timing.measure_stage("compile"):
            _write_source(spec, target, Path(name))
            _run_make(Path(name))
        program = _StandaloneProgram(job, spec, target.device, Path(name))
        with timing.measure_stage("simulate"):
            run_in_parallel(job.workers, program.run_chunk, job.split_trials(copies))
    setup_seconds = timing.seconds["simulate"] * program.setup_seconds / program.seconds
    timing.seconds["build"] += setup_seconds
    timing.seconds["simulate"] -= setup_seconds
    return timing


def _write_source(spec: NetworkSpec, target: Target, directory: Path) -> None:
    # Brian2 hard-codes the seed, which would give every chunk the same `rand()` sequence.
    target.device.insert_code("main", f'{target.seed_function}(std::stoul(std::getenv("{SEED_VARIABLE}")));')
    try:
        spec.network.run(spec.duration, namespace={})
    except BrianObjectException as error:
        if isinstance(error.__cause__, BackendError):
            raise error.__cause__ from None
        raise
    target.device.build(directory=str(directory), compile=False, run=False)
    for name in target.device.writer.source_files:
        source = (directory / name).read_text()
        for old, new in {**CLOCK_PATCH, **target.source_patches}.items():
            source = source.replace(old, new)
        (directory / name).write_text(source)
    if type(target.device) is CPPStandaloneDevice:
        (directory / "common.h").write_text("".join(f"#include <{name}>\n" for name in COMMON_HEADERS))
        with (directory / "makefile").open("a") as makefile:
            makefile.write(PRECOMPILATION_RULES)


def _run_make(directory: Path) -> None:
    command = ["make", f"-j{resources.count_usable_cores()}"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if process.returncode:
        raise _make_process_error("did not compile", process)


def _make_process_error(failure: str, process: subprocess.CompletedProcess[str]) -> BackendError:
    lines = (process.stderr or process.stdout).splitlines() or ["no message"]
    cause = next((line for line in lines if "error" in line.lower() and "***" not in line), lines[0])
    return BackendError(f"Brian2's standalone program {failure} (status {process.returncode}): {cause.strip()}")


class _StandaloneProgram:
    """A compiled standalone network. It replaces `device.run`, which changes the working directory of all threads."""

    def __init__(self, job: Job, spec: NetworkSpec, device: Any, directory: Path) -> None:
        self.job, self.spec, self.device, self.directory = job, spec, device, directory
        self.lock = threading.Lock()
        self.seconds = self.setup_seconds = 0.0

    def run_chunk(self, trials: np.ndarray) -> None:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory(dir=self.directory) as results:
            setup_seconds = self._run_executable(Path(results), trials)
            with self.lock:
                result = self._read_results(results, trials)
        self.job.on_chunk(result)
        with self.lock:
            self.seconds += time.perf_counter() - start
            self.setup_seconds += setup_seconds

    def _run_executable(self, results: Path, trials: np.ndarray) -> float:
        """Run one chunk, and return the seconds spent outside the simulation loop."""
        command = ["./main", "--results_dir", f"{results}/"]
        inputs = self.spec.get_trial_inputs(pad_trials(trials, self.spec.layout.copies))
        for index, ((group, variable), values) in enumerate(inputs.items()):
            path = f"{results.name}/input_{index}"  # Brian2CUDA converts the path to lower case.
            values.tofile(self.directory / path)
            command.append(f"{group}.{variable}={path}")
        environment = os.environ | {SEED_VARIABLE: str(compute_chunk_seed(self.job, trials))}
        start = time.perf_counter()
        process = subprocess.run(command, cwd=self.directory, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        # The executable continues after a failed file read or write.
        if process.returncode or re.search("Error (reading|writing)", process.stdout + process.stderr):
            raise _make_process_error("failed", process)
        return max(0, seconds - float((results / "last_run_info.txt").read_text().split()[0]))

    def _read_results(self, results: str, trials: np.ndarray) -> ChunkResult:
        self.device.results_dir, self.device.has_been_run = results, True
        self.device.array_cache.update(dict.fromkeys(map(self.spec.get_variable, self.spec.inputs)))
        return read_results(self.spec, trials)
