"""Whoever is killed, and whenever, a rerun counts every record once and does only what is left."""

import functools
import os
import random
import shutil

import pytest
from mapreduce import victim
from mapreduce.launching import HERE, launch, lines_of, wordcount

pytestmark = pytest.mark.timeout(600)


@pytest.mark.parametrize("count", [3, pytest.param(60, marks=pytest.mark.full)])
@pytest.mark.parametrize("kind", victim.KINDS)
def test_a_lone_job_is_killed_three_times_and_rerun(tmp_path, kind, count):
    launch(0, HERE / "victim.py", "series", kind, count, count, cwd=tmp_path)
    assert len(victim.committed(tmp_path)) == victim.TASKS


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 48))]
)
def test_any_rank_is_killed_and_the_rerun_has_other_ranks(tmp_path, seed):
    chance, kind = random.Random(seed), victim.KINDS[seed % 3]
    expected = victim.prepare(tmp_path)[kind]
    for is_last in False, False, True:
        ranks = chance.choice([2, 3] if seed < 2 else [1, 2, 3, 4])
        lines = -1 if is_last else chance.randrange(200, 4000 if kind == "spilling" else 1400)
        arguments = HERE / "victim.py", "run", kind, chance.randrange(ranks), lines
        options = {"family": ("MPICH", "Open MPI")[seed % 2], "status": 0 if is_last else None}
        start = functools.partial(launch, ranks, *arguments, cwd=tmp_path, **options)
        finished = victim.attempt(tmp_path, ranks, start)
    assert len(finished) == victim.TASKS
    assert (tmp_path / "out").read_bytes() == expected


@pytest.mark.parametrize("ranks", [0, 2])
def test_a_stored_checkpoint_of_version_1_is_resumed(tmp_path, ranks):
    """A job of two ranks left it: one had finished its Map, and the other was killed in its own."""
    shutil.copytree(HERE / "samples/version-1", tmp_path, dirs_exist_ok=True)
    os.utime(tmp_path / "words.txt", (1_700_000_000, 1_700_000_000))
    done = wordcount(ranks, "words.txt", "--checkpoint=checkpoint", "--task-size=128", cwd=tmp_path)
    assert done.stdout == lines_of((tmp_path / "words.txt").read_bytes())
    assert done.stderr == "Resumed: 6 of 8 tasks were finished.\n"
