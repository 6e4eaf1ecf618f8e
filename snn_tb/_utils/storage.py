"""Atomic writing of files and directories, and netCDF files with a format version.

An output is written into a hidden staging directory on the same file system, flushed, and then renamed.
"""

import errno
import json
import os
import platform
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from pathlib import Path

import filelock
import xarray as xr

from snn_tb._utils import signals
from snn_tb.errors import InputError, WriteError, translate_read_errors

FORMAT_VERSION = 5
HDF5_SIGNATURE = b"\x89HDF"
STAGING_PREFIX = ".snn-tb-"
HOST_STAGING_PREFIX = f"{STAGING_PREFIX}{zlib.crc32(platform.node().encode()):08x}-"
"""A directory lock is visible only on the host that holds it, so a staging directory's name identifies its host."""

SUMMARY_FILES = RUN_SUMMARY, SWEEP_SUMMARY = "summary.json", "sweep.json"
"""An output directory has one of these. It lists the output files under "files", and marks the output as complete."""
PENDING_DIRECTORY, PREVIOUS_SUMMARY = ".snn-tb.arriving", ".earlier.json"
"""These exist only while new output files are being merged into an existing directory."""

REMEDIES: dict[int | None, str] = {
    errno.ENOSPC: "Free some space, or write to another disk.",
    errno.EDQUOT: "Free some of your quota, or write to another disk.",
    errno.EFBIG: "Raise the limit on file size (ulimit -f), or write to another disk.",
}

type PathLike = str | os.PathLike[str]


def require_file(path: Path, overwrite: bool) -> None:
    """Raise `InputError` or `WriteError` unless a regular file can be written at `path`."""
    with translate_write_errors(path):
        if path.is_dir():
            raise InputError(f"{path} is a directory. Give the name of a file, such as {path / 'model.nc'}.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a device or a pipe. Give the name of a regular file.")
        _require_unused(path, overwrite)
        _require_writable(path.resolve().parent)


