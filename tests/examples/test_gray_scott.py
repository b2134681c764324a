import csv
import math

import h5py
import numpy as np
import pytest
from archives.vtk_reader import frames
from matplotlib.image import imread

SIZE = {"n": 29, "steps": 3, "substeps": 40}  # No rank count divides 29.


def serial_run(n, steps, substeps):
    """The same arithmetic on whole arrays, sharing no code with the example. Yields u and v."""
    cells = np.moveaxis(np.indices((n, n, n)), 0, -1)
    centres = np.random.default_rng(0).integers(n, size=(1 + n**3 // 20_000, 3))
    drops = np.any([((cells - centre) ** 2).sum(axis=-1) < 25 for centre in centres], axis=0)
    u, v = np.where(drops, 0.5, 1.0), np.where(drops, 0.25, 0.0)

    def laplacian(a):
        return sum((np.roll(a, shift, axis) for axis in range(3) for shift in (1, -1)), -6 * a)

    for _ in range(steps):
        for _ in range(substeps):
            u, v = u + 0.14 * laplacian(u), v + 0.07 * laplacian(v)
            u, v = u * (1 - 0.037) + (0.037 - u * v * v), v * (1 - 0.037 - 0.060) + u * v * v
        yield u, v


def mean(field):
    return math.fsum(plane.ravel("F").sum() for plane in np.moveaxis(field, 2, 0)) / field.size


def assert_equals_serial_run(folder, size):
    with (folder / "statistics.csv").open() as table, h5py.File(folder / "v.h5") as archive:
        rows = list(csv.reader(table))[1:]
        assert len(archive["v"]) == size["steps"]
        for step, (row, (u, v)) in enumerate(zip(rows, serial_run(**size), strict=True)):
            assert archive[f"v/{step}"][...].tobytes() == v.tobytes()
            assert list(map(float, row)) == [step, mean(u), mean(v), v.max()]


@pytest.fixture(scope="module")
def folder(run_example):
    return run_example("gray-scott", **SIZE)[0]


def test_four_ranks_into_two_equal_a_serial_run_bit_for_bit(folder):
    assert_equals_serial_run(folder, SIZE)


def test_vtk_reads_the_series(folder):
    for frame, (u, _) in zip(frames(folder / "u.vtkhdf"), serial_run(**SIZE), strict=True):
        np.testing.assert_array_equal(frame.arrays["u"][..., 0], u)


@pytest.mark.full
@pytest.mark.parametrize(("sim_ranks", "analysis_ranks"), [(1, 1), (3, 4), (8, 3)])
def test_rank_counts_change_no_number_and_no_pixel(run_example, folder, sim_ranks, analysis_ranks):
    other, _ = run_example("gray-scott", **SIZE, sim_ranks=sim_ranks, analysis_ranks=analysis_ranks)
    assert_equals_serial_run(other, SIZE)
    assert (other / "v-002.png").read_bytes() == (folder / "v-002.png").read_bytes()


def test_each_step_leaves_a_picture_of_its_own(folder):
    pictures = [imread(path) for path in sorted(folder.glob("*.png"))]
    assert [picture.shape for picture in pictures] == [(512, 512, 3)] * SIZE["steps"]
    assert len({picture.tobytes() for picture in pictures}) == SIZE["steps"]
    assert len(np.unique(pictures[-1])) > 50


@pytest.mark.full
def test_the_smallest_domain_works_with_ranks_to_spare(run_example):
    size = {"n": 2, "steps": 1, "substeps": 2}
    assert_equals_serial_run(run_example("gray-scott", **size, analysis_ranks=3)[0], size)


def test_a_domain_smaller_than_the_grid_of_ranks_is_refused(run_example):
    _, summary = run_example("gray-scott", status=1, n=1)
    assert "needs n of at least 2" in "\n".join(summary["cause"]["output"])


@pytest.mark.full
def test_the_demo_grows_a_pattern(run_example):
    folder, summary = run_example("gray-scott")
    size = {name: int(summary["params"][name]) for name in SIZE}
    assert_equals_serial_run(folder, size)
    with h5py.File(folder / "v.h5") as archive:
        assert 0.2 < np.mean(archive[f"v/{size['steps'] - 1}"][...] > 0.2) < 0.8
