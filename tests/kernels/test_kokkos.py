"""What is particular to the Kokkos kernels. `test_copy` checks their results."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hetstage as hs
from hetstage._engine import kernels


def test_several_threads_may_call_at_once(kokkos):
    arrays = [np.random.default_rng(seed).random((60, 70, 80)) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda array: hs.reorganize(array, "F", kernels="kokkos"), arrays)
    for result, array in zip(results, arrays, strict=True):
        assert_array_equal(result, array)


def test_server_converts_with_them(kokkos):
    array = np.random.default_rng(0).random((150, 130, 140))
    with (
        hs.serve(policy="rasar", kernels="kokkos") as service,
        hs.connect(service.address) as stage,
    ):
        stage.put("u", array)
        assert_array_equal(stage.view("u", layout="F"), array)
        assert stage.stats()["reorgs"] == 1


def test_program_ends_in_silence(kokkos):
    code = "import hetstage; hetstage.reorganize([[1, 2]], 'F', kernels='kokkos')"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "", "")


def test_missing_module_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "hetstage._kokkos", None)
    with pytest.raises(ValueError, match="Kokkos_ROOT"):
        hs.reorganize([1], "C", kernels="kokkos")


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "f8", "c16"])
@pytest.mark.parametrize("shape", [(256, 512), (517, 2, 131)])
def test_gpu_tiles_wherever_the_arrays_start(kokkos, shape, dtype):
    size = math.prod(shape)
    memory = np.random.default_rng(0).integers(1, 256, size + 256).astype(dtype)
    for start in range(0, 256, 23):
        source, around = memory[start:][:size].reshape(shape), np.zeros_like(memory)
        target = around[start // 2 :][:size].reshape(shape, order="F")
        kernels.copy(target, source, backend=kokkos.team_backend())
        assert_array_equal(target, source)
        assert np.count_nonzero(around) == size
