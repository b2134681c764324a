"""Workflows in the allocations of a real Slurm, whose nodes a and b have 3 CPUs and 2 GPUs each."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hosts.programs import READER, STEP_BYTES, STEPS, WRITER, hosts_of, set_constant
from hosts.slurm import is_installed, running_slurm
from workflow.conftest import quick_under

BOTH_NODES = ["--nodes=2", "--ntasks-per-node=3", "--mem-per-cpu=300"]


@pytest.fixture(scope="module")
def slurm(cluster):
    if not is_installed():
        pytest.skip("Slurm is not installed")
    with running_slurm(cluster) as env:
        yield env


@pytest.fixture
def allocate(slurm, site):
    """From then on the project's commands run under salloc, on the head."""
    site.env |= slurm

    def allocate(*options):
        site.prefix += ["salloc", "--quiet", *options]

    return allocate


def test_open_mpi_gets_pmix(site, allocate, open_mpi):
    """On one node: across several its start can crash, as docs/clusters.md says."""
    allocate("--ntasks=2", "--nodes=1", "--mem-per-cpu=300")
    site.env |= open_mpi
    site.programs(sim=WRITER)
    run = site.run("tasks: {sim: {command: python sim.py, ranks: 2, writes: [u]}}")
    assert hosts_of(run, "sim") == ["a", "a"]


@quick_under("MPICH")
def test_steps_run_side_by_side_in_a_full_allocation(site, allocate, mpi):
    allocate(*BOTH_NODES)
    site.programs(sim=WRITER, analysis=READER, report=WRITER.partition("mine =")[0] + "# stage.")
    run = site.run("""
        tasks:
          sim: {command: python sim.py, ranks: 3, nodes: 2, writes: [u]}
          analysis: {command: python analysis.py, ranks: 3, reads: [u]}
          report: {command: python report.py, ranks: 2, threads: 3, after: [sim, analysis]}
        data: {u: {queue: 1, archive: u.h5}}
        """)
    assert {task: hosts_of(run, task) for task in ("sim", "analysis", "report")} == {
        "sim": ["a", "a", "b"],
        "analysis": ["a", "b", "b"],
        "report": ["a", "b"],
    }
    assert run.summary["tasks"]["archive.u"]["get_bytes"] == STEPS * STEP_BYTES


def test_a_layout_that_is_too_long_for_a_command_line(site, allocate):
    allocate(*BOTH_NODES)
    set_constant(site, "workflow.plan.mpi_launcher.srun._LONGEST_ARGUMENT", 1)
    workflow = "tasks: {t: {command: hostname, ranks: 5}}"
    assert "--nodelist=/proc/" in site.run(workflow, "--dry-run").out
    assert sorted(site.run(workflow).log("t").splitlines()) == [
        f"[{rank}] {host}" for rank, host in enumerate("aaabb")
    ]


def test_slurm_gives_each_rank_its_own_gpus(site, allocate):
    allocate(*BOTH_NODES, "--gpus-per-node=2")
    site.programs(
        show="""
        print(os.uname().nodename, os.environ.get("CUDA_VISIBLE_DEVICES"))
        mark(f"{os.environ['HETSTAGE_TASK']}-{rank}")
        for name in ("many-0", "many-1", "many-2", "one-0", "none-0"):
            until(name)
        """
    )
    run = site.run("""
        tasks:
          many: {command: python show.py, ranks: 3, gpus: 1}
          one: {command: python show.py, gpus: 1}
          none: {command: python show.py}
        """)
    seats = [line.split()[-2:] for line in (run.log("many") + run.log("one")).splitlines()]
    assert sorted(seats) == [["a", "0"], ["a", "1"], ["b", "0"], ["b", "1"]]
    assert run.log("none").split()[1] == "None"


@pytest.mark.full
@pytest.mark.parametrize("request_", ["--gres=gpu:2", "--gpus-per-task=1"])
def test_gpus_are_counted_however_they_were_asked_for(site, allocate, request_):
    allocate("--nodes=2", "--ntasks-per-node=2", "--mem-per-cpu=300", request_)
    run = site.run("""
        tasks:
          wide: {command: printenv CUDA_VISIBLE_DEVICES, ranks: 2, gpus: 2}
          many: {command: printenv CUDA_VISIBLE_DEVICES, ranks: 4, gpus: 1, after: wide}
        """)
    assert sorted(run.lines("wide")) == ["[0] 0,1", "[1] 0,1"]
    assert sorted(run.lines("many")) == ["[0] 0", "[1] 1", "[2] 0", "[3] 1"]


