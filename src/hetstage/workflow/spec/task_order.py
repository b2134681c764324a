"""Which tasks of a workflow run before which, by `after` and by their turns in loops."""

import functools
from collections import defaultdict
from dataclasses import dataclass

from hetstage.workflow.spec.schema import Workflow


@dataclass(frozen=True)
class Turn:
    """A task's place in a loop. The copies of an ensemble have the same."""

    loop: str
    position: int


class TaskOrder:
    """Ignores unknown names, so that it also works on a workflow with errors."""

    def __init__(self, workflow: Workflow) -> None:
        self._tasks = workflow.tasks
        self.ensembles: dict[str, list[str]] = {}
        for name, task in workflow.tasks.items():
            if task.ensemble:
                self.ensembles.setdefault(task.ensemble, []).append(name)
        #: For each loop, the tasks of each turn.
        self.loops = {
            name: [self.copies(entry) for entry in loop.tasks]
            for name, loop in workflow.loops.items()
        }
        self.turns = {
            task: Turn(name, position)
            for name, turns in self.loops.items()
            for position, tasks in enumerate(turns)
            for task in tasks
        }

    def copies(self, name: str) -> list[str]:
        """The tasks that the name of a task or of an ensemble stands for."""
        return [name] if name in self._tasks else self.ensembles.get(name, [])

    def members(self, name: str) -> list[str]:
        """The tasks that the name of a task, an ensemble or a loop stands for."""
        return self.copies(name) or [task for turn in self.loops.get(name, []) for task in turn]

    def copy_of(self, task: str) -> tuple[int, int]:
        """Which copy it is, and of how many."""
        copies = self.ensembles.get(self._tasks[task].ensemble or "", [task])
        return copies.index(task), len(copies)

    def loop_of(self, task: str) -> str | None:
        return self.turns[task].loop if task in self.turns else None

    def near(self, task: str) -> list[str]:
        """The tasks whose hosts it shares. Two ensembles are paired copy by copy."""
        others = self.copies(self._tasks[task].near or "")
        if others and self._tasks[task].ensemble:
            return [others[self.copy_of(task)[0] % len(others)]]
        return others

    def earlier_turns(self, task: str) -> list[str]:
        """The tasks that come before it in each iteration of its loop."""
        if not (turn := self.turns.get(task)):
            return []
        return [other for tasks in self.loops[turn.loop][: turn.position] for other in tasks]

    def dependencies(self, task: str) -> list[str]:
        """The tasks that must have ended, after all their iterations, before it first starts."""
        own = [task, *self.earlier_turns(task)]
        names = dict.fromkeys(name for member in own for name in self._tasks[member].after)
        found = dict.fromkeys(other for name in names for other in self.members(name))
        # A task ends after those that have their turns before it.
        for other in {self.turns[o]: o for o in found if o in self.turns}.values():
            found |= dict.fromkeys(self.earlier_turns(other))
        loop = self.loop_of(task)
        return [other for other in found if loop is None or self.loop_of(other) != loop]

    def predecessors(self) -> dict[str, set[str]]:
        """For each task, its direct and indirect dependencies."""
        dependencies = {name: frozenset(self.dependencies(name)) for name in self._tasks}
        alike: dict[frozenset[str], list[str]] = defaultdict(list)
        for name in self._tasks:
            alike[dependencies[name]].append(name)
        result: dict[str, set[str]] = {}
        for first, names in alike.items():
            found, frontier = set[str](), set(first)
            while frontier := frontier - found:
                found |= frontier
                frontier = set[str]().union(*{dependencies[name] for name in frontier})
            result |= dict.fromkeys(names, found)
        return result

    def overlap(self, one: str, other: str) -> bool:
        """Whether the two may run at the same time."""
        is_ordered = one in self._earlier[other] or other in self._earlier[one]
        return not is_ordered and not self.take_turns(one, other)

    @functools.cached_property
    def _earlier(self) -> dict[str, set[str]]:
        return self.predecessors()

    def take_turns(self, one: str, other: str) -> bool:
        turn, others = self.turns.get(one), self.turns.get(other)
        return bool(turn and others and turn.loop == others.loop and turn != others)
