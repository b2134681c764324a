"""The steps that every format's reader gives: described at once, and read piece by piece."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetstage.archives.model import Box, Shape
from hetstage.archives.slabs import SLAB_BYTES, slabs
from hetstage.arrays.arguments import check_counts
from hetstage.arrays.dtypes import element_type
from hetstage.arrays.labels import NO_LABELS, Labels, step_attrs
from hetstage.workflow.spec.diagnostics import suggest


class LocalBlock(NamedTuple):
    read: Callable[[], NDArray[Any]]
    attrs: dict[str, Any]
    #: The task, rank and index under which it is listed. Default: those of the source.
    origin: tuple[str, int, int] | None = None


@dataclass(frozen=True)
class StoredStep:
    """Raises `ValueError` if it cannot be staged."""

    shape: Shape
    dtype: np.dtype[Any]
    #: Takes a slice, with a start and a stop, for each axis.
    read: Callable[[Box], NDArray[Any]]
    attrs: dict[str, Any] = field(default_factory=dict)
    number: int = 0
    #: The shape of the parts that the library decompresses as a whole.
    chunks: Shape | None = None
    #: The boxes that have been written. Default: all of it.
    blocks: Sequence[Box] | None = None
    is_fortran: bool = False
    #: If it has any, these are staged in place of the array.
    local_blocks: Sequence[LocalBlock] = ()

    def __post_init__(self) -> None:
        try:
            element_type(self.dtype)
        except TypeError as error:
            raise ValueError(str(error)) from None
        check_counts("the array", self.shape)

    def pieces(self, limit_bytes: int) -> Iterator[tuple[Box, NDArray[Any]]]:
        """At least one piece, in file order, each of at most `limit_bytes` or one element."""
        if not (blocks := self._written()):
            yield _whole((0,) * len(self.shape)), np.empty((0,) * len(self.shape), self.dtype)
            return
        unit = self.chunks or (1,) * len(self.shape)
        for block in blocks:
            for box in self._tiles(block, unit, limit_bytes):
                data = self.read(box)  # It is larger than the limit only if one chunk is.
                for part in self._tiles(_whole(data.shape), (1,) * data.ndim, limit_bytes):
                    yield _within(box, part), cut(data, part)

    def probe(self) -> None:
        """Reads the first and the last element, which shows a missing filter or a lost end."""
        if self.local_blocks:
            self.local_blocks[0].read()
            self.local_blocks[-1].read()
        elif blocks := self._written():
            self.read(tuple(slice(span.start, span.start + 1) for span in blocks[0]))
            self.read(tuple(slice(span.stop - 1, span.stop) for span in blocks[-1]))

    def _written(self) -> list[Box]:
        blocks = [_whole(self.shape)] if self.blocks is None else self.blocks
        return [box for box in blocks if all(span.start < span.stop for span in box)]

    def _tiles(self, box: Box, unit: Shape, limit_bytes: int) -> Iterator[Box]:
        way = -1 if self.is_fortran else 1
        counts = tuple(-((s.start - s.stop) // n) for s, n in zip(box, unit, strict=True))
        for slab in slabs(counts[::way], math.prod(unit) * self.dtype.itemsize, limit_bytes):
            spans = zip(slab[::way], unit, strict=True)
            yield _within(box, tuple(slice(s.start * n, s.stop * n) for s, n in spans))


def cut(array: Any, box: Box) -> NDArray[Any]:
    """`array[box]`, but a 0-d result stays an array and keeps its byte order."""
    return np.asarray(array[(*box, ...)])


def _whole(shape: Shape) -> Box:
    return tuple(slice(0, length) for length in shape)


def _within(box: Box, part: Box) -> Box:
    """`part` counts from the corner of `box`, and is cut at its end."""
    return tuple(
        slice(outer.start + inner.start, min(outer.start + inner.stop, outer.stop))
        for outer, inner in zip(box, part, strict=True)
    )


def attrs_of(labels: Labels, ndim: int) -> dict[str, Any]:
    """Warns of each attribute that a step cannot hold."""
    return {} if labels is NO_LABELS else dict(step_attrs(labels, None, ndim))


def not_found_error(what: str, name: str, names: Sequence[str]) -> ValueError:
    cause = f"it has no {what} {name!r}" if name else f"it lacks a `:/{what.upper()}`"
    return ValueError(f"{cause}. {suggest(name, names, otherwise='The file has none.')}")


def axis_of(array: StoredStep, steps: str) -> int:
    """`steps` is the name of a dimension, or the number of an axis."""
    dims, ndim = array.attrs.get("dims", []), len(array.shape)
    if steps in dims:
        return int(dims.index(steps))
    if steps in map(str, range(-ndim, ndim)):
        return int(steps) % ndim
    remedy = suggest(steps, dims or map(str, range(ndim)), "It is a scalar: remove `steps`.")
    raise ValueError(f"`steps` is {steps!r}, but the array has no such dimension. {remedy}")


def steps_of(
    array: StoredStep,
    steps: str | None,
    attrs_at: Callable[[int], dict[str, Any]] = lambda _: {},
) -> Iterator[StoredStep]:
    """The array as one step; or with `steps`, one for each index of that dimension."""
    if steps is None:
        yield array
        return
    axis = axis_of(array, steps)

    def without(items: Sequence[Any]) -> tuple[Any, ...]:
        return (*items[:axis], *items[axis + 1 :])

    shape, count = without(array.shape), array.shape[axis]
    attrs = array.attrs
    if "dims" in attrs:
        attrs = attrs | {"dims": list(without(attrs["dims"]))}
    # Small steps are read many at a time, so that a chunk that spans them is decompressed once.
    batch = max(1, SLAB_BYTES // max(1, math.prod(shape) * array.dtype.itemsize))
    if array.chunks and batch > array.chunks[axis]:
        batch -= batch % array.chunks[axis]

    def read_span(start: int, stop: int, box: Box) -> NDArray[Any]:
        return np.moveaxis(array.read((*box[:axis], slice(start, stop), *box[axis:])), axis, 0)

    @lru_cache(maxsize=1)
    def read_batch(start: int) -> NDArray[Any]:
        return read_span(start, min(start + batch, count), _whole(shape))

    def read(index: int, box: Box) -> NDArray[Any]:
        if batch == 1:
            return read_span(index, index + 1, box)[0, ...]
        return cut(read_batch(index - index % batch)[index % batch, ...], box)

    first = replace(array, shape=shape, chunks=array.chunks and without(array.chunks))
    for index in range(count):
        yield replace(first, read=partial(read, index), attrs=attrs | attrs_at(index), number=index)
