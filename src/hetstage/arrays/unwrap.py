"""The arrays of other libraries as bare numbers and labels.

`np.asarray` would drop masks, units and the names of axes, and make floats of integers that have
gaps or float neighbours. None of these libraries is imported here.
"""

import sys
from collections import UserList, deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from hetstage._engine.device import Transfer
from hetstage.arrays import labels as _labels
from hetstage.arrays import tensors
from hetstage.arrays.arguments import MAX_DIMS, check_unmasked, unit_of
from hetstage.arrays.cuda import Arrays, StandIn, holds_any, is_of
from hetstage.arrays.labels import NO_LABELS, Labels

Unwrapped = tuple[Any, Labels]

_BARE = frozenset(
    {np.ndarray, StandIn, bool, int, float, complex, str, bytes, *np.sctypeDict.values()}
)
#: The netCDF library has applied these to the values that it gives.
_PACKING = frozenset({"scale_factor", "add_offset", "_Unsigned"})
#: HDF5's ties between a dataset and its dimension scales, which mean nothing outside their file.
_SCALE_LINKS = frozenset({"DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS"})


def unwrap(what: str, data: Any, lazy: bool = False) -> Unwrapped:
    """Something that `np.asarray` loses nothing of, or a CUDA array, or a dict of those.

    With `lazy`, a Dask array is not computed, and the labels are those that it declares.
    """
    if type(data) in _BARE or (type(data) is dict and _BARE.issuperset(map(type, data.values()))):
        return data, NO_LABELS
    if isinstance(data, list | tuple | deque | UserList):
        return _items(what, data)
    if isinstance(data, Mapping):
        return _fields(what, data)
    if tensors.is_tensor(data):
        return tensors.values_of(what, data), NO_LABELS
    if is_of(data, "xarray", "DataArray") or is_of(data, "xarray", "Variable"):
        array, inner = unwrap(what, data.data, lazy)
        indexes = {d: i for d, i in getattr(data, "indexes", {}).items() if d in data.dims}
        return array, Labels(tuple(map(str, data.dims)), inner.unit, data.attrs, indexes)
    if is_of(data, "dask.array", "Array"):
        return (data, _unit_labels(unit_of(data._meta))) if lazy else _computed(what, data)
    library = _library_of(data)
    if library in ("pandas", "polars", "pyarrow"):
        return _columnar(what, data, library)
    if is_of(data, "astropy.table", "Table"):
        return np.asarray(data), _fields(what, data.columns)[1]
    if is_of(data, "astropy.table", "Row"):
        return np.asarray(data), unwrap(what, data.table[data.index :][:1])[1]
    if is_of(data, "scipy.sparse", "sparray") or is_of(data, "scipy.sparse", "spmatrix"):
        raise TypeError(f"{what} is sparse, and hetstage stages dense arrays. Use .toarray().")
    return _generic(what, data, lazy)


def bare(what: str, data: Any) -> Any:
    """For where there are no attrs to keep a quantity's unit in."""
    array, labels = unwrap(what, data)
    if labels is NO_LABELS:
        return array
    for own in (labels, *labels.fields.values()):
        if own.unit is not None:
            raise TypeError(
                f"{what} is in {own.units!r}, and its unit would be lost. "
                "Convert it to the unit that you want, and give its bare numbers."
            )
    return array


def bare_array(what: str, data: Any) -> tuple[np.ndarray[Any, Any], Transfer | None] | None:
    """For the engine's fast paths: a tensor or CUDA array that needs no unwrapping, or None."""
    if not _is_bare(what, data):
        return None
    arrays, is_on_host = Arrays(), tensors.is_tensor(data) and not data.is_cuda
    array = tensors.as_array(what, data) if is_on_host else arrays.adopt(what, data)
    is_plain = array.size and array.ndim <= MAX_DIMS and 0 not in array.strides  # No broadcast.
    return (array, arrays.transfer()) if is_plain else None


def _is_bare(what: str, data: Any) -> bool:
    if tensors.is_tensor(data):
        return not (data.requires_grad or data.is_conj() or data.is_neg())
    if not hasattr(type(data), "__cuda_array_interface__"):
        return False
    array, labels = unwrap(what, data)
    return array is data and labels is NO_LABELS


def _library_of(data: Any) -> str | None:
    """Subclasses, such as GeoPandas' frames, count as their bases do."""
    packages = (base.__module__.partition(".")[0] for base in reversed(type(data).__mro__))
    return next((name for name in packages if name in ("pandas", "polars", "pyarrow")), None)


def _unit_labels(unit: Any) -> Labels:
    return NO_LABELS if unit is None else Labels(unit=unit)


def _items(what: str, data: Any) -> Unwrapped:
    if _BARE.issuperset(map(type, data)):
        return data, NO_LABELS
    parts = [unwrap(what, item) for item in data]
    arrays, labels = [array for array, _ in parts], NO_LABELS
    if any(own is not NO_LABELS for _, own in parts):
        keyed = {f"[{n}]": (np.asarray(array), own) for n, (array, own) in enumerate(parts)}
        arrays, shared = _labels.aligned(what, keyed)
        labels = _labels.of_items(what, shared, [own for _, own in parts])
    return tuple(arrays) if isinstance(data, tuple) else arrays, labels


