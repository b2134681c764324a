"""Asynchronous calls: many at once, their failures, and what waits for them."""

import ctypes
import os
import subprocess
import sys
import threading
from concurrent.futures import CancelledError, Future, wait
from pathlib import Path

import numpy as np
import pytest
from stage.arrays import assert_same, fresh_name, ramp
from stage.harness import MIB, PATIENCE, until, until_waits
from stage.plans import put_steps, stream, value

import hetstage as hs
from hetstage.service.control import TaskPlan


def test_many_gets_may_wait_for_puts_of_the_same_stage(shared):
    name, outs = fresh_name(), np.zeros((100, 3000))
    gets = [shared.get_async(name, step, out=outs[step]) for step in range(100)]
    puts = [shared.put_async(name, value(step, 3000), step) for step in reversed(range(100))]
    assert all(isinstance(future, Future) for future in gets + puts)
    wait(gets + puts)
    assert [future.result() for future in puts] == [None] * 100
    assert_same(outs, [value(step, 3000) for step in range(100)])


def test_async_calls_refuse_bad_arguments_at_once_and_keep_other_errors(shared):
    with pytest.raises(ValueError, match="step"):
        shared.put_async("u", 1, -1)
    with pytest.raises(ValueError, match="layout"):
        shared.get_async("u", layout=(0, 0))
    shared.put(name := fresh_name(), ramp(3))
    assert isinstance(shared.get_async(name, box=5).exception(), IndexError)
    assert isinstance(shared.put_async(name, ramp(4)).exception(), ValueError)


def test_close_waits_for_the_puts_that_are_under_way(workflow):
    run = workflow(["sim", "ana"], stream(queue=1))
    sim, ana = run.start("sim"), run.start("ana")
    for step in range(3):
        sim.put_async("u", value(step, 9000), step)
    closing = threading.Thread(target=sim.close)
    closing.start()
    for step in range(3):
        assert_same(ana.get("u", step), value(step, 9000))
    closing.join()


