"""Which host each rank and each server gets. There is no process, file or environment here."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from hetstage.service._settings import MAX_SERVERS
from hetstage.workflow.plan.allocation import Allocation
from hetstage.workflow.plan.schedulers import Host
from hetstage.workflow.spec.diagnostics import Fault, Faults, Location, suggest
from hetstage.workflow.spec.schema import Task, Workflow
from hetstage.workflow.spec.task_order import Order

_MORE_HOSTS = "Allocate more hosts, or name more with --hosts"


@dataclass(frozen=True)
class Seat:
    host: str
    gpus: tuple[str, ...] = ()


@dataclass(frozen=True)
class Placement:
    allocation: Allocation
    #: For each task, by rank. Ranks fill hosts in the allocation's order, as servers do.
    seats: dict[str, list[Seat]]
    #: The host of each server.
    servers: list[str]
    #: The servers that keep blocks. The others relay.
    stores: list[int]


def place(workflow: Workflow, allocation: Allocation) -> Placement:
    """For a workflow with a sound structure. Raises `Faults`."""
    names = [host.name for host in allocation.hosts]
    if faults := list(_unknown_hosts(workflow, names)):
        raise Faults(*faults)
    dedicated = _dedicated(workflow, names)
    floor = _Floor(workflow, [host for host in allocation.hosts if host.name not in dedicated])
    # The hardest to please go first.
    for name in sorted(workflow.tasks, key=lambda name: _freedom(workflow.tasks[name])):
        floor.seat(name)
    busy = {seat.host for seats in floor.seats.values() for seat in seats}
    keepers = dedicated or busy
    counts = {n: workflow.staging.servers if n in keepers else int(n in busy) for n in names}
    if (total := sum(counts.values())) > MAX_SERVERS:
        cause = f"that makes {total} servers in all, over the limit of {MAX_SERVERS}"
        raise _refusal(("staging", "servers"), f"{cause}. Use fewer.")
    servers = list(Counter(counts).elements())
    stores = [number for number, host in enumerate(servers) if host in keepers]
    return Placement(allocation, {n: floor.seats[n] for n in workflow.tasks}, servers, stores)


def _refusal(where: Location, text: str) -> Faults:
    return Faults(Fault(where, text))


def _freedom(task: Task) -> tuple[bool | int, ...]:
    return (not task.hosts, bool(task.near), not task.nodes, -task.gpus, -task.cpus, -task.ranks)


def _unknown_hosts(workflow: Workflow, names: list[str]) -> Iterator[Fault]:
    lists: dict[Location, list[str] | None] = {("staging", "hosts"): workflow.staging.hosts}
    lists |= {("tasks", name, "hosts"): task.hosts for name, task in workflow.tasks.items()}
    for where, hosts in lists.items():
        for host in sorted(set(hosts or []).difference(names))[:1]:
            yield Fault(where, f"{host!r} is not one of the run's hosts. {suggest(host, names)}")


def _dedicated(workflow: Workflow, names: list[str]) -> set[str]:
    staging = workflow.staging
    named = {host for task in workflow.tasks.values() for host in task.hosts or []}
    spare = [name for name in reversed(names) if name not in named]
    chosen = set(staging.hosts or spare[: staging.nodes or 0])
    if len(chosen) < (staging.nodes or 0) or len(chosen) == len(names):
        wanted = staging.nodes or len(chosen)
        cause = f"staging wants {wanted} of the {len(names)} hosts, which leaves the tasks too few"
        where = ("staging", "hosts" if staging.hosts else "nodes")
        raise _refusal(where, f"{cause}. {_MORE_HOSTS}.")
    return chosen


@dataclass(frozen=True)
class _Claim:
    """What one task holds of one host. CPUs are numbered only to be counted."""

    task: str
    cpus: frozenset[int]
    gpus: frozenset[str]


class _Vacancy:
    """What is left of a host beside some claims."""

    def __init__(self, host: Host, claims: list[_Claim]) -> None:
        self.host = host
        self.tenants = [claim.task for claim in claims]
        self.taken = {cpu for claim in claims for cpu in claim.cpus}
        self.cpus = None if host.cpus is None else max(0, host.cpus - len(self.taken))
        self.gpus = [gpu for gpu in host.gpus if not any(gpu in claim.gpus for claim in claims)]

    def room(self, task: Task) -> int:
        """For how many ranks."""
        by_cpus = task.ranks if self.cpus is None else self.cpus // task.cpus
        return min(by_cpus, len(self.gpus) // task.gpus) if task.gpus else by_cpus

    def claim(self, name: str, task: Task, ranks: int) -> _Claim:
        free = (cpu for cpu in itertools.count() if cpu not in self.taken)
        cores = math.ceil(ranks * task.cpus / self.host.cpus_per_core)
        cpus = frozenset(itertools.islice(free, cores * self.host.cpus_per_core))
        return _Claim(name, cpus, frozenset(self.gpus[: ranks * task.gpus]))


class _Floor:
    """Seats tasks one by one. Two share a CPU or GPU only if they never run together."""

    def __init__(self, workflow: Workflow, hosts: list[Host]) -> None:
        self.seats: dict[str, list[Seat]] = {}
        self._tasks = workflow.tasks
        self._order = Order(workflow)
        self._near = {name: self._order.near(name) for name in workflow.tasks}
        #: A task that is near several follows the last of them.
        self._followers: dict[str, list[str]] = {name: [] for name in workflow.tasks}
        for name, others in self._near.items():
            if others:
                self._followers[others[-1]].append(name)
        self._hosts = {host.name: host for host in hosts}
        self._claims: dict[str, list[_Claim]] = {host.name: [] for host in hosts}

    def seat(self, name: str) -> None:
        """With the tasks that are near it, before others take their room."""
        task = self._tasks[name]
        for other in self._near[name]:
            if other not in self.seats:
                self.seat(other)
        if name in self.seats:
            return
        vacancies = [self._vacancy(name, host) for host in self._candidates(name)]
        chosen = self._choose(name, vacancies)
        self.seats[name] = []
        for vacancy, ranks in zip(chosen, _deal(task, chosen), strict=True):
            self._claims[vacancy.host.name].append(vacancy.claim(name, task, ranks))
            self.seats[name] += [
                Seat(vacancy.host.name, tuple(vacancy.gpus[n * task.gpus : (n + 1) * task.gpus]))
                for n in range(ranks)
            ]
        for follower in self._followers[name]:
            self.seat(follower)

    def _party(self, name: str) -> list[str]:
        return [name, *(member for f in self._followers[name] for member in self._party(f))]

    def _candidates(self, name: str) -> list[str]:
        near = {seat.host for other in self._near[name] for seat in self.seats[other]}
        named = near or set(self._tasks[name].hosts or self._hosts)
        return [host for host in self._hosts if host in named]

    def _vacancy(self, name: str, host: str) -> _Vacancy:
        claims = [claim for claim in self._claims[host] if self._order.overlap(name, claim.task)]
        return _Vacancy(self._hosts[host], claims)

    def _choose(self, name: str, vacancies: list[_Vacancy]) -> list[_Vacancy]:
        """The emptiest that will do, in the order given."""
        task = self._tasks[name]
        if task.nodes and task.nodes > len(vacancies):
            cause = f"task {name!r} wants {task.nodes} nodes, and can have {len(vacancies)}"
            remedy = f"Give {task.near!r} more" if task.near else _MORE_HOSTS
            raise _refusal(("tasks", name, "nodes"), f"{cause}. {remedy}.")
        usable = [vacancy for vacancy in vacancies if vacancy.room(task)]
        usable.sort(key=lambda vacancy: (-vacancy.room(task), len(vacancy.taken)))
        count = len(task.hosts or []) or task.nodes
        best = usable[: count or min(task.ranks, self._spread(name, usable))]
        if len(best) < (count or 1) or sum(vacancy.room(task) for vacancy in best) < task.ranks:
            raise self._no_room(name, vacancies)
        return sorted(best, key=vacancies.index)

    def _spread(self, name: str, usable: list[_Vacancy]) -> int:
        """Over how many hosts, for a task that does not say."""
        task = self._tasks[name]
        if task.near:
            return len(usable)
        beside = {n: other for n, other in self._tasks.items() if self._order.overlap(name, n)}
        party = [beside[member] for member in self._party(name) if member in beside]
        cpus = sum(member.ranks * member.cpus for member in party)
        gpus = sum(member.ranks * member.gpus for member in party)
        least = 1
        if any(vacancy.cpus is None for vacancy in usable):  # Its share, then.
            least = round(len(usable) * cpus / sum(t.ranks * t.cpus for t in beside.values()))
        ranks = task.ranks
        for count, vacancy in enumerate(usable, 1):
            ranks -= vacancy.room(task)
            cpus -= cpus if vacancy.cpus is None else vacancy.cpus
            gpus -= len(vacancy.gpus)
            if count >= least and max(ranks, cpus, gpus) <= 0:
                return count
        return len(usable)

    def _no_room(self, name: str, vacancies: list[_Vacancy]) -> Faults:
        task = self._tasks[name]
        needs = f"{task.ranks} x {task.cpus} CPUs" + f" and {task.gpus} GPUs" * bool(task.gpus)
        needs += f" on {task.nodes} nodes" if task.nodes else ""
        left = [
            f"{v.host.name} has {'any' if v.cpus is None else v.cpus} CPUs"
            + f" and {len(v.gpus)} GPUs" * bool(task.gpus)
            for v in vacancies[:4]
        ]
        tenants = list(dict.fromkeys(repr(tenant) for v in vacancies for tenant in v.tenants))
        if len(tenants) > 6:
            tenants[5:] = [f"{len(tenants) - 5} more"]
        beside = f"beside {', '.join(tenants)}, " if tenants else ""
        cause = f"task {name!r} needs {needs}, but {beside}{', '.join(left)}"
        cause += ", ..." * (len(vacancies) > len(left))
        if tenants and any(v.host.cpus_per_core > 1 for v in vacancies):
            cause += " (Slurm gives each task whole cores)"
        remedy = f"{_MORE_HOSTS} HOST:CPUS{':GPUS' * bool(task.gpus)}; or use fewer"
        remedy += ", or order the tasks with `after`" * bool(tenants)
        key = next((k for k in ("gpus", "hosts", "near", "nodes") if getattr(task, k)), "ranks")
        return _refusal(("tasks", name, key), f"{cause}. {remedy}.")


def _deal(task: Task, vacancies: list[_Vacancy]) -> list[int]:
    """How many ranks each gets: as evenly as their room allows."""
    rooms = [vacancy.room(task) for vacancy in vacancies]
    turns = (i for level in range(max(rooms)) for i, room in enumerate(rooms) if level < room)
    dealt = Counter(itertools.islice(turns, task.ranks))
    return [dealt[index] for index in range(len(rooms))]
