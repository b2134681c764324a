"""The manual runs, and tells of the API as it is. So does the benchmark."""

import dataclasses
import inspect
import re

import pytest
from manual import listings, page, unmentioned
from mapreduce.launching import ROOT, launch
from native.toolchain import shell

from hetstage import mapreduce
from hetstage.mapreduce._job import Settings

pytestmark = pytest.mark.timeout(300)

PAGE = page("mapreduce")


def examples(language):
    return "\n".join(listings(PAGE, language))


def test_the_examples_run(tmp_path):
    (tmp_path / "last.cpp").write_text(examples("cpp"))
    shell(examples("sh"), tmp_path)
    assert (tmp_path / "counts.tsv").read_text() == "be\t2\nnot\t1\nor\t1\nto\t2\n"
    launch(0, "-c", examples("python"), cwd=tmp_path)


def test_every_name_and_setting_is_there():
    names = [*mapreduce.__all__, *(field.name for field in dataclasses.fields(Settings))]
    names += [*inspect.signature(mapreduce.run).parameters][1:-1]
    names += [name for name in vars(mapreduce.Result) if not name.startswith("_")]
    names += mapreduce.Result.__annotations__
    assert unmentioned(names, PAGE) == []


def test_the_benchmark_checks_its_counts_and_prints_the_targets(tmp_path):
    report = launch(0, "-m", "benchmarks.mapreduce", "--quick", "--folder", tmp_path, cwd=ROOT)
    assert len(re.findall(rb"\| (met|\*\*missed\*\*) \|$", report.stdout, re.MULTILINE)) == 4
