"""The blocks of a step, as `Stage.blocks` lists them."""

import json
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from hetstage import _engine
from hetstage.arrays.dtypes import dtype_of


@dataclass(slots=True, unsafe_hash=True)
class BlockInfo:
    """One block of a step. As the `block` of a get, it stands for its task, rank and index."""

    task: str
    """For a client from outside a workflow, "client" and a number."""
    rank: int
    index: int
    """Among the blocks that this rank has put of the step, from 0."""
    shape: tuple[int, ...]
    box: tuple[slice, ...] | None = field(hash=False)
    """Where it is in the step's array. None if local blocks cannot be joined."""
    attrs: dict[str, Any] = field(hash=False)
    """A local block's own; for an ordinary put, those of the step."""
    host: str
    dtype: np.dtype[Any]


def list_blocks(
    client: _engine.Client, name: str, step: int, timeout: float | None
) -> list[BlockInfo]:
    dtype, *columns, attrs, hosts = client.blocks(name, step, timeout)
    objects = json.loads(f"[{','.join(attrs)}]")
    return list(map(BlockInfo, *columns, objects, hosts, repeat(dtype_of(dtype))))
