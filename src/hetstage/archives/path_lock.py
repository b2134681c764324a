"""Locks that keep two runs from writing the same archive."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hetstage.base.locks import locked
from hetstage.errors import WorkflowError


@contextmanager
def locked_paths(archives: Iterable[Path]) -> Iterator[None]:
    """Keeps other runs away. Raises `WorkflowError` if one of them has come first."""
    with ExitStack() as stack:
        for archive in dict.fromkeys(path.parent.resolve() / path.name for path in archives):
            stack.enter_context(_locked_path(archive))
        yield


@contextmanager
def _locked_path(archive: Path) -> Iterator[None]:
    """The lock is a file of its own, as readers lock the archive itself."""
    archive.parent.mkdir(parents=True, exist_ok=True)
    lock = archive.with_name(f".{archive.name.encode()[:200].decode(errors='ignore')}.lock")
    while True:
        with ExitStack() as stack:
            file = stack.enter_context(lock.open("a"))
            try:
                stack.enter_context(locked(lock, wait=False))
            except BlockingIOError:
                raise WorkflowError(
                    f"another run is writing the archive {archive}. "
                    "Wait for it to end, or choose another path."
                ) from None
            if is_same_file(file.fileno(), lock):  # Otherwise its last holder has just removed it.
                stack.callback(lock.unlink, missing_ok=True)
                yield
                return


def make_writable(archives: Iterable[Path]) -> None:
    """Restores write permission, which a killed archiver has left off."""
    for archive in archives:
        with suppress(OSError):
            archive.chmod(archive.stat().st_mode | stat.S_IWUSR)


def is_same_file(fd: int, path: Path) -> bool:
    """Whether the path still names this open file."""
    try:
        return os.path.samestat(os.fstat(fd), path.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False
