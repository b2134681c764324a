"""Turns the HDF5 connector on for the tasks that name a pattern of files."""

import functools
import subprocess
from collections.abc import Mapping
from pathlib import Path

from hetstage._program import Program, base_environment
from hetstage.errors import HetstageError, WorkflowError
from hetstage.hdf5 import _settings
from hetstage.storage._preload import preloading
from hetstage.workflow import files
from hetstage.workflow.schema import Task, Workflow

_FIND_H5PY = "import importlib.util as u; s = u.find_spec('h5py'); print(s and s.origin or '')"


def environment(task: Task, workflow: Workflow, program: Program) -> dict[str, str]:
    """What to add to the program's. Raises `WorkflowError`."""
    patterns = [p for p in workflow.patterns() if p in task.reads or p in task.writes]
    if not patterns:
        return {}
    inherited = base_environment() | dict(program.env)
    _check_release(program.argv[0], bool(program.python), tuple(inherited.items()))
    rules = [files.rule(workflow, pattern) for pattern in patterns]
    try:
        # Every dataset is staged, so that each is a variable whatever its size.
        added = _settings.environment(rules, program.cwd, inherited, threshold_bytes=0)
    except HetstageError as error:
        raise WorkflowError(str(error)) from None
    added["HETSTAGE_HDF5"] += "\nworkflow 1"
    if task.reads.keys() & patterns:
        added |= preloading("netcdf", inherited)
        added["HETSTAGE_HDF5_LIBRARY"] = str(_settings.CONNECTOR)
    return added


@functools.cache
def _check_release(program: str, is_python: bool, variables: tuple[tuple[str, str], ...]) -> None:
    inherited = dict(variables)
    _settings.check_program((is_python and _h5py_of(program, inherited)) or program, inherited)


def _h5py_of(python: str, inherited: Mapping[str, str]) -> str | None:
    """The module that links libhdf5."""
    found = subprocess.run([python, "-c", _FIND_H5PY], capture_output=True, env=inherited, cwd="/")
    origin = found.stdout.decode(errors="surrogateescape").strip()
    return next(map(str, Path(origin).parent.glob("defs.*so")), None) if origin else None
