"""A restarted task gives its readers what one attempt would have, or somebody gets an error."""

from contextlib import suppress

import numpy as np
import pytest
from stage.plans import offered, put_half, put_steps, restart, stream, value

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

RESTARTING = [TaskPlan("sim", restarts=True), "ana"]


def chain(workflow, size=1, **options):
    """Five steps of `u` wait for the task `mid`, which makes `v` of them."""
    tasks = ["sim", TaskPlan("mid", size, restarts=True), "ana"]
    flow = workflow(
        tasks, stream("u", "sim", "mid", queue=9, **options), stream("v", "mid", queue=9)
    )
    put_steps(flow.start("sim"), range(5))
    flow.end("sim")
    return flow


def test_output_whose_input_has_been_released_is_not_discarded(workflow):
    flow = chain(workflow)
    mid = flow.start("mid")
    for attempt in range(3):
        mid = restart(flow, "mid", mid) if attempt else mid
        for step in mid.steps("u"):
            if attempt < 2 and step == 3:
                break
            mid.put("v", mid.get("u", step), step, box=np.s_[0:4])  # Complete once it is closed.
    flow.end("mid")
    assert list(flow.start("ana").steps("v")) == list(range(5))


def test_a_copy_keeps_its_part_of_a_step_that_another_has_yet_to_complete(workflow):
    copies = [TaskPlan("a", restarts=True), "b"]
    joint = VariablePlan("v", [WriterPlan("a"), WriterPlan("b")], [ReaderPlan("ana")])
    flow = workflow(["sim", *copies, "ana"], stream("u", "sim", "a"), joint)
    put_steps(flow.start("sim"), range(2))
    a = flow.start("a")
    steps = a.steps("u")
    put_half(a, next(steps), 0, "v")
    next(steps)
    restart(flow, "a", a)
    put_half(flow.start("b"), 0, 1, "v")
    assert flow.start("ana").get("v", timeout=0).tolist() == [0] * 4


@pytest.mark.parametrize("how", ["a slower rank", "an early release"])
def test_a_discarded_step_that_is_not_put_again_is_no_gap(workflow, how):
    flow = chain(workflow, 2, ranks=[0])
    ranks = flow.start("mid")
    blocks = [rank.step(0) for rank in ranks]
    blocks[0].__enter__().put("v", value(0))
    if how == "a slower rank":
        blocks[0].__exit__(None, None, None)
    ranks[0].release("u", 0)
    for rank in restart(flow, "mid", ranks):
        with rank.step(1) as step:
            step.put("v", value(1))
    steps = flow.start("ana").steps("v", timeout=0)
    with pytest.raises(hs.MissingData, match=r"step 0 of 'v' was cut short.*go back"):
        next(steps)
    assert offered(steps) == [1] and flow.missed("v") == {"holes": 1}


def test_output_that_is_numbered_by_counting_is_not_taken_for_a_repeat(workflow):
    flow = chain(workflow)
    mid = flow.start("mid")
    for count, _ in zip(range(4), mid.steps("u"), strict=False):
        put_steps(mid, [count], "v")
    mid = restart(flow, "mid", mid)
    with pytest.raises(hs.WorkflowError, match=r"never read step 4 of 'u'.*not by counting"):
        for count, _ in enumerate(mid.steps("u")):
            put_steps(mid, [count], "v")


def test_patches_may_come_in_another_order(workflow):
    flow = workflow(RESTARTING, stream())
    sim = flow.start("sim")
    for attempt, order in enumerate([(0, 1), (3,), (3, 2, 1, 0)], 1):
        sim = restart(flow, "sim", sim) if attempt > 1 else sim
        sim.put("u", np.zeros(4))
        for at in order:
            sim.put("u", [float(attempt)], box=np.s_[at : at + 1], shape=4)
    assert flow.start("ana").get("u").tolist() == [1, 1, 3, 2]


@pytest.mark.parametrize(("keep_all", "made"), [(True, 1), (True, 6), (False, 6), (False, 99)])
def test_a_state_that_is_put_over_and_over_goes_on_from_a_checkpoint(workflow, keep_all, made):
    flow = workflow(RESTARTING, stream(keep_all=keep_all))
    sim = flow.start("sim")
    for count in range(made):
        sim.put("u", count)
    restart(flow, "sim", sim).put("u", made)
    assert flow.start("ana").get("u") == made


def test_a_step_that_was_aborted_is_not_taken_for_one_that_was_put(workflow):
    flow = workflow(RESTARTING, stream())
    sim = flow.start("sim")
    with suppress(KeyError), sim.step(0) as step:
        step.put("u", 0)
        raise KeyError
    put_steps(sim, [1])
    with pytest.raises(hs.WorkflowError, match="without putting this one"):
        put_steps(restart(flow, "sim", sim), [0])


def test_a_rank_may_fill_a_block_that_it_had_left_empty(workflow):
    flow = workflow([TaskPlan("sim", 2, restarts=True), "ana"], stream())
    ranks = flow.start("sim")
    with ranks[1].step(0):
        pass
    for number, rank in enumerate(restart(flow, "sim", ranks)):
        with rank.step(0) as step:
            step.put("u", [number], box=np.s_[number : number + 1])
    assert flow.start("ana").get("u", timeout=0).tolist() == [0, 1]


def test_a_stream_that_a_failing_job_has_finished_cannot_go_on_unread(workflow):
    flow = workflow(RESTARTING, stream())
    sim = flow.start("sim")
    put_steps(sim, range(2))
    sim.finish("u")
    assert list(flow.start("ana").steps("u")) == [0, 1]
    with pytest.raises(hs.WorkflowError, match=r"step 2.*an earlier attempt called `finish`"):
        put_steps(restart(flow, "sim", sim), range(4))
