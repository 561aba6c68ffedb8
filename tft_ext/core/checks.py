"""Checks of arguments, and the prefix that tells users which call a message is about."""

import contextlib
import math
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np


@contextlib.contextmanager
def errors_of(function: str, name: str | None = None) -> Iterator[None]:
    """Starts the message of any ValueError with `function 'name': `.

    The core states only the cause; each interface wraps its calls in this once.
    """
    try:
        yield
    except ValueError as error:
        label = function if name is None else f"{function} {name!r}"
        raise ValueError(f"{label}: {error}").with_traceback(error.__traceback__) from None


def integer(name: str, value: Any, least: int = 1) -> None:
    """Refuses anything but an integer of `least` or more."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, but is {value!r}.")


def non_negative(name: str, value: Any) -> None:
    """Refuses anything but a finite number of 0 or more."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, but is {value!r}.")


def one_of(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Refuses a value that is not among the choices."""
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        listed = " or ".join(map(repr, choices))
        raise ValueError(f"{name} must be {listed}, but is {value!r}.")


def numbers_of(name: str, value: Any) -> np.ndarray:
    """Returns `value` as float32 if it is that or narrower, otherwise as float64.

    A None or a masked entry becomes NaN.
    """
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and not any(isinstance(v, str | bytes) for v in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers ({error}).") from None
    if array.dtype.kind not in "biuf":
        found = "text" if array.dtype.kind in "OSUT" else array.dtype
        raise ValueError(f"{name} must hold real numbers, but holds {found}.")
    array = array.astype(float_type(array.dtype), copy=False)
    return np.where(value.mask, np.nan, array) if np.ma.is_masked(value) else array


def float_type(dtype: np.dtype) -> type[np.floating]:
    """The float type in which values of `dtype` are handled."""
    return np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64
