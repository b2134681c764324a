"""Prepares a run, new or resumed: its folder, its journal and its servers."""

import itertools
import shlex
import signal
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import FrameType

from hetstage.archives.path_lock import locked_paths, make_writable
from hetstage.base import paths
from hetstage.base.signals import FORWARDED_SIGNALS, stop_signals
from hetstage.errors import WorkflowError
from hetstage.service.control import Control
from hetstage.workflow.launch import journal as progress
from hetstage.workflow.launch.archive_ids import check_resumable
from hetstage.workflow.launch.attached_service import attached
from hetstage.workflow.launch.file_jobs import running_placeholders
from hetstage.workflow.launch.guard_server import GuardServer
from hetstage.workflow.launch.journal import Header, Invocation, Journal, JournalContents
from hetstage.workflow.launch.manual import manual_tasks
from hetstage.workflow.launch.processes import Processes
from hetstage.workflow.launch.run_loop import Observer, OutputHandler, RunLoop, Servers
from hetstage.workflow.launch.servers import serving
from hetstage.workflow.launch.summary import RunState, Summary, read_summary
from hetstage.workflow.plan import run_folder as folders
from hetstage.workflow.plan.allocation import is_here
from hetstage.workflow.plan.loader import WorkflowFile, dump
from hetstage.workflow.plan.planner import make_plan
from hetstage.workflow.plan.run_folder import RunFolder
from hetstage.workflow.plan.slurm_limits import step_warnings
from hetstage.workflow.plan.supervisor import Supervisor
from hetstage.workflow.spec.schema import Workflow


def preview(file: WorkflowFile, overrides: Mapping[str, str], run_dir: Path | None) -> Workflow:
    """Checks a workflow without creating anything."""
    return file.resolve(overrides, paths.real(run_dir or Path("runs", "NAME-TIME")))


def run(
    file: WorkflowFile,
    overrides: Mapping[str, str],
    run_dir: Path | None,
    observer: Observer,
    on_output: OutputHandler | None = None,
    stop: threading.Event | None = None,
    manual: Collection[str] = (),
) -> Summary:
    """Runs to the end. `on_output` gets each task's name and lines of output.

    The `manual` tasks wait for `hetstage attach`.
    Signals interrupt a run in the main thread; in any thread, so does each setting of `stop`.
    Raises `WorkflowError` or `ServiceUnavailable` only before any task has started.
    """
    name = (workflow := preview(file, overrides, run_dir)).name
    manual_tasks(workflow, manual)
    signals: list[int] = []
    with ExitStack() as stack:
        stack.enter_context(_catching(FORWARDED_SIGNALS, signals))
        with _preparing("Choose a --run-dir that you can write in."):
            path = (
                paths.real(run_dir) if run_dir else folders.create_fresh(folders.default_path(name))
            )
            folder = RunFolder(path)
            stack.enter_context(folder.claim())
            state = _state(file.resolve(overrides, path), folder, manual)
            if text := _abandoned(folder):
                observer.warn(text)
            stack.enter_context(locked_paths(state.plan.archives.values()))
            for text in step_warnings(state.workflow):
                observer.warn(text)
            renamed = folder.clear(state.plan.archives.values())
            stack.callback(make_writable, state.plan.archives.values())
            folder.resolved.write_text(dump(state.workflow), encoding="utf-8")
            processes = stack.enter_context(_processes(state))
        for old, new in renamed.items():
            observer.warn(f"{old} is in the way of an archive, and is kept as {new.name}.")
        if state.workflow.staging.service:
            state.run_name = progress.run_name(state.workflow)
        servers, control = stack.enter_context(_staging(state, processes, observer))
        state.epoch = time.time()
        journal = Journal(folder.progress) if state.run_name else None
        if journal:
            with _preparing("Make room in its folder."):
                journal.append(_header(state), _launcher(file, overrides, state))
        _declare(control, state)
        stack.enter_context(running_placeholders(state, servers.address, control, processes))
        stack.enter_context(_catching(stop_signals(), signals))
        loop = RunLoop(state, servers, control, processes, journal, observer, on_output)
        return loop.run(signals, stop)


def resume(
    run_dir: Path,
    path: Path | Mapping[str, object] | None,
    hosts: str | None,
    overrides: Mapping[str, str],
    observer: Observer,
    on_output: OutputHandler | None = None,
    manual: Collection[str] = (),
) -> Summary:
    """Like `run`, for what an earlier run has left undone.

    The workflow file, the hosts and the overrides are that run's, but for those given here.
    """
    folder = RunFolder(paths.real(run_dir))
    signals: list[int] = []
    with ExitStack() as stack:
        stack.enter_context(_catching(FORWARDED_SIGNALS, signals))
        with _preparing("Make its folder writable."):
            if folder.resolved.exists():
                stack.enter_context(folder.claim())
            past = JournalContents(folder)
            if summary := _finished(folder):
                observer.warn("this run has finished, so there is nothing to resume.")
                return summary
            file, overrides = past.file(path, hosts), past.last.overrides | dict(overrides)
            state = _state(file.resolve(overrides, folder.path), folder, manual)
            past.check(state.workflow, state.plan)
            stack.enter_context(locked_paths(state.plan.archives.values()))
            check_resumable(folder, state.plan.archives)
            stack.callback(make_writable, state.plan.archives.values())
            _restore(state, past)
            folder.upgrade_trace()
            for text in state.warnings:
                observer.warn(text)
            processes = stack.enter_context(_processes(state))
        servers, control = stack.enter_context(_staging(state, processes, observer))
        _await_suspension(control, state)
        try:
            _declare(control, state)
        except WorkflowError:
            # The service forgets a finished run, whose launcher may have died before it wrote the
            # summary.
            if not state.supervisor.is_finished:
                raise
        journal = Journal(folder.progress, past.size_bytes)
        with _preparing("Make room in its folder."):
            journal.append(_launcher(file, overrides, state))
            folder.resolved.write_text(dump(state.workflow), encoding="utf-8")
        if not state.supervisor.is_finished:
            stack.enter_context(running_placeholders(state, servers.address, control, processes))
        stack.enter_context(_catching(stop_signals(), signals))
        return RunLoop(state, servers, control, processes, journal, observer, on_output).run(
            signals
        )


