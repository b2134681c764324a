"""The copy kernels without a service."""

import operator
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from hetstage._engine import kernels as engine
from hetstage.arrays import cuda, plugin_calls, plugins, tensors
from hetstage.arrays import kernels as _kernels
from hetstage.arrays import layout as _layout
from hetstage.arrays import records as _records
from hetstage.arrays.layout import OrderLike
from hetstage.arrays.records import Data, Fields
from hetstage.arrays.unwrap import bare
from hetstage.base.host import usable_cpus

# More than this rarely get more out of one socket's memory.
_MOST_DEFAULT_THREADS = 16


@overload
def reorganize(  # type: ignore[overload-overlap]
    array: Data,
    layout: Literal["soa"],
    out: Fields | None = None,
    threads: int | None = None,
    kernels: str | None = None,
) -> Fields: ...
@overload
def reorganize(
    array: Data,
    layout: OrderLike,
    out: NDArray[Any] | None = None,
    threads: int | None = None,
    kernels: str | None = None,
) -> NDArray[Any]: ...
def reorganize(
    array: Data,
    layout: OrderLike,
    out: NDArray[Any] | Fields | None = None,
    threads: int | None = None,
    kernels: str | None = None,
) -> NDArray[Any] | Fields:
    """Copy an array into another memory layout, at close to the speed of `memcpy`.

    Args:
        array: Any array-like of up to 16 dimensions, or a dict of arrays, which
            stands for records with those fields. With CUDA arrays, `out` is on the device too, and
            the copy is queued in their streams.
        layout: "C", "F", or a tuple of axes from slowest to fastest, for one array of the same
            shape and dtype; "soa", for a dict with a contiguous array for each field; or the name
            of a plugin, for whatever that makes of the whole array.
        out: Where to put the result. It must have the result's shape, dtype and order of axes, and
            may have gaps. For "soa" it is a dict, and only the fields that it names are copied.
        threads: The most threads to use. By default one for each core that this process may run
            on, up to 16. Small arrays take fewer.
        kernels: "native" or "kokkos". By default native ones.

    Returns:
        `out`, or else new memory: never a view of `array`.
    """
    array = bare("the array", array)
    kernels = "native" if kernels is None else kernels
    is_plugin = isinstance(layout, str) and layout not in plugins.RESERVED_NAMES
    if cuda.holds_any(array) or cuda.holds_any(out):
        if is_plugin:
            raise ValueError(f'CUDA arrays cannot take layout {layout!r}. Use an order, or "soa".')
        return _on_device(array, layout, out, kernels)  # type: ignore[no-any-return]
    copier = _Copier(_thread_count(threads), _kernels.load(kernels).backend())
    target = tensors.targets_of("out", out) if tensors.holds_any(out) else out
    if is_plugin:
        result: NDArray[Any] | Fields = _apply_plugin(array, str(layout), target, copier)
    else:
        result = _rearrange(array, layout, target, copier)
    return result if out is None else out


class _Copier(NamedTuple):
    """The kernels, for arrays that agree in shape and dtype and do not overlap."""

    threads: int
    backend: object
    on_device: bool = False
    """The arrays only stand in for a device's, so nothing but the kernels may read them."""

    def copy(self, to: NDArray[Any], source: NDArray[Any]) -> None:
        if _records.hides_fields(to):
            for name in _records.field_names(to.dtype):
                self.copy(to[name], source[name])
        else:
            engine.copy(to, source, self.threads, 0, self.backend)

    def split(self, to: Fields, records: NDArray[Any]) -> None:
        whole = {n: a for n, a in to.items() if not _records.hides_fields(a)}
        together = _with_offsets(whole, records)
        engine.split_fields(list(together.values()), records, self.threads, 0, self.backend)
        for name in to.keys() - together.keys():
            self.copy(to[name], records[name])

    def join(self, records: NDArray[Any], fields: Fields) -> None:
        together = {}
        if not _records.hides_fields(records):
            together = _with_offsets(fields, records)
            engine.join_fields(records, list(together.values()), self.threads, 0, self.backend)
        for name in fields.keys() - together.keys():
            self.copy(records[name], fields[name])


def _with_offsets(fields: Fields, records: NDArray[Any]) -> dict[str, tuple[int, NDArray[Any]]]:
    """The fields that one pass over the records can move: those with no scattered sub-array."""
    return {
        name: (_records.find_field(records.dtype, name)[1], array)
        for name, array in fields.items()
        if not _records.is_scattered(array, records.ndim)
    }


