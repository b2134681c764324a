"""The addresses of a map, which last for as long as any array uses them."""

import atexit
import os
import sys
import weakref

from hetstage.errors import StorageError
from hetstage.storage._library import call


class Region:
    """The base of a map's arrays."""

    def __init__(self, address: int, size_bytes: int, writable: bool) -> None:
        self.address = address
        self.process = os.getpid()
        self.__array_interface__ = {
            "version": 3,
            "shape": (size_bytes,),
            "typestr": "|u1",
            "data": (address, not writable),
        }
        # At exit, arrays may still be in use.
        weakref.finalize(self, _unmap, address, self.process).atexit = False
        _regions.add(self)


_regions: weakref.WeakSet[Region] = weakref.WeakSet()


def _unmap(address: int, process: int) -> None:
    if os.getpid() != process:
        return
    try:
        call("umunmap", address, True)
    except StorageError as error:
        call("umunmap", address, False)
        _report_loss(error)


@atexit.register
def _sync_all() -> None:
    for region in list(_regions):
        try:
            if region.process == os.getpid():
                call("umsync", region.address, False)
        except StorageError as error:
            call("ummap_discard", region.address)
            _report_loss(error)


def _report_loss(error: StorageError) -> None:
    print(
        f"ummap: {error.strerror} The map was never closed, and its last changes are lost.",
        file=sys.stderr,
    )
