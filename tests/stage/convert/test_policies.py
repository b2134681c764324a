"""What tells the policies apart, as `stats()` shows it."""

import numpy as np
import pytest
from stage.arrays import NESTED, assert_same, noise, ramp
from stage.harness import until, until_stats

from hetstage.service.control import VariablePlan, WriterPlan

SHAPE = (64, 64, 64)
SIZE = 8 * 64**3
EIGHTH = np.s_[16:48, 16:48, 16:48]


def field(step=0):
    return ramp(*SHAPE, start=step)


def read(stage, step=0, box=..., layout="F", name="u"):
    assert_same(stage.get(name, step, box=box, layout=layout), field(step)[box])


def view(stage, step=0, box=...):
    assert_same(stage.view("u", step, box=box, layout="F"), field(step)[box])


def replicas(stage):
    return stage.stats()["replica_bytes"]


@pytest.fixture
def under(serve, connect):
    return lambda policy, **options: connect(serve(policy=policy, **options))


def test_rad_converts_in_the_reader(under):
    stage = under("rad")
    for step in range(3):
        stage.put("u", field(step), step)
        read(stage, step)
    assert stage.stats().items() >= {"reorgs": 0, "peak_replica_bytes": 0}.items()


@pytest.mark.not_on("group", "relay")
def test_rasar_converts_the_box_at_the_first_request(under):
    stage = under("rasar")
    stage.put("u", field())
    read(stage, layout="C")
    assert replicas(stage) == 0
    for box in EIGHTH, EIGHTH, np.s_[20:30, 20:30, 20:30]:
        read(stage, box=box)
        assert (stage.stats()["reorgs"], replicas(stage)) == (1, SIZE // 8)
    stage.put("u", field(1), 1)
    assert replicas(stage) == SIZE // 8


@pytest.mark.not_on("group", "relay")
def test_concurrent_requests_for_one_replica_cause_one_conversion(serve, connect):
    service = serve(policy="rasar", threads=2)
    writer, array = connect(service), ramp(1500, 1400)
    futures = [connect(service).get_async("u", layout="F") for _ in range(4)]
    writer.put("u", array)
    for future in futures:
        assert_same(future.result(), array)
    assert writer.stats().items() >= {"reorgs": 1, "replica_hits": 4}.items()


@pytest.mark.not_on("group", "relay", "tcp")
def test_rasia_converts_the_whole_block_as_it_arrives(under):
    stage = under("rasia")
    stage.put("u", field())
    until_stats(stage, reorgs=1, replica_bytes=SIZE)
    part = stage.view("u", box=EIGHTH, layout="F")
    assert_same(part, field()[EIGHTH])
    assert np.shares_memory(part, stage.view("u", layout="F"))
    assert stage.stats()["reorgs"] == 1


def test_sahr_misses_once_and_then_converts_only_what_was_asked_for(under):
    stage = under("sahr")
    stage.put("u", field())
    view(stage, box=EIGHTH)
    assert stage.stats()["peak_replica_bytes"] == 0
    stage.put("other", field())
    for step in range(1, 4):
        stage.put("u", field(step), step)
        until_stats(stage, reorgs=step)
        view(stage, step, EIGHTH)
        assert stage.stats()["replica_hits"] == step
        assert replicas(stage) <= 0.15 * SIZE
        stage.delete("u", step)


def test_sahr_is_the_default(stage):
    stage.put("u", field())
    view(stage)
    assert replicas(stage) == 0
    stage.put("u", field(1), 1)
    until_stats(stage, reorgs=1)


@pytest.mark.not_on("group", "relay")
def test_sahr_merges_the_boxes_that_intersect(serve, connect):
    service = serve(policy="sahr")
    stage, boxes = connect(service), [np.s_[:16, :16], np.s_[8:32, 8:32], np.s_[48:]]
    readers = [connect(service) for _ in boxes]
    stage.put("u", field())
    for reader, box in zip(readers, boxes, strict=True):
        view(reader, box=box)
    stage.put("u", field(1), 1)
    until_stats(stage, reorgs=2, replica_bytes=SIZE // 4 + SIZE // 4)
    for reader, box in zip(readers, boxes, strict=True):
        view(reader, 1, box)
    assert stage.stats()["replica_hits"] == 3


def test_sahr_converts_the_part_of_each_block_that_is_asked_for(under):
    stage = under("sahr")
    for step in range(2):
        for box in np.s_[:8], np.s_[8:30], np.s_[30:]:
            stage.put("u", field(step)[box], step, box=box, shape=SHAPE)
        until_stats(stage, reorgs=2 * step, replica_bytes=step * SIZE // 8)
        for box in np.s_[16:30, 16:48, 16:48], np.s_[30:48, 16:48, 16:48]:
            view(stage, step, box)


@pytest.mark.parametrize("how", ["get", "view of two blocks"])
def test_sahr_makes_no_replica_for_a_reader_that_copies_anyway(under, how):
    stage = under("sahr")
    for step in range(3):
        for box in [...] if how == "get" else [np.s_[:30], np.s_[30:]]:
            stage.put("u", field(step)[box], step, box=box, shape=SHAPE)
        (read if how == "get" else view)(stage, step)
    assert stage.stats().items() >= {"reorgs": 0, "peak_replica_bytes": 0}.items()


def test_sahr_forgets_a_pattern_that_nobody_uses(under):
    stage = under("sahr")
    stage.put("u", field())
    view(stage, box=EIGHTH)
    for step in range(1, 40):
        stage.delete("u")
        stage.put("u", field(step), step)
    until_stats(stage, replica_bytes=0)
    assert stage.stats()["peak_replica_bytes"] > 0


@pytest.mark.parametrize("how", ["view", "get"])
def test_sahr_learns_fields(under, how):
    stage, array = under("sahr"), noise(np.random.default_rng(0), (20_000,), NESTED)
    for step in range(2):
        stage.put("p", array, step)
        until_stats(stage, reorgs=step, replica_bytes=step * array["m"].nbytes)
        assert_same(getattr(stage, how)("p", step, field="m"), array["m"])
    assert stage.stats()["replica_hits"] == 1


@pytest.mark.parametrize("change", ["overwrite", "overwrite a part", "delete"])
def test_a_replica_goes_with_its_source(under, change):
    stage, array = under("rasar"), field()
    stage.put("u", array)
    read(stage)
    assert replicas(stage) == SIZE
    box = np.s_[5, 6, 7] if change == "overwrite a part" else ...
    array[box] = -1
    if change == "delete":
        stage.delete("u")
    stage.put("u", array[box], box=box, shape=SHAPE)
    until_stats(stage, replica_bytes=0)
    assert_same(stage.get("u", layout="F"), array)


def test_replicas_count_against_memory_and_go_before_any_block(under, tmp_path):
    stage = under("rasar", memory=2 * SIZE, spill=tmp_path)
    stage.put("u", field())
    read(stage)
    assert replicas(stage) == SIZE
    stage.put("u", field(1), 1)
    assert stage.stats().items() >= {"replica_bytes": 0, "spilled_bytes": 0}.items()
    read(stage)
    assert stage.stats()["reorgs"] == 1


@pytest.mark.parametrize("policy", ["rasia", "sahr"])
def test_work_ahead_never_costs_a_put_its_room(under, policy):
    stage = under(policy, memory=3 * SIZE)
    for step in range(20):
        stage.put("u", field(step), step)
        view(stage, step)
        if step >= 2:
            stage.delete("u", step - 2)
    assert stage.stats()["peak_replica_bytes"] > 0


def test_a_variable_may_have_its_own_policy(workflow):
    eager = VariablePlan("u", [WriterPlan("sim")], policy="rasia")
    sim = workflow(["sim"], eager, policy="rad").start("sim")
    sim.put("other", field())
    sim.put("u", field())
    until(lambda: sim.stats()["reorgs"])
    read(sim, name="other")
    assert replicas(sim) == SIZE
