"""`sweep`: validates a grid, computes the missing points, and writes the table and the figure."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pandas as pd

import snn_tb
from snn_tb._utils import resources, storage, validation
from snn_tb._utils.optional_dependencies import import_optional_dependency
from snn_tb._utils.progress import Progress, ignore_progress
from snn_tb.errors import Error, InputError, make_unknown_name_error
from snn_tb.experiments.intervention_files import InterventionsLike
from snn_tb.experiments.sweep import fingerprints, table
from snn_tb.experiments.sweep.directory import FIGURE_STEM, OUTPUT_FILES, TABLE_FILE, SweepDirectory
from snn_tb.experiments.sweep.grid import format_point
from snn_tb.experiments.sweep.plan import SweepPlan
from snn_tb.experiments.sweep.point import Point, PointResult
from snn_tb.network.circuits import CircuitLike
from snn_tb.network.simulation import require_backend
from snn_tb.plots import style
from snn_tb.plots.sweep import find_reference_column, get_margin_column, select_notable_columns, sweep_figure
from snn_tb.theory.model import Model

GPU_BACKENDS = {"gpu", "brian2-cuda"}
MAX_WORKERS = 1024


@dataclass(frozen=True)
class Sweep:
    """The result of `sweep`.

    Attributes
    ----------
    folder
        The output directory.
    summary
        The content of sweep.json, and the numbers of points that this call `computed` and `reused`.
    """

    folder: Path
    summary: dict[str, Any]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The content of sweep.csv: a row per point, with the axes and then the protocol's numeric results."""
        return table.read_table(self.folder / TABLE_FILE, _select_text_axes(self.summary["grid"]))


class SweepError(Error, RuntimeError):
    """Some points of a sweep failed.

    Attributes
    ----------
    sweep
        The result of the other points. Its `summary["failures"]` lists the failed ones.
    """

    def __init__(self, sweep: Sweep) -> None:
        failures = sweep.summary["failures"]
        super().__init__(
            f"{len(failures):,} of {sweep.summary['points']:,} points failed; see {sweep.folder / TABLE_FILE}. "
            f"The first is {failures[0]['point']}: {failures[0]['failure']}"
        )
        self.sweep = sweep


