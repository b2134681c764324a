"""What starting a program costs: a turn of a loop, and `hetstage exec`."""

import compileall
import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import hetstage as hs
from benchmarks import harness

BIN = Path(sys.executable).parent
RANKS = 2
MPIEXEC, TURN, PYTHON = "`mpiexec -n 2`", "a turn of a loop, of 2 ranks", "`python -c pass`"


def output_of(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def checked(expected: str, *command: object) -> Callable[[], float]:
    def run() -> None:
        if expected not in output_of(*command):
            raise ValueError(f"{command} has not printed {expected!r}")

    return harness.timed(run)


def turn_seconds(folder: Path, count: int) -> float:
    """The median time from the start of one job to that of the next."""
    task = {"command": "echo $iteration", "ranks": RANKS}
    workflow = {
        "tasks": {"a": task, "b": task},
        "loops": {"l": {"tasks": ["a", "b"], "count": count}},
    }
    (folder / "workflow.yaml").write_text(json.dumps(workflow))
    output_of(BIN / "hetstage", "run", folder, "--run-dir", folder / "run")
    tasks = json.loads((folder / "run/summary.json").read_text())["tasks"]
    for name, task in tasks.items():
        lines = (folder / "run" / task["log"]).read_text().splitlines()
        if not {f"[{rank}] {n}" for rank in range(RANKS) for n in range(count)} <= set(lines):
            raise ValueError(f"task {name} has not run every iteration on every rank")
    starts = sorted(job["start_seconds"] for task in tasks.values() for job in task["jobs"])
    return statistics.median(after - before for before, after in itertools.pairwise(starts))


def median_of(trial: Callable[[], float], times: int) -> float:
    return statistics.median(trial() for _ in range(times))


def main(argv: Sequence[str] | None = None) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    rounds, count = (1, 2) if quick else (5, 10)
    compileall.compile_dir(Path(hs.__file__).parent, quiet=1)  # As pip does when it installs.
    with tempfile.TemporaryDirectory() as name, hs.serve(memory="16MiB") as service:
        folder = Path(name)
        mpiexec = shutil.which("mpiexec", path=BIN) or "mpiexec"
        options = {
            "--windows": ("libhetstage_windows", []),
            "--coarrays": ("libhetstage_coarrays", [folder]),
            "--hdf5": ("HDF5_VOL_CONNECTOR", ["*.h5", "--service", service.address]),
        }
        execs = {
            f"`hetstage exec {option}`": checked(
                sign, BIN / "hetstage", "exec", option, *more, "--", "printenv"
            )
            for option, (sign, more) in options.items()
        }
        commands = {
            MPIEXEC: checked("0\n" * RANKS, mpiexec, "-n", RANKS, "echo", 0),
            PYTHON: checked("", sys.executable, "-c", "pass"),
            **execs,
        }
        trials = {what: partial(median_of, trial, count) for what, trial in commands.items()}
        trials = {TURN: partial(turn_seconds, folder, count), **trials}
        seconds = harness.interleaved_medians(trials, rounds, warmup=0)
    print(f"{harness.hardware()}\n")
    harness.print_table(("", "time"), [(what, harness.duration(t)) for what, t in seconds.items()])
    beyond_ms = 1e3 * (seconds[TURN] - seconds[MPIEXEC])
    harness.print_targets(
        [
            harness.at_most("a turn of a loop, beyond `mpiexec`", beyond_ms, 30, " ms"),
            *(harness.at_most(what, 1e3 * seconds[what], 40, " ms") for what in execs),
        ]
    )


if __name__ == "__main__":
    main()
