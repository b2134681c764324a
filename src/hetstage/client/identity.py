"""Which service a process connects to, and as whom."""

import os
import sys
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

from hetstage import _engine
from hetstage.client.connection import open_client
from hetstage.errors import ServiceUnavailable, WorkflowError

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
    own = os.environ.get("HETSTAGE_ADDRESS")
    if address is None and not own:
        raise ServiceUnavailable(
            "there is no service to connect to, as HETSTAGE_ADDRESS is not set. Start this program "
            "with `hetstage run`, or pass the address of a service or the folder of a run."
        )
    if address is not None and not isinstance(address, str | os.PathLike):
        raise TypeError(
            f"an address is a string or a path, not {type(address).__name__}. "
            "Pass service.address; a communicator goes in comm=."
        )
    text = os.path.expanduser(own or "" if address is None else address)  # noqa: PTH111
    in_task = "HETSTAGE_TASK" in os.environ and text in (own, os.environ.get("HETSTAGE_RUN_DIR"))
    identity = _as_task() if in_task and not outside else _from_outside(comm)
    directory = b""
    if comm is not None and not text.startswith("@"):
        # Thousands of ranks must not all open one file.
        mine = _engine.read_address_file(os.fsencode(text)) if comm.rank == 0 else None
        directory = comm.bcast(mine)
    client = open_client(text, timeout, identity, directory, tcp)
    return Joined(text, client, int(identity.get("ranks", 1)), identity)


def _as_task() -> dict[str, str | int]:
    task, ranks = os.environ["HETSTAGE_TASK"], int(os.environ["HETSTAGE_RANKS"])
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size != ranks:
        raise WorkflowError(
            f"task {task!r} was started with {ranks} ranks, but its MPI_COMM_WORLD has "
            f"{mpi.COMM_WORLD.size}: the mpiexec that started it does not belong to the MPI "
            "library that it loads. Run `hetstage doctor`, and use one MPI for both."
        )
    return {"task": task, "rank": int(os.environ["HETSTAGE_RANK"]), "ranks": ranks}


def _from_outside(comm: Any) -> dict[str, str | int]:
    if comm is None:
        return {}
    return {"group": comm.bcast(uuid.uuid4().hex), "rank": comm.rank, "ranks": comm.size}
