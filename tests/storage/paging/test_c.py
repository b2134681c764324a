"""ummap.h, from a C program."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hetstage.cli.config import build_settings

PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(calls C)
find_package(hetstage CONFIG REQUIRED COMPONENTS ummap)
add_executable(calls "{source}")
target_compile_options(calls PRIVATE -std=c99 -O1 -Wall -Werror -pthread)
target_link_libraries(calls hetstage::ummap -pthread)
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder, tools = tmp_path_factory.mktemp("c"), Path(sys.executable).parent
    (folder / "CMakeLists.txt").write_text(
        PROJECT.format(source=Path(__file__).with_name("calls.c"))
    )
    (package,) = build_settings(False, False, True, False)
    settings = [f"-Dhetstage_DIR={package}", f"-DCMAKE_MAKE_PROGRAM={tools / 'ninja'}"]
    subprocess.run([tools / "cmake", "-GNinja", *settings, "."], cwd=folder, check=True)
    subprocess.run([tools / "ninja"], cwd=folder, check=True)
    return folder / "calls"


@pytest.fixture
def calls(program, tmp_path):
    def run(*arguments, status=0):
        command = [program, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
        assert (done.returncode, done.stderr) == (status, "")
        return done.stdout.strip()

    return run


def test_the_four_calls(calls, mechanism, tmp_path):
    calls("four_calls")
    assert (tmp_path / "at-exit").read_text() == "x"


def test_refusals(calls):
    calls("refusals")


def test_a_store_to_a_read_only_map_is_a_crash(calls, mechanism):
    calls("store_to_read_only", status=-signal.SIGSEGV)


def test_forked_children(calls, mechanism, tmp_path):
    calls("forks")
    assert "a forked child cannot change its parent's map" in (tmp_path / "errors").read_text()


def test_exit_syncs_the_changes_to_a_step(calls, stage):
    stage.put("u", np.zeros(3, "u1"))
    calls("leave_a_step_open", stage.address)
    assert stage.get("u").tolist() == [0, 7, 0]


def test_no_privilege_is_needed(calls, mechanism):
    assert calls("unprivileged") == mechanism


def test_mprotect_steps_in(calls):
    assert calls("without_userfaultfd") == "mprotect"


@pytest.mark.parametrize("turns", [400, pytest.param(20_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("policy", range(4))
def test_no_update_is_lost(calls, mechanism, policy, turns):
    calls("races", policy, turns)
