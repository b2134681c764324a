"""What this machine offers hetstage, and what is wrong with it."""

import os
import platform
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import yaml

from hetstage import _engine, _kernels
from hetstage import _mpi as mpi
from hetstage._program import Program
from hetstage.cli import reports
from hetstage.errors import HetstageError, WorkflowError
from hetstage.workflow import outcome, runner
from hetstage.workflow.loader import WorkflowFile
from hetstage.workflow.summary import Summary

_WRITER = """
import os, numpy as np, hetstage as hs
rank, ranks = int(os.environ["HETSTAGE_RANK"]), int(os.environ["HETSTAGE_RANKS"])
if ranks > 1:
    from mpi4py import MPI
    MPI.COMM_WORLD.Barrier()
field = np.arange(4096.0).reshape(64, 64)
mine = hs.decompose(field.shape, ranks, rank)
with hs.connect() as stage:
    stage.put("u", field[mine], box=mine, shape=field.shape)
"""
_READER = """
import numpy as np, hetstage as hs
with hs.connect() as stage:
    np.testing.assert_array_equal(stage.get("u", layout="F"), np.arange(4096.0).reshape(64, 64))
"""


class _Absent(Exception):
    """An optional part is not there."""


class _Silent:
    def update(self, summary: Summary) -> None:
        pass

    def warn(self, text: str) -> None:
        pass


def _package() -> str:
    return f"{version('hetstage')}, Python {platform.python_version()} at {sys.executable}"


def _vector_isa() -> str:
    return str(_engine.kernels.isa())


def _kokkos() -> str:
    try:
        _kernels.load("kokkos")
    except ValueError as error:
        raise _Absent(str(error)) from None
    return "`kernels: kokkos` is available"


def _hdf5() -> str:
    import h5py

    return f"{h5py.version.hdf5_version}, through h5py {h5py.version.version}"


def _connector() -> str:
    import h5py

    from hetstage.hdf5 import _trial

    if h5py.version.hdf5_version_tuple < (1, 14):
        raise _Absent("h5py's HDF5 is too old for its files to be staged. Use 1.14 or later")
    _trial.stage_a_file()
    return "h5py wrote an HDF5 file to staging, and read it back"


def _mpi() -> str:
    if not any(mpi.mpiexecs()):
        remedy = "Load an MPI module, or run `pip install 'hetstage[mpich]'`"
        raise _Absent(f"no mpiexec, so tasks can have one rank only. {remedy}")
    python = Program([sys.executable], Path.cwd(), {}, python=sys.executable)
    chosen = mpi.choose_mpiexec(python)
    lines = [f"{chosen.path} ({chosen.family or 'unknown MPI'})"]
    lines.append(f"mpi4py uses {mpi.library_family(python) or 'no MPI that hetstage knows'}")
    lines += [f"also {m.path} ({m.family or 'unknown'})" for m in mpi.mpiexecs() if m != chosen]
    return "\n".join(lines)


def _launch() -> str:
    # On this host alone, which is the only one to see the temporary folder.
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        del os.environ[name]
    ranks = 2 if any(mpi.mpiexecs()) else 1
    tasks = {
        "writer": {"command": ["python", "-c", _WRITER], "ranks": ranks, "writes": "u"},
        "reader": {"command": ["python", "-c", _READER], "reads": "u", "timeout": 60},
    }
    with tempfile.TemporaryDirectory(prefix="hetstage-doctor-") as scratch:
        file = Path(scratch, "doctor.yaml")
        file.write_text(yaml.safe_dump({"tasks": tasks}))
        try:
            summary = runner.run(WorkflowFile(file), {}, Path(scratch, "run"), _Silent())
        except WorkflowError as error:
            raise WorkflowError(str(error).partition(": ")[2]) from None
    if summary["status"] == "interrupted":
        raise KeyboardInterrupt
    if summary["cause"]:
        summary["cause"]["log"] = None
        raise HetstageError("\n".join(outcome.first_cause(summary)))
    writers = reports.counted(ranks, "writer rank")
    return f"{writers} fed a reader, C to F order, in {reports.duration(summary['seconds'])}"


def _windows() -> str:
    from hetstage.storage import _windows_environment

    if not (found := _windows_environment.try_a_window()):
        raise _Absent("mpi4py has no MPI to try them with")
    return found


_CHECKS: dict[str, Callable[[], str]] = {
    "hetstage": _package,
    "vector ISA": _vector_isa,
    "Kokkos": _kokkos,
    "HDF5": _hdf5,
    "connector": _connector,
    "MPI": _mpi,
    "launch": _launch,
    "windows": _windows,
}


def examine() -> bool:
    """Prints each finding. Returns whether nothing is wrong."""
    is_well = True
    for name, check in _CHECKS.items():
        try:
            verdict, text = "ok", check()
        except _Absent as absence:
            verdict, text = "absent", str(absence)
        except (HetstageError, ImportError, OSError) as error:
            verdict, text, is_well = "WRONG", str(error), False
        heading = f"{name:<12}{verdict:<8}"
        print(heading + text.replace("\n", "\n" + " " * len(heading)), flush=True)
    return is_well
