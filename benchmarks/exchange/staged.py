"""hetstage's side, as the tasks of a workflow would write it."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

import hetstage as hs
from benchmarks.exchange.burst import Burst, Part
from benchmarks.exchange.cases import Pattern

_stage = functools.cache(hs.connect)


@functools.cache
def _steps(*names: str) -> Iterator[int]:
    """One iteration for the whole run, which each burst takes further."""
    return iter(_stage().steps(list(names)))


def send(burst: Burst, part: Part) -> Iterator[None]:
    if burst.case.block:
        return _put_blocks(burst, part)
    if burst.case.local_blocks:
        return _put_local_blocks(burst, part)
    return {"plain": _put, "step": _put_in_steps}.get(burst.contender.mode, _reserve)(burst, part)


def receive(burst: Burst, part: Part) -> Iterator[np.ndarray | None]:
    offered = itertools.islice(_steps(*part.names), len(burst.steps))
    read = {"view": _view, "sum_view": _sum, "sum_private": _sum}.get(burst.contender.mode, _get)
    yield from (_get_local_blocks if burst.case.local_blocks else read)(burst, part, offered)
    if burst.case.pattern is Pattern.READ_ONLY:  # Or the next burst would be timed freeing it.
        _stage().release(part.names[0], burst.steps[-1])


def _put(burst: Burst, part: Part) -> Iterator[None]:
    stage, shape, whole = _stage(), burst.case.shape, burst.case.writers == 1
    for step, arrays in part.produce(burst.steps):
        for name, array in arrays:
            if whole:
                stage.put(name, array, step)
            else:
                stage.put(name, array, step, box=part.box, shape=shape)
        yield


def _put_in_steps(burst: Burst, part: Part) -> Iterator[None]:
    stage, shape, whole = _stage(), burst.case.shape, burst.case.writers == 1
    for number, arrays in part.produce(burst.steps):
        with stage.step(number) as step:
            for name, array in arrays:
                if whole:
                    step.put(name, array)
                else:
                    step.put(name, array, box=part.box, shape=shape)
        yield


def _put_blocks(burst: Burst, part: Part) -> Iterator[None]:
    spans = [
        [slice(at, at + size) for at in range(0, extent, size)]
        for extent, size in zip(part.shape, burst.case.block, strict=True)
    ]
    for step, ((name, array),) in part.produce(burst.steps):
        for box in itertools.product(*spans):
            _stage().put(name, array[box], step, box=box, shape=part.shape)
        yield


def _put_local_blocks(burst: Burst, part: Part) -> Iterator[None]:
    stage, blocks = _stage(), part.local_blocks()
    for number, ((name, _),) in part.produce(burst.steps):
        with stage.step(number) as step:
            for block in blocks:
                step.put_block(name, block)
        yield


def _get_local_blocks(burst: Burst, part: Part, offered: Iterator[int]) -> Iterator[None]:
    stage, (name,), data = _stage(), part.names, part.data
    for step in offered:
        stop = 0
        for block in stage.blocks(name, step):
            stage.get(name, step, block=block, out=data[stop : (stop := stop + block.shape[0])])
        yield None


def _reserve(burst: Burst, part: Part) -> Iterator[None]:
    """Computing the values is timed for no transport, so only the last step gets them all."""
    for step, ((name, array),) in part.produce(burst.steps):
        with _stage().reserve(name, step, dtype="f8", shape=part.shape) as reserved:
            if step == burst.steps[-1]:
                reserved[...] = array
            reserved.flat[part.stamps] = step
        yield


def _get(burst: Burst, part: Part, offered: Iterator[int]) -> Iterator[np.ndarray | None]:
    stage, whole = _stage(), burst.case.readers == 1
    arrays = list(zip(part.names, part.arrays, strict=True))
    if part.changing:
        yield from (stage.get(part.names[0], step) for step in offered)
        return
    for step in offered:
        for name, array in arrays:
            if whole:
                stage.get(name, step, out=array)
            else:
                stage.get(name, step, box=part.box, out=array)
        yield None


def _view(burst: Burst, part: Part, offered: Iterator[int]) -> Iterator[np.ndarray]:
    return (_stage().view(part.names[0], step) for step in offered)


def _sum(burst: Burst, part: Part, offered: Iterator[int]) -> Iterator[np.ndarray]:
    """One pass over a view of a newly filled step, or over the reader's own array of that size."""
    for view in _view(burst, part, offered):
        (view if burst.contender.mode == "sum_view" else part.data).sum()
        yield view
