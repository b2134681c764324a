"""Runs that end badly. The `project` fixture checks that no process or scratch file stays."""

import os
import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import h5py
import pytest
from hosts.cluster import why_not
from workflow.conftest import quick_under

# Each rank notes the shared memory that MPI has given it.
IN_MPI = """
from mpi4py import MPI
world = MPI.COMM_WORLD
world.Barrier()
with open("/proc/self/maps") as maps:
    mark(f"segments-{rank}", " ".join(word for word in maps.read().split() if "/dev/shm/" in word))
world.Barrier()
"""


def segments_left(project):
    noted = [word for rank in range(2) for word in project.marked(f"segments-{rank}").split()]
    assert noted
    return [path for path in noted if Path(path).exists()]


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("raise ValueError('bad cell')", "raised ValueError: bad cell"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", "was killed by SIGSEGV"),
        ("world.Abort(7)", "aborted the MPI job with code 7"),
        pytest.param("sys.exit(3)", "exited with status 3", marks=pytest.mark.full),
        pytest.param("os._exit(3)", "exited with status 3", marks=pytest.mark.full),
    ],
)
def test_a_rank_fails_while_another_is_in_a_barrier(project, mpi, fault, text):
    project.programs(
        sim=f"{IN_MPI}\nif rank == 1:\n    print('last words')\n    {fault}\nworld.Barrier()"
    )
    run = project.run(
        """
        tasks:
          sim: {command: python sim.py, ranks: 2}
          bystander: {command: sleep 600, writes: [x]}
          report: {command: echo, after: [sim]}
        """,
        status=1,
    )
    assert run.states == {"sim": "failed", "bystander": "stopped", "report": "not started"}
    casualties, _, cause = run.err.partition("First failure: ")
    assert "bystander: stopped" in casualties
    assert re.match(f"task 'sim' rank 1 {text}\n", cause)
    assert "| last words" in cause or "End of error message" in cause  # Open MPI's long backtrace.
    assert cause.endswith("Its log: run/logs/sim.log\n")
    if "raise" in fault:
        assert f'Traceback (most recent call last):\n  |   File "{project.path}/sim.py"' in cause
    assert segments_left(project) == []


def test_staged_steps_outlive_a_killed_writer(project):
    project.programs(
        sim="""
        for step in range(3):
            stage.put("u", np.full(9000, step), step)
        with stage.reserve("u", 3, dtype="i8", shape=(9000,)) as half:
            half[:4500] = 3
            os.kill(os.getpid(), signal.SIGKILL)
        """,
        analysis="""
        try:
            stage.get("u", 3)
        finally:
            print("got", [int(stage.get("u", step)[-1]) for step in range(3)])
        """,
    )
    run = project.run(
        """
        tasks:
          analysis: {command: python analysis.py, reads: [u]}
          sim: {command: python sim.py, writes: [u]}
        data: {u: {archive: u.h5}}
        """,
        status=1,
    )
    casualties, _, cause = run.err.partition("First failure: ")
    assert cause.startswith("task 'sim' rank 0 was killed by SIGKILL")
    assert "analysis: rank 0 raised PeerFailed" in casualties
    assert "got [0, 1, 2]" in run.log("analysis")
    assert "sim" in run.log("analysis").splitlines()[-1]
    with h5py.File(run.folder / "u.h5") as archive:
        assert {name: data[-1] for name, data in archive["u"].items()} == {"0": 0, "1": 1, "2": 2}


def test_an_archive_that_lacks_a_lent_step_fails_the_run_and_has_the_others(project):
    project.programs(
        sim="""
        loan = stage.put("u", np.zeros(9000), 0, box=np.s_[:9000], shape=(9001,), borrow=True)
        os._exit(0)
        """,
        rest="""
        stage.put("u", [0.0], 0, box=np.s_[9000:], shape=(9001,))
        stage.put("u", np.ones(3), 1)
        """,
    )
    run = project.run(
        """
        tasks:
          sim: {command: python sim.py, writes: [u]}
          rest: {command: python rest.py, writes: [u], after: sim}
        data: {u: {archive: u.h5}}
        """,
        status=1,
    )
    assert "First failure: task 'archive.u' rank 0 raised PeerFailed" in run.err
    with h5py.File(run.folder / "u.h5") as archive:
        assert list(archive["u"]) == ["1"]


