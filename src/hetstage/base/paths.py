"""Paths as users type them. pathlib raises RuntimeError for `~nobody` and for a loop of links."""

import os
import re
from pathlib import Path

#: The file name of an interpreter.
PYTHON_NAME = re.compile(r"python[\d.]*t?")


def expanded(path: str | os.PathLike[str]) -> Path:
    """Expands `~` as a shell does: `~name` stays if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def real(path: str | os.PathLike[str]) -> Path:
    """Expanded, absolute and without links. Never raises; errors show when it is used."""
    return Path(os.path.realpath(expanded(path)))
