"""A checkpoint must tell functions apart by what they use, and know them again in another run."""

import subprocess
import sys

import pytest

from hetstage.mapreduce._fingerprints import fingerprint_of

PROGRAM = """
import functools, re
import numpy as np
from os.path import join

WIDTH, STOP, EDGES, WORD = 10, {"a", "the", "of"}, np.arange(3), re.compile("[a-z]+")
CYCLE = []
CYCLE.append(CYCLE)

def helper(x, depth=20):
    return helper(x, depth - 1) if depth else [x // WIDTH for _ in STOP]

class Scaler:
    def __init__(self):
        self.scale = 30
    def __call__(self, x):
        return x * self.scale

def make(shift):
    scaler, thing = Scaler(), object()
    return lambda x, y: (helper(x + shift), scaler(y), EDGES, WORD, CYCLE, thing, join, 50)

mapper = functools.partial(make(40), y=60)
"""


def fingerprint(program):
    exec(program, names := {"__name__": "job"})
    return fingerprint_of(names["mapper"])


@pytest.mark.parametrize(
    "part", ["10", "20", "30", "40", "50", "60", '"the"', "arange(3)", "a-z", "x // WIDTH"]
)
def test_a_change_in_what_a_function_uses_is_seen(part):
    other = {'"the"': '"an"', "arange(3)": "ones(3)", "x // WIDTH": "x % WIDTH"}.get(part, "77")
    assert fingerprint(PROGRAM.replace(part, other)) != fingerprint(PROGRAM)


def test_another_run_with_other_comments_gives_the_same():
    end = "from hetstage.mapreduce._fingerprints import *; print(fingerprint_of(mapper))"
    printed = subprocess.check_output([sys.executable, "-c", f"# Moved down.\n{PROGRAM}{end}"])
    assert printed.decode().strip() == fingerprint(PROGRAM)
