"""Whoever is killed, and whenever, a rerun counts every record once and does only what is left."""

import functools
import os
import random
import shutil

import pytest
from mapreduce import victim
from mapreduce.launching import HERE, launch, lines_of, prose, wordcount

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


KILLED_WORDCOUNT = """
import os, signal, sys, threading, time
from pathlib import Path
from hetstage import mapreduce
from hetstage.cli import main

def kill():
    while not any(Path("checkpoint").glob("*.commit")):
        time.sleep(0.001)
    time.sleep(seconds)
    os.kill(os.getpid(), signal.SIGKILL)

victim, seconds = int(sys.argv.pop(1)), float(sys.argv.pop(1))
if mapreduce.world().rank == victim:
    threading.Thread(target=kill, daemon=True).start()
main()
"""


@pytest.mark.full
@pytest.mark.parametrize("seed", range(12))
def test_the_word_count_is_killed_in_the_middle_of_anything(tmp_path, seed):
    """The kill comes at a time and not at a line, so also within the kernels and within MPI."""
    chance = random.Random(seed)
    (tmp_path / "in").write_bytes(text := prose(200_000, 100_000, seed) * 20)
    arguments = ["in", "--checkpoint=checkpoint", "--output=out"]
    arguments += chance.choice([[], ["--memory=4MiB"], ["--checkpoint-every=0"]])
    options = {"cwd": tmp_path, "family": ("MPICH", "Open MPI")[seed % 2]}
    for ranks in chance.choices([1, 2, 3], k=3):
        kill = "-c", KILLED_WORDCOUNT, chance.randrange(ranks), chance.random() / 10
        launch(ranks, *kill, "wordcount", *arguments, status=None, **options)
    assert "Resumed" in wordcount(2, *arguments, **options).stderr
    assert (tmp_path / "out").read_bytes() == lines_of(text)


@pytest.mark.full
def test_a_workflow_restarts_a_job_that_goes_on(tmp_path):
    (tmp_path / "in").write_text("a\n" * 10)
    (tmp_path / "job.py").write_text(RESTARTED)
    (tmp_path / "workflow.yaml").write_text("tasks: {job: {command: python job.py, restarts: 1}}")
    launch(0, "-m", "hetstage", "run", "workflow.yaml", cwd=tmp_path)
    assert (tmp_path / "out").read_text() == "{b'a': 10} 6 [4]"


RESTARTED = """
import os, signal
from hetstage import mapreduce

def map(line, position):
    if position.offset == 12 and os.environ["HETSTAGE_ATTEMPT"] == "0":
        os.kill(os.getpid(), signal.SIGKILL)
    return [(line, 1)]

settings = {"task_size": 2, "checkpoint": "kept", "checkpoint_every": 0}
result = mapreduce.run(mapreduce.Text("in"), map, positions=True, **settings)
open("out", "w").write(f"{dict(result)} {result.resumed_tasks} {result.tasks_by_rank}")
"""


@pytest.mark.parametrize("ranks", [0, 2])
def test_a_stored_checkpoint_of_version_1_is_resumed(tmp_path, ranks):
    """A job of two ranks left it: one had finished its Map, and the other was killed in its own."""
    shutil.copytree(HERE / "samples/version-1", tmp_path, dirs_exist_ok=True)
    os.utime(tmp_path / "words.txt", (1_700_000_000, 1_700_000_000))
    done = wordcount(ranks, "words.txt", "--checkpoint=checkpoint", "--task-size=128", cwd=tmp_path)
    assert done.stdout == lines_of((tmp_path / "words.txt").read_bytes())
    assert done.stderr == "Resumed: 6 of 8 tasks were finished.\n"
