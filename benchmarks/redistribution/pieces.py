"""Arrays that encode their places. It imports no hetstage, as ADIOS2's Python has none."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: str
    shape: tuple[int, ...]
    #: For each rank of the writers, and of the readers.
    written: list[Box]
    read: list[Box]

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Piece:
    """One rank's part of one array. A sparse lattice of the whole holds the step's number."""

    def __init__(self, variable: Variable, writes: bool, rank: int) -> None:
        self.name, self.shape, self._dtype = variable.name, variable.shape, variable.dtype
        self.box = (variable.written if writes else variable.read)[rank]
        self._peers = variable.read if writes else variable.written
        paces = [max(1, extent // 7) for extent in self.shape]
        self._stamps = tuple(
            slice(-s.start % p, None, p) for s, p in zip(self.box, paces, strict=True)
        )
        self.array = self._content()
        self.stamp(0)
        self._checksum = None if writes else zlib.crc32(self.array.data)

    def stamp(self, step: int) -> None:
        self.array[self._stamps] = step

    def spoil(self) -> None:
        self.array[...] = 1

    def check_stamps(self, step: int) -> None:
        if (self.array[self._stamps] != step).any():
            raise ValueError(f"{self.name} has a wrong stamp at step {step}")

    def check_all(self, step: int) -> None:
        self.check_stamps(step)
        self.stamp(0)
        checksum = zlib.crc32(self.array.data)
        self.stamp(step)
        if checksum != self._checksum:
            raise ValueError(f"{self.name} has wrong data at step {step}")

    def overlaps(self) -> Iterator[tuple[int, Box]]:
        """Each rank of the other task that shares elements with this one, and those in `array`."""
        for rank, box in enumerate(self._peers):
            pairs = zip(self.box, box, strict=True)
            shared = tuple(
                slice(max(a.start, b.start) - a.start, min(a.stop, b.stop) - a.start)
                for a, b in pairs
            )
            if all(part.start < part.stop for part in shared):
                yield rank, shared

    def _content(self) -> np.ndarray:
        # As many places as a 32-bit float tells apart.
        paces = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        places = sum(at * pace for at, pace in zip(np.ogrid[self.box], paces, strict=True))
        return np.asarray(places & 0xFFFFFF if self._dtype == "f4" else places, self._dtype)
