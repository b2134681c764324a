"""A job's mapper and reducer, in Python, built in, or in a library."""

import functools
import hashlib
import os
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hetstage import _engine, _mapreduce
from hetstage.errors import MapReduceError
from hetstage.mapreduce._fingerprints import fingerprint_of
from hetstage.mapreduce._inputs import TaskData
from hetstage.mapreduce._ranks import trace_of
from hetstage.mapreduce._types import COMPILED, FieldType, type_of

#: In the order of the kernels' `Fold::Operation`.
BUILT_IN = ("sum", "min", "max", "count")

Mapper = Callable[[_mapreduce.Collector, TaskData], None]


class Library:
    """A shared library that was built with hetstage_mapreduce.h, as a job's `map` or `reduce`.

    Its class is constructed now, with `argument`.
    """

    def __init__(self, path: str | os.PathLike[str], argument: str = "") -> None:
        file = Path(path).absolute()
        try:
            digest = hashlib.sha256(file.read_bytes()).hexdigest()
            self._loaded = _mapreduce.Library(os.fsencode(file), argument)
        except (OSError, ValueError, RuntimeError) as error:
            raise ValueError(f"cannot load {str(file)!r}: {error}.") from None
        if _loaded_digests.setdefault(file, digest) != digest:
            raise ValueError(
                f"{str(file)!r} has changed since this process loaded it, and cannot be loaded "
                "again. Give it another name, or start Python anew."
            )
        self._name, self._fingerprint = file.name, f"library {digest} {argument!r}"
        *kinds, self._associative, self._maps, self._reduces = self._loaded.describe()
        self._keys, self._values, self._results = (COMPILED[kind] for kind in kinds)

    def _map(self, collector: _mapreduce.Collector, piece: TaskData) -> None:
        data, (source, offset) = np.require(piece.data, requirements=("C", "A")), piece.start
        box = (offset, (), ()) if isinstance(offset, int) else (0, offset, data.shape)
        dtype = "" if piece.separators else data.dtype.str
        flat = data.reshape(-1).view(np.uint8)
        collector.map_library(self._loaded, flat, os.fsencode(source), *box, dtype)


_loaded_digests: dict[Path, str] = {}


@dataclass(frozen=True)
class Functions:
    map: Mapper
    reducer: _mapreduce.Reducer
    keys: FieldType
    values: FieldType
    results: FieldType
    #: What is done to pairs before they are stored: one of `BUILT_IN`, "associative" or "nothing".
    reducing: str = "sum"
    #: Whether `Collector.record_at` counts bytes, and not elements.
    is_compiled: bool = True
    #: Identifies the mapper and the reducer in a checkpoint.
    fingerprint: Callable[[], str] = lambda: "wordcount"


def counting_words() -> Functions:
    isa, counts = _engine.kernels.isa(), type_of("values", int)
    return Functions(
        lambda collector, piece: collector.count_words(piece.data, isa),
        _mapreduce.Reducer.built_in(BUILT_IN.index("sum"), False),
        type_of("keys", bytes),
        counts,
        counts,
    )


def functions_of(
    map: Any,
    reduce: Any,
    types: dict[str, Any],
    associative: bool,
    batch: bool,
    positions: bool,
) -> Functions:
    """`types` has the arguments `keys`, `values` and `results`."""
    if any(reduce is function for function in (sum, min, max)):
        raise TypeError(f"a reducer is given the key too. Write reduce={reduce.__name__!r}.")
    for role, library in ("map", map), ("reduce", reduce):
        if isinstance(library, Library):
            types = _agree(library, role, types)
    keys = type_of("keys", bytes if types["keys"] is None else types["keys"])
    value_type = int if types["values"] is None else types["values"]
    values = type_of("values", value_type)
    is_counting = isinstance(reduce, str) and reduce == "count"
    natural = int if is_counting else value_type
    results = type_of("results", natural if types["results"] is None else types["results"])

    if isinstance(reduce, Library):
        reducer, associative = _mapreduce.Reducer.in_library(reduce._loaded), reduce._associative
    elif callable(reduce):
        codecs = keys.codec, values.codec, results.codec
        guarded = functools.partial(_reduce, reduce)
        reducer = _mapreduce.Reducer.in_python(guarded, *codecs, associative, batch)
    elif reduce not in BUILT_IN:
        raise ValueError(f"reduce={reduce!r}: give a function, a Library or one of {BUILT_IN}.")
    elif results.name != type_of("results", natural).name or results.name not in ("int", "float"):
        raise TypeError(
            f"reduce={reduce!r} does not make {results.name} of {values.name}. Write a function."
        )
    else:
        reducer = _mapreduce.Reducer.built_in(BUILT_IN.index(reduce), results.name == "float")
    if associative and not is_counting and results.name != values.name:
        raise TypeError(
            f"an associative reducer is given its own results, but these are {results.name} and "
            f"its values {values.name}. Make them the same."
        )

    if isinstance(map, Library):
        mapper: Mapper = map._map
    elif not callable(map):
        raise TypeError(f"map={map!r}: give a function or a Library.")
    elif batch:
        mapper = functools.partial(
            _map_batch, map, positions, keys.name, None if is_counting else values.name
        )
    else:
        mapper = functools.partial(_map_records, map, positions)

    def fingerprint() -> str:
        given = [f._fingerprint if isinstance(f, Library) else f for f in (map, reduce)]
        return fingerprint_of(*given, batch, positions)

    reducing = reduce if isinstance(reduce, str) else "associative" if associative else "nothing"
    is_compiled = isinstance(map, Library)
    return Functions(mapper, reducer, keys, values, results, reducing, is_compiled, fingerprint)


