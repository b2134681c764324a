"""Writes the steps of a variable into a VTKHDF archive: a time series of an unstructured mesh.

It is an HDF5 archive under `/steps`. `/VTKHDF` concatenates those datasets as virtual ones. A
variable's group also has:

- for cells, `offsetsS`, `typesS` and `reachesS`: the `Topology` of step S;
- `endN`, if the variable has ended with N steps, or `stopN`, if its writers have failed then.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import h5py
import numpy as np

from hetstage.archives import _vtkhdf_grid as grids
from hetstage.archives import _vtkhdf_mesh as meshes
from hetstage.archives._hdf5_transaction import Transaction
from hetstage.archives._hdf5_values import links_of, read_attrs, type_of
from hetstage.archives._vtkhdf_base import VtkHdfBase, add_marker
from hetstage.archives.model import ArchivedStep, ArchiveTarget, NewStep, Shape
from hetstage.archives.slabs import LoadedElements
from hetstage.errors import WorkflowError

#: The view costs as much as all its frames, so it is made anew when they have grown by this factor.
_GROWTH = 1.25


class VtkHdfMeshWriter(VtkHdfBase):
    _kind = grids.MESH_MARK

    def __init__(self, target: ArchiveTarget) -> None:
        super().__init__(target)
        self._role = target.mesh[target.name]
        self._summaries: dict[str, dict[int, meshes.StepSummary]] = {
            name: {} for name in target.mesh
        }
        self._count, self._count_at_view = len(self.archived), 0
        self._has_ended = False

    def append(self, steps: Sequence[NewStep]) -> None:
        # A step is written before its frame is checked, and so may be offered again.
        steps = [new for new in steps if new.step.number not in self._summaries[self._target.name]]
        with self._appending() as (changes, group, links):
            for new in steps:
                with self._fitting(new.step):
                    links += self._add(changes, group, new)
        self._count += len(steps)
        if self._count >= _GROWTH * self._count_at_view:
            self._show()

    def finish(self) -> None:
        super().finish()
        self._has_ended = True
        self._mark("end")

    def sync(self) -> None:
        if not self._has_ended:
            self._mark("stop")
        super().sync()

    def _add(self, changes: Transaction, group: Any, new: NewStep) -> list[bytes]:
        """Writes a step, and returns the new links. Raises `ValueError`."""
        step, links = new.step, [b"%d" % new.step.number]
        meshes.check_step(step, self._role)
        if self._role == "cells":
            cells = new.elements[(slice(None),) * len(step.shape)]
            new = NewStep(step, LoadedElements(cells))
            for key, array in meshes.topology_of(step, cells)._asdict().items():
                links.append(f"{key}{step.number}".encode())
                derived = ArchivedStep(step.number, array.shape, array.dtype, {})
                self._write(changes, group, links[-1], NewStep(derived, LoadedElements(array)))
        self._write(changes, group, links[0], new)
        return links

    def _mark(self, state: str) -> None:
        with self._appending() as (_, group, links):
            links += add_marker(group, f"{state}{self._count}")
        self._show()

    def _show(self) -> None:
        """Makes the view anew. If a frame does not fit, it has those before, and this raises."""
        frames, misfit = [], None
        with self._transaction() as changes:
            variables = {name: self._series(changes.file, name) for name in self._target.mesh}
            try:
                for frame in meshes.frames_of(variables):
                    frames.append(frame)
            except ValueError as error:
                misfit = error
            if frames:
                view = changes.shadow_of(visible := changes.file[grids.VIEW])
                _fill_view(view, frames, {name: each.role for name, each in variables.items()})
                changes.replace(visible, view)
        if misfit:
            raise WorkflowError(
                f"the mesh in {self._target.path.name} does not fit VTKHDF: {misfit}."
            )
        self._count_at_view = self._count

    def _series(self, file: Any, name: str) -> meshes.Series:
        group = file[grids.group_of(name)]
        summaries, role = self._summaries[name], self._target.mesh[name]
        links = set(links_of(group))
        for number in sorted({int(link) for link in links if link.isdigit()} - summaries.keys()):
            dataset = group[str(number)]
            step = ArchivedStep(number, dataset.shape, dataset.dtype, read_attrs(dataset.id))
            reaches = group[f"reaches{number}"][()] if role == "cells" else None
            summaries[number] = meshes.summary_of(step, reaches)
        has_ended, has_stopped = (b"%s%d" % (x, len(summaries)) in links for x in (b"end", b"stop"))
        return meshes.Series(role, dict(sorted(summaries.items())), has_ended, has_stopped)


class _Source(NamedTuple):
    """A dataset, as so many rows of a virtual one."""

    path: str
    shape: Shape
    rows: int
    #: Where those begin along its first axis, if they are not the whole of it.
    start: int | None = None


def _fill_view(view: Any, frames: Sequence[meshes.Frame], roles: dict[str, Any]) -> None:
    """Every frame has partitions of its own, also if they show the datasets of an earlier one."""
    view.attrs.update(Version=[2, 0], Type=np.bytes_("UnstructuredGrid"))
    holders = {role: name for name, role in roles.items()}
    points = [frame.summaries[holders["points"]] for frame in frames]
    tables = {"NumberOfPoints": [summary.rows for summary in points]}
    _concatenate_rows(view, "Points", holders["points"], points, 3)

    if "cells" in holders:
        cells, group = [frame.summaries[holders["cells"]] for frame in frames], holders["cells"]
        tables["NumberOfCells"] = [summary.rows for summary in cells]
        tables["NumberOfConnectivityIds"] = [summary.sizes for summary in cells]
        ids, offsets, types = [], [], []
        for summary in cells:
            number, rows = summary.step.number, int(summary.rows.sum())
            ends = rows + len(summary.rows)
            ids.append(_Source(_path(group, number), summary.step.shape, int(summary.sizes.sum())))
            offsets.append(_Source(_path(group, f"offsets{number}"), (ends,), ends))
            types.append(_Source(_path(group, f"types{number}"), (rows,), rows))
        _concatenate(view, "Connectivity", "i8", ids)
        _concatenate(view, "Offsets", "i8", offsets)
        _concatenate(view, "Types", "u1", types)
    else:
        zeros = [np.zeros_like(summary.rows) for summary in points]
        tables |= dict.fromkeys(["NumberOfCells", "NumberOfConnectivityIds", "Offsets"], zeros)
        _concatenate(view, "Connectivity", "i8", [])
        _concatenate(view, "Types", "u1", [])
    for name, counts in tables.items():
        view[name] = np.concatenate(counts)

    for name, role in roles.items():
        if kind := {"point_data": "PointData", "cell_data": "CellData"}.get(role):
            summaries = [frame.summaries[name] for frame in frames]
            _concatenate_rows(view.require_group(kind), name.replace("/", "_"), name, summaries)
    if len(frames) > 1:
        _add_steps(view, frames, tables)


def _add_steps(view: Any, frames: Sequence[meshes.Frame], tables: dict[str, Any]) -> None:
    def starts(counts: Sequence[Any]) -> Any:
        return np.cumsum([0, *map(np.sum, counts[:-1])])

    steps = view.create_group("Steps")
    steps.attrs["NSteps"] = len(frames)
    steps["Values"] = [frame.time for frame in frames]
    steps["NumberOfParts"] = parts = list(map(len, tables["NumberOfPoints"]))
    steps["PartOffsets"] = starts(parts)
    steps["PointOffsets"] = starts(tables["NumberOfPoints"])
    steps["CellOffsets"] = starts(tables["NumberOfCells"])[:, np.newaxis]
    steps["ConnectivityIdOffsets"] = starts(tables["NumberOfConnectivityIds"])[:, np.newaxis]
    for kind in "Point", "Cell":
        for name in view.get(f"{kind}Data", ()):
            steps.require_group(f"{kind}DataOffsets")[name] = starts(tables[f"NumberOf{kind}s"])


def _path(variable: str, link: object) -> str:
    return f"{grids.group_of(variable)}/{link}"


def _concatenate_rows(
    group: Any, name: str, variable: str, summaries: Sequence[meshes.StepSummary], width: int = 0
) -> None:
    """Rows that are shorter than `width` end in zeros."""
    model = next((summary for summary in summaries if summary.rows.any()), summaries[0])
    sources = [
        _Source(_path(variable, summary.step.number), summary.step.shape, rows, start)
        for summary in summaries
        for rows, start in summary.runs()
    ]
    width = width or max(model.width, 1)
    dtype = grids.shown_as(model.step.dtype.name)
    _concatenate(group, name, dtype, sources, (width,) if width > 1 else ())


def _concatenate(
    group: Any, name: str, dtype: str, sources: Sequence[_Source], row_shape: Shape = ()
) -> None:
    """Makes a virtual dataset of the sources, one after another."""
    space = h5py.h5s.create_simple((sum(each.rows for each in sources), *row_shape))
    options, end = h5py.h5p.create(h5py.h5p.DATASET_CREATE), 0
    for path, shape, rows, start in sources:
        if rows:
            part = h5py.h5s.create_simple(shape)
            if start is not None:
                part.select_hyperslab((start, *[0] * len(shape[1:])), (rows, *shape[1:]))
            extents = (rows, part.get_select_npoints() // rows)[: 1 + len(row_shape)]
            space.select_hyperslab((end, 0)[: len(extents)], extents)
            options.set_virtual(space, b".", path.replace("%", "%%").encode(), part)
        end += rows
    space.select_all()
    h5py.h5d.create(group.id, name.encode(), type_of(np.dtype(dtype)), space, options)
