"""Which tasks of a workflow run before which, by `after` and by their turns in loops."""

import functools
import graphlib
import operator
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
        self._numbers: dict[str, int] = {}
        for name, task in workflow.tasks.items():
            if task.ensemble:
                self._numbers[name] = len(self.ensembles.get(task.ensemble, ()))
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
        return self._numbers.get(task, 0), len(copies)

    def loop_of(self, task: str) -> str | None:
        return self.turns[task].loop if task in self.turns else None

    def near(self, task: str) -> list[str]:
        """The tasks whose hosts it shares. Two ensembles that run whole are paired."""
        others = self.copies(self._tasks[task].near or "")
        if any(self._tasks[name].at_once for name in (task, *others[:1])):
            return others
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

    def precedes(self, earlier: str, later: str) -> bool:
        """Whether `later` depends on `earlier`, directly or not. `after` must have no cycle."""
        bits, ancestors = self._closure
        return earlier in bits and bool(ancestors.get(later, 0) >> bits[earlier] & 1)

    def overlap(self, one: str, other: str) -> bool:
        """Whether the two may run at the same time."""
        is_ordered = self.precedes(one, other) or self.precedes(other, one)
        return not is_ordered and not self.take_turns(one, other)

    @functools.cached_property
    def _closure(self) -> tuple[dict[str, int], dict[str, int]]:
        """Each task's bit, and the mask of its ancestors. Sets of them would take gigabytes."""
        bits = {name: number for number, name in enumerate(self._tasks)}
        direct = {name: self.dependencies(name) for name in self._tasks}
        ancestors: dict[str, int] = {}
        for name in graphlib.TopologicalSorter(direct).static_order():
            masks = (ancestors[other] | 1 << bits[other] for other in direct[name])
            ancestors[name] = functools.reduce(operator.or_, masks, 0)
        return bits, ancestors

    def take_turns(self, one: str, other: str) -> bool:
        turn, others = self.turns.get(one), self.turns.get(other)
        return bool(turn and others and turn.loop == others.loop and turn != others)
