"""Turns each task with `copies` into so many tasks, and gives `$copy` its values."""

from collections.abc import Iterator
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from hetstage.workflow.spec.diagnostics import Diagnostic, DiagnosticError, Location
from hetstage.workflow.spec.document import Node
from hetstage.workflow.spec.params import MAX_TEXT, misplaced_text
from hetstage.workflow.spec.values import COPY, ITERATION, MAX_COPIES, MAX_TASKS_IN_ALL, CopyCount

_COUNT = TypeAdapter(CopyCount)
#: The bytes that each value counts towards `MAX_TEXT`, beside its text.
_VALUE_WEIGHT = 16


def expand(root: Node) -> Node:
    """Expands ensembles. Raises `DiagnosticError`.

    Outside an ensemble, a name such as `u$copy` stands for all of `u0`, `u1` and so on that copies
    read or write.
    """
    top = dict(root.entries)
    if "tasks" in top and top["tasks"].entries:
        counts = _counts(top["tasks"])
        _check_size(top, counts)
        tasks = _with_copies(top["tasks"].entries, counts)
        of_copies = [task for name, task in tasks.items() if name not in top["tasks"].entries]
        fan = _CopyNames(of_copies, max(counts.values(), default=0))
        tasks = {name: fan.in_task(task) for name, task in tasks.items()}
        top["tasks"] = replace(top["tasks"], value=tasks)
        if "data" in top:
            top["data"] = fan.spread(top["data"])
    expanded = replace(root, value=top)
    if errors := list(_misplaced_counters(expanded)):
        raise DiagnosticError(*errors)
    return expanded


def _counts(tasks: Node) -> dict[str, int]:
    counts = {}
    for name, task in tasks.entries.items():
        if (count := task.entries.get("copies")) is None or count.is_null:
            continue
        try:
            counts[name] = _COUNT.validate_python(count.plain())
        except ValidationError:
            cause = f"tasks.{name}.copies is {count.plain()!r:.80}"
            remedy = f"It must be a whole number from 1 to {MAX_COPIES}."
            raise DiagnosticError(Diagnostic(count.line, f"{cause}. {remedy}")) from None
        if "ensemble" in task.entries:
            cause = f"task {name!r} has both `copies` and `ensemble`"
            raise DiagnosticError(Diagnostic(count.line, f"{cause}. Remove `ensemble`."))
    return counts


def _check_size(top: dict[str, Node], counts: dict[str, int]) -> None:
    tasks = top["tasks"]
    if (total := sum(counts.get(name, 1) for name in tasks.entries)) > MAX_TASKS_IN_ALL:
        cause = f"that makes {total} tasks in all, over the limit of {MAX_TASKS_IN_ALL}"
        raise DiagnosticError(Diagnostic(tasks.line, f"{cause}. Use fewer."))
    most = max(counts.values(), default=1)
    entries = [(counts.get(name), name, task) for name, task in tasks.entries.items()]
    entries += [(None, *entry) for entry in top.get("data", Node("", 0)).entries.items()]
    weight = 0
    for count, name, node in entries:
        texts = [name, *(text for _, text, _ in _texts(node))]
        times = count or (most if any(COPY in text for text in texts) else 0)
        weight += times * sum(len(text) + _VALUE_WEIGHT for text in texts)
    if weight > MAX_TEXT:
        raise DiagnosticError(
            Diagnostic(tasks.line, "the copies expand to over 16 MiB of text. Use fewer.")
        )


def _with_copies(tasks: dict[str, Node], counts: dict[str, int]) -> dict[str, Node]:
    copied = {}
    for name, task in tasks.items():
        if name not in counts:
            copied[name] = task
            continue
        keys = {key: node for key, node in task.entries.items() if key != "copies"}
        template = replace(task, value=keys | {"ensemble": Node(name, task.line)})
        for copy in range(counts[name]):
            if (own := f"{name}.{copy}") in tasks:
                cause = f"{own!r} is also the name of a copy of {name!r}"
                raise DiagnosticError(Diagnostic(tasks[own].line, f"{cause}. Rename one."))
            copied[own] = _with_copy(template, copy)
    return copied


def _with_copy(node: Node, copy: int) -> Node:
    if isinstance(node.value, str):
        return replace(node, value=node.value.replace(COPY, str(copy)))
    if isinstance(node.value, list):
        return replace(node, value=[_with_copy(item, copy) for item in node.value])
    # A literal key overrides one that `$copy` makes equal to it.
    entries = sorted(node.value.items(), key=lambda entry: COPY not in entry[0])
    return replace(
        node, value={k.replace(COPY, str(copy)): _with_copy(n, copy) for k, n in entries}
    )


def _names(uses: Node) -> list[str]:
    """The variables of a `reads` or `writes`, in any of its forms."""
    if isinstance(uses.value, list):
        return [name for item in uses.value for name in _names(item)]
    return [uses.value] if isinstance(uses.value, str) else list(uses.value)


class _CopyNames:
    """Expands the names with `$copy` that stand outside an ensemble."""

    def __init__(self, copies: list[Node], most: int) -> None:
        self._most = most
        self._known = {
            name
            for task in copies
            for key in task.entries.keys() & {"reads", "writes"}
            for name in _names(task.entries[key])
        }

    def in_task(self, task: Node) -> Node:
        keys = task.entries.keys() & {"reads", "writes"}
        spread = {key: self.spread(task.entries[key]) for key in keys}
        return replace(task, value=task.entries | spread) if spread else task

    def spread(self, uses: Node) -> Node:
        if isinstance(uses.value, dict):
            entries: dict[str, Node] = {}
            for name, options in uses.value.items():
                if COPY not in name:
                    entries[name] = options
                for copy in self._copies(name):
                    entries.setdefault(name.replace(COPY, str(copy)), _with_copy(options, copy))
            return replace(uses, value=entries)
        if isinstance(uses.value, str):
            each = [_with_copy(uses, copy) for copy in self._copies(uses.value)]
            return replace(uses, value=each) if each else uses
        items = []
        for item in uses.value:
            copies = self._copies(item.value) if isinstance(item.value, str) else []
            items += [_with_copy(item, copy) for copy in copies] or [self.spread(item)]
        return replace(uses, value=items)

    def _copies(self, name: str) -> list[int]:
        """The copies that have this variable. If none does, [0], so that the checks report it."""
        if COPY not in name:
            return []
        return [n for n in range(self._most) if name.replace(COPY, str(n)) in self._known] or [0]


def _texts(node: Node, location: Location = ()) -> Iterator[tuple[Location, str, int]]:
    """Each key and single value, with the location of what holds it, and its line."""
    if isinstance(node.value, str):
        yield location, node.value, node.line
    elif isinstance(node.value, list):
        for item in node.value:
            yield from _texts(item, location)
    else:
        for key, child in node.value.items():
            yield location, key, child.line
            yield from _texts(child, (*location, key))


def _misplaced_counters(root: Node) -> Iterator[Diagnostic]:
    """Counters where they can have no value. Whether a task is in a loop is checked later."""
    for location, text, line in _texts(root):
        if COPY in text:
            remedy = "Elsewhere it may stand only in a variable's name."
            yield Diagnostic(line, f"{misplaced_text('copy')}. {remedy}")
        match location:
            case ("tasks", _, "command" | "launcher_args" | "cwd") | ("tasks", _, "env", _):
                pass
            case _ if ITERATION in text:
                cause = "$iteration may stand only in `command`, `env`, `cwd` and `launcher_args`"
                yield Diagnostic(line, f"{cause}. To keep iterations' data apart, put new steps.")
