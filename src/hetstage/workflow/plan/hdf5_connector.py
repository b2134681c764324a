"""Turns the HDF5 connector on for the tasks that name a pattern of files."""

import functools

from hetstage.errors import HetstageError, WorkflowError
from hetstage.hdf5 import _releases, _settings
from hetstage.programs.preload import preloading
from hetstage.programs.program import Program, base_environment
from hetstage.workflow.spec import file_patterns
from hetstage.workflow.spec.schema import Task, Workflow


def environment(task: Task, workflow: Workflow, program: Program) -> dict[str, str]:
    """The variables to add to the program's environment. Raises `WorkflowError`."""
    patterns = [p for p in workflow.patterns() if p in task.reads or p in task.writes]
    inherited = base_environment() | dict(program.env)
    if not patterns:  # It may still pack, copy or move placeholders.
        return preloading("plugin_path", inherited) if workflow.patterns() else {}
    _check_release(_releases.programs_of(program.argv), tuple(inherited.items()))
    rules = [file_patterns.rule(workflow, pattern) for pattern in patterns]
    try:
        # Every dataset is staged, so that each is a variable whatever its size.
        added = _settings.environment(rules, program.cwd, inherited, threshold_bytes=0, role="task")
    except HetstageError as error:
        raise WorkflowError(str(error)) from None
    if task.reads.keys() & patterns:
        added |= preloading("netcdf", inherited | added)
    return added | {"HETSTAGE_HDF5_LIBRARY": str(_settings.CONNECTOR)}


@functools.cache
def _check_release(programs: tuple[str, ...], variables: tuple[tuple[str, str], ...]) -> None:
    _releases.check_programs(programs, dict(variables))
