"""The writer that stages an array from a file as step 0 of a variable.

Usage: python -m hetstage.workflow.source VARIABLE (FILE.npy | FILE:/DATASET)
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hetstage._dtypes import element_type
from hetstage._labels import step_attrs
from hetstage._spec import check_counts
from hetstage._unwrap import labels_of
from hetstage.archives.slabs import SLAB_BYTES, slabs
from hetstage.stage import connect
from hetstage.workflow.faults import suggest

_FORMS = "Write FILE.npy, or FILE.h5:/DATASET."


def split(source: str) -> tuple[Path, str]:
    """The file, and the dataset if it names one. Either may have colons of its own."""
    cuts = [len(source), *(at for at, letter in enumerate(source) if letter == ":")]
    cut = next((at for at in cuts if Path(source[:at]).is_file()), cuts[-1])
    return Path(source[:cut]), source[cut + 1 :]


@contextmanager
def opened(source: str) -> Iterator[Any]:
    """An array that is read as it is indexed. Raises `ValueError` or `OSError`."""
    path, dataset = split(source)
    if not path.is_file():
        raise ValueError(f"there is no file {str(path)!r}. Give its path from the workflow file's.")
    if path.suffix.lower() == ".npy" and not dataset:
        try:
            array = np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            raise ValueError(f"{error}. Save a whole array of numbers with np.save.") from None
        yield _stageable(array)
    elif h5py.is_hdf5(path):
        with h5py.File(path, "r", locking=False) as file:
            yield _stageable(_dataset(file, dataset))
    else:
        raise ValueError(f"{path.name!r} is not an HDF5 file. {_FORMS}")


def _dataset(file: Any, name: str) -> Any:
    found = file.get(name or "/")
    if isinstance(found, h5py.Dataset):
        return found
    names: list[str] = []
    file.visititems(lambda n, x: names.append(f"/{n}") if isinstance(x, h5py.Dataset) else None)
    cause = f"the file has no dataset {name!r}" if name else "it lacks a `:/DATASET`"
    raise ValueError(f"{cause}. {suggest(name, names, otherwise='The file has none.')}")


def _stageable(array: Any) -> Any:
    if array.shape is None:
        raise ValueError("the dataset is only a type, with no array. Name another.")
    try:
        element_type(array.dtype.base)
    except TypeError as error:
        raise ValueError(str(error)) from None
    check_counts("the array", (*array.shape, *array.dtype.shape))
    return array


def main(name: str, source: str) -> None:
    with opened(source) as array, connect() as stage:
        shape = (*array.shape, *array.dtype.shape)  # HDF5's elements may be arrays themselves.
        attrs = step_attrs(labels_of(array), None, len(shape))
        limit_bytes = min(SLAB_BYTES, stage.stats()["memory_bytes"] // 8)
        # The pieces are read in the file's order.
        way = -1 if isinstance(array, np.ndarray) and np.isfortran(array) else 1
        boxes = [box[::way] for box in slabs(array.shape[::way], array.dtype.itemsize, limit_bytes)]
        for box in boxes or [()]:
            stage.put(name, array[(*box, ...)], box=(*box, ...), shape=shape, attrs=attrs)
            attrs = None
        print(f"staged {source}: {array.dtype.base} {shape}")


if __name__ == "__main__":
    main(*sys.argv[1:])
