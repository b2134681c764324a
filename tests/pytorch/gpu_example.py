"""The example `gpu`, which needs PyTorch. It uses a GPU if there is one."""

from pathlib import Path

import numpy as np
from examples.conftest import run_example, workflows  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

SHAPE = np.array([32, 16, 64])
WAVES, AMPLITUDES = np.array([(1, 2, 3), (4, 1, 9)]), np.array([1.0, 2.0])


def test_the_waves_decay_as_the_scheme_says(run_example):  # noqa: F811
    folder, summary = run_example("gpu", n=32, steps=6, substeps=3, gpu_memory="16MiB")
    factors = 1 - 0.15 * (2 - 2 * np.cos(2 * np.pi * WAVES / SHAPE)).sum(axis=1)
    expected = AMPLITUDES * factors ** (3 * np.arange(6)[:, None])
    found = np.loadtxt(folder / "waves.csv", delimiter=",", skiprows=1)
    assert set(expected.argmax(axis=1)) == {0, 1}
    assert_array_equal(found[:, 1:4], WAVES[expected.argmax(axis=1)])
    assert_allclose(found[:, 4], expected.max(axis=1), rtol=1e-4)
    unused = "peak_resident_bytes" if Path("/dev/nvidiactl").exists() else "peak_gpu_bytes"
    assert summary["stats"][unused] == 0
