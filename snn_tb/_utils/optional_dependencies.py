"""Imports optional dependencies, and gives the installation command for a missing one."""

import shlex
import sys
from importlib import import_module
from importlib.metadata import requires
from importlib.util import find_spec
from typing import Any

from snn_tb.errors import InputError


def format_install_command(extra: str) -> str:
    """Return the shell command that installs `extra` into this environment, from any directory.

    It lists the extra's requirements, because snn-tb is not on PyPI and its source tree may have been deleted.
    """
    packages = [line.partition(";")[0].strip() for line in requires("snn-tb") or () if f'extra == "{extra}"' in line]
    uses_uv = not find_spec("pip")  # Environments created by uv have no pip.
    pip = ["uv", "pip", "install", "--python", sys.executable] if uses_uv else [sys.executable, "-m", "pip", "install"]
    return shlex.join([*pip, *packages])


def import_optional_dependency(name: str, extra: str) -> Any:
    """Import a module that an extra of snn-tb installs.

    Parameters
    ----------
    name
        The name of the module.
    extra
        The name of the extra.

    Returns
    -------
    module
        The imported module.

    Raises
    ------
    InputError
        If the module is missing. The message has the command that installs `extra`.
    """
    try:
        return import_module(name)
    except ImportError:
        remedy = format_install_command(extra)
        raise InputError(f"This needs {name}, of the extra snn-tb[{extra}]. Install it with: {remedy}") from None
