"""Moves arrays between servers over MPI, and sleeps whenever MPI has nothing to do."""

import math
import os
import time
from collections.abc import Iterator

from mpi4py import MPI

from hetstage import _engine

# Open MPI 4 refuses messages over 2 GiB, and each one that ends shows that the link is alive.
_MESSAGE_BYTES = 16 << 20

# MPI moves data only while it is called. While messages complete, sleep too briefly for a socket's
# buffer to run empty. After that sleep longer, so that a slow peer does not cost a core.
_NAP_SECONDS = 50e-6
_ACTIVE_SECONDS = 0.1
_PAUSE_SECONDS = 0.001
_LONGEST_REST_SECONDS = 1

# MPI does not say whether a test has moved data, but one that has takes several times as long as
# the quickest. After such a test, poll without sleeping for as long again, up to a limit.
_WORK_FACTOR = 3
_REQUEST_SECONDS = 50e-9
_SPIN_SECONDS = 100e-6

# For a link that is cut for MPI alone. The servers' own heartbeats find any other much sooner.
_STALL_SECONDS = 120


class _PollingBackoff:
    """How long to sleep between two calls of MPI."""

    def __init__(self) -> None:
        self._last_activity = self._awake_until = time.perf_counter()
        self._quickest_test = math.inf
        #: A sum of sleeps and not a clock, so that a suspended job does not count as stalled.
        self.paused_seconds = 0.0

    def note_activity(self) -> None:
        """Messages have begun or ended."""
        self._last_activity = time.perf_counter()
        self._awake_until = self._last_activity + _SPIN_SECONDS

    def after_test(self, began: float, requests: int) -> float:
        now = time.perf_counter()
        if now - self._last_activity > _ACTIVE_SECONDS:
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

    def when_idle(self) -> float:
        self.paused_seconds = 0
        quiet_seconds = time.perf_counter() - self._last_activity
        return min(_PAUSE_SECONDS + quiet_seconds, _LONGEST_REST_SECONDS)


class _Transfer:
    """One array on its way to or from a peer."""

    def __init__(
        self, number: int, peer: int, tag: int, sending: bool, memory: memoryview, on_disk: bool
    ) -> None:
        self.number, self.peer = number, peer
        self._tag, self._sending = tag, sending
        self._messages = self._through_buffer(memory) if on_disk else iter([_cut(memory)])
        self._under_way = 0

    def advance(self, comm: MPI.Comm) -> list[MPI.Request]:
        """The requests that can begin: at first, and after each that has ended."""
        self._under_way = max(0, self._under_way - 1)
        if self._under_way:
            return []
        begin = comm.Isend if self._sending else comm.Irecv
        messages = next(self._messages, [])
        self._under_way = len(messages)
        return [begin([message, MPI.BYTE], self.peer, self._tag) for message in messages]

    @property
    def is_over(self) -> bool:
        return not self._under_way

    def _through_buffer(self, mapping: memoryview) -> Iterator[list[memoryview]]:
        """RDMA pins the pages that MPI is given, and a file system may drop or replace those of a
        file without MPI's hearing of it. So a spill file goes one message at a time, as a copy."""
        buffer = memoryview(bytearray(min(len(mapping), _MESSAGE_BYTES)))
        for part in _cut(mapping):
            copy = buffer[: len(part)]
            if self._sending:
                copy[:] = part
            yield [copy]
            if not self._sending:
                part[:] = copy


def _cut(memory: memoryview) -> list[memoryview]:
    return [memory[at : at + _MESSAGE_BYTES] for at in range(0, len(memory), _MESSAGE_BYTES)]


def run_transfers(transfers: _engine.Carrier, comm: MPI.Comm) -> bool:
    """Runs until the server's loop ends. Returns whether all transfers had finished."""
    tags = (comm.Get_attr(MPI.TAG_UB) or 32767) + 1
    requests: list[MPI.Request] = []
    owners: list[_Transfer] = []  # The transfer of each request.

    def advance(transfer: _Transfer) -> None:
        requests.extend(begun := transfer.advance(comm))
        owners.extend([transfer] * len(begun))
        if transfer.is_over:
            transfers.finish(transfer.number)

    backoff, seconds = _PollingBackoff(), 0.0
    while (orders := transfers.take(seconds)) is not None:
        try:
            for number, peer, tag, sending, memory, on_disk in orders:
                advance(_Transfer(number, peer, tag % tags, sending, memory, on_disk))
            if not requests:
                # A request can complete before MPI has sent the peer its final message, as in Open
                # MPI with a full socket. So keep MPI progressing, with a probe that matches
                # nothing.
                comm.Iprobe(comm.rank)
                seconds = backoff.when_idle()
                continue
            began = time.perf_counter()
            finished = MPI.Request.Testsome(requests) or []
            for index in sorted(finished, reverse=True):
                del requests[index]
                advance(owners.pop(index))
                backoff.paused_seconds = 0
        except MPI.Exception as error:
            transfers.fail(f"MPI reports: {error}")
            return False
        if orders or finished:
            backoff.note_activity()
            seconds = 0
        elif backoff.paused_seconds < _STALL_SECONDS:
            seconds = backoff.after_test(began, len(requests))
        else:
            transfers.fail(
                f"MPI has moved nothing to or from server {owners[0].peer} for {_STALL_SECONDS} s. "
                "Check the network that MPI uses."
            )
            return False
    return not requests
