"""The event loop of a run. It connects the supervisor, the processes and the staging servers."""

import math
import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

from hetstage.base.signals import FORWARDED_SIGNALS
from hetstage.errors import ServiceUnavailable, WorkflowError
from hetstage.service.control import Control
from hetstage.workflow.launch.file_jobs import (
    lost_copy_errors,
    placeholders_failure,
    stale_input_errors,
    start_saving_unread,
    stop_placeholders,
    unread_warnings,
)
from hetstage.workflow.launch.guard_orders import JobLaunch, Terminal
from hetstage.workflow.launch.journal import JobEntry, Journal
from hetstage.workflow.launch.logs import TaskLog
from hetstage.workflow.launch.manual import ManualStarts
from hetstage.workflow.launch.outcome import short_path
from hetstage.workflow.launch.processes import Event, JobEnded, Processes, RankEnded
from hetstage.workflow.launch.server_calls import Answer, ServerCalls
from hetstage.workflow.launch.servers import ServerGroup, SingleServer
from hetstage.workflow.launch.stalls import DeadlockWatch, StallWatch
from hetstage.workflow.launch.summary import RunState, Summary
from hetstage.workflow.plan.mpi_launcher import choose_launcher
from hetstage.workflow.plan.planner import task_program, task_request
from hetstage.workflow.plan.supervisor import Action, Failure, Job, JobRecord, StopCause
from hetstage.workflow.plan.threads import DefaultThreads
from hetstage.workflow.spec import file_patterns
from hetstage.workflow.spec.schema import Task
from hetstage.workflow.spec.values import PLACEHOLDERS_JOB, SERVER_JOB, UNREAD_FILES_JOB

_POLL_SECONDS = 0.2
#: The status and the summary of thousands of tasks or variables are large. Reading the one, and
#: showing and saving the other, take at most these shares of the time.
_POLLING_SHARE, _SHOWING_SHARE, _SAVING_SHARE = 0.02, 0.03, 0.03
#: Those of a small run are brought up to date at every change, as this much is allowed at once.
_BURST_SECONDS = 0.02
#: For each ensemble. Further tolerated failures are only counted.
_MOST_FAILURE_WARNINGS = 10
#: How long an interrupted run, whose tasks have gone, waits for a silent server.
_SHUTDOWN_SECONDS = 3.0

#: Gets a task's name and a line of its output.
OutputHandler = Callable[[str, str], None]


class Observer(Protocol):
    def update(self, summary: Summary) -> None:
        """Called when tasks start or end, and a few times a second; less in a large run."""

    def warn(self, text: str) -> None: ...


class Servers(Protocol):
    address: str

    def explain(self, error: ServiceUnavailable) -> str:
        """Completes the sentence "the staging server ..." for a report."""


