"""The interface of all inputs: each is cut into tasks, which are read one by one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetstage.base.sizes import format_size
from hetstage.errors import MapReduceError

MOST_TASKS = 1 << 24


class Position(NamedTuple):
    """Where a record or a batch starts."""

    source: str
    """The name of the file or of the variable."""
    offset: int | tuple[int, ...]
    """A byte of the file, or an index of the whole array."""

    def __str__(self) -> str:
        unit = "byte" if isinstance(self.offset, int) else "index"
        return f"{unit} {self.offset} of {self.source!r}"


class TaskData(NamedTuple):
    """A task's records. Text is an array of bytes, and has separators."""

    data: NDArray[Any]
    start: Position
    separators: bytes = b""

    def position(self, element: int) -> Position:
        """The position of that element, counted in C order."""
        source, offset = self.start
        if isinstance(offset, int):
            return Position(source, offset + element * self.data.itemsize)
        within = np.unravel_index(element, self.data.shape)
        return Position(source, tuple(int(a + b) for a, b in zip(offset, within, strict=True)))


class InputTasks(ABC):
    """An input as all ranks have agreed to cut it. The cuts do not depend on the ranks."""

    count: int
    task_bytes: int
    #: For each task, the host that has its data, if any has.
    hosts: Sequence[str] = ()

    @abstractmethod
    def start_reading(self, task: int) -> Callable[[], TaskData]:
        """Starts a read, and returns a function that waits for it.

        The data stays valid until two more reads have been started.
        """

    @abstractmethod
    def identify(self, comm: Any) -> dict[str, Any]:
        """A checkpoint's `input` and `changed_ns`. Collective; only rank 0's counts."""

    def close(self) -> None:  # noqa: B027 - not every input has something to close
        pass


class Input(ABC):
    @abstractmethod
    def _cut(self, comm: Any, task_bytes: int | None) -> InputTasks:
        """Collective."""


def choose_task_bytes(wanted: int | None, total_bytes: int) -> int:
    """The task size. By default small enough to balance ranks, and large beside a claim's cost."""
    least = -(-total_bytes // MOST_TASKS)
    if wanted is not None and wanted < least:
        raise MapReduceError(
            f"task_size={wanted} cuts {format_size(total_bytes)} into more than {MOST_TASKS} "
            f"tasks. Make it at least {least}."
        )
    return wanted or max(min(total_bytes // 256, 4 << 20), 64 << 10, least)
