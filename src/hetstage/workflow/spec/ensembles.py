"""`at_once` and `max_failures`: the copies that are placed, and errors in large ensembles.

With `at_once: n`, an ensemble has n *seats*: the hosts, CPUs and GPUs that are set aside for its
first n copies. Each copy runs in whichever seat is free when its turn comes.
"""

from collections.abc import Iterator

from hetstage.workflow.spec.diagnostics import Diagnostic
from hetstage.workflow.spec.schema import Task, Workflow
from hetstage.workflow.spec.task_order import TaskOrder
from hetstage.workflow.spec.values import MAX_RANKS, MAX_RANKS_IN_ALL, MAX_TASKS

MAX_LINKS = 1 << 21

#: The keys that decide a seat, and so must be the same in all copies that may take it.
_OF_A_SEAT = ("ranks", "threads", "gpus", "nodes", "hosts", "near")


def seats(workflow: Workflow, order: TaskOrder) -> dict[str, list[str]]:
    """For each ensemble with `at_once`, the copies that stand for its seats."""
    limits = {name: workflow.tasks[copies[0]].at_once for name, copies in order.ensembles.items()}
    return {name: order.ensembles[name][:limit] for name, limit in limits.items() if limit}


def with_seats(workflow: Workflow) -> Workflow:
    """The workflow as it is placed, with seats for the copies of each ensemble with `at_once`."""
    order, tasks = TaskOrder(workflow), dict(workflow.tasks)
    seated = seats(workflow, order)
    ensemble_of = {copy: name for name in seated for copy in order.ensembles[name]}
    for name, placed in seated.items():
        copies = {copy: tasks.pop(copy) for copy in order.ensembles[name]}
        # A seat is in use from its ensemble's first start to its last end.
        after = sorted(set.intersection(*(set(task.after) for task in copies.values())))
        tasks |= {seat: copies[seat].model_copy(update={"after": after}) for seat in placed}

    def relinked(task: Task) -> Task:
        after = [name for name in task.after if name not in ensemble_of]
        near = task.near and ensemble_of.get(task.near, task.near)
        return task.model_copy(update={"after": after, "near": near})

    kept = {name: relinked(tasks[name]) for name in workflow.tasks if name in tasks}
    return workflow.model_copy(update={"tasks": kept})


def size_errors(workflow: Workflow, order: TaskOrder) -> Iterator[Diagnostic]:
    """Check these first: other checks would take too long beyond the limits."""
    tasks = workflow.tasks
    placed = [t for name, t in tasks.items() if not t.at_once or order.copy_of(name)[0] < t.at_once]
    fewer = "Use fewer, or run only some copies `at_once`."
    counts = [
        (len(placed), "tasks", MAX_TASKS, fewer),
        (sum(task.ranks for task in placed), "ranks", MAX_RANKS, fewer),
        (
            sum(task.ranks for task in tasks.values()),
            "ranks in all",
            MAX_RANKS_IN_ALL,
            "Use fewer.",
        ),
    ]
    if len(tasks) > MAX_TASKS:
        jobs = sum(bool(x.archive or x.source or x.hdf5) for x in workflow.data.values())
        remedy = "Have the copies write one variable, or have a task collect theirs."
        counts += [
            (jobs, "entries of `data` with `archive`, `source` or `hdf5`", MAX_TASKS, remedy)
        ]
        remedy = "Pair the copies with `after: NAME.$copy`, or put one task between the ensembles."
        counts += [(_links(workflow, order), "pairs of tasks in `after`", MAX_LINKS, remedy)]
    for count, what, limit, remedy in counts:
        if count > limit:
            cause = f"that makes {count} {what}, over the limit of {limit}"
            yield Diagnostic(("tasks",), f"{cause}. {remedy}")
    for name, copies in order.ensembles.items():
        cause, first = f"{name!r} has over {MAX_TASKS} copies", copies[0]
        if len(copies) > MAX_TASKS and order.loop_of(first):
            yield Diagnostic(("tasks", first), f"{cause}, too many for a loop. Use fewer.")
        if len(copies) > MAX_TASKS and any(read.share for read in tasks[first].reads.values()):
            remedy = "Use fewer, each of which takes many steps, or give each its own `$copy` name."
            yield Diagnostic(("tasks", first, "reads"), f"{cause}, too many to `share`. {remedy}")


def _links(workflow: Workflow, order: TaskOrder) -> int:
    """A bound on how many dependencies all tasks have."""
    own = {
        name: sum(len(order.members(other)) for other in task.after)
        for name, task in workflow.tasks.items()
    }
    for name, turns in order.loops.items():  # A task also awaits what earlier turns do.
        inherited = sum(max(map(own.__getitem__, turn), default=0) for turn in turns)
        own |= dict.fromkeys(order.members(name), inherited)
    return sum(own.values())


def ensemble_errors(workflow: Workflow, order: TaskOrder) -> Iterator[Diagnostic]:
    for name, task in workflow.tasks.items():
        for key in () if task.ensemble else ("at_once", "max_failures"):
            if getattr(task, key):
                cause = f"task {name!r} has `{key}`, which is for ensembles"
                yield Diagnostic(
                    ("tasks", name, key), f"{cause}. Give it `copies`, or remove that."
                )
    for name, copies in order.ensembles.items():
        first, *others = (workflow.tasks[copy] for copy in copies)
        for key in ("at_once", "max_failures", *(_OF_A_SEAT if first.at_once else ())):
            if any(getattr(other, key) != getattr(first, key) for other in others):
                why = ", though they take each other's place" * (key in _OF_A_SEAT)
                cause = f"the copies of {name!r} differ in `{key}`{why}"
                yield Diagnostic(("tasks", copies[0], key), f"{cause}. Give all the same.")
    for name, loop in workflow.loops.items():
        for entry in loop.tasks:
            if (copy := workflow.tasks.get(entry)) and copy.ensemble and copy.at_once:
                cause = f"{entry!r} is one copy of an ensemble with `at_once`"
                where = ("loops", name, "tasks", entry)
                yield Diagnostic(where, f"{cause}. Write {copy.ensemble!r}.")
