"""Looking at a live run, debugging one of its tasks, and building a workflow in Python."""

import json
import os
import pty
import select
import signal
import subprocess
import termios
from pathlib import Path

import numpy as np
import pytest
from workflow.compiled import LINKING, SOLVER, build

import hetstage as hs


def ask(project, *arguments):
    """A command beside a run that goes on."""
    process = project.start(*arguments, stdin=subprocess.DEVNULL)
    return "".join(process.communicate(timeout=90)), process.returncode


@pytest.mark.parametrize("staging", ["{}", pytest.param("{service: kept}", marks=pytest.mark.full)])
def test_ls_and_status_show_a_live_run(project, staging):
    project.programs(
        sim="""
        stage.put("u", np.zeros((2, 3), "f4"), 0)
        mark("sim", os.getpid())
        until("go")
        stage.put("u", np.zeros((2, 3), "f4"), 1)
        """,
        plot="stage.get('u', 1)",
    )
    process = project.launch(f"""
        staging: {staging}
        tasks:
          sim: {{command: python sim.py, writes: [u]}}
          plot: {{command: python plot.py, reads: [u]}}
          report: {{command: echo, after: plot}}
        """)
    pid = int(project.marked("sim"))
    project.until(lambda: project.summary()["tasks"]["sim"]["processes"])
    [listed] = json.loads(ask(project, "ls", "run", "--json")[0])
    assert (listed["name"], listed["steps"], listed["shape"]) == ("u", [0], [2, 3])
    project.until(lambda: "plot (rank 0) waits" in ask(project, "status", "run")[0])
    text, status = ask(project, "status", "run", "--json")
    tasks = json.loads(text)["tasks"]
    assert (status, tasks["report"]["status"]) == (0, "waiting")
    assert tasks["sim"]["processes"] == [{"rank": 0, "host": os.uname().nodename, "pid": pid}]
    project.write("go", "")
    assert process.wait(90) == 0
    if "service" in staging:
        ask(project, "stop", "kept", "--discard")
        project.until(lambda: not project.processes())
    project.finish(process)
    text, status = ask(project, "status", "run")
    assert (text.splitlines()[0].rpartition("/")[2], status) == ("run is done.", 1)


@pytest.mark.full
def test_a_run_whose_launcher_was_killed_is_not_shown_as_running(project):
    process = project.launch("tasks: {a: {command: sleep 600}}")
    project.until(lambda: project.summary()["tasks"]["a"]["processes"])
    process.kill()
    project.until(lambda: not project.processes())
    project.finish(process)
    assert "has lost its launcher" in ask(project, "status", "run")[0]
    assert "is over (killed)" in ask(project, "ls", "run")[0]


class Terminal:
    """`hetstage attach` on a pseudo-terminal that controls it, as a user's does."""

    def __init__(self, project, *arguments):
        self.screen, self.line = pty.openpty()
        self.modes = termios.tcgetattr(self.line)
        self.shown = b""
        project.prefix = ["sh", "-c", f'exec "$@" <>{os.ttyname(self.line)} >&0 2>&0', "sh"]
        self.process = project.start("attach", "run", *arguments)
        project.prefix = []

    def expect(self, text):
        while text.encode() not in self.shown:
            assert select.select([self.screen], [], [], 90)[0], self.shown
            self.shown += os.read(self.screen, 4096)
        self.shown = self.shown.partition(text.encode())[2]

    def answer(self, prompt, keys):
        self.expect(prompt)
        os.write(self.screen, keys.encode())

    def finish(self):
        self.process.communicate(timeout=90)
        assert termios.tcgetattr(self.line) == self.modes
        os.close(self.screen)
        os.close(self.line)
        return self.process.returncode


def manual_run(project, workflow):
    project.env["TERM"] = "dumb"
    process = project.launch(workflow, "--manual", "sim")
    assert "hetstage attach run sim -- COMMAND" in process.stderr.readline()
    return process


def test_one_rank_of_a_manual_task_runs_under_pdb(project):
    project.programs(
        sim="""
        from mpi4py import MPI
        value = 10 + MPI.COMM_WORLD.allreduce(1)
        stage.put("u", [value], box=np.s_[rank : rank + 1], shape=(2,))
        """,
        plot="print(stage.get('u'))",
    )
    last_line = len((project.path / "sim.py").read_text().splitlines())
    process = manual_run(
        project,
        """
        tasks:
          sim: {command: python sim.py, ranks: 2, writes: [u], timeout: 0.01}
          plot: {command: python plot.py, reads: [u]}
        """,
    )
    text, status = ask(project, "attach", "run", "sim", "--", "python", "smi.py")
    assert (status, "Did you mean 'sim.py'?" in text) == (2, True)
    terminal = Terminal(project, "sim", "--rank", "1", "--", "python", "-m", "pdb", "sim.py")
    terminal.answer("(Pdb) ", f"tbreak {last_line}\r")
    terminal.answer("(Pdb) ", "continue\r")
    terminal.answer("(Pdb) ", "!value *= 2\r")
    terminal.answer("(Pdb) ", "continue\r")
    terminal.answer("(Pdb) ", "quit\r")
    assert terminal.finish() == 0
    run = project.finish(process)
    assert (run.status, run.lines("plot")) == (0, ["[12 24]"])


