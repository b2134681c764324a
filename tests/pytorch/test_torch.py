"""Runs `cases.py` and the manual under conda-forge's CPU build of PyTorch.

PyPI's build needs gigabytes of CUDA libraries. The other Python also gets this one's packages.
"""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from conda import fetched
from manual import ROOT, listings, page

pytestmark = pytest.mark.timeout(900)


def run(*arguments, cwd=ROOT):
    version = sysconfig.get_python_version()
    prefix = fetched(f"torch/{version}", "pytorch=*=cpu_generic*", f"python={version}")
    paths = [str(ROOT / "src"), sysconfig.get_path("platlib")]
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "MPI4PY_LIBMPI": str(Path(sys.prefix, "lib/libmpi.so.12")),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "OMP_NUM_THREADS": "1",
    }
    subprocess.run([prefix / "bin/python", *arguments], cwd=cwd, env=env, check=True)


@pytest.mark.parametrize("marks", ["not full", pytest.param("full", marks=pytest.mark.full)])
def test_cases(marks):
    plugins = ["-p", "pytest_timeout", "-p", "no:cacheprovider"]
    run(
        "-m",
        "pytest",
        *plugins,
        "-q",
        "--tb=short",
        "-m",
        marks,
        Path(__file__).with_name("cases.py"),
    )


@pytest.mark.full
def test_the_gpu_example_runs_without_one():
    plugins = ["-p", "pytest_timeout", "-p", "no:cacheprovider"]
    run("-m", "pytest", *plugins, "-q", Path(__file__).with_name("gpu_example.py"))


@pytest.mark.full
def test_the_manual_runs(tmp_path):
    *programs, tensors = listings(page("torch"), "python")
    for text in [*programs, *listings(page("torch"), "yaml")]:
        (tmp_path / re.match(r"# (\S+)", text)[1]).write_text(text)
    run("-m", "hetstage", "run", "workflow.yaml", "--follow", cwd=tmp_path)
    run("-c", tensors)


def test_nothing_else_imports_torch():
    sources = (ROOT / "src/hetstage").rglob("*.py")
    importers = [s for s in sources if re.search(r"^ *(import|from) torch\b", s.read_text(), re.M)]
    assert {source.parent.name for source in importers} == {"torch"}
