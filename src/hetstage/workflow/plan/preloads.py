"""The task options that put a library of ours into an unmodified program."""

from pathlib import Path

from hetstage.base import paths
from hetstage.programs.program import Program, base_environment
from hetstage.workflow.spec.schema import Task


def task_environment(task: Task, program: Program) -> dict[str, str]:
    """The task's `env`, with what its options add. Raises `WorkflowError`."""
    env = dict(task.env)
    # Before storage windows, whose library must not take the coarrays' windows first.
    if task.coarrays:
        env |= _for_coarrays(task, program, base_environment() | env)
    if task.windows or task.windows_dir:
        from hetstage.storage import _windows_environment

        folder = program.cwd / paths.expanded(task.windows_dir) if task.windows_dir else None
        env |= _windows_environment.environment(program.argv, folder, base_environment() | env)
    return env


def _for_coarrays(task: Task, program: Program, inherited: dict[str, str]) -> dict[str, str]:
    from hetstage.storage import _coarrays

    _coarrays.check_program(program.argv[0], inherited)
    folder = Path(task.coarrays) if isinstance(task.coarrays, str) else None
    return _coarrays.environment(folder, inherited)
