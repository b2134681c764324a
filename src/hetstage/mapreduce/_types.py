"""The types that keys, values and results may have."""

import json
from typing import Any, NamedTuple

import numpy as np

from hetstage import _mapreduce
from hetstage.arrays.unwrap import bare

#: In the order of hetstage_mapreduce.h.
COMPILED = (bytes, int, float)


class FieldType(NamedTuple):
    name: str
    codec: _mapreduce.Codec


def type_of(role: str, choice: Any) -> FieldType:
    """`role` is the argument that made the choice."""
    plain = (bytes, str, int) if role == "keys" else (bytes, str, int, float)
    if any(choice is candidate for candidate in plain):
        return FieldType(choice.__name__, _mapreduce.Codec(role, choice.__name__, None, None))
    if role == "keys":
        raise TypeError(
            f"keys={choice!r}: keys are bytes, str or int. Encode others as one of them."
        )
    if isinstance(choice, str) and choice == "json":
        return FieldType("json", _mapreduce.Codec(role, "json", _to_json, json.loads))
    if isinstance(choice, np.dtype) and choice.itemsize and not choice.hasobject:
        name = f"array of {choice.descr}"
        return FieldType(name, _mapreduce.Codec(role, name, *_array_coders(choice)))
    raise TypeError(
        f'{role}={choice!r}: give int, float, bytes, str, "json", or np.dtype(...) for arrays.'
    )


def _to_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _array_coders(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    def encode(value: Any) -> bytes:
        value = bare("the value", value)
        array = np.asarray(value, dtype if dtype.names and not hasattr(value, "dtype") else None)
        if array.ndim > 1:
            raise TypeError(f"an array of shape {array.shape} would lose it. Give its .ravel().")
        return array.astype(dtype, casting="safe" if array.size else "unsafe").tobytes()

    return encode, lambda encoded: np.frombuffer(encoded, dtype)
