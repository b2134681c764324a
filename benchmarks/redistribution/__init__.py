"""LowFive's grid and particles against a direct MPI redistribution, on one host and on two."""

import itertools
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import yaml

from benchmarks import harness
from benchmarks.redistribution.problem import DTYPES, Problem
from tests.hosts.cluster import HEAD, Cluster, why_not

METHODS = ("hetstage", "types", "packed")
START_SECONDS = 120

# Seconds a step, and the bytes that the writers' host has sent.
Trial = Callable[[str, int], tuple[float, int]]


def describe_workflow(problem: Problem, address: str, spread: bool) -> str:
    """With `spread`, writers are on host a and readers on b, under MPI as under hetstage."""

    def task(role: str, ranks: int, hosts: list[str]) -> dict[str, object]:
        sizes = map(str, (problem.writers, problem.readers, problem.points))
        command = ["python", "-m", "benchmarks.redistribution.worker", address, role, *sizes]
        placed = {"hosts": hosts} if spread else {}
        return {"command": command, "ranks": ranks, "cwd": str(Path(__file__).parents[2])} | placed

    tasks = {
        "writer": task("write", problem.writers, ["a"]) | {"writes": list(DTYPES)},
        "reader": task("read", problem.readers, ["b"]) | {"reads": list(DTYPES)},
        # As many on each host; those that b has too many do nothing.
        "direct": task("mpi", 2 * problem.writers, ["a", "b"]),
    }
    data = {name: {"queue": 1} for name in DTYPES}
    return yaml.safe_dump({"tasks": tasks, "data": data}).replace("$", "$$")


@contextmanager
def start(problem: Problem, cluster: Cluster | None) -> Iterator[Trial]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="redistribution-")))
        address, file = str(folder / "driver"), folder / "workflow.yaml"
        file.write_text(describe_workflow(problem, address, cluster is not None))
        listener = stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        listener.settimeout(START_SECONDS)
        command = [sys.executable, "-m", "hetstage", "run", file, "--run-dir", folder / "run"]
        prefix, env = (cluster.on(HEAD), cluster.env) if cluster else ([], {})
        stack.enter_context(subprocess.Popen([*prefix, *command], stdout=2, env=os.environ | env))
        workers: dict[str, list[Connection]] = {method: [] for method in METHODS}
        for _ in range(3 * problem.writers + problem.readers):
            worker = stack.enter_context(Connection(listener.accept()[0].detach()))
            stack.callback(worker.send, None)
            for method in worker.recv():
                workers[method].append(worker)
        counters = {method: itertools.count() for method in METHODS}

        def tell(method: str, order: object) -> None:
            for worker in workers[method]:
                worker.send(order)
            for worker in workers[method]:
                worker.recv()

        def sent_bytes() -> int:
            return cluster.sent_bytes("a") if cluster else 0

        def trial(method: str, steps: int) -> tuple[float, int]:
            sent, began = sent_bytes(), time.perf_counter()
            tell(method, (method, list(itertools.islice(counters[method], steps))))
            result = (time.perf_counter() - began) / steps, (sent_bytes() - sent) // steps
            tell(method, "check")
            return result

        yield trial


def main(argv: Sequence[str]) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    # Writers, readers, and points a writer; then steps in a burst.
    cases = [
        (Problem(w, r, n), steps)
        for w, r in ((3, 1), (6, 4))
        for n, steps in ((10**6, 12), (10**7, 3))
    ]
    rounds = 3
    if quick:
        cases, rounds = [(Problem(3, 2, 20_000), 2)], 1
    rows, targets, most_sent = [], [], 0.0
    with ExitStack() as stack:
        clusters: list[Cluster | None] = [None]
        if reason := why_not():
            print(f"Only on one host, as two cannot be made: {reason}\n")
        else:
            clusters.append(stack.enter_context(Cluster(["a", "b"])))
        for cluster, (problem, steps) in itertools.product(clusters, cases):
            with start(problem, cluster) as trial:
                copy = harness.timed(harness.memcpy(problem.size_bytes))
                trials = {m: partial(trial, m, steps) for m in METHODS}
                runs = harness.interleaved(trials | {"memcpy": copy}, 1 + rounds)
            copied = statistics.median(runs.pop("memcpy")[1:])
            seconds = {m: statistics.median(t for t, _ in found[1:]) for m, found in runs.items()}
            most_sent = max(most_sent, *(n / problem.size_bytes for _, n in runs["hetstage"][1:]))
            size = f"{problem.size_bytes / problem.writers / 2**20:.3g} MiB"
            case = (2 if cluster else 1, f"{problem.writers} to {problem.readers}", size)
            ratio = seconds["hetstage"] / min(seconds["types"], seconds["packed"])
            times = map(harness.duration, (*(seconds[m] for m in METHODS), copied))
            rows.append((*case, *times, f"{ratio:.2f}x"))
            targets.append(ratio)
    print(f"{harness.hardware()}\n")
    methods = ("hetstage", "MPI, subarray types", "MPI, packed", harness.MEMCPY)
    harness.print_table(("hosts", "ranks", "a writer", *methods, "over the better MPI"), rows)
    found = [
        harness.at_most("time over MPI's on one host, at worst", max(targets[: len(cases)]), 1.5)
    ]
    if most_sent:
        found += [
            harness.at_most(
                "time over MPI's on two hosts, at worst", max(targets[len(cases) :]), 1.5
            ),
            harness.at_most("bytes on the wire over the intersections", most_sent, 1.02),
        ]
    harness.print_targets(found)
