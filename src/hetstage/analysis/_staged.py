"""A variable of a service as a source of lazy arrays, which keeps their steps alive."""

import itertools
import os
import sys
import time
import uuid
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetstage import _engine
from hetstage.analysis._stacks import Index, StepLayout, replaced_error
from hetstage.analysis._worker_connections import ServiceId, worker_stage
from hetstage.arrays.arguments import check_count, check_name, check_timeout
from hetstage.arrays.dtypes import dtype_of
from hetstage.arrays.labels import merged
from hetstage.client.engine_errors import translated, translating
from hetstage.client.results import Form, Request
from hetstage.errors import MissingData
from hetstage.stage import Stage

Steps = int | Iterable[int] | None

# Dask accepts any layout, so ask for the stored one and save a conversion.
_AS_STORED = Form("C", False, None, None, _engine.Form(False, (), False, "", "", "", True))

_GETS_AHEAD = 32
_MOST_LISTED = 1 << 20

_alive: "weakref.WeakValueDictionary[int, StagedSource]" = weakref.WeakValueDictionary()


def companion_of(stage: Stage) -> tuple[ServiceId, Stage]:
    """The stage's service, and a second connection to it for lazy arrays.

    That connection is no rank of a task, so it can read steps that the task has released. It stays
    open for as long as an array needs it.
    """
    if stage._companion is None:
        stage.stats()  # Raises if the service has ended. Its folder may hold another by now.
        service = ServiceId.at(stage._absolute_address)
        stage._companion = service, service.connect()
    return stage._companion


def is_read_lazily(name: str, step: int) -> bool:
    sources = filter(None, (reference() for reference in _alive.valuerefs()))
    return any(source.name == name and step in source._kept for source in sources)


class StagedSource:
    """Keeps its steps staged while it lives. A pickled or forked copy only reads them."""

    def __init__(self, stage: Stage, name: str) -> None:
        self.name = check_name(name)
        self._service, self._stage = companion_of(stage)
        self._pid = os.getpid()
        self._kept: list[int] = []
        self._watch = None
        if "distributed" in sys.modules:
            from hetstage.analysis._distributed import FutureWatch

            self._watch = FutureWatch()
        self.release = weakref.finalize(self, _release, self._stage, name, self._kept, self._pid)
        self.release.atexit = False
        _alive[id(self)] = self

    def keep(self, stage: Stage, step: int, timeout: float | None) -> StepLayout:
        """Keeps a step, and waits until it is complete.

        `stage` waits, so that its task shows as waiting.
        """
        began = time.monotonic()
        info = stage.info(self.name, step, timeout=timeout)  # Only a step with a block can be kept.
        with translating("keep", self.name, step):
            self._stage._client.keep(name=self.name, step=step, on=True)
        self._kept.append(step)
        if not info.complete:
            left = None if timeout is None else max(0, began + timeout - time.monotonic())
            info, _ = stage._describe(self.name, step, left, until_complete=True)
        spans = [[(span.start, span.stop) for span in box] for box in info.blocks]
        bounds = np.array(spans, np.int64).reshape(len(spans), len(info.shape), 2)
        return StepLayout(step, info.shape, info.dtype, info.attrs, bounds, info.hosts)

    def keep_complete(self, stage: Stage, steps: Sequence[int]) -> dict[int, StepLayout]:
        """Like `keep` for steps that are complete already, in two round trips for all."""
        with translating("keep", self.name):
            kept = self._stage._client.keep_all(self.name, steps, True)
            self._kept += kept
            descriptions = stage._client.describe_all(self.name, kept)
        found, blocks, bounds = {}, None, np.empty((0, 0, 2), np.int64)
        for number, described in zip(kept, descriptions, strict=True):
            if described is None:
                continue
            text, shape, attrs, own_blocks, hosts = described
            if own_blocks != blocks or not own_blocks:  # Most steps are cut like the one before.
                blocks = own_blocks
                bounds = np.array(blocks, np.int64).reshape(len(blocks), 2, len(shape))
                bounds = bounds.transpose(0, 2, 1)
            found[number] = StepLayout(number, shape, dtype_of(text), merged(attrs), bounds, hosts)
        return found

    def read(self, step: int, box: Index) -> NDArray[Any]:
        request = Request("view", self.name, step, box, _AS_STORED, None, None)
        stage = self._connection()
        array: NDArray[Any] = request.collect(request.send(stage._client, 0, False))
        return array

    def read_steps(self, steps: Sequence[int], box: Index) -> NDArray[Any]:
        """Pipelines the gets, up to `2 * _GETS_AHEAD` at a time."""
        stage, form = self._connection(), _AS_STORED.request
        gets = (
            stage._client.start_get(
                self.name, step, box, (), (), False, form, False, True, None, None
            )
            for step in steps
        )
        sent: deque[_engine.SentGet] = deque()
        first, result, step = None, np.empty(0), steps[0]
        try:
            for position, step in enumerate(steps):
                if position % _GETS_AHEAD == 0:
                    sent += itertools.islice(gets, 2 * _GETS_AHEAD - len(sent))
                kind = sent[0].wait()
                if first is None:
                    first, result = kind, np.empty((len(steps), *kind[1]), dtype_of(kind[0]))
                elif kind != first:
                    raise replaced_error(self.name, step)
                sent[0].copy_to([result[position, ...]])
                sent.popleft().end()
        except _engine.Error as error:
            raise translated(error, "get", self.name, step, box) from None
        finally:
            sent.clear()  # A traceback would hold their leases.
        return result

    def _connection(self) -> Stage:
        """Hold it for as long as its client is used: another thread may replace a worker's."""
        return self._stage if self._pid == os.getpid() else worker_stage(self._service)

    def __getstate__(self) -> dict[str, Any]:
        if self._watch and self._pid == os.getpid():
            self._watch.hold_for_futures(self)
        return {"name": self.name, "_service": self._service, "_pid": None, "_watch": None}

    def __deepcopy__(self, memo: object) -> "StagedSource":
        return self

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex


