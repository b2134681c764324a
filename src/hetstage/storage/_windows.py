"""MPI windows on storage for mpi4py programs, with nothing preloaded."""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hetstage.base.collective import failing_together
from hetstage.storage._windows_library import Allocation, call

if TYPE_CHECKING:
    from mpi4py import MPI

    Hints = Mapping[str, object] | MPI.Info | None

# The calls that name a target, and how many buffers come before its rank.
_TRANSFERS = dict.fromkeys(("Put", "Get", "Rput", "Rget", "Accumulate", "Raccumulate"), 1)
_TRANSFERS |= {"Get_accumulate": 2, "Rget_accumulate": 2, "Fetch_and_op": 2, "Compare_and_swap": 3}
_ON_ONE_ELEMENT = ("Fetch_and_op", "Compare_and_swap")
_HANDLES = ("handle", "py2f", "toint")


def allocate_window(
    size: int,
    disp_unit: int = 1,
    info: Hints = None,
    comm: MPI.Intracomm | None = None,
    shared: bool = False,
) -> Window:
    """As `MPI.Win.Allocate`, or `Allocate_shared`, but it follows the storage hints in `info`.

    Collective. All ranks raise `ValueError` for a bad hint, and `StorageError` for a bad file.
    """
    from mpi4py import MPI

    comm = MPI.COMM_WORLD if comm is None else comm
    if not comm or comm.is_inter:
        raise ValueError("a window needs an intracommunicator. Give one, such as MPI.COMM_WORLD.")
    made = Allocation()
    with _as_info(info, comm) as hints:
        call("allocate", _word(size), _word(disp_unit), hints.handle, comm.handle, shared, made)
        if not made.window:
            allocate = MPI.Win.Allocate_shared if shared else MPI.Win.Allocate
            return Window(allocate(size, disp_unit, hints, comm), made, comm.rank, shared)
    win = MPI.Win.fromhandle(made.handle)
    win.Set_errhandler(MPI.ERRORS_RETURN)
    return Window(win, made, comm.rank, shared)


def allocate_memory(size: int, info: Hints) -> Memory:
    """As `MPI.Alloc_mem` with storage hints, for `Win.Attach`. It is not collective."""
    from mpi4py import MPI

    made = Allocation()
    with _as_info(info, MPI.COMM_SELF) as hints:
        call("allocate_memory", _word(size), hints.handle, made)
    return Memory(made, size)


class Memory:
    """Bytes on storage. No view of `buffer` may be used after `free()`."""

    def __init__(self, made: Allocation, size: int) -> None:
        self._region = made.region
        self.buffer: NDArray[np.uint8] = np.frombuffer(
            memoryview((ctypes.c_char * size).from_address(made.base)), np.uint8
        )
        #: Whether the file held these bytes before.
        self.restored = bool(made.is_restored)

    def persist(self) -> None:
        """Makes the bytes durable."""
        call("sync", self._live())

    def evict(self) -> None:
        """Takes the stored pages out of this process' memory. Their contents are kept."""
        call("evict", self._live())

    def free(self) -> None:
        region, self._region = self._region, 0
        self.buffer = np.empty(0, np.uint8)
        if region:
            call("free_memory", region)

    def _live(self) -> int:
        if not self._region:
            raise ValueError("this memory has been freed. Allocate it again.")
        return int(self._region)


