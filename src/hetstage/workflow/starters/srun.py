"""A job as a step of a Slurm job."""

import functools
import itertools
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from hetstage import _mpi as mpi
from hetstage._mpiexec import CRAY_MPICH, MPICH, OPEN_MPI
from hetstage._program import Program, base_environment
from hetstage.errors import WorkflowError
from hetstage.workflow.allocation import Allocation
from hetstage.workflow.schedulers import Slurm
from hetstage.workflow.starters.request import Request, Starter

#: What each MPI can start under, best first.
_PMIS = {MPICH: ["pmi2"], OPEN_MPI: ["pmix", "pmi2"], CRAY_MPICH: ["cray_shasta"]}
_LONGEST_ARGUMENT = 100_000  # Linux allows 128 KiB.


def starter(request: Request, program: Program | None, allocation: Allocation) -> Starter:
    slurm = allocation.scheduler
    assert isinstance(slurm, Slurm)
    if not (srun := shutil.which("srun")):
        raise WorkflowError("srun is not on PATH. Load Slurm, or write `launcher: mpiexec`.")
    # A step cannot have for itself what the step that we are in holds.
    overlaps = not request.cpus or slurm.is_in_step()
    options = [*_resources(request, overlaps), *_communication(request, program, slurm)]
    # The launcher decides when ranks stop, and they get its environment.
    options += ["--kill-on-bad-exit=0", "--wait=0", "--export=ALL", *request.arguments]
    argv = [str(Path(srun).absolute())]
    for number, (component, hosts) in enumerate(_by_component(request.hosts, allocation)):
        argv += [":"] if number else []
        argv += [] if component is None else [f"--het-group={component}"]
        argv += [f"--job-name={request.name}", *_layout(hosts), *options]
    environment = slurm.launch_environment(base_environment())
    return Starter(argv, environment, is_srun=True, gpu_indices=_gpu_indices(request, overlaps))


def _by_component(
    hosts: Sequence[str], allocation: Allocation
) -> Iterator[tuple[int | None, list[str]]]:
    components = {host.name: host.component for host in allocation.hosts}
    return ((key, list(group)) for key, group in itertools.groupby(hosts, components.get))


def _resources(request: Request, overlaps: bool) -> list[str]:
    """Without these a step takes all of the job's CPUs, memory and GPUs on its nodes."""
    if overlaps:
        options = ["--overlap", "--whole", "--cpu-bind=none", "--mem=0"]
    else:
        options = ["--exact", f"--cpus-per-task={request.cpus}", "--mem=0"]
    if not request.gpus:
        return [*options, "--gres=none"]
    options += [] if overlaps else [f"--gpus-per-task={len(request.gpus[0])}"]
    # Slurm's binding denies a rank the other GPUs' devices, which GPU-aware MPI must open.
    return options if _binds_gpus(request) else [*options, "--gpu-bind=none"]


def _binds_gpus(request: Request) -> bool:
    return any(word.startswith(("--gpu-bind", "--tres-bind")) for word in request.arguments)


def _gpu_indices(request: Request, overlaps: bool) -> list[list[int]]:
    """A step that overlaps is shown all of the job's GPUs on a node, and another only its own."""
    if not request.gpus or _binds_gpus(request):
        return []
    if overlaps:
        return [[int(gpu) for gpu in gpus] for gpus in request.gpus]
    counters = {host: itertools.count() for host in request.hosts}
    return [
        [next(counters[host]) for _ in gpus]
        for host, gpus in zip(request.hosts, request.gpus, strict=True)
    ]


def _communication(request: Request, program: Program | None, slurm: Slurm) -> list[str]:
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
