"""How tasks are started, and what a run leaves in its folder."""

import csv
import json
import os
import pty
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from hetstage.errors import WorkflowError
from hetstage.workflow.launch import runner
from hetstage.workflow.plan.loader import WorkflowFile


def test_each_task_is_its_own_mpi_job(project, mpi):
    project.programs(
        sim="""
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        assert (world.rank, world.size) == (rank, ranks)
        print(MPI.get_vendor()[0], world.allreduce(1))
        field = np.arange(105.0).reshape(3, 5, 7)
        mine = hs.decompose(field.shape, ranks, rank)
        for step in range(3):
            block = np.asfortranarray(field[mine] + step)
            stage.put("u", block, step, box=mine, shape=field.shape)
        """,
        analysis="""
        from mpi4py import MPI
        field = np.arange(105.0).reshape(3, 5, 7)
        mine = hs.decompose(field.shape, ranks, rank)
        for step in stage.steps("u"):
            block = stage.get("u", step, box=mine)
            np.testing.assert_array_equal(block, field[mine] + step)
            print(step, MPI.COMM_WORLD.allreduce(block.size))
        """,
    )
    run = project.run("""
        tasks:
          sim: {command: python sim.py, ranks: 3, writes: [u]}
          analysis: {command: python analysis.py, ranks: 2, reads: [u]}
        """)
    assert sorted(run.log("sim").splitlines()) == [f"[{rank}] {mpi} 3" for rank in range(3)]
    assert sorted(run.log("analysis").splitlines()) == [
        f"[{rank}] {step} 105" for rank in range(2) for step in range(3)
    ]

    summary = run.summary
    assert (summary["format_version"], summary["status"], summary["cause"]) == (1, "done", None)
    sim, analysis = summary["tasks"]["sim"], summary["tasks"]["analysis"]
    assert (sim["puts"], sim["put_bytes"]) == (9, 3 * 105 * 8)
    assert (analysis["gets"], analysis["get_bytes"]) == (6, 3 * 105 * 8)
    assert summary["variables"]["u"]["steps_complete"] == 3

    version, header, *rows = (run.folder / "trace.csv").read_text().splitlines()
    assert version.startswith("# hetstage trace 2 ")
    assert header.startswith("task,rank,op,variable,step,bytes,layout,start,wait,copy,")
    assert sorted(row[:5] for row in csv.reader(rows) if row[2] in ("put", "get")) == sorted(
        [task, str(rank), op, "u", str(step)]
        for task, ranks, op in (("sim", 3, "put"), ("analysis", 2, "get"))
        for rank in range(ranks)
        for step in range(3)
    )


def test_tasks_get_their_arguments_folder_and_environment(project):
    (project.path / "sub folder").mkdir()
    project.programs(
        show="""
        import json
        print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ), sys.executable, __name__]))
        """
    )
    project.env |= {"HETSTAGE_MPIEXEC": "/nowhere", "PMI_RANK": "7"}  # One rank needs no MPI.
    hostile = "a b; $(touch x) 'q\" [red]"
    run = project.run(
        """
        params: {n: 007, text: plain}
        tasks:
          show:
            command: python ../show.py $n "$text" $$HOME ''
            cwd: sub folder
            env: {SIZE: "${n}x", ON: yes}
        """,
        *("--set", f"text={hostile}"),
    )
    arguments, cwd, env, interpreter, name = json.loads(run.log("show"))
    assert arguments == ["007", hostile, "$HOME", ""]
    assert (Path(cwd).name, interpreter, name) == ("sub folder", sys.executable, "__main__")
    assert (env["SIZE"], env["ON"], env["HETSTAGE_TASK"]) == ("007x", "yes", "show")
    assert env["HETSTAGE_RUN_DIR"] == str(run.folder)
    assert "PMI_RANK" not in env
    assert run.summary["params"] == {"n": "007", "text": hostile}


