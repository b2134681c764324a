"""Gets of many blocks, copies on several threads, and the pool's growth."""

import itertools
import mmap
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from stage.arrays import assert_same, noise, ramp
from stage.harness import MIB, until

pytestmark = pytest.mark.deployments("lone")


def put_blocks(stage, array, block):
    corners = itertools.product(*(range(0, n, b) for n, b in zip(array.shape, block, strict=True)))
    for corner in np.random.default_rng(0).permutation(list(corners)):
        box = tuple(
            slice(c, min(c + b, n)) for c, b, n in zip(corner, block, array.shape, strict=True)
        )
        stage.put("u", array[box], box=box, shape=array.shape)


@pytest.mark.parametrize(
    ("shape", "block"),
    [((1_100_003,), (9001,)), ((1030, 1100), (301, 35)), ((70, 130, 125), (33, 18, 17))],
)
@pytest.mark.parametrize("threads", ["", "3"])
def test_a_get_of_many_blocks_is_whole(stage, monkeypatch, shape, block, threads):
    monkeypatch.setenv("HETSTAGE_THREADS", threads)
    array = ramp(*shape)
    put_blocks(stage, array, block)
    for box, layout in (..., "C"), (..., "F"), (np.s_[::-1], "C"), (np.s_[..., 5:-9:2], "C"):
        assert_same(stage.get("u", box=box, layout=layout), array[box])
    padded = np.full([n + 2 for n in shape], -1.0)
    stage.get("u", out=padded[(slice(1, -1),) * len(shape)])
    assert_same(padded, np.pad(array, 1, constant_values=-1))


def test_a_get_is_right_at_every_alignment(stage):
    data = noise(np.random.default_rng(0), (20_011,), "u1")
    stage.put("u", data)
    for offset in range(65):
        padded = np.zeros(len(data) + 65, "u1")
        stage.get("u", out=padded[offset:][: len(data)])
        assert_same(padded, np.pad(data, (offset, 65 - offset)))


@pytest.mark.parametrize("call", ["put", "get"])
def test_threads_share_the_first_touches_of_a_large_copy(stage, monkeypatch, call):
    def faults_of_other_threads():
        own = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - own

    monkeypatch.setenv("HETSTAGE_THREADS", "2")
    stage.put("u", np.ones(2 * MIB))
    memory = mmap.mmap(-1, 16 * MIB)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    untouched, before = np.frombuffer(memory), faults_of_other_threads()
    stage.put("v", untouched) if call == "put" else stage.get("u", out=untouched)
    is_shared = faults_of_other_threads() - before >= 4 * MIB // mmap.PAGESIZE
    assert is_shared == (len(os.sched_getaffinity(0)) > 1)
    assert_same(stage.get("v" if call == "put" else "u"), untouched)


def test_a_bad_number_of_threads_is_named(stage, monkeypatch):
    monkeypatch.setenv("HETSTAGE_THREADS", "four")
    with pytest.raises(ValueError, match="HETSTAGE_THREADS is 'four'"):
        stage.put("u", np.zeros(MIB))
    monkeypatch.delenv("HETSTAGE_THREADS")
    stage.put("u", np.ones(MIB))
    assert_same(stage.get("u"), np.ones(MIB))


def test_the_server_takes_the_next_steps_memory_in_advance(service, stage):
    def pool_bytes():
        links = [link for link in Path(f"/proc/{service.pid}/fd").iterdir() if link.exists()]
        return sum(x.stat().st_blocks * 512 for x in links if "memfd:hetstage" in x.readlink().name)

    for step in range(3):
        stage.put("u", np.zeros(MIB), step)
    until(lambda: pool_bytes() >= 4 * 8 * MIB)
    assert stage.stats()["resident_bytes"] == 3 * 8 * MIB
