"""Starts a job for each method, and keeps them asleep so that they can take turns."""

import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.redistribution.cases import Case
from tests.hosts.cluster import HEAD, Cluster

ROOT = Path(__file__).parents[2]
LIMIT_SECONDS = 120
_WORKER = ("-m", "benchmarks.redistribution.worker")

_SST_ENVIRONMENT = {
    "ATOM_SERVER_HOST": "",  # Or SST tries to register its names with a public server.
    # ADIOS2 allocates a buffer for each step. These keep its pages, where glibc would unmap them.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
}


@dataclass(frozen=True)
class Burst:
    """Each is for one step."""

    seconds: float
    #: In the calls that move it, as the mean of all ranks. The first step fills the pipeline, and
    #: does not count.
    inside_seconds: float
    sent_bytes: int  # By the writers' host.


class Rig:
    def __init__(self, case: Case, cluster: Cluster | None) -> None:
        self._case, self._cluster = case, cluster
        self.workers: dict[str, list[Connection]] = defaultdict(list)
        self._steps: dict[str, Iterator[int]] = defaultdict(itertools.count)

    def burst(self, method: str, compute_seconds: float = 0) -> Burst:
        steps = list(itertools.islice(self._steps[method], self._case.steps))
        sent, began = self._sent_bytes(), time.perf_counter()
        inside = self._ask(method, (method, steps, compute_seconds))
        burst = Burst(
            (time.perf_counter() - began) / len(steps),
            statistics.mean(seconds for rank in inside for seconds in rank[1:]),
            (self._sent_bytes() - sent) // len(steps),
        )
        self._ask(method, "check")
        return burst

    def _ask(self, method: str, order: object) -> list[Any]:
        for worker in self.workers[method]:
            worker.send(order)
        return [_answer(worker) for worker in self.workers[method]]

    def _sent_bytes(self) -> int:
        return self._cluster.sent_bytes("a") if self._cluster else 0


@contextmanager
def start(case: Case, cluster: Cluster | None, adios2: Path | None) -> Iterator[Rig]:
    """On a cluster, writers are on host a and readers on b. `adios2` is its MPI build's prefix."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="redistribution-")))
        address, file = str(folder / "driver"), folder / "workflow.yaml"
        file.write_text(_workflow(case, address, cluster is not None))
        listener = stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        listener.settimeout(LIMIT_SECONDS)

        ranks = case.writers + case.readers
        hosts = ["-hosts", f"a:{case.writers},b:{case.readers}"] if cluster else []
        placed = [*hosts, "-n", str(ranks)]
        jobs: list[tuple[list[str | Path], dict[str, str]]] = [
            ([sys.executable, "-m", "hetstage", "run", file, "--run-dir", folder / "run"], {}),
            ([_own_mpiexec(), *placed, sys.executable, *_WORKER, address, "mpi"], {}),
        ]
        if adios2:
            command = [adios2 / "bin/mpiexec", *placed, adios2 / "bin/python", *_WORKER, address]
            jobs.append(([*command, "sst"], _SST_ENVIRONMENT))
        prefix, env = (cluster.on(HEAD, ROOT), cluster.env) if cluster else ([], {})
        for command, own in jobs:
            job = subprocess.Popen(
                [*prefix, *command], stdout=2, cwd=ROOT, env=os.environ | env | own
            )
            stack.callback(_end, job)

        workers = [Connection(listener.accept()[0].detach()) for _ in range(ranks * len(jobs))]
        for worker in workers:
            stack.callback(_dismiss, worker)
            worker.send((case.variables, _sst_settings(case)))
        rig = Rig(case, cluster)
        for worker in workers:
            for method in _answer(worker):
                rig.workers[method].append(worker)
        yield rig


def _workflow(case: Case, address: str, is_spread: bool) -> str:
    def task(role: str, ranks: int, host: str) -> dict[str, object]:
        placed = {"hosts": [host]} if is_spread else {}
        command = ["python", *_WORKER, address, role]
        return {"command": command, "ranks": ranks, "cwd": str(ROOT), f"{role}s": names} | placed

    names = [variable.name for variable in case.variables]
    tasks = {"writer": task("write", case.writers, "a"), "reader": task("read", case.readers, "b")}
    data = {name: {"queue": case.queue} for name in names}
    return json.dumps({"tasks": tasks, "data": data}).replace("$", "$$")


def _own_mpiexec() -> Path:
    return Path(sys.executable).with_name("mpiexec")


def _sst_settings(case: Case) -> dict[str, dict[str, str]]:
    """By method: the default marshalling, and for small steps the older one that suits them."""
    limit = case.queue + 1  # It includes the step that is being read, unlike hetstage's queue.
    shared = {"DataTransport": "WAN", "NetworkInterface": "eth0", "QueueLimit": str(limit)}
    marshals = ("BP5", "FFS") if case.size_bytes < 1 << 20 else ("BP5",)
    return {f"sst-{name}": shared | {"MarshalMethod": name} for name in marshals}


def _answer(worker: Connection) -> Any:
    if not worker.poll(LIMIT_SECONDS):
        raise TimeoutError(f"a rank has not answered for {LIMIT_SECONDS} s")
    return worker.recv()


def _dismiss(worker: Connection) -> None:
    with suppress(OSError), worker:
        worker.send(None)


def _end(job: "subprocess.Popen[bytes]") -> None:
    with suppress(subprocess.TimeoutExpired):
        job.wait(10)
    job.terminate()
    job.wait()
