"""Hands each of a rank's steps to one of its consumers, which may be other processes.

Only the rank's own process follows the steps, as a rank has one position in a variable. It lends a
step's number to a consumer, which gets the arrays itself, and it moves on when that is done. So the
data is copied once, and a step whose consumer dies goes to another.
"""

import multiprocessing
import os
import socket
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Client, Connection, answer_challenge, deliver_challenge
from typing import Any

from hetstage.client.arrivals import MemberLoop
from hetstage.client.patterns import Member
from hetstage.errors import HetstageError, ServiceUnavailable, StageTimeout, WorkflowError
from hetstage.stage import Stage
from hetstage.torch._shards import Shard

#: How long closing waits for a consumer that is in the midst of a get.
_CLOSING_SECONDS = 5
#: Of one request to the server. Each is of another member.
_MOST_STEPS = 256

Offer = tuple[Member, int]
Read = Callable[[Member, int], Any]


class Dispatcher:
    """Has a thread for each consumer in another process. It owns the `stage`.

    A consumer that finds no step left asks for the next ones itself, which releases those before.
    """

    def __init__(self, stage: Stage, loop: MemberLoop, shard: Shard) -> None:
        self.address = f"\0hetstage-dataset-{uuid.uuid4().hex}"
        self._stage, self._loop, self._shard, self._pid = stage, loop, shard, os.getpid()
        self._changed = threading.Condition(threading.Lock())
        self._offers: deque[Offer] = deque()
        self._held: list[Offer] = []  # All that the last request has given, also for other ranks.
        self._lent: set[Offer] = set()
        self._is_asking = False
        self._end: Exception | None = None  # An EOFError if all is well.
        self._workers_in_loop: set[int] = set()
        self._workers_at_end: set[int] = set()
        self._listener = socket.create_server(self.address, family=socket.AF_UNIX)
        _start(self._accept)

    def take(self, read: Read, wait: bool) -> Any:
        """What `read` makes of the next step. None if there is none yet; EOFError at the end."""
        if (offer := self._borrow(wait)) is None:
            return None
        is_read = False
        try:
            sample, is_read = read(*offer), True
        finally:
            with self._changed:
                self._lent.remove(offer)
                if not is_read:
                    self._offers.appendleft(offer)
                self._changed.notify_all()
        return sample

    def begin_loop(self, worker: int | None) -> None:
        """Raises if a DataLoader has left its workers' loop: it drops what they had read ahead."""
        if self._workers_in_loop if worker is None else worker in self._workers_in_loop:
            raise WorkflowError(
                "an earlier loop over this StepDataset was left early, so the samples that its "
                "DataLoader's workers had read ahead are lost. Keep one iterator, as in `batches "
                "= iter(loader)`, and take from that in each round; or set num_workers=0."
            )
        if worker is not None:
            self._workers_in_loop.add(worker)

    def end_loop(self, worker: int) -> None:
        """Raises if that worker has reached the end before: later epochs must not be just empty."""
        self._workers_in_loop.discard(worker)
        if worker in self._workers_at_end:
            raise WorkflowError(
                "an earlier loop has had all the steps of this StepDataset, so it has no second "
                "epoch. Loop once: keep the samples in a list to go over them again, or give a "
                "`reservoir` to have them repeated while the writers run."
            )
        self._workers_at_end.add(worker)

    def close(self) -> None:
        """Releases the steps that have been read and no others, so a later reader gets the rest."""
        if os.getpid() != self._pid:  # A fork has only a copy of it.
            return
        self._listener.shutdown(socket.SHUT_RDWR)
        with self._changed:
            self._end = ServiceUnavailable("the StepDataset has been closed. Make a new one.")
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._lent, _CLOSING_SECONDS)
            read = set(self._held) - self._lent - set(self._offers)
        with suppress(HetstageError):  # The service may have gone first.
            for member, step in read:
                for name in member.names:
                    self._stage.release(name, step)
        self._stage.close()

    def _borrow(self, wait: bool) -> Offer | None:
        with self._changed:
            while not self._end:
                if self._offers:
                    self._lent.add(offer := self._offers.popleft())
                    return offer
                if not (self._lent or self._is_asking):
                    if not self._ask(wait):
                        return None
                elif wait:
                    self._changed.wait()
                else:
                    return None
            raise self._end

    def _ask(self, wait: bool) -> bool:
        """Returns whether there is any news. It lets go of the lock meanwhile."""
        end: Exception | None = None
        self._is_asking = True
        self._changed.release()
        try:
            ready = self._loop.next(_MOST_STEPS, None if wait else 0)
            if not ready:
                self._shard.check_all_have_joined(self._stage)
                end = EOFError()
        except StageTimeout:
            return False
        except HetstageError as error:
            ready, end = [], error
        finally:
            self._changed.acquire()
            self._is_asking = False
            self._changed.notify_all()
        if not self._end:
            self._held, self._end = ready, end
            self._offers.extend(
                (member, k) for member, k in ready if self._shard.has(member.label, k)
            )
        return True

    def _accept(self) -> None:
        with self._listener, suppress(OSError):
            while True:
                _start(self._serve, Connection(self._listener.accept()[0].detach()))

    def _serve(self, consumer: Connection) -> None:
        def lend(member: Member, step: int) -> bool:
            consumer.send((member, step))
            try:
                return consumer.recv_bytes() == b""
            except EOFError:
                raise ConnectionResetError from None

        calls: dict[str, Callable[[Any], Any]] = {
            "take": partial(self.take, lend),
            "begin_loop": self.begin_loop,
            "end_loop": self.end_loop,
        }
        with consumer, suppress(EOFError, OSError, multiprocessing.AuthenticationError):
            deliver_challenge(consumer, _key())
            answer_challenge(consumer, _key())
            while True:
                call, argument = consumer.recv()
                try:
                    if not calls[call](argument):
                        consumer.send(None)
                except (EOFError, HetstageError) as end:
                    consumer.send(end)


class Consumer:
    """A connection to a `Dispatcher`, from a child of its process."""

    def __init__(self, address: str) -> None:
        with _reaching():
            self._connection = Client(address, "AF_UNIX", authkey=_key())

    def close(self) -> None:
        self._connection.close()

    def take(self, read: Read, wait: bool) -> Any:
        """See `Dispatcher.take`."""
        if (answer := self._call("take", wait)) is None:
            return None
        sample = read(*answer)
        with _reaching():
            self._connection.send_bytes(b"")
        return sample

    def begin_loop(self, worker: int | None) -> None:
        self._call("begin_loop", worker)

    def end_loop(self, worker: int) -> None:
        self._call("end_loop", worker)

    def _call(self, name: str, argument: object) -> Any:
        with _reaching():
            self._connection.send((name, argument))
            answer = self._connection.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer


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


def _start(target: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, name="hetstage-dataset", daemon=True).start()
