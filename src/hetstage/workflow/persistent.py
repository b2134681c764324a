"""Starts the servers of a persistent service, for `hetstage serve` and for a run."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hetstage import _engine
from hetstage._program import Program
from hetstage.errors import HetstageError, ServiceUnavailable, WorkflowError
from hetstage.service import admin
from hetstage.service._settings import settle
from hetstage.service.group import WORKING_FOLDER
from hetstage.service.home import Home, read_record, write_record
from hetstage.service.launch import DEFAULT_PATIENCE_SECONDS, Launch
from hetstage.workflow.allocation import Allocation, is_here
from hetstage.workflow.folder import RunFolder
from hetstage.workflow.placement import Placement
from hetstage.workflow.schema import Staging
from hetstage.workflow.starters import Request, choose_starter
from hetstage.workflow.values import SERVER_NAME

_POLL_SECONDS = 0.01
_WATCH_SECONDS = 0.2
_LAST_MOMENTS_SECONDS = 3
_MAX_REVIVALS = 3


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
    restore = order.restore.expanduser().resolve() if order.restore else None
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
    quiet = {"OPENBLAS_NUM_THREADS": "1"}
    if is_launched:
        return Command(launch, [], quiet | dict(os.environ))
    in_slurm = "SLURM_JOB_ID" in os.environ
    allocation = order.allocation or Allocation((), in_slurm, in_slurm)
    python = Program([sys.executable], WORKING_FOLDER, {}, sys.executable)
    starter = choose_starter(Request(SERVER_NAME, hosts), python, allocation)
    forwarded = [f"{name}={value}" for name, value in starter.forwarded.items() if _is_needed(name)]
    argv = [*starter.argv, *(["env", *forwarded] if forwarded else [])]
    return Command(launch, argv, quiet | dict(starter.environment))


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

    while process.returncode is None:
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


class Attachment:
    """A run's use of a persistent service, which is started again if it dies meanwhile."""

    def __init__(self, home: Home, folder: RunFolder, warn: Callable[[str], None]) -> None:
        self.address = str(folder.path)
        self._home, self._warn = home, warn
        self._again = Order()
        self._is_over = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def begin(self, order: Order) -> None:
        self._again = Order(allocation=order.allocation)
        self._ensure(order)
        self._watcher.start()

    def explain(self, error: ServiceUnavailable) -> str:
        """What follows "the staging server" in a report."""
        how = "was stopped" if self._home.state() == "stopped" else "has failed"
        return f"in {self._home.path} {how}; its log is {self._home.log}"

    def close(self) -> None:
        self._is_over.set()

    def _ensure(self, order: Order) -> None:
        if stays_live(self._home):
            return admin.Session(self._home).close()
        try:
            is_dead = self._home.state() == "dead"
            if warning := start_detached(self._home, self._again if is_dead else order):
                self._warn(warning)
        except ServiceUnavailable:
            if self._home.state() != "live":  # Unless another run was quicker.
                raise
            admin.Session(self._home).close()

    def _watch(self) -> None:
        revivals = 0
        while revivals < _MAX_REVIVALS and not self._is_over.wait(_WATCH_SECONDS):
            try:
                if self._home.state() == "dead":
                    revivals += 1
                    self._warn(f"the service in {self._home.path} has died, and is started again.")
                    self._ensure(self._again)
            except (HetstageError, OSError) as error:
                self._warn(str(error))
                return


def _check_history(home: Home, folder: RunFolder, run_id: str) -> None:
    """A run is resumed only on a service that has all that it has done."""
    note, own = folder.logs / ".service", {"run": run_id, "history": home.history()}
    known = read_record(note) if note.exists() else own
    if known["run"] == run_id and known["history"] != own["history"]:
        raise WorkflowError(
            f"the service in {home.path} has lost data since this run began, as by a reboot. "
            "Run the workflow anew."
        )
    write_record(note, own)


@contextmanager
def attached(
    staging: Staging,
    placement: Placement,
    folder: RunFolder,
    run_id: str,
    warn: Callable[[str], None],
) -> Iterator[Attachment]:
    """`warn` may be called from another thread."""
    home = Home(str(staging.service))
    if home.path == folder.path:
        raise WorkflowError("`staging.service` is the run's own folder. Give it another.")
    has_other_hosts = not all(is_here(host.name) for host in placement.allocation.hosts)
    options = {
        "memory": staging.memory,
        "policy": staging.policy,
        "stores": placement.stores,
        "topology": staging.topology,
        "listen": "0.0.0.0" if has_other_hosts and len(set(placement.servers)) == 1 else None,
        "interface": staging.interface,
        "silence": staging.silence,
        "spill": staging.spill if isinstance(staging.spill, bool) else str(staging.spill),
        "spill_limit": staging.spill_limit,
        "plugins": list(map(str, staging.plugins)),
        "kernels": staging.kernels,
        "threads": staging.threads,
    }
    attachment = Attachment(home, folder, warn)
    attachment.begin(Order(options, placement.servers, placement.allocation))
    try:
        actual = read_record(home.marker)["options"]
        if unheeded := [
            k for k in options if k in staging.model_fields_set and options[k] != actual.get(k)
        ]:
            keys = ", ".join(unheeded)
            warn(f"the service was running already, and does not take this run's {keys}.")
        _check_history(home, folder, run_id)
        _engine.link(bytes(folder.path), bytes(home.path), run_id)
        yield attachment
    finally:
        attachment.close()
