"""Local blocks and lists of blocks with several ranks, restarts, queues and routes."""

import numpy as np
import pytest
from stage.arrays import assert_same, ramp
from stage.client.test_local_blocks import LARGE, assert_all_same, get_blocks, put_blocks
from stage.flow.test_routes import WARM, arenas, stopped
from stage.plans import put_half, restart, stream, value

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

EVERYWHERE = pytest.mark.deployments("lone", "group", "relay")
LONE = pytest.mark.deployments("lone")
TWO_TASKS = VariablePlan("u", [WriterPlan("sim"), WriterPlan("more")], [ReaderPlan("ana")])


def origins(stage, name="u", number=0):
    return [(block.task, block.rank, block.index) for block in stage.blocks(name, number)]


@EVERYWHERE
def test_the_order_is_that_of_the_writers_whoever_comes_first(workflow):
    run = workflow([TaskPlan("sim", 3), "more", "ana"], TWO_TASKS, stream("v"))
    sim, more, ana = run.start("sim"), run.start("more"), run.start("ana")
    arrays = [ramp(rows, 3, start=k << 20) for k, rows in enumerate([2, LARGE, 0, 4, LARGE])]
    whole = ana.get_async("u")
    put_blocks(more, arrays[4:])
    with sim[2].step(0) as step:
        step.put_block("u", arrays[3])
        step.put_block("v", [7])
    put_blocks(sim[1], [])
    with pytest.raises(hs.StageTimeout):
        ana.blocks("u", timeout=0)
    assert not whole.done()
    put_blocks(sim[0], arrays[:3])
    assert_same(whole.result(), np.concatenate(arrays))
    assert origins(ana) == [*(("sim", 0, k) for k in range(3)), ("sim", 2, 0), ("more", 0, 0)]
    assert_all_same(get_blocks(ana), arrays)
    # In another variable, a block stands for its writer's, and not for its position.
    assert ana.get("v", block=ana.blocks("u")[3]) == 7
    with pytest.raises(hs.MissingData, match="rank 0 of 'sim' has put no block with index 0"):
        ana.get("v", block=ana.blocks("u")[0])


@EVERYWHERE
def test_readers_agree_on_a_list_although_an_empty_put_comes_late(workflow):
    run = workflow([TaskPlan("sim", 4), TaskPlan("ana", 2)], stream())
    sim, ana = run.start("sim"), run.start("ana")
    sim[2].put("u", np.empty(0), box=np.s_[:0], shape=4)
    put_half(sim[3], 0, 0)
    put_half(sim[1], 0, 1)
    listed = ana[0].blocks("u")
    assert [(b.rank, b.box) for b in listed] == [
        (1, np.s_[2:4,]),
        (2, np.s_[0:0,]),
        (3, np.s_[0:2,]),
    ]
    sim[0].put("u", np.empty(0), box=np.s_[:0], shape=4)
    assert ana[1].blocks("u") == listed


@EVERYWHERE
def test_a_restart_neither_doubles_blocks_nor_keeps_those_of_an_unfinished_step(workflow):
    run = workflow([TaskPlan("sim", 2, restarts=True), "more", "ana"], TWO_TASKS)
    sim, more, ana = run.start("sim"), run.start("more"), run.start("ana")
    for number in 0, 1:
        put_blocks(more, [[9]], number=number)
        put_blocks(sim[0], [[1], np.ones(LARGE * 3, int)], number=number)
        if number == 0:
            put_blocks(sim[1], [[2]])
    sim = restart(run, "sim", sim)
    for number in 0, 1:
        put_blocks(sim[0], [], number=number)
        put_blocks(sim[1], [[3], [4]], number=number)
    assert ana.get("u", 0, box=np.s_[-3:]).tolist() == [1, 2, 9]
    assert ana.get("u", 1).tolist() == [3, 4, 9]
    assert origins(ana, number=1) == [("sim", 1, 0), ("sim", 1, 1), ("more", 0, 0)]


