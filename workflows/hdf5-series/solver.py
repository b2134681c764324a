"""A standing wave on a periodic square, by the leapfrog scheme."""

import sys

import h5py
import numpy as np

folder, cells, files = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
dx = 2 * np.pi / cells
dt, steps_per_file = dx / 2, 8


def laplacian(u: np.ndarray) -> np.ndarray:
    around = sum(np.roll(u, shift, axis) for shift in (-1, 1) for axis in (0, 1))
    return (around - 4 * u) / dx**2


x = np.arange(cells) * dx
height = np.outer(np.sin(3 * x), np.sin(4 * x))
speed = dt / 2 * laplacian(height)
for number in range(files):
    with h5py.File(f"{folder}/plt{number:04}.h5", "w") as file:
        file.attrs["time"] = number * steps_per_file * dt
        file.create_dataset("height", data=height)
    for _ in range(steps_per_file):
        height += dt * speed
        speed += dt * laplacian(height)
