"""When writers are held back, and when steps are skipped or freed."""

import pytest
from stage.arrays import assert_same
from stage.harness import MIB
from stage.plans import is_held_back, offered, put_half, put_steps, stream, value

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

PAIR = ["sim", "ana"]
TWO_READING_RANKS = ["sim", TaskPlan("ana", 2)]


@pytest.mark.parametrize("queue", [1, 4])
def test_the_queue_counts_the_steps_that_the_reader_has_not_reached(workflow, queue):
    run = workflow(PAIR, stream(queue=queue))
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, range(queue))
    with pytest.raises(hs.StageTimeout, match=rf"put 'u' step {queue}.*queue of .?ana"):
        put_steps(sim, [queue])
    assert next(ana.steps("u")) == 0
    assert not is_held_back(sim, queue)
    assert is_held_back(sim, queue + 1)


def test_a_put_waits_for_the_queue_before_it_takes_memory(workflow):
    run = workflow(PAIR, stream(queue=1))
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, [0], count=MIB // 8)
    second = sim.put_async("u", value(1, MIB // 8), 1)
    assert "queue" in run.waiting("sim")
    assert sim.stats()["resident_bytes"] == MIB
    ana.get("u", 0)
    second.result()
    assert_same(ana.get("u", 1), value(1, MIB // 8))


def test_a_slow_reader_loses_no_step_and_memory_stays_bounded(workflow):
    run = workflow(PAIR, stream())
    ana = run.start("ana")
    sim = run.run("sim", lambda s: [s.put("u", value(n, 5000), n) for n in range(30)])
    steps = ana.steps("u")
    for step in range(30):
        if step < 25:
            run.waiting("sim")
        assert next(steps) == step
        assert_same(ana.get("u", step), value(step, 5000))
    sim.result()
    run.end("sim")
    assert list(steps) == []
    assert ana.stats()["peak_resident_bytes"] <= 5 * 40_000
    assert ana.stats()["resident_bytes"] == 0


def test_the_slowest_of_several_readers_sets_the_pace(workflow):
    readers = [ReaderPlan("fast", queue=1), ReaderPlan("slow", queue=3)]
    run = workflow(["sim", "fast", "slow"], VariablePlan("u", [WriterPlan("sim")], readers))
    sim, fast, slow = map(run.start, ["sim", "fast", "slow"])
    for step in range(3):
        put_steps(sim, [step])
        fast.release("u", step)
    assert is_held_back(sim, 3) and run.held("u") == 3
    slow.release("u", 0)
    assert not is_held_back(sim, 3) and run.held("u") == 3


def test_a_task_has_reached_what_its_slowest_reading_rank_has(workflow):
    run = workflow(["sim", TaskPlan("ana", 3)], stream(queue=2))
    sim, (first, second, _idle) = run.start("sim"), run.start("ana")
    put_steps(sim, [0, 1])
    second.get("u", 0)
    first.get("u", 1)
    assert not is_held_back(sim, 2)
    assert is_held_back(sim, 3)
    second.get("u", 1)
    assert not is_held_back(sim, 3)


def test_blocks_of_an_open_step_are_always_admitted(workflow):
    run = workflow([TaskPlan("sim", 2), "ana"], stream(queue=1))
    (first, second), ana = run.start("sim"), run.start("ana")
    put_half(first, 0, 0, timeout=0)
    with pytest.raises(hs.StageTimeout):
        put_half(first, 1, 0, timeout=0)
    put_half(second, 0, 1, timeout=0)
    assert_same(ana.get("u", 0), value(0))


def test_a_reader_holds_back_only_while_it_runs(workflow):
    run = workflow(PAIR, stream(queue=1))
    sim = run.start("sim")
    put_steps(sim, range(6))
    ana = run.start("ana")
    late = sim.put_async("u", value(6), 6)
    run.waiting("sim")
    assert_same(ana.get("u", 0), value(0))
    run.end("ana")
    late.result()
    put_steps(sim, range(7, 12))
    assert run.held("u") == 0 and sim.stats()["resident_bytes"] == 0


def test_a_client_from_outside_holds_nobody_back(workflow):
    run = workflow(PAIR, stream(queue=1))
    sim, ana, notebook = run.start("sim"), run.start("ana"), run.outsider()
    put_steps(sim, [0])
    assert next(notebook.steps("u")) == 0
    for step in range(1, 8):
        ana.release("u", step - 1)
        put_steps(sim, [step])
    assert_same(notebook.get("u", 0), value(0))
    assert run.held("u") == 2
    with pytest.raises(hs.MissingData):
        notebook.get("u", 3)


def test_every_wants_only_the_steps_that_it_divides(workflow):
    run = workflow(PAIR, stream(every=3, queue=2))
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, range(6))
    assert run.held("u") == 2
    assert is_held_back(sim, 6)
    with pytest.raises(hs.MissingData, match="every"):
        ana.get("u", 4)
    assert offered(ana.steps("u", timeout=0)) == [0, 3]


def test_a_get_destroys_nothing(workflow):
    run = workflow(PAIR, stream())
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, range(3))
    for step in 0, 1, 2, 0, 1:
        assert_same(ana.get("u", step), value(step))
    assert run.held("u") == 3


def test_a_step_is_freed_when_every_rank_has_released_it(workflow):
    run = workflow(["sim", TaskPlan("ana", 3)], stream())
    sim, ranks = run.start("sim"), run.start("ana")
    put_steps(sim, range(3))
    steps = ranks[0].steps("u")
    assert [next(steps), next(steps)] == [0, 1]
    ranks[1].release("u", 1)
    assert run.held("u") == 3
    with pytest.raises(hs.MissingData, match="released"):
        ranks[1].get("u", 0)
    assert_same(ranks[2].get("u", 0), value(0))
    run.end("ana", 2)
    assert run.held("u") == 2


def test_only_the_named_ranks_read(workflow):
    run = workflow(TWO_READING_RANKS, stream(ranks=[1]))
    sim, (other, named) = run.start("sim"), run.start("ana")
    put_steps(sim, [0])
    with pytest.raises(hs.WorkflowError, match="ranks"):
        other.get("u", 0)
    named.release("u", 0)
    assert run.held("u") == 0


@pytest.mark.parametrize("window", [1, 3])
@pytest.mark.parametrize("by", ["steps", "gets"])
def test_a_window_keeps_the_last_steps(workflow, window, by):
    run = workflow(PAIR, stream(window=window, queue=1))
    sim, ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u")
    for count, step in enumerate(range(0, 30, 5), 1):
        put_steps(sim, [step])
        assert by == "gets" or next(steps) == step
        for kept in range(step, max(step - 5 * window, -1), -5):
            assert_same(ana.get("u", kept), value(kept))
        assert run.held("u") == min(count, window)
    with pytest.raises(hs.MissingData, match="window"):
        ana.get("u", 25 - 5 * window)


def test_a_get_that_is_not_blocking_or_not_finished_releases_nothing(workflow):
    run = workflow(PAIR, stream(window=1))
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, [0, 1])
    ana.get_async("u", 1).result()
    with pytest.raises(hs.StageTimeout):
        ana.get("u", 2, timeout=0)
    assert_same(ana.get("u", 0), value(0))


def test_a_release_cannot_take_away_what_an_async_get_has_found(workflow):
    run = workflow(PAIR, stream())
    sim, ana = run.start("sim"), run.start("ana")
    futures = []
    for step in range(10):
        put_steps(sim, [step], count=50_000)
        futures.append(ana.get_async("u", step))
        ana.release("u", step)
    for step, future in enumerate(futures):
        assert_same(future.result(), value(step, 50_000))


def test_drop_skips_the_oldest_steps_and_counts_them(workflow):
    run = workflow(PAIR, stream(queue=2, drop=True))
    sim, ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u", timeout=0)
    put_steps(sim, [0])
    assert next(steps) == 0
    put_steps(sim, range(1, 8))
    assert_same(ana.get("u", 0), value(0))
    with pytest.raises(hs.MissingData, match="skipped"):
        ana.get("u", 3)
    assert offered(steps) == [6, 7]
    assert run.variable("u")["readers"][0]["skipped"] == 5


def test_what_is_dropped_for_one_reader_stays_for_another(workflow):
    readers = [ReaderPlan("viz", queue=1, drop=True), ReaderPlan("ana", queue=9)]
    run = workflow([*PAIR, "viz"], VariablePlan("u", [WriterPlan("sim")], readers))
    sim, ana, viz = map(run.start, [*PAIR, "viz"])
    put_steps(sim, range(5))
    assert offered(viz.steps("u", timeout=0)) == [4]
    assert offered(ana.steps("u", timeout=0)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("how", ["drop", "declared latest", "latest in the call"])
def test_all_ranks_of_a_task_skip_the_same_steps(workflow, how):
    options = {"drop": how == "drop", "latest": how == "declared latest"}
    run = workflow(TWO_READING_RANKS, stream(queue=1, **options))
    sim, ranks = run.start("sim"), run.start("ana")
    fast, slow = (rank.steps("u", how == "latest in the call", timeout=0) for rank in ranks)
    put_steps(sim, [0])
    assert next(fast) == 0
    for first in 1, 4, 7:
        put_steps(sim, range(first, first + 3))
        assert next(fast) == first + 2
    run.end("sim")
    assert [(step, ranks[1].get("u", step)[0]) for step in slow] == [(n, n) for n in (0, 3, 6, 9)]
    assert list(fast) == []


def test_a_latest_reader_holds_nobody_back_and_little_memory(workflow):
    run = workflow(PAIR, stream(latest=True, queue=2))
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, range(50))
    assert run.held("u") <= 2
    run.end("sim")
    assert list(ana.steps("u")) == [49]


def test_the_step_that_latest_names_is_there_for_the_get(workflow):
    run = workflow(PAIR, stream(latest=True, queue=1))
    sim, ana = run.start("sim"), run.start("ana")
    assert ana.latest("u") is None
    put_steps(sim, range(3))
    assert ana.latest("u") == 2
    put_steps(sim, range(3, 9))
    assert_same(ana.get("u", 2), value(2))


def test_keep_all_keeps_released_steps_until_they_are_deleted(workflow):
    run = workflow(PAIR, stream(keep_all=True))
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, range(3))
    run.end("sim")
    assert list(ana.steps("u")) == list(ana.steps("u")) == [0, 1, 2]
    run.end("ana")
    assert_same(run.outsider().get("u", 0), value(0))
    run.outsider().delete("u", 0)
    assert run.held("u") == 2


