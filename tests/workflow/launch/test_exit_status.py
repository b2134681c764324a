"""A task is done only if its MPI job was whole, and did not abort."""

import os
import shlex
import subprocess

import pytest
from workflow.compiled import LINKING, SOLVER, build
from workflow.conftest import quick_under

from hetstage.programs import preload
from hetstage.programs.find_mpi import choose_mpiexec
from hetstage.workflow.plan.commands import find_program

full = pytest.mark.full

# Only one rank starts Open MPI alone, since two would race to make its session folder.


@pytest.mark.parametrize(
    ("command", "ranks", "code"),
    [
        ("[sh, -c, './solver; true']", 1, 0),
        pytest.param("./solver", 1, 256, marks=full),
        pytest.param("./solver", 2, 0, marks=full),
        pytest.param("python abort.py", 1, 0, marks=full),
    ],
)
@quick_under("MPICH")
def test_an_abort_fails_its_task_whatever_its_status(project, mpi, command, ranks, code):
    build(project, "solver", SOLVER, *LINKING[mpi])
    project.write("abort.py", "from mpi4py import MPI\nprint('world of 1')\nMPI.COMM_WORLD.Abort()")
    run = project.run(
        f"""
        tasks:
          sim: {{command: {command}, ranks: {ranks}, env: {{ABORT: {code}}}}}
          publish: {{command: echo, after: sim}}
        """,
        status=1,
    )
    assert run.states == {"sim": "failed", "publish": "not started"}
    assert run.summary["cause"]["text"] == f"aborted the MPI job with code {code}"
    assert f"world of {ranks}" in run.log("sim")


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os.kill(os.getpid(), 9)", 1),
        pytest.param("ctypes.CDLL(None).exit(3)", 1, marks=full),
        pytest.param("MPI.Finalize(); sys.exit(3)", 0, marks=full),
    ],
)
def test_a_pipe_does_not_hide_that_all_ranks_have_died_in_their_world(project, ending, status):
    project.programs(
        sim=f"import ctypes\nfrom mpi4py import MPI\nMPI.COMM_WORLD.Barrier()\n{ending}"
    )
    workflow = "tasks: {sim: {command: [sh, -c, python sim.py | cat], ranks: 2}}"
    run = project.run(workflow, status=status)
    assert ("has failed or not finished" in run.err) == bool(status)


def test_a_program_behind_a_wrapper_gets_the_mpiexec_of_its_library(project, open_mpi):
    build(project, "solver", SOLVER, *LINKING["Open MPI"])
    for command in ["env", "A=1", "./solver"], ["sh", "-c", "cd .&&'./solver' <in.dat"]:
        assert choose_mpiexec(find_program(command, project.path, {})).family == "Open MPI"


def test_a_tasks_own_path_chooses_its_mpiexec(tmp_path):
    (tmp_path / "mpiexec").touch(0o755)
    program = find_program(["/bin/true"], tmp_path, {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert choose_mpiexec(program).path == str(tmp_path / "mpiexec")


def test_a_second_mpi_that_is_loaded_later_fails_the_task(project, open_mpi):
    build(project, "solver.so", SOLVER, "-shared", "-fPIC", *LINKING["Open MPI"])
    project.programs(sim="import ctypes\nif rank: ctypes.CDLL('./solver.so').solve()")
    run = project.run("tasks: {sim: {command: python sim.py, ranks: 2}}", status=1)
    assert "is in an MPI world of one rank" in run.summary["cause"]["text"]
    assert "libmpi.so.40" in run.summary["cause"]["text"]


@full
def test_two_mpis_in_one_process_fail_the_task(project, open_mpi):
    build(project, "solver.so", SOLVER, "-shared", "-fPIC", *LINKING["Open MPI"])
    project.write(
        "sim.py",
        """
        import ctypes
        from mpi4py import MPI
        print("mpi4py has", MPI.COMM_WORLD.size)
        MPI.COMM_WORLD.Barrier()
        if MPI.COMM_WORLD.rank:
            ctypes.CDLL("./solver.so").solve()
        """,
    )
    run = project.run("tasks: {sim: {command: python sim.py, ranks: 2}}", status=1)
    assert "mpi4py has 2" in run.log("sim")
    assert "libmpi.so.40" in run.summary["cause"]["text"]


@full
def test_a_script_that_hides_another_mpi_fails_the_task(project, open_mpi):
    build(project, "solver", SOLVER, *LINKING["Open MPI"])
    project.write("start.sh", "[ $HETSTAGE_RANK = 0 ] || ./solver || true")
    run = project.run("tasks: {sim: {command: sh start.sh, ranks: 2}}", status=1)
    assert "is in an MPI world of one rank" in run.summary["cause"]["text"]


@full
def test_the_jobs_that_a_task_starts_are_its_own_business(project, open_mpi):
    build(project, "helper", SOLVER, *LINKING["Open MPI"])
    build(project, "solver", SOLVER, *LINKING["MPICH"])
    project.programs(
        driver="""
        import subprocess
        from mpi4py import MPI
        if rank:
            subprocess.run("./helper", check=True)
            assert subprocess.run("ABORT=3 ./helper", shell=True).returncode == 3
        """
    )
    run = project.run("""
        tasks:
          driver: {command: python driver.py, ranks: 2}
          nested: {command: [sh, -c, "mpiexec -n 2 ./solver"]}
        """)
    assert run.log("driver").count("world of 1") == 2
    assert run.log("nested").count("world of 2") == 2


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=full)])
@quick_under("MPICH")
def test_an_abort_under_a_ranks_own_mpiexec_is_the_ranks_to_judge(project, mpi, ranks):
    build(project, "solver", SOLVER, *LINKING[mpi])
    mpiexec = choose_mpiexec(find_program(["./solver"], project.path, {})).command(ranks, [])
    project.write("a.sh", f"[ $HETSTAGE_RANK != 0 ] || ABORT=3 {shlex.join(mpiexec)} ./solver || :")
    run = project.run(f"tasks: {{a: {{command: sh a.sh, ranks: {ranks}}}}}")
    assert f"world of {ranks}" in run.log("a")


