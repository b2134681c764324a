"""A Dask reduction over staged data, over NumPy chunks in memory, and over an HDF5 file.

All three sum the same float64 array in the same chunks, each a block of one put. The staged time
includes `to_dask`. The file is contiguous, uncompressed and in the page cache, and each task opens
it for itself, so that worker processes read side by side.
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import distributed
import h5py
import numpy as np
from dask.task_spec import Task

import hetstage as hs
from benchmarks import harness

BLOCKS = 32
STAGED, NUMPY, HDF5 = "staged", "NumPy chunks", "HDF5 file"


def block(index: int, shape: tuple[int, ...]) -> np.ndarray:
    """Small integers, so that every order of summing gives the same."""
    return np.random.default_rng(index).integers(100, size=shape, dtype="u1").astype("f8")


def from_file(index: int, path: Path, rows: int) -> np.ndarray:
    with h5py.File(path, "r") as file:
        return file["u"][index * rows : (index + 1) * rows]


def chunked(make: Callable[..., np.ndarray], shape: tuple[int, ...], *arguments: Any) -> da.Array:
    name = make.__name__
    keys = [(name, index, 0, 0) for index in range(BLOCKS)]
    graph = {key: Task(key, make, key[1], *arguments) for key in keys}
    return da.Array(graph, name, ((shape[0],) * BLOCKS, *((n,) for n in shape[1:])), "f8")


def measure(
    stage: hs.Stage, path: Path, shape: tuple[int, ...], total: float, rounds: int
) -> dict[str, float]:
    in_memory = chunked(block, shape, shape).persist()
    in_file = chunked(from_file, shape, path, shape[0])
    arrays = {
        STAGED: lambda: stage.to_dask("u", 0),
        NUMPY: lambda: in_memory,
        HDF5: lambda: in_file,
    }

    def trial(array: Callable[[], da.Array]) -> Callable[[], float]:
        def reduce() -> None:
            if (result := array().sum().compute()) != total:
                raise AssertionError(f"the sum is {result}, not {total}")

        return harness.timed(reduce)

    return harness.interleaved_medians({n: trial(array) for n, array in arrays.items()}, rounds)


def main(argv: Sequence[str] | None = None) -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--threads-only", action="store_true", help="start no worker processes")
    options = parser.parse_args(argv)
    shape, rounds = ((2, 64, 64), 1) if options.quick else ((32, 512, 512), 15)
    whole = (BLOCKS * shape[0], *shape[1:])
    cores = min(len(os.sched_getaffinity(0)), 8)
    results = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        hs.serve(memory="3GiB") as service,
        hs.connect(service.address) as stage,
    ):
        path, total = Path(folder, "u.h5"), 0.0
        with h5py.File(path, "w") as file:
            dataset = file.create_dataset("u", whole, "f8")
            for index in range(BLOCKS):
                box = np.s_[index * shape[0] : (index + 1) * shape[0]]
                dataset[box] = data = block(index, shape)
                stage.put("u", data, box=box, shape=whole)
                total += data.sum()
            os.fsync(file.id.get_vfd_handle())  # Or the write-back would take CPU from the trials.
        with dask.config.set(scheduler="threads", num_workers=cores):
            results[f"{cores} threads"] = measure(stage, path, shape, total, rounds)
        if not options.threads_only:
            loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            with distributed.Client(n_workers=cores, threads_per_worker=1, **loopback):
                results[f"{cores} worker processes"] = measure(stage, path, shape, total, rounds)

    print(f"The sum of {np.prod(whole) * 8 / 2**30:.3g} GiB on {harness.hardware()}\n")
    harness.print_table(
        ("scheduler", STAGED, NUMPY, HDF5),
        [(how, *map(harness.duration, times.values())) for how, times in results.items()],
    )
    harness.print_targets(
        harness.at_most(f"staged over {peer}, {how}", times[STAGED] / times[peer], bound)
        for how, times in results.items()
        for peer, bound in ((NUMPY, 1.2), (HDF5, 1))
    )


if __name__ == "__main__":
    main()
