"""A checkpoint's folder. docs/mapreduce.md has the format.

A commit names some tasks, and runs that hold exactly their pairs. So any choice of sound commits
with no task in common is a correct start, whatever became of the job that wrote them.
"""

import errno
import fcntl
import hashlib
import json
import os
import re
import secrets
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetstage import _mapreduce
from hetstage.base.durable import replacing, sync
from hetstage.errors import MapReduceError
from hetstage.mapreduce._ranks import on_all, on_root
from hetstage.mapreduce._sorted_runs import RunStore, SortedRun, writing_in

_FORMAT, _VERSION = "hetstage-mapreduce", 1
_JOB, _LOCK = "checkpoint.json", "checkpoint.lock"
_OURS = re.compile(r"[0-9a-f]{16}-\d+\.(run|commit|partial)")
#: The ranks of a job that was killed may take a moment to end.
_LOCK_SECONDS = 5
_DIFFERENCES = {
    "input": "other inputs, or they have changed since",
    "types": "other types of keys or values",
    "reducing": "another kind of reducer",
    "task_size": "another task_size",
    "functions": "another mapper or reducer",  # Last, as only this has another remedy.
}

Commit = dict[str, Any]


class Checkpoint:
    """One rank's use of the folder."""

    def __init__(self, folder: Path, store: RunStore) -> None:
        self._folder, self._store = folder, store
        self._prefix, self._serial = secrets.token_hex(8), 0
        self._lock: int | None = None
        self._job = ""
        self._adopted: list[Commit] = []
        #: The tasks that earlier jobs have finished.
        self.finished: NDArray[np.bool_] = np.zeros(0, bool)
        # The files that this rank must delete once they are superseded.
        self._files: set[str] = set()
        # Of the newest commit: the files to sync, and those to delete afterwards.
        self._newest: tuple[set[str], set[str]] | None = None
        self._mutex = threading.Lock()
        self._syncer = ThreadPoolExecutor(1)
        self._syncs: list[Future[None]] = []

    def open(self, comm: Any, job: dict[str, Any], task_count: int) -> None:
        """Collective. Finds what is finished, and deals it out to the ranks."""
        self._job, commits = on_root(comm, lambda: self._take_over(job))

        def check_mine() -> list[bool]:
            if comm.rank > 0:
                self._join()
            return [self._is_sound(commit) for commit in commits[comm.rank :: comm.size]]

        verdicts = on_all(comm, check_mine)
        sound = [c for n, c in enumerate(commits) if verdicts[n % comm.size][n // comm.size]]
        self.finished, chosen = np.zeros(task_count, bool), []
        for commit in sorted(sound, key=lambda commit: -len(_expand(commit["tasks"]))):
            if not self.finished[tasks := _expand(commit["tasks"])].any():
                self.finished[tasks] = True
                chosen.append(commit)
        if comm.rank == 0 and len(sound) < len(commits):
            warnings.warn(
                f"{len(commits) - len(sound)} of the commits in {str(self._folder)!r} are damaged. "
                "Their tasks are done again.",
                stacklevel=1,
            )
        on_root(comm, lambda: self._delete(self._listing() - _files_of(chosen)))
        self._adopted = chosen[comm.rank :: comm.size]
        self._files = _files_of(self._adopted)

    def _take_over(self, job: dict[str, Any]) -> tuple[str, list[Commit]]:
        with writing_in(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self._folder / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        self._hold(fcntl.LOCK_EX)
        job = json.loads(json.dumps({"format": _FORMAT, "version": _VERSION} | job))
        if (self._folder / _JOB).exists():
            job = self._compare(job)
        else:
            self._publish(_JOB, json.dumps(job, indent=1).encode() + b"\n", is_durable=True)
        self._hold(fcntl.LOCK_SH)
        digest = hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()
        names = sorted(name for name in self._listing() if name.endswith(".commit"))
        return digest, [self._read_commit(name) for name in names]

    def _compare(self, job: dict[str, Any]) -> dict[str, Any]:
        """Returns the job as the folder has it."""
        where, remedy = repr(str(self._folder)), "Name another folder, or delete this one."
        try:
            found: dict[str, Any] = json.loads((self._folder / _JOB).read_bytes())
            is_ours, version = found["format"] == _FORMAT, found["version"]
        except (OSError, ValueError, TypeError, KeyError):
            is_ours = False
        if not is_ours:
            raise MapReduceError(f"{_JOB} in {where} is damaged, or is not hetstage's. {remedy}")
        if version != _VERSION:
            raise MapReduceError(
                f"the checkpoint in {where} is of version {version}, and this hetstage reads "
                f"{_VERSION}. Use the hetstage that wrote it."
            )
        stamps = found.get("changed_ns", {})
        if any(stamps.get(file, stamp) != stamp for file, stamp in job["changed_ns"].items()):
            raise MapReduceError(
                f"the checkpoint in {where} is of {_DIFFERENCES['input']}. {remedy}"
            )
        for key, difference in _DIFFERENCES.items():
            if found.get(key) != job[key]:
                if key == "functions" and "wordcount" not in (found.get(key), job[key]):
                    remedy += f" If its pairs are still right, give version={found.get(key)!r}."
                raise MapReduceError(f"the checkpoint in {where} is of {difference}. {remedy}")
        return found

    def _join(self) -> None:
        try:
            self._lock = os.open(self._folder / _LOCK, os.O_RDWR)
        except OSError as error:
            raise MapReduceError(
                f"not every rank can use the checkpoint in {str(self._folder)!r}: "
                f"{error.strerror}. Name a folder that all hosts share."
            ) from None
        self._hold(fcntl.LOCK_SH)

    def _hold(self, kind: int) -> None:
        assert self._lock is not None
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                return fcntl.flock(self._lock, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise MapReduceError(
                        f"another job is using the checkpoint in {str(self._folder)!r}. Wait for "
                        "it, or name another folder."
                    ) from None
                time.sleep(0.02)
            except OSError as error:
                if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                    return None  # Lustre may be mounted without locks.
                raise

    def _listing(self) -> set[str]:
        return {path.name for path in self._folder.iterdir() if _OURS.fullmatch(path.name)}

    def _read_commit(self, name: str) -> Commit:
        """A commit's contents and name. For a damaged one, only its name."""
        digest, _, body = (self._folder / name).read_bytes().partition(b"\n")
        is_whole = hashlib.sha256(body).hexdigest().encode() == digest
        return {**(json.loads(body) if is_whole else {}), "name": name}

    def _is_sound(self, commit: Commit) -> bool:
        return commit.get("job") == self._job and all(map(self._is_whole, commit["runs"]))

    def _is_whole(self, entry: dict[str, Any]) -> bool:
        path = self._folder / entry["name"]
        if not (_OURS.fullmatch(entry["name"]) and path.exists()):
            return False
        if path.stat().st_size != entry["size"]:
            return False
        checksum = 0
        with closing(self._open_run(entry)) as run:
            for chunk in run.chunks():
                checksum = _mapreduce.checksum(chunk, checksum)
        return bool(checksum == entry["crc32c"])

    def _open_run(self, entry: dict[str, Any]) -> SortedRun:
        with writing_in(self._folder):
            file = (self._folder / entry["name"]).open("r+b", buffering=0)
        run = self._store.new_run(file, entry["name"])
        run.size_bytes, run.checksum, run.ends = entry["size"], entry["crc32c"], entry["ends"]
        return run

    def adopted_tasks(self) -> list[int]:
        return [task for commit in self._adopted for task in _expand(commit["tasks"]).tolist()]

    def adopted_runs(self) -> Iterator[SortedRun]:
        """This rank's next commit must hold all their pairs."""
        return (self._open_run(entry) for commit in self._adopted for entry in commit["runs"])

    def _new_name(self, suffix: str) -> str:
        self._serial += 1
        return f"{self._prefix}-{self._serial}.{suffix}"

    def new_run(self) -> SortedRun:
        self._files.add(name := self._new_name("run"))
        with writing_in(self._folder):
            return self._store.new_run((self._folder / name).open("x+b", buffering=0), name)

    def commit(self, tasks: Sequence[int], runs: Sequence[SortedRun]) -> None:
        """Writes a commit. This rank's earlier ones are deleted once it is on disk."""
        entries = [
            {"name": run.name, "size": run.size_bytes, "crc32c": run.checksum, "ends": run.ends}
            for run in runs
        ]
        body = json.dumps({"job": self._job, "tasks": _ranges(tasks), "runs": entries}).encode()
        name = self._new_name("commit")
        self._publish(name, hashlib.sha256(body).hexdigest().encode() + b"\n" + body)
        needed = {name, *(run.name for run in runs)}
        with self._mutex:
            waiting = self._newest
            self._newest = needed, (self._files - needed) | (waiting[1] if waiting else set())
        self._files = set(needed)
        while self._syncs and self._syncs[0].done():
            self._syncs.pop(0).result()
        if waiting is None:
            self._syncs.append(self._syncer.submit(self._sync_newest))

    def _publish(self, name: str, content: bytes, is_durable: bool = False) -> None:
        path, draft = self._folder / name, self._folder / self._new_name("partial")
        with writing_in(self._folder), replacing(path, draft, is_durable=is_durable):
            draft.write_bytes(content)

    def _sync_newest(self) -> None:
        with self._mutex:
            assert self._newest is not None
            (needed, superseded), self._newest = self._newest, None
        with writing_in(self._folder):
            for name in [*needed, "."]:
                sync(self._folder / name)
        self._delete(superseded)

    def _delete(self, names: Iterable[str]) -> None:
        with writing_in(self._folder):
            for name in sorted(names, key=lambda name: not name.endswith(".commit")):
                (self._folder / name).unlink(missing_ok=True)

    def wait(self) -> None:
        """Waits until the last commit is on disk."""
        while self._syncs:
            self._syncs.pop(0).result()

    def close(self) -> None:
        self._syncer.shutdown()
        if self._lock is not None:
            os.close(self._lock)


def _files_of(commits: Sequence[Commit]) -> set[str]:
    return {part["name"] for commit in commits for part in (commit, *commit["runs"])}


def _ranges(tasks: Sequence[int]) -> list[list[int]]:
    ordered = np.sort(tasks)
    starts = np.diff(ordered, prepend=-2) != 1
    spans = np.stack([ordered[starts], ordered[np.roll(starts, -1)] + 1], axis=1)
    return spans.tolist()  # type: ignore[no-any-return]


def _expand(ranges: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    return np.array([task for span in ranges for task in range(*span)], np.int64)
