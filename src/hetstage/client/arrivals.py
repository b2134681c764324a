"""One loop over the steps of many variables, in the order in which they come."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hetstage import _engine
from hetstage.client import patterns
from hetstage.client.engine_errors import translated, translating
from hetstage.client.patterns import Member, Names
from hetstage.errors import HetstageError, StageTimeout

_loop_numbers = itertools.count(1)


class MemberLoop:
    """Follows the members that some groups of names or patterns stand for.

    With a `comm`, its first rank chooses the steps and the others take the same.
    """

    def __init__(
        self, stage: _engine.StageBase, task: str, groups: Sequence[Sequence[str]], comm: Any = None
    ) -> None:
        self._client, self._task, self._groups, self._comm = stage._client, task, groups, comm
        self._stage: Any = stage
        self._call = f"arrivals of {', '.join(repr(name) for names in groups for name in names)}"
        self._number = next(_loop_numbers)
        self._members = self._match()
        # The last step of each member, and those of the last call. Members go by their first names.
        self._last: dict[str, int] = {}
        self._held: list[tuple[str, int]] = []
        self._has_begun = self._has_ended = False
        # One member is just `steps`, which can take a route, and gives all ranks the same.
        self._steps: _engine.Steps | None = None
        if len(self._members) == 1 and not self._may_grow():
            [member] = self._members.values()
            self._steps = _engine.Steps(stage, member.names, False, None)

    @property
    def members(self) -> list[Member]:
        return list(self._members.values())

    @property
    def has_choices(self) -> bool:
        """Whether the order of the steps depends on when they come."""
        return self._steps is None

    def next(self, most: int, timeout: float | None) -> list[tuple[Member, int]]:
        """Releases the last call's steps, and waits for up to `most` more. Empty at the end."""
        if self._steps is not None:
            step = self._steps.next_within(timeout)
            return [(member, step) for member in self._members.values() if step is not None]
        if not self._has_ended:
            self._held = (self._choose if self._comm is None else self._agree)(most, timeout)
            self._last.update(self._held)
            self._has_ended = not self._held
        return [(self._members[name], step) for name, step in self._held]

    def get(self, ready: Sequence[tuple[Member, int]]) -> list[Any]:
        """The array of each variable of each of the steps that `next` has just returned."""
        steps = [(name, step) for member, step in ready for name in member.names]
        if self._steps is not None:  # It may have a route.
            return [self._stage.get(name, step) for name, step in steps]
        try:
            return self._client.get_all(steps)
        except _engine.Error as error:
            raise translated(error, self._call) from None

    def _choose(self, most: int, timeout: float | None) -> list[tuple[str, int]]:
        while not (ready := self._ask(most, timeout)) and self._may_grow():
            if (members := self._members | self._match()) == self._members:
                break
            self._members, self._has_begun = members, False
        return ready

    def _agree(self, most: int, timeout: float | None) -> list[tuple[str, int]]:
        outcome: Any = None
        if self._comm.rank > 0:
            self._ask(0, None)
        else:
            try:
                ready = self._choose(most, timeout)
                outcome = [(self._members[name], step) for name, step in ready]
            except HetstageError as error:
                outcome = error
        outcome = self._comm.bcast(outcome)
        if isinstance(outcome, HetstageError):
            raise outcome
        for member, _ in outcome:
            if member.names[0] not in self._members:
                self._members[member.names[0]], self._has_begun = member, False
        return [(member.names[0], step) for member, step in outcome]

    def _ask(self, most: int, timeout: float | None) -> list[tuple[str, int]]:
        ready = None
        while ready is None:
            begun = () if self._has_begun else self._members.items()
            streams = [(member.names, self._last.get(name, -1)) for name, member in begun]
            try:
                ready = self._client.next_arrivals(self._number, streams, self._held, most, timeout)
            except _engine.Error as error:
                failure = translated(error, self._call)
                # A loop that is polled must not send all its streams each time.
                self._has_begun = self._has_begun or isinstance(failure, StageTimeout)
                raise failure from None
            self._has_begun = ready is not None
        return ready

    def _may_grow(self) -> bool:
        """Outside a task, nothing says which variables are still to come."""
        return not self._task and any(map(patterns.is_pattern, self._groups))

    def _match(self) -> dict[str, Member]:
        variables = []
        if any(map(patterns.is_pattern, self._groups)):
            with translating(self._call):
                variables = self._client.inspect()["variables"]
        whose = "that are declared or have been put"
        if task := self._task:
            whose = f"in the `reads` of task {task!r}"
            variables = [v for v in variables if any(r["task"] == task for r in v["readers"])]
        known = {variable["name"] for variable in variables}
        members: dict[str, Member] = {}
        for member in (m for group in self._groups for m in patterns.matching(group, known, whose)):
            if members.setdefault(name := member.names[0], member).names != member.names:
                raise ValueError(f"{name!r} is followed twice. Make the names more precise.")
        return members


class Arrivals(Iterator[Any]):
    """What `Stage.arrivals` returns. Unlike a generator, it can go on after an error."""

    def __init__(
        self, loop: MemberLoop, batch: int | None, with_data: bool, timeout: float | None
    ) -> None:
        self._loop, self._batch, self._with_data, self._timeout = loop, batch, with_data, timeout
        self._ready: list[tuple[Member, int]] = []  # Until they are yielded: a get may raise.

    def __next__(self) -> Any:
        self._ready = self._ready or self._loop.next(self._batch or 1, self._timeout)
        if not self._ready:
            raise StopIteration
        arrays = iter(self._loop.get(self._ready) if self._with_data else ())
        items: list[Any] = []
        for member, step in self._ready:
            several = len(names := member.names) > 1
            item: tuple[Any, ...] = (names if several else names[0], step)
            if self._with_data:
                item += (tuple(itertools.islice(arrays, len(names))) if several else next(arrays),)
            items.append(item)
        self._ready = []
        return items if self._batch else items[0]


def groups_of(names: str | Iterable[Names]) -> list[tuple[str, ...]]:
    several = isinstance(names, Iterable) and not isinstance(names, str)
    entries: Iterable[Any] = names if several else [names]
    if not (groups := [patterns.checked(entry) for entry in entries]):
        raise ValueError("give at least one name.")
    return groups
