"""Finds out, before a program starts, whether its HDF5 is too old for the connector.

Releases before 1.12 load no connector, and so nothing of hetstage runs in them to say so.
"""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from hetstage.base.paths import PYTHON_NAME
from hetstage.errors import WorkflowError
from hetstage.programs.capture import output_of

# The number in libhdf5's file name, from which on it is of each release that is too old.
_OLD_RELEASES = ((300, None), (200, "1.12"), (100, "1.10"), (0, "1.8"))
# Distributions add a flavour to the name, and wheels a hash.
_LIBRARY = re.compile(rb"(libhdf5(?:_serial|_openmpi|_mpich)?(?:-[0-9a-f]+)?\.so\.(\d+))\S* =>")
_LAUNCHER = re.compile(r"(mpiexec|mpirun|srun|env|time|nice|taskset|numactl)(\..*)?")
_FIND_MODULES = """
import glob, importlib.util, os
for package, module in (("h5py", "defs"), ("netCDF4", "_netCDF4")):
    origin = getattr(importlib.util.find_spec(package), "origin", None)
    if origin:
        print(*glob.glob(f"{glob.escape(os.path.dirname(origin))}/{module}.*so")[:1])
"""


def programs_of(command: Sequence[str]) -> tuple[str, ...]:
    """The words that may name the program itself."""
    return tuple(command[1:] if _LAUNCHER.fullmatch(Path(command[0]).name) else command[:1])


def check_programs(
    programs: Sequence[str], inherited: Mapping[str, str], with_modules: bool = True
) -> None:
    """Refuses one whose HDF5 would ignore the connector, and so write ordinary files.

    Finding the modules of a Python program takes another interpreter. Without that, the preloaded
    library refuses an old one when it is imported.
    """
    for word in programs:
        path = shutil.which(word, path=inherited.get("PATH"))
        if not path or not shutil.which("ldd"):
            continue
        python = _python_of(path, inherited)
        if python and not with_modules:
            continue
        users = _modules_of(python, inherited) if python else [path]
        faults = [fault for user in users if (fault := _fault_of(user, inherited))]
        if faults and len(faults) == len(users):
            raise WorkflowError(faults[0])
        for fault in faults:  # The program may well use only the other.
            print(f"hetstage: {fault}", file=sys.stderr)


def _python_of(program: str, inherited: Mapping[str, str]) -> str | None:
    """The program itself, or the interpreter that its first line names."""
    words = [program]
    if os.access(program, os.R_OK):
        with Path(program).open("rb") as file:
            words += os.fsdecode(file.readline(256)).split() if file.read(2) == b"#!" else []
    python = next((word for word in words if PYTHON_NAME.fullmatch(Path(word).name)), None)
    return python and shutil.which(python, path=inherited.get("PATH"))


def _modules_of(python: str, inherited: Mapping[str, str]) -> list[str]:
    """Its extension modules that link libhdf5."""
    found = output_of([python, "-c", _FIND_MODULES], inherited)
    return list(filter(None, os.fsdecode(found).splitlines()))


def _fault_of(path: str, inherited: Mapping[str, str]) -> str | None:
    for name, number in _LIBRARY.findall(output_of(["ldd", path], inherited)):
        if release := next(release for least, release in _OLD_RELEASES if int(number) >= least):
            return (
                f"{path} uses HDF5 {release} ({name.decode()}), which is too old for its files "
                "to be staged. Build it with HDF5 1.14 or later."
            )
    return None
