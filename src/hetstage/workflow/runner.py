"""Runs a workflow: one loop between the supervisor, the processes and the staging servers."""

import itertools
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Protocol

from hetstage.errors import ServiceUnavailable, WorkflowError
from hetstage.service.control import Control
from hetstage.workflow import folder as folders
from hetstage.workflow.allocation import is_here
from hetstage.workflow.folder import RunFolder
from hetstage.workflow.loader import WorkflowFile, dump
from hetstage.workflow.logs import TaskLog
from hetstage.workflow.plan import Plan, make_plan, task_request
from hetstage.workflow.processes import Event, JobEnded, Launch, Processes, RankEnded
from hetstage.workflow.programs import find_program
from hetstage.workflow.schema import Workflow
from hetstage.workflow.staging import LoneServer, ServerGroup, serving
from hetstage.workflow.stalls import DeadlockWatch, StallWatch
from hetstage.workflow.starters import choose_starter
from hetstage.workflow.summary import RunState, Summary
from hetstage.workflow.supervisor import Action, Failure, Job, Supervisor
from hetstage.workflow.switchboard import Switchboard
from hetstage.workflow.values import SERVER_NAME

_POLL_SECONDS = 0.2


class Observer(Protocol):
    def update(self, summary: Summary) -> None:
        """Called whenever a task starts or ends, and a few times a second."""

    def warn(self, text: str) -> None: ...


def preview(file: WorkflowFile, overrides: Mapping[str, str], run_dir: Path | None) -> Workflow:
    """Checks a workflow without creating anything."""
    return file.resolve(overrides, (run_dir or Path("runs", "NAME-TIME")).absolute())


def run(
    file: WorkflowFile,
    overrides: Mapping[str, str],
    run_dir: Path | None,
    observer: Observer,
    echo: Callable[[str, str], None] | None = None,
    stop: threading.Event | None = None,
) -> Summary:
    """Runs to the end. `echo` gets each task's name and lines of output.

    Signals interrupt a run in the main thread; in any thread, so does each setting of `stop`.

    Raises `WorkflowError` or `ServiceUnavailable` only before any task has started.
    """
    name = preview(file, overrides, run_dir).name
    with ExitStack() as stack:
        try:
            path = (
                run_dir.resolve() if run_dir else folders.create_fresh(folders.default_path(name))
            )
            folder = RunFolder(path)
            stack.enter_context(folder.claim())
            workflow = file.resolve(overrides, path)
            plan = make_plan(workflow, folder)
            renamed = folder.clear(plan.archives.values())
            folder.resolved.write_text(dump(workflow), encoding="utf-8")
            # The servers know more of a silent host, so they get the first word.
            switchboard = Switchboard(patience_seconds=2 * workflow.staging.silence)
            processes = stack.enter_context(closing(Processes(switchboard)))
            if other := next((host for host in plan.placement.servers if not is_here(host)), None):
                switchboard.open_to(other, folder.launcher_contact)
        except OSError as error:
            cause = f"cannot prepare the run's files: {error}"
            raise WorkflowError(f"{cause}. Choose a --run-dir that you can write in.") from None
        for old, new in renamed.items():
            observer.warn(f"{old} is in the way of an archive, and is kept as {new.name}.")
        variables = {variable.name: variable for variable in plan.variables}
        state = RunState(workflow, folder, Supervisor(plan.jobs), plan.placement, variables)
        servers = stack.enter_context(serving(workflow.staging, plan.placement, folder, processes))
        signals = stack.enter_context(_caught_signals())
        control = stack.enter_context(closing(Control(servers.address)))
        control.declare(plan.task_plans(), plan.variables)
        return _Loop(state, plan, servers, control, processes, observer, echo).run(signals, stop)


@contextmanager
def _caught_signals() -> Iterator[list[str]]:
    """Collects the names of the signals that ask for a stop. The third does not wait for a turn."""
    caught: list[str] = []
    count = itertools.count(1)

    def catch(number: int, _: FrameType | None) -> None:
        if next(count) >= 3:
            raise KeyboardInterrupt
        caught.append(signal.Signals(number).name)

    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ():
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                stack.callback(signal.signal, number, signal.signal(number, catch))
        yield caught


