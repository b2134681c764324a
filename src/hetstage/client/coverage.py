"""What a step's blocks leave uncovered, and waiting until that is nothing."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hetstage.stage import Stage, StepInfo

Shape = tuple[int, ...]


def when_complete(
    stage: Stage,
    name: str,
    step: int,
    timeout: float | None,
    begun: Callable[[], None] = lambda: None,
) -> StepInfo:
    """Calls `begun` when the step has a block. It waits in gets, so the stage is seen to wait."""
    deadline = None if timeout is None else time.monotonic() + timeout
    info = stage.info(name, step, timeout=timeout)
    begun()
    while not info.complete:
        # A step with no shape has no last element until it is complete.
        awaited = uncovered(bounds_of(info), info.shape) or (slice(-1, None),) * len(info.shape)
        left = None if deadline is None else max(0, deadline - time.monotonic())
        stage.get(name, step, box=awaited, timeout=left)
        info = stage.info(name, step)
    return info


def bounds_of(info: StepInfo) -> NDArray[np.int64]:
    """For each block and axis, a start and a stop."""
    spans = [[(span.start, span.stop) for span in box] for box in info.blocks]
    return np.array(spans, np.int64).reshape(len(spans), len(info.shape), 2)


def uncovered(bounds: NDArray[np.int64], shape: Shape) -> Shape | None:
    """The index of an element that is in no block, if there is one."""
    if 0 in shape:
        return None
    if not len(bounds):
        return (0,) * len(shape)
    if not shape:
        return None
    starts, stops = bounds[:, 0].T
    # The first such element lies, on each axis, at 0 or where a block stops.
    for at in np.union1d([0], stops[stops < shape[0]]).tolist():
        rest = uncovered(bounds[(starts <= at) & (at < stops), 1:], shape[1:])
        if rest is not None:
            return (at, *rest)
    return None
