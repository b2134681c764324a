"""Writes the HDF5 files that nobody has read to their paths, when a run ends.

Usage: python -m hetstage.workflow.jobs.unread_files ADDRESS PLACES EPOCH RECOVERED [resumed]

It runs once on each host, with the connector in the role in which an open does the writing.
A file that was copied and removed is written to its copies. If none is found, it is written beside
its last path, and that is added to the file RECOVERED.
"""

import glob
import itertools
import os
import socket
import sys
from collections import defaultdict
from pathlib import Path

import h5py

from hetstage.client.connection import open_client
from hetstage.client.engine_errors import translating
from hetstage.workflow.jobs.placeholders import (
    Placeholders,
    append_paths,
    load_places,
    placeholders_near,
    stands_for,
)


def _drop_backup(path: Path, epoch: float) -> None:
    """The file that this run has set aside has now been replaced, as the program asked."""
    for backup in path.parent.glob(glob.escape(path.name) + ".old*"):
        status = backup.lstat()
        if backup.suffix[4:].isdigit() and status.st_mtime < epoch <= status.st_ctime:
            backup.unlink()


def _unused_path(start: str) -> Path:
    paths = (Path(f"{start}{number}") for number in itertools.count(1))
    return next(itertools.filterfalse(os.path.lexists, paths))


def main(address: str, places: str, epoch: str, recovered: str, resumed: str = "") -> None:
    patterns = load_places(places)
    client = open_client(address, 10, {})
    with translating("staging"):
        entries = client.review_files()["entries"]
        watchers = client.watch_files(count_only=True)["watchers"]
    client.close("")
    are_shown = watchers >= int(os.environ["HETSTAGE_RANKS"])
    # The hosts of an earlier launch may not be those of this one.
    takes_all = bool(resumed) and os.environ.get("HETSTAGE_RANK", "0") == "0"
    mirrors = {path for one in entries for path in patterns[one["pattern"]].of(one["name"])[1:]}
    showing = defaultdict(set)  # By write. A placeholder may be copied, or moved unnoticed.
    for path, found in placeholders_near(patterns.values(), float(epoch)).items():
        if path not in mirrors:
            showing[found.write].add(path)
    failures = []
    for entry in entries:
        path = Path(patterns[entry["pattern"]].root, entry["name"])
        if not takes_all and entry["site"]["host"] != socket.gethostname():
            continue
        is_recovered = entry["is_copied"] and not showing[entry["write"]]
        if is_recovered:
            path = _unused_path(f"{path}.recovered")
        try:
            # The job that shows the names takes them away if it is ended too soon.
            is_elsewhere = (are_shown or entry["is_copied"]) and showing[entry["write"]]
            if not os.path.lexists(path) and not is_elsewhere:
                Placeholders().show(path, entry["name"], entry["write"])
            for place in [*showing[entry["write"]] - {path}, path]:
                if stands_for(place, entry["write"]):
                    h5py.File(place).close()
                    _drop_backup(place, float(epoch))
            append_paths(Path(recovered), [path] if is_recovered else [])
        except OSError as error:
            failures.append(f"{path}: {error}")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
