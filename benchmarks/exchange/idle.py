"""What a waiting client and an idle server cost, straight after a quick stream of steps."""

import time
from functools import partial
from pathlib import Path

from benchmarks.exchange.rig import Job
from benchmarks.harness import cpu_seconds

SERVER = "an idle server"


def _server_pid(job: Job) -> int:
    lists = Path(f"/proc/{job.process.pid}/task").glob("*/children")
    children = (Path("/proc", pid) for file in lists for pid in file.read_text().split())
    return next(
        int(p.name) for p in children if b"hetstage.service" in (p / "cmdline").read_bytes()
    )


def core_shares(job: Job, steps: int, seconds: float) -> dict[str, float]:
    """The share of a core that each uses while the other side pauses, as it would to compute."""
    shares: dict[str, float] = {}

    def pause(pids: dict[str, int]) -> None:
        before = {who: cpu_seconds(pid) for who, pid in pids.items()}
        time.sleep(seconds)
        for who, pid in pids.items():
            shares[who] = max(shares.get(who, 0), (cpu_seconds(pid) - before[who]) / seconds)

    job.step_seconds(steps)
    for who, ranks in ("a waiting reader", job.readers), ("a waiting writer", job.writers):
        job.step_seconds(
            steps, ranks, partial(pause, {who: ranks[0].pid, SERVER: _server_pid(job)})
        )
    return shares
