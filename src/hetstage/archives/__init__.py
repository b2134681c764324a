"""Archives: the files that keep the steps of variables, in HDF5, Zarr or VTKHDF.

A format's library is loaded when an archive of that format is opened, and not before.
"""

from pathlib import Path
from typing import Any

from hetstage.archives import _zarr_log
from hetstage.archives.model import ID_KEY, VERSION_KEY, ArchivedStep, ArchivedVariable, Reader

__all__ = ["ArchivedStep", "ArchivedVariable", "Reader", "id_of", "is_archive", "read_archive"]


def is_archive(path: Path) -> bool:
    """Decides by its contents, not by its name."""
    return VERSION_KEY in _root_attrs(path)


def id_of(path: Path) -> str:
    """The archive's id. Empty if it is no archive, or one of version 1."""
    return str(_root_attrs(path).get(ID_KEY, ""))


def _root_attrs(path: Path) -> dict[str, Any]:
    """The root's attributes. Empty for a file to which xarray has merely copied them."""
    if path.is_dir():
        return _zarr_log.root_attrs(path)
    from hetstage.archives import _hdf5_reader

    return _hdf5_reader.root_attrs(path) if path.is_file() else {}


def read_archive(path: Path) -> dict[str, ArchivedVariable]:
    """The steps that it has now, which are whole even if its run goes on.

    Raises `ValueError` if it is no archive, is damaged, or is of a later version.
    """
    if path.is_dir():
        from hetstage.archives import _zarr_reader

        return _zarr_reader.read_archive(path.absolute())
    from hetstage.archives import _hdf5_reader

    return _hdf5_reader.read_archive(path.absolute())