def test_a_task_past_its_timeout_is_killed_with_its_daemons(project):
    project.write("stubborn.sh", "trap '' TERM; setsid sleep 600 & sleep 600")
    run = project.run("tasks: {a: {command: sh stubborn.sh, timeout: 0.5s}}", status=1)
    assert "First failure: task 'a' ran past its timeout of 0.5 s" in run.err


def test_an_mpiexec_that_refuses_its_arguments_is_quoted(project, mpi):
    run = project.run(
        "tasks: {a: {command: python -c pass, ranks: 2, launcher_args: --no-such-thing}}", status=1
    )
    assert "task 'a' failed: its mpiexec exited with status" in run.err
    assert "no-such-thing" in run.log("a")


def test_a_program_that_was_never_made_fails_its_task(project):
    run = project.run(
        "tasks: {a: {command: echo}, b: {command: $HETSTAGE_RUN_DIR/solver, after: a}}", status=1
    )
    assert run.states == {"a": "done", "b": "failed"}
    assert "task 'b' could not be started: the program" in run.err


def test_a_deadlock_prints_its_cycle(project):
    project.programs(echo="stage.put(sys.argv[2], stage.get(sys.argv[1]))")
    run = project.run(
        """
        tasks:
          fine: {command: python echo.py a b, ranks: 2, reads: [a], writes: [b]}
          coarse: {command: python echo.py b a, reads: [b], writes: [a]}
        """,
        status=1,
    )
    assert run.summary["cause"]["kind"] == "deadlock"
    cycle = run.err.partition("Deadlock")[2]
    assert all(name in cycle for name in ("fine", "coarse", "'a'", "'b'"))


@pytest.mark.full
def test_a_stall_is_reported_and_the_run_goes_on(project):
    project.programs(sim="until('go'); stage.put('u', 1.0)", analysis="stage.get('u')")
    process = project.launch("""
        tasks:
          sim: {command: python sim.py, writes: [u]}
          analysis: {command: python analysis.py, reads: [u]}
        """)
    assert "No data has moved" in process.stderr.readline()
    assert "analysis (rank 0)" in process.stderr.readline()
    project.write("go", "")
    assert project.finish(process).status == 0


def test_a_dead_server_is_the_first_failure(project):
    project.write(
        "plugin.py", f"import os\nopen(r'{project.path}/pid', 'w').write(str(os.getpid()))"
    )
    project.programs(sim="until('never')", analysis="mark('connected'); stage.get('u')")
    process = project.launch("""
        staging: {plugins: plugin.py}
        tasks:
          sim: {command: python sim.py, writes: [u]}
          analysis: {command: python analysis.py, reads: [u]}
        """)
    project.marked("connected")
    os.kill(int(project.marked("pid")), signal.SIGKILL)
    run = project.finish(process)
    assert run.status == 1
    assert "First failure: the staging server was killed by SIGKILL" in run.err


def test_a_plugin_file_that_raises_starts_nothing(project):
    project.write("plugin.py", "raise RuntimeError('no licence')")
    run = project.run("staging: {plugins: [plugin.py]}\ntasks: {a: {command: touch x}}", status=1)
    assert "no licence" in run.err
    assert not (project.path / "x").exists()


@pytest.mark.parametrize(
    "number",
    [
        signal.SIGINT,
        pytest.param(signal.SIGTERM, marks=pytest.mark.full),
        pytest.param(signal.SIGHUP, marks=pytest.mark.full),
    ],
)
@quick_under("MPICH")
def test_an_interruption_stops_the_tasks_and_completes_the_archive(project, mpi, number):
    project.programs(
        sim=f"""{IN_MPI}
for step in range(3):
    stage.put("u", [step], step, box=np.s_[rank : rank + 1], shape=(2,))
world.Barrier()
mark("put")
until("never")
"""
    )
    process = project.launch("""
        tasks: {sim: {command: python sim.py, ranks: 2, writes: [u]}}
        data: {u: {archive: u.h5}}
        """)
    project.marked("put")
    os.killpg(process.pid, number)  # As a terminal does.
    run = project.finish(process)
    assert (run.status, run.summary["status"]) == (130, "interrupted")
    assert run.states == {"sim": "stopped", "archive.u": "done"}
    assert run.err.endswith(f"Interrupted by {number.name}.\n")
    with h5py.File(run.folder / "u.h5") as archive:
        assert [list(data) for data in archive["u"].values()] == [[0, 0], [1, 1], [2, 2]]
    assert segments_left(project) == []


