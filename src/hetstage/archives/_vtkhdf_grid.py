"""A step as a grid of VTK's, and where a VTKHDF archive keeps it."""

import math
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from hetstage.archives.model import ArchivedStep, Shape, is_number
from hetstage.archives.partition import BLOCKS_KEY
from hetstage.arrays.dtypes import SMALL_FLOATS

#: The root's attributes that tell a VTKHDF archive of grids, and one of a mesh.
MARK, MESH_MARK = "hetstage_grids", "hetstage_mesh"
#: The group that has the variables, and the one that VTK reads.
ROOT, VIEW = "/steps", "VTKHDF"

#: The direction of an axis that has one of these names.
_DIRECTIONS = {"x": 0, "lon": 0, "longitude": 0, "y": 1, "lat": 1, "latitude": 1, "z": 2}


class Grid(NamedTuple):
    """Each along x, y and z."""

    points: Shape
    origin: tuple[float, ...]
    spacing: tuple[float, ...]


def group_of(name: str) -> str:
    return f"{ROOT}/{quote(name, safe='')}"


def name_of(group: str) -> str:
    return unquote(group[len(ROOT) + 1 :])


def _directions(ndim: int, attrs: dict[str, Any]) -> list[int]:
    """The direction of each spatial axis: 0 for x, and so on. A further axis holds components."""
    count = min(ndim, 3)
    lengths = [len(x) for key in ("spacing", "origin") if isinstance(x := attrs.get(key), list)]
    if ndim == 3 and lengths and set(lengths) == {2}:
        count = 2
    named = _named(ndim, attrs)[:count]
    free = (direction for direction in range(3) if direction not in named)
    wanted = [next(free) if direction is None else direction for direction in named]
    order = sorted(range(count), key=wanted.__getitem__)  # VTK reads planes only as x and y.
    return [order.index(axis) for axis in range(count)]


def _named(ndim: int, attrs: dict[str, Any]) -> list[int | None]:
    return [_DIRECTIONS.get(dim.lower()) for dim in attrs.get("dims") or [""] * ndim]


def stored_order(ndim: int, attrs: dict[str, Any]) -> list[int]:
    """The step's axes from slowest to fastest, as VTK wants them: z, y, x, components."""
    directions = _directions(ndim, attrs)
    in_space = sorted(range(len(directions)), key=directions.__getitem__, reverse=True)
    return [*in_space, *range(len(directions), ndim)]


def check_dtype(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biuf" or dtype.itemsize > 8 or dtype.name in SMALL_FLOATS:
        raise ValueError(f"VTK has no dtype {dtype}. Put real numbers, or archive it to a .h5")


def shown_as(dtype: str) -> str:
    """The nearest that VTK has."""
    return {"bool": "uint8", "float16": "float32"}.get(dtype, dtype)


def grid_of(step: ArchivedStep) -> Grid:
    """Raises `ValueError`."""
    if BLOCKS_KEY in step.attrs:
        raise ValueError("it has local blocks. Say what they are with the archive's `mesh`")
    if not 2 <= len(step.shape) <= 4 or 0 in step.shape:
        raise ValueError(
            f"it has the shape {step.shape}, and a grid has 2 or 3 axes, and may have one more for "
            "components. Archive it to a .h5 or a .zarr"
        )
    check_dtype(step.dtype)
    directions = _directions(len(step.shape), step.attrs)
    if any(x is not None for x in _named(len(step.shape), step.attrs)[len(directions) :]):
        cause = f"its dims are {step.attrs['dims']}, but a vector's components must come last"
        raise ValueError(f"{cause}. Put np.moveaxis(array, 0, -1)")

    def along_xyz(values: Any, otherwise: Any) -> Any:
        given = dict(zip(directions, values, strict=False))
        return tuple(given.get(direction, otherwise) for direction in range(3))

    def numbers(key: str, default: float) -> Any:
        given = step.attrs.get(key, default)
        values = given if isinstance(given, list) else [given] * len(directions)
        if len(values) != len(directions) or not all(map(_is_finite, values)):
            remedy = f"Give a number, or a list of {len(directions)}, one for each axis in space"
            raise ValueError(f"its attrs[{key!r}] is {given!r:.60}. {remedy}")
        return along_xyz(map(float, values), default)

    points = along_xyz(step.shape, 1)
    if points[1] == 1 < points[2]:
        raise ValueError("VTK cannot read a grid with one point along y. Put it without that axis")
    return Grid(points, numbers("origin", 0.0), numbers("spacing", 1.0))


def components_of(step: ArchivedStep) -> Shape:
    return step.shape[len(_directions(len(step.shape), step.attrs)) :]


def time_of(step: ArchivedStep) -> float:
    """Raises `ValueError`."""
    if not _is_finite(time := step.attrs.get("time", step.number)):
        raise ValueError(f"its attrs['time'] is {time!r:.60}. Give a number, or leave it out")
    return float(time)


def _is_finite(value: Any) -> bool:
    return is_number(value) and math.isfinite(value)
