"""Waits for the rods to settle, and corrects their heaters until they are at the target."""

import itertools
import os
import sys
from pathlib import Path

import numpy as np

import hetstage as hs

TOLERANCE = 1e-6


def report(rods: np.ndarray, target: float) -> None:
    """The steady state is known: power = 8 (T + T^2 / 2) / length^2."""
    exact = 8 * (target + target**2 / 2) / rods["length"] ** 2
    path = Path(os.environ["HETSTAGE_RUN_DIR"], "powers.csv")
    table = np.column_stack([rods["length"], rods["power"], exact])
    np.savetxt(path, table, delimiter=",", header="length,power,exact", comments="")
    np.testing.assert_allclose(rods["power"], exact, rtol=10 * TOLERANCE)
    print(f"the powers match the exact ones: {path}")


def main(target: float) -> None:
    corrections = itertools.count()
    ordered, before = None, None
    with hs.connect() as stage:
        for step in stage.steps("rods"):
            rods = stage.get("rods", step)
            middle = rods["temperature"].max(axis=1)
            has_obeyed = ordered is None or np.array_equal(rods["power"], ordered)
            has_settled = before is not None and np.allclose(middle, before, TOLERANCE / 100, 0)
            before = middle if has_obeyed else None
            if not (has_obeyed and has_settled):
                continue

            miss = np.abs(middle / target - 1).max()
            print(f"step {step}: off the target by {miss:.1e}")
            # A rule of thumb, for the analysis knows nothing of the conductivity.
            ordered, before = rods["power"] * (target / middle) ** 1.3, None
            stage.put("power", ordered, next(corrections), attrs={"final": miss < TOLERANCE})
            if miss < TOLERANCE:
                report(rods, target)
                return


if __name__ == "__main__":
    main(float(sys.argv[1]))
