"""Heat in a ring, by explicit steps. It is an ordinary SWMR writer."""

import sys

import h5py
import numpy as np

path, cells, frames = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
dx = 2 * np.pi / cells
dt, steps_per_frame = dx**2 / 4, 50

u = np.sin(np.arange(cells) * dx)
with h5py.File(path, "w", libver="latest") as file:
    file.attrs["frames"] = frames
    temperature = file.create_dataset("temperature", (0, cells), "f8", maxshape=(None, cells))
    time = file.create_dataset("time", (0,), "f8", maxshape=(None,))
    file.swmr_mode = True
    for frame in range(frames):
        for dataset, value in ((temperature, u), (time, frame * steps_per_frame * dt)):
            dataset.resize(frame + 1, axis=0)
            dataset[frame] = value
        file.flush()
        for _ in range(steps_per_frame):
            u += dt * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) / dx**2
