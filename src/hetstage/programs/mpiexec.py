"""How the mpiexec of each MPI is told where its ranks go."""

import os
import re
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from hetstage.errors import WorkflowError

#: Families of MPI libraries. The first stands for all that Hydra starts, as Intel MPI and MVAPICH.
MPICH, OPEN_MPI, CRAY_MPICH = "MPICH", "Open MPI", "Cray MPICH"
#: HPE's mpiexec, which comes with no MPI.
PALS = "PALS"

#: For hetstage's own MPI jobs, whatever the tasks have been given. Cray MPICH aborts if it is to
#: support GPUs, and its library for that is not linked.
HOST_MEMORY_ONLY = {"MPICH_GPU_SUPPORT_ENABLED": "0", "MPIR_CVAR_ENABLE_GPU": "0"}

#: With any of these, an mpiexec that is given no hosts takes all of the allocation's.
_ALLOCATION_VARIABLES = ("SLURM_JOB_ID", "PBS_NODEFILE", "LSB_MCPU_HOSTS", "PE_HOSTFILE")

Slots = Mapping[str, int]


@dataclass(frozen=True)
class Mpiexec:
    path: str
    #: `MPICH` for Hydra, `OPEN_MPI`, `PALS`, or unknown.
    family: str | None

    def suits(self, library: str | None) -> bool:
        """False if programs of that MPI family are known not to form one world under it."""
        suited = (CRAY_MPICH, MPICH) if self.family == PALS else (self.family,)
        return None in (library, self.family) or library in suited

    def command(self, ranks: int, extra: Sequence[str], hosts: Slots | None = None) -> list[str]:
        """The arguments that precede the program. Raises `WorkflowError`.

        `hosts` says how many ranks each one gets. By default this host gets all.
        """
        if not hosts and any(name in os.environ for name in _ALLOCATION_VARIABLES):
            hosts = {socket.gethostname(): ranks}
        options = _OPTIONS.get(self.family, _hydra)(hosts or {}, extra)
        return [self.path, *options, *extra, "-n", str(ranks)]


def _hydra(hosts: Slots, extra: Sequence[str]) -> list[str]:
    return ["-hosts", _with_counts(hosts)] if hosts else []


def _open_mpi(hosts: Slots, extra: Sequence[str]) -> list[str]:
    options = ["--host", _with_counts(hosts)] if hosts else []
    if os.geteuid() == 0:
        options += ["--allow-run-as-root"]
    if not _mentions(extra, "(?i)oversubscribe"):
        options += ["--oversubscribe"]
    # Every job would bind its ranks to the same first cores.
    if not _mentions(extra, "bind|map-by|rankfile|cpu-(set|list)"):
        options += ["--bind-to", "none"]
    return options


def _pals(hosts: Slots, extra: Sequence[str]) -> list[str]:
    # By default PALS runs a copy of the interpreter, which cannot find its environment.
    options = ["--no-transfer"]
    if hosts:
        *counts, last = hosts.values()
        each = max(hosts.values())
        if any(count != each for count in counts):
            raise WorkflowError(
                "PALS gives all hosts but the last the same number of ranks, and these would get "
                f"{', '.join(map(str, [*counts, last]))}. Give them equal shares: for a task, make "
                "`nodes` a divisor of `ranks`."
            )
        options += ["--hosts", ",".join(hosts), "--ppn", str(each)]
    if not _mentions(extra, "cpu-bind|rankfile"):
        options += ["--cpu-bind", "none"]
    return options


def _with_counts(hosts: Slots) -> str:
    return ",".join(f"{host}:{count}" for host, count in hosts.items())


def _mentions(extra: Sequence[str], pattern: str) -> bool:
    return any(re.search(pattern, word) for word in extra)


_OPTIONS: dict[str | None, Callable[[Slots, Sequence[str]], list[str]]] = {
    MPICH: _hydra,
    OPEN_MPI: _open_mpi,
    PALS: _pals,
}
