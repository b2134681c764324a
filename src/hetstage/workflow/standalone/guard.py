"""Runs one rank, or one mpiexec or srun, for the launcher, and sees to it that nothing outlives it.

Usage: python -I -S guard.py ADDRESS JOB ROLE

The guard connects to the launcher, says `HELLO`, and receives an `ORDER`. It sends its program's
`OUTPUT` and one `RESULT`. When the launcher's side of the connection closes, to stop the job or
because the launcher is dead, the guard ends every process below it and removes what MPI left.

ADDRESS is `@` and the name of an abstract socket, or else a private file that says how to reach the
launcher over TCP. There the guard sends a heartbeat: the launcher misses it if this host falls
silent, and the guard ends the connection if the launcher's host does not acknowledge it.
"""

import ctypes
import fcntl
import json
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any

# Roles: a rank below mpiexec, a task's only rank with no mpiexec, or mpiexec itself.
RANK, ALONE, MPIEXEC = "rank", "alone", "mpiexec"
HELLO, ORDER, OUTPUT, RESULT, HEARTBEAT = range(5)
CONTACT_VERSION = 1

#: From SIGTERM to SIGKILL.
TERM_SECONDS = 2.0

_HEADER = struct.Struct("!BI")
# Of struct tcp_info: tcpi_probes, tcpi_last_data_sent and tcpi_last_ack_recv.
_TCP_INFO = struct.Struct("3xB40xI8xI")
_BEATS_OF_PATIENCE = 8
_CHUNK_BYTES = 16 * os.sysconf("SC_PAGE_SIZE")  # What a pipe holds.
_RANK_VARIABLES = (
    "PMI_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_ID",
    "PALS_RANKID",
    "SLURM_PROCID",
)
_MPI_SEGMENTS = ("mpich_shm_", "mpich_vci_", "vader_segment.", "sm_segment.", "ucx_shm_posix_")
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class Link:
    """Framed messages between a guard and the launcher."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._received = b""

    @property
    def waiting_bytes(self) -> int:
        """Of a message that is not complete."""
        return len(self._received)

    def is_own_user(self) -> bool:
        credentials = struct.Struct("iII")
        peer = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
        return bool(credentials.unpack(peer)[1] == os.geteuid())

    def send(self, kind: int, payload: bytes | dict[str, Any]) -> None:
        """A peer that has gone is noticed by `receive`."""
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        with suppress(OSError):
            self.socket.sendall(_HEADER.pack(kind, len(body)) + body, socket.MSG_NOSIGNAL)

    def receive(self) -> list[tuple[int, bytes]] | None:
        """The messages that one read completes, or `None` at the end of the stream."""
        try:
            chunk = self.socket.recv(4 * _CHUNK_BYTES)
        except OSError:
            return None
        self._received += chunk
        messages = []
        while len(self._received) >= _HEADER.size:
            kind, size = _HEADER.unpack_from(self._received)
            if len(self._received) < (end := _HEADER.size + size):
                break
            messages.append((kind, self._received[_HEADER.size : end]))
            self._received = self._received[end:]
        return messages if chunk else None


def _end_when_cut(connection: socket.socket, beat_seconds: float) -> None:
    """Shuts the connection down when the other host has stopped answering, even during a send.

    TCP_USER_TIMEOUT would also do so when that host answers that its launcher is not reading.
    """
    missed_beats = 0

    def check(*_: object) -> None:
        nonlocal missed_beats
        with suppress(OSError):
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            probes, sent_ms_ago, answered_ms_ago = _TCP_INFO.unpack(info)
            is_owed = probes > 1 or sent_ms_ago < answered_ms_ago
            is_late = is_owed and answered_ms_ago > 1000 * beat_seconds
            missed_beats = missed_beats + 1 if is_late else 0
            if missed_beats >= _BEATS_OF_PATIENCE - 1:
                connection.shutdown(socket.SHUT_RDWR)

    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)
    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, beat_seconds, beat_seconds)


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _descendants() -> Iterator[int]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            parent = int(stat.read().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(pid))
    pending = children.pop(os.getpid(), [])
    while pending:
        yield (found := pending.pop())
        pending += children.pop(found, [])


def _mpi_segments() -> set[str]:
    with suppress(OSError):
        return {f"/dev/shm/{n}" for n in os.listdir("/dev/shm") if n.startswith(_MPI_SEGMENTS)}
    return set()


def _remove_abandoned_segments(older: set[str]) -> None:
    """Removes what MPI unlinks only in MPI_Finalize.

    The kernel grants a write lease only if no process has the file open or mapped, so the segments
    of live jobs stay.
    """
    for path in _mpi_segments() - older:
        with suppress(OSError):
            if (stat := os.lstat(path)).st_uid == os.geteuid() and stat.st_size:
                with open(path, "rb") as segment:
                    fcntl.fcntl(segment, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                    os.unlink(path)


def _own_gpus(indices: list[int] | None) -> dict[str, str]:
    """Of those that srun shows all the ranks on this host."""
    names = ["CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"]
    if names[0] not in os.environ:  # HIP applies that on top of this.
        names.append("ROCR_VISIBLE_DEVICES")
    own = {}
    for name in filter(os.environ.get, names) if indices else ():
        if max(indices or [0]) >= len(shown := os.environ[name].split(",")):
            raise OSError(f"Slurm shows it {len(shown)} GPUs, too few")
        own[name] = ",".join(shown[index] for index in indices or [])
    return own


def _leave_stand_in() -> int:
    """Forks, and returns in the child a descriptor that reaches its end when the parent dies.

    mpiexec ends a job with SIGKILL, after which a guard could not clean up. So the process that
    mpiexec knows only waits for the guard, which goes on in a session of its own.
    """
    watched, held = os.pipe()
    if guard := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(guard, 0)[1]) & 255)
    os.close(held)
    os.setsid()
    return watched


class Guard:
    def __init__(self, link: Link, role: str, stand_in: int | None, beat_seconds: float) -> None:
        self._link = link
        self._role = role
        self._beat_seconds = beat_seconds
        self._next_beat = 0.0
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[bytes], None]] = {}
        self._program: subprocess.Popen[bytes] | None = None
        self._has_children = False
        self._status: int | None = None
        self._has_reported = False
        #: Who asked for the end, once one has: "launcher", "mpiexec" or "signal".
        self._ended_by: str | None = None

        signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGIO):
            signal.signal(number, lambda *_: None)
        self._watch(signals, self._on_signals)
        self._watch(link.socket.fileno(), lambda _: self._end("launcher"))
        if beat_seconds:
            _end_when_cut(link.socket, beat_seconds)
        if stand_in is not None:
            self._watch(stand_in, lambda _: self._end("mpiexec"))

    def run(self, order: dict[str, Any]) -> int:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        with ExitStack() as cleanup:
            cleanup.callback(_remove_abandoned_segments, _mpi_segments())
            try:
                environ = os.environ | _own_gpus(order.get("gpu_indices")) | order["env"]
                if order["scratch_variables"]:
                    scratch = tempfile.mkdtemp(prefix="hetstage-")
                    cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
                    environ = dict.fromkeys(order["scratch_variables"], scratch) | environ
                cleanup.callback(self._end_descendants)
                self._start(order, environ)
            except OSError as error:
                self._status = 127
                self._report({"error": str(error)})
            else:
                self._follow()
        if self._role == RANK and self._status:
            # The launcher, not mpiexec, decides when the other ranks stop.
            self._wait(lambda: self._ended_by is not None)
        return 0 if self._status == 0 else 1

    def _start(self, order: dict[str, Any], environ: dict[str, str]) -> None:
        output, program_output = os.pipe()
        self._watch(output, lambda data: self._link.send(OUTPUT, data))
        given = [program_output]
        if "notice_variable" in order:
            notices, program_notices = os.pipe()
            self._watch(notices, self._on_notice)
            os.set_inheritable(program_notices, True)
            environ[order["notice_variable"]] = str(program_notices)
            given.append(program_notices)
        self._program = subprocess.Popen(
            order["argv"],
            cwd=order["cwd"],
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=program_output,
            stderr=program_output,
            close_fds=False,  # MPICH's ranks inherit their connection to mpiexec.
            start_new_session=True,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        self._has_children = True
        for descriptor in given:
            os.close(descriptor)

    def _follow(self) -> None:
        def has_exited() -> bool:
            return self._status is not None

        self._wait(lambda: has_exited() or self._ended_by is not None)
        if self._role == MPIEXEC:
            self._wait(has_exited, TERM_SECONDS + 1)  # Its ranks are being stopped too.
        if not has_exited():
            self._end_descendants()
            self._report({"ended_by": self._ended_by})
            return
        self._drain()
        self._report({"status": self._status})
        if self._role == MPIEXEC:  # The guards of its ranks end those, and say why.
            self._wait(lambda: not self._has_children, TERM_SECONDS + 1)

    def _end_descendants(self) -> None:
        # Below mpiexec are other guards, which need their own time.
        number, seconds = signal.SIGTERM, TERM_SECONDS + (self._role == MPIEXEC)
        if self._ended_by == "mpiexec":
            number = signal.SIGKILL  # MPICH's MPI_Abort returns, and counts on this.
        while self._has_children:
            for pid in _descendants():
                with suppress(OSError):
                    os.kill(pid, number)
            self._wait(lambda: not self._has_children, seconds)
            number, seconds = signal.SIGKILL, 0.1
        self._drain()

    def _report(self, result: dict[str, Any]) -> None:
        if not self._has_reported:
            self._has_reported = True
            self._link.send(RESULT, result)

    def _end(self, asker: str) -> None:
        self._ended_by = self._ended_by or asker

    def _on_notice(self, line: bytes) -> None:
        if line:
            status, _, exception = line.decode(errors="replace").strip().partition(" ")
            self._report({"status": int(status), "exception": exception})

    def _on_signals(self, numbers: bytes) -> None:
        if set(numbers) - {signal.SIGCHLD, signal.SIGIO, signal.SIGALRM}:
            self._end("signal")
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if self._program and child[0] == self._program.pid:
                    self._status = self._program.returncode = os.waitstatus_to_exitcode(child[1])
        except ChildProcessError:
            self._has_children = False

    def _watch(self, descriptor: int, handler: Callable[[bytes], None]) -> None:
        """`handler` gets what is read from `descriptor`, and at its end nothing."""
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, select.POLLIN)

    def _serve(self, seconds: float | None) -> None:
        if self._beat_seconds:
            if (now := time.monotonic()) >= self._next_beat:
                self._next_beat = now + self._beat_seconds
                self._link.send(HEARTBEAT, b"")
            until_beat = self._next_beat - now
            seconds = until_beat if seconds is None else min(seconds, until_beat)
        for descriptor, _ in self._poll.poll(None if seconds is None else seconds * 1000):
            data = b""
            with suppress(OSError):
                data = os.read(descriptor, _CHUNK_BYTES)
            if not data:
                self._poll.unregister(descriptor)
            self._handlers[descriptor](data)

    def _drain(self) -> None:
        """One read takes all that a pipe holds."""
        self._serve(0)

    def _wait(self, is_over: Callable[[], bool], seconds: float | None = None) -> None:
        start = time.monotonic()
        while not is_over():
            left = None if seconds is None else start + seconds - time.monotonic()
            if left is not None and left <= 0:
                return
            self._serve(left)


def _call(address: str) -> tuple[Link, dict[str, Any]]:
    """The link to the launcher, and what its file says, if it has one."""
    if address.startswith("@"):
        link = Link(socket.socket(socket.AF_UNIX))
        link.socket.connect("\0" + address[1:])
        if not link.is_own_user():
            raise PermissionError("its socket is another user's")
        return link, {}
    with open(address, "rb") as file:
        contact = json.load(file)
    if contact["version"] != CONTACT_VERSION:
        raise OSError("it is of another version of hetstage")
    patience = contact["patience_seconds"]
    connection = socket.create_connection((contact["host"], contact["port"]), patience)
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(patience * 1000))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # Until the heartbeat starts.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, min(int(patience), 60))
    return Link(connection), contact


def main(address: str, job: str, role: str) -> int:
    stand_in = _leave_stand_in() if role == RANK else None
    ranks = [int(os.environ[name]) for name in _RANK_VARIABLES if name in os.environ]
    try:
        link, contact = _call(address)
    except OSError as error:
        if role == RANK:
            remedy = "Every host must see the run's folder, and reach the launcher's host by TCP."
            cause = f"{socket.gethostname()} cannot reach the launcher: {error}"
            print(f"{cause}. {remedy}", file=sys.stderr)
        return 1
    hello = json.dumps({"job": job, "role": role, "rank": ranks[0] if ranks else None})
    link.send(HELLO, (contact.get("knock", "") + hello).encode())
    while (messages := link.receive()) == []:
        pass
    if not messages:
        return 1
    order = json.loads(messages[0][1])
    if contact and order.get("answer") != contact["answer"]:
        return 1  # The launcher has gone, and another process has its port.
    beat_seconds = contact.get("patience_seconds", 0) / _BEATS_OF_PATIENCE
    try:
        return Guard(link, role, stand_in, beat_seconds).run(order)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)  # Python drops its handlers before it exits.


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
