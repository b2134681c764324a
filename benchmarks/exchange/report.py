"""One writer hands arrays to one reader: hetstage beside MPI, ADIOS2 SST and HDF5 files."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version

from benchmarks import harness
from benchmarks.exchange import idle, rig
from benchmarks.exchange.burst import Case
from benchmarks.harness import at_least, at_most, duration

Shape = tuple[int, ...]
Seconds = Mapping[Case, float]

SHAPES = ((256, 512, 256), (250, 501, 263))
QUICK_SHAPES = ((25, 51, 27),)
SMALL = (128,)
PEERS = ("mpi", "sst", "h5py")
LABELS = {
    "copy": "hetstage `put` + `get(out=)`",
    "view": "hetstage `reserve` + `view`",
    "mpi": "mpi4py `Send`/`Recv`",
    "sst": "ADIOS2 SST",
    "h5py": "h5py files",
    "memcpy": "one `memcpy`",
}


def name(shape: Shape) -> str:
    return "1 KiB" if shape == SMALL else "x".join(map(str, shape))


def timed_steps(case: Case) -> int:
    """Enough for about a second."""
    if case.shape == SMALL:
        return 1000 if case.transport == "h5py" else 10_000
    if case.transport in PEERS:
        return 3 if case.layout == "F" else 8
    return 1000 if case.transport == "view" else 24


def targets(
    shapes: Sequence[Shape], step: Seconds, sums: Mapping[tuple[Shape, bool], float]
) -> Iterator[harness.Target]:
    for shape in shapes:
        copy, view, mpi, sst = (step[Case(t, shape)] for t in ("copy", "view", "mpi", "sst"))
        converted = step[Case("copy", shape, "F")]
        best_peer = min(step[Case(peer, shape, "F")] for peer in PEERS)
        on = name(shape)
        yield at_most(f"{on}, same layout: time over MPI's", copy / mpi, 1.5)
        yield at_least(f"{on}, same layout: speed over SST's", sst / copy, 5)
        yield at_most(f"{on}, C to F: time over our same layout's", converted / copy, 1.5)
        yield at_least(f"{on}, C to F: speed over the best peer's", best_peer / converted, 3)
        yield at_least(f"{on}, `reserve` + `view`: speed over MPI's", mpi / view, 10)
        ratio = sums[shape, False] / sums[shape, True]
        yield at_most(f"{on}, sum over a view: time over a private array's", ratio, 1.2)
    ratio = min(step[Case(peer, SMALL)] for peer in ("sst", "h5py")) / step[Case("copy", SMALL)]
    yield at_least("1 KiB: speed over the better of SST and h5py", ratio, 3)


def print_steps(columns: Sequence[tuple[Shape, str]], step: Seconds) -> None:
    header = [name(shape) + (", C to F" if layout == "F" else "") for shape, layout in columns]
    rows = []
    for transport, label in LABELS.items():
        cases = [Case(transport, *column) for column in columns]
        rows.append([label, *(duration(step[case]) if case in step else "" for case in cases)])
    harness.print_table(["time a step", *header], rows)


def main(argv: Sequence[str]) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    shapes, rounds = (QUICK_SHAPES, 1) if quick else (SHAPES, 3)
    columns = [*((shape, layout) for shape in shapes for layout in "CF"), (SMALL, "C")]
    cases = [Case(transport, *column) for column in columns for transport in ("copy", *PEERS)]
    cases += [Case("view", shape) for shape in shapes]

    with rig.start(cases) as workers:
        bursts = {
            case: functools.partial(workers.step_seconds, case, 2 if quick else timed_steps(case))
            for case in cases
        }
        copies = {
            Case("memcpy", shape): harness.timed(harness.memcpy(8 * math.prod(shape)))
            for shape in shapes
        }
        step = harness.interleaved_medians(bursts | copies, rounds, warmup=0)
        summing = {
            (shape, private): functools.partial(workers.sum_seconds, Case("view", shape), private)
            for shape in shapes
            for private in (False, True)
        }
        sums = harness.interleaved_medians(summing, 2 * rounds - 1, warmup=0)
    shares = idle.core_shares(0.1 if quick else 5)

    packages = ", ".join(f"{p} {version(p)}" for p in ("numpy", "mpi4py", "adios2", "h5py"))
    print(f"{harness.hardware()}; {packages}\n")
    print_steps(columns, step)
    harness.print_targets(
        [
            *targets(shapes, step, sums),
            *(at_most(f"{who}: use of a core", 100 * s, 1, "%") for who, s in shares.items()),
        ]
    )
