"""Runs the C++ tests beside this file, which `make build` compiles."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parents[2] / "build/cmake/tests/engine/engine_tests"


@pytest.mark.skipif(not PROGRAM.exists(), reason="the build did not find GoogleTest")
def test_engine():
    env = os.environ | {"LD_LIBRARY_PATH": f"{sys.prefix}/lib/mpich"}  # For the wheel's UCX.
    done = subprocess.run([PROGRAM, "--gtest_brief=1"], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "SKIPPED" not in done.stdout
