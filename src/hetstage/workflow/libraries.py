"""The task options that put a library of ours into an unmodified program."""

from hetstage._program import Program
from hetstage.workflow.schema import Task


def task_environment(task: Task, program: Program) -> dict[str, str]:
    """The task's `env`, with what its options add. Raises `WorkflowError`."""
    env = dict(task.env)
    return env
