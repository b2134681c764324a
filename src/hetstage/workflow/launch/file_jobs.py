"""The per-host jobs that keep placeholders of a run's HDF5 files, and save the unread ones."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hetstage import _engine
from hetstage.base.text import listed
from hetstage.errors import WorkflowError
from hetstage.hdf5 import _settings
from hetstage.programs.program import Program, base_environment
from hetstage.service.control import Control, FilePlan
from hetstage.workflow.jobs.placeholders import read_paths, shares_folder
from hetstage.workflow.launch.guard_orders import JobLaunch
from hetstage.workflow.launch.logs import TaskLog
from hetstage.workflow.launch.processes import Event, Processes
from hetstage.workflow.launch.summary import RunState
from hetstage.workflow.plan.mpi_launcher import JobRequest, choose_launcher
from hetstage.workflow.plan.run_folder import RunFolder
from hetstage.workflow.spec.values import ITERATION, PLACEHOLDERS_JOB, UNREAD_FILES_JOB

_POLL_SECONDS = 0.01
_END_SECONDS = 15
_MOST_NAMES = 5


@contextmanager
def running_placeholders(
    state: RunState, address: str, control: Control, processes: Processes
) -> Iterator[None]:
    """Enters once every host has its placeholders. Raises `WorkflowError`."""
    plan = state.plan
    if not plan.files:
        yield
        return
    places = {stream.name: _places(state, stream) for stream in plan.files}
    state.folder.names.write_text(json.dumps(places))
    state.folder.lost_copies.unlink(missing_ok=True)
    state.folder.recovered_files.unlink(missing_ok=True)
    command = ["placeholders", address, str(state.folder.names), repr(state.epoch)]
    hosts = _start(state, processes, PLACEHOLDERS_JOB, [*command, str(state.folder.lost_copies)])
    try:
        while control.file_watchers() < hosts:
            for event in processes.events(_POLL_SECONDS):
                if event.job == PLACEHOLDERS_JOB:
                    raise WorkflowError(
                        f"the staging server {placeholders_failure(event, state.folder)}"
                    )
        yield
    finally:
        stop_placeholders(processes)


def stop_placeholders(processes: Processes) -> None:
    processes.stop(PLACEHOLDERS_JOB)
    processes.await_end(PLACEHOLDERS_JOB, _END_SECONDS)


def lost_copy_errors(folder: RunFolder) -> Iterator[str]:
    """Reports placeholders that were copied as if they were files. Call it after their job ends."""
    if paths := read_paths(folder.lost_copies):
        yield (
            f"copies of files in memory have no data of their own, and these are lost: "
            f"{listed(paths, _MOST_NAMES)}. "
            "Set `hdf5: both` for files that are copied, or rename them."
        )
    if paths := read_paths(folder.recovered_files):
        yield (
            "files in memory were read without HDF5 and then removed, as by `tar` and `rm`, or by "
            "`mv` to another file system. Such a copy has no data. The data is now in "
            f"{listed(paths, _MOST_NAMES)}. Set `hdf5: both` for these files."
        )


def stale_input_errors(inputs: list[dict[str, Any]]) -> Iterator[str]:
    """Reports the files that were taken for inputs, and then replaced past the connector."""
    for given in inputs:
        now = _engine.file_id(os.fsencode(given["path"]))
        if now not in (0, given["id"]) and shares_folder(Path(given["path"]), given["site"]):
            yield given["fault"]


def start_saving_unread(state: RunState, address: str, processes: Processes) -> None:
    """Starts the job that writes the files which nobody has read to their paths."""
    rules = [_settings.Rule("*", "both")]
    env = _settings.environment(
        rules, state.folder.logs, base_environment(), _END_SECONDS, role="outputs"
    )
    command = ["unread_files", address, str(state.folder.names), repr(state.epoch)]
    command += [str(state.folder.recovered_files), *(["resumed"] if state.resumed else [])]
    _start(state, processes, UNREAD_FILES_JOB, command, env | {"HETSTAGE_ADDRESS": address})


def unread_warnings(state: RunState, entries: list[dict[str, Any]]) -> Iterator[str]:
    """For the files that have been written out although a task was to read them."""
    for stream in state.plan.files:
        own = [entry for entry in entries if entry["pattern"] == stream.name]
        names = [entry["name"] for entry in own if not entry["is_copied"]]
        if names and {reader.plan.task for reader in stream.readers} - set(stream.writers):
            files = listed(names, _MOST_NAMES)
            yield f"no reader of {stream.name!r} has opened {files} as last written, now on disk."


def _start(
    state: RunState,
    processes: Processes,
    job: str,
    command: list[str],
    env: dict[str, str] | None = None,
) -> int:
    """Runs a module of this package on each host that has a task. Returns how many there are."""
    placement = state.plan.placement
    slots = (slot for name in state.workflow.tasks for slot in placement.slots.get(name, ()))
    hosts = list(dict.fromkeys(slot.host for slot in slots))
    argv = [sys.executable, "-m", f"hetstage.workflow.jobs.{command[0]}", *command[1:]]
    env = (env or {}) | {"HETSTAGE_RANKS": str(len(hosts))}
    program = Program(argv, state.folder.logs, env, sys.executable)
    launcher = choose_launcher(
        JobRequest(job, hosts, uses_mpi=False), program, placement.allocation
    )
    log = TaskLog(state.folder.log(job), len(hosts), None, launcher.name)
    processes.start(job, JobLaunch(program, hosts, launcher, {}, log))
    return len(hosts)


def placeholders_failure(event: Event, folder: RunFolder) -> str:
    """Completes the sentence "the staging server ..." for a report."""
    cause = event.failure.text if event.failure else "ended early"
    return f"job that shows the names of files {cause}. See {folder.log(PLACEHOLDERS_JOB)}"


def _places(state: RunState, stream: FilePlan) -> dict[str, object]:
    """Where placeholders go. A pattern with no folder also has them in each reader's `cwd`."""
    cwds = {state.plan.tasks[reader.plan.task].cwd for reader in stream.readers}
    folders = {Path(cwd).resolve() for cwd in cwds if ITERATION not in cwd} - {Path(stream.root)}
    others = [] if stream.glob.startswith("/") else sorted(map(str, folders))
    copies = str(state.folder.copies)
    return {"glob": stream.glob, "root": stream.root, "others": others, "copies": copies}
