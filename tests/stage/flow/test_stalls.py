"""Nothing hangs in silence: deadlocks are proven, and hopeless calls raise."""

import pytest
from stage.arrays import assert_same
from stage.harness import MIB, until
from stage.plans import offered, put_half, put_steps, stream, value

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

PAIR = ["sim", "ana"]
LARGE = MIB // 8
CYCLE = stream("x", "a", "b"), stream("y", "b", "a")


def getting(name, **options):
    return lambda stage: stage.get(name, **options)


def test_a_cycle_of_waits_is_proven_and_printed_without_its_bystanders(workflow):
    run = workflow(["a", "b", "viz"], *CYCLE, stream("z", "a", "viz"))
    run.run("viz", getting("z"))
    run.run("a", getting("y"))
    run.waiting("viz"), run.waiting("a")
    assert run.status()["deadlock"] == []
    run.run("b", lambda stage: next(stage.steps("x")))
    first, second = until(lambda: run.status()["deadlock"])
    assert first.startswith("task 'a' waits for step 0 of 'y'")
    assert second.startswith("task 'b' waits for the next step of 'x'")


def test_a_cycle_is_proven_only_when_every_rank_is_in_it(workflow):
    run = workflow([TaskPlan("a", 3), "b"], *CYCLE)
    run.run("b", getting("x"))
    run.run("a", getting("y"), 0)
    run.run("a", getting("y"), 1)
    run.waiting("b"), run.waiting("a", 2)
    assert run.status()["deadlock"] == []
    run.end("a", 2)
    assert len(run.status()["deadlock"]) == 2


@pytest.mark.parametrize("hope", ["timeout", "thread"])
def test_a_wait_that_something_else_may_end_proves_nothing(workflow, hope):
    def with_a_thread(stage):
        stage.get_async("y")
        stage.get("y")

    run = workflow(["a", "b"], *CYCLE)
    run.run("b", getting("x"))
    run.run("a", getting("y", timeout=1000) if hope == "timeout" else with_a_thread)
    run.waiting("b"), run.waiting("a", 1 if hope == "timeout" else 2)
    assert run.status()["deadlock"] == []


def test_a_wait_for_a_task_that_starts_after_the_waiter_is_a_deadlock(workflow):
    run = workflow(["a", TaskPlan("b", after=["a"])], CYCLE[1])
    run.run("a", getting("y"))
    assert "starts after" in until(lambda: run.status()["deadlock"])[1]


@pytest.mark.deployments("lone")
def test_a_reader_from_outside_hides_no_deadlock_of_queued_copies(workflow, connect):
    copies = [TaskPlan(name, seat_group="sim") for name in ("first", "second")]
    plan = VariablePlan("u", [WriterPlan("first"), WriterPlan("second")], [ReaderPlan("ana")])
    run = workflow([*copies, "ana"], plan, memory="8MiB", spill=False)

    def first(stage):
        for step in range(100):
            put_half(stage, step, 0, count=1 << 18)

    with pytest.raises(hs.StageTimeout):
        next(connect(run.service).steps("u", timeout=0))
    run.run("ana", lambda stage: list(stage.steps("u")))
    run.run("first", first)
    assert any("raise `at_once`" in line for line in until(lambda: run.status()["deadlock"]))


def test_tasks_that_take_turns_are_never_taken_for_deadlocked(workflow):
    def player(writes, reads):
        def play(stage):
            for step in range(300):
                stage.put(writes, step, step)
                assert stage.get(reads, step) == step
                stage.release(reads, step)

        return play

    run = workflow(["a", "b"], stream("x", "a", "b", queue=1), stream("y", "b", "a", queue=1))
    players = [run.run("a", player("x", "y")), run.run("b", player("y", "x"))]

    def over():
        assert run.status()["deadlock"] == []
        return run.variable("y")["latest_step"] == 299

    until(over)
    assert [each.result() for each in players] == [None, None]


def test_tasks_that_fill_each_others_queues_both_go_on(workflow):
    def player(writes, reads):
        def play(stage):
            for step in range(10):
                stage.put(writes, step, step)
            return [int(stage.get(reads, step)) for step in range(10)]

        return play

    run = workflow(["a", "b"], stream("x", "a", "b", queue=1), stream("y", "b", "a", queue=1))
    players = [run.run("a", player("x", "y")), run.run("b", player("y", "x"))]
    assert [each.result() for each in players] == [list(range(10))] * 2


