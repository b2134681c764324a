from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

# A stream of pairs, cut anywhere into buffers that are not empty.
_Chunks = Iterable[Any]
# It must copy what it is given.
_Sink = Callable[[memoryview], object]

class Codec:
    def __init__(
        self,
        role: str,
        type: str,
        encode: Callable[[Any], bytes] | None,
        decode: Callable[[bytes], Any] | None,
        /,
    ) -> None: ...

class Library:
    def __init__(self, path: bytes, argument: str, /) -> None: ...
    # The kinds of keys, values and results; whether it is associative, maps and reduces.
    def describe(self) -> tuple[int, int, int, bool, bool, bool]: ...

class Reducer:
    @staticmethod
    def built_in(operation: int, real: bool, /) -> Reducer: ...
    @staticmethod
    def in_python(
        reduce: Callable[[Any, Any], Any],
        keys: Codec,
        values: Codec,
        results: Codec,
        associative: bool,
        batch: bool,
        /,
    ) -> Reducer: ...
    @staticmethod
    def in_library(library: Library, /) -> Reducer: ...

class Collector:
    # The record that is being mapped, as a byte or an element of its piece; or -1.
    record_at: int
    def __init__(
        self,
        reducer: Reducer,
        keys: Codec,
        values: Codec,
        limit_bytes: int,
        spill: Callable[[], object],
        /,
    ) -> None: ...
    def __len__(self) -> int: ...
    def emit_all(self, pairs: Iterable[Any], /) -> None: ...
    def emit_arrays(self, keys: NDArray[Any], values: NDArray[Any], /) -> None: ...
    def map_text(self, text: Any, separators: bytes, map: Callable[[Any], Any], /) -> None: ...
    def map_each(self, records: Iterable[Any], map: Callable[[Any], Any], /) -> None: ...
    def map_library(
        self,
        library: Library,
        data: Any,
        source: bytes,
        offset: int,
        corner: Sequence[int],
        extents: Sequence[int],
        dtype: str,
        /,
    ) -> None: ...
    def count_words(self, text: Any, isa: str, /) -> None: ...
    def absorb(self, chunks: _Chunks, /) -> None: ...
    def copy_to(self, sink: _Sink, /) -> None: ...
    def drain(self, sink: _Sink, buckets: int, /) -> list[int]: ...

class Pairs:
    def __init__(self, chunks: _Chunks, keys: Codec, values: Codec, /) -> None: ...
    def __iter__(self) -> Pairs: ...
    def __next__(self) -> tuple[Any, Any]: ...
    def format(self, sink: _Sink, /) -> None: ...

def merge(streams: Iterable[_Chunks], reducer: Reducer, merging: int, sink: _Sink, /) -> int: ...
def checksum(data: Any, before: int, /) -> int: ...
def find_any(data: Any, separators: bytes, /) -> int: ...
