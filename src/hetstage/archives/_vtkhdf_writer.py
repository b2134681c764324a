"""Writes the steps of a variable into a VTKHDF archive: a time series of image data.

It is an HDF5 archive under `/steps`, with each step in VTK's order of axes. A variable's group also
has these, of which `/VTKHDF` is made anew at each commit:

- `frameN`, a second name of its Nth step;
- `frames`, a virtual dataset that stacks all of those, and `form`, which has their grid as JSON;
- `timesC`, the times of the first C frames, as far as they exist. C doubles as they grow;
- `endN`, if the variable has ended with N frames.
"""

import bisect
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from hetstage.archives import _vtkhdf_grid as grids
from hetstage.archives._hdf5_transaction import Transaction
from hetstage.archives._hdf5_values import type_of
from hetstage.archives._vtkhdf_base import VtkHdfBase, add_marker
from hetstage.archives.model import ArchivedStep, ArchiveTarget, Box, Elements, NewStep, Shape
from hetstage.arrays.reorganize import reorganize
from hetstage.errors import WorkflowError

_OWN_FILE = "Give each variable a .vtkhdf of its own."


class _FrameFormat(NamedTuple):
    """What all the steps of a variable share."""

    grid: grids.Grid
    #: The step's axes from slowest to fastest, and their lengths in that order.
    order: Shape
    stored: Shape
    components: Shape
    dtype: str

    @classmethod
    def of(cls, step: ArchivedStep) -> "_FrameFormat":
        grid, order = grids.grid_of(step), grids.stored_order(len(step.shape), step.attrs)
        stored = tuple(step.shape[axis] for axis in order)
        return cls(grid, tuple(order), stored, grids.components_of(step), step.dtype.name)

    @classmethod
    def stored_in(cls, group: Any) -> "_FrameFormat":
        grid, order, stored, components, dtype = json.loads(group["form"][()])
        grid = grids.Grid(*map(tuple, grid))
        return cls(grid, tuple(order), tuple(stored), tuple(components), dtype)

    @property
    def shape(self) -> Shape:
        """The shape that VTK reads. It omits a z, or a z and y, of length 1."""
        x, y, z = self.grid.points
        return (*((z, y, x) if z > 1 else (y, x) if y > 1 else (x,)), *self.components)

    @property
    def shown_as(self) -> str:
        return grids.shown_as(self.dtype)

    def __str__(self) -> str:
        points, origin, spacing = self.grid
        values = f"{math.prod(self.components)} {self.dtype}"
        along_x = self.order[len(self.order) - len(self.components) - 1]
        place = f"origin {origin} and spacing {spacing}"
        return f"{points} points of {values}, x along axis {along_x}, {place}"


class _Transposed:
    def __init__(self, elements: Elements, order: list[int]) -> None:
        self._elements, self._order, self._back = elements, order, np.argsort(order)

    def __getitem__(self, box: Box) -> NDArray[Any]:
        slab = self._elements[tuple(box[at] for at in self._back)].transpose(self._order)
        return slab if slab.flags.c_contiguous else reorganize(slab, "C", threads=1)


