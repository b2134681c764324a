"""Starts and stops jobs through their guards, and turns what the guards say into events."""

import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from hetstage.errors import WorkflowError
from hetstage.programs import find_mpi as mpi
from hetstage.workflow.launch import guard_link
from hetstage.workflow.launch.guard_orders import (
    JobLaunch,
    guard_command,
    rank_instructions,
    rank_of,
)
from hetstage.workflow.launch.guard_server import CLOSED, SILENT, Connection, GuardServer
from hetstage.workflow.plan.supervisor import Failure

_SECONDARY_ERRORS = ("PeerFailed:", "ServiceUnavailable:", "ServerFailed:")
_CLOSE_SECONDS = 15
#: How long the ranks' guards may outlive mpiexec's. They allow 2 s after SIGTERM.
_STRAGGLER_SECONDS = 3
#: Added to twice the guards' timeout, for ssh or Slurm to start all ranks of a job.
_START_SECONDS = 15


@dataclass(frozen=True)
class RankEnded:
    job: str
    rank: int
    failure: Failure | None
    #: Its program died of a signal that no guard sent.
    was_killed: bool = False


@dataclass(frozen=True)
class JobEnded:
    job: str
    failure: Failure | None


Event = RankEnded | JobEnded


@dataclass(eq=False)
class _Guard:
    """One guard. `rank` is `None` for that of mpiexec or srun."""

    connection: Connection
    job: "_RunningJob"
    rank: int | None
    has_result: bool = False
    #: The process id of its program.
    pid: int | None = None


@dataclass
class _RunningJob:
    name: str
    launch: JobLaunch
    #: The outermost guard, which outlives all else of the job on this host.
    process: subprocess.Popen[bytes]
    #: The deadline for all its ranks to connect, if they start through ssh or Slurm.
    start_by: float | None
    #: The deadline for ranks that outlive `process`.
    end_by: float | None = None
    guards: set[_Guard] = field(default_factory=set)
    ranks_seen: set[int] = field(default_factory=set)
    is_stopping: bool = False
    failure: Failure | None = None
    #: A cause found in MPI's output. It explains a failure, but never counts as one.
    diagnosis: Failure | None = None

    def explained(self, failure: Failure | None) -> Failure | None:
        return failure if not failure or failure.is_root else self.diagnosis or failure


def describe_status(status: int) -> str:
    """An exit status in words. It is negative for a signal, as in `subprocess`."""
    if status >= 0:
        return f"exited with status {status}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"was killed by signal {-status}"


