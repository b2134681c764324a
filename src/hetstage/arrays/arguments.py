"""Checks of the plain arguments that the calls of a stage share. The rules are the engine's."""

import json
from collections.abc import Mapping
from types import MethodType
from typing import Any

import numpy as np

from hetstage._engine import check_count as check_count
from hetstage._engine import check_counts as check_counts
from hetstage._engine import check_name as check_name
from hetstage._engine import check_timeout as check_timeout

MAX_DIMS = 16
MAX_EXTENT = 1 << 60
MAX_ATTRS_BYTES = 1 << 20
MAX_ATTRS_DEPTH = 200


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


def check_not_expanded(what: str, out: np.ndarray[Any, Any]) -> None:
    """NumPy makes such arrays read-only, but PyTorch and CuPy do not."""
    steps = (stride for n, stride in zip(out.shape, out.strides, strict=True) if n > 1)
    if out.size and not all(steps):
        raise ValueError(f"{what} is expanded, so its elements share memory. Pass a dense copy.")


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
    return plain


def encode_attrs(attrs: Mapping[str, Any] | None) -> str | None:
    """As JSON, whose keys, dims and size the engine checks."""
    return None if attrs is None else json.dumps(check_attrs(attrs))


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
