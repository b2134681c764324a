"""Staged files against ordinary ones."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hdf5.builds import Build

TWINS = [sys.executable, Path(__file__).with_name("twins.py")]


MIXED = ["*.h5:/a=file", "*.h5:/b=both"]


@pytest.mark.parametrize("patterns", [["*.h5"], MIXED], ids=["memory", "mixed"])
@pytest.mark.parametrize(
    "seeds", [(0, 12), pytest.param((12, 400), marks=pytest.mark.full)], ids=str
)
@pytest.mark.timeout(600)
def test_random_operations_give_what_hdf5_gives(site, seeds, patterns):
    site.run([*TWINS, *map(str, seeds)], patterns=patterns, threshold=0)


def test_random_virtual_datasets_read_as_in_hdf5(site):
    site.run([sys.executable, Path(__file__).with_name("virtual_twins.py"), "0", "15"], threshold=0)
    assert "14-2.h5/u" in site.stage.variables()


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.parametrize("patterns", [["*.h5"], MIXED], ids=["memory", "mixed"])
def test_random_operations_of_two_ranks_give_what_hdf5_gives(site, patterns):
    build = Build("h5py-mpich")
    script = Path(__file__).with_name("ranks_twins.py")
    command = [*build.mpiexec(2), build.prefix / "bin" / "python", script, "0", "15"]
    site.run(command, patterns=patterns)
    assert any(name.endswith(".h5/c") for name in site.stage.variables())


def passed_of_h5pys_suite(folder, environment, *options):
    report = folder / "report.xml"
    command = [sys.executable, "-m", "pytest", "--pyargs", "h5py", "--tb=line", "-m", "not mpi"]
    # Some of its tests start pytest again, which must not take this project's settings either.
    added = {"TMPDIR": str(folder), "PYTEST_ADDOPTS": f"-c {os.devnull} -p no:cacheprovider"}
    subprocess.run(
        [*command, *options, f"--junitxml={report}"], cwd=folder, env=environment | added
    )
    cases = ElementTree.parse(report).iter("testcase")
    return {(case.get("classname"), case.get("name")) for case in cases if len(case) == 0}


@pytest.fixture(scope="module")
def natively(tmp_path_factory):
    return passed_of_h5pys_suite(tmp_path_factory.mktemp("plain"), dict(os.environ))


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("threshold", "share", "arrays"), [(None, 0.99, 10), (0, 0.97, 200)])
def test_h5pys_own_suite_passes(site, natively, threshold, share, arrays):
    environment = site.environment(["staged/*"], wait=0, threshold=threshold)
    folder = site.path / "staged"
    folder.mkdir()
    environment["PYTHONPATH"] = str(Path(__file__).parents[1])
    staged = passed_of_h5pys_suite(folder, environment, "-p", "hdf5.noting")
    missed = sorted(natively - staged)
    print(f"{len(natively) - len(missed)} of {len(natively)}; missed:", *missed, sep="\n")
    assert len(natively) > 800
    assert len(missed) <= (1 - share) * len(natively)
    variables = set((folder / "variables.txt").read_text().splitlines())
    files = {
        name for name in variables if not any(str(up) in variables for up in Path(name).parents)
    }
    assert len(files) > 500 and len(variables - files) > arrays
