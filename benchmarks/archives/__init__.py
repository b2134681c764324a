"""Archives against h5py used directly, and Zarr archives by their ranks."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import hetstage as hs
from benchmarks import harness
from benchmarks.archives import worker
from benchmarks.archives.worker import CASES, RANKS, ZARR
from hetstage.archives import read_archive

#: Four archivers, a writer and a server.
CORES_FOR_FOUR = 6


def measure(folder: Path, is_quick: bool) -> dict[str, float]:
    """The median seconds a step, by case. All come from one run, which is checked."""
    archives = {name: {"path": f"{name}.h5"} for name in CASES if name != ZARR}
    archives |= {f"{ZARR}{n}": {"path": f"{ZARR}{n}.zarr", "ranks": n} for n in RANKS}
    command = ["python", worker.__file__, *["--quick"] * is_quick]
    root = str(Path(__file__).parents[2])
    task = {"command": command, "writes": list(archives), "env": {"PYTHONPATH": root}}
    data = {name: {"archive": archive} for name, archive in archives.items()}
    (folder / "workflow.yaml").write_text(json.dumps({"tasks": {"sim": task}, "data": data}))
    hs.run(folder, run_dir=folder / "run", quiet=True)
    for name, archive in archives.items():
        reader, steps = read_archive(folder / "run" / archive["path"])[name]
        case = CASES[name.rstrip("0123456789")].sized(is_quick)
        assert [step.number for step in steps] == list(range(1 + case.steps * worker.ROUNDS))
        expected = case.array()
        for number in (0, steps[-1].number // 2, steps[-1].number):
            expected.flat[0] = number
            np.testing.assert_array_equal(reader.read(number, ()), expected)
    return json.loads((folder / "run" / worker.RESULTS).read_text())


def main(argv: Sequence[str] | None = None) -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--dir", help="a folder on the disk to measure; by default, TMPDIR")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        seconds = measure(Path(folder), options.quick)
    print(f"{harness.hardware()}\n")
    ratios = {name: seconds[name] / seconds[f"{name} h5py"] for name in ("small", "large")}
    harness.print_table(
        ("time a step", "h5py", "an HDF5 archive"),
        [
            (CASES[name].label, *(harness.duration(seconds[k]) for k in (f"{name} h5py", name)))
            for name in ratios
        ],
    )
    gains = {n: seconds[f"{ZARR}1"] / seconds[f"{ZARR}{n}"] for n in RANKS}
    harness.print_table(
        (f"ranks of a Zarr archive, {CASES[ZARR].label}", "time a step", "speed over one rank's"),
        [(n, harness.duration(seconds[f"{ZARR}{n}"]), f"{gains[n]:.3g}x") for n in RANKS],
    )
    targets = [
        harness.at_most(f"{CASES[name].label}: time over h5py's", ratio, 1.5)
        for name, ratio in ratios.items()
    ]
    if len(os.sched_getaffinity(0)) >= CORES_FOR_FOUR:
        targets.append(harness.at_least("four Zarr archivers: speed over one's", gains[4], 3))
    else:
        print(f"The target for four ranks, 3x, needs {CORES_FOR_FOUR} cores, and is left out.\n")
    harness.print_targets(targets)
