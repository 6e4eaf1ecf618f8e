"""One point of a sweep, and its computation on a worker. The scheduler imports this module, so imports are lazy."""

import gc
import json
import threading
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from snn_tb._utils import hashing
from snn_tb.errors import Error, InputError
from snn_tb.experiments.sweep import fingerprints

METADATA_KEYS = ("protocol", "settings", "seed", "timing", "extended")
"""The keys of a run's summary that are not results."""

_COMPUTE_LOCK = threading.Lock()
"""Brian2 and Matplotlib have global state, so a worker's threads must not compute two points at once."""


@dataclass(frozen=True)
class PointResult:
    """The numeric results of a point, or the message of its failure."""

    numbers: dict[str, float | None] = field(default_factory=dict)
    sibling_digests: fingerprints.SiblingDigests = field(default_factory=dict)
    failure: str | None = None
    is_user_error: bool = False
    """Whether the failure is an `snn_tb.Error`, whose message has a remedy."""


@dataclass(frozen=True)
class Point:
    """One run of a protocol in a sweep."""

    values: dict[str, Any]
    """The coordinates on the grid."""
    protocol: str
    files: dict[str, Path]
    model: Any
    raw_settings: dict[str, Any]
    """The protocol's settings before validation, as the user gave them."""
    inputs: dict[str, Any]
    """All that results depend on: "settings", "circuit", "options", any "interventions", and digests in "contents"."""

    @property
    def key(self) -> str:
        """The digest of `inputs`."""
        return hashing.hash_values([json.dumps(self.inputs, sort_keys=True)])

    def compute_result(self, core_count: int, is_remote: bool) -> PointResult:
        """Run the protocol on `core_count` cores. If `is_remote`, first check the worker's installation of snn-tb."""
        with _COMPUTE_LOCK:
            try:
                if is_remote and hashing.hash_source_code() != self.inputs["contents"]["code"]:
                    raise InputError("A worker has another version of snn-tb. Install the same one, and restart it.")
                return self._run_protocol(core_count)
            except Error as error:
                return PointResult(failure=str(error), is_user_error=True)
            except (Exception, SystemExit) as error:
                return PointResult(failure=self._format_exception(error))
            finally:
                gc.collect()  # Figures and networks are reference cycles that hold large arrays.
                _freeze_library_objects()

    def _run_protocol(self, core_count: int) -> PointResult:
        from snn_tb.experiments.experiment import run_protocol
        from snn_tb.network.circuits import create_circuit
        from snn_tb.theory.interventions import create_intervention

        protocol, circuit = self.files.get("protocol", self.protocol), create_circuit(self.inputs["circuit"])
        options = dict(self.inputs["options"], model=self.files.get("model", self.model), data=self.files.get("data"))
        options["interventions"] = [*map(create_intervention, self.inputs.get("interventions", ()))]
        self._require_unchanged_files()
        with fingerprints.track_sibling_reads(self.files) as sibling_digests:
            summary = run_protocol(protocol, self.raw_settings, circuit=circuit, workers=core_count, **options).summary
        self._require_unchanged_files()
        results = {name: value for name, value in summary.items() if name not in METADATA_KEYS}
        return PointResult(dict(flatten_numbers(results)), sibling_digests)

    def _require_unchanged_files(self) -> None:
        for option, path in self.files.items():
            if not path.exists():
                raise InputError(f"A worker cannot find {path}. Put it on a file system that all workers share.")
            if hashing.hash_path(path) != self.inputs["contents"][option]:
                raise InputError(f"{path} has changed since the sweep began. Restore it, or start a new sweep.")

    def _format_exception(self, error: BaseException) -> str:
        """Format `error` with its innermost frame in the user's protocol file, or else its innermost frame."""
        frames = traceback.extract_tb(error.__traceback__)
        frame = ([frame for frame in frames if Path(frame.filename) == self.files.get("protocol")] or frames)[-1]
        return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"


@cache
def _freeze_library_objects() -> None:
    """Exempt the survivors of the first point from garbage collection. Scanning them can take as long as a point."""
    gc.freeze()


def flatten_numbers(value: Any, name: str = "") -> Iterator[tuple[str, float | None]]:
    """Yield the dotted path and value of each number in nested mappings and lists. NaN becomes None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from flatten_numbers(item, f"{name}.{key}" if name else str(key))
    elif value is None or isinstance(value, int | float):
        yield name, int(value) if isinstance(value, bool) else value if value == value else None
