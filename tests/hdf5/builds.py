"""Builds of HDF5 from conda-forge, with headers. Each is fetched once, into build/hdf5."""

import subprocess

from conda import fetched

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
        self.prefix = fetched(f"hdf5/{name}", *PACKAGES[name].split())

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
