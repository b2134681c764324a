"""Which service a process connects to, and as whom."""

import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from hetstage import _engine
from hetstage.client.connection import open_client
from hetstage.client.engine_errors import translating

Address = str | os.PathLike[str]


class Joined(NamedTuple):
    address: str
    client: _engine.Client
    ranks: int  # Of the task, or of the communicator outside a workflow.
    identity: Mapping[str, str | int]


def join(
    address: Address | None, comm: Any, timeout: float | None, tcp: bool, outside: bool = False
) -> Joined:
    """With `outside`, a process of a task does not speak for its rank."""
    if address is not None and not isinstance(address, str | os.PathLike):
        raise TypeError(
            f"an address is a string or a path, not {type(address).__name__}. "
            "Pass service.address; a communicator goes in comm=."
        )
    given = os.fsencode(os.path.expanduser(address or ""))  # noqa: PTH111
    with translating("connect"):
        found, directory, identity = _engine.identify(given, outside, _world_size(), comm)
    text = os.fsdecode(found)
    client = open_client(text, timeout, identity, directory, tcp)
    return Joined(text, client, int(identity["ranks"]), identity)


def _world_size() -> int:
    """0 unless the program runs MPI."""
    mpi = sys.modules.get("mpi4py.MPI")
    is_running = mpi and mpi.Is_initialized() and not mpi.Is_finalized()
    return mpi.COMM_WORLD.size if mpi and is_running else 0
