"""A program to be started, and the environment that it starts from."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

# Who an enclosing MPI job says that we are, and how its launcher is reached. That would mislead the
# jobs that we start. A site's own settings, such as PMI_NO_PREINITIALIZE or PMIX_MCA_*, stay.
_RANK_VARIABLES = re.compile(
    r"PMI_(RANK|SIZE|ID|FD|PORT|JOBID|KVSNAME|SPAWNED|APPNUM|HOSTNAME|PROCESS_MAPPING|SHARED_SECRET"
    r"|CONTROL_(FD|PORT)|LOCAL_(RANK|SIZE)|UNIVERSE_SIZE)$"
    r"|PMIX_(RANK|ID|NAMESPACE|HOSTNAME|VERSION|SERVER_|SYSTEM_TMPDIR|SECURITY_MODE|PTL_MODULE"
    r"|GDS_MODULE|BFROP_|DSTORE_)"
    r"|PALS_(RANKID|LOCAL_RANKID|LOCAL_SIZE|APID|APINFO|NODEID|SPOOL_DIR|FD)$"
    r"|FLUX_(TASK_|PMI_)|OMPI_COMM_WORLD_|MPI_LOCAL|HETSTAGE_(ADDRESS|TASK|RANKS?|NOTICES)$"
)

#: The file name of an interpreter.
PYTHON_NAME = re.compile(r"python[\d.]*t?")


def base_environment() -> dict[str, str]:
    """Ours, as if the interpreter's environment were activated and no MPI job enclosed us."""
    environ = {k: value for k, value in os.environ.items() if not _RANK_VARIABLES.match(k)}
    path = os.get_exec_path()
    if (beside := str(Path(sys.executable).parent)) not in path:
        environ["PATH"] = os.pathsep.join([beside, *path])
    environ.setdefault("PYTHONUNBUFFERED", "1")
    return environ


@dataclass(frozen=True)
class Program:
    argv: list[str]
    cwd: Path
    #: Added to the base environment.
    env: Mapping[str, str]
    #: The interpreter, if this is a Python program.
    python: str | None = None
    #: Whether it runs under `python_main`.
    gives_notice: bool = False
    #: The MPI family to assume if its libraries do not tell, as a shell script's do not.
    usual_mpi: str | None = None
