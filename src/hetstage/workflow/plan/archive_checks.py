"""Errors in a workflow's archives: their paths, their options, and variables that share one."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from hetstage.archives import formats
from hetstage.workflow.plan.run_folder import OWN_FILES
from hetstage.workflow.spec.diagnostics import Diagnostic
from hetstage.workflow.spec.schema import Archive, Workflow
from hetstage.workflow.spec.values import SWITCHES

_GEOMETRY = ("points", "cells")


def archive_errors(
    workflow: Workflow, run_dir: Path, can_create_in: Callable[[Path], bool]
) -> Iterator[Diagnostic]:
    archives = {name: data.archive for name, data in workflow.data.items() if data.archive}
    paths = {name: Path(os.path.realpath(run_dir / each.path)) for name, each in archives.items()}
    owners = {path: name for name, path in paths.items()}
    for variable, archive in archives.items():
        text = (
            _path_error(variable, archive.path, run_dir, can_create_in)
            or _option_error(archive)
            or _name_error(variable, archives, paths)
        )
        if outer := next((owners[up] for up in paths[variable].parents if up in owners), None):
            text = text or f"this archive lies within that of {outer!r}. Give both the same path."
        if text:
            yield Diagnostic(("data", variable, "archive"), text)


def _option_error(archive: Archive) -> str | None:
    kind = formats.format_of(archive.path)
    compression = archive.compression or kind.compressions[0]
    try:
        formats.check_options(archive.path, compression, archive.ranks)
    except ValueError as error:
        return f"the archive {archive.path!r}: {error}"
    return formats.missing_package(kind, compression)


def _path_error(
    variable: str, archive: str, run_dir: Path, can_create_in: Callable[[Path], bool]
) -> str | None:
    path, is_folder = Path(os.path.normpath(archive)), formats.format_of(archive).is_folder
    if path.is_relative_to(run_dir):
        path = path.relative_to(run_dir)
    if archive.lower() in SWITCHES:
        return f"`archive` names a file. Write `archive: {variable}.h5`, or leave it out."
    if not path.name or (archive.endswith("/") and not is_folder) or run_dir.is_relative_to(path):
        return f"the archive {archive!r} is a folder. Name a file in it."
    is_there = path.is_absolute() and os.access(path, os.F_OK)
    if is_there and not (path.is_file() or (is_folder and path.is_dir())):
        return f"the archive {archive!r} is not a regular file. Name one, or leave `archive` out."
    if path.is_absolute() and not can_create_in(path.parent):
        return f"cannot write in {str(path.parent)!r}. Choose another folder."
    if path.parts[0] == "..":
        return f"the archive {archive!r} lies outside the run's folder. Give an absolute path."
    if path.parts[0] in OWN_FILES:
        return f"the run's folder has its own {path.parts[0]!r}. Choose another name."
    return None


def _mesh_error(variable: str, mates: dict[str, Archive]) -> str | None:
    roles, own = [archive.mesh for archive in mates.values()], mates[variable].mesh
    if not own:
        remedy = "Add `mesh: point_data` or `mesh: cell_data`, or give it another file."
        return f"{variable!r} shares a file with a mesh. {remedy}" if any(roles) else None
    if own in _GEOMETRY and roles.count(own) > 1:
        return f"several variables are the {own} of this mesh. Give each mesh a file of its own."
    for needed in ["points", *["cells"] * (own == "cell_data")]:
        if needed not in roles:
            return f"this mesh has no {needed}. Archive a variable there with `mesh: {needed}`."
    return None


def _every_error(variable: str, mates: dict[str, Archive]) -> str | None:
    own = mates[variable]
    if own.mesh in _GEOMETRY:
        cause = f"with `every`, a later step could be shown on {own.mesh} that have changed since"
        return f"{cause}. Give `every` only to the mesh's data." if own.every > 1 else None
    for other, archive in mates.items():
        if archive.every != own.every and archive.mesh not in _GEOMETRY:
            cause = f"{variable!r} and {other!r} share a time series, but differ in `every`"
            return f"{cause}. Give each a file of its own."
    return None


def _name_error(variable: str, archives: dict[str, Archive], paths: dict[str, Path]) -> str | None:
    kind, path = formats.format_of(archives[variable].path), paths[variable]
    if kind is formats.VTKHDF:
        mates = {name: archive for name, archive in archives.items() if paths[name] == path}
        if text := _mesh_error(variable, mates) or _every_error(variable, mates):
            return text
    elif archives[variable].mesh:
        return "only a .vtkhdf has a `mesh`. Leave it out: every archive keeps local blocks."
    if kind is not formats.ZARR and any(part in ("", ".") for part in variable.split("/")):
        return f"{variable!r} cannot name a group of an HDF5 file. Rename the variable."
    if kind is formats.HDF5:  # Such as `u` for `u/0`.
        others = (variable[: step.start()] for step in re.finditer(r"/[0-9]+(?=/|$)", variable))
        if other := next((name for name in others if paths.get(name) == path), None):
            cause = f"{variable!r} would take the place of a step of {other!r} in their archive"
            return f"{cause}. Give it another file."
    return None
