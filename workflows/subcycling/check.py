"""The archive has one state of each bar for each window, which agree and are right."""

import os
import sys
from pathlib import Path

import h5py
import numpy as np
from bars import CERAMIC, METAL, WINDOW, exact


def main(windows: int) -> None:
    path = Path(os.environ["HETSTAGE_RUN_DIR"], "states.h5")
    with h5py.File(path) as archive:
        assert len(archive["ceramic"]) == len(archive["metal"]) == windows
        for window in range(windows):
            ceramic, metal = archive[f"ceramic/{window}"][...], archive[f"metal/{window}"][...]
            np.testing.assert_allclose(ceramic[-1], metal[-1], rtol=0, atol=1e-10)
            for state, conductivity in (ceramic, CERAMIC), (metal, METAL):
                np.testing.assert_allclose(state, exact(conductivity, (window + 1) * WINDOW), 3e-3)
    print(f"{windows} converged states match the exact ones: {path}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
