"""Locks on files that several hosts share, which end with their holder.

They are `flock`s. Where the file system has none, as Cray's DVS and some mounts of Lustre and NFS,
they are leases: files in a folder beside the lock, which their holders keep touching.
"""

import errno
import fcntl
import os
import random
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

#: How long a lease outlasts a holder that has died on another host.
LEASE_SECONDS = 60

_RENEWAL_SECONDS = 5
_RETRY_SECONDS = 0.05
_ENOTSUPP = 524  # An internal errno of the kernel, which DVS passes on.
_NO_FLOCK = (_ENOTSUPP, errno.EOPNOTSUPP, errno.ENOSYS, errno.ENOLCK)


class LeasedError(BlockingIOError):
    """Its text says who has the lease."""


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Without `wait`, raises `BlockingIOError` if another has the lock."""
    while True:
        with ExitStack() as stack:
            try:
                _acquire(path, wait, stack)
            except BlockingIOError:
                if not wait:
                    raise
            else:
                yield
                return
        _pause()


def is_locked(path: Path) -> bool:
    with inspected(path) as has_holder:
        return has_holder


@contextmanager
def inspected(path: Path) -> Iterator[bool]:
    """Gives whether it is locked.

    If not, nobody can take the lock during the block: keep it short.
    """
    with ExitStack() as stack:
        has_holder = False
        try:
            fcntl.flock(stack.enter_context(path.open()), fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            has_holder = isinstance(error, BlockingIOError)
        yield has_holder or any(_is_live(lease) for lease in _leases(path))


def _flock_unless_held(file: IO[str]) -> None:
    """Takes the lock or raises `BlockingIOError`. A shared lock of `inspected` is waited out."""
    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(file, fcntl.LOCK_UN)
        _pause()


def _pause() -> None:
    time.sleep(random.uniform(0, _RETRY_SECONDS))


def _acquire(path: Path, wait: bool, stack: ExitStack) -> None:
    """Each contender creates its lease before it looks for others, so at most one wins."""
    file, own = stack.enter_context(path.open("w+")), None
    try:
        if wait:
            fcntl.flock(file, fcntl.LOCK_EX)
        else:
            _flock_unless_held(file)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        own = stack.enter_context(_lease(path))
    # Check leases even with an flock: login nodes may support it where compute nodes do not.
    for lease in _leases(path):
        if lease == own:
            continue
        if _is_live(lease):
            host, pid, *_ = lease.name.split("@")
            raise LeasedError(
                f"process {pid} on {host}; if that has died, this passes within {LEASE_SECONDS} s"
            )
        lease.unlink(missing_ok=True)


@contextmanager
def _lease(path: Path) -> Iterator[Path]:
    _lease_folder(path).mkdir(exist_ok=True)
    name = f"{socket.gethostname()}@{os.getpid()}@{_pid_space()}@{os.urandom(4).hex()}"
    (lease := _lease_folder(path) / name).touch()
    is_over = threading.Event()

    def renew() -> None:
        while not is_over.wait(_RENEWAL_SECONDS):
            with suppress(OSError):
                lease.touch()

    renewal = threading.Thread(target=renew, name="hetstage-lease", daemon=True)
    renewal.start()
    try:
        yield lease
    finally:
        is_over.set()
        renewal.join()
        lease.unlink(missing_ok=True)


def _lease_folder(path: Path) -> Path:
    return path.with_name(f"{path.name}.leases")


def _leases(path: Path) -> list[Path]:
    return list(_lease_folder(path).glob("*@*@*@*"))


def _pid_space() -> str:
    """Identifies this boot and PID namespace, within which process ids can be checked."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"


def _is_live(lease: Path) -> bool:
    _, pid, space, *_ = lease.name.split("@")
    try:
        if space == _pid_space():
            return b"\nState:\tZ" not in Path("/proc", pid, "status").read_bytes()
        with lease.open() as file:  # Opening makes a network file system ask its server again.
            return time.time() - os.fstat(file.fileno()).st_mtime < LEASE_SECONDS
    except (FileNotFoundError, ProcessLookupError):
        return False
