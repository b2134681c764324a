"""The journal from which a run is resumed: JSON lines, each synced before the run goes on.

The first line describes the run. Each later one is a launcher's start, or a job's start or end. A
last line that a crash has cut short counts as not written.
"""

import json
import os
import re
import secrets
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter

from hetstage.base.durable import sync
from hetstage.errors import WorkflowError
from hetstage.workflow.plan.loader import WorkflowFile
from hetstage.workflow.plan.planner import Plan
from hetstage.workflow.plan.run_folder import RunFolder
from hetstage.workflow.plan.supervisor import Attempt
from hetstage.workflow.spec.schema import Workflow
from hetstage.workflow.spec.values import SOURCE_PREFIX

FORMAT_VERSION = 1

_AFRESH = "Run the workflow afresh."
_MOST_CHANGES_SHOWN = 8


class Header(BaseModel):
    hetstage_progress: Literal[1] = 1
    #: The run's name on its service.
    run: str
    service: str
    started: datetime
    epoch: float
    #: What a resumed run must have in common with this one: for each part, its properties.
    structure: dict[str, dict[str, Any]]


class Invocation(BaseModel):
    """How `hetstage run` was called."""

    file: str
    hosts: str | None
    overrides: dict[str, str]
    params: dict[str, str]
    seconds: float


class JobEntry(BaseModel):
    task: str
    job: Attempt


_LINE: TypeAdapter[JobEntry | Invocation] = TypeAdapter(JobEntry | Invocation)


def run_name(workflow: Workflow) -> str:
    stem = re.sub(r"[^\w.+-]+", "-", workflow.name)[:50]
    return f"{stem}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def structure(plan: Plan) -> dict[str, dict[str, Any]]:
    parts = {
        f"task {job.name!r}": {
            "ranks": job.ranks,
            "after": sorted(job.after),
            "loop": job.loop,
            "count": job.iterations,
            "turn": [job.leads, *job.follows],
            "use of restarts": job.is_rewound,
            **({"use of at_once": True} if job.seat_group else {}),
        }
        for job in plan.jobs
    }
    parts |= {f"variable {variable.name!r}": asdict(variable) for variable in plan.variables}
    parts |= {f"the pattern {stream.name!r}": asdict(stream) for stream in plan.files}
    for name, path in plan.archives.items():
        parts[f"variable {name!r}"]["archive"] = str(path)
    for name, task in plan.tasks.items():
        if name.startswith(SOURCE_PREFIX):  # Without its folder, as a workflow may be moved.
            parts[f"task {name!r}"]["source"] = re.sub(r"^[^:]*/", "", task.command[-1])
            parts[f"task {name!r}"]["source's keys"] = task.command[-2]
    return parts


class JournalContents:
    """Reads a journal. Raises `WorkflowError` if it is missing or damaged."""

    def __init__(self, folder: RunFolder) -> None:
        self._path = folder.progress
        content = _read(folder)
        self.size_bytes = content.rfind(b"\n") + 1
        self.launchers: list[Invocation] = []
        self._jobs: dict[str, dict[tuple[int, int], Attempt]] = {}
        first, *lines = content[: self.size_bytes].splitlines() or [b""]
        number = 1
        try:
            self._check_version(json.loads(first)["hetstage_progress"])
            self.header = Header.model_validate(json.loads(first))
            for line in lines:
                number += 1
                self._take(_LINE.validate_python(json.loads(line)))
            self.last = self.launchers[-1]
        except (ValueError, LookupError, TypeError):
            raise WorkflowError(f"{self._path}:{number}: this line is damaged. {_AFRESH}") from None

    @property
    def seconds(self) -> float:
        """The latest time in the journal."""
        jobs = [job for jobs in self._jobs.values() for job in jobs.values()]
        return max([self.last.seconds, *(job.ended or job.started for job in jobs)])

    def attempts(self, task: str) -> list[Attempt]:
        return list(self._jobs.get(task, {}).values())

    def file(self, given: Path | Mapping[str, object] | None, hosts: str | None) -> WorkflowFile:
        """The workflow file as it is now."""
        if given is None and not (path := Path(self.last.file)).exists():
            remedy = f"Name it: hetstage run FILE --resume {self._path.parent}"
            raise WorkflowError(f"the run's workflow file, {path}, is gone. {remedy}")
        return WorkflowFile(path if given is None else given, hosts or self.last.hosts)

    def check(self, workflow: Workflow, plan: Plan) -> None:
        """Raises `WorkflowError` if the workflow's structure has changed since the run began."""
        before, now = self.header.structure, structure(plan)
        changes = [f"{part} is gone" for part in before if part not in now]
        for part, properties in now.items():
            if part not in before:
                changes.append(f"{part} is new")
            elif keys := _differing(before[part], properties):
                changes.append(f"{part} differs in: {', '.join(keys)}")
        service = workflow.staging.service
        if not service or Path(service).resolve() != Path(self.header.service):
            changes.insert(0, f"staging.service was {self.header.service}")
        if changes:
            cause = f"cannot resume {self._path.parent}, as the workflow's structure has changed:"
            lines = [f"  {change}" for change in changes[:_MOST_CHANGES_SHOWN]]
            remedy = "Undo that, or run it afresh. Commands, environments and timeouts may change."
            raise WorkflowError("\n".join([cause, *lines, remedy]))

    def _check_version(self, version: object) -> None:
        if version != FORMAT_VERSION:
            cause = f"{self._path} has format {version}, and this hetstage reads {FORMAT_VERSION}"
            raise WorkflowError(f"{cause}. Resume it with the version that started it.")

    def _take(self, line: JobEntry | Invocation) -> None:
        if isinstance(line, Invocation):
            self.launchers.append(line)
            return
        if line.job.state == "running":  # Unless a later line says how it ended.
            line.job.state = "stopped"
        self._jobs.setdefault(line.task, {})[line.job.iteration, line.job.number] = line.job


def _differing(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    keys = dict.fromkeys([*before, *now.keys() & {"use of at_once"}])
    return [key for key in keys if before.get(key) != now.get(key)]


def _read(folder: RunFolder) -> bytes:
    try:
        return folder.progress.read_bytes()
    except OSError as error:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            cause = f"{error.filename}: {error.strerror}. Make it readable."
        elif folder.resolved.exists():
            cause = (
                "it has not run on a persistent service, so its staged data is gone. "
                "Set `staging.service` to a folder, and run the workflow afresh."
            )
        else:
            cause = "it is no run's folder. Name one, such as runs/NAME-TIME."
        raise WorkflowError(f"cannot resume {folder.path}: {cause}") from None


class Journal:
    """Its methods raise `OSError`."""

    def __init__(self, path: Path, size_bytes: int = 0) -> None:
        """Appends after the first `size_bytes`, and overwrites the rest."""
        self._path = path
        self._size_bytes = size_bytes
        self._unwritten = b""

    def append(self, *lines: Header | Invocation | JobEntry) -> None:
        """Lines that cannot be written are tried again with the next."""
        for line in lines:
            self._unwritten += json.dumps(line.model_dump(), default=str).encode() + b"\n"
        with self._path.open("ab") as file:
            file.truncate(self._size_bytes)
            file.write(self._unwritten)
            file.flush()
            os.fsync(file.fileno())
        if not self._size_bytes:
            sync(self._path.parent)
        self._size_bytes += len(self._unwritten)
        self._unwritten = b""
