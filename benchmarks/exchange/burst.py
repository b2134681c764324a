"""A burst is a run of steps through one transport: its data, its checks and its clock."""

import itertools
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.exchange.cases import Box, Case, Pattern
from benchmarks.exchange.contenders import Contender


@dataclass(frozen=True)
class Burst:
    """Before the timed steps come enough to fill the queue and touch its memory. After them come
    enough to keep the writer at work until the last timed one has been read."""

    case: Case
    contender: Contender
    steps: range
    timed: range
    folder: Path

    @property
    def crowded(self) -> bool:
        return self.case.writers + self.case.readers > len(os.sched_getaffinity(0))

    def timed_part(self, steps: Iterator[object]) -> tuple[float, float]:
        """Takes all the steps, and returns the host's clock before and after the timed ones."""
        clock = []
        for count in self.timed.start - self.steps.start, len(self.timed):
            for _ in itertools.islice(steps, count):
                pass
            clock.append(time.monotonic())
        for _ in steps:
            pass
        return clock[0], clock[1]


class Part:
    """One rank's slab of each variable. Every step reuses the arrays, as a simulation does.

    Each overlap of a writer and a reader has a stamp: an element that holds the number of the step.
    It is the last, which a reader that comes too early would miss; if lengths change, the first.
    """

    def __init__(self, case: Case, names: list[str], writes: bool, rank: int, layout: str) -> None:
        self.case, self.names = case, names
        self.box = case.slabs(writes)[rank]
        self.shape = tuple(span.stop - span.start for span in self.box)
        self.data = np.empty(len(names) * math.prod(self.shape))
        self.arrays = [a.reshape(self.shape, order=layout) for a in np.split(self.data, len(names))]
        #: For each rank of the other side, what it shares with this one, as an index into `arrays`.
        self.overlaps = [self._overlap(box) for box in case.slabs(not writes)]
        self.changing = case.pattern is Pattern.CHANGING
        #: Of the steps in turn, if they change: from a third of the array to all of it.
        self.lengths = [
            self.shape[0] - k * 7919 % (2 * self.shape[0] // 3 + 1) for k in range(1009)
        ]
        corners = [[0 if self.changing else s.stop - 1 for s in box] for box in self.overlaps]
        #: As indices into `data`.
        self.stamps = [
            first + int(np.ravel_multi_index(corner, self.shape, order=layout))
            for first in range(0, self.data.size, self.arrays[0].size)
            for corner in corners
        ]

    def length(self, step: int) -> int:
        return self.lengths[step % len(self.lengths)]

    def local_blocks(self) -> list[np.ndarray]:
        return np.split(self.data, self.case.cuts()[1:-1])

    def fill(self, burst: Burst) -> None:
        for array, content in zip(self.arrays, self._contents(burst), strict=True):
            array[...] = content

    def produce(self, steps: range) -> Iterator[tuple[int, list[tuple[str, np.ndarray]]]]:
        """Each step, and its arrays with their names."""
        elements, stamps = self.data.data, self.stamps
        named = list(zip(self.names, self.arrays, strict=True))
        for step in steps:
            for stamp in stamps:
                elements[stamp] = step
            if self.changing:
                yield step, [(self.names[0], self.data[: self.length(step)])]
            else:
                yield step, named

    def consume(self, steps: range, arrivals: Iterator[np.ndarray | None]) -> Iterator[None]:
        """Checks the stamps of each step. An arrival is None if it has filled `arrays`, or else the
        one array that has come."""
        elements, stamps, array = self.data.data, self.stamps, None
        for step, array in zip(steps, arrivals, strict=True):
            if array is not None:
                if self.changing and len(array) != self.length(step):
                    raise ValueError(f"{self.case.name} has a wrong length at step {step}")
                elements = array.ravel().data
            for stamp in stamps:
                if elements[stamp] != step:
                    raise ValueError(f"{self.case.name} has a wrong stamp at step {step}")
            yield
        if array is not None:
            self.data[: array.size] = array.ravel()

    def check(self, burst: Burst) -> None:
        """Every element of the burst's last step."""
        step = burst.steps[-1]
        count = self.length(step) if self.changing else None
        for array, expected in zip(self.arrays, self._contents(burst), strict=True):
            wrong = array[:count] != expected[:count]
            if np.count_nonzero(wrong) != len(self.overlaps) or any(self.data[self.stamps] != step):
                raise ValueError(f"{self.case.name} has wrong data at step {step}")

    def _contents(self, burst: Burst) -> Iterator[np.ndarray]:
        """Elements differ from each other, from those of other bursts, and from every stamp."""
        shape = self.case.shape
        paces = [float(math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        places = [at * pace for at, pace in zip(np.ogrid[self.box], paces, strict=True)]
        for index in range(len(self.names)):
            yield sum(places, burst.steps.start + 0.5 + index * math.prod(shape))

    def _overlap(self, other: Box) -> Box:
        return tuple(
            slice(max(a.start, b.start) - a.start, min(a.stop, b.stop) - a.start)
            for a, b in zip(self.box, other, strict=True)
        )


def through_c_order(part: Part) -> tuple[list[np.ndarray], Iterator[None]]:
    """For a transport that knows only C order: the buffers to receive into, and an iterator to
    advance after each step, which has NumPy change the layout if the reader wants another."""
    if part.arrays[0].flags.c_contiguous:
        return part.arrays, itertools.repeat(None)
    (array,) = part.arrays
    buffer = np.full(part.shape, np.nan)
    return [buffer], (np.copyto(array, buffer) for _ in itertools.count())
