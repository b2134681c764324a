"""Draws the solver's temperature and the analysis' flux, which it first checks against NumPy's."""

import os
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import hetstage as hs

peaks = []
with hs.connect() as stage:
    for step in stage.steps(["u", "flux"]):
        u, flux = stage.get("u", step), stage.get("flux", step)
        p = np.pad(u, 1)
        expected = abs(p[2:, 1:-1] - p[:-2, 1:-1]) + abs(p[1:-1, 2:] - p[1:-1, :-2])
        if not np.array_equal(flux, expected):
            sys.exit(f"step {step}: Fortran's flux is not Python's")
        peaks.append(flux.max())

folder = Path(os.environ["HETSTAGE_RUN_DIR"])
np.savez(folder / "last-step.npz", u=u, flux=flux)

figure = Figure(figsize=(13, 3.4), layout="constrained")
left, middle, right = figure.subplots(1, 3)
figure.colorbar(left.imshow(u, cmap="inferno"))
figure.colorbar(middle.imshow(flux, cmap="viridis"))
right.plot(peaks, marker="o")
left.set(title=f"Temperature at step {step} (Kokkos)")
middle.set(title="Flux (Fortran)")
right.set(title="Largest flux (Python)", xlabel="step")
figure.savefig(folder / "heat.png", dpi=110)
print(f"Fortran and Python agree on all {len(peaks)} steps. See {folder / 'heat.png'}")
