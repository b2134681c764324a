"""What starts and stops when, and what failed first. There is no process, file or clock here."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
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
    ensemble: str | None = None
    #: How many jobs of its ensemble may fail for good without ending the run.
    max_failures: int = 0
    #: The jobs of `after` without whose success it is not started. Others need only have ended.
    needs: tuple[str, ...] = ()
    #: A job that must have started before it does.
    starts_with: str | None = None
    #: The jobs of one seat group that have `at_once` share so many seats.
    seat_group: str = ""
    at_once: int = 0

    @property
    def is_rewound(self) -> bool:
        """Whether the run may survive its failure, so that its half steps must be undone."""
        return self.restarts > 0 or self.max_failures > 0


@dataclass(frozen=True)
class Failure:
    #: What the rank or job did: "exited with status 3".
    text: str
    rank: int | None = None
    #: It is a consequence of another failure, of a peer or of the server.
    is_echo: bool = False
    #: Whatever else the job has said is a consequence of it.
    is_root: bool = False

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
    #: Which of its group's seats it has run in.
    seat: int = 0
    #: It has failed for good within `max_failures`.
    is_tolerated: bool = False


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
    #: The run goes on without it: its failure is tolerated, or it `needs` such a job.
    is_given_up: bool = False
    #: Which of its ensemble's tolerated failures its own is, from 1.
    failure_number: int = 0
    # These are of the latest attempt.
    failure: Failure | None = None
    stop_at: float | None = None
    is_stopping: bool = False
    ranks_done: set[int] = field(default_factory=set)

    @property
    def is_over(self) -> bool:
        """Whether no job of it is to come, not even in a resumed run."""
        return self.state == "done" or (self.is_given_up and self.state != "running")

    @property
    def seat(self) -> int:
        return self.attempts[-1].seat if self.attempts else 0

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
    verb: Literal["start", "stop", "cancel", "skip"]
    job: Job


class _Queue:
    """The jobs of a seat group that are ready, in the workflow's order, and its free seats."""

    def __init__(self, seats: int) -> None:
        self.ready: list[tuple[int, str]] = []
        self._free = list(range(seats)) if seats else None

    def take(self) -> Iterator[tuple[str, int]]:
        """Yields each job that can start, with its seat."""
        while self.ready and self._free != []:
            yield heapq.heappop(self.ready)[1], heapq.heappop(self._free) if self._free else 0

    def give_back(self, seat: int) -> None:
        if self._free is not None:
            heapq.heappush(self._free, seat)


