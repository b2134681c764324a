"""Workflows in words."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from hetstage.base.sizes import format_size
from hetstage.base.text import abridged, counted
from hetstage.workflow.plan.allocation import find_allocation, is_here
from hetstage.workflow.plan.placement import place
from hetstage.workflow.plan.planner import first_launcher, group_launcher
from hetstage.workflow.spec.params import unexpanded
from hetstage.workflow.spec.schema import Workflow
from hetstage.workflow.spec.task_order import TaskOrder

_MOST_NAMES = 32


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def size_of(workflow: Workflow) -> str:
    ranks = sum(task.ranks for task in workflow.tasks.values())
    counts = {"task": len(workflow.tasks), "rank": ranks, "variable": len(workflow.variables())}
    counts |= {"loop": len(workflow.loops)} if workflow.loops else {}
    return ", ".join(counted(count, noun) for noun, count in counts.items())


def launch_plan(workflow: Workflow) -> str:
    lines = [f"{workflow.name}: {size_of(workflow)}. Nothing is started."]
    placement = place(workflow, find_allocation(workflow))
    for name in placement.slots:
        task = workflow.tasks[name]
        after = f", after {', '.join(task.after)}" if task.after else ""
        ranks = counted(task.ranks, "rank") + _on(slot.host for slot in placement.slots[name])
        restarts = f", up to {counted(task.restarts, 'restart')}" if task.restarts else ""
        lines += ["", f"task {name}: {ranks}{after}{restarts}, in {unexpanded(task.cwd)}"]
        command = [*first_launcher(name, task, placement).argv, *map(unexpanded, task.command)]
        env = [f"{key}={shlex.quote(unexpanded(value))}" for key, value in task.env.items()]
        lines.append("  " + " ".join([*env, shlex.join(command)]))
    for name, copies in TaskOrder(workflow).ensembles.items():
        if (seats := placement.seats.get(copies[0])) and (later := len(copies) - len(seats)):
            lines += [
                "",
                f"ensemble {name}: {later:,} more, each in the place of one that has ended",
            ]
    for name, loop in workflow.loops.items():
        lines += ["", f"loop {name}: {', then '.join(loop.tasks)}, {counted(loop.count, 'time')}"]
    readers_of = defaultdict(list)
    for name, task in workflow.tasks.items():
        for variable, read in task.reads.items():
            options = read.model_dump(exclude_defaults=True)
            readers_of[variable].append(" ".join([name, *_options(options)]))
    # Those of the copies that are not listed would be more of the same.
    left_out = _used_by(workflow, placement.seats)
    left_out -= _used_by(workflow, placement.seats.keys() & placement.slots.keys())
    for variable in (name for name in workflow.variables() if name not in left_out):
        readers = abridged(readers_of[variable], _MOST_NAMES)
        data = workflow.data.get(variable)
        writers = [
            *([data.source.path] if data and data.source else []),
            *abridged(workflow.writers(variable), _MOST_NAMES),
        ]
        route = f"{', '.join(writers) or 'outside'} -> {', '.join(readers) or 'nobody'}"
        lines += ["", f"variable {variable}: {route}"]
        if data:
            options = data.model_dump(exclude_none=True, exclude={"source", "external"})
            lines.append("  " + " ".join(_options(options)))
    staging = workflow.staging.model_dump(exclude_none=True)
    if not staging["gpu_memory"]:
        del staging["gpu_memory"]
    sizes = staging.keys() & {"memory", "spill_limit", "gpu_memory"}
    staging |= {key: format_size(staging[key]) for key in sizes}
    lines += ["", f"staging: {' '.join(_options(staging))}"]
    if not workflow.staging.service and (launcher := group_launcher(workflow.staging, placement)):
        stores = [placement.servers[number] for number in placement.stores]
        relays = Counter(placement.servers) - Counter(stores)
        lines.append(f"  {counted(len(stores), 'server')}{_on(stores)}")
        if relays:
            lines.append(f"  {counted(len(relays), 'relay')}{_on(relays)}")
        lines.append(f"  {shlex.join(launcher.argv)} SERVER")
    return "\n".join(lines)


def _used_by(workflow: Workflow, names: Iterable[str]) -> set[str]:
    tasks = (workflow.tasks[name] for name in names)
    return {variable for task in tasks for variable in (*task.reads, *task.writes)}


def _on(hosts: Iterable[str]) -> str:
    counts = Counter(hosts)
    if all(map(is_here, counts)):
        return ""
    return " on " + ", ".join(f"{host} ({count})" for host, count in counts.items())


def _options(options: dict[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in options.items() if value not in ([], {})]
