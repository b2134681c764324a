"""What all formats have in common: steps, and the interfaces of their readers and writers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hetstage.errors import MissingData, StorageError

FORMAT_VERSION = 2
#: Attributes of an archive's root. The id tells it from a later one at the same path.
VERSION_KEY, ID_KEY = "hetstage_archive_version", "hetstage_archive_id"

Shape = tuple[int, ...]
Box = tuple[slice, ...]
Index = tuple[int | slice, ...]
MeshRole = Literal["points", "cells", "point_data", "cell_data"]


class ArchivedStep(NamedTuple):
    number: int
    shape: Shape
    dtype: np.dtype[Any]
    attrs: dict[str, Any]


class Reader(Protocol):
    """One variable of an archive. It pickles small, and keeps no file open."""

    @property
    def name(self) -> str: ...

    def read(self, step: int, box: Index) -> NDArray[Any]:
        """Raises `MissingData` if another run has replaced the archive."""

    def read_steps(self, steps: Sequence[int], box: Index) -> NDArray[Any]:
        """The same box of steps that are alike in shape and dtype, stacked."""


class ArchivedVariable(NamedTuple):
    reader: Reader
    steps: list[ArchivedStep]  # By number.


class Elements(Protocol):
    """The elements of a step. Indexing gives a C-ordered array, valid until the next is taken."""

    def __getitem__(self, box: Box, /) -> NDArray[Any]: ...


class NewStep(NamedTuple):
    step: ArchivedStep
    elements: Elements


@dataclass(frozen=True)
class ArchiveTarget:
    """Where one variable is archived."""

    path: Path
    name: str
    #: All the variables of this archive, in the workflow's order.
    names: Sequence[str]
    #: The lock that the archivers of these variables share.
    lock: Path
    compression: str
    #: For an unstructured mesh, what each of the variables is.
    mesh: Mapping[str, MeshRole] = field(default_factory=dict)


class Writer(Protocol):
    """Its calls raise `OSError`, or `WorkflowError` for a step that the format cannot hold."""

    #: The steps that were there when it was opened.
    archived: set[int]
    #: Empty for version 1.
    id: str

    def append(self, steps: Sequence[NewStep]) -> None:
        """Appends the steps. Whatever is raised, no step is listed unless it is whole."""

    def finish(self) -> None:
        """The variable has no more steps."""

    def sync(self) -> None:
        """Waits until what has been appended is on the disk."""

    def close(self) -> None: ...


def check_version(path: Path, version: Any) -> None:
    if version is None:
        raise ValueError(f"{path} is no archive of a run. Open it with another engine.")
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"the archive {path} has version {version}. Upgrade hetstage.")


def damaged_error(path: Path, detail: str) -> ValueError:
    cause = f"the archive {path} is damaged or cut short ({detail})"
    return ValueError(f"{cause}. If it is a copy, make that again.")


def no_step_error(name: str, step: int) -> MissingData:
    return MissingData(f"the archive has no step {step} of {name!r}. Give another.")


def replaced_error(path: Path) -> MissingData:
    """For a reader whose archive is no longer the one that it opened."""
    return MissingData(f"another run has replaced {path}. Open it again.")


def changed_error(path: Path) -> StorageError:
    """For a writer whose archive another program has touched."""
    return StorageError(
        f"another program has moved, removed or rewritten the archive {path}. "
        "Only read an archive until its run has ended."
    )


def is_number(value: Any) -> bool:
    return type(value) in (int, float)
