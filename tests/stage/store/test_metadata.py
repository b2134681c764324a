"""Attrs and the servers' records count against `memory`."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from stage.arrays import assert_same
from stage.harness import KIB, MIB, until, until_waits
from stage.plans import stream

import hetstage as hs

ALLOWANCE = 48 * MIB


def heap_bytes(service):
    status = Path(f"/proc/{service.pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * KIB


def note(step, size=500_000):
    return {"note": str(step).ljust(size, "x")}


def put_step(stage, index):
    stage.put("u", np.ones(4), index)


def put_block(stage, index):
    stage.put("u", np.ones((2, 2)), box=np.s_[:2, 2 * index : 2 * index + 2])


def put_small_attrs(stage, index):
    stage.put("u", 1, index, attrs=note(index, 2000))


@pytest.mark.deployments("lone")
@pytest.mark.parametrize("put", [put_step, put_block, put_small_attrs])
def test_the_count_is_what_the_heap_takes_and_a_delete_gives_it_back(service, stage, put):
    put(stage, 0)
    before = heap_bytes(service)
    for index in range(1, 10_000):
        put(stage, index)
    counted = stage.stats()["metadata_bytes"]
    assert heap_bytes(service) - before == pytest.approx(counted, rel=0.25)
    assert put is not put_step or counted < 10_000 * 1100
    stage.delete("u")
    assert stage.stats()["metadata_bytes"] < 10 * KIB
    until(lambda: heap_bytes(service) - before < counted / 4)


def test_large_attrs_move_to_disk_and_come_back_in_their_order(serve, connect, tmp_path):
    stage = connect(serve(memory=2 * MIB, spill=tmp_path))
    for step in range(120):
        stage.put("u", step, step, attrs=note(step))
    until(lambda: stage.stats()["metadata_bytes"] < 3 * MIB)
    assert stage.stats()["spilled_bytes"] > 55 * MIB
    expected = {}
    for attrs in note("a"), {"note": "b", "small": 1}, note(0), note("c"), note("a"), note(0):
        stage.put("u", 0, 0, attrs=attrs)
        assert stage.info("u", 0).attrs == (expected := expected | attrs)
    assert all(stage.info("u", step).attrs == note(step) for step in range(1, 120, 17))
    stage.delete("u")
    until(lambda: stage.stats()["spilled_bytes"] == 0)


def test_the_same_large_attrs_are_kept_once(stage):
    for step in range(20):
        stage.put("u", step, step, attrs=note(0))
    assert 500_000 < stage.stats()["metadata_bytes"] < 600_000


@pytest.mark.deployments("lone")
def test_damaged_attrs_are_named(serve, connect, tmp_path):
    stage = connect(service := serve(memory=64 * KIB, spill=tmp_path))
    stage.put("u", 7, attrs=note(0))
    until(lambda: stage.stats()["metadata_bytes"] < 64 * KIB)
    [file] = [
        fd for fd in Path(f"/proc/{service.pid}/fd").iterdir() if "spill" in fd.readlink().name
    ]
    with file.open("r+b") as opened:
        opened.write(b"?")
    with pytest.raises(hs.ServiceUnavailable, match=r"'u' step 0.*attrs are damaged.*spill file"):
        stage.info("u")
    assert stage.get("u") == 7


@pytest.mark.parametrize("data", [np.zeros(0), np.ones(4)], ids=["empty", "small"])
def test_with_no_room_for_metadata_a_put_raises_and_loses_nothing(serve, connect, data):
    stage = connect(serve(memory=2 * MIB))
    with pytest.raises(hs.StagingFull, match=r"no room for more metadata.*Raise `memory`"):
        for step in itertools.count():
            stage.put("u", data, step, attrs=note(step, 1_000_000))
    assert ALLOWANCE < stage.stats()["metadata_bytes"] < 2 * ALLOWANCE + 4 * MIB
    assert stage.latest("u") == step - 1 and stage.info("u", 0).attrs == note(0, 1_000_000)
    stage.delete("u", 0)
    stage.delete("u", 1)
    stage.put("u", data, step, attrs=note(step))


@pytest.mark.deployments("lone")
def test_blocks_spill_to_make_room_for_records(serve, connect, tmp_path):
    stage = connect(serve(memory=4 * MIB, spill=tmp_path))
    for step in range(3):
        stage.put("field", np.full(MIB // 8, step), step)
    with pytest.raises(hs.StagingFull, match="metadata"):
        for step in itertools.count():
            stage.put("u", np.zeros(0), step, attrs=note(step, 4000))
    stats = stage.stats()
    assert (stats["resident_bytes"], stats["spilled_bytes"]) == (0, 3 * MIB)
    assert stats["metadata_bytes"] == pytest.approx(ALLOWANCE + 4 * MIB, abs=8 * KIB)
    assert_same(stage.get("field", 1), np.full(MIB // 8, 1))


@pytest.mark.deployments("lone")
def test_a_writer_waits_for_its_reader_to_free_metadata(workflow):
    flow = workflow(["sim", "ana"], stream(queue=1000), memory=2 * MIB)
    ana = flow.start("ana")

    def write(stage):
        for step in range(70):
            stage.put("u", step, step, attrs=note(step, 1_000_000))
        stage.close()

    sim = flow.run("sim", write)
    assert "staging is full" in until_waits(flow.control)[0]["text"]
    assert list(itertools.islice(ana.steps("u"), 70)) == list(range(70))
    sim.result()
