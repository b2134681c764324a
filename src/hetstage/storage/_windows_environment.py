"""The environment that turns storage windows on. csrc/storage/windows/folder.cpp reads it."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from hetstage.errors import WorkflowError
from hetstage.programs import preload


def environment(
    command: Sequence[str], folder: Path | None, inherited: Mapping[str, str]
) -> dict[str, str]:
    """What to add to `inherited`. With a `folder`, windows without hints go there."""
    for word in command:  # The program may stand behind mpiexec.
        if shutil.which(word, path=inherited.get("PATH")):
            preload.check_program(word, inherited)
    added = preload.preloading("windows", inherited)
    if folder is None:
        return added
    if folder.exists() and not folder.is_dir():
        raise WorkflowError(f"{folder} is no folder, so it cannot hold windows. Name another.")
    return added | {"HETSTAGE_WINDOWS_DIR": str(folder.absolute())}
