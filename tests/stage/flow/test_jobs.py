"""Tasks that run as several jobs, copies that share steps, and steps that are kept."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from stage.harness import abort, until, until_stats
from stage.plans import (
    is_held_back,
    offered,
    put_half,
    put_steps,
    restart,
    stream,
    take_turn,
    value,
)

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

GROUPS = pytest.mark.deployments("lone", "group")


@pytest.mark.parametrize("keep_all", [False, True])
def test_all_ranks_of_a_reader_resume_at_the_first_step_that_any_holds(workflow, keep_all):
    flow = workflow(["sim", TaskPlan("ana", 2, restarts=True)], stream(queue=9, keep_all=keep_all))
    put_steps(flow.start("sim"), range(5))
    ranks = flow.start("ana")
    slow = ranks[1].steps("u", timeout=0)
    assert offered(ranks[0].steps("u", timeout=0)) == [0, 1, 2, 3, 4]
    assert [next(slow) for _ in range(3)] == [0, 1, 2]
    flow.end("ana", 0)
    for rank in restart(flow, "ana", ranks):
        assert_array_equal(rank.get("u", 2), value(2))
        assert offered(rank.steps("u", timeout=0)) == [2, 3, 4]


def test_the_only_reading_rank_keeps_its_steps_until_its_task_has_ended(workflow):
    flow = workflow(["sim", TaskPlan("ana", 2, restarts=True)], stream(ranks=[0]))
    put_steps(flow.start("sim"), range(2))
    ranks = flow.start("ana")
    flow.end("ana", 0)
    assert next(restart(flow, "ana", ranks)[0].steps("u", timeout=0)) == 0
    flow.end("ana")
    assert flow.held("u") == 0


def test_a_reader_holds_its_writer_back_between_attempts(workflow):
    flow = workflow(["sim", TaskPlan("ana", restarts=True)], stream(queue=1))
    sim = flow.start("sim")
    abort(flow.start("ana"))
    flow.control.task_paused("ana", failed=True)
    assert [is_held_back(sim, step) for step in (0, 1)] == [False, True]


@GROUPS
def test_a_restarted_writer_loses_incomplete_steps_and_repeats_nothing(workflow):
    flow = workflow([TaskPlan("sim", 2, restarts=True), "ana"], stream(queue=9))
    ranks, ana = flow.start("sim"), flow.start("ana")
    for step, half in [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)]:
        put_half(ranks[half], step, half)
    ana.release("u", 0)
    waiting = ana.get_async("u", 2)
    flow.waiting("ana")
    ranks = restart(flow, "sim", ranks)
    for half in (1, 0):  # Step 2 is not complete with the half that is left of the first attempt.
        assert not waiting.done()
        for step in range(3):
            ranks[half].put(
                "u", np.full(3, -1.0), step, box=np.s_[3 * half : 3 * half + 3], shape=6
            )
    assert_array_equal(waiting.result(), np.full(6, -1.0))
    assert_array_equal(ana.get("u", 1), value(1))
    assert flow.held("u") == 2


@GROUPS
def test_a_restart_discards_only_that_tasks_blocks(workflow):
    plan = VariablePlan("u", [WriterPlan("a"), WriterPlan("b")], [ReaderPlan("ana")])
    flow = workflow([TaskPlan("a", restarts=True), "b", "ana"], plan)
    a, b, ana = flow.start("a"), flow.start("b"), flow.start("ana")
    a.put("u", np.zeros(30), box=np.s_[:30], shape=90)
    b.put("u", np.ones(30), box=np.s_[30:60], shape=90)
    waiting = ana.get_async("u")
    flow.waiting("ana")
    a = restart(flow, "a", a)
    until_stats(ana, resident_bytes=240)
    b.put("u", np.ones(30), box=np.s_[60:], shape=90)
    assert ana.latest("u") is None
    a.put("u", np.full(30, 2.0), box=np.s_[:30], shape=90)
    assert_array_equal(waiting.result(), [2] * 30 + [1] * 60)
    assert ana.latest("u") == 0


@pytest.mark.parametrize("reader_is_quick", [False, True])
def test_a_restarted_writer_repeats_what_it_had_put_and_goes_on(workflow, reader_is_quick):
    flow = workflow([TaskPlan("sim", restarts=True), "ana"], stream())
    sim, ana = flow.start("sim"), flow.start("ana")
    puts = [(step, box) for step in range(3) for box in np.s_[:4, 1:3, 2:3]]
    for attempt, made in enumerate([4, 2, 5, 9]):
        sim = restart(flow, "sim", sim) if attempt else sim
        if reader_is_quick and attempt == 2:
            assert ana.get("u", 1).tolist() == [0] * 4
            with pytest.raises(hs.WorkflowError, match="step 1 box"):
                for step, box in puts:
                    sim.put("u", value(attempt)[box], step, box=box, shape=4)
            return
        for step, box in puts[:made]:
            sim.put("u", value(attempt)[box], step, box=box, shape=4)
    assert [ana.get("u", step).tolist() for step in range(3)] == [[0] * 4, [0, 2, 3, 0], [3] * 4]


def test_a_restart_may_recompute_other_bits_of_a_step_that_has_been_read(workflow):
    flow = workflow([TaskPlan("sim", restarts=True), "ana"], stream())
    sim, steps = flow.start("sim"), flow.start("ana").steps("u", timeout=0)
    put_steps(sim, range(3))
    assert offered(steps) == [0, 1, 2]
    sim = restart(flow, "sim", sim)
    for step in range(4):
        sim.put("u", value(step, 5) + 1e-15, step, attrs={"attempt": 1})
    assert offered(steps) == [3]


def test_a_restart_cannot_put_a_step_that_it_had_passed(workflow):
    flow = workflow([TaskPlan("sim", restarts=True), "ana"], stream())
    sim = flow.start("sim")
    put_steps(sim, [0, 10, 20])
    sim = restart(flow, "sim", sim)
    put_steps(sim, [0])
    with pytest.raises(hs.WorkflowError, match=r"before its restart.*same step numbers"):
        put_steps(sim, [7])


def test_a_restarted_writer_of_a_mailbox_is_heard_at_once(workflow):
    flow = workflow([TaskPlan("sim", restarts=True), "ana"], stream(latest=True))
    sim = flow.start("sim")
    for count in range(3):
        sim.put("u", count)
    restart(flow, "sim", sim).put("u", 3)
    assert flow.start("ana").get("u") == 3


def test_a_process_of_a_job_that_has_gone_can_do_nothing_more(workflow):
    flow = workflow([TaskPlan("sim", restarts=True), "ana"], stream())
    straggler = flow.start("sim")
    flow.control.task_paused("sim", failed=True)
    with pytest.raises(hs.WorkflowError, match="job of task 'sim' rank 0 has ended"):
        put_steps(straggler, [5])
    put_steps(flow.start("sim"), [0])


@pytest.mark.parametrize("keep_all", [False, True])
def test_a_restart_goes_on_after_the_steps_in_its_window(workflow, keep_all):
    plan = stream(window=3, queue=9, keep_all=keep_all)
    flow = workflow(["sim", TaskPlan("ana", 2, restarts=True)], plan)
    put_steps(flow.start("sim"), range(8))
    ranks = flow.start("ana")
    for first, last in (0, 3), (3, 3), (3, 6):
        for ahead, rank in enumerate(ranks):
            steps = rank.steps("u", timeout=0)
            for step in range(first, last + ahead + 1):
                assert next(steps) == step
                assert_array_equal(rank.get("u", max(step - 2, 0)), value(max(step - 2, 0)))
        ranks = restart(flow, "ana", ranks)
    assert offered(ranks[1].steps("u", timeout=0)) == [6, 7]


def test_each_iteration_goes_on_after_the_steps_in_its_window(workflow):
    flow = workflow([TaskPlan(name, loop="turns") for name in ("sim", "ana")], stream(window=3))
    for iteration in range(3):
        steps = [2 * iteration, 2 * iteration + 1]
        for sim in take_turn(flow, "sim", iteration == 2):
            put_steps(sim, steps)
        for ana in take_turn(flow, "ana", iteration == 2):
            found = {step: ana.get("u", max(step - 2, 0))[0] for step in ana.steps("u")}
            assert found == {step: max(step - 2, 0) for step in steps}


def test_a_restart_still_refuses_steps_out_of_order(workflow):
    flow = workflow([TaskPlan("sim", restarts=True), "ana"], stream(queue=9))
    sim = flow.start("sim")
    put_steps(sim, [5])
    sim = restart(flow, "sim", sim)
    put_steps(sim, [5])
    with pytest.raises(ValueError, match="moved on to step 5"):
        put_steps(sim, [3])


def test_a_task_with_restarts_lends_nothing(workflow):
    flow = workflow([TaskPlan("sim", restarts=True), "ana"], stream())
    sim = flow.start("sim")
    assert sim.put("u", value(0, 1 << 16), borrow=True).returned
    restart(flow, "sim", sim)
    assert_array_equal(flow.start("ana").get("u"), value(0, 1 << 16))


def test_a_reader_in_the_writers_loop_gets_what_has_been_put_so_far(workflow):
    flow = workflow([TaskPlan(name, loop="turns") for name in ("sim", "ana")], stream())
    for iteration in range(3):
        steps = [2 * iteration, 2 * iteration + 1]
        for sim in take_turn(flow, "sim", iteration == 2):
            for step in steps:
                sim.put("u", value(step), step, box=np.s_[:4])  # Complete only when it is closed.
            sim.finish("u")
        for ana in take_turn(flow, "ana", iteration == 2):
            assert [ana.get("u", step)[0] for step in ana.steps("u")] == steps
            with pytest.raises(hs.MissingData, match="own loop" if iteration < 2 else "ended"):
                ana.get("u", steps[-1] + 1)
        assert flow.held("u") == 0
    assert flow.status()["warnings"] == []


def test_a_reader_outside_the_loop_waits_for_the_last_iteration(workflow):
    flow = workflow([TaskPlan("sim", loop="turns"), "ana"], stream())
    steps = flow.start("ana").steps("u", timeout=0)
    for sim in take_turn(flow, "sim"):
        put_steps(sim, [0])
    assert next(steps) == 0
    with pytest.raises(hs.StageTimeout):
        next(steps)
    for sim in take_turn(flow, "sim", last=True):
        with pytest.raises(ValueError, match="earlier iterations have put the steps before 1"):
            put_steps(sim, [0])
        put_steps(sim, [1])
    assert list(steps) == [1]


def shared_stream(*copies, **options):
    readers = [ReaderPlan(copy, share="ana", **options) for copy in copies]
    return VariablePlan("u", [WriterPlan("sim")], readers)


@GROUPS
def test_each_shared_step_goes_to_one_free_copy(workflow):
    flow = workflow(["sim", "one", "two"], shared_stream("one", "two", queue=2))
    sim, one, two = map(flow.start, ("sim", "one", "two"))
    first, second = one.steps("u", timeout=0), two.steps("u", timeout=0)
    assert [is_held_back(sim, step) for step in range(3)] == [False, False, True]
    assert (next(first), next(second)) == (0, 1)
    for step in range(2, 9):  # The first copy stays busy, and holds nobody back.
        put_steps(sim, [step])
        assert next(second) == step
    assert flow.held("u") == 2
    assert_array_equal(one.get("u", 0), value(0))
    with pytest.raises(hs.MissingData, match="share"):
        one.get("u", 8)
    flow.end("sim")
    assert list(first) == list(second) == []
    assert flow.held("u") == 0


def test_a_copy_is_free_only_when_all_its_ranks_are(workflow):
    flow = workflow(["sim", TaskPlan("one", 2), "two"], shared_stream("one", "two"))
    put_steps(flow.start("sim"), range(3))
    quick, slow = (rank.steps("u", timeout=0) for rank in flow.start("one"))
    assert (next(quick), next(slow), offered(quick)) == (0, 0, [])
    assert next(flow.start("two").steps("u")) == 1
    assert (next(slow), next(quick)) == (2, 2)


def test_a_restarted_copy_has_its_step_again(workflow):
    flow = workflow(["sim", TaskPlan("one", restarts=True), "two"], shared_stream("one", "two"))
    put_steps(flow.start("sim"), range(3))
    one = flow.start("one")
    assert next(one.steps("u")) == 0
    assert offered(flow.start("two").steps("u", timeout=0)) == [1, 2]
    assert offered(restart(flow, "one", one).steps("u", timeout=0)) == [0]


def test_an_external_variable_waits_for_its_writer_and_holds_it_back(workflow):
    plan = VariablePlan("u", readers=[ReaderPlan("ana", queue=1)], external=True)
    flow = workflow(["ana"], plan)
    reader = flow.run("ana", lambda stage: [stage.get("u", s)[0] for s in stage.steps("u")])
    assert "from outside the workflow" in flow.waiting("ana")
    with flow.outsider() as writer:
        for step in range(4):
            writer.put("u", value(step), step)
    assert reader.result() == [0, 1, 2, 3]
    assert flow.held("u") == 4


@GROUPS
def test_a_kept_step_stays_until_its_keeper_lets_go_or_leaves(workflow):
    flow = workflow(["sim", "ana"], stream())
    put_steps(flow.start("sim"), range(2))
    keeper = flow.outsider()
    for step in (0, 0, 1):
        keeper._client.keep(name="u", step=step)
    flow.end("ana")
    keeper._client.keep(name="u", step=0, on=False)
    assert_array_equal(flow.outsider().get("u", 0), value(0))
    keeper._client.keep(name="u", step=0, on=False)
    assert flow.held("u") == 1
    keeper.close()
    until(lambda: flow.held("u") == 0)
