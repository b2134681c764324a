"""Batch schedulers: whether this process is in an allocation, and which hosts that has."""

from hetstage.workflow.plan.schedulers.base import Host, Scheduler
from hetstage.workflow.plan.schedulers.flux import Flux
from hetstage.workflow.plan.schedulers.slots import GridEngine, Lsf, Pbs
from hetstage.workflow.plan.schedulers.slurm import Slurm

__all__ = ["SCHEDULERS", "Host", "Scheduler", "Slurm", "active_scheduler"]

#: Flux may run inside another's allocation, and some sites have Slurm set PBS's variables too.
SCHEDULERS = (Flux(), Slurm(), Pbs(), Lsf(), GridEngine())


def active_scheduler() -> Scheduler | None:
    return next((scheduler for scheduler in SCHEDULERS if scheduler.is_active()), None)
