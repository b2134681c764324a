"""What the one-sided word count is measured against."""

import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from hetstage.mapreduce import Result, Text
from hetstage.mapreduce._functions import Functions
from hetstage.mapreduce._job import Settings, store_for
from hetstage.mapreduce._mapping import MapPhase
from hetstage.mapreduce._sorted_runs import Merging, SortedRun


def two_sided(comm: Any, text: Text, functions: Functions) -> Result | None:
    """The same reading ahead and the same kernels, but fixed shares, `Alltoallv` and `Gatherv`."""
    store = store_for(comm, Settings())
    with closing(text._cut(comm, None)) as tasks:
        mapping = MapPhase(functions, store, comm.size)
        share = (tasks.count * rank // comm.size for rank in (comm.rank, comm.rank + 1))
        mapping.map(tasks, range(*share))
        mapped = mapping.finish()

    sent = np.diff(mapped.ends, prepend=0)
    comm.Alltoall(sent, sizes := np.empty_like(sent))
    comm.Alltoallv([_bytes_of(mapped), sent], [buckets := np.empty(sizes.sum(), "u1"), sizes])
    reduced = store.merge(_streams(buckets, sizes), functions.reducer, Merging.FINAL)

    comm.Allgather(np.array([reduced.size_bytes]), sizes)
    if comm.rank > 0:
        comm.Gatherv(_bytes_of(reduced), None)
        store.close()
        return None
    comm.Gatherv(_bytes_of(reduced), [runs := np.empty(sizes.sum(), "u1"), sizes])
    combined = store.merge(_streams(runs, sizes), functions.reducer, Merging.ORDERING)
    mapped.close()
    reduced.close()
    return Result(combined, functions, 0, [])


def _bytes_of(run: SortedRun) -> np.ndarray:
    return np.frombuffer(run.expose() if run.size_bytes else b"", "u1")


def _streams(received: np.ndarray, sizes: np.ndarray) -> list[list[np.ndarray]]:
    return [[part] if part.size else [] for part in np.split(received, sizes.cumsum()[:-1])]


def dask_bag(path: Path, workers: int) -> tuple[float, Counter[bytes]]:
    """A process and a partition a core, of undecoded blocks, so that few counts are pickled."""
    import dask
    import dask.bag
    import dask.bytes

    start = time.perf_counter()
    block_bytes = path.stat().st_size // workers + 1
    _, (blocks,) = dask.bytes.read_bytes(str(path), b"\n", blocksize=block_bytes, sample=False)
    bag = dask.bag.from_delayed([dask.delayed(_pieces)(block) for block in blocks])
    total = bag.reduction(_count, _add, split_every=False)
    counts = total.compute(scheduler="processes", num_workers=workers, chunksize=1)
    return time.perf_counter() - start, counts


def _pieces(block: bytes) -> list[bytes]:
    """Of whole lines, and small enough for their words to stay in the cache."""
    pieces, start = [], 0
    while start < len(block):
        stop = block.find(b"\n", start + (1 << 16)) + 1 or len(block)
        pieces.append(block[start:stop])
        start = stop
    return pieces


def _count(pieces: Iterable[bytes]) -> Counter[bytes]:
    counts: Counter[bytes] = Counter()
    for piece in pieces:
        counts.update(piece.split())
    return counts


def _add(parts: Iterable[Counter[bytes]]) -> Counter[bytes]:
    total: Counter[bytes] = Counter()
    for part in parts:
        total.update(part)
    return total
