"""Sites that no test can run on. Their variables and commands follow their manuals."""

import json
import os
import shlex
import socket

import pytest

from hetstage.errors import WorkflowError
from hetstage.programs import find_mpi
from hetstage.programs.program import Program
from hetstage.workflow.plan.allocation import find_allocation
from hetstage.workflow.plan.mpi_launcher import JobRequest, choose_launcher
from hetstage.workflow.plan.schedulers import SCHEDULERS, Host
from hetstage.workflow.plan.schedulers.base import query
from hetstage.workflow.plan.slurm_limits import step_warnings
from hetstage.workflow.spec import schema
from hetstage.workflow.spec.diagnostics import DiagnosticError

CRAY = "MPI VERSION    : CRAY MPICH version 8.1.28.2 (ANL base 3.4a2)"
MPICH = "MPICH Version: 4.2.0\nMPICH configure: --with-device=ch4:ofi"
OPEN_MPI = "Open MPI v4.1.4, package: Open MPI"
SLINGSHOT = "MaxStepCount            = 40000\nSwitchType              = switch/hpe_slingshot"


class Site:
    def __init__(self, path, monkeypatch):
        self.path, self._monkeypatch = path, monkeypatch

    def set(self, **variables):
        for name, value in variables.items():
            self._monkeypatch.setenv(name, str(value))

    def file(self, name, text):
        (self.path / name).write_text(text)
        return self.path / name

    def command(self, name, output):
        file = self.file(name, f"#!/bin/sh\nprintf '%s\\n' {shlex.quote(output)}\n")
        file.chmod(0o755)
        return str(file)

    def slurm(self, pmis="none pmi2 pmix cray_shasta", **variables):
        self.command("srun", "MPI plugin types are...\n\t" + "\n\t".join(pmis.split()))
        job = {"SLURM_JOB_NODELIST": "n[1-2]", "SLURM_JOB_CPUS_PER_NODE": "56(x2)"}
        self.set(SLURM_JOB_ID=7, **job | variables)

    def hosts(self, **keys):
        return find_allocation(workflow_of(**keys)).hosts

    def launcher(self, library=MPICH, hosts=("n1", "n2"), **request):
        python = self.command("python", library)
        program = Program([python], self.path, {}, python)
        request = JobRequest("t", hosts, **{"cpus": 1} | request)
        return choose_launcher(request, program, find_allocation(workflow_of()))


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("SLURM_") or name in [each.variable for each in SCHEDULERS]:
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    query.cache_clear()
    yield Site(tmp_path, monkeypatch)
    query.cache_clear()


def workflow_of(tasks=None, **keys):
    tasks = {name: task | {"command": ["true"]} for name, task in (tasks or {"t": {}}).items()}
    return schema.validate({"tasks": tasks} | keys)


def test_slurms_variables(site):
    site.slurm(
        SLURM_JOB_NODELIST="n[1-2],big",
        SLURM_JOB_CPUS_PER_NODE="4(x2),72",
        SLURM_GPUS_PER_NODE="a100:2",
    )
    assert site.hosts(hosts="big:1,n2") == (Host("n2", 4, ("0", "1")), Host("big", 72, ("0", "1")))
    with pytest.raises(DiagnosticError, match="'n3' is not in the Slurm allocation"):
        site.hosts(hosts="n3")


def test_slurms_nodes_may_have_different_gpus(site):
    site.slurm(SLURM_GPUS_ON_NODE=4)
    site.command(
        "scontrol",
        "   JOB_GRES=gpu:a100:5\n"
        "     Nodes=n1 CPU_IDs=0-55 Mem=0 GRES=gpu:a100:4(IDX:0-3)\n"
        "     Nodes=n2 CPU_IDs=0-55 Mem=0 GRES=nic:2(IDX:0,1),gpu:1(IDX:2)",
    )
    assert [len(host.gpus) for host in site.hosts()] == [4, 1]


def test_eight_tasks_of_seven_threads_fill_56_cores(site):
    site.slurm(SLURM_THREADS_PER_CORE=1)
    site.command("sinfo", "n1 128 1 64\nn2 128 1 64")
    tasks = {f"t{n}": {"threads": 7, "hosts": "n1"} for n in range(8)}
    assert list(step_warnings(workflow_of(tasks))) == []  # It places them.


