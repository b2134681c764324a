"""What every benchmark shares: interleaved medians, targets, and Markdown output."""

import argparse
import ctypes
import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import TypeVar

import numpy as np

Name = TypeVar("Name", bound=Hashable)
Result = TypeVar("Result")

#: The exit status of a benchmark that this machine cannot run.
LEFT_OUT = 77
MEMCPY = "`memcpy`"
TARGETS_HEADER = ("", "measured", "target", "")
MET, MISSED = "met", "**missed**"


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with the options that every benchmark takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--quick", action="store_true", help="tiny sizes: checks the data, measures nothing useful"
    )
    return parser


def timed(action: Callable[[], object]) -> Callable[[], float]:
    """Turn an action into a trial, which returns the seconds that it took."""

    def trial() -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return trial


def cpu_seconds(pid: int) -> float:
    """Of all the threads of a process, and finer than the ticks in /proc."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, f"cannot read the CPU time of process {pid}")
    return time.clock_gettime(clock.value)


def memcpy(size_bytes: int) -> Callable[[], object]:
    """An action: the C library's copy on one thread, between buffers that have been touched."""
    to, source = np.ones(size_bytes, "u1"), np.ones(size_bytes, "u1")
    return lambda: ctypes.memmove(to.ctypes.data, source.ctypes.data, size_bytes)


def interleaved(
    trials: Mapping[Name, Callable[[], Result]], rounds: int, shuffler: Random | None = None
) -> dict[Name, list[Result]]:
    """The results of each trial, over rounds in which every trial runs once.

    Taking turns exposes all trials to the same drift in the machine's speed, so that ratios
    between them hold. A `shuffler` gives each round another order.
    """
    results: dict[Name, list[Result]] = {name: [] for name in trials}
    for _ in range(rounds):
        for name in shuffler.sample(list(trials), len(trials)) if shuffler else trials:
            results[name].append(trials[name]())
    return results


def interleaved_medians(
    trials: Mapping[Name, Callable[[], float]],
    rounds: int,
    warmup: int = 1,
    shuffler: Random | None = None,
) -> dict[Name, float]:
    """The median result of each trial. The first `warmup` rounds are extra, and are not counted."""
    results = interleaved(trials, warmup + rounds, shuffler)
    return {name: statistics.median(values[warmup:]) for name, values in results.items()}


@dataclass(frozen=True)
class Target:
    """A measured figure and the bound that it should keep. Make one with `at_most`, `at_least`."""

    what: str
    measured: str
    bound: str
    met: bool


def at_most(what: str, value: float, bound: float, unit: str = "x") -> Target:
    return Target(what, f"{value:.3g}{unit}", f"at most {bound:g}{unit}", value <= bound)


def at_least(what: str, value: float, bound: float, unit: str = "x") -> Target:
    return Target(what, f"{value:.3g}{unit}", f"at least {bound:g}{unit}", value >= bound)


def duration(seconds: float) -> str:
    """Three significant digits, in the unit that suits."""
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def hardware() -> str:
    """One line on the machine, to quote beside its figures."""
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory_gib:.0f} GiB, Linux, Python {platform.python_version()}"
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """In Markdown."""
    lines = (header, ["---"] * len(header), *rows)
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(table(header, rows), flush=True)


def print_targets(targets: Iterable[Target]) -> None:
    print_table(
        TARGETS_HEADER, [(t.what, t.measured, t.bound, MET if t.met else MISSED) for t in targets]
    )
