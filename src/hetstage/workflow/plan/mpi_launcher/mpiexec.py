"""A job under the mpiexec of its MPI: Hydra, Open MPI's or PALS."""

import re
import socket
from collections import Counter

from hetstage.programs import find_mpi as mpi
from hetstage.programs.mpiexec import OPEN_MPI
from hetstage.programs.program import Program, base_environment
from hetstage.workflow.plan.allocation import Allocation, is_here
from hetstage.workflow.plan.mpi_launcher.request import JobRequest, MpiLauncher
from hetstage.workflow.plan.schedulers import Slurm

# What describes a host, or is set by a launcher for its ranks.
_NOT_TO_FORWARD = re.compile(r"HOSTNAME$|SSH_|XDG_|OMPI_|PMIX_|PRTE_|SLURM|CUDA_VISIBLE_DEVICES$")


def launcher(request: JobRequest, program: Program | None, allocation: Allocation) -> MpiLauncher:
    environment = base_environment()
    if allocation.scheduler:
        environment = allocation.scheduler.launch_environment(environment)
    if isinstance(allocation.scheduler, Slurm):
        environment["SLURM_OVERLAP"] = "1"  # mpiexec starts its own daemons as steps.
    mpiexec = mpi.choose_mpiexec(program)
    is_local = all(map(is_here, set(request.hosts)))
    # MPICH would tell the other hosts to call "localhost" back.
    names = [socket.gethostname() if host == "localhost" else host for host in request.hosts]
    hosts = None if is_local and not allocation.scheduler else Counter(names)
    argv = mpiexec.command(len(request.hosts), request.arguments, hosts)
    if is_local or mpiexec.family != OPEN_MPI:
        return MpiLauncher(argv, environment)
    forwarded = {k: value for k, value in environment.items() if not _NOT_TO_FORWARD.match(k)}
    return MpiLauncher(argv, environment, forwarded)