def test_a_restart_repeats_a_complete_step_to_no_effect(workflow):
    run = workflow([TaskPlan("sim", restarts=True), "ana"], stream(keep_all=True))
    sim, ana = run.start("sim"), run.start("ana")
    put_blocks(sim, [[1], [2]])
    put_blocks(restart(run, "sim", sim), [[3]])
    assert ana.get("u").tolist() == [1, 2]


def test_a_step_that_a_dead_rank_never_closed_has_no_list(workflow):
    run = workflow([TaskPlan("sim", 2), "ana"], stream())
    sim, ana = run.start("sim"), run.start("ana")
    put_blocks(sim[0], [[1]])
    run.end("sim", 1, "exited with status 3")
    for call in ana.blocks, ana.get, lambda name: ana.get(name, block=0):
        with pytest.raises(hs.PeerFailed):
            call("u")


def test_a_timeout_keeps_the_blocks_that_had_been_put(workflow):
    run = workflow(["sim", "ana"], stream(queue=1))
    sim, ana = run.start("sim"), run.start("ana")
    put_blocks(sim, [[0]])
    with sim.step(1) as step:
        step.put_block("u", [1])
        with pytest.raises(hs.StageTimeout):
            step.put_block("u", np.zeros(LARGE * 3, int), timeout=0)
        ana.release("u", 0)
        step.put_block("u", [2])
    assert [part.tolist() for part in get_blocks(ana, number=1)] == [[1], [2]]
    ana.release("u", 1)
    with pytest.raises(hs.MissingData):
        ana.get("u", 1, block=0)


@LONE
def test_the_last_batch_of_a_step_passes_a_full_queue_for_a_waiting_reader(workflow):
    run = workflow(["sim", "ana"], stream(queue=1), stream("end"))

    def program(stage):
        for number in range(4):
            with stage.step(number, "u") as step:
                step.put_block("u", [number])
        stage.put("end", 1)

    run.control.task_started("sim")
    ana = run.run("ana", lambda stage: [stage.get("end"), *(stage.get("u", k) for k in range(4))])
    run.waiting("ana")
    run.run("sim", program).result()
    assert [part.item() for part in ana.result()] == [1, 0, 1, 2, 3]


@LONE
def test_the_puts_of_a_route_are_listed(workflow):
    run = workflow([TaskPlan("sim", 3), "ana"], stream())
    sim, ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u")
    for number in range(WARM + 3):
        put_half(sim[2], number, 0)
        sim[1].put("u", np.empty(0), number, box=np.s_[2:2], shape=4)
        put_half(sim[0], number, 1)
        assert next(steps) == number
        if number >= WARM:
            assert arenas() or number > WARM
            boxes = [(b.rank, b.box[0]) for b in ana.blocks("u", number)]
            assert boxes == [(0, np.s_[2:4]), (1, np.s_[2:2]), (2, np.s_[0:2])]
            assert_same(ana.get("u", number, block=2), value(number, 2))


@LONE
@pytest.mark.parametrize("name", ["mesh", "u"])
def test_local_blocks_may_come_while_a_route_is_active(workflow, name):
    run = workflow(["sim", "ana"], stream(), stream("mesh"))
    sim, ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u")

    def exchange(number, local=None):
        with sim.step(number) as step:
            if local != "u":
                step.put("u", value(number))
            for half in value(number, 2), value(number, 2):
                step.put_block(local, half) if local else None
        assert next(steps) == number
        assert_same(ana.get("u", number), value(number))
        if local:
            assert_all_same(get_blocks(ana, local, number), [value(number, 2)] * 2)

    last = 14 * WARM  # The mesh must be idle for four times as long as between its puts.
    for number in range(last):
        exchange(number, name if number in (0, 2 * WARM) else None)
        if number == 2 * WARM - 1:
            assert arenas()
    with stopped(run.service):
        exchange(last)
