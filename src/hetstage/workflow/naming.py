"""The job that shows the names of a run's HDF5 files, with a process on each host."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hetstage._program import Program
from hetstage.errors import WorkflowError
from hetstage.service.control import Control, FilePlan
from hetstage.workflow.folder import RunFolder
from hetstage.workflow.logs import TaskLog
from hetstage.workflow.processes import Event, Launch, Processes
from hetstage.workflow.starters import Request, choose_starter
from hetstage.workflow.summary import RunState
from hetstage.workflow.values import ITERATION, NAMER_NAME

_POLL_SECONDS = 0.01
_END_SECONDS = 15


@contextmanager
def showing_names(
    state: RunState, address: str, control: Control, processes: Processes
) -> Iterator[None]:
    """Begins when every host shows the names that the service has. Raises `WorkflowError`."""
    plan = state.plan
    if not plan.files:
        yield
        return
    seats = (seat for name in state.workflow.tasks for seat in plan.placement.seats[name])
    hosts = list(dict.fromkeys(seat.host for seat in seats))
    places = {stream.name: _places(state, stream) for stream in plan.files}
    state.folder.names.write_text(json.dumps(places))
    argv = [sys.executable, "-m", "hetstage.workflow.placeholders", address]
    program = Program([*argv, str(state.folder.names)], state.folder.logs, {}, sys.executable)
    request = Request(NAMER_NAME, hosts, uses_mpi=False)
    starter = choose_starter(request, program, plan.placement.allocation)
    log = TaskLog(state.folder.log(NAMER_NAME), len(hosts), None, starter.name)
    processes.start(NAMER_NAME, Launch(program, hosts, starter, {}, log))
    try:
        while control.file_watchers() < len(hosts):
            for event in processes.events(_POLL_SECONDS):
                if event.job == NAMER_NAME:
                    raise WorkflowError(f"the staging server {namer_failure(event, state.folder)}")
        yield
    finally:
        processes.stop(NAMER_NAME)
        processes.await_end(NAMER_NAME, _END_SECONDS)


def namer_failure(event: Event, folder: RunFolder) -> str:
    """What follows "the staging server" in a report."""
    cause = event.failure.text if event.failure else "ended early"
    return f"job that shows the names of files {cause}. See {folder.log(NAMER_NAME)}"


def _places(state: RunState, stream: FilePlan) -> dict[str, object]:
    """A reader also finds the files of a pattern with no folder in its own."""
    cwds = {state.plan.tasks[reader.plan.task].cwd for reader in stream.readers}
    folders = {Path(cwd).resolve() for cwd in cwds if ITERATION not in cwd} - {Path(stream.root)}
    others = [] if stream.glob.startswith("/") else sorted(map(str, folders))
    return {"glob": stream.glob, "root": stream.root, "others": others}
