"""Starting and stopping a service on this host."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO

from hetstage.base import paths
from hetstage.errors import ServiceUnavailable, WorkflowError
from hetstage.programs import find_mpi
from hetstage.programs.mpiexec import OPEN_MPI
from hetstage.programs.program import Program, base_environment
from hetstage.service._settings import (
    DEFAULT_SILENCE_SECONDS,
    SERVER_ENVIRONMENT,
    PathLike,
    Settings,
    make_settings,
)
from hetstage.service.group import WORKING_FOLDER, GroupOwner

_STOP_SECONDS = 5
_POLL_SECONDS = 0.01


Output = int | IO[bytes]

# A server stops when the other end of its socket closes, which a forked child must not prevent.
_lifelines: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _drop_lifelines() -> None:
    for lifeline in _lifelines:
        lifeline.close()


os.register_at_fork(after_in_child=_drop_lifelines)


def serve(
    memory: int | str | None = None,
    policy: str = "sahr",
    *,
    servers: int = 1,
    listen: str | None = None,
    silence: float = DEFAULT_SILENCE_SECONDS,
    spill: bool | PathLike = True,
    spill_limit: int | str | None = None,
    gpu_memory: int | str | None = None,
    plugins: PathLike | Iterable[PathLike] = (),
    kernels: str = "native",
    threads: int | None = None,
    directory: PathLike | None = None,
    trace: PathLike | None = None,
    log: PathLike | None = None,
) -> "Service":
    """Start a private service. It ends, with all its data, on `close` or with this process.

    Args:
        memory: The bound on blocks and replicas in memory, such as "2GiB", for each server. By
            default they share a quarter of the host's memory, or of the control group's limit.
        policy: Where blocks change layout: "rad", "rasar", "rasia" or "sahr".
        servers: How many. Several are an MPI job on this host, and need an mpiexec.
        listen: An address of this host on which to serve clients over TCP too, or "0.0.0.0" for
            all. They need to read the service's folder, which has its token.
        silence: Seconds after which a server that shows no sign of life is taken to have failed.
        spill: Whether the oldest blocks move to disk at `memory`, or the folder for them. True
            stands for `directory`, or else the system's folder for temporary files.
        spill_limit: The bound on those. By default nine tenths of what is free there at the start.
        gpu_memory: How much of each GPU to take for blocks that are put from it. By default none,
            and they go to host memory.
        plugins: Python files that define layouts with `@hs.reorg`.
        kernels: What the server converts with: "native" or "kokkos".
        threads: For conversions. By default one for every four cores, up to 8.
        directory: A folder that clients can use as the address.
        trace: A CSV file to write, with a line for each put and get.
        log: A file for the server's output, in place of this process' standard error.
    """
    settings = make_settings(
        memory,
        policy,
        servers=servers,
        listen=listen,
        silence=silence,
        spill=spill,
        spill_limit=spill_limit,
        gpu_memory=gpu_memory,
        plugins=plugins,
        kernels=kernels,
        threads=threads,
        directory=directory,
        trace=trace,
    )
    return Service(settings, log)


class Service:
    """A running service, from `serve`. `pid` is its server's, or that of their mpiexec."""

    def __init__(self, settings: Settings, log: PathLike | None = None) -> None:
        with ExitStack() as ending, ExitStack() as files:
            output = 2 if log is None else files.enter_context(paths.expanded(log).open("ab"))
            start = _start_single if settings.servers == 1 else _start_group
            self.address, self._process = start(settings, output, ending)
            self._finalizer = weakref.finalize(self, _end, ending.pop_all(), os.getpid())
        self.pid = self._process.pid

    def poll(self) -> int | None:
        """The exit status, or None while it runs."""
        return self._process.poll()

    def close(self) -> None:
        """Stop the service. Clients' views stay valid; their calls raise `ServiceUnavailable`."""
        self._finalizer()

    def __enter__(self) -> "Service":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<hetstage.Service at {self.address!r}, pid {self.pid}>"


def _start_single(
    settings: Settings, output: Output, ending: ExitStack
) -> tuple[str, "subprocess.Popen[bytes]"]:
    lifeline, theirs = socket.socketpair()
    _lifelines.add(lifeline)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", "hetstage.service._single_main", str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=SERVER_ENVIRONMENT | dict(os.environ),
            pass_fds=[theirs.fileno()],
            cwd=WORKING_FOLDER,
        )
    ending.callback(_reap, process)
    ending.callback(lifeline.close)
    try:
        lifeline.sendall(settings.to_json())
        with lifeline.makefile("rb") as replies:
            line = replies.readline()
    except ConnectionError:
        line = b""
    reply = json.loads(line) if line else {"problem": f"it exited with status {process.wait()}."}
    if "problem" in reply:
        raise ServiceUnavailable(f"the service did not start: {reply['problem']}")
    return settings.directory if settings.listen else reply["endpoint"], process


def _start_group(
    settings: Settings, output: Output, ending: ExitStack
) -> tuple[str, "subprocess.Popen[bytes]"]:
    group = GroupOwner(settings)
    ending.callback(group.clean_up)
    try:
        mpiexec = find_mpi.choose_mpiexec(Program(group.argv, WORKING_FOLDER, {}, sys.executable))
    except WorkflowError as error:
        raise ServiceUnavailable(f"a service of {settings.servers} servers: {error}") from None
    scratch = (
        ending.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        if mpiexec.family == OPEN_MPI
        else None
    )
    process = subprocess.Popen(
        [*mpiexec.command(settings.servers * settings.movers, []), *group.argv],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env=SERVER_ENVIRONMENT
        | base_environment()
        | (dict.fromkeys(find_mpi.SCRATCH_VARIABLES, scratch) if scratch else {}),
        cwd=WORKING_FOLDER,
        start_new_session=True,  # Ctrl-C is for this process alone.
    )
    ending.callback(_reap, process)
    ending.callback(group.release)
    try:
        while not group.try_connect():
            if process.poll() is not None:
                raise group.start_failure(f"its mpiexec exited with status {process.returncode}.")
            time.sleep(_POLL_SECONDS)
    except BaseException:
        process.terminate()
        raise
    return group.address, process


def _reap(process: "subprocess.Popen[bytes]") -> None:
    # mpiexec ends its ranks on SIGTERM, but not on SIGKILL.
    for insist in (process.terminate, process.kill):
        try:
            process.wait(_STOP_SECONDS)
            return
        except subprocess.TimeoutExpired:
            insist()
    process.wait()


def _end(ending: ExitStack, owner: int) -> None:
    if os.getpid() == owner:
        ending.close()
