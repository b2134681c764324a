"""C programs for the launcher's tests."""

import subprocess
import sys
from pathlib import Path

#: It works with either MPI, and needs the header of neither.
SOLVER = r"""
#include <stdio.h>
#include <stdlib.h>
#ifdef OPEN_MPI
extern char ompi_mpi_comm_world[];
#define WORLD ompi_mpi_comm_world
#else
#define WORLD ((void*)0x44000000)
#endif
int MPI_Init(int*, char***), MPI_Comm_size(void*, int*), MPI_Abort(void*, int), MPI_Finalize(void);
int MPI_Barrier(void*);
int solve(void) {
  int size = 0;
  MPI_Init(0, 0);
  MPI_Comm_size(WORLD, &size);
  printf("world of %d\n", size);
  MPI_Barrier(WORLD);
  if (getenv("ABORT")) MPI_Abort(WORLD, atoi(getenv("ABORT")));
  return MPI_Finalize();
}
int main(void) { return solve(); }
"""
_LIB = Path(sys.executable).parents[1] / "lib"
LINKING = {
    "MPICH": [f"-L{_LIB}", f"-Wl,-rpath,{_LIB}", "-l:libmpi.so.12"],
    "Open MPI": ["-DOPEN_MPI", "-l:libmpi.so.40"],
}


def build(project, name, source, *flags):
    file = project.write(f"{name}.c", source)
    subprocess.run(["cc", file, *flags, "-o", project.path / name], check=True)
