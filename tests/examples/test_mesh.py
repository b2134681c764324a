import re

import numpy as np
import pytest
from archives.vtk_reader import meshes


@pytest.mark.full
def test_the_mesh_refines_at_the_best_rate_and_vtk_reads_it(run_example):
    folder, _ = run_example("mesh", steps=10)
    log = (folder / "logs/analysis.log").read_text()
    printed = re.findall(r"(\d+) triangles from the ranks \[0, 0, 1\], error (\S+)", log)
    assert "the error falls as N^-0.5" in log
    for frame, (count, error) in zip(meshes(folder / "mesh.vtkhdf"), printed, strict=True):
        assert len(frame.parts) == 3 and sum(len(part.cells) for part in frame.parts) == int(count)
        errors = np.concatenate([part.arrays["error"] for part in frame.parts])
        assert np.linalg.norm(errors) == pytest.approx(float(error), abs=1e-5)
        for part in frame.parts:
            z = (part.points[:, 0] + 1j * part.points[:, 1]) * np.exp(-1.25j * np.pi)
            exact = abs(z) ** (2 / 3) * np.cos(2 * np.angle(z) / 3)
            assert abs(part.arrays["u"] - exact).max() < 0.03
