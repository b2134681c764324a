"""DLPack for arrays on a GPU, to and from what CUDA's array interface says of them.

NumPy has DLPack only for host memory, so the structs of dlpack.h are read here.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetstage._engine.device import to_dlpack
from hetstage.arrays.dtypes import dtype_of

CUDA = 2
_CUDA_DEVICES = (CUDA, 13)  # kDLCUDA and kDLCUDAManaged
_DEFAULT_STREAM = 1
_READ_ONLY_OR_COPIED = 1 | 2
#: By DLDataTypeCode: NumPy's kind, or the name of a type that has only one size.
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_NAMES = {
    4: "bfloat16",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
_CODES = {name: code for code, name in _NAMES.items()}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def is_on_gpu(data: Any) -> bool:
    """False also for an array that is spread over several devices, which NumPy may gather."""
    try:
        return hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] in _CUDA_DEVICES
    except BufferError:
        return False


def exported(what: str, data: Any) -> tuple[Any, np.dtype[Any]]:
    """An object with the CUDA interface of the array's raw elements, and their dtype.

    It holds the capsule, and so the memory. It names no stream, because DLPack cannot make the
    array's own stream wait for ours.
    """
    try:
        capsule = data.__dlpack__(stream=_DEFAULT_STREAM, max_version=(1, 1))
    except TypeError:  # It is older than DLPack 1.0.
        capsule = data.__dlpack__(stream=_DEFAULT_STREAM)
    name = _capsule_name(capsule)
    address = _capsule_address(capsule, name)
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(address)
        tensor, read_only = versioned.tensor, bool(versioned.flags & _READ_ONLY_OR_COPIED)
    else:  # It cannot say that it may be written to.
        tensor, read_only = _Tensor.from_address(address), True
    dtype = _dtype_of(what, tensor)
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    interface = {
        "data": (tensor.data + tensor.byte_offset, read_only),
        "shape": tuple(tensor.shape[: tensor.ndim]),
        "strides": tuple(n * dtype.itemsize for n in strides) if strides else None,
        "typestr": f"|V{dtype.itemsize}",
    }
    return SimpleNamespace(__cuda_array_interface__=interface, capsule=capsule), dtype


def capsule(owner: object, stand_in: NDArray[Any], device: int) -> object:
    """Exports the elements at a NumPy array's addresses as a device's. It keeps `owner` alive."""
    return to_dlpack(owner, stand_in, device, _CODES.get(stand_in.dtype.type.__name__))


def _dtype_of(what: str, tensor: _Tensor) -> np.dtype[Any]:
    if tensor.lanes == 1 and tensor.code in _NAMES:
        return dtype_of(_NAMES[tensor.code])
    if tensor.lanes == 1 and tensor.code in _KINDS and tensor.bits % 8 == 0:
        return np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
    raise TypeError(
        f"{what} has DLPack's type {tensor.code} with {tensor.lanes} lanes of {tensor.bits} bits, "
        "which hetstage does not stage. Convert it, or view it as bytes."
    )
