"""Takes the contact's temperature, and gives the flux through it. It decides when they agree."""

import itertools
import sys

import numpy as np
from bars import CERAMIC, DX, WINDOW, X, exact

import hetstage as hs

TOLERANCE = 1e-10
MAX_TRIALS = 50


def advance(old: np.ndarray, contact: float) -> tuple[np.ndarray, float]:
    """One Crank-Nicolson step. Returns the new state, and the mean flux into the bar."""
    identity = np.eye(X.size)
    half_step = np.zeros_like(identity)
    half_step[1:-1] = CERAMIC * WINDOW / (2 * DX**2) * np.diff(identity, 2, axis=0)
    known = old + half_step @ old
    known[-1] = contact
    new = np.linalg.solve(identity - half_step, known)
    conducted = CERAMIC * np.diff(old + new)[-1] / (2 * DX)
    return new, conducted + DX / 2 * (new[-1] - old[-1]) / WINDOW


def main(windows: int) -> None:
    state, trials = exact(CERAMIC, 0), itertools.count()
    with hs.connect() as stage:
        for window in range(windows):
            contact = state[-1]
            for trial in itertools.islice(trials, MAX_TRIALS):
                new, flux = advance(state, contact)
                stage.put("flux", flux, trial, attrs={"window": window})
                contact = float(stage.get("contact", trial))
                if abs(contact - new[-1]) < TOLERANCE:
                    break
            else:
                sys.exit(f"window {window} has not converged")
            state = new
            stage.put("ceramic", state, window)
    print(f"{windows} windows took {next(trials)} trials")


if __name__ == "__main__":
    main(int(sys.argv[1]))
