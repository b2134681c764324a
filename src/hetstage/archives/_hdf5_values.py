"""Dtypes, attrs, names and filters in HDF5, and back."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from hetstage.arrays.dtypes import SMALL_FLOATS, dtype_of
from hetstage.base.extras import needs

ZSTD_FILTER = 32015

_LARGEST_ATTRIBUTE_BYTES = 60_000
#: bfloat16 is stored as a record of one unsigned integer, "bfloat16 bits"; the float8s likewise.
_BITS = " bits"
#: The attribute that has, as JSON, the attrs whose keys HDF5 cannot take as names.
_OTHERS = "hetstage_attrs"
#: h5py reads both as `str`. Their character sets tell JSON from text that merely looks like it.
_TEXT, _JSON = h5py.string_dtype("utf-8"), h5py.string_dtype("ascii")
_TEXT_TYPE, _JSON_TYPE = (h5py.h5t.py_create(kind, logical=True) for kind in (_TEXT, _JSON))
_OBJECT_TYPE = h5py.h5t.py_create(_TEXT)


def load_zstd(what: str) -> None:
    with needs("zstd", what):
        import hdf5plugin  # noqa: F401  It registers its filters.


def _mapped(dtype: np.dtype[Any], change: Callable[[np.dtype[Any]], Any]) -> np.dtype[Any]:
    """`dtype`, with each part for which `change` gives another dtype replaced by that."""
    if (changed := change(dtype)) is not None:
        replacement: np.dtype[Any] = np.dtype(changed)
        return replacement
    if dtype.subdtype:
        return np.dtype((_mapped(dtype.subdtype[0], change), dtype.subdtype[1]))
    if dtype.names and dtype.fields:
        fields = [dtype.fields[name] for name in dtype.names]
        return np.dtype(
            {
                "names": dtype.names,
                "formats": [_mapped(field[0], change) for field in fields],
                "offsets": [field[1] for field in fields],
                "itemsize": dtype.itemsize,
            }
        )
    return dtype


def _storable(dtype: np.dtype[Any]) -> Any:
    """For the kinds that HDF5 lacks. h5py reads opaque ones back unchanged, if NumPy has them."""
    if dtype.name in SMALL_FLOATS:
        return [(dtype.name + _BITS, f"u{dtype.itemsize}")]
    return h5py.opaque_dtype(dtype) if dtype.kind in "MmU" else None


def _small_float(stored: np.dtype[Any]) -> np.dtype[Any] | None:
    name = next((name for name in SMALL_FLOATS if stored.names == (name + _BITS,)), None)
    return None if name is None else dtype_of(name)


@lru_cache(maxsize=64)
def dtype_put(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of the step that h5py reads as `stored`."""
    return _mapped(stored, _small_float)


@lru_cache(maxsize=64)
def type_of(dtype: np.dtype[Any]) -> Any:
    return h5py.h5t.py_create(_mapped(dtype, _storable), logical=True)


@lru_cache(maxsize=64)
def space_of(shape: tuple[int, ...]) -> Any:
    """A cached dataspace. Do not select in it."""
    return h5py.h5s.create_simple(shape)


def links_of(group: Any, where: str = ".") -> list[bytes]:
    links: list[bytes] = []
    group.id.links.iterate(links.append, obj_name=where.encode())
    return links


def _is_text(text: str) -> bool:
    """HDF5 has no NUL in text, and UTF-8 no lone surrogate."""
    return "\0" not in text and text.encode(errors="replace").decode() == text


def _is_name(key: str) -> bool:
    return 0 < len(key) <= 1000 and key != _OTHERS and _is_text(key)


def _as_array(value: Any) -> NDArray[Any] | None:
    """Numbers, text and flat lists of one of them; None for what would not come back equal."""
    items = value if isinstance(value, list) else [value]
    kinds = set(map(type, items))
    if not items or len(items) * 16 >= _LARGEST_ATTRIBUTE_BYTES:
        return None
    if kinds == {str}:
        return np.array(value, _TEXT) if all(map(_is_text, items)) else None
    if not kinds <= {bool, int, float}:
        return None
    array = np.array(value)
    is_exact = kinds == {float} or (array.dtype.kind != "O" and array.tolist() == value)
    return array if is_exact else None


def write_attrs(dataset: Any, attrs: dict[str, Any]) -> None:
    """Uses h5py's low-level calls, which take a third of the time."""
    if others := {key: value for key, value in attrs.items() if not _is_name(key)}:
        attrs = {key: value for key, value in attrs.items() if key not in others}
        attrs[_OTHERS] = others
    for key, value in attrs.items():
        if (array := _as_array(value)) is None:
            array, stored, held = np.array(json.dumps(value), _JSON), _JSON_TYPE, _OBJECT_TYPE
        elif array.dtype.hasobject:
            stored, held = _TEXT_TYPE, _OBJECT_TYPE
        else:
            stored = held = type_of(array.dtype)
        h5py.h5a.create(dataset, key.encode(), stored, space_of(array.shape)).write(array, held)


def read_attrs(dataset: Any) -> dict[str, Any]:
    attrs: dict[str, Any] = {}
    for index in range(h5py.h5a.get_num_attrs(dataset)):
        attribute = h5py.h5a.open(dataset, index=index)
        dtype, key = attribute.dtype, attribute.name.decode()
        if attribute.shape is None:  # Another program's, with a type and no value.
            continue
        attribute.read(array := np.empty(attribute.shape, dtype))
        if not (string := h5py.check_string_dtype(dtype)):
            attrs[key] = array.tolist()
        elif string.encoding == "ascii" and not string.length and not array.shape:
            attrs[key] = _from_json(array.item().decode())
        else:
            texts = [text.decode(errors="surrogateescape") for text in array.flat]
            attrs[key] = texts if array.shape else texts[0]
    others: dict[str, Any] = attrs.pop(_OTHERS, {})
    return attrs | others


def _from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # Another program has added it.
        return text
