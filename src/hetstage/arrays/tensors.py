"""PyTorch's tensors as NumPy arrays of the same memory. Nothing here imports torch."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetstage.arrays.arguments import check_not_expanded
from hetstage.arrays.dtypes import SMALL_FLOATS, dtype_of


def is_tensor(data: object) -> bool:
    return isinstance(data, getattr(sys.modules.get("torch"), "Tensor", ()))


def holds_any(data: object) -> bool:
    """Whether this is a tensor, or a dict with one."""
    return any(map(is_tensor, data.values())) if isinstance(data, Mapping) else is_tensor(data)


def _exportable(tensor: Any) -> tuple[Any, np.dtype[Any] | None]:
    """The tensor; or if NumPy itself lacks its dtype, its bits as integers, and that dtype."""
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in SMALL_FLOATS:
        return tensor, None
    integer = getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")
    return tensor.view(integer), dtype_of(name)


def values_of(what: str, tensor: Any) -> Any:
    """For reading: an array, or a plain tensor if it is on a GPU."""
    plain = tensor.detach()
    if plain.is_conj() or plain.is_neg():
        plain = plain.resolve_conj().resolve_neg()
    return plain if plain.is_cuda else as_array(what, plain)


def targets_of(what: str, out: Any) -> Any:
    """For writing: `out`, with arrays in place of its tensors, which are on the host."""
    if isinstance(out, Mapping):
        return {name: targets_of(f"{what}[{name!r}]", each) for name, each in out.items()}
    if not is_tensor(out):
        return out
    check_no_grad(what, out)
    array = as_array(what, out)
    check_not_expanded(what, array)
    return array


def check_no_grad(what: str, out: Any) -> None:
    if out.requires_grad:
        raise TypeError(f"{what} requires grad, and autograd would miss the write. Use .detach().")


def as_array(what: str, tensor: Any) -> NDArray[Any]:
    try:
        exported, dtype = _exportable(tensor)
        array: NDArray[Any] = exported.numpy()
    except (TypeError, RuntimeError) as error:
        raise TypeError(
            f"{what} is no plain, dense tensor in the memory of the host or a CUDA device: {error}"
        ) from None
    return array if dtype is None else array.view(dtype)
