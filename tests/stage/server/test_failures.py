"""Processes that die or fork at bad moments."""

import faulthandler
import mmap
import os
import resource
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from stage.arrays import assert_same, ramp
from stage.harness import MIB, die, until_stats, until_waits
from stage.plans import put_steps, stream, value

import hetstage as hs

COUNT = MIB // 8


def die_in_put(stage, step):
    """The second half of the array has no memory behind it, so the copy ends the process."""
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with tempfile.TemporaryFile() as file:
        file.truncate(MIB)
        data = np.frombuffer(mmap.mmap(file.fileno(), MIB))
        file.truncate(MIB // 2)
        stage.put("u", data, step)


def die_in_reserve(stage, step):
    with stage.reserve("u", step, dtype="f8", shape=COUNT) as block:
        block[: COUNT // 2] = 0
        die()


@pytest.mark.parametrize("step", [0, 1], ids=["overwriting", "new step"])
@pytest.mark.parametrize("fate", [die_in_put, die_in_reserve])
def test_a_writer_that_dies_leaves_no_half_block_and_no_lost_memory(
    serve, connect, fork, fate, step
):
    service = serve(memory=2 * MIB)
    stage = connect(service)
    stage.put("u", ramp(COUNT))
    assert fork(lambda: fate(connect(service), step)).join() in (-signal.SIGBUS, -signal.SIGKILL)
    until_stats(stage, resident_bytes=MIB, peak_resident_bytes=2 * MIB)
    assert_same(stage.get("u"), ramp(COUNT))
    assert stage.latest("u") == 0
    stage.put("u", np.ones(MIB, "u1"), 1)


def test_what_a_killed_writer_has_put_stays_and_the_rest_names_it(service, stage, connect, fork):
    def program():
        put_steps(mine := connect(service), range(3), count=COUNT)
        die()
        mine.close()

    writer = fork(program)
    seen = []
    with pytest.raises(hs.PeerFailed, match=f"process {writer.pid} died"):
        for step in stage.steps("u"):
            seen.append(stage.get("u", step)[-1])
    assert seen == [0, 1, 2]
    with pytest.raises(hs.PeerFailed, match=f"'u' step 3.*process {writer.pid}"):
        stage.get("u", 3)


def test_a_writer_that_is_killed_while_it_waits_leaves_no_step(workflow):
    run = workflow(["sim", "ana"], stream(queue=1))
    ana = run.start("ana")
    sim = run.run("sim", lambda stage: [stage.put("u", value(n), n) for n in range(2)])
    run.waiting("sim")
    sim.kill()
    run.end("sim", failure="was killed")
    assert_same(ana.get("u", 0), value(0))
    with pytest.raises(hs.PeerFailed):
        ana.get("u", 1)
    assert run.held("u") == 1


def test_an_exception_that_closes_a_stage_is_a_failure_but_a_clean_exit_is_not(
    service, stage, connect
):
    with pytest.raises(KeyError), connect(service) as writer:
        put_steps(writer, [0])
        raise KeyError
    with pytest.raises(hs.PeerFailed, match="raised KeyError"):
        list(stage.steps("u"))
    with pytest.raises(SystemExit), connect(service) as writer:
        put_steps(writer, [1])
        sys.exit(0)
    assert list(stage.steps("u")) == [0, 1]


def test_a_killed_server_fails_the_calls_that_wait_and_all_later_ones(service, stage, control):
    future = stage.get_async("u")
    until_waits(control(service))
    os.kill(service.pid, signal.SIGKILL)
    for call in future.result, stage.stats, lambda: stage.put("u", ramp(COUNT)):
        with pytest.raises(hs.ServiceUnavailable, match=r"server.* has died"):
            call()


@pytest.mark.not_on("group", "relay", "tcp")
def test_a_forked_child_must_connect_again_and_harms_nothing(service, stage, connect, fork):
    def program():
        assert_same(views.pop(), ramp(COUNT))
        with pytest.raises(hs.ServiceUnavailable, match="forked"):
            stage.get("u")
        stage.close()
        service.close()
        connect(service).put("v", ramp(COUNT))

    stage.put("u", ramp(COUNT))
    views = [stage.view("u")]
    stage.delete("u")
    pending = stage.get_async("v")
    fork(program).result()
    assert_same(pending.result(), ramp(COUNT))
    assert stage.stats()["resident_bytes"] == 2 * MIB
    assert_same(views[0], ramp(COUNT))


def test_a_client_that_is_stopped_with_answers_unread_stalls_nobody(
    service, stage, connect, control, fork
):
    def program():
        mine = connect(service)
        futures = [mine.get_async("u") for _ in range(100)]
        return sum(future.result().sum() for future in futures)

    reader = fork(program)
    until_waits(control(service), 100)
    os.kill(reader.pid, signal.SIGSTOP)
    stage.put("u", np.ones(2000))
    assert_same(stage.get("u"), np.ones(2000))
    os.kill(reader.pid, signal.SIGCONT)
    assert reader.result() == 200_000


def test_an_uncaught_exception_is_a_failure_even_without_a_with_block(service, stage):
    program = "import sys, hetstage as hs; stage = hs.connect(sys.argv[1]); stage.put('u', 1); 1/0"
    subprocess.run([sys.executable, "-c", program, service.address], capture_output=True)
    with pytest.raises(hs.PeerFailed, match="ZeroDivisionError"):
        list(stage.steps("u"))


def test_a_killed_writer_is_noticed_while_a_child_of_its_lives(service, stage, connect, fork):
    def program():
        os.close(keeping)
        mine = connect(service)
        mine.put("u", 1)
        if os.fork() == 0:
            os.read(waiting, 1)
            os._exit(0)
        die()

    waiting, keeping = os.pipe()
    with os.fdopen(waiting), os.fdopen(keeping, "w"):
        fork(program)
        with pytest.raises(hs.PeerFailed):
            stage.get("u", 1)
