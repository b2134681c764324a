"""Arrays in pieces of a bounded size."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetstage.archives.model import Box, Shape

#: The most of an array that a source or an archiver holds in its own memory.
SLAB_BYTES = 32 << 20


class LoadedElements:
    """The elements of a step that is in this process' memory."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    def __getitem__(self, box: Box) -> NDArray[Any]:
        return np.asarray(self._array[box], order="C") if box else self._array


def slab_shape(shape: Shape, itemsize: int, limit_bytes: int) -> Shape:
    """The shape of the largest contiguous part of a C-ordered array that fits `limit_bytes`."""
    extents, room = [], limit_bytes // itemsize
    for length in reversed(shape):
        extents.append(max(1, min(length, room)))
        room //= max(1, length)
    return tuple(reversed(extents))


def tiles(shape: Shape, extents: Shape) -> Iterator[Box]:
    """Boxes of these extents that cover `shape`, in C order. Those at its ends may be smaller."""
    axes = [
        [slice(start, min(start + extent, length)) for start in range(0, length, extent)]
        for length, extent in zip(shape, extents, strict=True)
    ]
    return itertools.product(*axes)


def slabs(shape: Shape, itemsize: int, limit_bytes: int) -> Iterator[Box]:
    """Boxes of at most `limit_bytes`, or one element, that tile a C-ordered array in order."""
    return tiles(shape, slab_shape(shape, itemsize, limit_bytes))
