"""Errors in how the parts of a workflow refer to each other."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hetstage.workflow.spec import ensembles, file_patterns, source_order
from hetstage.workflow.spec.diagnostics import Diagnostic, Location, closest_match, suggest
from hetstage.workflow.spec.params import misplaced_text
from hetstage.workflow.spec.schema import Task, Workflow
from hetstage.workflow.spec.task_order import TaskOrder

_LAUNCHERS = ("mpiexec", "mpirun", "srun")
_MOST_UNWRITTEN = 20


def structure_errors(workflow: Workflow) -> Iterator[Diagnostic]:
    order = TaskOrder(workflow)
    yield from ensembles.ensemble_errors(workflow, order)
    for name, task in workflow.tasks.items():
        yield from _task_errors(name, task)
        yield from _host_errors(name, task, workflow, order)
        yield from _after_errors(name, task, workflow, order)
    yield from _data_errors(workflow)
    yield from _source_errors(workflow, order)
    yield from file_patterns.pattern_errors(workflow)
    yield from _loop_errors(workflow, order)
    yield from _cycle_errors(workflow, order)
    if workflow.staging.spill_limit and not workflow.staging.spill:
        yield Diagnostic(
            ("staging", "spill_limit"), "spill_limit is set, but spill is off. Remove one."
        )
    if workflow.staging.gpu_memory and workflow.staging.service:
        cause = "a persistent service keeps blocks in host memory, where they survive its crash"
        yield Diagnostic(("staging", "gpu_memory"), f"{cause}. Remove `gpu_memory` or `service`.")
    if workflow.staging.nodes and workflow.staging.hosts:
        yield Diagnostic(("staging", "nodes"), "staging has both `nodes` and `hosts`. Remove one.")
    if workflow.staging.service and (workflow.staging.movers or 1) > 1:
        cause = "a persistent service has one mover in each server"
        yield Diagnostic(("staging", "movers"), f"{cause}. Remove `movers`, and raise `servers`.")


def is_launcher(program: str) -> bool:
    return Path(program).name.partition(".")[0] in _LAUNCHERS


def _declared_names(workflow: Workflow, but: str = "") -> list[str]:
    """The names of tasks and ensembles as written in the file."""
    names = (task.ensemble or name for name, task in workflow.tasks.items() if name != but)
    return list(dict.fromkeys(names))


def _data_errors(workflow: Workflow) -> Iterator[Diagnostic]:
    written = workflow.variables()
    known = set(written) | file_patterns.implicitly_written(workflow)
    # Report one copy of each ensemble, as close matches are slow to find.
    named: dict[str, str] = {}
    for name, task in workflow.tasks.items():
        for variable in [v for v in task.reads if v not in known][:_MOST_UNWRITTEN]:
            if named.setdefault(task.ensemble or name, name) == name:
                cause = f"task {name!r} reads {variable!r}, but no task writes it"
                where: Location = ("tasks", name, "reads", variable)
                yield Diagnostic(where, _no_writer_text(cause, variable, written))
    for variable, data in workflow.data.items():
        if variable not in known:
            cause = f"`data` has options for {variable!r}, but no task writes it"
            yield Diagnostic(("data", variable), _no_writer_text(cause, variable, written))
        if not data.external:
            continue
        where, cause = ("data", variable, "external"), f"{variable!r} is external"
        if data.source:
            yield Diagnostic(where, f"{cause}, and has a `source`. Remove one.")
        for writer in workflow.writers(variable)[:1]:
            yield Diagnostic(
                where, f"{cause}, but task {writer!r} writes it. Remove one or the other."
            )
        for key in ("keep", "policy"):
            if getattr(data, key):
                remedy = "Remove it here, and set it where the variable is written."
                yield Diagnostic(
                    ("data", variable, key), f"{cause}, so it has no `{key}`. {remedy}"
                )


def _source_errors(workflow: Workflow, order: TaskOrder) -> Iterator[Diagnostic]:
    sources = source_order.sources_of(workflow)
    for variable, source in sources.items():
        where, cause = ("data", variable, "source"), f"the source of {variable!r}"
        for writer in workflow.writers(variable)[:1] if source.is_stream else ():
            remedy = "Take it out of `writes`, which lists what a task puts with hetstage's calls."
            yield Diagnostic(
                where, f"{cause} gives its steps, but task {writer!r} writes it. {remedy}"
            )
        for name in (name for name in source.after if not order.members(name)):
            remedy = suggest(name, [*_declared_names(workflow), *workflow.loops])
            yield Diagnostic(where, f"{cause} is read after {name!r}, which is no task. {remedy}")
    if not any(source.after for source in sources.values()):
        return
    links = {f"the source of {v!r}": source_order.producers(order, s) for v, s in sources.items()}
    for name, task in workflow.tasks.items():
        named = [f"the source of {v!r}" for v in (*task.reads, *task.writes) if v in sources]
        # No task of a loop ends before all of them have had a turn.
        for member in order.members(order.loop_of(name) or name):
            links.setdefault(member, order.dependencies(member)).extend(named)
    cycle = _cycle(links)
    for variable in [v for v in sources if f"the source of {v!r}" in cycle][:1]:
        cause = f"these wait for each other: {' after '.join(cycle)}"
        yield Diagnostic(("data", variable, "source"), f"{cause}. Remove one link.")


def _after_errors(
    name: str, task: Task, workflow: Workflow, order: TaskOrder
) -> Iterator[Diagnostic]:
    if task.ensemble in workflow.tasks:
        cause = f"the ensemble {task.ensemble!r} has the name of a task"
        yield Diagnostic(("tasks", name, "ensemble"), f"{cause}. Rename one.")
    turn = order.turns.get(name)
    for earlier in task.after:
        where, cause = ("tasks", name, "after", earlier), f"task {name!r} runs after {earlier!r}"
        if not (members := order.members(earlier)) and earlier not in workflow.loops:
            remedy = suggest(earlier, [*_declared_names(workflow, but=name), *workflow.loops])
            yield Diagnostic(where, f"{cause}, which is no task. {remedy}")
        turns = {order.turns[member] for member in members if member in order.turns}
        if turn and any(t.loop == turn.loop and t.position >= turn.position for t in turns):
            remedy = "Remove that: the loop's `tasks` give the order."
            yield Diagnostic(
                where, f"{cause}, but its turn in the loop {turn.loop!r} is not later. {remedy}"
            )


def _loop_errors(workflow: Workflow, order: TaskOrder) -> Iterator[Diagnostic]:
    seen: dict[str, str] = {}
    for name, loop in workflow.loops.items():
        if order.copies(name):
            yield Diagnostic(
                ("loops", name), f"the loop {name!r} has the name of a task. Rename one."
            )
        for entry in loop.tasks:
            where, members = ("loops", name, "tasks", entry), order.copies(entry)
            if not members:
                remedy = "Loops do not nest." if entry in workflow.loops else None
                remedy = remedy or suggest(entry, _declared_names(workflow))
                yield Diagnostic(
                    where, f"the loop {name!r} has {entry!r}, which is no task. {remedy}"
                )
            for member in [member for member in members if member in seen][:1]:
                cause = f"task {member!r} already has a turn in the loop {seen[member]!r}"
                yield Diagnostic(where, f"{cause}. For a second, add a task with the same command.")
            seen |= dict.fromkeys(members, name)
    for name, task in workflow.tasks.items():
        if name not in seen and (first := task.at(0)) != task:
            key = next(key for key, value in task if value != getattr(first, key))
            remedy = f"Add {task.ensemble or name!r} to one."
            yield Diagnostic(("tasks", name, key), f"{misplaced_text('iteration')}. {remedy}")


def _cycle_errors(workflow: Workflow, order: TaskOrder) -> Iterator[Diagnostic]:
    # No task of a loop ends before all of them have started, so a loop counts as one.
    unit = {name: order.loop_of(name) or name for name in workflow.tasks}
    afters: dict[str, dict[str, str]] = {}  # For each link, the task that has it.
    for name, task in workflow.tasks.items():
        links = {unit[member]: name for other in task.after for member in order.members(other)}
        if name in order.turns:
            links.pop(unit[name], None)
        afters.setdefault(unit[name], {}).update(links)
    if cycle := _cycle(afters):
        shown = " after ".join(f"the loop {n}" if n in workflow.loops else n for n in cycle)
        cause = f"`after` forms a cycle, so none of these can start: {shown}"
        yield Diagnostic(
            ("tasks", afters[cycle[0]][cycle[1]], "after"), f"{cause}. Remove one link."
        )
    if cycle := _cycle({name: order.near(name) for name in workflow.tasks}):
        cause = f"`near` forms a cycle: {' near '.join(cycle)}"
        yield Diagnostic(("tasks", cycle[0], "near"), f"{cause}. Remove one link.")


def _cycle(links: Mapping[str, Iterable[str]]) -> list[str]:
    try:
        graphlib.TopologicalSorter(links).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


def _no_writer_text(cause: str, variable: str, written: list[str]) -> str:
    match = closest_match(variable, written)
    hint = f"Did you mean {match!r}? If not, add" if match else "Add"
    given = "a `source` or `external: true`"
    return (
        f"{cause}. {hint} it to the `writes` of the task that puts it, or to `data` with {given}."
    )


def _task_errors(name: str, task: Task) -> Iterator[Diagnostic]:
    if not task.command or not task.command[0]:
        yield Diagnostic(
            ("tasks", name, "command"), f"task {name!r} has an empty command. Fill it in."
        )
    elif is_launcher(task.command[0]):
        cause = f"task {name!r} runs {task.command[0]} itself, which is hetstage's job"
        remedy = "Give only the program, with `ranks` and `launcher_args`."
        yield Diagnostic(("tasks", name, "command"), f"{cause}. {remedy}")
    for variable, read in task.reads.items():
        where = ("tasks", name, "reads", variable, "share")
        if read.share and not task.ensemble:
            cause = f"task {name!r} has no copies to share {variable!r} with"
            yield Diagnostic(where, f"{cause}. Give it `copies`, or remove `share`.")
    for key, uses in (("reads", task.reads), ("writes", task.writes)):
        for variable, use in uses.items():
            if use.ranks and max(use.ranks) >= task.ranks:
                cause = f"task {name!r} has no rank {max(use.ranks)}"
                remedy = f"List ranks from 0 to {task.ranks - 1}; this is not a count."
                yield Diagnostic(("tasks", name, key, variable, "ranks"), f"{cause}. {remedy}")


def _host_errors(
    name: str, task: Task, workflow: Workflow, order: TaskOrder
) -> Iterator[Diagnostic]:
    if task.near and not order.near(name):
        remedy = suggest(task.near, _declared_names(workflow, but=name))
        cause = f"task {name!r} is near {task.near!r}, which is no task"
        yield Diagnostic(("tasks", name, "near"), f"{cause}. {remedy}")
    for key in ("near", "nodes"):
        if task.hosts and getattr(task, key):
            cause = f"task {name!r} has both `hosts` and `{key}`"
            yield Diagnostic(("tasks", name, key), f"{cause}. Remove one.")
    if (count := len(task.hosts or []) or task.nodes or 1) > task.ranks:
        cause = f"task {name!r} has {count} hosts for {task.ranks} ranks"
        where = ("tasks", name, "hosts" if task.hosts else "nodes")
        yield Diagnostic(where, f"{cause}. `ranks` counts those of all hosts together: raise it.")
    for host in sorted(set(task.hosts or []).intersection(workflow.staging.hosts or []))[:1]:
        cause = f"task {name!r} is on {host!r}, which is set aside for staging"
        yield Diagnostic(("tasks", name, "hosts"), f"{cause}. Take it out of one list.")
