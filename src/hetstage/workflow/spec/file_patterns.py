"""A workflow's patterns of HDF5 files: their writers and readers, and errors in them."""

import fnmatch
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hetstage.errors import WorkflowError
from hetstage.hdf5 import _settings
from hetstage.workflow.spec.diagnostics import Diagnostic, Location
from hetstage.workflow.spec.schema import Data, Read, Task, Workflow
from hetstage.workflow.spec.values import ITERATION

_WILDCARD = re.compile(r"[*?\[]")
_LIKE_A_PATTERN = re.compile(r"[*?]|\.(h5|hdf5)$")
_NOT_THERE = re.compile(r"no such file|not ?found|not exist|unable to (find|open)", re.IGNORECASE)
_NOT_FOR_FILES = {
    "archive": "Write `hdf5: both` to keep the files.",
    "source": "An input file needs no entry.",
    "external": "Run such programs with `hetstage exec --hdf5`.",
    "policy": "Set `staging.policy`.",
}


def folder_for(workflow: Workflow, pattern: str) -> str:
    """The default of a pattern's `folder`, relative to the workflow file's."""
    if pattern.startswith("/"):
        # Patterns that differ only in their folders must not give their files the same names.
        ending = pattern[pattern.rindex("/") :]
        alike = [p for p in workflow.patterns() if p.startswith("/") and p.endswith(ending)]
        return os.path.commonpath([_WILDCARD.split(p)[0].rpartition("/")[0] + "/" for p in alike])
    folders = {os.path.normpath(workflow.tasks[name].cwd) for name in workflow.writers(pattern)}
    if "/" in pattern or len(folders) != 1 or ITERATION in min(folders):
        return "."
    return min(folders)


def root(workflow: Workflow, pattern: str) -> str:
    """The folder from which its files are named, with a slash at its end."""
    return os.path.realpath(workflow.data[pattern].folder or ".").rstrip("/") + "/"


def glob(workflow: Workflow, pattern: str) -> str:
    return _settings.anchored(pattern, Path(root(workflow, pattern)))


def pattern_of(workflow: Workflow, variable: str) -> str | None:
    """If the variable is `FILE/PATH`, the pattern that matches FILE."""
    names = [variable[: slash.start()] for slash in re.finditer("(?<=.)/", variable)]
    for pattern in workflow.patterns() if names else ():
        if any(_matches(workflow, pattern, name) for name in names):
            return pattern
    return None


def _matches(workflow: Workflow, pattern: str, name: str) -> bool:
    if "/" not in pattern:
        return fnmatch.fnmatchcase(name.rpartition("/")[2], pattern)
    folder = workflow.data[pattern].folder or "."
    return fnmatch.fnmatchcase(*(os.path.normpath(Path(folder, p)) for p in (name, pattern)))


def writers(workflow: Workflow, tasks: Mapping[str, Task], pattern: str) -> list[str]:
    """The tasks that write the files, or put their datasets as variables."""
    return [
        name
        for name, task in tasks.items()
        if pattern in task.writes or any(pattern_of(workflow, v) == pattern for v in task.writes)
    ]


def read_of(workflow: Workflow, task: Task, pattern: str) -> Read | None:
    """How the task reads the files, if it names them, or a dataset that no task puts."""
    if pattern in task.reads:
        return task.reads[pattern]
    return next((task.reads[v] for v in datasets_read(workflow, task, pattern)), None)


def datasets_read(workflow: Workflow, task: Task, pattern: str) -> list[str]:
    """The variables `FILE/PATH` that the task names, and that no task puts."""
    named = [v for v in task.reads if pattern_of(workflow, v) == pattern]
    return [v for v in named if v not in workflow.variables()]


def implicitly_written(workflow: Workflow) -> set[str]:
    """Names that need no "no task writes it": patterns and their datasets, or misspelt patterns."""
    written = workflow.variables()
    patterns = {pattern_of(workflow, name) for name in written} | set(written)
    names = {name for task in workflow.tasks.values() for name in task.reads}
    return {
        name
        for name in names.union(workflow.patterns())
        if name in patterns
        or (name in names and pattern_of(workflow, name) in patterns - {None})
        or (name not in workflow.data and _LIKE_A_PATTERN.search(name))
    }


