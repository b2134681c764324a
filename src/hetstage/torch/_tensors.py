"""What a get returns, as tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hetstage.arrays.dtypes import SMALL_FLOATS


def to_tensors(data: NDArray[Any] | Mapping[str, NDArray[Any]]) -> Any:
    """A tensor of an array, or a dict of tensors of records or of a dict of arrays.

    A tensor shares the array's memory if it can. It is a copy if the array is read-only, as a view
    is, or has gaps, as a field of records does.
    """
    if isinstance(data, Mapping):
        return {name: to_tensors(array) for name, array in data.items()}
    if data.dtype.names is not None:
        return {name: to_tensors(data[name]) for name in data.dtype.names}
    if not isinstance(dtype := getattr(torch, data.dtype.name, None), torch.dtype):
        raise TypeError(f"PyTorch has no dtype {data.dtype}. Put numbers of a type that it has.")
    # PyTorch also wants strides to be whole elements on axes of one element, where NumPy has any.
    is_dense = data.flags.forc and not any(s < 0 or s % data.itemsize for s in data.strides)
    if not (is_dense and data.flags.behaved and data.dtype.isnative):
        data = data.astype(data.dtype.newbyteorder("="), order="C")
    if data.dtype.name in SMALL_FLOATS:
        data = data.view(np.dtype(f"i{data.itemsize}"))
    return torch.from_numpy(data).view(dtype)
