"""Which host each rank and each server gets. There is no process, file or environment here."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from hetstage.base.text import abridged
from hetstage.service._settings import MAX_SERVERS
from hetstage.workflow.plan.allocation import Allocation
from hetstage.workflow.plan.schedulers import Host
from hetstage.workflow.spec import ensembles
from hetstage.workflow.spec.diagnostics import Diagnostic, DiagnosticError, Location, suggest
from hetstage.workflow.spec.schema import Task, Workflow
from hetstage.workflow.spec.task_order import TaskOrder

_MORE_HOSTS = "Allocate more hosts, or name more with --hosts"


@dataclass(frozen=True)
class Slot:
    host: str
    gpus: tuple[str, ...] = ()


@dataclass(frozen=True)
class Placement:
    allocation: Allocation
    #: For each task, by rank. Ranks fill hosts in the allocation's order, as servers do.
    slots: dict[str, list[Slot]]
    #: The host of each server.
    servers: list[str]
    #: The servers that keep blocks. The others relay.
    stores: list[int]
    #: For each copy of an ensemble with `at_once`, its seats: the copies that have `slots`.
    seats: dict[str, list[str]]

    def placed(self, task: str, seat: int = 0) -> str:
        """The task whose slots this one has, when it runs in that seat."""
        # A run that is resumed with fewer seats still shows the copies that ran in the others.
        return seats[seat % len(seats)] if (seats := self.seats.get(task)) else task

    def slots_of(self, task: str, seat: int = 0) -> list[Slot]:
        return self.slots[self.placed(task, seat)]


def place(workflow: Workflow, allocation: Allocation) -> Placement:
    """For a workflow with a sound structure. Raises `DiagnosticError`."""
    order = TaskOrder(workflow)
    seated = ensembles.seats(workflow, order)
    seats = {copy: seated[name] for name in seated for copy in order.ensembles[name]}
    workflow, names = ensembles.with_seats(workflow), [host.name for host in allocation.hosts]
    if errors := list(_unknown_hosts(workflow, names)):
        raise DiagnosticError(*errors)
    dedicated = _dedicated(workflow, names)
    placer = _Placer(workflow, [host for host in allocation.hosts if host.name not in dedicated])
    # Place the most constrained tasks first.
    for name in sorted(workflow.tasks, key=lambda name: _placement_order(workflow.tasks[name])):
        placer.place(name)
    busy = {slot.host for slots in placer.slots.values() for slot in slots}
    store_hosts = dedicated or busy
    counts = {n: workflow.staging.servers if n in store_hosts else int(n in busy) for n in names}
    if (total := sum(counts.values())) > MAX_SERVERS:
        cause = f"that makes {total} servers in all, over the limit of {MAX_SERVERS}"
        raise _error(("staging", "servers"), f"{cause}. Use fewer.")
    servers = list(Counter(counts).elements())
    stores = [number for number, host in enumerate(servers) if host in store_hosts]
    slots = {name: placer.slots[name] for name in workflow.tasks}
    return Placement(allocation, slots, servers, stores, seats)


def _error(where: Location, text: str) -> DiagnosticError:
    return DiagnosticError(Diagnostic(where, text))


def _placement_order(task: Task) -> tuple[bool | int, ...]:
    return (not task.hosts, bool(task.near), not task.nodes, -task.gpus, -task.cpus, -task.ranks)


def _unknown_hosts(workflow: Workflow, names: list[str]) -> Iterator[Diagnostic]:
    lists: dict[Location, list[str] | None] = {("staging", "hosts"): workflow.staging.hosts}
    lists |= {("tasks", name, "hosts"): task.hosts for name, task in workflow.tasks.items()}
    for where, hosts in lists.items():
        for host in sorted(set(hosts or []).difference(names))[:1]:
            yield Diagnostic(
                where, f"{host!r} is not one of the run's hosts. {suggest(host, names)}"
            )


def _dedicated(workflow: Workflow, names: list[str]) -> set[str]:
    staging = workflow.staging
    named = {host for task in workflow.tasks.values() for host in task.hosts or []}
    spare = [name for name in reversed(names) if name not in named]
    chosen = set(staging.hosts or spare[: staging.nodes or 0])
    if len(chosen) < (staging.nodes or 0) or len(chosen) == len(names):
        wanted = staging.nodes or len(chosen)
        cause = f"staging wants {wanted} of the {len(names)} hosts, which leaves the tasks too few"
        where = ("staging", "hosts" if staging.hosts else "nodes")
        raise _error(where, f"{cause}. {_MORE_HOSTS}.")
    return chosen


@dataclass(frozen=True)
class _Assignment:
    """What one task holds of one host. CPUs are numbered only to be counted."""

    task: str
    cpus: frozenset[int]
    gpus: frozenset[str]


class _FreeResources:
    """The CPUs and GPUs of a host that these assignments leave free."""

    def __init__(self, host: Host, assignments: list[_Assignment]) -> None:
        self.host = host
        self.occupants = [assignment.task for assignment in assignments]
        self.taken = {cpu for assignment in assignments for cpu in assignment.cpus}
        self.cpus = None if host.cpus is None else max(0, host.cpus - len(self.taken))
        self.gpus = [
            gpu
            for gpu in host.gpus
            if not any(gpu in assignment.gpus for assignment in assignments)
        ]

    def capacity(self, task: Task) -> int:
        """How many of the task's ranks fit."""
        by_cpus = task.ranks if self.cpus is None else self.cpus // task.cpus
        return min(by_cpus, len(self.gpus) // task.gpus) if task.gpus else by_cpus

    def assignment(self, name: str, task: Task, ranks: int) -> _Assignment:
        unused = (cpu for cpu in itertools.count() if cpu not in self.taken)
        cores = math.ceil(ranks * task.cpus / self.host.cpus_per_core)
        cpus = frozenset(itertools.islice(unused, cores * self.host.cpus_per_core))
        return _Assignment(name, cpus, frozenset(self.gpus[: ranks * task.gpus]))


class _Placer:
    """Places tasks one by one. Two share a CPU or GPU only if they never run together."""

    def __init__(self, workflow: Workflow, hosts: list[Host]) -> None:
        self.slots: dict[str, list[Slot]] = {}
        self._tasks = workflow.tasks
        self._order = TaskOrder(workflow)
        self._near = {name: self._order.near(name) for name in workflow.tasks}
        #: A task that is near several follows the last of them.
        self._followers: dict[str, list[str]] = {name: [] for name in workflow.tasks}
        for name, others in self._near.items():
            if others:
                self._followers[others[-1]].append(name)
        self._hosts = {host.name: host for host in hosts}
        self._assignments: dict[str, list[_Assignment]] = {host.name: [] for host in hosts}

    def place(self, name: str) -> None:
        """Places a task, and then those that are `near` it, before others take the room."""
        task = self._tasks[name]
        for other in self._near[name]:
            if other not in self.slots:
                self.place(other)
        if name in self.slots:
            return
        candidates = [self._free_resources(name, host) for host in self._candidates(name)]
        chosen = self._choose(name, candidates)
        self.slots[name] = []
        for free, ranks in zip(chosen, _ranks_per_host(task, chosen), strict=True):
            self._assignments[free.host.name].append(free.assignment(name, task, ranks))
            self.slots[name] += [
                Slot(free.host.name, tuple(free.gpus[n * task.gpus : (n + 1) * task.gpus]))
                for n in range(ranks)
            ]
        for follower in self._followers[name]:
            self.place(follower)

    def _with_followers(self, name: str) -> list[str]:
        return [
            name,
            *(member for f in self._followers[name] for member in self._with_followers(f)),
        ]

    def _candidates(self, name: str) -> list[str]:
        near = {slot.host for other in self._near[name] for slot in self.slots[other]}
        named = near or set(self._tasks[name].hosts or self._hosts)
        return [host for host in self._hosts if host in named]

    def _free_resources(self, name: str, host: str) -> _FreeResources:
        assignments = [
            assignment
            for assignment in self._assignments[host]
            if self._order.overlap(name, assignment.task)
        ]
        return _FreeResources(self._hosts[host], assignments)

    def _choose(self, name: str, candidates: list[_FreeResources]) -> list[_FreeResources]:
        """The emptiest hosts that can hold the task, in their given order."""
        task = self._tasks[name]
        if task.nodes and task.nodes > len(candidates):
            cause = f"task {name!r} wants {task.nodes} nodes, and can have {len(candidates)}"
            remedy = f"Give {task.near!r} more" if task.near else _MORE_HOSTS
            raise _error(("tasks", name, "nodes"), f"{cause}. {remedy}.")
        usable = [free for free in candidates if free.capacity(task)]
        usable.sort(key=lambda free: (-free.capacity(task), len(free.taken)))
        count = len(task.hosts or []) or task.nodes
        best = usable[: count or min(task.ranks, self._spread(name, usable))]
        if len(best) < (count or 1) or sum(free.capacity(task) for free in best) < task.ranks:
            raise self._does_not_fit(name, candidates)
        return sorted(best, key=candidates.index)

    def _spread(self, name: str, usable: list[_FreeResources]) -> int:
        """The number of hosts for a task that has neither `nodes` nor `hosts`."""
        task = self._tasks[name]
        if task.near:
            return len(usable)
        beside = {n: other for n, other in self._tasks.items() if self._order.overlap(name, n)}
        group = [beside[member] for member in self._with_followers(name) if member in beside]
        cpus = sum(member.ranks * member.cpus for member in group)
        gpus = sum(member.ranks * member.gpus for member in group)
        least = 1
        # Without CPU counts, use its share of the hosts.
        if any(free.cpus is None for free in usable):
            least = round(len(usable) * cpus / sum(t.ranks * t.cpus for t in beside.values()))
        ranks = task.ranks
        for count, free in enumerate(usable, 1):
            ranks -= free.capacity(task)
            cpus -= cpus if free.cpus is None else free.cpus
            gpus -= len(free.gpus)
            if count >= least and max(ranks, cpus, gpus) <= 0:
                return count
        return len(usable)

    def _does_not_fit(self, name: str, candidates: list[_FreeResources]) -> DiagnosticError:
        task = self._tasks[name]
        needs = f"{task.ranks} x {task.cpus} CPUs" + f" and {task.gpus} GPUs" * bool(task.gpus)
        needs += f" on {task.nodes} nodes" if task.nodes else ""
        left = [
            f"{v.host.name} has {'any' if v.cpus is None else v.cpus} CPUs"
            + f" and {len(v.gpus)} GPUs" * bool(task.gpus)
            for v in candidates[:4]
        ]
        occupants = list(
            dict.fromkeys(repr(occupant) for v in candidates for occupant in v.occupants)
        )
        occupants = abridged(occupants, 6, "{:,} more")
        beside = f"beside {', '.join(occupants)}, " if occupants else ""
        cause = f"task {name!r} needs {needs}, but {beside}{', '.join(left)}"
        cause += ", ..." * (len(candidates) > len(left))
        if occupants and any(v.host.cpus_per_core > 1 for v in candidates):
            cause += " (Slurm gives each task whole cores)"
        remedy = f"{_MORE_HOSTS} HOST:CPUS{':GPUS' * bool(task.gpus)}; or use fewer"
        remedy += ", or order the tasks with `after`" * bool(occupants)
        remedy += ", or run fewer copies `at_once`" * bool(task.ensemble and occupants)
        key = next((k for k in ("gpus", "hosts", "near", "nodes") if getattr(task, k)), "ranks")
        return _error(("tasks", name, key), f"{cause}. {remedy}.")


def _ranks_per_host(task: Task, candidates: list[_FreeResources]) -> list[int]:
    """How many ranks each gets: as evenly as their room allows."""
    capacities = [free.capacity(task) for free in candidates]
    turns = (
        i
        for level in range(max(capacities))
        for i, capacity in enumerate(capacities)
        if level < capacity
    )
    dealt = Counter(itertools.islice(turns, task.ranks))
    return [dealt[index] for index in range(len(capacities))]
