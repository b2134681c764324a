"""What the launcher tells a service about its workflow, and asks of it. Not a public interface."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from hetstage.client.connection import open_client
from hetstage.client.engine_errors import translating


@dataclass(frozen=True)
class TaskPlan:
    name: str
    ranks: int = 1
    after: Sequence[str] = ()
    loop: str = ""  # The tasks of one loop take turns.
    restarts: bool = False  # A job that fails may be rewound, to be restarted or given up.
    seat_group: str = ""  # Tasks that have this in common share a few seats, and queue for them.


@dataclass(frozen=True)
class WriterPlan:
    task: str
    ranks: Sequence[int] = ()  # Empty for all.


@dataclass(frozen=True)
class ReaderPlan:
    task: str
    every: int = 1
    window: int = 0  # 0 if not set: then gets release nothing.
    latest: bool = False
    ranks: Sequence[int] = ()  # Empty for all.
    queue: int = 4
    drop: bool = False
    share: str = ""  # Each step goes to one of the readers that have this in common.


@dataclass(frozen=True)
class VariablePlan:
    name: str
    writers: Sequence[WriterPlan] = ()
    readers: Sequence[ReaderPlan] = ()
    queue: int = 4  # How many steps stay if there are no readers.
    keep_all: bool = False
    policy: str | None = None
    external: bool = False
    keep_last: int = 0  # So many of the newest complete steps stay when released.


@dataclass(frozen=True)
class FileReaderPlan:
    plan: ReaderPlan
    newest: bool = False  # It never runs beside a writer, and sees what a disk would show.
    keeps: bool = False  # It releases no file before it ends.
    datasets: Sequence[str] = ()  # The variables `FILE/PATH` that its `reads` name.


@dataclass(frozen=True)
class FilePlan:
    """The files that one pattern matches."""

    name: str
    glob: str  # For a file's absolute path if it starts with a slash; else for its own name.
    root: str  # Ends with a slash. A file below it is named by its path from there.
    writers: Sequence[str] = ()
    readers: Sequence[FileReaderPlan] = ()
    queue: int = 4  # How many files stay if there are no readers.
    keep_all: bool = False
    leaves_files: bool = False  # Each is also on disk.
    needs_disk: bool = False  # A version can be read only until the next is begun.
    ready_at_end: bool = False  # Opens wait for the end of the writer's job.


class Control:
    """A connection that speaks for the launcher."""

    def __init__(self, address: str, seconds: float = 10, is_brief: bool = False) -> None:
        """With `is_brief`, calls fail when a persistent service dies, and do not wait for a
        restart.
        """
        self._client = open_client(address, seconds, {}, is_brief=is_brief)

    def declare(
        self,
        tasks: Sequence[TaskPlan],
        variables: Sequence[VariablePlan],
        trace: str = "",
        epoch: float = 0,
        finished: Sequence[str] | None = None,
        iterations: Sequence[int] = (),
        files: Sequence[FilePlan] = (),
    ) -> None:
        """Once, before any task starts.

        On a persistent service, the run has its own `trace` file, whose time 0 is `epoch` seconds
        after 1970 began. It is suspended if this connection ends before all its tasks have ended
        well. With `finished`, such a run goes on, and the other tasks are rewound; `iterations`
        are those that each has finished.
        """
        plans = {"tasks": list(map(asdict, tasks)), "variables": list(map(asdict, variables))}
        _ask(
            self._client.declare,
            **plans,
            trace=os.fsencode(trace),
            epoch=epoch,
            finished=finished,
            iterations=iterations,
            files=list(map(asdict, files)),
        )

    def task_started(self, name: str, last: bool = True, iteration: int = 0) -> None:
        """Call it before each job; `last` unless iterations follow. From now its queues apply."""
        _ask(self._client.task_started, task=name, last=last, iteration=iteration)

    def task_paused(self, name: str, failed: bool, gives_up: bool = False) -> None:
        """Its job has ended, and another follows: a restart if `failed`, else an iteration.

        With `gives_up`, none follows the failed job. Report its ranks as having ended well, and
        its streams end at their last complete steps.
        """
        _ask(self._client.task_paused, task=name, failed=failed, gives_up=gives_up)

    def rank_ended(self, task: str, rank: int, failure: str = "") -> None:
        """`failure` is such as "exited with status 3". Only the first call for a rank counts."""
        _ask(self._client.rank_ended, task=task, rank=rank, failure=failure)

    def status(
        self, stats_only: bool = False, details: bool = False, steps_of: str | None = None
    ) -> dict[str, Any]:
        """Its `stats`, `servers`, `runs`, `variables`, `tasks`, `waits`, `warnings`, `deadlock`."""
        status: dict[str, Any] = _ask(
            self._client.inspect, stats_only=stats_only, details=details, steps_of=steps_of
        )
        return status

    def file_watchers(self) -> int:
        """How many processes are keeping placeholders for the run's files."""
        count: int = _ask(self._client.watch_files, count_only=True)["watchers"]
        return count

    def review_files(self) -> dict[str, Any]:
        """The `entries` of files that nobody has read, and the `faults` of those that were."""
        review: dict[str, Any] = _ask(self._client.review_files)
        return review

    def close(self) -> None:
        self._client.close("")


def _ask(request: Callable[..., Any], **members: Any) -> Any:
    with translating("staging"):
        return request(**members)
