"""Staged steps as Dask arrays, and back."""

import itertools
import operator
import os
import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from hetstage.analysis import _grids
from hetstage.analysis._stacks import Chunk, Shape, Stack, StepLayout
from hetstage.analysis._staged import Steps, companion_of, is_one, is_read_lazily, keep_steps
from hetstage.arrays.arguments import check_attrs
from hetstage.arrays.labels import is_meaning_key, step_attrs
from hetstage.arrays.unwrap import unwrap
from hetstage.base.extras import needs_analysis
from hetstage.errors import MissingData, PeerFailed
from hetstage.stage import Stage

with needs_analysis("this call"):
    import dask
    import dask.array as da
    from dask.array.core import slices_from_chunks
    from dask.blockwise import BlockwiseDep, blockwise
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Alias, Task

_BASIC = (slice, int, np.integer, type(...))


class _Chunks(BlockwiseDep):
    """Maps each cell of the grid to its chunk. Dask fuses such an input with the tasks after it."""

    produces_tasks = False

    def __init__(self, by_cell: dict[Shape, Chunk], numblocks: Shape) -> None:
        self._by_cell, self.numblocks = by_cell, numblocks
        # A step can be put again, so each array needs its own name in Dask's caches.
        self.name = f"hetstage-{uuid.uuid4().hex}"

    def __getitem__(self, cell: Shape) -> Chunk:
        return self._by_cell[cell]

    def __dask_tokenize__(self) -> str:
        return self.name


class StagedArray(da.Array):
    """A Dask array whose slices read only their own elements, and not whole chunks."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> da.Array:
        result: da.Array = super().__getitem__(index)
        items = index if isinstance(index, tuple) else (index,)
        # An array that has been assigned to has another layer on top.
        inputs = getattr(self.dask.layers[self.name], "io_deps", {}).values()
        own = next((each for each in inputs if isinstance(each, _Chunks)), None)
        if own is None or result is self or not all(isinstance(item, _BASIC) for item in items):
            return result
        by_cell = {}
        for key, task in result.dask.layers[result.name].items():
            if isinstance(task, Alias):
                by_cell[key[1:]] = own[task.target[1:]]  # type: ignore[index]
            elif isinstance(task, Task) and task.func in (operator.getitem, da.chunk.getitem):
                by_cell[key[1:]] = own[task.args[0].key[1:]].narrowed(task.args[1])
            else:
                return result
        return _array_of(by_cell, result.chunks, result.dtype)


def _array_of(by_cell: dict[Shape, Chunk], chunks: tuple[Shape, ...], dtype: Any) -> da.Array:
    inputs, axes = _Chunks(by_cell, tuple(map(len, chunks))), tuple(range(len(chunks)))
    layer = blockwise(Chunk.read, inputs.name, axes, inputs, axes, numblocks={})
    graph = HighLevelGraph.from_collections(inputs.name, layer)
    return StagedArray(graph, inputs.name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def to_dask(stage: Stage, name: str, steps: Steps, timeout: float | None) -> da.Array:
    [(source, kept)] = keep_steps(stage, [name], steps, timeout)
    return lazy(*Stack.of(source, kept, not is_one(steps)))


def edges_of(stack: Stack, steps: Sequence[StepLayout]) -> _grids.Edges:
    """The chunk boundaries along each of the stack's axes."""
    largest_bytes = dask.utils.parse_bytes(dask.config.get("array.chunk-size"))
    edges = _grids.edges_of(steps, largest_bytes)
    return [_grids.step_cuts(steps, edges, largest_bytes), *edges] if stack.has_step_axis else edges


def lazy(stack: Stack, steps: Sequence[StepLayout]) -> da.Array:
    if "distributed" in sys.modules:
        from hetstage.analysis._distributed import install_locality

        install_locality()
    edges = edges_of(stack, steps)
    chunks = _grids.chunks_of(edges)
    step_cuts = edges.pop(0) if stack.has_step_axis else [0, 1]
    spans = [list(itertools.starmap(range, itertools.pairwise(cuts))) for cuts in edges]
    by_cell = {}
    for position, (start, stop) in enumerate(itertools.pairwise(step_cuts)):
        own, hosts = stack.only(start, stop), _grids.hosts_of(steps[start], edges)
        lead = (range(stop - start),) * stack.has_step_axis
        prefix = (position,) * stack.has_step_axis
        for cell, box in zip(np.ndindex(hosts.shape), itertools.product(*spans), strict=True):
            by_cell[prefix + cell] = Chunk(own, lead + box, hosts.item(cell))
    return _array_of(by_cell, chunks, stack.dtype)


