"""The protocol between the launcher and guards. csrc/guard/link.cpp is the guard's end.

A guard says `HELLO`, and is given an `ORDER`. It says when its program has `STARTED`, and sends its
`OUTPUT` and one `RESULT`. The launcher may send a `SIGNAL`, and stops it by closing its own side.
"""

import os
import socket
import struct
from collections.abc import Mapping
from contextlib import suppress

HELLO, ORDER, OUTPUT, RESULT, HEARTBEAT, STARTED, SIGNAL = range(7)
#: The roles: the guard of a rank below mpiexec, of a task's only rank, or of mpiexec itself; and
#: `hetstage attach`.
RANK, ALONE, MPIEXEC, TERMINAL = "rank", "alone", "mpiexec", "terminal"
CONTACT_VERSION = "2"

_HEADER = struct.Struct("!BI")
_CHUNK_BYTES = 1 << 18


def encode(fields: Mapping[str, object]) -> bytes:
    """`key=value` and a zero byte for each, and for each item of a list."""
    lists = ((key, each if isinstance(each, list) else [each]) for key, each in fields.items())
    return b"".join(os.fsencode(f"{key}={item}\0") for key, items in lists for item in items)


def decode(body: bytes) -> dict[str, str]:
    pairs = (os.fsdecode(field).partition("=") for field in body.split(b"\0") if field)
    return {key: value for key, _, value in pairs}


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._received = b""

    @property
    def waiting_bytes(self) -> int:
        """How much of an incomplete message has been received."""
        return len(self._received)

    def is_own_user(self) -> bool:
        credentials = struct.Struct("iII")
        peer = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
        return bool(credentials.unpack(peer)[1] == os.geteuid())

    def send(self, kind: int, payload: bytes | Mapping[str, object] = b"") -> None:
        """A peer that has gone is noticed by `receive`."""
        body = payload if isinstance(payload, bytes) else encode(payload)
        with suppress(OSError):
            self.socket.sendall(_HEADER.pack(kind, len(body)) + body, socket.MSG_NOSIGNAL)

    def receive(self) -> list[tuple[int, bytes]] | None:
        """The messages that one read completes, or `None` at the end of the stream."""
        try:
            chunk = self.socket.recv(_CHUNK_BYTES)
        except OSError:
            return None
        self._received += chunk
        messages = []
        while len(self._received) >= _HEADER.size:
            kind, size = _HEADER.unpack_from(self._received)
            if len(self._received) < (end := _HEADER.size + size):
                break
            messages.append((kind, self._received[_HEADER.size : end]))
            self._received = self._received[end:]
        return messages if chunk else None