def _computed(what: str, data: Any) -> Unwrapped:
    """Chunk by chunk, as Dask would drop what it does not know of when it joins them."""
    lazy = data.to_delayed()
    parts = [unwrap(what, chunk) for chunk in sys.modules["dask"].compute(*lazy.flat)]
    labels = _labels.of_items(what, NO_LABELS, [own for _, own in parts])
    grid = np.fromiter((chunk for chunk, _ in parts), object).reshape(lazy.shape)
    # NumPy joins records without their padding, and numbers in the host's byte order.
    dtype = getattr(parts[0][0], "dtype", data.dtype)
    joined = np.block(grid.tolist())
    return joined.astype(dtype, copy=False) if np.can_cast(joined.dtype, dtype) else joined, labels


def _fields(what: str, data: Mapping[Any, Any]) -> Unwrapped:
    parts = {name: unwrap(f"{what}[{name!r}]", array) for name, array in data.items()}
    fields, attrs = {name: own for name, (_, own) in parts.items()}, getattr(data, "attrs", None)
    if not attrs and all(own is NO_LABELS for own in fields.values()):
        return {name: array for name, (array, _) in parts.items()}, NO_LABELS
    arrays, shared = _labels.aligned(what, {f"[{name!r}]": part for name, part in parts.items()})
    attrs = {**(attrs or {}), **_labels.field_attrs(fields)}
    return dict(zip(parts, arrays, strict=True)), shared._replace(attrs=attrs, fields=fields)


def _columnar(what: str, data: Any, library: str) -> Unwrapped:
    """A frame or a column. pandas shows labels as attributes, so `unit` or `mask` mean nothing."""
    labels = NO_LABELS
    if (columns := _columns_of(data, library)) is not None:
        if len({str(_type_of(column, library)) for column in columns}) > 1:
            remedy = "dict(frame)" if library == "pandas" else "a dict of its columns"
            cause = "the frame's columns differ in dtype, and nothing is cast"
            raise TypeError(f"{cause}. Give {remedy} instead.")
        for column in columns:
            labels = _columnar(what, column, library)[1]
    elif _has_nulls(data, library):
        remedy = ".fillna()" if library == "pandas" else ".fill_null()"
        raise TypeError(f"{what} has missing values, and hetstage keeps no mask. Use {remedy}.")
    elif library == "polars" and data.dtype.is_nested():
        is_struct = hasattr(data.dtype, "fields")
        labels = _columnar(what, data.struct.unnest() if is_struct else data.explode(), library)[1]
    else:
        kind = _type_of(data, library)
        if zone := getattr(kind, "tz", None) or getattr(kind, "time_zone", None):
            labels = Labels(attrs={"timezone": str(zone)})  # NumPy is given the times in UTC.
    if is_of(data, "pandas", "Series") or is_of(data, "pandas", "DataFrame"):
        indexes = dict(zip(("index", "columns"), data.axes, strict=False))
        labels = labels._replace(attrs={**labels.attrs, **data.attrs}, indexes=indexes)
    return data, labels


def _columns_of(data: Any, library: str) -> list[Any] | None:
    if is_of(data, library, "DataFrame"):
        return [column for _, column in data.items()] if library == "pandas" else data.get_columns()
    return data.columns if library == "pyarrow" and hasattr(data, "schema") else None


def _type_of(column: Any, library: str) -> Any:
    return getattr(column, "type" if library == "pyarrow" else "dtype", None)


def _has_nulls(column: Any, library: str) -> bool:
    if library == "pandas":
        return hasattr(_type_of(column, library), "na_value") and bool(column.isna().any())
    count = getattr(column, "null_count", 0)
    return bool(count() if callable(count) else count)


def _generic(what: str, data: Any, lazy: bool) -> Unwrapped:
    """Masked arrays, quantities, the arrays of files, and whatever else NumPy can convert."""
    labels = labels_of(data)
    check_unmasked(what, data)
    if isinstance(data, np.ndarray):
        return np.asarray(data), labels
    if labels.unit is not None and hasattr(data, "magnitude"):
        return unwrap(what, data.magnitude, lazy)[0], labels
    if holds_any(data):
        return data, labels
    if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        return np.from_dlpack(data), labels
    array = np.asanyarray(data)  # A mask or a unit may show only now.
    check_unmasked(what, array)
    return np.asarray(array), _unit_labels(unit_of(array)) if labels is NO_LABELS else labels


def labels_of(data: Any) -> Labels:
    """Of a quantity, or of an array in a file, which is not read."""
    if is_of(data, "netCDF4", "Variable"):
        applied = _PACKING if data.scale else ()
        attrs = {key: data.getncattr(key) for key in data.ncattrs() if key not in applied}
        is_joined = data.chartostring and "_Encoding" in attrs and data.dtype == "S1"
        return Labels(data.dimensions[: -1 if is_joined else None], attrs=attrs)
    if is_of(data, "h5py", "Dataset"):
        dims = tuple(axis.label or None for axis in data.dims) + (None,) * data.dtype.ndim
        attrs = {key: _attribute(data, key) for key in data.attrs if key not in _SCALE_LINKS}
        return Labels(dims if any(dims) else None, attrs=attrs)
    unit, own = unit_of(data), getattr(data, "attrs", None)
    return Labels(None, unit, own) if isinstance(own, Mapping) else _unit_labels(unit)


def _attribute(dataset: Any, key: str) -> Any:
    try:
        return dataset.attrs[key]
    except (OSError, TypeError):  # NumPy lacks its type. It is reported as any that cannot be kept.
        return dataset.attrs.get_id(key)
