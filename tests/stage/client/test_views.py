"""Arrays over staging memory: views and reservations."""

import ctypes
import os
import signal
import weakref
from pathlib import Path

import numpy as np
import pytest
from stage.arrays import PADDED, assert_same, fresh_name, is_dense_in, noise, ramp
from stage.harness import MIB, PATIENCE, die, until, until_stats
from stage.plans import put_steps

import hetstage as hs

SHAPE = (256, 512)  # A mebibyte.


def churn(stage):
    """Write over all the memory that is free."""
    for step in range(8):
        stage.put("churn", np.full(SHAPE, -1.0), step)
    stage.delete("churn")


@pytest.mark.not_on("tcp")
def test_a_view_of_one_block_in_its_layout_is_no_copy(stage):
    stage.put("u", ramp(*SHAPE))
    whole, part = stage.view("u"), stage.view("u", box=np.s_[3:9, 5:50])
    assert np.shares_memory(whole, part)
    assert not np.shares_memory(whole, stage.view("u", layout="F"))
    assert not np.shares_memory(whole, stage.get("u"))


@pytest.mark.not_on("tcp")
def test_a_put_keeps_the_layout_of_its_block(stage):
    stage.put("u", ramp(20, 30, 40).transpose(2, 0, 1))
    views = [stage.view("u", layout=(1, 2, 0)) for _ in range(2)]
    assert np.shares_memory(*views)
    assert stage.stats()["replica_bytes"] == 0


def test_a_view_cannot_be_made_writable(shared):
    shared.put(name := fresh_name(), ramp(*SHAPE))
    with pytest.raises(ValueError, match="WRITEABLE"):
        shared.view(name).flags.writeable = True


@pytest.mark.parametrize("event", ["delete", "overwrite", "close"])
@pytest.mark.not_on("group", "relay", "tcp")
def test_a_view_outlives_its_block_and_its_stage(service, connect, event):
    reader, writer = connect(service), connect(service)
    writer.put("u", ramp(*SHAPE))
    row = reader.view("u")[7]
    writer.put("u", np.zeros(SHAPE)) if event == "overwrite" else writer.delete("u")
    if event == "close":
        reader.close()
    churn(writer)
    assert_same(row, ramp(*SHAPE)[7])
    held = writer.stats()["resident_bytes"]
    del row
    until_stats(writer, resident_bytes=held - MIB)


@pytest.mark.parametrize("end", ["stopped", "killed"])
def test_views_outlive_the_service(serve, connect, tmp_path, end):
    service = serve(memory=3 * MIB, policy="rasar", spill=tmp_path)
    stage = connect(service)
    for step in range(4):
        stage.put("u", ramp(*SHAPE, start=step), step)
    stage.delete("u", 2)
    views = {0: stage.view("u", 0), 1: stage.view("u", 1), 3: stage.view("u", 3, layout="F")}
    assert stage.stats().items() >= {"spilled_bytes": MIB, "replica_bytes": MIB}.items()
    stage.delete("u")
    if end == "killed":
        os.kill(service.pid, signal.SIGKILL)
    service.close()
    with pytest.raises(hs.ServiceUnavailable):
        stage.variables()
    stage.close()
    for step, seen in views.items():
        assert_same(seen, ramp(*SHAPE, start=step))


def test_a_view_of_a_spilled_block_outlives_it(serve, connect, tmp_path):
    stage = connect(serve(memory=MIB, spill=tmp_path))
    stage.put("u", ramp(*SHAPE))
    churn(stage)
    seen = stage.view("u")
    stage.delete("u")
    churn(stage)
    assert_same(seen, ramp(*SHAPE))


def test_one_field_of_a_view_keeps_its_replica(serve, connect):
    stage = connect(serve(policy="rasar"))
    array = noise(np.random.default_rng(0), (50_000,), PADDED)
    stage.put("p", array)
    x = stage.view("p", layout="soa")["x"]
    stage.delete("p")
    churn(stage)
    assert_same(x, array["x"])


