"""A simulation: the real servers' logic at the papers' sizes, with queues for a network."""

import json
import statistics
import subprocess
from collections.abc import Sequence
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
#: The first steps go through flow control. On the route, the rings of its logs are then touched.
_ASKED, _FIRST_ROUTED = slice(1, 3), 12


class Loads(NamedTuple):
    """Each has an item for each server."""

    asked: list[Load]
    #: The costliest of the steps in which the route starts.
    starting: list[Load]
    routed: list[Load]


def simulate(size: Size, steps: int, copies: int = 1) -> Loads:
    """Medians over the steps, so that the busiest server is not just the unluckiest."""
    command = [PROGRAM, *map(str, (*size, copies, _FIRST_ROUTED + steps))]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    reports = [json.loads(line) for line in lines]
    if any(report["requests"] for report in reports[_FIRST_ROUTED:]):
        raise RuntimeError("the stream has got no route")
    found = [list(map(Load, report["messages"], report["seconds"])) for report in reports]
    start = max(found[_ASKED.stop : _FIRST_ROUTED], key=lambda loads: loads[0].seconds)
    phases = found[_ASKED], [start], found[_FIRST_ROUTED:]
    return Loads(*([_median(loads) for loads in zip(*phase, strict=True)] for phase in phases))


def _median(loads: Sequence[Load]) -> Load:
    return Load(*map(statistics.median, zip(*loads, strict=True)))


class _Figures(NamedTuple):
    """The first server also does flow control, and is the route's hub."""

    first: Load
    busiest_other: Load
    first_asked: Load
    first_starting: Load


def _measure(size: Size, quick: bool) -> _Figures:
    # As many servers in both processes, so that each has the same share of the caches.
    copies = FOUR_TIMES.servers // SMALL.servers if size == SMALL else 1
    if quick:
        size = Size(*(count // 32 for count in size[:3]), size.variables)
    asked, starting, (first, *others) = simulate(size, 1 if quick else 5, copies)
    return _Figures(first, Load(*map(max, zip(*others, strict=True))), asked[0], starting[0])


def main(argv: Sequence[str]) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    figures = {size: _measure(size, quick) for size in SIZES}

    def cells(found: _Figures) -> tuple[object, ...]:
        first, other, asked, starting = (harness.duration(load.seconds) for load in found)
        messages = round(found.first.messages), round(found.busiest_other.messages)
        return messages[0], first, messages[1], other, asked, starting

    print(f"Simulated on {harness.hardware()}\n")
    harness.print_table(
        (
            *Size._fields,
            "first server: messages",
            "CPU time",
            "busiest other: messages",
            "CPU time",
            "first, with no route",
            "first, as it starts",
        ),
        [(*size, *cells(found)) for size, found in figures.items()],
    )
    growth = f"busiest other server's growth from {SMALL.writers} to {FOUR_TIMES.writers} writers"
    small, large = figures[SMALL].busiest_other, figures[FOUR_TIMES].busiest_other
    papers = figures[PAPERS]
    harness.print_targets(
        [
            harness.at_most(f"{growth}: messages", large.messages / small.messages, 1.5),
            harness.at_most(f"{growth}: CPU time", large.seconds / small.seconds, 1.5),
            harness.at_most(
                f"busiest server with {PAPERS.variables} variables at {PAPERS.writers} writers",
                1e3 * max(papers.first.seconds, papers.busiest_other.seconds),
                5,
                " ms",
            ),
        ]
    )
