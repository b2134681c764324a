"""What persistent coarrays cost a step, beside checkpoints that are written by hand."""

import os
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks import harness
from hetstage.programs.find_mpi import SCRATCH_VARIABLES
from hetstage.programs.mpiexec import OPEN_MPI, Mpiexec
from hetstage.storage import _coarrays

IMAGES = 2
MEMORY, BY_HAND, KEPT = "in memory", "by hand, with `write` and `fdatasync`", "checkpoints"
RARE = "checkpoints, with `PCAF_SYNCFREQ` not yet due"
WAYS: dict[str, dict[str, str] | None] = {
    MEMORY: None,
    BY_HAND: None,
    KEPT: {},
    RARE: {"PCAF_SYNCFREQ": "1h"},
    "mapped files": {"PCAF_MODE": "mapped"},
}
STEPS = {
    "all": "all changes",
    "hundredth": "1% changes",
    "word": "one word changes",
    "get": "a get of it all",
}


def _trial(program: Path, way: str, size_bytes: int, steps: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=program.parent) as folder:
        env = os.environ | dict.fromkeys(SCRATCH_VARIABLES, folder)
        if (settings := WAYS[way]) is not None:
            env |= _coarrays.environment(Path(folder), env) | settings
        command = [*Mpiexec("mpiexec.openmpi", OPEN_MPI).command(IMAGES, []), str(program)]
        command += [str(size_bytes // 8), str(steps), folder if way == BY_HAND else "-"]
        printed = subprocess.check_output(command, env=env, text=True, stdin=subprocess.DEVNULL)
    return {name: float(seconds) for name, seconds in map(str.split, printed.splitlines())}


def main(argv: Sequence[str] | None = None) -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--folder", default="/var/tmp", help="on the disk to measure")
    options = parser.parse_args(argv)
    size_mib, steps, rounds = (1, 1, 1) if options.quick else (64, 5, 5)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        program = Path(folder).absolute() / "steps"
        source = Path(__file__).with_name("steps.f90")
        subprocess.run(["caf.openmpi", "-O2", source, "-o", program], check=True)
        trials = {way: partial(_trial, program, way, size_mib << 20, steps) for way in WAYS}
        results = harness.interleaved(trials, rounds)
    seconds = {
        way: {step: statistics.median(run[step] for run in runs) for step in STEPS}
        for way, runs in results.items()
    }
    print(f"A step of {IMAGES} images, with {size_mib} MiB each. {harness.hardware()}\n")
    harness.print_table(
        ("coarrays", *STEPS.values()),
        [(way, *map(harness.duration, row.values())) for way, row in seconds.items()],
    )

    def ratio(step: str, peer: str) -> float:
        return seconds[KEPT][step] / seconds[peer][step]

    harness.print_targets(
        [
            harness.at_most("a checkpoint of all, over one by hand", ratio("all", BY_HAND), 1.25),
            harness.at_most(
                "a checkpoint of 1%, over all by hand", ratio("hundredth", BY_HAND), 0.5
            ),
            harness.at_most("a get, over one in memory", ratio("get", MEMORY), 1.1),
        ]
    )