@pytest.mark.parametrize(
    ("variable", "text", "ncpus"),
    [
        ("PBS_NODEFILE", "n1.hsn\nn2.hsn\n", 4),
        ("PBS_NODEFILE", "n1.hsn\nn1.hsn\nn2.hsn\nn2.hsn\n", 2),
        ("PBS_NODEFILE", "n1.hsn\r\nn2.hsn\r\n" * 4, ""),
        ("LSB_MCPU_HOSTS", "n1.hsn 1 n2.hsn 4 n1.hsn 3 ", ""),
        (
            "PE_HOSTFILE",
            "n1.hsn 3 a.q@n1 UNDEFINED\nn2.hsn 4 a.q@n2 0,0\nn1.hsn 1 b.q@n1 x\n\n",
            "",
        ),
    ],
)
def test_slots(site, variable, text, ncpus):
    value = site.file("nodes", text) if "FILE" in variable else text
    site.set(**{variable: value}, NCPUS=ncpus, CUDA_VISIBLE_DEVICES="2,3")
    assert site.hosts() == (Host("n1.hsn", 4, ("2", "3")), Host("n2.hsn", 4, ("0", "1")))
    assert site.hosts(hosts="n2.hsn:64:1") == (Host("n2.hsn", 64, ("0",)),)
    with pytest.raises(DiagnosticError, match="srun needs a Slurm allocation"):
        site.hosts(launcher="srun")


def test_flux(site):
    resources = [
        {"rank": "1-2", "children": {"core": "0-3", "gpu": "1,3"}},
        {"rank": "0", "children": {"core": "0,2"}},
    ]
    execution = {"R_lite": resources, "nodelist": ["n[7-8]", "m1"]}
    site.command("flux", json.dumps({"version": 1, "execution": execution}))
    site.slurm()  # Which the instance runs in.
    site.set(FLUX_URI="local:///tmp/flux-x/local-0")
    assert site.hosts() == (Host("n7", 2), Host("n8", 4, ("1", "3")), Host("m1", 4, ("1", "3")))
    site.set(FLUX_JOB_ID="f2Ab", SLURM_JOB_ID="")
    assert site.hosts() == (Host(socket.gethostname()),)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PBS_NODEFILE", "/no/such/file"),
        ("PBS_NODEFILE", os.devnull),
        ("LSB_MCPU_HOSTS", "n1 4 n2"),
        ("LSB_MCPU_HOSTS", "-oProxyCommand 4"),
        ("FLUX_URI", "local:///gone"),
    ],
)
def test_variables_that_describe_nothing(site, variable, value):
    site.set(**{variable: value})
    with pytest.raises(DiagnosticError, match=f"do not describe an allocation.*Unset {variable}"):
        site.hosts()


@pytest.mark.parametrize(
    ("library", "offered", "chosen", "expected"),
    [
        (CRAY, "none pmi2 cray_shasta", "", ["--mpi=cray_shasta"]),
        (MPICH, "none pmix pmi2", "none", ["--mpi=pmi2"]),
        (MPICH + " --with-pmix=/usr", "none pmix pmi2", "", ["--mpi=pmix"]),
        (OPEN_MPI, "none pmi2 pmix", "", ["--mpi=pmix"]),
        (OPEN_MPI, "none pmi2", "", ["--mpi=pmi2"]),
        (OPEN_MPI, "none", "", []),
        (MPICH, "none pmix pmi2", "pmix_v4", []),
    ],
)
def test_sruns_pmi(site, library, offered, chosen, expected):
    site.slurm(offered, SLURM_MPI_TYPE=chosen)
    launcher = site.launcher(library)
    assert [word for word in launcher.argv if word.startswith("--mpi")] == expected
    assert launcher.environment.get("SLURM_MPI_TYPE") == (chosen if "pmi" in chosen else None)


@pytest.mark.parametrize(
    "line",
    [
        "libmpi_gnu_123.so.12 => /opt/cray/pe/lib64/libmpi_gnu_123.so.12 (0x1)",
        "libmpi.so.12 => /opt/cray/pe/mpich/8.1.28/ofi/gnu/12.3/lib-abi-mpich/libmpi.so.12 (0x1)",
    ],
)
def test_a_program_that_links_cray_mpich(site, line):
    site.command("ldd", line)
    assert find_mpi.library_family(Program([str(site.path / "sim")], site.path, {})) == "Cray MPICH"


@pytest.mark.parametrize(("step", "overlaps"), [("", False), (0xFFFFFFFA, False), (0, True)])
def test_a_step_inherits_no_binding_of_the_job_or_of_an_enclosing_step(site, step, overlaps):
    site.slurm(SLURM_STEP_ID=step, SLURM_CPU_BIND="mask_cpu:0x1", SLURM_TRES_BIND="gres/gpu:1")
    launcher = site.launcher(hosts=["n1", "n1"], gpus=["23", "45"])
    assert ("--overlap" in launcher.argv) == overlaps == ("--exact" not in launcher.argv)
    assert ("SLURM_CPU_BIND" in launcher.environment) != overlaps
    assert "SLURM_TRES_BIND" not in launcher.environment
    assert [word for word in launcher.argv if "gpu" in word] == ["--gpus-per-node=4"] * (
        not overlaps
    )
    assert launcher.gpu_indices == ([[2, 3], [4, 5]] if overlaps else [[0, 1], [2, 3]])


