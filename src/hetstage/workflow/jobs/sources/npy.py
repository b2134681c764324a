"""NumPy's `.npy` files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetstage.archives.model import Box
from hetstage.workflow.jobs.sources.stored import StoredStep, cut, steps_of


@contextmanager
def opened(path: Path, name: str, steps: str | None) -> Iterator[Iterator[StoredStep]]:
    if name:
        raise ValueError(f"a .npy file has one array, with no name. Remove `:{name}`.")
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(
            f"{str(error).rstrip('.')}. Save a whole array of numbers with np.save."
        ) from None

    if path.stat().st_size > array.offset + array.nbytes:
        cause = "it has more after its array, as when np.save is called again on an open file"
        raise ValueError(f"{cause}. Save one array; `steps: 0` makes steps of its rows.")
    is_fortran = np.isfortran(array)

    def read(box: Box) -> NDArray[Any]:
        """Maps each piece separately, so that its pages are released with it."""
        order: Any = "F" if is_fortran else "C"
        return cut(np.memmap(file, array.dtype, "r", array.offset, array.shape, order), box)

    with path.open("rb") as file:  # Another file may take its name meanwhile.
        yield steps_of(StoredStep(array.shape, array.dtype, read, is_fortran=is_fortran), steps)