def _on_device(array: Any, layout: OrderLike, out: Any, kernels: str) -> Any:
    arrays = cuda.Arrays()
    source = arrays.adopt("array", array)
    if out is None:
        if isinstance(source, dict) or (isinstance(layout, str) and layout == "soa"):
            raise TypeError("hetstage makes no records or fields on the device. Pass `out`.")
        out = cuda.empty_like(array, source.shape, _layout.axis_order(layout, source.ndim))
    target = arrays.adopt_out(out)
    if transfer := arrays.transfer():
        backend, stream = _kernels.for_device(kernels, transfer.context().device)
        copier = _Copier(1, backend, on_device=True)
        transfer.interpose(stream, lambda: _rearrange(source, layout, target, copier))
    else:  # They are empty, and only to be checked.
        _rearrange(source, layout, target, _Copier(1, _kernels.load(kernels).backend()))
    return out


def _rearrange(
    array: Data, layout: OrderLike, out: object, copier: _Copier
) -> NDArray[Any] | Fields:
    source = _records.as_fields(array) if isinstance(array, Mapping) else _records.as_array(array)
    if isinstance(layout, str) and layout == "soa":
        return _to_fields(source, out, copier)
    return _to_array(source, layout, out, copier)


def _apply_plugin(array: Data, name: str, out: object, copier: _Copier) -> NDArray[Any]:
    plugin = plugins.Catalog().find(name)
    assert plugin is not None  # Only a service's plugins can be out of reach.
    block = _rearrange(array, "C", None, copier)
    assert isinstance(block, np.ndarray)
    result = plugin_calls.apply(
        plugin, block, tuple(slice(0, extent) for extent in block.shape), block.shape
    )
    if out is None:
        return result
    target = _layout.fitting("out", out, result.shape, result.dtype)
    copier.copy(target, result)
    return target


def _to_array(
    source: NDArray[Any] | Fields, layout: OrderLike, out: object, copier: _Copier
) -> NDArray[Any]:
    if out is None:
        result = _layout.empty(*_describe(source), layout)
    elif isinstance(source, dict):
        result = _records_for(source, out)
    else:
        result = _layout.fitting("out", out, *_describe(source))
    if out is not None:
        _check_order(result, layout)
        source = _apart_from([result], source, copier)
    if isinstance(source, dict):
        copier.join(result, source)
    else:
        copier.copy(result, source)
    return result


def _to_fields(source: NDArray[Any] | Fields, out: object, copier: _Copier) -> Fields:
    shape, dtype = _describe(source)
    if out is None:
        result = _records.empty_fields(shape, dtype)
    elif isinstance(out, dict):
        result = out
        for name, array in result.items():
            field = _records.find_field(dtype, name)[0]
            _layout.fitting(f"out[{name!r}]", array, (*shape, *field.shape), field.base)
        source = _apart_from(list(result.values()), source, copier)
    else:
        raise TypeError(f'for "soa", out must be a dict of arrays, not {type(out).__name__}.')
    if isinstance(source, dict):
        for name, array in result.items():
            copier.copy(array, source[name])
    else:
        copier.split(result, source)
    return result


def _thread_count(threads: int | None) -> int:
    if threads is None:
        return min(usable_cpus(), _MOST_DEFAULT_THREADS)
    if not 1 <= operator.index(threads) <= 1024:
        raise ValueError(f"threads is {threads}. Use 1 to 1024, or None for one a core.")
    return operator.index(threads)


def _describe(source: NDArray[Any] | Fields) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if isinstance(source, dict):
        return _records.record_type(source)
    return source.shape, source.dtype


def _records_for(fields: Fields, out: object) -> NDArray[Any]:
    """`out`, if it has just these fields. It decides their order, padding and sub-arrays."""
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}.")
    names = _records.field_names(out.dtype)
    if set(names) != set(fields):
        raise ValueError(f"out has the fields {list(names)}. Give it just these: {list(fields)}.")
    for name, array in fields.items():
        _layout.fitting(f"out[{name!r}]", out[name], array.shape, array.dtype)
    return out


def _check_order(out: NDArray[Any], layout: OrderLike) -> None:
    order = _layout.axis_order(layout, out.ndim)
    strides = [abs(out.strides[axis]) for axis in order if out.shape[axis] > 1]
    if out.size > 0 and any(slower < faster for slower, faster in pairwise(strides)):
        raise ValueError(
            f"out has strides {out.strides}, so it is not in layout {layout!r}. "
            "Pass an array in that layout, or name the layout that it has."
        )


def _apart_from(
    targets: Sequence[NDArray[Any]], source: NDArray[Any] | Fields, copier: _Copier
) -> NDArray[Any] | Fields:
    """`source`, or a copy of whatever in it writing to the targets could change."""

    def apart(array: NDArray[Any]) -> NDArray[Any]:
        shared = any(np.may_share_memory(array, target) for target in targets)
        if shared and copier.on_device:
            raise ValueError("out overlaps the array. On a device, give it memory of its own.")
        return array.copy("K") if shared else array

    if isinstance(source, dict):
        return {name: apart(array) for name, array in source.items()}
    return apart(source)
