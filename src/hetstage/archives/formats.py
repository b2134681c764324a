"""The format that an archive's suffix chooses, and what each format can do."""

from importlib.util import find_spec
from pathlib import PurePath
from typing import NamedTuple

from hetstage.base.extras import missing


class Format(NamedTuple):
    name: str
    #: The first is the default.
    compressions: tuple[str, ...]
    #: Only a folder can have several ranks write it.
    is_folder: bool = False


HDF5 = Format("HDF5", ("none", "gzip", "zstd"))
VTKHDF = Format("VTKHDF", ("none", "gzip"))  # VTK's own HDF5 has no other filter.
ZARR = Format("Zarr", ("zstd", "gzip", "none"), is_folder=True)

_BY_SUFFIX = {".vtkhdf": VTKHDF, ".zarr": ZARR}
_FOREIGN = {
    f".{suffix}": name
    for name, suffixes in {
        "netCDF": "nc nc3 nc4 cdf netcdf",
        "a NumPy file": "npy npz",
        "an ADIOS2 file": "bp bp3 bp4 bp5 sst",
        "one of VTK's other formats": "vtk vti vtu vtr vts vtp vtm pvd pvti pvtu",
        "XDMF": "xdmf xmf",
        "text": "csv tsv txt json jsonl xml yaml yml",
        "a table": "parquet feather arrow xlsx sqlite db",
        "an image": "png jpg jpeg tif tiff fits nii",
        "a packed file": "zip tar tgz gz bz2 xz zst",
        "another program's format": "mat pkl pickle pt pth h5ad n5 grib grib2 cgns exo silo root",
    }.items()
    for suffix in suffixes.split()
}


def format_of(path: str | PurePath) -> Format:
    return _BY_SUFFIX.get(PurePath(path).suffix.lower(), HDF5)


def check_options(path: str, compression: str, ranks: int) -> None:
    """Raises `ValueError`, also if the suffix promises a format that no archive has."""
    kind, suffix = format_of(path), PurePath(path).suffix.lower()
    if suffix in _FOREIGN:
        raise ValueError(
            f"{suffix} stands for {_FOREIGN[suffix]}, which no archive is. "
            "End the name in .h5 for HDF5, .zarr for xarray or .vtkhdf for ParaView."
        )
    if compression not in kind.compressions:
        choices = " or ".join(kind.compressions)
        raise ValueError(f"{kind.name} cannot be compressed with {compression}. Use {choices}.")
    if ranks > 1 and not kind.is_folder:
        raise ValueError(f"one rank writes {kind.name}. Leave `ranks` out, or archive to a .zarr.")


def missing_package(kind: Format, compression: str) -> str | None:
    """What to install, if this archive cannot be written without."""
    if kind is ZARR and not find_spec("zarr"):
        return missing("zarr", "a Zarr archive", "zarr")
    if kind is HDF5 and compression == "zstd" and not find_spec("hdf5plugin"):
        return missing("zstd", "zstd in HDF5", "hdf5plugin")
    return None