class VtkHdfWriter(VtkHdfBase):
    _kind = grids.MARK

    def __init__(self, target: ArchiveTarget) -> None:
        super().__init__(target)
        self._count = len(self.archived)
        if self._count:  # A kill may have come between the commit of a step and that of the view.
            self.append([])

    def append(self, steps: Sequence[NewStep]) -> None:
        with self._appending() as (changes, group, links):
            for position, (step, elements) in enumerate(steps, self._count):
                with self._fitting(step):
                    links += self._add_frame(group, position, step)
                order = grids.stored_order(len(step.shape), step.attrs)
                stored = step._replace(shape=tuple(step.shape[axis] for axis in order))
                links += [link := b"%d" % step.number, frame := b"frame%d" % position]
                self._write(changes, group, link, NewStep(stored, _Transposed(elements, order)))
                group.id.links.create_hard(frame, group.id, link)
        self._count += len(steps)

    def finish(self) -> None:
        super().finish()
        with self._appending() as (changes, group, links):
            links += add_marker(group, f"end{self._count}")
            groups = self._groups(changes.file, group)
            counts = {name: _count(each) for name, each in groups.items()}
            have_ended = all(f"end{counts[name]}" in each for name, each in groups.items())
        if have_ended and len(set(counts.values())) > 1:
            found = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
            cause = f"ParaView shows only the steps that all variables of a file have, and {found}"
            raise WorkflowError(f"{cause}. {_OWN_FILE}")

    def _groups(self, file: Any, own: Any) -> dict[str, Any]:
        """The groups of all the archive's variables."""
        groups = {name: file[grids.group_of(name)] for name in self._target.names}
        return groups | {self._target.name: own}

    def _add_frame(self, group: Any, position: int, step: ArchivedStep) -> list[bytes]:
        """Records a step's time and format, and returns the new links. Raises `ValueError`."""
        form, time, links = _FrameFormat.of(step), grids.time_of(step), []
        if position == 0:
            group["form"] = json.dumps(form)
            _stack(group, "frames", f"{self._group}/frame", form)
            links += [b"form", b"frames"]
        elif form != (first := _FrameFormat.stored_in(group)):
            cause = f"it has {form}, but the first step has {first}"
            raise ValueError(f"{cause}. Give each step those attrs, or archive it to a .h5")
        if (name := _times_name(position + 1)) not in group:
            times = np.zeros(int(name.removeprefix("times")))
            times[:position] = _times(group, position)
            group[name] = times
            links.append(name.encode())
        if position and time <= (before := group[name][position - 1]):
            raise ValueError(f"its time is {time}, after a step at {before}. Let the times rise")
        group[name][position] = time
        return links

    def _before_commit(self, changes: Transaction, shadow: Any) -> None:
        groups = self._groups(changes.file, shadow)
        counts = {name: _count(group) for name, group in groups.items()}
        if not (count := min(counts.values())):
            return
        own, grid = self._target.name, _FrameFormat.stored_in(shadow).grid
        for name, group in groups.items():
            shared = min(counts[own], counts[name])
            if _FrameFormat.stored_in(group).grid != grid:
                raise WorkflowError(f"{own!r} and {name!r} are on different grids. {_OWN_FILE}")
            if name != own and (_times(group, shared) != _times(shadow, shared)).any():
                raise WorkflowError(f"{own!r} and {name!r} differ in their times. {_OWN_FILE}")
        view = changes.shadow_of(visible := changes.file[grids.VIEW])
        view.attrs.update(
            Version=[2, 0],
            Type=np.bytes_("ImageData"),
            WholeExtent=[end for points in grid.points for end in (0, points - 1)],
            Origin=grid.origin,
            Spacing=grid.spacing,
            Direction=np.eye(3).ravel(),
        )
        arrays = view.create_group("PointData")
        for name, group in groups.items():
            label = name.replace("/", "_")
            if count > 1:
                arrays.id.links.create_hard(label.encode(), group.id, b"frames")
            else:  # VTK takes a single step for no series, and wants no axis of time.
                form = _FrameFormat.stored_in(group)
                first = f"{grids.group_of(name)}/frame0"
                _alias(arrays, label, first, form.shape, form.shown_as, form.stored)
        if count > 1:
            steps = view.create_group("Steps")
            steps.attrs["NSteps"] = count
            times = _times_name(count)
            _alias(steps, "Values", f"{self._group}/{times}", (count,), "f8", shadow[times].shape)
        changes.replace(visible, view)


def _count(group: Any) -> int:
    """How many frames a variable has."""
    return bisect.bisect(range(1 << 32), False, key=lambda n: f"frame{n}" not in group)


def _times_name(count: int) -> str:
    return f"times{max(256, 1 << (count - 1).bit_length())}"


def _times(group: Any, count: int) -> NDArray[Any]:
    return np.asarray(group[_times_name(count)][:count] if count else [])


def _virtual(group: Any, name: str, dtype: Any, space: Any, source: str, part: Any) -> None:
    """`space` has the selection that shows the `part` of the dataset `source`."""
    options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    options.set_virtual(space, b".", source.encode(), part)
    h5py.h5d.create(group.id, name.encode(), type_of(np.dtype(dtype)), space, options)


def _alias(group: Any, name: str, source: str, shape: Shape, dtype: Any, stored: Shape) -> None:
    """Shows the first elements of a dataset that has the shape `stored`."""
    part = h5py.h5s.create_simple(stored)
    if math.prod(stored) != math.prod(shape):
        part.select_hyperslab((0,), shape)
    _virtual(group, name, dtype, h5py.h5s.create_simple(shape), source.replace("%", "%%"), part)


def _stack(group: Any, name: str, prefix: str, form: _FrameFormat) -> None:
    """Shows the datasets PREFIX0, PREFIX1 and so on, as many as there are when it is read."""
    endless, ones = h5py.h5s.UNLIMITED, (1,) * len(form.shape)
    space = h5py.h5s.create_simple((0, *form.shape), (endless, *form.shape))
    space.select_hyperslab((0,) * (1 + len(ones)), (endless, *ones), block=(1, *form.shape))
    source = prefix.replace("%", "%%") + "%b"
    _virtual(group, name, form.shown_as, space, source, h5py.h5s.create_simple(form.stored))
