"""The launcher's end of the guards' links: who gets in, and who has fallen silent."""

import resource
import secrets
import selectors
import socket
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hetstage.base.host import address_towards
from hetstage.errors import WorkflowError
from hetstage.workflow.launch.guard_link import CONTACT_VERSION, ORDER, Link, decode, encode
from hetstage.workflow.spec.values import MAX_RANKS

#: Kinds of news beside the guards' own messages. Each is the last of its line.
CLOSED, SILENT = -1, -2

_LONGEST_HELLO_BYTES = 4096
_ROLL_CALL_SECONDS = 0.5
#: For what else the launcher opens.
_SPARE_DESCRIPTORS = 64


@dataclass(eq=False)
class Line:
    link: Link
    #: From when, by the switchboard's clock, it counts as silent.
    #: A guard on this host never does.
    deadline: float | None
    #: Empty until it has come.
    hello: dict[str, str] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        return self.link.socket.fileno() >= 0


class Switchboard:
    """Guards on this host call `local_address`, and the kernel vouches for them. Others read
    `remote_address`, a private file with a TCP address and a secret for each side to show."""

    def __init__(self, patience_seconds: float) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most_descriptors = max(soft, min(hard, 4 * MAX_RANKS))
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._most_descriptors, hard))
        #: The seconds for which the launcher has listened. Deadlines go by it, since those that are
        #: waited for may have been suspended together with the launcher.
        self.clock = 0.0
        self._clock_read_at = time.monotonic()
        self.local_address = f"@hetstage-launcher-{secrets.token_hex(12)}"  # It leaves no file.
        self.remote_address = ""
        self.patience_seconds = patience_seconds
        self._knock, self._answer = secrets.token_hex(16), secrets.token_hex(16)
        self._selector = selectors.DefaultSelector()
        self._strangers: dict[Line, None] = {}  # Over TCP and yet to knock, oldest first.
        self._resting: list[socket.socket] = []  # Listeners that the system has failed.
        self._next_roll_call = 0.0
        self._listen(socket.AF_UNIX, "\0" + self.local_address[1:])

    def open(self, file: Path, other_host: str | None) -> None:
        """Writes down how it is reached, and listens on the network that leads to `other_host`."""
        contact: dict[str, object] = {
            "version": CONTACT_VERSION,
            "launcher_host": socket.gethostname(),
            "local_address": self.local_address,
        }
        if other_host:
            try:
                interface = address_towards(other_host)
            except (OSError, UnicodeError):  # Only ssh or Slurm knows that name.
                interface = ""
            contact |= {
                "host": interface or socket.gethostname(),
                "port": self._listen(socket.AF_INET, (interface, 0)).getsockname()[1],
                "knock": self._knock,
                "answer": self._answer,
                "patience_ms": round(1000 * self.patience_seconds),
            }
        file.unlink(missing_ok=True)
        file.touch(0o600, exist_ok=False)
        self.remote_address = str(file)
        file.write_bytes(encode(contact))

    def check_room(self, descriptors: int) -> None:
        """Raises `WorkflowError` if the launcher may not hold so many."""
        if (needed := descriptors + _SPARE_DESCRIPTORS) > self._most_descriptors:
            raise WorkflowError(
                f"the launcher needs {needed} open files, one for each running rank, and may have "
                f"{self._most_descriptors}. Raise the hard limit (`ulimit -Hn`)"
            )

    def news(self, seconds: float) -> Iterator[tuple[Line, int, bytes]]:
        """Of guards only, and `HELLO` first. Waits for up to `seconds` for any."""
        ready = self._selector.select(seconds)
        before, self._clock_read_at = self._clock_read_at, time.monotonic()
        self.clock += min(self._clock_read_at - before, seconds + _ROLL_CALL_SECONDS)
        for key, _ in ready:
            if isinstance(key.data, socket.socket):
                self._accept(key.data)
            elif key.data.is_open:
                yield from self._read(key.data)
        if self.clock >= self._next_roll_call:
            self._next_roll_call = self.clock + _ROLL_CALL_SECONDS
            self._wake_listeners()
            for line in [key.data for key in self._selector.get_map().values()]:
                if isinstance(line, Line) and line.deadline and line.deadline < self.clock:
                    yield from self._lose(line, SILENT)

    def order(self, line: Line, order: Mapping[str, object]) -> None:
        line.link.send(ORDER, {**order, "answer": self._answer})

    def hang_up(self, line: Line) -> None:
        if line.is_open:
            self._strangers.pop(line, None)
            self._selector.unregister(line.link.socket)
            line.link.socket.close()

    def close(self) -> None:
        self._wake_listeners()
        for key in list(self._selector.get_map().values()):
            (key.data.link.socket if isinstance(key.data, Line) else key.data).close()
        self._selector.close()
        if self.remote_address:
            Path(self.remote_address).unlink(missing_ok=True)

    def _listen(self, family: socket.AddressFamily, address: Any) -> socket.socket:
        listener = socket.socket(family)
        listener.bind(address)
        listener.listen(MAX_RANKS)
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ, listener)
        return listener

    def _wake_listeners(self) -> None:
        while self._resting:
            listener = self._resting.pop()
            self._selector.register(listener, selectors.EVENT_READ, listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            link = Link(listener.accept()[0])
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # No descriptor or no memory for now. The caller stays in the backlog.
            self._selector.unregister(listener)
            self._resting.append(listener)
            return
        is_local = listener.family == socket.AF_UNIX
        line = Line(link, None if is_local else self.clock + self.patience_seconds)
        self._selector.register(link.socket, selectors.EVENT_READ, line)
        if not is_local:
            link.socket.settimeout(self.patience_seconds)
            self._strangers[line] = None
        elif not link.is_own_user():
            self.hang_up(line)
        room = self._most_descriptors - _SPARE_DESCRIPTORS // 2 - len(self._selector.get_map())
        if room < 0 and self._strangers:
            self.hang_up(next(iter(self._strangers)))

    def _read(self, line: Line) -> Iterator[tuple[Line, int, bytes]]:
        messages = line.link.receive()
        for kind, body in messages or []:
            if line.is_open and not line.hello:
                self._greet(line, body)
            if line.is_open:
                yield line, kind, body
        if messages is None or (not line.hello and line.link.waiting_bytes > _LONGEST_HELLO_BYTES):
            yield from self._lose(line, CLOSED)
        elif line.hello and line.deadline:
            line.deadline = self.clock + self.patience_seconds

    def _greet(self, line: Line, body: bytes) -> None:
        """A hello over TCP starts with the secret, so nothing of a stranger's is ever parsed."""
        knock = self._knock.encode() if line in self._strangers else b""
        if secrets.compare_digest(body[: len(knock)], knock):
            self._strangers.pop(line, None)
            line.hello = decode(body[len(knock) :])
        else:
            self.hang_up(line)

    def _lose(self, line: Line, how: int) -> Iterator[tuple[Line, int, bytes]]:
        was_guard = line.is_open and line.hello
        self.hang_up(line)
        if was_guard:
            yield line, how, b""
