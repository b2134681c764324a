"""MPI without any staging: the writers are the first ranks of one job, and the readers the rest."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import numpy as np
from mpi4py import MPI

from benchmarks.exchange.burst import Burst, Part, through_c_order

WORLD = MPI.COMM_WORLD


def send(burst: Burst, part: Part) -> Iterator[None]:
    steps = part.produce(burst.steps)
    if WORLD.size > 2:
        yield from _persistent(burst, part, steps, WORLD.Send_init, burst.case.writers)
        return
    peer = 1 - WORLD.rank
    for _, arrays in steps:
        for _, array in arrays:
            WORLD.Send(array, peer)
        yield


def receive(burst: Burst, part: Part) -> Iterator[np.ndarray | None]:
    peer = 1 - WORLD.rank
    if WORLD.size > 2:
        yield from _persistent(burst, part, iter(burst.steps), WORLD.Recv_init, 0)
    elif part.changing:
        status = MPI.Status()
        for _ in burst.steps:
            WORLD.Recv(part.data, peer, status=status)
            yield part.data[: status.Get_count(MPI.DOUBLE)]
    else:
        buffers, conversions = through_c_order(part)
        for _ in burst.steps:
            for buffer in buffers:
                WORLD.Recv(buffer, peer)
            yield next(conversions)


def _persistent(
    burst: Burst,
    part: Part,
    steps: Iterator[object],
    prepare: Callable[..., MPI.Prequest],
    first_peer: int,
) -> Iterator[None]:
    """A request with a subarray type for each overlap. Waits yield if ranks outnumber cores."""
    with ExitStack() as stack:
        requests, crowded = [], burst.crowded
        for peer, box in enumerate(part.overlaps, first_peer):
            counts, starts = [s.stop - s.start for s in box], [s.start for s in box]
            subarray = MPI.DOUBLE.Create_subarray(part.shape, counts, starts).Commit()
            stack.callback(subarray.Free)
            for tag, array in enumerate(part.arrays):
                requests.append(prepare([array, 1, subarray], peer, tag))
                stack.callback(requests[-1].Free)
        for _ in steps:
            MPI.Prequest.Startall(requests)
            while crowded and not MPI.Request.Testall(requests):
                os.sched_yield()
            MPI.Request.Waitall(requests)
            yield
