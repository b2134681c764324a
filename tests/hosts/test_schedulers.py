"""The real mpiexecs on several hosts, in the environments that PBS, LSF and Grid Engine give."""

import os

import pytest
from hosts.programs import READER, WRITER, hosts_of


@pytest.mark.parametrize(
    ("variable", "text", "mpi"),
    [
        ("PBS_NODEFILE", "head\nhead\na\na\nb\nb\n", "MPICH"),
        pytest.param(
            "PBS_NODEFILE", "head\nhead\na\na\nb\nb\n", "Open MPI", marks=pytest.mark.full
        ),
        pytest.param("LSB_MCPU_HOSTS", "head 2 a 2 b 2 ", "MPICH", marks=pytest.mark.full),
        pytest.param("PE_HOSTFILE", "head 2 q\na 2 q\nb 2 q\n", "MPICH", marks=pytest.mark.full),
    ],
    indirect=["mpi"],
)
def test_tasks_are_placed_in_the_allocation(site, variable, text, mpi):
    site.env[variable] = str(site.write("nodes", text)) if "FILE" in variable else text
    site.programs(sim=WRITER, analysis=READER)
    run = site.run("""
        tasks:
          sim: {command: python sim.py, ranks: 3, writes: [u]}
          analysis: {command: python analysis.py, ranks: 2, reads: [u]}
        """)
    assert hosts_of(run, "sim") == ["head", "head", "a"]
    assert hosts_of(run, "analysis") == ["b", "b"]


@pytest.mark.full
def test_doctor_in_a_pbs_job(site):
    site.env["PBS_NODEFILE"] = str(site.write("nodes", "head\na\n"))
    doctor = site.hetstage("doctor")
    assert doctor.status == 0, doctor.out
    assert "PBS: 2 hosts, 2 CPUs" in doctor.out
    assert "2 writer ranks on 2 hosts formed one MPI job" in doctor.out


@pytest.mark.full
def test_a_host_whose_cpus_nobody_has_counted_gives_a_rank_all_that_it_sees(site):
    site.env.pop("OMP_NUM_THREADS", None)
    run = site.run("tasks: {a: {command: printenv OMP_NUM_THREADS, hosts: b}}")
    assert run.lines("a") == [str(len(os.sched_getaffinity(0)))]
