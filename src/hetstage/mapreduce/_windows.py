"""The one-sided communication of a job, with passive targets.

Each rank has a small status window, and a dynamic one to which it attaches its runs. To announce a
part of a run, it writes the address and the size into the status window of the rank that needs it.
"""

import enum
import mmap
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetstage.errors import MapReduceError
from hetstage.mapreduce._sorted_runs import SortedRun

# The words of a status window. Announcements follow: by phase and source, an address and a size.
_FAILED, _HOST_COUNTER, _COMMON_COUNTER, _ANNOUNCEMENTS = range(4)

#: How often the progress thread calls MPI: while ranks claim tasks, and while they pull pairs.
_CLAIM_TICK_SECONDS, _PULL_TICK_SECONDS = 0.002, 0.0005
#: A rank that waits spins for this long, and then sleeps between its looks.
_SPIN_SECONDS, _NAP_SECONDS = 0.05, 0.0002


class Phase(enum.IntEnum):
    REDUCE = 0
    COMBINE = 1


class RemoteSpan(NamedTuple):
    rank: int
    address: int
    size_bytes: int


class PeerHasFailed(Exception):
    """Another rank has failed. Its error follows once the windows are closed."""


class Windows:
    """Collective to make and to close. A lone rank needs no window, and makes none."""

    def __init__(self, comm: Any, chunk_bytes: int, depth: int) -> None:
        from mpi4py import MPI

        self._mpi, self._comm, self._chunk_bytes = MPI, comm, chunk_bytes
        self._depth = depth
        self.hosts: list[str] = comm.allgather(socket.gethostname())
        self._attached: list[tuple[SortedRun, Any]] = []
        self._pulls: dict[int, tuple[Any, Any]] = {}
        self._mpi_lock = threading.Lock()  # Held while calling MPI.
        self._mpi_lock.acquire()
        self._closing = threading.Event()
        self._progress_thread: threading.Thread | None = None
        self._tick_seconds = _CLAIM_TICK_SECONDS
        self._evicted_to_bytes = 0
        if comm.size == 1:
            return
        node = comm.Split_type(MPI.COMM_TYPE_SHARED)
        is_one_host = node.size == comm.size
        node.Free()
        size_bytes = 8 * (_ANNOUNCEMENTS + 2 * len(Phase) * comm.size)
        try:
            self._data = MPI.Win.Create_dynamic(comm=comm)
            allocate = MPI.Win.Allocate_shared if is_one_host else MPI.Win.Allocate
            self._status = allocate(size_bytes, 8, comm=comm)
        except MPI.Exception as error:
            raise MapReduceError(
                f"this MPI cannot make windows ({error}). For Open MPI 4, take the communicator "
                "from hetstage.mapreduce.world() before anything imports mpi4py.MPI, or set "
                "OMPI_MCA_osc=sm,pt2pt and MPI4PY_RC_THREAD_LEVEL=serialized."
            ) from None
        for window in self._data, self._status:
            window.Set_errhandler(MPI.ERRORS_RETURN)
            window.Lock_all(MPI.MODE_NOCHECK)
        self._status.tomemory()[:size_bytes] = bytes(size_bytes)
        self._status.Sync()
        comm.Barrier()
        if not is_one_host:  # Atomics in shared memory need nothing of their target.
            self._start_progress_thread()

    def _start_progress_thread(self) -> None:
        if (
            self._progress_thread is None
            and self._mpi.Query_thread() >= self._mpi.THREAD_SERIALIZED
        ):
            self._progress_thread = threading.Thread(
                target=self._progress_loop, name="mapreduce", daemon=True
            )
            self._progress_thread.start()

    def _progress_loop(self) -> None:
        while not self._closing.wait(self._tick_seconds):
            if self._mpi_lock.acquire(blocking=False):
                try:
                    self._make_progress()
                finally:
                    self._mpi_lock.release()

    def _make_progress(self) -> None:
        """Calls MPI. Without RDMA, a one-sided call completes only when its target does so."""
        self._comm.Iprobe()
        # Only when it frees something: UCX keeps a record of every madvise.
        if any(run.is_mapped for run, _ in self._attached):
            if (mapped_bytes := _mapped_bytes()) > self._evicted_to_bytes + 2 * self._chunk_bytes:
                for run, _ in self._attached:
                    run.evict()
                mapped_bytes = self._evicted_to_bytes = _mapped_bytes()
            self._evicted_to_bytes = min(self._evicted_to_bytes, mapped_bytes)

    @contextmanager
    def background_progress(self) -> Iterator[None]:
        """Lets the progress thread run during long work.

        Inside, only `pull`'s chunks may call MPI.
        """
        self._mpi_lock.release()
        try:
            yield
        finally:
            self._mpi_lock.acquire()

    def claims(self, tasks: NDArray[np.intp], hosts: Sequence[str]) -> Iterator[int | None]:
        """Claims tasks and yields them: first those of this host, then those of no rank's host.

        Yields `None` after a task if too few are left for every rank to prefetch one.
        """
        if self._comm.size == 1:
            yield from tasks.tolist()
            return
        here = self.hosts[self._comm.rank]
        queues = [(tasks, 0, _COMMON_COUNTER, len(self.hosts))]
        if hosts:
            where = np.array(hosts)[tasks]
            queues = [
                (
                    tasks[where == here],
                    self.hosts.index(here),
                    _HOST_COUNTER,
                    self.hosts.count(here),
                ),
                (tasks[~np.isin(where, self.hosts)], 0, _COMMON_COUNTER, len(self.hosts)),
            ]
        one, turn = np.ones(1, np.int64), np.zeros(1, np.int64)
        for queue, owner, counter, claimants in queues:
            while len(queue):
                self._read_status(_FAILED + 1)
                self._status.Fetch_and_op(one, turn, owner, counter, self._mpi.SUM)
                self._status.Flush(owner)
                if turn[0] >= len(queue):
                    break
                yield int(queue[turn[0]])
                if len(queue) - turn[0] < 2 * claimants:
                    yield None

    def _read_status(self, count: int) -> NDArray[np.int64]:
        """The first words of this rank's status. Each is read atomically."""
        words, rank = np.zeros(count, np.int64), self._comm.rank
        target = 0, count, self._mpi.INT64_T
        typed = [words, self._mpi.INT64_T]
        self._status.Get_accumulate([words.copy(), typed[1]], typed, rank, target, self._mpi.NO_OP)
        self._status.Flush(rank)
        if words[_FAILED]:
            raise PeerHasFailed
        return words

    def _write_status(self, messages: dict[int, Sequence[int]], at: int) -> None:
        held = {rank: np.array(words, np.int64) for rank, words in messages.items()}
        for rank, words in held.items():
            target = at, len(words), self._mpi.INT64_T
            self._status.Accumulate([words, self._mpi.INT64_T], rank, target, self._mpi.REPLACE)
        self._status.Flush_all()

    def announce(self, phase: Phase, run: SortedRun, spans: dict[int, tuple[int, int]]) -> None:
        """Lets each of those ranks pull its span of the run, which must last until `close`."""
        if not spans:
            return
        base = 0
        if run.size_bytes:
            self._data.Attach(memory := run.expose())
            self._attached.append((run, memory))
            self._data.Sync()
            base = self._mpi.Get_address(memory)
        self._tick_seconds = _PULL_TICK_SECONDS
        self._start_progress_thread()
        # The two words may arrive in any order, so neither is 0.
        messages: dict[int, Sequence[int]] = {
            rank: (base + start + 1, stop - start + 1) for rank, (start, stop) in spans.items()
        }
        self._write_status(messages, self._slot(phase, self._comm.rank))

    def _slot(self, phase: Phase, source: int) -> int:
        return int(_ANNOUNCEMENTS + 2 * (phase * self._comm.size + source))

    def arrivals(self, phase: Phase, awaited: set[int], seconds: float) -> list[RemoteSpan]:
        """The spans that `awaited` ranks announce within `seconds`.

        Removes those ranks from the set.
        """
        found: list[RemoteSpan] = []

        def look() -> bool:
            slots = self._read_status(self._slot(phase, self._comm.size))[self._slot(phase, 0) :]
            pairs = slots.reshape(-1, 2)
            for rank in awaited.intersection(np.flatnonzero(pairs.all(axis=1)).tolist()):
                found.append(RemoteSpan(rank, *(pairs[rank] - 1).tolist()))
                awaited.remove(rank)
            return bool(found)

        if awaited:
            self._wait(look, seconds)
        return found

    def _wait(self, condition: Callable[[], bool], seconds: float = float("inf")) -> None:
        start = time.monotonic()
        while not condition() and (waited := time.monotonic() - start) < seconds:
            self._make_progress()
            if waited < _SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(_NAP_SECONDS)

    def pull(self, remote: RemoteSpan) -> Iterator[NDArray[np.uint8]]:
        """Starts now, and prefetches chunks. Iterate within `background_progress`."""
        starts = iter(range(0, remote.size_bytes, self._chunk_bytes))
        coming: deque[tuple[Any, NDArray[np.uint8]]] = deque()

        def request(buffer: NDArray[np.uint8] | None = None) -> None:
            if (start := next(starts, None)) is not None:
                size = min(self._chunk_bytes, remote.size_bytes - start)
                chunk = np.empty(size, np.uint8) if buffer is None else buffer[:size]
                target = remote.address + start, size, self._mpi.BYTE
                coming.append(
                    (self._data.Rget([chunk, self._mpi.BYTE], remote.rank, target), chunk)
                )
                self._pulls[id(chunk)] = coming[-1]

        def chunks() -> Iterator[NDArray[np.uint8]]:
            # The target is likely to be in MPI just now, for its own pulls, so all are awaited.
            with self._mpi_lock:
                self._wait(lambda: all(pending.Test() for pending, _ in coming))
            while coming:
                pending, chunk = coming.popleft()
                with self._mpi_lock:
                    self._wait(pending.Test)
                    del self._pulls[id(chunk)]
                yield chunk
                with self._mpi_lock:
                    self._make_progress()
                    request(chunk)

        for _ in range(self._depth):
            request()
        return chunks()

    def fail(self) -> None:
        """Tells the others to stop."""
        if self._comm.size > 1:
            self._write_status(dict.fromkeys(range(self._comm.size), (1,)), _FAILED)

    def close(self) -> None:
        """Collective. Keeps MPI progressing until all ranks have called it."""
        self._closing.set()
        if self._progress_thread is not None:
            self._progress_thread.join()
        if self._comm.size == 1:
            return
        for pending, _ in self._pulls.values():
            self._wait(pending.Test)
        self._wait(self._comm.Ibarrier().Test)
        for window in self._data, self._status:
            window.Unlock_all()
        while self._attached:
            self._data.Detach(self._attached.pop()[1])
        for window in self._data, self._status:
            window.Free()


def _mapped_bytes() -> int:
    """The resident pages of this process that belong to files."""
    return int(Path("/proc/self/statm").read_bytes().split()[2]) * mmap.PAGESIZE
