"""Steps that all ranks of an MPI job take together, without importing MPI."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol


class Communicator(Protocol):
    """The part of mpi4py's `Comm` that is used."""

    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    def allgather(self, value: Any, /) -> list[Any]: ...


class SingleRank:
    """The communicator of a process that does not start MPI."""

    rank, size = 0, 1

    def allgather(self, value: Any, /) -> list[Any]:
        return [value]


@contextmanager
def failing_together(
    comm: Communicator, for_others: Callable[[BaseException], BaseException] = lambda error: error
) -> Iterator[None]:
    """If the block raises on any rank, it raises on all, so that none waits for ever.

    A rank that has failed raises its own error. The others raise `for_others(error)` of the lowest
    such rank, which is pickled.
    """
    try:
        yield
    except BaseException as error:
        comm.allgather(for_others(error))
        raise
    for failure in comm.allgather(None):
        if failure is not None:
            raise failure
