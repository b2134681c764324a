"""A writer's arguments as a block: its elements, and where in the whole array they go."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetstage import _engine
from hetstage.arrays import cuda, records
from hetstage.arrays.arguments import (
    MAX_DIMS,
    MAX_EXTENT,
    check_count,
    check_counts,
    check_name,
    encode_attrs,
)
from hetstage.arrays.dtypes import element_type
from hetstage.arrays.labels import Labels, meaning, step_attrs
from hetstage.arrays.records import Data
from hetstage.arrays.unwrap import unwrap
from hetstage.client.engine_errors import BadIndex

Shape = tuple[int, ...]
Arrays = NDArray[Any] | list[NDArray[Any]]
OnDevice = tuple[Arrays, _engine.device.Transfer]
Block = tuple[str, int, _engine.ElementType, Shape | None, Shape, Arrays | OnDevice, str]


class Elements(NamedTuple):
    arrays: Arrays  # A list has an array for each field.
    shape: Shape
    dtype: np.dtype[Any]
    labels: Labels
    transfer: _engine.device.Transfer | None = None  # If the arrays stand in for a device's.

    def with_axes(self, axes: Shape) -> Arrays | OnDevice:
        """The arrays, with these axes of one element added."""
        arrays = self.arrays
        if axes and isinstance(arrays, list):
            arrays = [np.expand_dims(array, axes) for array in arrays]
        elif axes:
            arrays = np.expand_dims(arrays, axes)
        return (arrays, self.transfer) if self.transfer else arrays


class Placement(NamedTuple):
    corner: Shape
    extents: Shape
    shape: Shape | None  # Of the whole array.
    indexed: Shape = ()  # The axes on which the box has an integer, and the block no axis.

    @property
    def block_shape(self) -> Shape:
        return tuple(n for axis, n in enumerate(self.extents) if axis not in self.indexed)

    def array_order(self, block_order: Shape) -> Shape:
        """An order of the block's axes as one of the array's."""
        axes = [axis for axis in range(len(self.extents)) if axis not in self.indexed]
        return (*self.indexed, *(axes[axis] for axis in block_order))


def decompose(shape: Any, parts: int, index: int) -> tuple[slice, ...]:
    """The box of part `index` when an array of this shape is cut into `parts` near-cubic ones.

    Parts count in C order, as in an MPI Cartesian communicator. Some are empty if the array is too
    small to give each an element.
    """
    shape = check_counts("shape", shape)
    if not check_count("index", index) < check_count("parts", parts):
        raise ValueError(f"there is no part {index} of {parts}. Count them from 0, as ranks are.")
    return _engine.decompose(shape, operator.index(parts), operator.index(index))


def elements(data: Data) -> Elements:
    data, labels = unwrap("data", data)
    transfer = None
    if cuda.holds_any(data):
        on_device = cuda.Arrays()
        data, transfer = on_device.adopt("data", data), on_device.transfer()
    if isinstance(data, Mapping):
        fields = records.as_fields({name: _as_array(array) for name, array in data.items()})
        return Elements(list(fields.values()), *records.record_type(fields), labels, transfer)
    array = _as_array(data)
    return Elements(array, array.shape, array.dtype, labels, transfer)


def _as_array(data: Any) -> NDArray[Any]:
    array = records.as_array(data)
    if array.ndim > MAX_DIMS:
        raise ValueError(f"the array has {array.ndim} dimensions. The most is {MAX_DIMS}.")
    return array


def describe(name: str, data: Data, step: int, box: Any, shape: Any, attrs: Any) -> Block:
    """The arguments of a put, checked, as the engine takes them."""
    name, step = check_name(name), check_count("step", step)
    if box is None and shape is None and type(data) is np.ndarray and data.ndim <= MAX_DIMS:
        # All that follows would take longer than the rest of a small put.
        text = "" if attrs is None else encode_attrs(attrs, data.ndim)
        return name, step, element_type(data.dtype), data.shape, (0,) * data.ndim, data, text
    block = elements(data)
    at = place(box, shape, block.shape)
    attrs = step_attrs(block.labels, attrs, len(at.corner), at.indexed)
    arrays, text = block.with_axes(at.indexed), encode_attrs(attrs, len(at.corner))
    return name, step, element_type(block.dtype), at.shape, at.corner, arrays, text


def stack_rows(rows: Data, comm: Any) -> tuple[slice, Shape]:
    """This rank's box, and the whole shape, when all ranks' rows follow one another.

    Collective. What is wrong on one rank raises on all, or the others would wait for it for ever.
    """
    try:
        _, shape, dtype, labels, _ = elements(rows)
        mine = (shape, dtype, meaning(labels)) if shape else "a single value, not rows"
    except (TypeError, ValueError, RuntimeError) as error:
        mine = f"no array ({error})"
    everyone: list[Any] = [mine] if comm is None else comm.allgather(mine)
    for rank, theirs in enumerate(everyone):
        if isinstance(theirs, str):
            raise ValueError(
                f"put_rows: rank {rank} has {theirs}. Give each rank an array of rows."
            )
        if (theirs[0][1:], theirs[1]) != (everyone[0][0][1:], everyone[0][1]):
            raise ValueError(
                f"put_rows: rank {rank} has shape {theirs[0]} and dtype {theirs[1]}, but rank 0 "
                f"has {everyone[0][0]} and {everyone[0][1]}. Only the number of rows may differ."
            )
    # A rank that has no rows may well have a plain empty array.
    meanings = [(rank, theirs[2]) for rank, theirs in enumerate(everyone) if theirs[0][0]]
    for key in sorted({key for _, theirs in meanings for key in theirs}):
        (first, usual), *others = [(r, theirs.get(key)) for r, theirs in meanings]
        for rank, theirs in others:
            if theirs != usual:
                raise ValueError(
                    f"put_rows: rank {rank} has {key} {theirs!r}, but rank {first} has {usual!r}. "
                    "Transpose or convert the rows alike."
                )
    counts = [theirs[0][0] for theirs in everyone]
    start = sum(counts[: 0 if comm is None else comm.rank])
    return slice(start, start + shape[0]), (sum(counts), *shape[1:])


def place(box: Any, shape: Any, block_shape: Shape | None) -> Placement:
    """Where a block goes. With no `block_shape`, the block is as large as the box."""
    if shape is None and box is None:
        if block_shape is None:
            raise TypeError("give the array's shape, or a box with both bounds on each axis.")
        return Placement((0,) * len(block_shape), block_shape, block_shape)
    whole = None if shape is None else check_counts("shape", shape)
    _engine.index_text(box)  # Refuses all but a basic index.
    items = _one_item_an_axis(box, whole, block_shape)
    indexed = tuple(axis for axis, item in enumerate(items) if not isinstance(item, slice))
    lengths = iter(block_shape or ())
    spans = [
        _span(
            item,
            None if whole is None else whole[axis],
            1 if axis in indexed else next(lengths, None),
        )
        for axis, item in enumerate(items)
    ]
    placement = Placement(
        tuple(span.start for span in spans), tuple(len(span) for span in spans), whole, indexed
    )
    if block_shape is not None and placement.block_shape != block_shape:
        within = "" if whole is None else f" of an array of shape {whole}"
        raise ValueError(
            f"the block has shape {block_shape}, but the box {_engine.index_text(box) or '[...]'}"
            f"{within} has shape {placement.block_shape}. Give the box that the block fills."
        )
    return placement


def _one_item_an_axis(box: Any, whole: Shape | None, block_shape: Shape | None) -> list[Any]:
    items = [] if box is None else list(box) if isinstance(box, tuple) else [box]
    if None in items or items.count(...) > 1:
        raise ValueError("a block's box cannot hold None, nor two ellipses.")
    gap = items.index(...) if ... in items else len(items)
    given = [item for item in items if item is not ...]
    if whole is not None:
        ndim = len(whole)
    elif block_shape is not None:
        ndim = len(block_shape) + sum(not isinstance(item, slice) for item in given)
    else:
        ndim = len(given)
    if not len(given) <= ndim <= MAX_DIMS:
        raise BadIndex(f"the box indexes {len(given)} axes, but the array has {ndim}.")
    return [*given[:gap], *[slice(None)] * (ndim - len(given)), *given[gap:]]


def _span(item: Any, extent: int | None, length: int | None) -> range:
    """The positions that a box's item names, on an axis whose extent may be unknown."""
    if isinstance(item, slice) and item.step not in (None, 1):
        raise ValueError("a block's box cannot have a step. Put each run of elements by itself.")
    if extent is not None:
        try:
            picked = range(extent)[item]
        except IndexError:
            raise BadIndex(f"index {item} is out of bounds for an axis of size {extent}.") from None
        if isinstance(picked, range):
            return range(picked.start, max(picked.start, picked.stop))
        return range(picked, picked + 1)
    start, stop = (item.start or 0, item.stop) if isinstance(item, slice) else (item, None)
    if stop is None and length is not None:
        stop = start + length
    if stop is None or not 0 <= start <= stop <= MAX_EXTENT:
        raise ValueError(
            "without `shape`, a box needs bounds from 0 upwards on each axis. Give the shape."
        )
    return range(start, stop)
