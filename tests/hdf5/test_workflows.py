"""HDF5 files between a workflow's tasks."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import h5py
import pytest
from hdf5.builds import Build
from persistent.services import Service
from workflow.conftest import load, project, refusal  # noqa: F401 - they are fixtures

from hetstage.hdf5 import _settings

HELPERS = """
import glob, h5py, numpy as np

def write(name, value, size=100_000):
    with h5py.File(name, "w") as file:
        file.create_dataset("g/u", data=np.full(size, value, "f8"))

def read(name):
    with h5py.File(name) as file:
        assert np.ptp(file["g/u"]) == 0
        return int(file["g/u"][0])

def failure(kind, call, *arguments):
    try:
        call(*arguments)
    except kind as error:
        return str(error)
    raise AssertionError("it did not fail")

def waits(text):
    "Whether some rank of the run is waiting in this way."
    from hetstage.service.control import Control
    global control
    control = globals().get("control") or Control(os.environ["HETSTAGE_ADDRESS"])
    return any(text in wait["text"] for wait in control.status()["waits"])
"""
PAIR = """
tasks:
  sim: {command: python sim.py, writes: ["PATTERN"], WRITER}
  ana: {command: python ana.py, reads: {"PATTERN": {READ}}, READER}
data:
  "PATTERN": {hdf5: MODE, DATA}
