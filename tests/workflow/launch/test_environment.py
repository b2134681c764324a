"""A task gets what a shell would give it."""

import ast
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from control_groups import control_groups
from workflow.compiled import build

from hetstage.base.host import usable_cpus
from hetstage.programs.program import base_environment
from hetstage.workflow.jobs.standalone import python_main
from hetstage.workflow.plan.allocation import find_allocation
from hetstage.workflow.plan.commands import find_program
from hetstage.workflow.plan.placement import place
from hetstage.workflow.plan.threads import DefaultThreads


@pytest.mark.parametrize("command", [["python", "tool"], ["./tool"]])
def test_a_tasks_own_path_chooses_its_python(tmp_path, monkeypatch, command):
    for folder in "own", "inherited", "empty":
        (tmp_path / folder).mkdir()
    for file in "own/python", "inherited/python", "tool":
        (tmp_path / file).write_text("#!/usr/bin/env python\n")
        (tmp_path / file).chmod(0o755)
    monkeypatch.setenv("PATH", inherited := f"{tmp_path}/inherited")

    def python(**env):
        return find_program(command, tmp_path, env).python

    own = f"{tmp_path}/own/python"
    assert python(PATH=f"{tmp_path}/own:{inherited}") == python(PATH="empty:own") == own
    assert python() == python(PATH=f"empty:{inherited}:own") == sys.executable


def test_what_wraps_a_python_program_has_only_the_syntax_of_old_versions():
    tree = ast.parse(Path(python_main.__file__).read_text(), feature_version=(3, 4))
    newer = (ast.JoinedStr, ast.AnnAssign, ast.Starred, ast.Nonlocal)
    for node in ast.walk(tree):
        assert not isinstance(node, newer)
        assert not any(getattr(node, part, None) for part in ("annotation", "returns", "cause"))


def test_a_sites_settings_for_mpi_stay_and_an_enclosing_jobs_identity_goes(monkeypatch):
    settings = {"PMI_NO_PREINITIALIZE", "PMI_MMAP_SYNC_WAIT_TIME", "PMIX_MCA_gds", "PMIX_DEBUG"}
    identity = {"PMI_RANK", "PMI_FD", "PMIX_SERVER_URI41", "PMIX_NAMESPACE", "PALS_RANKID"}
    for name in settings | identity:
        monkeypatch.setenv(name, "1")
    assert (settings | identity) & base_environment().keys() == settings


