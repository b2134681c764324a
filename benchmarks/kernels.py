"""The copy kernels on one thread, against `memcpy` of as many bytes, NumPy and Kokkos.

HETSTAGE_ISA picks the instruction set.
"""

import ctypes
import math
import mmap
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from benchmarks import harness
from benchmarks.harness import Target, at_least, at_most, memcpy
from benchmarks.kernel_cases import COPIES, EXCHANGED, RECORD_BYTES, RECORDS, Copy
from hetstage import reorganize
from hetstage._engine import kernels
from hetstage.arrays import kernels as _kernels
from hetstage.arrays import layout as _layout

Action = Callable[[], object]


@dataclass(frozen=True)
class Bench:
    quick: bool

    def shape(self, full: Sequence[int]) -> tuple[int, ...]:
        most = round(50_000 ** (1 / len(full))) if self.quick else max(full)
        return tuple(min(extent, most) for extent in full)

    def seconds(self, actions: dict[str, Action]) -> dict[str, float]:
        trials = {name: harness.timed(action) for name, action in actions.items()}
        return harness.interleaved_medians(trials, 1 if self.quick else 5, warmup=0)


def noise(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Random bytes, in memory from NumPy's allocator. None of the floats is a NaN."""
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    words = np.random.default_rng(0).bit_generator.random_raw(size_bytes // 8 + 1)
    words &= np.uint64(0x3F3F3F3F3F3F3F3F)
    return words.view("u1")[:size_bytes].view(dtype).reshape(shape)


def target_for(shape: Sequence[int], dtype: DTypeLike, layout: _layout.OrderLike) -> NDArray[Any]:
    """As a user would make it, and so not on a cache line's boundary."""
    order = _layout.axis_order(layout, len(shape))
    return np.empty([shape[axis] for axis in order], dtype).transpose(np.argsort(order))


def check(action: Action, pairs: Sequence[tuple[NDArray[Any], NDArray[Any]]]) -> Action:
    """`action`, once it has made each cleared first array equal to the second."""
    for result, _ in pairs:
        result[...] = 0
    action()
    if not all(np.array_equal(result, expected) for result, expected in pairs):
        raise SystemExit(f"wrong data from {action}")
    return action


def time_copy(bench: Bench, case: Copy) -> dict[str, float]:
    shape, within = bench.shape(case.shape), bench.shape(case.within or case.shape)
    box = tuple(slice((n - m) // 2, (n + m) // 2) for m, n in zip(shape, within, strict=True))
    source = noise(within, case.dtype)[box]
    out = target_for(shape, case.dtype, case.layout)
    ours = check(partial(reorganize, source, case.layout, out, threads=1), [(out, source)])
    numpy = partial(np.copyto, out, source)
    return bench.seconds({"memcpy": memcpy(out.nbytes), "hetstage": ours, "NumPy": numpy})


def time_records(bench: Bench, dtype: np.dtype[Any], join: bool) -> dict[str, float]:
    records = noise(bench.shape([-(-RECORD_BYTES // dtype.itemsize)]), dtype).copy()
    fields = {name: records[name].copy() for name in dtype.names or ()}
    if join:
        pairs = [(records[name], array) for name, array in fields.items()]
        ours = partial(reorganize, fields, "C", records, threads=1)
    else:
        pairs = [(array, records[name]) for name, array in fields.items()]
        ours = partial(reorganize, records, "soa", fields, threads=1)
    return bench.seconds(
        {
            "memcpy": memcpy(records.nbytes),
            "hetstage": check(ours, pairs),
            "NumPy": lambda: [np.copyto(*pair) for pair in pairs],
        }
    )


def report(what: str, results: dict[str, dict[str, float]]) -> tuple[list[float], float]:
    """Print a table. Returns our times over memcpy's, and our least lead over NumPy."""
    ratios = {
        name: (time["hetstage"] / time["memcpy"], time["NumPy"] / time["memcpy"])
        for name, time in results.items()
    }
    harness.print_table(
        (what, "memcpy", "hetstage / memcpy", "NumPy / memcpy"),
        [
            (name, harness.duration(results[name]["memcpy"]), f"{ours:.2f}", f"{numpy:.1f}")
            for name, (ours, numpy) in ratios.items()
        ],
    )
    return [ours for ours, _ in ratios.values()], min(n / ours for ours, n in ratios.values())


def copies(bench: Bench) -> Iterator[Target]:
    ratios, lead = report("copy", {str(case): time_copy(bench, case) for case in COPIES})
    mean = statistics.geometric_mean(ratios)
    yield at_most(f"{len(ratios)} copies over memcpy, geometric mean", mean, 1.4)
    yield at_most("the worst copy over memcpy", max(ratios), 3)
    yield at_least("the copies' least lead over NumPy", lead, 1)


def records(bench: Bench) -> Iterator[Target]:
    results = {
        f"{name} {way} fields": time_records(bench, dtype, join=way == "from")
        for name, dtype in RECORDS.items()
        for way in ("to", "from")
    }
    ratios, _ = report("records", results)
    yield at_most("records over memcpy, geometric mean", statistics.geometric_mean(ratios), 1.5)
    yield at_most("the worst records over memcpy", max(ratios), 1.5)


def through_shared_memory(bench: Bench) -> Iterator[Target]:
    """The two copies of a put and a get. Shared memory has small pages."""
    for shape in map(bench.shape, EXCHANGED):
        source, c, f = noise(shape, "f8"), np.empty(shape), np.empty(shape, order="F")
        pool = np.ndarray(shape, "f8", mmap.mmap(-1, source.nbytes))
        time = bench.seconds(
            {
                "memcpy": partial(ctypes.memmove, pool.ctypes.data, source.ctypes.data, c.nbytes),
                "put": check(partial(kernels.copy, pool, source), [(pool, source)]),
                "C": check(partial(kernels.copy, c, pool), [(c, source)]),
                "F": check(partial(kernels.copy, f, pool), [(f, source)]),
            }
        )
        name = "x".join(map(str, shape))
        yield at_most(f"{name} into shared memory, over memcpy", time["put"] / time["memcpy"], 1)
        yield at_most(f"{name} out of shared memory, to F over to C", time["F"] / time["C"], 1.5)


def on_kokkos(bench: Bench) -> Iterator[Target]:
    try:
        kokkos = _kernels.load("kokkos")
    except ValueError as error:
        print(f"Not measured: {error}\n")
        return
    for shape in map(bench.shape, EXCHANGED):
        source, out = noise(shape, "f8"), np.empty(shape, order="F")
        # `deep_copy` takes all of Kokkos' threads, so the others get as many.
        ours = partial(reorganize, source, "F", out, kokkos.concurrency())
        actions: dict[str, Action] = {
            "native": partial(ours, kernels="native"),
            "kokkos": partial(ours, kernels="kokkos"),
            "deep_copy": partial(kokkos.deep_copy, out, source),
        }
        time = bench.seconds({n: check(action, [(out, source)]) for n, action in actions.items()})
        name = f"{'x'.join(map(str, shape))} on Kokkos::{kokkos.host_space}"
        yield at_most(f"{name}, over native", time["kokkos"] / time["native"], 1.1)
        yield at_least(f"{name}, lead over deep_copy", time["deep_copy"] / time["kokkos"], 1)


def main(arguments: Sequence[str] | None = None) -> None:
    bench = Bench(harness.argument_parser(__doc__).parse_args(arguments).quick)
    print(f"{harness.hardware()}, {kernels.isa()}\n", flush=True)
    sections = (copies, records, through_shared_memory, on_kokkos)
    harness.print_targets([target for section in sections for target in section(bench)])


if __name__ == "__main__":
    main()
