"""One reader that takes the steps of many writers as they come."""

import numpy as np
import pytest
from stage.harness import until
from stage.plans import is_held_back, offered, put_half, put_steps, restart, stream, value

import hetstage as hs
from hetstage.service.control import ReaderPlan, TaskPlan, VariablePlan, WriterPlan

SIMS = ["sim0", "sim1", "sim2"]


def ensemble(workflow, reader="ana", names="u", **options):
    plans = [stream(f"{name}{n}", sim, **options) for n, sim in enumerate(SIMS) for name in names]
    return workflow([*SIMS, reader], *plans)


def test_ready_variables_take_turns_and_a_silent_one_holds_up_none(workflow):
    run = ensemble(workflow)
    first, second, ana = run.start("sim0"), run.start("sim1"), run.start("ana")
    put_steps(first, range(4), "u0")
    put_steps(second, [0, 5], "u1")
    arrivals = ana.arrivals("u*", timeout=0)
    turns = [("u0", 0), ("u1", 0), ("u0", 1), ("u1", 5), ("u0", 2), ("u0", 3)]
    assert offered(arrivals) == turns
    assert run.held("u0") == run.held("u1") == 0
    put_steps(run.start("sim2"), [7], "u2")
    for sim in SIMS:
        run.end(sim)
    assert list(arrivals) == [("u2", 7)] and list(arrivals) == []
    with pytest.raises(hs.WorkflowError, match="an earlier loop of this rank has read"):
        next(ana.arrivals("u*"))


def test_a_batch_has_one_step_of_each_and_holds_them_until_the_next(workflow):
    run = ensemble(workflow, queue=1)
    sims, ana = [run.start(sim) for sim in SIMS], run.start("ana")
    for number, sim in enumerate(sims):
        put_steps(sim, [0], f"u{number}")
    batches = ana.arrivals(["u0", "u1", "u2"], batch=2)
    assert next(batches) == [("u0", 0), ("u1", 0)]
    assert not is_held_back(sims[0], 1, "u0") and is_held_back(sims[2], 1, "u2")
    assert run.held("u0") == 2
    assert next(batches) == [("u2", 0), ("u0", 1)]
    assert [run.held(name) for name in ("u0", "u1", "u2")] == [1, 0, 1]


@pytest.mark.parametrize("length", [0, 3, 9000, 200_000])
def test_batches_come_with_their_data(workflow, length):
    run = ensemble(workflow, names="uv")
    for n, sim in enumerate(map(run.start, SIMS)):
        for step in range(2):
            sim.put(f"u{n}", np.full(length, 10 * n + step), step)
            sim.put(f"v{n}", -10 * n - step, step)
        run.end(SIMS[n])
    batches = list(run.start("ana").arrivals([("u*", "v*")], batch=3, with_data=True))
    assert list(map(len, batches)) == [3, 3]
    for names, step, (u, v) in batches[0] + batches[1]:
        assert v == -10 * int(names[1][1]) - step and np.array_equal(u, np.full(length, -v))


def test_a_batch_whose_get_fails_is_not_passed_over(workflow):
    run = ensemble(workflow)
    first, second, ana = run.start("sim0"), run.start("sim1"), run.start("ana")
    put_steps(first, [0, 1], "u0")
    assert next(ana.arrivals("u0", with_data=True))[:2] == ("u0", 0)
    with second.step(0) as step:
        step.put_block("u1", np.ones((1, 2)))
        step.put_block("u1", np.ones((1, 3)))
    batches = ana.arrivals("u*", batch=2, with_data=True)
    for _ in range(2):
        with pytest.raises(ValueError, match="make no one array"):
            next(batches)
    assert run.held("u1") == 1


