"""CUDA arrays, such as CuPy's and PyTorch's, as the engine takes them."""

import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from hetstage._engine.device import Transfer
from hetstage.arrays import dlpack
from hetstage.arrays.tensors import check_no_grad, exportable, is_tensor


class StandIn(np.ndarray[Any, Any]):
    """A NumPy array at a device's addresses. Reading it would crash, so it prints no elements."""

    def __repr__(self) -> str:
        return f"<CUDA array of shape {self.shape} and dtype {self.dtype}>"

    __str__ = __repr__


class Arrays:
    """The CUDA arrays of one call, and the streams that they are used on."""

    def __init__(self) -> None:
        self._arrays: list[StandIn] = []
        self._streams: set[int | None] = set()

    def adopt(self, what: str, data: Any) -> Any:
        """A stand-in for a CUDA array, or a dict of them for a dict. They keep `data` alive."""
        if isinstance(data, Mapping):
            return {name: self.adopt(f"{what}[{name!r}]", array) for name, array in data.items()}
        data, dtype = _exported(what, data)
        interface = getattr(data, "__cuda_array_interface__", None)
        if interface is None:
            raise TypeError(f"{what} is not a CUDA array. Keep a call's arrays all on one device.")
        array = _stand_in(what, data, interface)
        if dtype is not None:
            array = array.view(dtype)  # type: ignore[assignment]
        if array.nbytes:
            self._arrays.append(array)
            self._streams.add(_stream_of(what, data, interface))
        return array

    def transfer(self) -> Transfer | None:
        """What is to follow the work that is in the streams now. None if the arrays are empty."""
        if not self._arrays:
            return None
        streams: Any = () if None in self._streams else tuple(self._streams)
        return Transfer(self._arrays, streams)


def holds_any(data: object) -> bool:
    """Whether this is a CUDA array, or a dict with one."""
    if type(data) is np.ndarray or data is None:
        return False
    if isinstance(data, Mapping):
        return any(map(holds_any, data.values()))
    if is_tensor(data):  # Asking for its interface raises if that has no name for its dtype.
        return bool(data.is_cuda)  # type: ignore[attr-defined]
    return hasattr(data, "__cuda_array_interface__") or dlpack.is_on_gpu(data)


def empty_like(array: Any, shape: tuple[int, ...], order: tuple[int, ...]) -> Any:
    """A new array of the same library, device, shape and dtype, with this order of axes."""
    extents = [shape[axis] for axis in order]
    axes = [order.index(axis) for axis in range(len(order))]
    if is_tensor(array):
        return array.new_empty(extents).permute(axes)
    if is_of(array, "cupy", "ndarray"):
        with array.device:
            return sys.modules["cupy"].empty(extents, array.dtype).transpose(axes)
    raise TypeError(f"hetstage cannot make a {type(array).__name__} on the device. Pass `out`.")


def is_of(array: object, module: str, kind: str) -> bool:
    """Imports nothing: there is no such array unless its library has been imported."""
    return isinstance(array, getattr(sys.modules.get(module), kind, ()))


def _exported(what: str, data: Any) -> tuple[Any, np.dtype[Any] | None]:
    """An object with CUDA's array interface, and the dtype if that interface does not give it."""
    if is_tensor(data):
        check_no_grad(what, data)  # A source has been detached by now.
        return exportable(data)
    if not hasattr(data, "__cuda_array_interface__") and dlpack.is_on_gpu(data):
        return dlpack.exported(what, data)
    return data, None


def _stand_in(what: str, data: object, interface: dict[str, Any]) -> StandIn:
    if interface.get("mask") is not None:
        raise TypeError(f"{what} has a mask, which would be lost. Pass the two apart.")
    layout = {**interface, "version": 3}
    layout["descr"] = interface.get("descr") or [("", interface["typestr"])]
    if 0 in interface["shape"]:
        layout["data"] = bytearray(1)  # Its address may be null, which NumPy refuses.
    return np.asarray(SimpleNamespace(__array_interface__=layout, owner=data)).view(StandIn)


def _stream_of(what: str, data: Any, interface: dict[str, Any]) -> int | None:
    """None if the array does not say, and then the whole device is waited for."""
    if not is_tensor(data):
        return interface.get("stream")
    # PyTorch's interface leaves out its stream, and these two flags on the values.
    if data.is_conj() or data.is_neg():
        raise TypeError(f"{what} is conjugated or negated lazily. Pass its .clone().")
    stream: int = sys.modules["torch"].cuda.current_stream(data.device).cuda_stream
    return stream
