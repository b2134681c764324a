"""A step of a staged variable as input. Its blocks are mapped on the hosts that hold them."""

import hashlib
import math
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hetstage.arrays.arguments import check_count, check_name, check_timeout
from hetstage.errors import MapReduceError
from hetstage.mapreduce._inputs import Input, InputTasks, Position, TaskData, choose_task_bytes
from hetstage.mapreduce._ranks import on_all, on_root
from hetstage.stage import Stage, StepInfo

Box = tuple[tuple[int, int], ...]


class Staged(Input):
    """Every element of one step, once. The job waits for it to be complete, up to `timeout`."""

    def __init__(
        self, stage: Stage, name: str, step: int = 0, *, timeout: float | None = None
    ) -> None:
        self._stage, self._name = stage, check_name(name)
        self._step, self._timeout = check_count("step", step), check_timeout(timeout)

    def _cut(self, comm: Any, task_bytes: int | None) -> InputTasks:
        if len(set(on_all(comm, lambda: (self._name, self._step)))) > 1:
            raise MapReduceError("the ranks name different steps. Give every rank the same one.")
        return _StagedTasks(self, *on_root(comm, self._await), task_bytes)

    def _await(self) -> tuple[StepInfo, int]:
        return self._stage._describe(self._name, self._step, self._timeout, until_complete=True)

    def _read(self, box: Box) -> TaskData:
        index = tuple(slice(*span) for span in box)
        data = self._stage.view(self._name, self._step, box=index, timeout=self._timeout)
        return TaskData(np.asarray(data), Position(self._name, tuple(start for start, _ in box)))


class _StagedTasks(InputTasks):
    def __init__(
        self, source: Staged, info: StepInfo, covered: int, wanted_bytes: int | None
    ) -> None:
        self._source, self._info = source, info
        itemsize = max(info.dtype.itemsize, 1)
        self.task_bytes = choose_task_bytes(wanted_bytes, math.prod(info.shape) * itemsize)
        # Sorted, as the order in which blocks arrived is not the same in a rerun.
        tasks = sorted(
            (part, host)
            for box, host in _visible_boxes(info, covered)
            for part in _split(box, max(self.task_bytes // itemsize, 1))
        )
        self._boxes, self.hosts = [box for box, _ in tasks], [host for _, host in tasks]
        self.count = len(tasks)

    def start_reading(self, task: int) -> Callable[[], TaskData]:
        return lambda: self._source._read(self._boxes[task])

    def identify(self, comm: Any) -> dict[str, Any]:
        """Digests every element, as another run's step has the same name and number."""
        hosts = comm.allgather(socket.gethostname())
        ranks_of = {host: [r for r, h in enumerate(hosts) if h == host] for host in set(hosts)}

        def digest_mine() -> int:
            total = 0
            for task, (box, host) in enumerate(zip(self._boxes, self.hosts, strict=True)):
                ranks = ranks_of.get(host, range(comm.size))
                if ranks[task % len(ranks)] == comm.rank:
                    digest = hashlib.sha256(repr(box).encode())
                    digest.update(self._source._read(box).data.tobytes())
                    total ^= int(digest.hexdigest(), 16)
            return total

        step = {
            "variable": self._source._name,
            "step": self._source._step,
            "dtype": str(self._info.dtype.descr),
            "elements": f"{np.bitwise_xor.reduce(np.array(on_all(comm, digest_mine), object)):x}",
        }
        return {"input": step, "changed_ns": {}}


def _box(block: Sequence[slice]) -> Box:
    return tuple((span.start, span.stop) for span in block)


def _size(box: Box) -> int:
    return math.prod(stop - start for start, stop in box)


def _visible_boxes(info: StepInfo, covered: int) -> Iterator[tuple[Box, str]]:
    """Disjoint boxes that cover the blocks, each with the host of the newest block there."""
    boxes = [_box(block) for block in info.blocks]
    may_overlap = sum(map(_size, boxes)) != covered
    for index, (box, host) in enumerate(zip(boxes, info.hosts, strict=True)):
        parts = [box] if _size(box) else []
        for newer in boxes[index + 1 :] if may_overlap else ():
            parts = [rest for part in parts for rest in _without(part, newer)]
        yield from ((part, host) for part in parts)


def _without(box: Box, other: Box) -> Iterator[Box]:
    common = tuple((max(a, c), min(b, d)) for (a, b), (c, d) in zip(box, other, strict=True))
    if any(start >= stop for start, stop in common):
        yield box
        return
    for axis, ((start, stop), (low, high)) in enumerate(zip(box, common, strict=True)):
        for span in (start, low), (high, stop):
            if span[0] < span[1]:
                yield (*common[:axis], span, *box[axis + 1 :])


def _split(box: Box, most: int) -> Iterator[Box]:
    """Into boxes of at most `most` elements, along the first axes."""
    if _size(box) <= most:
        yield box
        return
    (start, stop), rest = box[0], box[1:]
    rows = max(most // _size(rest), 1)
    for low in range(start, stop, rows):
        for part in _split(rest, most):
            yield ((low, min(low + rows, stop)), *part)