def test_tasks_start_beside_a_shell_that_holds_all_cpus_and_gpus(site, slurm):
    site.env |= slurm
    site.prefix += ["srun", "--quiet", "--ntasks=1", "--cpus-per-task=3", "--gres=gpu:2"]
    site.programs(
        show="""
        mark(sys.argv[1], os.environ["CUDA_VISIBLE_DEVICES"])
        until("x"), until("y")
        """
    )
    site.run("""
        tasks:
          x: {command: python show.py x, gpus: 1}
          y: {command: python show.py y, gpus: 1}
        """)
    assert {site.marked("x"), site.marked("y")} == {"0", "1"}


@pytest.mark.full
def test_a_job_with_one_thread_on_each_core_counts_cores(site, allocate):
    allocate("--partition=threaded", "--exclusive", "--threads-per-core=1")
    site.programs(meet="mark(sys.argv[1]); until('x'); until('y')")
    site.run("tasks: {x: {command: python meet.py x}, y: {command: python meet.py y}}")


@pytest.mark.full
def test_all_components_of_a_heterogeneous_job(site, allocate):
    allocate(*BOTH_NODES, ":", "--partition=threaded", "--ntasks=4", "--mem-per-cpu=200")
    site.programs(sim=WRITER, analysis=READER)
    run = site.run("""
        tasks:
          sim: {command: python sim.py, ranks: 4, hosts: [a, b, c], writes: [u]}
          analysis: {command: python analysis.py, ranks: 2, hosts: c, reads: [u]}
        """)
    assert (hosts_of(run, "sim"), hosts_of(run, "analysis")) == (list("aabc"), list("cc"))


def test_check_knows_how_many_steps_a_job_may_have(site, allocate):
    allocate(*BOTH_NODES)
    site.write("w.yaml", "tasks: {t: {command: hostname}}\nloops: {l: {tasks: [t], count: 5001}}")
    checked = site.hetstage("check", "w.yaml")
    assert checked.status == 0
    assert "5,001 steps, and Slurm's MaxStepCount gives a job 5,000" in checked.err


@pytest.mark.full
def test_doctor_tries_real_steps_and_finds_a_pmi_that_works(site, allocate):
    allocate(*BOTH_NODES, "--gpus-per-node=2")
    site.env["SLURM_MPI_TYPE"] = "none"  # As in the shell of salloc.
    doctor = site.hetstage("doctor")
    assert doctor.status == 0, doctor.out
    assert "Slurm: 2 hosts, 6 CPUs, 4 GPUs" in doctor.out
    assert "2 writer ranks on 2 hosts formed one MPI job" in doctor.out
    site.env["SLURM_MPI_TYPE"] = "cray_shasta"
    doctor = site.hetstage("doctor")
    assert doctor.status == 1
    assert "export SLURM_MPI_TYPE=pmi" in doctor.out
    assert list(site.path.glob("hetstage-doctor-*")) == []


def test_tasks_get_whole_cores(site, allocate):
    allocate("--partition=threaded", "--exclusive")  # Two cores of two CPUs.
    site.programs(meet="mark(sys.argv[1]); until('x'); until('y')")
    workflow = """
        params: {n: 2}
        tasks:
          x: {command: python meet.py x, threads: $n}
          y: {command: python meet.py y}
        """
    assert "whole cores" in site.run(workflow, "--set", "n=3", status=2).err
    site.run(workflow)


def test_what_does_not_fit_is_refused_and_what_does_is_printed(site, allocate):
    allocate(*BOTH_NODES)
    workflow = """
        params: {n: 2}
        staging: {nodes: 1}
        tasks:
          sim: {command: python -c pass, ranks: 1}
          analysis: {command: python -c pass, threads: $n}
        """
    lines = site.run(workflow, "--dry-run").out.splitlines()
    sim, analysis, staging = (line for line in lines if "srun " in line)
    assert "--nodelist=a --exact --cpus-per-task=1" in sim
    assert "--cpus-per-task=2" in analysis
    assert "--nodelist=a,b --overlap" in staging
    refusal = site.run(workflow, "--set", "n=3", status=2).err
    assert "workflow.yaml:4: task 'sim' needs 1 x 1 CPUs, but beside 'analysis', a has 0" in refusal
    assert not (site.path / "run").exists()