def rule(workflow: Workflow, pattern: str) -> _settings.Rule:
    data = workflow.data[pattern]
    datasets = [
        _settings.DatasetRule(path, own.hdf5, own.shallow)
        for path, own in (data.datasets or {}).items()
    ]
    datasets += [_settings.DatasetRule("*", shallow=True)] if data.shallow else []
    return _settings.Rule(glob(workflow, pattern), data.hdf5 or "memory", tuple(datasets))


def advice_for(workflow: Workflow, task: str, output: Sequence[str]) -> str | None:
    """Advice for a failed task whose last output says that a file which it reads is missing."""
    reads = workflow.tasks[task].reads if task in workflow.tasks else {}
    for line in filter(_NOT_THERE.search, output):
        if "hetstage" in line.partition("/")[0]:  # The connector has given its own reason.
            return None
        words = {word.rpartition("/")[2] for word in re.split(r"""[\s'"`:,()]+""", line)}
        for pattern in filter(reads.__contains__, workflow.patterns()):
            writers = [name for name in workflow.writers(pattern) if name != task]
            writers = [name for name in writers if name not in workflow.tasks[task].after]
            if writers and fnmatch.filter(words, pattern.rpartition("/")[2]):
                return (
                    f"task {task!r} may have looked for a file of {pattern!r} before it was "
                    "written: an open by HDF5 waits for the writer, but a look at the path does "
                    f"not. Give the task `after: [{', '.join(writers)}]`."
                )
    return None


def pattern_errors(workflow: Workflow) -> Iterator[Diagnostic]:
    patterns = workflow.patterns()
    named: set[str] = set(patterns)
    for name, task in workflow.tasks.items():
        for key, uses in (("writes", task.writes), ("reads", task.reads)):
            for used in uses:
                if used not in named and (text := _undeclared_pattern_error(workflow, used)):
                    named.add(used)
                    yield Diagnostic(("tasks", name, key, used), text)
    for name, data in workflow.data.items():
        yield from _option_errors(name, data)
    for pattern in filter(_WILDCARD.search, patterns):
        for other in fnmatch.filter(patterns, pattern):
            if other != pattern:
                cause = f"the files of {other!r} also match {pattern!r}"
                yield Diagnostic(("data", other), f"{cause}. Give each file one pattern.")


def _undeclared_pattern_error(workflow: Workflow, name: str) -> str | None:
    """What is wrong with a name in `reads` or `writes` that is no pattern of `data`."""
    pattern = next((p for p in workflow.patterns() if _matches(workflow, p, name)), None)
    if pattern and "." in name:
        return f"{name!r} is among the files of {pattern!r}. Name that pattern instead."
    if _LIKE_A_PATTERN.search(name) and not pattern_of(workflow, name):
        remedy = f'Add `"{name}": {{hdf5: memory}}` to `data`, or `both` to keep the files too.'
        return f"{name!r} names HDF5 files, and nothing says where they go. {remedy}"
    return None


def _option_errors(name: str, data: Data) -> Iterator[Diagnostic]:
    where: Location = ("data", name)
    for key in () if data.hdf5 else ("shallow", "datasets", "folder", "ready"):
        if getattr(data, key) is not None:
            yield Diagnostic((*where, key), f"`{key}` is for HDF5 files. Add `hdf5`, or remove it.")
    for key, remedy in _NOT_FOR_FILES.items() if data.hdf5 else ():
        if getattr(data, key):
            yield Diagnostic(
                (*where, key), f"{name!r} is HDF5 files, which have no `{key}`. {remedy}"
            )
    if data.hdf5 and isinstance(data.keep, int):
        cause = f"{name!r} is HDF5 files, of which `keep` takes no number"
        yield Diagnostic((*where, "keep"), f"{cause}. Write `all`, or give a reader a `window`.")
    for path in data.datasets or ():
        try:
            _settings.DatasetRule(path)
        except WorkflowError as error:
            yield Diagnostic((*where, "datasets", path), str(error))
