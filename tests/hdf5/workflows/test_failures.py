"""HDF5 files in workflows whose tasks, service or launcher die, stall or start again."""

import os
import signal

import h5py
import pytest
from hdf5.workflows.pairs import pair
from persistent.services import Service


def test_a_writer_that_dies_is_named(flow):
    flow.programs(
        sim="""
        write("plt0.h5", 0)
        file = h5py.File("plt1.h5", "w")
        until(lambda: waits("waits for task 'sim' rank 0 to close 'plt1.h5'"))
        os.kill(os.getpid(), signal.SIGKILL)
        """,
        ana="read('plt0.h5'), read('plt1.h5')",
    )
    run = flow.run(pair(), status=1)
    assert "its writer, task 'sim' rank 0, has ended or failed without closing" in run.log("ana")
    assert "First failure: task 'sim'" in run.err


def test_a_cycle_of_opens_is_a_deadlock(flow):
    flow.programs(turn="read(sys.argv[1])")
    run = flow.run(
        """
        tasks:
          a: {command: python turn.py b.h5, reads: b.h5, writes: a.h5}
          b: {command: python turn.py a.h5, reads: a.h5, writes: b.h5}
        data: {a.h5: {hdf5: memory}, b.h5: {hdf5: memory}}
        """,
        status=1,
    )
    assert "task 'a' waits for the file 'b.h5' from 'b'" in run.err


def test_loops_and_restarts(flow):
    flow.programs(
        turn="""
        mine, theirs = sys.argv[1:]
        value = read(theirs)
        with h5py.File(mine, "w") as file:
            file["g/u"] = [value + 1]
            if (mine, iteration, attempt) == ("y.h5", 1, 0):
                os._exit(1)
        """,
        watch="""
        print(read("y.h5"), read("y.h5"))
        sys.exit(attempt == 0)
        """,
    )
    with h5py.File(flow.path / "y.h5", "w") as file:
        file["g/u"] = [10]
    run = flow.run("""
        tasks:
          x: {command: python turn.py x.h5 y.h5, reads: y.h5, writes: x.h5}
          y: {command: python turn.py y.h5 x.h5, reads: x.h5, writes: y.h5, restarts: 1}
          watch: {command: python watch.py, reads: y.h5, restarts: 1}
        loops: {turns: {tasks: [x, y], count: 2}}
        data: {x.h5: {hdf5: memory}, y.h5: {hdf5: memory}}
        """)
    assert run.lines("watch") == ["12 14", "12 14"]


@pytest.mark.full
def test_a_restarted_writer_starts_its_series_over(flow):
    flow.programs(
        sim="""
        for n in range(8):
            write(f"plt{n}.h5", n)
            if (n, attempt) == (2, 0):
                os._exit(1)
        """,
        ana="""
        for n in range(8):
            if n % 2:
                failure(FileNotFoundError, read, f"plt{n}.h5")
            else:
                assert read(f"plt{n}.h5") == read(f"plt{n}.h5") == n
        """,
    )
    summary = flow.run(pair(writer="restarts: 1", read="every: 2")).summary
    assert summary["variables"]["plt*.h5"]["steps_complete"] == 8


@pytest.mark.full
def test_a_restarted_writer_repeats_a_series_that_it_renames_into_place(flow):
    flow.programs(
        sim="""
        for n in range(6):
            write("tmp.h5", n)
            os.replace("tmp.h5", f"plt{n}.h5")
            if (n, attempt) == (3, 0):
                until("twice")
                os._exit(1)
        """,
        ana="""
        assert read("plt0.h5") == read("plt0.h5") == 0
        mark("twice")
        assert [read(f"plt{n}.h5") for n in range(1, 6)] == [1, 2, 3, 4, 5]
        """,
    )
    assert "now on disk" not in flow.run(pair("*.h5", writer="restarts: 1", data="queue: 2")).err


@pytest.mark.full
def test_a_stream_goes_on_after_the_service_is_killed(flow, request):
    service = Service(flow.path / "s")
    request.addfinalizer(service.destroy)
    flow.is_distributed = True
    flow.programs(
        sim="for n in range(9): write('out.h5', n)",
        ana="""
        for n in range(9):
            with h5py.File("out.h5") as file:
                if n == 3:
                    until(lambda: waits("the queue of"))
                    mark("halfway")
                    until("back")
                assert file["g/u"][-1] == n
        """,
    )
    service.start()
    launcher = flow.launch(pair("out.h5", data="queue: 2") + "staging: {service: s}")
    flow.marked("halfway")
    os.kill(service.pids[0], signal.SIGKILL)  # The launcher starts it again.
    flow.write("back", "")
    run = flow.finish(launcher)
    assert run.status == 0, run.err


@pytest.mark.full
def test_files_outlast_a_service_and_a_run(flow, request):
    request.addfinalizer(lambda: flow.hetstage("stop", "s", "--discard"))
    flow.is_distributed = True  # The service stays.
    flow.programs(
        sim="for n in range(3): write(f'plt{n}.h5', n)",
        ana="""
        assert os.path.exists("mended")
        print([read(name) for name in sorted(glob.glob("*.h5"))])
        """,
    )
    flow.run(pair(reader="after: sim") + "staging: {service: s}", status=1)
    assert len(list(flow.path.glob("*.h5"))) == 3
    for path in flow.path.glob("*.h5"):
        path.unlink()
    assert flow.hetstage("stop", "s").status == 0
    flow.write("mended", "")
    run = flow.hetstage("run", "--resume", "run")
    assert run.status == 0, run.err
    assert run.lines("ana")[-1] == "[0, 1, 2]"
    assert flow.hetstage("ls", "s", "--json").out.strip() == "[]"


@pytest.mark.full
def test_a_killed_launcher_leaves_no_placeholder(flow):
    flow.programs(sim="write('plt0.h5', 0); mark('written'); time.sleep(99)", ana="time.sleep(99)")
    with flow.launch(pair()) as launcher:
        flow.marked("written")
        launcher.kill()
    flow.until(lambda: not (flow.path / "plt0.h5").exists())
