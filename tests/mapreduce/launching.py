"""Starting jobs as a user would. No test starts MPI in pytest's own process."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def launch(ranks, *arguments, cwd, family="MPICH", status=0, options=(), prefix=(), env=None):
    """Python on that many ranks; with 0, without mpiexec."""
    env = os.environ | {"PYTHONPATH": str(HERE.parent)} | (env or {})
    mpiexec = [Path(sys.executable).with_name("mpiexec")]
    if family == "Open MPI":
        if not shutil.which("mpiexec.openmpi"):
            pytest.skip("Open MPI is not installed")
        env["MPI4PY_LIBMPI"] = "libmpi.so.40"
        mpiexec = ["mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    launcher = [*mpiexec, *options, "-n", str(ranks)] if ranks else []
    with tempfile.TemporaryDirectory() as scratch:  # Open MPI's sockets need a short path.
        done = subprocess.run(
            [*prefix, *launcher, sys.executable, *map(str, arguments)],
            cwd=cwd,
            env=env | {"TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    done.stderr = done.stderr.decode(errors="replace")
    assert status in (None, done.returncode), (done.stdout[-2000:], done.stderr)
    return done


def wordcount(ranks, *arguments, **options):
    return launch(ranks, "-m", "hetstage", "wordcount", *arguments, **options)


def lines_of(*texts):
    """What the word count must write for files with these contents."""
    counts = Counter(word for text in texts for word in text.split())
    return b"".join(b"%s\t%d\n" % pair for pair in sorted(counts.items()))


def prose(words, vocabulary=2000, seed=0):
    """Short and long words, some far more common than others, between all kinds of white space."""
    random = np.random.default_rng(seed)
    letters = np.frombuffer(b"ab\0\x08\x0e\x1f\x85\xa0\xff", "u1")
    known = [random.choice(letters, n).tobytes() for n in random.integers(1, 24, vocabulary)]
    spaces = [b" ", b" ", b"\n", b"\r\n", b"\t", b"\v\f "]
    chosen = (vocabulary ** random.random(words)).astype(int) - 1
    return b"".join(
        known[n] + spaces[m] for n, m in zip(chosen, random.integers(0, 6, words), strict=True)
    )
