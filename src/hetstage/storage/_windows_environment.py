"""The environment that turns storage windows on. csrc/storage/windows/folder.cpp reads it."""

from collections.abc import Mapping
from pathlib import Path

from hetstage.errors import WorkflowError
from hetstage.storage import _preload


def environment(program: str, folder: Path | None, inherited: Mapping[str, str]) -> dict[str, str]:
    """What to add to `inherited`. With a `folder`, windows without hints go there."""
    _preload.check_program(program, inherited)
    added = _preload.preloading("windows", inherited)
    if folder is None:
        return added
    if folder.exists() and not folder.is_dir():
        raise WorkflowError(f"{folder} is no folder, so it cannot hold windows. Name another.")
    return added | {"HETSTAGE_WINDOWS_DIR": str(folder.absolute())}
