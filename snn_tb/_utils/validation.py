"""Validation of arguments. Each function takes the argument's `description` for its `InputError` message."""

import numbers
from collections import Counter
from collections.abc import Container, Iterable

import numpy as np
from numpy.typing import ArrayLike

from snn_tb.errors import InputError

MAX_MAGNITUDE = 1e12
"""The maximum magnitude of a value. Sums of products of larger values would overflow float32."""


def validate_array(description: str, values: ArrayLike, dimensions: Container[int], expected: str) -> np.ndarray:
    """Return a read-only float copy of `values`, which must be non-empty, finite and bounded in magnitude.

    `dimensions` holds the allowed values of `ndim`, and `expected` describes the allowed shapes in words.
    """
    try:
        array = np.asarray(values)
        array = array.astype(float, casting="unsafe" if array.dtype == object else "same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{description} must be {expected}, with rows of equal length and only numbers.") from None
    if array.ndim not in dimensions or array.size == 0:
        raise InputError(f"{description} must be {expected}, but has shape {array.shape}.")
    if (is_invalid := ~(np.abs(array) <= MAX_MAGNITUDE)).any():
        position = f" at position {', '.join(map(str, np.argwhere(is_invalid)[0]))}" if array.ndim else ""
        value = "NaN" if np.isnan(array[is_invalid][0]) else f"{array[is_invalid][0]:g}"
        raise InputError(f"{description} is {value}{position}. Values must be finite and within ±{MAX_MAGNITUDE:g}.")
    array.flags.writeable = False
    return array


def validate_integer(description: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as a Python int. It must be an integer from `minimum` to `maximum` inclusive, and not a bool."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= minimum and (maximum is None or number <= maximum):
            return number
    bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
    raise InputError(f"{description} must be a whole number {bounds}, not {value!r}.")


def validate_name(description: str, value: object) -> str:
    """Return `value` as a string. It must be an integer, or a non-empty string without a NUL character."""
    if isinstance(value, str | numbers.Integral) and str(value) and "\0" not in str(value):
        return str(value)
    raise InputError(f"{description} must be text that is not empty, not {value!r}.")


def validate_trial_indices(description: str, trials: Iterable[int], trial_count: int) -> np.ndarray:
    """Return the unique trial numbers in `trials`, as `validate_indices` does."""
    return validate_indices(description, trials, trial_count, "trial")


def validate_indices(
    description: str, values: Iterable[int], count: int | None = None, item: str = "cell"
) -> np.ndarray:
    """Return the unique indices in `values`, sorted. There must be at least one, and all below `count`."""
    if not isinstance(values, Iterable) or not (indices := list(values)):
        raise InputError(f"{description} must list at least one {item} number, such as range(10), not {values!r}.")
    maximum = None if count is None else count - 1
    return np.unique([validate_integer(f"Each of {description}", index, 0, maximum) for index in indices])


def validate_names(description: str, labels: Iterable[str]) -> tuple[str, ...]:
    """Return `labels` as a tuple of strings. There must be at least one, and no duplicates."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(f"The {description} must be a list of labels, not {labels!r}.")
    names = tuple(validate_name(f"A label in the {description}", label) for label in labels)
    if not names:
        raise InputError(f"The {description} must not be empty. Give at least one label.")
    label, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"The label {label!r} stands {count} times in the {description}. Give it once.")
    return names
