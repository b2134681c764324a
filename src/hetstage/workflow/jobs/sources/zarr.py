"""Zarr arrays: as xarray gives them, or as Zarr does if they are in no dataset of xarray's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hetstage.arrays.labels import Labels
from hetstage.base.extras import needs
from hetstage.workflow.jobs.sources.stored import StoredStep, attrs_of, not_found_error, steps_of

with needs("zarr", "a Zarr source"):
    import xarray as xr
    import zarr

    from hetstage.workflow.jobs.sources import cf


@contextmanager
def opened(
    path: Path, name: str, steps: str | None, decode: bool
) -> Iterator[Iterator[StoredStep]]:
    array, where = _array(path, name), path / name.strip("/")
    is_member = any((where.parent / mark).exists() for mark in ("zarr.json", ".zgroup"))
    if not (is_member and _has_dims(array)):
        yield steps_of(_bare(array), steps)
        return
    try:
        raw = xr.open_dataset(where.parent, engine="zarr", consolidated=False, **cf.UNDECODED)
    except KeyError:
        cause = "xarray cannot open its group, in which another array has no names for its axes"
        raise ValueError(f"{cause}. Name them, or move that array.") from None
    with raw:
        yield cf.steps_in([raw], where.name, steps, decode)


def _array(path: Path, name: str) -> Any:
    root = zarr.open(path, mode="r", use_consolidated=False)
    if isinstance(root, zarr.Array):
        if name.strip("/"):
            raise ValueError(f"the store is one array, with no name. Remove `:{name}`.")
        return root
    if name.strip("/") and isinstance(found := root.get(name.strip("/")), zarr.Array):
        return found
    members = root.members(max_depth=None)
    raise not_found_error(
        "array", name, sorted(f"/{n}" for n, x in members if isinstance(x, zarr.Array))
    )


def _has_dims(array: Any) -> bool:
    if array.metadata.zarr_format == 2:
        return "_ARRAY_DIMENSIONS" in array.attrs
    return all(array.metadata.dimension_names or [None] * array.ndim)


def _bare(array: Any) -> StoredStep:
    attrs = dict(array.attrs)
    dims = attrs.pop("_ARRAY_DIMENSIONS", getattr(array.metadata, "dimension_names", None))
    attrs = attrs_of(Labels(dims and tuple(dims), attrs=attrs), array.ndim)
    return StoredStep(
        array.shape, array.dtype, lambda box: np.asarray(array[box]), attrs, chunks=array.chunks
    )
