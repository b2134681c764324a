"""Plain puts into a complete step: they win, change nothing, or fail. None is dropped."""

import numpy as np
import pytest
from stage.arrays import assert_same, ramp
from stage.harness import MIB, until, until_stats
from stage.plans import offered, put_half, put_steps, stream, value

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

PAIR = ["sim", "ana"]
TWO_WRITING_RANKS = [TaskPlan("sim", 2), "ana"]
EVERYWHERE = pytest.mark.deployments("lone", "group", "relay")


def refused(what):
    remedies = r"`stage.step`.*new step number.*`latest: true`"
    return pytest.raises(hs.WorkflowError, match=rf"already been given.*{what}.*{remedies}")


def patch(stage, step=0, fill=-1.0, **options):
    stage.put("u", np.full(2, fill), step, box=np.s_[1:3], shape=4, **options)


def test_a_put_wins_until_a_reader_has_been_given_the_step(workflow):
    run = workflow(PAIR, stream())
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, [0])
    run.outsider().get("u")
    assert ana.latest("u") == 0
    patch(sim, attrs={"level": 1})
    assert ana.get("u").tolist() == [0, -1, -1, 0] and ana.info("u").attrs == {"level": 1}


@pytest.mark.parametrize("keep_all", [False, True])
@pytest.mark.parametrize("given", ["offered", "got", "viewed in part", "released", "ended"])
def test_a_put_that_would_change_a_given_step_fails(workflow, given, keep_all):
    run = workflow(PAIR, stream(keep_all=keep_all))
    sim, ana = run.start("sim"), run.start("ana")
    sim.put("u", value(0), attrs={"t": 0.5, "grid": {"dx": [1, 2], "name": 'a, "b"}'}})
    if given == "offered":
        next(ana.steps("u"))
    else:
        ana.view("u", box=np.s_[:1]) if given == "viewed in part" else ana.get("u")
    if given in ("released", "ended"):
        ana.release("u", 0) if given == "released" else run.end("ana")
    with refused("elements"):
        patch(sim)
    with refused("elements"), sim.reserve("u", dtype="f8", shape=4) as block:
        block[...] = 1
    with refused("elements"):
        sim.put("u", value(1), borrow=True)
    with refused(r"shape from \(4,\) to \(5,\)"):
        sim.put("u", value(0, 5))
    with refused("dtype from <f8 to <i8"):
        sim.put("u", np.zeros(4, int))
    for attrs in {"t": 1.5}, {"new": 1}, {"dx": [1, 2]}, {"grid": {"dx": [1, 2]}}:
        with refused("attrs"):
            sim.put("u", value(0), attrs=attrs)
    patch(sim, fill=0.0, attrs={"t": 0.5})
    sim.put("u", value(0), attrs={"grid": {"dx": [1, 2], "name": 'a, "b"}'}}, borrow=True).reclaim()
    if keep_all or given not in ("released", "ended"):
        assert_same(run.outsider().get("u"), value(0))


@EVERYWHERE
@pytest.mark.parametrize("released", [False, True])
def test_ghost_cells_that_agree_are_welcome_in_any_layout(workflow, released):
    run = workflow([TaskPlan("sim", 3), "ana"], stream())
    (top, bottom, late), ana, array = run.start("sim"), run.start("ana"), ramp(300, 200)
    top.put("u", array[:160], box=np.s_[:160], shape=array.shape, borrow=True).reclaim()
    bottom.put("u", np.asfortranarray(array[140:]), box=np.s_[140:], shape=array.shape)
    assert next(ana.steps("u")) == 0
    if released:
        ana.release("u", 0)
    box = np.s_[100:250, 3:190]
    late.put("u", np.asfortranarray(array[box]), box=box, shape=array.shape)
    array[[150, 151], 100] = array[[151, 150], 100]
    with refused("elements"):
        late.put("u", array[box], box=box, shape=array.shape)


def test_the_padding_of_records_is_not_compared(workflow):
    run = workflow(PAIR, stream())
    sim, ana = run.start("sim"), run.start("ana")
    padded = np.dtype([("id", "u1"), ("x", "f8")], align=True)
    first, second = (np.full(3 * 16, fill, "u1").view(padded) for fill in (0, 255))
    first["id"], first["x"] = second["id"], second["x"] = 7, [1, 2, 3]
    sim.put("u", first)
    ana.get("u")
    sim.put("u", second)
    second["id"][2] = 8
    with refused("elements"):
        sim.put("u", second)


