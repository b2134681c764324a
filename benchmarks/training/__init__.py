"""Samples from an ensemble to a trainer, and requests from C to a model, beside files and Redis."""

import json
import os
import secrets
import shlex
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hetstage as hs
from benchmarks import harness

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
MEMBERS = 16
SOLVERS = (1, 8)
BOUND = 2


@contextmanager
def redis_server(program: str, folder: Path) -> Iterator[dict[str, str]]:
    """A server of its own on loopback, which saves nothing. Yields the environment to reach it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    password, settings = secrets.token_hex(16), folder / "redis.conf"
    settings.write_text(f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\n')
    with subprocess.Popen([program, settings], cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            if not any(b"Ready to accept connections" in line for line in server.stdout or ()):
                raise RuntimeError(f"{program} has not started")
            yield {"REDIS_PORT": str(port), "REDIS_PASSWORD": password}
        finally:
            server.terminate()


def medians(tasks: dict[str, Any], env: dict[str, str], folder: Path) -> dict[str, float]:
    """Of each contender's bursts but the first, as the task `python` has timed them."""
    result = Path(tempfile.mkdtemp(dir=folder), "result.json")
    env = env | {"RESULT": str(result), "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    hs.run(
        {"tasks": {name: task | {"env": env} for name, task in tasks.items()}},
        run_dir=result.parent / "run",
        quiet=True,
    )
    return {name: statistics.median(t[1:]) for name, t in json.loads(result.read_text()).items()}


def sample_tasks(members: int, size_bytes: int, count: int, rounds: int) -> dict[str, Any]:
    command = f"python -m benchmarks.training.samples {members} {size_bytes} {count} {rounds}"
    return {
        "member": {"command": command, "copies": members, "reads": "go", "writes": "u$copy"},
        "python": {"command": command, "reads": "u$copy", "writes": "go"},
    }


def request_tasks(solver: Path, solvers: int, count: int, rounds: int) -> dict[str, Any]:
    reads = {"go": {"window": 1}, "reply$copy": {"window": 1}}
    return {
        "solver": {
            "command": [str(solver), str(count), str(rounds)],
            "copies": solvers,
            "reads": reads,
            "writes": "request$copy",
        },
        "python": {
            "command": f"python -m benchmarks.training.model {solvers} {count} {rounds}",
            "reads": "request$copy",
            "writes": ["go", "reply$copy"],
        },
    }


def build_solver(folder: Path) -> Path:
    config = [sys.executable, "-m", "hetstage", "config", "--cflags", "--libs"]
    flags = subprocess.run(config, check=True, stdout=subprocess.PIPE, text=True).stdout
    subprocess.run(
        ["cc", "-O2", HERE / "solver.c", "-o", folder / "solver", *shlex.split(flags)], check=True
    )
    return folder / "solver"


def main(argv: Sequence[str]) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    path = os.pathsep.join([str(ROOT / "build/redis/bin"), os.environ["PATH"]])
    if not (program := shutil.which("redis-server", path=path)):
        print("There is no redis-server. `make bench` fetches conda-forge's.", file=sys.stderr)
        sys.exit(harness.LEFT_OUT)
    members, rounds = (2, 2) if quick else (MEMBERS, 8)
    sizes = {"64 KiB": (64 << 10, 200), "4 MiB": (4 << 20, 10)}
    with (
        tempfile.TemporaryDirectory(prefix="training-") as scratch,
        tempfile.TemporaryDirectory(prefix="training-", dir="/dev/shm") as shared,
        redis_server(program, folder := Path(scratch)) as env,
    ):
        env["FOLDER"], solver = shared, build_solver(folder)
        samples = {
            name: medians(sample_tasks(members, size, 2 if quick else n, rounds), env, folder)
            for name, (size, n) in sizes.items()
        }
        requests = {
            n: medians(request_tasks(solver, n, 5 if quick else 4000 // n, rounds), env, folder)
            for n in SOLVERS
        }

    print(harness.hardware(), end="\n\n")
    harness.print_table(
        (f"samples a second, from {members} members", "hetstage", "`.npy` files", "Redis"),
        [(name, *(f"{1 / t:,.0f}" for t in found.values())) for name, found in samples.items()],
    )
    harness.print_table(
        ("solvers", "time for each request: hetstage", "Redis"),
        [(n, *map(harness.duration, found.values())) for n, found in requests.items()],
    )
    rates = [
        harness.at_least(
            f"samples of {name} a second, over the better of files and Redis",
            min(found["files"], found["redis"]) / found["hetstage"],
            BOUND,
        )
        for name, found in samples.items()
    ]
    ratio = requests[1]["redis"] / requests[1]["hetstage"]
    what = "a request and its reply of 1 KiB, from C to Python: Redis's time over hetstage's"
    harness.print_targets([*rates, harness.at_least(what, ratio, BOUND)])
