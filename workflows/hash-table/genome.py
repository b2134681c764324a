"""Makes a genome with repeats, in two halves, or checks the table of its k-mers."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

K = 12
HALVES = ("first.txt", "second.txt")


def make(folder, bases):
    random = np.random.default_rng(0)
    genes = random.choice(list("ACGT"), (max(bases // 400, 1), 100))
    for name in HALVES:
        chosen = random.integers(len(genes), size=max(bases // 200, 1))
        (folder / name).write_text("".join(genes[chosen].flat))


def check(folder):
    """The file is the window's bytes, so it needs no MPI to be read."""
    pairs = np.fromfile(folder / "table.bin", np.int64).reshape(-1, 2)
    found = {
        "".join("ACTG"[(key - 1) >> 2 * place & 3] for place in reversed(range(K))): count
        for key, count in pairs[pairs[:, 0] > 0].tolist()
    }
    halves = [(folder / name).read_text() for name in HALVES]
    expected = Counter(half[n : n + K] for half in halves for n in range(len(half) - K + 1))
    if found != expected:
        sys.exit("the table differs from a serial count")
    ((commonest, times),) = expected.most_common(1)
    print(f"both jobs' counts are right: {len(found)} k-mers, and {commonest} occurs {times} times")


if sys.argv[1] == "make":
    make(Path(sys.argv[2]), int(sys.argv[3]))
else:
    check(Path(sys.argv[2]))
