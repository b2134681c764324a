"""Which jobs stage a workflow's sources, and when they run among its tasks."""

from hetstage.workflow.spec.schema import Source, Task, Workflow
from hetstage.workflow.spec.task_order import TaskOrder


def sources_of(workflow: Workflow) -> dict[str, Source]:
    return {name: data.source for name, data in workflow.data.items() if data.source}


def by_job(workflow: Workflow) -> list[dict[str, Source]]:
    """The sources of each job. A live writer accepts one reader, so its variables share a job."""
    found: dict[tuple[bool, str], dict[str, Source]] = {}
    for name, source in sources_of(workflow).items():
        key = (source.is_live, str(source.split()[0]) if source.is_live else name)
        found.setdefault(key, {})[name] = source
    return list(found.values())


def preloaded(workflow: Workflow, task: Task) -> list[str]:
    """The variables that are staged in full before the task starts."""
    names = (name for name in (*task.reads, *task.writes) if name in workflow.data)
    sources = ((name, workflow.data[name].source) for name in names)
    return [name for name, source in sources if source and (source.preload or not source.is_stream)]


def producers(order: TaskOrder, source: Source) -> list[str]:
    """The tasks that the source's `after` stands for."""
    return [task for name in source.after for task in order.members(name)]


def dependencies(workflow: Workflow, order: TaskOrder, variable: str) -> list[str]:
    """The tasks after which its job starts.

    A reader that has not started holds no writer back, so a stream waits for what all its readers
    wait for. Otherwise the whole file would be staged meanwhile.
    """
    source = workflow.data[variable].source
    assert source
    readers = [name for name, task in workflow.tasks.items() if variable in task.reads]
    if source.is_live or source.preload or not source.is_stream or not readers:
        return producers(order, source)
    shared = (t for t in workflow.tasks if all(order.precedes(t, name) for name in readers))
    return list(dict.fromkeys([*producers(order, source), *sorted(shared)]))
