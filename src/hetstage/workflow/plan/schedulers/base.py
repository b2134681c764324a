"""What hetstage needs to know of a batch scheduler."""

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

_QUERY_SECONDS = 30


@dataclass(frozen=True)
class Host:
    name: str
    #: None if unknown, which means no limit.
    cpus: int | None = None
    #: As `CUDA_VISIBLE_DEVICES` names them.
    gpus: tuple[str, ...] = ()
    #: Slurm gives a step whole cores, each of so many CPUs.
    cpus_per_core: int = 1
    #: Its part of a heterogeneous Slurm job.
    component: int | None = None


class Scheduler(ABC):
    name: str
    #: An environment variable that is set inside an allocation.
    variable: str
    #: Whether it enforces the counts of its hosts, so that `--hosts` cannot correct them.
    enforces_counts = False

    def is_active(self) -> bool:
        return bool(os.environ.get(self.variable))

    @abstractmethod
    def hosts(self) -> list[Host]:
        """The allocation's hosts, in order. Raises `OSError`, `LookupError` or `ValueError`."""

    def launch_environment(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What srun or mpiexec needs, to start one job among others in the allocation."""
        return dict(environment)


def numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


@cache
def query(*argv: str) -> str:
    """All that a scheduler's command prints; nothing if it fails."""
    try:
        return subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=_QUERY_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
