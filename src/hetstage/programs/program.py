"""A program to be started, and the environment that it starts from."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

# The variables that an enclosing MPI job sets for its ranks. They would mislead the jobs that we
# start. A site's own settings, such as PMI_NO_PREINITIALIZE or PMIX_MCA_*, stay.
_RANK_VARIABLES = re.compile(
    r"PMI_(RANK|SIZE|ID|FD|PORT|JOBID|KVSNAME|SPAWNED|APPNUM|HOSTNAME|PROCESS_MAPPING|SHARED_SECRET"
    r"|CONTROL_(FD|PORT)|LOCAL_(RANK|SIZE)|UNIVERSE_SIZE)$"
    r"|PMIX_(RANK|ID|NAMESPACE|HOSTNAME|VERSION|SERVER_|SYSTEM_TMPDIR|SECURITY_MODE|PTL_MODULE"
    r"|GDS_MODULE|BFROP_|DSTORE_)"
    r"|PALS_(RANKID|LOCAL_RANKID|LOCAL_SIZE|APID|APINFO|NODEID|SPOOL_DIR|FD)$"
    r"|FLUX_(TASK_|PMI_)|OMPI_COMM_WORLD_|MPI_LOCAL|HETSTAGE_(ADDRESS|TASK|RANKS?|NOTICES)$"
)


def base_environment() -> dict[str, str]:
    """Our environment, with Python's folder on PATH and no enclosing MPI job's variables."""
    environ = {k: value for k, value in os.environ.items() if not _RANK_VARIABLES.match(k)}
    path = os.get_exec_path()
    if (beside := str(Path(sys.executable).parent)) not in path:
        environ["PATH"] = os.pathsep.join([beside, *path])
    environ.setdefault("PYTHONUNBUFFERED", "1")
    return environ


def own_folders(cwd: Path, env: Mapping[str, str]) -> list[str]:
    """The folders that a task's `env` puts on PATH ahead of or instead of the inherited ones."""
    ahead = f":{env.get('PATH', '')}:".partition(f":{os.environ.get('PATH')}:")[0]
    return [str(cwd / folder) for folder in ahead.split(":") if folder]


def which(name: str, cwd: Path, env: Mapping[str, str]) -> str | None:
    """As a shell in `cwd` would find it, with `env` added to the base environment."""
    search = (base_environment() | dict(env)).get("PATH", os.defpath)
    folders = ":".join(str(cwd / folder) for folder in search.split(":"))
    return shutil.which(str(cwd / name) if "/" in name else name, path=folders)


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
