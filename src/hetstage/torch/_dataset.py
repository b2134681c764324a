"""The steps of staged variables as a PyTorch dataset."""

import math
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from hetstage.arrays.arguments import check_count
from hetstage.client import patterns
from hetstage.client.arrivals import MemberLoop
from hetstage.client.identity import Address
from hetstage.client.patterns import Member
from hetstage.stage import Stage, connect
from hetstage.torch._dispatch import Consumer, Dispatcher
from hetstage.torch._reservoir import Reservoir
from hetstage.torch._shards import Shard
from hetstage.torch._tensors import to_tensors


@dataclass
class _Local:
    """What one process keeps between its loops over a dataset."""

    pid: int
    stage: Stage
    dispatcher: Dispatcher | None = None  # In the process that has made the dataset.
    reservoir: Reservoir[Any] | None = None


class StepDataset(IterableDataset):
    """Yields staged steps as tensors, while their writers run and until they have ended.

    Each step goes to one rank, and there to one worker of the DataLoader. Make the dataset in each
    rank's own process.

    Args:
        names: A variable, for samples that are tensors; or several, for tuples of the same step of
            each. With a `*` in each name, as in ["x*", "y*"], every member of an ensemble gives
            its steps as they come. Records become dicts of tensors.
        reservoir: Keep so many samples in each rank, and draw from them at random. Each is drawn at
            least once, and again for as long as no new one replaces it.
        min_fill: Draw nothing until the reservoir has so many. By default, a tenth of it.
        seed: For the draws.
        with_step: Yield `(member, step, sample)`, where `member` is what the `*` stands for.
        shard: `(index, count)`: which of how many readers this is. By default its place among the
            ranks that read, and outside a workflow its rank in torch.distributed.
        address: As for `connect`.
    """

    def __init__(
        self,
        names: str | Iterable[str],
        *,
        reservoir: int | None = None,
        min_fill: int | None = None,
        seed: int | None = None,
        with_step: bool = False,
        shard: tuple[int, int] | None = None,
        address: Address | None = None,
    ) -> None:
        several = isinstance(names, Iterable) and not isinstance(names, str)
        listed = patterns.checked(names)
        self._sizes = _reservoir_sizes(reservoir, min_fill)
        self._seed = None if seed is None else check_count("seed", seed)
        self._several, self._with_step = several, with_step
        if shard and not check_count("shard's index", shard[0]) < check_count("count", shard[1]):
            raise ValueError(f"shard is {shard}. Give (index, count), with an index from 0.")

        stage = connect(address)
        loop = MemberLoop(stage, str(stage._identity.get("task", "")), [listed])
        self._shard = Shard(stage, [member.names[0] for member in loop.members], shard)
        self._service = stage._absolute_address if address is not None else None
        dispatcher = Dispatcher(stage, loop, self._shard)
        self._local: _Local | None = _Local(os.getpid(), stage, dispatcher)
        self._dispatcher_address = dispatcher.address
        self._finalizer: weakref.finalize[Any, Any] | None = weakref.finalize(
            self, dispatcher.close
        )

    def __iter__(self) -> Iterator[Any]:
        """A later loop goes on where the last one has stopped. It raises if that was the end, or
        if workers have taken samples with them."""
        local = self._local if self._local and self._local.pid == os.getpid() else None
        own = local.dispatcher if local else None
        with nullcontext(own) if own else closing(Consumer(self._dispatcher_address)) as source:
            source.begin_loop(info.id if (info := get_worker_info()) else None)
            self._local = local or _Local(os.getpid(), connect(self._service))
            take = partial(source.take, partial(self._read, self._local.stage))
            if self._sizes is None:
                with suppress(EOFError):
                    while True:
                        yield take(True)
            else:
                if self._local.reservoir is None:
                    self._local.reservoir = self._new_reservoir(*self._sizes)
                yield from map(_cloned, self._local.reservoir.draws(take))
            source.end_loop(_own_worker()[0])

    def close(self) -> None:
        """Stop following the variables. Dropping the dataset does the same."""
        if self._finalizer:
            self._finalizer()

    def __getstate__(self) -> dict[str, Any]:
        """For workers that are spawned."""
        return vars(self) | {"_local": None, "_finalizer": None}

    def _read(self, stage: Stage, member: Member, step: int) -> Any:
        tensors = tuple([to_tensors(stage.get(name, step)) for name in member.names])
        sample = tensors if self._several else tensors[0]
        return (member.label, step, sample) if self._with_step else sample

    def _new_reservoir(self, capacity: int, min_fill: int) -> Reservoir[Any]:
        """A worker has its share of the rank's, rounded up."""
        worker, workers = _own_worker()
        seed = None if self._seed is None else [self._seed, self._shard.index, worker]
        capacity, min_fill = (math.ceil(size / workers) for size in (capacity, min_fill))
        return Reservoir(capacity, min_fill, np.random.default_rng(seed))


def _reservoir_sizes(capacity: int | None, min_fill: int | None) -> tuple[int, int] | None:
    if capacity is None:
        if min_fill is not None:
            raise ValueError("min_fill is for a reservoir. Give `reservoir` too, or neither.")
        return None
    if not check_count("reservoir", capacity):
        raise ValueError("reservoir is 0. Give a number of samples, or None to yield each once.")
    if min_fill is not None and check_count("min_fill", min_fill) > capacity:
        raise ValueError(f"min_fill is {min_fill}, which a reservoir of {capacity} never holds.")
    return capacity, max(1, capacity // 10 if min_fill is None else min_fill)


def _own_worker() -> tuple[int, int]:
    """Which of how many."""
    return (info.id, info.num_workers) if (info := get_worker_info()) else (0, 1)


def _cloned(sample: Any) -> Any:
    """A reservoir's sample is drawn again, so what is done to it in place must not last."""
    if isinstance(sample, tuple):
        return tuple(map(_cloned, sample))
    if isinstance(sample, dict):
        return {name: _cloned(field) for name, field in sample.items()}
    return sample.clone() if isinstance(sample, torch.Tensor) else sample
