"""Reads Zarr archives by their logs, also while they are written."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetstage.archives import _zarr_arrays as arrays
from hetstage.archives._zarr_log import LOG, Log, root_of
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
from hetstage.archives.slabs import tiles
from hetstage.arrays.dtypes import dtype_of


@dataclass(frozen=True)
class ZarrReader:
    name: str
    folder: Path
    identity: str
    count: int  # How many steps it had when it was opened.

    def read(self, step: int, box: Index) -> NDArray[Any]:
        return self.read_steps([step], box)[0, ...]

    def read_steps(self, steps: Sequence[int], box: Index) -> NDArray[Any]:
        if root_of(self.folder.parent).attrs.get(ID_KEY) != self.identity:
            raise replaced_error(self.folder.parent)
        array, dtype, positions = _opened(self)
        if absent := [step for step in steps if step not in positions]:
            raise no_step_error(self.name, absent[0])
        picked = np.array([positions[step] for step in steps], int)
        self._check_chunks(array, picked)
        return np.asarray(array.oindex[(picked, *box)], dtype)

    def _check_chunks(self, array: Any, positions: NDArray[Any]) -> None:
        """Raises if a chunk is missing, which Zarr would read as zeros."""
        due = sum(1 for _ in tiles(array.shape[1:], array.chunks[1:]))
        for position in positions:
            top = self.folder / "c" / str(position)
            found = top.is_file() + sum(
                name.isdigit() for _, _, names in os.walk(top) for name in names
            )
            if found < due:
                raise damaged_error(self.folder.parent, f"{top} lacks chunks")


@lru_cache(maxsize=16)
def _opened(reader: ZarrReader) -> tuple[Any, np.dtype[Any], dict[int, int]]:
    """The array, the dtype that was put, and the position of each step."""
    header, steps = _read_log(reader.folder)
    array = arrays.open_array(reader.folder, header["array"], len(steps), read_only=True)
    positions = {step.number: position for position, step in enumerate(steps)}
    return array, dtype_of(header["form"]["dtype"]), positions


def _read_log(folder: Path) -> tuple[dict[str, Any], list[ArchivedStep]]:
    header: dict[str, Any] = {}
    steps = []
    for line in Log(folder).new_lines():
        if "array" in line:
            header = line
        elif "step" in line:
            shape, dtype = tuple(header["form"]["shape"]), dtype_of(header["form"]["dtype"])
            steps.append(ArchivedStep(line["step"], shape, dtype, line["attrs"]))
    return header, steps


def read_archive(path: Path) -> dict[str, ArchivedVariable]:
    root, shown = root_of(path)  # Read before the logs, so that it shows no step that they lack.
    check_version(path, root.get(VERSION_KEY))
    variables = {}
    for log in path.glob(f"*/{LOG}"):
        header, steps = _read_log(log.parent)
        if log.parent.name in shown and len(steps) < shown[log.parent.name]["shape"][0]:
            raise damaged_error(path, f"{log} lacks steps")
        if steps:
            reader = ZarrReader(header["name"], log.parent, root[ID_KEY], len(steps))
            variables[reader.name] = ArchivedVariable(reader, sorted(steps, key=lambda s: s.number))
    return dict(sorted(variables.items()))