def test_python_programs_run_as_python_runs_them(project):
    project.write("sibling.py", "import sys; print(__name__, sys.argv[1:], sys.flags.optimize)")
    project.write("tool", "#!/usr/bin/env python3\nimport sibling").chmod(0o755)
    project.write(
        "pool.py",
        """
        import multiprocessing
        def square(x):
            return x * x
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(square, [2, 3]))
        """,
    )
    run = project.run("""
        tasks:
          module: {command: python -O -m sibling a}
          code: {command: [python3, -c, import sibling, b]}
          script: {command: ./tool c}
          pool: {command: python pool.py}
        """)
    assert {task: run.log(task).strip() for task in run.states} == {
        "module": "__main__ ['a'] 1",
        "code": "sibling ['b'] 0",
        "script": "sibling ['c'] 0",
        "pool": "[4, 9]",
    }


def test_a_task_runs_a_program_that_an_earlier_one_made(project):
    project.write("make.sh", 'cp "$(which echo)" "$HETSTAGE_RUN_DIR/echo"')
    run = project.run(
        """
        tasks:
          use: {command: $HETSTAGE_RUN_DIR/echo made, after: make}
          make: {command: sh make.sh}
        """,
        "--follow",
    )
    assert run.log("use") == "made\n"
    assert "use | made" in run.out


def test_launcher_args_reach_mpiexec(project, mpi):
    option = {"MPICH": "-genv GIVEN yes", "Open MPI": "-x GIVEN=yes"}[mpi]
    run = project.run(f"""
        tasks:
          a:
            command: [python, -c, "import os; print(os.environ['GIVEN'])"]
            launcher_args: {option}
        """)
    assert run.log("a") == "yes\n"


def test_lines_of_different_ranks_stay_whole(project):
    project.programs(
        chatter="""
        for line in range(2000):
            os.write(1, b"%d " % rank)
            os.write(2, b"%d\\n" % line)
        os.write(1, b"\\xff unfinished")
        """
    )
    run = project.run("tasks: {a: {command: python chatter.py, ranks: 2}}")
    lines = (run.folder / "logs/a.log").read_bytes().splitlines()
    for rank in range(2):
        own = [line[4:] for line in lines if line.startswith(b"[%d] " % rank)]
        assert own == [b"%d %d" % (rank, line) for line in range(2000)] + [b"\xff unfinished"]


def test_another_mpis_mpiexec_is_refused(project, open_mpi):
    project.env["HETSTAGE_MPIEXEC"] = "mpiexec.openmpi"
    run = project.run("tasks: {a: {command: python -c pass, ranks: 3}}", status=2)
    assert "workflow.yaml:1: task 'a': MPI mismatch: its mpi4py uses MPICH" in run.err
    assert "belongs to Open MPI" in run.err
    assert not run.folder.exists()


def test_a_mismatch_that_only_shows_at_run_time_is_named(project, mpi, open_mpi):
    if mpi == "MPICH":  # Otherwise the first mpiexec, MPICH's, is the wrong one.
        project.env["HETSTAGE_MPIEXEC"] = "mpiexec.openmpi"
    project.write("hidden.py", "from mpi4py import MPI\nimport hetstage\nhetstage.connect()")
    project.write("start.sh", "[ $HETSTAGE_RANK = 1 ] || python hidden.py")
    run = project.run("tasks: {a: {command: sh start.sh, ranks: 2}}", status=1)
    assert "mpiexec" in run.err.partition("First failure: task 'a'")[2]
    assert "mismatch" in run.err


def test_each_program_gets_the_mpiexec_of_its_library(project, open_mpi):
    source = project.write(
        "size.cpp",
        """
        #include <cstdio>
        extern "C" {
        extern char ompi_mpi_comm_world[];
        int MPI_Init(int*, char***), MPI_Comm_size(void*, int*), MPI_Finalize();
        }
        int main() {
          int size = 0;
          MPI_Init(nullptr, nullptr);
          MPI_Comm_size(ompi_mpi_comm_world, &size);
          std::printf("%d\\n", size);
          return MPI_Finalize();
        }
        """,
    )
    subprocess.run(["c++", source, "-l:libmpi.so.40", "-o", project.path / "size"], check=True)
    project.write("size.py", "from mpi4py import MPI\nprint(MPI.COMM_WORLD.size)")
    run = project.run("""
        tasks:
          open-mpi: {command: ./size, ranks: 2}
          mpich: {command: python size.py, ranks: 2}
        """)
    for task in ("open-mpi", "mpich"):
        assert sorted(run.log(task).splitlines()) == ["[0] 2", "[1] 2"]


