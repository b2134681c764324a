"""`dask: true`: a task's ranks as a Dask cluster, of which its program is the client."""

import dataclasses
import importlib.util
import sys

from hetstage.errors import WorkflowError
from hetstage.programs.program import Program
from hetstage.workflow.jobs.standalone import python_main

#: As dask-mpi has it: rank 0 is the scheduler, and those after this one are the workers.
SCRIPT_RANK = 1


def wrap(
    program: Program, ranks: int, threads: int | None = None, interface: str | None = None
) -> Program:
    """What every rank runs instead of `program`. Raises `WorkflowError` if there can be none."""
    if ranks < 3:
        raise WorkflowError(
            f"`dask: true` needs a rank for the scheduler, one for the program and one for each "
            f"worker, but `ranks` is {ranks}. Set it to 3 or more."
        )
    if not program.gives_notice:
        raise WorkflowError(
            "`dask: true` needs a Python program. Write `python SCRIPT.py` or `python -m MODULE`."
        )
    for module in ("dask_mpi", "cryptography") if program.python == sys.executable else ():
        if not importlib.util.find_spec(module):
            raise WorkflowError(
                f"`dask: true` needs {module.replace('_', '-')}, which is not installed. "
                "Run: pip install 'hetstage[analysis]'"
            )
    target = program.argv.index(python_main.__file__) + 1
    cluster = ["-m", "hetstage.analysis._cluster_main", str(threads or 1), interface or ""]
    return dataclasses.replace(
        program,
        argv=[*program.argv[:target], *cluster, *program.argv[target:]],
        # Dask runs the worker's threads, and OpenMP would multiply them.
        env={"OMP_NUM_THREADS": "1", **program.env},
    )
