"""The loop of a run, between the supervisor, the processes and the staging servers."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from hetstage.errors import ServiceUnavailable, WorkflowError
from hetstage.service.control import Control
from hetstage.workflow.logs import TaskLog
from hetstage.workflow.naming import namer_failure
from hetstage.workflow.plan import task_program, task_request
from hetstage.workflow.processes import Event, JobEnded, Launch, Processes, RankEnded
from hetstage.workflow.progress import Entry, Journal
from hetstage.workflow.staging import ServerGroup
from hetstage.workflow.stalls import DeadlockWatch, StallWatch
from hetstage.workflow.starters import choose_starter
from hetstage.workflow.summary import RunState, Summary
from hetstage.workflow.supervisor import Action, Failure, Job, Record
from hetstage.workflow.values import NAMER_NAME, SERVER_NAME

_POLL_SECONDS = 0.2
#: The status of thousands of ranks or variables is large, and takes at most this share of the time.
_POLLING_SHARE = 0.02
#: The summary of a long loop is large, and saving it takes at most this share of the time.
_SAVING_SHARE = 0.05

#: Gets a task's name and a line of its output.
Echo = Callable[[str, str], None]


class Observer(Protocol):
    def update(self, summary: Summary) -> None:
        """Called whenever a task starts or ends, and a few times a second."""

    def warn(self, text: str) -> None: ...


class Servers(Protocol):
    address: str

    def explain(self, error: ServiceUnavailable) -> str:
        """What follows "the staging server" in a report."""


class Conductor:
    """A run with a `journal` can be resumed."""

    def __init__(
        self,
        state: RunState,
        servers: Servers,
        control: Control,
        processes: Processes,
        journal: Journal | None,
        observer: Observer,
        echo: Echo | None,
    ) -> None:
        self._state = state
        self._supervisor = state.supervisor
        self._plan = state.plan
        self._servers = servers
        self._control = control
        self._processes = processes
        self._journal = journal
        self._observer = observer
        self._echo = echo
        self._stalls = StallWatch()
        self._deadlocks = DeadlockWatch()
        self._warned: set[str] = set()
        self._has_server = True
        self._has_checked_server = False
        #: For each job, the rank whose success the server has not been told of.
        self._withheld: dict[str, int] = {}
        self._origin = time.monotonic() - max([time.time() - state.epoch, *state.resumed])

    def run(self, signals: list[str], stop: threading.Event | None = None) -> Summary:
        next_poll, next_save, is_saved = 0.0, 0.0, True
        while not self._supervisor.is_finished:
            if stop and stop.is_set():
                stop.clear()
                signals.append("its caller")
            while signals:
                self._supervisor.interrupted(signals.pop(0), self._now())
            actions = self._supervisor.decide(self._now())
            for action in actions:
                self._act(action)
            is_saved = is_saved and not actions
            if actions or self._now() >= next_poll:
                next_poll = self._now() + max(_POLL_SECONDS, self._poll() / _POLLING_SHARE)
            if not is_saved and (began := self._now()) >= next_save:
                self._save()
                is_saved, next_save = True, began + (self._now() - began) / _SAVING_SHARE
            self._has_checked_server = False
            # Signals and time-outs are looked for that often, however rare the polls are.
            pause = 0 if actions else min(max(0, next_poll - self._now()), _POLL_SECONDS)
            for event in self._processes.events(pause):
                self._handle(event)
                if isinstance(event, JobEnded):
                    next_poll, is_saved = 0.0, False
        self._poll()
        for log in self._state.logs.values():
            if log.error:
                self._warn(f"{log.path} is incomplete: {log.error.strerror}.")
        return self._save()

    def _now(self) -> float:
        return time.monotonic() - self._origin

    def _save(self) -> Summary:
        summary = self._state.summary(self._now())
        try:
            self._state.save(summary)
        except OSError as error:
            self._warn(f"{self._state.folder.summary} could not be written: {error.strerror}.")
        return summary

    def _note(self, record: Record) -> None:
        try:
            if self._journal:
                self._journal.note(Entry(task=record.job.name, job=record.attempts[-1]))
        except OSError as error:
            cause = f"{self._state.folder.progress} could not be written: {error.strerror}"
            self._warn(f"{cause}. Until it can, a resumed run would repeat finished jobs.")

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._state.warnings.append(text)
            self._observer.warn(text)

    def _act(self, action: Action) -> None:
        record = self._supervisor.records[action.job.name]
        if action.verb == "start":
            self._start(record)
        elif action.verb == "stop":
            self._processes.stop(action.job.name)
            if not self._has_server:  # If a host is silent, each job takes its time to end.
                self._processes.stop(SERVER_NAME)
        else:
            self._give_up(record)

    def _start(self, record: Record) -> None:
        job, attempt, placement = record.job, record.attempts[-1], self._plan.placement
        task = self._plan.tasks[job.name].at(attempt.iteration)
        if record.restarts_used:
            self._warn(self._state.restart_text(record))
        log = self._open_log(record)
        env = {
            "HETSTAGE_ADDRESS": self._servers.address,
            "HETSTAGE_RUN_DIR": str(self._state.folder.path),
            "HETSTAGE_TASK": job.name,
            "HETSTAGE_RANKS": str(job.ranks),
            "HETSTAGE_COPY": str(job.copy[0]),
            "HETSTAGE_COPIES": str(job.copy[1]),
            "HETSTAGE_ITERATION": str(attempt.iteration),
            "HETSTAGE_ATTEMPT": str(attempt.number),
        }
        if task.threads:
            env["OMP_NUM_THREADS"] = str(task.threads)
        self._note(record)
        self._tell(
            lambda: self._control.task_started(job.name, record.is_last_iteration, record.iteration)
        )
        try:
            program = task_program(task, self._state.workflow)
            request = task_request(job.name, task, placement)
            starter = choose_starter(request, program, placement.allocation)
            gpus = []
            if task.gpus and not starter.is_srun:  # Slurm hands out its own.
                gpus = [",".join(seat.gpus) for seat in placement.seats[job.name]]
            self._processes.start(job.name, Launch(program, request.hosts, starter, env, log, gpus))
        except (WorkflowError, OSError) as error:
            self._handle(JobEnded(job.name, Failure(f"could not be started: {error}")))

    def _open_log(self, record: Record) -> TaskLog:
        job, attempt, state = record.job, record.attempts[-1], self._state
        echo = partial(self._echo, job.name) if self._echo else None
        starter = "srun" if self._plan.placement.allocation.uses_srun else "mpiexec"
        log = TaskLog(state.folder.log(job.name), job.ranks, echo, starter)
        if earlier := state.logs.get(job.name):
            log.error = earlier.error
        counts = [f"iteration {attempt.iteration}"] if job.loop else []
        counts += [f"attempt {attempt.number}"] if attempt.number else []
        if counts:
            log.head(", ".join(counts))
        state.logs[job.name] = log
        return log

    def _handle(self, event: Event) -> None:
        if event.job == SERVER_NAME:
            self._handle_server(event)
            return
        if event.job == NAMER_NAME:
            self._check_server()  # Its death would be the true cause.
            self._supervisor.server_failed(namer_failure(event, self._state.folder), self._now())
            return
        if event.failure and not self._has_checked_server:
            self._has_checked_server = True  # Once for all the ranks that fail together.
            self._check_server()  # Its death would be the true cause.
        record = self._supervisor.records[event.job]
        if isinstance(event, JobEnded):
            self._supervisor.job_ended(event.job, event.failure, self._now())
            self._job_ended(record)
        else:
            self._supervisor.rank_ended(event.job, event.rank, event.failure, self._now())
            self._rank_ended(record, event)

    def _rank_ended(self, record: Record, event: RankEnded) -> None:
        """The server takes a rank's end as final, and frees what only that rank held."""
        name = event.job
        may_restart = self._supervisor.will_restart(name)
        if event.failure:
            if not may_restart:
                self._end_rank(name, event.rank, event.failure.text)
        elif record.is_last_iteration:
            if len(record.ranks_done) == record.job.ranks and (may_restart or self._journal):
                self._withheld[name] = event.rank
            else:
                self._end_rank(name, event.rank)

    def _job_ended(self, record: Record) -> None:
        name = record.job.name
        withheld = self._withheld.pop(name, None)
        if self._has_more_to_archive(record.job):
            self._give_up(record)
            return
        self._note(record)
        if record.state == "waiting":
            self._tell(lambda: self._control.task_paused(name, failed=record.failure is not None))
        elif record.state != "done":
            self._give_up(record)
        elif withheld is not None:
            self._end_rank(name, withheld)

    def _has_more_to_archive(self, job: Job) -> bool:
        """An archiver ends with a failed writer's last step, and must go on if that writer does."""
        if not (job.is_archiver and self._journal and self._supervisor.cause):
            return False
        return any(self._supervisor.records[writer].state != "done" for writer in job.sources)

    def _give_up(self, record: Record) -> None:
        text = "was stopped" if record.attempts else "was never started"
        for rank in range(record.job.ranks):
            self._end_rank(record.job.name, rank, record.failure.text if record.failure else text)

    def _end_rank(self, task: str, rank: int, failure: str = "") -> None:
        self._tell(lambda: self._control.rank_ended(task, rank, failure=failure))

    def _handle_server(self, event: Event) -> None:
        if isinstance(self._servers, ServerGroup) and (text := self._servers.failure(event)):
            self._check_server()  # One that merely exits may be following another.
            was_killed = isinstance(event, RankEnded) and event.was_killed
            self._supervisor.server_failed(text, self._now(), is_witnessed=was_killed)

    def _poll(self) -> float:
        """Returns the CPU time that it took, without the observer's."""
        began = time.thread_time()
        self._tell(self._read_status)
        summary = self._state.summary(self._now())
        cost = time.thread_time() - began
        self._observer.update(summary)
        return cost

    def _read_status(self) -> None:
        status = self._state.status = self._control.status()
        for warning in status["warnings"]:
            self._warn(warning)
        if self._deadlocks.is_proven(status):
            self._supervisor.deadlocked(status["deadlock"], self._now())
        elif report := self._stalls.report(status, self._now()):
            self._warn(report)

    def _check_server(self) -> None:
        self._tell(lambda: self._control.status(stats_only=True))

    def _tell(self, call: Callable[[], object]) -> None:
        """Makes a call to the server, unless it is gone."""
        if not self._has_server:
            return
        try:
            call()
        except ServiceUnavailable as error:
            self._has_server = False
            self._supervisor.server_failed(self._servers.explain(error), self._now())
