"""What can lie behind a map, described for the library."""

import ctypes
import errno
import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hetstage import _engine
from hetstage.arrays.arguments import check_count, check_name
from hetstage.arrays.dtypes import text_of
from hetstage.errors import StorageError
from hetstage.stage import Stage
from hetstage.storage import _library

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Staged:
    """One step of a staged variable, or a box of it, to map in place of a file."""

    stage: Stage
    name: str
    step: int = 0
    box: Any = None

    def __post_init__(self) -> None:
        check_name(self.name)
        check_count("step", self.step)


Target = str | os.PathLike[str] | Staged


class Elements(NamedTuple):
    """What a map holds."""

    shape: Shape
    dtype: np.dtype[Any]
    fortran: bool
    size_bytes: int


@contextmanager
def file_storage(
    path: Any, offset: int | None, elements: Elements, mode: str, sparse: bool, direct: bool
) -> Iterator[_library.Storage]:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a map needs a path or a Staged, not {type(path).__name__}.")
    size_bytes = elements.size_bytes
    start = 0 if offset is None else check_count("offset", offset)
    access = {"r": os.O_RDONLY, "r+": os.O_RDWR, "a": os.O_RDWR | os.O_CREAT}[mode]
    access |= os.O_DIRECT if direct else 0
    try:
        fd = os.open(path, access | os.O_NONBLOCK, 0o666)  # Or opening a FIFO would hang.
    except OSError as error:
        remedy = "Check the path" + ("." if mode == "r" else ', or map it with mode="r".')
        if direct and error.errno == errno.EINVAL:
            remedy = "Its file system has no direct I/O: leave out `direct`."
        message = f"cannot open {os.fspath(path)!r}: {error.strerror}. {remedy}"
        raise StorageError(error.errno, message) from None
    try:
        status = os.fstat(fd)
        if (
            offset is None
            and stat.S_ISREG(status.st_mode)
            and status.st_size not in (0, size_bytes)
        ):
            raise ValueError(
                f"{os.fspath(path)!r} has {status.st_size} bytes, but the array has {size_bytes}. "
                "Check the shape and dtype, or give an offset to map a part of the file."
            )
        flags = (_library.CREATE if mode == "a" else 0) | (_library.SPARSE if sparse else 0)
        scalar = f"S{_scalar_bytes(elements.dtype)}".encode()
        yield _library.Storage(_library.ABI, flags, fd, offset=start, dtype=scalar)
    finally:
        os.close(fd)


def _scalar_bytes(dtype: np.dtype[Any]) -> int:
    """The unit of a merge. Writers may share a record or a complex number, but not a scalar."""
    if dtype.base.fields:
        fields = dtype.base.fields.values()
        return math.gcd(dtype.base.itemsize, *(math.gcd(_scalar_bytes(f[0]), f[1]) for f in fields))
    return dtype.base.itemsize // (2 if dtype.base.kind == "c" else 1)


def staged_storage(target: Staged, whole: Shape, elements: Elements) -> _library.Storage:
    at = _engine.Placement(target.box, whole, elements.shape)
    vector = ctypes.c_int64 * len(whole)
    return _library.Storage(
        _library.ABI,
        _library.FORTRAN if elements.fortran else 0,
        ndim=len(whole),
        address=os.fsencode(target.stage._absolute_address),
        variable=target.name.encode(),
        step=target.step,
        dtype=text_of(elements.dtype).encode(),
        shape=vector(*whole),
        start=vector(*at.corner),
        count=vector(*at.extents),
    )