class Processes:
    def __init__(self, guard_server: GuardServer) -> None:
        self._guard_server = guard_server
        self._jobs: dict[str, _RunningJob] = {}
        self._guards: dict[Connection, _Guard] = {}
        self._terminals: list[Connection] = []
        #: How many programs have started so far.
        self.starts = 0

    @property
    def clock(self) -> float:
        """Advances in `events`, and not while the launcher is suspended."""
        return self._guard_server.clock

    def start(self, name: str, launch: JobLaunch) -> None:
        """Raises `WorkflowError` or `OSError`."""
        launches = [launch, *(job.launch for job in self._jobs.values())]
        # Beside its ranks, a job has its mpiexec and its log.
        self._guard_server.check_descriptors(sum(len(each.hosts) + 2 for each in launches))
        role = guard_link.MPIEXEC if launch.launcher.argv else guard_link.ALONE
        process = subprocess.Popen(
            guard_command(self._guard_server.local_address, name, role),
            env=launch.launcher.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the launcher alone.
        )
        may_stall = launch.launcher.is_srun or not launch.is_local
        start_by = self.clock + self._start_seconds if may_stall else None
        self._jobs[name] = _RunningJob(name, launch, process, start_by)

    def stop(self, name: str) -> None:
        if (job := self._jobs.get(name)) is None:
            return
        job.is_stopping = True
        for guard in job.guards:
            with suppress(OSError):
                guard.connection.link.socket.shutdown(socket.SHUT_WR)

    def send_signal(self, number: int) -> None:
        """Sends it to every running rank of the user's tasks."""
        for guard in self._guards.values():
            if guard.rank is not None and guard.job.launch.is_user_task:
                guard.connection.link.send(guard_link.SIGNAL, {"number": number})

    def pids(self, name: str) -> dict[int, int]:
        """The process ids of a job's running ranks, by rank."""
        guards = self._jobs[name].guards if name in self._jobs else ()
        return dict(sorted((p.rank, p.pid) for p in guards if p.rank is not None and p.pid))

    def take_terminals(self) -> list[Connection]:
        """The connections of `hetstage attach` that have come since the last call."""
        connections, self._terminals = self._terminals, []
        return connections

    def disconnect(self, connection: Connection) -> None:
        self._guard_server.disconnect(connection)

    def events(self, seconds: float) -> Iterator[Event]:
        """Waits for up to `seconds` for something to happen."""
        is_exiting = any(job.ranks_seen and not job.guards for job in self._jobs.values())
        now = self.clock
        for connection, kind, body in self._guard_server.receive(0.001 if is_exiting else seconds):
            if guard := self._guards.get(connection):
                yield from self._on_message(guard, kind, body)
            elif connection.hello.get("role") == guard_link.TERMINAL:
                self._terminals += [connection] if kind == guard_link.HELLO else []
            elif not (
                connection.hello
                and connection.is_open
                and self._admit(connection, connection.hello)
            ):
                self._guard_server.disconnect(connection)
        for job in list(self._jobs.values()):
            if job.start_by and job.start_by < now:
                self._check_start(job)
            if (status := job.process.poll()) is None:
                continue
            job.end_by = job.end_by or self.clock + _STRAGGLER_SECONDS
            for guard in list(job.guards) if job.end_by < now else []:
                yield from self._on_disconnect(guard, "silence")
            if not job.guards:
                del self._jobs[job.name]
                lost = Failure(f"lost its guard process, which {describe_status(status)}")
                yield JobEnded(
                    job.name, job.explained(job.failure or (lost if status < 0 else None))
                )

    def await_end(self, name: str, seconds: float) -> None:
        """Waits for one job to end, and drops all events meanwhile."""
        deadline = time.monotonic() + seconds
        while name in self._jobs and time.monotonic() < deadline:
            list(self.events(0.1))

    def close(self) -> None:
        """Ends whatever still runs."""
        self._guard_server.close()
        for job in self._jobs.values():
            with suppress(subprocess.TimeoutExpired):
                job.process.wait(_CLOSE_SECONDS)

    @property
    def _start_seconds(self) -> float:
        return 2 * self._guard_server.timeout_seconds + _START_SECONDS

    def _check_start(self, job: _RunningJob) -> None:
        job.start_by = None
        absent = [host for n, host in enumerate(job.launch.hosts) if n not in job.ranks_seen]
        if absent and not job.is_stopping:
            hosts = ", ".join(list(dict.fromkeys(absent))[:8])
            cause = f"{job.launch.launcher.name} had not started its ranks on {hosts}"
            self._fail_start(job, f"after {self._start_seconds:g} s, {cause}")

    def _fail_start(self, job: _RunningJob, cause: str) -> None:
        job.failure = Failure(f"could not be started: {cause}")
        for guard in job.guards:
            guard.has_result = True  # Suppress "was stopped", which would hide the cause.
        self.stop(job.name)

    def _on_message(self, guard: _Guard, kind: int, body: bytes) -> Iterator[Event]:
        if kind == guard_link.RESULT:
            yield from self._on_result(guard, guard_link.decode(body))
        elif kind == guard_link.STARTED:
            guard.pid = int(guard_link.decode(body)["pid"])
            self.starts += 1
            if (terminal := guard.job.launch.terminal) and terminal.rank == guard.rank:
                terminal.connection.link.send(guard_link.STARTED)
        elif kind == guard_link.OUTPUT:
            self._on_output(guard.job, guard.rank, body)
        elif kind in (CLOSED, SILENT):
            yield from self._on_disconnect(guard, "signal" if kind == CLOSED else "silence")

    def _on_output(self, job: _RunningJob, rank: int | None, data: bytes) -> None:
        if job.is_stopping and rank is None:
            return  # mpiexec only complains that we have stopped its ranks.
        job.launch.log.write(rank, data)
        if not job.diagnosis and (found := mpi.diagnose(data)):
            job.diagnosis = Failure(*found)

    def _admit(self, connection: Connection, hello: dict[str, str]) -> bool:
        job = self._jobs.get(bytes.fromhex(hello["job"]).decode())
        if job is None or job.is_stopping:
            return False
        role, launch, rank = hello["role"], job.launch, None
        ranks = len(launch.hosts)
        needs_scratch = role != guard_link.RANK and not launch.launcher.is_srun
        instructions: dict[str, object] = {
            "cwd": launch.program.cwd,
            "ranks": ranks,
            "scratch": list(mpi.SCRATCH_VARIABLES) if needs_scratch else [],
        }
        if role == guard_link.MPIEXEC:
            server = self._guard_server
            address = server.local_address if launch.is_local else server.remote_address
            instructions["arg"] = [
                *launch.launcher.argv,
                *guard_command(address, job.name, guard_link.RANK),
            ]
        else:
            rank = rank_of(hello)
            if rank is None or rank >= ranks or rank in job.ranks_seen:
                cause = f"{launch.launcher.argv[0]} did not give it ranks 0 to {ranks - 1}"
                remedy = f"check `launcher_args` and {mpi.OVERRIDE}"
                self._fail_start(job, f"{cause}; {remedy}")
                return False
            try:
                instructions |= rank_instructions(launch, rank, hello)
            except WorkflowError as error:
                self._fail_start(job, str(error))
                return False
            job.ranks_seen.add(rank)
        guard = self._guards[connection] = _Guard(connection, job, rank)
        job.guards.add(guard)
        self._guard_server.send_instructions(connection, instructions)
        return True

    def _on_result(self, guard: _Guard, result: dict[str, str]) -> Iterator[Event]:
        if guard.has_result:
            return
        guard.has_result = True
        job, launcher = guard.job, guard.job.launch.launcher.name
        failure = _failure(result, guard.rank, launcher)
        if guard.rank is not None:
            was_killed = int(result.get("status", 0)) < 0
            yield RankEnded(job.name, guard.rank, job.explained(failure), was_killed)
        elif failure and not job.failure:
            job.failure = Failure(f"failed: its {launcher} {failure.text}")

    def _on_disconnect(self, guard: _Guard, ended_by: str) -> Iterator[Event]:
        self._guard_server.disconnect(guard.connection)
        del self._guards[guard.connection]
        guard.job.launch.log.finish(guard.rank)
        guard.job.guards.remove(guard)
        yield from self._on_result(guard, {"ended_by": ended_by})


