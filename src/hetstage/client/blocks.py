"""A writer's arguments as a block, for data that is no plain NumPy array."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetstage import _engine
from hetstage.arrays import cuda, records
from hetstage.arrays.arguments import MAX_DIMS, check_count, check_name, encode_attrs
from hetstage.arrays.labels import NO_LABELS, Labels, meaning, step_attrs
from hetstage.arrays.records import Data
from hetstage.arrays.unwrap import unwrap

Shape = tuple[int, ...]


class Elements(NamedTuple):
    arrays: NDArray[Any] | records.Fields
    shape: Shape
    dtype: np.dtype[Any]
    labels: Labels
    transfer: _engine.device.Transfer | None = None  # If the arrays stand in for a device's.


class Block(NamedTuple):
    """The arguments of a put, as the engine takes them."""

    name: str
    arrays: NDArray[Any] | records.Fields
    step: int
    box: Any
    shape: Any
    attrs: str | None  # JSON.
    transfer: _engine.device.Transfer | None
    dtype: np.dtype[Any]


def decompose(shape: Any, parts: int, index: int) -> tuple[slice, ...]:
    """The box of part `index` when an array of this shape is cut into `parts` near-cubic ones.

    Parts count in C order, as in an MPI Cartesian communicator. Some are empty if the array is too
    small to give each an element.
    """
    return _engine.decompose(shape, parts, index)


def elements(data: Data) -> Elements:
    data, labels = unwrap("data", data)
    transfer = None
    if cuda.holds_any(data):
        on_device = cuda.Arrays()
        data, transfer = on_device.adopt("data", data), on_device.transfer()
    if isinstance(data, Mapping):
        fields = records.as_fields({name: _as_array(array) for name, array in data.items()})
        shape, dtype = records.record_type(fields)
        for name, field in fields.items():
            if records.is_scattered(field, len(shape)):
                if transfer:
                    raise ValueError(
                        f"on a device, the own axes of field {name!r} must be its fastest, in C "
                        "order. Pass a contiguous copy."
                    )
                fields[name] = np.ascontiguousarray(field)
        return Elements(fields, shape, dtype, labels, transfer)
    array = _as_array(data)
    return Elements(array, array.shape, array.dtype, labels, transfer)


def _as_array(data: Any) -> NDArray[Any]:
    array = records.as_array(data)
    if array.ndim > MAX_DIMS:
        raise ValueError(f"the array has {array.ndim} dimensions. The most is {MAX_DIMS}.")
    return array


def describe(name: str, data: Data, step: int, box: Any, shape: Any, attrs: Any) -> Block:
    """Turns any array-like into NumPy arrays, and what it says of itself into attrs."""
    name, step = check_name(name), check_count("step", step)
    block = elements(data)
    if block.labels is not NO_LABELS:
        at = _engine.Placement(box, shape, block.shape)
        attrs = step_attrs(block.labels, attrs, len(at.corner), at.indexed)
    text = encode_attrs(attrs)
    return Block(name, block.arrays, step, box, shape, text, block.transfer, block.dtype)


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
