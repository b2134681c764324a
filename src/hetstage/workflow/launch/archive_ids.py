"""Tells a run's own archives from those that later runs have put at the same paths.

Before an archiver writes a step, it notes its archive's id in the run's folder.
"""

import glob
from collections.abc import Mapping
from pathlib import Path

from hetstage.archives import id_of, read_archive
from hetstage.errors import WorkflowError
from hetstage.workflow.plan.run_folder import RunFolder


def own_archive(folder: RunFolder, variable: str, path: Path) -> Path:
    """`path`, or the name under which a later run has kept it. Raises `ValueError`."""
    if not (noted := _recorded_id(folder, variable)):
        return path
    for place in path, *path.parent.glob(f"{glob.escape(path.name)}.old*"):
        if id_of(place) == noted:
            return place
    if path.exists():
        raise ValueError(f"the archive {path} is not the one that this run wrote. Put that back.")
    return path


def check_resumable(folder: RunFolder, paths: Mapping[str, Path]) -> None:
    """The service has freed what was archived, so a run can go on only in the same archives."""
    for variable in paths:
        try:
            _check_resumable(folder, variable, paths)
        except ValueError as error:
            raise WorkflowError(f"cannot resume {folder.path}: {error}") from None


def _check_resumable(folder: RunFolder, variable: str, paths: Mapping[str, Path]) -> None:
    path = paths[variable]
    if (found := own_archive(folder, variable, path)) != path:
        raise ValueError(f"another run has renamed its archive {path} to {found.name}. Undo that.")
    is_begun = any(_recorded_id(folder, name) for name in paths if paths[name] == path)
    if is_begun and not path.exists():
        raise ValueError(f"its archive {path} is gone. Put it back, or run the workflow afresh.")
    if not (is_begun or path.is_relative_to(folder.path)) and id_of(path) and read_archive(path):
        raise ValueError(f"another run has written the archive {path}. Move that away.")


def _recorded_id(folder: RunFolder, variable: str) -> str:
    try:
        return folder.archive_id(variable).read_text()
    except FileNotFoundError:
        return ""
