"""The steps of staged variables as a PyTorch dataset."""

import math
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from hetstage.arrays.arguments import check_count, check_name
from hetstage.client.identity import Address
from hetstage.stage import Stage, connect
from hetstage.torch._dispatch import Consumer, Dispatcher, Offer
from hetstage.torch._members import Member, has_patterns, matching
from hetstage.torch._reservoir import Reservoir
from hetstage.torch._tensors import to_tensors


@dataclass
class _Local:
    """What one process keeps between its loops over a dataset."""

    pid: int
    stage: Stage
    reservoir: Reservoir[Any] | None = None


class StepDataset(IterableDataset):
    """Yields staged steps as tensors, while their writers run and until they have ended.

    Each step goes to one rank, and there to one worker of the DataLoader. Make the dataset in each
    rank's own process; it starts to follow its variables at once.

    Args:
        names: A variable, for samples that are tensors; or several, for tuples of the same step of
            each. With a `*` in each name, as in ["x*", "y*"], every member of an ensemble gives
            its steps as they come. Records become dicts of tensors.
        reservoir: Keep so many samples in each rank, and draw from them at random. Each is drawn at
            least once, and again for as long as no new one replaces it.
        min_fill: Draw nothing until the reservoir has so many. By default, a tenth of it.
        seed: For the draws.
        with_step: Yield `(member, step, sample)`, where `member` is what the `*` stands for.
        shard: `(index, count)`: which of how many readers this is. By default its task's rank, and
            outside a workflow that of torch.distributed.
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
        given: Iterable[Any] = names if several else [names]
        listed = [check_name(name) for name in given]
        if not listed:
            raise ValueError("give at least one name.")
        patterned = has_patterns(listed)
        self._sizes = _reservoir_sizes(reservoir, min_fill)
        self._seed = None if seed is None else check_count("seed", seed)
        self._several, self._with_step = several, with_step
        if shard and not check_count("shard's index", shard[0]) < check_count("count", shard[1]):
            raise ValueError(f"shard is {shard}. Give (index, count), with an index from 0.")

        stage = connect(address)
        members = _members(stage, listed) if patterned else [Member("", tuple(listed))]
        self._shard = shard or _own_shard(stage)
        self._service = stage._absolute_address if address is not None else None
        self._local: _Local | None = _Local(os.getpid(), stage)
        dispatcher = Dispatcher(stage, members, self._shard)
        self._dispatcher_address = dispatcher.address
        self._finalizer: weakref.finalize[Any, Any] | None = weakref.finalize(
            self, dispatcher.close
        )

    def __iter__(self) -> Iterator[Any]:
        """A later loop goes on where the last one has stopped."""
        with closing(Consumer(self._dispatcher_address)) as consumer:
            if not self._local or self._local.pid != os.getpid():
                self._local = _Local(os.getpid(), connect(self._service))
            take = partial(consumer.take, partial(self._read, self._local.stage))
            if self._sizes is None:
                with suppress(EOFError):
                    while True:
                        yield take(True)
                return
            if self._local.reservoir is None:
                self._local.reservoir = self._new_reservoir(*self._sizes)
            yield from map(_cloned, self._local.reservoir.draws(take))

    def close(self) -> None:
        """Stop following the variables. Dropping the dataset does the same."""
        if self._finalizer:
            self._finalizer()

    def __getstate__(self) -> dict[str, Any]:
        """For workers that are spawned."""
        return vars(self) | {"_local": None, "_finalizer": None}

    def _read(self, stage: Stage, offer: Offer) -> Any:
        tensors = tuple(to_tensors(stage.get(name, offer.step)) for name in offer.member.names)
        sample = tensors if self._several else tensors[0]
        return (offer.member.label, offer.step, sample) if self._with_step else sample

    def _new_reservoir(self, capacity: int, min_fill: int) -> Reservoir[Any]:
        """A worker has its share of the rank's, rounded up."""
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        seed = None if self._seed is None else [self._seed, self._shard[0], worker]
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


def _members(stage: Stage, patterns: list[str]) -> list[Member]:
    if not (task := stage._identity.get("task")):
        return matching(patterns, stage.variables(), "that have data now")
    variables = stage._ask(stage._client.inspect, "StepDataset")["variables"]
    read = (v["name"] for v in variables if any(r["task"] == task for r in v["readers"]))
    return matching(patterns, read, f"in the `reads` of task {task!r}")


def _own_shard(stage: Stage) -> tuple[int, int]:
    if stage._identity.get("task"):
        return int(stage._identity["rank"]), int(stage._identity["ranks"])
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def _cloned(sample: Any) -> Any:
    """A reservoir's sample is drawn again, so what is done to it in place must not last."""
    if isinstance(sample, tuple):
        return tuple(map(_cloned, sample))
    if isinstance(sample, dict):
        return {name: _cloned(field) for name, field in sample.items()}
    return sample.clone() if isinstance(sample, torch.Tensor) else sample
