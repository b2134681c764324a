"""NumPy arrays that are paged to storage in user space."""

import ctypes
import math
import mmap
import multiprocessing
import numbers
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hetstage import _engine
from hetstage.arrays.arguments import MAX_EXTENT, check_counts
from hetstage.arrays.dtypes import element_type
from hetstage.base.sizes import parse_size
from hetstage.storage import _library
from hetstage.storage._library import call
from hetstage.storage._region import MapHandle, Region
from hetstage.storage._targets import Elements, Shape, Staged, Target, file_storage, staged_storage

_SEGMENT_BYTES = 1 << 20
_FIGURES = (
    "segment_bytes",
    "resident_bytes",
    "peak_bytes",
    "pinned_bytes",
    "share_bytes",
    "dirty_segments",
    "read_bytes",
    "written_bytes",
    "writes",
    "faults",
    "evictions",
)


def ummap(
    path: Target,
    shape: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    segment: int | str | None = None,
    limit: int | str | None = None,
    policy: str = "fifo",
    mode: str = "a",
    offset: int | None = None,
    order: str = "C",
    read: bool = True,
    flush_interval: float | None = None,
    sparse: bool = False,
    direct: bool = False,
    shared: bool | None = None,
    mechanism: str = "auto",
) -> "Mapped":
    """Map a file, or a `Staged` step, as an array that may be larger than memory.

    Args:
        shape: Needed for a file. For a `Staged`, that of the whole step.
        dtype: Needed for a file. A step that is read knows both.
        segment: The bytes that are loaded and written at a time: whole pages, by default 1 MiB.
        limit: The most of this map to have in memory. The node's limit holds as well.
        policy: Which segment leaves first: "fifo", "lifo", "lru" or "wiro".
        mode: "r" reads, "r+" also writes, and "a" also creates. None truncates.
        offset: Where in the file the array starts. Without it, the array is the whole file.
        order: "C" or "F".
        read: False: segments start as zeros, whatever the storage has.
        flush_interval: Seconds between syncs in the background.
        sparse: Set no disk space aside.
        direct: Bypass the kernel's page cache. The offset and the size must be whole pages.
        shared: Whether the kernel maps the file, so that other processes see each store at once.
            By default it does when the process forks, is a worker, or meets another map.
        mechanism: "userfaultfd" or "mprotect", to have that or an error.
    """
    _choose("mode", mode, ("r", "r+", "a"))
    whole, elements = _describe(path, shape, dtype, _choose("order", order, ("C", "F")) == 1, read)
    unit = math.lcm(mmap.PAGESIZE, elements.dtype.itemsize if isinstance(path, Staged) else 1)
    limit_bytes = 0 if limit is None else parse_size(limit)
    fitting = min(_SEGMENT_BYTES, limit_bytes // 16) if limit_bytes else _SEGMENT_BYTES
    options = _library.Options(
        _library.ABI,
        ptype=_choose("policy", policy, _library.POLICIES),
        seg_size=max(fitting // unit, 1) * unit if segment is None else parse_size(segment),
        limit=limit_bytes,
        read_only=mode == "r",
        skip_read=not read,
        flush_interval=_milliseconds(flush_interval),
        mechanism=_choose("mechanism", mechanism, _library.MECHANISMS),
    )
    address = ctypes.c_void_p()
    with _storage(path, offset, whole, elements, mode, sparse, direct) as storage:
        storage.flags |= _sharing(shared)
        call("ummap_open", elements.size_bytes, storage, options, address)
    handle = MapHandle(address.value or 0, None if read else _step_of(path))
    return Mapped(Region(handle, elements.size_bytes, mode != "r"), whole, elements, direct)


class Mapped:
    """A map, from `ummap`. Thread-safe."""

    def __init__(self, region: Region, whole: Shape, elements: Elements, direct: bool) -> None:
        self._remains = region.handle
        self._direct = direct
        self._whole = whole
        self._elements = elements
        self._writable = np.asarray(region).flags.writeable
        self._array: NDArray[Any] | None = np.ndarray(
            elements.shape,
            elements.dtype,
            np.asarray(region),
            order="F" if elements.fortran else "C",
        )

    @property
    def array(self) -> NDArray[Any]:
        """An ordinary array. Pin it before a system call or MPI is given any of it."""
        array = self._array
        if array is None:
            raise ValueError("the map is closed. Map it again with ummap.")
        return array

    @property
    def mechanism(self) -> str:
        """How touches are noticed: "userfaultfd" or "mprotect"."""
        return _library.MECHANISMS[self._figure("mechanism")]

    @property
    def shared(self) -> bool:
        """Whether it is now the kernel's mapping of its file, which has every store at once."""
        return bool(self._figure("shared"))

    def sync(self, box: Any = None, *, evict: bool = False) -> None:
        """Make the changes to the array, or to a box of it, durable; `evict` also frees it."""
        part = self._part(box)
        if part.size:
            call("ummap_sync_range", *_span(part), bool(evict))
        if part.size == math.prod(self._elements.shape):
            self._remains.new_step = None

    @contextmanager
    def pin(self, box: Any = None, *, write: bool | None = None) -> Iterator[NDArray[Any]]:
        """Keep the array, or a box of it, in memory, where system calls and MPI can use it.

        With `write`, the default unless the map is read-only, they may also write to it, and so all
        of it counts as changed.
        """
        part = self._part(box)
        if not part.size:
            yield part
            return
        writes = self._writable if write is None else write
        pinned = (*_span(part), mmap.PROT_READ | (mmap.PROT_WRITE if writes else 0))
        call("ummap_pin", *pinned)
        try:
            yield part
        finally:
            call("ummap_unpin", *pinned)

    def remap(
        self, path: Target, offset: int | None = None, *, carry: str = "all", sync: bool = True
    ) -> None:
        """Put other storage behind the same array.

        Args:
            carry: "all": the next sync writes the whole array there. "changes": only segments that
                change go there. "none": the array shows what is there.
            sync: First write the changes so far to the old storage.
        """
        array = self.array
        how = _choose("carry", carry, _library.CARRIES)
        mode = "r" if not self._writable else "r+" if carry == "none" else "a"
        whole = self._whole if isinstance(path, Staged) and path.box is not None else array.shape
        sparse = carry == "changes"
        with _storage(path, offset, whole, self._elements, mode, sparse, self._direct) as storage:
            call(
                "ummap_retarget", array.ctypes.data, 0, storage, how, bool(sync), ctypes.c_void_p()
            )
        self._remains.new_step = _step_of(path) if carry == "all" else None

    def written(self) -> list[slice]:
        """The runs of the array's bytes that have been written to its present storage."""
        array = self.array
        runs: list[slice] = []
        start, size = ctypes.c_size_t(), ctypes.c_size_t()
        while True:
            call("ummap_next_written", array.ctypes.data, start, size)
            if not size.value:
                return runs
            runs.append(slice(start.value, start.value + size.value))
            start.value += size.value

    def stats(self) -> dict[str, int]:
        """The map's use of memory, and its counts of faults and I/O."""
        return {name: self._figure(name) for name in _FIGURES}

    def close(self, sync: bool = True) -> None:
        """Sync, or drop the changes, and free the memory. If the sync fails, the map stays open.

        Arrays that you still hold stay valid, and are synced again when the last of them goes.
        """
        array = self._array
        if array is None:
            return
        if sync:
            call("umsync", array.ctypes.data, True)
        else:
            call("ummap_discard", array.ctypes.data)
        self._array = self._remains.new_step = None

    def __enter__(self) -> "Mapped":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        failed = error is not None and not (isinstance(error, SystemExit) and not error.code)
        self.close(sync=not (failed and self._remains.new_step))

    def __reduce__(self) -> Any:
        raise TypeError("a map belongs to its process. Map the same file in the other.")

    def _figure(self, name: str) -> int:
        array, value = self.array, ctypes.c_int64()
        call("ummap_stat", array.ctypes.data, name.encode(), value)
        return value.value

    def _part(self, box: Any) -> NDArray[Any]:
        items = () if box is None else box if isinstance(box, tuple) else (box,)
        _engine.index_text(box)  # Refuses all but a basic index, which would give a copy.
        part: NDArray[Any] = self.array[items if ... in items else (*items, ...)]
        return part


def _sharing(shared: bool | None) -> int:
    if shared not in (None, True, False):
        raise ValueError(f"shared is {shared!r}. Use True, False or None.")
    wish = 0 if shared is None else _library.SHARED if shared else _library.PRIVATE
    return wish | (_library.WORKER if multiprocessing.parent_process() else 0)


def _step_of(target: Target) -> str | None:
    return f"step {target.step} of {target.name!r}" if isinstance(target, Staged) else None


def _span(part: NDArray[Any]) -> tuple[int, int]:
    """The address of the lowest byte, and the bytes from there to the highest."""
    reaches = [(n - 1) * stride for n, stride in zip(part.shape, part.strides, strict=True)]
    below = sum(reach for reach in reaches if reach < 0)
    return part.ctypes.data + below, sum(map(abs, reaches)) + part.itemsize


def _choose(what: str, given: str, choices: Sequence[str]) -> int:
    if given not in choices:
        raise ValueError(f"{what} is {given!r}. Use one of {', '.join(map(repr, choices))}.")
    return choices.index(given)


def _milliseconds(interval: float | None) -> int:
    if interval is None:
        return 0
    if not isinstance(interval, numbers.Real) or not 0 < float(interval) <= 2e6:
        raise ValueError(f"flush_interval is {interval!r}. Use up to 2e6 seconds, or None.")
    return math.ceil(float(interval) * 1000)


def _describe(
    target: Target, shape: Any, dtype: DTypeLike | None, fortran: bool, read: bool
) -> tuple[Shape, Elements]:
    """The shape of all that the target holds, and what the map holds of it."""
    if isinstance(target, Staged) and read and (shape is None or dtype is None):
        info = target.stage.info(target.name, target.step)
        shape, dtype = (
            info.shape if shape is None else shape,
            info.dtype if dtype is None else dtype,
        )
    if shape is None or dtype is None:
        raise TypeError("give the array's shape and dtype. Only a step that is read knows its own.")
    whole, dtype = check_counts("shape", shape), np.dtype(dtype)
    element_type(dtype)  # Refuses dtypes that hold Python objects.
    if dtype.shape:
        raise TypeError(f"dtype {dtype} has axes of its own. Put them in the shape.")
    own = (
        _engine.Placement(target.box, whole, None).block_shape
        if isinstance(target, Staged)
        else whole
    )
    size_bytes = math.prod(own) * dtype.itemsize
    if not 0 < size_bytes <= MAX_EXTENT:
        raise ValueError(f"an array of shape {own} cannot be mapped. Use 1 byte to 64 PiB.")
    return whole, Elements(own, dtype, fortran, size_bytes)


def _storage(
    target: Target,
    offset: int | None,
    whole: Shape,
    elements: Elements,
    mode: str,
    sparse: bool,
    direct: bool,
) -> AbstractContextManager[_library.Storage]:
    if not isinstance(target, Staged):
        return file_storage(target, offset, elements, mode, sparse, direct)
    if offset is not None:
        raise ValueError("a staged variable has no offset. Give Staged a box.")
    return nullcontext(staged_storage(target, whole, elements))
