"""Archives: the files that keep the steps of variables, in HDF5, Zarr or VTKHDF.

A format's library is loaded when an archive of that format is opened, and not before.
"""

from pathlib import Path

from hetstage.archives import _zarr_log
from hetstage.archives.model import ArchivedStep, ArchivedVariable, Reader

__all__ = ["ArchivedStep", "ArchivedVariable", "Reader", "is_archive", "read_archive"]


def is_archive(path: Path) -> bool:
    """By its content, whatever its name."""
    if path.is_dir():
        return _zarr_log.is_archive(path)
    from hetstage.archives import _hdf5_reader

    return path.is_file() and _hdf5_reader.is_archive(path)


def read_archive(path: Path) -> dict[str, ArchivedVariable]:
    """The steps that it has now, which are whole even if its run goes on.

    Raises `ValueError` if it is no archive, is damaged, or is of a later version.
    """
    if path.is_dir():
        from hetstage.archives import _zarr_reader

        return _zarr_reader.read_archive(path.absolute())
    from hetstage.archives import _hdf5_reader

    return _hdf5_reader.read_archive(path.absolute())
