"""VTKHDF archives, as VTK reads them."""

from contextlib import closing

import h5py
import numpy as np
import pytest
from archives.vtk_reader import frames
from archives.writing import new_step, pattern, write, writer_of
from numpy.testing import assert_array_equal

import hetstage as hs


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("shape", "attrs", "as_xyz", "origin", "spacing"),
    [
        ((2, 3, 4), {}, lambda u: u[..., None], (0, 0, 0), (1, 1, 1)),
        (
            (2, 3, 4),
            {"dims": ["z", "y", "x"], "origin": [1, 2, 3], "spacing": [0.5, 2, 4]},
            lambda u: u.T[..., None],
            (3, 2, 1),
            (4, 2, 0.5),
        ),
        ((3, 4), {"spacing": 2}, lambda u: u[..., None, None], (0, 0, 0), (2, 2, 1)),
        ((3, 4), {"dims": ["Y", "X"]}, lambda u: u.T[..., None, None], (0, 0, 0), (1, 1, 1)),
        ((3, 4, 1), {}, lambda u: u[..., None], (0, 0, 0), (1, 1, 1)),
        ((3, 1), {}, lambda u: u[..., None, None], (0, 0, 0), (1, 1, 1)),
        ((3, 4), {"dims": ["z", "x"]}, lambda u: u.T[..., None, None], (0, 0, 0), (1, 1, 1)),
        (
            (2, 3, 4),
            {"dims": ["depth", "lat", "lon"]},
            lambda u: u.T[..., None],
            (0, 0, 0),
            (1, 1, 1),
        ),
        ((2, 4, 5, 3), {}, lambda u: u, (0, 0, 0), (1, 1, 1)),
        ((4, 5, 2), {"origin": [1, 2]}, lambda u: u[:, :, None], (1, 2, 0), (1, 1, 1)),
    ],
)
def test_grids(tmp_path, count, shape, attrs, as_xyz, origin, spacing):
    arrays = {5 * n: pattern(n, shape) for n in range(count)}
    path = write(tmp_path / "a.vtkhdf", arrays, lambda step: attrs | {"time": step / 10})
    found = list(frames(path))
    assert [frame.time for frame in found] == ([0, 0.5, 1] if count > 1 else [None])
    for frame, array in zip(found, arrays.values(), strict=True):
        assert (frame.origin, frame.spacing) == (origin, spacing)
        assert_array_equal(frame.arrays["u"], as_xyz(array), strict=True)


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "i8", "f2", ">f4"])
def test_dtypes_also_when_compressed(tmp_path, dtype):
    array = (pattern(0, (80, 70)) % 3).astype(dtype)
    path = write(tmp_path / "a.vtkhdf", {0: array, 1: array}, compression="gzip")
    assert_array_equal(list(frames(path))[1].arrays["u"].squeeze(), array)


def test_a_long_series_has_its_step_numbers_as_times(tmp_path):
    with closing(writer_of(path := tmp_path / "a.vtkhdf")) as writer:
        for first in 0, 130:
            writer.append([new_step(2 * n, pattern(n)) for n in range(first, first + 130)])
    for n, frame in zip(range(3), frames(path), strict=False):
        assert frame.time == 2 * n
    with h5py.File(path) as file:
        assert file["VTKHDF/Steps/Values"][:].tolist() == list(range(0, 520, 2))
        assert_array_equal(file["VTKHDF/PointData/u"][259], pattern(259).T)


def test_variables_share_a_file_if_they_have_the_same_steps(tmp_path):
    path, names = tmp_path / "a.vtkhdf", ["u", "flow/5%"]
    u, v = (writer_of(path, name, names) for name in names)
    u.append([new_step(n, pattern(n)) for n in range(4)])
    with pytest.raises(hs.WorkflowError, match="different grids"):
        v.append([new_step(0, np.ones((4, 3)))])
    v.append([new_step(n, -pattern(n)) for n in range(3)])
    with pytest.raises(hs.WorkflowError, match="differ in their times"):
        v.append([new_step(4, pattern(4))])
    u.finish()
    with pytest.raises(hs.WorkflowError, match="'u' has 4, 'flow/5%' has 3"):
        v.finish()
    found = list(frames(path))
    assert len(found) == 3
    assert_array_equal(found[2].arrays["u"].squeeze(), pattern(2))
    assert_array_equal(found[2].arrays["flow_5%"].squeeze(), -pattern(2))
    u.close()
    v.close()
