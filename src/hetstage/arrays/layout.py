"""Memory orders: "C", "F", or a tuple of axes from slowest to fastest."""

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hetstage._engine import kernels
from hetstage.arrays.arguments import check_unmasked, unit_of

Order = Literal["C", "F"] | tuple[int, ...]
OrderLike = str | Sequence[int]

# Below this, `malloc` recycles well enough, and rounding up to huge pages would waste too much.
_LEAST_RECYCLED_BYTES = 4 << 20

_REMEDY = 'Use "C", "F", or a tuple of axes from slowest to fastest, such as (2, 0, 1).'


def parse_order(layout: OrderLike) -> Order:
    """Check a memory order as far as that is possible without an array, and spell it one way."""
    if isinstance(layout, str):
        if layout in ("C", "c"):
            return "C"
        if layout in ("F", "f"):
            return "F"
        raise ValueError(f"layout {layout!r} is not a memory order. {_REMEDY}")
    try:
        axes = tuple(operator.index(axis) for axis in layout)
    except TypeError:
        raise TypeError(f"layout {layout!r} is not a memory order. {_REMEDY}") from None
    if sorted(axes) != list(range(len(axes))):
        raise ValueError(
            f"layout {axes} must name each of the axes 0 to {len(axes) - 1} once. {_REMEDY}"
        )
    return axes


def axis_order(layout: OrderLike, ndim: int) -> tuple[int, ...]:
    """The axes of an array of `ndim` dimensions in this layout, from slowest to fastest."""
    order = parse_order(layout)
    if order == "C":
        return tuple(range(ndim))
    if order == "F":
        return tuple(reversed(range(ndim)))
    if len(order) != ndim:
        raise ValueError(
            f"layout {order} has {len(order)} axes, but the array has {ndim}. {_REMEDY}"
        )
    return order


def writable(what: str, out: object) -> NDArray[Any]:
    """`out`, if a result can be put in it."""
    if not isinstance(out, np.ndarray):
        raise TypeError(f"{what} must be a NumPy array, not {type(out).__name__}.")
    if not out.flags.writeable:
        raise ValueError(f"{what} is read-only. Pass an array that can be written.")
    if type(out) is not np.ndarray:
        check_unmasked(what, out)
        if (unit := unit_of(out)) is not None:
            raise TypeError(
                f"{what} is in {str(unit)!r}, but bare numbers are copied into it. "
                "Check that they are in that unit, and pass its .view(np.ndarray)."
            )
    return out


def fitting(what: str, out: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """`out`, if a result of this shape and dtype can be put in it."""
    array = writable(what, out)
    if array.shape != shape:
        raise ValueError(f"{what} has shape {array.shape}. Give it the result's shape, {shape}.")
    if array.dtype != dtype:
        raise TypeError(f"{what} has dtype {array.dtype}, and nothing is cast. Give it {dtype}.")
    if dtype.hasobject:
        raise TypeError(f"dtype {dtype} holds Python objects. Use a fixed-size dtype.")
    return array


def dense(shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An uninitialized array in C order.

    A large one takes the memory of one that has died, since fresh pages cost more than a copy.
    """
    size_bytes = math.prod(shape) * dtype.itemsize
    if _LEAST_RECYCLED_BYTES <= size_bytes <= sys.maxsize and not dtype.hasobject:
        return np.ndarray(shape, dtype, buffer=memoryview(kernels.Buffer(size_bytes)))
    return np.empty(shape, dtype)


def empty(shape: Sequence[int], dtype: DTypeLike, layout: OrderLike = "C") -> NDArray[Any]:
    """Like `dense`, in any layout."""
    order = axis_order(layout, len(shape))
    stored = dense([operator.index(shape[axis]) for axis in order], np.dtype(dtype))
    return stored.transpose([order.index(axis) for axis in range(len(order))])
