"""What readers see of the puts in a `stage.step` block, and when."""

from contextlib import suppress

import numpy as np
import pytest
from stage.arrays import assert_same, ramp
from stage.harness import MIB, abort, die, until_stats
from stage.plans import offered, put_steps, restart, stream, value

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

PAIR = ["sim", "ana"]
TWO_WRITING_RANKS = [TaskPlan("sim", 2), "ana"]
EVERYWHERE = pytest.mark.deployments("lone", "group", "relay")


def write(stage, number, name="u", **options):
    with stage.step(number, **options) as step:
        step.put(name, value(number))


def test_the_puts_of_a_block_appear_together_at_its_exit(shared):
    array = ramp(300, 200)
    waiting = [shared.get_async("u", 3), shared.get_async("u", 3, box=np.s_[:20])]
    with shared.step(3) as step:
        step.put("u", np.zeros((300, 200)), attrs={"level": 0, "t": 1})
        step.put("u", array[10:200], box=np.s_[10:200], shape=array.shape, attrs={"level": 1})
        step.put("dt", 0.5)
        assert shared.variables() == [] and shared.latest("dt") is None
    array[:10] = array[200:] = 0
    assert_same(waiting[0].result(), array)
    assert_same(waiting[1].result(), array[:20])
    assert shared.latest(["u", "dt"]) == 3 and shared.info("u", 3).attrs == {"level": 1, "t": 1}


@EVERYWHERE
@pytest.mark.parametrize("ending", ["an exception", "death"])
def test_a_block_that_is_cut_short_leaves_nothing(service, connect, fork, ending):
    stage = connect(service)
    stage.put("u", value(1, MIB), attrs={"good": True})

    def program():
        with suppress(KeyError), connect(service).step(0) as step:
            step.put("u", value(2, MIB), attrs={"good": False})
            step.put("v", value(2))
            die() if ending == "death" else {}["key"]

    fork(program).join()
    until_stats(stage, resident_bytes=8 * MIB)
    assert_same(stage.get("u"), value(1, MIB))
    assert stage.variables() == ["u"] and stage.info("u").attrs == {"good": True}


@EVERYWHERE
def test_a_step_is_offered_when_every_rank_has_closed_it(workflow):
    run = workflow(TWO_WRITING_RANKS, stream(), stream("dt"))
    (first, second), ana = run.start("sim"), run.start("ana")
    steps, whole = ana.steps(["u", "dt"], timeout=0), ana.get_async("u", 10)
    with first.step(10) as step:
        step.put("u", np.zeros(40))
        step.put("dt", 0.5)
    assert offered(steps) == [] and not whole.done()
    with second.step(10) as step:
        step.put("u", np.ones(2), box=np.s_[1:3], shape=40)
    assert offered(steps) == [10] and whole.result()[:4].tolist() == [0, 1, 1, 0]
    with first.step(20) as step:
        step.put("u", value(20))
        step.put("dt", 0.5)
    with second.step(20):
        assert offered(steps) == []
    assert offered(steps) == [20]
    assert ana.stats()["resident_bytes"] == 0


def test_a_block_closes_only_the_names_that_it_is_given(workflow):
    some = VariablePlan("dt", [WriterPlan("sim", [0])], [ReaderPlan("ana")])
    run = workflow(TWO_WRITING_RANKS, stream(), stream("v"), some, stream("x", "ana", "sim"))
    for rank in run.start("sim"):
        write(rank, 5, names=["u", "dt"])
        put_steps(rank, [0], "v")
        write(rank, 6)
        with pytest.raises(ValueError, match=r"`stage.step` has closed step 6.*`names`"):
            put_steps(rank, [1], "v")
        with pytest.raises(hs.WorkflowError, match=r"writer of 'x'.*`writes`"):
            write(rank, 7, names=["u", "x"])
    ana = run.start("ana")
    assert offered(ana.steps("u", timeout=0)) == [5, 6]
    with pytest.raises(hs.MissingData, match="never put"):
        ana.get("dt", 5)


