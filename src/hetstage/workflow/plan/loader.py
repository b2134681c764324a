"""From a file to a checked workflow, and back."""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import yaml

from hetstage.base import paths as _paths
from hetstage.base.text import json_by_entry
from hetstage.errors import WorkflowError
from hetstage.workflow.plan import machine_checks
from hetstage.workflow.plan.run_folder import JSON_START, RESOLVED
from hetstage.workflow.spec import copies, document, ensembles, file_patterns, params, schema
from hetstage.workflow.spec.diagnostics import (
    Diagnostic,
    DiagnosticError,
    Location,
    as_workflow_error,
)
from hetstage.workflow.spec.document import Node
from hetstage.workflow.spec.hostlist import expand
from hetstage.workflow.spec.schema import Data, Task, Workflow
from hetstage.workflow.spec.structure import structure_errors
from hetstage.workflow.spec.task_order import TaskOrder
from hetstage.workflow.spec.values import MAX_TASKS

DEFAULT_FILE = "workflow.yaml"

Select = Callable[[Workflow, Path], Workflow]


class WorkflowFile:
    """A parsed workflow file. Errors are raised as a `WorkflowError` of `file:line: ...` lines.

    A dict stands for a file of the default name in the current folder.
    """

    def __init__(
        self,
        path: Path | Mapping[str, object],
        hosts: str | None = None,
        select: Select | None = None,
    ) -> None:
        """`hosts` overrides the file's. `select` picks the part of the workflow that is to run."""
        self.hosts, self._select = hosts, select
        try:
            self._hosts = {} if hosts is None else {"hosts": expand([hosts], with_counts=True)}
        except ValueError as error:
            raise WorkflowError(f"--hosts: {error}") from None
        self.is_on_disk = isinstance(path, Path)
        self._places: list[Location] = []
        with self._located(Node({}, 1)):
            if isinstance(path, Path):
                self._root = self._parse(path)
            else:
                self.path, self._root = Path(DEFAULT_FILE), document.from_data(path, self._places)
            schema.check_version(self._root)
        self._folder = self.path.parent.resolve()

    def _parse(self, path: Path) -> Node:
        try:
            self.path = path / DEFAULT_FILE if path.is_dir() else path
            with self.path.open("rb") as file:
                content = file.read(document.MAX_BYTES + 1)
                if self.path.name != RESOLVED or not content.startswith(JSON_START):
                    return document.parse(content)
                # It has every copy spelt out, and so is exempt from the limits on a file's size.
                tree = json.loads(content + file.read())
                return document.from_data(tree, self._places, most=math.inf)
        except ValueError as error:
            raise WorkflowError(f"{self.path}: this is damaged ({error}). Mend it.") from None
        except OSError as error:
            remedy = "Name a workflow file; `hetstage init` makes one."
            raise WorkflowError(f"{error.filename}: {error.strerror}. {remedy}") from None

    def _place(self, line: int) -> str:
        if not self._places:
            return f"{self.path}:{line}"
        return "workflow" + "".join(f"[{key!r}]" for key in self._places[line])

    def resolve(self, overrides: Mapping[str, str], run_dir: Path) -> Workflow:
        """The workflow, checked, with absolute paths but for archives in the run's folder."""
        environ = {**os.environ, "HETSTAGE_RUN_DIR": str(run_dir)}
        with self._located(self._root):
            root = copies.expand(params.substitute(self._root, overrides, environ))
        with self._located(root):
            name = (self.path.stem == "workflow" and self._folder.name) or self.path.stem
            tree = root.plain() | self._hosts
            workflow = schema.validate(tree | {"name": tree.get("name") or name})
            _raise_if_any(ensembles.size_errors(workflow, TaskOrder(workflow)))
            workflow = self._anchored(workflow)
            if self._select:
                _raise_if_any(structure_errors(workflow))
                workflow = self._select(workflow, run_dir)
            errors = [*structure_errors(workflow), *machine_checks.file_errors(workflow, run_dir)]
            _raise_if_any(errors or machine_checks.launch_errors(workflow))
        return workflow

    @contextmanager
    def _located(self, root: Node) -> Iterator[None]:
        try:
            yield
        except DiagnosticError as found:
            lines = [
                (
                    error.where if isinstance(error.where, int) else root.line_of(error.where),
                    params.unexpanded(error.text),
                )
                for error in _once_per_ensemble(found.errors, root)
            ]
            raise as_workflow_error(lines, self._place) from None

    def _anchored(self, workflow: Workflow) -> Workflow:
        def anchor(path: str) -> str:
            return str(self._folder / _paths.expanded(path))

        def anchored(name: str, data: Data) -> Data:
            archive = data.archive
            if archive and archive.path[0] == "~":
                archive = archive.model_copy(update={"path": anchor(archive.path)})
            source = data.source and data.source.model_copy(
                update={"path": anchor(data.source.path)}
            )
            folder = (
                anchor(data.folder or file_patterns.folder_for(workflow, name))
                if data.hdf5
                else data.folder
            )
            return data.model_copy(update={"archive": archive, "source": source, "folder": folder})

        def placed(task: Task) -> Task:
            coarrays = anchor(task.coarrays) if isinstance(task.coarrays, str) else task.coarrays
            return task.model_copy(update={"cwd": anchor(task.cwd), "coarrays": coarrays})

        staging = workflow.staging
        spill = anchor(staging.spill) if isinstance(staging.spill, str) else staging.spill
        plugins = [anchor(plugin) for plugin in staging.plugins]
        service = staging.service and anchor(staging.service)
        paths = {"spill": spill, "plugins": plugins, "service": service}
        return workflow.model_copy(
            update={
                "staging": staging.model_copy(update=paths),
                "tasks": {name: placed(task) for name, task in workflow.tasks.items()},
                "data": {name: anchored(name, data) for name, data in workflow.data.items()},
            }
        )


def _once_per_ensemble(errors: Iterable[Diagnostic], root: Node) -> Iterator[Diagnostic]:
    """Copies mostly have the same errors, so each key's are reported for one copy only."""
    tasks = root.entries.get("tasks", Node("", 0)).entries
    first: dict[object, str] = {}
    for error in errors:
        match error.where:
            case ("tasks", str(name), *keys) if name in tasks:
                ensemble = tasks[name].entries.get("ensemble", Node(name, 0)).value
                if first.setdefault((str(ensemble), *keys[:1]), name) != name:
                    continue
        yield error


def _raise_if_any(errors: Iterable[Diagnostic]) -> None:
    if found := list(errors):
        raise DiagnosticError(*found)


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        # Unquoted, an unusual space would be refused, and a line separator folded.
        return super().represent_scalar(tag, value, style if value.isascii() else '"')


def dump(workflow: Workflow) -> str:
    """A file that loads to the same workflow. Unless that is large, it has every default."""
    is_large = len(workflow.tasks) > MAX_TASKS
    plain = workflow.model_dump(mode="json", exclude_none=True, exclude_defaults=is_large)
    tree = document.with_texts(plain, params.escape)
    if is_large:
        staging = document.with_texts(workflow.staging.model_dump(mode="json"), params.escape)
        return json_by_entry({"version": workflow.version, **tree, "staging": staging})
    return yaml.dump(
        tree, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True
    )
