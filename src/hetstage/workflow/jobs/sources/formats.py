"""Tells a source's format by its contents, and opens it with the reader for that."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
from numpy.typing import NDArray

from hetstage.archives import is_archive
from hetstage.archives.model import Box
from hetstage.workflow.jobs.sources import archived, classic, hdf5, npy
from hetstage.workflow.jobs.sources.stored import StoredStep
from hetstage.workflow.spec.schema import Source

_FORMATS = "A source is netCDF, Zarr, HDF5, .npy, ADIOS2's BP, or an archive of hetstage."
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
#: Files that are often mistaken for sources, by their first bytes, with the remedy for each.
_IMPOSTORS = {
    b"\x89HDF\r\n\x1a\nhetstage-": "the placeholder of a staged file. Write it with `hdf5: both`.",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`.",
    b"\x1f\x8b": "compressed with gzip. Unpack it.",
    b"PK\x03\x04": "a ZIP file, as .npz files are. Unpack it.",
    b"GRIB": "a GRIB file. Convert it to netCDF.",
    b"\x0e\x03\x13\x01": "an HDF4 file. Convert it with h4toh5.",
    b"<": "HTML or XML, as after a failed download. Get it again.",
}


def opened(source: Source) -> AbstractContextManager[Iterator[StoredStep]]:
    """Opens a source that is not live. Each format's library raises its own errors."""
    path, name = source.split()
    if not path.exists():
        raise ValueError(f"there is no file {str(path)!r}. Give its path from the workflow file's.")
    match source.engine or _format_of(path):
        case "archive":
            return archived.opened(path, name, source.steps)
        case "npy":
            return _unchanged(path, npy.opened(path, name, source.steps))
        case "hdf5":
            return _unchanged(path, hdf5.opened(path, name, source.steps))
        case "netcdf":
            from hetstage.workflow.jobs.sources import netcdf

            return _unchanged(path, netcdf.opened(path, name, source.steps, source.decode))
        case "zarr":
            from hetstage.workflow.jobs.sources import zarr

            return zarr.opened(path, name, source.steps, source.decode)
    if not source.is_adios:
        raise ValueError(f"{path.name!r} holds the steps of an ADIOS2 program. Add `engine: bp`.")
    from hetstage.workflow.jobs.sources import adios

    return adios.opened_file(path, name, source.parameters)


@contextmanager
def _unchanged(
    path: Path, opening: AbstractContextManager[Iterator[StoredStep]]
) -> Iterator[Iterator[StoredStep]]:
    """Raises if the file changes while it is read, which would give a mix of values, or zeros."""

    def stamp() -> tuple[int, int]:
        status = os.fstat(file.fileno())
        return status.st_size, status.st_mtime_ns

    def check_stamp() -> None:
        if stamp() != first:
            raise ValueError(f"{path.name!r} has changed while it was read. Run on a copy of it.")

    def guarded(step: StoredStep) -> StoredStep:
        def read(box: Box) -> NDArray[Any]:
            check_stamp()
            data = step.read(box)
            check_stamp()
            return data

        return replace(step, read=read)

    with path.open("rb") as file:
        first = stamp()
        with opening as steps:
            yield map(guarded, steps)


def check(source: Source) -> None:
    """Describes every step, and reads a little of the first and the last."""
    if source.is_live:
        from hetstage.workflow.jobs.sources import adios  # noqa: F401 - it must be installed.

        if not source.split()[1]:
            raise ValueError("it lacks a `:/VARIABLE`. Add the name that the writer gives it.")
        return
    with opened(source) as steps:
        last = None
        for position, last in enumerate(steps):
            # An ADIOS2 step cannot be read once the next has been asked for.
            if position == 0 or source.is_adios:
                last.probe()
        if last and not source.is_adios:
            last.probe()


def explained(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) or type(error) is ValueError:
        return str(error)
    cause = " ".join(_COLOURS.sub("", str(error)).split()) or type(error).__name__
    return f"it cannot be read ({cause}). Check that the file is whole, and yours to read."


def _format_of(path: Path) -> str:
    if path.is_dir():
        if (path / "md.idx").exists():
            return "bp"
        if not any((path / mark).exists() for mark in ("zarr.json", ".zgroup", ".zarray")):
            raise ValueError(f"the folder {path.name!r} is no Zarr store or BP file. {_FORMATS}")
        return "archive" if is_archive(path) else "zarr"
    if not path.is_file():
        raise ValueError(f"{path.name!r} is not a regular file. Save its contents in one.")
    with path.open("rb") as file:
        start = file.read(32)
    for magic, what in _IMPOSTORS.items():
        if start.startswith(magic):
            raise ValueError(f"{path.name!r} is {what}")
    if start[:4] in classic.FORMATS:
        return "netcdf"
    if start.startswith(b"ADIOS-BP"):
        return "bp"
    if h5py.is_hdf5(path):
        if is_archive(path):
            return "archive"
        return (
            "netcdf" if hdf5.is_netcdf(path) or path.suffix.lower() in (".nc", ".nc4") else "hdf5"
        )
    if start.startswith(b"\x93NUMPY") or path.suffix.lower() == ".npy":
        return "npy"
    if path.suffix == ".bp":  # Version 3 says so only at its end.
        return "bp"
    raise ValueError(f"{path.name!r} is {'of no known format' if start else 'empty'}. {_FORMATS}")
