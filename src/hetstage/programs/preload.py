"""Preloading one of hetstage's libraries in front of a program's MPI or HDF5."""

import mmap
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from hetstage.errors import WorkflowError
from hetstage.programs.capture import output_of


def library(name: str) -> Path:
    return installed(f"libhetstage_{name}.so")


def installed(file_name: str) -> Path:
    """One of the package's own libraries or programs."""
    path = Path(__file__).absolute().parents[1] / "lib" / file_name
    if not path.is_file():
        raise WorkflowError(f"there is no {path}. Reinstall hetstage, or run `make build`.")
    return path


def preloading(name: str, inherited: Mapping[str, str]) -> dict[str, str]:
    """What to add to `inherited`. The library comes last, so that profilers see the calls too."""
    path = library(name)
    added = {}
    entry = str(path)
    if re.search("[:;]", entry):
        raise WorkflowError(f"{path} has a ':' or ';'. Install hetstage in another folder.")
    if " " in entry:  # A space separates entries in LD_PRELOAD, but not in LD_LIBRARY_PATH.
        entry = path.name
        added["LD_LIBRARY_PATH"] = _appended(inherited.get("LD_LIBRARY_PATH"), str(path.parent))
    return added | {"LD_PRELOAD": _appended(inherited.get("LD_PRELOAD"), entry)}


def _appended(entries: str | None, entry: str) -> str:
    return ":".join(dict.fromkeys([*filter(None, (entries or "").split(":")), entry]))


def check_program(program: str, inherited: Mapping[str, str]) -> None:
    """Refuses a program that links MPI statically, whose calls no preloaded library would see."""
    path = shutil.which(program, path=inherited.get("PATH"))
    try:
        with (
            Path(path or program).open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image,
        ):
            if image[:4] != b"\x7fELF" or image.find(b"MPI_Win_allocate") < 0:
                return
        linked = output_of(["ldd", path or program], inherited)
    except (OSError, ValueError):  # Starting the program will report the error.
        return
    if not re.search(rb"\blib\w*mpi", linked):
        raise WorkflowError(
            f"{program} is linked statically to MPI, so its windows would stay in memory. "
            "Link it to MPI's shared library."
        )
