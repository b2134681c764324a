"""Keeps a placeholder at the path of each of a run's files in memory, on one host.

Usage: python -m hetstage.workflow.jobs.placeholders ADDRESS PLACES EPOCH LOST

Writers leave their own. This copies them to folders that the writers cannot reach, and removes
those of files that have been freed. At its end it removes the copies that programs have made of
them, and adds their paths to the file LOST. It touches nothing but placeholders.
csrc/wire/placeholder.hpp has their format.
"""

import fnmatch
import json
import os
import re
import secrets
import signal
import socket
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hetstage.client.connection import open_client
from hetstage.client.engine_errors import translating
from hetstage.errors import ServiceUnavailable

_START = b"\x89HDF\r\n\x1a\nhetstage-placeholder "
_NOTE = b"This file's data is in a hetstage run. Name it in a task's `reads` to open it.\n"
_ENDING = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_MOST_BYTES = 16384
#: How far a file server's clock may be behind.
_SKEW_SECONDS = 60


@dataclass(frozen=True)
class Places:
    """Where the files of one pattern are shown."""

    glob: str
    root: str
    others: list[str]
    #: The file in which the tasks list the copies that they have made.
    copies: str

    def of(self, name: str) -> list[Path]:
        others = [] if "/" in name else [Path(p) for p in self.others if os.access(p, os.W_OK)]
        return [Path(self.root, name), *(folder / name for folder in others)]

    def present(self) -> Iterator[Path]:
        if self.glob.startswith("/"):
            yield from Path("/").glob(re.sub(r"\\(.)", r"[\1]", self.glob[1:]).replace("**", "*"))
            return
        for folder in filter(Path.is_dir, map(Path, [self.root, *self.others])):
            names = fnmatch.filter((entry.name for entry in folder.iterdir()), self.glob)
            yield from (folder / name for name in names)


def load_places(file: str) -> dict[str, Places]:
    """By pattern."""
    return {name: Places(**own) for name, own in json.loads(Path(file).read_text()).items()}


def append_paths(file: Path, paths: list[Path]) -> None:
    """For the launcher, which has `read_paths`."""
    if paths:
        with file.open("ab") as listing:
            listing.write(b"".join(os.fsencode(path) + b"\0" for path in paths))


def read_paths(file: Path) -> list[str]:
    return sorted(set(os.fsdecode(file.read_bytes()).split("\0")[:-1])) if file.exists() else []


class Placeholder(NamedTuple):
    #: The id of the write that it stands for. Version 1 has none.
    write: int | None
    #: Otherwise a program has written it under `exec`.
    is_of_run: bool
    inode: int


def _open_unnoticed(path: str, flags: int) -> int:
    """A placeholder's access time tells whether a program may have copied it."""
    try:
        return os.open(path, flags | os.O_NOATIME)
    except PermissionError:  # Only a file's owner may ask for that.
        return os.open(path, flags)


def placeholder_at(path: Path) -> Placeholder | None:
    try:
        if not path.is_file() or path.is_symlink():
            return None
        with open(path, "rb", opener=_open_unnoticed) as file:
            content = os.pread(file.fileno(), _MOST_BYTES, 0)  # The connector refuses `read`.
            inode = os.fstat(file.fileno()).st_ino
    except OSError:
        return None
    if not content.startswith(_START):
        return None
    version, *lines = content[len(_START) :].splitlines(keepends=True) or [b""]
    if version == b"2\n" and len(lines) >= 4 and lines[2].strip().isdigit():
        return Placeholder(int(lines[2]), lines[3] == _NOTE, inode)
    return Placeholder(None, True, inode) if version == b"1\n" else None


def stands_for(path: Path, write: int) -> bool:
    found = placeholder_at(path)
    return found is not None and found.write == write


def placeholders_near(patterns: Collection[Places], epoch: float) -> dict[Path, Placeholder]:
    """Of any name, in the patterns' folders and those of copies, and in those below that have
    changed since `epoch`."""
    near: dict[Path, Placeholder] = {}
    folders = {Path(folder) for own in patterns for folder in [own.root, *own.others]}
    for listing in {own.copies for own in patterns}:
        copies = map(Path, read_paths(Path(listing)))
        folders |= {copy.parent for copy in copies if copy.is_absolute()}
    seen = set()
    while folders:
        seen.add(folder := folders.pop())
        with suppress(OSError), os.scandir(folder) as entries:
            device = folder.stat().st_dev
            for entry in entries:
                with suppress(OSError):
                    path, status = Path(entry), entry.stat(follow_symlinks=False)
                    if status.st_ctime < epoch - _SKEW_SECONDS or path in seen:
                        continue
                    if entry.is_dir(follow_symlinks=False) and status.st_dev == device:
                        folders.add(path)
                    elif 0 < status.st_size <= _MOST_BYTES and (found := placeholder_at(path)):
                        near[path] = found
    return near


def shares_folder(path: Path, site: dict[str, Any]) -> bool:
    """Whether a program at `site` has seen the folder of this path that this host does."""
    with suppress(OSError):
        return bool(
            site["host"] == socket.gethostname() or site["inode"] == path.parent.stat().st_ino
        )
    return False


@dataclass
class _Write:
    """Where the service has had a file, and its placeholders. Any others are copies."""

    paths: set[Path] = field(default_factory=set)
    inodes: set[int] = field(default_factory=set)
    is_freed: bool = False


