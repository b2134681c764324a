"""Moves arrays between servers over MPI, and sleeps whenever MPI has nothing to do."""

import math
import os
import time
from collections import Counter

from mpi4py import MPI

from hetstage import _engine

# Open MPI 4 refuses messages over 2 GiB, and each one that ends shows that the link is alive.
_MESSAGE_BYTES = 16 << 20

# MPI moves data only while it is called. Naps are too short to empty a socket's buffer. They give
# way to pauses when no message has ended for a while: a slow peer must not cost a core.
_NAP_SECONDS = 50e-6
_BRISK_SECONDS = 0.1
_PAUSE_SECONDS = 0.001
_LONGEST_REST_SECONDS = 1

# MPI does not say whether a test has moved anything, but such a test takes several times as long
# as the quickest, beyond its cost for each request. It earns as much time again with no nap, up to
# a limit.
_WORK_FACTOR = 3
_REQUEST_SECONDS = 50e-9
_SPIN_SECONDS = 100e-6

# For a link that is cut for MPI alone. The servers' own heartbeats find any other much sooner.
_STALL_SECONDS = 120


class _Pace:
    """How long to sleep between two calls of MPI."""

    def __init__(self) -> None:
        self._last_news = self._awake_until = time.perf_counter()
        self._quickest_test = math.inf
        #: Counted, not timed, so that a job that was suspended has not stalled.
        self.paused_seconds = 0.0

    def note_news(self) -> None:
        """Messages have begun or ended."""
        self._last_news = time.perf_counter()
        self._awake_until = self._last_news + _SPIN_SECONDS

    def after_test(self, began: float, requests: int) -> float:
        now = time.perf_counter()
        if now - self._last_news > _BRISK_SECONDS:
            self.paused_seconds += _PAUSE_SECONDS
            return _PAUSE_SECONDS
        self._quickest_test = min(self._quickest_test, now - began)
        if now - began > _WORK_FACTOR * self._quickest_test + requests * _REQUEST_SECONDS:
            earned = max(self._awake_until, now) + now - began
            self._awake_until = min(earned, now + _SPIN_SECONDS)
        if now >= self._awake_until:
            return _NAP_SECONDS
        os.sched_yield()
        return 0

    def at_rest(self) -> float:
        self.paused_seconds = 0
        quiet_seconds = time.perf_counter() - self._last_news
        return min(_PAUSE_SECONDS + quiet_seconds, _LONGEST_REST_SECONDS)


def carry(carrier: _engine.Carrier, comm: MPI.Comm) -> bool:
    """Returns when the server's loop has ended: whether no transfer was under way."""
    tags = (comm.Get_attr(MPI.TAG_UB) or 32767) + 1
    requests: list[MPI.Request] = []
    owners: list[tuple[int, int]] = []  # The transfer and the peer of each request.
    messages_left: Counter[int] = Counter()
    pace, seconds = _Pace(), 0.0
    while (orders := carrier.take(seconds)) is not None:
        try:
            for transfer, peer, tag, sending, memory in orders:
                begin = comm.Isend if sending else comm.Irecv
                for start in range(0, len(memory), _MESSAGE_BYTES):
                    message = memory[start : start + _MESSAGE_BYTES]
                    requests.append(begin([message, MPI.BYTE], peer, tag % tags))
                    owners.append((transfer, peer))
                    messages_left[transfer] += 1
            if not requests:
                # A request can end while MPI still owes the peer its last word, as Open MPI's does
                # when the socket is full. So MPI is called on, by a probe that nothing matches.
                comm.Iprobe(comm.rank)
                seconds = pace.at_rest()
                continue
            began = time.perf_counter()
            finished = MPI.Request.Testsome(requests) or []
        except MPI.Exception as error:
            carrier.fail(f"MPI reports: {error}")
            return False
        for index in sorted(finished, reverse=True):
            del requests[index]
            transfer, _ = owners.pop(index)
            messages_left[transfer] -= 1
            if not messages_left[transfer]:
                del messages_left[transfer]
                carrier.finish(transfer)
            pace.paused_seconds = 0
        if orders or finished:
            pace.note_news()
            seconds = 0
        elif pace.paused_seconds < _STALL_SECONDS:
            seconds = pace.after_test(began, len(requests))
        else:
            carrier.fail(
                f"MPI has moved nothing to or from server {owners[0][1]} for {_STALL_SECONDS} s. "
                "Check the network that MPI uses."
            )
            return False
    return not requests
