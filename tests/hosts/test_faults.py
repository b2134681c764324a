"""Runs that end badly on several hosts. The `site` fixture checks that nothing stays on any."""

import os
import re
import signal
import time
from contextlib import nullcontext
from pathlib import Path

import pytest
from hosts.programs import set_constant
from workflow.conftest import quick_under

WORKFLOW = """
    staging: {silence: 3s, plugins: note_pid.py, movers: 2}
    tasks:
      sim: {command: python sim.py, ranks: 2, hosts: [a, b], writes: [u]}
      analysis: {command: python analysis.py, hosts: a, reads: [u]}
    """


@pytest.fixture
def running(site):
    """The launcher of a run whose reader waits for a step that has not been put."""
    site.write(
        "note_pid.py",
        "import os, socket\nopen(f'server-{socket.gethostname()}', 'w').write(str(os.getpid()))",
    )
    site.programs(
        sim="""
        from mpi4py import MPI
        mine = slice(9000 * rank, 9000 * (rank + 1))
        stage.put("u", np.full(9000, rank), box=mine, shape=(18000,))
        os.system("setsid sleep 600 &")
        mark(f"put-{rank}")
        until(f"crash-{rank}")
        os.kill(os.getpid(), signal.SIGSEGV)
        """,
        analysis="""
        assert stage.get("u").sum() == 9000
        mark("got")
        try:
            stage.get("u", 1)
        except hs.PeerFailed as error:
            mark("peer-failed", error)
            raise
        """,
    )

    def start():
        process = site.launch(WORKFLOW)
        for name in ("put-0", "put-1", "got"):
            site.marked(name)
        return process

    return start


def first_failure(run):
    assert run.status == 1
    return run.err.partition("First failure: ")[2].splitlines()[0]


@pytest.mark.full
def test_a_killed_mover(site, cluster, running, mpi):
    process = running()
    [mover] = [
        pid
        for pid in set(cluster.processes("b")) - {int(site.marked("server-b"))}
        if b"_group_main" in Path(f"/proc/{pid}/cmdline").read_bytes()
        and Path(f"/proc/{pid}/comm").read_text().startswith("python")
    ]
    os.kill(mover, signal.SIGKILL)
    failure = first_failure(site.finish(process))
    assert failure == "the staging server 1 on b has lost its mover 1, which was killed by SIGKILL"
    assert "staging server 1 on b" in site.marked("peer-failed")


@quick_under("MPICH")
def test_a_killed_server(site, running, mpi):
    process = running()
    os.kill(int(site.marked("server-b")), signal.SIGKILL)
    run = site.finish(process)
    assert first_failure(run) == "the staging server 1 on b was killed by SIGKILL"
    assert "staging server 1 on b" in site.marked("peer-failed")


@quick_under("MPICH")
@pytest.mark.parametrize("fault", ["cut", pytest.param("frozen", marks=pytest.mark.full)])
def test_a_host_that_falls_silent(site, cluster, running, mpi, fault):
    process = running()
    with getattr(cluster, fault)("b"):
        run = site.finish(process)
        if fault == "cut":  # Its guards need no word from the launcher.
            site.until(lambda: not set(site.processes()).intersection(cluster.processes("b")))
    assert re.match(
        "the staging server 1 on b (has gone silent|cannot be reached)", first_failure(run)
    )
    assert "staging server 1 on b" in site.marked("peer-failed")


@pytest.mark.full
def test_a_launcher_that_is_cut_off_from_all_hosts(site, cluster, running):
    process = running()
    with cluster.cut("a"), cluster.cut("b"):
        run = site.finish(process)
    assert re.match(r"the staging server \d on [ab] ", first_failure(run))


@quick_under("MPICH")
def test_a_crashed_rank_is_named_with_its_host(site, running, mpi):
    process = running()
    site.write("crash-1", "")
    assert first_failure(site.finish(process)) == "task 'sim' rank 1 on b was killed by SIGSEGV"
    assert "sim" in site.marked("peer-failed")


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGKILL, -signal.SIGKILL), pytest.param(signal.SIGINT, 130, marks=pytest.mark.full)],
)
@quick_under("Open MPI")
def test_all_hosts_are_cleared_when_the_launcher_ends(site, cluster, running, mpi, number, status):
    process = running()
    process.send_signal(number)
    assert site.finish(process).status == status
    site.until(lambda: not cluster.processes())