def test_a_waiting_reader_is_woken_by_any_writer_and_by_their_ends(workflow):
    run = ensemble(workflow)
    ana = run.run("ana", lambda s: [(n, k, s.get(n, k)[0]) for n, k in s.arrivals("u*")])
    assert run.waiting("ana") == "waits for the next step of any of 'u0', 'u1', 'u2'"
    for number in 2, 0:
        put_steps(run.start(f"sim{number}"), [number], f"u{number}")
        run.end(f"sim{number}")
        until(lambda number=number: run.held(f"u{number}") == 0)
    run.end("sim1")  # It is never started.
    assert ana.result() == [("u2", 2, 2), ("u0", 0, 0)]
    assert run.status()["warnings"] == []


def test_names_that_belong_together_arrive_together(workflow):
    run = ensemble(workflow, names="xy")
    sim, ana = run.start("sim1"), run.start("ana")
    arrivals = ana.arrivals([("x*", "y*")], timeout=0)
    put_steps(sim, [0, 1, 2], "x1")
    assert offered(arrivals) == []
    put_steps(sim, [0, 2], "y1")
    assert offered(arrivals) == [(("x1", "y1"), 0), (("x1", "y1"), 2)]
    assert run.missed("x1") == {"unmatched": 1}


def test_a_hole_is_raised_once_and_costs_its_batch_nothing(workflow):
    run = ensemble(workflow)
    first, second, ana = run.start("sim0"), run.start("sim1"), run.start("ana")
    put_steps(first, [0], "u0")
    put_half(second, 0, 0, "u1")
    put_steps(second, [1], "u1")
    batches = ana.arrivals("u*", batch=3)
    with pytest.raises(hs.MissingData, match="step 0 of 'u1' has closed with it"):
        next(batches)
    assert next(batches) == [("u0", 0), ("u1", 1)]


def test_a_failed_writer_is_raised_when_nothing_else_is_ready_and_ever_after(workflow):
    run = ensemble(workflow)
    first, second, ana = run.start("sim0"), run.start("sim1"), run.start("ana")
    put_steps(first, [0], "u0")
    put_steps(second, [0, 1, 2], "u1")
    run.end("sim0", failure="exited with status 3")
    arrivals = ana.arrivals("u*")
    assert sorted(next(arrivals) for _ in range(4)) == [("u0", 0), ("u1", 0), ("u1", 1), ("u1", 2)]
    for sim in SIMS:
        run.end(sim)
        with pytest.raises(hs.PeerFailed, match=r"arrivals of 'u\*': 'u0' has no more.*status 3"):
            next(arrivals)


def test_a_new_loop_or_a_restart_goes_on_at_what_was_held(workflow):
    run = ensemble(workflow, TaskPlan("ana", restarts=True))
    first, second, ana = run.start("sim0"), run.start("sim1"), run.start("ana")
    put_steps(first, [0], "u0")
    put_steps(second, [0, 1], "u1")
    run.end("sim0")
    arrivals = ana.arrivals("u*")
    assert [next(arrivals) for _ in range(3)] == [("u0", 0), ("u1", 0), ("u1", 1)]
    assert next(ana.arrivals("u*")) == ("u1", 1)
    assert offered(restart(run, "ana", ana).arrivals("u*", timeout=0)) == [("u1", 1)]


def test_a_loop_that_the_server_has_forgotten_goes_on(stage):
    for name in "u0", "u1":
        put_steps(stage, [0, 1], name)
    loops = [stage.arrivals("u*", batch=2) for _ in range(40)]
    for step in 0, 1:
        assert all(next(loop) == [("u0", step), ("u1", step)] for loop in loops)


def test_outside_a_workflow_a_pattern_takes_in_variables_that_come_later(service, connect):
    reader, early, late = (connect(service) for _ in range(3))
    put_steps(early, [0], "u0")
    arrivals = reader.arrivals("u*")
    assert next(arrivals) == ("u0", 0)
    put_steps(late, [3], "u1")
    early.close()
    late.close()
    assert list(arrivals) == [("u1", 3)]


def test_a_variable_that_the_reader_writes_itself_does_not_end_early(workflow):
    def feed_back(stage):
        found = []
        for name, step in stage.arrivals(["own", "u"]):
            found.append((name, step))
            if name == "u":
                stage.put("own", step, step)
        return found

    run = workflow(["sim", "ana"], stream(), stream("own", "ana"))
    ana = run.run("ana", feed_back)
    run.waiting("ana")
    put_steps(run.start("sim"), [0, 1])
    run.end("sim")
    assert sorted(ana.result()) == [("own", 0), ("own", 1), ("u", 0), ("u", 1)]


