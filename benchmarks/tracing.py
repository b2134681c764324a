"""What the trace costs: one writer and one reader, through services with it and without."""

import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import hetstage as hs
from benchmarks import harness
from hetstage.service.control import Control, ReaderPlan, TaskPlan, VariablePlan, WriterPlan

# The two that are alike show how small a difference can be told.
SERVICES = ("untraced", "traced", "untraced again")
# Elements, steps in a burst, rounds on each set of services, and the target in percent.
CASES = {"64 MiB": (8 << 20, 16, 20, 1), "1 KiB": (128, 3000, 8, 10)}
SETS = 4
UNTIMED_STEPS = 6


@cache
def _stage(address: str, task: str) -> hs.Stage:
    identity = {"ADDRESS": address, "TASK": task, "RANK": "0", "RANKS": "1"}
    os.environ.update({f"HETSTAGE_{key}": value for key, value in identity.items()})
    return hs.connect()


@cache
def _steps(address: str, name: str) -> Iterator[int]:
    return _stage(address, "reader").steps(name)


@cache
def _buffer(elements: int) -> np.ndarray:
    return np.arange(elements, dtype="f8")


def write(address: str, name: str, elements: int, steps: range) -> None:
    stage, array = _stage(address, "writer"), _buffer(elements)
    for step in steps:
        array[0] = array[-1] = step
        stage.put(name, array, step)


def read(address: str, name: str, elements: int, steps: range) -> float:
    """Returns the time between steps, once the queue has filled."""
    stage, array = _stage(address, "reader"), _buffer(elements)
    array[elements // 2] = -1
    for step in itertools.islice(_steps(address, name), len(steps)):
        if step == steps[UNTIMED_STEPS]:
            start = time.perf_counter()
        stage.get(name, step, out=array)
        if not array[0] == array[-1] == step or array[elements // 2] != elements // 2:
            raise ValueError(f"step {step} of {name} is not what was written")
    return (time.perf_counter() - start) / (len(steps) - UNTIMED_STEPS)


def measure(folder: Path, quick: bool) -> dict[str, dict[str, list[float]]]:
    """By case and service, the time of a step in each round. All processes are new."""
    with ExitStack() as stack:
        addresses = {}
        for kind in SERVICES:
            trace = folder / "trace.csv" if kind == "traced" else None
            addresses[kind] = stack.enter_context(hs.serve(memory="1GiB", trace=trace)).address
            control = stack.enter_context(closing(Control(addresses[kind])))
            plans = [VariablePlan(n, [WriterPlan("writer")], [ReaderPlan("reader")]) for n in CASES]
            control.declare([TaskPlan("writer"), TaskPlan("reader")], plans)
            for task in "writer", "reader":
                control.task_started(task)
        writer, reader = (
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in range(2)
        )

        def burst(address: str, name: str, elements: int, firsts: Iterator[int], n: int) -> float:
            first = next(firsts)
            arguments = address, name, elements, range(first, first + n)
            written, seconds = writer.submit(write, *arguments), reader.submit(read, *arguments)
            written.result()
            return seconds.result()

        results = {}
        for name, (elements, steps, rounds, _) in CASES.items():
            if quick:
                elements, steps, rounds = min(elements, 10_000), 2, 1
            steps += UNTIMED_STEPS
            trials = {
                kind: partial(burst, address, name, elements, itertools.count(0, steps), steps)
                for kind, address in addresses.items()
            }
            found = harness.interleaved(trials, rounds + 1)
            results[name] = {kind: seconds[1:] for kind, seconds in found.items()}
    if ",get,1 KiB," not in (folder / "trace.csv").read_text():
        raise ValueError("the traced service has written no trace")
    return results


def main(argv: Sequence[str]) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    with tempfile.TemporaryDirectory(prefix="tracing-") as folder:
        sets = [measure(Path(folder), quick) for _ in range(1 if quick else SETS)]
    rows, targets = [], []
    for name, (*_, bound) in CASES.items():
        before, traced, after = (np.concatenate([s[name][kind] for s in sets]) for kind in SERVICES)
        cost = 100 * (statistics.median(2 * traced / (before + after)) - 1)
        noise = 100 * (statistics.median(after / before) - 1)
        times = (harness.duration(statistics.median(x)) for x in ([*before, *after], traced))
        rows.append([name, *times, f"{noise:+.1f}%"])
        targets.append(harness.at_most(f"{name}: cost of the trace", round(cost, 1), bound, "%"))
    print(f"{harness.hardware()}\n")
    harness.print_table(["time a step", "untraced", "traced", "between two untraced"], rows)
    harness.print_targets(targets)


if __name__ == "__main__":
    main(sys.argv[1:])