class Supervisor:
    """Takes events and returns actions. Times are seconds on any one clock.

    No event costs more with more waiting jobs: each is looked at only when what it awaits changes.
    """

    def __init__(self, jobs: Iterable[Job]) -> None:
        self.records = {job.name: JobRecord(job) for job in jobs}
        self.cause: StopCause | None = None
        self.running: dict[str, JobRecord] = {}
        #: By ensemble, the failures that count against `max_failures`.
        self.tolerated: Counter[str | None] = Counter()
        self._waiting = dict(self.records)
        self._positions = {name: number for number, name in enumerate(self.records)}
        #: Waiting jobs, each with the rest of its `_obstacles`: to look at, and by what they await.
        self._to_check = deque((r, self._obstacles(r)) for r in self.records.values())
        self._blocked: dict[str, list[tuple[JobRecord, Iterator[str]]]] = defaultdict(list)
        self._queues: dict[tuple[str, int], _Queue] = {}
        self._restarts: list[JobRecord] = []
        self._is_confirmed = False
        self._spares_archivers = True

    @property
    def is_finished(self) -> bool:
        return not self._waiting and not self.running

    def restore(self, name: str, attempts: list[Attempt]) -> None:
        """Restores the attempts that an earlier launcher has made."""
        record = self.records[name]
        record.attempts = attempts
        record.iteration = max((a.iteration + 1 for a in attempts if a.state == "done"), default=0)
        if record.iteration >= record.job.iterations:
            self._set_state(record, "done")
        elif attempts and attempts[-1].is_tolerated:
            record.failure, record.is_given_up = attempts[-1].failure, True
            self.tolerated[record.job.ensemble] += 1
            self._set_state(record, "failed")

    def survives_failure(self, name: str) -> bool:
        """Whether the run would go on if the job's running attempt failed."""
        record = self.records[name]
        has_allowance = self.tolerated[record.job.ensemble] < record.job.max_failures
        return self.cause is None and (record.has_restarts or record.is_given_up or has_allowance)

    def decide(self, now: float) -> list[Action]:
        """The actions that are due. Each is returned once, and taken as done."""
        return [*self._stops(now), *self._cancellations(), *self._skips(), *self._starts(now)]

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
        state: State = record.state
        if state == "done":
            state = "done" if record.is_last_iteration else "waiting"
            record.iteration, record.restarts_used = record.iteration + 1, 0
            self._to_check.append((record, self._obstacles(record)))
        elif record.failure and record.has_restarts and not self.cause:
            record.restarts_used += 1
            if record.failure.is_echo:  # The original failure may still be reported.
                record.not_before = now + GRACE_SECONDS
            self._restarts.append(record)  # It keeps its seat.
            return self._set_state(record, "waiting")
        elif record.is_given_up and self.cause:  # It may be a victim, so a resumed run repeats it.
            record.is_given_up = False
            self.tolerated[record.job.ensemble] -= 1
        attempt.is_tolerated = record.is_given_up
        self._queue_of(record.job).give_back(attempt.seat)
        self._set_state(record, state)

    def interrupted(self, signal_name: str, now: float) -> None:
        """The first interruption spares the archivers; a second does not."""
        is_repeated = all(r.is_stopping or r.job.is_archiver for r in self.running.values())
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

    def _stops(self, now: float) -> Iterator[Action]:
        for record in self.running.values():
            if record.is_stopping:
                continue
            timeout = record.job.timeout
            if timeout and now >= record.attempts[-1].started + timeout:
                self._fail(record, Failure(f"ran past its timeout of {timeout:g} s"), now)
                record.stop_at = now
            if record.stop_at is not None and now >= record.stop_at:
                record.is_stopping = True
                yield Action("stop", record.job)

    def _cancellations(self) -> Iterator[Action]:
        for record in list(self._waiting.values()) if self.cause else ():
            job, has_run = record.job, bool(record.attempts)
            has_steps = job.starts_with and self.records[job.starts_with].attempts
            if not (job.is_archiver and has_steps and self._spares_archivers):
                state: State = "stopped" if has_run else "not started"
                self._set_state(record, "failed" if record.failure else state)
                yield Action("cancel", job)

    def _skips(self) -> Iterator[Action]:
        """Queues the jobs that have become ready, but for those that lack what they need."""
        while self._to_check:
            record, obstacles = self._to_check.popleft()
            job = record.job
            if record.state != "waiting":
                continue
            if awaited := next(obstacles, None):
                self._blocked[awaited].append((record, obstacles))
            elif any(self.records[name].is_given_up for name in job.needs):
                record.is_given_up = True
                self._set_state(record, "not started")
                yield Action("skip", job)
            else:
                heapq.heappush(self._queue_of(job).ready, (self._positions[job.name], job.name))

    def _starts(self, now: float) -> Iterator[Action]:
        due = [(r.job.name, r.seat) for r in self._restarts if now >= r.not_before]
        self._restarts = [r for r in self._restarts if now < r.not_before]
        due += [start for queue in self._queues.values() for start in queue.take()]
        for name, seat in sorted(due, key=lambda start: self._positions[start[0]]):
            if (record := self.records[name]).state != "waiting":
                continue
            last = record.attempts[-1] if record.attempts else None
            number = last.number + 1 if last and last.iteration == record.iteration else 0
            record.attempts.append(Attempt(record.iteration, number, now, seat=seat))
            record.failure, record.stop_at = None, None
            record.is_stopping, record.ranks_done = False, set()
            self._set_state(record, "running")
            yield Action("start", record.job)

    def _obstacles(self, record: JobRecord) -> Iterator[str]:
        """Yields a job that this one must wait for, again and again until there is none."""
        job, records = record.job, self.records
        for name in job.after:
            while not records[name].is_over:
                yield name
        due = record.iteration + (not job.leads)
        for name in job.follows:
            while not (records[name].is_over or records[name].iteration >= due):
                yield name
        for name in filter(None, [job.starts_with]):
            while not (records[name].is_over or records[name].attempts):
                yield name

    def _queue_of(self, job: Job) -> _Queue:
        if (key := (job.seat_group, job.at_once)) not in self._queues:
            self._queues[key] = _Queue(job.at_once)
        return self._queues[key]

    def _set_state(self, record: JobRecord, state: State) -> None:
        name, record.state = record.job.name, state
        for group, its_state in (self._waiting, "waiting"), (self.running, "running"):
            group.pop(name, None)
            if state == its_state:
                group[name] = record
        self._to_check += self._blocked.pop(name, ())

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
        if self.survives_failure(record.job.name):
            if not (record.has_restarts or record.is_given_up):
                record.is_given_up = True
                self.tolerated[record.job.ensemble] += 1
                record.failure_number = self.tolerated[record.job.ensemble]
            return
        if self.cause is None or (self._cause_is_open() and not failure.is_echo):
            self.cause = StopCause("task", task=record.job.name)
        # A reader that fails because of its writer does not shorten the other readers' grace.
        others = [r for r in self.running.values() if r.stop_at is None and not r.job.is_archiver]
        readers = self._downstream(record.job.name) if others else set()
        for other in others:
            is_reader = other.job.name in readers or failure.is_echo
            other.stop_at = now + (READER_GRACE_SECONDS if is_reader else GRACE_SECONDS)

    def _downstream(self, name: str) -> set[str]:
        found = {name}
        while more := {
            other
            for other, record in self.records.items()
            if other not in found and not record.job.sources.isdisjoint(found)
        }:
            found |= more
        return found - {name}

    def _stop_all(self, deadline: float, archivers: bool) -> None:
        self._spares_archivers = self._spares_archivers and not archivers
        for record in self.running.values():
            if archivers or not record.job.is_archiver:
                self._stop_by(record, deadline)

    @staticmethod
    def _stop_by(record: JobRecord, deadline: float) -> None:
        record.stop_at = deadline if record.stop_at is None else min(record.stop_at, deadline)
