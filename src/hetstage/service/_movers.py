"""Starts a staging job's MPI, and gives each server its movers.

A server has so many ranks in a row, on one host. Each of them is a mover, and the first also runs
the server itself.
"""

import ctypes
import os
import socket
import struct
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from hetstage import _engine
from hetstage.programs.mpiexec import HOST_MEMORY_ONLY

if TYPE_CHECKING:
    from mpi4py import MPI

#: How long work that is under way, and other ranks, may delay the end. After a failure this also
#: lets the other servers tell their clients of it, before mpiexec ends them all.
GRACE_SECONDS = 1

# For a link that is cut for MPI alone. The servers' own heartbeats find any other much sooner.
_STALL_SECONDS = 120

_CREDENTIALS = struct.Struct("iII")  # Process, user and group.


def start_mpi() -> "MPI.Intracomm":
    """Call it in the main thread, before anything else imports mpi4py's MPI."""
    # Only this thread calls MPI. At a higher level, Open MPI drops a UCX that lacks thread support.
    os.environ.update(HOST_MEMORY_ONLY, MPI4PY_RC_THREAD_LEVEL="funneled")
    from mpi4py import MPI

    return MPI.COMM_WORLD


def exit_after(seconds: float, status: int) -> None:
    last_resort = threading.Timer(seconds, os._exit, [status])
    last_resort.daemon = True
    last_resort.start()


class Mover:
    """This rank's. It is made by all ranks together, `count` for each server."""

    def __init__(self, world: "MPI.Intracomm", count: int) -> None:
        server, number = divmod(world.rank, count)
        self.runs_server = number == 0
        #: The movers of this number, by server. For the first, that is the servers' communicator.
        self.peers = world.Split(number, server)
        #: If this rank runs the server: its ends of the sockets to all its movers.
        self.links: list[socket.socket] = []
        team = world.Split(server, number)
        with socket.create_server("", family=socket.AF_UNIX) as listener:  # An abstract name.
            for name in team.gather(listener.getsockname()) or ():
                self.links.append(link := socket.socket(socket.AF_UNIX))
                link.connect(name)
                link.setblocking(False)
            team.Barrier()  # A rank that waited outside MPI might never finish sending its name.
            self._socket = _accept_own_user(listener)
        team.Free()

    def run(self) -> bool:
        """Until the server stops its movers, or dies. Returns whether MPI can be finalized."""
        from mpi4py import MPI

        max_tag = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 32767
        peers = ctypes.c_ssize_t(self.peers.handle).value  # MPICH's are negative.
        return _engine.run_mover(
            self._socket.fileno(), peers, max_tag, _STALL_SECONDS, 2 * GRACE_SECONDS
        )

    def stop_all(self) -> None:
        """On the rank that runs the server."""
        for link in self.links:
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)


def leave_mpi(is_quiet: bool) -> NoReturn:
    """Call `exit_after` first: with messages under way, MPI cannot be finalized."""
    from mpi4py import MPI

    if not is_quiet:
        threading.Event().wait()
    MPI.Finalize()  # Not at exit, where the timer could no longer end a hang.
    sys.exit(0)


def _accept_own_user(listener: socket.socket) -> socket.socket:
    """Anyone on the host can connect to an abstract socket."""
    while True:
        caller, _ = listener.accept()
        shown = caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        if _CREDENTIALS.unpack(shown)[1] == os.geteuid():
            return caller
        caller.close()
