"""A buffer that mixes the samples of a stream, and repeats them while the stream is slow."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import numpy as np

Sample = TypeVar("Sample")


class Reservoir(Generic[Sample]):
    """Samples are drawn at random. A new one replaces only one that has been drawn, so a stream
    that is faster than its consumer is held back and loses nothing."""

    def __init__(self, capacity: int, min_fill: int, random: np.random.Generator) -> None:
        self._capacity, self._min_fill, self._random = capacity, min_fill, random
        self._unseen: list[Sample] = []
        self._seen: list[Sample] = []

    def __len__(self) -> int:
        return len(self._unseen) + len(self._seen)

    def draws(self, take: Callable[[bool], Sample | None]) -> Iterator[Sample]:
        """`take(wait)` returns a new sample, or None if there is none yet, or raises EOFError at
        the stream's end. What the reservoir then holds is drawn once more, and removed."""
        try:
            while True:
                self._fill(take)
                self._seen.append(self._remove_any())
                yield self._seen[-1]
        except EOFError:
            while self:
                yield self._remove_any()

    def _fill(self, take: Callable[[bool], Sample | None]) -> None:
        while len(self._unseen) < self._capacity:
            if (sample := take(len(self) < self._min_fill)) is None:
                return
            if len(self) == self._capacity:
                self._remove(self._seen)
            self._unseen.append(sample)

    def _remove_any(self) -> Sample:
        is_seen = self._random.integers(len(self)) < len(self._seen)
        return self._remove(self._seen if is_seen else self._unseen)

    def _remove(self, samples: list[Sample]) -> Sample:
        index = self._random.integers(len(samples))
        samples[index], samples[-1] = samples[-1], samples[index]
        return samples.pop()
