"""The launcher's server for guards: it authenticates them, and times out silent ones."""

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

#: Events beside the guards' own messages. Each is the last of its connection.
CLOSED, SILENT = -1, -2

_LONGEST_HELLO_BYTES = 4096
_TIMEOUT_CHECK_SECONDS = 0.5
#: For what else the launcher opens.
_SPARE_DESCRIPTORS = 64


@dataclass(eq=False)
class Connection:
    link: Link
    #: When it times out, by `GuardServer.clock`. None for a guard on this host.
    deadline: float | None
    #: Empty until it has come.
    hello: dict[str, str] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        return self.link.socket.fileno() >= 0


class GuardServer:
    """Local guards connect to `local_address`, and are checked by their user id.

    Remote guards read `remote_address`, a private file with a TCP address and a secret for each
    side.
    """

    def __init__(self, timeout_seconds: float) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most_descriptors = max(soft, min(hard, 4 * MAX_RANKS))
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._most_descriptors, hard))
        #: Seconds spent listening. Unlike wall time, it stands still while the whole job is
        #: suspended.
        self.clock = 0.0
        self._clock_read_at = time.monotonic()
        self.local_address = f"@hetstage-launcher-{secrets.token_hex(12)}"  # It leaves no file.
        self.remote_address = ""
        self.timeout_seconds = timeout_seconds
        self._client_secret, self._server_secret = secrets.token_hex(16), secrets.token_hex(16)
        self._selector = selectors.DefaultSelector()
        self._unauthenticated: dict[
            Connection, None
        ] = {}  # TCP connections that have not yet sent the secret, oldest first.
        self._paused_listeners: list[socket.socket] = []  # Listeners on which `accept` has failed.
        self._next_timeout_check = 0.0
        self._listen(socket.AF_UNIX, "\0" + self.local_address[1:])

    def open(self, file: Path, other_host: str | None) -> None:
        """Writes the contact file, and listens on the network that leads to `other_host`."""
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
                "knock": self._client_secret,
                "answer": self._server_secret,
                "patience_ms": round(1000 * self.timeout_seconds),
            }
        file.unlink(missing_ok=True)
        file.touch(0o600, exist_ok=False)
        self.remote_address = str(file)
        file.write_bytes(encode(contact))

    def check_descriptors(self, descriptors: int) -> None:
        """Raises `WorkflowError` if the launcher may not hold so many."""
        if (needed := descriptors + _SPARE_DESCRIPTORS) > self._most_descriptors:
            raise WorkflowError(
                f"the launcher needs {needed} open files, one for each running rank, and may have "
                f"{self._most_descriptors}. Raise the hard limit (`ulimit -Hn`)"
            )

    def receive(self, seconds: float) -> Iterator[tuple[Connection, int, bytes]]:
        """Yields guards' messages, each guard's `HELLO` first. Waits up to `seconds` for any."""
        ready = self._selector.select(seconds)
        before, self._clock_read_at = self._clock_read_at, time.monotonic()
        self.clock += min(self._clock_read_at - before, seconds + _TIMEOUT_CHECK_SECONDS)
        for key, _ in ready:
            if isinstance(key.data, socket.socket):
                self._accept(key.data)
            elif key.data.is_open:
                yield from self._read(key.data)
        if self.clock >= self._next_timeout_check:
            self._next_timeout_check = self.clock + _TIMEOUT_CHECK_SECONDS
            self._resume_listeners()
            for connection in [key.data for key in self._selector.get_map().values()]:
                if (
                    isinstance(connection, Connection)
                    and connection.deadline
                    and connection.deadline < self.clock
                ):
                    yield from self._lose(connection, SILENT)

    def send_instructions(
        self, connection: Connection, send_instructions: Mapping[str, object]
    ) -> None:
        connection.link.send(ORDER, {**send_instructions, "answer": self._server_secret})

    def disconnect(self, connection: Connection) -> None:
        if connection.is_open:
            self._unauthenticated.pop(connection, None)
            self._selector.unregister(connection.link.socket)
            connection.link.socket.close()

    def close(self) -> None:
        self._resume_listeners()
        for key in list(self._selector.get_map().values()):
            (key.data.link.socket if isinstance(key.data, Connection) else key.data).close()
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

    def _resume_listeners(self) -> None:
        while self._paused_listeners:
            listener = self._paused_listeners.pop()
            self._selector.register(listener, selectors.EVENT_READ, listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            link = Link(listener.accept()[0])
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # No descriptor or no memory for now. The caller stays in the backlog.
            self._selector.unregister(listener)
            self._paused_listeners.append(listener)
            return
        is_local = listener.family == socket.AF_UNIX
        connection = Connection(link, None if is_local else self.clock + self.timeout_seconds)
        self._selector.register(link.socket, selectors.EVENT_READ, connection)
        if not is_local:
            link.socket.settimeout(self.timeout_seconds)
            self._unauthenticated[connection] = None
        elif not link.is_own_user():
            self.disconnect(connection)
        room = self._most_descriptors - _SPARE_DESCRIPTORS // 2 - len(self._selector.get_map())
        if room < 0 and self._unauthenticated:
            self.disconnect(next(iter(self._unauthenticated)))

    def _read(self, connection: Connection) -> Iterator[tuple[Connection, int, bytes]]:
        messages = connection.link.receive()
        for kind, body in messages or []:
            if connection.is_open and not connection.hello:
                self._authenticate(connection, body)
            if connection.is_open:
                yield connection, kind, body
        if messages is None or (
            not connection.hello and connection.link.waiting_bytes > _LONGEST_HELLO_BYTES
        ):
            yield from self._lose(connection, CLOSED)
        elif connection.hello and connection.deadline:
            connection.deadline = self.clock + self.timeout_seconds

    def _authenticate(self, connection: Connection, body: bytes) -> None:
        """A hello over TCP starts with the secret, which is checked before anything is parsed."""
        secret = self._client_secret.encode() if connection in self._unauthenticated else b""
        if secrets.compare_digest(body[: len(secret)], secret):
            self._unauthenticated.pop(connection, None)
            connection.hello = decode(body[len(secret) :])
        else:
            self.disconnect(connection)

    def _lose(self, connection: Connection, how: int) -> Iterator[tuple[Connection, int, bytes]]:
        was_guard = connection.is_open and connection.hello
        self.disconnect(connection)
        if was_guard:
            yield connection, how, b""
