"""C programs built against the library as it ships: the examples of docs/c.md."""

import re
import shlex
import shutil

import numpy as np
import pytest
from native import abi
from native.toolchain import ROOT, shell, write_examples
from numpy.testing import assert_array_equal

PAGE = (ROOT / "docs/c.md").read_text()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The folder in which the page's commands have run, and their output."""
    folder = tmp_path_factory.mktemp("c")
    return folder, shell(write_examples(PAGE, folder), folder)


def test_the_workflow_of_the_manual(built):
    assert re.findall(r"u\[3, 5\] is (\d+)$", built[1], re.MULTILINE)[:3] == ["35", "135", "235"]


def test_ranks_from_outside_are_one_program_and_cmake_finds_the_library(built, service, stage):
    output = shell(
        """cmake -S . -B build -G Ninja -Dhetstage_DIR="$(hetstage config --cmake-dir)"
        cmake --build build; mpiexec -n 2 ./writer; build/reader""",
        built[0],
        HETSTAGE_ADDRESS=service.address,
    )
    assert output.endswith("u[3, 5] is 35\nu[3, 5] is 135\nu[3, 5] is 235\n")
    assert_array_equal(stage.get("u", 2), 200 + 10 * np.arange(6)[:, None] + np.arange(8))


def test_records_from_an_installation_with_an_awkward_path(built, service, stage, monkeypatch):
    from hetstage.cli import config

    moved = built[0] / "it's $here"
    for name in ("_INCLUDE", "_LIB"):
        folder = getattr(config, name)
        monkeypatch.setattr(config, name, shutil.copytree(folder, moved / folder.name))
    (flags,) = config.build_settings(True, True, False, False)
    script = f"cc -std=c99 -pedantic -Wall -Werror records.c {flags}; ./a.out; ldd a.out"
    assert str(moved) in shell(script, built[0], HETSTAGE_ADDRESS=service.address)
    particles = stage.get("particles")
    assert particles.dtype == np.dtype([("id", "i4"), ("v", "f8", 3)], align=True)
    assert particles["v"].tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_deadlock_of_c_programs_is_proven(built):
    tasks = "a: {command: ./reader, reads: [u], writes: [v]}, "
    tasks += "b: {command: ./other, reads: [v], writes: [u]}"
    (built[0] / "stuck.yaml").write_text(f"tasks: {{{tasks}}}")
    script = """sed 's/"u"/"v"/' reader.c | cc -x c - -o other $(hetstage config --cflags --libs)
        hetstage run stuck.yaml"""
    assert "task 'a' waits for the next step of 'u'" in shell(script, built[0], status=1)


def test_a_dtype_does_not_follow_the_programs_locale(tmp_path):
    source = shlex.quote(str(ROOT / "tests/native/grouping.cpp"))
    assert (
        shell(f"c++ {source} $(hetstage config --cflags --libs); ./a.out", tmp_path) == "|S1024\n"
    )


def test_the_manual_has_every_call_and_error():
    assert [name for name in [*abi.SIGNATURES, *abi.ERRORS] if f"`{name}`" not in PAGE] == []
    names = [abi.call("status_name", -1 - index).decode() for index in range(len(abi.ERRORS))]
    assert names == [f"HETSTAGE_ERR_{name}" for name in abi.ERRORS]


def test_config_needs_an_option(tmp_path):
    assert "--cflags" in shell("hetstage config", tmp_path, status=2)


def test_a_program_that_ends_without_its_put_fails(service, stage, tmp_path):
    source = shlex.quote(str(ROOT / "tests/native/unclosed.c"))
    output = shell(
        f"cc {source} $(hetstage config --cflags --libs); ./a.out",
        tmp_path,
        status=1,
        HETSTAGE_ADDRESS=service.address,
    )
    assert "asynchronous put of 'unclosed' step 0" in output and "last words" in output
