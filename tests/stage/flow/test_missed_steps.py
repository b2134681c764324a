"""A loop gets every step that it is due, or an error; what it passes over is freed and counted."""

import pytest
from stage.arrays import assert_same
from stage.harness import KIB, MIB
from stage.plans import is_held_back, offered, put_steps, stream, take_turn, value

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

PAIR = ["sim", "ana"]


def ended_stream(workflow, count=6, **options):
    run = workflow(PAIR, stream(queue=count, **options))
    put_steps(run.start("sim"), range(count))
    run.end("sim")
    return run


def test_a_second_process_of_a_rank_is_not_given_a_shorter_loop(workflow):
    run = ended_stream(workflow)
    assert run.run("ana", lambda stage: list(stage.steps("u"))).result() == list(range(6))
    with pytest.raises(hs.WorkflowError, match=r"another process of this rank.*`keep: all`"):
        run.run("ana", lambda stage: list(stage.steps("u"))).result()


def test_with_keep_all_each_process_gets_all_steps(workflow):
    run = ended_stream(workflow, keep_all=True)
    for _ in range(2):
        assert run.run("ana", lambda stage: list(stage.steps("u"))).result() == list(range(6))


def test_a_loop_that_another_has_overtaken_and_a_second_pass_fail(workflow):
    ana = ended_stream(workflow).start("ana")
    outer = ana.steps("u")
    assert next(outer) == 0
    assert list(ana.steps("u")) == list(range(6))
    with pytest.raises(hs.WorkflowError, match="another loop"):
        next(outer)
    with pytest.raises(hs.WorkflowError, match=r"second pass.*`keep: all`"):
        next(ana.steps("u"))


@pytest.mark.parametrize("names", ["u", "uv"])
def test_a_second_pass_in_one_turn_of_a_loop_fails(workflow, names):
    flow = workflow([TaskPlan(name, loop="turns") for name in PAIR], *map(stream, names))
    for iteration in range(2):
        for sim in take_turn(flow, "sim"):
            for name in names:
                put_steps(sim, [iteration], name)
        for ana in take_turn(flow, "ana"):
            assert list(ana.steps(list(names))) == [iteration]
            with pytest.raises(hs.WorkflowError, match="second pass"):
                next(ana.steps(list(names)))


def test_a_look_at_the_latest_step_costs_a_later_loop_none(workflow):
    run = workflow(PAIR, stream(queue=2))
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, [0])
    assert next(ana.steps("u", latest=True)) == 0
    steps = ana.steps("u", timeout=0)
    assert next(steps) == 0
    assert [is_held_back(sim, step) for step in (1, 2, 3)] == [False, False, True]
    assert offered(steps) == [1, 2]


@pytest.mark.parametrize("window", [0, 3])
def test_a_new_loop_goes_on_at_the_step_that_the_last_one_left(workflow, window):
    run = ended_stream(workflow, window=window)
    first = run.start("ana").steps("u")
    assert [next(first) for _ in range(4)] == [0, 1, 2, 3]
    assert list(run.join("ana").steps("u")) == [3, 4, 5]


def test_gets_that_look_too_far_ahead_do_not_shorten_the_loop(workflow):
    ana = ended_stream(workflow, window=1).start("ana")
    steps = ana.steps("u")
    ana.get("u", next(steps) + 1)
    ana.get("u", next(steps) + 2)
    with pytest.raises(hs.WorkflowError, match=r"step 2 of 'u' out of the `window`"):
        next(steps)


def test_a_task_that_has_missed_steps_for_want_of_reads_is_told(workflow):
    run = workflow(PAIR, VariablePlan("u", [WriterPlan("sim")], queue=2))
    sim, ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u")
    put_steps(sim, range(2))
    assert next(steps) == 0
    put_steps(sim, range(2, 6))
    with pytest.raises(hs.WorkflowError, match=r"missed step 1 of 'u'.*`reads`"):
        next(steps)
    assert next(ana.steps("u", latest=True)) == 5


def test_steps_that_one_name_lacks_are_freed_while_the_reader_waits(workflow):
    run = workflow(["sim", TaskPlan("ana", 2)], stream(), stream("v"))
    sim, _ = run.start("sim"), run.control.task_started("ana")
    ranks = [run.run("ana", lambda stage: list(stage.steps(["u", "v"])), n) for n in range(2)]
    for number in range(21):
        run.waiting("ana", 2)
        assert run.held("u") == 0
        with sim.step(number) as step:
            step.put("u", value(number))
            if number % 10 == 0:
                step.put("v", number)
    run.end("sim")
    assert [rank.result() for rank in ranks] == [[0, 10, 20]] * 2
    assert (run.missed("u"), run.missed("v")) == ({"unmatched": 18}, {})
    assert run.variable("u")["readers"][0]["skipped"] == 18


