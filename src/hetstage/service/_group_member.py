"""One server's part in starting a service together with the others, and in running it."""

import fcntl
import os
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from hetstage import _engine
from hetstage.base.collective import Communicator, failing_together
from hetstage.base.host import address_towards
from hetstage.programs.mpiexec import HOST_MEMORY_ONLY
from hetstage.service import _server_setup
from hetstage.service._settings import Settings

# How long work that is under way, and other ranks, may delay the end. After a failure this also
# lets the other servers tell their clients of it, before mpiexec ends them all.
_GRACE_SECONDS = 1

_SIOCGIFADDR = 0x8915


def start_mpi() -> Communicator:
    """Call it in the main thread, before anything else imports mpi4py's MPI."""
    # Only this thread calls MPI. At a higher level, Open MPI drops a UCX that lacks thread support.
    os.environ.update(HOST_MEMORY_ONLY, MPI4PY_RC_THREAD_LEVEL="funneled")
    from mpi4py import MPI

    return MPI.COMM_WORLD


class StartError(Exception):
    """Raised on all ranks alike."""


@contextmanager
def start_step(world: Communicator) -> Iterator[None]:
    """Raises `StartError` on all ranks if the block fails on any."""
    with failing_together(world):
        try:
            yield
        except _server_setup.START_ERRORS as error:
            problem = _server_setup.problem_text(error)
            text = f"server {world.rank}: {problem}" if world.size > 1 else problem
            raise StartError(text) from None


def hosts_of(world: Communicator, servers: int) -> list[str]:
    if world.size != servers:
        raise StartError(
            f"its MPI_COMM_WORLD has {world.size} ranks, not {servers}: the launcher does "
            "not belong to mpi4py's MPI library. Run `hetstage doctor`."
        )
    return world.allgather(socket.gethostname())


def start(
    world: Communicator, settings: Settings, hosts: list[str], transfers: _engine.Carrier
) -> tuple[_engine.Server, dict[str, Any]]:
    """This rank's server, and the directory of all, which is yet to be published."""
    unracked = sorted({host for host in hosts if _server_setup.rack_of(settings, host) is None})
    if settings.topology and unracked and world.rank == 0:
        remedy = "Name hosts there as `hostname` does."
        print(f"`topology` has no rack for {', '.join(unracked)}. {remedy}", file=sys.stderr)
    stores = world.rank in settings.stores
    with start_step(world):
        listeners, contact = _server_setup.open_listeners(_own_ip(settings, hosts), stores)
    directory = _server_setup.directory_of(settings, world.allgather(contact))
    with start_step(world):
        server = _server_setup.make_server(settings, directory, world.rank, listeners, transfers)
    return server, directory


def run_in_group(
    server: _engine.Server,
    transfers: _engine.Carrier,
    awaits_owner: bool,
    clean_up: Callable[[], None],
) -> NoReturn:
    """Runs MPI in this thread and the server in another. Calls `clean_up` after a clean stop."""
    from mpi4py import MPI

    from hetstage.service._mpi_transfers import run_transfers

    is_stopped = threading.Event()

    def serve() -> None:
        if failure := server.run(-1, awaits_owner):
            print(failure, file=sys.stderr, flush=True)
        else:
            clean_up()
            is_stopped.set()
        seconds = _GRACE_SECONDS * (1 if failure else 3)
        last_resort = threading.Timer(seconds, os._exit, [bool(failure)])
        last_resort.daemon = True
        last_resort.start()
        transfers.close()

    loop = threading.Thread(target=serve, name="hetstage-loop", daemon=True)
    loop.start()
    is_quiet = run_transfers(transfers, MPI.COMM_WORLD)
    loop.join()
    if not (is_stopped.is_set() and is_quiet):
        # MPI may still write into the pool, and cannot be finalized.
        threading.Event().wait()
    MPI.Finalize()  # Not at exit, where the timer could no longer end a hang.
    sys.exit(0)


def _own_ip(settings: Settings, hosts: list[str]) -> str:
    """The address to listen on for TCP, or empty for none.

    By default it is that of the route to the other hosts, as the host's name may resolve to
    loopback.
    """
    if settings.interface:
        return _address_of(settings.interface)
    other = next((host for host in hosts if host != socket.gethostname()), None)
    if settings.listen or other is None:
        return settings.listen or ("127.0.0.1" if len(hosts) > 1 else "")
    try:
        return address_towards(other)
    except OSError as error:
        raise OSError(f"cannot find a route to {other} ({error}). Check its name.") from None


def _address_of(interface: str) -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            reply = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", os.fsencode(interface)))
        except OSError:
            known = ", ".join(name for _, name in socket.if_nameindex())
            cause = f"{socket.gethostname()} has no interface {interface!r} with an IPv4 address"
            raise OSError(f"{cause}. It has {known}.") from None
    return socket.inet_ntoa(reply[20:24])
