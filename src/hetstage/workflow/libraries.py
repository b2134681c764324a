"""The task options that put a library of ours into an unmodified program."""

from pathlib import Path

from hetstage._program import Program, base_environment
from hetstage.workflow.schema import Task


def task_environment(task: Task, program: Program) -> dict[str, str]:
    """The task's `env`, with what its options add. Raises `WorkflowError`."""
    env = dict(task.env)
    if task.windows or task.windows_dir:
        from hetstage.storage import _windows_environment

        folder = program.cwd / Path(task.windows_dir).expanduser() if task.windows_dir else None
        env |= _windows_environment.environment(program.argv[0], folder, base_environment() | env)
    return env
