"""Which steps a reader is given, and how it learns that one will never come."""

import numpy as np
import pytest
from stage.arrays import assert_same, ramp
from stage.harness import until_waits
from stage.plans import offered, put_half, put_steps, stream, value

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

PAIR = ["sim", "ana"]
TWO_WRITING_RANKS = [TaskPlan("sim", 2), "ana"]


def test_steps_come_in_order_with_their_gaps_until_the_writer_ends(workflow):
    run = workflow(PAIR, stream())
    sim = run.start("sim")
    ana = run.run("ana", lambda stage: [(n, stage.get("u", n)[0]) for n in stage.steps("u")])
    for step in 3, 4, 10, 2**40:
        run.waiting("ana")
        put_steps(sim, [step])
    run.end("sim")
    assert ana.result() == [(step, step) for step in (3, 4, 10, 2**40)]


def test_a_step_is_offered_when_its_blocks_cover_it(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    (first, second), ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u", timeout=0)
    put_half(first, 0, 0)
    put_half(first, 0, 0)
    assert offered(steps) == [] and ana.latest("u") is None
    assert_same(ana.get("u", box=np.s_[:2], timeout=0), value(0, 2))
    put_half(second, 0, 1)
    assert offered(steps) == [0]


def test_a_complete_step_waits_for_an_earlier_one_that_may_yet_come(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    (first, second), ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u", timeout=0)
    put_steps(first, [0])
    put_steps(second, [1, 3])
    assert offered(steps) == [0, 1]
    put_steps(first, [2])
    assert offered(steps) == [2, 3]


@pytest.mark.parametrize("shape", [(2, 3), None])
def test_three_of_four_ranks_put_empty_blocks(workflow, shape):
    run = workflow([TaskPlan("sim", 4), "ana"], stream())
    ranks, ana, array = run.start("sim"), run.start("ana"), ramp(2, 3).astype("i2")
    for rank, rows in zip(ranks, np.s_[0:0, 0:2, 2:2, 2:2], strict=True):
        rank.put("u", array[rows], box=(rows, slice(0, 3)), shape=shape)
    run.end("sim")
    steps = ana.steps("u")
    assert next(steps) == 0
    assert_same(ana.get("u"), array)
    assert_same(ana.get("u", box=np.s_[2:2]), array[2:2])


def test_ranks_that_never_put_do_not_keep_steps_from_the_reader(workflow):
    run = workflow(TWO_WRITING_RANKS, stream(queue=2))
    ana = run.start("ana")
    sim = run.run("sim", lambda stage: [stage.put("u", value(n), n) for n in range(10, 90, 10)])
    steps = ana.steps("u")
    assert [next(steps) for _ in range(4)] == [10, 20, 30, 40]
    run.end("sim", 1)
    assert [next(steps) for _ in range(4)] == [50, 60, 70, 80]
    sim.result()


def test_a_task_that_has_put_nothing_is_waited_for_with_no_clock(workflow):
    plan = VariablePlan("u", [WriterPlan("slow"), WriterPlan("quick")], [ReaderPlan("ana")])
    run = workflow(["slow", "quick", "ana"], plan)
    slow, quick, ana = map(run.start, ["slow", "quick", "ana"])
    put_steps(quick, [1, 3])
    steps = ana.steps("u", timeout=2.5)  # Longer than a silent rank is waited for.
    with pytest.raises(hs.StageTimeout):
        next(steps)
    put_steps(slow, [0, 2])
    assert [next(steps) for _ in range(4)] == [0, 1, 2, 3]


def test_steps_of_several_names_are_those_complete_in_all(workflow):
    run = workflow([*PAIR, "other"], stream(queue=20), stream("v", "other", queue=20))
    sim, ana, other = map(run.start, [*PAIR, "other"])
    put_steps(sim, range(0, 14, 2))
    put_steps(other, range(0, 10, 3), "v")
    steps = ana.steps(["u", "v"], timeout=0)
    assert offered(steps) == [0, 6]
    put_steps(other, [12], "v")
    run.end("other")
    assert list(steps) == [12]


@pytest.mark.deployments("lone", "group")
@pytest.mark.parametrize("keep_all", [False, True])
def test_steps_raises_for_a_hole_in_every_rank_and_can_go_on(workflow, keep_all):
    run = workflow(["sim", TaskPlan("ana", 2)], stream(keep_all=keep_all))
    sim, ranks = run.start("sim"), run.start("ana")
    sim.put("u", np.ones(99), 0, box=np.s_[:99], shape=100)
    put_steps(sim, [1])
    put_half(sim, 2, 1)
    run.end("sim")
    for steps in (rank.steps("u") for rank in ranks):
        with pytest.raises(hs.MissingData, match=r"hole at \[99:100\], and step 0 of 'u'"):
            next(steps)
        assert next(steps) == 1
        with pytest.raises(hs.MissingData, match=r"hole at \[0:2\], and step 2 of 'u'"):
            next(steps)
        assert list(steps) == []
    assert run.missed("u") == {"holes": 2}


@pytest.mark.parametrize("closing", ["moves on", "finishes", "ends"])
def test_a_get_across_a_hole_names_it_when_the_step_closes(workflow, closing):
    run = workflow(TWO_WRITING_RANKS, stream())
    (first, second), ana = run.start("sim"), run.start("ana")
    first.put("u", ramp(2, 6), box=np.s_[:2], shape=(4, 6))
    second.put("u", ramp(2, 4), box=np.s_[2:, :4], shape=(4, 6))
    first.finish("u")
    future = ana.get_async("u", box=np.s_[1:])
    run.waiting("ana")
    if closing == "moves on":
        put_steps(second, [1])
    else:
        second.finish("u") if closing == "finishes" else run.end("sim", 1)
    with pytest.raises(hs.MissingData, match=r"'u' step 0 box \[1:\].*hole at \[2:4, 4:6\]"):
        future.result()
    assert_same(ana.get("u", box=np.s_[:2]), ramp(2, 6))


def test_a_get_of_a_step_that_was_left_out_raises_at_once(workflow):
    run = workflow(PAIR, stream())
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, [0, 2])
    with pytest.raises(hs.MissingData, match=r"'u' step 1.*never put"):
        ana.get("u", 1)
    beyond = ana.get_async("u", 3)
    run.waiting("ana")
    run.end("sim")
    with pytest.raises(hs.MissingData, match="ended"):
        beyond.result()


def test_a_writer_that_ends_with_nothing_put_ends_the_steps(workflow):
    run = workflow(PAIR, stream())
    run.end("sim")
    assert list(run.start("ana").steps("u")) == []


def test_a_stream_ends_with_the_last_of_its_writing_tasks(workflow):
    writers = [WriterPlan("a"), WriterPlan("b", [1])]
    run = workflow(["a", TaskPlan("b", 2), "ana"], VariablePlan("u", writers, [ReaderPlan("ana")]))
    a, (_, b), ana = map(run.start, ["a", "b", "ana"])
    put_half(a, 0, 0)
    run.end("a")
    steps = ana.steps("u", timeout=0)
    with pytest.raises(hs.StageTimeout):
        next(steps)
    put_half(b, 0, 1)
    b.finish("u")
    assert list(steps) == [0]


def test_a_step_without_a_shape_is_complete_when_it_is_closed(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    (first, second), ana = run.start("sim"), run.start("ana")
    array = ramp(5, 3)
    first.put("u", array[:2], box=np.s_[0:2, 0:3])
    whole = ana.get_async("u")
    with second.reserve("u", dtype="f8", box=np.s_[2:5, 0:3]) as block:
        block[...] = array[2:]
    assert_same(ana.get("u", box=np.s_[1:4, :2], timeout=0), array[1:4, :2])
    first.finish("u")
    for box in np.s_[...], np.s_[-1, :3], np.s_[3:9, :3]:
        with pytest.raises(hs.StageTimeout):
            ana.get("u", box=box, timeout=0)
    assert ana.latest("u") is None
    put_steps(second, [1])
    assert_same(whole.result(), array)
    assert_same(ana.get("u", box=np.s_[3:9, :3]), array[3:])
    assert (ana.info("u").shape, next(ana.steps("u"))) == ((5, 3), 0)


def test_a_step_without_a_shape_is_not_cut_short_by_a_failure(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    (first, _), ana = run.start("sim"), run.start("ana")
    first.put("u", [1.0], box=np.s_[0:1])
    run.end("sim", 1, "was killed")
    run.end("sim", 0)
    with pytest.raises(hs.PeerFailed):
        ana.get("u")
    with pytest.raises(hs.PeerFailed):
        next(ana.steps("u"))


def test_what_a_failed_writer_has_put_stays_readable_and_the_rest_names_it(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    writers, ana = run.start("sim"), run.start("ana")
    for step in range(3):
        for half, writer in enumerate(writers):
            put_half(writer, step, half)
    put_half(writers[0], 3, 0)
    waiting = ana.get_async("u", 3)
    run.waiting("ana")
    run.end("sim", 1, "exited with status 3")
    run.end("sim", 0, "was stopped")
    named = "task 'sim' rank 1 exited with status 3"
    with pytest.raises(hs.PeerFailed, match=named):
        waiting.result()
    seen = []
    with pytest.raises(hs.PeerFailed, match=named):
        for step in ana.steps("u"):
            seen.append(ana.get("u", step)[3])
    assert seen == [0, 1, 2]
    with pytest.raises(hs.PeerFailed, match=named):
        ana.get("u", 4)


def test_a_task_may_close_its_stage_and_open_another(workflow):
    run = workflow(PAIR, stream())
    steps = run.start("ana").steps("u", timeout=0)
    for step in range(2):
        with run.join("sim") as sim:
            put_steps(sim, [step])
        assert offered(steps) == [step]


def test_a_put_that_contradicts_the_workflow_is_refused(workflow):
    run = workflow(PAIR, stream())
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, [5])
    with pytest.raises(ValueError, match="increasing order"):
        put_steps(sim, [4])
    for stranger in ana, run.outsider():
        with pytest.raises(hs.WorkflowError, match="`writes`"):
            put_steps(stranger, [6])
    sim.finish("u")
    with pytest.raises(ValueError, match="finished"):
        put_steps(sim, [6])
    assert list(ana.steps("u")) == [5]


def test_only_the_running_ranks_of_the_workflow_connect_as_tasks(workflow, connect):
    run = workflow(PAIR, stream())
    sim = run.start("sim")
    run.end("sim")
    for identity in ("typo", 0, 1), ("ana", 1, 1), ("ana", 0, 2), ("sim", 0, 1):
        with pytest.raises(hs.WorkflowError, match=identity[0]):
            connect(run.service, *identity)
    with pytest.raises(hs.WorkflowError, match="has ended"):
        put_steps(sim, [0])


def test_info_in_a_task_waits_for_the_first_block(workflow):
    run = workflow(PAIR, stream())
    ana = run.run("ana", lambda stage: stage.info("u").shape)
    run.waiting("ana")
    put_half(run.start("sim"), 0, 0)
    assert ana.result() == (4,)


@pytest.mark.parametrize("ending", ["close", "finish"])
def test_outside_a_workflow_steps_end_when_the_writer_does(service, connect, ending):
    writer, reader = connect(service), connect(service)
    steps = reader.steps("u", timeout=0)
    assert offered(steps) == []
    put_steps(writer, [0, 1, 5])
    assert offered(steps) == [0, 1, 5]
    with pytest.raises(hs.StageTimeout):
        next(steps)
    writer.close() if ending == "close" else writer.finish("u")
    assert list(steps) == []
    assert list(reader.steps("u")) == [0, 1, 5]
    assert list(reader.steps("u", latest=True)) == [5]


def test_outside_a_workflow_steps_come_in_any_order_and_stay(stage):
    put_steps(stage, [9, 2, 4, 0, 7, 1])
    stage.release("u", 9)
    stage.finish("u")
    assert [stage.get("u", step)[0] for step in stage.steps("u")] == [0, 1, 2, 4, 7, 9]


def test_outside_a_workflow_a_get_waits_for_a_later_writer_until_finish(service, connect, control):
    reader = connect(service)
    future = reader.get_async("u")
    for half in range(2):
        until_waits(control(service))
        with connect(service) as writer:
            put_half(writer, 0, half)
    assert_same(future.result(), value(0))
    put_half(reader, 1, 0)
    reader.finish("u")
    with pytest.raises(hs.MissingData, match=r"hole at \[2:4\]"):
        reader.get("u", 1)


def test_a_lone_process_does_not_wait_for_its_own_next_step(service, connect, fork):
    def program():
        stage = connect(service)
        put_steps(stage, range(3))
        return list(stage.steps("u"))

    assert fork(program).result() == [0, 1, 2]


@pytest.mark.parametrize("shape", [None, 2])
def test_a_rank_that_fails_is_blamed_for_an_earlier_step_that_it_had_open(workflow, shape):
    run = workflow(TWO_WRITING_RANKS, stream())
    (first, second), ana = run.start("sim"), run.start("ana")
    for step in range(2):
        first.put("u", [1.0], step, box=np.s_[0:1], shape=shape)
    where = {"box": np.s_[1:2], "shape": shape}
    with pytest.raises(hs.HetstageError), second.reserve("u", 0, dtype="f8", **where):
        second.put("u", [1.0], 1, **where)
        run.end("sim", 1, "was killed")
    with pytest.raises(hs.PeerFailed, match="rank 1 was killed"):
        ana.get("u", 0)


@pytest.mark.parametrize("name", ["u", "undeclared"])
def test_a_rank_whose_first_step_comes_too_late_for_the_reader_is_told(workflow, name):
    run = workflow(TWO_WRITING_RANKS, stream())
    (late, early), ana = run.start("sim"), run.start("ana")
    put_steps(early, [1], name)
    assert next(ana.steps(name)) == 1
    with pytest.raises(hs.WorkflowError, match="had put nothing"):
        put_steps(late, [0], name)


def test_a_variable_that_is_put_again_from_the_start_has_open_steps_again(service, connect):
    writer, reader = connect(service), connect(service)
    put_steps(writer, range(6))
    writer.delete("u")
    writer.put("u", [0.0, 1.0], box=np.s_[0:2])
    assert reader.latest("u") is None
    writer.put("u", [2.0], box=np.s_[2:3])
    writer.finish("u")
    assert_same(reader.get("u"), ramp(3))


def test_a_step_without_a_shape_or_elements_keeps_the_extents_of_its_block(stage):
    stage.put("u", np.zeros((0, 3)), box=np.s_[0:0, 0:3])
    stage.finish("u")
    assert stage.get("u").shape == (0, 3)


def test_a_forgotten_read_and_a_misspelt_name_are_warned_of(workflow):
    run = workflow(
        ["sim", "ana"],
        VariablePlan("u", [WriterPlan("sim")]),
        VariablePlan("v", [WriterPlan("sim")], [ReaderPlan("ana")]),
    )
    writer, reader = run.start("sim"), run.start("ana")
    writer.put("u", 1)
    writer.put("V", 1)
    run.end("sim")
    assert (list(reader.steps("u")), list(reader.steps("v"))) == ([0], [])
    forgotten, misspelt = run.status()["warnings"]
    assert "'ana' reads 'u' without naming it in `reads`" in forgotten
    assert "steps of 'v' and got none" in misspelt


def test_a_steady_loop_gets_what_it_asks_for_when_that_changes(workflow):
    run = workflow(PAIR, VariablePlan("u", [WriterPlan("sim")], [ReaderPlan("ana", queue=99)]))
    writer, reader = run.start("sim"), run.start("ana")
    for step in range(60):
        writer.put("u", ramp(4, 5, start=step), step)
    for step in reader.steps("u"):
        if step == 25:
            reader.release("u", step)
            with pytest.raises(hs.MissingData, match="already released"):
                reader.get("u", step, box=1)
        elif step == 58:  # The next is complete, but may still change.
            reader.get("u", step, box=1)
            writer.put("u", np.zeros((4, 5)), 59)
        elif step == 59:
            assert not reader.get("u", step, box=1).any()
            break
        else:
            box = np.s_[::2] if step == 38 else 1
            assert_same(reader.get("u", step, box=box), ramp(4, 5, start=step)[box])