def test_a_notice_never_goes_to_a_stranger_that_has_the_guards_id(project):
    """As on the other hosts of a job that a rank has launched."""
    build(project, "solver", SOLVER, *LINKING["MPICH"])
    with (
        project.write("results", "mine").open("a") as results,
        subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=results) as stranger,
    ):
        env = os.environ | preload.preloading("rank", {})
        env["HETSTAGE_NOTICES"] = f"/proc/{stranger.pid}/fd/1"
        subprocess.run(project.path / "solver", env=env, check=True)
    assert (project.path / "results").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "ranks", "words"),
    [
        ("python sim.py", 1, "aborted the MPI job with code 0"),
        pytest.param("env -u PMI_FD -u PMI_PORT python sim.py", 2, "world of one", marks=full),
        pytest.param("python sim.py", 2, "aborted the MPI job with code 0", marks=full),
    ],
)
def test_a_program_of_mpi_sessions_is_watched_too(project, command, ranks, words):
    project.write(
        "sim.py",
        """
        import mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        group = MPI.Group.Create_from_session_pset(MPI.Session.Init(), "mpi://WORLD")
        MPI.Intracomm.Create_from_group(group).Abort(0)
        """,
    )
    run = project.run(f"tasks: {{sim: {{command: {command}, ranks: {ranks}}}}}", status=1)
    assert words in run.summary["cause"]["text"]


@full
def test_any_exception_fails_a_rank_that_the_others_wait_for(project):
    project.programs(
        sim="""
        import asyncio
        from mpi4py import MPI
        if rank:
            raise asyncio.CancelledError
        MPI.COMM_WORLD.Barrier()
        """
    )
    run = project.run("tasks: {sim: {command: python sim.py, ranks: 2}}", status=1)
    assert run.summary["cause"]["text"] == "raised CancelledError"


def test_the_preloaded_library_brings_no_cpp_runtime():
    image = preload.library("rank").read_bytes()
    assert b"libstdc++" not in image
    assert b"terminate called" not in image


@full
def test_an_abort_through_fortrans_binding_is_seen(project, open_mpi):
    source = "use mpi_f08\ncall MPI_Init()\ncall MPI_Abort(MPI_COMM_WORLD, 0)\nend\n"
    file = project.write("sim.f90", source)
    subprocess.run(["mpifort.openmpi", file, "-o", project.path / "sim"], check=True)
    run = project.run("tasks: {sim: {command: ./sim}}", status=1)
    assert run.summary["cause"]["text"] == "aborted the MPI job with code 0"


@full
def test_a_program_under_the_address_sanitizer_starts(project):
    build(project, "sim", "int main(void) { return 0; }", "-fsanitize=address")
    own = 'const char* __asan_default_options(void) { return ""; }\nint main(void) { return 0; }'
    build(project, "own", own, "-fsanitize=address")
    run = project.run("tasks: {a: {command: env ASAN_OPTIONS= ./sim}, b: {command: ./own}}")
    assert run.states == {"a": "done", "b": "done"}


def test_a_serial_stand_in_for_mpi_is_left_alone(project):
    build(
        project, "libstub.so", "int MPI_Init(void* a, void* b) { return 42; }", "-shared", "-fPIC"
    )
    main = '#include <stdio.h>\nint MPI_Init();\nint main() { printf("%d", MPI_Init(0, 0)); }'
    build(project, "serial", main, str(project.path / "libstub.so"))
    run = project.run("tasks: {a: {command: ./serial, ranks: 2}}")
    assert sorted(run.lines("a")) == ["[0] 42", "[1] 42"]
