"""The output directory of a sweep: a JSON record for each finished point, and the outputs that are built from them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from snn_tb._utils import storage
from snn_tb._utils.hashing import hash_path
from snn_tb._utils.overwriting import Manifest, require_replaceable
from snn_tb.errors import InputError
from snn_tb.experiments.sweep import fingerprints, grid
from snn_tb.experiments.sweep.plan import SweepPlan
from snn_tb.experiments.sweep.point import Point, PointResult

TABLE_FILE, FIGURE_STEM = "sweep.csv", "sweep"
OUTPUT_FILES = (storage.SWEEP_SUMMARY, TABLE_FILE, f"{FIGURE_STEM}.png", f"{FIGURE_STEM}.pdf")
DIGEST_LABELS = {"protocol": "the protocol", "data": "the data", "model": "the model", "code": "the version of snn-tb"}
DIGEST_LABELS["interventions"] = "the list of interventions"


class SweepDirectory:
    """A sweep's output directory. Only the process that holds its lock writes here, so workers need no access."""

    def __init__(self, path: Path, plan: SweepPlan) -> None:
        self.path, self.plan, self._records = path, plan, path / "sweep-points"
        self._restart_marker, self._manifest_path = self._records / "restarted", self._records / "output-digests"

    @contextmanager
    def acquire_lock(self, overwrite: bool) -> Iterator[set[str]]:
        """Lock out other sweeps until the block or the process ends, and yield the keys of the finished points."""
        storage.require_output_directory(self.path, overwrite or self._records.is_dir())
        if "data" in self.plan.files and self.path.resolve().is_relative_to(self.plan.files["data"].resolve()):
            raise InputError(f"{self.path} is inside the --data directory and would modify it. Choose another --out.")
        self._require_replaceable_outputs()
        self._records.mkdir(parents=True, exist_ok=True)
        # On a network file system, a lock on a file holds between hosts, and a lock on a directory does not.
        with (self._records / "lock").open("ab") as lock_file:
            if not filelock.lock_descriptor(lock_file.fileno(), blocking=False):
                raise InputError(f"Another sweep is writing to {self.path}. Wait for it, or choose another --out.")
            yield self._resume_or_restart(overwrite)

    def save_record(self, point: Point, result: PointResult) -> None:
        """Save a finished point atomically."""
        record = {"values": point.values, "numbers": result.numbers}
        record |= {"inputs": point.inputs, "companions": result.sibling_digests}
        storage.write_file_atomically(self._records / f"{point.key}.json", json.dumps(record).encode(), overwrite=True)

    def load_record(self, key: str) -> dict[str, Any]:
        """Load the record of the point with this `key`. Return an empty dict if it is missing or corrupt."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            record = json.loads((self._records / f"{key}.json").read_bytes())
            return {name: dict(record[name]) for name in ("values", "numbers", "inputs", "companions")}
        return {}

    @contextmanager
    def write_outputs(self, is_complete: bool) -> Iterator[Path]:
        """Yield a directory for `OUTPUT_FILES`, which replace the earlier outputs if the block succeeds."""
        with storage.write_directory_atomically(self.path, True, self._replace_manifest) as staged_directory:
            yield staged_directory
        if is_complete:
            self._restart_marker.unlink(missing_ok=True)

    def _replace_manifest(self, staged_directory: Path) -> None:
        """Remove the outputs that the old manifest describes, and record the digests of the staged ones."""
        self._remove_outputs()
        manifest = {name: [hash_path(staged_directory / name)] for name in OUTPUT_FILES}
        storage.write_file_atomically(self._manifest_path, json.dumps(manifest).encode(), overwrite=True)

    def _require_replaceable_outputs(self) -> None:
        """Check the outputs against the manifest, or against sweep.json if an earlier release wrote no manifest."""
        manifest: Manifest = {}
        with suppress(OSError, ValueError):
            if self._manifest_path.exists():
                manifest = json.loads(self._manifest_path.read_bytes())
            elif self._records.is_dir():
                manifest = dict.fromkeys(storage.read_output_names(self.path / storage.SWEEP_SUMMARY))
        require_replaceable([self.path / name for name in OUTPUT_FILES], manifest, self.plan.files.values())

    def _remove_outputs(self) -> None:
        self._require_replaceable_outputs()
        for name in OUTPUT_FILES:
            (self.path / name).unlink(missing_ok=True)

    def _resume_or_restart(self, overwrite: bool) -> set[str]:
        keys = {file.stem for file in self._records.glob("*.json") if self.load_record(file.stem)}
        conflict = self._find_conflict(keys)
        # An interrupted command resumes even with --force. Otherwise, repeating it would discard its progress.
        if overwrite and (conflict or not self._restart_marker.exists()):
            self._restart_marker.unlink(missing_ok=True)
            self._remove_outputs()
            for file in self._records.glob(f"{'[0-9a-f]' * 32}.json"):
                file.unlink()
            self._restart_marker.touch()
            return set()
        if conflict:
            remedy = "Choose another --out, or discard its points with --force (overwrite=True)."
            raise InputError(f"{self.path} holds another sweep: {conflict}. {remedy}")
        return keys

    def _find_conflict(self, keys: set[str]) -> str | None:
        """Describe why a saved point does not belong to this sweep. Return None if all of them do."""
        if unexpected_keys := keys - set(self.plan.keys):
            return self._describe_difference(self.load_record(min(unexpected_keys)))
        for key in keys:
            if changed_path := fingerprints.find_changed_sibling(self.load_record(key)["companions"], self.plan.files):
                return f"{changed_path} has changed"
        return None

    def _describe_difference(self, record: dict[str, Any]) -> str:
        old, new = record["inputs"], next(iter(self.plan)).inputs
        for name, label in DIGEST_LABELS.items():
            if old["contents"].get(name) != new["contents"].get(name):
                return f"{label} has changed"
        for group in ["options", "settings"] + ([] if "circuit" in self.plan.axes else ["circuit"]):
            for name, value in new[group].items():
                if name not in self.plan.axes and (old_value := old[group].get(name)) != value:
                    return f"it has {grid.format_point({name: old_value})}, not {grid.format_value(value)}"
        return f"this grid does not include its point {grid.format_point(record['values'])}"
