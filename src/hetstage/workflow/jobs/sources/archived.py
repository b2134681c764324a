"""The variables of hetstage's own archives, with their step numbers and attrs."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from hetstage.archives import ArchivedStep, Reader, read_archive
from hetstage.archives.model import Box
from hetstage.archives.partition import ArchivedBlock, blocks_of
from hetstage.archives.slabs import SLAB_BYTES
from hetstage.workflow.jobs.sources.stored import LocalBlock, StoredStep, not_found_error


@contextmanager
def opened(path: Path, name: str, steps: str | None) -> Iterator[Iterator[StoredStep]]:
    """`name` is `/VARIABLE`, or `/VARIABLE/STEP`."""
    variables, own = read_archive(path), name.removeprefix("/")
    variable, _, number = (own, "", "") if own in variables else own.rpartition("/")
    if variable not in variables or not (number.isdecimal() or variable == own):
        raise not_found_error("variable", name, [f"/{other}" for other in variables])
    reader, steps_there = variables[variable]
    found = [s for s in steps_there if not number or s.number == int(number)]
    if number and not found:
        raise ValueError(f"the archive has no step {number} of {variable!r}. Name another.")
    if steps not in (None, "step"):
        raise ValueError(f"`steps` is {steps!r}, but an archive has its own. Write `steps: step`.")
    if steps is None and len(found) != 1:
        one = f", or name one: `:/{variable}/{found[-1].number}`" if found else ""
        cause = f"the archive has {len(found)} steps of {variable!r}"
        raise ValueError(f"{cause}. Add `steps: step` for all of them{one}.")
    yield (_stored(reader, step, step.number if steps else 0) for step in found)


def _stored(reader: Reader, step: ArchivedStep, number: int) -> StoredStep:
    read = partial(reader.read, step.number)
    blocks = list(_local_blocks(step, read))
    return StoredStep(step.shape, step.dtype, read, step.attrs, number, local_blocks=blocks)


def _local_blocks(step: ArchivedStep, read: Callable[[Box], NDArray[Any]]) -> Iterator[LocalBlock]:
    """Each read opens the archive, so neighbouring blocks are read together."""
    blocks, row_size = blocks_of(step), max(math.prod(step.shape[1:]), 1)

    @lru_cache(maxsize=1)
    def read_run(start: int, stop: int) -> NDArray[Any]:
        return read((slice(start // row_size, stop // row_size),)).reshape(-1)

    def read_block(run: list[int], start: int, block: ArchivedBlock) -> NDArray[Any]:
        return read_run(*run)[start - run[0] :][: block.size].reshape(block.shape)

    run = [0, 0]  # Its first element, and its end so far.
    for block in blocks:
        if (run[1] + block.size - run[0]) * step.dtype.itemsize > SLAB_BYTES:
            run = [run[1], run[1]]
        start, run[1] = run[1], run[1] + block.size
        origin = block.task, block.rank, block.number
        yield LocalBlock(partial(read_block, run, start, block), block.attrs, origin)
