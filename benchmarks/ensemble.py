"""The launcher's CPU time and memory for each member of an ensemble, from 100 to 10,000."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import harness

AT_ONCE = 4
# A fifth more is for the caches and for noise.
BOUND = 1.2


def launch(members: int) -> None:
    """Does what `hetstage run` does, in this process, and prints the costs on standard error."""
    from hetstage.cli.display import Display
    from hetstage.workflow.launch import runner
    from hetstage.workflow.plan.loader import WorkflowFile

    member = {"command": "true $copy", "copies": members, "at_once": AT_ONCE, "writes": "u$copy"}
    with tempfile.TemporaryDirectory(prefix="ensemble-") as scratch, Display() as display:
        idle_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        cpu_start, start = time.process_time(), time.perf_counter()
        file = WorkflowFile({"tasks": {"sim": member}})
        summary = runner.run(file, {}, Path(scratch), display)
        display.print_result(summary)
        seconds = time.process_time() - cpu_start, time.perf_counter() - start
    if summary["ensembles"]["sim"]["counts"] != {"done": members}:
        sys.exit(f"not all members have run: {summary['ensembles']}")
    size_bytes = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle_kib)
    print(json.dumps([*seconds, size_bytes]), file=sys.stderr)


def per_member(members: int) -> np.ndarray:
    code = f"from benchmarks.ensemble import launch; launch({members})"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return np.array(json.loads(done.stderr)) / members


def main(argv: Sequence[str]) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    sizes = (4, 40) if quick else (100, 1000, 10_000)
    print(harness.hardware(), end="\n\n")
    # The largest is long enough to be its own average. The others run before it and after.
    order = sizes if quick else (*sizes[:-1], *sizes, *sizes[:-1])
    found = [(n, per_member(n)) for n in order]
    costs = {n: np.median([cost for size, cost in found if size == n], axis=0) for n in sizes}
    harness.print_table(
        ("members", "launcher's CPU time", "elapsed time", "launcher's memory"),
        [
            (f"{n:,}", harness.duration(cpu), harness.duration(wall), f"{size / 1024:.0f} KiB")
            for n, (cpu, wall, size) in costs.items()
        ],
    )
    harness.print_targets(
        [
            harness.at_most(
                f"CPU time for each of {n:,} members, over that for each of {sizes[0]:,}",
                costs[n][0] / costs[sizes[0]][0],
                BOUND,
            )
            for n in sizes[1:]
        ]
    )


if __name__ == "__main__":
    main(sys.argv[1:])
