"""Sorted runs: streams of pairs that are written once, to memory or else to a file."""

import enum
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from hetstage import _mapreduce
from hetstage.errors import MapReduceError

#: How many streams are merged at once.
FAN_IN = 16

_FIRST_BYTES = 4 << 20


class Merging(enum.IntEnum):
    """As in the kernels' merge.hpp."""

    PARTIAL = 0
    FINAL = 1
    ORDERING = 2


class SortedRun:
    def __init__(self, store: "RunStore", file: BinaryIO | None = None, name: str = "") -> None:
        self._store, self._file = store, file
        self._memory: mmap.mmap | None = None
        self._mapping: Any = None
        #: A run in a checkpoint has the name of its file, and a checksum.
        self.name, self.checksum = name, 0
        self.size_bytes = self.pairs = 0
        #: Where each of its buckets ends, if they are sorted.
        self.ends: list[int] | None = None

    def write(self, chunk: memoryview) -> None:
        if self._file is None and not self._store.take(len(chunk)):
            self._move_to_file()
        end = self.size_bytes + len(chunk)
        if self._file is None:
            self._room(end)[self.size_bytes : end] = chunk
        else:
            self._write_to_file(chunk)
        if self.name:
            self.checksum = _mapreduce.checksum(chunk, self.checksum)
        self.size_bytes = end

    def _room(self, size_bytes: int) -> mmap.mmap:
        if self._memory is None:
            self._memory = mmap.mmap(-1, _FIRST_BYTES, mmap.MAP_PRIVATE)
        elif size_bytes > len(self._memory):
            self._memory.resize(2 * size_bytes)
            with suppress(OSError):  # The kernel may have no huge pages.
                self._memory.madvise(mmap.MADV_HUGEPAGE)
        return self._memory

    def _move_to_file(self) -> None:
        with writing_in(self._store.scratch):
            self._file = tempfile.TemporaryFile(dir=self._store.scratch, buffering=0)  # noqa: SIM115
        if self._memory is not None:
            self._write_to_file(memoryview(self._memory)[: self.size_bytes])
            self._free_memory()

    def _write_to_file(self, data: memoryview) -> None:
        assert self._file is not None
        self._store.spilled_bytes += 0 if self.name else len(data)
        with writing_in(Path(self._file.name).parent if self.name else self._store.scratch):
            while data:
                data = data[self._file.write(data) :]

    def _free_memory(self) -> None:
        if self._memory is not None:
            self._store.take(-self.size_bytes)
            self._memory = None

    def span(self, bucket: int) -> tuple[int, int]:
        assert self.ends is not None
        return self.ends[bucket - 1] if bucket else 0, self.ends[bucket]

    def chunks(self, bucket: int | None = None) -> Iterator[Any]:
        start, stop = (0, self.size_bytes) if bucket is None else self.span(bucket)
        if self._memory is not None and start < stop:
            yield memoryview(self._memory)[start:stop]
            return
        while start < stop:
            assert self._file is not None
            chunk = os.pread(self._file.fileno(), min(self._store.chunk_bytes, stop - start), start)
            if not chunk:
                raise MapReduceError(
                    f"{self._file.name} was cut short while the job ran. Rerun it."
                )
            start += len(chunk)
            yield chunk

    def expose(self) -> Any:
        """Its bytes, for a window: memory, or a map of its file. It must not be empty."""
        if self._file is None:
            assert self._memory is not None
            return memoryview(self._memory)[: self.size_bytes]
        from hetstage.storage import allocate_memory

        hints = {
            "alloc_type": "storage",
            "storage_alloc_filename": f"/proc/self/fd/{self._file.fileno()}",
            "storage_alloc_discard": True,
        }
        self._mapping = allocate_memory(self.size_bytes, hints)
        return self._mapping.buffer

    @property
    def is_mapped(self) -> bool:
        return self._mapping is not None

    def evict(self) -> None:
        """Unmaps the pages of its file that other ranks have read."""
        if self._mapping is not None:
            self._mapping.evict()

    def close(self) -> None:
        self._free_memory()
        if self._mapping is not None:
            self._mapping.free()
        if self._file is not None:
            self._file.close()
        self._mapping = self._file = None
        self._store.open_runs.discard(self)


class RunStore:
    """Shares out a rank's memory: half to its table, a quarter to runs, a quarter to chunks."""

    def __init__(self, memory_bytes: int, chunk_bytes: int, scratch: Path) -> None:
        self.table_bytes = memory_bytes // 2
        self._free_bytes = memory_bytes // 4
        self.chunk_bytes = min(chunk_bytes, memory_bytes // 4 // (2 * FAN_IN))
        #: How many chunks of a stream may be on their way.
        self.depth = min(memory_bytes // 4 // FAN_IN // self.chunk_bytes, 16)
        self.scratch = scratch
        self.spilled_bytes = 0
        self.open_runs: set[SortedRun] = set()

    def take(self, size_bytes: int) -> bool:
        if size_bytes > self._free_bytes:
            return False
        self._free_bytes -= size_bytes
        return True

    def new_run(self, file: BinaryIO | None = None, name: str = "") -> SortedRun:
        self.open_runs.add(run := SortedRun(self, file, name))
        return run

    def merge(
        self, streams: Iterable[Iterable[Any]], reducer: _mapreduce.Reducer, merging: Merging
    ) -> SortedRun:
        run = self.new_run()
        run.pairs = _mapreduce.merge(streams, reducer, merging, run.write)
        return run

    def close(self) -> None:
        for run in list(self.open_runs):
            run.close()


def merge_buckets(
    runs: Sequence[SortedRun], reducer: _mapreduce.Reducer, merged: SortedRun
) -> SortedRun:
    """Merges the runs bucket by bucket into `merged`, and closes them."""
    merged.ends = []
    for bucket in range(len(runs[0].ends or ())):
        _mapreduce.merge(
            [run.chunks(bucket) for run in runs], reducer, Merging.PARTIAL, merged.write
        )
        merged.ends.append(merged.size_bytes)
    for run in runs:
        run.close()
    return merged


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MapReduceError(
            f"cannot write in {str(folder)!r}: {error.strerror}. Make room there, or name another "
            "folder."
        ) from None
