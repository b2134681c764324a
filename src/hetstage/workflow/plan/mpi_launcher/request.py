"""What a job asks of srun or mpiexec, and how it is then started."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class JobRequest:
    name: str
    #: By rank.
    hosts: Sequence[str]
    #: For each rank. With 0, the job shares the tasks' CPUs.
    cpus: int = 0
    #: For each rank, the GPUs that it has on its host. Empty if the job wants none.
    gpus: Sequence[Sequence[str]] = ()
    arguments: Sequence[str] = ()
    uses_mpi: bool = True
    #: For a job that shares the tasks' CPUs: it sees all GPUs of its hosts too.
    shares_gpus: bool = False

    @property
    def needs_fabric(self) -> bool:
        """Whether its ranks may send each other MPI messages."""
        return self.uses_mpi and len(self.hosts) > 1


@dataclass(frozen=True)
class MpiLauncher:
    #: What precedes the program. Empty for a single rank on this host.
    argv: list[str]
    environment: Mapping[str, str]
    #: What the ranks should inherit, and would not get from it on another host.
    forwarded: Mapping[str, str] = field(default_factory=dict)
    is_srun: bool = False
    #: By rank: which of the GPUs that it is shown at its start are its own.
    gpu_indices: Sequence[Sequence[int]] = ()

    @property
    def name(self) -> str:
        return "srun" if self.is_srun else "mpiexec"