@pytest.mark.parametrize(("version", "shares"), [("24.05.1", False), ("25.05.2", True)])
def test_with_unequal_shares_slurm_binds_the_gpus(site, version, shares):
    site.slurm()
    site.command("scontrol", f"SLURM_VERSION           = {version}")
    launcher = site.launcher(hosts=["n1", "n1", "n2"], gpus=["0", "1", "0"])
    assert "--gpus-per-task=1" in launcher.argv and not launcher.gpu_indices
    assert ("--gres-flags=allow-task-sharing" in launcher.argv) == shares


def test_a_task_may_have_slurm_bind_its_gpus(site):
    site.slurm()
    launcher = site.launcher(gpus=["0", "0"], arguments=["--gpu-bind=closest"])
    assert "--gpus-per-task=1" in launcher.argv and not launcher.gpu_indices


def test_on_slingshot_only_mpi_jobs_take_network_resources(site):
    site.slurm()
    site.command("scontrol", SLINGSHOT)
    assert "--network=no_vni" not in site.launcher().argv
    assert "--network=no_vni" in site.launcher(hosts=["n1"]).argv
    assert {"--network=no_vni", "--mpi=none"} <= set(site.launcher(uses_mpi=False).argv)
    spread = {"ranks": 2, "nodes": 2}
    tasks = {"x": spread, "y": spread, "lone": {}, "late": spread | {"after": "x"}}
    assert list(step_warnings(workflow_of(tasks))) == []
    [warning] = step_warnings(workflow_of(tasks | {"z": spread}))
    assert "n1 would run 4 MPI jobs at once ('x', 'y', 'z' and the staging servers)" in warning


def test_a_long_loop_earns_a_warning_on_a_login_node(site):
    workflow = workflow_of(loops={"turns": {"tasks": ["t"], "count": 100_000}})
    assert list(step_warnings(workflow)) == []
    site.command("sbatch", "")
    [warning] = step_warnings(workflow)
    assert "100,000 steps, and Slurm's MaxStepCount gives a job 40,000" in warning


@pytest.mark.parametrize("library", [CRAY, MPICH])
def test_pals(site, library):
    pals = site.command("mpiexec", "mpiexec version 1.8.0 revision 0 built Jan 1 2026")
    site.set(PBS_NODEFILE=site.file("nodes", "n1\nn2\nn3\n"), HETSTAGE_MPIEXEC=pals)
    command = shlex.join(site.launcher(library, ["n1", "n1", "n3"]).argv[1:])
    assert command == "--no-transfer --hosts n1,n3 --ppn 2 --cpu-bind none -n 3"
    bound = site.launcher(library, arguments=["--cpu-bind", "depth"]).argv
    assert "none" not in bound
    with pytest.raises(WorkflowError, match=r"would get 2, 1, 1\. Give them equal shares"):
        site.launcher(library, ["n1", "n1", "n2", "n3"])


def test_hydra_does_not_start_cray_mpich(site):
    site.set(HETSTAGE_MPIEXEC=site.command("mpiexec", "HYDRA build details:"))
    with pytest.raises(WorkflowError, match="uses Cray MPICH"):
        site.launcher(CRAY)


def test_a_job_for_this_host_stays_here_in_an_allocation(site):
    site.set(
        LSB_MCPU_HOSTS="n1 4", HETSTAGE_MPIEXEC=site.command("mpiexec", "HYDRA build details:")
    )
    command = find_mpi.choose_mpiexec(None).command(2, [])
    assert command[1:] == ["-hosts", f"{socket.gethostname()}:2", "-n", "2"]


def test_ranks_learn_their_number_from_pals(project):
    pals = project.write(
        "mpiexec",
        """
        #!/bin/sh
        [ "$1" = --version ] && exec echo mpiexec version 1.8.0
        while [ "$1" != -n ]; do shift; done
        shift 2
        PALS_RANKID=0 "$@" & PALS_RANKID=1 "$@"; wait
        """,
    )
    pals.chmod(0o755)
    project.env["HETSTAGE_MPIEXEC"] = str(pals)
    run = project.run("tasks: {t: {command: printenv HETSTAGE_RANK, ranks: 2}}")
    assert sorted(run.lines("t")) == ["[0] 0", "[1] 1"]