class _Budget:
    """A leaky bucket, which keeps some recurring work within a share of the time."""

    def __init__(self, share: float) -> None:
        self._share, self._due = share, -math.inf

    def allows(self) -> bool:
        return time.monotonic() >= self._due

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Charges the CPU time of the block. It may run in any thread."""
        began = time.thread_time()
        yield
        earliest = time.monotonic() - _BURST_SECONDS / self._share
        self._due = max(self._due, earliest) + (time.thread_time() - began) / self._share


class RunLoop:
    """A run with a `journal` can be resumed."""

    def __init__(
        self,
        state: RunState,
        servers: Servers,
        control: Control,
        processes: Processes,
        journal: Journal | None,
        observer: Observer,
        on_output: OutputHandler | None,
    ) -> None:
        self._state = state
        self._supervisor = state.supervisor
        self._plan = state.plan
        self._servers = servers
        self._control = control
        self._processes = processes
        self._journal = journal
        self._observer = observer
        self._on_output = on_output
        self._calls = ServerCalls(lambda: processes.clock)
        self._manual = ManualStarts(state, processes.disconnect)
        self._threads = DefaultThreads(state.workflow, state.plan.placement)
        self._stalls = StallWatch()
        self._deadlocks = DeadlockWatch()
        self._warned: set[str] = set()
        self._has_server = True
        self._has_checked_server = False
        self._is_interrupted = False
        self._polling, self._showing = _Budget(_POLLING_SHARE), _Budget(_SHOWING_SHARE)
        self._saving = _Budget(_SAVING_SHARE)
        #: The jobs about to be launched, each with whether the server has registered it.
        self._starting: dict[str, bool] = {}
        #: For each job, its last successful rank. The server is told of it when the job has ended.
        self._unreported_rank: dict[str, int] = {}
        self._origin = time.monotonic() - max([time.time() - state.epoch, *state.resumed])

    def run(self, signals: list[int], stop: threading.Event | None = None) -> Summary:
        """Signal handlers append to `signals`."""
        try:
            self._run_jobs(signals, stop)
            if self._plan.files:
                self._finish_files(signals, stop)
            self._poll(is_last=True)
            self._show()
            self._await_server(signals, stop)
        finally:
            self._calls.close()
        for log in self._state.logs.values():
            if log.error:
                self._warn(f"{log.path} is incomplete: {log.error.strerror}.")
        return self._save()

    def _run_jobs(self, signals: list[int], stop: threading.Event | None) -> None:
        next_poll, is_saved = 0.0, True
        while not self._supervisor.is_finished:
            self._handle_signals(signals, stop)
            actions = self._supervisor.decide(self._now())
            for action in actions:
                self._apply(action)
            self._collect_answers(waits=not all(self._starting.values()))
            self._launch_registered()
            is_saved = is_saved and not actions
            if actions or self._now() >= next_poll:
                next_poll = self._now() + _POLL_SECONDS
                if self._polling.allows():
                    self._poll()
                if self._showing.allows():
                    self._show()
            if not is_saved and self._saving.allows():
                with self._saving.spending():
                    self._save()
                is_saved = True
            self._has_checked_server, starts = False, self._processes.starts
            pause = 0 if actions else max(0, next_poll - self._now())
            for event in self._processes.events(pause):
                self._handle(event)
                if isinstance(event, JobEnded):
                    next_poll, is_saved = 0.0, False
            is_saved = is_saved and starts == self._processes.starts

    def _await_server(self, signals: list[int], stop: threading.Event | None) -> None:
        while self._calls.are_open:
            list(self._processes.events(_POLL_SECONDS))
            self._handle_signals(signals, stop)
            self._collect_answers()

    def _finish_files(self, signals: list[int], stop: threading.Event | None) -> None:
        """Saves unread HDF5 files. A read of an outdated file or a lost copy fails the run."""
        state, cause = self._state, self._supervisor.cause
        if cause and cause.task and (failure := self._supervisor.records[cause.task].failure):
            output = state.logs[cause.task].tail(failure.rank)
            if advice := file_patterns.advice_for(state.workflow, cause.task, output):
                self._warn(advice)
        review: dict[str, Any] = {}
        self._call_server(self._control.review_files, review.update)
        self._collect_answers(waits=True)
        self._await_server(signals, stop)
        errors = [*review.get("faults", []), *stale_input_errors(review.get("inputs", []))]
        if review.get("entries") and self._save_unread_files(signals):
            for text in unread_warnings(state, review["entries"]):
                self._warn(text)
        elif review.get("entries"):
            log = state.folder.log(UNREAD_FILES_JOB)
            errors.append(f"files that nobody has read could not be written to disk. See {log}")
        stop_placeholders(self._processes)
        for error in [*errors, *lost_copy_errors(state.folder)]:
            if self._supervisor.cause:
                self._warn(error)
            else:
                self._supervisor.cause = StopCause("files", lines=(error,))

    def _save_unread_files(self, signals: list[int]) -> bool:
        """Returns whether all went well. A further interruption cuts it short."""
        start_saving_unread(self._state, self._servers.address, self._processes)
        is_well = True
        while True:
            if set(signals) - set(FORWARDED_SIGNALS):
                self._handle_signals(signals, None)
                self._processes.stop(UNREAD_FILES_JOB)
                is_well = False
            for event in list(self._processes.events(_POLL_SECONDS)):
                is_well = is_well and not (event.job == UNREAD_FILES_JOB and event.failure)
                if event.job == UNREAD_FILES_JOB and isinstance(event, JobEnded):
                    return is_well

    def _handle_signals(self, signals: list[int], stop: threading.Event | None) -> None:
        if stop and stop.is_set():
            stop.clear()
            self._interrupt("its caller")
        while signals:
            if (number := signals.pop(0)) in FORWARDED_SIGNALS:
                self._processes.send_signal(number)
            else:
                self._interrupt(signal.Signals(number).name)

    def _interrupt(self, cause: str) -> None:
        self._is_interrupted = True
        self._supervisor.interrupted(cause, self._now())

    def _now(self) -> float:
        return time.monotonic() - self._origin

    def _save(self) -> Summary:
        self._state.pids = {name: self._processes.pids(name) for name in self._supervisor.running}
        summary = self._state.summary(self._now())
        try:
            self._state.save(summary)
        except OSError as error:
            self._warn(f"{self._state.folder.summary} could not be written: {error.strerror}.")
        return summary

    def _journal_job(self, record: JobRecord) -> None:
        try:
            if self._journal:
                self._journal.append(JobEntry(task=record.job.name, job=record.attempts[-1]))
        except OSError as error:
            cause = f"{self._state.folder.progress} could not be written: {error.strerror}"
            self._warn(f"{cause}. Until it can, a resumed run would repeat finished jobs.")

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._state.warnings.append(text)
            self._observer.warn(text)

    def _apply(self, action: Action) -> None:
        record = self._supervisor.records[action.job.name]
        if action.verb == "start":
            self._register_start(record)
        elif action.verb == "stop":
            if self._starting.pop(action.job.name, None) is not None:
                self._handle(JobEnded(action.job.name, None))
            self._processes.stop(action.job.name)
            # Stop the servers now too: with a silent host, each job takes long to end.
            if not self._has_server:
                self._processes.stop(SERVER_JOB)
        elif action.verb == "skip":
            self._end_streams(record.job)
        else:
            self._end_all_ranks(record)

    def _register_start(self, record: JobRecord) -> None:
        """Tells the server of a job, which must happen before any of its ranks connects."""
        name, attempt = record.job.name, record.attempts[-1]
        if record.restarts_used:
            self._warn(self._state.restart_text(record))
        self._open_log(record)
        self._journal_job(record)
        if name in self._state.manual:
            words = ["hetstage", "attach", str(short_path(self._state.folder.path)), name]
            self._observer.warn(f"task {name!r} waits for you: {shlex.join(words)} -- COMMAND")

        def clear(_: None) -> None:
            if name in self._starting and record.attempts[-1] is attempt:
                self._starting[name] = True

        self._starting[name] = False
        started = self._control.task_started
        self._call_server(partial(started, name, record.is_last_iteration, record.iteration), clear)

    def _launch_registered(self) -> None:
        self._manual.receive(self._processes.take_terminals())
        for name in [name for name, is_known in self._starting.items() if is_known]:
            record = self._supervisor.records[name]
            task = self._plan.tasks[name].at(record.attempts[-1].iteration)
            if name not in self._state.manual:
                self._launch(record, task)
            elif attached := self._manual.take(name, task):
                self._launch(record, *attached)

    def _launch(self, record: JobRecord, task: Task, terminal: Terminal | None = None) -> None:
        job, attempt, placement = record.job, record.attempts[-1], self._plan.placement
        del self._starting[job.name]
        is_user_task = job.name in self._state.workflow.tasks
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
        if self._plan.files:
            env["HETSTAGE_HDF5_COPIES"] = str(self._state.folder.copies)
        if task.threads:
            env["OMP_NUM_THREADS"] = env["HETSTAGE_THREADS"] = str(task.threads)
        try:
            program = task_program(task, self._state.workflow)
            request = task_request(job.name, task, placement, attempt.seat)
            launcher = choose_launcher(request, program, placement.allocation)
            gpus = []
            if task.gpus and not launcher.is_srun:  # Slurm hands out its own.
                gpus = [",".join(slot.gpus) for slot in self._state.slots(job.name)]
            placed = placement.placed(job.name, attempt.seat)
            threads = partial(self._threads.threads, placed) if is_user_task else None
            log = self._state.logs[job.name]
            self._processes.start(
                job.name,
                JobLaunch(
                    program,
                    request.hosts,
                    launcher,
                    env,
                    log,
                    gpus,
                    is_user_task,
                    threads,
                    terminal,
                ),
            )
        except (WorkflowError, OSError) as error:
            self._handle(JobEnded(job.name, Failure(f"could not be started: {error}")))

    def _open_log(self, record: JobRecord) -> None:
        job, attempt, state = record.job, record.attempts[-1], self._state
        on_output = partial(self._on_output, job.name) if self._on_output else None
        launcher = "srun" if self._plan.placement.allocation.uses_srun else "mpiexec"
        log = TaskLog(state.folder.log(job.name), job.ranks, on_output, launcher)
        if earlier := state.logs.get(job.name):
            log.error = earlier.error
        counts = [f"iteration {attempt.iteration}"] if job.loop else []
        counts += [f"attempt {attempt.number}"] if attempt.number else []
        if counts:
            log.head(", ".join(counts))
        state.logs[job.name] = log

    def _handle(self, event: Event) -> None:
        if event.job == SERVER_JOB:
            self._handle_server(event)
            return
        if event.job == PLACEHOLDERS_JOB:
            self._check_server()  # Its death would be the true cause.
            self._supervisor.server_failed(
                placeholders_failure(event, self._state.folder), self._now()
            )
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

    def _rank_ended(self, record: JobRecord, event: RankEnded) -> None:
        """Reports a rank's end if it is final: the server then frees what only that rank held."""
        name = event.job
        may_rewind = self._supervisor.survives_failure(name)
        if event.failure:
            if not may_rewind:
                self._end_rank(name, event.rank, event.failure.text)
        elif record.is_last_iteration:
            if len(record.ranks_done) == record.job.ranks and (may_rewind or self._journal):
                self._unreported_rank[name] = event.rank
            else:
                self._end_rank(name, event.rank)

    def _job_ended(self, record: JobRecord) -> None:
        name = record.job.name
        if name in self._state.manual:
            self._manual.job_ended(name, self._state.ending_text(record))
        unreported = self._unreported_rank.pop(name, None)
        if self._has_more_to_archive(record.job):
            self._end_all_ranks(record)
            return
        if record.is_given_up:
            self._give_up(record)
            return
        self._journal_job(record)
        if record.state == "waiting":
            self._call_server(partial(self._control.task_paused, name, record.failure is not None))
        elif record.state != "done":
            self._end_all_ranks(record)
        elif unreported is not None:
            self._end_rank(name, unreported)

    def _give_up(self, record: JobRecord) -> None:
        """Goes on without a copy that has failed within `max_failures`."""
        job = record.job
        if (count := record.failure_number) <= _MOST_FAILURE_WARNINGS:
            self._warn(self._state.tolerated_text(record))
        if count >= _MOST_FAILURE_WARNINGS:
            self._warn(f"further failures of {job.ensemble!r} are listed only in summary.json.")

        # Not before its half steps are discarded, which a resumed run would otherwise keep.
        def finish(_: None) -> None:
            self._journal_job(record)
            self._end_streams(job)

        self._call_server(partial(self._control.task_paused, job.name, True, gives_up=True), finish)

    def _end_streams(self, job: Job) -> None:
        for rank in range(job.ranks):
            self._end_rank(job.name, rank)

    def _has_more_to_archive(self, job: Job) -> bool:
        """Whether an archiver has ended early with a failed writer, and so must be resumed."""
        if not (job.is_archiver and self._journal and self._supervisor.cause):
            return False
        return not all(self._supervisor.records[writer].is_over for writer in job.sources)

    def _end_all_ranks(self, record: JobRecord) -> None:
        text = "was stopped" if record.attempts else "was never started"
        for rank in range(record.job.ranks):
            self._end_rank(record.job.name, rank, record.failure.text if record.failure else text)

    def _end_rank(self, task: str, rank: int, failure: str = "") -> None:
        self._call_server(partial(self._control.rank_ended, task, rank, failure))

    def _handle_server(self, event: Event) -> None:
        if isinstance(self._servers, ServerGroup) and (text := self._servers.failure(event)):
            self._check_server()  # A server that exits may only be following another that has died.
            was_killed = isinstance(event, RankEnded) and event.was_killed
            self._supervisor.server_failed(text, self._now(), is_confirmed=was_killed)

    def _poll(self, is_last: bool = False) -> None:
        self._collect_answers(waits=True)
        if is_last or not self._calls.are_open:
            self._call_server(self._read_status, self._take_status)
            self._collect_answers(waits=True)

    def _show(self) -> None:
        with self._showing.spending():
            self._observer.update(self._state.summary(self._now()))

    def _read_status(self) -> dict[str, Any]:
        """Runs in the thread of `ServerCalls`."""
        with self._polling.spending():
            return self._control.status()

    def _take_status(self, status: dict[str, Any]) -> None:
        with self._polling.spending():
            self._state.take_status(status)
        for warning in status["warnings"]:
            self._warn(warning)
        if self._deadlocks.is_proven(status):
            self._supervisor.deadlocked(status["deadlock"], self._now())
        elif report := self._stalls.report(status, self._now()):
            self._warn(report)

    def _check_server(self) -> None:
        self._call_server(partial(self._control.status, stats_only=True))
        self._collect_answers(waits=True)

    def _call_server(
        self, call: Callable[[], Answer], then: Callable[[Answer], None] | None = None
    ) -> None:
        """Queues a call to the server, unless it is gone."""
        if self._has_server:
            self._calls.make(call, then)

    def _collect_answers(self, waits: bool = False) -> None:
        try:
            self._calls.collect(waits)
        except ServiceUnavailable as error:
            self._lose_server(self._servers.explain(error))
        limit = self._state.workflow.staging.silence
        is_shutting_down = self._is_interrupted and self._supervisor.is_finished
        if is_shutting_down:
            limit = min(limit, _SHUTDOWN_SECONDS)
        if self._calls.silent_seconds <= limit:
            return
        # Only a single server is killed: a group names its silent one, and a service may be
        # recovering.
        text = f"has not answered for {limit:g} s"
        if isinstance(self._servers, SingleServer):
            self._servers.kill()
            self._lose_server(text := f"{text}, and was killed")
        elif is_shutting_down:
            self._lose_server(text)
        if not self._supervisor.cause or self._supervisor.cause.kind != "server":
            self._warn(f"the staging server {text}.")

    def _lose_server(self, text: str) -> None:
        self._has_server = False
        self._calls.close()
        self._supervisor.server_failed(text, self._now())