def test_with_no_reader_a_declared_variable_keeps_its_queue_and_another_all(workflow):
    run = workflow(["sim"], VariablePlan("u", [WriterPlan("sim")], queue=3))
    sim, notebook = run.start("sim"), run.outsider()
    put_steps(sim, range(10))
    put_steps(sim, range(10), "undeclared")
    run.end("sim")
    assert list(notebook.steps("u")) == [7, 8, 9]
    assert list(notebook.steps("undeclared")) == list(range(10))


def test_steps_that_pile_up_earn_one_warning_with_the_remedies(workflow):
    run = workflow(PAIR, stream(), stream("v"))
    sim, ana = run.start("sim"), run.start("ana")
    tidy = ana.steps("v")
    for step in range(40):
        put_steps(sim, [step])
        put_steps(sim, [step], "v")
        ana.get("u", step)
        ana.get("v", next(tidy))
    (warning,) = run.status()["warnings"]
    assert all(word in warning for word in ["'u'", "'ana'", "`steps`", "`window`", "`ranks`"])


def test_a_full_queue_lets_a_step_through_to_a_reader_that_waits_for_the_writer(workflow):
    run = workflow(PAIR, stream(queue=1), stream("mesh"))
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, [0])
    held = sim.put_async("u", value(1), 1)
    run.waiting("sim")
    mesh = ana.get_async("mesh")
    held.result()
    put_steps(sim, range(2, 6))
    put_steps(sim, [0], "mesh")
    mesh.result()
    assert is_held_back(sim, 6)


