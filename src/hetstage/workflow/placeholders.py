"""Keeps a placeholder at the path of each of a run's files in memory, on one host.

Usage: python -m hetstage.workflow.placeholders ADDRESS PLACES

Writers leave their own. This copies them to folders that the writers cannot reach, and removes
those of files that have been freed. It touches nothing but placeholders.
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
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hetstage._client import open_client
from hetstage._failures import translating
from hetstage.errors import ServiceUnavailable

_START = b"\x89HDF\r\n\x1a\nhetstage-placeholder "
_NOTE = b"This file's data is in a hetstage run. Name it in a task's `reads` to open it.\n"
_ENDING = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


@dataclass(frozen=True)
class Places:
    """Where the files of one pattern are shown."""

    glob: str
    root: str
    others: list[str]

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


class Placeholder(NamedTuple):
    #: The id of the write that it stands for. Version 1 has none.
    write: int | None
    #: Otherwise a program has written it under `exec`.
    is_of_run: bool


def placeholder_at(path: Path) -> Placeholder | None:
    try:
        if not path.is_file() or path.is_symlink():
            return None
        with path.open("rb") as file:
            if file.read(len(_START)) != _START:
                return None
            version, *lines = file.read(16384).splitlines(keepends=True) or [b""]
    except OSError:
        return None
    if version == b"2\n" and len(lines) >= 4 and lines[2].strip().isdigit():
        return Placeholder(int(lines[2]), lines[3] == _NOTE)
    return Placeholder(None, True) if version == b"1\n" else None


def _is_writers(path: Path, site: dict[str, Any]) -> bool:
    """Whether the writer of the file at this path has seen the folder that this host does."""
    with suppress(OSError):
        return bool(
            site["host"] == socket.gethostname() or site["inode"] == path.parent.stat().st_ino
        )
    return False


class Placeholders:
    def __init__(self) -> None:
        #: With the write that each stands for, if it was made here.
        self._shown: dict[Path, int | None] = {}
        self._folders: list[Path] = []
        self._hidden = f".hetstage-{secrets.token_hex(8)}"

    def note(self, path: Path) -> None:
        """Its writer has made it, and may move or remove it at any time."""
        self._shown[path] = None

    def show(self, path: Path, name: str, write: int) -> None:
        self._shown[path] = write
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
        if (found := placeholder_at(path)) and found.write in {made, freed} - {None}:
            self._remove(path, found)
        elif found:
            self.note(path)

    def sweep(self, path: Path) -> None:
        if (found := placeholder_at(path)) and found.is_of_run:
            self._remove(path, found)

    def clear(self) -> None:
        for path in self._shown:
            self.sweep(path)
        for folder in reversed(self._folders):
            with suppress(OSError):
                folder.rmdir()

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


def _follow(address: str, patterns: dict[str, Places], placeholders: Placeholders) -> None:
    client = open_client(address, 10, {})
    while True:
        with translating("staging"):
            news = client.watch_files()
        changes = {
            path: (entry, number == 0)
            for entry in news["entries"]
            for number, path in enumerate(patterns[entry["pattern"]].of(entry["name"]))
        }
        for places in patterns.values() if news["whole"] else ():
            for stale in set(places.present()) - changes.keys():
                placeholders.sweep(stale)
        for path, (entry, is_own_path) in changes.items():
            if not entry["shown"]:
                placeholders.hide(path, entry["write"])
            elif is_own_path and not news["whole"] and _is_writers(path, entry["site"]):
                placeholders.note(path)
            else:
                placeholders.show(path, entry["name"], entry["write"])


def main(address: str, places: str) -> None:
    def end(*_: object) -> None:
        for number in _ENDING:
            signal.signal(number, signal.SIG_IGN)
        sys.exit()

    patterns = load_places(places)
    placeholders = Placeholders()
    for number in _ENDING:
        signal.signal(number, end)
    try:
        _follow(address, patterns, placeholders)
    except (ServiceUnavailable, OSError) as error:
        sys.exit(str(error))
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)
        placeholders.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
