"""The result of a protocol, and the run directory to which it is saved."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from snn_tb._utils import forking, resources, storage
from snn_tb._utils.formatting import format_list
from snn_tb._utils.hashing import hash_path
from snn_tb._utils.overwriting import read_root_attribute, require_replaceable
from snn_tb._utils.validation import validate_integer
from snn_tb.data.run import Run
from snn_tb.io.tables.csv_output import write_csv
from snn_tb.plots import style
from snn_tb.plots.report import render_notebook_html, write_report

RUN_FILE = "run.nc"
COMMON_FILES = (RUN_FILE, "samples.csv", "report.html", storage.RUN_SUMMARY)


@dataclass(frozen=True, repr=False)
class Result:
    """The run, summary, figures and tables that a protocol returns.

    Attributes
    ----------
    run
        The simulation that is saved as run.nc.
    summary
        The protocol's results by name. `run_protocol` adds the total variation distance to the exact model and the
        proportions of failed cycles.
    figures
        Each figure with its caption, keyed by its file name without the extension.
    tables
        Additional CSV files, keyed by file name without the extension.
    about
        The introduction of the report. `run_protocol` defaults it to the protocol's docstring.
    files
        Any other files, keyed by name, each with the function that writes it, such as a model's `save`.
    observations
        The table that the protocol's `Paradigm` measures. It is saved with the run, for `compare`.
    inputs
        The files and directories that the result was computed from. `save` never replaces them.
    """

    run: Run
    summary: Mapping[str, Any] = field(default_factory=dict)
    figures: Mapping[str, tuple[Figure, str]] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    about: str = ""
    files: Mapping[str, Callable[[Path], object]] = field(default_factory=dict)
    observations: pd.DataFrame | None = None
    inputs: tuple[Path, ...] = ()

    def save(self, folder: storage.PathLike, overwrite: bool = False, workers: int | None = None) -> dict[str, Any]:
        """Write the run directory atomically.

        Parameters
        ----------
        folder
            The output directory.
        overwrite
            Whether to replace the files of an earlier run in the directory. All other files are preserved.
        workers
            The number of CPU cores that may write figures; by default all. Several are used only on Linux, and only
            while the process has no other threads.

        Returns
        -------
        dict
            The content of summary.json.

        Raises
        ------
        InputError
            If the directory is not empty and `overwrite` is false, or if saving would replace an input, a modified
            output or a file that snn-tb did not write.
        WriteError
            If the directory cannot be written.
        """
        workers = resources.count_usable_cores() if workers is None else validate_integer("workers", workers, 1)
        require_run_directory(directory := Path(folder), overwrite, self.inputs)

        def validate_merge(staged: Path) -> None:
            _require_replaceable_files(directory, [file.name for file in staged.iterdir()], self.inputs)

        with storage.write_directory_atomically(directory, overwrite, validate_merge) as staged:
            observations = {} if self.observations is None else {"observations": self.observations}
            tables = {"samples": _build_sample_table(self.run), **self.tables, **observations}
            figures = sorted(self.figures.items(), key=lambda item: -len(item[1][0].axes))  # the slowest first
            tasks = [partial(style.save_figure, figure, staged / name) for name, (figure, _) in figures]
            tasks += [partial(write_csv, table, staged / f"{name}.csv") for name, table in tables.items()]
            forking.run_tasks(tasks, workers)
            for name, write in self.files.items():
                write(staged / name)
            captions = {name: caption for name, (_, caption) in self.figures.items()}
            write_report(staged, self.run, self.summary, captions, self.about)
            groups = replace(self.run, observations=self.observations).to_groups()
            groups["/"].attrs["file_digests"] = json.dumps({file.name: [hash_path(file)] for file in staged.iterdir()})
            storage.save_netcdf(groups, "run", staged / RUN_FILE, overwrite=False)
            summary = {**self.summary, "files": sorted(file.name for file in staged.iterdir())}
            text = json.dumps(summary, indent=2, default=lambda value: value.tolist(), ensure_ascii=False)
            (staged / storage.RUN_SUMMARY).write_text(text + "\n", encoding="utf-8")
        return json.loads(text)

    def __repr__(self) -> str:
        parts = {"summary": self.summary, "figures": self.figures, "tables": self.tables}
        contents = "".join(f"; {name} {format_list([*map(str, part)])}" for name, part in parts.items() if part)
        return f"<Result of {self.run!r}{contents}>"

    def _repr_html_(self) -> str:
        return render_notebook_html(self.run, self.summary, self.figures, self.about)


def require_run_directory(directory: Path, overwrite: bool, inputs: tuple[Path, ...]) -> None:
    """Raise `InputError` or `WriteError` unless a run can be saved without replacing `inputs` or a user's file."""
    storage.require_output_directory(directory, overwrite)
    if directory.is_dir():
        with storage.translate_write_errors(directory), storage.lock_directory(directory):
            _require_replaceable_files(directory, COMMON_FILES, inputs)


def _require_replaceable_files(directory: Path, new_names: Iterable[str], inputs: tuple[Path, ...]) -> None:
    """Check the files that a new run would replace, and those of the earlier run, which it would remove.

    The earlier run's summary.json lists its files, and its run.nc holds their digests.
    """
    names = storage.read_output_names(directory / storage.RUN_SUMMARY)
    digests = json.loads(read_root_attribute(directory / RUN_FILE, "file_digests") or "{}")
    manifest = {name: digests.get(name) for name in (*names, storage.RUN_SUMMARY)} if RUN_FILE in names else {}
    require_replaceable([directory / name for name in sorted({*new_names, *manifest})], manifest, inputs)


def _build_sample_table(run: Run) -> pd.DataFrame:
    cycles = run.cycles[run.cycles["action"] == "sample"].drop(columns="action").round({"time_s": 9})
    return cycles.merge(run.trials.drop(columns="cycles"), on="trial", suffixes=("", "_of_trial"))
