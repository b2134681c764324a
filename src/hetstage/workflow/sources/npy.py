"""NumPy's `.npy` files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetstage.workflow.sources.stored import Box, StoredStep, cut, steps_of


@contextmanager
def opened(path: Path, name: str, steps: str | None) -> Iterator[Iterator[StoredStep]]:
    if name:
        raise ValueError(f"a .npy file has one array, with no name. Remove `:{name}`.")
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(f"{error}. Save a whole array of numbers with np.save.") from None

    def read(box: Box) -> NDArray[Any]:
        # Each piece has a map of its own, so its pages go with it.
        return cut(np.lib.format.open_memmap(path, "r"), box)

    yield steps_of(
        StoredStep(array.shape, array.dtype, read, is_fortran=np.isfortran(array)), steps
    )
