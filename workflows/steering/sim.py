"""Heat flows out through the cold ends of rods, whose conductivity is 1 + temperature."""

import itertools
import sys

import numpy as np
from mpi4py import MPI

import hetstage as hs

POINTS = 17
SWEEPS = 200  # Between two steps.


def relax(temperature: np.ndarray, heating: np.ndarray) -> None:
    """Each rod takes the longest explicit time step that is stable for it."""
    potential = temperature + temperature**2 / 2
    change = np.diff(potential, 2) + heating[:, None]
    temperature[:, 1:-1] += (
        0.4 * change / (1 + temperature.max(axis=1, keepdims=True) + heating[:, None])
    )


def orders(stage: hs.Stage) -> tuple[np.ndarray, bool] | None:
    """The newest powers, and whether they are the last."""
    if (step := stage.latest("power")) is None:
        return None
    return stage.get("power", step), stage.info("power", step).attrs["final"]


def main(count: int) -> None:
    comm = MPI.COMM_WORLD
    (mine,) = hs.decompose((count,), comm.size, comm.rank)
    rods = np.zeros(count, [("length", "f8"), ("power", "f8"), ("temperature", "f8", POINTS)])
    rods["length"], rods["power"] = np.linspace(1, 2, count), 1
    rods = rods[mine]

    with hs.connect(comm=comm) as stage:
        for step in itertools.count():
            # One rank asks, so that all change course at the same step.
            if order := comm.bcast(orders(stage) if comm.rank == 0 else None):
                powers, is_final = order
                if is_final:
                    break
                rods["power"] = powers[mine]
            for _ in range(SWEEPS):
                relax(rods["temperature"], rods["power"] * (rods["length"] / (POINTS - 1)) ** 2)
            stage.put("rods", rods, step, box=mine, shape=count)
    if comm.rank == 0:
        print(f"stopped by the analysis after {step} steps")


if __name__ == "__main__":
    main(int(sys.argv[1]))
