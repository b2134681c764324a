"""Arrays written and read back by h5py: through staging, and through files.

Two processes take turns, one with the HDF5 connector and one without. Every read goes into a buffer
that exists already, and is checked outside the time.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

import hetstage as hs
from benchmarks import harness
from hetstage.hdf5 import _settings

SMALL_DATASETS = 500
SERIES_SHAPE = 10, 20_000  # The datasets of one file, and their elements.
FRAME_ELEMENTS = 10_000


class Worker:
    def __init__(self, size_bytes: int, files: int, flushes: int) -> None:
        self.series = np.random.default_rng(0).random((files, *SERIES_SHAPE))
        self.flushes = flushes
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

    def run_series(self) -> tuple[float, float]:
        """The seconds to write many new small files, and those to read them."""
        self.series += 1
        names = [f"plt{number}.h5" for number in range(len(self.series))]
        out = np.ones_like(self.series)
        start = time.perf_counter()
        for name, datasets in zip(names, self.series, strict=True):
            with h5py.File(name, "w") as file:
                for number, data in enumerate(datasets):
                    file.create_dataset(str(number), data=data)
        written = time.perf_counter()
        for name, datasets in zip(names, out, strict=True):
            with h5py.File(name) as file:
                for number, data in enumerate(datasets):
                    file[str(number)].read_direct(data)
        read = time.perf_counter()
        if not np.array_equal(out, self.series):
            raise SystemExit("the series has returned wrong data")
        for name in names:
            Path(name).unlink()
        return written - start, read - written

    def run_flushes(self) -> tuple[float, float]:
        """The mean seconds to append a frame and flush, in the first tenth and in the last."""
        frames = self.data.reshape(-1)[: self.flushes * FRAME_ELEMENTS].reshape(self.flushes, -1)
        shapes = {"maxshape": (None, FRAME_ELEMENTS), "chunks": (1, FRAME_ELEMENTS)}
        times = [time.perf_counter()]
        with h5py.File("live.h5", "w", libver="latest") as file:
            dataset = file.create_dataset("u", (0, FRAME_ELEMENTS), "f8", **shapes)
            for number, frame in enumerate(frames):
                dataset.resize(number + 1, axis=0)
                dataset[number] = frame
                file.flush()
                times.append(time.perf_counter())
        with h5py.File("live.h5") as file:
            if not np.array_equal(file["u"], frames):
                raise SystemExit("the flushed file has returned wrong data")
        Path("live.h5").unlink()
        each, tenth = np.diff(times[1:]), max(self.flushes // 10, 1)
        return each[:tenth].mean(), each[-tenth:].mean()

    def serve(self) -> None:
        for line in sys.stdin:
            case = line.strip()
            if case.startswith("run_"):
                print(*getattr(self, case)(), flush=True)
                continue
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
    folder: str, sizes: tuple[int, ...], added: dict[str, str]
) -> Iterator[Callable[[str], Callable[[], list[float]]]]:
    """Yields what makes a trial of one of `Worker`'s cases."""
    program = f"from benchmarks.hdf5 import Worker; Worker{sizes}.serve()"
    environment = os.environ | added | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with subprocess.Popen(
        [sys.executable, "-c", program],
        cwd=folder,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def run(case: str) -> list[float]:
            assert process.stdin and process.stdout
            print(case, file=process.stdin, flush=True)
            return [float(word) for word in process.stdout.readline().split()]

        yield lambda case: lambda: run(case)


def medians_of(
    trials: Mapping[str, Callable[[], list[float]]], rounds: int, warmup: int
) -> dict[str, list[float]]:
    results = harness.interleaved(trials, warmup + rounds)
    return {name: np.median(each[warmup:], axis=0).tolist() for name, each in results.items()}


def print_times(header: Sequence[str], medians: Mapping[str, list[float]]) -> None:
    harness.print_table(
        header, [(name, *map(harness.duration, times)) for name, times in medians.items()]
    )


def main(arguments: Sequence[str] | None = None) -> None:
    quick = harness.argument_parser(__doc__).parse_args(arguments).quick
    size_bytes, files, flushes = sizes = (1 << 18, 2, 3) if quick else (1 << 28, 200, 2000)
    with tempfile.TemporaryDirectory() as folder, hs.serve(memory="2GiB") as service:
        plain = {"HETSTAGE_ADDRESS": str(service.address)}
        connected = plain | _settings.environment(
            [_settings.Rule("*.h5")], Path(folder), os.environ
        )
        with worker(folder, sizes, plain) as off, worker(folder, sizes, connected) as on:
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
            large = medians_of(trials, *((1, 0) if quick else (11, 2)))
            series, flushed = (
                medians_of(
                    {"staged": on(case), "in the page cache": off(case)},
                    *((1, 0) if quick else (5, 1)),
                )
                for case in ("run_series", "run_flushes")
            )
        with hs.connect(service.address) as stage:
            if "staged.h5/u" not in stage.variables():
                raise SystemExit("the connector has staged nothing")
    _, native, staged, assigned, cached, passed, _, small, small_passed = np.ravel(
        [*large.values()]
    )
    write_ratio, read_ratio = np.divide(series["staged"], series["in the page cache"])
    early, late = flushed["staged"]
    print(f"HDF5 {h5py.version.hdf5_version}, {size_bytes / 2**20:g} MiB. {harness.hardware()}\n")
    print_times(("", "write and read"), large)
    print_times((f"{files} files of ten datasets of 160 KB", "write", "read"), series)
    print_times((f"a frame of 80 KB and a flush, {flushes} times", "first tenth", "last"), flushed)
    harness.print_targets(
        [
            harness.at_most("staged against `put` and `get`", staged / native, 1.3),
            harness.at_most("`file[name] = array` against `put` and `get`", assigned / native, 1.3),
            harness.at_least("speed against a file in the page cache", cached / staged, 2),
            harness.at_most("an ordinary file: connector on over off", passed / cached, 1.03),
            harness.at_most("small datasets: connector on over off", small_passed / small, 1.03),
            harness.at_most("writing small files: time over the page cache's", write_ratio, 1),
            harness.at_most("reading small files: time over the page cache's", read_ratio, 1),
            harness.at_most("a flush: the last tenth's time over the first's", late / early, 1.2),
        ]
    )


if __name__ == "__main__":
    main()
