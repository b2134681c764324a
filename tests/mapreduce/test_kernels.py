"""The compiled parts, without MPI, beside plain Python."""

import itertools
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mapreduce.launching import prose

from hetstage import _engine, _mapreduce
from hetstage.mapreduce._functions import functions_of
from hetstage.mapreduce._sorted_runs import Merging

# They share long prefixes, differ in trailing zeros, and have lengths around those that matter.
KEYS = st.builds(
    lambda size, end: b"k" * size + bytes(end),
    st.sampled_from([0, 0, 3, 6, 13, 14, 30, 126]),
    st.lists(st.sampled_from([0, 1, 255]), max_size=3),
)
NUMBERS = st.integers(-(2**55), 2**55) | st.sampled_from([0, 127, 128, -128, -129])


class Engine:
    def __init__(self, reduce="sum", buckets=3, limit_bytes=1 << 30, associative=False):
        types = dict.fromkeys(["keys", "values", "results"])
        self.job = job = functions_of(print, reduce, types, associative, False, False)
        self.buckets, self.runs = buckets, []
        codecs = job.keys.codec, job.values.codec
        self.table = _mapreduce.Collector(job.reducer, *codecs, limit_bytes, self.spill)

    def spill(self):
        ends = self.table.drain((run := bytearray()).extend, self.buckets)
        self.runs.append([run[a:b] for a, b in itertools.pairwise([0, *ends])])

    def merge(self, runs, merging, chunk_bytes):
        streams = [
            [run[n : n + chunk_bytes] for n in range(0, len(run), chunk_bytes)] for run in runs
        ]
        _mapreduce.merge(streams, self.job.reducer, merging, (merged := bytearray()).extend)
        return merged

    def result(self, chunk_bytes=1000):
        self.spill()
        buckets = zip(*self.runs, strict=True)
        reduced = [self.merge(runs, Merging.FINAL, chunk_bytes) for runs in buckets]
        combined = self.merge(reduced, Merging.ORDERING, chunk_bytes)
        return list(_mapreduce.Pairs([combined], self.job.keys.codec, self.job.results.codec))


@pytest.mark.parametrize("isa", _engine.kernels.isas())
def test_words_are_those_of_split(isa):
    random = np.random.default_rng(1)
    texts = [
        prose(20_000),
        random.bytes(50_000),
        b"a " * 20_000,
        b" " * 9000,
        b"x" * 30_000 + b" y",
    ]
    texts += [
        b" ".join(
            b"0123456789abcde"[: 12 + n % 4] + bytes([n % 251]) * (n % 3) for n in range(9000)
        )
    ]
    texts += [b" " * (8192 - n) + b"0123456789abcdefg" + b" z" * n for n in range(40)]
    for text in texts:
        engine = Engine()
        engine.table.count_words(text, isa)
        assert engine.result() == sorted(Counter(text.split()).items())


def test_a_full_table_spills_and_loses_nothing():
    text = b" ".join(b"%x" % (n * n % 60_013) * (1 + n % 7) for n in range(100_000))
    engine = Engine(limit_bytes=2 << 20)
    engine.table.count_words(text, _engine.kernels.isa())
    assert len(engine.runs) > 2
    assert engine.result() == sorted(Counter(text.split()).items())


@settings(max_examples=40)
@given(
    tasks=st.lists(st.lists(st.tuples(KEYS, NUMBERS), max_size=60), max_size=4),
    buckets=st.integers(1, 5),
    chunk_bytes=st.sampled_from([1, 2, 7, 1000]),
)
def test_reducers_equal_pythons_however_the_pairs_are_cut(tasks, buckets, chunk_bytes):
    groups = defaultdict(list)
    for key, value in itertools.chain(*tasks):
        groups[key].append(value)
    engines = {
        Engine(name, buckets): plain
        for name, plain in {"sum": sum, "min": min, "max": max, "count": len}.items()
    }
    engines[Engine(lambda _, values: sum(values), buckets, associative=True)] = sum
    engines[Engine(lambda _, v: v[len(v) // 2], buckets)] = lambda v: sorted(v)[len(v) // 2]
    for engine, plain in engines.items():
        for task in tasks:
            engine.spill()
            engine.table.emit_all(task)
        assert engine.result(chunk_bytes) == sorted((k, plain(v)) for k, v in groups.items())


def test_a_copy_of_a_table_can_be_absorbed():
    first, second, text = Engine("count"), Engine("count"), prose(5000)
    first.table.count_words(text, "portable")
    first.table.copy_to((copy := bytearray()).extend)
    second.table.absorb([copy[:101], copy[101:]])
    assert first.result() == second.result() == sorted(Counter(text.split()).items())
    with pytest.raises(RuntimeError, match="middle of a pair"):
        second.table.absorb([copy[:-1]])


def test_an_associative_function_sees_a_common_key_in_parts():
    sizes = []
    engine = Engine(lambda _, values: sizes.append(len(values)) or sum(values), associative=True)
    engine.table.emit_all([(b"", 1)] * 40_000)
    assert engine.result() == [(b"", 40_000)]
    assert max(sizes) == 1 << 14
