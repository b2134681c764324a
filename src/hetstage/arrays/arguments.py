"""Checks of the plain arguments that the calls of a stage share."""

import json
import numbers
import operator
import reprlib
import threading
from collections.abc import Mapping
from types import MethodType
from typing import Any

import numpy as np

from hetstage.client.futures import is_alone

MAX_DIMS = 16
MAX_EXTENT = 1 << 60
MAX_NAME_LENGTH = 255
MAX_ATTRS_BYTES = 1 << 20
MAX_ATTRS_DEPTH = 200

_BLOCKING, _ALONE, _TIMED = 1, 2, 4


def check_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a variable's name is a string, not {type(name).__name__}.")
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise ValueError(
            f"{name[:40]!r} cannot name a variable. "
            f"Use 1 to {MAX_NAME_LENGTH} printable characters."
        )
    return name


def _member(array: Any, name: str) -> Any:
    """A `recarray` shows its fields as attributes, and they may have any name."""
    is_field = isinstance(array, np.ndarray | np.void) and name in (array.dtype.names or ())
    return None if is_field else getattr(array, name, None)


def check_unmasked(what: str, array: Any) -> None:
    """Staging keeps no mask, so what one hides would pass for data, and the other way round."""
    mask = getattr(array, "_mask", None)
    if mask is None:
        mask = _member(array, "mask")
    # That of records has a field for each of theirs.
    if isinstance(mask, np.ndarray | np.generic) and np.ravel(mask).view(bool).any():
        raise TypeError(f"{what} has masked elements, and hetstage keeps no mask. Use .filled().")


def unit_of(array: Any) -> Any:
    """That of a quantity, as of astropy, pint or unyt. None for pure numbers."""
    unit = _member(array, "unit")
    if unit is None:
        unit = _member(array, "units")
    if unit is None and type(array) is np.ma.MaskedArray:  # It may have been made of a quantity.
        return unit_of(array.data)
    if unit is None or isinstance(unit, MethodType) or str(unit) in ("", "dimensionless"):
        return None
    return unit


def check_count(what: str, value: Any) -> int:
    """An integer from 0 to 2**60."""
    if type(value) is int and 0 <= value <= MAX_EXTENT:
        return value
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__") or np.ndim(value):
        raise TypeError(f"{what} must be an integer, not {reprlib.repr(value)}.")
    value = operator.index(value)
    if not 0 <= value <= MAX_EXTENT:
        raise ValueError(f"{what} is {value}. Use an integer from 0 to 2**60.")
    return int(value)


def check_counts(what: str, values: Any) -> tuple[int, ...]:
    """One integer an axis; as in NumPy, a single one stands for a tuple of it."""
    values = tuple(values) if np.iterable(values) else (values,)
    if len(values) > MAX_DIMS:
        raise ValueError(f"{what} has {len(values)} axes. An array has at most {MAX_DIMS}.")
    return tuple(check_count(f"each axis of {what}", value) for value in values)


def check_timeout(timeout: float | None) -> float | None:
    if timeout is None:
        return None
    if not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}.")
    if not timeout >= 0:
        raise ValueError(f"timeout is {timeout}. Use seconds, 0 to poll, or None to wait for good.")
    return None if timeout == float("inf") else float(timeout)


def patience(timeout: float | None, blocking: bool = True) -> int:
    """What a wait says about this process. The server proves deadlocks from it."""
    timed = 0 if timeout is None else _TIMED
    if not blocking:
        return timed
    return timed | _BLOCKING | (_ALONE if threading.active_count() == 1 or is_alone() else 0)


def check_attrs(attrs: Mapping[str, Any] | None) -> dict[str, Any]:
    """With only JSON's types."""
    if attrs is None:
        return {}
    if not isinstance(attrs, Mapping):
        raise TypeError(f"attrs must be a dict, not {type(attrs).__name__}.")
    try:
        plain: dict[str, Any] = _plain(attrs)
    except RecursionError:
        raise ValueError("attrs contain themselves, or nest too deeply. Flatten them.") from None
    for key in plain:  # They name the attributes of an archive, and HDF5 does not take any text.
        if not 0 < len(key) <= MAX_NAME_LENGTH or not key.isprintable():
            raise ValueError(
                f"{key[:40]!r} cannot be a key of attrs. "
                f"Use 1 to {MAX_NAME_LENGTH} printable characters."
            )
    return plain


def encode_attrs(attrs: Mapping[str, Any] | None, ndim: int) -> str:
    """JSON text; empty for none."""
    if attrs is None:
        return ""
    plain = check_attrs(attrs)
    dims = plain.get("dims")
    if dims is not None and not (
        isinstance(dims, list) and len(dims) == ndim and all(isinstance(d, str) for d in dims)
    ):
        raise ValueError(f'attrs["dims"] is {dims!r}. Give a list of {ndim} names, one an axis.')
    text = json.dumps(plain)
    if len(text) > MAX_ATTRS_BYTES:
        raise ValueError("attrs take more than 1 MiB as JSON. Put large data as a variable.")
    return text


def _plain(value: Any, depth: int = 0) -> Any:
    if depth > MAX_ATTRS_DEPTH:
        raise ValueError(
            f"attrs nest over {MAX_ATTRS_DEPTH} deep, or contain themselves. Flatten them."
        )
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        if type(value) is not np.ndarray and not isinstance(value, np.generic):
            _check_attribute(value)
        value = value.tolist()
    if isinstance(value, Mapping):
        # JSON would turn other keys into strings without a word.
        if not all(isinstance(key, str) for key in value):
            raise TypeError(f"the keys of attrs must be strings, unlike some of {list(value)}.")
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(
        f"attrs cannot hold a {type(value).__name__}. "
        "Use numbers, strings, booleans, None, and lists and dicts of those."
    )


def _check_attribute(array: np.ndarray[Any, Any]) -> None:
    if (unit := unit_of(array)) is not None:
        raise TypeError(
            f"a value of attrs is in {str(unit)!r}, and its unit would be lost. "
            "Give its bare number, and the unit under another key."
        )
    if not isinstance(array, np.ma.MaskedArray):  # Whose masked elements become None.
        check_unmasked("a value of attrs", array)
