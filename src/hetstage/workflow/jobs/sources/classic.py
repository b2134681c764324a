"""How long a classic netCDF file must be. Its library gives zeros for whatever is cut off."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, TypeVar

Item = TypeVar("Item")

#: By a file's first bytes: the size of a count, and that of an offset.
FORMATS = {b"CDF\x01": (4, 4), b"CDF\x02": (4, 8), b"CDF\x05": (8, 8)}
_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def check_whole(path: Path) -> None:
    """Raises `ValueError`. Files of other formats pass."""
    with path.open("rb") as file:
        if not (widths := FORMATS.get(file.read(4))):
            return
        try:
            needed_bytes = _Header(file, *widths).end_of_data()
        except (EOFError, LookupError, OverflowError, OSError, ValueError):
            raise ValueError("its netCDF header is damaged or cut short. Copy it again.") from None
    if (size_bytes := path.stat().st_size) < needed_bytes:
        cause = f"the netCDF file is cut short: it has {size_bytes} of {needed_bytes} bytes"
        raise ValueError(f"{cause}. Copy it again, or let its writer finish.")


def _padded(size_bytes: int) -> int:
    return size_bytes + -size_bytes % 4


class _Header:
    def __init__(self, file: BinaryIO, count_bytes: int, offset_bytes: int) -> None:
        self._file, self._count_bytes, self._offset_bytes = file, count_bytes, offset_bytes

    def end_of_data(self) -> int:
        records = self._count()
        lengths = self._list(self._dimension)
        self._list(self._attribute)
        ends, in_record = [0], []
        for dims, itemsize, begin in self._list(self._variable):
            shape = [lengths[dim] for dim in dims]
            if shape[:1] == [0]:  # The unlimited dimension.
                in_record.append((begin, math.prod(shape[1:]) * itemsize))
            else:
                ends.append(begin + math.prod(shape) * itemsize)
        sizes = [size_bytes for _, size_bytes in in_record]
        record_bytes = sizes[0] if len(sizes) == 1 else sum(map(_padded, sizes))
        if records:
            ends += [begin + (records - 1) * record_bytes + size for begin, size in in_record]
        return max(ends)

    def _number(self, size_bytes: int) -> int:
        if len(data := self._file.read(size_bytes)) < size_bytes:
            raise EOFError
        return int.from_bytes(data, "big")

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _list(self, item: Callable[[], Item]) -> list[Item]:
        self._number(4)  # It says what the items are.
        return [item() for _ in range(self._count())]

    def _skip_array(self, itemsize: int = 1) -> None:
        self._file.seek(_padded(self._count() * itemsize), os.SEEK_CUR)

    def _dimension(self) -> int:
        self._skip_array()
        return self._count()

    def _attribute(self) -> None:
        self._skip_array()
        self._skip_array(_TYPE_BYTES[self._number(4)])

    def _variable(self) -> tuple[list[int], int, int]:
        self._skip_array()
        dims = [self._count() for _ in range(self._count())]
        self._list(self._attribute)
        itemsize = _TYPE_BYTES[self._number(4)]
        self._count()  # Its size, which overflows for large variables.
        return dims, itemsize, self._number(self._offset_bytes)
