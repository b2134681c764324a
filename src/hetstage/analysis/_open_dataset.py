"""What the xarray engine opens, as a dataset that reads only what is indexed."""

import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr
from xarray.core import indexing

from hetstage.analysis import _archives, _arrays, _datasets, _grids
from hetstage.analysis._datasets import Found, Names
from hetstage.analysis._stacks import Index, Stack, StepLayout, keys_of
from hetstage.analysis._staged import Steps, numbers
from hetstage.archives import is_archive
from hetstage.base import paths as _paths
from hetstage.errors import MissingData, ServiceUnavailable
from hetstage.stage import connect

_PACKING = frozenset({"scale_factor", "add_offset", "_FillValue", "missing_value"})
_TEXTS = ("coordinates", "bounds", "grid_mapping")


class _Array(xr.backends.BackendArray):
    def __init__(self, stack: Stack, field: str | None) -> None:
        self._stack, self._field = stack, field
        element = stack.dtype[field] if field else stack.dtype
        self.shape, self.dtype = stack.shape + element.shape, element.base

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._read)

    def _read(self, index: Index) -> Any:
        ndim = len(self._stack.shape)
        array = self._stack[index[:ndim]]
        if self._field:
            array = array[self._field][(..., *index[ndim:])]
        # Copy a view: xarray's users change loaded arrays, and keep them for a long time.
        return array if array.flags.writeable else array.copy("K")


class _Variable(xr.Variable):
    """Names its Dask chunks uniquely.

    xarray's names would let Dask mistake new steps for old ones.
    """

    __slots__ = ()

    def chunk(self, *arguments: Any, **options: Any) -> Any:
        if given := options.get("from_array_kwargs"):
            options["from_array_kwargs"] = given | {"name": f"hetstage-{uuid.uuid4().hex}"}
        return self.to_base_variable().chunk(*arguments, **options)


def _variable(
    dims: list[str], stack: Stack, steps: Sequence[StepLayout], field: str | None
) -> xr.Variable:
    chunks = _grids.chunks_of(_arrays.edges_of(stack, steps))
    encoding = {"preferred_chunks": dict(zip(dims, chunks, strict=False))}
    return xr.Variable(dims, indexing.LazilyIndexedArray(_Array(stack, field)), encoding=encoding)


def open_dataset(
    address: str,
    names: Names,
    steps: Steps,
    timeout: float | None,
    dropped: list[str],
    decoding: dict[str, Any],
) -> xr.Dataset:
    found = _found(address, names, steps, timeout, dropped)
    raw = _datasets.dataset(found, steps, _variable, is_choice=names is not None)
    _check_packing(found, raw, decoding["mask_and_scale"])
    dataset = _decoded(raw.drop_vars(dropped, errors="ignore"), decoding)
    variables = {
        name: x if name in dataset.xindexes else _Variable(x.dims, x._data, x.attrs, x.encoding)
        for name, x in dataset.variables.items()
    }
    return xr.Dataset(variables).set_coords(list(dataset.coords))


def _decoded(raw: xr.Dataset, decoding: dict[str, Any]) -> xr.Dataset:
    """Decodes CF conventions, although a program may have put anything in their attrs."""
    odd = {
        name: {key: x.attrs.pop(key) for key in _TEXTS if not isinstance(x.attrs.get(key, ""), str)}
        for name, x in raw.variables.items()
    }
    dataset = xr.decode_cf(raw, **decoding)
    for name, attrs in odd.items():
        dataset.variables[name].attrs.update(attrs)
    return dataset


def _check_packing(found: Found, raw: xr.Dataset, mask_and_scale: Any) -> None:
    """Refuses packing attributes that differ between steps, which xarray would not apply."""
    for source, steps in found:
        name = source.name
        if name not in raw or raw[name].dtype.kind not in "iu":
            continue
        if (
            mask_and_scale.get(name, True)
            if isinstance(mask_and_scale, Mapping)
            else mask_and_scale
        ):
            for key in _PACKING.intersection(keys_of(steps)).difference(raw[name].attrs):
                raise ValueError(
                    f"the steps of {name!r} differ in {key!r}, so they cannot be decoded together. "
                    "Open one step at a time, or pass mask_and_scale=False."
                )


def _found(
    address: str, names: Names, steps: Steps, timeout: float | None, dropped: list[str]
) -> Found:
    path = _paths.expanded(address)
    if path.is_file() or is_archive(path):
        found = _archived([path], names, steps, dropped)
    elif not (address.startswith("@") or path.exists() or timeout):
        raise FileNotFoundError(f"there is no service, run or archive at {address!r}.")
    else:
        archives = _archives.archives_of(path)
        try:
            stage = connect(str(path), timeout=0 if archives else timeout or 0)
        except ServiceUnavailable:
            if not archives:
                raise
            found = _archived(_archives.own_of(path, archives), names, steps, dropped)
        else:
            with stage:
                found = _datasets.staged(stage, names, steps, timeout, dropped)
    return found


def _archived(paths: list[Path], names: Names, steps: Steps, dropped: list[str]) -> Found:
    """Selects variables and steps of archives by the rules of `_datasets.staged`."""
    contents = {name: x for path in paths for name, x in _archives.contents_of(path).items()}
    chosen = [
        n for n in (contents if names is None else _datasets.listed(names)) if n not in dropped
    ]
    if unknown := [name for name in chosen if name not in contents]:
        raise MissingData(f"{unknown[0]!r} was not archived. Use one of: {sorted(contents)}.")
    if not chosen or (names is None and steps is None):
        return [contents[name] for name in chosen]
    held = {name: {step.number: step for step in contents[name][1]} for name in chosen}
    common = set.intersection(*map(set, held.values()))
    wanted = sorted(common) if steps is None else list(numbers(steps))
    for name, by_number in held.items():
        if absent := [number for number in wanted if number not in by_number]:
            raise MissingData(f"the archive has no step {absent[0]} of {name!r}. Give another.")
    return [(contents[name][0], [held[name][number] for number in wanted]) for name in chosen]
