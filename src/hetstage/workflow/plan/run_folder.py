"""A run's folder."""

import csv
import itertools
import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from hetstage.base import locks
from hetstage.base.durable import replacing
from hetstage.errors import WorkflowError
from hetstage.service.group import PROBLEM_FILE, SETTINGS_FILE
from hetstage.workflow.spec.document import with_texts

RESOLVED, _SUMMARY, _TRACE, _LOGS = "workflow.resolved.yaml", "summary.json", "trace.csv", "logs"
_PROGRESS = "progress.jsonl"
#: How the resolved file of a large workflow begins. It is JSON, which loads far faster than YAML.
JSON_START = b'{\n  "version": "1",'
#: What the launcher and the server write at the top of the folder.
OWN_FILES = (RESOLVED, _SUMMARY, _TRACE, _LOGS, _PROGRESS, "address", SETTINGS_FILE, PROBLEM_FILE)


def default_path(name: str) -> Path:
    stem = re.sub(r"[^\w.+-]+", "-", name).strip(".-")[:50] or "workflow"
    return Path.cwd() / "runs" / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}"


def _numbered(path: Path, separator: str) -> Iterator[Path]:
    return (path.with_name(f"{path.name}{separator}{number}") for number in itertools.count(1))


def _stem(name: str) -> str:
    """A safe file name, as variables and their archivers may have any name."""
    stem = re.sub(r"[^\w.+-]", lambda match: quote(match[0], safe=""), name)
    return stem.encode()[:240].decode(errors="ignore")


def create_fresh(path: Path) -> Path:
    """Creates `path`; or, if another run has it, a numbered sibling."""
    path.parent.mkdir(parents=True, exist_ok=True)
    candidates = itertools.chain([path], _numbered(path, "-"))
    while True:
        try:
            (candidate := next(candidates)).mkdir()
            return candidate
        except FileExistsError:
            continue


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.logs = path / _LOGS
        self.resolved = path / RESOLVED
        self.summary = path / _SUMMARY
        self.trace = path / _TRACE
        self.progress = path / _PROGRESS
        self.lock = self.logs / ".run.lock"
        self.service_note = self.logs / ".service"
        self.names = self.logs / ".names"
        self.copies = self.logs / ".copies"
        self.lost_copies = self.logs / ".lost-copies"
        self.recovered_files = self.logs / ".recovered-files"
        self.launcher_contact = self.logs / ".launcher"

    def log(self, task: str) -> Path:
        return self.logs / f"{_stem(task)}.log"

    def archive_id(self, variable: str) -> Path:
        return self.logs / f".{_stem(variable)}.id"

    def archive_lock(self, number: int) -> Path:
        """For the archivers that share one archive."""
        return self.logs / f".archive.{number}.lock"

    def archives(self) -> dict[str, Path]:
        """The archive of each variable, whether it exists or not.

        Raises `OSError` or `ValueError`.
        """
        given = {name: x.get("archive") for name, x in self.settings().get("data", {}).items()}
        paths = {name: x["path"] if isinstance(x, dict) else x for name, x in given.items()}
        return {name: self.path / path for name, path in paths.items() if path}

    def settings(self) -> dict[str, Any]:
        """The resolved workflow as plain data. Raises `OSError` or `ValueError`."""
        try:
            content = self.resolved.read_bytes()
            tree = (
                json.loads(content) if content.startswith(JSON_START) else yaml.safe_load(content)
            )
        except (yaml.YAMLError, ValueError) as error:
            raise ValueError(f"its {RESOLVED} is damaged ({error}). Mend it.") from None
        if not isinstance(tree := tree or {}, dict) or str(tree.get("version", 1)) != "1":
            raise ValueError(f"its {RESOLVED} is not of format 1. Use the hetstage that wrote it.")
        return dict(with_texts(tree, lambda text: text.replace("$$", "$")))

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Keeps other runs out. The lock dies with its holder, so a killed run leaves none."""
        if not self.resolved.exists():
            files = [self.path / name for name in OWN_FILES if name != _LOGS]
            for own in (*files, *self.logs.glob("*.log")):
                if own.exists():
                    cause = (
                        f"{self.path} is no run's folder, and this run would overwrite {own.name}"
                    )
                    raise WorkflowError(f"{cause}. Choose another --run-dir.")
        self.logs.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(locks.locked(self.lock, wait=False))
            except BlockingIOError as error:
                remedy = "Wait for it to end or stop it; a new run can take another --run-dir."
                holder = f" ({error})" if isinstance(error, locks.LeasedError) else ""
                raise WorkflowError(f"another run is using {self.path}{holder}. {remedy}") from None
            yield

    def upgrade_trace(self) -> None:
        """Brings a trace of version 1 up to date, so that a resumed run can go on with it."""
        for file in self._trace_files():
            with file.open(encoding="latin-1", newline="") as old:
                first = old.readline()
                if not first.startswith("# hetstage trace 1 "):
                    continue
                # A crash can leave a torn line, or zeros, at the end.
                rows = csv.reader(line for line in old if "\0" not in line)
                header = next(rows, [])
                with (
                    replacing(file) as draft,
                    draft.open("w", encoding="latin-1", newline="") as new,
                ):
                    new.write(first.replace("trace 1", "trace 2"))
                    writer = csv.writer(new, lineterminator="\n")
                    writer.writerow([*header, "count", "steps", "span"])
                    whole = (row for row in rows if len(row) == len(header) and row[-1])
                    writer.writerows([*row, 1, 1, 0] for row in whole)

    def _trace_files(self) -> list[Path]:
        return [*self.path.glob(_TRACE), *self.path.glob(f"{_TRACE}.[0-9]*")]

    def clear(self, archives: Iterable[Path]) -> dict[Path, Path]:
        """Removes an earlier run's records, and renames the files that are in an archive's way.

        Returns those, with their new names.
        """
        notes = (*self.logs.glob("*.log"), *self.logs.glob(".*.id"))
        for record in (self.progress, self.summary, *self._trace_files(), *notes):
            record.unlink(missing_ok=True)
        for kind in ("data", "record"):  # Only a resumed run goes on from its tasks' coarrays.
            for kept in self.path.glob(f"coarrays/*/[0-9]*/*[0-9].{kind}"):
                kept.unlink()
        renamed = {}
        for archive in archives:
            if archive.exists():
                free = next(p for p in _numbered(archive, ".old") if not p.exists())
                renamed[archive] = archive.rename(free)
        return renamed
