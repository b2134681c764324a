"""The manual runs, and tells of the API as it is. So does the benchmark."""

import inspect
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from manual import ROOT, listings, page, unmentioned

from benchmarks import storage as benchmark
from hetstage import storage
from hetstage.cli.config import build_settings

PAGE = page("storage")


def test_the_python_examples_run(python, tmp_path):
    python("\n".join(listings(PAGE, "python")))
    assert np.fromfile(tmp_path / "copy.bin").sum() == 512 * 4096


def test_the_c_example_runs(tmp_path):
    (source,), (flags,) = listings(PAGE, "c"), build_settings(True, True, False, False)
    (tmp_path / "main.c").write_text(source)
    command = ["cc", "-Wall", "-Werror", "main.c", *shlex.split(flags), "-lummap"]
    subprocess.run(command, cwd=tmp_path, check=True)
    subprocess.run("./a.out", cwd=tmp_path, check=True)
    assert np.fromfile(tmp_path / "second.bin", "u1").sum() == 21 * (16 << 20) + 1


def test_every_option_call_and_figure_is_there(path):
    with storage.ummap(path, 1, "u1") as m:
        names = [*m.stats(), *list(inspect.signature(storage.ummap).parameters)[3:]]
    names += [name for name in vars(storage.Mapped) if not name.startswith("_")]
    names += re.findall(r"(ummap_\w+)\(", (ROOT / "csrc/include/ummap.h").read_text())
    assert unmentioned(names, PAGE) == []


@pytest.mark.full
def test_the_benchmark_checks_its_data_and_meets_the_bound_on_writes(tmp_path):
    # In a process of its own, as it counts what every thread writes.
    command = [sys.executable, "-m", "benchmarks.storage", "--quick", "--folder", tmp_path]
    report = subprocess.check_output(command, cwd=ROOT, text=True)
    assert report.count("% | at most 1% | met |") == 2


@pytest.mark.full
def test_resident_memory_keeps_to_the_limit(path, mechanism):
    assert benchmark.memory(path, 64 << 20, mechanism).met
