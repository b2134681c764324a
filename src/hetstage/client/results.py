"""A reader's arguments as a request, and the server's answer as the arrays that it gets."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetstage import _engine
from hetstage.arrays import cuda, device_array, plugin_calls, records, tensors
from hetstage.arrays import layout as _layout
from hetstage.arrays.arguments import MAX_DIMS, check_counts
from hetstage.arrays.device_array import DeviceArray
from hetstage.arrays.dtypes import dtype_of
from hetstage.arrays.layout import Order, OrderLike, fitting
from hetstage.arrays.plugins import RESERVED_NAMES, Catalog, Plugin
from hetstage.arrays.records import Fields
from hetstage.client.engine_errors import subject, translated
from hetstage.errors import PluginError

Result = NDArray[Any] | Fields
Shape = tuple[int, ...]
Widening = tuple[Shape, Shape, bool]

_BOOLS = (bool, np.bool_)


@dataclass(frozen=True)
class Form:
    """How a reader wants its elements."""

    order: Order
    soa: bool
    field: str | None
    plugin: Plugin | None
    request: _engine.Form
    adopted: Adopted | None = None
    gpu: _engine.device.Context | None = None  # Of a view.


class Adopted(NamedTuple):
    """An `out` of CUDA arrays or of tensors, as NumPy arrays at the same addresses."""

    stand_in: Any
    transfer: _engine.device.Transfer | None


def form_of(layout: OrderLike | None, field: str | None, out: Any, plugins: Catalog) -> Form:
    if layout is field is out is None:
        return _plain_form("C", False, None)
    if cuda.holds_any(out):
        return _device_form(layout, field, out, plugins)
    if tensors.holds_any(out):
        arrays = tensors.targets_of("out", out)
        return replace(form_of(layout, field, arrays, plugins), adopted=Adopted(arrays, None))
    if field is not None and not (isinstance(field, str) and field):
        raise TypeError(f"field must be the name of one field, not {field!r}.")
    if layout is None:
        layout = "soa" if isinstance(out, dict) else "C"
    if isinstance(layout, str) and layout not in RESERVED_NAMES:
        if field is not None:
            raise ValueError("a plugin gets whole records. Leave out `field`.")
        plugin = plugins.find(layout)
        request = _engine.Form(False, (), False, "", layout, plugin.digest if plugin else "")
        return Form("C", False, None, plugin, request)
    soa = isinstance(layout, str) and layout == "soa"
    order = "C" if soa else _layout.parse_order(layout)
    if isinstance(out, np.ndarray) and field is None and out.ndim <= MAX_DIMS:
        order = _engine.layout_of(out)  # The copy is quickest from a replica that lies like it.
    return _plain_form(order, soa and field is None, field)


def _device_form(layout: OrderLike | None, field: str | None, out: Any, plugins: Catalog) -> Form:
    arrays = cuda.Arrays()
    stand_in = arrays.adopt_out(out)
    form = form_of(layout, field, stand_in, plugins)
    transfer = arrays.transfer()
    request = _gpu_request(layout, form, transfer.context()) if transfer else form.request
    return Form(form.order, form.soa, field, form.plugin, request, Adopted(stand_in, transfer))


def gpu_view_form(
    layout: OrderLike | None, field: str | None, device: int, plugins: Catalog
) -> Form:
    form, gpu = form_of(layout, field, None, plugins), device_array.context_of(device)
    return Form(form.order, form.soa, field, form.plugin, _gpu_request(layout, form, gpu), gpu=gpu)


def _gpu_request(layout: OrderLike | None, form: Form, gpu: _engine.device.Context) -> _engine.Form:
    """Asks for the elements as they are stored: a GPU converts many times faster than a server."""
    if isinstance(layout, str) and layout not in RESERVED_NAMES:
        return form.request
    axes = () if isinstance(form.order, str) else form.order
    field = form.field or ""
    return _engine.Form(form.order == "F", axes, form.soa, field, "", "", True, [gpu.uuid()])


@lru_cache(maxsize=256)
def _plain_form(order: Order, soa: bool, field: str | None) -> Form:
    axes = () if isinstance(order, str) else order
    return Form(order, soa, field, None, _engine.Form(order == "F", axes, soa, field or "", "", ""))


class Request(NamedTuple):
    """A get, in two halves, so that the second can run on another thread."""

    call: str
    name: str
    step: int
    box: Any
    form: Form
    out: Any
    timeout: float | None
    block: Any = None

    def send(self, client: _engine.Client, halo: Any, periodic: Any) -> _engine.SentGet:
        call, name, step, box, form, out, timeout, block = self
        if form.adopted:
            out = form.adopted.stand_in
        if out is not None and (form.soa or type(out) is not np.ndarray or not out.flags.writeable):
            _check_out(out, form)
        around = widening(halo, periodic)
        manner = (call == "view", call != "get_async", timeout)
        try:
            return client.start_get(name, step, box, *around, form.request, *manner, block)
        except _engine.Error as error:
            raise translated(error, call, name, step, box) from None

    def collect(self, sent: _engine.SentGet, awaited: _engine.AsyncCall | None = None) -> Any:
        """`awaited` is the call that has waited for the answer, if any has."""
        call, name, step, box, form, out, *_ = self
        try:
            if awaited:
                awaited.check()
            if form.adopted:
                _collect(sent, form, form.adopted.stand_in, False)
                return out
            if form.gpu:
                return _view_on_gpu(sent, form, form.gpu)
            return _collect(sent, form, out, call == "view")
        except _engine.Error as error:
            raise translated(error, call, name, step, box) from None
        except PluginError as error:
            raise PluginError(f"{subject(call, name, step, box)}: {error}") from error.__cause__
        finally:
            sent.end()


def widening(halo: int | Sequence[int], periodic: bool | int | Sequence[int]) -> Widening:
    """The halo's widths, the axes on which it wraps, and whether it does on all."""
    widths = () if isinstance(halo, int) and halo == 0 else check_counts("halo", halo)
    if isinstance(periodic, _BOOLS):
        return widths, (), bool(periodic)
    axes: Any = tuple(periodic) if isinstance(periodic, Sequence | np.ndarray) else (periodic,)
    if any(isinstance(axis, _BOOLS) for axis in axes):
        raise TypeError(f"periodic is {periodic!r}. Give True, or the axes, such as (0, 2).")
    if len(axes) > MAX_DIMS or any(abs(operator.index(axis)) > MAX_DIMS for axis in axes):
        raise ValueError(f"periodic is {periodic!r}. Give True, or axes of the array.")
    return widths, tuple(map(operator.index, axes)), False


