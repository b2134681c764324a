"""User-level maps against the kernel's mmap and against pwrite, and their use of memory."""

import mmap
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import harness
from hetstage.storage import ummap

MIB = 1 << 20
BLOCK = 256 << 10
MECHANISMS = ("userfaultfd", "mprotect")
POLICIES = ("fifo", "lifo", "lru", "wiro")

Block = NDArray[np.uint64]
# What stores a block under its number, and what makes all of them durable.
Calls = tuple[Callable[[int, Block], object], Callable[[], object]]
Method = Callable[[Path, int], AbstractContextManager[Calls]]


@contextmanager
def by_pwrite(path: Path, blocks: int) -> Iterator[Calls]:
    with path.open("r+b", buffering=0) as file:
        fd = file.fileno()
        yield lambda n, block: os.pwrite(fd, block, n * BLOCK), partial(os.fdatasync, fd)


@contextmanager
def by_mmap(path: Path, blocks: int) -> Iterator[Calls]:
    with path.open("r+b") as file:
        memory = mmap.mmap(file.fileno(), 0)
    yield np.frombuffer(memory, "u8").reshape(blocks, -1).__setitem__, memory.flush


@contextmanager
def by_ummap(path: Path, blocks: int, mechanism: str, part: int) -> Iterator[Calls]:
    options = {"limit": blocks * BLOCK // part, "mechanism": mechanism}
    with ummap(path, (blocks, BLOCK // 8), "u8", segment=BLOCK, read=False, **options) as mapped:
        yield mapped.array.__setitem__, mapped.sync


def write_and_sync(method: Method, path: Path, order: list[int]) -> float:
    """Seconds from opening a new file, whose space is set aside, until its blocks are durable."""
    pattern = np.random.default_rng(0).integers(1 << 63, size=BLOCK // 8, dtype="u8")
    with path.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, len(order) * BLOCK)
        os.fsync(file.fileno())
    start = time.perf_counter()
    with method(path, len(order)) as (store, sync):
        for number in order:
            pattern[0] = number
            store(number, pattern)
        sync()
        seconds = time.perf_counter() - start
    with path.open("rb") as file:
        for number in range(len(order)):
            pattern[0] = number
            assert file.read(BLOCK) == pattern.tobytes()
    path.unlink()
    return seconds


def speeds(path: Path, blocks: int, rounds: int) -> list[harness.Target]:
    peers: dict[str, Method] = {"`pwrite`, `fdatasync`": by_pwrite, "`mmap`, `msync`": by_mmap}
    ours: dict[str, Method] = {
        f"{mechanism}, {words}": partial(by_ummap, mechanism=mechanism, part=part)
        for mechanism in MECHANISMS
        for words, part in (("all in memory", 1), ("limit of 1/8", 8))
    }
    orders = {
        "sequential": list(range(blocks)),
        "random": np.random.default_rng(0).permutation(blocks).tolist(),
    }
    trials = {
        (name, how): partial(write_and_sync, method, path, order)
        for how, order in orders.items()
        for name, method in (peers | ours).items()
    }
    seconds = harness.interleaved_medians(trials, rounds, warmup=0)
    harness.print_table(
        (f"{blocks * BLOCK // MIB} MiB, written and synced", *orders),
        [
            (name, *(harness.duration(seconds[name, how]) for how in orders))
            for name in peers | ours
        ],
    )
    targets = []
    for how in orders:
        for name in ours:
            of_pwrite, of_mmap = (seconds[peer, how] / seconds[name, how] for peer in peers)
            targets.append(
                harness.Target(
                    f"Speed, {how}: {name}",
                    f"{of_mmap:.2f}x `mmap`, {of_pwrite:.2f}x `pwrite`",
                    "1.5x or 0.91x",
                    of_mmap >= 1.5 or of_pwrite >= 1 / 1.1,
                )
            )
    return targets


def memory(path: Path, limit_bytes: int, mechanism: str) -> harness.Target:
    shares = []
    for policy in POLICIES:
        arguments = (path, str(limit_bytes), mechanism, policy)
        command = [sys.executable, Path(__file__).with_name("resident.py"), *arguments]
        shares.append(int(subprocess.check_output(command)) / limit_bytes)
        path.unlink()
    what = f"Peak memory over a limit of {limit_bytes // MIB} MiB, worst policy: {mechanism}"
    return harness.at_most(what, max(shares), 1.05)


def bytes_to_files() -> int:
    """By the kernel's count of this process' write calls."""
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def selective_sync(path: Path, segments: int, mechanism: str) -> harness.Target:
    changed = np.random.default_rng(0).choice(segments, segments // 100, replace=False)
    with ummap(path, (segments, BLOCK), "u1", segment=BLOCK, mechanism=mechanism) as mapped:
        assert not mapped.array[:, 0].any()
        mapped.array[changed, 9] = 1
        before = bytes_to_files()
        mapped.sync()
        percent = 100 * (bytes_to_files() - before) / mapped.array.size
    assert set(np.flatnonzero(np.fromfile(path, "u1"))) == set(changed * BLOCK + 9)
    path.unlink()
    what = f"Bytes that a sync writes, 1% of segments changed: {mechanism}"
    return harness.at_most(what, percent, 1, "%")


def main(argv: Sequence[str] | None = None) -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--folder", default=".", help="on the file system to measure")
    parser.add_argument("--mib", type=int, default=512, help="the size of the arrays")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args(argv)
    size_bytes, rounds = (
        (8 * MIB, 1) if arguments.quick else (arguments.mib * MIB, arguments.rounds)
    )
    print(harness.hardware(), end="\n\n")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        path = Path(folder, "array.bin")
        targets = speeds(path, size_bytes // BLOCK, rounds)
        targets += [memory(path, size_bytes // 8, mechanism) for mechanism in MECHANISMS]
        segments = 100 if arguments.quick else 1000
        targets += [selective_sync(path, segments, mechanism) for mechanism in MECHANISMS]
    harness.print_targets(targets)