def test_it_is_a_deadlock_only_when_every_writer_waits_for_the_reader(workflow):
    replies = VariablePlan("reply", [WriterPlan("ana")], [ReaderPlan(sim) for sim in SIMS])
    run = workflow([*SIMS, "ana"], *(stream(f"u{n}", sim) for n, sim in enumerate(SIMS)), replies)
    run.run("ana", lambda stage: list(stage.arrivals("u*")))
    run.waiting("ana")
    run.control.task_started("sim0")
    for sim in reversed(SIMS):
        assert run.status()["deadlock"] == []
        run.run(sim, lambda stage: stage.get("reply"))
        run.waiting(sim)
    assert len(run.status()["deadlock"]) == 4


@pytest.mark.deployments("lone")
def test_it_takes_over_streams_that_have_routes(workflow):
    run = ensemble(workflow)
    sim, ana = run.start("sim0"), run.start("ana")
    steps = ana.steps("u0")
    for step in range(100):
        sim.put("u0", value(step), step)
        assert next(steps) == step
    arrivals = ana.arrivals("u*", timeout=0)
    assert next(arrivals) == ("u0", 99)
    for step in range(100, 400):
        sim.put("u0", value(step), step)
        assert next(arrivals) == ("u0", step) and ana.get("u0", step)[0] == step
    assert run.missed("u0") == {}


@pytest.mark.parametrize(
    ("names", "options", "error", "complaint"),
    [
        ([], {}, ValueError, "at least one name"),
        ("v*", {}, hs.MissingData, "match none of the variables in the `reads` of task 'ana'"),
        ("**", {}, ValueError, r"one `\*` in each"),
        ([("u0", "u1"), "u1"], {"collective": False}, ValueError, "'u1' is followed twice"),
        ("u*", {"batch": 0}, ValueError, "batch is 0"),
        ("u*", {}, ValueError, "different orders. Pass collective=True"),
        ("u*", {"collective": True}, ValueError, "needs comm="),
    ],
)
def test_what_is_unclear_is_refused(workflow, names, options, error, complaint):
    ana = ensemble(workflow, TaskPlan("ana", 2)).start("ana")[0]
    with pytest.raises(error, match=complaint):
        next(ana.arrivals(names, **options))


def test_the_last_complete_steps_stay_for_a_restarted_writer(workflow):
    state = VariablePlan("u", [WriterPlan("sim")], [ReaderPlan("ana", every=2)], keep_last=2)
    run = workflow([TaskPlan("sim", restarts=True), "ana"], state)
    sim, ana = run.start("sim"), run.start("ana")
    steps = ana.steps("u", timeout=0)
    put_steps(sim, range(6))
    put_half(sim, 6, 0)
    assert offered(steps) == [0, 2, 4]
    assert ana.variable("u").steps == [4, 5] and ana.get("u", 4)[0] == 4
    sim = restart(run, "sim", sim)
    assert sim.latest("u") == 5
    np.testing.assert_array_equal(sim.get("u", 5), value(5))
    put_steps(sim, [6, 7, 8])
    assert offered(steps) == [6, 8] and run.missed("u") == {}
    with pytest.raises(hs.MissingData, match="already released"):
        ana.get("u", 6)


def test_kept_steps_that_fill_the_memory_fail_a_put_and_do_not_hang_it(workflow):
    state = VariablePlan("u", [WriterPlan("sim")], [ReaderPlan("ana")], keep_last=8)
    run = workflow(["sim", "ana"], state, memory="4MiB")
    sim = run.start("sim")
    run.run("ana", lambda stage: list(stage.steps("u")))
    with pytest.raises(hs.StagingFull):
        for step in range(8):
            sim.put("u", np.zeros(1 << 17), step)