def _agree(library: Library, role: str, types: dict[str, Any]) -> dict[str, Any]:
    if not (library._maps if role == "map" else library._reduces):
        raise TypeError(f"{library._name} has no {role}. Define it, or give another `{role}`.")
    its = {"keys": library._keys, "values": library._values}
    its |= {"results": library._results} if role == "reduce" else {}
    for name, theirs in its.items():
        if types[name] is None:
            types = types | {name: theirs}
        elif types[name] is not theirs and not (theirs is bytes and types[name] is str):
            raise TypeError(
                f"the {name} of {library._name} are {theirs.__name__}, but the job's are "
                f"{type_of(name, types[name]).name}. Make them the same."
            )
    return types


def _reduce(reduce: Any, key: Any, values: Any) -> Any:
    try:
        return reduce(key, values)
    except Exception as error:
        where = f"the key {reprlib.repr(key)}"
        raise MapReduceError(f"reduce failed at {where}:\n{trace_of(error)}") from None


def _map_records(
    map: Any, positions: bool, collector: _mapreduce.Collector, piece: TaskData
) -> None:
    def placed(record: Any) -> Any:
        return map(record, piece.position(collector.record_at))

    function = placed if positions else functools.partial(map)
    if piece.separators:
        collector.map_text(piece.data, piece.separators, function)
    else:
        collector.map_each(piece.data.flatten(), function)  # A structured record is a view.


def _map_batch(
    map: Any,
    positions: bool,
    key_type: str,
    value_type: str | None,
    collector: _mapreduce.Collector,
    piece: TaskData,
) -> None:
    batch = piece.data.copy() if piece.data.flags.writeable else piece.data  # Buffers are reused.
    made = map(batch, piece.start) if positions else map(batch)
    if made is None:
        return
    if not isinstance(made, tuple) or len(made) != 2 or np.isscalar(made[0]):
        raise TypeError("a mapper of batches returns (keys, values): two arrays or lists.")
    keys, values = made
    values = 0 if value_type is None else values
    if np.isscalar(values):
        one = np.array(values, object if isinstance(values, str | bytes) else None)
        values = np.broadcast_to(one, _shape(keys))
    if _fit(keys, key_type) and _fit(values, value_type or "int") and values.dtype.kind != "S":
        if keys.shape != values.shape:
            raise ValueError(f"map gave keys of shape {keys.shape}, but values of {values.shape}.")
        collector.emit_arrays(
            keys.astype(keys.dtype if key_type == "bytes" else np.int64, copy=False).reshape(-1),
            values.astype("f8" if value_type == "float" else "i8", copy=False).reshape(-1),
        )
        return
    if isinstance(keys, np.ndarray) and keys.ndim > 1 and np.shape(values) == keys.shape:
        keys, values = keys.ravel(), np.ravel(values)
    if len(keys) != len(values):
        raise ValueError(f"map gave {len(keys)} keys, but {len(values)} values.")
    collector.emit_all(zip(keys, values, strict=True))


def _shape(keys: Any) -> tuple[int, ...]:
    return keys.shape if isinstance(keys, np.ndarray) else (len(keys),)


def _fit(array: Any, type_name: str) -> bool:
    """Whether the kernels can take the array as it is, without loss."""
    if type(array) is not np.ndarray:
        return False
    if type_name == "bytes":
        return bool(array.dtype.kind == "S")
    return type_name in ("int", "float") and np.can_cast(array.dtype, f"{type_name}64")
