"""The calls and structs of csrc/storage/windows/python.cpp."""

import ctypes
import errno
import functools
from ctypes import POINTER, c_char_p, c_size_t, c_ssize_t, c_void_p

from hetstage.errors import StorageError
from hetstage.programs import preload


class Peer(ctypes.Structure):
    _fields_ = (("base", c_size_t), ("size", c_ssize_t), ("unit", c_ssize_t), ("shift", c_ssize_t))


class Allocation(ctypes.Structure):
    _fields_ = (
        ("region", c_size_t),
        ("base", c_size_t),
        ("is_restored", c_ssize_t),
        ("window", c_size_t),
        ("handle", c_size_t),
        ("peers", POINTER(Peer)),
        ("is_shifted", c_ssize_t),
        ("has_peers_mapped", c_ssize_t),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(preload.library("windows")))
    library.hetstage_windows_error.restype = c_char_p
    return library


def call(name: str, *arguments: int | Allocation) -> None:
    """Every argument is a word, or an allocation to be filled in."""
    words = (ctypes.byref(x) if isinstance(x, Allocation) else c_void_p(x) for x in arguments)
    if code := getattr(_library(), f"hetstage_windows_{name}")(*words):
        message = _library().hetstage_windows_error().decode(errors="backslashreplace")
        raise ValueError(message) if code == errno.EINVAL else StorageError(code, message)