def test_a_full_queue_lets_a_step_through_along_a_chain_of_waits(workflow):
    variables = stream(queue=1), stream("a", "sim", "mid"), stream("b", "mid", "ana")
    run = workflow([*PAIR, "mid"], *variables)
    sim = run.start("sim")
    put_steps(sim, [0])
    ana = run.run("ana", lambda stage: stage.get("b"))
    run.waiting("ana")
    assert is_held_back(sim, 1)
    run.run("mid", lambda stage: stage.put("b", stage.get("a")))
    run.waiting("mid")
    put_steps(sim, [1, 2, 3])
    put_steps(sim, [0], "a")
    assert_same(ana.result(), value(0))


def test_a_task_that_reads_its_own_variable_does_not_hold_itself_back(workflow):
    run = workflow(["sim"], stream(reader="sim", queue=1))
    sim = run.start("sim")
    put_steps(sim, range(5))
    assert offered(sim.steps("u", timeout=0)) == [0, 1, 2, 3, 4]


def test_a_get_that_times_out_skips_nothing_for_a_latest_reader(workflow):
    run = workflow(PAIR, stream(latest=True))
    sim, ana = run.start("sim"), run.start("ana")
    with pytest.raises(hs.StageTimeout):
        ana.get("u", 1000, timeout=0)
    put_steps(sim, [0, 1])
    assert ana.latest("u") == 1
