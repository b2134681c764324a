"""Device addresses in C and Fortran."""

import shutil

import numpy as np
import pytest
from gpu.driver import HERE
from native.toolchain import shell
from numpy.testing import assert_array_equal

CUBE = np.random.default_rng(0).random((30, 50, 70))


@pytest.fixture
def run(gpu, stage, tmp_path):
    def run(compile):
        stage.put("cube", CUBE)
        libraries = "$(hetstage config --cflags --libs) $DRIVER -Wl,-rpath,${DRIVER%/*}"
        script = f"{compile} {libraries}; ./a.out"
        shell(script, tmp_path, HERE=str(HERE), DRIVER=gpu.path(), HETSTAGE_ADDRESS=stage.address)

    return run


def test_c(run, stage, gpu_memory):
    run('cc -Wall -Werror "$HERE/addresses.c"')
    assert stage.variables() == ["as it lies", "cube", "in C order", "reserved", "reused"]
    assert stage.stats()["gpu_bytes"] == (4 * CUBE.nbytes if gpu_memory else 0)
    before = stage.stats()["reorgs"]
    assert_array_equal(stage.get("as it lies", layout="F"), CUBE)
    assert_array_equal(stage.get("in C order"), CUBE)
    for name in ("reserved", "reused"):
        assert_array_equal(stage.get(name, layout="F"), CUBE)
    assert stage.stats()["reorgs"] == before


@pytest.mark.parametrize("gpu_memory", ["1GiB"], indirect=True)
@pytest.mark.skipif(not shutil.which("gfortran"), reason="gfortran is not installed")
def test_fortran(run, stage):
    run('gfortran "$(hetstage config --fortran-source)" "$HERE/addresses.f90"')
    assert_array_equal(stage.get("section"), CUBE[6:24, ::2])
    assert_array_equal(stage.get("viewed"), CUBE[:, 2:])
