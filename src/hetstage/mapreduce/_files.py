"""Files as input. A task has the records that start within its bytes, wherever they end."""

import bisect
import codecs
import hashlib
import itertools
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hetstage import _mapreduce
from hetstage.errors import MapReduceError
from hetstage.mapreduce._inputs import Input, InputTasks, Position, TaskData, choose_task_bytes
from hetstage.mapreduce._ranks import on_all, on_root

Path = str | bytes | os.PathLike[str]
Paths = Path | Iterable[Path]

#: What is read past a task's end, in the hope that its last record ends there.
_OVERLAP_BYTES = 4096
#: What is read of all files together to tell them from others, in samples of `_SAMPLE_BYTES`.
_IDENTIFYING_BYTES = 1 << 20
_SAMPLE_BYTES = 4096


class _Files(Input):
    def __init__(self, paths: Paths, separators: bytes, dtype: np.dtype[Any]) -> None:
        several = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
        self._names = [os.fsdecode(path) for path in several]
        self._separators, self._dtype = separators, dtype

    def _cut(self, comm: Any, task_bytes: int | None) -> InputTasks:
        if len(set(on_all(comm, lambda: _digest(repr(self._names).encode())))) > 1:
            raise MapReduceError("the ranks name different files. Give every rank the whole list.")
        files = on_root(comm, lambda: [self._examine(name) for name in self._names])
        return _FileTasks(files, self._separators, self._dtype, task_bytes)

    def _examine(self, name: str) -> "_File":
        with _opened(name) as fd:
            status, head = os.fstat(fd), os.pread(fd, _SAMPLE_BYTES, 0)
        if head and not status.st_size:
            raise MapReduceError(f"{name!r} does not tell its size. Copy it to an ordinary file.")
        if status.st_size % self._dtype.itemsize:
            raise MapReduceError(
                f"{name!r} has {status.st_size} bytes, which is no whole number of records of "
                f"{self._dtype.itemsize}. Check the dtype, and that the file is complete."
            )
        if self._separators and _is_utf16(head):
            raise MapReduceError(f"{name!r} is UTF-16. Convert it: iconv -f UTF-16 -t UTF-8.")
        has_mark = self._separators and head.startswith(codecs.BOM_UTF8)
        times = status.st_mtime_ns, status.st_ctime_ns
        return _File(name, 3 if has_mark else 0, status.st_size, status.st_ino, *times)


class Text(_Files):
    """Files of records that end at any one of the bytes in `separators`, or with the file.

    A record is `bytes`, without its separator, and a line also without a carriage return before
    that. With several separators, empty records are left out. A UTF-8 byte order mark is skipped.
    """

    def __init__(self, paths: Paths, separators: bytes = b"\n") -> None:
        if not isinstance(separators, bytes) or not separators:
            raise TypeError(f'separators={separators!r}: give one or more bytes, such as b"\\n".')
        super().__init__(paths, separators, np.dtype(np.uint8))


class Records(_Files):
    """Files of records of one NumPy dtype, with no header, as `ndarray.tofile` writes them."""

    def __init__(self, paths: Paths, dtype: DTypeLike) -> None:
        record = np.dtype(dtype)
        if record.hasobject or record.shape or not record.itemsize:
            raise TypeError(f"no file holds records of {record}. Give a plain or structured dtype.")
        super().__init__(paths, b"", record)


class _File(NamedTuple):
    name: str
    start: int
    size_bytes: int
    inode: int
    modified_ns: int
    changed_ns: int


class _Open:
    def __init__(self, file: _File) -> None:
        from mpi4py import MPI

        self.file = file
        with _opened(file.name) as fd:
            # MPI-IO takes a colon in a name for a file system prefix.
            self.handle = MPI.File.Open(MPI.COMM_SELF, f"/proc/self/fd/{fd}", MPI.MODE_RDONLY)
            self.fd = os.dup(fd)
        self.reads: list[Any] = []

    def check(self, is_whole: bool) -> None:
        now, file = os.fstat(self.fd), self.file
        if not is_whole or (now.st_size, now.st_mtime_ns) != (file.size_bytes, file.modified_ns):
            raise MapReduceError(
                f"{file.name!r} has changed while it was read, or is not the same file on every "
                "host. Run the job when it is complete, on a file system that all ranks share."
            )

    def close(self) -> None:
        for request in self.reads:
            request.Wait()
        self.handle.Close()
        os.close(self.fd)


