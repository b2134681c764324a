"""Runs a burst from C, on the same arrays, in a library that is built from `c/`."""

import atexit
import ctypes
import functools
from collections.abc import Iterable, Sequence
from ctypes import POINTER, c_char_p, c_int64, c_void_p

from benchmarks.exchange.burst import Burst, Part


class _Part(ctypes.Structure):
    """The struct of `c/transport.h`."""

    _fields_ = (
        ("sends", c_int64),
        ("crowded", c_int64),
        ("mode", c_char_p),
        ("folder", c_char_p),
        ("settings", POINTER(c_char_p)),
        ("variables", c_int64),
        ("names", POINTER(c_char_p)),
        ("data", c_void_p),
        ("elements", c_int64),
        ("ndim", c_int64),
        ("global_shape", POINTER(c_int64)),
        ("start", POINTER(c_int64)),
        ("shape", POINTER(c_int64)),
        ("first_peer", c_int64),
        ("peers", c_int64),
        ("overlap_starts", POINTER(c_int64)),
        ("overlap_shapes", POINTER(c_int64)),
        ("stamp_count", c_int64),
        ("stamps", POINTER(c_int64)),
        ("length_count", c_int64),
        ("lengths", POINTER(c_int64)),
        ("length", c_int64),
        ("local_blocks", c_int64),
        ("cuts", POINTER(c_int64)),
        ("state", c_void_p),
    )


@functools.cache
def _load(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    library.run.restype = c_char_p
    atexit.register(library.finish)
    return library


def _numbers(values: Sequence[int]) -> ctypes.Array:
    return (c_int64 * len(values))(*values)


def _texts(values: Iterable[str]) -> ctypes.Array:
    encoded = [*map(str.encode, values), None]
    return (c_char_p * len(encoded))(*encoded)


def _describe(burst: Burst, part: Part, sends: bool) -> _Part:
    spans = [span for box in part.overlaps for span in box]
    return _Part(
        sends=sends,
        crowded=burst.crowded,
        mode=burst.contender.mode.encode(),
        folder=bytes(burst.folder),
        settings=_texts(text for pair in burst.contender.settings for text in pair),
        variables=len(part.names),
        names=_texts(part.names),
        data=part.data.ctypes.data,
        elements=part.arrays[0].size,
        ndim=len(part.shape),
        global_shape=_numbers(burst.case.shape),
        start=_numbers([span.start for span in part.box]),
        shape=_numbers(part.shape),
        first_peer=burst.case.writers if sends else 0,
        peers=len(part.overlaps),
        overlap_starts=_numbers([span.start for span in spans]),
        overlap_shapes=_numbers([span.stop - span.start for span in spans]),
        stamp_count=len(part.stamps),
        stamps=_numbers(part.stamps),
        length_count=len(part.lengths) if part.changing else 0,
        lengths=_numbers(part.lengths),
        local_blocks=burst.case.local_blocks,
        cuts=_numbers(burst.case.cuts()),
    )


def run(library: str, burst: Burst, moves: Sequence[tuple[Part, bool]]) -> tuple[float, float]:
    """Sends or receives each part in turn, in every step. Returns as `Burst.timed_part` does."""
    parts = (_Part * len(moves))(*(_describe(burst, *move) for move in moves))
    bounds = _numbers([burst.steps.start, burst.timed.start, burst.timed.stop, burst.steps.stop])
    clock = (ctypes.c_double * 3)()
    if failure := _load(library).run(parts, len(parts), bounds, clock):
        raise ValueError(f"{burst.case.name} from C: {failure.decode()}")
    return clock[0], clock[1]