class Window:
    """Has the methods of `MPI.Win`.

    It is no subclass, whose buffer would be what MPI takes the window's memory to be.
    """

    def __init__(self, win: MPI.Win, made: Allocation, rank: int, shared: bool) -> None:
        self._win, self._made, self._rank, self._shared = win, made, rank, shared
        #: Whether the file held this rank's part before.
        self.restored = bool(made.is_restored)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _HANDLES:
            raise AttributeError(
                f"a Window has no {name}, as other code would put to the wrong places in it. "
                "To share a window with C or Fortran, use `hetstage exec --windows`."
            )
        found = getattr(self._win, name)
        if name in _TRANSFERS and self._made.is_shifted:
            peers = self._made.peers[: self._win.group_size]
            found = _translating(found, name, [(peer.unit, peer.shift) for peer in peers])
        if callable(found):
            setattr(self, name, found)
        return found

    def __bool__(self) -> bool:
        return bool(self._win)

    def persist(self) -> None:
        """Makes this rank's part durable. Unlike `Sync`, it needs no epoch."""
        if not self:
            raise ValueError("this window has been freed. Allocate it again.")
        if self._made.region:
            call("sync", self._made.region)

    def Sync(self) -> None:
        self._win.Sync()
        self.persist()

    def Free(self) -> None:
        from mpi4py import MPI

        win, made = self._win, self._made
        vars(self).clear()  # The methods that were looked up.
        Window.__init__(self, MPI.Win(), Allocation(), 0, False)
        if made.window:
            call("free", made.window)
        else:
            win.Free()

    def free(self) -> None:
        if self:
            self.Free()

    def tomemory(self) -> MPI.buffer:
        return self._part(self._rank)[0] if self._made.window else self._win.tomemory()

    def Shared_query(self, rank: int) -> tuple[MPI.buffer, int]:
        ranks = range(self._win.group_size)
        if not self._made.has_peers_mapped or rank >= len(ranks):
            return self._win.Shared_query(rank)
        if rank < 0:
            rank = next((other for other in ranks if self._made.peers[other].size), 0)
        return self._part(rank)

    def Get_attr(self, keyval: int) -> Any:
        from mpi4py import MPI

        if not self._made.window:
            return self._win.Get_attr(keyval)
        own = self._made.peers[self._rank]
        flavor = MPI.WIN_FLAVOR_SHARED if self._shared else MPI.WIN_FLAVOR_ALLOCATE
        known = {MPI.WIN_BASE: own.base, MPI.WIN_SIZE: own.size, MPI.WIN_DISP_UNIT: own.unit}
        return (known | {MPI.WIN_CREATE_FLAVOR: flavor}).get(keyval, self._win.Get_attr(keyval))

    def Get_info(self) -> MPI.Info:
        info = self._win.Get_info()
        if self._made.region:
            call("describe", self._made.region, info.handle)
        return info

    @property
    def info(self) -> MPI.Info:
        return self.Get_info()

    @property
    def attrs(self) -> tuple[int, int, int]:
        from mpi4py import MPI

        base, size, unit = map(self.Get_attr, (MPI.WIN_BASE, MPI.WIN_SIZE, MPI.WIN_DISP_UNIT))
        return base, size, unit

    @property
    def flavor(self) -> int:
        from mpi4py import MPI

        return int(self.Get_attr(MPI.WIN_CREATE_FLAVOR))

    def _part(self, rank: int) -> tuple[MPI.buffer, int]:
        from mpi4py import MPI

        peer = self._made.peers[rank]
        return MPI.buffer.fromaddress(peer.base, peer.size), peer.unit


def _translating(
    transfer: Callable[..., Any], name: str, peers: list[tuple[int, int]]
) -> Callable[..., Any]:
    """`transfer` for a window whose displacements are in bytes, and shifted."""
    at = _TRANSFERS[name]
    keyword = "target_disp" if name in _ON_ONE_ELEMENT else "target"

    def translate(rank: int, target: Any) -> Any:
        if isinstance(target, tuple | list):
            return (translate(rank, target[0] if target else 0), *target[1:])
        if not 0 <= rank < len(peers) or (target or 0) < 0:
            return target
        unit, shift = peers[rank]
        return operator.index(target or 0) * unit + shift

    def translated(*given: Any, **named: Any) -> Any:
        if len(given) > at + 1:
            target = translate(given[at], given[at + 1])
            return transfer(*given[: at + 1], target, *given[at + 2 :], **named)
        rank = given[at] if len(given) > at else named["target_rank"]
        return transfer(*given, **named | {keyword: translate(rank, named.get(keyword))})

    return translated


def _word(number: int) -> int:
    """Clamps to a machine word, so that the library refuses a bad value on every rank."""
    return max(-1, min(operator.index(number), 2**63 - 1))


def _text(value: object) -> str:
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


@contextmanager
def _as_info(hints: Hints, comm: MPI.Intracomm) -> Iterator[MPI.Info]:
    """Collective, so that what MPI cannot hold is refused on every rank."""
    from mpi4py import MPI

    pairs = {key: _text(value) for key, value in (hints or {}).items()}
    with failing_together(comm):
        for key, text in pairs.items():
            if not (text.isprintable() and 0 < len(text.encode()) < MPI.MAX_INFO_VAL):
                raise ValueError(
                    f"the hint {key} is {text!r}. In this MPI it must be UTF-8, of 1 to "
                    f"{MPI.MAX_INFO_VAL - 1} bytes; a relative path may be shorter."
                )
    info = MPI.Info.Create(pairs)
    try:
        yield info
    finally:
        info.Free()
