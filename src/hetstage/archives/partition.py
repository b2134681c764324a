"""How an archive keeps the local blocks of a step.

Their elements follow one another in one array, in C order: joined along axis 0 if they can be, and
otherwise with a single axis. The attr `hetstage_blocks` lists them.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hetstage.archives.model import ArchivedStep, Shape

BLOCKS_KEY = "hetstage_blocks"


class ArchivedBlock(NamedTuple):
    task: str
    rank: int
    #: Among those of its rank.
    number: int
    shape: Shape
    attrs: dict[str, Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 1


def step_of(
    number: int, blocks: Sequence[ArchivedBlock], joined: Shape | None, dtype: np.dtype[Any]
) -> ArchivedStep:
    """Its attrs are those on which the blocks agree, leaving aside any that have no elements."""
    first, *others = [block.attrs for block in blocks if block.size] or [blocks[0].attrs]
    attrs = {
        key: value
        for key, value in first.items()
        if all(key in other and other[key] == value for other in others)
    }
    if joined is None or not attrs.get("dims"):
        attrs.pop("dims", None)
    attrs[BLOCKS_KEY] = [
        {"task": task, "rank": rank, "index": index, "shape": list(shape), "attrs": own}
        for task, rank, index, shape, own in blocks
    ]
    shape = (sum(block.size for block in blocks),) if joined is None else joined
    return ArchivedStep(number, shape, dtype, attrs)


def blocks_of(step: ArchivedStep) -> list[ArchivedBlock]:
    """Empty for a step of ordinary puts. Raises `ValueError` if they do not fill its array."""
    if BLOCKS_KEY not in step.attrs:
        return []
    try:
        blocks = [
            ArchivedBlock(x["task"], x["rank"], x["index"], tuple(x["shape"]), x["attrs"])
            for x in step.attrs[BLOCKS_KEY]
        ]
        if step.shape and sum(block.size for block in blocks) == math.prod(step.shape):
            return blocks
    except (KeyError, TypeError):
        pass
    raise ValueError(f"the list of the blocks of step {step.number} is damaged.")


def without_blocks(attrs: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attrs.items() if key != BLOCKS_KEY}
