"""Writes the steps of a variable into an HDF5 archive, as the datasets `/NAME/STEP`."""

import fcntl
import io
import math
import os
import stat
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple

import h5py

from hetstage.archives import _hdf5_transaction as safe
from hetstage.archives._hdf5_transaction import Transaction
from hetstage.archives._hdf5_values import (
    ZSTD_FILTER,
    links_of,
    load_zstd,
    space_of,
    type_of,
    write_attrs,
)
from hetstage.archives.model import (
    FORMAT_VERSION,
    ID_KEY,
    VERSION_KEY,
    ArchiveTarget,
    NewStep,
    Shape,
    changed_error,
    check_version,
)
from hetstage.archives.path_lock import is_same_file, make_writable
from hetstage.archives.slabs import slab_shape, tiles
from hetstage.base.durable import replacing, sync
from hetstage.base.locks import locked
from hetstage.errors import StorageError

#: A slab stays in the processor's cache between its get and its write.
_SLAB_BYTES = 4 << 20
#: A chunk fits the cache that HDF5 gives a reader by default.
_CHUNK_BYTES = 1 << 20
#: A smaller step lies in its dataset's header, which saves a write. Compression would save less
#: than the index of its chunks takes.
_COMPACT_BYTES = 4096
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class _Shadow(NamedTuple):
    reference: Any  # None until the group is made.
    lacks: list[bytes]  # Links that only the visible group has.


class Hdf5Writer:
    """Two shadow groups alternate as the variable's group, so each step is linked into both."""

    def __init__(self, target: ArchiveTarget) -> None:
        self._target, self._group = target, self._group_of(target.name)
        with locked(target.lock):
            if not target.path.exists():
                self._create()
            self._fd = self._open()
        self._index = b""  # The index of the variable's group after our last commit.
        with self._transaction() as changes:
            check_version(target.path, changes.file.attrs.get(VERSION_KEY))
            group = changes.file.require_group(self._group)  # Version 1 made them one by one.
            self.id = changes.file.attrs.get(ID_KEY, "")
            self._address, links = safe.address_of(group), links_of(group)
        self._shadows = [_Shadow(None, links), _Shadow(None, links)]
        self.archived = {int(link) for link in links if link.isdigit()}

    def append(self, steps: Sequence[NewStep]) -> None:
        with self._appending() as (changes, shadow, links):
            for new in steps:
                links.append(b"%d" % new.step.number)
                self._write(changes, shadow, links[-1], new)

    def finish(self) -> None:
        with self._transaction() as changes:  # All that was appended must still be there.
            if changes.file.attrs.get(ID_KEY, "") != self.id:
                raise safe.ForeignChange

    def sync(self) -> None:
        os.fsync(self._fd)
        sync(self._target.path.parent)

    def close(self) -> None:
        os.umask(umask := os.umask(0))
        self._allow(_WRITABLE & ~umask)
        os.close(self._fd)

    def _group_of(self, name: str) -> str:
        return name

    def _lay_out(self, file: Any) -> None:
        """Makes every visible group, as later changes can only replace one."""
        file.attrs.update({VERSION_KEY: FORMAT_VERSION, ID_KEY: uuid.uuid4().hex})
        for name in self._target.names:
            file.require_group(self._group_of(name))

    def _before_commit(self, changes: Transaction, shadow: Any) -> None:
        """`shadow` is about to become the variable's group."""

    def _create(self) -> None:
        with h5py.File(image := io.BytesIO(), "w", **safe.CREATION) as file:
            self._lay_out(file)
        with replacing(self._target.path, is_durable=False) as draft:
            draft.write_bytes(image.getbuffer())

    def _open(self) -> int:
        path = self._target.path
        make_writable([path])
        self._exclude_writers(fd := os.open(path, os.O_RDWR))
        return fd

    def _exclude_writers(self, fd: int) -> None:
        """Takes HDF5's lock for readers, which keeps writers out and lets other readers in."""
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            cause = f"another program has the archive {self._target.path} open for writing"
            raise StorageError(f"{cause}. Close it there, and resume the run.") from None
        except OSError:  # The file system has no locks.
            pass

    def _allow(self, write_bits: int) -> None:
        """Sets the write bits. A live archive is read-only, for programs that take no lock."""
        with suppress(OSError):
            os.fchmod(self._fd, stat.S_IMODE(os.fstat(self._fd).st_mode) & ~_WRITABLE | write_bits)

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        fd, path = self._fd, self._target.path
        with locked(self._target.lock):
            self._allow(0)
            try:
                if not is_same_file(fd, path) or (
                    self._index and self._index != self._stored_index()
                ):
                    raise safe.ForeignChange
                with safe.transaction(fd) as changes:
                    yield changes
                self._index = self._stored_index()
            except safe.ForeignChange:
                raise changed_error(path) from None

    def _stored_index(self) -> bytes:
        return safe.group_index(self._fd, self._address)

    @contextmanager
    def _appending(self) -> Iterator[tuple[Transaction, Any, list[bytes]]]:
        """Gives the variable's next group, and a list for the names of the links that it gains."""
        (reference, lacks), other = self._shadows
        links: list[bytes] = []
        with self._transaction() as changes:
            visible = changes.file[self._group]
            shadow = changes.file[reference] if reference else changes.shadow_of(visible)
            link_to, source = shadow.id.links.create_hard, visible.id
            for link in lacks:
                link_to(link, source, link)
            yield changes, shadow, links
            changes.replace(visible, shadow)
            self._before_commit(changes, shadow)
            reference = shadow.ref
        self._shadows = [_Shadow(other.reference, other.lacks + links), _Shadow(reference, [])]

    def _write(self, changes: Transaction, group: Any, link: bytes, new: NewStep) -> None:
        (_, shape, dtype, attrs), elements = new
        extents, options = _layout(shape, dtype.itemsize, self._target.compression)
        kind = type_of(dtype)
        dataset = h5py.h5d.create(group.id, link, kind, space_of(shape), options)
        if extents == shape:
            dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, elements[(slice(None),) * len(shape)], kind)
        else:
            space = dataset.get_space()
            for box in tiles(shape, extents):
                slab = elements[box]
                space.select_hyperslab(tuple(part.start for part in box), slab.shape)
                dataset.write(space_of(slab.shape), space, slab, kind)
                changes.check()
        write_attrs(dataset, attrs)


@lru_cache(maxsize=64)
def _layout(shape: Shape, itemsize: int, compression: str) -> tuple[Shape, Any]:
    """The extents of the pieces to write, and the dataset's creation properties."""
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_obj_track_times(False)
    options.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    if math.prod(shape) * itemsize < _COMPACT_BYTES:
        options.set_layout(h5py.h5d.COMPACT)
        return shape, options
    if compression == "none" or not shape:
        return slab_shape(shape, itemsize, _SLAB_BYTES), options
    options.set_chunk(extents := slab_shape(shape, itemsize, _CHUNK_BYTES))
    options.set_shuffle()
    if compression == "gzip":
        options.set_deflate(1)
    else:
        load_zstd("zstd in HDF5")
        options.set_filter(ZSTD_FILTER, h5py.h5z.FLAG_OPTIONAL, (1,))
    return extents, options
