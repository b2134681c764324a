"""A run's staging servers: one process on this host, or else a guarded MPI job."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from hetstage.errors import ServiceUnavailable, WorkflowError
from hetstage.programs.program import Program
from hetstage.service import Service
from hetstage.service._settings import SERVER_ENVIRONMENT, Settings, make_settings
from hetstage.service.group import WORKING_FOLDER, GroupOwner
from hetstage.workflow.launch.guard_orders import JobLaunch
from hetstage.workflow.launch.logs import TaskLog
from hetstage.workflow.launch.processes import Event, JobEnded, Processes, describe_status
from hetstage.workflow.plan.allocation import is_here
from hetstage.workflow.plan.movers import mover_count, mover_hosts
from hetstage.workflow.plan.mpi_launcher import MpiLauncher
from hetstage.workflow.plan.placement import Placement
from hetstage.workflow.plan.planner import group_launcher
from hetstage.workflow.plan.run_folder import RunFolder
from hetstage.workflow.spec.schema import Staging
from hetstage.workflow.spec.values import SERVER_JOB

_START_SECONDS = 600
_END_SECONDS = 5
_POLL_SECONDS = 0.01


class SingleServer:
    def __init__(self, settings: Settings, folder: RunFolder) -> None:
        self._service = Service(settings, folder.log(SERVER_JOB))
        self.address = self._service.address

    def explain(self, error: ServiceUnavailable) -> str:
        """Completes the sentence "the staging server ..."."""
        deadline = time.monotonic() + 1  # Its sockets close a moment before it can be waited for.
        while (status := self._service.poll()) is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return "stopped answering" if status is None else describe_status(status)

    def kill(self) -> None:
        """Kills the server, which also fails the calls that wait for it."""
        if self._service.poll() is None:
            os.kill(self._service.pid, signal.SIGKILL)

    def close(self) -> None:
        self._service.close()


class ServerGroup:
    def __init__(self, settings: Settings, hosts: list[str], processes: Processes) -> None:
        self._group = GroupOwner(settings)
        self.address = self._group.address
        self._hosts = hosts  # By rank.
        self._movers = settings.movers
        self._processes = processes
        self._has_failed = False

    def start(self, launcher: MpiLauncher, folder: RunFolder) -> None:
        """Returns when the servers are up."""
        program = Program(self._group.argv, WORKING_FOLDER, {})
        log = TaskLog(folder.log(SERVER_JOB), len(self._hosts), None, launcher.name)
        env = {name: os.environ.get(name, value) for name, value in SERVER_ENVIRONMENT.items()}
        self._processes.start(SERVER_JOB, JobLaunch(program, self._hosts, launcher, env, log))
        self._has_failed = True  # Until they are up, nothing but a signal ends them.
        deadline = self._processes.clock + _START_SECONDS
        while not self._group.try_connect():
            if self._processes.clock > deadline:
                raise self._group.start_failure(
                    f"the staging servers were not up after {_START_SECONDS} s. Check that an MPI "
                    f"job works across their hosts, and see {log.path}"
                )
            for event in self._processes.events(_POLL_SECONDS):
                if text := self.failure(event):
                    # Give the first server time to record the cause.
                    self._processes.await_end(SERVER_JOB, 1)
                    output = [f"  | {line}" for line in log.tail()]
                    lines = [f"the staging server {text}.", *output, f"Its log: {log.path}"]
                    raise self._group.start_failure("\n".join(lines))
        self._has_failed = False

    def failure(self, event: Event) -> str | None:
        """If the event is a failure, completes the sentence "the staging server ..."."""
        if isinstance(event, JobEnded):
            return f"job {event.failure.text if event.failure else 'ended early'}"
        if not event.failure:
            return None
        if event.failure.rank is None:
            return f"job {event.failure.text}"
        server, mover = divmod(event.failure.rank, self._movers)
        which = f"has lost its mover {mover}, which " if mover else ""
        return f"{server} on {self._hosts[event.failure.rank]} {which}{event.failure.text}"

    def explain(self, error: ServiceUnavailable) -> str:
        self._has_failed = True
        _, is_named, rest = str(error).partition("staging server ")
        return rest.partition(" The staged data")[0] if is_named else f"group has failed: {error}"

    def close(self) -> None:
        try:
            self._group.release()
            if not self._has_failed:
                self._processes.await_end(SERVER_JOB, _END_SECONDS)
            self._processes.stop(SERVER_JOB)
            self._processes.await_end(SERVER_JOB, 3 * _END_SECONDS)
        finally:
            self._group.clean_up()


@contextmanager
def serving(
    staging: Staging, placement: Placement, folder: RunFolder, processes: Processes
) -> Iterator[SingleServer | ServerGroup]:
    settings, launcher = _settings(staging, placement, folder), group_launcher(staging, placement)
    if launcher is None:
        with closing(SingleServer(settings, folder)) as server:
            yield server
    else:
        with closing(ServerGroup(settings, mover_hosts(staging, placement), processes)) as group:
            group.start(launcher, folder)
            yield group


def server_options(staging: Staging, placement: Placement) -> dict[str, Any]:
    """The arguments of `make_settings` that a workflow decides, whoever starts its servers."""
    # Servers on several hosts find their own addresses; on one, they would stay on loopback.
    has_other_hosts = not all(is_here(host.name) for host in placement.allocation.hosts)
    return staging.model_dump(exclude={"service", "servers", "movers", "nodes", "hosts"}) | {
        "stores": placement.stores,
        "listen": "0.0.0.0" if has_other_hosts and len(set(placement.servers)) == 1 else None,
    }


def _settings(staging: Staging, placement: Placement, folder: RunFolder) -> Settings:
    options, servers = server_options(staging, placement), len(placement.servers)
    try:
        return make_settings(
            **options,
            servers=servers,
            movers=mover_count(staging, placement),
            directory=folder.path,
            trace=folder.trace,
        )
    except ValueError as error:
        raise WorkflowError(f"staging: {error}") from None
