"""One rank of a task with `dask: true`: the scheduler, the user's program or a worker.

Usage: python -m hetstage.analysis._cluster_main THREADS INTERFACE (SCRIPT | -m MODULE | -c CODE)
"""

import logging
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from hetstage.base.extras import needs_analysis
from hetstage.workflow.jobs.standalone import python_main
from hetstage.workflow.plan.dask_cluster import SCRIPT_RANK
from hetstage.workflow.plan.run_folder import RunFolder

with needs_analysis("`dask: true`"):
    import dask
    import dask_mpi
    import distributed
    import psutil

    from hetstage.analysis import _cluster_security as security
    from hetstage.analysis._distributed import install_locality

_DASHBOARD = "127.0.0.1:0"


def _interface(hosts: list[str]) -> str:
    """The network interface that leads to the other hosts, or loopback if there are none."""
    other = next((host for host in hosts if host != socket.gethostname()), "127.0.0.1")
    ip = distributed.utils.get_ip(other)
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == ip for address in addresses):
            return str(name)
    raise OSError(f"no network interface leads to {other!r}. Name one in `staging.interface`.")


def _shut_down(scheduler: tuple[str, int]) -> None:
    with suppress(ValueError):  # An open client would log an error when the scheduler stops.
        while True:
            distributed.default_client().close()
    # The program may have shut it down already, and Dask would retry for a long time.
    with suppress(ConnectionError):
        security.connect(scheduler).close()
        dask_mpi.send_close_signal()


def main(threads: str, interface: str, target: str, *arguments: str) -> None:
    from mpi4py import MPI  # Only after the slow imports, as a rank that waits in MPI spins.

    world = MPI.COMM_WORLD
    hosts = world.allgather(socket.gethostname())
    if not target.startswith("-") and not sys.flags.isolated:
        sys.path.insert(1, str(Path(target).resolve().parent))  # Workers need its modules too.
    if not dask.config.get("logging", None):  # Keep Dask's log from burying the program's output.
        logging.getLogger("distributed").setLevel(logging.WARNING)
    credentials = world.bcast(security.new_credentials() if world.rank == 0 else None)
    security.require_tls(credentials)
    if world.rank != SCRIPT_RANK:
        security.guard_http("worker" if world.rank else "scheduler")
    is_program = dask_mpi.initialize(
        protocol="tls",
        interface=interface if interface and len(set(hosts)) > 1 else _interface(hosts),
        nthreads=int(threads),
        dashboard_address=_DASHBOARD,
        worker_options={"dashboard_address": _DASHBOARD},
        exit=False,
    )
    if not is_program:
        return
    # A program that was written for dask-mpi would wait for the other ranks to call it again.
    dask_mpi.initialize = lambda *_, **__: True
    with distributed.Client() as client:
        client.wait_for_workers(world.size - 2)
        install_locality(client)
        scheduler = distributed.comm.addressing.get_address_host_port(client.scheduler.address)
    log = RunFolder(Path(os.environ["HETSTAGE_RUN_DIR"])).log(os.environ["HETSTAGE_TASK"])
    try:
        with security.shown_to_owner(credentials, log.with_suffix(".pem")):
            python_main.run(target, list(arguments))
    except SystemExit as request:
        if request.code:  # As with any failure, the launcher ends the other ranks.
            raise
    _shut_down(scheduler)


if __name__ == "__main__":
    main(*sys.argv[1:])
