"""Reads a program's output without `subprocess`, which is too slow to import for `exec`."""

import os
from collections.abc import Mapping
from contextlib import suppress


def output_of(argv: list[str], env: Mapping[str, str]) -> bytes:
    """Raises `OSError` if it cannot be started."""
    reading, writing = os.pipe()
    streams = [
        (os.POSIX_SPAWN_DUP2, writing, 1),
        (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_RDWR, 0),
    ]
    with os.fdopen(reading, "rb") as pipe:
        with os.fdopen(writing, "wb"):
            pid = os.posix_spawnp(argv[0], argv, env, file_actions=streams)
        output = pipe.read()
    with suppress(ChildProcessError):  # SIGCHLD may be ignored.
        os.waitpid(pid, 0)
    return output
