"""CPU time and memory at ten times the steps, blocks, variables and ranks."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import harness, simulation

HERE = Path(__file__).parent

# Ten times the job, and a fifth more for the caches and for noise.
BOUND = 12
# Less is within what an allocator takes from the system at once.
LEAST_BYTES = 1 << 20


@dataclass(frozen=True)
class Job:
    steps: int
    blocks: int = 1
    variables: int = 1
    writers: int = 1
    readers: int = 1


@dataclass(frozen=True)
class Cost:
    seconds: Sequence[float]
    bytes: Sequence[float]


def run(job: Job) -> Cost:
    """Of the server, the launcher and the report. The last two share their memory."""
    names = [f"v{number}" for number in range(job.variables)]
    command = [sys.executable, str(HERE / "worker.py"), job.steps, job.blocks, job.variables]
    task = {"command": list(map(str, command)), "env": {"OPENBLAS_NUM_THREADS": "1"}}
    tasks = {
        "writer": task | {"ranks": job.writers, "writes": names},
        "reader": task | {"ranks": job.readers, "reads": names},
    }
    with tempfile.TemporaryDirectory(prefix="growth-") as scratch:
        file = Path(scratch, "workflow.yaml")
        file.write_text(json.dumps({"tasks": tasks}))
        launcher = [sys.executable, "-m", "benchmarks.growth.launcher", str(file)]
        found = json.loads(subprocess.check_output(launcher, cwd=HERE.parents[1]))
    if found.pop("puts") != job.steps * job.blocks * job.variables:
        raise ValueError("the trace lacks some puts")
    return Cost(**found)


def simulate(writers: int) -> Cost:
    """The time of the server with flow control and of all others, and the memory of them all."""
    servers = max(writers // 48, 2)
    command = [simulation.PROGRAM, *map(str, (writers, writers // 3, servers, 1, 1, 3)), "lagging"]
    found = json.loads(subprocess.check_output(command))
    first, *others = found["seconds"]
    return Cost([first, sum(others)], [found["peak_bytes"]])


def compare(
    header: Sequence[str], trials: dict[tuple[str, int], Callable[[], Cost]], rounds: int
) -> list[harness.Target]:
    """Prints a table of the trials, which are pairs of a size and ten times that."""
    costs = {
        case: Cost(
            np.median([cost.seconds for cost in found], axis=0),
            np.median([cost.bytes for cost in found], axis=0).clip(LEAST_BYTES),
        )
        for case, found in harness.interleaved(trials, rounds).items()
    }
    harness.print_table(
        ("", *header),
        [
            (
                f"{count:,} {what}",
                *map(harness.duration, cost.seconds),
                *(f"{size / 2**20:.0f} MiB" for size in cost.bytes),
            )
            for (what, count), cost in costs.items()
        ],
    )
    cases = list(costs.items())
    return [
        harness.at_most(f"ten times the {what}: {name}", max(np.divide(after, before)), BOUND)
        for ((what, _), small), (_, large) in zip(cases[::2], cases[1::2], strict=True)
        for name, before, after in (
            ("CPU time", small.seconds, large.seconds),
            ("memory", small.bytes, large.bytes),
        )
    ]


def main(argv: Sequence[str]) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    jobs = {
        **{("steps", n): Job(n) for n in (1000, 10_000)},
        **{("blocks", n): Job(4, blocks=n) for n in (500, 5000)},
        **{("variables", n): Job(10, variables=n) for n in (100, 1000)},
        **{("ranks", 2 * n): Job(200, n, writers=n, readers=n) for n in (1, 10)},
    }
    if quick:
        jobs = {("steps", n): Job(n, blocks=3, variables=2, writers=2) for n in (1, 10)}
    rounds = 1 if quick else 3
    print(harness.hardware(), end="\n\n")
    targets = compare(
        ("server", "launcher", "report", "server's memory", "launcher's and report's"),
        {case: partial(run, job) for case, job in jobs.items()},
        rounds,
    )
    targets += compare(
        ("the server with flow control", "all other servers", "memory"),
        {
            ("simulated ranks", n + n // 3): partial(simulate, n)
            for n in ((48, 480) if quick else (1200, 12_000))
        },
        rounds,
    )
    harness.print_targets(targets)