"""


def pair(pattern="plt*.h5", mode="memory", writer="", reader="", read="", data=""):
    parts = {"WRITER": writer, "READER": reader, "READ": read, "DATA": data, "MODE": mode}
    text = PAIR.replace("PATTERN", pattern)
    for word, part in parts.items():
        text = text.replace(word, part)
    return text


def warnings(summary):
    """But for those that a slow machine brings."""
    return [text for text in summary["warnings"] if not text.startswith("No data has moved")]


@pytest.fixture
def flow(project):  # noqa: F811
    plain = project.programs
    project.programs = lambda **all: plain(
        **{name: HELPERS + textwrap.dedent(source) for name, source in all.items()}
    )
    project.env["OPENBLAS_NUM_THREADS"] = "1"
    yield project
    project.until(lambda: project.processes() == [])
    left = [path for path in project.path.rglob("*") if path.is_file()]
    assert [path for path in left if b"hetstage-placeholder" in path.read_bytes()[:40]] == []


def test_a_series_is_a_stream(flow):
    flow.programs(
        sim="""
        until(lambda: waits("waits for the file 'plt0.h5' from 'sim'"))
        for n in range(12):
            write(f"plt{n}.h5", n)
            assert os.path.exists(f"plt{n}.h5")
        """,
        ana="""
        assert read("plt0.h5") == 0
        until(lambda: waits("waits to write 'plt3.h5': the queue of 'ana' is full"))
        assert sorted(glob.glob("*.h5")) == ["plt0.h5", "plt1.h5", "plt2.h5"]
        for n in range(12):
            assert read(f"plt{n}.h5") == read(f"plt{n}.h5") == n
        until(lambda: glob.glob("*.h5") == ["plt11.h5"])
        assert "'sim' ended without" in failure(FileNotFoundError, read, "plt12.h5")
        assert "keep: all" in failure(FileNotFoundError, read, "plt3.h5")
        """,
    )
    (flow.path / "plt99.h5").write_bytes(b"\x89HDF\r\n\x1a\nhetstage-placeholder 1\nof old\n")
    summary = flow.run(pair(data="queue: 2")).summary
    assert summary["stats"]["peak_resident_bytes"] < 4.5 * 800_000
    assert warnings(summary) == [] and list(summary["variables"]) == ["plt*.h5"]
    assert summary["variables"]["plt*.h5"]["steps_complete"] == 12
    assert summary["tasks"]["sim"]["put_bytes"] > 12 * 800_000


@pytest.mark.parametrize(
    ("pattern", "mode"),
    [("out.h5", "memory"), ("*.h5", "file"), pytest.param("*.h5", "both", marks=pytest.mark.full)],
)
def test_one_name_is_a_stream(flow, pattern, mode):
    flow.programs(
        sim="for n in range(10): write('out.h5', n)",
        ana="""
        for n in range(0, 10, 3):
            with h5py.File("out.h5"):
                assert read("out.h5") == n
        failure(FileNotFoundError, read, "out.h5")
        """,
    )
    flow.run(pair(pattern, mode, read="every: 3", data="queue: 1"))
    assert (flow.path / "out.h5").exists() == (mode != "memory")


@pytest.mark.parametrize(
    "read", ["latest: true", pytest.param("when_full: drop", marks=pytest.mark.full)]
)
def test_a_slow_reader_may_skip_files(flow, read):
    flow.programs(
        sim="""
        until("began")
        for n in range(8):
            write("out.h5", n)
        mark("written")
        """,
        ana="""
        mark("began")
        until("written")
        print(read("out.h5"))
        """,
    )
    run = flow.run(pair("out.h5", read=read, data="queue: 2"))
    assert run.lines("ana") == ["7" if "latest" in read else "6"]


@pytest.mark.full
def test_a_reader_of_the_latest_holds_few_files_of_a_series(flow):
    flow.programs(
        sim="""
        for n in range(9):
            write(f"plt{n}.h5", n)
            if n == 4:
                mark("halfway")
                until("read")
        mark("written")
        """,
        ana="""
        until("halfway")
        assert read("plt4.h5") == 4
        mark("read")
        until("written")
        until(lambda: sorted(glob.glob("*.h5")) == ["plt4.h5", "plt7.h5", "plt8.h5"])
        assert "skipped" in failure(FileNotFoundError, read, "plt5.h5")
        """,
    )
    flow.run(pair(read="latest: true", data="queue: 2"))


@pytest.mark.full
@pytest.mark.parametrize(("data", "left"), [("queue: 2", [3, 4]), ("keep: all", [0, 1, 2, 3, 4])])
def test_files_that_no_task_reads(flow, data, left):
    flow.programs(
        sim=f"""
        for n in range(5):
            write(f"plt{{n}}.h5", n)
        until(lambda: len(glob.glob("*.h5")) == {len(left)})
        assert sorted(map(read, glob.glob("*.h5"))) == {left}
        """
    )
    lines = pair(data=data).splitlines()
    flow.run("\n".join(line for line in lines if "ana" not in line))


@pytest.mark.full
def test_netcdf_waits_for_a_first_version_and_may_open_it_twice(flow):
    flow.programs(
        sim="""
        import xarray as xr
        until(lambda: waits("waits for the file 'out.nc'"))
        xr.Dataset({"t": ("x", [1.0, 2.0])}, {"x": [5, 6]}).to_netcdf("out.nc")
        """,
        ana="""
        import xarray as xr
        with xr.open_dataset("out.nc") as data:
            pass
        assert data.t.sel(x=6) == 2
        """,
    )
    flow.run(pair("out.nc"))


def test_fan_in_fan_out_and_readers_of_several_ranks(flow):
    flow.programs(
        sim="for n in range(6): write(f'plt{n}.h5', 10 * copy + n)",
        ana="""
        order = (0, 1) if rank else (1, 0)
        for n in range(6):
            assert [read(f"s{c}/plt{n}.h5") - n for c in order] == [10 * c for c in order]
        """,
        pool="""
        for name in (f"s{c}/plt{n}.h5" for n in range(6) for c in (0, 1)):
            try:
                print("got", read(name))
            except FileNotFoundError:
                pass
        """,
    )
    for name in ("s0", "s1"):
        (flow.path / name).mkdir()
    run = flow.run("""
        tasks:
          sim: {command: python ../sim.py, copies: 2, cwd: s$copy, writes: ["plt*.h5"]}
          ana: {command: python ana.py, ranks: 2, reads: ["plt*.h5"]}
          pool: {command: python pool.py, copies: 2, reads: {"plt*.h5": {share: true}}}
          idle: {command: "true", reads: ["plt*.h5"]}
        data:
          "plt*.h5": {hdf5: memory, queue: 1}
        """)
    lines = run.lines("pool.0") + run.lines("pool.1")
    got = sorted(int(line[4:]) for line in lines if line.startswith("got"))
    assert got == [*range(6), *range(10, 16)]
    [warning] = warnings(run.summary)
    assert "'idle' reads 'plt*.h5', and opened no such file" in warning


def test_a_later_reader_sees_what_a_disk_would_show_and_no_real_file_is_lost(flow):
    flow.programs(
        sim="""
        for n in range(8):
            write(f"plt{n}.h5", -1)
            write(f"plt{n}.h5", n)
            with h5py.File("plt_log.h5", "a") as file:
                log = file.require_dataset("t", (n,), "i8", maxshape=(None,))
                log.resize(n + 1, 0)
                log[n] = n
        """,
        ana="""
        assert len(glob.glob("*.h5")) == len(glob.glob("../a/*.h5")) == 9
        for folder in ("", "../a/"):
            assert [read(f"{folder}plt{n}.h5") for n in range(8)] == list(range(8))
            assert h5py.File(f"{folder}plt_log.h5")["t"][:].tolist() == list(range(8))
        assert "to its `writes`" in failure(OSError, write, "plt9.h5", 0)
        """,
    )
    for name in "ab":
        (flow.path / name).mkdir()
    (flow.path / "a" / "plt1.h5").write_text("precious")
    workflow = pair(writer="cwd: a", reader="cwd: b, after: sim").replace("python ", "python ../")
    assert "is kept as" in flow.run(workflow).log("sim")
    assert [path.read_text() for path in flow.path.glob("[ab]/*")] == ["precious"]


def test_a_name_with_a_digit_is_no_series_and_an_unclosed_file_is_reported(flow):
    flow.programs(
        sim="""
        write("mesh.h5", 7)
        write("u2d.h5", 0)
        shown = os.path.getmtime("u2d.h5") - 1
        os.utime("u2d.h5", (shown, shown))
        until(lambda: waits("waits for a new version of 'u2d.h5'"))
        write("u2d.h5", 1)
        assert os.path.getmtime("u2d.h5") > shown
        write("u2d.h5", 2)
        mark("written")
        """,
        ana="""
        assert (read("mesh.h5"), read("u2d.h5")) == (7, 0)
        file = h5py.File("u2d.h5")
        until("written")
        assert file["g/u"][0] == read("u2d.h5") == 1
        """,
    )
    [warning] = warnings(flow.run(pair("*.h5")).summary)
    assert "'ana' opens 'u2d.h5' while it still has it open" in warning


@pytest.mark.parametrize("mode", ["memory", pytest.param("both", marks=pytest.mark.full)])
def test_a_file_that_is_deleted_or_copied_over_is_not_continued(flow, mode):
    flow.programs(
        sim="""
        import shutil

        def grow(mode):
            with h5py.File("état 1.h5", mode) as file:
                file[f"d{len(file)}"] = 1
                return len(file)

        assert (grow("a"), grow("a")) == (1, 2)
        failure(FileExistsError, grow, "x")
        for mode in "ax":
            os.remove("état 1.h5")
            failure(FileNotFoundError, grow, "r+")
            assert (grow(mode), grow("r+")) == (1, 2)
        h5py.File("template.hdf", "w").close()
        shutil.copy("template.hdf", "état 1.h5")
        assert (grow("r+"), grow("a")) == (1, 2)
        """,
        ana="assert len(h5py.File('état 1.h5')) == 2",
    )
    flow.run(pair("état *.h5", mode, reader="after: sim"))


@pytest.mark.parametrize("mode", ["memory", pytest.param("file", marks=pytest.mark.full)])
def test_linked_files_keep_their_versions_while_a_file_is_open(flow, mode):
    flow.programs(
        sim="""
        layout = h5py.VirtualLayout((3, 5), "f8")
        for row, name in enumerate(["a.h5", "b.h5", "a.h5"]):
            layout[row] = h5py.VirtualSource(name, "g/u", (5,))
        for n in range(1, 4):
            for name in ("a.h5", "b.h5", "c.h5"):
                write(name, n, 5)
            with h5py.File("all.h5", "w") as file:
                file.create_virtual_dataset("v", layout)
                file["c"] = h5py.ExternalLink("c.h5", "g")
        """,
        ana="""
        for n in range(1, 4):
            with h5py.File("all.h5") as file:
                assert h5py.h5d.open(file.id, b"c/u").shape == (5,)
                for _ in range(2):
                    assert set(file["v"][:].flat) == {file["c/u"][0]} == {n}
        """,
    )
    assert warnings(flow.run(pair("*.h5", mode, data="queue: 12")).summary) == []


@pytest.mark.full
def test_netcdf_reads_a_version_while_the_next_is_written(flow):
    flow.programs(
        sim="""
        import netCDF4
        for n in range(2):
            with netCDF4.Dataset("out.nc", "w") as file:
                file.n = n
                if n == 1:
                    mark("again")
                    until("read")
        """,
        ana="""
        import netCDF4
        until("again")
        assert netCDF4.Dataset("out.nc").n == 0
        mark("read")
        """,
    )
    flow.run(pair("out.nc", "both"))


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


@pytest.mark.full
def test_two_tasks_answer_each_other_under_the_same_names(flow):
    flow.programs(
        ask="""
        for n in range(5):
            write("a.h5", n)
            assert read("b.h5") == -n
        """,
        answer="""
        for n in range(5):
            assert read("a.h5") == n
            if rank == 0:
                write("b.h5", -n)
        """,
    )
    flow.run("""
        tasks:
          ask: {command: python ask.py, reads: b.h5, writes: a.h5}
          answer: {command: python answer.py, ranks: 2, reads: a.h5, writes: b.h5}
        data: {a.h5: {hdf5: memory}, b.h5: {hdf5: memory}}
        """)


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


def test_datasets_are_variables_and_variables_are_datasets(flow):
    flow.programs(
        sim="""
        with h5py.File("mesh.h5") as file:
            assert file["x"][:].tolist() == [1, 2] and file["y"][()] == 3
        for n in range(6):
            write(f"plt{n}.h5", n + read("in.h5"), 5)
            write("out.h5", n, 5)
        """,
        ana="""
        stage.put("mesh.h5/x", [1, 2])
        stage.put("mesh.h5/y", 3)
        for n in range(6):
            stage.put("in.h5/g/u", np.full(3, 100.0 * n), n)
            assert stage.get(f"plt{n}.h5/g/u", layout="F")[0] == 101 * n
        assert "has been freed" in failure(hs.MissingData, stage.get, "plt0.h5/g/u")
        assert "no task is left" in failure(hs.MissingData, stage.get, "plt6.h5/g/u")
        """,
        steps="print([int(stage.get('out.h5/g/u', n)[0]) for n in stage.steps('out.h5/g/u')])",
    )
    run = flow.run("""
        tasks:
          sim: {command: python sim.py, reads: [in.h5, mesh.h5], writes: ["plt*.h5", out.h5]}
          ana: {command: python ana.py, reads: ["plt*.h5"], writes: [in.h5/g/u, mesh.h5]}
          steps: {command: python steps.py, reads: {out.h5/g/u: {every: 2}}}
        data:
          "plt*.h5": {hdf5: memory}
          out.h5: {hdf5: memory, shallow: true}
          in.h5: {hdf5: memory}
          mesh.h5: {hdf5: memory}
        """)
    assert run.lines("steps") == ["[0, 2, 4]"]


def test_datasets_have_modes_of_their_own(flow):
    flow.programs(
        sim="""
        field = np.empty(100_000)
        for n in range(4):
            field[:] = n
            with h5py.File("out.h5", "w") as file:
                for name in ("lent", "disk", "deep"):
                    file.create_dataset(name, data=field)
        """,
        ana="""
        for n in range(4):
            with h5py.File("out.h5") as file:
                assert [np.unique(dataset).tolist() for dataset in file.values()] == [[n]] * 3
        """,
    )
    flow.run(pair("out.h5", data="datasets: {/lent: {shallow: true}, /disk: file}"))
    with h5py.File(flow.path / "out.h5") as file:
        assert list(file) == ["disk"] and file["disk"][-1] == 3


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
def test_copies_write_the_same_name_in_their_own_folders(flow):
    flow.programs(
        sim="os.mkdir(f'run/{copy}'); write(f'run/{copy}/out.h5', copy)",
        ana="""
        assert read("run/1/out.h5") == 1 and stage.get("0/out.h5/g/u")[0] == 0
        """,
    )
    flow.run("""
        tasks:
          sim: {command: python sim.py, copies: 2, writes: [$HETSTAGE_RUN_DIR/$copy/out.h5]}
          ana: {command: python ana.py, reads: [$HETSTAGE_RUN_DIR/$copy/out.h5]}
        data:
          $HETSTAGE_RUN_DIR/$copy/out.h5: {hdf5: memory, datasets: {/g/*: both}}
        """)
    with h5py.File(flow.path / "run/1/out.h5") as file:
        assert file["g/u"][0] == 1


@pytest.mark.full
def test_ranks_that_share_out_a_long_series_keep_a_window(flow):
    flow.programs(
        sim="for n in range(1000): write(f'plt{n}.h5', n, 10_000)",
        ana="""
        from mpi4py import MPI
        for n in range(rank, 1000, ranks):
            assert read(f"plt{n}.h5") == n
            MPI.COMM_WORLD.barrier()
        """,
    )
    summary = flow.run(pair(reader="ranks: 2", read="window: 1")).summary
    assert summary["stats"]["peak_resident_bytes"] < 20 * 90_000 and warnings(summary) == []


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("mode", ["memory", "both"])
def test_ranks_open_a_file_together(flow, mode):
    Build("2-mpich").compile(Path(__file__).with_name("parallel.c"), flow.path / "parallel")
    workflow = pair("p.h5", mode, "ranks: 3", "ranks: 2")
    workflow = workflow.replace("python sim.py", "./parallel write p.h5")
    assert (
        warnings(flow.run(workflow.replace("python ana.py", "./parallel read p.h5")).summary) == []
    )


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
def test_a_writer_waits_for_memory_that_a_reader_will_free(flow):
    flow.programs(
        sim="for n in range(6): write(f'plt{n}.h5', n, 3 << 20)",
        ana="assert [read(f'plt{n}.h5') for n in range(6)] == list(range(6))",
    )
    flow.run(pair() + "staging: {memory: 40MiB, spill: false}")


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
    assert list(flow.path.glob("*.h5")) == []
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


SOUND = """\
tasks:
  sim:
    command: python sim.py
    writes: ["plt*.h5"]
  ana:
    command: python sim.py
    reads: ["plt*.h5"]
data:
  "plt*.h5":
    hdf5: memory
"""


@pytest.mark.parametrize(
    ("old", "new", "line", "expected"),
    [
        ("memory", "disk", 10, "is 'disk'"),
        ("memory", "memory\n    archive: a.h5", 11, "Write `hdf5: both`"),
        ("memory", "memory\n    external: true", 11, "hetstage exec"),
        ("memory", "memory\n    datasets: {u: file}", 11, "Start from the root"),
        ("memory", "memory\n    datasets: {/u: {shalow: true}}", 11, "'shallow'"),
        ("memory", "memory\n  '*.h5': {hdf5: file}", 9, "Give each file one pattern"),
        ("hdf5: memory", "shallow: true", 10, "Add `hdf5`"),
        ("hdf5: memory", "queue: 2", 4, "nothing says where they go"),
        ('reads: ["plt*.h5"]', "reads: plt3.h5", 7, "Name that pattern"),
        ('    writes: ["plt*.h5"]', "", 7, "no task writes it"),
        ("  ana:", "  ana:\n    env: {HDF5_VOL_CONNECTOR: async}", 7, "only one connector"),
    ],
)
def test_a_fault_is_named_with_its_line(load, old, new, line, expected):  # noqa: F811
    faults = refusal(load, SOUND.replace(old, new))
    assert any(f.startswith(f"{line}: ") and expected in f for f in faults), faults


def test_a_missing_connector_and_an_old_hdf5_are_refused(load, tmp_path, monkeypatch):  # noqa: F811
    package = tmp_path / "old" / "h5py"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package.parent / "netCDF4").mkdir()
    (package.parent / "netCDF4" / "__init__.py").touch()
    library = package / "libhdf5_serial.so.103"
    shared = ["cc", "-shared", "-xc", "/dev/null", "-xnone", "-Wl,--no-as-needed", "-o"]
    subprocess.run([*shared, library, f"-Wl,-soname,{library.name}"], check=True)
    subprocess.run([*shared, package / "defs.so", library], check=True)
    old = SOUND.replace("  ana:", f"  ana:\n    env: {{PYTHONPATH: {package.parent}}}")
    [fault] = refusal(load, old.replace("python", sys.executable))
    assert "task 'ana'" in fault and "uses HDF5 1.10" in fault
    monkeypatch.setattr(_settings, "CONNECTOR", tmp_path / "none.so")
    assert "Reinstall hetstage" in refusal(load, SOUND)[0]
