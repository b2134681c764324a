"""A workflow's file that stays open, and is appended to and flushed."""

import os
import signal
import textwrap

import h5py
import pytest
from hdf5.test_flushes import APPEND
from hdf5.workflows.pairs import pair, warnings
from persistent.services import Service


def program(source):
    return APPEND + textwrap.dedent(source)


def test_a_task_gets_every_flush_and_holds_back_a_writer_that_overwrites(flow):
    flow.programs(
        sim=program("""
        for version in range(2):
            with h5py.File("a.h5", "w") as file:
                u, state = growing(file), file.create_dataset("state", (100,), "f8")
                for n in range(6):
                    append(u, n)
                    state[:] = 10 * version + n
                    file.flush()
                while version and not os.path.exists("followed"):
                    time.sleep(0.01)
        """),
        ana="""
        while not waits("waits to go on from a flush of 'a.h5'"):
            time.sleep(0.01)
        seen = []
        for step in stage.steps(["a.h5/u", "a.h5/state"]):
            seen.append((step, len(stage.get("a.h5/u", step)), stage.get("a.h5/state", step)[0]))
            if step == 11:
                mark("followed")
        assert seen == [(6 * v + n, n + 1, 10 * v + n) for v in range(2) for n in range(6)], seen
        """,
    )
    workflow = """
tasks:
  sim: {command: python sim.py, writes: [a.h5]}
  ana: {command: python ana.py, reads: [a.h5/u, a.h5/state]}
data: {a.h5: {hdf5: memory, queue: 2}}
"""
    assert warnings(flow.run(workflow).summary) == []


@pytest.mark.full
def test_a_reader_of_the_closed_file_holds_back_no_flush(flow):
    flow.programs(
        sim="""
        with h5py.File("a.h5", "w") as file:
            state = file.create_dataset("state", (100,), "f8")
            for n in range(9):
                state[:] = n
                file.flush()
        """,
        ana="assert stage.get('a.h5/state', 0)[0] == 8",
    )
    flow.run("""
tasks:
  sim: {command: python sim.py, writes: [a.h5]}
  ana: {command: python ana.py, reads: [a.h5/state]}
data: {a.h5: {hdf5: memory, queue: 2}}
""")


@pytest.mark.full
@pytest.mark.parametrize("mode", ["memory", "both", "file"])
def test_a_restart_goes_on_from_the_last_flush(flow, mode):
    flow.programs(
        sim=program("""
        with h5py.File("a.h5", "a") as file:
            u = file["u"] if "u" in file else growing(file)
            first = len(u)
            for n in range(first, 6):
                append(u, n + 10 * first)
                if (first, n) == (0, 3):
                    os.kill(os.getpid(), 9)
                file.flush()
        """),
        ana="""
        with h5py.File("a.h5") as file:
            assert file["u"][:, 0].tolist() == [0, 1, 2, 33, 34, 35]
        """,
    )
    flow.run(pair("a.h5", mode, writer="restarts: 1"))


def test_a_file_that_a_monitor_has_only_glanced_at_reaches_the_disk(flow):
    flow.programs(
        sim=program("""
        with h5py.File("a.h5", "w", libver="latest") as file:
            u = growing(file)
            file.swmr_mode = True
            append(u, 0)
            file.flush()
            while not os.path.exists("seen"):
                time.sleep(0.01)
            append(u, 1)
        """),
        ana="""
        h5py.File("a.h5", swmr=True).close()
        open("seen", "w").close()
        """,
    )
    flow.run(pair("a.h5"))
    with h5py.File(flow.path / "a.h5") as file:
        assert file["u"][:, 0].tolist() == [0, 1]


@pytest.mark.full
@pytest.mark.parametrize(
    ("follower", "outcome"),
    [
        ("next(steps); crash(); until('closed'); get(0)", "lost in a crash"),
        ("get(next(steps)); crash(); list(steps)", "lost in a crash"),
        (
            "got = [get(next(steps)) for _ in 'ab']; crash(); print(*got, *map(get, steps))",
            "0 1 2 3",
        ),
    ],
    ids=["in a get", "behind", "level"],
)
def test_a_follower_gets_every_flush_through_a_crash_or_an_error(flow, request, follower, outcome):
    service = Service(flow.path / "s")
    request.addfinalizer(service.destroy)
    service.start()
    flow.is_distributed = True  # The service stays.
    flow.programs(
        sim="""
        with h5py.File("a.h5", "w") as file:
            state = file.create_dataset("state", (100,), "i8")
            for n in range(4):
                state[:] = n
                file.flush()
                if n == 1:
                    mark("flushed")
                    until("back")
        mark("closed")
        """,
        ana=f"""
        steps = iter(stage.steps("a.h5/state"))
        get = lambda step: stage.get("a.h5/state", step)[0]
        crash = lambda: (mark("ready"), until("back"))
        until("flushed")
        {follower}
        """,
    )
    launcher = flow.launch("""
tasks:
  sim: {command: python sim.py, writes: [a.h5]}
  ana: {command: python ana.py, reads: [a.h5/state]}
data: {a.h5: {hdf5: memory}}
staging: {service: s}
""")
    flow.marked("ready")
    os.kill(service.pids[0], signal.SIGKILL)  # The launcher starts it again.
    flow.write("back", "")
    run = flow.finish(launcher)
    assert (run.status != 0) == ("lost" in outcome) and outcome in run.log("ana"), run.err
