"""A drop of dye spreads in a periodic square. This is py-pde as its manual uses it."""

import sys

import numpy as np
import pde

cells = int(sys.argv[2])
grid = pde.UnitGrid([cells, cells], periodic=True)
squared_radius = ((grid.cell_coords - cells / 2) ** 2).sum(axis=-1)
drop = pde.ScalarField(grid, np.exp(-squared_radius / 8))

storage = pde.FileStorage(sys.argv[1], write_mode="truncate")
pde.DiffusionPDE(diffusivity=0.5).solve(drop, t_range=10, dt=0.1, tracker=storage.tracker(1))
storage.close()
