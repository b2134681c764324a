"""The cases of cases.py, with the library preloaded and through hetstage.storage."""

import json
import sys

import pytest
from storage.windows import cases, mpis

pytestmark = pytest.mark.timeout(600)

QUICK = [("mpich", "preloaded"), ("openmpi4", "direct")]
EVERY = [
    pytest.param(name, way, marks=() if (name, way) in QUICK else pytest.mark.full)
    for name in ("mpich", "openmpi4", "openmpi5", "mpich4")
    for way in ("preloaded", "direct")
]
CRAMP = """set -e
mkdir small frozen
mount -t tmpfs -o size=1m none small
mount -t tmpfs none frozen && echo 123456789 >frozen/kept && mount -o remount,ro frozen
mount -t tmpfs -o size=128m none /dev/shm
exec "$@"
"""


def check(name, way, names, folder, ranks=2, **more):
    command = [sys.executable, cases.__file__, way, *names]
    options = ["--windows"] if way == "preloaded" else []
    mpis.find(name).run(ranks, command, folder, options, **more)
    assert json.loads((folder / "passed.json").read_text()) == list(names)


@pytest.mark.parametrize(("name", "way"), EVERY)
def test_on_one_host(name, way, tmp_path):
    check(name, way, cases.CASES, tmp_path)


@pytest.mark.parametrize(("name", "way"), EVERY)
def test_with_little_room(name, way, tmp_path):
    before = ["unshare", "--map-root-user", "--mount", "sh", "-c", CRAMP, "sh"]
    env = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    check(name, way, cases.CRAMPED, tmp_path, before=before, env=env)


@pytest.mark.full
@pytest.mark.parametrize("name", ["mpich", "openmpi4"])
def test_with_three_ranks(name, tmp_path):
    check(name, "preloaded", cases.CASES, tmp_path, ranks=3)


@pytest.mark.full
@pytest.mark.parametrize("name", ["mpich", "openmpi4"])
def test_with_threads(name, tmp_path):
    check(name, "preloaded", ["threads_make_and_use_windows_at_once"], tmp_path)


@pytest.mark.full
def test_the_functions_work_beside_the_preloaded_library(tmp_path):
    names = list(cases.CASES)[:3]
    mpis.find("openmpi4").run(2, [sys.executable, cases.__file__, "direct", *names], tmp_path)
    assert json.loads((tmp_path / "passed.json").read_text()) == names
