"""A job from its arguments to its result."""

import math
import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hetstage.base.host import memory_limit
from hetstage.base.sizes import parse_size
from hetstage.errors import MapReduceError
from hetstage.mapreduce._checkpoint import Checkpoint
from hetstage.mapreduce._files import Paths, Text
from hetstage.mapreduce._functions import Functions, Library, counting_words, functions_of
from hetstage.mapreduce._inputs import Input, InputTasks
from hetstage.mapreduce._mapping import MapPhase
from hetstage.mapreduce._ranks import job_step, on_root, world
from hetstage.mapreduce._reducing import combine, reduce_buckets
from hetstage.mapreduce._result import Result
from hetstage.mapreduce._sorted_runs import RunStore, writing_in
from hetstage.mapreduce._windows import PeerHasFailed, Windows

Size = int | str
Folder = str | os.PathLike[str]

WHITE_SPACE = b" \t\n\r\v\f"
_LEAST_MEMORY_BYTES = 4 << 20
_MOST_TRANSFER_BYTES = 1 << 30


@dataclass(frozen=True)
class Settings:
    """The arguments that every kind of job takes."""

    comm: Any = None
    task_size: Size | None = None
    chunk_size: Size = "1MiB"
    memory: Size | None = None
    scratch: Folder | None = None
    checkpoint: Folder | None = None
    checkpoint_every: float | None = None
    version: str | None = None

    def __post_init__(self) -> None:
        for name in "task_size", "chunk_size":
            size = getattr(self, name)
            if size is not None and parse_size(size) > _MOST_TRANSFER_BYTES:
                raise ValueError(f"{name}={size!r} is too large. The most is 1GiB.")
        if self.memory is not None and parse_size(self.memory) < _LEAST_MEMORY_BYTES:
            raise ValueError(f"memory={self.memory!r} is too little. The least is 4MiB.")
        if self.checkpoint_every is not None and not 0 <= self.checkpoint_every <= math.inf:
            raise ValueError(f"checkpoint_every={self.checkpoint_every!r}: give seconds, from 0.")
        for name in "scratch", "checkpoint":
            if (folder := getattr(self, name)) is not None and not os.fspath(folder):
                raise ValueError(f"{name} is empty. Name a folder.")


def run(
    input: Input,
    map: Callable[..., Any] | Library,
    reduce: Callable[[Any, Any], Any] | Library | str = "sum",
    *,
    keys: type | None = None,
    values: Any = None,
    results: Any = None,
    associative: bool = False,
    batch: bool = False,
    positions: bool = False,
    **settings: Any,
) -> Result | None:
    """Run a job on all ranks. Rank 0 gets the result, and the others `None`.

    Args:
        input: A `Text`, `Records` or `Staged`.
        map: `map(record)` gives `(key, value)` tuples. With `batch`, `map(array)` is given all of a
            task's records, and returns `(keys, values)`. With `positions`, a `Position` follows.
        reduce: "sum", "min", "max", "count", or `reduce(key, values)`, which returns the result.
            The values are a sorted list, or with `batch` an array if they are numbers.
        keys: `bytes`, the default, `str` or `int`.
        values: `int`, the default, `float`, `bytes`, `str`, "json", or a `np.dtype` for arrays.
        results: Likewise; by default, as the values are.
        associative: `reduce` may be given some of a key's values, and later its own results.
        settings: `comm`, `task_size`, `chunk_size`, `memory`, `scratch`, `checkpoint`,
            `checkpoint_every` and `version`: see the manual.

    Raises:
        MapReduceError: On every rank, if any has failed.
    """
    if not isinstance(input, Input):
        raise TypeError(f"{input!r} is no input. Give Text(paths), Records(...) or Staged(...).")
    types = {"keys": keys, "values": values, "results": results}
    functions = functions_of(map, reduce, types, associative, batch, positions)
    return execute(input, functions, Settings(**settings))


def wordcount(paths: Paths, **settings: Any) -> Result | None:
    """Count the words of files, as `bytes.split()` finds them. The settings are those of `run`."""
    return execute(Text(paths, WHITE_SPACE), counting_words(), Settings(**settings))


def execute(input: Input, functions: Functions, settings: Settings) -> Result | None:
    with ExitStack() as stack:
        comm = (world() if settings.comm is None else settings.comm).Dup()
        stack.callback(comm.Free)
        task_bytes = None if settings.task_size is None else parse_size(settings.task_size)
        # Ranks that disagreed on these would count records twice, or misread each other's pairs.
        types = [functions.keys.name, functions.values.name, functions.results.name]
        agreed = [type(input).__name__, task_bytes, types, functions.reducing]
        if len(set(comm.allgather(repr([agreed, settings.checkpoint is None])))) > 1:
            raise MapReduceError("the ranks describe different jobs. Give all the same arguments.")
        tasks = stack.enter_context(closing(input._cut(comm, task_bytes)))
        store = stack.enter_context(closing(store_for(comm, settings)))
        checkpoint = None
        if settings.checkpoint is not None:
            checkpoint = Checkpoint(Path(settings.checkpoint).absolute(), store)
            stack.callback(checkpoint.close)
            job = {
                **tasks.identify(comm),
                "functions": settings.version or on_root(comm, functions.fingerprint),
                "types": types,
                "reducing": functions.reducing,
                "task_size": tasks.task_bytes,
            }
            checkpoint.open(comm, job, tasks.count)
        return _work(comm, tasks, functions, store, checkpoint, settings.checkpoint_every)


def store_for(comm: Any, settings: Settings) -> RunStore:
    neighbours = comm.allgather(here := socket.gethostname()).count(here)
    memory = settings.memory or max(memory_limit() // 4 // neighbours, _LEAST_MEMORY_BYTES)
    scratch = Path(settings.scratch or settings.checkpoint or tempfile.gettempdir()).absolute()
    with job_step(comm), writing_in(scratch):
        if settings.scratch is not None:
            scratch.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=scratch).close()
    return RunStore(parse_size(memory), parse_size(settings.chunk_size), scratch)


def _work(
    comm: Any,
    tasks: InputTasks,
    functions: Functions,
    store: RunStore,
    checkpoint: Checkpoint | None,
    commit_seconds: float | None,
) -> Result | None:
    """Runs the phases. Ranks wait for each other only to get pairs, until the windows close."""
    pending = np.flatnonzero(~checkpoint.finished) if checkpoint else np.arange(tasks.count)
    windows = Windows(comm, store.chunk_bytes, store.depth)
    with job_step(comm), closing(windows):
        try:
            mapping = MapPhase(
                functions, store, comm.size, checkpoint, commit_seconds, windows.background_progress
            )
            mapping.resume()
            mapping.map(tasks, windows.claims(pending, tasks.hosts))
            buckets, mapped = mapping.finish(), mapping.mapped
            del mapping
            reduced = reduce_buckets(comm, windows, store, functions.reducer, buckets)
            result = combine(comm, windows, store, functions.reducer, reduced)
            if checkpoint:
                with windows.background_progress():
                    checkpoint.wait()
        except PeerHasFailed:
            pass
        except BaseException:
            windows.fail()
            raise
    counts = comm.allgather((mapped, store.spilled_bytes))
    assert sum(mapped for mapped, _ in counts) == len(pending), "every task is mapped once"
    if result is None:
        return None
    store.open_runs.remove(result)
    return Result(result, functions, tasks.count - len(pending), counts)
