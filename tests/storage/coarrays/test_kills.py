"""Whenever an image dies, the next run has all images at one step, and that step's state."""

import os
import random
import re
import subprocess
import sys

import pytest
from storage.coarrays.programs import HERE, Job, build, check_march

full = pytest.mark.full


@pytest.fixture(scope="module")
def killing(tmp_path_factory):
    """What to put before a program, so that it dies in that call of that rank."""
    library = tmp_path_factory.mktemp("killer") / "killer.so"
    subprocess.run(["cc", "-shared", "-fPIC", HERE / "killer.c", "-o", library], check=True)
    script = f'KILL_RANK=$0 KILL_CALL=$1 LD_PRELOAD="$LD_PRELOAD:{library}"; shift; '
    script += 'export KILL_RANK KILL_CALL; exec "$@"'
    return lambda rank, call: ["sh", "-c", script, rank, call]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("seed", "kills", "images", "settings"),
    [
        (1, 20, 2, {}),
        (2, 8, 3, {"sharedfile": True}),
        (5, 6, 4, {"syncimages": "paired"}),
        pytest.param(3, 150, 4, {}, marks=full),
        pytest.param(6, 100, 5, {"syncimages": "paired"}, marks=full),
        pytest.param(4, 150, 3, {"sharedfile": True, "segsize": 16384}, marks=full),
    ],
)
def test_kills_at_seeded_points(job, killing, seed, kills, images, settings):
    choose = random.Random(seed)
    case, passed = "ring" if "syncimages" in settings else "marches", 0
    for _ in range(kills):
        before = killing(choose.randrange(images), choose.randint(1, 60))
        outcome = job.run(case, 10**6, images=images, before=before, **settings)
        assert outcome.was_killed, outcome.errors
        passed = check_march(outcome, passed)
    assert passed > kills // 2
    outcome = job.run(case, passed + 10, images=images, **settings)
    assert outcome.status == 0, outcome.errors
    assert check_march(outcome, passed) == passed + 10


@full
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("rank", "steps"), [(0, 1), (1, 2)])
def test_a_kill_at_each_point_from_the_first_run_to_its_unlinking(job, killing, rank, steps):
    for call in range(1, 200):
        outcome = job.run("marches", steps, before=killing(rank, call), unlink=True)
        if outcome.status == 0:
            break
        rerun = job.run("marches", steps, unlink=True)
        assert rerun.status == 0, rerun.errors
        assert rerun.shown[0] in ([0, 0], [1, 1], [2, 2])
        assert rerun.shown[1] == [0, 0]
        assert job.files() == {}
    assert 20 < call < 199


@full
@pytest.mark.timeout(900)
def test_the_example_reaches_the_unbroken_result(tmp_path, killing):
    source = HERE.parents[2] / "workflows" / "coarrays" / "membrane.f90"
    job = Job(build(source, tmp_path, "-O2"), tmp_path / "kept")
    job.ends(60, 200, tmp_path / "unbroken", images=3, enabled=False)
    choose = random.Random(5)
    kills = 0
    while True:
        before = killing(choose.randrange(3), choose.randint(1, 100))
        outcome = job.run(60, 200, tmp_path / "killed", images=3, before=before)
        if outcome.status == 0:
            break
        assert outcome.was_killed, outcome.errors
        kills += 1
    assert kills > 10
    assert re.search("went from step 1.. to 200|from step 200", outcome.output)
    assert (tmp_path / "killed").read_bytes() == (tmp_path / "unbroken").read_bytes()


@full
@pytest.mark.timeout(900)
def test_power_cuts(cases, tmp_path):
    if os.geteuid() or not os.access("/dev/loop-control", os.W_OK):
        pytest.skip("it takes root and a loop device")
    program = [sys.executable, "-m", "storage.coarrays.power_cuts", cases, tmp_path]
    env = os.environ | {"PYTHONPATH": str(HERE.parents[1])}
    subprocess.run(["unshare", "--mount", *program], env=env, check=True)
