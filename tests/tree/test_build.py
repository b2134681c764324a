"""A build that cannot succeed says so at once. `make wheel-check` tries one that can."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = Path(sys.executable).parent


def refusal(command, **variables):
    env = {**os.environ, **variables}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode
    return " ".join(done.stderr.split())


def configure(folder, flags):
    command = [TOOLS / "cmake", "-B", folder, "-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={TOOLS}/ninja"]
    return refusal(command, CXX="g++", CXXFLAGS=flags)


def test_an_old_compiler_is_refused(tmp_path):
    said = configure(tmp_path, "-U__GNUC__ -D__GNUC__=8")
    assert "needs GCC 11" in said and "is GNU 8." in said and "set CXX" in said


def test_an_old_library_under_a_new_compiler_is_refused(tmp_path):
    (tmp_path / "cstddef").write_text("#define __GLIBCXX__\n#define _GLIBCXX_RELEASE 8\n")
    assert "library of a GCC before 11" in configure(tmp_path / "build", f"-I{tmp_path}")


def test_wheels_say_how_to_get_micromamba(tmp_path):
    for name in "bash", "uname":
        (tmp_path / name).symlink_to(shutil.which(name))
    said = refusal(["scripts/wheels", tmp_path / "dist", "3.10"], PATH=str(tmp_path))
    assert "Micromamba Installation" in said
