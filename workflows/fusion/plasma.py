"""What the two codes share: cold electrons that swing about fixed ions in a periodic box.

Time is in units of the inverse plasma frequency. An electron from `x0` is then exactly at
x0 + AMPLITUDE sin(x0) cos(t), and both codes are checked against that.
"""

import numpy as np
from mpi4py import MPI

import hetstage as hs

PERIOD = 2 * np.pi
AMPLITUDE = 0.01

PARTICLE = np.dtype([("x0", "f8"), ("x", "f8"), ("v", "f8")])

comm = MPI.COMM_WORLD


def get_share(stage: hs.Stage, name: str, step: int) -> tuple[np.ndarray, float]:
    """This rank's particles, however many ranks have put them, and their time."""
    info = stage.info(name, step)
    mine = hs.decompose(info.shape, comm.size, comm.rank)
    return stage.get(name, step, box=mine), info.attrs["time"]


def check(particles: np.ndarray, time: float) -> None:
    swing = AMPLITUDE * np.sin(particles["x0"])
    errors = np.hypot(
        particles["x"] - particles["x0"] - swing * np.cos(time),
        particles["v"] + swing * np.sin(time),
    )
    error = comm.allreduce(errors.max(initial=0), MPI.MAX) / AMPLITUDE
    if comm.rank == 0:
        print(f"{time / PERIOD:.1f} periods: off by {error:.2%} of the amplitude")
    if not error < 0.005 * (1 + time / PERIOD):
        raise SystemExit("The particles have left the exact solution. Use more of them.")
