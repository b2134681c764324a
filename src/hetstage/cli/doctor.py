"""What this machine offers hetstage, and what is wrong with it."""

import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import yaml

from hetstage import _engine
from hetstage.arrays import kernels
from hetstage.base.text import counted
from hetstage.cli import workflows
from hetstage.errors import HetstageError, WorkflowError
from hetstage.programs import find_mpi as mpi
from hetstage.programs.mpiexec import CRAY_MPICH, PALS
from hetstage.programs.program import Program
from hetstage.workflow.launch import outcome, runner
from hetstage.workflow.launch.summary import Summary
from hetstage.workflow.plan.allocation import Allocation, whole_allocation
from hetstage.workflow.plan.loader import WorkflowFile
from hetstage.workflow.plan.schedulers import Scheduler, Slurm

_WRITER = """
import os, numpy as np, hetstage as hs
rank, ranks = int(os.environ["HETSTAGE_RANK"]), int(os.environ["HETSTAGE_RANKS"])
if ranks > 1:
    from mpi4py import MPI
    if (size := MPI.COMM_WORLD.allreduce(1)) != ranks:
        raise RuntimeError(f"its MPI_COMM_WORLD has {size} ranks, not {ranks}")
field = np.arange(65536.0).reshape(256, 256)
mine = hs.decompose(field.shape, ranks, rank)
with hs.connect() as stage:
    stage.put("u", field[mine], box=mine, shape=field.shape)
"""
_READER = """
import numpy as np, hetstage as hs
with hs.connect() as stage:
    np.testing.assert_array_equal(stage.get("u", layout="F"), np.arange(65536.0).reshape(256, 256))
"""


_PYTHON = Program([sys.executable], Path(), {}, python=sys.executable)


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
        kernels.load("kokkos")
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


def _library() -> str | None:
    return mpi.library_family(_PYTHON)


def _mpi() -> str:
    uses = f"mpi4py uses {_library() or 'no MPI that hetstage knows'}"
    if _library() == CRAY_MPICH and shutil.which("srun"):
        return f"{uses}, which srun starts inside an allocation"
    if not any(mpi.mpiexecs()):
        remedy = "Load an MPI module, or run `pip install 'hetstage[mpich]'`"
        raise _Absent(f"no mpiexec, so tasks outside Slurm can have one rank only. {remedy}")
    chosen = mpi.choose_mpiexec(_PYTHON)
    lines = [f"{chosen.path} ({chosen.family or 'unknown MPI'})", uses]
    lines += [f"also {m.path} ({m.family or 'unknown'})" for m in mpi.mpiexecs() if m != chosen]
    return "\n".join(lines)


def _launch() -> str:
    allocation = whole_allocation()
    if allocation.scheduler:
        return _launch_in(allocation, allocation.scheduler)
    # Cray's launchers start nothing outside an allocation.
    is_cray = _library() == CRAY_MPICH or any(m.family == PALS for m in mpi.mpiexecs())
    ranks = 2 if any(mpi.mpiexecs()) and not is_cray else 1
    seconds = _try_workflow(ranks, 1, None)
    writers = counted(ranks, "writer rank")
    return f"{writers} fed a reader, C to F order, in {workflows.duration(seconds)}"


def _launch_in(allocation: Allocation, scheduler: Scheduler) -> str:
    """Runs a real workflow, on two hosts if there are two."""
    cpus = sum(host.cpus or 1 for host in allocation.hosts)
    gpus = sum(len(host.gpus) for host in allocation.hosts)
    counts = {"host": len(allocation.hosts), "CPU": cpus, "GPU": gpus}
    found = f"{scheduler.name}: {', '.join(counted(n, x) for x, n in counts.items())}"
    ranks, nodes = min(2, cpus), min(2, len(allocation.hosts))
    try:
        seconds = _try_workflow(ranks, nodes, Path.cwd())
    except HetstageError as error:
        advice = _better_pmi(scheduler, ranks, nodes) if isinstance(scheduler, Slurm) else []
        raise HetstageError("\n".join([found, str(error), *advice])) from None
    writers = f"{counted(ranks, 'writer rank')} on {counted(nodes, 'host')}"
    return (
        f"{found}\n{writers} formed one MPI job and fed a reader, in {workflows.duration(seconds)}"
    )


def _better_pmi(slurm: Slurm, ranks: int, nodes: int) -> list[str]:
    for pmi in slurm.offered_pmis():
        os.environ["SLURM_MPI_TYPE"] = pmi
        with suppress(HetstageError):
            _try_workflow(ranks, nodes, Path.cwd())
            return [f"It works with another PMI. Run: export SLURM_MPI_TYPE={pmi}"]
    return []


def _try_workflow(ranks: int, nodes: int, parent: Path | None) -> float:
    """Returns the run's seconds. It runs in `parent`, by default the temporary folder."""
    writer = {"command": ["python", "-c", _WRITER], "ranks": ranks, "nodes": nodes, "writes": "u"}
    # One after the other, they fit any allocation.
    reader = {"command": ["python", "-c", _READER], "reads": "u", "after": "writer"}
    tasks = {"writer": writer | {"timeout": 60}, "reader": reader | {"timeout": 60}}
    with tempfile.TemporaryDirectory(prefix="hetstage-doctor-", dir=parent) as scratch:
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
    return float(summary["seconds"])


def _windows() -> str:
    from hetstage.storage import _windows_trial

    if not (found := _windows_trial.try_a_window()):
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
