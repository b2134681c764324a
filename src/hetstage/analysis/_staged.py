"""A variable of a service as a source of lazy arrays, which keeps their steps alive."""

import os
import sys
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetstage import _engine
from hetstage._coverage import bounds_of, when_complete
from hetstage._failures import translating
from hetstage._results import Form, Request
from hetstage._spec import check_count, check_name, check_timeout
from hetstage.analysis._stacks import Index, Step
from hetstage.analysis._visits import Home, visit
from hetstage.errors import MissingData
from hetstage.stage import Stage

Steps = int | Iterable[int] | None

# Dask does not care for the layout, so no block need be copied, and no server converts for it.
_AS_STORED = Form("C", False, None, None, _engine.Form(False, (), False, "", "", "", True))

_alive: "weakref.WeakValueDictionary[int, Staged]" = weakref.WeakValueDictionary()


def home_of(stage: Stage) -> tuple[Home, Stage]:
    """Where its service is, and the connection of its lazy arrays.

    That one is no rank of a task, so it can read what the task has released, and it stays open for
    as long as an array needs it.
    """
    if stage._companion is None:
        stage.stats()  # If it is closed or its service is gone, the folder may hold another's.
        home = Home.at(stage._absolute_address)
        stage._companion = home, home.connect()
    return stage._companion


def is_read_lazily(name: str, step: int) -> bool:
    sources = filter(None, (reference() for reference in _alive.valuerefs()))
    return any(source.name == name and step in source._kept for source in sources)


class Staged:
    """The steps are kept by the original. A pickled or forked copy only reads them."""

    def __init__(self, stage: Stage, name: str) -> None:
        self.name = check_name(name)
        self._home, self._stage = home_of(stage)
        self._pid = os.getpid()
        self._kept: list[int] = []
        self._watch = None
        if "distributed" in sys.modules:
            from hetstage.analysis._distributed import Watch

            self._watch = Watch()
        self.let_go = weakref.finalize(self, _let_go, self._stage, name, self._kept, self._pid)
        self.let_go.atexit = False
        _alive[id(self)] = self

    def keep(self, stage: Stage, step: int, timeout: float | None) -> Step:
        """Waits until it is complete. `stage` does that, so that its task is seen to wait."""

        def hold() -> None:
            with translating("keep", self.name, step):
                self._stage._client.keep(name=self.name, step=step, on=True)
            self._kept.append(step)

        info = when_complete(stage, self.name, step, timeout, begun=hold)
        # For queues and windows, the task has now read the step.
        stage.get(self.name, step, box=(slice(0, 0),) * len(info.shape))
        return Step(step, info.shape, info.dtype, info.attrs, bounds_of(info), info.hosts)

    def read(self, step: int, box: Index) -> NDArray[Any]:
        stage = self._stage if self._pid == os.getpid() else visit(self._home)
        request = Request("view", self.name, step, box, _AS_STORED, None, None)
        array: NDArray[Any] = request.collect(request.send(stage._client, 0, False))
        return array

    def __getstate__(self) -> dict[str, Any]:
        if self._watch and self._pid == os.getpid():
            self._watch.hold_for_futures(self)
        return {"name": self.name, "_home": self._home, "_pid": None, "_watch": None}

    def __deepcopy__(self, memo: object) -> "Staged":
        return self

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex


def _let_go(stage: Stage, name: str, steps: list[int], pid: int) -> None:
    for step in steps if pid == os.getpid() else ():
        with suppress(_engine.Error):
            stage._client.keep(name=name, step=step, on=False)


def is_one(steps: Steps) -> bool:
    return steps is not None and not np.iterable(steps)


def numbers(steps: Any) -> Iterator[int]:
    """One by one: `stage.steps` releases each step when it is asked for the next."""
    return (check_count("step", step) for step in ([steps] if is_one(steps) else steps))


def gather(
    stage: Stage, names: Sequence[str], steps: Steps, timeout: float | None
) -> list[tuple[Staged, list[Step]]]:
    """Keeps the same steps of all `names`; by default, those that are complete in all just now."""
    timeout = check_timeout(timeout)
    found: list[tuple[Staged, list[Step]]] = [(Staged(stage, name), []) for name in names]
    if steps is None:
        wanted = iter(sorted(set.intersection(*(set(stage.variable(n).steps) for n in names))))
    else:
        wanted = numbers(steps)
    try:
        _keep_all(stage, found, wanted, timeout, may_skip=steps is None)
    except BaseException:  # A notebook keeps the traceback, and with it these sources.
        for source, _ in found:
            source.let_go()
        raise
    return found


def _keep_all(
    stage: Stage,
    found: list[tuple[Staged, list[Step]]],
    wanted: Iterator[int],
    timeout: float | None,
    may_skip: bool,
) -> None:
    for number in wanted:
        try:
            row = [source.keep(stage, number, timeout) for source, _ in found]
        except MissingData:
            if may_skip:  # It has been freed meanwhile, or this task has released it.
                continue
            raise
        for (_, kept), step in zip(found, row, strict=True):
            kept.append(step)
