"""What the writers of grids and of meshes share: an HDF5 archive under `/steps`, beside a view."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hetstage.archives import _vtkhdf_grid as grids
from hetstage.archives._hdf5_writer import Hdf5Writer
from hetstage.archives.model import ArchivedStep
from hetstage.errors import WorkflowError


class VtkHdfBase(Hdf5Writer):
    #: The root's attribute that tells a reader which kind of file this is.
    _kind: str

    def _group_of(self, name: str) -> str:
        return grids.group_of(name)

    def _lay_out(self, file: Any) -> None:
        super()._lay_out(file)
        file.attrs[self._kind] = True
        file.create_group(grids.VIEW)

    @contextmanager
    def _fitting(self, step: ArchivedStep) -> Iterator[None]:
        """A `ValueError` says why VTK could not show the step."""
        try:
            yield
        except ValueError as error:
            what = f"{self._target.name!r} step {step.number}"
            raise WorkflowError(f"{what} does not fit VTKHDF: {error}.") from None


def add_marker(group: Any, name: str) -> list[bytes]:
    """Makes a dataset that says something by being there. Returns the new links."""
    if name in group:
        return []
    group[name] = group.create_dataset(None, (), "u1")
    return [name.encode()]
