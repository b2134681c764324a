"""What starts and stops when, and what failed first. There is no process, file or clock here."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

#: After a failure, for the tasks that read from the failed one to finish what is staged.
READER_GRACE_SECONDS = 5.0
#: After a failure, for every other rank, so that those failing too can say why.
GRACE_SECONDS = 1.0

State = Literal["waiting", "running", "done", "failed", "stopped", "not started"]


@dataclass(frozen=True)
class Job:
    """The schedule of one task, which is launched once for each iteration and for each restart."""

    name: str
    ranks: int = 1
    after: tuple[str, ...] = ()
    #: The jobs whose data it reads.
    sources: frozenset[str] = frozenset()
    timeout: float | None = None
    #: An archiver is left to finish when the run fails or is interrupted.
    is_archiver: bool = False
    #: For each iteration.
    restarts: int = 0
    #: Which copy it is, and of how many.
    copy: tuple[int, int] = (0, 1)
    loop: str | None = None
    iterations: int = 1
    #: In a loop, the jobs before it. If it `leads`, those that end the previous iteration.
    follows: tuple[str, ...] = ()
    leads: bool = False


@dataclass(frozen=True)
class Failure:
    #: What the rank or job did: "exited with status 3".
    text: str
    rank: int | None = None
    #: It is a consequence of another failure, of a peer or of the server.
    is_echo: bool = False

    def explains_more_than(self, other: "Failure") -> bool:
        return (self.rank is None, self.is_echo) < (other.rank is None, other.is_echo)


@dataclass
class Attempt:
    """One launch of a job."""

    iteration: int
    #: Counts from 0 in each iteration.
    number: int
    started: float
    state: State = "running"
    ended: float | None = None
    failure: Failure | None = None


@dataclass
class JobRecord:
    job: Job
    #: A task is "waiting" between its attempts too.
    state: State = "waiting"
    attempts: list[Attempt] = field(default_factory=list)
    #: How many iterations have ended well.
    iteration: int = 0
    restarts_used: int = 0
    not_before: float = 0.0
    # These are of the latest attempt.
    failure: Failure | None = None
    stop_at: float | None = None
    is_stopping: bool = False
    ranks_done: set[int] = field(default_factory=set)

    @property
    def is_last_iteration(self) -> bool:
        return self.iteration >= self.job.iterations - 1

    @property
    def has_restarts(self) -> bool:
        return self.restarts_used < self.job.restarts


@dataclass(frozen=True)
class StopCause:
    """Why a run ends early."""

    kind: Literal["task", "server", "deadlock", "interrupt", "files"]
    task: str | None = None
    lines: tuple[str, ...] = ()


@dataclass(frozen=True)
class Action:
    verb: Literal["start", "stop", "cancel"]
    job: Job


class Supervisor:
    """Takes events and returns actions. Times are seconds on any one clock."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self.records = {job.name: JobRecord(job) for job in jobs}
        self.cause: StopCause | None = None
        self._is_confirmed = False

    @property
    def is_finished(self) -> bool:
        return not self._in_state("waiting") and not self._in_state("running")

    def restore(self, name: str, attempts: list[Attempt]) -> None:
        """Restores the attempts that an earlier launcher has made."""
        record = self.records[name]
        record.attempts = attempts
        record.iteration = max((a.iteration + 1 for a in attempts if a.state == "done"), default=0)
        if record.iteration >= record.job.iterations:
            record.state = "done"

    def will_restart(self, name: str) -> bool:
        """Whether a failure of its running attempt would be retried.

        None is once the run is ending.
        """
        return self.cause is None and self.records[name].has_restarts

    def decide(self, now: float) -> list[Action]:
        """The actions that are due. Each is returned once, and taken as done."""
        actions = []
        for record in self._in_state("running"):
            if record.is_stopping:
                continue
            timeout = record.job.timeout
            if timeout and now >= record.attempts[-1].started + timeout:
                self._fail(record, Failure(f"ran past its timeout of {timeout:g} s"), now)
                record.stop_at = now
            if record.stop_at is not None and now >= record.stop_at:
                record.is_stopping = True
                actions.append(Action("stop", record.job))
        for record in self._in_state("waiting"):
            if self.cause:
                has_run = bool(record.attempts)
                record.state = (
                    "failed" if record.failure else "stopped" if has_run else "not started"
                )
                actions.append(Action("cancel", record.job))
            elif now >= record.not_before and self._is_ready(record):
                self._start(record, now)
                actions.append(Action("start", record.job))
        return actions

    def rank_ended(self, job: str, rank: int, failure: Failure | None, now: float) -> None:
        record = self.records[job]
        if failure is None:
            record.ranks_done.add(rank)
        elif not record.is_stopping:
            self._fail(record, failure, now)

    def job_ended(self, job: str, failure: Failure | None, now: float) -> None:
        """Its last process has gone. `failure` is that of the job as a whole.

        The task is then "waiting" if another job of it is to follow.
        """
        record = self.records[job]
        is_complete = len(record.ranks_done) == record.job.ranks
        if not record.is_stopping and (failure or not is_complete):
            self._fail(record, failure or Failure("ended without running all its ranks"), now)
        record.state = "failed" if record.failure else "done" if is_complete else "stopped"
        attempt = record.attempts[-1]
        attempt.state, attempt.ended, attempt.failure = record.state, now, record.failure
        if record.state == "done":
            record.state = "done" if record.is_last_iteration else "waiting"
            record.iteration, record.restarts_used = record.iteration + 1, 0
        elif record.failure and self.will_restart(job):
            record.state = "waiting"
            record.restarts_used += 1
            # The original failure may still be reported, and end the run.
            if record.failure.is_echo:
                record.not_before = now + GRACE_SECONDS

    def interrupted(self, signal_name: str, now: float) -> None:
        """The first interruption spares the archivers; a second does not."""
        is_repeated = all(r.is_stopping or r.job.is_archiver for r in self._in_state("running"))
        self._stop_all(now, archivers=is_repeated and self.cause is not None)
        self.cause = self.cause or StopCause("interrupt", lines=(signal_name,))

    def deadlocked(self, cycle: Iterable[str], now: float) -> None:
        if not self.cause:
            self.cause = StopCause("deadlock", lines=tuple(cycle))
            self._stop_all(now, archivers=False)

    def server_failed(self, text: str, now: float, is_confirmed: bool = False) -> None:
        """A failure that the server's guard has confirmed replaces one that its peers have
        reported.
        """
        is_unconfirmed = self.cause and self.cause.kind == "server" and not self._is_confirmed
        if self._cause_is_open() or (is_unconfirmed and is_confirmed):
            self.cause = StopCause("server", lines=(text,))
            self._is_confirmed = is_confirmed
        self._stop_all(now + GRACE_SECONDS, archivers=True)

    def _in_state(self, state: State) -> list[JobRecord]:
        return [record for record in self.records.values() if record.state == state]

    def _is_ready(self, record: JobRecord) -> bool:
        job, records = record.job, self.records
        due = record.iteration + (not job.leads)
        return all(records[name].state == "done" for name in job.after) and all(
            records[name].iteration >= due for name in job.follows
        )

    @staticmethod
    def _start(record: JobRecord, now: float) -> None:
        last = record.attempts[-1] if record.attempts else None
        number = last.number + 1 if last and last.iteration == record.iteration else 0
        record.attempts.append(Attempt(record.iteration, number, now))
        record.state, record.failure, record.stop_at = "running", None, None
        record.is_stopping, record.ranks_done = False, set()

    def _cause_is_open(self) -> bool:
        """Whether there is no cause yet, or only a secondary failure that was reported first."""
        if self.cause is None or self.cause.task is None:
            return self.cause is None
        failure = self.records[self.cause.task].failure
        return failure is not None and failure.is_echo

    def _fail(self, record: JobRecord, failure: Failure, now: float) -> None:
        if not record.failure or failure.explains_more_than(record.failure):
            record.failure = failure
        failure = record.failure
        self._stop_by(record, now + GRACE_SECONDS)
        if self.will_restart(record.job.name):
            return
        if self.cause is None or (self._cause_is_open() and not failure.is_echo):
            self.cause = StopCause("task", task=record.job.name)
        # A reader that fails because of its writer does not shorten the other readers' grace.
        others = [
            r for r in self._in_state("running") if r.stop_at is None and not r.job.is_archiver
        ]
        readers = self._downstream(record.job.name) if others else set()
        for other in others:
            is_reader = other.job.name in readers or failure.is_echo
            other.stop_at = now + (READER_GRACE_SECONDS if is_reader else GRACE_SECONDS)

    def _downstream(self, name: str) -> set[str]:
        found = {name}
        while more := {
            other
            for other, record in self.records.items()
            if other not in found and record.job.sources & found
        }:
            found |= more
        return found - {name}

    def _stop_all(self, deadline: float, archivers: bool) -> None:
        for record in self._in_state("running"):
            if archivers or not record.job.is_archiver:
                self._stop_by(record, deadline)

    @staticmethod
    def _stop_by(record: JobRecord, deadline: float) -> None:
        record.stop_at = deadline if record.stop_at is None else min(record.stop_at, deadline)