class _Loop:
    def __init__(
        self,
        state: RunState,
        plan: Plan,
        servers: LoneServer | ServerGroup,
        control: Control,
        processes: Processes,
        observer: Observer,
        echo: Callable[[str, str], None] | None,
    ) -> None:
        self._state = state
        self._supervisor = state.supervisor
        self._plan = plan
        self._servers = servers
        self._control = control
        self._processes = processes
        self._observer = observer
        self._echo = echo
        self._stalls = StallWatch()
        self._deadlocks = DeadlockWatch()
        self._server_warnings: set[str] = set()
        self._has_server = True
        self._origin = time.monotonic()

    def run(self, signals: list[str], stop: threading.Event | None) -> Summary:
        next_poll = 0.0
        while not self._supervisor.is_finished:
            if stop and stop.is_set():
                stop.clear()
                signals.append("its caller")
            while signals:
                self._supervisor.interrupted(signals.pop(0), self._now())
            actions = self._supervisor.decide(self._now())
            for action in actions:
                self._act(action)
            if actions:
                self._save()
            if actions or self._now() >= next_poll:
                next_poll = self._now() + _POLL_SECONDS
                self._poll()
            for event in self._processes.events(0 if actions else max(0, next_poll - self._now())):
                self._handle(event)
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

    def _warn(self, text: str) -> None:
        self._state.warnings.append(text)
        self._observer.warn(text)

    def _act(self, action: Action) -> None:
        if action.verb == "start":
            self._start(action.job)
        elif action.verb == "stop":
            self._processes.stop(action.job.name)
            if not self._has_server:  # If a host is silent, each job takes its time to end.
                self._processes.stop(SERVER_NAME)
        else:
            self._end_ranks(action.job, "was never started")

    def _start(self, job: Job) -> None:
        task, folder = self._plan.tasks[job.name], self._state.folder
        echo = partial(self._echo, job.name) if self._echo else None
        placement = self._plan.placement
        name = "srun" if placement.allocation.uses_srun else "mpiexec"
        log = self._state.logs[job.name] = TaskLog(folder.log(job.name), job.ranks, echo, name)
        env = {
            "HETSTAGE_ADDRESS": self._servers.address,
            "HETSTAGE_RUN_DIR": str(folder.path),
            "HETSTAGE_TASK": job.name,
            "HETSTAGE_RANKS": str(job.ranks),
        }
        if task.threads:
            env["OMP_NUM_THREADS"] = str(task.threads)
        self._tell(lambda: self._control.task_started(job.name))
        try:
            program = find_program(task.command, Path(task.cwd), task.env)
            request = task_request(job.name, task, placement)
            starter = choose_starter(request, program, placement.allocation)
            gpus = []
            if task.gpus and not starter.is_srun:  # Slurm hands out its own.
                gpus = [",".join(seat.gpus) for seat in placement.seats[job.name]]
            self._processes.start(job.name, Launch(program, request.hosts, starter, env, log, gpus))
        except (WorkflowError, OSError) as error:
            self._handle(JobEnded(job.name, Failure(f"could not be started: {error}")))

    def _handle(self, event: Event) -> None:
        if event.job == SERVER_NAME:
            self._handle_server(event)
            return
        if event.failure:
            self._check_server()  # Its death would be the true cause.
        if isinstance(event, JobEnded):
            self._supervisor.job_ended(event.job, event.failure, self._now())
            record = self._supervisor.records[event.job]
            if record.state != "done":
                self._end_ranks(
                    record.job, record.failure.text if record.failure else "was stopped"
                )
            self._poll()
        else:
            self._supervisor.rank_ended(event.job, event.rank, event.failure, self._now())
            text = event.failure.text if event.failure else ""
            self._tell(lambda: self._control.rank_ended(event.job, event.rank, failure=text))

    def _handle_server(self, event: Event) -> None:
        if isinstance(self._servers, ServerGroup) and (text := self._servers.failure(event)):
            self._check_server()  # One that merely exits may be following another.
            was_killed = isinstance(event, RankEnded) and event.was_killed
            self._supervisor.server_failed(text, self._now(), is_witnessed=was_killed)

    def _end_ranks(self, job: Job, failure: str) -> None:
        for rank in range(job.ranks):
            self._tell(partial(self._control.rank_ended, job.name, rank, failure=failure))

    def _poll(self) -> None:
        self._tell(self._read_status)
        self._observer.update(self._state.summary(self._now()))

    def _read_status(self) -> None:
        status = self._state.status = self._control.status()
        for warning in status["warnings"]:
            if warning not in self._server_warnings:
                self._server_warnings.add(warning)
                self._warn(warning)
        if self._deadlocks.is_proven(status):
            self._supervisor.deadlocked(status["deadlock"], self._now())
        elif report := self._stalls.report(status, self._now()):
            self._warn(report)

    def _check_server(self) -> None:
        self._tell(self._control.status)

    def _tell(self, call: Callable[[], object]) -> None:
        """Makes a call to the server, unless it is gone."""
        if not self._has_server:
            return
        try:
            call()
        except ServiceUnavailable as error:
            self._has_server = False
            self._supervisor.server_failed(self._servers.explain(error), self._now())
