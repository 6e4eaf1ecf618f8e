"""Runs pure-Python tasks that only write files, such as saving figures, in forked processes."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from snn_tb._utils import signals


def can_fork() -> bool:
    """Return whether forking is safe: on Linux, and without other Python threads or JAX's, which may hold locks."""
    has_threads = threading.active_count() > 1 or "jax" in sys.modules
    return sys.platform == "linux" and not has_threads and not multiprocessing.current_process().daemon


def run_tasks(tasks: Sequence[Callable[[], object]], workers: int) -> None:
    """Call each task, in this process and in up to `workers` - 1 forked ones.

    The tasks must be independent and repeatable. If a forked process fails, this process repeats all tasks, so that
    it raises the original exception. No forked process outlives the call.
    """
    child_count = min(workers, len(tasks)) - 1 if can_fork() else 0
    if child_count > 0 and _run_forked(tasks, child_count):
        return
    for task in tasks:
        task()


def _run_forked(tasks: Sequence[Callable[[], object]], child_count: int) -> bool:
    """Share `tasks` with `child_count` forked processes, and return whether all of these succeeded."""
    read_end, write_end = os.pipe()
    batches = [tasks[start::256] for start in range(min(len(tasks), 256))]

    def run_queue() -> None:
        while index := os.read(read_end, 1):  # Each byte goes to one reader, and needs no lock.
            for task in batches[index[0]]:
                task()

    def run_child() -> None:
        for signal_number in signal.SIGINT, signal.SIGTERM:
            signal.signal(signal_number, signal.SIG_DFL)
        try:
            run_queue()
        except Exception:
            sys.exit(1)

    with ExitStack() as cleanup:
        cleanup.callback(os.close, read_end)
        with os.fdopen(write_end, "wb") as queue:
            queue.write(bytes(range(len(batches))))
        children = [multiprocessing.get_context("fork").Process(target=run_child) for _ in range(child_count)]
        try:
            for child in children:
                with signals.defer_signals():
                    child.start()
                    cleanup.callback(child.join)
                    cleanup.callback(child.kill)
        except OSError:  # The limit on processes or memory is reached.
            return False
        run_queue()
        for child in children:
            child.join()
    return all(child.exitcode == 0 for child in children)
