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
from hetstage.base.wait_notice import WaitNotice
from hetstage.errors import ServiceUnavailable, WorkflowError
from hetstage.programs.program import Program
from hetstage.service import admin
from hetstage.service._settings import SERVER_ENVIRONMENT, make_settings
from hetstage.service.group import WORKING_FOLDER
from hetstage.service.service_folder import ServiceFolder, read_record
from hetstage.service.start_options import DEFAULT_PATIENCE_SECONDS, StartOptions
from hetstage.workflow.plan.allocation import Allocation, whole_allocation
from hetstage.workflow.plan.mpi_launcher import JobRequest, choose_launcher
from hetstage.workflow.spec.values import SERVER_JOB

_POLL_SECONDS = 0.01
_EXIT_SECONDS = 3


@dataclass(frozen=True)
class StartRequest:
    """The options for a start. Those that are not given are taken from the dead service, if any."""

    options: dict[str, Any] = field(default_factory=dict)
    hosts: Sequence[str] | None = None  # The host of each server.
    allocation: Allocation | None = None
    restore: Path | None = None
    salvage: bool = False
    from_saved: bool = False


@dataclass(frozen=True)
class StartCommand:
    launch: StartOptions
    launcher: list[str]
    environment: dict[str, str]


def prepare(
    service: ServiceFolder, request: StartRequest, is_launched: bool = False
) -> StartCommand:
    """With `is_launched`, this process is a rank of the servers' job already."""
    restore = paths.real(request.restore) if request.restore else None
    if restore and not (restore / "manifest").is_file():
        remedy = "Name the folder that `hetstage backup --to` has written."
        raise WorkflowError(f"there is no backup in {restore}. {remedy}")
    service.prepare()
    if not is_launched and stays_live(service):
        raise ServiceUnavailable(
            f"a service is running in {service.path}. Use it, or stop it first."
        )
    earlier = {} if request.from_saved else service.running() or {}
    hosts = request.hosts or earlier.get("hosts") or [socket.gethostname()]
    options = {"patience": DEFAULT_PATIENCE_SECONDS} | earlier.get("options", {}) | request.options
    try:
        make_settings(
            **{k: v for k, v in options.items() if k != "patience"}, directory=service.path
        )
    except ValueError as error:
        raise WorkflowError(str(error)) from None
    launch = StartOptions(
        len(hosts), options, str(restore or ""), request.salvage, request.from_saved
    )
    if is_launched:
        return StartCommand(launch, [], SERVER_ENVIRONMENT | dict(os.environ))
    allocation = request.allocation or whole_allocation()
    python = Program([sys.executable], WORKING_FOLDER, {}, sys.executable)
    launcher = choose_launcher(JobRequest(SERVER_JOB, hosts), python, allocation)
    forwarded = [
        f"{name}={value}" for name, value in launcher.forwarded.items() if _is_needed(name)
    ]
    argv = [*launcher.argv, *(["env", *forwarded] if forwarded else [])]
    return StartCommand(launch, argv, SERVER_ENVIRONMENT | dict(launcher.environment))


def spawn(
    service: ServiceFolder, command: StartCommand, output: Any = None
) -> "subprocess.Popen[bytes]":
    """In a session of its own, so that no signal for this process' terminal reaches it."""
    return subprocess.Popen(
        [*command.launcher, *command.launch.argv(service)],
        env=command.environment,
        cwd=WORKING_FOLDER,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def start_detached(service: ServiceFolder, request: StartRequest) -> str:
    """Starts the service and waits until it is ready. Returns its warnings."""
    command = prepare(service, request)
    with service.log.open("ab") as log:
        began, process = log.tell(), spawn(service, command, log)
    threading.Thread(target=process.wait, daemon=True).start()

    def output() -> str:
        with service.log.open("rb") as log:
            log.seek(began)
            lines = log.read().decode(errors="replace").splitlines()
        return "\n".join(line for line in lines if not line.startswith("Serving at"))

    notice = WaitNotice(
        f"Waiting for the service in {service.path} to start. Its log is {service.log}"
    )
    while process.returncode is None:
        notice.print_if_due()
        with suppress(FileNotFoundError, ServiceUnavailable):
            if read_record(service.marker)["launch"] == command.launch.id:
                admin.AdminClient(service).close()
                return output()
        time.sleep(_POLL_SECONDS)
    raise ServiceUnavailable(output() or f"the service exited with status {process.returncode}.")


def _is_needed(variable: str) -> bool:
    """Whether remote servers need it. Others are not passed, as any user can read command lines."""
    return variable.startswith(("HETSTAGE_", "MPI4PY_", "PYTHON")) or variable.endswith("PATH")


def stays_live(service: ServiceFolder) -> bool:
    """Whether the service is live, and not a group's first server that is about to exit."""
    deadline = time.monotonic() + _EXIT_SECONDS
    while service.state() == "live":
        if time.monotonic() > deadline or admin.is_answering(service):
            return True
    return False
