"""Reduce and Combine. Both are merges of sorted streams, so neither needs them in memory."""

import math
from collections.abc import Iterable
from typing import Any

from hetstage._mapreduce import Reducer
from hetstage.mapreduce._sorted_runs import FAN_IN, Merging, RunStore, SortedRun
from hetstage.mapreduce._windows import Phase, RemoteSpan, Windows

#: When no rank has finished its Map for this long, what has arrived is merged meanwhile.
_IDLE_SECONDS = 0.1


def reduce_buckets(
    comm: Any, windows: Windows, store: RunStore, reducer: Reducer, mapped: SortedRun
) -> SortedRun:
    """This rank's keys, reduced: its bucket of every rank's run."""
    awaited = set(range(comm.size)) - {comm.rank}
    windows.announce(Phase.REDUCE, mapped, {rank: mapped.span(rank) for rank in awaited})
    streams: list[Iterable[Any]] = [mapped.chunks(comm.rank)]
    merged: list[SortedRun] = []

    def merge_streams() -> None:
        with windows.background_progress():
            merged.append(store.merge(streams, reducer, Merging.PARTIAL))
            streams.clear()
            if len(merged) == FAN_IN:
                parts = merged.copy()
                merged[:] = [store.merge(map(SortedRun.chunks, parts), reducer, Merging.PARTIAL)]
                for part in parts:
                    part.close()

    while awaited:
        arrived = windows.arrivals(Phase.REDUCE, awaited, _IDLE_SECONDS)
        if not arrived and len(streams) > 1:
            merge_streams()
        for remote in arrived:
            if len(streams) == FAN_IN:
                merge_streams()
            streams.append(windows.pull(remote))
    with windows.background_progress():
        reduced = store.merge([*streams, *map(SortedRun.chunks, merged)], reducer, Merging.FINAL)
    for part in merged:
        part.close()
    return reduced


def combine(
    comm: Any, windows: Windows, store: RunStore, reducer: Reducer, run: SortedRun
) -> SortedRun | None:
    """All ranks' runs as one, on rank 0, by way of a tree in which a node has `FAN_IN` children."""
    stride = 1
    while stride < comm.size:
        if offset := comm.rank % (stride * FAN_IN):
            windows.announce(Phase.COMBINE, run, {comm.rank - offset: (0, run.size_bytes)})
            return None
        awaited = set(range(comm.rank, comm.size, stride)[1:FAN_IN])
        streams: list[Iterable[Any]] = []
        while awaited:
            arrived: list[RemoteSpan] = windows.arrivals(Phase.COMBINE, awaited, math.inf)
            streams += map(windows.pull, arrived)
        if streams:
            with windows.background_progress():
                joined = store.merge([run.chunks(), *streams], reducer, Merging.ORDERING)
            run.close()
            run = joined
        stride *= FAN_IN
    return run
