"""Unstructured meshes in VTKHDF archives, as VTK reads them."""

from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest
from archives.vtk_reader import meshes
from archives.writing import local_step, new_step, writer_of
from manual import page, unmentioned
from numpy.testing import assert_array_equal
from vtkmodules.vtkCommonDataModel import vtkGenericCell

import hetstage as hs
from hetstage.archives import read_archive
from hetstage.archives._vtkhdf_mesh import CELL_TYPES

ROLES = {"xy": "points", "c": "cells", "u": "point_data", "e/%": "cell_data"}
SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], "f4")
TRIANGLES, TRIANGLE = np.array([[0, 1, 2], [0, 2, 3]], "u2"), {"cell_type": "triangle"}


@contextmanager
def writers(path, roles=ROLES, **options):
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(
                closing(writer_of(path, name, list(roles), mesh=roles, **options))
            )
            for name in roles
        }


def write(path, steps, **options):
    """`steps` are by variable."""
    with writers(path, {name: ROLES[name] for name in steps}, **options) as opened:
        for name, own in steps.items():
            for step in own:
                opened[name].append([step])
            opened[name].finish()
    return path


def square(number=0):
    return {
        "xy": [local_step(number, [SQUARE])],
        "c": [local_step(number, [TRIANGLES], TRIANGLE)],
        "u": [local_step(number, [np.arange(4) + number])],
    }


@pytest.mark.parametrize("count", [1, 3])
def test_partitions_of_any_number_size_and_type(tmp_path, count):
    steps, expected = {name: [] for name in ROLES}, []
    for number in range(count):
        points = [SQUARE + number, SQUARE[:0], *[SQUARE * 2] * (1 + number)]
        cells = [TRIANGLES, TRIANGLES[:0], *[np.array([[3, 2, 1, 0]], "u2")] * (1 + number)]
        types = [TRIANGLE, {}, *[{"cell_type": "quad"}] * (1 + number)]
        flags = [block[:, 0] > 0 for block in cells]
        steps["xy"].append(local_step(number, points, {"time": number / 2}))
        steps["c"].append(local_step(number, cells, types))
        steps["u"].append(local_step(number, [-block.astype(">f8") for block in points]))
        steps["e/%"].append(local_step(number, flags, task="analysis"))
        expected.append((points, cells, flags))
    found = list(meshes(path := write(tmp_path / "a.vtkhdf", steps, compression="gzip")))
    assert [frame.time for frame in found] == ([0, 0.5, 1] if count > 1 else [None])
    for frame, blocks in zip(found, expected, strict=True):
        for part, points, cells, flags in zip(frame.parts, *blocks, strict=True):
            assert_array_equal(part.points, np.pad(points, [(0, 0), (0, 1)]), strict=True)
            assert part.cells == [({3: 5, 4: 9}[len(cell)], cell) for cell in cells.tolist()]
            assert_array_equal(part.arrays["u"], -points)
            assert_array_equal(part.arrays["e_%"], flags)
    assert_array_equal(read_archive(path)["xy"].reader.read(0, ()), np.concatenate(expected[0][0]))


def test_a_mesh_holds_until_it_is_put_again(tmp_path):
    steps = square() | {"u": [square(number)["u"][0] for number in range(0, 120, 3)]}
    steps["xy"].append(local_step(50, [SQUARE + 1]))
    found = list(meshes(write(tmp_path / "a.vtkhdf", steps)))
    assert [frame.time for frame in found] == list(range(0, 120, 3))
    for time, (part,) in found:
        assert part.points[0, 0] == (time > 50) and part.arrays["u"][0] == time
        assert len(part.cells) == 2


def test_particles_need_no_cells_and_ordinary_puts_are_one_partition(tmp_path):
    points = [new_step(number, np.full((2 + number, 3), 1.0 + number)) for number in range(2)]
    found = list(meshes(write(tmp_path / "a.vtkhdf", {"xy": points})))
    assert [frame.parts[0].points.tolist() for frame in found] == [[[1] * 3] * 2, [[2] * 3] * 3]


def test_a_step_is_not_shown_before_its_mesh_is_known_and_a_resumed_run_goes_on(tmp_path):
    path, roles = tmp_path / "a.vtkhdf", {name: ROLES[name] for name in square()}
    with writers(path, roles) as opened:
        for name, steps in square().items():
            opened[name].append(steps)
        opened["u"].append(square(1)["u"])
        assert len(list(meshes(path))) == 1
        for writer in opened.values():  # The solver has failed.
            writer.sync()
    assert len(list(meshes(path))) == 2
    with writers(path, roles) as opened:
        opened["u"].append([local_step(2, [np.arange(5)])])
        opened["xy"].append([local_step(2, [np.zeros((5, 2), "f4")])])
        for writer in opened.values():
            writer.finish()
    assert [len(frame.parts[0].points) for frame in meshes(path)] == [4, 4, 5]


