"""Writers hand arrays to readers on one host: hetstage beside ADIOS2, MPI and HDF5 files."""

import argparse
import itertools
import math
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import harness
from benchmarks.exchange import contenders, idle, report, rig
from benchmarks.exchange.cases import GROUPS, MANY_RANKS, Pattern, one_to_one
from benchmarks.exchange.programs import ROOT, Programs

LANGUAGES = ("Python", "C")
#: These time NumPy or h5py too.
PYTHON_ONLY = ("layouts", "sums")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = harness.argument_parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "groups and their rows:\n" + "\n".join(
        f"  {group}: {' '.join(case.name for case in cases)}" for group, cases in GROUPS.items()
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="a group, a row, or any size such as 7x3KiB")
    add("--language", type=str.capitalize, choices=LANGUAGES, help="by default, both")
    add("--only", metavar="NAMES", help="these contenders, such as hetstage,step,ssc,sst,mpi")
    add(
        "--against",
        type=Path,
        metavar="CHECKOUT",
        help="also time the hetstage that is built there",
    )
    add("--rounds", type=int, default=5, help="bursts of each contender (default: 5)")
    add("--seconds", type=float, default=0.1, help="the timed part of a burst (default: 0.1)")
    add(
        "--adios2", type=Path, default=ROOT / "build/adios2", metavar="PREFIX", help="its MPI build"
    )
    options = parser.parse_intermixed_args(argv)

    known = {case.name: [(group, case)] for group, cases in GROUPS.items() for case in cases}
    taken = slice(-1 if options.quick else 0, None)
    known |= {group: [(group, case) for case in cases[taken]] for group, cases in GROUPS.items()}
    options.cases = []
    for name in options.rows or [group for group in GROUPS if group not in MANY_RANKS]:
        if name not in known and not one_to_one(name):
            parser.error(f"there is no row {name!r}. --help lists them.")
        options.cases += known.get(name) or [("sweep", one_to_one(name))]
    names = {contender.name for row in options.cases for contender in contenders.of(*row)}
    options.only = set(options.only.split(",")) if options.only else names
    if unknown := options.only - names:
        parser.error(f"these rows have no {min(unknown)!r}, but {', '.join(sorted(names))}.")
    if options.against and not (options.against / "src/hetstage/lib").is_dir():
        parser.error(
            f"{options.against} is no checkout that has been built. Run `make build` there."
        )
    if options.rounds < 1:
        parser.error("--rounds must be at least 1.")
    if options.quick:
        options.rounds, options.seconds = 1, 0
    return options


def _bursts(job: rig.Job, seconds: float) -> Iterator[float]:
    """The step times of bursts that take about `seconds`. Finding their length warms the job up.

    A peer that fails is reported, and from then on takes for ever.
    """
    try:
        steps = job.contender.queue + 2
        step_seconds = job.step_seconds(steps)
        if job.case.pattern is not Pattern.READ_ONLY:
            while steps * step_seconds < seconds / 4:
                steps = min(32 * steps, math.ceil(seconds / 2 / step_seconds))
                step_seconds = job.step_seconds(steps)
            steps = max(job.contender.queue + 2, round(seconds / step_seconds))
        yield step_seconds
        while True:
            yield job.step_seconds(steps)
    except rig.JobFailed as failure:
        if not job.contender.is_peer:
            raise
        print(f"\n{failure}", file=sys.stderr)
        yield from itertools.repeat(math.inf)


def _measure(group: str, jobs: Sequence[rig.Job], options: argparse.Namespace) -> dict[str, float]:
    if group == "idle":
        steps, seconds = (10, 0.05) if options.quick else (5000, 2)
        return idle.core_shares(jobs[0], steps, seconds)
    trials = {(job.contender.name, job): _bursts(job, options.seconds).__next__ for job in jobs}
    if group in report.BESIDE_MEMCPY:
        trials[report.MEMCPY, None] = harness.timed(harness.memcpy(jobs[0].case.size_bytes))
    best: dict[str, float] = {}
    for (name, _), (_, *times) in harness.interleaved(trials, 1 + options.rounds).items():
        if times := list(filter(math.isfinite, times)):
            seconds = statistics.median(times)
            best[name] = min(seconds, best.get(name, math.inf))
            print(f" {name} {harness.duration(seconds)};", end="", file=sys.stderr)
    return best


def main(argv: Sequence[str]) -> None:
    options = _parse(argv)
    adios2, cores = options.adios2.absolute(), len(os.sched_getaffinity(0))
    notes, results = {}, []
    with tempfile.TemporaryDirectory(prefix="exchange-") as folder:
        programs = Programs(Path(folder), adios2)
        for group, case in options.cases:
            chosen = [c for c in contenders.of(group, case) if c.name in options.only]
            if not (adios2 / "bin/mpiexec").exists() and any(
                c.transport == "adios" for c in chosen
            ):
                notes["ADIOS2 is left out: `make bench` installs it."] = None
                chosen = [c for c in chosen if c.transport != "adios"]
            if options.against and contenders.PLAIN in chosen:
                chosen.append(contenders.baseline(options.against.absolute()))
            for language in [options.language] if options.language else LANGUAGES:
                if not chosen or (language == "C" and group in PYTHON_ONLY):
                    continue
                print(f"{case.name} from {language}:", end="", file=sys.stderr, flush=True)
                sized = case.tiny() if options.quick else case
                with rig.start(programs, sized, chosen, language) as jobs:
                    figures = _measure(group, jobs, options)
                labels = {contender.name: contender.label for contender in chosen}
                results.append(report.Row(group, case, language, figures, labels))
                print(file=sys.stderr)
    report.print_all(results, list(notes), cores)
