"""Measures the diffusivity from how fast the drop widens: its mean square radius grows by 4 D t."""

import sys

import h5py
import numpy as np

with h5py.File(sys.argv[1]) as file:
    times, frames = file["times"][:], file["data"]
    print(f"{len(frames)} frames, compressed with {frames.compression}")
    offsets = np.arange(frames.shape[1]) + 0.5 - frames.shape[1] / 2
    squared_radius = offsets[:, None] ** 2 + offsets**2
    widths = [np.average(squared_radius, weights=frame) for frame in frames]

diffusivity = np.polyfit(times, widths, 1)[0] / 4
print(f"diffusivity {diffusivity:.4f}")
if abs(diffusivity - 0.5) > 1e-3:
    sys.exit("that is not the solver's 0.5")
