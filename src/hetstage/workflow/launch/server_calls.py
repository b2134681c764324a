"""The launcher's calls to the staging servers, made by a thread so that no server can block it."""

from collections import deque
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

Answer = TypeVar("Answer")

#: How long `collect` waits. Answers usually come within a millisecond.
_LATE_SECONDS = 1.0


class ServerCalls:
    """Makes calls in order. Their callbacks run in the thread that calls `collect`."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._thread = futures.ThreadPoolExecutor(1, "hetstage-launcher")
        self._open: deque[tuple[futures.Future[Any], Callable[[Any], None] | None]] = deque()
        self._answered_at = 0.0
        self._is_late = False

    @property
    def are_open(self) -> bool:
        return bool(self._open)

    @property
    def silent_seconds(self) -> float:
        """How long the oldest open call has been waiting."""
        return self._clock() - self._answered_at if self._open else 0.0

    def make(self, call: Callable[[], Answer], then: Callable[[Answer], None] | None) -> None:
        if not self._open:
            self._answered_at, self._is_late = self._clock(), False
        self._open.append((self._thread.submit(call), then))

    def collect(self, waits: bool) -> None:
        """Runs the callbacks of finished calls, and raises what a call has raised."""
        if waits and self._open and not self._is_late:
            self._is_late = not futures.wait([self._open[-1][0]], _LATE_SECONDS).done
        while self._open and self._open[0][0].done():
            call, then = self._open.popleft()
            self._answered_at, answer = self._clock(), call.result()
            if then:
                then(answer)

    def close(self) -> None:
        """A call that is under way ends when its connection is closed."""
        self._open.clear()
        self._thread.shutdown(wait=False, cancel_futures=True)