def _checked_values(name: str, chunk: Any, units: Any) -> Any:
    """A chunk's bare values, after checking that its unit is the step's."""
    values, labels = unwrap("a chunk", chunk)
    if labels.unit is not None and not labels.has_units(units):
        raise ValueError(
            f"store {name!r}: a chunk is in {labels.units!r}, but the array has "
            f"{'no unit' if units is None else repr(units)}. Convert all chunks to one unit, and "
            'name it in attrs["units"].'
        )
    return values


class _NullTarget:
    def __setitem__(self, box: tuple[slice, ...], chunk: Any) -> None:
        pass

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex


class _PutTarget(_NullTarget):
    """Puts each chunk from the process that has computed it."""

    def __init__(self, stage: Stage, name: str, step: int, units: Any, **options: Any) -> None:
        self._stage, self._pid = stage, os.getpid()
        self._service = companion_of(stage)[0]
        # Only a task's ranks may put its variables, so workers connect as this rank.
        self._identity = stage._identity if "task" in stage._identity else None
        self._name, self._step, self._units, self._options = name, step, units, options

    def __setitem__(self, box: tuple[slice, ...], chunk: Any) -> None:
        chunk = _checked_values(self._name, chunk, self._units)
        if self._pid == os.getpid():
            self._stage.put(self._name, chunk, self._step, box=box, **self._options)
            return
        # Disconnect at once: readers of `steps` wait for every connected writer.
        with closing(self._service.connect(self._identity)) as stage:
            stage.put(self._name, chunk, self._step, box=box, **self._options)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stage": None, "_pid": None}


def store(
    stage: Stage,
    name: str,
    array: Any,
    step: int,
    attrs: Mapping[str, Any] | None,
    timeout: float | None,
) -> None:
    values, labels = unwrap("the array", array, lazy=True)
    if not isinstance(values, da.Array):
        stage.put(name, array, step, attrs=attrs, timeout=timeout)
        return
    array, attrs = values, step_attrs(labels, attrs, values.ndim)
    if np.isnan(array.size):
        raise ValueError(
            f"store {name!r}: the array's shape, {array.shape}, is not known yet. "
            "Call its compute_chunk_sizes() first."
        )
    units = check_attrs(attrs).get("units")
    if not array.ndim:
        value = np.asarray(_checked_values(name, array.compute(), units), array.dtype)
        stage.put(name, value, step, attrs=attrs, timeout=timeout)
        return
    # An empty block checks the arguments and waits for the queue, before anything is computed.
    nothing = (slice(0, 0),) * array.ndim
    empty = np.empty((0,) * array.ndim, array.dtype)
    for each in (*_attrs_to_clear(stage, name, step, check_attrs(attrs)), attrs):
        stage.put(name, empty, step, box=nothing, shape=array.shape, attrs=each, timeout=timeout)
    nowhere: Any = _NullTarget()
    target: Any = _PutTarget(stage, name, step, units, shape=array.shape, timeout=timeout)
    is_gathered = _is_open(stage, name, step) and not _computes_here(array)
    if is_gathered or is_read_lazily(name, step):
        array = array.persist()  # No chunk may be overwritten before all have been read.
        da.store(array, nowhere, lock=False)
    if not is_gathered:
        da.store(array, target, lock=False)
        return
    # Only this stage's puts belong to its open step, so it puts the workers' chunks itself.
    for box, chunk in zip(slices_from_chunks(array.chunks), array.to_delayed().flat, strict=True):
        target[box] = chunk.compute()


def _attrs_to_clear(stage: Stage, name: str, step: int, attrs: dict[str, Any]) -> list[Any]:
    """Attrs to put first, if the step that is replaced has other dims or units."""
    stated = {key: value for key, value in attrs.items() if is_meaning_key(key)}
    try:
        old = companion_of(stage)[1].info(name, step).attrs if stated else {}
    except (MissingData, PeerFailed):
        return []
    changed = [key for key, value in stated.items() if old.get(key) not in (None, value)]
    return [dict.fromkeys(changed)] if changed else []


def _is_open(stage: Stage, name: str, step: int) -> bool:
    number, names = stage._open_step or (None, None)
    return step == number and (names is None or name in names)


def _computes_here(array: da.Array) -> bool:
    return dask.base.get_scheduler(collections=[array]) in (dask.threaded.get, dask.local.get_sync)
