"""The writer for an archive's format."""

from hetstage.archives.formats import VTKHDF, ZARR, format_of
from hetstage.archives.model import ArchiveTarget, Writer
from hetstage.base.collective import Communicator


def open_writer(target: ArchiveTarget, comm: Communicator) -> Writer:
    """Creates the archive, or opens one that another archiver or an earlier attempt has begun."""
    kind = format_of(target.path)
    if kind is ZARR:
        from hetstage.archives._zarr_writer import ZarrWriter

        return ZarrWriter(target, comm)
    if target.mesh:
        from hetstage.archives._vtkhdf_mesh_writer import VtkHdfMeshWriter

        return VtkHdfMeshWriter(target)
    if kind is VTKHDF:
        from hetstage.archives._vtkhdf_writer import VtkHdfWriter

        return VtkHdfWriter(target)
    from hetstage.archives._hdf5_writer import Hdf5Writer

    return Hdf5Writer(target)
