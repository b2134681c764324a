"""Runs the workflow file that is its argument, makes the report, and prints what they cost."""

import json
import os
import re
import sys
import time
from pathlib import Path

from benchmarks.harness import cpu_seconds
from hetstage.analysis.runs._run import Run
from hetstage.workflow.launch import runner
from hetstage.workflow.launch.summary import Summary
from hetstage.workflow.plan.loader import WorkflowFile


def peak_bytes(process: Path) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())[0])


class ServerWatch:
    """Looks at the server before any task has connected, and when all have ended."""

    def __init__(self) -> None:
        self.samples: list[tuple[float, int]] = []

    def update(self, summary: Summary) -> None:
        if self.samples and summary["status"] == "running":
            return
        children = Path("/proc/thread-self/children").read_text().split()
        processes = (Path("/proc", pid) for pid in children)
        server = next(p for p in processes if b"hetstage.service" in (p / "cmdline").read_bytes())
        self.samples.append((cpu_seconds(int(server.name)), peak_bytes(server)))

    def warn(self, text: str) -> None:
        print(text, file=sys.stderr)


def main(file: Path) -> None:
    # Otherwise the cost of a wake-up changes by half with where the scheduler puts each process.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    own, folder, watch = Path("/proc/self"), file.parent / "run", ServerWatch()
    start, idle_bytes = time.process_time(), peak_bytes(own)
    summary = runner.run(WorkflowFile(file), {}, folder, watch)
    ended = time.process_time()
    if summary["status"] != "done":
        sys.exit(f"the run has failed: {summary['cause']}")
    run = Run(folder)
    run.report()
    first, *_, last = watch.samples
    cost = {
        "seconds": [last[0] - first[0], ended - start, time.process_time() - ended],
        "bytes": [last[1] - first[1], peak_bytes(own) - idle_bytes],
        "puts": int(run.tasks["puts"].sum()),
    }
    print(json.dumps(cost))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
