"""The task that times its steps, from the first put until the archiver has logged the last."""

import json
import os
import sys
import time
from collections.abc import Callable
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

import hetstage as hs
from benchmarks import harness


class Case(NamedTuple):
    label: str
    shape: tuple[int, int]
    steps: int  # In a round.

    def sized(self, is_quick: bool) -> "Case":
        return self._replace(shape=(8, 16), steps=3) if is_quick else self

    def array(self) -> np.ndarray:
        """Smooth, with noise in its last digits, as a simulation's fields are."""
        return np.outer(*(np.sin(np.linspace(0, 9, length)) for length in self.shape))


ZARR, RANKS = "zarr", (1, 2, 4)
CASES = {
    "small": Case("steps of 1 KiB", (8, 16), 2500),
    "large": Case("steps of 64 MiB", (2048, 4096), 4),
    ZARR: Case("steps of 32 MiB", (1024, 4096), 4),
}
ROUNDS = 4  # The first is not counted.
RESULTS = "seconds.json"


def archiving(stage: hs.Stage, folder: Path, name: str, case: Case) -> Callable[[], float]:
    array, numbers, log = case.array(), count(), folder / "logs" / f"archive.{name}.log"

    def put(steps: int) -> None:
        for number in islice(numbers, steps):
            array.flat[0] = number
            stage.put(name, array, number)
        last_line = b"step %d\n" % number
        while not (log.exists() and log.read_bytes().endswith(last_line)):
            time.sleep(0.002)

    put(1)  # The archiver has started.
    return lambda: harness.timed(lambda: put(case.steps))() / case.steps


def direct(file: h5py.File, name: str, case: Case) -> Callable[[], float]:
    array, numbers, group = case.array(), count(), file.create_group(name)

    def write() -> None:
        for number in islice(numbers, case.steps):
            array.flat[0] = number
            group[str(number)] = array
        file.flush()

    return lambda: harness.timed(write)() / case.steps


def main(is_quick: bool) -> None:
    folder = Path(os.environ["HETSTAGE_RUN_DIR"])
    cases = {name: case.sized(is_quick) for name, case in CASES.items()}
    with hs.connect() as stage, h5py.File(folder / "direct.h5", "w") as file:
        trials = {f"{ZARR}{n}": archiving(stage, folder, f"{ZARR}{n}", cases[ZARR]) for n in RANKS}
        for name in "small", "large":
            trials[name] = archiving(stage, folder, name, cases[name])
            trials[f"{name} h5py"] = direct(file, name, cases[name])
        seconds = harness.interleaved_medians(trials, ROUNDS - 1)
    (folder / RESULTS).write_text(json.dumps(seconds))


if __name__ == "__main__":
    main("--quick" in sys.argv)
