"""The steps of several variables as the frames of an unstructured mesh. Each block is a partition.

All functions raise `ValueError` for what VTK could not show, or would show wrong.
"""

import bisect
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetstage.archives import _vtkhdf_grid as grids
from hetstage.archives.model import ArchivedStep, MeshRole
from hetstage.archives.partition import ArchivedBlock, blocks_of

#: VTK's number for each type of cell, and how many points it has; None for any number.
CELL_TYPES = {
    "vertex": (1, 1),
    "line": (3, 2),
    "triangle": (5, 3),
    "polygon": (7, None),
    "quad": (9, 4),
    "tetra": (10, 4),
    "hexahedron": (12, 8),
    "wedge": (13, 6),
    "pyramid": (14, 5),
    "line3": (21, 3),
    "triangle6": (22, 6),
    "quad8": (23, 8),
    "tetra10": (24, 10),
    "hexahedron20": (25, 20),
    "quad9": (28, 9),
    "hexahedron27": (29, 27),
}

#: A block's attr: the position of the block of points that it belongs to.
POSITION_KEY = "mesh_block"

Counts = NDArray[np.int64]


class StepSummary(NamedTuple):
    """What a frame needs to know of one step of one variable.

    The counts are by block, in the mesh's order.
    """

    step: ArchivedStep  # Without its attrs.
    time: float | None
    #: The tasks that have put it, and a hash of its blocks' ranks and indices.
    tasks: frozenset[str]
    writers: int
    has_several_ranks: bool
    rows: Counts
    sizes: Counts
    #: If the blocks give their positions: the row of the step at which each begins.
    starts: Counts | None
    #: For cells: how many points they refer to, at least.
    reaches: Counts | None = None

    @property
    def width(self) -> int:
        """The values in each row."""
        return math.prod(self.step.shape[1:])

    def runs(self) -> list[tuple[int, int | None]]:
        """The mesh's order, as counts of the step's rows and their starts; None for all rows."""
        if self.starts is None or (np.diff(self.starts[self.rows > 0]) > 0).all():
            return [(int(self.rows.sum()), None)]
        return list(zip(self.rows.tolist(), self.starts.tolist(), strict=True))


class Frame(NamedTuple):
    time: float
    summaries: dict[str, StepSummary]  # By variable.


class Series(NamedTuple):
    """What an archive has of one variable."""

    role: MeshRole
    summaries: dict[int, StepSummary]  # In the order of their steps.
    #: Its writers have ended well; or they have failed, and a resumed run may add steps.
    has_ended: bool
    has_stopped: bool

    @property
    def is_data(self) -> bool:
        return self.role not in ("points", "cells")


def partitions_of(step: ArchivedStep) -> list[ArchivedBlock]:
    """A step of ordinary puts is one."""
    return blocks_of(step) or [ArchivedBlock("", 0, 0, step.shape, step.attrs)]


def summary_of(step: ArchivedStep, reaches: Counts | None = None) -> StepSummary:
    blocks = partitions_of(step)
    rows = np.array([block.rows for block in blocks], np.int64)
    sizes, starts = np.array([block.size for block in blocks], np.int64), None
    if (order := _stated_order(blocks)) is not None:
        rows, sizes, starts = rows[order], sizes[order], (np.cumsum(rows) - rows)[order]
    return StepSummary(
        step._replace(attrs={}),
        grids.time_of(step) if "time" in step.attrs else None,
        frozenset(block.task for block in blocks),
        hash(tuple(block[:3] for block in blocks)),
        len({block[:2] for block in blocks}) > 1,
        rows,
        sizes,
        starts,
        reaches,
    )


def _stated_order(blocks: list[ArchivedBlock]) -> Counts | None:
    """Which of them belongs at each position, if they say."""
    positions: list[Any] = [block.attrs.get(POSITION_KEY) for block in blocks]
    if all(position is None for position in positions):
        return None
    if {each for each in positions if type(each) is int} != set(range(len(blocks))):
        cause = f"its blocks have the attrs[{POSITION_KEY!r}] {positions!r:.60}"
        raise ValueError(f"{cause}. Give each position in the list of points to one block")
    return np.argsort(positions)


def check_step(step: ArchivedStep, role: MeshRole) -> None:
    """What can be said of it without the other variables."""
    summary, kinds = summary_of(step), {"points": "f", "cells": "iu"}.get(role, "biuf")
    grids.check_dtype(step.dtype)
    if step.dtype.kind not in kinds:
        wanted = "floating-point numbers" if role == "points" else "integers"
        raise ValueError(f"its dtype is {step.dtype}. Put the {role} as {wanted}")
    order = _stated_order(partitions_of(step)) if role in ("points", "cells") else None
    if order is not None and (np.diff(order) < 0).any():
        cause = f"its blocks are not listed in the order of their attrs[{POSITION_KEY!r}]"
        raise ValueError(f"{cause}. Share out the blocks with `hs.decompose`")
    if role == "cells" or not summary.rows.any():
        return
    if not step.shape or not summary.width or (summary.sizes != summary.rows * summary.width).any():
        raise ValueError("it needs rows of one length in all blocks, one for each point or cell")
    if role == "points" and (len(step.shape) > 2 or summary.width > 3):
        raise ValueError(
            f"its shape is {step.shape}. Put a row of 1 to 3 coordinates for each point"
        )


class Topology(NamedTuple):
    offsets: Counts  # For each block: where each cell starts, and where the last ends.
    types: NDArray[np.uint8]
    reaches: Counts


