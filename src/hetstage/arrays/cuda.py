"""CUDA arrays, such as CuPy's and PyTorch's, as the engine takes them."""

import sys
from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from hetstage._engine.device import Transfer, stand_in
from hetstage.arrays import dlpack
from hetstage.arrays.arguments import check_not_expanded
from hetstage.arrays.device_array import DeviceArray
from hetstage.arrays.dtypes import SMALL_FLOATS, dtype_of
from hetstage.arrays.tensors import check_no_grad, is_tensor


class StandIn(np.ndarray[Any, Any]):
    """A NumPy array at a device's addresses. Reading it would crash, so it prints no elements."""

    def __repr__(self) -> str:
        return f"<CUDA array of shape {self.shape} and dtype {self.dtype}>"

    __str__ = __repr__


#: With its stream. That is None if the array does not say, and then the whole device is waited for.
Adopted = tuple[StandIn, int | None]


class Arrays:
    """The CUDA arrays of one call, and the streams that they are used on."""

    def __init__(self) -> None:
        self._arrays: list[StandIn] = []
        self._streams: set[int | None] = set()

    def adopt(self, what: str, data: Any) -> Any:
        """A stand-in for a CUDA array, or a dict of them for a dict. They keep `data` alive."""
        if is_tensor(data):
            array, stream = _adopt_tensor(what, data)
        elif isinstance(data, Mapping):
            return {name: self.adopt(f"{what}[{name!r}]", array) for name, array in data.items()}
        else:
            array, stream = _adopt_other(what, data)
        if array.nbytes:
            self._arrays.append(array)
            self._streams.add(stream)
        return array

    def adopt_out(self, out: Any) -> Any:
        """The same, for what is to be written."""
        adopted = self.adopt("out", out)
        for array in adopted.values() if isinstance(adopted, dict) else (adopted,):
            check_not_expanded("out", array)
        return adopted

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
    if is_tensor(data):  # Asking for its interface raises if that has no name for its dtype.
        return bool(data.is_cuda)  # type: ignore[attr-defined]
    if isinstance(data, Mapping):
        return any(map(holds_any, data.values()))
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


def _adopt_tensor(what: str, tensor: Any) -> Adopted:
    """PyTorch's interface is slow, and leaves out the stream, some dtypes and two lazy flags."""
    torch = sys.modules["torch"]
    if not tensor.is_cuda or tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(f"{what} is no dense CUDA tensor. Keep a call's arrays all on one device.")
    check_no_grad(what, tensor)  # A source has been detached by now.
    if tensor.is_conj() or tensor.is_neg():
        raise TypeError(f"{what} is conjugated or negated lazily. Pass its .clone().")
    dtype, device = _numpy_dtype(tensor.dtype), tensor.get_device()
    array = stand_in(dtype, tensor.shape, tensor.stride(), tensor.data_ptr(), tensor)
    # PyTorch's own compiler calls this, which makes no Stream object.
    if raw_stream := getattr(torch._C, "_cuda_getCurrentRawStream", None):
        return array.view(StandIn), raw_stream(device)
    return array.view(StandIn), torch.cuda.current_stream(device).cuda_stream


@cache
def _numpy_dtype(torchs: object) -> np.dtype[Any]:
    try:
        return dtype_of(str(torchs).removeprefix("torch."))
    except TypeError:
        raise TypeError(f"NumPy has no {torchs}. Pass a .view() of it as integers.") from None


def _adopt_other(what: str, data: Any) -> Adopted:
    dtype = _own_dtype(data)
    if not hasattr(data, "__cuda_array_interface__") and dlpack.is_on_gpu(data):
        data, dtype = dlpack.exported(what, data)
    interface = getattr(data, "__cuda_array_interface__", None)
    if interface is None:
        raise TypeError(f"{what} is not a CUDA array. Keep a call's arrays all on one device.")
    if dtype is not None:
        interface = {**interface, "typestr": f"|V{dtype.itemsize}", "descr": None}
    array: Any = _stand_in(what, data, interface)
    if isinstance(data, DeviceArray) and not data.writeable:
        array.flags.writeable = False
    return array if dtype is None else array.view(dtype), interface.get("stream")


def _own_dtype(data: object) -> np.dtype[Any] | None:
    """Where CUDA's interface may not say it all: it has no names for bfloat16 and the like."""
    dtype = getattr(data, "dtype", None)
    if not isinstance(dtype, np.dtype):
        return None
    is_unnamed = dtype.type.__name__ in SMALL_FLOATS
    return dtype if is_unnamed or isinstance(data, DeviceArray) else None


def _stand_in(what: str, data: object, interface: dict[str, Any]) -> StandIn:
    if interface.get("mask") is not None:
        raise TypeError(f"{what} has a mask, which would be lost. Pass the two apart.")
    layout = {**interface, "version": 3}
    layout["descr"] = interface.get("descr") or [("", interface["typestr"])]
    if 0 in interface["shape"]:
        layout["data"] = bytearray(1)  # Its address may be null, which NumPy refuses.
    array = np.asarray(SimpleNamespace(__array_interface__=layout, owner=data))
    if array.dtype.names:  # NumPy has made fields of the padding.
        array = array.view(np.lib.format.descr_to_dtype(layout["descr"]))
    return array.view(StandIn)