@quick_under("MPICH")
@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "was killed by SIGSEGV"),
        pytest.param("MPI.COMM_WORLD.Abort(7)", "7", marks=pytest.mark.full),
    ],
)
def test_a_failed_rank_is_named(site, allocate, mpi, fault, text):
    allocate(*BOTH_NODES)
    site.programs(
        sim=f"from mpi4py import MPI\nMPI.COMM_WORLD.Barrier()\nif rank: {fault}\nuntil('never')"
    )
    run = site.run("tasks: {sim: {command: python sim.py, ranks: 2, nodes: 2}}", status=1)
    headline = run.err.partition("First failure: ")[2].splitlines()[0]
    assert headline.startswith("task 'sim' rank 1 on b")
    assert headline.endswith(text)


def test_a_line_that_is_too_long_for_pmi2_is_named(site, allocate):
    allocate(*BOTH_NODES)
    site.programs(
        sim=r"""
        pmi = int(os.environ["PMI_FD"])
        for line in ("init pmi_version=1 pmi_subversion=1", "put key=k value=" + "F" * 1024):
            os.write(pmi, f"cmd={line}\n".encode())
            os.read(pmi, 1024)
        until("logged")
        sys.exit(1)
        """
    )
    process = site.launch("tasks: {sim: {command: python sim.py, launcher_args: --mpi=pmi2}}")
    log = site.path / "run/logs/sim.log"
    site.until(lambda: log.exists() and "invalid client request" in log.read_text())
    (site.path / "logged").touch()
    assert "write `launcher: mpiexec`" in site.finish(process).err


@pytest.mark.full
def test_a_killed_server_is_named(site, allocate, mpi):
    allocate(*BOTH_NODES)
    site.write("p.py", "import os\nopen(os.uname().nodename, 'w').write(str(os.getpid()))")
    site.programs(sim="mark('started'); until('never')")
    process = site.launch(
        "staging: {plugins: p.py}\ntasks: {sim: {command: python sim.py, ranks: 2, nodes: 2}}"
    )
    site.marked("started")
    os.kill(int(site.marked("b")), signal.SIGKILL)
    assert "the staging server 1 on b was killed by SIGKILL" in site.finish(process).err


@pytest.mark.full
@pytest.mark.parametrize("staging", ["movers: 4", "movers: 2, servers: 2, hosts: b"])
def test_servers_have_several_movers_in_a_full_allocation(site, allocate, staging):
    allocate(*BOTH_NODES)
    site.programs(sim=WRITER, analysis=READER)
    ranks = 1 if "hosts" in staging else 3
    run = site.run(f"""
        staging: {{{staging}}}
        tasks:
          sim: {{command: python sim.py, ranks: {ranks}, writes: [u]}}
          analysis: {{command: python analysis.py, ranks: {ranks}, reads: [u]}}
        """)
    assert run.summary["stats"]["network_bytes"] >= STEPS * STEP_BYTES


@pytest.mark.full
def test_mpiexec_inside_an_allocation(site, allocate, cluster, mpi):
    allocate(*BOTH_NODES)
    for name in cluster.env:  # It starts its daemons through Slurm, then.
        del site.env[name]
    site.programs(sim=WRITER, analysis=READER)
    run = site.run("""
        launcher: mpiexec
        tasks:
          sim: {command: python sim.py, ranks: 3, nodes: 2, writes: [u]}
          analysis: {command: python analysis.py, ranks: 3, reads: [u]}
        data: {u: {queue: 1}}
        """)
    assert hosts_of(run, "analysis") == ["a", "b", "b"]


@pytest.mark.full
def test_the_example_batch_script(site, slurm):
    assert site.hetstage("init").status == 0
    site.env |= slurm | {"PATH": f"{Path(sys.executable).parent}:{site.env['PATH']}"}
    submit = ["sbatch", "--wait", "--chdir=gray-scott", "gray-scott/job.sbatch"]
    job = subprocess.run([*site.prefix, *submit, "--set", "n=16", "--set", "steps=2"], env=site.env)
    [output] = site.path.glob("gray-scott/slurm-*.out")
    assert job.returncode == 0, output.read_text()
    [summary] = site.path.glob("gray-scott/runs/job-*/summary.json")
    assert [server["host"] for server in json.loads(summary.read_text())["servers"]] == ["a", "b"]
