"""Staged files against ordinary ones."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

TWINS = [sys.executable, Path(__file__).with_name("twins.py")]


MIXED = ["*.h5:/a=file", "*.h5:/b=both"]


@pytest.mark.parametrize("patterns", [["*.h5"], MIXED], ids=["memory", "mixed"])
@pytest.mark.parametrize(
    "seeds", [(0, 12), pytest.param((12, 400), marks=pytest.mark.full)], ids=str
)
@pytest.mark.timeout(600)
def test_random_operations_give_what_hdf5_gives(site, seeds, patterns):
    site.run([*TWINS, *map(str, seeds)], patterns=patterns, threshold=0)


def passed_of_h5pys_suite(folder, environment):
    """Its tests of the plugin path replace that path, and with it the connector."""
    folder.mkdir()
    report = folder / "report.xml"
    command = [sys.executable, "-m", "pytest", "--pyargs", "h5py", "-c", os.devnull, "--tb=line"]
    command += ["-p", "no:cacheprovider", "-k", "not test_h5pl and not test_unregister_filter"]
    command += ["-m", "not mpi", f"--junitxml={report}"]
    subprocess.run(command, cwd=folder, env=environment | {"TMPDIR": str(folder)})
    cases = ElementTree.parse(report).iter("testcase")
    return {(case.get("classname"), case.get("name")) for case in cases if len(case) == 0}


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("threshold", "share", "arrays"), [(None, 0.99, 10), (0, 0.97, 200)])
def test_h5pys_own_suite_passes(site, threshold, share, arrays):
    natively = passed_of_h5pys_suite(site.path / "plain", dict(os.environ))
    staged = passed_of_h5pys_suite(
        site.path / "staged", site.environment(["staged/*"], wait=0, threshold=threshold)
    )
    missed = sorted(natively - staged)
    print(f"{len(natively) - len(missed)} of {len(natively)}; missed:", *missed, sep="\n")
    assert len(natively) > 800
    assert len(missed) <= (1 - share) * len(natively)
    variables = set(site.stage.variables())
    files = {
        name for name in variables if not any(str(up) in variables for up in Path(name).parents)
    }
    assert len(files) > 500 and len(variables - files) > arrays
