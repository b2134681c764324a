"""The arrays that `reserve` and `view` give on a GPU."""

import importlib
import math
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from hetstage import _engine
from hetstage._engine.device import Buffer, Context
from hetstage.arrays import dlpack
from hetstage.arrays.layout import OrderLike, axis_order


class DeviceArray:
    """Elements in a GPU's memory, for the `from_dlpack` of PyTorch, CuPy or JAX.

    That copies nothing, and what it returns keeps the memory alive.
    """

    def __init__(self, stand_in: NDArray[Any], device: int) -> None:
        self._stand_in = stand_in  # At the device's addresses, so reading it would crash.
        self.device = device
        self.shape: tuple[int, ...] = stand_in.shape
        self.strides: tuple[int, ...] = stand_in.strides
        self.dtype: np.dtype[Any] = stand_in.dtype
        self.writeable = True

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # PyTorch refuses an array that says that it is read-only. Its mapping enforces that.
        data = (self._stand_in.ctypes.data if self._stand_in.size else 0, False)
        return {**self._stand_in.__array_interface__, "data": data, "stream": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: object = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """No work on the elements is pending, so they are ready for any `stream`."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a DeviceArray is only exported in place. Copy the imported array.")
        return dlpack.capsule(self, self._stand_in, self.device)

    def __jax_array__(self) -> Any:
        """JAX would take CUDA's interface otherwise, and not keep this alive."""
        return importlib.import_module("jax.dlpack").from_dlpack(self)

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("the array is on a GPU. For a NumPy array, leave out `device`.")

    def __repr__(self) -> str:
        return f"<DeviceArray of shape {self.shape} and dtype {self.dtype} on GPU {self.device}>"


def context_of(device: int) -> Context:
    if isinstance(device, bool) or not isinstance(device, int | np.integer):
        raise TypeError(f"device is {device!r}. Give a GPU's number, such as 0.")
    if not 0 <= device < 2**31:
        raise ValueError(f"device is {device}. GPUs count from 0.")
    return _primary_context(int(device))


@cache
def _primary_context(device: int) -> Context:
    try:
        return Context(device)
    except _engine.Error as error:
        raise ValueError(f"device={device}: {error.args[1]}") from None


def empty(
    gpu: Context, shape: Sequence[int], dtype: np.dtype[Any], layout: OrderLike
) -> DeviceArray:
    """In memory of its own. As in NumPy, a sub-array dtype adds its axes; they are the fastest."""
    order = axis_order(layout, len(shape))
    buffer = Buffer(gpu, math.prod(shape) * dtype.itemsize)
    interface = {
        "version": 3,
        "data": (buffer.address(), False),
        "shape": (*(shape[axis] for axis in order), *dtype.shape),
        "typestr": f"|V{dtype.base.itemsize}",
    }
    stored = np.asarray(SimpleNamespace(__array_interface__=interface, owner=buffer))
    axes = (*map(order.index, range(len(shape))), *range(len(shape), stored.ndim))
    return DeviceArray(stored.view(dtype.base).transpose(axes), gpu.device)
