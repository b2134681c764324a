"""The calls and structs of ummap.h. ctypes releases the GIL for each call."""

import ctypes
import errno
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path

from hetstage.errors import StorageError

ABI = 1
CREATE, SPARSE, FORTRAN, SHARED, PRIVATE, WORKER = 1, 2, 4, 8, 16, 32
# Each in the order of its constants.
POLICIES = ("fifo", "lifo", "lru", "wiro")
MECHANISMS = ("auto", "userfaultfd", "mprotect")
CARRIES = ("all", "changes", "none")


class Storage(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32),
        ("flags", c_uint32),
        ("fd", c_int32),
        ("ndim", c_int32),
        ("offset", c_int64),
        ("address", c_char_p),
        ("variable", c_char_p),
        ("step", c_int64),
        ("dtype", c_char_p),
        ("shape", POINTER(c_int64)),
        ("start", POINTER(c_int64)),
        ("count", POINTER(c_int64)),
    )


class Options(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32),
        ("ptype", c_int32),
        ("seg_size", c_size_t),
        ("limit", c_size_t),
        ("read_only", c_int32),
        ("skip_read", c_int32),
        ("flush_interval", c_int32),
        ("mechanism", c_int32),
    )


_ARGUMENTS = {
    "ummap_open": (c_size_t, POINTER(Storage), POINTER(Options), POINTER(c_void_p)),
    "ummap_retarget": (c_void_p, c_size_t, POINTER(Storage), c_int, c_int, POINTER(c_void_p)),
    "ummap_next_written": (c_void_p, POINTER(c_size_t), POINTER(c_size_t)),
    "ummap_sync_range": (c_void_p, c_size_t, c_int),
    "ummap_discard": (c_void_p,),
    "ummap_finish": (),
    "ummap_pin": (c_void_p, c_size_t, c_int),
    "ummap_unpin": (c_void_p, c_size_t, c_int),
    "ummap_stat": (c_void_p, c_char_p, POINTER(c_int64)),
    "umsync": (c_void_p, c_int),
    "umunmap": (c_void_p, c_int),
}

_library = ctypes.CDLL(str(Path(__file__).parents[1] / "lib/libummap.so"))
_library.ummap_last_error.restype = c_char_p
for _name, _arguments in _ARGUMENTS.items():
    getattr(_library, _name).argtypes = _arguments


def call(name: str, *arguments: object) -> None:
    if code := getattr(_library, name)(*arguments):
        message = _library.ummap_last_error().decode(errors="backslashreplace")
        raise ValueError(message) if code == errno.EINVAL else StorageError(code, message)
