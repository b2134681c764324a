"""An array written and read back by h5py: through staging, and through files.

Two processes take turns, one with the HDF5 connector and one without. Every read goes into a buffer
that exists already, and is checked outside the time.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

import hetstage as hs
from benchmarks import harness
from hetstage.hdf5 import _settings

SMALL_DATASETS = 500


class Worker:
    def __init__(self, size_bytes: int) -> None:
        self.data = np.arange(size_bytes // 8, dtype="f8").reshape(-1, 1024)
        self.between, self.out = np.ones_like(self.data), np.ones_like(self.data)
        self.stage = hs.connect()
        self.step = 0

    def native(self) -> None:
        self.stage.put("u", self.data, self.step)
        self.stage.get("u", self.step, out=self.out)
        self.stage.delete("u", self.step)

    def copied(self) -> None:
        np.copyto(self.between, self.data)
        np.copyto(self.out, self.between)

    def staged(self, name: str = "staged.h5", durable: bool = False) -> None:
        with h5py.File(name, "w") as file:
            file.create_dataset("u", data=self.data)
        if durable:
            with Path(name).open("rb") as written:
                os.fsync(written.fileno())
        self._read(name)

    def assigned(self) -> None:
        with h5py.File("staged.h5", "w") as file:
            file["u"] = self.data
        self._read("staged.h5")

    def cached(self) -> None:
        self.staged("ordinary.hdf")

    def durable(self) -> None:
        self.staged("ordinary.hdf", durable=True)

    def small(self) -> None:
        rows = self.data[:SMALL_DATASETS]
        with h5py.File("ordinary.hdf", "w") as file:
            for number, row in enumerate(rows):
                file.create_dataset(str(number), data=row)
        with h5py.File("ordinary.hdf") as file:
            for number in range(len(rows)):
                self.out[number] = file[str(number)][()]

    def _read(self, name: str) -> None:
        with h5py.File(name) as file:
            file["u"].read_direct(self.out)

    def serve(self) -> None:
        for line in sys.stdin:
            case = line.strip()
            if case == "cached":
                # Pages that were freed a moment ago are quicker, so no case may depend on the last.
                self.cached()
                Path("ordinary.hdf").unlink()
            self.step += 1
            self.data[:, 0] = -self.step
            start = time.perf_counter()
            getattr(self, case)()
            seconds = time.perf_counter() - start
            rows = SMALL_DATASETS if case == "small" else None
            if not np.array_equal(self.out[:rows], self.data[:rows]):
                raise SystemExit(f"{case} has returned wrong data")
            # A new file each time: truncating an old one makes some file systems flush it.
            Path("ordinary.hdf").unlink(missing_ok=True)
            print(seconds, flush=True)


@contextmanager
def worker(
    folder: str, size_bytes: int, added: dict[str, str]
) -> Iterator[Callable[[str], Callable[[], float]]]:
    """Yields what makes a trial of one of `Worker`'s cases."""
    program = f"from benchmarks.hdf5 import Worker; Worker({size_bytes}).serve()"
    environment = os.environ | added | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with subprocess.Popen(
        [sys.executable, "-c", program],
        cwd=folder,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def run(case: str) -> float:
            assert process.stdin and process.stdout
            print(case, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield lambda case: lambda: run(case)


def main(arguments: Sequence[str] | None = None) -> None:
    quick = harness.argument_parser(__doc__).parse_args(arguments).quick
    size_bytes = 1 << (18 if quick else 28)
    with tempfile.TemporaryDirectory() as folder, hs.serve(memory="2GiB") as service:
        plain = {"HETSTAGE_ADDRESS": str(service.address)}
        connected = plain | _settings.environment(
            [_settings.Rule("*.h5")], Path(folder), os.environ
        )
        with worker(folder, size_bytes, plain) as off, worker(folder, size_bytes, connected) as on:
            trials = {
                f"{harness.MEMCPY}, there and back": off("copied"),
                "`put` and `get`": off("native"),
                "staged, by `create_dataset`": on("staged"),
                "staged, by `file[name] = array`": on("assigned"),
                "a file in the page cache": off("cached"),
                "the same, with the connector on": on("cached"),
                "a file, with `fsync`": off("durable"),
                f"a file of {SMALL_DATASETS} datasets of 8 KiB": off("small"),
                "the same file, with the connector on": on("small"),
            }
            medians = harness.interleaved_medians(trials, *((1, 0) if quick else (15, 2)))
        with hs.connect(service.address) as stage:
            if "staged.h5/u" not in stage.variables():
                raise SystemExit("the connector has staged nothing")
    _, native, staged, assigned, cached, passed, _, small, small_passed = medians.values()
    print(f"HDF5 {h5py.version.hdf5_version}, {size_bytes / 2**20:g} MiB. {harness.hardware()}\n")
    harness.print_table(
        ("", "write and read"), [(name, harness.duration(s)) for name, s in medians.items()]
    )
    harness.print_targets(
        [
            harness.at_most("staged against `put` and `get`", staged / native, 1.3),
            harness.at_most("`file[name] = array` against `put` and `get`", assigned / native, 1.3),
            harness.at_least("speed against a file in the page cache", cached / staged, 2),
            harness.at_most("an ordinary file: connector on over off", passed / cached, 1.03),
            harness.at_most("small datasets: connector on over off", small_passed / small, 1.03),
        ]
    )


if __name__ == "__main__":
    main()
