"""`use hetstage`, with gfortran: the cases of cases.f90 and the examples of docs/fortran.md."""

import re
import shutil
import struct

import numpy as np
import pytest
from native.abi import ERRORS
from native.conftest import serve_in
from native.inputs import check_outcomes, encoded
from native.toolchain import ROOT, shell, write_examples
from numpy.testing import assert_array_equal

import hetstage as hs

pytestmark = pytest.mark.skipif(not shutil.which("gfortran"), reason="gfortran is not installed")

PAGE = (ROOT / "docs/fortran.md").read_text()
CUBE = np.arange(3 * 5 * 7.0).reshape(3, 5, 7)

_SLOW_BUILD = pytest.mark.timeout(600)  # Of cases.f90.


@pytest.fixture(
    scope="module",
    params=["-O0 -fcheck=all", pytest.param("-O3", marks=[pytest.mark.full, _SLOW_BUILD])],
)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fortran")
    shutil.copy(ROOT / "tests/native/cases.f90", folder)
    commands = write_examples(PAGE, folder)
    commands += """libs=$(hetstage config --libs)
        gfortran $FLAGS -std=f2018 -Wall -Werror -c "$(hetstage config --fortran-source)"
        for name in cases records; do gfortran $FLAGS $name.f90 hetstage.o -o $name $libs; done"""
    shell(commands, folder, FLAGS=request.param)
    return folder


@pytest.fixture(scope="module")
def service(folder):
    """One for each build: some cases wait for a step, which must never have been deleted."""
    with serve_in(folder) as running:
        yield running


@pytest.fixture
def run(folder, stage):
    stage.put("cube", CUBE)
    return lambda command: shell(f"./{command}", folder, HETSTAGE_ADDRESS=stage.address)


def test_the_table_of_inputs(folder, stage):
    def in_fortran(cases):
        with (folder / "table").open("wb") as table:
            for case in cases:
                texts = [encoded(text) for text in (case.name, case.dtype, case.attrs)]
                numbers = case.step, case.start, case.count, case.shape, case.timeout
                table.writelines([struct.pack("4qd3q", *numbers, *map(len, texts)), *texts])
        statuses = shell("./cases table", folder, HETSTAGE_ADDRESS=stage.address).split()
        return [ERRORS[-1 - status] if status else None for status in map(int, statuses)]

    check_outcomes(stage, in_fortran)


def test_every_type_and_rank(run, stage):
    run("cases types")
    expected = {
        "i1": np.ones((2, 1, 2, 1, 1, 1, 2)),
        "i2": np.full((2, *[1] * 7, 3), 2),
        "i4": [4, 4],
        "i8": 8,
        "f4": 4,
        "f8": [],
        "c8": [8 + 1j],
        "c16": [1 + 6j, 2 + 7j],
        "b1": [True, False],
        "S3": ["abc", "de "],
    }
    for dtype, values in expected.items():
        assert_array_equal(stage.get(dtype), np.array(values, dtype), strict=True)


def test_sections_count_from_one(run, stage):
    run("cases sections")
    assert_array_equal(stage.get("shifted"), CUBE)
    assert_array_equal(stage.get("section"), CUBE[::-1, 1, ::3])
    assert_array_equal(stage.get("expression"), 2 * CUBE[[2, 0]])
    assert_array_equal(stage.get("parts"), CUBE)
    assert stage.info("parts").blocks == [hs.decompose(CUBE.shape, 4, part) for part in range(4)]


def test_local_blocks_count_from_one(run, stage):
    run("cases local_blocks")
    assert_array_equal(stage.get("rows"), CUBE)
    assert_array_equal(stage.get("slabs", block=1), CUBE[:, :, 3:])


def test_components_of_derived_types(run, stage):
    run("cases components")
    ids = np.arange(1, 5001)
    assert_array_equal(stage.get("id"), ids[::2])
    assert stage.get("p").dtype == [("id", "i4"), ("z", "c16")]
    assert_array_equal(stage.get("p")["z"], ids - 1j * ids)


def test_requests_use_the_section_itself(run, stage):
    run("cases requests")
    assert_array_equal(stage.get("lent"), -CUBE[::2, :, 6])


def test_reservations_and_views_are_pointers(run, stage):
    run("cases leases")
    assert_array_equal(stage.get("r"), CUBE)
    assert (stage.info("r").attrs, stage.get("one")) == ({"t": 1}, 5)


def test_steps_info_and_attributes(run, stage):
    for step in (0, 2, 3, 2**40):
        stage.put("a", step, step)
    attrs = {"time": 0.1, "origin": [1, -2], "unit": "K"}
    stage.put("bb", np.ones((1, 3), "i2"), 2, box=np.s_[:1], shape=(4, 3), attrs=attrs)
    stage.put("bb", np.ones((3, 3), "i2"), 2, box=np.s_[1:], shape=(4, 3))
    run("cases catalog")
    assert stage.variables() == ["a", "cube", "done"]
    with pytest.raises(hs.MissingData):
        stage.get("a", 2)


def test_a_steps_puts_appear_together_or_not_at_all(run, stage):
    run("cases steps")
    assert (stage.variable("t").steps, stage.variable("field").steps) == ([1, 3], [1])
    assert_array_equal(stage.get("field", 1), CUBE)


def test_close_reports_a_failed_put_that_nobody_waited_for(run, stage):
    run("cases unwatched")
    assert_array_equal(stage.get("cube"), CUBE)


def test_errors_stop_nothing(run, stage):
    run("cases errors")
    with pytest.raises(hs.PeerFailed, match=r"failed: it diverged\."):
        list(stage.steps("doomed"))


def test_a_group(run, stage):
    run("cases group")
    assert stage.get("shapeless").tolist() == [0, 0, 1, 1]


def test_the_examples_of_the_manual(run, stage):
    stage.put("u", CUBE[0] ** 2, 4)
    stage.finish("u")
    run("smooth")
    around = np.roll(CUBE[0] ** 2, 1, 0) + np.roll(CUBE[0] ** 2, -1, 0)
    assert_array_equal(stage.get("smooth", 4), around / 2)
    run("records")
    assert stage.get("particles")["v"].tolist() == [[1, 2, 3], [4, 5, 6]]


def test_the_manual_has_every_public_name():
    source = (ROOT / "csrc/fortran/hetstage.f90.in").read_text()
    public = re.findall(r"hetstage_(\w+)", "".join(re.findall(r"public ::.*\n", source)))
    assert len(public) > 30
    assert [name for name in public if not re.search(rf"(`|hetstage_){name}\b", PAGE)] == []
