"""A variable of an xarray dataset that is not decoded yet: what netCDF and Zarr have in common."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from hetstage._labels import Labels
from hetstage.workflow.sources.stored import Box, StoredStep, attrs_of, axis_of, steps_of

#: With these, `xarray.open_dataset` reads no elements, and keeps none.
UNDECODED: dict[str, Any] = {"decode_cf": False, "cache": False, "chunks": None}


def steps_in(raw: xr.Dataset, name: str, steps: str | None, decode: bool) -> Iterator[StoredStep]:
    variable = _decoded(raw, name) if decode else raw.variables[name]
    if decode and variable.dtype.hasobject and not raw.variables[name].dtype.hasobject:
        cause = "it decodes to Python objects, such as the dates of an unusual calendar"
        raise ValueError(f"{cause}. Add `decode: false` to stage what is stored.")

    def read(box: Box) -> NDArray[Any]:
        return np.asarray(variable[box].values, variable.dtype)

    attrs = attrs_of(Labels(tuple(map(str, variable.dims)), attrs=variable.attrs), variable.ndim)
    preferred = variable.encoding.get("preferred_chunks", {})
    chunks = tuple(preferred.get(dim, 1) for dim in variable.dims)
    array = StoredStep(variable.shape, variable.dtype, read, attrs, chunks=chunks)
    if steps is None:
        return steps_of(array, None)
    return steps_of(array, steps, _coordinate(raw, str(variable.dims[axis_of(array, steps)])))


def _decoded(raw: xr.Dataset, name: str, **options: Any) -> xr.Variable:
    """The others are left alone, so that a fault in one of them does no harm."""
    others = [str(other) for other in raw.variables if other != name]
    try:
        return xr.decode_cf(raw, drop_variables=others, **options).variables[name]
    except (ValueError, TypeError, OverflowError) as error:
        cause = f"xarray cannot decode it ({str(error).split('. ')[0]})"
        raise ValueError(f"{cause}. Add `decode: false` to stage what is stored.") from None


def _coordinate(raw: xr.Dataset, dim: str) -> Callable[[int], dict[str, Any]]:
    """For each index, the attrs that give its place on that dimension.

    A time stays a number with its `units`, which any language can read and any calendar can use.
    """
    if dim not in raw.variables:
        return lambda _: {}
    axis = _decoded(raw, dim, decode_times=False, decode_timedelta=False)
    if axis.dims != (dim,):
        return lambda _: {}
    values = axis.values
    own = {f"{dim}.{key}": axis.attrs[key] for key in ("units", "calendar") if key in axis.attrs}
    return lambda index: attrs_of(Labels(attrs={dim: values[index], **own}), 0)
