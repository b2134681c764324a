"""How many threads a rank may start, if its task does not say."""

from collections import Counter, defaultdict

from hetstage.base.host import usable_cpus
from hetstage.workflow.plan.allocation import is_here
from hetstage.workflow.plan.placement import Placement
from hetstage.workflow.spec.ensembles import with_seats
from hetstage.workflow.spec.schema import Workflow
from hetstage.workflow.spec.task_order import TaskOrder


class DefaultThreads:
    """The ranks that may run together on a host share the cores that no `threads` has claimed."""

    def __init__(self, workflow: Workflow, placement: Placement) -> None:
        workflow = with_seats(workflow)
        self._tasks, self._order = workflow.tasks, TaskOrder(workflow)
        self._placement = placement
        self._cpus = {host.name: host.cpus for host in placement.allocation.hosts}
        #: For each host, how many ranks each task has there.
        self._ranks: dict[str, Counter[str]] = defaultdict(Counter)
        for name in workflow.tasks:
            for slot in placement.slots[name]:
                self._ranks[slot.host][name] += 1

    def threads(self, task: str, host: str, seen_cpus: int) -> int:
        """For a rank on `host`.

        `seen_cpus` is what its guard sees, used if nothing else is known.
        """
        if self._placement.allocation.uses_srun:  # Its step has just the CPUs that it asks for.
            return self._tasks[task].cpus
        known = [self._cpus.get(host), usable_cpus() if is_here(host) else None]
        free, sharers = min(filter(None, known), default=seen_cpus), 0
        for name, ranks in self._ranks[host].items():
            if self._order.overlap(task, name):
                free -= ranks * (self._tasks[name].threads or 0)
                sharers += 0 if self._tasks[name].threads else ranks
        return self._tasks[task].threads or max(1, free // sharers)
