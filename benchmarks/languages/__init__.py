"""The same puts and gets from Python, C, Fortran and Kokkos.

The three compiled clients are libraries that this process loads, so all four move the very same
buffers. Each runs a loop of calls, on a connection of its own, in its language's usual layout.
"""

import ctypes
import itertools
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

import hetstage as hs
from benchmarks import harness
from hetstage.cli.config import build_settings
from hetstage.programs.program import base_environment

COMPILED = ("C", "Fortran", "Kokkos")
#: Where a copy is nearly all of a call, every language runs the same code, and only noise differs.
NOISE = 1.05
#: Of smaller arrays, a `memcpy` from Python would time the call or the caches.
COPIED_BYTES = 32 << 20

Array = NDArray[np.float64]
Client = Callable[[str, str, Array, int], None]

_names = (f"v{index:07}" for index in itertools.count())


class Case(NamedTuple):
    title: str
    call: str
    n: int
    steps: int
    other_layout: bool = False


def cases(quick: bool) -> list[Case]:
    small, medium, large = (
        ((11, 12), (50, 2), (90, 1)) if quick else ((11, 200), (362, 20), (2896, 1))
    )
    return [
        Case("put, 1 KiB", "put", *small),
        Case("get, 1 KiB", "get", *small),
        Case("next step and get, 1 KiB", "follow", *small),
        Case("put, 1 MiB", "put", *medium),
        Case("get, 1 MiB", "get", *medium),
        Case("put, 64 MiB", "put", *large),
        Case("get, 64 MiB", "get", *large),
        Case("get from the other layout, 64 MiB", "get", *large, other_layout=True),
    ]


def build(folder: Path, quick: bool) -> None:
    (package,) = build_settings(cflags=False, libs=False, cmake_dir=True, fortran_source=False)
    settings = [f"-Dhetstage_DIR={package}", f"-DCMAKE_BUILD_TYPE={'None' if quick else 'Release'}"]
    run = partial(subprocess.run, check=True, env=base_environment(), stdout=subprocess.DEVNULL)
    run(["cmake", "-S", Path(__file__).parent, "-B", folder, "-G", "Ninja", *settings])
    run(["cmake", "--build", folder])


def python_client(stage: hs.Stage, call: str, name: str, array: Array, steps: int) -> None:
    if call == "put":
        for step in range(steps):
            stage.put(name, array, step)
    else:
        for step in stage.steps(name) if call == "follow" else range(steps):
            stage.get(name, step, out=array)


def compiled_client(library: Any, call: str, name: str, array: Array, steps: int) -> None:
    if library[call](name.encode(), ctypes.c_void_p(array.ctypes.data), len(array), steps):
        raise RuntimeError(f"{call} failed in {library}")


@contextmanager
def clients(folder: Path, address: str) -> Iterator[dict[str, Client]]:
    libraries = {name: ctypes.CDLL(str(folder / f"lib{name}.so")) for name in COMPILED}
    with patch.dict(os.environ, HETSTAGE_ADDRESS=address):
        if any(library.begin() for library in libraries.values()):
            raise RuntimeError("a client could not connect")
    with hs.connect(address) as stage:
        compiled = {name: partial(compiled_client, lib) for name, lib in libraries.items()}
        yield {"Python": partial(python_client, stage), **compiled}
    for library in libraries.values():
        library.end()


def trial(
    stage: hs.Stage, client: Client, case: Case, values: Array, staged: Array, buffer: Array
) -> float:
    """The seconds of one call. `staged` has the `values` too, in the layout that a get finds."""
    name = next(_names)
    if case.call == "put":
        buffer[...] = values
    else:
        for step in range(case.steps):
            stage.put(name, staged, step)
        stage.finish(name)
        buffer.fill(0)
    seconds = harness.timed(lambda: client(case.call, name, buffer, case.steps))()
    if case.call == "put":
        buffer.fill(0)
        stage.get(name, case.steps - 1, out=buffer)
    if not np.array_equal(buffer, values):
        raise RuntimeError(f"{case.title}: wrong data")
    stage.delete(name)
    return seconds / case.steps


def measure(
    stage: hs.Stage, everyone: dict[str, Client], case: Case, rounds: int
) -> dict[str, float]:
    values = np.random.default_rng(0).random((case.n, case.n))
    arrays = values, np.asfortranarray(values) if case.other_layout else values, values.copy()
    transposed = [array.T for array in arrays]
    trials = {
        name: partial(trial, stage, client, case, *(transposed if name == "Fortran" else arrays))
        for name, client in everyone.items()
    }
    if values.nbytes >= COPIED_BYTES:
        trials[harness.MEMCPY] = harness.timed(harness.memcpy(values.nbytes))
    return harness.interleaved_medians(trials, rounds)


def main(arguments: Sequence[str]) -> None:
    quick = harness.argument_parser(__doc__).parse_args(arguments).quick
    with tempfile.TemporaryDirectory() as folder:
        build(Path(folder), quick)
        with (
            hs.serve(memory="1GiB", policy="rad") as service,
            hs.connect(service.address) as stage,
            clients(Path(folder), service.address) as everyone,
        ):
            times = {c.title: measure(stage, everyone, c, 1 if quick else 31) for c in cases(quick)}

    print(f"{harness.hardware()}\n")
    columns = ("Python", *COMPILED, harness.MEMCPY)
    rows = [
        (title, *(harness.duration(row[name]) if name in row else "" for name in columns))
        for title, row in times.items()
    ]
    harness.print_table(("one call", *columns), rows)
    targets = []
    for name in COMPILED:
        ratios = [row[name] / row["Python"] for row in times.values()]
        mean = statistics.geometric_mean(ratios)
        targets.append(harness.at_most(f"{name} / Python, geometric mean", mean, 1))
        targets.append(harness.at_most(f"{name} / Python, worst case", max(ratios), NOISE))
    harness.print_targets(targets)