def _check_out(out: Any, form: Form) -> None:
    """What can be said of `out` before the answer is there."""
    if form.soa != isinstance(out, dict):
        raise TypeError('out is a dict of arrays for layout "soa", and otherwise a NumPy array.')
    for array in out.values() if form.soa else (out,):
        _layout.writable("out", array)


def _collect(sent: _engine.SentGet, form: Form, out: Any, view: bool) -> Result:
    """Wait for the answer to a get, and make its result."""
    text, shape, plugin_applied = sent.wait()
    dtype = dtype_of(text)
    transfer = form.adopted.transfer if form.adopted else None
    if form.plugin and not plugin_applied:
        block = _layout.empty(shape, dtype)
        sent.copy_to([block])
        origin = sent.origin()
        sent.end()
        result = plugin_calls.apply(form.plugin, block, *origin)
        if out is None:
            result.flags.writeable = not view
            return result
        fitting("out", out, result.shape, result.dtype)
        if transfer:
            transfer.upload(out, result)
        else:
            out[...] = result
        return out  # type: ignore[no-any-return]

    names, dtypes = _wanted_fields(form, dtype)
    if out is not None:
        _fill(sent, _targets(out, names, shape, dtypes), len(shape), transfer)
        return out  # type: ignore[no-any-return]
    arrays = sent.in_place(dtypes) if view else None
    if arrays is None:
        arrays = [records.empty_field(shape, each, form.order) for each in dtypes]
        sent.copy_to(arrays)
    if view:
        for array in arrays:
            array.flags.writeable = False
    return dict(zip(names, arrays, strict=True)) if form.soa and names else arrays[0]


def _wanted_fields(
    form: Form, dtype: np.dtype[Any]
) -> tuple[Sequence[str] | None, list[np.dtype[Any]]]:
    """Their names, or None for whole elements, and the dtype of each array of the result."""
    names = dtype.names if form.soa else (form.field,) if form.field else None
    return names, [dtype[name] for name in names] if names else [dtype]


def _view_on_gpu(
    sent: _engine.SentGet, form: Form, gpu: _engine.device.Context
) -> DeviceArray | dict[str, DeviceArray]:
    text, shape, plugin_applied = sent.wait()
    dtype = dtype_of(text)
    on_host: Any = None
    if form.plugin and not plugin_applied:
        on_host = _collect(sent, form, None, False)
        shape, dtype = on_host.shape, on_host.dtype
    names, dtypes = _wanted_fields(form, dtype)
    if on_host is None and (in_place := sent.in_place_on_gpu(dtype, gpu)) is not None:
        views = [DeviceArray(in_place, gpu.device)]
    else:
        views = [device_array.empty(gpu, shape, each, form.order) for each in dtypes]
        arrays = cuda.Arrays()
        targets = [arrays.adopt("the view", view) for view in views]
        if transfer := arrays.transfer():
            if on_host is None:
                sent.copy_to(targets, transfer)
            else:
                transfer.upload(targets[0], on_host)
    for view in views:
        view.writeable = False
    return dict(zip(names, views, strict=True)) if form.soa and names else views[0]


def _targets(
    out: Any, names: Sequence[str] | None, shape: Shape, dtypes: list[np.dtype[Any]]
) -> list[NDArray[Any]]:
    if not isinstance(out, dict):
        return [fitting("out", out, (*shape, *dtypes[0].shape), dtypes[0].base)]
    if names is None or set(out) != set(names):
        raise ValueError(f"out has the keys {list(out)}. Give it just the fields: {names}.")
    return [
        fitting(f"out[{name!r}]", out[name], (*shape, *dtype.shape), dtype.base)
        for name, dtype in zip(names, dtypes, strict=True)
    ]


def _fill(
    sent: _engine.SentGet,
    targets: list[NDArray[Any]],
    ndim: int,
    transfer: _engine.device.Transfer | None,
) -> None:
    """The kernels write whole elements. A target with other data inside them gets a second copy."""

    def is_plain(array: NDArray[Any]) -> bool:
        return not records.is_scattered(array, ndim) and not records.hides_fields(array)

    if transfer:
        if any(records.is_scattered(target, ndim) for target in targets):
            raise ValueError("on a device, a field's own axes must be out's fastest, in C order.")
        return sent.copy_to(targets, transfer)
    plain = [a if is_plain(a) else _layout.empty(a.shape, a.dtype) for a in targets]
    sent.copy_to(plain)
    for target, detour in zip(targets, plain, strict=True):
        if target is not detour:
            target[...] = detour
