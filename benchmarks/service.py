"""What the persistent service costs: crash safety, joining, many blocks and recovery."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import hetstage as hs
from benchmarks import harness

ROW = 128  # Elements of a small block: 1 KiB.

JOIN = """\
import sys, time, hetstage
start = time.perf_counter()
stage = hetstage.connect(sys.argv[1])
print(time.perf_counter() - start)
assert stage.variables() == ["u"]
"""


def command(*arguments: object) -> str:
    argv = [sys.executable, "-m", "hetstage", *map(str, arguments)]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


@contextmanager
def persistent() -> Iterator[tuple[Path, hs.Stage]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "stage")
        command("serve", folder, "--detach", "--memory", "2GiB")
        try:
            with hs.connect(folder) as stage:
                yield folder, stage
        finally:
            command("stop", folder, "--discard")


def large_puts(size_bytes: int, rounds: int) -> tuple[list[list[str]], list[harness.Target]]:
    data = np.arange(size_bytes // 8, dtype=float)
    with ExitStack() as stack:
        folder, kept = stack.enter_context(persistent())
        private = stack.enter_context(hs.connect(stack.enter_context(hs.serve("2GiB")).address))
        stages = {"private": private, "persistent": kept}
        trials = {
            name: harness.timed(partial(stage.put, "u", data)) for name, stage in stages.items()
        } | {harness.MEMCPY: harness.timed(harness.memcpy(size_bytes))}
        put = harness.interleaved_medians(trials, rounds, warmup=3)
        assert all(np.array_equal(stage.view("u"), data) for stage in stages.values())
        joins = [
            float(subprocess.check_output([sys.executable, "-c", JOIN, folder])) for _ in range(7)
        ]
    rows = [[f"{size_bytes >> 20} MiB, {name}", harness.duration(put[name])] for name in put]
    return rows, [
        harness.at_most(
            "large puts: time over a private service's", put["persistent"] / put["private"], 1.05
        ),
        harness.at_most("joining, after import", statistics.median(joins) * 1e3, 5, " ms"),
    ]


class Filled:
    """A service with `steps` steps of `rows` small blocks."""

    def __init__(self, stack: ExitStack, steps: int, rows: int) -> None:
        self.folder, self._stage = stack.enter_context(persistent())
        self._steps, self._rows, self._chance = steps, rows, np.random.default_rng(0)
        for step in range(steps):
            for row in range(rows):
                block = np.full(ROW, float(step * rows + row))
                self._stage.put("u", block, step, box=row, shape=(rows, ROW))

    def get_seconds(self, count: int = 500) -> float:
        wanted = self._chance.integers(self._steps * self._rows, size=count)
        places = [divmod(int(number), self._rows) for number in wanted]
        start = time.perf_counter()
        found = [self._stage.get("u", step, box=row) for step, row in places]
        seconds = (time.perf_counter() - start) / count
        assert (np.array(found) == wanted[:, None]).all()
        return seconds

    def recovery_seconds(self) -> float:
        """From typing `serve` until the old stage has read a block."""
        pid = json.loads(command("status", self.folder, "--json"))["servers"][0]["pid"]
        os.kill(pid, signal.SIGKILL)
        start = time.perf_counter()
        command("serve", self.folder, "--detach")
        self.get_seconds(1)
        seconds = time.perf_counter() - start
        self.get_seconds()
        return seconds


def many_blocks(blocks: int, rounds: int) -> tuple[list[list[str]], list[harness.Target]]:
    shapes = [(10, 10), (1, blocks), (blocks // 100, 100), (blocks, 1)]
    with ExitStack() as stack:
        services = {shape: Filled(stack, *shape) for shape in shapes}
        gets = harness.interleaved_medians({k: s.get_seconds for k, s in services.items()}, rounds)
        trials = {shape: service.recovery_seconds for shape, service in services.items()}
        recoveries = harness.interleaved_medians(trials, min(rounds, 3), warmup=0)
    rows = [
        [f"{steps:,}", f"{each:,}", *(harness.duration(x[steps, each]) for x in (gets, recoveries))]
        for steps, each in shapes
    ]
    growth = max(gets[shape] for shape in shapes[1:]) / gets[shapes[0]]
    return rows, [
        harness.at_most(f"a small get among {blocks:,} blocks, over 100", growth, 1.5),
        harness.at_most(f"recovery of {blocks:,} blocks", max(recoveries.values()), 2, " s"),
    ]


def main(argv: Sequence[str] | None = None) -> None:
    quick = harness.argument_parser(__doc__).parse_args(argv).quick
    print(harness.hardware(), end="\n\n")
    rows, targets = large_puts(*((1 << 20, 1) if quick else (256 << 20, 41)))
    harness.print_table(("a put", "time"), rows)
    rows, more = many_blocks(*((200, 1) if quick else (100_000, 15)))
    harness.print_table(("steps", "blocks in each", "a small get", "recovery"), rows)
    harness.print_targets(targets + more)


if __name__ == "__main__":
    main()
