"""A job to be launched, and what the guards of its ranks are told of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from hetstage.base.signals import FORWARDED_SIGNALS
from hetstage.errors import WorkflowError
from hetstage.programs import preload
from hetstage.programs.program import Program
from hetstage.workflow.launch import guard_link
from hetstage.workflow.launch.guard_server import Connection
from hetstage.workflow.launch.logs import TaskLog
from hetstage.workflow.plan.allocation import is_here
from hetstage.workflow.plan.mpi_launcher import MpiLauncher

#: Where launchers tell a process its rank. A guard reports them, and the first that is set counts.
_RANK_VARIABLES = (
    "PMI_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_ID",
    "PALS_RANKID",
    "SLURM_PROCID",
)
#: Where srun lists the GPUs that it shows all of a step's ranks on a host.
_GPU_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
)
#: AddressSanitizer would refuse to start behind a preloaded library.
_BEHIND_PRELOAD = {"ASAN_OPTIONS": "verify_asan_link_order=0"}


@dataclass(frozen=True)
class Terminal:
    """The terminal of `hetstage attach`, on which one rank runs its own program."""

    connection: Connection
    rank: int
    path: str
    #: Its `TERM`.
    kind: str
    program: Program


@dataclass(frozen=True)
class JobLaunch:
    program: Program
    #: By rank.
    hosts: Sequence[str]
    launcher: MpiLauncher
    #: Added to each rank's environment, with its rank.
    env: Mapping[str, str]
    log: TaskLog
    #: The `CUDA_VISIBLE_DEVICES` of each rank. Empty if Slurm sets it, or no GPUs are wanted.
    gpus: Sequence[str] = ()
    #: A user's task is watched for MPI aborts and mismatches, and gets the forwarded signals.
    is_user_task: bool = False
    #: The `OMP_NUM_THREADS` of a rank whose environment has none, from its host and CPU count.
    threads: Callable[[str, int], int] | None = None
    terminal: Terminal | None = None

    @property
    def is_local(self) -> bool:
        return all(map(is_here, set(self.hosts)))


def guard_command(address: str, job: str, role: str) -> list[str]:
    # The name is encoded to pass through any mpiexec as one word.
    program = preload.installed("hetstage-guard")
    return [str(program), address, job.encode().hex(), role, *_RANK_VARIABLES, *_GPU_VARIABLES]


def rank_of(hello: Mapping[str, str]) -> int | None:
    """The rank of the guard that sent this hello, or None if its mpiexec has not set one."""
    told = (int(hello[name]) for name in _RANK_VARIABLES if hello.get(name, "").isdecimal())
    return 0 if hello["role"] == guard_link.ALONE else next(told, None)


def rank_instructions(launch: JobLaunch, rank: int, hello: Mapping[str, str]) -> dict[str, object]:
    """What a rank's guard is to run.

    csrc/guard/program.hpp has the fields. Raises `WorkflowError`.
    """
    instructions: dict[str, object] = {}
    program = launch.program
    env = {**launch.launcher.forwarded, "PWD": str(program.cwd), **launch.env}
    if launch.gpus:
        env["CUDA_VISIBLE_DEVICES"] = launch.gpus[rank]
    if launch.launcher.gpu_indices:
        env |= _own_gpus(launch.launcher.gpu_indices[rank], hello)
    if (terminal := launch.terminal) and terminal.rank == rank:
        program, instructions["terminal"], env["TERM"] = (
            terminal.program,
            terminal.path,
            terminal.kind,
        )
    if launch.threads:
        threads = launch.threads(launch.hosts[rank], int(hello.get("cpus", 0)))
        instructions["default"] = f"OMP_NUM_THREADS={threads}"
    if launch.is_user_task:
        # Preloaded first, to see the calls that another preloaded library sends straight to MPI.
        instructions["prepend"] = _settings(preload.preloading("rank", {}) | _BEHIND_PRELOAD)
    else:
        instructions["ignore"] = [number.value for number in FORWARDED_SIGNALS]
    env |= {**program.env, "HETSTAGE_RANK": str(rank)}
    return instructions | {"arg": program.argv, "env": _settings(env)}


def _own_gpus(indices: Sequence[int], hello: Mapping[str, str]) -> dict[str, str]:
    shown = {name: hello[name].split(",") for name in _GPU_VARIABLES if hello.get(name)}
    if "CUDA_VISIBLE_DEVICES" in shown:  # HIP applies that on top of this.
        shown.pop("ROCR_VISIBLE_DEVICES", None)
    for gpus in shown.values():
        if max(indices) >= len(gpus):
            raise WorkflowError(f"Slurm shows it {len(gpus)} GPUs, too few")
    return {name: ",".join(gpus[index] for index in indices) for name, gpus in shown.items()}


def _settings(env: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in env.items()]
