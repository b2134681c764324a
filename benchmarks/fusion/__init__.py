"""Two codes that take turns as new jobs: staging on their host, on another, and HDF5 files."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import yaml

from benchmarks import harness
from tests.hosts.cluster import HEAD, Cluster, why_not

RANKS = 2
PHASES = ("write particles", "read particles", "write field", "read field")
LABELS = {
    "staged": "hetstage, on the host",
    "remote": "hetstage, on another host",
    "cached": "HDF5, page cache",
    "durable": "HDF5, synced",
}

#: The seconds of each phase of one iteration.
Sample = dict[str, float]


@dataclass(frozen=True)
class Case:
    particle_bytes: int  # Of a rank.
    field_bytes: int  # Of a step.
    steps: int = 20

    def __str__(self) -> str:
        return f"{self.particle_bytes / 1e6:.3g} MB, {self.steps} x {self.field_bytes / 1e6:.3g} MB"


def describe_workflow(case: Case, methods: list[str], iterations: int, is_remote: bool) -> str:
    def task(role: str, writes: list[str], reads: dict[str, object]) -> dict[str, object]:
        sizes = map(str, (case.particle_bytes, case.field_bytes, case.steps))
        return {
            "command": ["python", "-m", "benchmarks.fusion.worker", role, *sizes, *methods],
            "ranks": RANKS,
            "cwd": str(Path(__file__).parents[2]).replace("$", "$$"),
            "writes": writes,
            "reads": reads,
        } | ({"hosts": ["a"]} if is_remote else {})

    workflow = {
        "tasks": {
            "fine": task("fine", ["fine", "field"], {"coarse": None}),
            "coarse": task("coarse", ["coarse"], {"fine": None, "field": {"window": 1}}),
        },
        "data": {"field": {"queue": case.steps}},
        "loops": {"coupling": {"tasks": ["fine", "coarse"], "count": iterations}},
        "staging": {"hosts": ["b"]} if is_remote else {},
    }
    return yaml.safe_dump(workflow)


def run(
    case: Case, iterations: int, parent: Path, cluster: Cluster | None
) -> dict[str, list[Sample]]:
    """One workflow. Two iterations are extra: the first creates the files and fills the pool, and
    the last puts particles that nobody wants, which hetstage would not copy."""
    methods = ["remote"] if cluster else ["staged", "cached", "durable"]
    with tempfile.TemporaryDirectory(prefix="fusion-", dir=parent) as name:
        folder = Path(name)
        file = folder / "workflow.yaml"
        file.write_text(describe_workflow(case, methods, iterations + 2, cluster is not None))
        command = [sys.executable, "-m", "hetstage", "run", file, "--run-dir", folder / "run"]
        prefix, env = (cluster.on(HEAD), cluster.env) if cluster else ([], {})
        subprocess.run(
            [*prefix, *command], stdout=subprocess.DEVNULL, env=os.environ | env, check=True
        )
        lines = (folder / "run" / "times.jsonl").read_text().splitlines()
    samples = {method: [defaultdict(float) for _ in range(iterations)] for method in methods}
    for iteration, method, phase, seconds in map(json.loads, lines):
        if 0 < iteration <= iterations:
            samples[method][iteration - 1][phase] += seconds
    return samples


def main(argv: Sequence[str]) -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--dir", type=Path, default=Path("/var/tmp"), help="a folder on a disk")
    options = parser.parse_args(argv)
    # The first has what one rank exchanges in the paper.
    cases, rounds, iterations = [Case(4_000_000, 600_000), Case(128_000_000, 8_000_000)], 2, 3
    if options.quick:
        cases, rounds, iterations = [Case(80_000, 40_000, 3)], 1, 1
    rows, targets = [], []
    with ExitStack() as stack:
        clusters: list[Cluster | None] = [None]
        if reason := why_not():
            print(f"With no server on another host, as none can be made: {reason}\n")
        else:
            clusters.append(stack.enter_context(Cluster(["a", "b"])))
        for case in cases:
            trials = {c: partial(run, case, iterations, options.dir, c) for c in clusters}
            runs = [one for found in harness.interleaved(trials, rounds).values() for one in found]
            totals = {}
            for method, label in LABELS.items():
                if samples := [sample for one in runs for sample in one.get(method, [])]:
                    totals[method] = statistics.median(sum(s[p] for p in PHASES) for s in samples)
                    medians = [statistics.median(s[p] for s in samples) for p in PHASES]
                    times = map(harness.duration, (*medians, totals[method]))
                    rows.append((case, label, *times, f"{totals[method] / totals['staged']:.2f}x"))
            targets += [
                harness.at_most(f"{case}: time over {what}", totals["staged"] / totals[peer], bound)
                for what, peer, bound in (
                    ("synced files'", "durable", 0.5),
                    ("cached files'", "cached", 1),
                )
            ]
    kind = subprocess.check_output(["findmnt", "-nfo", "FSTYPE", "-T", options.dir], text=True)
    print(f"{harness.hardware()}; files on {kind.strip()}\n")
    harness.print_table(("particles a rank, field", "through", *PHASES, "in all", "ratio"), rows)
    harness.print_targets(targets)