def test_a_rank_that_never_enters_the_blocks_is_named_when_steps_pile_up(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    first, _ = run.start("sim")
    run.run("ana", lambda stage: list(stage.steps("u")))
    for number in range(13):
        write(first, number)
    (warning,) = run.status()["warnings"]
    assert all(word in warning for word in ["step 0", "'sim' rank 1", "`stage.step`", "`ranks`"])


def test_an_exit_with_status_0_is_a_clean_one(stage):
    for status in 0, 1:
        with pytest.raises(SystemExit), stage.step(status) as step:
            step.put("u", status)
            raise SystemExit(status)
    assert stage.variable("u").steps == [0]


def test_a_generator_that_is_left_inside_a_block_fails_its_stage(service, connect):
    def simulate(stage):
        with stage.step(0) as step:
            step.put("u", 0)
            yield

    stage = connect(service)
    next(simulate(stage))
    with pytest.raises(ValueError, match=r"step 0 has been taken back.*generator"):
        stage.close()
    with pytest.raises(hs.PeerFailed, match="abandoned step 0"):
        next(connect(service).steps("u"))


def test_a_block_that_has_failed_can_be_written_again(workflow):
    run = workflow(PAIR, stream(queue=1))
    sim, ana = run.start("sim"), run.start("ana")
    write(sim, 0)
    with pytest.raises(hs.StageTimeout), sim.step(1) as step:
        step.put("u", value(1), timeout=0)
    steps = ana.steps("u", timeout=0)
    assert offered(steps) == [0]
    write(sim, 1)
    assert offered(steps) == [1]


def test_a_block_with_an_open_reservation_fails_as_a_whole(stage):
    with pytest.raises(ValueError, match="still open"), stage.step(0) as step:
        step.put("u", 1)
        reservation = step.reserve("v", dtype="f8", shape=4)
        reservation.__enter__()
    with suppress(hs.HetstageError, ValueError):
        reservation.__exit__(None, None, None)
    assert stage.variables() == []


def test_a_hole_is_named_as_soon_as_the_last_rank_closes(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    for rank, box in zip(run.start("sim"), np.s_[0:2, 3:4], strict=True):
        with rank.step(0) as step:
            step.put("u", value(0)[box], box=box, shape=4)
    with pytest.raises(hs.MissingData, match=r"hole at \[2:3\]"):
        next(run.start("ana").steps("u"))


def test_a_step_without_a_shape_is_complete_at_the_last_exit(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    for number, rank in enumerate(run.start("sim")):
        with rank.step(0) as step:
            step.put("u", [number], box=np.s_[number : number + 1])
    assert run.start("ana").get("u", timeout=0).tolist() == [0, 1]


def test_a_covered_step_that_a_failed_rank_never_closed_is_not_given(workflow):
    run = workflow(TWO_WRITING_RANKS, stream())
    (first, _), ana = run.start("sim"), run.start("ana")
    write(first, 0)
    run.end("sim", 1, "was killed")
    run.end("sim", 0)
    for call in lambda: ana.get("u"), lambda: next(ana.steps("u")):
        with pytest.raises(hs.PeerFailed, match="rank 1 was killed"):
            call()


@EVERYWHERE
def test_a_restart_writes_again_the_steps_that_were_not_closed(workflow):
    run = workflow([TaskPlan("sim", 2, restarts=True), "ana"], stream())
    ranks, ana = run.start("sim"), run.start("ana")
    for attempt, counts in enumerate([(3, 1), (3, 3)]):
        ranks = restart(run, "sim", ranks) if attempt else ranks
        for half, rank in enumerate(ranks):
            for number in range(counts[half]):
                with rank.step(number) as step:
                    step.put("u", [attempt], box=np.s_[half : half + 1], shape=2)
    steps = ana.steps("u", timeout=0)
    assert [ana.get("u", next(steps)).tolist() for _ in range(3)] == [[0, 0], [1, 1], [1, 1]]


def test_a_block_may_be_larger_than_memory(serve, connect, tmp_path):
    stage = connect(serve(memory=2 * MIB, spill=tmp_path))
    with stage.step(0) as step:
        for name in "abcde":
            step.put(name, value(ord(name), MIB // 8))
    for name in "abcde":
        assert_same(stage.get(name), value(ord(name), MIB // 8))


@EVERYWHERE
def test_a_get_never_sees_half_of_a_block_that_overwrites(service, connect, fork):
    def put(stage, count):
        with stage.step(0) as step:
            for half in np.s_[:5000, 5000:]:
                step.put("u", np.full(5000, count), box=half, shape=10_000)

    def program():
        with connect(service) as writer:
            for count in range(1, 101):
                put(writer, count)

    with connect(service) as first:
        put(first, 0)
    writer, reader, seen = fork(program), connect(service), 0
    while seen < 100:
        (seen,) = set(reader.get("u")[::1000])
    writer.result()
    abort(reader)