def require_output_directory(directory: Path, overwrite: bool) -> None:
    """Complete an interrupted merge, then raise `InputError` or `WriteError` unless `directory` can be written."""
    with translate_write_errors(directory):
        if (directory / PENDING_DIRECTORY).is_dir():
            with lock_directory(directory):
                _complete_merge(directory)
        _require_writable(directory)
        _require_unused(directory, overwrite)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` to a `WriteError` that names the user's `path` and a remedy."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        remedy = REMEDIES.get(error.errno, "Choose a path for which you have write permission.")
        raise WriteError(error.errno, f"Cannot write {path}: {reason}. {remedy}") from error


@contextmanager
def lock_directory(directory: Path, blocking: bool = True) -> Iterator[bool]:
    """Lock `directory` against other writers on this host, and yield whether the lock was acquired.

    The lock is on the directory's own descriptor, so there is no lock file, and it is released when the process is
    killed. Windows cannot open a directory, so the lock is never acquired there.
    """
    with ExitStack() as cleanup:
        if sys.platform != "win32":
            cleanup.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
        yield sys.platform != "win32" and filelock.lock_descriptor(descriptor, blocking=blocking, poll_interval=0.005)


def write_file_atomically(path: Path, content: bytes, overwrite: bool) -> None:
    """Write `content` to `path`, so that readers see either the previous file or the complete new one."""
    with _stage_output(path, overwrite, Path.replace) as staged_path:
        staged_path.write_bytes(content)


@contextmanager
def write_directory_atomically(path: Path, overwrite: bool, before_merge: Callable[[Path], object]) -> Iterator[Path]:
    """Yield an empty directory, and move its files to `path` if the block succeeds.

    If `path` exists, the files are merged into it. The files that its previous summary lists are replaced or removed,
    and all others are preserved. A single rename commits the merge, which is resumed if the process is killed.

    Parameters
    ----------
    path
        The output directory. The block must write one of `SUMMARY_FILES`.
    overwrite
        Whether `path` may be non-empty.
    before_merge
        Called with the staged directory if `path` exists, while `path` is locked. An exception cancels the merge.
    """

    def commit_directory(staged_directory: Path, target: Path) -> None:
        if target.is_dir():
            _complete_merge(target)
            before_merge(staged_directory)
            staged_directory.rename(target / PENDING_DIRECTORY)
            _complete_merge(target)
        else:
            staged_directory.replace(target)

    with _stage_output(path, overwrite, commit_directory) as staged_directory:
        staged_directory.mkdir()
        yield staged_directory


def read_output_names(summary_path: Path) -> set[str]:
    """Return the file names that a summary lists, or an empty set if it is missing or is not a summary."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return set(json.loads(summary_path.read_text(encoding="utf-8"))["files"])
    return set()


def save_netcdf(groups: dict[str, xr.Dataset], kind: str, path: PathLike, overwrite: bool) -> None:
    """Write the datasets, keyed by group path, as one netCDF file with its `kind` and format version as attributes."""
    tree = xr.DataTree.from_dict(groups)
    tree.attrs |= {"snn_tb_kind": kind, "format_version": FORMAT_VERSION}
    save_hdf5(lambda file: tree.to_netcdf(file, engine="h5netcdf"), Path(path), overwrite)


def save_hdf5(write: Callable[[BytesIO], object], path: Path, overwrite: bool) -> None:
    """Call `write` on a memory buffer and save it, because HDF5 can crash if a disk write fails or is interrupted."""
    require_file(path, overwrite)
    with signals.defer_signals():
        write(buffer := BytesIO())
    write_file_atomically(path, buffer.getvalue(), overwrite)


def load_netcdf(path: Path) -> xr.DataTree:
    """Load a file from `save_netcdf` into memory. Raise `InputError` for any other file or a newer format version."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give a saved model, a saved run or a run directory.")
    with translate_read_errors(path, "a saved model or run"), path.open("rb") as file:
        if file.read(len(HDF5_SIGNATURE)) != HDF5_SIGNATURE:
            raise InputError(f"{path} is not a saved model or run, or is damaged. Give a file that snn-tb wrote.")
        with xr.open_datatree(path, engine="h5netcdf", decode_timedelta=False) as tree:
            if "snn_tb_kind" not in tree.attrs:
                raise InputError(f"{path} is a netCDF file, but not a model or run of snn-tb.")
            if (version := tree.attrs["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}; this release reads up to {FORMAT_VERSION}. Upgrade snn-tb."
                )
            return tree.load()


def _is_present(path: Path) -> bool:
    """Return whether `path` exists. Unlike `Path.exists`, raise if it is inaccessible or its name is too long."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return bool(path.stat())
    return False


def _require_unused(path: Path, overwrite: bool) -> None:
    is_empty = path.is_dir() and all(entry.name.startswith(STAGING_PREFIX) for entry in path.iterdir())
    if _is_present(path) and not (overwrite or is_empty):
        raise InputError(f"{path} already exists. Choose another name, or replace it with --force (overwrite=True).")


def _require_writable(directory: Path) -> None:
    """Write a byte in `directory` or its nearest existing ancestor. Permissions would not reveal a full disk."""
    ancestor = next(path for path in [directory, *directory.absolute().parents] if _is_present(path))
    if not ancestor.is_dir():
        raise InputError(f"{ancestor} is a file, so nothing can be written in it. Choose another name.")
    with tempfile.TemporaryFile(dir=ancestor, prefix=STAGING_PREFIX) as probe_file:
        probe_file.write(b"0")


@contextmanager
def _stage_output(path: Path, overwrite: bool, commit: Callable[[Path, Path], object]) -> Iterator[Path]:
    """Yield a temporary path. If the block succeeds, flush it, lock `path` and call `commit(temporary_path, path)`."""
    with translate_write_errors(path):
        _require_unused(path, overwrite)
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        staging_parent = target if target.is_dir() else target.parent
        with _create_staging_directory(staging_parent) as staging_directory:
            yield (staged_path := staging_directory / "new")
            _flush_files(staged_path)
            with lock_directory(staging_parent), ExitStack() as locks:
                if staging_parent != target and target.is_dir():  # A concurrent writer has created it.
                    locks.enter_context(lock_directory(target))
                _require_unused(path, overwrite)
                with signals.defer_signals():
                    commit(staged_path, target)


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a hidden directory that stays locked until it is removed. First remove those that killed writers left."""
    with ExitStack() as cleanup:
        with lock_directory(parent):
            for directory in parent.glob(f"{HOST_STAGING_PREFIX}*"):
                # An OSError means that the directory has just been removed, or belongs to another user.
                with suppress(OSError), lock_directory(directory, blocking=False) as is_abandoned:
                    if is_abandoned:
                        shutil.rmtree(directory)
            with signals.defer_signals():
                staging_directory = Path(tempfile.mkdtemp(prefix=HOST_STAGING_PREFIX, dir=parent))
                cleanup.enter_context(lock_directory(staging_directory))
                cleanup.callback(shutil.rmtree, staging_directory, ignore_errors=True)
        yield staging_directory


def _flush_files(root: Path) -> None:
    """Call `fsync` on every file. A network file system may report an exceeded quota only at this point."""
    for path in filter(Path.is_file, [root, *root.rglob("*")]):
        with path.open("rb+" if sys.platform == "win32" else "rb") as file:
            os.fsync(file)


def _complete_merge(directory: Path) -> None:
    """Move the files of a committed merge into `directory`. If this is killed at any step, the next call resumes it.

    The old summary is removed first and the new one is moved last, so a directory with a summary is always complete.
    """
    pending = directory / PENDING_DIRECTORY
    if summary_name := next((name for name in SUMMARY_FILES if (pending / name).exists()), None):
        if (directory / summary_name).exists():
            (directory / summary_name).replace(pending / PREVIOUS_SUMMARY)
        stale_names = read_output_names(pending / PREVIOUS_SUMMARY) - read_output_names(pending / summary_name)
        for file in [file for file in directory.iterdir() if file.name in stale_names and not file.is_dir()]:
            file.unlink()
        for file in sorted(pending.iterdir(), key=lambda file: file.name == summary_name):
            if file.name != PREVIOUS_SUMMARY:
                file.replace(directory / file.name)
    if pending.exists():
        shutil.rmtree(pending)