def test_the_steps_after_the_end_of_one_name_are_counted(workflow):
    run = workflow(PAIR, stream(), stream("v"))
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, range(3))
    put_steps(sim, [0], "v")
    sim.finish("v")
    assert list(ana.steps(["u", "v"])) == [0]
    assert_same(ana.get("u", 2), value(2))
    run.end("ana")
    put_steps(sim, range(3, 10))
    assert run.missed("u") == {"unmatched": 8}


@pytest.mark.deployments("lone")
def test_a_rare_name_of_plain_puts_does_not_fill_the_memory(workflow):
    run = workflow(PAIR, stream(), stream("v"), memory=4 * MIB)
    sim = run.start("sim")
    ana = run.run("ana", lambda stage: list(stage.steps(["u", "v"])))
    put_steps(sim, [0], "v")
    for step in range(61):
        sim.put("u", value(step, 32 * KIB), step)
    with pytest.raises(hs.WorkflowError, match=r"passed over this step.*`queue`"):
        put_steps(sim, [1], "v")
    sim.put("v", 1, 60)
    run.end("sim")
    assert ana.result() == [0, 60] and run.missed("u") == {"unmatched": 59}


@pytest.mark.deployments("lone")
def test_one_name_may_be_put_long_after_another(workflow, tmp_path):
    run = workflow(PAIR, stream(), stream("v"), memory=4 * MIB, spill=tmp_path)
    sim = run.start("sim")
    ana = run.run("ana", lambda stage: list(stage.steps(["u", "v"])))
    for steps in range(30), range(30, 60):
        for name in "uv":
            for step in steps:
                sim.put(name, value(step, 32 * KIB), step)
    run.end("sim")
    assert ana.result() == list(range(60))


def test_a_name_that_is_declared_and_never_read_earns_an_early_warning(workflow):
    run = workflow(PAIR, stream(), stream("v"))
    sim = run.start("sim")
    run.run("ana", lambda stage: list(stage.steps("u")))
    for step in range(13):
        sim.put("u", 0, step)
        sim.put("v", 0, step)
    (warning,) = run.status()["warnings"]
    assert all(word in warning for word in ["'v' pile up", "'ana' waits for 'u'", "`reads`"])


def test_each_missed_step_is_counted_once_with_its_reason(workflow):
    run = workflow([TaskPlan("sim", 2), "ana"], stream(every=2, queue=9))
    (sim, twin), ana = run.start("sim"), run.start("ana")
    put_steps(sim, range(12))
    ana.get("u", 2)
    ana.release("u", 4)
    ana.delete("u", 6)
    ana.get("u", 8)
    run.end("ana")
    put_steps(sim, range(12, 16))
    put_steps(twin, range(8, 16))
    assert run.missed("u") == {"released": 2, "deleted": 1, "ended": 3}


@pytest.mark.parametrize(("option", "reason"), [("latest", "latest"), ("drop", "dropped")])
def test_a_lossy_reader_gets_or_misses_each_step(workflow, option, reason):
    run = workflow(PAIR, stream(queue=2, **{option: True}))
    sim, steps, got = run.start("sim"), run.start("ana").steps("u", timeout=0), []
    for first in range(0, 20, 5):
        put_steps(sim, range(first, first + 5))
        got += offered(steps)
    assert run.missed("u") == {reason: 20 - len(got)}


def test_a_shared_step_is_missed_only_if_no_copy_takes_it(workflow):
    readers = [ReaderPlan(copy, share="ana", queue=9) for copy in ("one", "two")]
    run = workflow(["sim", "one", "two"], VariablePlan("u", [WriterPlan("sim")], readers))
    sim = run.start("sim")
    put_steps(sim, range(4))
    for step, copy in enumerate(["one", "two"]):
        assert next(run.start(copy).steps("u")) == step
        run.end(copy)
    put_steps(sim, [4])
    assert (run.missed("u", 0), run.missed("u", 1)) == ({}, {"ended": 3})


def test_latest_holds_the_newest_common_step_until_the_next_call(workflow):
    run = workflow(PAIR, stream(latest=True, queue=2), stream("v", latest=True, queue=2))
    sim, ana = run.start("sim"), run.start("ana")
    assert ana.latest(["u", "v"]) is None
    for common in range(0, 100, 10):
        put_steps(sim, [common], "v")
        put_steps(sim, range(common, common + 10))
        if common:
            assert_same(ana.get("u", common - 10), value(common - 10))
        assert ana.latest(["u", "v"]) == ana.latest(["v", "u"]) == common
        assert run.held("u") <= 3 and run.held("v") == 1
    assert run.status()["warnings"] == []


def test_latest_releases_nothing_that_a_loop_still_needs(workflow):
    ana = ended_stream(workflow).start("ana")
    assert [(step, ana.latest("u")) for step in ana.steps("u")] == [(n, 5) for n in range(6)]
