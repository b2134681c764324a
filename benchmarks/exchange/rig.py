"""Keeps each contender's job alive and asleep, so that they can take turns without a restart."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any

from benchmarks.exchange.burst import Burst
from benchmarks.exchange.cases import Case, Pattern
from benchmarks.exchange.contenders import Contender
from benchmarks.exchange.programs import ROOT, Programs

#: A job that has not answered or ended after so long is taken to hang.
LIMIT_SECONDS = 120


class JobFailed(RuntimeError):
    pass


@dataclass(frozen=True)
class Rank:
    connection: Connection
    pid: int


class Job:
    """The writers and readers of one case, through one contender, from Python or from C."""

    def __init__(self, stack: ExitStack, programs: Programs, case: Case, contender: Contender):
        """Starts it, for as long as the `stack` lasts. `connect` waits until it is ready."""
        self.case, self.contender = case, contender
        self.writers: list[Rank] = []
        self.readers: list[Rank] = []
        self._next_step = 0
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="exchange-")))
        address = self._folder / "driver"
        self._listener = socket.create_server(str(address), family=socket.AF_UNIX)
        self._connections: list[Connection] = []
        #: Reads as ended once the job's processes, which hold the other end, have.
        self._ended, alive = Pipe(duplex=False)
        cores = sorted(os.sched_getaffinity(0))[: case.cores]
        with alive, (self._folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                programs.command(case, contender, address),
                cwd=ROOT,
                env=programs.environment(contender),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[alive.fileno()],
                preexec_fn=lambda: os.sched_setaffinity(0, cores),
            )
        stack.push(self._end)

    def connect(self, library: str) -> None:
        for _ in range(self.case.writers + self.case.readers):
            self._await([self._listener])
            self._connections.append(Connection(self._listener.accept()[0].detach()))
            self._connections[-1].send((self.case, self.contender, library))
        for connection in self._connections:
            writes, pid = self._answer(connection)
            (self.writers if writes else self.readers).append(Rank(connection, pid))

    def step_seconds(
        self, timed_steps: int, early: Sequence[Rank] = (), pause: Callable[[], None] = lambda: None
    ) -> float:
        """Runs one burst, in which the `early` ranks start before the `pause`, and the rest after.

        Returns the mean time of the timed steps, until the last reader has them. The mean, because
        steps leave a queue in bunches, which a median would flatter.
        """
        burst, ranks = self._next_burst(timed_steps), [*self.writers, *self.readers]
        self._ask(ranks, "prepare", burst)
        if self.case.pattern is Pattern.READ_ONLY:
            self._ask(self.writers, "run", burst)
            clocks = self._ask(self.readers, "run", burst)
        else:
            self._tell(early, "run", burst)
            pause()
            self._tell([rank for rank in ranks if rank not in early], "run", burst)
            clocks = [self._answer(rank.connection) for rank in ranks][len(self.writers) :]
        self._ask(ranks, "check", burst)
        starts, ends = zip(*clocks, strict=True)
        return (max(ends) - max(starts)) / len(burst.timed)

    def _next_burst(self, timed_steps: int) -> Burst:
        after = self.contender.queue + 1
        before = max(after, timed_steps // 8)
        if self.case.pattern is Pattern.READ_ONLY:
            before, timed_steps, after = 0, 1, 0
        timed = range(self._next_step + before, self._next_step + before + timed_steps)
        steps = range(self._next_step, timed.stop + after)
        self._next_step = steps.stop
        return Burst(self.case, self.contender, steps, timed, self._folder)

    def _tell(self, ranks: Sequence[Rank], method: str, burst: Burst) -> None:
        for rank in ranks:
            with suppress(ConnectionError):  # The wait for its answer says why it has gone.
                rank.connection.send((method, burst))

    def _ask(self, ranks: Sequence[Rank], method: str, burst: Burst) -> list[Any]:
        self._tell(ranks, method, burst)
        return [self._answer(rank.connection) for rank in ranks]

    def _answer(self, connection: Connection) -> Any:
        self._await([connection])
        try:
            return connection.recv()
        except (EOFError, ConnectionError):
            wait([self._ended], 10)  # For its last words.
            raise self._failure() from None

    def _await(self, sources: list[Any]) -> None:
        if wait([*sources, self._ended], LIMIT_SECONDS) != sources:
            raise self._failure()

    def _failure(self) -> JobFailed:
        self.process.terminate()  # Or its other ranks might spin beside the next contender.
        output = (self._folder / "log").read_text()
        return JobFailed(f"{self.case.name}, {self.contender.name}: failed or hung.\n{output}")

    def dismiss(self) -> None:
        for connection in self._connections:
            with suppress(OSError), connection:
                connection.send(None)

    def _end(self, error: type[BaseException] | None, *_: object) -> None:
        self.dismiss()
        if error or not wait([self._ended], LIMIT_SECONDS):
            self.process.terminate()
        self._listener.close()
        self._ended.close()
        # A peer's data has been checked by now, so its figures hold even if it ends badly.
        if self.process.wait() and not error and not self.contender.is_peer:
            raise self._failure()


@contextmanager
def start(
    programs: Programs, case: Case, contenders: Sequence[Contender], language: str
) -> Iterator[list[Job]]:
    """A job for each contender. They start and end side by side."""
    with ExitStack() as stack:
        jobs = [Job(stack, programs, case, contender) for contender in contenders]
        for job in jobs:
            job.connect(str(programs.library(job.contender)) if language == "C" else "")
        yield jobs
        for job in jobs:
            job.dismiss()
