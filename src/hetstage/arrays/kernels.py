"""The sets of copy kernels, by name."""

import importlib
from functools import cache
from types import ModuleType

from hetstage._engine import device
from hetstage._engine import kernels as native


def load(name: str) -> ModuleType:
    """The module whose `backend()` returns a capsule with these kernels."""
    if name == "native":
        return native
    if name != "kokkos":
        raise ValueError(f'there are no kernels named {name!r}. Use "native" or "kokkos".')
    try:
        return importlib.import_module("hetstage._kokkos")
    except ModuleNotFoundError:
        raise ValueError(
            'the "kokkos" kernels were not built: this is a binary wheel, or CMake found no '
            "Kokkos. Install it (on Debian: libtrilinos-kokkos-dev) or set Kokkos_ROOT, and "
            'install hetstage from source; or use "native".'
        ) from None
    except ImportError as error:
        raise ValueError(
            f'the "kokkos" kernels cannot be loaded: {error}. Install the Kokkos that hetstage was '
            'built with, or use "native".'
        ) from None


@cache
def for_device(name: str, number: int) -> tuple[object, int]:
    """A capsule with kernels for this CUDA device, and the stream that they queue on."""
    module = load(name)
    if module is native:
        return device.backend(), 0
    queue = module.device_queue(number)
    if queue is None:
        raise ValueError(
            'hetstage was not built against a Kokkos for CUDA. Use "native" for CUDA arrays.'
        )
    if queue[0] != number:
        raise ValueError(
            f'the arrays are on device {number}, but Kokkos runs on {queue[0]}. Use "native".'
        )
    return module.device_backend(), queue[1]
