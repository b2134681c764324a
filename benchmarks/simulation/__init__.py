"""A simulation: the real servers' logic at the papers' sizes, with queues for a network."""

import json
import statistics
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import harness

PROGRAM = Path(__file__).parents[2] / "build" / "cmake" / "hetstage_simulation"


class Size(NamedTuple):
    writers: int
    readers: int
    servers: int
    variables: int = 1


class Load(NamedTuple):
    """Of one server, in one step."""

    messages: float
    seconds: float


SMALL, FOUR_TIMES = Size(1024, 128, 64), Size(4096, 512, 256)
PAPERS = Size(12288, 4096, 256, variables=10)
SIZES = (SMALL, FOUR_TIMES, PAPERS._replace(variables=1), PAPERS, Size(75_000, 25_000, 782))
_WARM_UP_STEPS = 2


def simulate(size: Size, steps: int, copies: int = 1) -> list[Load]:
    """The load of each server. It is a median, so that the busiest is not just the unluckiest."""
    command = [PROGRAM, *map(str, (*size, copies, _WARM_UP_STEPS + steps))]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    found = [zip(step["messages"], step["seconds"], strict=True) for step in map(json.loads, lines)]
    return [_median(loads) for loads in zip(*found[_WARM_UP_STEPS:], strict=True)]


def _median(loads: Sequence[tuple[float, float]]) -> Load:
    return Load(*map(statistics.median, zip(*loads, strict=True)))


def _first_and_busiest(size: Size, quick: bool) -> tuple[Load, Load]:
    """The first server, which also does flow control, and the busiest of the others."""
    # As many servers in both processes, so that each has the same share of the caches.
    copies = FOUR_TIMES.servers // SMALL.servers if size == SMALL else 1
    if quick:
        size = Size(*(count // 32 for count in size[:3]), size.variables)
    first, *others = simulate(size, 1 if quick else 5, copies)
    return first, Load(*map(max, zip(*others, strict=True)))


def main(argv: Sequence[str]) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    trials = {size: partial(_first_and_busiest, size, quick) for size in SIZES}
    first, busiest = {}, {}
    for size, runs in harness.interleaved(trials, 1 if quick else 3).items():
        first[size], busiest[size] = map(_median, zip(*runs, strict=True))

    def cells(load: Load) -> tuple[int, str]:
        return round(load.messages), harness.duration(load.seconds)

    print(f"Simulated on {harness.hardware()}\n")
    harness.print_table(
        (
            *Size._fields,
            "first server: messages",
            "CPU time",
            "busiest other: messages",
            "CPU time",
        ),
        [(*size, *cells(first[size]), *cells(busiest[size])) for size in SIZES],
    )
    growth = f"busiest other server's growth from {SMALL.writers} to {FOUR_TIMES.writers} writers"
    small, large = busiest[SMALL], busiest[FOUR_TIMES]
    bookkeeping_ms = 1e3 * (first[PAPERS].seconds - busiest[PAPERS].seconds)
    harness.print_targets(
        [
            harness.at_most(f"{growth}: messages", large.messages / small.messages, 1.5),
            harness.at_most(f"{growth}: CPU time", large.seconds / small.seconds, 1.5),
            harness.at_most(
                f"flow control of {PAPERS.variables} variables at {PAPERS.writers} writers",
                bookkeeping_ms,
                5,
                " ms",
            ),
        ]
    )
