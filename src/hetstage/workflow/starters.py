"""The mpiexec or srun command that puts a job's ranks on their hosts."""

import functools
import os
import re
import shutil
import socket
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hetstage import _mpi as mpi
from hetstage._program import Program, base_environment
from hetstage.errors import WorkflowError
from hetstage.workflow.allocation import Allocation, is_here

# What sbatch and salloc say of the whole job, and srun would take to be said of one step.
_JOB_SHAPE = re.compile(
    r"SLURM_(NTASKS|NPROCS|CPUS_PER_|TRES_PER_|GPUS($|_PER_)|MEM_PER_|DISTRIBUTION)|SRUN_CPUS_PER_"
)
# What describes a host, or is set by a launcher for its ranks.
_NOT_TO_FORWARD = re.compile(r"HOSTNAME$|SSH_|XDG_|OMPI_|PMIX_|PRTE_|SLURM|CUDA_VISIBLE_DEVICES$")
_PMI = {mpi.MPICH: "pmi2", mpi.OPEN_MPI: "pmix"}
_LONGEST_ARGUMENT = 100_000  # Linux allows 128 KiB.


@dataclass(frozen=True)
class Request:
    name: str
    #: By rank.
    hosts: Sequence[str]
    #: For each rank. No CPUs means that it runs beside the tasks, and holds none.
    cpus: int = 0
    gpus: int = 0
    arguments: Sequence[str] = ()


@dataclass(frozen=True)
class Starter:
    #: What precedes the program. Empty for a single rank on this host.
    argv: list[str]
    environment: Mapping[str, str]
    #: What the ranks should inherit, and would not get from it on another host.
    forwarded: Mapping[str, str] = field(default_factory=dict)
    is_srun: bool = False

    @property
    def name(self) -> str:
        return "srun" if self.is_srun else "mpiexec"


def choose_starter(request: Request, program: Program | None, allocation: Allocation) -> Starter:
    """Raises `WorkflowError` if there is none."""
    environment = base_environment()
    is_local = all(map(is_here, set(request.hosts)))
    is_plain = is_local and len(request.hosts) == 1 and not request.arguments
    if is_plain and not (allocation.uses_srun and request.cpus):
        return Starter([], environment)
    if allocation.in_slurm:
        environment = {k: value for k, value in environment.items() if not _JOB_SHAPE.match(k)}
    if allocation.uses_srun:
        return Starter(_srun(request, program), environment, is_srun=True)
    if allocation.in_slurm:
        environment["SLURM_OVERLAP"] = "1"  # It starts its own daemons as steps.
    mpiexec = mpi.choose_mpiexec(program)
    # MPICH would tell the other hosts to call "localhost" back.
    names = [socket.gethostname() if host == "localhost" else host for host in request.hosts]
    hosts = None if is_local and not allocation.in_slurm else Counter(names)
    argv = mpiexec.command(len(request.hosts), request.arguments, hosts)
    if is_local or mpiexec.family != mpi.OPEN_MPI:
        return Starter(argv, environment)
    if libraries := environment.get("LD_LIBRARY_PATH"):
        # The guards' own interpreter may need it. Open MPI refuses -x where a site has set
        # mca_base_env_list.
        argv += ["/bin/sh", "-c", 'export LD_LIBRARY_PATH="$0"; exec "$@"', libraries]
    forwarded = {k: value for k, value in environment.items() if not _NOT_TO_FORWARD.match(k)}
    return Starter(argv, environment, forwarded)


def _srun(request: Request, program: Program | None) -> list[str]:
    if not (srun := shutil.which("srun")):
        raise WorkflowError("srun is not on PATH. Load Slurm, or write `launcher: mpiexec`.")
    options = [f"--job-name={request.name}", *_layout(request.hosts)]
    # Without these a step takes all of the job's CPUs, memory and GPUs on its nodes.
    if request.cpus:
        options += ["--exact", f"--cpus-per-task={request.cpus}"]
    else:
        options += ["--overlap", "--whole", "--cpu-bind=none"]
    options += ["--mem=0", f"--gpus-per-task={request.gpus}" if request.gpus else "--gres=none"]
    # The launcher decides when ranks stop, and they get its environment.
    options += ["--kill-on-bad-exit=0", "--wait=0", "--export=ALL"]
    family = program and "SLURM_MPI_TYPE" not in os.environ and mpi.library_family(program)
    if family:
        options += [f"--mpi={_PMI[family]}"]
    return [str(Path(srun).absolute()), *options, *request.arguments]


def _layout(hosts: Sequence[str]) -> list[str]:
    counts = Counter(hosts)
    if len(set(counts.values())) == 1:
        options = [f"--nodes={len(counts)}", f"--ntasks={len(hosts)}"]
        each = f"--ntasks-per-node={counts[hosts[0]]}"
        return [*options, each, "--distribution=block", f"--nodelist={','.join(counts)}"]
    nodes = ",".join(hosts)
    if len(nodes) > _LONGEST_ARGUMENT:
        nodes = _as_file("\n".join(hosts))
    # From 23.11 on, Slurm refuses --nodes with this distribution, but not the job's node count in
    # the environment.
    return [f"--ntasks={len(hosts)}", "--distribution=arbitrary", f"--nodelist={nodes}"]


@functools.cache
def _as_file(text: str) -> str:
    """A path that lasts as long as this process, and leaves nothing behind."""
    descriptor = os.memfd_create("hetstage-hosts")
    os.write(descriptor, f"{text}\n".encode())
    return f"/proc/{os.getpid()}/fd/{descriptor}"