def _failure(result: dict[str, str], rank: int | None, launcher: str) -> Failure | None:
    match result:
        case {"status": "0"}:
            return None
        case {"exception": exception} if exception:
            return Failure(
                f"raised {exception}", rank, is_echo=exception.startswith(_SECONDARY_ERRORS)
            )
        case {"status": status}:
            return Failure(describe_status(int(status)), rank)
        case {"abort": code}:
            return Failure(f"aborted the MPI job with code {code}", rank)
        case {"alone_in": library}:
            return Failure(
                f"is in an MPI world of one rank: there is a mismatch between its {launcher} and "
                f"{library}. Use one MPI for all that it loads, and set {mpi.OVERRIDE} to that "
                "one's mpiexec",
                rank,
                is_root=True,
            )
        case {"lost": pid}:
            cause = f"its MPI program (process {pid}) has failed or not finished"
            return Failure(f"exited with status 0, but {cause}", rank)
        case {"error": error}:
            return Failure(f"could not be started: {error}", rank)
        case {"ended_by": "mpiexec"}:
            return Failure(f"was ended by {launcher}, as after MPI_Abort or a missing MPI_Finalize")
        case {"ended_by": "silence"}:
            return Failure("has gone silent: its host is down or stalled, or the link is cut", rank)
        case {"ended_by": "launcher"}:
            return Failure("was stopped", rank)
    return Failure("was ended by a signal to its guard process", rank)
