"""What a job gives its first rank."""

import os
import shutil
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from hetstage import _mapreduce
from hetstage.base.durable import replacing
from hetstage.mapreduce._functions import Functions
from hetstage.mapreduce._sorted_runs import SortedRun


class Result:
    """One pair for each key, in the keys' order. `dict(result)` has them all.

    What does not fit in the job's memory is read from a file without a name, as it is needed.
    """

    tasks_by_rank: list[int]
    """How many tasks each rank has mapped."""
    resumed_tasks: int
    """How many more were found finished in the checkpoint."""
    spilled_bytes: int
    """What all ranks have written to scratch files."""

    def __init__(
        self, run: SortedRun, functions: Functions, resumed: int, counts: list[Any]
    ) -> None:
        self._run, self._keys, self._values = run, functions.keys, functions.results
        self.tasks_by_rank, self.resumed_tasks = [mapped for mapped, _ in counts], resumed
        self.spilled_bytes = sum(spilled for _, spilled in counts)
        weakref.finalize(self, run.close)

    def __len__(self) -> int:
        return self._run.pairs

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return self._pairs()

    def __repr__(self) -> str:
        return f"<Result: {len(self)} pairs of {self._keys.name} and {self._values.name}>"

    def _pairs(self) -> _mapreduce.Pairs:
        def chunks() -> Iterator[Any]:  # The generator keeps this result alive.
            yield from self._run.chunks()

        return _mapreduce.Pairs(chunks(), self._keys.codec, self._values.codec)

    def arrays(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The keys and the values: int64, float64, or else objects."""
        dtypes = {"int": "i8", "float": "f8"}
        fields = [
            ("key", dtypes.get(self._keys.name, "O")),
            ("value", dtypes.get(self._values.name, "O")),
        ]
        pairs = np.fromiter(self, fields, len(self))
        return pairs["key"].copy(), pairs["value"].copy()

    def write(self, file: str | os.PathLike[str] | BinaryIO) -> None:
        """A line for each pair: its key, a tab and its value. A file appears only when whole."""
        if self._values.name.startswith("array"):
            raise TypeError("arrays cannot be written as text. Iterate over the result.")
        if not isinstance(file, str | os.PathLike):
            self._pairs().format(lambda chunk: _write_all(file, chunk))
            return
        if is_stream(path := Path(file)):
            with path.open("ab") as stream:
                return self.write(stream)
        with replacing(path.resolve()) as draft, draft.open("wb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            self.write(stream)


def is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device such as /dev/stdout, which must not be replaced."""
    return path.exists() and (not path.is_file() or str(path.parent) in ("/dev", "/dev/fd"))


def _write_all(file: BinaryIO, chunk: memoryview) -> None:
    data = bytes(chunk)
    while data:
        data = data[file.write(data) :]  # An unbuffered file may take a part.
