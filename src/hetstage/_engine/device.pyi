from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Context:
    # The one that array libraries have on this device. It loads the driver.
    def __init__(self, device: int, /) -> None: ...
    @property
    def device(self) -> int: ...
    def uuid(self) -> str: ...

class Buffer:
    def __init__(self, context: Context, size_bytes: int, /) -> None: ...
    def address(self) -> int: ...

class Transfer:
    # The arrays stand in for a device's, and none is empty. No streams means all.
    def __init__(self, arrays: Sequence[NDArray[Any]], streams: Sequence[int], /) -> None: ...
    def context(self) -> Context: ...
    # From a host array of the same shape and dtype.
    def upload(self, to: NDArray[Any], source: NDArray[Any], /) -> None: ...
    def interpose(self, stream: int, work: Callable[[], object], /) -> None: ...

# Kernels that queue on stream 0, for use within `interpose`.
def backend() -> object: ...

# An array at a device's address. Its strides are given in elements.
def stand_in(
    dtype: np.dtype[Any],
    shape: Sequence[int],
    strides: Sequence[int],
    address: int,
    owner: object,
    /,
) -> NDArray[Any]: ...

# DLPack's code is for a type that NumPy itself lacks.
def to_dlpack(
    owner: object, stand_in: NDArray[Any], device: int, type_code: int | None, /
) -> object: ...