def test_ctrl_c_while_the_server_starts(project):
    project.write(
        "plugin.py", f"import time\nopen(r'{project.path}/loading', 'w')\ntime.sleep(600)"
    )
    process = project.launch("staging: {plugins: [plugin.py]}\ntasks: {a: {command: echo}}")
    project.marked("loading")
    os.killpg(process.pid, signal.SIGINT)
    run = project.finish(process)
    assert run.status == 130
    assert "Traceback" not in run.err


@quick_under("MPICH")
def test_a_killed_launcher_leaves_nothing_and_its_folder_works_again(project, mpi):
    project.programs(
        sim=f"""{IN_MPI}
stage.put("u", np.zeros(10**5), box=np.s_[rank * 10**5 : (rank + 1) * 10**5], shape=(2 * 10**5,))
os.system("setsid sleep 600 &")
mark(f"put-{{rank}}")
until("go")
"""
    )
    workflow = """
        tasks: {sim: {command: python sim.py, ranks: 2, writes: [u]}}
        data: {u: {archive: u.h5}}
        """
    process = project.launch(workflow)
    project.marked("put-0")
    project.marked("put-1")
    process.kill()
    project.until(lambda: not project.processes())
    assert project.finish(process).summary["status"] == "running"
    assert segments_left(project) == []
    assert list(project.scratch.iterdir()) == []

    project.write("go", "")
    assert project.run(workflow).states == {"sim": "done", "archive.u": "done"}


@pytest.mark.full
def test_a_run_whose_processes_are_all_killed_at_once_starts_again_in_its_folder(project):
    project.programs(
        sim="""
        import h5py
        stage.put("u", np.full(9000, int(sys.argv[1])))
        with h5py.File("out.h5", "w") as file:
            file["x"] = np.full(9000, int(sys.argv[1]))
        mark("put")
        until("go")
        """,
        analysis="""
        import h5py
        until("go")
        print(stage.get("u")[-1], h5py.File("out.h5")["x"][-1])
        """,
    )
    workflow = """
        params: {n: 1}
        tasks:
          sim: {command: python sim.py $n, writes: [u, out.h5]}
          analysis: {command: python analysis.py, reads: [u, out.h5]}
        data: {u: {archive: u.h5}, out.h5: {hdf5: memory}}
        """
    process = project.launch(workflow)
    project.marked("put")

    def signal_all(number):
        for pid in (found := project.processes()):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return found

    signal_all(signal.SIGSTOP)  # So that none can clear up after another.
    project.until(lambda: not signal_all(signal.SIGKILL))
    project.finish(process)
    project.write("go", "")
    assert project.run(workflow, "--set", "n=2").lines("analysis") == ["2 2"]
    for left in project.scratch.iterdir():
        shutil.rmtree(left)


@pytest.mark.parametrize("servers", [1, pytest.param(2, marks=pytest.mark.full)])
def test_more_data_than_a_containers_dev_shm_holds(project, servers):
    if reason := why_not():
        pytest.skip(f"cannot mount a small file system: {reason}")
    mount = 'mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"'
    project.prefix = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    project.programs(
        sim="""
        rows = np.s_[rank * 6 : rank * 6 + 6]
        stage.put("u", np.full((6, 1 << 20), rank + 1.0), box=rows, shape=(12, 1 << 20))
        """,
        analysis='print(int(stage.get("u").sum()) >> 20)',
    )
    run = project.run(f"""
        staging: {{servers: {servers}, memory: 256MiB, spill: false}}
        tasks:
          sim: {{command: python sim.py, ranks: 2, writes: [u]}}
          analysis: {{command: python analysis.py, reads: [u]}}
        """)
    assert run.lines("analysis") == ["18"]
