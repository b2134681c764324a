"""Each rank compares its columns with the scheme's exact solution."""

import sys

import h5py
import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
for number in range(int(sys.argv[2])):
    with h5py.File(f"{sys.argv[1]}/heat{number:03}.h5") as file:
        cells, sweeps = len(file["u"]), file["u"].attrs["sweeps"]
        mine = slice(cells * comm.rank // comm.size, cells * (comm.rank + 1) // comm.size)
        columns = file["u"][:, mine]
    k = 2 * np.pi * 5 / cells
    wave, amplitude = np.sin(k * np.arange(cells)), ((1 + 4 * np.cos(k)) / 5) ** sweeps
    error = comm.allreduce(np.abs(columns - amplitude * np.outer(wave, wave[mine])).max(), MPI.MAX)
    if error > 1e-12:
        sys.exit(f"after {sweeps} sweeps, it is off by {error:.1e}")
    if comm.rank == 0:
        print(f"after {sweeps} sweeps: amplitude {amplitude:.4f}, as it should be")
