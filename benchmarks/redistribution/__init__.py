"""LowFive's grid and particles against direct MPI and ADIOS2's SST, on one host and on two."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import harness
from benchmarks.redistribution import rig
from benchmarks.redistribution.cases import Case, grid_and_particles, kibibytes
from tests.hosts.cluster import Cluster, why_not

#: The computation between two steps lasts so many of MPI's exchanges.
COMPUTE_FACTOR = 3
#: The contenders live side by side, and all their arrays and queues take so many steps.
MEMORY_FACTOR = 24
GROUPS = ("one-host", "two-hosts", "small")


@dataclass(frozen=True)
class Result:
    case: Case
    #: For each method, a step's time when streaming.
    seconds: dict[str, float]
    #: For hetstage and the better MPI, the time inside their calls when there is computation.
    inside_seconds: dict[str, float]
    most_sent: float  # Over the intersections.

    @property
    def over_mpi(self) -> float:
        return self.seconds["hetstage"] / min(self.seconds["types"], self.seconds["packed"])

    @property
    def over_sst(self) -> float:
        return self.seconds["hetstage"] / self.seconds["sst"]

    @property
    def inside_over_mpi(self) -> float:
        return self.inside_seconds["hetstage"] / self.inside_seconds["mpi"]


def measure(
    case: Case, cluster: Cluster | None, adios2: Path | None, rounds: int, computes: bool
) -> Result:
    with rig.start(case, cluster, adios2) as jobs:
        runs = harness.interleaved({m: partial(jobs.burst, m) for m in jobs.workers}, 1 + rounds)
        seconds = {m: statistics.median(b.seconds for b in found[1:]) for m, found in runs.items()}
        if of_sst := [seconds[m] for m in seconds if m.startswith("sst-")]:
            seconds["sst"] = min(of_sst)
        better = min(("types", "packed"), key=seconds.__getitem__)

        def inside(method: str) -> float:
            return jobs.burst(method, COMPUTE_FACTOR * seconds[better]).inside_seconds

        trials = {"hetstage": partial(inside, "hetstage"), "mpi": partial(inside, better)}
        inside_seconds = harness.interleaved_medians(trials, min(rounds, 3), 0) if computes else {}
    most_sent = max(burst.sent_bytes for burst in runs["hetstage"][1:]) / case.size_bytes
    return Result(case, seconds, inside_seconds, most_sent)


def _size(case: Case) -> str:
    if case.size_bytes < 1 << 20 and case.writers == 1:
        return f"{len(case.variables)} x 1 KiB"
    return f"{case.size_bytes / case.writers / 2**20:.3g} MiB"


def _print_tables(results: dict[str, list[Result]]) -> None:
    labels = {"hetstage": "hetstage", "types": "MPI, subarray types", "packed": "MPI, packed"}
    labels |= {"sst": "ADIOS2 SST"}
    harness.print_table(
        ("hosts", "ranks", "a writer", *labels.values(), "over the better MPI"),
        [
            (
                1 if group == "one-host" else 2,
                one.case.ranks,
                _size(one.case),
                *(harness.duration(one.seconds[m]) if m in one.seconds else "" for m in labels),
                f"{one.over_mpi:.2f}x",
            )
            for group, found in results.items()
            for one in found
        ],
    )
    if computing := results.get("two-hosts"):
        print("With computation between the steps, on two hosts:\n")
        harness.print_table(
            ("ranks", "a writer", "inside `put` and `get`", "inside MPI's exchange", "ratio"),
            [
                (
                    one.case.ranks,
                    _size(one.case),
                    *map(harness.duration, one.inside_seconds.values()),
                    f"{one.inside_over_mpi:.2f}x",
                )
                for one in computing
            ],
        )


def _targets(results: dict[str, list[Result]], has_sst: bool) -> list[harness.Target]:
    rows = [
        ("one-host", "time over MPI's on one host, at worst", "over_mpi", 1.5),
        ("two-hosts", "time over MPI's on two hosts, at worst", "over_mpi", 1.25),
        ("two-hosts", "time over SST's on two hosts, at worst", "over_sst", 1),
        ("two-hosts", "with computation: time inside over MPI's, at worst", "inside_over_mpi", 0.5),
        ("two-hosts", "bytes on the wire over the intersections", "most_sent", 1.02),
        ("small", "small steps on two hosts: time over SST's, at worst", "over_sst", 1),
    ]
    return [
        harness.at_most(what, max(getattr(one, figure) for one in results[group]), bound)
        for group, what, figure, bound in rows
        if group in results and (has_sst or figure != "over_sst")
    ]


def main(argv: Sequence[str]) -> None:
    from hetstage.base.host import memory_limit  # ADIOS2's Python imports this package too.

    parser = harness.argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument(
        "--adios2",
        type=Path,
        default=rig.ROOT / "build/adios2",
        metavar="PREFIX",
        help="its MPI build",
    )
    options = parser.parse_args(argv)
    large = [
        grid_and_particles(writers, readers, points, steps)
        for writers, readers in ((3, 1), (6, 4))
        for points, steps in ((10**6, 12), (10**7, 3))
    ]
    small, rounds = [kibibytes(1, 1000), kibibytes(50, 50)], 5
    if options.quick:
        large, small, rounds = [grid_and_particles(3, 2, 20_000, 2)], [kibibytes(2, 4)], 1
    if too_large := [case for case in large if MEMORY_FACTOR * case.size_bytes > memory_limit()]:
        print(f"For lack of memory, {len(too_large)} of the large cases are left out.\n")
        large = [case for case in large if case not in too_large]
    adios2 = options.adios2.absolute()
    if not (has_sst := (adios2 / "bin/mpiexec").exists()):
        print("ADIOS2 is left out: `make bench` installs it.\n")
    results = {}
    if "one-host" in options.only:
        results["one-host"] = [measure(case, None, None, rounds, False) for case in large]
    with ExitStack() as stack:
        if reason := why_not():
            print(f"Only on one host, as two cannot be made: {reason}\n")
        else:
            cluster = stack.enter_context(Cluster(["a", "b"]))
            for group, cases in (("two-hosts", large), ("small", small)):
                if group in options.only:
                    results[group] = [
                        measure(case, cluster, adios2 if has_sst else None, rounds, cases is large)
                        for case in cases
                    ]
    print(f"{harness.hardware()}\n")
    _print_tables(results)
    harness.print_targets(_targets(results, has_sst))
