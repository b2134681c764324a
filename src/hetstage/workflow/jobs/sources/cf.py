"""A variable of an xarray dataset that is not decoded yet: what netCDF and Zarr have in common."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from hetstage.archives.model import Box
from hetstage.arrays.labels import Labels
from hetstage.workflow.jobs.sources.stored import StoredStep, attrs_of, axis_of, steps_of

#: With these, `xarray.open_dataset` reads no elements, and keeps none.
UNDECODED: dict[str, Any] = {"decode_cf": False, "cache": False, "chunks": None}


def steps_in(
    groups: Sequence[xr.Dataset], name: str, steps: str | None, decode: bool
) -> Iterator[StoredStep]:
    """`groups` are the variable's, and then those above it, whose dimensions it may have."""
    stored = groups[0].variables[name]
    variable = _decoded(groups[0], name) if decode else stored
    if variable.dtype.hasobject and stored.dtype.kind not in "OSTU":
        raise _no_dates()
    if variable.dtype.hasobject and all(isinstance(x, str) for x in variable.values.flat):
        variable = variable.copy(data=np.array(variable.values.tolist(), str))

    def read(box: Box) -> NDArray[Any]:
        """xarray tells the dtype from the first and the last element."""
        if (values := variable[box].load().data).dtype.hasobject:
            raise _no_dates() if variable.dtype.kind == "M" else _ragged()
        return np.asarray(values, variable.dtype)

    attrs = attrs_of(Labels(tuple(map(str, variable.dims)), attrs=variable.attrs), variable.ndim)
    preferred = variable.encoding.get("preferred_chunks", {})
    chunks = tuple(preferred.get(dim, 1) for dim in variable.dims)
    array = StoredStep(variable.shape, variable.dtype, read, attrs, chunks=chunks)
    if steps is None:
        return steps_of(array, None)
    dim = str(variable.dims[axis_of(array, steps)])
    axes = (
        group
        for group in groups
        if dim in group.variables and group.variables[dim].dims[:1] == (dim,)
    )
    if (group := next(axes, None)) is None or group.sizes[dim] != variable.sizes[dim]:
        return steps_of(array, steps)
    return steps_of(array, steps, _coordinate(group, dim))


def _no_dates() -> ValueError:
    cause = "it has dates that NumPy lacks: of an unusual calendar, or outside 1678 to 2262"
    return ValueError(f"{cause}. Add `decode: false` to stage what is stored.")


def _ragged() -> ValueError:
    return ValueError("its elements are arrays that differ in length. Name another variable.")


def _decoded(raw: xr.Dataset, name: str, **options: Any) -> xr.Variable:
    """Decodes only this variable, so that an error in another does no harm."""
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
    axis = _decoded(raw, dim, decode_times=False, decode_timedelta=False)
    if axis.dims != (dim,):
        return lambda _: {}
    values = axis.values
    own = {f"{dim}.{key}": axis.attrs[key] for key in ("units", "calendar") if key in axis.attrs}
    return lambda index: attrs_of(Labels(attrs={dim: values[index], **own}), 0)
