"""A job with a checkpoint, of which one rank kills itself at a chosen line of hetstage.mapreduce.

Usage: victim.py run KIND VICTIM LINES, or victim.py series KIND SEED COUNT for many lone jobs.
"""

import hashlib
import io
import itertools
import json
import os
import random
import shutil
import signal
import sys
import threading
from pathlib import Path

from hetstage import mapreduce as mr
from hetstage.mapreduce import _mapping, _sorted_runs

TASKS, TASK_BYTES = 12, 64
#: A built-in reducer commits copies of its table; a function's is drained; and a table that is too
#: small spills in the middle of tasks.
KINDS = ("sum", "function", "spilling")


def prepare(folder):
    """A line a task. Returns what each kind of job must write."""
    lines = (b"%d" % task for task in range(TASKS))
    (folder / "in").write_bytes(b"".join(line.ljust(TASK_BYTES - 1) + b"\n" for line in lines))
    expected = {}
    for kind in KINDS:
        sums = {}
        for key, value in itertools.chain(*(pairs(kind, task) for task in range(TASKS))):
            sums[key] = sums.get(key, 0) + value
        expected[kind] = b"".join(b"%s\t%d\n" % pair for pair in sorted(sums.items()))
    return expected


def pairs(kind, task):
    """A sum's bits say which tasks are in it, and how often."""
    keys = [b"all", b"%d" % (task % 3), b"task %d" % task]
    if kind == "spilling":
        keys += [b"%d" % ((task * 3 + n) % 17) * 150_000 for n in range(9)]
    return [(key, 16**task) for key in keys]


def committed(folder):
    """The tasks that the checkpoint says are finished, read as the manual describes it."""
    tasks = set()
    for path in folder.glob("checkpoint/*.commit"):
        digest, _, body = path.read_bytes().partition(b"\n")
        assert hashlib.sha256(body).hexdigest().encode() == digest
        tasks.update(*(range(*span) for span in json.loads(body)["tasks"]))
    return tasks


def attempt(folder, ranks, start):
    """Calls `start`, which runs the job, and checks which tasks it does."""
    before = committed(folder)
    (folder / "log").write_text("")
    start()
    begun = [int(task) for task in (folder / "log").read_text().split()]
    after = committed(folder)
    assert len(begun) == len(set(begun))
    assert before.isdisjoint(begun)
    assert before <= after <= before.union(begun)
    assert len(set(begun) - after) <= ranks  # Each rank loses at most the task that it was at.
    return after


def run(kind, victim, lines):
    def map(line):
        with Path("log").open("a") as log:
            log.write(f"{int(line)}\n")
        return pairs(kind, int(line))

    def trace(frame, event, _):
        if event == "line" and next(counter) == lines:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace if frame.f_code.co_filename.startswith(package) else None

    counter, package = itertools.count(), str(Path(mr.__file__).parent)
    _mapping.FAN_IN = _sorted_runs.FAN_IN = 2  # So that runs are merged on the way.
    if mr.world().rank == victim:
        threading.settrace(trace)
        sys.settrace(trace)
    result = mr.run(
        mr.Text("in"),
        map,
        (lambda _, values: sum(values)) if kind == "function" else "sum",
        task_size=TASK_BYTES,
        memory="4MiB",
        checkpoint="checkpoint",
        checkpoint_every=0,
    )
    sys.settrace(None)
    if result is not None:
        result.write(written := io.BytesIO())
        Path("out").write_bytes(written.getvalue())
        Path("lines").write_text(str(next(counter)))


def series(kind, seed, count):
    """Forks each job, which costs far less than starting Python."""

    def fork(lines):
        if (pid := os.fork()) == 0:
            run(kind, 0, lines)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) in (0, -signal.SIGKILL)

    here, chance = Path(), random.Random(seed)
    expected = prepare(here)[kind]
    fork(-1)
    most = int(Path("lines").read_text())
    for _ in range(count):
        shutil.rmtree("checkpoint")
        Path("out").unlink()
        finished = set()
        for _ in range(3):
            left = most * (TASKS - len(finished) + 1) // (TASKS + 1)
            finished = attempt(here, 1, lambda left=left: fork(chance.randrange(left)))
        assert len(attempt(here, 1, lambda: fork(-1))) == TASKS
        assert Path("out").read_bytes() == expected
        assert len(list(Path("checkpoint").glob("*.commit"))) == 1
        assert len(list(Path("checkpoint").iterdir())) <= 6


if __name__ == "__main__":
    {"run": run, "series": series}[sys.argv[1]](sys.argv[2], *map(int, sys.argv[3:]))