def topology_of(step: ArchivedStep, connectivity: NDArray[Any]) -> Topology:
    offsets, types, reaches, rest = [], [], [], connectivity.reshape(-1)
    for block in partitions_of(step):
        own, rest = rest[: block.size], rest[block.size :]
        if own.size and own.min() < 0:
            raise ValueError(f"a cell has the point {own.min()}. Count a block's points from 0")
        types.append(np.full(block.rows, _cell_type(block) if block.rows else 0, np.uint8))
        offsets.append(np.arange(block.rows + 1) * (block.size // max(block.rows, 1)))
        reaches.append(min(int(own.max()), 1 << 62) + 1 if own.size else 0)
    return Topology(np.concatenate(offsets), np.concatenate(types), np.array(reaches, np.int64))


def _cell_type(block: ArchivedBlock) -> int:
    name = block.attrs.get("cell_type")
    if not isinstance(name, str) or name not in CELL_TYPES:
        known = ", ".join(CELL_TYPES)
        raise ValueError(f"its attrs['cell_type'] is {name!r:.60}. Give one of: {known}")
    number, points = CELL_TYPES[name]
    if len(block.shape) != 2 or block.shape[1] != (points or max(block.shape[1], 3)):
        cause = f"a block has the shape {block.shape}"
        raise ValueError(f"{cause}. Put a row of {points or '3 or more'} points for each {name}")
    return number


def frames_of(variables: Mapping[str, Series]) -> Iterator[Frame]:
    """Those that are known by now: one for each step of the data, or without any, of the mesh.

    Points and cells hold until their next step, so a mesh that stays is put once.
    """
    leaders = [each for each in variables.values() if each.is_data] or list(variables.values())
    steps = {name: list(each.summaries) for name, each in variables.items()}
    earlier: Frame | None = None
    forms: dict[str, tuple[str, int]] = {}
    for number in sorted({number for each in leaders for number in each.summaries}):
        summaries, is_certain = {}, True
        for name, each in variables.items():
            at = bisect.bisect(steps[name], number)
            is_settled = each.has_ended or (bool(steps[name]) and steps[name][-1] >= number)
            if at and (steps[name][at - 1] == number or not each.is_data):
                summaries[name] = each.summaries[steps[name][at - 1]]
            elif is_settled:
                raise ValueError(f"{name!r} has no step {number}. Put it in that step too")
            if name not in summaries or not (is_settled or each.has_stopped):
                return
            is_certain &= is_settled
        try:
            _check_partitions(summaries, {name: each.role for name, each in variables.items()})
            _check_forms(
                {n: s for n, s in summaries.items() if variables[n].role != "cells"}, forms
            )
            earlier = Frame(_time(number, summaries, earlier), summaries)
        except ValueError as error:
            if not is_certain:
                return
            raise ValueError(f"in step {number}, {error}") from None
        yield earlier


def _check_partitions(summaries: Mapping[str, StepSummary], roles: Mapping[str, MeshRole]) -> None:
    holders = {role: name for name, role in roles.items()}
    for name, summary in summaries.items():
        base = holders["cells" if roles[name] == "cell_data" else "points"]
        other = summaries[base]
        _check_pairing(name, summary, base, other)
        if summary.reaches is None:
            for at in np.flatnonzero(summary.rows != other.rows):
                cause = f"block {at} of {name!r} has {summary.rows[at]} rows"
                raise ValueError(f"{cause}, and that of {base!r} {other.rows[at]}. Put as many")
        else:
            for at in np.flatnonzero(summary.reaches > other.rows):
                cause = f"block {at} of {name!r} has the point {summary.reaches[at] - 1}"
                remedy = "Count each block's own points, from 0"
                raise ValueError(f"{cause}, but {base!r} has {other.rows[at]} there. {remedy}")


def _check_pairing(name: str, summary: StepSummary, base: str, other: StepSummary) -> None:
    """Counts of rows prove nothing here, as partitions often have equal ones."""
    is_stated, is_foreign = summary.starts is not None, summary.tasks.isdisjoint(other.tasks)
    is_alike = is_stated or is_foreign or summary.writers == other.writers
    if len(summary.rows) != len(other.rows) or not is_alike:
        cause = f"the blocks of {name!r} do not pair off with those of {base!r}"
        raise ValueError(f"{cause}. Let each rank put as many of each, if only empty ones")
    if is_foreign and summary.has_several_ranks and not is_stated:
        cause = f"several ranks of another task than that of {base!r} have put {name!r}"
        remedy = f"Give each block attrs[{POSITION_KEY!r}]: the position of its block of {base!r}"
        raise ValueError(f"{cause}, so nothing says which blocks belong together. {remedy}")


def _check_forms(summaries: Mapping[str, StepSummary], forms: dict[str, tuple[str, int]]) -> None:
    """`forms` gains each variable's dtype and row length, from its first step that has rows."""
    for name, summary in summaries.items():
        form = summary.step.dtype.name, summary.width
        if summary.rows.any() and forms.setdefault(name, form) != form:
            now, before = (f"rows of {width} {dtype}" for dtype, width in (form, forms[name]))
            raise ValueError(f"{name!r} has {now}, after {before}. Put all its steps alike")


def _time(number: int, summaries: Mapping[str, StepSummary], earlier: Frame | None) -> float:
    times = {x.time for x in summaries.values() if x.step.number == number and x.time is not None}
    if len(times) > 1:
        raise ValueError(f"the variables have the times {sorted(times)}. Give them one")
    time = times.pop() if times else float(number)
    if earlier and time <= earlier.time:
        raise ValueError(f"the time is {time}, after a step at {earlier.time}. Let the times rise")
    return time
