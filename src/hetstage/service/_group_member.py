"""One server's part in starting a service together with the others, and in running it."""

import fcntl
import os
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from hetstage import _engine
from hetstage.base.collective import Communicator, failing_together
from hetstage.base.host import address_towards
from hetstage.service import _server_setup
from hetstage.service._movers import GRACE_SECONDS, Mover, exit_after, leave_mpi
from hetstage.service._settings import Settings

_SIOCGIFADDR = 0x8915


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


def check_ranks(world: Communicator, servers: int, movers: int = 1) -> None:
    if world.size != (ranks := servers * movers):
        raise StartError(
            f"its MPI_COMM_WORLD has {world.size} ranks, not {ranks}: the launcher does "
            "not belong to mpi4py's MPI library. Run `hetstage doctor`."
        )
    hosts = hosts_of(world)
    if any(host != hosts[rank - rank % movers] for rank, host in enumerate(hosts)):
        raise StartError(
            "its launcher has not kept consecutive ranks on one host. Remove the site's setting "
            "that spreads them, or set `staging.movers` to 1."
        )


def hosts_of(world: Communicator) -> list[str]:
    return world.allgather(socket.gethostname())


def start(
    world: Communicator, settings: Settings, hosts: list[str], movers: Sequence[socket.socket] = ()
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
        server = _server_setup.make_server(settings, directory, world.rank, listeners, movers)
    return server, directory


def run_in_group(
    server: _engine.Server,
    mover: Mover,
    awaits_owner: bool,
    clean_up: Callable[[], None],
) -> NoReturn:
    """Runs the mover in this thread, and the server in another.

    Calls `clean_up` after a clean stop.
    """

    def serve() -> None:
        if failure := server.run(-1, awaits_owner):
            print(failure, file=sys.stderr, flush=True)
            exit_after(GRACE_SECONDS, 1)
        else:
            clean_up()
            exit_after(3 * GRACE_SECONDS, 0)
            mover.stop_all()

    loop = threading.Thread(target=serve, name="hetstage-loop", daemon=True)
    loop.start()
    is_quiet = mover.run()
    loop.join()
    leave_mpi(is_quiet)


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
