"""The datasets of HDF5 files, as h5py gives them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
from numpy.typing import NDArray

from hetstage.archives.model import Box
from hetstage.arrays.unwrap import labels_of
from hetstage.base.extras import needs
from hetstage.workflow.jobs.sources.stored import (
    StoredStep,
    attrs_of,
    cut,
    not_found_error,
    steps_of,
)

_NETCDF_MARKS = ("_NCProperties", "_nc3_strict", "_Netcdf4Dimid", "_Netcdf4Coordinates")


def _open(path: Path) -> Any:
    try:
        return h5py.File(path, "r", locking="best-effort")
    except BlockingIOError:
        remedy = "Let it close the file; if it is a task, name it in the source's `after`."
        raise ValueError(f"a program is still writing {path.name!r}. {remedy}") from None


def is_netcdf(path: Path) -> bool:
    """Also recognizes files of old netCDF versions, which mark only their dimensions' datasets."""
    with _open(path) as file:
        scales = (x for x in map(file.get, file) if isinstance(x, h5py.Dataset) and x.is_scale)
        return any(mark in item.attrs for item in (file, *scales) for mark in _NETCDF_MARKS)


@contextmanager
def opened(path: Path, name: str, steps: str | None) -> Iterator[Iterator[StoredStep]]:
    with _open(path) as file:
        dataset = _dataset(file, name)
        _check_parts(dataset, set())
        ndim, own = dataset.ndim, dataset.dtype.shape  # An element may be an array itself.

        def read(box: Box) -> NDArray[Any]:
            return cut(cut(dataset, box[:ndim]), (slice(None),) * ndim + box[ndim:])

        shape, chunks = (*dataset.shape, *own), (*(dataset.chunks or (1,) * ndim), *own)
        attrs = attrs_of(labels_of(dataset), len(shape))
        yield steps_of(StoredStep(shape, dataset.dtype.base, read, attrs, chunks=chunks), steps)


def _dataset(file: Any, name: str) -> Any:
    found = file.get(name or "/")
    if isinstance(found, h5py.Dataset):
        if found.shape is None:
            raise ValueError("the dataset is only a type, with no array. Name another.")
        return found
    with suppress(KeyError):
        if name and isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
            raise _lacks(f"{link.filename}:{link.path}")
    names: list[str] = []
    file.visititems(lambda n, x: names.append(f"/{n}") if isinstance(x, h5py.Dataset) else None)
    raise not_found_error("dataset", name, names)


def _lacks(part: str) -> ValueError:
    return ValueError(f"its elements are in {part!r}, which is missing or cut short. Restore that.")


def _check_parts(dataset: Any, seen: set[tuple[Path, str]]) -> None:
    """Raises if a file that the dataset refers to is missing or short.

    HDF5 would give fill values.
    """
    properties = dataset.id.get_create_plist()
    filters = (properties.get_filter(n)[0] for n in range(properties.get_nfilters()))
    if not all(map(h5py.h5z.filter_avail, filters)):
        with needs("zstd", "the dataset's compression"):
            import hdf5plugin  # noqa: F401 - it registers its filters.
    left_bytes = dataset.nbytes
    for name, offset, size_bytes in dataset.external or ():
        file = Path(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()), name)
        size_bytes = min(size_bytes, left_bytes)
        if size_bytes and not (file.is_file() and file.stat().st_size >= offset + size_bytes):
            raise _lacks(str(file))
        left_bytes -= size_bytes
    own = Path(dataset.file.filename)
    for part in range(properties.get_virtual_count() if dataset.is_virtual else 0):
        name, inner = properties.get_virtual_filename(part), properties.get_virtual_dsetname(part)
        if "%b" in name + inner:  # A series, which ends with its first missing member.
            continue
        name, inner = name.replace("%%", "%"), inner.replace("%%", "%")
        prefix = os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix())
        places = [Path(prefix or own.parent, name), own.parent / name, own.parent / Path(name).name]
        path = own if name == "." else next(filter(Path.is_file, places), None)
        if path is None:
            raise _lacks(f"{name}:{inner}")
        if (path, inner) not in seen:
            seen.add((path, inner))
            with _open(path) as file:
                if not isinstance(found := file.get(inner), h5py.Dataset):
                    raise _lacks(f"{name}:{inner}")
                _check_parts(found, seen)
