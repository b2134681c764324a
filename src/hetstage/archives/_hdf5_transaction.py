"""Additions to an HDF5 file that are valid on disk at every moment.

HDF5 adds a link by rewriting its group's index in several writes, and a kill or a full disk between
two of them ruins the group. So the library never changes a group that a reader can reach. It fills
a *shadow*, a group to which no path leads, and one write of 40 bytes then copies the shadow's
object header over the visible group's. A commit writes, in this order:

1. new objects, past the end that the superblock states;
2. the superblock, with the new end;
3. the changes to older shadows, and to the link counts of older datasets;
4. the headers of the visible groups.

A replaced index thus stays intact until the superblock changes again, which is what readers check.
Offsets are those of the HDF5 File Format Specification: superblock 0 and object header 1.
"""

import io
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import h5py

SUPERBLOCK_BYTES = 96

_SIGNATURE = b"\x89HDF\r\n\x1a\n\0"  # With the superblock's version.
_END_OFFSET = 40
#: A prefix of 16 bytes, and one message: where the group's index is, or where its header goes on.
_HEADER_BYTES, _PREFIX_BYTES = 40, 16
_PAGE_BYTES = 4096
#: The formats above, and no header across two pages: a kill can cut a write where a page ends.
CREATION = {"libver": "earliest", "alignment_threshold": 1, "alignment_interval": 64}


class ForeignChange(Exception):
    """Another program has changed the file."""


def write_all(fd: int, data: Any, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        count = os.pwrite(fd, rest, offset)
        rest, offset = rest[count:], offset + count


def group_index(fd: int, address: int) -> bytes:
    """The part of a visible group's header that each commit to that group changes."""
    header = os.pread(fd, _HEADER_BYTES, address)
    if len(header) < _HEADER_BYTES or struct.unpack_from("<B7xI", header) != (1, 24):
        raise ForeignChange
    return header[_PREFIX_BYTES:]


def address_of(item: Any) -> int:
    return int(h5py.h5g.get_objinfo(item.id).objno[0])


class _Overlay(io.RawIOBase):
    """The file as the library sees it: writes to the committed part are held in memory.

    No write fails, as HDF5 could not close the file after that. `error` has the first failure.
    """

    def __init__(self, fd: int, size_bytes: int) -> None:
        self.size_bytes = size_bytes
        self.pages: dict[int, bytearray] = {}
        self.error: OSError | None = None
        self._fd, self._position = fd, 0
        self._held_below = -(-size_bytes // _PAGE_BYTES) * _PAGE_BYTES

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + self.size_bytes if whence else offset
        return self._position

    def tell(self) -> int:
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self.size_bytes = max(self.size_bytes, size or 0)
        return self.size_bytes

    def readinto(self, buffer: Any) -> int:
        start, view = self._position, memoryview(buffer).cast("B")
        count = os.preadv(self._fd, [view], start)
        view[count:] = bytes(len(view) - count)
        for page, in_page, in_view in _spans(start, min(start + len(view), self._held_below)):
            if page in self.pages:
                view[in_view] = self.pages[page][in_page]
        return len(view)

    def write(self, data: Any) -> int:
        start, view = self._position, memoryview(data).cast("B")
        stop = start + len(view)
        self.size_bytes = max(self.size_bytes, stop)
        if stop > self._held_below:
            held = max(0, self._held_below - start)
            try:
                write_all(self._fd, view[held:], start + held)
            except OSError as error:
                self.error, self._held_below = error, sys.maxsize
        if start < self._held_below:
            for page, in_page, in_view in _spans(start, min(stop, self._held_below)):
                if page not in self.pages:
                    stored = os.pread(self._fd, _PAGE_BYTES, page)
                    self.pages[page] = bytearray(stored.ljust(_PAGE_BYTES, b"\0"))
                self.pages[page][in_page] = view[in_view]
        return len(view)


def _spans(start: int, stop: int) -> Iterator[tuple[int, slice, slice]]:
    """For each page of a range: its offset, and their overlap within the page and the range."""
    for page in range(start - start % _PAGE_BYTES, stop, _PAGE_BYTES):
        first, last = max(start, page), min(stop, page + _PAGE_BYTES)
        yield page, slice(first - page, last - page), slice(first - start, last - start)


class Transaction:
    def __init__(self, file: Any, overlay: _Overlay) -> None:
        self.file = file
        self.replacements: list[tuple[int, int]] = []
        self._overlay = overlay

    def check(self) -> None:
        """Raises the error of a write that has failed. Later ones would pile up in memory."""
        if self._overlay.error:
            raise self._overlay.error

    def shadow_of(self, group: Any) -> Any:
        """A new shadow, with the group's attributes and none of its links."""
        holder = self.file.create_group(None)
        holder["holder"] = holder  # HDF5 deletes what nothing links to.
        shadow = holder.create_group("shadow", track_order=False)
        shadow.attrs.update(group.attrs)
        return shadow

    def replace(self, group: Any, shadow: Any) -> None:
        """Makes `shadow` take the group's place at the commit. Replacements keep their order."""
        self.replacements.append((address_of(group), address_of(shadow)))


@contextmanager
def transaction(fd: int) -> Iterator[Transaction]:
    """Commits at a clean exit, and otherwise leaves the file as it was. One may run at a time."""
    superblock = os.pread(fd, SUPERBLOCK_BYTES, 0)
    end = int.from_bytes(superblock[_END_OFFSET : _END_OFFSET + 8], "little")
    if not superblock.startswith(_SIGNATURE) or os.fstat(fd).st_size < end:
        raise ForeignChange
    overlay = _Overlay(fd, end)
    try:
        with h5py.File(overlay, "r+", libver="earliest", rdcc_nbytes=0) as file:
            yield (changes := Transaction(file, overlay))
        changes.check()
        os.ftruncate(fd, overlay.size_bytes)
        _flush_to_server(fd)
    except BaseException:
        with suppress(OSError):
            os.ftruncate(fd, end)  # On a full disk, the run needs the room for its logs.
        raise
    for offset, page in sorted(overlay.pages.items()):
        write_all(fd, page[: overlay.size_bytes - offset], offset)
    _flush_to_server(fd)
    for visible, shadow in changes.replacements:
        write_all(fd, os.pread(fd, _HEADER_BYTES, shadow), visible)
    _flush_to_server(fd)


def _flush_to_server(fd: int) -> None:
    """At each close, NFS sends what is cached and reports a full disk. Elsewhere it is free."""
    os.close(os.dup(fd))
