"""Records in their two forms: one structured array, or a dict with an array for each field."""

import math
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hetstage.arrays.cuda import StandIn
from hetstage.arrays.layout import OrderLike, axis_order, empty

Data = ArrayLike | Mapping[str, ArrayLike]
Fields = dict[str, NDArray[Any]]

MAX_RECORD_BYTES = 2**31 - 1  # NumPy's.


def as_array(data: Any) -> NDArray[Any]:
    """`data` has been unwrapped."""
    return data if type(data) is StandIn else np.asarray(data)


def as_fields(arrays: Mapping[str, ArrayLike]) -> Fields:
    """The values of a dict as arrays, once it is clear that its keys can name fields."""
    if not arrays:
        raise ValueError("the dict has no fields. Give it at least one array.")
    for name in arrays:
        if not isinstance(name, str) or not name:
            raise TypeError(f"{name!r} cannot name a field. Use strings that are not empty.")
    return {name: as_array(array) for name, array in arrays.items()}


def record_type(fields: Fields) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and the packed structured dtype of the records that these arrays make up.

    The records have the first axes on which all arrays agree. Further ones are a field's own.
    """
    axes = zip(*(array.shape for array in fields.values()), strict=False)
    shape = tuple(each[0] for each in takewhile(lambda extents: len(set(extents)) == 1, axes))
    members = [(name, array.dtype, array.shape[len(shape) :]) for name, array in fields.items()]
    if (size_bytes := sum(t.itemsize * math.prod(own) for _, t, own in members)) > MAX_RECORD_BYTES:
        raise ValueError(
            f"the dict's arrays agree only in the axes {shape}, which makes records of "
            f"{size_bytes} bytes, and the most is 2 GiB. Put them as several variables."
        )
    return shape, np.dtype(members)


def is_scattered(array: NDArray[Any], ndim: int) -> bool:
    """Whether a field's own axes, those after the first `ndim`, have gaps or are not in C order.

    The kernels move the field of a record as one run of bytes.
    """
    return array.ndim > ndim and not array[(slice(1),) * ndim].flags.c_contiguous


def field_names(dtype: np.dtype[Any]) -> tuple[str, ...]:
    if dtype.names is None:
        raise ValueError(f"dtype {dtype} has no fields. Use a structured dtype, or a memory order.")
    return dtype.names


def find_field(dtype: np.dtype[Any], name: str) -> tuple[np.dtype[Any], int]:
    """The dtype of a field and its offset in the record, in bytes."""
    names = field_names(dtype)
    if dtype.fields is None or name not in names:
        raise ValueError(f"the records have no field {name!r}. Use one of: {', '.join(names)}.")
    return dtype.fields[name][:2]


def empty_field(
    shape: Sequence[int], field_dtype: np.dtype[Any], layout: OrderLike = "C"
) -> NDArray[Any]:
    """An array for one field. As in NumPy, a sub-array adds its axes; they are the fastest."""
    full_shape = (*shape, *field_dtype.shape)
    order = (*axis_order(layout, len(shape)), *range(len(shape), len(full_shape)))
    return empty(full_shape, field_dtype.base, order)


def empty_fields(shape: Sequence[int], dtype: np.dtype[Any], layout: OrderLike = "C") -> Fields:
    """An array for each field of a structured dtype."""
    return {name: empty_field(shape, dtype[name], layout) for name in field_names(dtype)}


def _has_gaps(dtype: np.dtype[Any]) -> bool:
    """Whether some byte of an element belongs to no field."""
    if dtype.names is None:
        return dtype.subdtype is not None and _has_gaps(dtype.base)
    covered = 0
    for field, offset in sorted((find_field(dtype, n) for n in dtype.names), key=lambda f: f[1]):
        if offset > covered or _has_gaps(field):
            return True
        covered = max(covered, offset + field.itemsize)
    return covered < dtype.itemsize


def hides_fields(array: NDArray[Any]) -> bool:
    """Whether the gaps in these records may hold other data, as those of `a[["x", "z"]]` do.

    The kernels write whole records, so such an array must be written field by field.
    """
    if array.dtype.names is None or array.base is None:
        return False
    return getattr(array.base, "dtype", np.dtype("u1")) != array.dtype and _has_gaps(array.dtype)
