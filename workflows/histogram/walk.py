"""A random walker in every cell of a cube. Stages how far each has come. Usage: walk.py N STEPS"""

import sys

import numpy as np
from mpi4py import MPI

import hetstage as hs

n, steps = map(int, sys.argv[1:])
comm, shape = MPI.COMM_WORLD, (n, n, n)
mine = hs.decompose(shape, comm.size, comm.rank)
displacement = np.zeros([span.stop - span.start for span in mine])
random = np.random.default_rng(comm.rank)

with hs.connect(comm=comm) as stage:
    for step in range(steps):
        displacement += random.standard_normal(displacement.shape)
        stage.put("displacement", displacement, step, box=mine, shape=shape)