def test_without_mpi_only_several_ranks_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    file = tmp_path / "w.yaml"
    file.write_text("params: {n: 1}\ntasks:\n  a:\n    command: /bin/true\n    ranks: $n\n")
    assert runner.preview(WorkflowFile(file), {}, None).tasks["a"].ranks == 1
    with pytest.raises(WorkflowError, match=r"w.yaml:5: .*needs MPI.*hetstage\[mpich\]"):
        runner.preview(WorkflowFile(file), {"n": "2"}, None)


def test_a_run_in_another_thread_can_be_stopped(tmp_path):
    (file := tmp_path / "w.yaml").write_text("tasks: {a: {command: sleep 1000, writes: u}}")
    stop = threading.Event()
    observer = SimpleNamespace(update=lambda _: stop.set(), warn=pytest.fail)
    with ThreadPoolExecutor() as pool:
        arguments = (WorkflowFile(file), {}, tmp_path / "run", observer)
        summary = pool.submit(runner.run, *arguments, stop=stop).result()
    assert summary["status"] == "interrupted"
    assert [job["status"] for job in summary["tasks"]["a"]["jobs"]] == ["stopped"]
    assert summary["variables"]["u"]["writers"] == ["a"]


def test_the_default_folder_holds_a_workflow_that_runs_the_same(project):
    project.write("w.yaml", "name: ../my run\nparams: {x: a}\ntasks: {a: {command: echo $x $$}}")
    assert project.hetstage("run", "w.yaml", "--set", "x=$b").status == 0
    [first] = (project.path / "runs").iterdir()
    assert first.name.startswith("my-run-2")
    assert project.hetstage("run", first / "workflow.resolved.yaml").status == 0
    logs = [log.read_text() for log in project.path.glob("runs/*/logs/a.log")]
    assert logs == ["$b $\n", "$b $\n"]


def test_a_folder_in_use_or_with_other_files_is_refused(project):
    project.programs(wait="mark('started'); until('go')")
    first = project.launch("tasks: {a: {command: python wait.py}}")
    project.marked("started")
    second = project.start("run", "workflow.yaml", "--run-dir", "run")
    assert "another run is using" in second.communicate()[1]
    assert second.returncode == 2
    project.write("go", "")
    assert project.finish(first).status == 0

    mine = project.write("summary.json", "mine")
    refused = project.hetstage("run", "workflow.yaml", "--run-dir", ".")
    assert (refused.status, mine.read_text()) == (2, "mine")
    assert "would overwrite summary.json" in refused.err


def test_a_terminal_shows_live_progress_with_text_as_text(project):
    project.programs(a=r"print('[bold]step 1\x1b]0;title\x07\x1b[2J'); until('go')")
    project.env |= {"TERM": "xterm", "COLUMNS": "120"}
    screen, terminal = pty.openpty()
    process = project.launch("tasks: {a: {command: python a.py}}", stdout=terminal)
    os.close(terminal)
    shown = b""
    while b"[bold]step 1" not in shown:
        shown += os.read(screen, 4096)
    assert b"running" in shown
    project.write("go", "")
    with suppress(OSError):  # EIO, once the launcher has gone.
        while True:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert project.finish(process).status == 0
    assert b"Done in" in shown
    assert b"\x1b[2J" not in shown
    assert b"\x1b]0;" not in shown


def test_a_closed_pipe_does_not_end_the_run(project, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    project.programs(a="until('go')")
    reading, writing = os.pipe()
    process = project.launch("tasks: {a: {command: python a.py}}", stdout=writing)
    os.close(writing)
    assert os.read(reading, 7) == b"Running"
    os.close(reading)
    project.write("go", "")
    run = project.finish(process)
    assert (run.status, run.states, run.err) == (0, {"a": "done"}, "")