class Placeholders:
    def __init__(self) -> None:
        #: With the write that each stands for, if it was made here.
        self._shown: dict[Path, int | None] = {}
        self._writes: dict[int | None, _Write] = defaultdict(_Write)
        self._folders: list[Path] = []
        self._hidden = f".hetstage-{secrets.token_hex(8)}"

    def note(self, path: Path, write: int) -> None:
        """Its writer has made it, and may move or remove it at any time."""
        self._shown[path] = None
        self._record(path, write)

    def show(self, path: Path, name: str, write: int) -> None:
        self._shown[path] = write
        self._put(path, name, write)
        self._record(path, write)

    def _record(self, path: Path, write: int) -> None:
        self._writes[write].paths.add(path)
        if (found := placeholder_at(path)) and found.write == write:
            self._writes[write].inodes.add(found.inode)

    def _put(self, path: Path, name: str, write: int) -> None:
        found = placeholder_at(path)
        if found.write == write if found else os.path.lexists(path):
            return
        self._folders += [folder for folder in reversed(path.parents) if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        hidden = path.with_name(self._hidden)
        try:
            hidden.write_bytes(_START + os.fsencode(f"2\n{name}\n{path}\n{write}\n") + _NOTE)
            with suppress(FileExistsError):
                hidden.replace(path) if found else path.hardlink_to(hidden)
        finally:
            hidden.unlink(missing_ok=True)

    def hide(self, path: Path, freed: int) -> None:
        """Leaves alone a placeholder that a writer has put there since."""
        made = self._shown.pop(path, None)
        self._writes[freed].is_freed = True
        if (found := placeholder_at(path)) and found.write in {made, freed} - {None}:
            self._remove(path, found)
        elif found:
            self._shown[path] = None

    def sweep(self, path: Path) -> None:
        if (found := placeholder_at(path)) and found.is_of_run:
            self._remove(path, found)

    def clear(self, near: dict[Path, Placeholder]) -> list[Path]:
        """Returns the copies. A file that has moved unknown to the service stays, for a resume."""
        copies = []
        for path in self._shown.keys() | near.keys():
            found = placeholder_at(path)
            known = self._writes.get(found.write) if found else None
            if found and known and known.inodes and path not in known.paths:
                if found.inode not in known.inodes:
                    copies.append(path)
                elif not known.is_freed:
                    continue
            elif path not in self._shown:
                continue
            self.sweep(path)
        for folder in reversed(self._folders):
            with suppress(OSError):
                folder.rmdir()
        return copies

    def _remove(self, path: Path, found: Placeholder) -> None:
        """By way of the hidden name, the server tells this from a program's removal."""
        hidden = path.with_name(self._hidden)
        with suppress(OSError):
            path.rename(hidden)
            try:
                if placeholder_at(hidden) != found:  # It has just been replaced.
                    path.hardlink_to(hidden)
            finally:
                hidden.unlink()


#: By path: the service's entry, and whether that is the file's own path.
_Changes = dict[Path, tuple[dict[str, Any], bool]]


def _take_over(
    patterns: dict[str, Places], epoch: float, changes: _Changes, placeholders: Placeholders
) -> _Changes:
    """Removes what earlier runs have left, and returns the names that are still to be shown.

    A service that has crashed may have missed a rename. It learns of that at the file's next open.
    """
    own_paths = {entry["write"]: path for path, (entry, is_own) in changes.items() if is_own}
    near = placeholders_near(patterns.values(), epoch) if changes else {}
    strays = {
        path: found.write
        for path, found in near.items()
        if found.write in own_paths
        and not (path in changes and changes[path][0]["write"] == found.write)
    }
    for places in patterns.values():
        for stale in set(places.present()) - changes.keys() - strays.keys():
            placeholders.sweep(stale)
    at_home = {write for write, path in own_paths.items() if stands_for(path, write)}
    moved = set(strays.values()) - at_home
    return {
        path: (entry, is_own)
        for path, (entry, is_own) in changes.items()
        if entry["write"] not in moved and path not in strays
    }


def _follow(
    address: str, patterns: dict[str, Places], epoch: float, placeholders: Placeholders
) -> None:
    client = open_client(address, 10, {})
    while True:
        with translating("staging"):
            news = client.watch_files()
        changes = {
            path: (entry, number == 0)
            for entry in news["entries"]
            for number, path in enumerate(patterns[entry["pattern"]].of(entry["name"]))
        }
        if news["whole"]:
            changes = _take_over(patterns, epoch, changes, placeholders)
        for path, (entry, is_own_path) in changes.items():
            if not entry["shown"]:
                placeholders.hide(path, entry["write"])
            elif is_own_path and not news["whole"] and shares_folder(path, entry["site"]):
                placeholders.note(path, entry["write"])
            else:
                placeholders.show(path, entry["name"], entry["write"])


def main(address: str, places: str, epoch: str, lost: str) -> None:
    def end(*_: object) -> None:
        for number in _ENDING:
            signal.signal(number, signal.SIG_IGN)
        sys.exit()

    patterns = load_places(places)
    placeholders = Placeholders()
    for number in _ENDING:
        signal.signal(number, end)
    try:
        _follow(address, patterns, float(epoch), placeholders)
    except (ServiceUnavailable, OSError) as error:
        sys.exit(str(error))
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)
        near = placeholders_near(patterns.values(), float(epoch))
        append_paths(Path(lost), placeholders.clear(near))


if __name__ == "__main__":
    main(*sys.argv[1:])
