"""Runs the seeded simulation beside this file, which `make build` compiles."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from simulation.planted_faults import FAULTS, SERVER

PROGRAM = Path(__file__).parents[2] / "build/cmake/tests/simulation/hetstage_histories"
QUICK = 10_000
FULL = 100_000
EVENTS = [
    "bulk transfers",
    "crashes",
    "failed peers",
    "full memories",
    "further iterations",
    "histories that spill",
    "holes and gaps",
    "loans",
    "refused puts",
    "resent calls",
    "restarts",
    "timeouts",
    "transactions",
    "workers' jobs",
]


def run(*arguments):
    done = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stdout}{done.stderr}To replay one: {PROGRAM} SEED"
    return done.stdout


def counts(output):
    return {what: int(n) for n, what in re.findall(r"^ +(\d+)  ([a-z' ]+)$", output, re.MULTILINE)}


@pytest.mark.timeout(600)
def test_fixed_seeds():
    seen = counts(run(0, QUICK))
    assert seen["histories"] == QUICK
    assert seen["runs that end well"] > QUICK / 2
    assert [event for event in EVENTS if seen.get(event, 0) < QUICK / 200] == []


def test_a_seed_replays_its_history():
    seeds = range(40)
    alone = [run(seed) for seed in seeds]
    assert alone == [run(seed) for seed in seeds]
    together = counts(run(0, len(seeds)))
    assert together["fingerprint"] == sum(counts(output)["fingerprint"] for output in alone)


def test_planted_faults_still_fit_the_server():
    assert [f.what for f in FAULTS if (SERVER / f.file).read_text().count(f.sound()) != 1] == []


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_many_seeds():
    batch = 5000
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outputs = pool.map(lambda first: run(first, batch), range(QUICK, QUICK + FULL, batch))
        assert sum(counts(output)["histories"] for output in outputs) == FULL
