"""Runs staging.cpp, which `make build` compiles against the Kokkos that it has found."""

import os
import subprocess
import sys

import numpy as np
import pytest
from native.toolchain import ROOT, shell, write_examples
from numpy.testing import assert_array_equal

import hetstage as hs

PROGRAM = ROOT / "build/cmake/tests/kokkos/staging_tests"
pytestmark = pytest.mark.skipif(
    not PROGRAM.exists(), reason="the build found no Kokkos or GoogleTest"
)
IS_FOR_CUDA = PROGRAM.exists() and b"N6Kokkos4CudaE" in PROGRAM.read_bytes()


@pytest.mark.parametrize("gpu_memory", [0, "64MiB"] if IS_FOR_CUDA else [0])
def test_staging_space(gpu_memory):
    array = np.arange(40 * 50 * 60, dtype="i4").reshape(40, 50, 60)
    service = hs.serve(policy="rad", gpu_memory=gpu_memory)
    with service, hs.connect(service.address) as stage:
        stage.put("from Python", array)
        done = subprocess.run(
            [PROGRAM, "--gtest_brief=1", "--gtest_filter=Staging.*"],
            env={**os.environ, "HETSTAGE_ADDRESS": service.address},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert (stage.stats()["gpu_bytes"] > 0) == bool(gpu_memory)

        assert_array_equal(stage.get("to Python"), array, strict=True)
        before = stage.stats()["resident_bytes"]
        stored = stage.view("to Python", layout=(1, 0, 2))
        stage.delete("to Python")
        assert stage.stats()["resident_bytes"] == before, "the view is not of the block itself"
        assert_array_equal(stored, array)

        many = np.arange(576, dtype="i2").reshape((2, 3, 2, 1, 2, 3, 2, 4), order="F")
        assert_array_equal(stage.get("rank 8"), many, strict=True)
        assert_array_equal(stage.get("complex"), np.full((5, 3), 1 - 2j, "c8"), strict=True)
        assert stage.info("blocks", 7).shape == (8, 6)


def test_the_manuals_example(tmp_path):
    shell(write_examples((ROOT / "docs/kokkos.md").read_text(), tmp_path), tmp_path)
    with hs.serve() as service:
        assert "1 2\n" in shell("build/halves", tmp_path, HETSTAGE_ADDRESS=service.address)


READER = """
import os, time
import numpy as np
import hetstage as hs

with hs.connect() as stage:
    while not os.path.exists("sent"):
        time.sleep(0.02)
    got = [stage.get("u", step) for step in stage.steps("u")]
i, j = np.indices((200, 150))
np.testing.assert_array_equal(got, [1000 * (i + step) + j for step in range(2)])
"""


def run_writer(folder, suite, reader):
    (folder / "reader.py").write_text(reader)
    (folder / "workflow.yaml").write_text(f"""
name: held-back
tasks:
  writer: {{command: ["{PROGRAM}", "--gtest_filter={suite}.*"], writes: [u]}}
  reader: {{command: python reader.py, reads: [u]}}
data:
  u: {{queue: 1}}
""")
    command = [sys.executable, "-m", "hetstage", "run", "workflow.yaml"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_non_blocking_put_that_is_held_back(tmp_path):
    done = run_writer(tmp_path, "HeldBack", READER)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_put_that_fails_in_kokkos_finalize_fails_the_run(tmp_path):
    done = run_writer(tmp_path, "NoRoom", "import time; time.sleep(60)")
    assert done.returncode == 1 and "task 'writer' rank 0 exited with status 1" in done.stderr
    assert "[  PASSED  ] 1 test" in done.stderr and "Kokkos::Staging: put" in done.stderr