@pytest.mark.not_on("group", "relay", "tcp")
def test_the_views_of_a_killed_reader_are_freed(service, stage, connect, fork):
    def look():
        mine = connect(service)
        seen = mine.view("u")
        mine.put("looking", seen[:0])
        signal.pause()

    stage.put("u", ramp(*SHAPE))
    reader = fork(look)
    stage.get("looking")
    stage.delete("u")
    assert stage.stats()["resident_bytes"] == MIB
    reader.kill()
    until_stats(stage, resident_bytes=0)


@pytest.mark.parametrize("layout", ["C", "F", (1, 2, 0)])
@pytest.mark.parametrize("shape", [(2, 3, 4), (30, 40, 50), (3, 0, 2)])
def test_a_reservation_is_filled_in_place_and_becomes_a_view(shared, layout, shape):
    name = fresh_name()
    with shared.reserve(name, 3, dtype="f8", shape=shape, layout=layout, attrs={"t": 1}) as block:
        assert block.shape == shape and is_dense_in(block, layout)
        block[...] = ramp(*shape)
        assert shared.latest(name) is None and name not in shared.variables()
    assert not block.flags.writeable
    assert_same(shared.get(name, 3), ramp(*shape))
    assert shared.info(name, 3).attrs == {"t": 1}
    assert_same(block, ramp(*shape))


def test_reservations_fill_boxes_rows_and_scalars(shared):
    name, array = fresh_name(), ramp(3, 4, 5)
    for box in np.s_[:, :2], np.s_[:, 2], np.s_[:, 3:]:
        with shared.reserve(name, dtype="f8", shape=array.shape, box=box, layout="F") as block:
            block[...] = array[box]
    assert_same(shared.get(name), array)
    with shared.reserve(name, 1, dtype=PADDED, shape=()) as block:
        block[...] = (1, 2.5, 3)
    assert_same(shared.get(name, 1), np.array((1, 2.5, 3), PADDED))


def test_an_exception_takes_a_reservation_back(stage):
    stage.put("u", ramp(*SHAPE))
    with pytest.raises(KeyError), stage.reserve("u", dtype="f8", shape=SHAPE) as block:
        block[...] = 5
        raise KeyError
    assert_same(stage.get("u"), ramp(*SHAPE))
    churn(stage)
    assert (block == 5).all() and not block.flags.writeable
    del block
    until_stats(stage, resident_bytes=MIB)


def test_a_step_whose_only_block_was_taken_back_may_have_another_dtype(shared):
    name = fresh_name()
    with pytest.raises(KeyError), shared.reserve(name, dtype="f8", shape=4):
        raise KeyError
    shared.put(name, np.ones((2, 2), "u1"))
    assert_same(shared.get(name), np.ones((2, 2), "u1"))


def test_a_committed_reservation_outlives_its_step(stage):
    with stage.reserve("u", dtype="f8", shape=SHAPE) as block:
        block[...] = 5
    stage.delete("u")
    churn(stage)
    assert (block == 5).all()


def test_a_reservation_that_cannot_be_committed_raises(service, connect):
    stage, other = connect(service), connect(service)
    with pytest.raises(hs.ServiceUnavailable), stage.reserve("u", dtype="f8", shape=SHAPE) as block:
        stage.close()
        other.put("v", ramp(*SHAPE))
        block[...] = 5
    assert other.variables() == ["v"]
    assert_same(other.get("v"), ramp(*SHAPE))


def test_a_waiting_get_is_answered_by_the_commit(service, stage, connect, control):
    status = control(service).status
    with stage.reserve("u", dtype="f8", shape=SHAPE) as block:
        future = connect(service).get_async("u")
        until(lambda: status()["waits"])
        block[...] = ramp(*SHAPE)
    assert_same(future.result(), ramp(*SHAPE))


