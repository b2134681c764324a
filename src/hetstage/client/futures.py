"""The futures of asynchronous calls, and the few threads that complete them.

The engine waits for the calls, and copies the blocks of puts, without the GIL. What is left runs
here: making a get's result, and the futures' callbacks.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from hetstage import _engine

T = TypeVar("T")


class _Completer:
    """The threads that complete futures. A process has one of these."""

    def __init__(self) -> None:
        self.outcomes = _engine.WorkQueue()
        self.threads: set[int] = set()
        self.pending: dict[int, AsyncFuture[Any]] = {}  # By their ids.
        self.acting: set[int] = set()  # Ids of gets, and of all calls that have callbacks.
        # From these the engine tells whether a wait leaves the process with nothing else to do.
        _engine.watch_futures(self.threads, self.pending, self.acting)

    def add_thread_if_needed(self) -> None:
        if self.outcomes.lacks_thread():
            threading.Thread(target=self._serve, name="hetstage", daemon=True).start()

    def forget(self, token: int) -> None:
        self.acting.discard(token)
        self.pending.pop(token, None)

    def _serve(self) -> None:
        self.threads.add(threading.get_ident())
        try:
            has_worked = False
            while token := self.outcomes.take(has_worked):
                has_worked = True
                with suppress(RuntimeError):  # Then the other calls wait for this thread.
                    self.add_thread_if_needed()
                with suppress(BaseException):  # Such as a callback's SystemExit.
                    self.pending[token]._complete()
                self.forget(token)
        finally:
            self.threads.discard(threading.get_ident())


def _start_afresh() -> None:
    global _completer
    _completer = _Completer()


_completer = _Completer()
os.register_at_fork(after_in_child=_start_afresh)


class AsyncFuture(Future[T]):
    """A future that can be cancelled while its call waits, and notes who looks at its failure."""

    def __init__(self, finish: Callable[[_engine.AsyncCall], T], keep_alive: object) -> None:
        super().__init__()
        self._finish: Callable[[_engine.AsyncCall], T] | None = finish
        self._keep_alive = keep_alive
        self._outcomes = _completer.outcomes
        self._call: _engine.AsyncCall  # The engine sets it.
        super().add_done_callback(AsyncFuture._report_success)  # type: ignore[arg-type]

    def start(self, begin: Callable[["AsyncFuture[T]"], None], is_put: bool) -> Future[T]:
        try:
            _completer.pending[id(self)] = self
            if not is_put:
                _completer.acting.add(id(self))
            begin(self)
            _completer.add_thread_if_needed()
            return self
        except BaseException:  # The caller gets no future, and will reuse its arrays at once.
            if not hasattr(self, "_call"):
                _completer.forget(id(self))
                raise
            self._call.cancel()
            self._call.mark_seen()
            if not super().cancel():
                wait([self])
            _completer.add_thread_if_needed()
            raise

    def cancel(self) -> bool:
        """Give the call up if it waits for data or for room. False if it is too late for that."""
        if self.done() or self._outcomes is not _completer.outcomes:  # Or it is the parent's.
            return self.cancelled()
        self._call.cancel()
        return self._call.was_cancelled() and super().cancel()

    def result(self, timeout: float | None = None) -> T:
        self.exception(timeout)
        try:
            return super().result()
        finally:
            del self  # Or the exception's traceback and the future would keep each other alive.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if (error := super().exception(timeout)) is not None:
            self._call.mark_seen()
        return error

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        _completer.acting.add(id(self))
        if id(self) not in _completer.pending:
            _completer.acting.discard(id(self))
        super().add_done_callback(fn)

    def _report_success(self) -> None:
        """Runs first. A failure is reported only after the other callbacks, which may see it."""
        if self.cancelled() or super().exception() is None:
            self._call.mark_reported()

    def _complete(self) -> None:
        try:
            if self._call.was_cancelled():
                super().cancel()
            if self.set_running_or_notify_cancel():
                self._set_outcome()
        finally:
            self._call.mark_reported()
            self._finish = self._keep_alive = None

    def _set_outcome(self) -> None:
        assert self._finish
        try:
            result = self._finish(self._call)
        except BaseException as error:
            self.set_exception(error)
        else:
            self._finish = None  # Its arrays are the program's alone once the future is done.
            self.set_result(result)
