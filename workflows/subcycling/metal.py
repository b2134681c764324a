"""Takes the flux through the contact, and gives its temperature."""

import numpy as np
from bars import DX, METAL, WINDOW, exact

import hetstage as hs

SUBSTEPS = 20


def advance(old: np.ndarray, outflow: float) -> np.ndarray:
    new, dt = old.copy(), WINDOW / SUBSTEPS
    for _ in range(SUBSTEPS):
        flux = METAL * np.diff(new) / DX
        new[1:-1] += dt / DX * np.diff(flux)
        new[-1] -= dt / (DX / 2) * (flux[-1] + outflow)
    return new


def main() -> None:
    state = new = exact(METAL, 0)
    window = 0
    with hs.connect() as stage:
        for trial in stage.steps("flux"):
            # The other solver goes on to the next window when it has accepted the last trial.
            if stage.info("flux", trial).attrs["window"] > window:
                stage.put("metal", state := new, window)
                window += 1
            new = advance(state, float(stage.get("flux", trial)))
            stage.put("contact", new[-1], trial)
        stage.put("metal", new, window)  # Had the other failed, `steps` would have raised.


if __name__ == "__main__":
    main()
