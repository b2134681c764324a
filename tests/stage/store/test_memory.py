"""The bound on memory, spilling, and the service against a dict."""

import numpy as np
import pytest
from stage.arrays import assert_same, noise, pick, ramp, random_box, random_layout, restrided
from stage.harness import KIB, MIB, POLICIES, until, until_stats
from stage.plans import stream

import hetstage as hs

EMPTY = {"resident_bytes": 0, "replica_bytes": 0, "spilled_bytes": 0}


def mebibyte(value):
    return np.full(MIB // 8, float(value))


def play(rng, stages, rounds, memory):
    """Random calls on a few steps. `model` has each one's array, and where it is written."""
    model, kept = {}, []
    for _ in range(rounds):
        stage, key = pick(rng, stages), (pick(rng, "uv"), int(rng.integers(5)))
        name, step = key
        action = pick(rng, ["put"] * 3 + ["reserve", "get", "get", "view", "view", "delete"])
        if key not in model:
            shape = pick(rng, [(7, 9), (60, 70), (150, 200), (20, 30, 40)])
            model[key] = noise(rng, shape), np.zeros(shape, bool)
            action = "put"
        array, written = model[key]
        box = pick(rng, [random_box(rng, array.shape), (slice(None),) * array.ndim])
        layout = random_layout(rng, array.ndim)
        if action == "delete":
            stage.delete(name, step)
            del model[key]
        elif action in ("put", "reserve"):
            array[box], written[box] = noise(rng, array[box].shape), True
            where = {"box": box, "shape": array.shape}
            if action == "put":
                stage.put(name, restrided(rng, array[box]), step, **where)
            else:
                with stage.reserve(name, step, dtype="f8", layout=layout, **where) as block:
                    block[...] = array[box]
                kept.append((block, array[box].copy()))
        elif written[box].all():
            got = getattr(stage, action)(name, step, box=box, layout=layout)
            assert_same(got, array[box])
            kept.append((got, array[box].copy()))
        else:
            with pytest.raises(hs.StageTimeout):
                stage.get(name, step, box=box, timeout=0)
        while len(kept) > 6:
            assert_same(*kept.pop(rng.integers(len(kept))))
        stats = stage.stats()
        assert stats["resident_bytes"] + stats["replica_bytes"] <= memory
    assert stage.variables() == sorted({name for name, _ in model})


@pytest.mark.parametrize("rounds", [500, pytest.param(10_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.not_on("group", "relay")
def test_random_calls_in_tight_memory_match_a_dict(serve, connect, tmp_path, policy, rounds):
    service = serve(memory=700 * KIB, policy=policy, spill=tmp_path)
    stages = [connect(service), connect(service)]
    play(np.random.default_rng([rounds, POLICIES.index(policy)]), stages, rounds, 700 * KIB)
    assert stages[0].stats()["peak_spilled_bytes"] > 0
    for name in stages[0].variables():
        stages[0].delete(name)
    until_stats(stages[0], **EMPTY)


def test_stats_count_what_is_there(stage):
    assert stage.stats().items() >= {**EMPTY, "network_bytes": 0, "reorgs": 0}.items()
    stage.put("u", mebibyte(0), 0)
    stage.put("u", mebibyte(1), 1)
    assert stage.stats()["resident_bytes"] == 2 * MIB
    stage.delete("u", 0)
    assert stage.stats()["resident_bytes"] == MIB


def test_a_block_that_is_wholly_overwritten_is_freed(serve, connect):
    stage = connect(serve(memory=2 * MIB))
    for value in range(20):
        stage.put("u", mebibyte(value))
    assert stage.stats()["resident_bytes"] == MIB
    assert_same(stage.get("u"), mebibyte(19))


def test_the_oldest_blocks_spill_and_stay_readable(serve, connect, tmp_path):
    stage = connect(serve(memory=3 * MIB, spill=tmp_path))
    for step in range(8):
        stage.put("u", mebibyte(step), step)
    assert stage.stats().items() >= {"resident_bytes": 3 * MIB, "spilled_bytes": 5 * MIB}.items()
    for step in range(8):
        assert_same(stage.view("u", step), mebibyte(step))
    for step in range(5):
        stage.delete("u", step)
    until_stats(stage, resident_bytes=3 * MIB, spilled_bytes=0)


def test_a_block_larger_than_memory_goes_to_disk(serve, connect, tmp_path):
    stage, array = connect(serve(memory=MIB, spill=tmp_path)), ramp(700, 600)
    stage.put("u", array)
    assert_same(stage.get("u", layout="F"), array)
    assert stage.stats()["spilled_bytes"] == array.nbytes


def test_a_block_in_view_stays_where_it_is(serve, connect, tmp_path):
    stage = connect(serve(memory=2 * MIB, spill=tmp_path))
    stage.put("u", mebibyte(0), 0)
    seen = stage.view("u", 0)
    for step in range(1, 6):
        stage.put("u", mebibyte(step), step)
    assert_same(seen, mebibyte(0))
    assert stage.stats()["peak_resident_bytes"] == 2 * MIB


def test_with_no_room_a_put_raises_and_loses_nothing(serve, connect):
    stage = connect(serve(memory=2 * MIB))
    stage.put("u", mebibyte(0), 0)
    stage.put("u", mebibyte(1), 1)
    with pytest.raises(hs.StagingFull, match=r"put 'u' step 2.*`memory`"):
        stage.put("u", mebibyte(2), 2)
    with pytest.raises(hs.StagingFull):
        stage.put("u", mebibyte(-1), 1)
    assert stage.latest("u") == 1
    assert_same(stage.get("u", 1), mebibyte(1))
    stage.delete("u", 0)
    stage.put("u", mebibyte(2), 2)
    assert_same(stage.get("u", 2), mebibyte(2))


def test_a_block_that_could_never_fit_is_refused(serve, connect, tmp_path):
    stage = connect(serve(memory=MIB, spill=tmp_path, spill_limit=2 * MIB))
    with pytest.raises(hs.StagingFull):
        stage.put("u", np.broadcast_to(0.0, (2**20, 2**20)))
    assert stage.variables() == []


def test_the_disk_has_a_bound_too(serve, connect, tmp_path):
    stage = connect(serve(memory=MIB, spill=tmp_path, spill_limit="2MiB"))
    for step in range(3):
        stage.put("u", mebibyte(step), step)
    with pytest.raises(hs.StagingFull, match="spill_limit"):
        stage.put("u", mebibyte(3), 3)
    stage.delete("u", 0)
    stage.put("u", mebibyte(3), 3)
    for step in 1, 2, 3:
        assert_same(stage.get("u", step), mebibyte(step))


def test_a_spill_folder_that_has_gone_is_named(serve, connect, tmp_path):
    stage = connect(serve(memory=MIB, spill=tmp_path / "gone"))
    (tmp_path / "gone").rmdir()
    stage.put("u", mebibyte(0), 0)
    with pytest.raises(hs.StagingFull, match="gone"):
        stage.put("u", mebibyte(1), 1)
    assert_same(stage.get("u", 0), mebibyte(0))


def test_nothing_is_left_in_the_spill_folder(serve, connect, tmp_path):
    service = serve(memory=MIB, spill=tmp_path)
    stage = connect(service)
    for step in range(3):
        stage.put("u", mebibyte(step), step)
    service.close()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.deployments("lone")
def test_a_block_spills_in_its_turn_once_its_view_is_gone(serve, connect, tmp_path):
    stage = connect(serve(memory=3 * MIB, spill=tmp_path))
    stage.put("old", np.ones(2 * MIB // 8))
    seen = stage.view("old")
    for step in range(3):
        stage.put("u", mebibyte(step), step)
    assert stage.stats()["spilled_bytes"] == 2 * MIB
    del seen
    stage.put("u", mebibyte(3), 3)
    assert stage.stats().items() >= {"resident_bytes": 2 * MIB, "spilled_bytes": 4 * MIB}.items()


@pytest.mark.deployments("lone")
def test_many_puts_of_many_sizes_wait_for_room_and_all_get_it(workflow):
    flow = workflow(["sim", "ana"], stream(queue=1000), memory=64 * KIB)
    sim, ana = flow.start("sim"), flow.start("ana")
    sizes = np.random.default_rng(0).integers(900, 1000, 300)
    puts = [sim.put_async("u", np.full(size, step), step) for step, size in enumerate(sizes)]
    until(lambda: len(flow.status()["waits"]) > 250)
    for step, size in zip(ana.steps("u"), sizes, strict=False):
        assert_same(ana.view("u", step), np.full(size, step))
        if step == len(sizes) - 1:
            break
    assert [put.result() for put in puts] == [None] * len(sizes)