def _release(stage: Stage, name: str, steps: list[int], pid: int) -> None:
    if pid == os.getpid():
        with suppress(_engine.Error):
            stage._client.keep_all(name, steps, False)


def is_one(steps: Steps) -> bool:
    return steps is not None and not np.iterable(steps)


def _is_listed(steps: Steps) -> bool:
    """Whether all numbers can be read at once. A huge range stands for "until the last step"."""
    return isinstance(steps, Sized) and not is_one(steps) and len(steps) <= _MOST_LISTED


def numbers(steps: Any) -> Iterator[int]:
    """Yields lazily, as `stage.steps` releases each step when it is asked for the next."""
    return (check_count("step", step) for step in ([steps] if is_one(steps) else steps))


def keep_steps(
    stage: Stage, names: Sequence[str], steps: Steps, timeout: float | None
) -> list[tuple[StagedSource, list[StepLayout]]]:
    """Keeps the same steps of all `names`; by default, those that are complete in all just now."""
    timeout = check_timeout(timeout)
    found: list[tuple[StagedSource, list[StepLayout]]] = [
        (StagedSource(stage, name), []) for name in names
    ]
    wanted: Iterable[int]
    if steps is None:
        wanted = sorted(set.intersection(*(set(stage.variable(n).steps) for n in names)))
    else:
        wanted = list(numbers(steps)) if _is_listed(steps) else numbers(steps)
    try:
        _keep_all(stage, found, wanted, timeout, may_skip=steps is None)
    except BaseException:  # A notebook keeps the traceback, and with it these sources.
        for source, _ in found:
            source.release()
        raise
    return found


def _keep_all(
    stage: Stage,
    found: list[tuple[StagedSource, list[StepLayout]]],
    wanted: Iterable[int],
    timeout: float | None,
    may_skip: bool,
) -> None:
    known = wanted if isinstance(wanted, list) else []
    ready = [(source, source.keep_complete(stage, known)) for source, _ in found]
    for number in wanted:
        try:
            row = [own.get(number) or source.keep(stage, number, timeout) for source, own in ready]
            if "task" in stage._identity:  # An empty get advances the task's queue and window.
                for (source, _), step in zip(found, row, strict=True):
                    stage.get(source.name, number, box=(slice(0, 0),) * len(step.shape))
        except MissingData:
            if may_skip:  # It has been freed meanwhile, or this task has released it.
                continue
            raise
        for (_, kept), step in zip(found, row, strict=True):
            kept.append(step)