@pytest.mark.parametrize(
    ("name", "steps", "complaint"),
    [
        ("c", [local_step(0, [TRIANGLES + 1], TRIANGLE)], "has the point 4, but 'xy' has 4"),
        ("c", [local_step(0, [-np.ones((1, 3), int)], TRIANGLE)], "has the point -1"),
        ("c", [local_step(0, [TRIANGLES])], r"attrs\['cell_type'\] is None"),
        ("c", [local_step(0, [TRIANGLES.T], TRIANGLE)], "a row of 3 points for each triangle"),
        ("c", [local_step(0, [TRIANGLES * 1.0], TRIANGLE)], "cells as integers"),
        ("c", square(1)["c"], "'c' has no step 0"),
        ("xy", [local_step(0, [SQUARE.T])], "1 to 3 coordinates"),
        ("u", [local_step(0, [np.ones(2)])], "block 0 of 'u' has 2 rows, and that of 'xy' 4"),
        ("u", [local_step(0, [np.ones(2)] * 2)], "do not pair off"),
        ("u", [local_step(0, [np.ones((2, 2)), np.ones((2, 3))])], "rows of one length"),
        ("u", [local_step(0, [np.ones(4, complex)])], "VTK has no dtype complex128"),
        ("u", [*square()["u"], local_step(1, [np.ones(4)])], "1 float64, after rows of 1 int64"),
        ("u", [local_step(n, [np.ones(4)], {"time": 1}) for n in (0, 1)], "Let the times rise"),
    ],
)
def test_what_vtk_would_show_wrong_is_refused(tmp_path, name, steps, complaint):
    with pytest.raises(hs.WorkflowError, match=complaint):
        write(tmp_path / "a.vtkhdf", square() | {name: steps})


def at(*positions):
    return [{"mesh_block": position} for position in positions]


@pytest.mark.parametrize("row", [(), (2,), (2, 3)])
def test_blocks_that_give_their_positions_may_be_shared_out_in_any_way(tmp_path, row):
    points, dealt = [SQUARE, SQUARE + 1, SQUARE[:0], SQUARE[:3] + 3], (0, 2, 3, 1)
    values = [np.multiply.outer(block[:, 0], np.ones(row)) for block in points]
    field = [values[position] for position in dealt]
    steps = {
        "xy": [local_step(0, points, ranks=[0, 0, 0, 2])],
        "u": [local_step(n, field, at(*dealt), "analysis", [0, 0, 1, 1]) for n in (0, 1)],
    }
    first, second = meshes(write(tmp_path / "a.vtkhdf", steps))
    for part, expected in zip(first.parts + second.parts, values * 2, strict=True):
        assert_array_equal(np.ravel(part.arrays["u"]), expected.ravel())


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("u", {"ranks": [0, 1, 1]}, "do not pair off"),
        ("u", {"ranks": [0, 0, 2]}, "do not pair off"),
        ("u", {"ranks": [0, 0, 1], "task": "analysis"}, r"Give each block attrs\['mesh_block'\]"),
        ("u", {"attrs": at(0, 1, 1)}, "each position in the list of points to one block"),
        ("u", {"attrs": at(0, 1, None)}, "each position in the list of points to one block"),
        ("xy", {"attrs": at(0, 2, 1)}, "not listed in the order"),
    ],
)
def test_blocks_of_equal_sizes_are_not_paired_by_guess(tmp_path, name, options, complaint):
    steps = {each: [local_step(0, [SQUARE] * 3, ranks=[0, 0, 1])] for each in ("xy", "u")}
    with pytest.raises(hs.WorkflowError, match=complaint):
        write(tmp_path / "a.vtkhdf", steps | {name: [local_step(0, [SQUARE] * 3, **options)]})


def test_local_blocks_are_no_grid(tmp_path):
    writer = writer_of(tmp_path / "a.vtkhdf")
    with closing(writer), pytest.raises(hs.WorkflowError, match=r"local blocks.*`mesh`"):
        writer.append([local_step(0, [SQUARE])])


def test_the_types_of_cells_are_vtks_and_in_the_manual():
    for name, (number, points) in CELL_TYPES.items():
        (cell := vtkGenericCell()).SetCellType(number)
        assert cell.GetNumberOfPoints() == (points or 0)
        assert name.rstrip("0123456789")[:4] in {5: "tria", 21: "line", 22: "tria"}.get(
            number, cell.GetRepresentativeCell().GetClassName().lower()
        )
    assert unmentioned(CELL_TYPES, page("meshes")) == []
