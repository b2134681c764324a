"""The hosts that a run may use: a scheduler's, or those that are named."""

import socket
from collections.abc import Iterable
from dataclasses import dataclass, replace

from hetstage.base.host import visible_gpus
from hetstage.errors import WorkflowError
from hetstage.workflow.plan.schedulers import Host, Scheduler, Slurm, active_scheduler
from hetstage.workflow.plan.schedulers.base import numbered
from hetstage.workflow.spec import hostlist
from hetstage.workflow.spec.diagnostics import Diagnostic, DiagnosticError, suggest
from hetstage.workflow.spec.schema import Workflow


@dataclass(frozen=True)
class Allocation:
    #: In the order in which a job's ranks fill them.
    hosts: tuple[Host, ...]
    scheduler: Scheduler | None = None
    uses_srun: bool = False


def is_here(host: str) -> bool:
    own = socket.gethostname()
    return host in ("localhost", own, own.partition(".")[0]) or host.partition(".")[0] == own


def find_allocation(workflow: Workflow) -> Allocation:
    """Raises `DiagnosticError`."""
    try:
        whole = whole_allocation()
    except WorkflowError as error:
        raise DiagnosticError(Diagnostic(("launcher",), str(error))) from None
    if workflow.launcher == "srun" and not whole.uses_srun:
        remedy = "Run hetstage under sbatch or salloc, or write `launcher: auto`."
        raise DiagnosticError(Diagnostic(("launcher",), f"srun needs a Slurm allocation. {remedy}"))
    if whole.scheduler:
        hosts = _within(whole.scheduler, whole.hosts, workflow.hosts or [])
    else:
        hosts = [_with_counts(_host(_name(item)), item) for item in _named(workflow)]
    if whole.uses_srun and workflow.launcher != "mpiexec":
        return replace(whole, hosts=tuple(hosts))
    return Allocation(_for_mpiexec(hosts), whole.scheduler)


def whole_allocation() -> Allocation:
    """The allocation that this process is in, or one with no hosts. Raises `WorkflowError`."""
    if not (scheduler := active_scheduler()):
        return Allocation(())
    try:
        hosts = scheduler.hosts()
        # Validate the names, as they go on command lines.
        hostlist.expand(host.name for host in hosts)
    except (OSError, LookupError, ValueError) as error:
        cause = f"{scheduler.name}'s variables do not describe an allocation ({error})"
        raise WorkflowError(f"{cause}. Unset {scheduler.variable} to do without.") from None
    return Allocation(tuple(hosts), scheduler, uses_srun=isinstance(scheduler, Slurm))


def _named(workflow: Workflow) -> list[str]:
    named = [name for task in workflow.tasks.values() for name in task.hosts or []]
    names = [*(named or [socket.gethostname()]), *(workflow.staging.hosts or [])]
    return workflow.hosts or list(dict.fromkeys(names))


def _within(scheduler: Scheduler, granted: Iterable[Host], listed: list[str]) -> list[Host]:
    """All of the allocation's hosts, or those of them that are listed."""
    hosts, items = {host.name: host for host in granted}, {_name(item): item for item in listed}
    if outside := sorted(items.keys() - hosts.keys()):
        cause = f"{outside[0]!r} is not in the {scheduler.name} allocation"
        raise DiagnosticError(Diagnostic(("hosts",), f"{cause}. {suggest(outside[0], hosts)}"))
    chosen = [host for host in hosts.values() if not items or host.name in items]
    if scheduler.enforces_counts:
        return chosen
    return [_with_counts(host, items.get(host.name, host.name)) for host in chosen]


def _name(item: str) -> str:
    return item.partition(":")[0]


def _host(name: str) -> Host:
    return Host(name, gpus=visible_gpus() if is_here(name) else ())


def _with_counts(host: Host, item: str) -> Host:
    """`item` is NAME, NAME:CPUS or NAME:CPUS:GPUS."""
    counts = [int(count) for count in item.split(":")[1:]]
    gpus = numbered(counts[1]) if len(counts) == 2 else host.gpus
    return replace(host, cpus=counts[0] if counts else host.cpus, gpus=gpus)


def _for_mpiexec(hosts: Iterable[Host]) -> tuple[Host, ...]:
    """Ranks are not bound to cores, and this host comes first, as Open MPI fills it first."""
    unbound = (replace(host, cpus_per_core=1) for host in hosts)
    return tuple(sorted(unbound, key=lambda host: not is_here(host.name)))
