"""A job as a step of a Slurm job."""

import functools
import itertools
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from hetstage.errors import WorkflowError
from hetstage.programs import find_mpi as mpi
from hetstage.programs.mpiexec import CRAY_MPICH, MPICH, OPEN_MPI
from hetstage.programs.program import Program, base_environment
from hetstage.workflow.plan.allocation import Allocation
from hetstage.workflow.plan.mpi_launcher.request import JobRequest, MpiLauncher
from hetstage.workflow.plan.schedulers import Slurm

#: What each MPI can start under, best first.
_PMIS = {MPICH: ["pmi2"], OPEN_MPI: ["pmix", "pmi2"], CRAY_MPICH: ["cray_shasta"]}
_GPU_BINDINGS = ("--gpu-bind", "--tres-bind", "--gpus-per-task")
# The flag is from 23.11, but into 24.05 it misnumbers the GPUs of a step that has only some.
_TASK_SHARING = (24, 11)
_LONGEST_ARGUMENT = 100_000  # Linux allows 128 KiB.


def launcher(request: JobRequest, program: Program | None, allocation: Allocation) -> MpiLauncher:
    slurm = allocation.scheduler
    assert isinstance(slurm, Slurm)
    if not (srun := shutil.which("srun")):
        raise WorkflowError("srun is not on PATH. Load Slurm, or write `launcher: mpiexec`.")
    # A step cannot get exclusive use of what an enclosing step holds.
    overlaps = not request.cpus or slurm.is_in_step()
    gpu_options, gpu_indices = _gpus(request, overlaps, slurm)
    # Without these a step takes all of the job's CPUs, memory and GPUs on its nodes.
    options = [*_cpus(request, overlaps), "--mem=0", *gpu_options]
    options += ["--overcommit"] if _outnumbers_cpus(request, allocation) else []
    options += _communication(request, program, slurm)
    # The launcher decides when ranks stop, and they get its environment.
    options += ["--kill-on-bad-exit=0", "--wait=0", "--export=ALL", *request.arguments]
    argv = [str(Path(srun).absolute())]
    for number, (component, hosts) in enumerate(_by_component(request.hosts, allocation)):
        argv += [":"] if number else []
        argv += [] if component is None else [f"--het-group={component}"]
        argv += [f"--job-name={request.name}", *_layout(hosts), *options]
    environment = slurm.launch_environment(base_environment())
    return MpiLauncher(argv, environment, is_srun=True, gpu_indices=gpu_indices)


def _by_component(
    hosts: Sequence[str], allocation: Allocation
) -> Iterator[tuple[int | None, list[str]]]:
    components = {host.name: host.component for host in allocation.hosts}
    return ((key, list(group)) for key, group in itertools.groupby(hosts, components.get))


def _cpus(request: JobRequest, overlaps: bool) -> list[str]:
    if overlaps:
        return ["--overlap", "--whole", "--cpu-bind=none"]
    return ["--exact", f"--cpus-per-task={request.cpus}"]


def _outnumbers_cpus(request: JobRequest, allocation: Allocation) -> bool:
    """Only the servers' job can, as placement gives each rank of a task its CPUs."""
    counts = Counter(request.hosts)
    return any(host.cpus and counts[host.name] > host.cpus for host in allocation.hosts)


def _gpus(request: JobRequest, overlaps: bool, slurm: Slurm) -> tuple[list[str], list[list[int]]]:
    """The options, and `MpiLauncher.gpu_indices`.

    --gpus-per-task denies a rank the other ranks' devices, which GPU-aware MPI must open. With
    --gpu-bind=none beside it, Slurm 22.05 does not tell the ranks of any GPU.
    """
    if not request.gpus:
        return [] if request.shares_gpus else ["--gres=none"], []
    each, counts = len(request.gpus[0]), Counter(request.hosts)
    per_task = [f"--gpus-per-task={each}"]
    if any(word.startswith(_GPU_BINDINGS) for word in request.arguments):
        return per_task, []
    if overlaps:  # It is shown all that the job has on a node, as are the other steps.
        return [], [[int(gpu) for gpu in gpus] for gpus in request.gpus]
    if len(set(counts.values())) > 1:
        sharing = ["--gres-flags=allow-task-sharing"] if slurm.version() >= _TASK_SHARING else []
        return per_task + sharing, []
    on_a_node = [list(range(n * each, (n + 1) * each)) for n in range(counts[request.hosts[0]])]
    return [f"--gpus-per-node={each * len(on_a_node)}"], on_a_node * len(counts)


def _communication(request: JobRequest, program: Program | None, slurm: Slurm) -> list[str]:
    options = []
    if not request.needs_fabric and slurm.has_slingshot():
        options += ["--network=no_vni"]  # A node has network resources for only a few steps.
    if not request.uses_mpi:
        return [*options, "--mpi=none"]
    if program and not slurm.chosen_pmi() and (pmi := _pmi(program, slurm)):
        options += [f"--mpi={pmi}"]
    return options


def _pmi(program: Program, slurm: Slurm) -> str | None:
    """`None` leaves it to the site's default."""
    if not (family := mpi.library_family(program)):
        return None
    usable = _PMIS[family]
    if family == MPICH and mpi.is_built_for_pmix(program):
        usable = ["pmix", *usable]
    return next((pmi for pmi in usable if pmi in slurm.offered_pmis()), None)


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
