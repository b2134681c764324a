"""Writing files so that they survive a kill or a loss of power."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

#: A file system commits concurrent syncs together.
_SYNCS_AT_ONCE = 16


@contextmanager
def replacing(
    path: Path,
    draft: Path | None = None,
    mode: int = 0o666,
    is_durable: bool = True,
    overwrites: bool = True,
) -> Iterator[Path]:
    """Gives an empty file to write, which atomically becomes `path` unless the block raises.

    If it `is_durable`, the file is synced before the rename and its folder after. Without
    `overwrites`, an existing `path` raises `FileExistsError`.
    """
    draft = draft or path.with_name(f".hetstage-{os.urandom(8).hex()}.partial")
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    try:
        yield draft
        if is_durable:
            os.fsync(fd)
        draft.replace(path) if overwrites else path.hardlink_to(draft)
    finally:
        os.close(fd)
        draft.unlink(missing_ok=True)
    if is_durable:
        with suppress(PermissionError):  # A folder may be writable and not readable.
            sync(path.parent)


def sync(path: Path) -> None:
    """Waits until a file's bytes, or the names in a folder, are on disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def sync_all(paths: Iterable[Path]) -> None:
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        list(pool.map(sync, paths))
