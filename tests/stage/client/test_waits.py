"""Timeouts, Ctrl-C and threads."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from stage.arrays import assert_same, fresh_name, ramp
from stage.harness import MIB, until, until_stats, until_waits
from stage.plans import put_steps, stream, value

import hetstage as hs

WAITS = {
    "get": lambda stage, **timeout: stage.get("u", **timeout),
    "view": lambda stage, **timeout: stage.view("u", **timeout),
    "future": lambda stage, **timeout: stage.get_async("u", **timeout).result(),
    "steps": lambda stage, **timeout: next(stage.steps("u", **timeout)),
    "info": lambda stage, timeout=1000: stage.info("u", timeout=timeout),
}


@pytest.mark.parametrize("call", WAITS.values(), ids=WAITS)
def test_many_timeouts_leave_nothing_behind_and_then_the_data_comes(service, stage, control, call):
    errors = []
    for timeout in [0, 0.005] * 10:
        earliest = time.monotonic() + timeout
        with pytest.raises(hs.StageTimeout, match=r"'u'.*time ran out") as raised:
            call(stage, timeout=timeout)
        assert time.monotonic() >= earliest
        errors.append(str(raised.value))
    # That is what a client says when it has waited in vain for the server to end the call.
    assert sum("stalled" in error for error in errors) < 5
    assert isinstance(raised.value, TimeoutError)
    assert control(service).status()["waits"] == [] and stage.variables() == []
    stage.put("u", ramp(9000))
    call(stage, timeout=0)
    stage.delete("u")
    until_stats(stage, resident_bytes=0)


def test_a_timeout_leaves_out_as_it_was(shared):
    name, out = fresh_name(), np.zeros(4)
    shared.put(name, [1.0, 2.0], box=np.s_[:2], shape=4)
    with pytest.raises(hs.StageTimeout):
        shared.get(name, out=out, timeout=0)
    assert not out.any()


def test_a_poll_finds_what_is_there_whatever_the_server_has_to_do(any_policy):
    any_policy.put(name := fresh_name(), ramp(1000, 1001), timeout=0)
    assert_same(any_policy.get(name, layout="F", timeout=0), ramp(1000, 1001))


def interrupted(call, *arguments):
    with pytest.raises(KeyboardInterrupt):
        call(*arguments)


@pytest.mark.parametrize("call", WAITS.values(), ids=WAITS)
def test_ctrl_c_ends_a_wait_and_the_stage_goes_on(service, connect, control, fork, call):
    def program():
        stage = connect(service)
        interrupted(call, stage)
        stage.put("u", 7)
        return stage.get("u")

    child = fork(program)
    until_waits(control(service))
    until(child.sleeps)
    os.kill(child.pid, signal.SIGINT)
    assert child.result() == 7


def test_ctrl_c_takes_back_a_put_that_waits(workflow):
    def program(stage):
        put_steps(stage, [0])
        interrupted(stage.put, "u", value(1), 1)
        return stage.latest("u")

    run = workflow(["sim", "ana"], stream(queue=1))
    run.start("ana")
    sim = run.run("sim", program)
    run.waiting("sim")
    os.kill(sim.pid, signal.SIGINT)
    assert sim.result() == 0 and run.held("u") == 1


@pytest.mark.deployments("lone")
@pytest.mark.parametrize("is_stopped", [False, True], ids=["absent", "stopped"])
def test_ctrl_c_ends_the_wait_for_a_service(serve, cleanup, tmp_path, fork, is_stopped):
    if is_stopped:
        os.kill(pid := serve(directory=tmp_path).pid, signal.SIGSTOP)
        cleanup.callback(os.kill, pid, signal.SIGCONT)

    def program():
        with pytest.raises(KeyboardInterrupt):
            (tmp_path / "begun").touch()
            hs.connect(tmp_path, timeout=None)

    child = fork(program)
    until((tmp_path / "begun").exists)
    until(child.sleeps)
    os.kill(child.pid, signal.SIGINT)
    child.result()


def test_other_signals_run_their_handlers_and_the_wait_goes_on(
    service, stage, connect, control, fork
):
    def program():
        mine = connect(service)
        signal.signal(signal.SIGUSR1, lambda *_: mine.put("handled", True))
        return mine.get("u")

    child = fork(program)
    until_waits(control(service))
    os.kill(child.pid, signal.SIGUSR1)
    assert stage.get("handled")
    stage.put("u", 7)
    assert child.result() == 7


def test_threads_share_a_stage(shared):
    names = [fresh_name() for _ in range(6)]

    def relay(mine):
        for step in range(40):
            shape = (3, 4) if step % 2 else (70, 80)
            shared.put(names[mine], ramp(*shape, start=mine + step), step)
            theirs = (mine + 1) % len(names)
            fetch = shared.view if step % 3 else shared.get
            assert_same(fetch(names[theirs], step, layout="F"), ramp(*shape, start=theirs + step))
            shared.delete(names[theirs], step)

    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(relay, range(len(names))))


def test_no_reader_sees_a_torn_block_and_all_agree_on_the_winner(serve, connect, fork):
    def overwrite(sign):
        stage = connect(service)
        for count in range(1, 200):
            stage.put("u", np.full((300, 200), sign * count))

    service = serve(policy="rasia", memory=8 * MIB)
    readers = [connect(service), connect(service)]
    writers = [fork(overwrite, sign) for sign in (1, -1)]
    for count in range(200):
        seen = readers[0].get("u", layout="CF"[count % 2])
        assert (seen == seen[0, 0]).all()
    for writer in writers:
        writer.result()
    assert_same(readers[0].get("u"), readers[1].get("u", layout="F"))
    assert abs(readers[0].get("u")[0, 0]) == 199


def test_close_wakes_the_threads_that_wait(service, stage, control):
    with ThreadPoolExecutor(len(WAITS)) as pool:
        futures = [pool.submit(call, stage) for call in WAITS.values()]
        until_waits(control(service), len(WAITS))
        stage.close()
    assert all(isinstance(future.exception(), hs.ServiceUnavailable) for future in futures)
