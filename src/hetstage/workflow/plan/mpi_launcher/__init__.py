"""The command that starts a job's ranks on their hosts.

The modules `mpiexec` and `srun` each turn a `JobRequest` into an `MpiLauncher`.
"""

from hetstage.programs.program import Program, base_environment
from hetstage.workflow.plan.allocation import Allocation, is_here
from hetstage.workflow.plan.mpi_launcher import mpiexec, srun
from hetstage.workflow.plan.mpi_launcher.request import JobRequest, MpiLauncher

__all__ = ["JobRequest", "MpiLauncher", "choose_launcher", "needs_launcher"]


def choose_launcher(
    request: JobRequest, program: Program | None, allocation: Allocation
) -> MpiLauncher:
    """Raises `WorkflowError` if there is none."""
    if not needs_launcher(request, allocation):
        return MpiLauncher([], base_environment())
    launcher = srun.launcher if allocation.uses_srun else mpiexec.launcher
    return launcher(request, program, allocation)


def needs_launcher(request: JobRequest, allocation: Allocation) -> bool:
    """False for a single rank on this host, unless Slurm must assign its CPUs."""
    is_plain = len(request.hosts) == 1 and is_here(request.hosts[0]) and not request.arguments
    return not is_plain or (allocation.uses_srun and request.cpus > 0)