def test_a_get_of_a_name_that_nobody_puts_raises_when_no_task_is_left(workflow):
    run = workflow([*PAIR, TaskPlan("report", after=["ana"])], stream())
    ana = run.run("ana", getting("typo"))
    assert "no task declares" in run.waiting("ana")
    run.end("sim")
    with pytest.raises(hs.MissingData, match="'typo'"):
        ana.result()


@pytest.mark.not_on("group", "relay", "tcp")  # There the view is of a copy, and pins no block.
def test_with_no_room_a_put_waits_while_a_reader_can_make_some(workflow):
    run = workflow(PAIR, stream(), memory=2 * MIB)
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, [0, 1], count=LARGE)
    third = sim.put_async("u", value(2, LARGE), 2)
    assert "staging is full" in run.waiting("sim")
    seen = ana.view("u", 0)
    ana.release("u", 0)
    assert "staging is full" in run.waiting("sim")
    del seen
    third.result()
    assert_same(ana.get("u", 2), value(2, LARGE))


def test_with_no_room_a_put_raises_when_the_reader_waits_for_it(workflow):
    run = workflow(PAIR, stream(), memory=2 * MIB)
    sim = run.start("sim")
    put_steps(sim, [0, 1], count=LARGE)
    third = sim.put_async("u", value(2, LARGE), 2)
    run.waiting("sim")
    run.run("ana", getting("u", step=2))
    with pytest.raises(hs.StagingFull, match="'u' step 2"):
        third.result()


@pytest.mark.parametrize("why", ["keep_all", "after"])
def test_with_no_room_a_put_raises_if_no_reader_will_make_any(workflow, why):
    ana = TaskPlan("ana", after=["sim"] if why == "after" else [])
    run = workflow(["sim", ana], stream(keep_all=why == "keep_all"), memory=2 * MIB)
    sim = run.start("sim")
    put_steps(sim, [0, 1], count=LARGE)
    with pytest.raises(hs.StagingFull):
        sim.put("u", value(2, LARGE), 2)


@pytest.mark.parametrize("option", ["drop", "latest"])
def test_a_reader_that_may_lose_steps_loses_them_to_memory_too(workflow, option):
    run = workflow(PAIR, stream(queue=10, **{option: True}), memory=2 * MIB)
    sim, ana = run.start("sim"), run.start("ana")
    for step in range(8):
        sim.put("u", value(step, LARGE), step)
    assert offered(ana.steps("u", timeout=0))[-1] == 7


def test_a_fast_rank_leaves_a_slow_one_the_room_to_complete_a_step(workflow):
    def write(half):
        return lambda stage: [put_half(stage, step, half, count=LARGE) for step in range(6)]

    run = workflow([TaskPlan("sim", 2), "ana"], stream(queue=10), memory=2 * MIB)
    ana = run.run("ana", lambda stage: [stage.get("u", n).sum() for n in stage.steps("u")])
    fast = run.run("sim", write(0), 0)
    run.waiting("sim")
    run.run("sim", write(1), 1).result()
    fast.result()
    run.end("sim")
    assert ana.result() == [step * LARGE for step in range(6)]


def test_a_reader_that_starts_late_finds_its_steps_on_disk(workflow, tmp_path):
    run = workflow(["sim", TaskPlan("ana", after=["sim"])], stream(), memory=MIB, spill=tmp_path)
    put_steps(run.start("sim"), range(6), count=LARGE)
    run.end("sim")
    ana = run.start("ana")
    assert [ana.get("u", step).sum() for step in ana.steps("u")] == [n * LARGE for n in range(6)]
    until(lambda: ana.stats()["spilled_bytes"] == 0)


def test_a_client_from_outside_gives_up_its_step_when_a_writer_needs_the_room(workflow):
    run = workflow(PAIR, stream(), memory=MIB)
    sim, ana, notebook = run.start("sim"), run.start("ana"), run.outsider()
    put_steps(sim, [0], count=LARGE)
    assert notebook.latest("u") == 0
    ana.release("u", 0)
    sim.put("u", value(1, LARGE), 1)
    assert_same(ana.get("u", 1), value(1, LARGE))
