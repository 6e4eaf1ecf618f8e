"""Runs the independent tasks of a fit, in worker processes once that is faster."""

import multiprocessing
import operator
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import joblib

from snn_tb._utils.forking import can_fork
from snn_tb._utils.progress import Progress, ignore_progress
from snn_tb._utils.resources import count_usable_cores
from snn_tb._utils.validation import validate_integer
from snn_tb.experiments.experiment import Experiment

MIN_FORKED_S, MIN_SPAWNED_S = 0.5, 12.0
"""The estimated remaining time above which workers start. Unless they are forked, they import the package first."""


@dataclass
class TaskRunner:
    """Calls functions without arguments, which must be picklable. The results do not depend on `worker_count`."""

    worker_count: int = 1
    progress: Progress = ignore_progress
    _has_spawned_workers: bool = False

    def run_tasks[T](
        self, tasks: Sequence[Callable[[], T]], bar: str | Callable[[int], None], is_slow: bool = False
    ) -> list[T]:
        """Return the results of `tasks` in order.

        `bar` is the description of a new progress bar, or the function that advances an existing one. With `is_slow`,
        forked workers start at once, and not only after the first task has been timed.
        """
        results = []
        advance = bar if callable(bar) else self.progress(bar, len(tasks))
        for result in self._iter_results(tasks, is_slow):
            results.append(result)
            advance(1)
        return results

    def _iter_results[T](self, tasks: Sequence[Callable[[], T]], is_slow: bool) -> Iterator[T]:
        start_s = time.perf_counter()
        for done_count, task in enumerate(tasks):
            if (worker_count := min(self.worker_count, len(tasks) - done_count)) > 1:
                remaining_s = (time.perf_counter() - start_s) / max(done_count, 1) * (len(tasks) - done_count)
                if can_fork() and (is_slow or remaining_s > MIN_FORKED_S):
                    yield from _iter_forked(tasks[done_count:], worker_count)
                    return
                if self._has_spawned_workers or remaining_s > MIN_SPAWNED_S:
                    self._has_spawned_workers = True
                    parallel = joblib.Parallel(self.worker_count, "loky", return_as="generator", max_nbytes=None)
                    yield from parallel(joblib.delayed(item)() for item in tasks[done_count:])
                    return
            yield task()


def create_runner(experiment: Experiment) -> TaskRunner:
    """Create a runner with the experiment's progress bar and number of cores."""
    worker_count = count_usable_cores() if experiment.workers is None else experiment.workers
    return TaskRunner(validate_integer("workers", worker_count, 1), experiment.progress)


def _iter_forked[T](tasks: Sequence[Callable[[], T]], worker_count: int) -> Iterator[T]:
    """Yield the results from forked processes. If the caller fails or is interrupted, they are killed."""
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(worker_count, context, _reset_signals) as executor:
        try:
            yield from executor.map(operator.call, tasks)
        except BaseException:
            executor.kill_workers()
            raise


def _reset_signals() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent receives it too, and kills its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