def sweep(
    protocol: storage.PathLike,
    grid: Mapping[str, Iterable[Any]],
    out: storage.PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    data: storage.PathLike | None = None,
    model: Model | storage.PathLike | None = None,
    circuit: CircuitLike | None = None,
    interventions: InterventionsLike = None,
    backend: str | None = None,
    trials: int | None = None,
    seed: int | None = None,
    columns: Mapping[str, str] | None = None,
    time_unit: str | None = None,
    plot: str | Sequence[str] = (),
    workers: int | None = None,
    scheduler: Any = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> Sweep:
    """Run a protocol at every combination of the grid's values. Repeating the call resumes an interrupted sweep.

    Parameters
    ----------
    protocol
        The name of a built-in protocol, or the path of a Python file.
    grid
        The values of each axis. An axis is a setting of the protocol or the circuit, an argument of an
        intervention such as "interventions.0.amplitude", or "seed", "trials", "circuit" or "backend". There may be
        at most 10,000 points.
    out
        The output directory for sweep.csv, its figure and the finished points.
    settings, data, model, circuit, interventions, backend, trials, seed, columns, time_unit
        The fixed arguments, with the meanings and defaults of `run_protocol`. `data` must be a path.
    plot
        The columns to plot; by default up to six of those that vary.
    workers
        The number of points to compute concurrently. By default it is one per core, one in total with a GPU backend,
        or one per worker of `scheduler`.
    scheduler
        The address of a Dask scheduler, or a Dask cluster. By default, worker processes are started on this machine.
    overwrite
        Whether to discard the points of an earlier sweep in `out`.
    progress
        The callback that creates progress bars.

    Returns
    -------
    Sweep
        The output directory, the summary and the table.

    Raises
    ------
    InputError
        If an argument is not valid, Dask is not installed, `out` holds another sweep or is locked by one, or every
        point fails with an `Error`.
    BackendError
        If a backend is not available on this machine, or the connection to the scheduler is lost.
    SweepError
        If some points failed. It is raised after all the others have been written.
    """
    import_optional_dependency("distributed", "cluster")
    options: dict[str, Any] = {"data": data, "model": model, "circuit": circuit, "backend": backend}
    options |= {"trials": trials, "seed": seed, "columns": columns or None, "time_unit": time_unit}
    options["interventions"] = interventions
    options = {name: value for name, value in options.items() if value is not None}
    plan = SweepPlan(protocol, grid, settings or {}, options)
    workers = None if workers is None else validation.validate_integer("workers", workers, 1, MAX_WORKERS)
    if scheduler is None:
        workers = _count_local_workers(plan, workers)
    directory = SweepDirectory(Path(out), plan)
    with directory.acquire_lock(overwrite) as finished_keys:
        failures = _compute_points(directory, finished_keys, workers, scheduler, progress)
        summary = _write_outputs(directory, failures, [plot] if isinstance(plot, str) else list(plot))
    reused_count = sum(key in finished_keys for key in plan.keys)
    summary |= {"computed": len(plan) - reused_count - len(summary["failures"]), "reused": reused_count}
    if failures:
        raise SweepError(Sweep(directory.path, summary))
    return Sweep(directory.path, summary)


def _count_local_workers(plan: SweepPlan, workers: int | None) -> int:
    for backend in plan.backends:
        require_backend(backend)
    return min(resources.count_usable_cores(), workers or (1 if GPU_BACKENDS & set(plan.backends) else MAX_WORKERS))


def _compute_points(
    directory: SweepDirectory, finished_keys: set[str], workers: Any, scheduler: Any, progress: Progress
) -> dict[str, str]:
    """Compute and save the unfinished points. Return the message of each failure, by point key."""
    from snn_tb.experiments.sweep import cluster

    plan, missing_keys = directory.plan, set(directory.plan.keys) - finished_keys
    if not (missing_count := len(missing_keys)):
        return {}
    advance = progress("Points", len(finished_keys) + missing_count)
    advance(len(finished_keys))
    get_failure_bar = cache(lambda: progress("Failed", missing_count))
    failures: dict[str, PointResult] = {}

    def save_result(point: Point, result: PointResult) -> None:
        if path := fingerprints.find_changed_sibling(result.sibling_digests, plan.files):
            result = PointResult(failure=f"{path} has changed during the sweep. Start a new one.", is_user_error=True)
        if result.failure is None:
            directory.save_record(point, result)
        else:
            failures[point.key] = result
            get_failure_bar()(1)
        advance(1)

    def iter_points() -> Iterator[Point]:
        for point in (point for point in plan if point.key in missing_keys):
            missing_keys.remove(point.key)  # Points share a key if an axis overrides the difference of two circuits.
            yield point

    if scheduler is None:
        cluster.run_locally(iter_points(), min(workers, missing_count), save_result)
    else:
        cluster.run_on_scheduler(scheduler, iter_points(), workers, save_result)
    messages = {key: " ".join(str(result.failure).split()) for key, result in failures.items()}
    if failures.keys() == set(plan.keys) and all(result.is_user_error for result in failures.values()):
        raise InputError(f"Every point failed. At {format_point(next(iter(plan)).values)}: {messages[plan.keys[0]]}")
    return messages


def _write_outputs(directory: SweepDirectory, failures: dict[str, str], plot: list[str]) -> dict[str, Any]:
    plan, varies = directory.plan, table.scan_columns(directory)
    if varies and (unknown_names := [name for name in plot if name not in varies]):
        error = make_unknown_name_error("column to plot", unknown_names[0], varies)
        raise InputError(f"{error} The points are saved: repeat the command with another --plot.")
    plotted = [name for name in plot if name in varies] or select_notable_columns(varies)
    failed_points = (point for point in (plan if failures else ()) if point.key in failures)
    summary = {
        "protocol": plan.protocol.name,
        "command": plan.format_command(plot),
        "version": snn_tb.__version__,
        "grid": plan.levels,
        "points": len(plan),
        "columns": list(varies),
        "plotted": plotted,
        "failures": [{"point": format_point(point.values), "failure": failures[point.key]} for point in failed_points],
        "files": sorted(OUTPUT_FILES),
    }
    with directory.write_outputs(is_complete=not failures) as staged:
        table.write_table(directory, list(varies), failures, staged / TABLE_FILE)
        columns = [*plan.axes, *plotted, *filter(None, (find_reference_column(name, varies) for name in plotted))]
        columns += [column for name in columns if (column := get_margin_column(name, varies))]
        numbers = table.read_table(staged / TABLE_FILE, _select_text_axes(plan.levels), columns)
        style.save_figure(sweep_figure(numbers, list(plan.axes), plotted), staged / FIGURE_STEM)
        text = json.dumps(summary, indent=2, ensure_ascii=False)
        (staged / storage.SWEEP_SUMMARY).write_text(text + "\n", encoding="utf-8")
    return summary


def _select_text_axes(levels: Mapping[str, list[Any]]) -> list[str]:
    return [name for name, values in levels.items() if any(isinstance(value, str | list) for value in values)]
