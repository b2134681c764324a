"""A part of a workflow, fed from the archives of an earlier run: `--only` and `--replay`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hetstage.base import paths
from hetstage.errors import WorkflowError
from hetstage.workflow.launch.archive_ids import own_archive
from hetstage.workflow.launch.summary import read_summary
from hetstage.workflow.plan.run_folder import RunFolder
from hetstage.workflow.spec import file_patterns, source_order
from hetstage.workflow.spec.diagnostics import suggest
from hetstage.workflow.spec.schema import Data, Read, Section, Source, Task, Workflow
from hetstage.workflow.spec.task_order import TaskOrder

Part = TypeVar("Part", bound=Section)


class Selection:
    """Makes a workflow of the named tasks, ensembles and loops. Raises `WorkflowError`."""

    def __init__(
        self, names: Sequence[str], old_run: Path | None, warn: Callable[[str], None]
    ) -> None:
        if not names:
            raise WorkflowError("--replay feeds a part of a workflow. Name it with --only TASK.")
        self._names, self._old_run = names, old_run and _OldRun(old_run)
        self._warn, self._warned = warn, set[str]()

    def __call__(self, workflow: Workflow, run_dir: Path) -> Workflow:
        order = TaskOrder(workflow)
        chosen = self._chosen(workflow, order)
        if self._old_run:
            self._warn_once(self._old_run.differences(workflow, run_dir))
        tasks = _without_outside_links(workflow, chosen, order)
        loops = {name: x for name, x in workflow.loops.items() if order.members(name)[0] in chosen}
        used = dict.fromkeys(v for task in tasks.values() for v in (*task.reads, *task.writes))
        used |= dict.fromkeys(
            filter(None, (file_patterns.pattern_of(workflow, v) for v in [*used]))
        )
        data = {name: workflow.data[name] for name in used if name in workflow.data}
        read_by: dict[str, dict[str, Read]] = {}
        for name, task in tasks.items():
            for variable, read in task.reads.items():
                read_by.setdefault(variable, {})[name] = read
        for variable, readers in read_by.items():
            if self._comes_from_elsewhere(workflow, variable, chosen):
                data[variable] = self._replayed(workflow, variable, readers)
                for name, read in readers.items():  # An archive can wait, so nothing is dropped.
                    reads = tasks[name].reads | {variable: _with(read, when_full=None)}
                    tasks[name] = _with(tasks[name], reads=reads)
        return _with(workflow, tasks=tasks, loops=loops, data=data)

    def _warn_once(self, texts: list[str]) -> None:
        for text in texts:
            if text not in self._warned:
                self._warned.add(text)
                self._warn(text)

    def _chosen(self, workflow: Workflow, order: TaskOrder) -> set[str]:
        for name in self._names:
            if not order.members(name):
                known = {task.ensemble or other for other, task in workflow.tasks.items()}
                remedy = suggest(name, [*sorted(known), *workflow.loops])
                raise WorkflowError(f"--only {name}: the workflow has no such task. {remedy}")
        named = {task for name in self._names for task in order.members(name)}
        groups = {
            (kind, group): name
            for name in sorted(named, reverse=True)
            for kind, group in [
                ("loop", order.loop_of(name)),
                ("ensemble", workflow.tasks[name].ensemble),
            ]
            if group
        }
        for (kind, group), name in groups.items():
            if not named.issuperset(order.members(group)):
                cause = f"task {name!r} cannot run without the rest of its {kind}"
                raise WorkflowError(f"--only: {cause}. Write --only {group}.")
        if self._old_run and not any(workflow.tasks[name].reads for name in named):
            cause = f"task {min(named)!r} has no `reads`, so there is nothing to replay"
            raise WorkflowError(f"--replay: {cause}. List the variables that it gets there.")
        return named

    def _comes_from_elsewhere(self, workflow: Workflow, variable: str, chosen: set[str]) -> bool:
        pattern = variable if variable in workflow.patterns() else None
        if pattern := pattern or file_patterns.pattern_of(workflow, variable):
            if absent := set(file_patterns.writers(workflow, workflow.tasks, pattern)).difference(
                chosen
            ):
                cause = f"the HDF5 files {pattern!r} have no archive to be replayed from"
                raise WorkflowError(f"--only: {cause}. Add --only {min(absent)}.")
            return False
        writers, data = set(workflow.writers(variable)), workflow.data.get(variable, Data())
        if (absent := writers.difference(chosen)) and absent != writers:
            cause = f"{variable!r} is written both by tasks that run and by {min(absent)!r}"
            raise WorkflowError(f"--only: {cause}. Add --only {min(absent)}.")
        if data.external:
            return bool(self._old_run and variable in self._old_run.archives)
        if data.source and data.source.is_live:  # Its writer may be among those that run.
            return bool(self._old_run)
        makers = source_order.producers(TaskOrder(workflow), data.source) if data.source else []
        return bool(absent or set(makers).difference(chosen))

    def _replayed(self, workflow: Workflow, variable: str, readers: dict[str, Read]) -> Data:
        cause = f"task {next(iter(readers))!r} reads {variable!r}, whose writer does not run"
        if not self._old_run:
            raise WorkflowError(f"--only: {cause}. Add --replay RUN, of a run that archived it.")
        if variable not in self._old_run.archives:
            remedy = f"Give {variable!r} an `archive` in `data`, and run the whole workflow once."
            raise WorkflowError(f"--replay: {cause}, and that run has not archived it. {remedy}")
        every = self._old_run.every(variable)
        if any(read.every % every for read in readers.values()):
            self._warn_once(
                [f"the archive of {variable!r} has only the steps divisible by {every}."]
            )
        data, writers = workflow.data.get(variable, Data()), set(workflow.writers(variable))
        is_constant = bool(data.source and not data.source.is_stream and not writers)
        # A task that ran after the writers may count on finding all steps there.
        order = TaskOrder(workflow)
        is_late = bool(writers) and any(
            all(order.precedes(writer, name) for writer in writers) for name in readers
        )
        path = f"{self._old_run.archive(variable)}:/{variable}"
        source = Source(path=path, steps="step", preload=is_late or is_constant)
        keep = "all" if is_constant else data.keep
        return _with(
            data, source=source, keep=keep, archive=None, external=False, when_full="block"
        )


def _with(section: Part, **changes: Any) -> Part:
    return section.model_copy(update=changes)


def _without_outside_links(
    workflow: Workflow, chosen: set[str], order: TaskOrder
) -> dict[str, Task]:
    """The chosen tasks, without `after` and `near` of other tasks, and in the same order."""
    tasks, names = {}, [name for name in workflow.tasks if name in chosen]
    for name in names:
        task = workflow.tasks[name]
        near = task.near if chosen.issuperset(order.near(name)) else None
        after = task.after
        if not all(chosen.issuperset(order.members(other)) for other in after):
            after = [other for other in names if order.precedes(other, name)]
        tasks[name] = _with(task, after=after, near=near)
    return tasks


class _OldRun:
    def __init__(self, path: Path) -> None:
        self._folder = folder = RunFolder(paths.real(path))
        if not folder.resolved.is_file():
            remedy = "Name one, such as runs/NAME-TIME."
            raise WorkflowError(f"--replay {path}: this is no run's folder. {remedy}")
        try:
            self._settings, self.archives = folder.settings(), folder.archives()
            self._status = (read_summary(folder) or {}).get("status")
        except (OSError, ValueError) as error:
            raise WorkflowError(f"--replay {path}: {error}") from None

    def archive(self, variable: str) -> Path:
        try:
            return own_archive(self._folder, variable, self.archives[variable])
        except ValueError as error:
            raise WorkflowError(f"--replay {self._folder.path}: {error}") from None

    def every(self, variable: str) -> int:
        archive = self._settings["data"][variable]["archive"]
        return int(archive.get("every", 1)) if isinstance(archive, dict) else 1

    def differences(self, workflow: Workflow, run_dir: Path) -> list[str]:
        """Warnings of how the new run's input is not what a whole run would give it."""
        if run_dir == self._folder.path:
            raise WorkflowError(
                "--replay: this run would replace that one. Give another --run-dir."
            )
        texts = [
            f"the parameter {name} was {old!r} in the replayed run, and is now {new!r}."
            for name, new in workflow.params.items()
            if (old := str(self._settings.get("params", {}).get(name, new))) != new
            and str(run_dir) not in new
        ]
        if self._status != "done":
            texts.append("the replayed run has not ended well, so its archives may lack steps.")
        return texts
