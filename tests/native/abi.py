"""hetstage.h for ctypes. It is written out, so that a change to the ABI fails here."""

import ctypes as ct
import json
from pathlib import Path

import numpy as np

import hetstage
from hetstage.arrays.dtypes import _describe, dtype_of

LIBRARY = Path(hetstage.__file__).parent / "lib" / "libhetstage.so"
FOREVER = 1e300
TCP, OUTSIDE, ONE_THREAD = 1, 2, 4
OK, END, PENDING = 0, 1, 2
ERRORS = [
    "ARGUMENT",
    "BOUNDS",
    "TYPE",
    "TIMEOUT",
    "MISSING",
    "PEER_FAILED",
    "FULL",
    "UNAVAILABLE",
    "WORKFLOW",
    "PLUGIN",
    "SERVER_FAILED",
    "CANCELLED",
    "SYSTEM",
]

_TYPES = {
    "u": ct.c_uint32,
    "i": ct.c_int32,
    "l": ct.c_int64,
    "d": ct.c_double,
    "s": ct.c_char_p,
    "p": ct.c_void_p,
    "v": ct.POINTER(ct.c_int64),
}


def _struct(members):
    kinds = dict(member.split(":") for member in f"version:u {members}".split())

    class Struct(ct.Structure):
        _fields_ = tuple((name, _TYPES[kind]) for name, kind in kinds.items())

        def __init__(self, version=1, **given):
            self.given = given
            plain = {name: _plain(kinds[name], value) for name, value in given.items()}
            super().__init__(version, **plain)

    return Struct


def _plain(kind, value):
    if isinstance(value, ct.Structure):
        return ct.addressof(value)
    if isinstance(value, str):
        return value.encode()
    return (ct.c_int64 * len(value))(*value) if kind == "v" and value is not None else value


Field = _struct("ndim:i name:s dtype:s offset_bytes:l shape:v")
Array = _struct(
    "ndim:i dtype:s data:p shape:v strides_bytes:v layout:s field:s next:p stream:p "
    "kernel:p kernel_context:p"
)
Placement = _struct("start:v global_shape:v attrs:s")
Selection = _struct("ndim:i start:v count:v every:v halo:v periodic:u plugin:s")
Options = _struct("flags:u rank:i ranks:i group:s broadcast:p context:p")
Info = _struct(
    "ndim:i dtype:s element_bytes:l shape:v attrs:s complete:i blocks:l block_starts:v "
    "block_counts:v block_hosts:p"
)
BlockInfo = _struct("ndim:i dtype:s shape:v start:v attrs:s task:s rank:i index:l host:s")
BlockList = _struct("count:l blocks:p")

# The result, and then the arguments.
SIGNATURES = {
    "version": "s",
    "abi": "u",
    "last_error": "s",
    "set_error": "iis",
    "status_name": "si",
    "dtype_record": "ipilp",
    "dtype_resolve": "ispp",
    "dtype_field": "isip",
    "decompose": "iivllpp",
    "connect": "ispdp",
    "close": "ip",
    "fail": "ips",
    "put": "ipslppd",
    "get": "ipslppd",
    **dict.fromkeys(["put_async", "get_async", "put_borrowed"], "ipslppdp"),
    **dict.fromkeys(["reserve", "view", "read"], "ipslppdp"),
    **dict.fromkeys(["wait", "test", "cancel", "commit"], "ip"),
    "lease_array": "pp",
    "lease_piece": "iplpp",
    "lease_copy": "ipp",
    **dict.fromkeys(["lease_free", "info_free", "names_free"], "-p"),
    "next_step": "ippiudp",
    "latest": "ipsp",
    "release": "ipsl",
    "finish": "ips",
    "delete": "ipsl",
    "delete_all": "ips",
    "info": "ipsldp",
    "info_numbers": "ipslp",
    "info_text": "ipsp",
    "variables": "ipp",
    "stat": "ipsp",
}
ADDED_IN_2 = {"begin_step": "iplpi", "end_step": "ip", "abort_step": "ip", "latest_of": "ippip"}
ADDED_IN_2 |= {
    "put_block": "ipslpsd",
    "blocks": "ipsldp",
    "block_numbers": "ipslp",
    "blocks_free": "-p",
    "get_block": "ipsllppd",
    "view_block": "ipsllppdp",
}
ADDED_IN_2 |= {"reserve_device": "ipslppidp", "view_device": "ipslppidp", "commit_and_free": "ip"}
library = ct.CDLL(str(LIBRARY))


class Refused(Exception):
    """Its text is the error's name, a colon and the message."""


def call(name, *arguments):
    result, *kinds = SIGNATURES.get(name) or ADDED_IN_2[name]
    function = ct.CFUNCTYPE(_TYPES.get(result), *map(_TYPES.get, kinds))(
        (f"hetstage_{name}", library)
    )
    returned = function(*map(_plain, kinds, arguments))
    if result == "i" and returned < 0:
        raise Refused(f"{ERRORS[-1 - returned]}: {call('last_error').decode()}")
    return returned


def made(name, *arguments, kind=ct.c_void_p):
    """What a call leaves in its last argument."""
    result = kind()
    call(name, *arguments, ct.byref(result))
    return result


def describe(array, **members):
    plain = _describe(array.dtype)
    text = plain if isinstance(plain, str) else json.dumps(plain)
    described = Array(
        **{
            "ndim": array.ndim,
            "dtype": text,
            "data": array.ctypes.data,
            "shape": array.shape,
            "strides_bytes": array.strides,
            **members,
        }
    )
    described.owner = array
    return described


def as_numpy(address):
    """An array that the library has handed out."""
    array = Array.from_address(address)
    dtype, shape = dtype_of(array.dtype.decode()), array.shape[: array.ndim]
    if 0 in shape:
        return np.empty(shape, dtype)
    first = np.frombuffer(
        (ct.c_char * dtype.itemsize).from_address(array.data), f"V{dtype.itemsize}"
    )
    strides = array.strides_bytes[: array.ndim] if shape else ()
    return np.lib.stride_tricks.as_strided(first, shape, strides).view(dtype)


class Client:
    def __init__(self, address, **options):
        self.handle = made("connect", str(address), Options(**options), 5)

    def put(self, name, array, step=0, timeout=FOREVER, **where):
        block = describe(array) if isinstance(array, np.ndarray) else array
        call("put", self.handle, name, step, block, Placement(**where), timeout)

    def get(self, name, out, step=0, timeout=FOREVER, **what):
        array = describe(out) if isinstance(out, np.ndarray) else out
        call("get", self.handle, name, step, array, Selection(**what), timeout)
        return out

    def begin(self, how, name, array, options=None, step=0, timeout=FOREVER):
        """A request or a lease."""
        return made(how, self.handle, name, step, array, options, timeout)

    def steps(self, *names, flags=0, timeout=FOREVER):
        listed = (ct.c_char_p * len(names))(*(name.encode() for name in names))
        step = ct.c_int64(-1)
        arguments = self.handle, listed, len(names), flags, timeout, ct.byref(step)
        while call("next_step", *arguments) == OK:
            yield step.value

    def close(self):
        call("close", self.handle)
        self.handle = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
