"""Mappers and reducers in C++ and C."""

import shlex
import subprocess

import pytest
from mapreduce.launching import HERE, ROOT, launch

from hetstage import mapreduce as mr

pytestmark = pytest.mark.timeout(300)

PROGRAM = """
import numpy as np, hetstage as hs
from hetstage import mapreduce as mr
from mapreduce.cases import refused

open("in", "w").write("".join(f"{n}\\n" for n in range(-20, 100)))
open("bad", "w").write("1\\n22\\nx\\n")
job, text = mr.Library("job.so", "2"), mr.Text("in")
groups = {d: [2 * n for n in range(-20, 100) if np.fmod(n, 10) == d] for d in range(-9, 10)}
for reduce, plain in (job, np.mean), ("max", max), (lambda _, v: v[0], min):
    result = mr.run(text, job, reduce, task_size=50)
    assert list(result) == [(digit, plain(group)) for digit, group in groups.items()]
assert dict(mr.run(text, lambda line: [(-1, int(line))], job)) == {-1: 39.5}

with refused("map failed at byte 5 of 'bad'", "stoi"):
    mr.run(mr.Text("bad"), job)
with refused("reduce failed at the key 99: too large"):
    mr.run(text, lambda line: [(99, 0)], job)
with refused("job.so are int", kind=TypeError):
    mr.run(text, job, keys=str)
with refused("stod", kind=ValueError):
    mr.Library("job.so", "no number")
mr.run(text, job, checkpoint="kept")
with refused("another mapper"):
    mr.run(text, mr.Library("job.so", "3"), checkpoint="kept")

with hs.serve(memory="64MiB") as service, hs.connect(service.address) as stage:
    stage.put("u", u := np.asfortranarray(np.arange(60.0).reshape(5, 4, 3)))
    result = mr.run(mr.Staged(stage, "u"), job, job, task_size=200)
    assert result.arrays()[1].tolist() == (2 * u.mean(axis=(1, 2))).tolist()
    u[3, 1, 2] = -1
    stage.put("u", u, 1)
    with refused("index (3, 1, 2) of 'u'", "a negative element"):
        mr.run(mr.Staged(stage, "u", 1), job, task_size=200)
print("done")
"""

IN_C = """
#include <hetstage_mapreduce.h>
static const hetstage_mr_job job = {%s};
const hetstage_mr_job* hetstage_mapreduce_job(void) { return &job; }
"""


def build(compiler, source, target):
    flags = f"-shared -fPIC -Wall -Werror -pedantic -I{ROOT / 'csrc/include'}"
    subprocess.run([*shlex.split(f"{compiler} {flags}"), source, "-o", target], check=True)
    return target


def test_a_library_maps_and_reduces_with_python_or_without(tmp_path):
    build("c++ -std=c++17", HERE / "job.cpp", tmp_path / "job.so")
    assert launch(0, "-c", PROGRAM, cwd=tmp_path).stdout == b"done\n"


def test_what_is_no_such_library_is_refused(tmp_path):
    def load(name, source):
        (tmp_path / "job.c").write_text(source)
        return mr.Library(build("cc -std=c99", tmp_path / "job.c", tmp_path / name))

    with pytest.raises(ValueError, match="No such file"):
        mr.Library(tmp_path / "absent.so")
    with pytest.raises(ValueError, match="-shared"):
        mr.Library(__file__)
    with pytest.raises(ValueError, match="HETSTAGE_MAPREDUCE"):
        load("none.so", "int nothing;")
    with pytest.raises(ValueError, match="version 2"):
        load("later.so", IN_C % "HETSTAGE_MAPREDUCE_ABI + 1")
    with pytest.raises(TypeError, match="has no map"):
        mr.run(mr.Text([]), load("idle.so", IN_C % "1"))
    with pytest.raises(ValueError, match="has changed since"):
        load("idle.so", IN_C % "1, HETSTAGE_MR_INT")
