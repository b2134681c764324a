"""NumPy's dtypes as the engine's, and back."""

import json
from typing import Any

import numpy as np

from hetstage import _engine

#: NumPy has these through ml_dtypes. They have no type string, so they go by their names.
SMALL_FLOATS = frozenset(
    {"bfloat16"}
    | {f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")}
)


def element_type(dtype: np.dtype[Any]) -> _engine.Dtype:
    """Raises TypeError if the dtype's bytes are not all there is to an element."""
    if dtype.hasobject or dtype.itemsize == 0:
        raise TypeError(
            f"dtype {dtype} has no fixed size. Use numbers, fixed-width strings, or records of "
            "those; a ragged list needs an array for each row."
        )
    try:
        converted = _engine.Dtype(_spell(dtype))
        faithful = dtype_of(converted.text) == dtype
    except (TypeError, ValueError):
        faithful = False
    if not faithful:
        raise TypeError(
            f"dtype {dtype} is not one of NumPy's own, bfloat16 or a float8 that PyTorch has. "
            "Put a view of it as one that is."
        )
    return converted


def text_of(dtype: np.dtype[Any]) -> str:
    """The canonical text, which is the same in every language."""
    return element_type(dtype).text


def _spell(dtype: np.dtype[Any]) -> str:
    described = _describe(dtype)
    return described if isinstance(described, str) else json.dumps(described)


def dtype_of(text: str) -> np.dtype[Any]:
    return _build(json.loads(text) if text[0] in "[{" else text)


def _describe(dtype: np.dtype[Any]) -> Any:
    if dtype.subdtype:
        return [_describe(dtype.base), dtype.shape]
    if dtype.names is None or dtype.fields is None:
        return dtype.name if dtype.name in SMALL_FLOATS else dtype.str
    fields = [dtype.fields[name] for name in dtype.names]
    record = {
        "names": dtype.names,
        "formats": [_describe(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "itemsize": dtype.itemsize,
    }
    if any(len(field) > 2 for field in fields):
        record["titles"] = [field[-1] if len(field) > 2 else None for field in fields]
    return record


def _build(described: Any) -> np.dtype[Any]:
    if isinstance(described, list):
        return np.dtype((_build(described[0]), tuple(described[1])))
    if isinstance(described, dict):
        described = {**described, "formats": [_build(field) for field in described["formats"]]}
    elif described in SMALL_FLOATS:
        import ml_dtypes

        described = getattr(ml_dtypes, described)
    dtype: np.dtype[Any] = np.dtype(described)
    if dtype.hasobject:
        raise TypeError(f"dtype {dtype} holds Python objects, which cannot be staged.")
    return dtype