ALIASES = {
    "slice": lambda block: block[1:],
    "memoryview": lambda block: np.asarray(memoryview(block)),
    "subclass": lambda block: block.view(np.recarray),
    "pointer": lambda block: np.ctypeslib.as_array(block.ctypes.data_as(DOUBLES), block.shape),
}
DOUBLES = ctypes.POINTER(ctypes.c_double)


@pytest.mark.parametrize("shape", [(4, 5), (2, 256), (101, 103), (600, 1001)])
@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
def test_no_alias_of_a_reservation_changes_what_is_staged(shared, alias, shape):
    name = fresh_name()
    with shared.reserve(name, 0, dtype="f8", shape=shape) as block:
        block[...] = 1
        first = alias(block)
    with shared.reserve(name, 1, dtype="f8", shape=shape) as second:
        second[...] = 1
        second = alias(second)  # Now this is the only reference.
    views = [shared.view(name, step) for step in (0, 1)]
    shared.put(name, ramp(*shape), 2)  # Their neighbour.
    assert (first == 1).all() and (second == 1).all()
    first[...] = second[...] = 2
    assert all((view == 1).all() for view in [*views, shared.get(name, 0), shared.get(name, 1)])
    assert_same(shared.get(name, 2), ramp(*shape))
    del block, first, second, views
    shared.delete(name)
    for step in range(3):  # Into the same memory.
        shared.put(name, ramp(*shape, start=step), step)
        assert_same(shared.get(name, step), ramp(*shape, start=step))


def test_a_slice_of_an_abandoned_reservation_reaches_no_other_block(stage):
    with pytest.raises(KeyError), stage.reserve("u", dtype="f8", shape=SHAPE) as block:
        rows = block[1:]
        raise KeyError
    del block
    put_steps(stage, range(4), count=MIB // 8)
    rows[...] = -1
    assert [set(stage.get("u", step)) for step in range(4)] == [{0}, {1}, {2}, {3}]


@pytest.mark.not_on("tcp")
def test_a_reservation_with_no_alias_is_not_remapped_and_nothing_is_kept_alive(stage):
    def private_mappings():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return sum("hetstage" in line and " rw-p " in line and "memfd" in line for line in lines)

    before, other = private_mappings(), np.zeros(3)
    alive = weakref.ref(other)
    with stage.reserve("u", dtype="f8", shape=SHAPE) as block:
        block[1:][...] = 1
    del other
    assert private_mappings() == before and alive() is None
    with stage.reserve("v", dtype="f8", shape=SHAPE) as block:
        rows = block[1:]
    assert private_mappings() == before + 1
    del block, rows
    assert private_mappings() == before


@pytest.mark.parametrize("parent", ["drops it", "closes", "is killed"])
@pytest.mark.not_on("tcp")
def test_a_childs_view_keeps_its_values_whatever_its_parent_does(
    service, stage, connect, fork, parent
):
    def program():
        mine = connect(service)
        seen = mine.view("u")
        if os.fork() == 0:
            own = connect(service)
            own.get("look", timeout=PATIENCE)
            own.put("seen", seen[::16])
            del seen
            own.get("end", timeout=PATIENCE)
            os._exit(0)
        del seen
        if parent == "closes":
            mine.close()
        connect(service).put("ready", True)
        die() if parent == "is killed" else signal.pause()

    stage.put("u", ramp(*SHAPE))
    process = fork(program)
    stage.get("ready")
    if parent == "is killed":
        until(process.has_died)
    stage.delete("u")
    churn(stage)
    stage.put("look", True)
    assert_same(stage.get("seen"), ramp(*SHAPE)[::16])
    until(lambda: stage.stats()["resident_bytes"] < MIB)  # The child has dropped it.
    stage.put("end", True)


def test_a_child_cannot_write_to_its_parents_reservation(stage, fork):
    def scribble():
        block[...] = -1
        return block.mean()

    with stage.reserve("u", dtype="f8", shape=SHAPE) as block:
        block[...] = 5
        assert fork(scribble).result() == -1
    assert (stage.get("u") == 5).all()
