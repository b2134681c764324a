"""A checkpoint must tell functions apart by what they use, and know them again in another run."""

import functools
import subprocess
import sys

import pytest

from hetstage.errors import MapReduceError
from hetstage.mapreduce._fingerprints import fingerprint_of

PROGRAM = """
import argparse, dataclasses, decimal, enum, functools, re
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

@dataclasses.dataclass(slots=True)
class Config:
    depth: int

class Base:
    LIMIT = 81
    @staticmethod
    def clip(x):
        return min(x, 82)

class Rule(Base):
    def __init__(self, n):
        self.n = n

@functools.cache
def cached(x):
    return x + 83

Mode = enum.Enum("Mode", "FAST SLOW")
OTHERS = [argparse.Namespace(bins=84), Config(85), {Rule(86), Rule(1), Rule(2)}, cached, Mode.FAST]
OTHERS += [decimal.Decimal(87), re.compile("88").findall, np.array([89], object)]

def make(shift):
    scaler, thing = Scaler(), object()
    return lambda x, y: (helper(x + shift), scaler(y), EDGES, WORD, CYCLE, thing, join, OTHERS, 50)

mapper = functools.partial(make(40), y=60)
"""
CHANGES = {'"the"': '"an"', "arange(3)": "ones(3)", "x // WIDTH": "x % WIDTH", ".FAST": ".SLOW"}


def fingerprint(program):
    exec(program, names := {"__name__": "__main__"})
    return fingerprint_of(names["mapper"])


@pytest.mark.parametrize(
    "part",
    [*map(str, [*range(10, 61, 10), *range(81, 90)]), "a-z", *CHANGES],
)
def test_a_change_in_what_a_function_uses_is_seen(part):
    assert fingerprint(PROGRAM.replace(part, CHANGES.get(part, "77"))) != fingerprint(PROGRAM)


def test_what_is_nested_too_deeply_asks_for_a_version():
    with pytest.raises(MapReduceError, match="version="):
        fingerprint_of(functools.reduce(lambda inner, _: [inner], range(5000), []))


def test_another_run_with_other_comments_gives_the_same():
    end = "from hetstage.mapreduce._fingerprints import *; print(fingerprint_of(mapper))"
    printed = subprocess.check_output([sys.executable, "-c", f"# Moved down.\n{PROGRAM}{end}"])
    assert printed.decode().strip() == fingerprint(PROGRAM)