class _FileTasks(InputTasks):
    def __init__(
        self, files: list[_File], separators: bytes, dtype: np.dtype[Any], wanted_bytes: int | None
    ) -> None:
        self._files, self._separators, self._dtype = files, separators, dtype
        self.task_bytes = choose_task_bytes(wanted_bytes, sum(file.size_bytes for file in files))
        self._step = max(self.task_bytes // dtype.itemsize, 1) * dtype.itemsize
        counts = (len(range(file.start, file.size_bytes, self._step)) for file in files)
        self._firsts = [0, *itertools.accumulate(counts)]
        self.count = self._firsts[-1]
        room = min(self._step, max((file.size_bytes for file in files), default=0))
        self._buffers = itertools.cycle(np.empty((2, 1 + room + _OVERLAP_BYTES), np.uint8))
        self._open: dict[int, _Open] = {}

    def start_reading(self, task: int) -> Callable[[], TaskData]:
        from mpi4py import MPI

        index = bisect.bisect_right(self._firsts, task) - 1
        source, file = self._opened(index), self._files[index]
        start = file.start + (task - self._firsts[index]) * self._step
        stop = min(start + self._step, file.size_bytes)
        # The byte before says whether a record starts with the task.
        first = start - 1 if self._separators and start > file.start else start
        last = min(stop + _OVERLAP_BYTES, file.size_bytes) if self._separators else stop
        data = next(self._buffers)[: last - first]
        request = source.handle.Iread_at(first, data)
        source.reads = [*filter(None, source.reads), request]

        def finish() -> TaskData:
            request.Wait(status := MPI.Status())
            source.check(status.Get_count(MPI.BYTE) == data.size)
            if not self._separators:
                return TaskData(data.view(self._dtype), Position(file.name, start))
            skipped = self._end_of_record(data[: stop - first - 1]) if first < start else 0
            if skipped is None:
                return TaskData(data[:0], Position(file.name, start), self._separators)
            records = self._whole_records(source, data[skipped:], first + skipped, stop)
            return TaskData(records, Position(file.name, first + skipped), self._separators)

        return finish

    def _end_of_record(self, data: Any) -> int | None:
        return _mapreduce.find_any(data, self._separators) + 1 or None

    def _whole_records(
        self, source: _Open, data: NDArray[np.uint8], start: int, stop: int
    ) -> NDArray[np.uint8]:
        """`data` is the file from `start` on. The last record is the one that has `stop - 1`."""
        searched = stop - 1 - start
        if end := self._end_of_record(data[searched:]):
            return data[: searched + end]
        if start + data.size == source.file.size_bytes:
            return data
        whole = bytearray(data.data)
        while not end and start + len(whole) < source.file.size_bytes:
            more = os.pread(source.fd, min(len(whole), 1 << 24), start + len(whole))
            source.check(bool(more))
            end = self._end_of_record(more)
            whole += more[:end]
        return np.frombuffer(whole, np.uint8)

    def _opened(self, index: int) -> _Open:
        """Keeps the files of this read and of the one before."""
        source = self._open.pop(index, None) or _Open(self._files[index])
        self._open[index] = source
        if len(self._open) > 2:
            self._open.pop(next(iter(self._open))).close()
        return source

    def identify(self, comm: Any) -> dict[str, Any]:
        samples = max(_IDENTIFYING_BYTES // _SAMPLE_BYTES // max(len(self._files), 1), 2)

        def describe(file: _File) -> dict[str, Any]:
            last = max(file.size_bytes - _SAMPLE_BYTES, 0)
            starts = sorted({last * n // (samples - 1) for n in range(samples)})
            with _opened(file.name) as fd:
                digest = _digest(b"".join(os.pread(fd, _SAMPLE_BYTES, at) for at in starts))
            return {
                "name": os.path.normpath(file.name),
                "size": file.size_bytes,
                "modified_ns": file.modified_ns,
                "samples": digest,
            }

        return {
            "input": {
                "files": on_root(comm, lambda: [describe(file) for file in self._files]),
                "records": self._separators.hex() or str(self._dtype.descr),
            },
            # A write between the samples shows here, even if the time of modification is put back.
            "changed_ns": {
                f"{index} {file.inode}": file.changed_ns
                for index, file in enumerate(self._files)
                if file.size_bytes > samples * _SAMPLE_BYTES
            },
        }

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


@contextmanager
def _opened(name: str) -> Iterator[int]:
    try:
        fd = os.open(name, os.O_RDONLY | os.O_NONBLOCK)  # A pipe would wait for its writer.
    except OSError as error:
        raise MapReduceError(
            f"cannot read {name!r}: {error.strerror}. Name a file that every rank can read."
        ) from None
    try:
        if not stat.S_ISREG(mode := os.fstat(fd).st_mode):
            remedy = "Name the files in it" if stat.S_ISDIR(mode) else "Save its data to one"
            raise MapReduceError(f"{name!r} is no regular file. {remedy}.")
        yield fd
    finally:
        os.close(fd)


def _is_utf16(head: bytes) -> bool:
    """A byte order mark is not enough, as invalid UTF-8 may start with the same bytes."""
    if not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    text = head.decode("utf-16", "ignore")
    blanks, blank_bytes = text.count(" ") + text.count("\n"), head.count(b" ") + head.count(b"\n")
    return sum(map(str.isascii, text)) > len(text) // 2 or blanks > max(blank_bytes // 2, 1)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
