"""The reader that copies every step of one variable into an HDF5 file, as `/NAME/STEP`.

Usage: python -m hetstage.workflow.archive VARIABLE FILE LOCK
"""

import fcntl
import itertools
import json
import math
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hetstage.errors import MissingData, PeerFailed, ServiceUnavailable
from hetstage.stage import Stage, connect

FORMAT_VERSION = 1
#: The most of a step that the archiver holds in its own memory.
SLAB_BYTES = 32 << 20

_LARGEST_ATTRIBUTE_BYTES = 60_000


def slabs(shape: tuple[int, ...], itemsize: int, limit_bytes: int) -> Iterator[tuple[slice, ...]]:
    """Boxes of at most `limit_bytes`, or one element, that tile a C-ordered array in order."""
    if 0 in shape:
        return
    extents, room = [], max(1, limit_bytes // itemsize)
    for length in reversed(shape):
        extents.append(min(length, max(1, room)))
        room //= length
    axes = [
        [slice(start, min(start + extent, length)) for start in range(0, length, extent)]
        for length, extent in zip(shape, reversed(extents), strict=True)
    ]
    yield from itertools.product(*axes)


def storable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype`, with the kinds that HDF5 lacks marked as opaque. h5py reads those back unchanged."""
    if dtype.subdtype:
        return np.dtype((storable(dtype.subdtype[0]), dtype.subdtype[1]))
    if dtype.names and dtype.fields:
        fields = [dtype.fields[name] for name in dtype.names]
        return np.dtype(
            {
                "names": dtype.names,
                "formats": [storable(field[0]) for field in fields],
                "offsets": [field[1] for field in fields],
                "itemsize": dtype.itemsize,
            }
        )
    return np.dtype(h5py.opaque_dtype(dtype)) if dtype.kind in "MmU" else dtype


def _attribute(value: Any) -> Any:
    """Numbers, text and flat lists of one of them as they are; all else as JSON text."""
    items = value if isinstance(value, list) else [value]
    kinds = {type(item) for item in items}
    if len(items) * 16 < _LARGEST_ATTRIBUTE_BYTES:
        if kinds == {str} and all(item.isprintable() for item in items):
            return value
        if kinds and kinds <= {bool, int, float} and np.array(items).tolist() == items:
            return value if np.array(items).dtype.kind != "O" else json.dumps(value)
        if kinds == {float}:  # NaN equals nothing.
            return value
    return json.dumps(value)


@contextmanager
def _opened(path: Path, lock: Path) -> Iterator[Any]:
    """The file is closed between steps, so it is always whole, and archivers can share it."""
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with h5py.File(path, "a", locking=False) as file:
            yield file


def _write_step(stage: Stage, name: str, step: int, group: Any) -> None:
    info = stage.info(name, step)
    shape, dtype = tuple(info.shape), storable(info.dtype)
    # It has no name until it is whole.
    dataset = group.create_dataset(None, shape, dtype)
    buffer = np.empty(min(math.prod(shape), max(1, SLAB_BYTES // dtype.itemsize)), info.dtype)
    for box in slabs(shape, dtype.itemsize, SLAB_BYTES):
        extents = [part.stop - part.start for part in box]
        slab = buffer[: math.prod(extents)].reshape(extents)
        stage.get(name, step, box=box, out=slab)
        dataset.write_direct(slab.view(dtype), dest_sel=box)
    for key, value in info.attrs.items():
        dataset.attrs[key] = _attribute(value)
    group[str(step)] = dataset


def _steps(stage: Stage, name: str, losses: list[Exception]) -> Iterator[int]:
    """They go on past a step that has a hole. When a writer fails, they end with its last one."""
    steps = stage.steps(name)
    while True:
        try:
            yield from steps
        except MissingData as error:
            if losses and str(error) == str(losses[-1]):  # It is no hole, as it cannot be passed.
                raise
            print(f"a step is lost: {error}")
            losses.append(error)
            continue
        except ServiceUnavailable:
            raise
        except PeerFailed:
            pass
        return


def main(name: str, path: Path, lock: Path) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with _opened(path, lock) as file:
        file.attrs["hetstage_archive_version"] = FORMAT_VERSION
        archived = set(file.require_group(name))  # Before the run was resumed.
    losses: list[Exception] = []
    with connect() as stage:
        for step in _steps(stage, name, losses):
            if str(step) in archived:
                continue
            try:
                with _opened(path, lock) as file:
                    _write_step(stage, name, step, file[name])
                print(f"step {step}")
            # A lent block has died with its writer, the step is deleted, or its blocks disagree.
            except (PeerFailed, MissingData, ValueError) as error:
                print(f"step {step} is lost: {error}")
                losses.append(error)
    if losses:
        raise losses[0]


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
