"""The addresses of a map, which last for as long as any array uses them."""

import atexit
import errno
import functools
import os
import signal
import sys
import weakref
from dataclasses import dataclass, field
from types import FrameType
from typing import NoReturn

from hetstage.errors import StorageError
from hetstage.storage._library import call


@dataclass
class MapHandle:
    """What is needed to unmap a map once its arrays have gone."""

    address: int
    # The step that the map is making, until the program syncs or drops it.
    new_step: str | None = None
    process: int = field(default_factory=os.getpid)

    def sync_abandoned(self) -> None:
        """Syncs a map that was never closed. A new step is discarded, as it may be incomplete."""
        if os.getpid() != self.process:
            return
        try:
            if self.new_step is None:
                return call("umsync", self.address, False)
            loss = f"{self.new_step} may be incomplete, as its map was never closed."
        except (StorageError, ValueError) as error:
            cause = error.strerror if isinstance(error, StorageError) else error
            loss = f"{cause} The map was never closed, and its last changes are lost."
        call("ummap_discard", self.address)
        print(f"ummap: {loss}", file=sys.stderr)

    def unmap(self) -> None:
        if os.getpid() == self.process:
            self.sync_abandoned()
            call("umunmap", self.address, False)


class Region:
    """The base of a map's arrays."""

    def __init__(self, handle: MapHandle, size_bytes: int, writable: bool) -> None:
        self.handle = handle
        self.writable = writable
        self.__array_interface__ = {
            "version": 3,
            "shape": (size_bytes,),
            "typestr": "|u1",
            "data": (handle.address, not writable),
        }
        # At exit, arrays may still be in use.
        weakref.finalize(self, handle.unmap).atexit = False
        _regions.add(self)
        _watch_exits()


_regions: weakref.WeakSet[Region] = weakref.WeakSet()


@atexit.register
def _sync_abandoned_maps() -> None:
    for region in list(_regions):
        region.handle.sync_abandoned()


@functools.cache
def _watch_exits() -> None:
    """Also syncs at `os._exit`, by which workers end without running exit handlers."""
    exit_at_once = os._exit

    @functools.wraps(exit_at_once)
    def sync_and_exit(status: int) -> NoReturn:
        try:
            _sync_abandoned_maps()
            call("ummap_finish")
        finally:
            exit_at_once(status)

    os._exit = sync_and_exit
    os.register_at_fork(after_in_child=_watch_stores)


def _watch_stores() -> None:
    """In a forked child, a store into an unshared map causes SIGIO.

    Turns that into an exception.
    """
    inherits = any(region.writable for region in _regions)
    if inherits and signal.getsignal(signal.SIGIO) == signal.SIG_DFL:
        signal.signal(signal.SIGIO, _refuse_store)


def _refuse_store(number: int, frame: FrameType | None) -> NoReturn:
    for region in list(_regions):
        if region.handle.process != os.getpid():
            call("ummap_discard", region.handle.address)  # So that the next store is noticed too.
    raise StorageError(
        errno.EPERM,
        "a forked child cannot change its parent's map, which is not shared. "
        "Make a map in the child.",
    )
