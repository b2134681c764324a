"""What is particular to the Kokkos kernels. `test_copy` checks their results."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hetstage as hs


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
