"""Runs a plugin on a box, in a reader or in a server."""

import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetstage import _engine
from hetstage.arrays.arguments import MAX_DIMS
from hetstage.arrays.dtypes import dtype_of, element_type
from hetstage.arrays.plugins import Plugin
from hetstage.arrays.unwrap import bare
from hetstage.errors import PluginError


def apply(
    plugin: Plugin, block: NDArray[Any], box: tuple[slice, ...], shape: tuple[int, ...]
) -> NDArray[Any]:
    """The function's result, in C order and in memory that is the caller's alone."""
    context = {"box": box, "shape": shape}
    try:
        returned = plugin.function(block, **{key: context[key] for key in plugin.keywords})
        result = np.asarray(bare("the result", returned), order="C")
        element_type(result.dtype)
        if result.ndim > MAX_DIMS:
            raise ValueError(f"the result has more than {MAX_DIMS} dimensions.")
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"plugin {plugin.name!r} failed. The staged data is unharmed; mend the plugin.\n"
            + traceback.format_exc().rstrip()
        ) from error
    return result if np.may_share_memory(result, block) else result.copy()


def apply_to_bytes(
    plugins: Mapping[str, Plugin],
    name: str,
    data: NDArray[Any],
    dtype: str,
    shape: tuple[int, ...],
    box: tuple[slice, ...],
    array_shape: tuple[int, ...],
) -> tuple[_engine.Dtype, NDArray[Any]]:
    """As a server calls it."""
    result = apply(plugins[name], data.view(dtype_of(dtype)).reshape(shape), box, array_shape)
    return element_type(result.dtype), result
