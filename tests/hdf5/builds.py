"""Builds of HDF5 from conda-forge, with headers. Each is fetched once, into build/hdf5."""

import fcntl
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = {
    "2-mpich": "hdf5>=2=mpi_mpich*",
    "1.14-openmpi": "hdf5=1.14=mpi_openmpi*",
    "h5py-mpich": "h5py=*=mpi_mpich* hdf5>=2 python=3.12",
    "1.14.0": "hdf5=1.14.0=nompi*",
    "1.10": "hdf5=1.10=nompi*",
    "1.12": "hdf5=1.12=nompi*",
}


class Build:
    def __init__(self, name):
        self.prefix = ROOT / "build" / "hdf5" / name
        self.prefix.parent.mkdir(parents=True, exist_ok=True)
        # One at a time, as they share micromamba's cache.
        with self.prefix.with_name("lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (done := self.prefix / "complete").exists():
                return
            if not shutil.which("micromamba"):
                pytest.skip("there is no micromamba to install HDF5 with")
            shutil.rmtree(self.prefix, ignore_errors=True)
            create = ["micromamba", "create", "-qy", "-p", self.prefix, "-c", "conda-forge"]
            subprocess.run([*create, *PACKAGES[name].split()], check=True)
            done.touch()

    def compile(self, source, program):
        lib = self.prefix / "lib"
        command = ["cc", source, "-o", program, f"-I{self.prefix}/include", f"-L{lib}", "-lhdf5"]
        command += ["-lhdf5_hl", "-lmpi"] if (lib / "libmpi.so").exists() else []
        subprocess.run([*command, f"-Wl,-rpath,{lib}"], check=True)
        return program

    def mpiexec(self, ranks):
        command = [self.prefix / "bin" / "mpiexec", "-n", str(ranks)]
        if "openmpi" in self.prefix.name:
            command += ["--allow-run-as-root", "--oversubscribe"]
        return command
