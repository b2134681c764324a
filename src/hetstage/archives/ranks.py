"""The ranks that archive one variable."""

from collections.abc import Callable
from typing import Any, TypeVar

from hetstage.errors import PeerFailed

Value = TypeVar("Value")


class Team:
    def __init__(self, size: int = 1) -> None:
        self.size, self.rank = size, 0
        if size > 1:
            from mpi4py import MPI

            self._comm = MPI.COMM_WORLD
            self.rank = self._comm.rank

    def gather(self, value: Value) -> list[Value]:
        """Of all ranks, for all."""
        return self._comm.allgather(value) if self.size > 1 else [value]

    def together(self, subject: Any, work: Callable[[], None]) -> None:
        """Each rank does its part of the same `subject`. If one raises, all do."""
        error = None
        try:
            work()
        except Exception as caught:
            error = caught
        subjects, errors = zip(*self.gather((subject, error)), strict=True)
        if any(other != subject for other in subjects):
            raise PeerFailed(f"the archiver's ranks were offered different steps: {subjects}.")
        if first := next(filter(None, errors), None):
            raise first
