"""From the blocks that were written to a grid of chunks.

Bounds are an array with, for each block and axis, a start and a stop. Edges are, for each axis, the
positions at which chunks start, and then its length.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hetstage.analysis._stacks import Shape, StepLayout

Edges = list[list[int]]

#: Up to this many chunks a step, they follow the blocks however small those are.
FEW_CHUNKS = 256
#: Beyond that they are merged up to this mean size, as a task costs Dask about as much.
SMALL_BYTES = 1 << 20
#: Blocks that do not line up cut one another; this bounds the chunks for each block.
_CHUNKS_PER_BLOCK = 4


def edges_of(steps: Sequence[StepLayout], largest_bytes: int) -> Edges:
    """Boundaries for steps of one shape and dtype, with chunks of up to `largest_bytes`."""
    shape, itemsize = steps[0].shape, steps[0].dtype.itemsize
    if 0 in shape:
        return [[0, length] for length in shape]
    bounds = np.concatenate([step.bounds for step in steps])
    edges = [np.union1d(bounds[:, axis], [0, n]).tolist() for axis, n in enumerate(shape)]
    blocks = max(len(step.bounds) for step in steps)
    worthwhile = min(math.prod(shape) * itemsize // SMALL_BYTES, _CHUNKS_PER_BLOCK * blocks)
    while math.prod(len(cuts) - 1 for cuts in edges) > max(FEW_CHUNKS, worthwhile):
        finest = max(reversed(edges), key=len)
        del finest[1:-1:2]
    for axis in range(len(shape)):
        widest = [max(sizes) for sizes in chunks_of(edges)]
        others_bytes = itemsize * math.prod(widest) // widest[axis]
        edges[axis] = _split(edges[axis], max(1, largest_bytes // others_bytes))
    return edges


def step_cuts(steps: Sequence[StepLayout], edges: Edges, largest_bytes: int) -> list[int]:
    """The chunk boundaries along the axis of steps. Small steps share a chunk."""
    count = len(steps)
    if count * math.prod(len(cuts) - 1 for cuts in edges) <= FEW_CHUNKS:
        return list(range(count + 1))
    chunk_bytes = steps[0].dtype.itemsize * math.prod(map(max, chunks_of(edges)))
    return _split([0, count], max(1, min(SMALL_BYTES, largest_bytes) // max(1, chunk_bytes)))


def _split(cuts: list[int], widest: int) -> list[int]:
    finer = [0]
    for start, stop in itertools.pairwise(cuts):
        parts = -((start - stop) // widest)
        finer += [start + (stop - start) * part // parts for part in range(1, parts + 1)]
    return finer


def chunks_of(edges: Edges) -> tuple[Shape, ...]:
    return tuple(tuple(b - a for a, b in itertools.pairwise(cuts)) for cuts in edges)


def hosts_of(step: StepLayout, edges: Edges) -> NDArray[np.object_]:
    """For each chunk, the host of the block that shows at its centre; empty if there is none."""
    hosts = np.full([len(cuts) - 1 for cuts in edges], step.hosts[0] if step.hosts else "", object)
    if len(set(step.hosts)) > 1:
        centres = [np.add(cuts[:-1], cuts[1:]) // 2 for cuts in edges]
        spans = [np.searchsorted(at, step.bounds[:, axis]) for axis, at in enumerate(centres)]
        for block, host in enumerate(step.hosts):
            hosts[tuple(slice(*span[block]) for span in spans)] = host
    return hosts