@EVERYWHERE
def test_digests_outlive_the_blocks_for_a_rank_that_lags(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    (quick, slow), ana, count = run.start("sim"), run.start("ana"), MIB // 4
    steps = ana.steps("u")
    for step in range(6):
        for half in range(2):
            put_half(quick, step, half, count=count, attrs={"t": step})
        assert next(steps) == step
    until(lambda: ana.stats()["resident_bytes"] == 2 * 8 * count)
    assert run.held("u") == 1
    slow.put("u", value(0, count), 0, attrs={"t": 0})
    put_half(slow, 1, 1, count=count)
    with refused("elements"):
        slow.put("u", value(9, count), 2)
    with refused("attrs"):
        slow.put("u", value(2, count), 2, attrs={"t": 9})
    with refused("have been freed"):
        slow.put("u", value(2), 2, box=np.s_[:4], shape=count)
    slow.put("u", value(4), 4, box=np.s_[:4], shape=count)
    slow.finish("u")
    until_stats(ana, resident_bytes=8 * count)


def test_every_rank_may_put_the_same_scalar_however_late(workflow):
    run = workflow(TWO_WRITING_RANKS, stream(every=20))
    (quick, slow), ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u")
    for step in range(0, 2000, 10):
        quick.put("u", 0.1 * step, step)
        assert step % 20 or next(steps) == step
    for step in range(0, 2000, 10):
        slow.put("u", 0.1 * step, step)


def test_a_rank_that_was_silent_cannot_add_a_step_that_readers_have_passed(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    (quick, slow), ana = run.start("sim"), run.start("ana")
    put_steps(quick, [10, 20])
    steps = ana.steps("u")
    assert [next(steps), next(steps)] == [10, 20]
    put_steps(slow, [10])
    with pytest.raises(hs.WorkflowError, match="had put nothing"):
        put_steps(slow, [15])


def test_a_released_step_makes_way_when_memory_is_short(workflow):
    run = workflow(TWO_WRITING_RANKS, stream(), memory=3 * MIB)
    (writer, late), ana = run.start("sim"), run.start("ana")
    for step in range(3):
        writer.put("u", value(step, MIB // 4), step)
        ana.get("u", step)
        ana.release("u", step)
    late.put("u", value(0, MIB // 4), 0)
    with refused("elements"):
        late.put("u", value(0, MIB // 4), 2)


@EVERYWHERE
def test_what_a_get_has_had_of_an_incomplete_step_cannot_change(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    (first, second), ana, array = run.start("sim"), run.start("ana"), ramp(90)
    waiting = ana.get_async("u", box=np.s_[:40:2])
    first.put("u", array[:50], box=np.s_[:50], shape=90)
    assert_same(waiting.result(), array[:40:2])
    with refused("elements"):
        first.put("u", [-1.0], box=np.s_[2:3], shape=90)
    array[[3, 45]] = -1
    second.put("u", array[3:], box=np.s_[3:], shape=90)
    assert_same(ana.get("u"), array)


def test_ghost_cells_may_lag_behind_a_reader_of_the_other_part(workflow):
    run = workflow(TWO_WRITING_RANKS, stream(window=1))
    (quick, slow), ana, array = run.start("sim"), run.start("ana"), ramp(512, 512)
    for step in range(5):
        quick.put("u", array[:257], step, box=np.s_[:257], shape=array.shape)
        ana.get("u", step, box=np.s_[:256])
    for step in range(5):
        slow.put("u", array[255:], step, box=np.s_[255:], shape=array.shape)
    with refused("elements"):
        slow.put("u", -array[255:], 4, box=np.s_[255:], shape=array.shape)


@EVERYWHERE
def test_readers_wait_for_a_put_that_is_under_way(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    (first, second), ana = run.start("sim"), run.start("ana")
    waiting, steps = ana.get_async("u"), ana.steps("u", timeout=0)
    put_half(first, 0, 0)
    with first.reserve("u", dtype="f8", box=np.s_[1:2], shape=4) as block:
        with pytest.raises(hs.StageTimeout):
            ana.get("u", box=np.s_[:2], timeout=0)
        assert ana.get("u", box=0, timeout=0) == 0
        put_half(second, 0, 1)
        assert offered(steps) == [] and not waiting.done()
        block[...] = 5 + first.get("u", box=1)
    assert waiting.result().tolist() == [0, 5, 0, 0] and offered(steps) == [0]


def test_info_fixes_the_attrs_of_a_complete_step_and_not_its_elements(workflow):
    run = workflow(PAIR, stream())
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, [0])
    assert ana.info("u").attrs == {}
    with refused("attrs"):
        patch(sim, attrs={"t": 1})
    patch(sim)
    assert ana.get("u")[1] == -1


@pytest.mark.parametrize("how", ["declared", "in the call"])
def test_one_step_is_a_mailbox_for_readers_of_the_latest(workflow, how):
    run = workflow(PAIR, stream(latest=how == "declared"))
    sim, ana = run.start("sim"), run.start("ana")
    sim.put("u", 0)
    assert next(ana.steps("u", latest=how != "declared")) == 0
    for count in range(3):
        sim.put("u", count)
        assert ana.get("u", timeout=0) == count


def test_a_lone_writer_may_revise_what_only_it_has_read(workflow):
    plan = VariablePlan("u", [WriterPlan("sim")], [ReaderPlan("sim"), ReaderPlan("ana")])
    run = workflow(PAIR, plan)
    sim = run.start("sim")
    sim.put("u", 1)
    sim.put("u", sim.get("u") + 1)
    assert run.start("ana").get("u") == 2


def test_a_task_may_revise_what_it_reads_back_without_declaring_it(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    ranks = run.start("sim")
    for half, rank in enumerate(ranks):
        put_half(rank, 1, half)
    for rank, box in zip(ranks, np.s_[:2, 2:], strict=True):
        rank.put("u", 2 * rank.get("u", 1, box=box), 1, box=box, shape=4)
    assert_same(run.start("ana").get("u", 1), value(2))


def test_outside_a_workflow_a_later_put_always_wins(stage):
    put_steps(stage, [0])
    stage.get("u", next(stage.steps("u")))
    patch(stage)
    assert stage.get("u")[1] == -1
