"""How a process that is handed a lazy array, such as a Dask worker, reaches its service."""

import hashlib
import math
import os
import sys
import threading
from collections.abc import Mapping
from typing import NamedTuple

from hetstage import _engine
from hetstage.client.connection import open_client
from hetstage.client.identity import Joined, join
from hetstage.errors import ServiceUnavailable
from hetstage.stage import Stage

_CONNECT_SECONDS = 10
#: Connections are closed after this, as each keeps its service's memory mapped.
_KEEP_OPEN_SECONDS = 30


class ServiceId(NamedTuple):
    """Identifies a service, so that a later one in the same folder is not mistaken for it."""

    address: str
    fingerprint: str

    @classmethod
    def at(cls, address: str) -> "ServiceId":
        if address.startswith("@"):  # No endpoint is used twice.
            return cls(address, "")
        lines = _engine.read_address_file(os.fsencode(address)).splitlines()
        token_and_run = [*lines[1:2], *(line for line in lines if line.startswith(b"run "))]
        return cls(address, hashlib.sha256(b" ".join(token_and_run)).hexdigest())

    def connect(self, identity: Mapping[str, str | int] | None = None) -> Stage:
        """From outside the workflow, unless `identity` names a rank of a task."""
        if self.at(self.address) != self:
            raise ServiceUnavailable(
                f"the service that this array belongs to is not at {self.address!r}. If it has "
                "ended, make the array again; if not, let the workers see that folder."
            )
        if not identity:
            return Stage(join(self.address, None, _CONNECT_SECONDS, False, outside=True), None)
        client = open_client(self.address, _CONNECT_SECONDS, identity)
        return Stage(Joined(self.address, client, int(identity["ranks"]), identity), None)


class _WorkerConnection:
    def __init__(self, service: ServiceId) -> None:
        self.stage = service.connect()
        self._least_shared_bytes = math.inf

    def has_mapped_too_much(self) -> bool:
        """Whether to reconnect, which unmaps the shared pages that this worker has read.

        Dask counts them as the worker's memory, and would pause or kill it.
        """
        try:
            worker = sys.modules["distributed"].get_worker()
        except (KeyError, ValueError):
            return False
        shared_bytes = worker.monitor.proc.memory_info().shared
        self._least_shared_bytes = min(self._least_shared_bytes, shared_bytes)
        limit_bytes = worker.memory_manager.memory_limit or math.inf
        return bool(shared_bytes - self._least_shared_bytes > limit_bytes / 4)


_connections: dict[ServiceId, _WorkerConnection] = {}
os.register_at_fork(after_in_child=_connections.clear)


def worker_stage(service: ServiceId) -> Stage:
    """The connection that this process' threads share. A replaced one closes after its last use."""
    current = _connections.get(service)
    if current is None:
        timer = threading.Timer(_KEEP_OPEN_SECONDS, _connections.pop, [service, None])
        timer.daemon = True
        timer.start()
    while current is None or current.has_mapped_too_much():
        current = _connections[service] = _WorkerConnection(service)
    return current.stage
