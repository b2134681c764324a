"""Follows all members at once, measures their periods, and checks them against the exact ones."""

import math
import os
import sys
from pathlib import Path

import numpy as np

import hetstage as hs


def measured_period(path: np.ndarray, dt: float) -> float:
    before = np.flatnonzero((path[:-1] > 0) != (path[1:] > 0))
    crossings = before + path[before] / (path[before] - path[before + 1])
    return float(2 * dt * np.diff(crossings).mean())


def exact_period(amplitude: float) -> float:
    """By Gauss's arithmetic-geometric mean."""
    a, b = 1.0, math.cos(amplitude / 2)
    for _ in range(10):
        a, b = (a + b) / 2, math.sqrt(a * b)
    return 2 * math.pi / a


def main(members: int) -> None:
    stretches: dict[str, list[np.ndarray]] = {f"swing{member}": [] for member in range(members)}
    with hs.connect() as stage:
        dt = stage.info("swing0").attrs["dt"]
        for step in stage.steps(stretches):  # Those that all members have put.
            for name, found in stretches.items():
                found.append(stage.get(name, step))

    paths = [np.concatenate(found) for found in stretches.values()]
    table = np.array(
        [(math.degrees(p[0]), measured_period(p, dt), exact_period(p[0])) for p in paths]
    )
    file = Path(os.environ["HETSTAGE_RUN_DIR"], "periods.csv")
    np.savetxt(file, table, delimiter=",", header="degrees,period,exact", comments="")
    np.testing.assert_allclose(table[:, 1], table[:, 2], rtol=1e-5)
    print(f"{members} periods match the exact ones: {file}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
