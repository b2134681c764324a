"""A run's archives as sources of lazy arrays."""

import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from hetstage.analysis._stacks import Index, Step
from hetstage.errors import MissingData
from hetstage.workflow.archive import FORMAT_VERSION
from hetstage.workflow.folder import RunFolder


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, status.st_mtime_ns  # A deleted file's inode is soon used again.


class Archived:
    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        self._path = path.absolute()
        self._stamp = _stamp(path.stat())

    def read(self, step: int, box: Index) -> NDArray[Any]:
        with h5py.File(self._path, "r", locking=False) as file:
            if _stamp(os.fstat(file.id.get_vfd_handle())) != self._stamp:
                raise MissingData(f"another run has replaced {self._path}. Open it again.")
            dataset = file[f"{self.name}/{step}"]
            return np.asarray(dataset[box], dataset.dtype)


Contents = dict[str, tuple[Archived, list[Step]]]


def archives_of(folder: Path) -> list[Path]:
    """None if it is no run's."""
    run = RunFolder(folder)
    try:
        data = run.settings().get("data", {}) if run.resolved.is_file() else {}
    except ValueError as error:
        raise ValueError(f"cannot read the run in {folder}: {error}") from None
    paths = {folder / options["archive"] for options in data.values() if options.get("archive")}
    return sorted(filter(Path.exists, paths))


def contents_of(path: Path) -> Contents:
    found: Contents = {}

    def note(where: str, item: Any) -> None:
        name, _, number = where.rpartition("/")
        if isinstance(item, h5py.Dataset) and name and number.isdecimal():
            attrs = {key: np.asarray(value).tolist() for key, value in item.attrs.items()}
            no_blocks = np.empty((0, item.ndim, 2), np.int64)
            step = Step(int(number), item.shape, item.dtype, attrs, no_blocks, ())
            found.setdefault(name, (Archived(path, name), []))[1].append(step)

    if not h5py.is_hdf5(path):
        raise ValueError(f"{path} is no HDF5 file. Give an archive, a run's folder or a service.")
    with h5py.File(path, "r", locking=False) as file:
        version = file.attrs.get("hetstage_archive_version")
        if version is None:
            raise ValueError(f"{path} is no archive of a run. Open it with another engine.")
        if version != FORMAT_VERSION:
            raise ValueError(f"the archive {path} has version {version}. Upgrade hetstage.")
        file.visititems(note)
    for _, steps in found.values():
        steps.sort(key=lambda step: step.number)
    return found