def test_ranks_that_run_together_share_the_cores(load, monkeypatch):
    monkeypatch.setattr("hetstage.workflow.plan.threads.usable_cpus", lambda: 16)
    workflow = load("""
        tasks:
          sim: {command: echo, ranks: 4}
          fixed: {command: echo, ranks: 2, threads: 3}
          plot: {command: echo}
          last: {command: echo, after: [sim, fixed, plot]}
          crowd: {command: echo, ranks: 20, after: last}
        """)
    shares = DefaultThreads(workflow, place(workflow, find_allocation(workflow)))
    threads = {name: shares.threads(name, os.uname().nodename, 64) for name in workflow.tasks}
    assert threads == {"sim": 2, "fixed": 3, "plot": 2, "last": 16, "crowd": 1}


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/pod/a", {"pod/cpu.max": "250000 100000", "pod/a/cpu.max": "max 100000"}, 3),
        ("2:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "50", "cpu/cpu.cfs_period_us": "100"}, 1),
        ("2:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_a_containers_quota_bounds_the_cores(tmp_path, monkeypatch, membership, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    assert usable_cpus(control_groups(tmp_path, membership, files)) == cpus


def test_a_rank_has_its_share_its_folder_and_its_own_preloads(project):
    (project.path / "sub").mkdir()
    project.env.pop("OMP_NUM_THREADS", None)
    run = project.run("""
        tasks:
          shared: {command: printenv OMP_NUM_THREADS, ranks: 2}
          told:
            command: printenv OMP_NUM_THREADS PWD LD_PRELOAD
            launcher_args: -genv OMP_NUM_THREADS 7 -genv LD_PRELOAD libm.so.6
            cwd: sub
            after: shared
          claimed: {command: printenv OMP_NUM_THREADS HETSTAGE_THREADS, threads: 2, after: told}
        """)
    assert run.lines("claimed") == ["2", "2"]
    share = max(1, usable_cpus() // 2)
    assert sorted(run.lines("shared")) == [f"[0] {share}", f"[1] {share}"]
    threads, folder, preloads = run.lines("told")
    assert (threads, folder) == ("7", str(project.path / "sub"))
    assert preloads.endswith(":libm.so.6")


def test_what_a_program_printed_before_it_died_is_in_its_log(project):
    source = '#include <stdio.h>\n#include <stdlib.h>\nint main() { puts("cell 17"); abort(); }'
    build(project, "sim", source)
    project.write("sim.py", "import os\nprint('cell 18')\nos.abort()")
    run = project.run(
        """
        tasks:
          c: {command: [sh, -c, "ulimit -c 0; ./sim; true"]}
          python: {command: python -I sim.py, after: c}
        """,
        status=1,
    )
    assert (run.lines("c")[0], run.lines("python")) == ("cell 17", ["cell 18"])


def test_a_scripts_filter_of_its_output_may_finish_and_other_leftovers_are_ended(project):
    project.write(
        "a.sh",
        """
        sleep 600 &
        exec > >(while read -r line; do last=$line; done; echo "$last")
        seq 1000
        """,
    )
    last, note = project.run("tasks: {a: {command: bash a.sh}}").log("a").splitlines()
    assert (last, "has left running are ended" in note) == ("1000", True)


def test_warning_signals_reach_the_tasks_and_end_nothing_else(project):
    project.programs(
        sim="""
        for name in "SIGUSR1", "SIGUSR2":
            signal.signal(getattr(signal, name), lambda *_, name=name: mark(f"{name}-{rank}"))
        mark(f"ready-{rank}", os.getpid())
        until("go")
        stage.put("u", [rank], box=np.s_[rank : rank + 1], shape=(2,))
        """
    )
    process = project.launch("""
        tasks: {sim: {command: python sim.py, ranks: 2, writes: [u]}}
        data: {u: {archive: u.h5}}
        """)
    for rank in range(2):
        project.marked(f"ready-{rank}")
    process.send_signal(signal.SIGUSR2)
    for rank in range(2):
        project.marked(f"SIGUSR2-{rank}")
    project.until(lambda: project.summary()["tasks"]["archive.u"]["processes"])
    for pid in set(project.processes()) - {process.pid}:  # As Slurm does, but it has no mpiexec.
        if "hydra" not in (name := Path(f"/proc/{pid}/comm").read_text()) and "mpiexec" not in name:
            os.kill(pid, signal.SIGUSR1)
    for rank in range(2):
        project.marked(f"SIGUSR1-{rank}")
    project.write("go", "")
    assert project.finish(process).states == {"sim": "done", "archive.u": "done"}


@pytest.fixture
def stalled(project):
    """Starts a run, and stops its server while a task waits for the file `go`."""
    project.write("pid.py", f"import os\nopen(r'{project.path}/pid', 'w').write(str(os.getpid()))")
    project.programs(a="mark('started', os.getpid()); until('go')")

    def start(silence):
        process = project.launch(f"""
            staging: {{plugins: pid.py, silence: {silence}}}
            tasks: {{a: {{command: python a.py}}}}
            """)
        project.marked("started")
        os.kill(int(project.marked("pid")), signal.SIGSTOP)
        return process

    return start


def test_a_stalled_server_is_reported(project, stalled):
    run = project.finish(stalled(3))
    assert run.status == 1
    assert "First failure: the staging server has not answered for 3 s" in run.err


@pytest.mark.full
def test_a_run_whose_server_is_stalled_can_be_inspected_and_interrupted(project, stalled):
    process = stalled("1h")
    project.until(lambda: project.summary()["tasks"]["a"]["processes"])
    shown = project.start("status", "run").communicate()[0]
    assert project.marked("started") in shown
    assert "Its servers do not answer" in shown
    process.send_signal(signal.SIGINT)
    run = project.finish(process)
    assert (run.status, run.states) == (130, {"a": "stopped"})


def test_exec_loads_nothing_heavy():
    code = (
        "import os, sys; from hetstage.cli import main; "
        "os.execvpe = lambda *_: print(*sys.modules); main()"
    )
    command = [sys.executable, "-c", code, "exec", "--windows", "--coarrays", "c", "--", "true"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "hetstage.storage._coarrays" in loaded
    assert not {"numpy", "typer", "dataclasses", "hetstage._engine"}.intersection(loaded)