@pytest.fixture
def printing(site):
    """The launcher of a run whose rank on b prints more than a connection holds, once told to."""
    site.programs(
        sim="""
        stage.put("u", 7)
        mark("started", os.getpid())
        until("go")
        for line in range(16000):
            print(line, "x" * 1000)
        assert stage.get("u") == 7
        """
    )
    process = site.launch("staging: {silence: 2}\ntasks: {sim: {command: python sim.py, hosts: b}}")
    site.marked("started")
    return process


@pytest.mark.full
@pytest.mark.parametrize("whole", [False, True])
def test_a_suspended_launcher_loses_nothing(site, cluster, printing, whole):
    """Alone, as by Ctrl-Z, or with its whole job, as by a scheduler; then it is first to wake."""
    printing.send_signal(signal.SIGSTOP)
    site.write("go", "")
    with cluster.frozen("b") if whole else nullcontext():
        time.sleep(6)
        printing.send_signal(signal.SIGCONT)
        time.sleep(0.5)
    run = site.finish(printing)
    assert run.status == 0, run.err
    assert len(run.log("sim").splitlines()) == 16000


@pytest.mark.full
def test_a_host_that_is_cut_off_from_a_suspended_launcher_clears_itself(site, cluster, printing):
    printing.send_signal(signal.SIGSTOP)
    site.write("go", "")
    time.sleep(1)
    with cluster.cut("b"):
        site.until(lambda: int(site.marked("started")) not in cluster.processes("b"))
    printing.send_signal(signal.SIGCONT)
    assert site.finish(printing).status == 1


def test_more_ranks_than_the_launcher_has_descriptors_for(project):
    project.prefix = ["prlimit", "--nofile=100"]
    run = project.run("tasks: {t: {command: touch x, ranks: 90}}", status=1)
    assert "could not be started: the launcher needs 156 open files" in first_failure(run)
    assert not (project.path / "x").exists()


def test_servers_whose_mpi_job_does_not_form(site):
    set_constant(site, "workflow.launch.servers._START_SECONDS", 1)
    site.write("p.py", "import socket, time\nif socket.gethostname() == 'b': time.sleep(600)")
    workflow = "staging: {plugins: p.py}\ntasks: {t: {command: touch x, ranks: 2, hosts: [a, b]}}"
    assert "the staging servers were not up after 1 s" in site.run(workflow, status=1).err
    assert not (site.path / "x").exists()


def test_a_host_that_does_not_exist(site):
    run = site.run("tasks: {t: {command: touch x, ranks: 2, hosts: [a, typo]}}", status=1)
    assert "Could not resolve hostname typo" in run.err
    assert not (site.path / "x").exists()


@pytest.mark.full
def test_a_host_that_is_down_from_the_start(site, cluster, mpi):
    with cluster.cut("b"):
        run = site.run(
            "staging: {silence: 1}\ntasks: {t: {command: touch x, ranks: 2, hosts: [a, b]}}",
            status=1,
        )
    assert "the service did not start" in run.err
    assert not (site.path / "x").exists()


@pytest.mark.full
def test_a_plugin_that_fails_on_one_host(site, mpi):
    site.write("p.py", "import socket\nassert socket.gethostname() != 'b', 'no licence'")
    workflow = "staging: {plugins: p.py}\ntasks: {t: {command: echo, ranks: 2, hosts: [a, b]}}"
    error = site.run(workflow, status=1).err
    assert "server 1: the plugin file" in error
    assert "no licence" in error


@pytest.mark.full
def test_a_deadlock_across_hosts(site):
    site.programs(echo="stage.put(sys.argv[2], stage.get(sys.argv[1]))")
    run = site.run(
        """
        tasks:
          fine: {command: python echo.py x y, hosts: a, reads: [x], writes: [y]}
          coarse: {command: python echo.py y x, hosts: b, reads: [y], writes: [x]}
        """,
        status=1,
    )
    assert run.summary["cause"]["kind"] == "deadlock"
