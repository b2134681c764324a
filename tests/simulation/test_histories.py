"""Runs the seeded simulation beside this file, which `make build` compiles."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from simulation.planted_faults import FAULTS, SERVER

PROGRAM = Path(__file__).parents[2] / "build/cmake/tests/simulation/hetstage_histories"
QUICK = {"steps": 5000, "ensembles": 500, "routes": 1000, "files": 2000}
FULL = {"steps": 80_000, "ensembles": 10_000, "routes": 10_000, "files": 20_000}
EVENTS = {
    "steps": [
        "bulk transfers",
        "chunks sent in place",
        "crashes",
        "failed peers",
        "full memories",
        "further iterations",
        "histories that spill",
        "holes and gaps",
        "loans",
        "packed chunks",
        "prefetches",
        "refused puts",
        "resent calls",
        "restarts",
        "timeouts",
        "transactions",
        "workers' jobs",
    ],
    "ensembles": [
        "arrivals",
        "crashes",
        "forgotten loops",
        "holes and gaps",
        "restarts",
        "tolerated failures",
    ],
    "routes": [
        "calls across servers",
        "calls declined",
        "calls on routes",
        "grants",
        "restarts",
        "waits reported",
    ],
    "files": [
        "crashes",
        "early states",
        "files kept open",
        "files not found",
        "followed flushes",
        "renamed datasets",
        "renames",
        "restarts",
        "restarts from a flush",
        "unread outputs",
    ],
}
of_each_kind = pytest.mark.parametrize("kind", list(QUICK))


def run(kind, *arguments):
    done = subprocess.run([PROGRAM, kind, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stdout}{done.stderr}To replay one: {PROGRAM} {kind} SEED"
    return done.stdout


def counts(output):
    return {what: int(n) for n, what in re.findall(r"^ +(\d+)  ([a-z' ]+)$", output, re.MULTILINE)}


@of_each_kind
@pytest.mark.timeout(600)
def test_fixed_seeds(kind):
    total = QUICK[kind]
    seen = counts(run(kind, 0, total))
    assert seen["histories"] == total
    assert seen["runs that end well"] > total / 2
    assert [event for event in EVENTS[kind] if seen.get(event, 0) < total / 200] == []


@of_each_kind
def test_a_seed_replays_its_history(kind):
    def replay(seed):
        return re.sub(r"simulation-\d+", "", run(kind, seed))

    seeds = range(20)
    alone = [replay(seed) for seed in seeds]
    assert alone == [replay(seed) for seed in seeds]
    together = counts(run(kind, 0, len(seeds)))
    assert together["fingerprint"] == sum(counts(output)["fingerprint"] for output in alone)


def test_planted_faults_still_fit_the_server():
    assert [f.what for f in FAULTS if (SERVER / f.file).read_text().count(f.sound()) != 1] == []


@of_each_kind
@pytest.mark.full
@pytest.mark.timeout(3600)
def test_many_seeds(kind):
    batch = 2000
    firsts = range(QUICK[kind], QUICK[kind] + FULL[kind], batch)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outputs = pool.map(lambda first: run(kind, first, batch), firsts)
        assert sum(counts(output)["histories"] for output in outputs) == FULL[kind]
