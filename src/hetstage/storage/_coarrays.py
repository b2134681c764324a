"""The environment in which a program's coarrays are persistent."""

import mmap
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hetstage.errors import WorkflowError
from hetstage.programs import preload

_DEBIANS_SETTINGS = Path("/etc/openmpi/openmpi-mca-params.conf")


def environment(folder: Path | None, inherited: Mapping[str, str]) -> dict[str, str]:
    """What to add to `inherited`. With no folder, a task's coarrays go into its run's."""
    path = str(folder.absolute()) if folder else ""
    added = {"PCAF_ENABLED": "true", "PCAF_PATH": path}
    return added | _one_sided(inherited) | preload.preloading("coarrays", inherited)


def check_program(program: str, inherited: Mapping[str, str]) -> None:
    """Refuses a Fortran program that would run, and silently keep nothing."""
    preload.check_program(program, inherited)
    path = Path(shutil.which(program, path=inherited.get("PATH")) or program)
    with (
        suppress(OSError, ValueError),  # Starting the program will report the error.
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image,
    ):
        is_fortran = image[:4] == b"\x7fELF" and image.find(b"_gfortran_set_args") >= 0
        if is_fortran and not re.search(rb"MPI_Win_allocate|libcaf_\w*mpi", image):
            raise WorkflowError(
                f"{program} does not use OpenCoarrays, so it has no coarrays to keep. "
                "Build it with caf.openmpi."
            )


def _one_sided(inherited: Mapping[str, str]) -> dict[str, str]:
    """Enables Open MPI 4's `pt2pt`, which Debian disables and one image or plain TCP needs."""
    if "OMPI_MCA_osc" in inherited or not _DEBIANS_SETTINGS.is_file():
        return {}
    ban = re.search(rb"^osc = \^ucx,pt2pt$", _DEBIANS_SETTINGS.read_bytes(), re.MULTILINE)
    return {"OMPI_MCA_osc": "^ucx"} if ban else {}
