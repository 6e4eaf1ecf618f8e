"""The disk cache of the results of protocols' own functions: learned models and stimuli."""

import inspect
import io
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from snn_tb._utils import cache
from snn_tb._utils.hashing import hash_path, hash_source_code
from snn_tb.errors import InputError
from snn_tb.theory.model import Model

SOURCE_DIGEST = hash_source_code()
"""Computed on import, so that it describes the code that is loaded and not a later edit."""


def compute_cached(function: Callable[..., Sequence[np.ndarray]], *numbers: float) -> list[np.ndarray]:
    """Return the arrays `function(*numbers)`, from the disk cache if the inputs are unchanged.

    The cache key is that of `Experiment.learned`.

    Parameters
    ----------
    function
        A function that returns a sequence of numeric or string arrays, such as stimuli. It must be deterministic.
    *numbers
        Its arguments.

    Returns
    -------
    list[numpy.ndarray]
        The arrays.

    Raises
    ------
    InputError
        If one of `numbers` is not an int or a float.
    """
    if (key := compute_call_key("compute_cached", function, numbers)) is None:
        return list(function(*numbers))

    def compute_and_serialize() -> bytes:
        np.savez(buffer := io.BytesIO(), *function(*numbers), allow_pickle=False)
        return buffer.getvalue()

    return list(np.load(io.BytesIO(cache.get_or_compute(key, compute_and_serialize))).values())


def compute_call_key(caller: str, function: Callable[..., Any], numbers: tuple[float, ...]) -> object:
    """Return the cache key of a call, or None if it cannot be cached. `caller` is named in an `InputError`."""
    if invalid_types := [type(number).__name__ for number in numbers if not isinstance(number, int | float)]:
        raise InputError(f"`{caller}` takes plain numbers, not a {invalid_types[0]}. Call the function directly.")
    function_key = _compute_function_key(function)
    return function_key and (caller, SOURCE_DIGEST, function_key, numbers)


def _compute_function_key(function: Callable[..., Any]) -> str | None:
    """Hash the source file, defaults and global data of a function. Return None if it has other state or no file."""
    if not inspect.isfunction(function) or function.__closure__:
        return None
    source_digest = hash_path(Path(inspect.getfile(function)))
    data_types = int | float | str | tuple | list | dict | np.ndarray | pd.DataFrame | pd.Series | Model
    module_data = {
        name: value
        for name, value in function.__globals__.items()
        if isinstance(value, data_types) and not name.startswith("__")
    }
    with suppress(pickle.PicklingError, TypeError):
        inputs = function.__code__.co_code, function.__code__.co_firstlineno, function.__defaults__, module_data
        return source_digest and joblib.hash((source_digest, function.__qualname__, *inputs))
    return None
