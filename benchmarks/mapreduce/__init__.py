"""Word count on Zipf-distributed text, beside Dask bag and a two-sided MapReduce."""

import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import harness
from benchmarks.mapreduce import corpus, peers
from hetstage.base.sizes import format_size, parse_size
from hetstage.programs.find_mpi import choose_mpiexec
from hetstage.programs.program import Program

ROOT = Path(__file__).parents[2]


def main(argv: Sequence[str] | None = None) -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--size", type=parse_size, default="1GiB", help="of the text")
    parser.add_argument("--ranks", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--dask-rounds", type=int, default=1, help="0 leaves Dask out")
    parser.add_argument("--folder", type=Path, default=ROOT / "build", help="keeps the text")
    options = parser.parse_args(argv)
    size, ranks, rounds = options.size, options.ranks, options.rounds
    if options.quick:
        size, ranks, rounds = 1 << 20, 2, 1

    text, expected = corpus.cached(options.folder, size)
    mpiexec = choose_mpiexec(Program([sys.executable], ROOT, {}, sys.executable))
    python = [*mpiexec.command(ranks, ()), sys.executable]
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        worker = [
            "-m",
            "mpi4py",
            "-m",
            "benchmarks.mapreduce.worker",
            text,
            expected,
            str(rounds),
            folder,
        ]
        seconds = json.loads(subprocess.check_output([*python, *worker], cwd=ROOT))

        output = Path(folder, "counts.tsv")
        command = [*python, "-m", "hetstage", "wordcount", text, "--output", output]
        whole = harness.timed(lambda: subprocess.run(command, check=True))
        commands, bags = [whole()], []
        for _ in range(options.dask_rounds):
            elapsed, counts = peers.dask_bag(text, ranks)
            assert corpus.digest(counts) == expected
            bags.append(elapsed)
            commands += [whole() for _ in range(min(rounds - 1, 2))]
        assert hashlib.sha256(output.read_bytes()).hexdigest() == expected

    seconds["`hetstage wordcount`, from `mpiexec` to its file"] = statistics.median(commands)
    targets = []
    if bags:
        seconds["Dask bag"] = statistics.median(bags)
        speedup = statistics.median(bags) / statistics.median(commands)
        targets.append(harness.at_least("Dask bag over the whole command", speedup, 5))

    def extra(one: str, other: str) -> float:
        return float(100 * (seconds[one] / seconds[other] - 1))

    saved = -extra(
        "One-sided, one share 4 times as costly", "Two-sided, one share 4 times as costly"
    )
    targets += [
        harness.at_most("Time beyond two-sided, balanced", extra("One-sided", "Two-sided"), 5, "%"),
        harness.at_least("Time saved on two-sided, unbalanced", saved, 20, "%"),
        harness.at_most(
            "Cost of checkpoints", extra("One-sided, with checkpoints", "One-sided"), 10, "%"
        ),
    ]
    size = text.stat().st_size
    print(f"Words of {format_size(size)}, {ranks} ranks, {mpiexec.family}. {harness.hardware()}\n")
    harness.print_table(
        ("", "time", "MB/s"),
        [(name, harness.duration(s), f"{size / s / 1e6:.0f}") for name, s in seconds.items()],
    )
    harness.print_targets(targets)