def test_a_program_may_exit_with_calls_under_way(service, stage):
    program = (
        "import sys, numpy as np, hetstage as hs; stage = hs.connect(sys.argv[1]);"
        "stage.get_async('never'); stage.put_async('u', np.arange(4e6))"
    )
    done = subprocess.run([sys.executable, "-c", program, service.address], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert_same(stage.get("u", timeout=0), np.arange(4e6))


def test_a_future_keeps_its_stage_open(service, stage):
    future = hs.connect(service.address).get_async("u")
    stage.put("u", 7)
    assert future.result() == 7


def thread_count():
    return len(list(Path("/proc/self/task").iterdir()))


@pytest.mark.deployments("lone", "tcp")
def test_ten_thousand_gets_wait_without_a_thread_each(service, stage):
    before = thread_count()
    gets = [stage.get_async("u", box=index) for index in range(10_000)]
    assert thread_count() - before <= 4
    stage.put("u", np.arange(10_000))
    assert [get.result() for get in gets] == list(range(10_000))


def test_puts_wait_without_a_thread_each(workflow):
    run = workflow(["sim", "ana"], stream(queue=1))
    sim, ana = run.start("sim"), run.start("ana")
    before = thread_count()
    puts = [sim.put_async("u", value(step, 3000), step) for step in range(300)]
    until(lambda: thread_count() - before <= 4)
    for step in range(300):
        assert_same(ana.get("u", step), value(step, 3000))
    assert [put.result() for put in puts] == [None] * 300


def test_each_call_has_its_own_timeout(shared):
    name = fresh_name()
    patient = shared.get_async(name, timeout=1000)
    hasty = [shared.get_async(name, timeout=0.001 * (n % 20)) for n in range(200)]
    assert all("nobody has put" in str(future.exception()) for future in hasty)
    shared.put(name, 7)
    assert patient.result() == 7


def test_overlapping_puts_win_in_the_order_of_their_calls(shared):
    name, expected = fresh_name(), np.zeros(MIB)
    rng = np.random.default_rng(0)
    puts = [shared.put_async(name, expected.copy())]
    for count in range(1, 40):  # The small ones arrive long before the large ones are copied.
        box = slice(0, int(rng.choice([10, 1000, 30_000, MIB // 2])))
        expected[box] = count
        put = shared.put_async if count % 5 else shared.put
        puts.append(put(name, expected[box].copy(), box=box, shape=MIB))
    wait(filter(None, puts))
    assert_same(shared.get(name), expected)


def test_a_call_that_waits_can_be_cancelled(workflow):
    run = workflow(["sim", "ana"], stream(queue=1))
    sim, ana = run.start("sim"), run.start("ana")
    put_steps(sim, [0])
    put, get = sim.put_async("u", value(1), 1), run.outsider().get_async("v")
    until_waits(run.control, 2)
    assert put.cancel() and get.cancel() and put.cancelled()
    assert not wait([put, get], PATIENCE).not_done
    with pytest.raises(CancelledError):
        get.result()
    assert run.status()["waits"] == [] and sim.latest("u") == 0
    late = ana.get_async("u", 0)
    assert not late.cancel()
    assert_same(late.result(), value(0))
    sim.close()


@pytest.mark.parametrize("blocker", ["callback", "plugin"])
def test_code_that_blocks_does_not_hang_other_calls(shared, blocker):
    name, go = fresh_name(), threading.Event()

    @hs.reorg(name)
    def gated(block):
        go.wait(PATIENCE)
        return block

    blocked = [shared.get_async(name, layout=name if blocker == "plugin" else "C") for _ in "12345"]
    for future in blocked if blocker == "callback" else ():
        future.add_done_callback(lambda _: go.wait(PATIENCE))
    last = shared.get_async(name, 1)
    shared.put(name, 7)
    shared.put_async(name, 8, 1).result(PATIENCE / 2)
    assert last.result(PATIENCE / 2) == 8
    go.set()
    assert [future.result() for future in blocked] == [7] * 5


def test_puts_are_copied_while_the_program_holds_the_gil(service, connect, fork):
    def read():
        stage = connect(service)
        found = [stage.get("u", step)[-1] for step in range(5)]
        os.write(sending, b"x")
        return found

    def write():
        stage = connect(service)
        for step in range(5):
            stage.put_async("u", value(step, MIB), step)
        return ctypes.PyDLL(None).read(waiting, ctypes.create_string_buffer(1), 1)

    waiting, sending = os.pipe()
    with os.fdopen(waiting), os.fdopen(sending, "w"):
        reader, writer = fork(read), fork(write)
        assert (reader.result(), writer.result()) == ([0, 1, 2, 3, 4], 1)


@pytest.mark.parametrize("call", ["put", "get"])
def test_a_call_that_is_interrupted_leaves_its_array_alone(workflow, fork, monkeypatch, call):
    def start_and_be_interrupted(thread):
        monkeypatch.undo()
        thread.start()
        raise KeyboardInterrupt

    def program():
        sim, ana, buffer = run.join("sim"), run.join("ana"), value(1, 9000)
        put_steps(sim, [0], count=9000)
        monkeypatch.setattr(threading.Thread, "start", start_and_be_interrupted)
        with pytest.raises(KeyboardInterrupt):
            sim.put_async("u", buffer, 1) if call == "put" else ana.get_async("u", 1, out=buffer)
        assert sim._client.inspect()["waits"] == []
        buffer[...] = -1
        ana.get("u", 0)
        sim.put_async("u", value(1, 9000), 1).result()
        assert_same(ana.get_async("u", 1).result(), value(1, 9000))
        sim.close()
        return set(buffer)

    run = workflow(["sim", "ana"], stream(queue=1))
    run.control.task_started("sim"), run.control.task_started("ana")
    assert fork(program).result() == {-1}


def test_a_deadlock_is_proven_as_soon_as_no_call_is_pending(workflow):
    def program(stage):
        stage.put_async("x", value(0, 9000)).result()
        stage.get("y")

    run = workflow(["a", "b"], stream("x", "a", "b"), stream("y", "b", "a"))
    run.run("b", lambda stage: stage.get("x", 1))
    run.run("a", program)
    assert len(until(lambda: run.status()["deadlock"])) == 2


def fail_a_put(stage):
    stage.put("u", ramp(4))
    return stage.put_async("u", np.arange(4))


def test_close_raises_a_failure_that_nobody_has_looked_at(service, stage, connect):
    with (
        pytest.raises(ValueError, match=r"put of 'u' step 0 failed, and nobody.*has dtype"),
        connect(service) as writer,
    ):
        wait([fail_a_put(writer)])
    writer.close()
    with pytest.raises(hs.PeerFailed, match="lost a put"):
        list(stage.steps("u"))


@pytest.mark.parametrize("look", ["result", "exception", "callback", "finish"])
def test_a_failure_that_has_been_seen_is_not_raised_again(service, stage, connect, look):
    with connect(service) as writer:
        future = fail_a_put(writer)
        if look == "callback":
            future.add_done_callback(lambda done: done.exception())
        elif look == "exception":
            assert isinstance(future.exception(), ValueError)
        else:
            writer.finish("other")
            with pytest.raises(ValueError, match="has dtype"):
                future.result() if look == "result" else writer.finish("u")
    assert list(stage.steps("u")) == [0]


@pytest.mark.parametrize("ending", ["", "del stage", "sys.exit(3)"])
def test_a_program_that_never_closes_its_stage_fails_with_its_put(service, stage, ending):
    program = (
        "import atexit, sys; atexit.register(print, 'last words', end='');"
        "import hetstage as hs; stage = hs.connect(sys.argv[1]);"
        f"stage.put('u', 1.0); stage.put_async('u', 1); {ending}"
    )
    command = [sys.executable, "-c", program, service.address]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3 if "exit" in ending else 1, "last words")
    assert "put of 'u' step 0 failed" in done.stderr
    with pytest.raises(hs.PeerFailed):
        list(stage.steps("u"))


RELEASES = {
    "steps": lambda stage, steps: next(steps),
    "release": lambda stage, steps: stage.release("u", 0),
    "latest": lambda stage, steps: stage.latest("u"),
    "window": lambda stage, steps: stage.get("u", 1),
    "view": lambda stage, steps: stage.view("u", 1),
}


def pipeline(workflow, restarts=True, window=0):
    """`mid` is at step 0 of "u", and its next put of "v" has to wait for `ana`."""
    plans = stream("u", "sim", "mid", window=window), stream("v", "mid", "ana", queue=1)
    run = workflow(["sim", TaskPlan("mid", restarts=restarts), "ana"], *plans)
    sim, mid, ana = run.start("sim"), run.start("mid"), run.start("ana")
    put_steps(sim, [0, 1])
    put_steps(mid, [0], "v")
    steps = mid.steps("u")
    assert next(steps) == 0
    return run, mid, ana, steps


@pytest.mark.parametrize("how", RELEASES)
def test_no_step_is_released_while_a_put_is_in_flight(workflow, how):
    run, mid, ana, steps = pipeline(workflow, window=1 if how in ("window", "view") else 0)
    put = mid.put_async("v", value(1), 1)
    releasing = threading.Thread(target=RELEASES[how], args=(mid, steps))
    releasing.start()
    releasing.join(0.1)
    assert releasing.is_alive() and run.held("u") == 2
    ana.get("v", 0)
    releasing.join()
    assert put.done()


def test_a_put_that_has_failed_unseen_keeps_its_step_from_being_released(workflow):
    run, mid, _, steps = pipeline(workflow)
    mid.put_async("v", value(1), 1, timeout=0)
    with pytest.raises(hs.StagingFull, match=r"steps of 'u': .* put of 'v' step 1 failed"):
        next(steps)
    assert run.held("u") == 2


def test_the_wait_for_puts_is_no_longer_than_it_must_be(workflow):
    _, mid, _, _ = pipeline(workflow)
    mid.put_async("v", value(1), 1)
    assert_same(mid.get("u", 1), value(1))  # It releases nothing.
    with pytest.raises(hs.StageTimeout, match="waited for the asynchronous put of 'v' step 1"):
        next(mid.steps("u", timeout=0))
    _, mid, _, steps = pipeline(workflow, restarts=False)
    mid.put_async("v", value(1), 1)
    assert next(steps) == 1


def test_tasks_that_wait_for_their_puts_to_each_other_go_on(workflow):
    def player(writes, reads):
        def play(stage):
            for step in range(5):
                stage.put_async(writes, step, step)
            stage.finish(writes)
            return list(stage.steps(reads))

        return play

    tasks = [TaskPlan(name, restarts=True) for name in "ab"]
    run = workflow(tasks, stream("x", "a", "b", queue=1), stream("y", "b", "a", queue=1))
    players = [run.run("a", player("x", "y")), run.run("b", player("y", "x"))]
    assert [each.result() for each in players] == [list(range(5))] * 2


@pytest.mark.not_on("group", "relay", "tcp")
def test_the_wait_for_a_put_does_not_hide_a_deadlock(workflow):
    """Each needs room that only the other can make, and releases nothing before it has got it."""

    def player(writes, reads):
        def play(stage):
            stage.put(writes, value(0, MIB // 8))
            stage.info(reads)
            stage.put_async(writes, value(1, MIB // 8), 1)
            stage.release(reads, 0)

        return play

    tasks = [TaskPlan(name, restarts=True) for name in "ab"]
    run = workflow(tasks, stream("x", "a", "b"), stream("y", "b", "a"), memory=2 * MIB + 200_000)
    players = [run.run("a", player("x", "y")), run.run("b", player("y", "x"))]
    until(lambda: any(player.has_result() for player in players))
    with pytest.raises(hs.StagingFull, match="no reader can free enough"):
        next(player for player in players if player.has_result()).result()
