import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal


def solved(rows, columns, sweeps):
    i, j = np.indices((rows, columns))
    disk = 36 * ((i - rows // 3) ** 2 + (j - columns // 4) ** 2) < rows**2
    u = np.where(disk, 100.0, 60.0 * ((10 * i // rows == 7) & (2 * j > columns)))
    for _ in range(sweeps):
        p = np.pad(u, 1)
        u = (4 * u + ((p[:-2, 1:-1] + p[2:, 1:-1]) + (p[1:-1, :-2] + p[1:-1, 2:]))) / 8
    return u


@pytest.mark.skipif(not shutil.which("gfortran"), reason="gfortran is not installed")
@pytest.mark.timeout(400)
@pytest.mark.parametrize("build_type", ["None", pytest.param("Release", marks=pytest.mark.full)])
def test_three_languages_have_equal_results(run_example, build_type):
    pytest.importorskip("hetstage._kokkos", reason="no Kokkos is installed")
    sizes = {"rows": 53, "columns": 90, "steps": 7, "sweeps": 5}
    folder, summary = run_example(
        "heat", **sizes, solver_ranks=3, analysis_ranks=4, build_type=build_type
    )
    with np.load(folder / "last-step.npz") as results:
        assert_array_equal(results["u"], solved(53, 90, 30))
    assert "in Layout" in summary["tasks"]["solver"]["last_line"]
    assert "agree on all 7 steps" in summary["tasks"]["plot"]["last_line"]
    assert (folder / "heat.png").read_bytes().startswith(b"\x89PNG")
    assert summary["warnings"] == []
