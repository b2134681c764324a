"""The fine code: one period of particle-in-cell, with the field solved for at every step."""

import sys

import numpy as np
from plasma import AMPLITUDE, PARTICLE, PERIOD, check, comm, get_share

import hetstage as hs

LENGTH = 2 * np.pi
CELLS = 256
MODES = 6  # Shorter waves are the grid's noise, which would heat a cold plasma.
STEPS = 64


def displaced(count: int) -> np.ndarray:
    (mine,) = hs.decompose((count,), comm.size, comm.rank)
    particles = np.zeros(mine.stop - mine.start, PARTICLE)
    particles["x0"] = (np.arange(mine.start, mine.stop) + 0.5) * LENGTH / count
    particles["x"] = particles["x0"] + AMPLITUDE * np.sin(particles["x0"])
    return particles


def solve_field(particles: np.ndarray) -> np.ndarray:
    """Shares each charge between its two grid points, and integrates Gauss's law."""
    cell, share = np.divmod(particles["x"] * CELLS / LENGTH, 1)
    left = cell.astype(int) % CELLS
    electrons = np.bincount(left, 1 - share, CELLS) + np.bincount((left + 1) % CELLS, share, CELLS)
    electrons = comm.allreduce(electrons)
    spectrum = np.fft.rfft(1 - electrons / electrons.mean())[:MODES]
    spectrum[1:] /= 1j * np.arange(1, len(spectrum))
    return np.fft.irfft(spectrum, CELLS)


def kick(particles: np.ndarray, field: np.ndarray, duration: float) -> None:
    grid = np.arange(CELLS) * LENGTH / CELLS
    particles["v"] -= duration * np.interp(particles["x"], grid, field, period=LENGTH)


def main(iteration: int, count: int) -> None:
    dt = PERIOD / STEPS
    mine = hs.decompose((CELLS,), comm.size, comm.rank)
    with hs.connect(comm=comm) as stage:
        if iteration == 0:
            particles, time = displaced(count), 0.0
        else:
            particles, time = get_share(stage, "coarse_particles", iteration - 1)

        field = solve_field(particles)
        for n in range(STEPS):
            # Each iteration puts new steps.
            stage.put("field", field[mine], iteration * STEPS + n, box=mine, shape=CELLS)
            kick(particles, field, dt / 2)
            particles["x"] += dt * particles["v"]
            field = solve_field(particles)
            kick(particles, field, dt / 2)

        check(particles, time + PERIOD)
        stage.put_rows("fine_particles", particles, iteration, attrs={"time": time + PERIOD})


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
