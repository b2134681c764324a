"""Checks a workflow against this machine: its programs, files, hosts and MPI.

The workflow has absolute paths, but for those of archives.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from hetstage.arrays import kernels
from hetstage.base import paths
from hetstage.errors import WorkflowError
from hetstage.workflow.plan.allocation import find_allocation
from hetstage.workflow.plan.archive_checks import archive_errors
from hetstage.workflow.plan.commands import MissingPath
from hetstage.workflow.plan.placement import place
from hetstage.workflow.plan.planner import first_launcher, group_launcher, task_program
from hetstage.workflow.spec.diagnostics import Diagnostic
from hetstage.workflow.spec.schema import Source, Task, Workflow
from hetstage.workflow.spec.structure import is_launcher
from hetstage.workflow.spec.task_order import TaskOrder


def file_errors(workflow: Workflow, run_dir: Path) -> Iterator[Diagnostic]:
    """Errors in the programs, files and folders that the workflow names."""
    order = TaskOrder(workflow)
    checked = set()
    for name, task in workflow.tasks.items():
        # Thousands of copies mostly differ in their later arguments only.
        program = (task.ensemble, task.cwd, *task.command[:2], task.env.get("PATH"))
        if task.at_once and program in checked:
            continue
        checked.add(program)
        if task.command and task.command[0] and not is_launcher(task.command[0]):
            is_late = bool(task.after or order.earlier_turns(name))
            yield from _program_errors(name, task.at(0), workflow, run_dir, is_late)
    for index, plugin in enumerate(workflow.staging.plugins):
        if text := _plugin_error(plugin):
            yield Diagnostic(("staging", "plugins", index), text)
    try:
        kernels.load(workflow.staging.kernels)
    except ValueError as error:
        yield Diagnostic(("staging", "kernels"), str(error))
    for key in ("spill", "service"):
        if isinstance(path := getattr(workflow.staging, key), str) and not _can_create_in(
            Path(path)
        ):
            yield Diagnostic(("staging", key), f"cannot write in {path!r}. Choose another folder.")
    if (service := workflow.staging.service) and paths.real(service) == paths.real(run_dir):
        cause = "the service outlives the run, and cannot have the run's folder"
        yield Diagnostic(("staging", "service"), f"{cause}. Choose another.")
    yield from _coarray_errors(workflow)
    yield from archive_errors(workflow, run_dir, _can_create_in)
    archives = {run_dir / data.archive.path for data in workflow.data.values() if data.archive}
    for variable, data in workflow.data.items():
        if data.source and (text := _source_error(data.source, archives)):
            yield Diagnostic(("data", variable, "source"), f"the source of {variable!r}: {text}")


def launch_errors(workflow: Workflow) -> Iterator[Diagnostic]:
    """Errors in finding hosts and an MPI for its jobs. The workflow must have no others."""
    placement = place(workflow, find_allocation(workflow))
    errors = []
    for name in placement.slots:
        try:
            first_launcher(name, workflow.tasks[name], placement)
        except WorkflowError as error:
            errors.append(Diagnostic(("tasks", name, "ranks"), f"task {name!r}: {error}"))
    yield from errors
    try:
        if not workflow.staging.service:
            group_launcher(workflow.staging, placement)
    except WorkflowError as error:
        if not errors:
            yield Diagnostic(("staging", "servers"), f"the group of staging servers: {error}")


def _coarray_errors(workflow: Workflow) -> Iterator[Diagnostic]:
    users: dict[tuple[str, Path, str | None], str] = {}
    for name, task in workflow.tasks.items():
        if not isinstance(task.coarrays, str):
            continue
        where, folder = ("tasks", name, "coarrays"), Path(task.coarrays)
        files = (task.ensemble or name, folder, task.env.get("PCAF_PREFIX"))
        if not _can_create_in(folder):
            yield Diagnostic(where, f"cannot write in {task.coarrays!r}. Choose another folder.")
        elif (first := users.setdefault(files, name)) != name:
            cause = f"tasks {first!r} and {name!r} would take each other's coarrays"
            yield Diagnostic(where, f"{cause}. Put $copy in the folder's name, or write `true`.")


def _program_errors(
    name: str, task: Task, workflow: Workflow, run_dir: Path, is_late: bool
) -> Iterator[Diagnostic]:
    try:
        task_program(task, workflow)
    except WorkflowError as error:
        # The run makes its own folder, and earlier tasks may make anything in it.
        is_to_come = isinstance(error, MissingPath) and (
            error.path.is_relative_to(run_dir) if is_late else error.path == run_dir
        )
        if not is_to_come:
            key = "command" if os.access(task.cwd, os.X_OK) else "cwd"
            yield Diagnostic(("tasks", name, key), f"task {name!r}: {error}")


def _source_error(source: Source, archives: set[Path]) -> str | None:
    from hetstage.workflow.jobs.sources import formats  # h5py is slow to load.

    path = paths.real(source.split()[0])
    if any(path.is_relative_to(paths.real(archive)) for archive in archives):
        return "this run would put its own archive in place of that file. Rename one."
    try:
        if not source.after:
            formats.check(source)
    except Exception as error:  # Each format's library has its own.
        return formats.explained(error)
    return None


def _plugin_error(plugin: str) -> str | None:
    if not os.access(plugin, os.R_OK) or not Path(plugin).is_file():
        remedy = "Give its path from the workflow file's folder."
        return f"the plugin file {plugin!r} cannot be read. {remedy}"
    try:
        compile(Path(plugin).read_bytes(), plugin, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        return f"the plugin file {plugin!r} is not Python: {error}. Mend it."
    return None


def _can_create_in(folder: Path) -> bool:
    existing = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)
