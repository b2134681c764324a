from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

# Each field's offset in the record, in bytes, and its own array.
_FieldArrays = Sequence[tuple[int, NDArray[Any]]]

# These three move bytes and cast nothing. Sources and targets must not overlap.
def copy(
    to: NDArray[Any],
    source: NDArray[Any],
    threads: int = 1,
    reuse_distance_bytes: int = 0,
    backend: object = None,
) -> None: ...
def split_fields(
    to: _FieldArrays,
    source: NDArray[Any],
    threads: int = 1,
    reuse_distance_bytes: int = 0,
    backend: object = None,
) -> None: ...
def join_fields(
    to: NDArray[Any],
    source: _FieldArrays,
    threads: int = 1,
    reuse_distance_bytes: int = 0,
    backend: object = None,
) -> None: ...
def backend() -> object: ...
def isa() -> str: ...
def isas() -> list[str]: ...
def cap_isa(name: str) -> None: ...

class Buffer:
    def __init__(self, size_bytes: int) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

def idle_buffer_bytes() -> int: ...
