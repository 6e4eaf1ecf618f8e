"""Tasks in forked processes. Each case runs in a new interpreter, since the test process has other threads."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks only on Linux")

PROLOGUE = """
import multiprocessing, os, threading
from functools import partial
from pathlib import Path
from snn_tb._utils.forking import run_tasks

parent_id, barrier = os.getpid(), multiprocessing.get_context("fork").Barrier(2, timeout=60)

def write_process_id(name):
    with Path(name).open("a") as file:
        print(os.getpid(), file=file)
"""


def run_script(directory, code):
    """Run `code`, and return the process and the process identifiers in each file that it wrote."""
    command = [sys.executable, "-W", "error", "-c", PROLOGUE + textwrap.dedent(code)]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120)
    return process, {path.name: path.read_text().split() for path in directory.iterdir()}


def test_each_task_runs_once_in_one_of_two_processes(tmp_path):
    code = """
    tasks = [lambda name=name: (barrier.wait(), write_process_id(name)) for name in "ab"]
    run_tasks(tasks + [partial(write_process_id, str(index)) for index in range(300)], 2)
    """
    process, files = run_script(tmp_path, code)
    assert (process.returncode, process.stderr) == (0, "")
    assert len(files) == 302
    assert {len(identifiers) for identifiers in files.values()} == {1}
    assert files["a"] != files["b"]


def test_failure_in_forked_process_is_raised_by_the_parent(tmp_path):
    code = """
    def fail_after_first_call(calls=[]):
        calls.append(None)
        if len(calls) == 1:
            barrier.wait()
        if len(calls) > 1 or os.getpid() != parent_id:
            raise OSError("disk full")

    run_tasks([fail_after_first_call] * 2, 2)
    """
    process, _ = run_script(tmp_path, code)
    assert process.stderr.count("Traceback") == 1
    assert process.stderr.endswith("OSError: disk full\n")


def test_interrupt_kills_the_forked_process(tmp_path):
    code = """
    def interrupt_parent():
        barrier.wait()
        if os.getpid() == parent_id:
            raise KeyboardInterrupt
        threading.Event().wait()

    try:
        run_tasks([interrupt_parent] * 2, 2)
    except KeyboardInterrupt:
        print(multiprocessing.active_children())
    """
    assert run_script(tmp_path, code)[0].stdout == "[]\n"


def test_process_with_another_thread_does_not_fork(tmp_path):
    code = """
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    os.register_at_fork(before=partial(write_process_id, "forked"))
    run_tasks([partial(write_process_id, name) for name in "ab"], 2)
    """
    assert run_script(tmp_path, code)[1].keys() == {"a", "b"}
