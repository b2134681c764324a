"""Hands each of a rank's steps to one of its consumers, which may be other processes.

Only the rank's own process follows `steps`, as a rank has one position in a variable. It lends a
step's number to a consumer, which gets the arrays itself, and it moves on when that is done. So the
data is copied once, and a step whose consumer dies goes to another.
"""

import multiprocessing
import os
import socket
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Client, Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple

from hetstage.errors import HetstageError, ServiceUnavailable
from hetstage.stage import Stage
from hetstage.torch._members import Member

#: How long closing waits for a consumer that is in the midst of a get.
_CLOSING_SECONDS = 5


class Offer(NamedTuple):
    member: Member
    step: int


#: For each service and member, the step that this process was last offered, and how many came
#: before it. Ranks stop at different steps, so a later dataset must not count from 0 again.
_positions: dict[tuple[str, tuple[str, ...]], tuple[int, int]] = {}


class Dispatcher:
    """Has a thread for each member and each consumer. It owns the `stage`."""

    def __init__(self, stage: Stage, members: Sequence[Member], shard: tuple[int, int]) -> None:
        self.address = f"\0hetstage-dataset-{uuid.uuid4().hex}"
        self._stage, self._shard, self._pid = stage, shard, os.getpid()
        self._changed = threading.Condition()
        self._offers: deque[tuple[Offer, threading.Event]] = deque()
        self._running, self._is_closed = len(members), False
        self._lent = 0
        self._read: dict[Member, int] = {}  # The last step of each.
        self._failure: Exception | None = None
        self._listener = socket.create_server(self.address, family=socket.AF_UNIX)
        _start(self._accept)
        self._followers = [_start(self._follow, *each) for each in enumerate(members)]

    def close(self) -> None:
        """Releases the steps that have been read and no others, so a later reader gets the rest."""
        if os.getpid() != self._pid:  # A fork has only a copy of it.
            return
        self._fail(ServiceUnavailable("the StepDataset has been closed. Make a new one."))
        self._listener.shutdown(socket.SHUT_RDWR)
        with self._changed:
            self._changed.wait_for(lambda: not self._lent, _CLOSING_SECONDS)
            read = [(name, step) for member, step in self._read.items() for name in member.names]
        with suppress(HetstageError):  # The service may have gone first.
            for name, step in read:
                self._stage.release(name, step)
        self._stage.close()
        with self._changed:  # Only now may the threads go on.
            self._is_closed = True
            while self._offers:
                self._offers.pop()[1].set()
        for follower in set(self._followers) - {threading.current_thread()}:
            follower.join(_CLOSING_SECONDS)

    def _fail(self, error: Exception) -> None:
        with self._changed:
            self._failure = self._failure or error
            self._changed.notify_all()

    def _follow(self, first_owner: int, member: Member) -> None:
        """The ranks take a member's steps in turn. Members start with different ranks."""
        (rank, ranks), key = self._shard, (self._stage.address, member.names)
        try:
            for step in self._stage.steps(member.names):
                last, index = _positions.get(key, (-1, -1))
                index = 0 if step < last else index + (step > last)
                _positions[key] = step, index
                if (first_owner + index) % ranks == rank:
                    self._offer(Offer(member, step), done := threading.Event())
                    done.wait()
        except Exception as error:
            self._fail(error)
        with self._changed:
            self._running -= 1
            self._changed.notify_all()

    def _offer(self, offer: Offer, done: threading.Event) -> None:
        with self._changed:
            if self._is_closed:
                return done.set()
            self._offers.append((offer, done))
            self._changed.notify_all()

    def _accept(self) -> None:
        with self._listener, suppress(OSError):
            while True:
                _start(self._serve, Connection(self._listener.accept()[0].detach()))

    def _serve(self, consumer: Connection) -> None:
        with consumer, suppress(EOFError, OSError, multiprocessing.AuthenticationError):
            deliver_challenge(consumer, _key())
            answer_challenge(consumer, _key())
            while True:
                self._lend(consumer, wait=consumer.recv())

    def _lend(self, consumer: Connection, wait: bool) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._offers or self._failure or not (wait and self._running)
            )
            if self._failure or not self._offers:
                return consumer.send(self._failure or (None if self._running else EOFError()))
            offer, done = self._offers.popleft()
            self._lent += 1
        try:
            consumer.send(offer)
            consumer.recv_bytes()
        except (EOFError, OSError):
            self._offer(offer, done)
            raise
        else:
            with self._changed:
                self._read[offer.member] = offer.step
            done.set()
        finally:
            with self._changed:
                self._lent -= 1
                self._changed.notify_all()


class Consumer:
    """A connection to a `Dispatcher`, from its process or a child of that."""

    def __init__(self, address: str) -> None:
        with _reaching():
            self._connection = Client(address, "AF_UNIX", authkey=_key())

    def close(self) -> None:
        self._connection.close()

    def take(self, read: Callable[[Offer], Any], wait: bool) -> Any:
        """What `read` makes of the next step. None if there is none yet; EOFError at the end."""
        with _reaching():
            self._connection.send(wait)
            answer = self._connection.recv()
        if isinstance(answer, Exception):
            raise answer
        if answer is None:
            return None
        sample = read(answer)
        with _reaching():
            self._connection.send_bytes(b"")
        return sample


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError, multiprocessing.AuthenticationError):
        raise ServiceUnavailable(
            "the StepDataset has been closed, or the process that made it has ended. "
            "Use it in that process and its DataLoader's workers, while it is open."
        ) from None


def _key() -> bytes:
    """The secret that multiprocessing passes on to child processes."""
    return bytes(multiprocessing.current_process().authkey)


def _start(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, name="hetstage-dataset", daemon=True)
    thread.start()
    return thread
