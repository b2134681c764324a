"""Slurm's limits on steps, which a workflow would otherwise meet only while it runs."""

import shutil
from collections import Counter
from collections.abc import Iterator

from hetstage.workflow.plan.allocation import find_allocation
from hetstage.workflow.plan.mpi_launcher import needs_launcher
from hetstage.workflow.plan.placement import Placement, place
from hetstage.workflow.plan.planner import task_request
from hetstage.workflow.plan.schedulers.slurm import DEFAULT_MAX_STEPS, Slurm
from hetstage.workflow.spec.ensembles import with_seats
from hetstage.workflow.spec.schema import Workflow
from hetstage.workflow.spec.task_order import TaskOrder

#: As at NERSC. Slurm does not tell a site's own number.
_SLINGSHOT_STEPS = 3


def step_warnings(workflow: Workflow) -> Iterator[str]:
    """For a workflow that has been checked."""
    placement = place(workflow, find_allocation(workflow))
    scheduler = placement.allocation.scheduler
    if isinstance(scheduler, Slurm):
        yield from _in_all(workflow, placement, scheduler.max_steps())
        if placement.allocation.uses_srun and scheduler.has_slingshot():
            yield from _on_one_node(with_seats(workflow), placement)
    elif scheduler is None and shutil.which("sbatch") and workflow.launcher != "mpiexec":
        starts = sum(_starts(workflow).values())  # Perhaps on a login node.
        if starts > DEFAULT_MAX_STEPS:
            yield f"under Slurm, {_too_many(starts, DEFAULT_MAX_STEPS)}"


def _starts(workflow: Workflow) -> dict[str, int]:
    order = TaskOrder(workflow)
    loops = {name: order.loop_of(name) for name in workflow.tasks}
    return {name: workflow.loops[loop].count if loop else 1 for name, loop in loops.items()}


def _in_all(workflow: Workflow, placement: Placement, limit: int) -> Iterator[str]:
    steps = int(len(placement.servers) > 1) + sum(
        starts
        for name, starts in _starts(workflow).items()
        if needs_launcher(task_request(name, workflow.tasks[name], placement), placement.allocation)
    )
    if steps > limit:
        yield _too_many(steps, limit)


def _too_many(steps: int, limit: int) -> str:
    return (
        f"this run would take {steps:,} steps, and Slurm's MaxStepCount gives a job {limit:,}. "
        "Loop inside the programs, or split the run over several jobs."
    )


def _on_one_node(workflow: Workflow, placement: Placement) -> Iterator[str]:
    order = TaskOrder(workflow)
    together: dict[str, list[str]] = {host: [] for host in placement.servers}
    for name, task in workflow.tasks.items():
        request = task_request(name, task, placement)
        for host in set(request.hosts) if request.needs_fabric else ():
            if all(order.overlap(name, other) for other in together[host]):
                together[host].append(name)
    [(host, count)] = Counter({h: len(names) for h, names in together.items()}).most_common(1)
    has_servers = len(placement.servers) > 1
    if count + has_servers > _SLINGSHOT_STEPS:
        jobs = ", ".join(map(repr, together[host][:6])) + ", ..." * (count > 6)
        jobs += " and the staging servers" * has_servers
        yield (
            f"{host} would run {count + has_servers} MPI jobs at once ({jobs}), and Slingshot may "
            f'allow {_SLINGSHOT_STEPS} ("Error configuring interconnect"). Spread them with '
            "`hosts` or `nodes`, or order them with `after`."
        )
