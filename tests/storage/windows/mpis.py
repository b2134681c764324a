"""The MPIs that storage windows are tested with. Those from conda-forge go to build/mpi, once."""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from conda import fetched

from hetstage.programs.find_mpi import SCRATCH_VARIABLES
from hetstage.programs.mpiexec import OPEN_MPI, Mpiexec
from hetstage.programs.program import base_environment

HERE = Path(__file__).parent
BIN = Path(sys.executable).parent
FETCHED = {"openmpi5": "openmpi=5", "mpich4": "mpich=4.2"}
# Ranks that wait give up their core.
POLITE = {"OMPI_MCA_mpi_yield_when_idle": "1", "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}


def full(*names):
    return [pytest.param(name, marks=pytest.mark.full) for name in names]


@dataclass
class Mpi:
    mpiexec: Mpiexec
    cc: Path
    fc: Path | None = None
    env: dict = field(default_factory=dict)

    def compile(self, source, program, *flags):
        compiler = self.fc if Path(source).suffix == ".F90" else self.cc
        env = os.environ | {"MPICH_CC": "cc", "OMPI_CC": "cc"}
        env |= {"MPICH_FC": "gfortran", "OMPI_FC": "gfortran"}
        command = [compiler, source, "-o", program, *flags]
        subprocess.run(command, check=True, env=env, cwd=program.parent)
        return program

    def run(self, ranks, command, cwd, options=("--windows",), env=(), before=(), status=0):
        """Under `hetstage exec`, unless there are no options."""
        command = [*self.mpiexec.command(ranks, []), *command]
        if options:
            command = [BIN / "hetstage", "exec", *options, "--", *command]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            own = POLITE | dict.fromkeys(SCRATCH_VARIABLES, scratch) | self.env | dict(env)
            done = subprocess.run(
                [*before, *command],
                cwd=cwd,
                env=base_environment() | own,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
        assert bool(done.returncode) == bool(status), done.stdout + done.stderr
        return done


def find(name):
    if name in ("mpich", "standard"):
        return Mpi(
            Mpiexec(BIN / "mpiexec", None), BIN / ("mpicc" if name == "mpich" else "mpicc_abi")
        )
    if name == "openmpi4":
        tools = [shutil.which(f"{tool}.openmpi") for tool in ("mpiexec", "mpicc", "mpifort")]
        if not all(tools):
            pytest.skip("Debian's Open MPI is not installed")
        # Debian turns pt2pt off, which leaves nothing for MPI_Win_create.
        env = {"MPI4PY_MPIABI": "openmpi", "OMPI_MCA_osc": "^ucx"}
        return Mpi(Mpiexec(tools[0], OPEN_MPI), *tools[1:], env)
    prefix = fetched(f"mpi/{name}", FETCHED[name])
    is_open = name.startswith("openmpi")
    env = {"MPI4PY_LIBMPI": str(prefix / "lib" / f"libmpi.so.{40 if is_open else 12}")}
    mpiexec = Mpiexec(prefix / "bin/mpiexec", OPEN_MPI if is_open else None)
    return Mpi(mpiexec, prefix / "bin/mpicc", prefix / "bin/mpifort", env)
