"""Keeps a placeholder at the path of each of a run's files in memory, on one host.

Usage: python -m hetstage.workflow.placeholders ADDRESS PLACES

Other hosts may share the folders or not. So it makes a placeholder only where there is nothing, and
removes nothing but placeholders. csrc/hdf5/placeholder.hpp reads them.
"""

import fnmatch
import json
import os
import re
import secrets
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hetstage._client import open_client
from hetstage._failures import translating
from hetstage.errors import ServiceUnavailable

_START = b"\x89HDF\r\n\x1a\nhetstage-placeholder 1\n"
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


def _is_placeholder(path: Path) -> bool:
    if not path.is_file() or path.is_symlink():
        return False
    with path.open("rb") as file:
        return file.read(len(_START)) == _START


class Placeholders:
    def __init__(self) -> None:
        self._shown: set[Path] = set()
        self._folders: list[Path] = []
        self._hidden = f".hetstage-{secrets.token_hex(8)}"

    def show(self, path: Path, name: str) -> None:
        self._shown.add(path)
        if os.path.lexists(path):
            with suppress(OSError):
                if _is_placeholder(path):
                    os.utime(path)  # Programs watch the time for a new version.
            return
        self._folders += [folder for folder in reversed(path.parents) if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        hidden = path.with_name(self._hidden)
        try:
            hidden.write_bytes(_START + os.fsencode(f"{name}\n{path}\n0\n") + _NOTE)
            with suppress(FileExistsError):
                path.hardlink_to(hidden)
        finally:
            hidden.unlink(missing_ok=True)

    def hide(self, path: Path) -> None:
        self._shown.discard(path)
        with suppress(OSError):
            if _is_placeholder(path):
                path.unlink()

    def clear(self) -> None:
        for path in list(self._shown):
            self.hide(path)
        for folder in reversed(self._folders):
            with suppress(OSError):
                folder.rmdir()


def _follow(address: str, patterns: dict[str, Places], placeholders: Placeholders) -> None:
    client = open_client(address, 10, {})
    while True:
        with translating("staging"):
            news = client.watch_files()
        changes = {
            path: entry
            for entry in news["entries"]
            for path in patterns[entry["pattern"]].of(entry["name"])
        }
        for places in patterns.values() if news["whole"] else ():
            for stale in set(places.present()) - changes.keys():
                placeholders.hide(stale)
        for path, entry in changes.items():
            placeholders.show(path, entry["name"]) if entry["shown"] else placeholders.hide(path)


def main(address: str, places: str) -> None:
    def end(*_: object) -> None:
        for number in _ENDING:
            signal.signal(number, signal.SIG_IGN)
        sys.exit()

    patterns = {name: Places(**own) for name, own in json.loads(Path(places).read_text()).items()}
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