@pytest.mark.full
def test_gdb_gets_ctrl_c_and_the_rank_its_place_in_mpi(project):
    waiting = 'puts("spinning"); while (spins) {} return solve();'
    source = "volatile int spins = 1;\n" + SOLVER.replace("return solve();", waiting)
    source = source.replace("while (spins)", 'while (spins && *getenv("HETSTAGE_RANK") == 48)')
    build(project, "sim", source, "-g", *LINKING["MPICH"])
    process = manual_run(project, "tasks: {sim: {command: ./sim, ranks: 2}}")
    terminal = Terminal(project, "sim", "--", "gdb", "-q", "-nx", "-ex", "set height 0", "./sim")
    terminal.answer("(gdb) ", "run\r")
    terminal.answer("spinning", "\x03")
    terminal.expect("SIGINT")
    terminal.answer("(gdb) ", "set var spins = 0\r")
    terminal.answer("(gdb) ", "continue\r")
    terminal.expect("world of 2")
    terminal.answer("(gdb) ", "quit\r")
    assert terminal.finish() == 0
    assert project.finish(process).status == 0


@pytest.mark.full
def test_each_job_of_a_loop_is_attached_to_and_input_may_be_a_pipe(project):
    process = manual_run(
        project, "tasks: {sim: {command: cat, ranks: 2}}\nloops: {l: {tasks: sim, count: 2}}"
    )
    for arguments, words in [
        (["smi"], "Did you mean 'sim'?"),
        (["sim", "--rank", "2"], "has ranks 0 to 1"),
        (["sim", "--", "mpiexec", "cat"], "hetstage runs mpiexec itself"),
    ]:
        text, status = ask(project, "attach", "run", *arguments)
        assert (status, words in text) == (2, True)
    first = project.start("attach", "run", "sim", stdin=subprocess.PIPE)
    assert (first.communicate("a\nb", 90), first.returncode) == (("a\nb", ""), 0)
    failing = ["--all-ranks", "--", "sh", "-c", "exit $((HETSTAGE_RANK * 3))"]
    text, status = ask(project, "attach", "run", "sim", *failing)
    assert (text, status) == ("task 'sim' rank 1 exited with status 3\n", 1)
    assert project.finish(process).jobs("sim") == [(0, 0, "done"), (1, 0, "failed")]


@pytest.mark.full
def test_a_terminal_that_goes_away_fails_its_task(project):
    process = manual_run(project, "tasks: {sim: {command: sh}}")
    command = ["sh", "-c", "echo; exec sleep 600"]
    terminal = project.start("attach", "run", "sim", "--", *command, stdin=subprocess.DEVNULL)
    terminal.stdout.readline()
    terminal.kill()
    terminal.communicate()
    assert project.finish(process).summary["cause"]["text"] == "was killed by SIGHUP"


@pytest.mark.full
def test_a_run_that_waits_for_a_terminal_can_be_interrupted(project):
    process = manual_run(project, "tasks: {sim: {command: echo}}")
    process.send_signal(signal.SIGINT)
    assert project.finish(process).states == {"sim": "stopped"}
    assert "--manual TASK" in ask(project, "attach", "run", "sim")[0]
    assert "Did you mean 'sim'?" in ask(project, "run", ".", "--manual", "smi")[0]


def test_a_workflow_can_be_a_dict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sub").mkdir()
    tasks = {
        f"t{n}": {"command": ("echo", n, "$x", True, "a b"), "cwd": Path("sub"), "threads": None}
        for n in np.arange(2)
    }
    run = hs.run({"params": {"x": 0.5}, "tasks": tasks}, {"x": "007"}, quiet=True)
    assert run.path.parent == tmp_path / "runs"
    assert (run.path / "logs/t1.log").read_text() == "1 007 true a b\n"


@pytest.mark.full
def test_a_run_of_a_dict_can_be_resumed_by_the_command(project, monkeypatch):
    monkeypatch.chdir(project.path)
    workflow = {"staging": {"service": "kept"}, "tasks": {"a": {"command": "cat input"}}}
    try:
        assert hs.run(workflow, run_dir="run", check=False, quiet=True).status == "failed"
        project.write("input", "there")
        assert project.hetstage("run", "--resume", "run").lines("a")[-1] == "there"
    finally:
        ask(project, "stop", "kept", "--discard")


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ({"command": "echo", "rnaks": 2}, "workflow['tasks']['a']['rnaks']: unknown key"),
        ({"command": ["echo", print]}, "workflow['tasks']['a']['command'][1]: a builtin"),
        ({"command": "echo", "env": {1: 1, "1": 2}}, "['env']: its keys are not distinct"),
    ],
)
def test_a_fault_in_a_dict_is_named_by_its_keys(task, words):
    with pytest.raises(hs.WorkflowError) as caught:
        hs.run({"tasks": {"a": task}})
    assert words in str(caught.value)