@contextmanager
def _preparing(remedy: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkflowError(f"cannot prepare the run's files: {error}. {remedy}") from None


def _state(workflow: Workflow, folder: RunFolder, manual: Collection[str]) -> RunState:
    plan, names = make_plan(workflow, folder), manual_tasks(workflow, manual)
    # A task under a debugger has no timeout.
    jobs = [replace(job, timeout=None) if job.name in names else job for job in plan.jobs]
    return RunState(workflow, folder, plan, Supervisor(jobs), manual=names)


def _header(state: RunState) -> Header:
    assert state.run_name and state.workflow.staging.service
    return Header(
        run=state.run_name,
        service=str(Path(state.workflow.staging.service).resolve()),
        started=state.started,
        epoch=state.epoch,
        structure=progress.structure(state.plan),
    )


def _launcher(file: WorkflowFile, overrides: Mapping[str, str], state: RunState) -> Invocation:
    return Invocation(
        file=str(file.path.absolute() if file.is_on_disk else state.folder.resolved),
        hosts=file.hosts,
        overrides=dict(overrides),
        params=state.workflow.params,
        seconds=max(state.resumed, default=0.0),
    )


def _finished(folder: RunFolder) -> Summary | None:
    with suppress(OSError, ValueError):
        if (summary := read_summary(folder)) and summary["status"] == "done":
            return summary
    return None


def _abandoned(folder: RunFolder) -> str | None:
    """A warning, if a new run takes the folder of one that could have been resumed."""
    with suppress(WorkflowError):
        if not _finished(folder):
            header = JournalContents(folder).header
            command = shlex.join(["hetstage", "delete", header.service, "--run", header.run])
            return f"this replaces an unfinished run, whose data stays staged until: {command}"
    return None


def _restore(state: RunState, past: JournalContents) -> None:
    state.run_name, state.started = past.header.run, past.header.started
    state.epoch = past.header.epoch
    now = max(time.time() - state.epoch, past.seconds)  # Another host's clock may be behind.
    state.resumed = [*(launcher.seconds for launcher in past.launchers[1:]), now]
    for job in state.plan.jobs:
        state.supervisor.restore(job.name, past.attempts(job.name))
    for name, value in state.workflow.params.items():
        if (old := past.last.params.get(name, value)) != value:
            state.warnings.append(f"the parameter {name} was {old!r}, and is now {value!r}.")


@contextmanager
def _processes(state: RunState) -> Iterator[Processes]:
    # The servers time out first, as they report a silent host in more detail.
    guard_server = GuardServer(timeout_seconds=2 * state.workflow.staging.silence)
    with closing(Processes(guard_server)) as processes:
        other = next((h for h in state.plan.placement.servers if not is_here(h)), None)
        if other or state.manual:
            guard_server.open(state.folder.launcher_contact, other)
        yield processes


@contextmanager
def _staging(
    state: RunState, processes: Processes, observer: Observer
) -> Iterator[tuple[Servers, Control]]:
    def warn(text: str) -> None:
        state.warnings.append(text)
        observer.warn(text)

    staging, plan, folder = state.workflow.staging, state.plan, state.folder
    with ExitStack() as stack:
        servers: Servers
        if state.run_name:
            service = attached(staging, plan.placement, folder, state.run_name, warn)
            servers = stack.enter_context(service)
        else:
            servers = stack.enter_context(serving(staging, plan.placement, folder, processes))
        yield servers, stack.enter_context(closing(Control(servers.address)))


def _await_suspension(control: Control, state: RunState) -> None:
    """Waits until a restarted service has given up on the earlier launcher."""
    deadline = time.monotonic() + state.workflow.staging.silence + 5
    going_on = {"name": state.run_name, "suspended": False}
    while going_on in control.status()["runs"] and time.monotonic() < deadline:
        time.sleep(0.2)


def _declare(control: Control, state: RunState) -> None:
    records = state.supervisor.records
    finished = [name for name in records if records[name].is_over]
    plans = state.plan.task_plans()
    control.declare(
        plans,
        state.plan.variables,
        trace=str(state.folder.trace) if state.run_name else "",
        epoch=state.epoch,
        finished=finished if state.resumed else None,
        iterations=[records[plan.name].iteration for plan in plans],
        files=state.plan.files,
    )


@contextmanager
def _catching(numbers: Iterable[int], caught: list[int]) -> Iterator[None]:
    """Appends these signals to `caught`. The third that asks for a stop raises at once."""
    count = itertools.count(1)

    def catch(number: int, _: FrameType | None) -> None:
        if number not in FORWARDED_SIGNALS and next(count) >= 3:
            raise KeyboardInterrupt
        caught.append(number)

    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        for number in numbers if is_main else ():
            stack.callback(signal.signal, number, signal.signal(number, catch))
        yield
