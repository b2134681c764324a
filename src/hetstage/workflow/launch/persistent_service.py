"""Starts the servers of a persistent service, for `hetstage serve` and for a run."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hetstage.base import paths
from hetstage.base.wait_notice import Notice
from hetstage.errors import ServiceUnavailable, WorkflowError
from hetstage.programs.program import Program
from hetstage.service import admin
from hetstage.service._settings import SERVER_ENVIRONMENT, settle
from hetstage.service.group import WORKING_FOLDER
from hetstage.service.service_folder import Home, read_record
from hetstage.service.start_options import DEFAULT_PATIENCE_SECONDS, Launch
from hetstage.workflow.plan.allocation import Allocation, whole_allocation
from hetstage.workflow.plan.mpi_launcher import Request, choose_starter
from hetstage.workflow.spec.values import SERVER_NAME

_POLL_SECONDS = 0.01
_LAST_MOMENTS_SECONDS = 3


@dataclass(frozen=True)
class Order:
    """What is asked for. A dead service's own hosts and options fill in what is not."""

    options: dict[str, Any] = field(default_factory=dict)
    hosts: Sequence[str] | None = None  # Of each server.
    allocation: Allocation | None = None
    restore: Path | None = None
    salvage: bool = False
    from_saved: bool = False


@dataclass(frozen=True)
class Command:
    launch: Launch
    starter: list[str]
    environment: dict[str, str]


def prepare(home: Home, order: Order, is_launched: bool = False) -> Command:
    """With `is_launched`, this process is a rank of the servers' job already."""
    restore = paths.real(order.restore) if order.restore else None
    if restore and not (restore / "manifest").is_file():
        remedy = "Name the folder that `hetstage backup --to` has written."
        raise WorkflowError(f"there is no backup in {restore}. {remedy}")
    home.prepare()
    if not is_launched and stays_live(home):
        raise ServiceUnavailable(f"a service is running in {home.path}. Use it, or stop it first.")
    earlier = {} if order.from_saved else home.running() or {}
    hosts = order.hosts or earlier.get("hosts") or [socket.gethostname()]
    options = {"patience": DEFAULT_PATIENCE_SECONDS} | earlier.get("options", {}) | order.options
    try:
        settle(**{k: v for k, v in options.items() if k != "patience"}, directory=home.path)
    except ValueError as error:
        raise WorkflowError(str(error)) from None
    launch = Launch(len(hosts), options, str(restore or ""), order.salvage, order.from_saved)
    if is_launched:
        return Command(launch, [], SERVER_ENVIRONMENT | dict(os.environ))
    allocation = order.allocation or whole_allocation()
    python = Program([sys.executable], WORKING_FOLDER, {}, sys.executable)
    starter = choose_starter(Request(SERVER_NAME, hosts), python, allocation)
    forwarded = [f"{name}={value}" for name, value in starter.forwarded.items() if _is_needed(name)]
    argv = [*starter.argv, *(["env", *forwarded] if forwarded else [])]
    return Command(launch, argv, SERVER_ENVIRONMENT | dict(starter.environment))


def spawn(home: Home, command: Command, output: Any = None) -> "subprocess.Popen[bytes]":
    """In a session of its own, so that no signal for this process' terminal reaches it."""
    return subprocess.Popen(
        [*command.starter, *command.launch.argv(home)],
        env=command.environment,
        cwd=WORKING_FOLDER,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def start_detached(home: Home, order: Order) -> str:
    """Returns when the service is ready, with what it has warned of."""
    command = prepare(home, order)
    with home.log.open("ab") as log:
        began, process = log.tell(), spawn(home, command, log)
    threading.Thread(target=process.wait, daemon=True).start()

    def output() -> str:
        with home.log.open("rb") as log:
            log.seek(began)
            lines = log.read().decode(errors="replace").splitlines()
        return "\n".join(line for line in lines if not line.startswith("Serving at"))

    notice = Notice(f"Waiting for the service in {home.path} to start. Its log is {home.log}")
    while process.returncode is None:
        notice.give_if_due()
        with suppress(FileNotFoundError, ServiceUnavailable):
            if read_record(home.marker)["launch"] == command.launch.id:
                admin.Session(home).close()
                return output()
        time.sleep(_POLL_SECONDS)
    raise ServiceUnavailable(output() or f"the service exited with status {process.returncode}.")


def _is_needed(variable: str) -> bool:
    """On the other hosts. Any user can read a command line, so the rest is not passed."""
    return variable.startswith(("HETSTAGE_", "MPI4PY_", "PYTHON")) or variable.endswith("PATH")


def stays_live(home: Home) -> bool:
    """The first server of a group outlives another that has been killed, but does not answer."""
    deadline = time.monotonic() + _LAST_MOMENTS_SECONDS
    while home.state() == "live":
        if time.monotonic() > deadline or admin.answers(home):
            return True
    return False
