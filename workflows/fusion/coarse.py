"""The coarse code: learns the plasma's frequency from the fine code's fields, and leaps ahead."""

import sys

import numpy as np
from plasma import PERIOD, check, comm, get_share

import hetstage as hs

LEAP = 3.5 * PERIOD


def frequency(fields: np.ndarray) -> float:
    """Of fields over one period. Any swing has E(t - dt) + E(t + dt) = 2 cos(w dt) E(t)."""
    wave = np.fft.rfft(fields)[:, 1].imag
    cosine = (wave[:-2] + wave[2:]) @ wave[1:-1] / (2 * wave[1:-1] @ wave[1:-1])
    return float(np.arccos(cosine)) * len(fields) / PERIOD


def leap(particles: np.ndarray, omega: float) -> None:
    """Each particle is taken for a harmonic oscillator."""
    swing = particles["x"] - particles["x0"] + 1j * particles["v"] / omega
    swing *= np.exp(-1j * omega * LEAP)
    particles["x"], particles["v"] = particles["x0"] + swing.real, omega * swing.imag


def main(iteration: int) -> None:
    with hs.connect(comm=comm) as stage:
        particles, time = get_share(stage, "fine_particles", iteration)
        # Every rank reads all. The window keeps them, in case this job is run again.
        steps = range(64 * iteration, 64 * (iteration + 1), 2)
        fields = np.array([stage.get("field", step) for step in steps])
        leap(particles, frequency(fields))
        check(particles, time + LEAP)
        stage.put_rows("coarse_particles", particles, iteration, attrs={"time": time + LEAP})


if __name__ == "__main__":
    main(int(sys.argv[1]))
