"""Reads HDF5 and VTKHDF archives, also while they are written. It takes no lock."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np
from numpy.typing import NDArray

from hetstage.archives import _vtkhdf_grid as grids
from hetstage.archives._hdf5_transaction import SUPERBLOCK_BYTES
from hetstage.archives._hdf5_values import ZSTD_FILTER, dtype_put, links_of, load_zstd, read_attrs
from hetstage.archives.model import (
    ID_KEY,
    VERSION_KEY,
    ArchivedStep,
    ArchivedVariable,
    Index,
    check_version,
    damaged_error,
    no_step_error,
    replaced_error,
)

Result = TypeVar("Result")

_RETRY_SECONDS = 10
_OPEN_AT_ONCE = 256


class _File:
    """An open archive. A lookup is valid only if no commit has happened since it was opened."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Through a file object, HDF5 shares no cache or flags with other openings in this process.
        self._raw = path.open("rb", buffering=0)
        self._file: Any = None
        self._superblock = b""
        self._at_once = _OPEN_AT_ONCE  # Halved whenever a commit interrupts a lookup.

    def close(self) -> None:
        self._forget()
        self._raw.close()

    def look_up(self, find: Callable[[Any], Result]) -> Result:
        """Repeats `find` until no commit has disturbed it."""
        deadline = time.monotonic() + _RETRY_SECONDS
        while True:
            try:
                if self._file is None:
                    self._superblock = self._stored_superblock()
                    self._file = h5py.File(self._raw, "r")
                found = find(self._file)
                if self._superblock == self._stored_superblock():
                    return found
            except (OSError, KeyError, RuntimeError, ValueError) as error:
                if self._superblock == self._stored_superblock():
                    raise damaged_error(self._path, str(error)) from None
            self._forget()
            self._at_once = max(self._at_once // 2, 8)
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"the run writes {self._path} faster than its steps can be listed. "
                    "Open the run's folder instead, or wait for the run to end."
                )

    def identity(self) -> Any:
        status = os.fstat(self._raw.fileno())
        # Version 1 has no id, and a deleted file's inode is soon used again.
        return self.look_up(
            lambda file: file.attrs.get(ID_KEY, (status.st_ino, status.st_mtime_ns))
        )

    def datasets(self, group: str, steps: Sequence[int]) -> Iterator[Any]:
        """Yields each step's dataset, valid until the next, or None for a step that is missing."""

        def find(first: int, file: Any) -> list[Any]:
            opened, found = file[group].id, list[Any]()
            for step in steps[first : first + self._at_once]:
                name = b"%d" % step
                found.append(h5py.h5o.open(opened, name) if opened.links.exists(name) else None)
            return found

        done = 0
        while done < len(steps):
            found = self.look_up(partial(find, done))
            done += len(found)
            yield from found

    def _stored_superblock(self) -> bytes:
        return os.pread(self._raw.fileno(), SUPERBLOCK_BYTES, 0)

    def _forget(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None


@dataclass(frozen=True)
class Hdf5Reader:
    name: str
    path: Path
    identity: Any
    group: str
    is_grid: bool

    def read(self, step: int, box: Index) -> NDArray[Any]:
        return self.read_steps([step], box)[0, ...]

    def read_steps(self, steps: Sequence[int], box: Index) -> NDArray[Any]:
        with closing(_File(self.path)) as file:
            if file.identity() != self.identity:
                raise replaced_error(self.path)
            stack: Any = np.empty(0)
            for position, dataset in enumerate(file.datasets(self.group, steps)):
                if dataset is None:
                    raise no_step_error(self.name, steps[position])
                array = self._elements(dataset, box)
                if len(steps) == 1:
                    return array[np.newaxis]
                if position == 0:
                    stack = np.empty((len(steps), *array.shape), array.dtype)
                stack[position] = array
            return np.asarray(stack)

    def _elements(self, dataset: Any, box: Index) -> NDArray[Any]:
        if dataset.get_create_plist().get_filter_by_id(ZSTD_FILTER):
            load_zstd(f"the archive {self.path}")
        stored = h5py.Dataset(dataset, readonly=True)
        if not self.is_grid:
            return np.asarray(stored[box], stored.dtype).view(dtype_put(stored.dtype))
        order = grids.stored_order(dataset.rank, read_attrs(dataset))
        box = (*box, *[slice(None)] * (len(order) - len(box)))
        left = [axis for axis in order if isinstance(box[axis], slice)]
        array = np.asarray(stored[tuple(box[axis] for axis in order)], stored.dtype)
        return array.transpose(np.argsort(left))

    def describe(self, number: int, dataset: Any) -> ArchivedStep:
        shape, attrs = dataset.shape, read_attrs(dataset)
        if self.is_grid:
            shape = tuple(shape[at] for at in np.argsort(grids.stored_order(len(shape), attrs)))
        return ArchivedStep(number, shape, dtype_put(dataset.dtype), attrs)


def root_attrs(path: Path) -> dict[str, Any]:
    def find(file: Any) -> dict[str, Any]:
        keys = () if "_NCProperties" in file.attrs else (VERSION_KEY, ID_KEY)
        return {key: file.attrs[key] for key in keys if key in file.attrs}

    with suppress(OSError, ValueError), closing(_File(path)) as file:
        return file.look_up(find)
    return {}


def read_archive(path: Path) -> dict[str, ArchivedVariable]:
    with closing(_File(path)) as file:
        if not h5py.is_hdf5(path):
            raise ValueError(
                f"{path} is no HDF5 file. Give an archive, a run's folder or a service."
            )
        root = file.look_up(lambda opened: dict(opened.attrs))
        check_version(path, root.get(VERSION_KEY))
        identity, is_grid = file.identity(), grids.MARK in root
        is_vtk = is_grid or grids.MESH_MARK in root
        variables, groups = {}, [grids.ROOT if is_vtk else ""]
        for group in groups:  # The loop appends subgroups as it finds them.
            name = grids.name_of(group) if is_vtk else group[1:]
            reader, steps = Hdf5Reader(name, path, identity, group, is_grid), []
            links = file.look_up(partial(links_of, where=f"{group}/"))
            numbers = sorted(int(link) for link in links if _is_step(link))
            for number, item in zip(numbers, file.datasets(f"{group}/", numbers), strict=True):
                if isinstance(item, h5py.h5d.DatasetID):
                    steps.append(reader.describe(number, item))
                else:
                    groups.append(f"{group}/{number}")
            if not (is_vtk and name):
                others = [f"{group}/{link.decode()}" for link in links if not _is_step(link)]
                groups += file.look_up(partial(_groups_among, others))
            if name and steps:
                variables[name] = ArchivedVariable(reader, steps)
        return dict(sorted(variables.items()))


def _is_step(link: bytes) -> bool:
    return link.isdigit() and link == b"%d" % int(link)


def _groups_among(paths: list[str], file: Any) -> list[str]:
    """Symbolic links are not followed."""
    kinds = (h5py.h5g.get_objinfo(file.id, path.encode(), follow_link=False).type for path in paths)
    return [path for path, kind in zip(paths, kinds, strict=True) if kind == h5py.h5g.GROUP]
